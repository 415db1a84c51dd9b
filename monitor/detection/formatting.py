"""Formats the shares and lists in the text of alerts."""

import math
from collections.abc import Sequence


def format_share(share: float) -> str:
    """Return a percentage that reads 0% or 100% only if `share` is 0 or 1."""
    distance, decimals = min(share, 1 - share), int(0.02 <= share < 0.1)
    if 1e-9 <= distance < 0.02:
        decimals = min(4, max(1, -math.floor(math.log10(100 * distance))))
    return f"{share:.{decimals}%}".replace(".0%", "%")


def format_truncated_list(items: Sequence[str], max_count: int, omitted_count: int = 0) -> str:
    """Return up to `max_count` of `items`, and the number of the others plus `omitted_count`."""
    text = "; ".join(items[:max_count])
    omitted_count += max(len(items) - max_count, 0)
    return f"{text}; and {omitted_count:,} more" if omitted_count else text

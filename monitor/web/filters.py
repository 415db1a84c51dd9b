"""Jinja filters that format numbers, times and text. None is formatted as a dash."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from monitor.detection.types import describe_alert_kind
from monitor.segments import format_series_name, format_version

_EN_DASH, _MINUS_SIGN = "\u2013", "\u2212"
# Rare positives give rates below this, which three decimals would round to one digit or none.
_SMALL_RATE = 0.005
_SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60}


def format_number(value: float | None, format_spec: str = "") -> str:
    """The default is three decimals, or two significant digits for a small positive `value`."""
    if value is None:
        return _EN_DASH
    text = format(value, format_spec or (".2g" if 0 < value < _SMALL_RATE else ".3f"))
    return _MINUS_SIGN + text[1:] if text.startswith("-") else text


def format_count(value: float | None) -> str:
    """Format a row count, or a sum of weights, which may be fractional."""
    if value is not None and value % 1:
        return format_number(value, ",.1f" if value >= 10 else ".3g")
    return format_number(value, ",.0f")


def format_signed_number(value: float | None) -> str:
    """Return `value` with three decimals, and with a sign unless it rounds to zero."""
    return format_number(value, "+.3f" if value and round(value, 3) else "z.3f")


def format_difference(value: float | None, baseline: float | None) -> str:
    """Format `value - baseline`, with two significant digits if both are small."""
    if value is None or baseline is None:
        return _EN_DASH
    if value != baseline and max(value, baseline) < _SMALL_RATE:
        return format_number(value - baseline, "+.2g")
    return format_signed_number(value - baseline)


def format_score(value: float | None) -> str:
    # Saturated probabilities and large scores differ only in their last digits.
    needs_more_digits = value and (0.999 < value < 1 or abs(value) >= 1e5)
    return format_number(value, ".12g" if needs_more_digits else ".6g")


def format_percent(value: float | str | None) -> str:
    """Format a fraction. FPR targets are JSON keys, so `value` may be a string."""
    return _EN_DASH if value is None else f"{100 * float(value):.3g}%"


def format_share(value: float) -> str:
    """Format a fraction in whole percent, unless that would round it to none or all."""
    return format_percent(value) if 0 < value < 0.01 or 0.99 < value < 1 else f"{value:.0%}"


def format_p_value(value: float | None) -> str:
    if value == 0:
        return "< 1e-300"
    return format_number(value, ".1e" if value and value < 1e-4 else "#.2g")


def format_quantity(count: int, noun: str) -> str:
    """Return, for example, `1 day` or `1,200 days`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def format_time_ago(time: datetime, now: datetime) -> str:
    """Return the elapsed time in the largest unit of which at least two have passed."""
    elapsed_seconds = (now - time).total_seconds()
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if elapsed_seconds >= 2 * unit_seconds:
            return f"{format_quantity(int(elapsed_seconds // unit_seconds), unit)} ago"
    return "just now"


def format_sentence_case(text: str) -> str:
    """Return, for example, `No data` for `no_data`."""
    return text[:1].upper() + text[1:].replace("_", " ")


def list_notes_without_slices(finding: Mapping[str, Any]) -> list[str]:
    """Return the notes of `finding`, except those that repeat a row of its table of slices."""
    markers = [f": {fields['description']}: " for fields in finding["slices"]]
    return [note for note in finding["notes"] if not any(marker in note for marker in markers)]


def negate_number(value: float | None) -> float | None:
    # Unary minus would turn 0.0 into -0.0.
    return None if value is None else 0 - value


def get_nested_value(mapping: Any, *keys: str) -> Any:
    """Return None if any of `keys` is missing, as in a baseline that predates a setting."""
    value = mapping
    for key in keys:
        value = value.get(key) if value else None
    return value


# The names are spelled out, so that renaming a function cannot break a template.
FILTERS: dict[str, Callable[..., Any]] = {
    "describe_alert_kind": describe_alert_kind,
    "list_notes_without_slices": list_notes_without_slices,
    "format_count": format_count,
    "format_difference": format_difference,
    "format_number": format_number,
    "format_p_value": format_p_value,
    "format_percent": format_percent,
    "format_quantity": format_quantity,
    "format_score": format_score,
    "format_sentence_case": format_sentence_case,
    "format_series_name": format_series_name,
    "format_share": format_share,
    "format_signed_number": format_signed_number,
    "format_time_ago": format_time_ago,
    "format_timestamp": format_timestamp,
    "format_version": format_version,
    "get_nested_value": get_nested_value,
    "negate_number": negate_number,
}

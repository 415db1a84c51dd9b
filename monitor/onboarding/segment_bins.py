"""Proposes `bins` for a numeric segment column. `init` and `check` share it."""

import polars as pl

from monitor.onboarding.name_heuristics import rate_column_name

# More distinct numbers than these make a column a quantity rather than a category.
_MAX_FRACTION_SEGMENTS, _MAX_INTEGER_SEGMENTS = 12, 50
_MIN_NUMERIC_SHARE = 0.9
_QUANTILES = (0.25, 0.5, 0.75)
_SIGNIFICANT_DIGITS = (2, 3, 4, 6, 15)


def propose_bins(column_name: str, values: pl.Series) -> tuple[float, ...]:
    """Return the rounded quartiles of the texts `values`, or () if they need no bins."""
    values = values.drop_nulls()
    numbers = values.str.strip_chars().cast(pl.Float64, strict=False)
    numbers = numbers.filter(numbers.is_finite())
    if len(numbers) <= _MIN_NUMERIC_SHARE * len(values):
        return ()
    has_fractions = (numbers % 1 != 0).any()
    if not has_fractions and rate_column_name(column_name, "code") > 0:
        return ()
    if numbers.n_unique() <= (_MAX_FRACTION_SEGMENTS if has_fractions else _MAX_INTEGER_SEGMENTS):
        return ()
    # An edge at the minimum would leave the first bin empty.
    numbers = numbers.sort()
    quartiles = pl.Series([numbers.quantile(quantile) for quantile in _QUANTILES])
    quartiles = quartiles.clip(lower_bound=numbers.filter(numbers > numbers[0])[0]).unique()
    for digits in _SIGNIFICANT_DIGITS:
        edges = sorted({float(f"{quartile:.{digits}g}") for quartile in quartiles})
        if len(edges) == len(quartiles) and numbers[0] < edges[0] and edges[-1] <= numbers[-1]:
            break
    return tuple(edges)


def format_bins(edges: tuple[float, ...]) -> str:
    """Return `edges` as a YAML list."""
    return f"[{', '.join(f'{edge:.15g}' for edge in edges)}]"

"""The segment values of a numeric column with `bins`. They are stored, as part of series ids."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl


def list_bin_names(edges: Sequence[float]) -> list[str]:
    """Return a name per bin, such as `(2) 10 to <50`. The number makes names sort as bins do."""
    numerals = [np.format_float_positional(edge + 0.0, trim="-") for edge in edges]
    ranges = [
        f"<{numerals[0]}",
        *(f"{low} to <{high}" for low, high in pairwise(numerals)),
        f"{numerals[-1]}+",
    ]
    width = len(str(len(ranges)))
    return [f"({number:0{width}}) {text}" for number, text in enumerate(ranges, start=1)]


def assign_bins(values: pl.Series, edges: Sequence[float]) -> pl.Series:
    """Return the name of each Float64 value's bin, or null for null and NaN."""
    indices = pl.Series(edges, dtype=pl.Float64).search_sorted(values, "right")
    indices = indices.set(values.is_nan().fill_null(True), None)
    return pl.Series(values.name, list_bin_names(edges)).gather(indices)

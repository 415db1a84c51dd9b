"""Applies a function once per distinct value of a column."""

from collections.abc import Callable

import numpy as np
import polars as pl

_TABLE_SIZE = 2**16
_MIN_MAPPED_ROWS = 10_000


def map_distinct_values(values: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Return `convert(values)` for an elementwise `convert`, from the distinct values.

    Values are told apart by a 64-bit hash. That is faster than a join or a cast.
    """
    if len(values) < _MIN_MAPPED_ROWS:
        return convert(values).alias(values.name)
    hashes = values.to_physical().hash().to_numpy()
    slots = (hashes & (_TABLE_SIZE - 1)).view(np.int64)
    slot_rows = np.full(_TABLE_SIZE, -1, np.int32)
    slot_rows[slots] = np.arange(len(slots), dtype=np.int32)
    used_slots = np.flatnonzero(slot_rows >= 0)
    rows, slot_codes = slot_rows[used_slots], np.empty(_TABLE_SIZE, np.uint32)
    slot_hashes = np.empty(_TABLE_SIZE, np.uint64)
    slot_codes[used_slots], slot_hashes[used_slots] = np.arange(len(rows)), hashes[rows]
    if (slot_hashes.take(slots) != hashes).any():
        return convert(values).alias(values.name)
    return convert(values[rows])[pl.Series(slot_codes.take(slots))].alias(values.name)

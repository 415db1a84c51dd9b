"""Vectorized operations on many groups, stored back to back in one array.

Group i holds the items from `offsets[i]` up to `offsets[i + 1]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
# By column name, an array with one value per group, or nested MetricArrays for a struct column.
MetricArrays = dict[str, Any]
SearchSide = Literal["left", "right"]

# Temporary arrays of this size stay in the CPU cache, whatever the size of a group.
_BLOCK_SIZE = 65_536
# With fewer keys, setting up the integer search costs more than it saves.
_MIN_INTEGER_SEARCH_KEYS = 300


def compute_offsets(lengths: NDArray[Any]) -> Integers:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def repeat_per_item(group_values: NDArray[Any], offsets: Integers) -> NDArray[Any]:
    """Return each group's value once for each of its items."""
    return np.repeat(group_values, np.diff(offsets))


def reduce_groups(
    values: NDArray[Any], offsets: Integers, operation: np.ufunc = np.add, default: float = 0.0
) -> Floats:
    """Return each group's reduction, or `default` if it is empty. Groups must cover `values`."""
    reduced = np.full(len(offsets) - 1, default)
    is_nonempty = offsets[:-1] < offsets[1:]
    reduced[is_nonempty] = operation.reduceat(values, offsets[:-1][is_nonempty])
    return reduced


def concatenate_ranges(starts: Integers, lengths: Integers) -> Integers:
    """Return `arange(start, start + length)` of every pair, concatenated."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def search_sorted(ascending: Floats, keys: Floats, side: SearchSide) -> Integers:
    """Return `ascending.searchsorted(keys, side)`. No value may be NaN."""
    if len(keys) < _MIN_INTEGER_SEARCH_KEYS or not len(ascending) or ascending[-1] >= 0:
        return ascending.searchsorted(keys, side)
    # Negated probabilities are usually all below zero, which rules out 0.0 and -0.0.
    # Their bit patterns rise as they fall, and an integer search is twice as fast.
    bits = ascending[::-1].view(np.uint64)
    opposite_side: SearchSide = "right" if side == "left" else "left"
    return len(bits) - bits.searchsorted(keys.view(np.uint64), opposite_side)


def argsort_groups(keys: Floats, offsets: Integers) -> Integers:
    """Sort each group's finite `keys` in place, and return each item's previous index."""
    # Sorting is several times as fast as argsort, so each index rides in its key's lowest bits.
    index_mask = (1 << len(keys).bit_length()) - 1
    order = keys.view(np.int64) & ~index_mask
    order |= np.arange(len(keys))
    for start, stop in pairwise(offsets.tolist()):
        order[start:stop].view(np.float64).sort()
    order &= index_mask
    keys[:] = keys.take(order)
    # Keys that differ only in those bits may be out of order, which an adaptive sort soon fixes.
    descents = np.flatnonzero(keys[1:] < keys[:-1]) + 1
    groups = offsets.searchsorted(descents, "right") - 1
    for index in np.unique(groups[offsets[groups] < descents]).tolist():
        group = slice(offsets[index], offsets[index + 1])
        correction = keys[group].argsort(kind="stable")
        keys[group], order[group] = keys[group][correction], order[group][correction]
    return order


def rank_densely(hashes: NDArray[np.uint64]) -> Integers:
    """Return consecutive integers from 0 that are equal where the low 62 bits of `hashes` are."""
    # Those bits always form a finite double.
    keys = (hashes & np.uint64(2**62 - 1)).view(np.float64)
    order, ranks = argsort_groups(keys, np.array([0, len(keys)])), np.zeros(len(keys), np.int64)
    ranks[order[1:]] = np.cumsum(keys[1:] != keys[:-1])
    return ranks


def iterate_blocks(offsets: Integers) -> Iterator[slice]:
    """Yield cache-sized slices that cover all items.

    Where a group is split depends on that group alone, so its sums are identical to the last bit
    in any batch.
    """
    start = 0
    while start < offsets[-1]:
        limit = start + _BLOCK_SIZE
        boundary = int(offsets[offsets.searchsorted(limit, "right") - 1])
        block = slice(start, boundary if boundary > start else limit)
        yield block
        start = block.stop


def clip_offsets(offsets: Integers, block: slice) -> Integers:
    """Return the groups' offsets within `block`, relative to its start."""
    start, stop = int(block.start), int(block.stop)
    return np.minimum(np.maximum(offsets, start), stop) - start


def subdivide_offsets(offsets: Integers, split_indices: Integers) -> Integers:
    """Return offsets that also split each group at its row of ascending `split_indices`."""
    return np.append(np.column_stack([offsets[:-1], split_indices]), offsets[-1])


def concatenate_metrics(batches: Sequence[Mapping[str, Any]]) -> MetricArrays:
    columns = {name: [batch[name] for batch in batches] for name in batches[0]}
    return {
        name: concatenate_metrics(parts) if isinstance(parts[0], dict) else np.concatenate(parts)
        for name, parts in columns.items()
    }


def divide_or_zero(numerator: Floats | float, denominator: Floats | float) -> Floats:
    """Return the quotient, or 0 where `denominator` is not positive."""
    is_positive = np.greater(denominator, 0)
    divisor = np.where(is_positive, denominator, np.inf)
    return np.asarray(numerator / divisor)

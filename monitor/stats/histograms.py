"""Bins that are frozen on reference rows, histograms of many groups, and distances between them.

Every histogram ends with a bin for NULL.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Integers, reduce_groups

BinIndices = NDArray[np.uint8]

# Larger magnitudes are clipped, so that sums of squares stay finite.
MAX_MAGNITUDE = 1e100
MAX_CATEGORIES = 30
# A rarer category has no bin, which also keeps identifiers out of the store.
_MIN_CATEGORY_ROWS = 5
# With more distinct values, or a larger share of values that occur once, new ones are routine.
_MAX_KNOWN_CATEGORIES, _MAX_SINGLETON_SHARE = 2000, 0.02
_DECILES = np.arange(1, 10) / 10
_WINSOR_QUANTILE = 0.01
# PSI takes a logarithm, so an empty bin counts as this share.
_MIN_PSI_SHARE = 1e-4
_MAX_SD_VALUES = 20_000
_BLOCK_SIZE = 65_536


@dataclass(frozen=True)
class NumericBins:
    """Bin i holds `edges[i - 1] < x <= edges[i]`. The two outer bins hold the unseen values."""

    edges: tuple[float, ...]
    # Level and spread are computed from values clipped to these bounds, which have this sd.
    winsor_bounds: tuple[float, float]
    sd: float
    is_non_negative: bool
    # One value has over half of the rows, so that the mean and sd describe only the exceptions.
    has_dominant_value: bool
    # Whether the reference rows of a feature have -inf, and +inf.
    has_infinities: tuple[bool, bool] = (False, False)

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 2

    @property
    def unseen_indices(self) -> list[int]:
        return [0, len(self.edges)]

    def find_bins(self, values: Floats) -> BinIndices:
        indices = np.zeros(len(values), np.uint8)
        for start in range(0, len(values), _BLOCK_SIZE):
            block, result = values[start : start + _BLOCK_SIZE], indices[start:][:_BLOCK_SIZE]
            # With a dozen edges, comparisons are several times faster than a binary search.
            for edge in self.edges:
                result += (block > edge).view(np.uint8)
            result[np.isnan(block)] = self.bin_count - 1
        return indices

    def merge_outer_bins(self, counts: Floats) -> Floats:
        """Return the counts of the decile bins, whose first and last are unbounded, and NULL."""
        merged = np.delete(counts, self.unseen_indices, axis=-1)
        merged[..., 0] += counts[..., 0]
        merged[..., -2] += counts[..., -2]
        return merged


@dataclass(frozen=True)
class CategoryBins:
    """A bin per common category, then one for the other known values, and one for unseen values."""

    categories: tuple[str, ...]
    # Digests of the other known values. None if there are so many that none counts as unseen.
    other_digests: frozenset[str] | None

    @property
    def bin_count(self) -> int:
        return len(self.categories) + 3

    @property
    def unseen_indices(self) -> list[int]:
        return [len(self.categories) + 1]

    def find_bins(self, values: pl.Series) -> BinIndices:
        other = len(self.categories)
        codes = values.cast(pl.Enum(self.categories), strict=False).to_physical().cast(pl.UInt8)
        indices: BinIndices = codes.fill_null(other).to_numpy(writable=True)
        if values.has_nulls():
            indices[values.is_null().to_numpy()] = other + 2
        if self.other_digests is not None and len(rare := np.flatnonzero(indices == other)):
            texts = values.gather(rare)
            unseen = [text for text in texts.unique() if _digest(text) not in self.other_digests]
            indices[rare[texts.is_in(unseen).to_numpy()]] = other + 1
        return indices

    def merge_outer_bins(self, counts: Floats) -> Floats:
        return counts


Bins = NumericBins | CategoryBins


def fit_numeric_bins(values: Floats, weights: Floats | None = None) -> NumericBins:
    """Return bins at the deciles. A value is unseen beyond half the range outside of the range."""
    is_usable = np.abs(values) < MAX_MAGNITUDE
    if weights is not None:
        is_usable &= weights > 0
    if not is_usable.any():
        return NumericBins((-MAX_MAGNITUDE, MAX_MAGNITUDE), (0.0, 0.0), 0.0, True, True)
    levels = np.array([_WINSOR_QUANTILE, *_DECILES, 1 - _WINSOR_QUANTILE])
    values = values[is_usable]
    if weights is None:
        values.sort()
        ranks = np.ceil(levels * len(values)).astype(np.int64) - 1
    else:
        order = values.argsort()
        values, weights = values[order], weights[is_usable][order]
        cumulative = weights.cumsum()
        ranks = cumulative.searchsorted(levels * cumulative[-1])
    low, *deciles, high = values[ranks].tolist()
    minimum, maximum, median = float(values[0]), float(values[-1]), deciles[4]
    margin, winsor_margin = (maximum - minimum) / 2, (high - low) / 2
    # An edge at the maximum would separate nothing, so it moves to just below it.
    inner_edges = sorted(
        {float(np.nextafter(edge, -np.inf)) if edge == maximum else edge for edge in deciles}
    )
    edges = (float(np.nextafter(minimum - margin, -np.inf)), *inner_edges, maximum + margin)
    bounds = low - winsor_margin, high + winsor_margin
    step = max(1, len(values) // _MAX_SD_VALUES)
    clipped, weights = values[::step].clip(*bounds), None if weights is None else weights[::step]
    variance = np.average((clipped - np.average(clipped, weights=weights)) ** 2, weights=weights)
    median_count = values.searchsorted(median, "right") - values.searchsorted(median)
    is_dominant = bool(2 * median_count > len(values))
    return NumericBins(edges, bounds, float(np.sqrt(variance)), minimum >= 0, is_dominant)


def fit_category_bins(values: pl.Series) -> CategoryBins:
    counts = values.drop_nulls().alias("value").value_counts()
    counts = counts.sort("count", "value", descending=[True, False])
    common = counts.filter(pl.col("count") >= _MIN_CATEGORY_ROWS)["value"].head(MAX_CATEGORIES)
    has_many_singletons = (counts["count"] == 1).sum() > _MAX_SINGLETON_SHARE * len(values)
    if len(counts) > _MAX_KNOWN_CATEGORIES or has_many_singletons:
        return CategoryBins(tuple(common), None)
    return CategoryBins(tuple(common), frozenset(map(_digest, counts["value"][len(common) :])))


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=5).hexdigest()


def count_bins(
    indices: BinIndices, bin_count: int, weights: Floats | None, offsets: Integers
) -> Floats:
    """Return the weight of each group's items in each bin, as (groups, bins)."""
    counts = np.zeros((len(offsets) - 1, bin_count))
    for items, groups, bounds in _list_blocks(offsets):
        size = (len(bounds) - 1) * bin_count
        cells = np.repeat(np.arange(0, size, bin_count), np.diff(bounds))
        cells += indices[items]
        block_weights = None if weights is None else weights[items]
        counts[groups] += np.bincount(cells, block_weights, size).reshape(-1, bin_count)
    return counts


def sum_moments(
    values: Floats, bins: NumericBins, weights: Floats | None, offsets: Integers
) -> tuple[Floats, Floats]:
    """Return each group's sums as (groups, 3), and its maximum and negated minimum as (groups, 2).

    The sums are those of x, of d and of d², where d is x winsorized, minus the lower bound.
    NaN is left out.
    """
    sums, extremes = np.zeros((len(offsets) - 1, 3)), np.full((len(offsets) - 1, 2), -np.inf)
    low, high = bins.winsor_bounds
    for items, groups, bounds in _list_blocks(offsets):
        block = values[items]
        block_min, block_max = block.min(), block.max()
        if not -MAX_MAGNITUDE < block_min <= block_max < MAX_MAGNITUDE:
            block = block.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        maxima = reduce_groups(block, bounds, np.fmax, -np.inf)
        minima = reduce_groups(block, bounds, np.fmin, np.inf)
        previous, current = extremes[groups], np.column_stack([maxima, -minima])
        extremes[groups] = np.fmax(previous, current)
        shifted = (block if low <= block_min <= block_max <= high else block.clip(low, high)) - low
        if np.isnan(block_min):
            is_null = np.isnan(block)
            block[is_null] = shifted[is_null] = 0
        weighted = shifted if weights is None else shifted * weights[items]
        terms = block if weights is None else block * weights[items], weighted, weighted * shifted
        sums[groups] += np.column_stack([reduce_groups(term, bounds) for term in terms])
    return sums, extremes


def _list_blocks(offsets: Integers) -> list[tuple[slice, slice, Integers]]:
    """Return cache-sized ranges of items, each with its groups and their offsets within it."""
    blocks = []
    for start in range(0, int(offsets[-1]), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, int(offsets[-1]))
        first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
        bounds = offsets[first : last + 1].clip(start, stop) - start
        blocks.append((slice(start, stop), slice(first, last), bounds))
    return blocks


def convert_to_shares(counts: NDArray[Any]) -> NDArray[Any]:
    """Return each histogram along the last axis divided by its sum, or NaN if it is empty."""
    totals = counts @ np.ones(counts.shape[-1], counts.dtype)
    return np.asarray(counts / np.where(totals > 0, totals, np.nan)[..., None])


def compute_psi(counts: Floats, reference_counts: Floats) -> Floats:
    """Return the population stability index of each pair of histograms."""
    shares, reference = (
        np.maximum(convert_to_shares(part), _MIN_PSI_SHARE) for part in (counts, reference_counts)
    )
    return np.asarray(((shares - reference) * np.log(shares / reference)).sum(axis=-1))


def compute_js_distance(counts: NDArray[Any], reference_counts: NDArray[Any]) -> NDArray[Any]:
    """Return the Jensen-Shannon distance of each pair of histograms, between 0 and 1."""
    shares, reference = (convert_to_shares(part) + 1e-12 for part in (counts, reference_counts))
    mean = (shares + reference) / 2
    terms = shares * np.log2(shares / mean) + reference * np.log2(reference / mean)
    halves = np.full(terms.shape[-1], 0.5, terms.dtype)
    divergence = (terms @ halves).clip(min=0)
    return np.asarray(np.sqrt(divergence))

"""How well the other features of a row predict each feature: canonical correlation over bins.

A feature that is joined to the wrong rows keeps its histogram, but loses this correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from monitor.stats.arrays import Floats, Integers, compute_offsets, reduce_groups
from monitor.stats.histograms import BinIndices

# The work per row grows with the square of the number of features.
MAX_DEPENDENT_FEATURES = 40
_MIN_ROWS_PER_BIN = 10
# Added to each bin's variance. It shrinks the coefficients of bins with a share below it.
_RIDGE = 0.003
_BLOCK_SIZE = 16_384


@dataclass(frozen=True)
class DependenceModel:
    """Both arrays are indexed by the bins of all features, concatenated."""

    # The number that stands for each bin of its own feature.
    scalings: Floats
    # (bins, features): each bin's contribution to the prediction of every other feature's scaling.
    coefficients: Floats


def fit_dependence(
    bins: Sequence[BinIndices], bin_counts: Sequence[int], day_indices: Integers
) -> DependenceModel | None:
    """Return the first canonical pair of each feature against all others, given enough rows.

    The covariance is that within days, since each day is tested by itself.
    """
    offsets, row_count = compute_offsets(np.array(bin_counts)), len(bins[0])
    if len(bins) < 2 or row_count < _MIN_ROWS_PER_BIN * offsets[-1]:
        return None
    blocks = [slice(*pair) for pair in pairwise(offsets)]
    joint = np.zeros((offsets[-1], offsets[-1]))
    for first, second in combinations_with_replacement(range(len(bins)), 2):
        shape = bin_counts[first], bin_counts[second]
        cells = bins[first].astype(np.uint16) * shape[1] + bins[second]
        shares = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape) / row_count
        joint[blocks[first], blocks[second]], joint[blocks[second], blocks[first]] = (
            shares,
            shares.T,
        )
    day_sizes = np.bincount(day_indices)
    daily_counts = np.hstack(
        [
            np.bincount(day_indices * count + indices, minlength=len(day_sizes) * count).reshape(
                -1, count
            )
            for indices, count in zip(bins, bin_counts, strict=True)
        ]
    )
    covariance = joint - (daily_counts.T / day_sizes) @ daily_counts / row_count
    covariance += _RIDGE * np.eye(len(joint))
    precision = np.linalg.inv(covariance)
    scalings, coefficients = np.zeros(len(joint)), np.zeros((len(joint), len(bins)))
    for index, block in enumerate(blocks):
        residual_covariance = np.linalg.inv(precision[block, block])
        # Features are often NULL together, so a scaling only contrasts the other bins.
        shares = joint.diagonal()[block][:-1]
        contrasts = np.pad(np.linalg.svd(shares[None])[2][1:], ((0, 0), (0, 1)))
        factor = np.linalg.cholesky(contrasts @ covariance[block, block] @ contrasts.T)
        whitening = np.linalg.solve(factor, contrasts)
        _, vectors = np.linalg.eigh(whitening @ residual_covariance @ whitening.T)
        scalings[block] = whitening.T @ vectors[:, 0]
        coefficients[:, index] = -precision[:, block] @ residual_covariance @ scalings[block]
        coefficients[block, index] = 0
    return DependenceModel(scalings.round(4), coefficients.round(4))


def sum_dependence_terms(
    model: DependenceModel, bins: Sequence[BinIndices], bin_counts: Sequence[int], offsets: Integers
) -> Floats:
    """Return Σ1, Σa, Σb, Σa², Σb² and Σab as (features, groups, 6), for scaling a, prediction b."""
    starts, row_count = compute_offsets(np.array(bin_counts)), len(bins[0])
    coefficients = model.coefficients.astype(np.float32)
    predictions = np.zeros((row_count, len(bins)), np.float32)
    for first in range(0, row_count, _BLOCK_SIZE):
        rows = slice(first, first + _BLOCK_SIZE)
        for start, indices in zip(starts, bins, strict=False):
            predictions[rows] += coefficients[start:].take(indices[rows], axis=0)
    sums = []
    for index, indices in enumerate(bins):
        a, b = model.scalings[starts[index] :].take(indices), predictions[:, index].astype(float)
        terms = (reduce_groups(term, offsets) for term in (a, b, a * a, b * b, a * b))
        sums.append(np.column_stack([np.diff(offsets), *terms]))
    return np.array(sums)


def compute_correlations(sums: Floats) -> Floats:
    """Return the correlation from each row of those sums, or NaN where a side hardly varies."""
    counts = np.maximum(sums[:, :1], 1)
    a, b, aa, bb, ab = (sums[:, 1:] / counts).T
    variance_a, variance_b = aa - a * a, bb - b * b
    is_defined = (variance_a > 0.01) & (variance_b > 1e-4)
    return np.asarray((ab - a * b) / np.sqrt(np.where(is_defined, variance_a * variance_b, np.nan)))

"""The ROC curve type, its binary format, and downsampling to at most MAX_POINTS points."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.stats.arrays import Floats, compute_offsets, repeat_per_item
from monitor.stats.rates import compute_confusion_metrics
from monitor.stats.sorted_scores import SortedScores

TRIPLE_TYPE = np.dtype(">f8")
MAX_POINTS = 256
# The point (0, 0) has no observed score.
MAX_SCORES = MAX_POINTS - 1
# Downsampling retains the points on both sides of each of these TPRs, so interpolation errs by
# under 0.01. The remaining points go to these FPRs, mostly low ones, and each class's last score.
SAMPLED_TPRS = np.arange(101) / 101
SAMPLED_FPRS = np.append(np.geomspace(1e-4, 0.1, 34), np.linspace(0.15, 0.95, 17))


def unpack_triples(data: bytes) -> Floats:
    """Return big-endian float64 values as a matrix with three columns."""
    return np.frombuffer(data, TRIPLE_TYPE).reshape(-1, 3).astype(np.float64)


@dataclass(frozen=True)
class RocCurve:
    """Points of the exact curve, from (0, 0), whose threshold is infinite, to (1, 1).

    With sampling weights, the counts are sums of weights.
    """

    thresholds: Floats
    tp: Floats
    fp: Floats

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(*unpack_triples(data).T)

    def to_bytes(self) -> bytes:
        return np.column_stack([self.thresholds, self.tp, self.fp]).astype(TRIPLE_TYPE).tobytes()

    @property
    def tpr(self) -> Floats:
        return self.tp / float(self.tp[-1])

    @property
    def fpr(self) -> Floats:
        return self.fp / float(self.fp[-1])

    def list_points(self) -> list[dict[str, float | None]]:
        """Return each point's threshold, confusion counts and rates.

        The first point's threshold and precision are None. Integral counts have type int.
        """
        columns = {"threshold": self.thresholds} | compute_confusion_metrics(
            self.tp, self.fp, self.tp[-1], self.fp[-1]
        )
        for name in ("tp", "fp", "tn", "fn"):
            if not (columns[name] % 1).any():
                columns[name] = columns[name].astype(np.int64)
        return [
            {
                name: value if np.isfinite(value) else None
                for name, value in zip(columns, point, strict=True)
            }
            for point in zip(*(values.tolist() for values in columns.values()), strict=True)
        ]

    def interpolate_tpr(self, fprs: ArrayLike) -> Floats:
        """Return the linearly interpolated TPR at each FPR, taking the top of a vertical step."""
        return np.asarray(np.interp(np.asarray(fprs, np.float64), self.fpr, self.tpr))


def build_serialized_curves(
    positives: SortedScores, negatives: SortedScores, sign: float
) -> list[bytes | None]:
    """Return each group's curve in RocCurve's binary format, or None if it lacks a class."""
    keys = _collect_all_keys(positives, negatives)
    needs_downsampling = np.isinf(keys[:, 0])
    if needs_downsampling.any():
        keys[needs_downsampling] = _downsample_keys(positives, negatives)[needs_downsampling]
    keys = np.column_stack([np.full(len(keys), -np.inf), keys])
    is_point = (keys < np.inf) & (positives.total_weight * negatives.total_weight > 0)[:, None]
    keys, offsets = keys[is_point], compute_offsets(is_point.sum(axis=1))

    points = np.empty((len(keys), 3), TRIPLE_TYPE)
    points[:, 0] = sign * keys + 0.0
    for column, scores in enumerate((positives, negatives), start=1):
        run_ends = scores.search_ragged_keys(keys, offsets, "right")
        group_starts = repeat_per_item(scores.offsets[:-1], offsets)
        points[:, column] = scores.sum_weights_before(run_ends, group_starts)
    return [points[start:stop].tobytes() or None for start, stop in pairwise(offsets.tolist())]


def _collect_all_keys(positives: SortedScores, negatives: SortedScores) -> Floats:
    """Return each group's distinct keys, padded with infinity; only padding if over MAX_SCORES."""
    keys = np.full((len(positives.total_weight), MAX_SCORES), np.inf)
    is_short = np.ones(len(keys), bool)
    for scores in (positives, negatives):
        is_short &= np.diff(scores.count_runs_before(scores.offsets)) <= MAX_SCORES
        if not is_short.any():
            return keys
    class_keys = [_collect_class_keys(scores, is_short) for scores in (positives, negatives)]
    merged = _deduplicate_rows(np.hstack(class_keys))
    keys[:, : merged.shape[1]] = merged[:, :MAX_SCORES]
    keys[~is_short | np.isfinite(merged[:, MAX_SCORES:]).any(axis=1)] = np.inf
    return keys


def _collect_class_keys(scores: SortedScores, group_mask: NDArray[np.bool_]) -> Floats:
    """Return one class's distinct keys in the groups of `group_mask`, padded with infinity."""
    offsets = scores.count_runs_before(scores.offsets)
    run_counts = np.diff(offsets)
    keys = np.full((len(run_counts), run_counts[group_mask].max()), np.inf)
    is_key = np.arange(keys.shape[1]) < (run_counts * group_mask)[:, None]
    keys[is_key] = scores.keys[scores.run_ends[repeat_per_item(group_mask, offsets)] - 1]
    return keys


def _downsample_keys(positives: SortedScores, negatives: SortedScores) -> Floats:
    classes = positives, negatives
    tpr_keys = positives.find_quantile_keys(positives.total_weight[:, None] * SAMPLED_TPRS)
    preceding_keys = np.fmax(
        *(scores.get_keys(scores.search_keys(tpr_keys, "left") - 1) for scores in classes)
    )
    fpr_keys = negatives.find_quantile_keys(negatives.total_weight[:, None] * SAMPLED_FPRS)
    last_keys = [scores.get_keys(scores.stops - 1) for scores in classes]
    keys = np.hstack([tpr_keys, preceding_keys, fpr_keys, *last_keys])
    return _deduplicate_rows(np.where(np.isnan(keys), np.inf, keys))


def _deduplicate_rows(keys: Floats) -> Floats:
    """Reduce each row, in place, to its sorted distinct keys, padded with infinity."""
    keys.sort(axis=1)
    keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = np.inf
    keys.sort(axis=1)
    return keys

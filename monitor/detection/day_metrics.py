"""One day's metrics as the alert rules read them. They are stored, so rules can be replayed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from monitor.detection.columns import MetricColumnCodec
from monitor.detection.types import Status
from monitor.stats.arrays import Floats, Integers, Mask, compute_offsets
from monitor.stats.compute import COUNT_COLUMNS

_SNAPSHOT_COLUMNS = (
    "series_id", "dimension", "overall", "status", *COUNT_COLUMNS,
    "positive_unit_count", "negative_unit_count",
    "auc", "baseline_auc", "p_value", "tpr_at_fpr", "estimates", "diagnostic_flags",
    "baseline_label_coverage", "baseline_invalid_share",
    "low_label_coverage", "labels_missing", "high_invalid_share",
)  # fmt: skip
# Optional columns, whose names are stored. The first is true on a day that was read before its
# labels were due. The others are prefixes: see `segment_mix` and `rules.release`.
IS_EARLY, MIX_CORRECTION, INCUMBENT = "is_early", "mix_correction:", "incumbent:"
_STATUS_DTYPE = "U20"


@dataclass(frozen=True)
class DayMetrics:
    day: date
    # The day's revisit period has ended, so no more labels are expected.
    final: bool
    # Flat columns, with a row per series in order of id.
    frame: pl.DataFrame
    _arrays: Mapping[str, NDArray[Any]]
    # It was read before its `labels.delay` had passed, so no rule uses its labels.
    is_early: bool = False

    @classmethod
    def from_snapshot(cls, day: date, final: bool, frame: pl.DataFrame) -> Self:
        arrays = _convert_to_arrays(frame)
        return cls(day, final, frame, arrays, _is_early(arrays) and not final)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return a column that every day has. An unknown `name` raises KeyError."""
        return self._arrays[name]

    def get_optional_column(self, flat_name: str) -> Floats:
        """Return a column that depends on a setting, or NaN if the day has another setting."""
        values = self._arrays.get(flat_name)
        return np.full(len(self.frame), np.nan) if values is None else values

    def get_value(self, name: str, row: int) -> float | None:
        value = float(self[name][row])
        return None if np.isnan(value) else value

    def find_row(self, series_id: int) -> int | None:
        series_ids = self["series_id"]
        row = int(series_ids.searchsorted(series_id))
        return row if row < len(series_ids) and series_ids[row] == series_id else None

    def has_class_counts(self, min_class_count: float | Floats) -> Mask:
        """Return the rows with their labels in, and that many units of each class."""
        minority_count = np.minimum(self["positive_unit_count"], self["negative_unit_count"])
        return np.asarray((minority_count >= min_class_count) & ~self.waiting_for_labels)

    @cached_property
    def row_counts(self) -> Integers:
        return np.asarray(sum(self[name] for name in COUNT_COLUMNS))

    @cached_property
    def waiting_for_labels(self) -> Mask:
        if self.is_early:
            return np.asarray(self.row_counts > 0)
        return np.asarray(self["low_label_coverage"] & (not self.final))

    @cached_property
    def has_shifted_mix(self) -> Mask:
        """The rows that another mix of segments makes incomparable with the baseline's."""
        corrections = self._arrays.get(MIX_CORRECTION + "auc")
        return np.zeros(len(self.frame), bool) if corrections is None else corrections != 0

    @cached_property
    def status(self) -> NDArray[np.str_]:
        return np.where(self.waiting_for_labels, Status.WAITING_FOR_LABELS.value, self["status"])

    @cached_property
    def tested(self) -> Mask:
        return np.asarray(self.status == Status.TESTED.value)


def split_by_day(
    compared: pl.DataFrame, codec: MetricColumnCodec, last_final_day: date
) -> Iterator[DayMetrics]:
    """Yield each day of `compared`, a frame from `compare_to_baseline`."""
    flat = codec.flatten_frame(
        compared.select(*_SNAPSHOT_COLUMNS, cs.starts_with(IS_EARLY, MIX_CORRECTION, INCUMBENT))
    )
    arrays, runs = _convert_to_arrays(flat), compared["day"].rle().struct.unnest()
    offsets = compute_offsets(runs["len"].to_numpy()).tolist()
    for day, (start, stop) in zip(runs["value"], pairwise(offsets), strict=True):
        day_arrays = {name: values[start:stop] for name, values in arrays.items()}
        frame = flat.slice(start, stop - start)
        yield DayMetrics(day, day <= last_final_day, frame, day_arrays, _is_early(day_arrays))


def _is_early(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return IS_EARLY in arrays and bool(arrays[IS_EARLY].any())


def _convert_to_arrays(frame: pl.DataFrame) -> dict[str, NDArray[Any]]:
    arrays = {column.name: column.to_numpy() for column in frame}
    arrays["status"] = arrays["status"].astype(_STATUS_DTYPE)
    lacks_baseline = arrays["status"] == Status.NO_BASELINE
    if lacks_baseline.any():
        # Such a day may become part of its segment's own baseline, so no window may contain it.
        for name in frame.columns:
            if name.startswith("estimates"):
                arrays[name] = np.where(lacks_baseline, np.nan, arrays[name])
    for name in frame.columns:
        if name.startswith(MIX_CORRECTION):
            prefix = f"estimates\x1f{name.removeprefix(MIX_CORRECTION)}\x1fvalue"
            value_name = next(column for column in frame.columns if column.startswith(prefix))
            arrays[value_name] = np.clip(arrays[value_name] + arrays[name], 0, 1)
    return arrays

"""Recognizes drift that only reflects a changed mix of segments, by direct standardization."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.detection.drift.findings import Finding
from monitor.detection.drift.monitors import DayTest
from monitor.detection.drift.reference import MIN_ROWS
from monitor.detection.types import AlertKind
from monitor.stats.histograms import compute_js_distance, convert_to_shares

# The mix explains a Jensen-Shannon distance of at least _MIN_DISTANCE, if standardizing leaves
# at most _MAX_REMAINING_SHARE of it.
_MIN_DISTANCE, _MAX_REMAINING_SHARE = 0.05, 0.5
# The share of the day's rows that must be in segments with a history.
_MIN_COVERAGE = 0.9
# The mix explains up to this multiple of overall's distance in a segment of another dimension.
_MAX_DISTANCE_FACTOR = 2.0


@dataclass(frozen=True)
class MixChange:
    # The segment columns whose mix has changed.
    columns: frozenset[str]
    # Of overall's histogram from its history.
    distance: float

    def explains_finding(self, finding: Finding) -> bool:
        return (
            not self.columns <= finding.series.segment.keys()
            and not finding.is_only_dependence
            and finding.distance <= _MAX_DISTANCE_FACTOR * self.distance
        )


def has_volume_drift(tests: Sequence[DayTest]) -> bool:
    return any(
        (test.deviations.strength >= 1).any()
        for test in tests
        if test.monitor.stream.kind is AlertKind.VOLUME
    )


def find_mix_change(test: DayTest, variable: int, tests: Sequence[DayTest]) -> MixChange | None:
    """Return the change of mix that explains overall's histogram, if no segment drifts itself.

    `tests` are all those of the day.
    """
    monitor, day_index = test.monitor, test.window.stop - 1
    if monitor.stream.kind is AlertKind.VOLUME or not monitor.dimensions:
        return None
    overall = Finding(test, 0, variable, {}, 0.0)
    if not len(overall.history_rows) or not overall.distance >= _MIN_DISTANCE:
        return None
    # Without volume drift, segments that are new to a version have come from another version.
    is_rerouted = monitor.stream.model_version is not None and not has_volume_drift(tests)
    min_row_count = MIN_ROWS if is_rerouted else _MIN_COVERAGE * overall.row_count
    for dimension in monitor.dimensions:
        if (test.deviations.strength[dimension, variable] >= 1).any():
            continue
        history = test.sum_history_counts(dimension, variable)
        is_known = history.any(axis=1)
        if monitor.row_counts[day_index, dimension][is_known].sum() < min_row_count:
            continue
        counts = monitor.get_counts(day_index, dimension, variable)[is_known]
        expected = counts.sum(axis=1) @ convert_to_shares(history[is_known])
        distance = compute_js_distance(counts.sum(axis=0), expected)
        if distance <= _MAX_REMAINING_SHARE * overall.distance:
            return MixChange(frozenset(monitor.series[dimension.start].segment), overall.distance)
    return None

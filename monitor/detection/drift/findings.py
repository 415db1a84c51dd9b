"""What a day's test has found in one series: where it is concentrated, and how severe it is."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.detection.drift.forecast import HOLD_STRENGTH
from monitor.detection.drift.metrics import VOLUME_OFFSET, DriftMetric
from monitor.detection.drift.monitors import DayTest, Topic
from monitor.detection.drift.summaries import STATISTIC_COUNT, Statistic
from monitor.detection.types import AlertKind
from monitor.segments import Series
from monitor.stats.arrays import Floats
from monitor.stats.histograms import Bins, NumericBins, compute_js_distance, convert_to_shares

# Volume has collapsed at this share of the expected rows.
_COLLAPSED_SHARE = 1 / 3
# Scores have halved at this ratio to their reference size, which leaves room for a day's noise.
_HALVED_RATIO = 0.6
# Rises, and changes in the share predicted positive, are critical only this far beyond the limit.
_EXTREME_STRENGTH = 1.5
_MIN_ESTABLISHED_DAYS = 14
# The share predicted positive drifts, and is critical, at these odds ratios.
_MIN_ODDS_RATIO, _CRITICAL_ODDS_RATIO = 1.25, 1.8
# A wrong join leaves a correlation within this many standard errors of zero, or this share of the
# lowest recent one. That one must be this share of the median, or the correlation is erratic.
_MAX_DEPENDENCE_ERRORS, _MAX_REMAINING_DEPENDENCE, _MIN_STABLE_DEPENDENCE = 2.2, 0.2, 0.3
# Missing and new values come in clusters. They count from this share, or this many rows.
_MIN_INVALID_SHARE, _MIN_INVALID_ROWS = 0.25, 75
# A season takes numbers out of the baseline's range too, but by fewer sd of the daily means.
_MIN_UNSEEN_MEAN_SHIFT = 4
# The range of heavy-tailed scores depends on one row, and a short history understates its variance.
# Under _MIN_ESTABLISHED_DAYS, the sd must therefore fall to this ratio too.
_MAX_SD_RATIO_OF_RANGE_DRIFT = 0.75
# Thousands of segments can drift together. Those with the most rows are examined.
_MAX_FINDINGS = 60


@dataclass(frozen=True)
class Finding:
    test: DayTest
    series_index: int
    variable: int
    # The change in each metric that drifts, in the order of `DriftMetric`.
    changes: dict[DriftMetric, float]
    # The largest of their strengths.
    strength: float

    @property
    def series(self) -> Series:
        return self.test.monitor.series[self.series_index]

    @property
    def topic(self) -> Topic:
        return self.test.monitor.topics[self.variable]

    @property
    def bins(self) -> Bins:
        return self.test.monitor.stream.reference.bins[self.variable]

    @property
    def row_count(self) -> int:
        return self.test.get_row_count(self.series_index)

    @property
    def expected_row_count(self) -> float:
        return float(self.test.expected_row_counts[self.series_index])

    @cached_property
    def counts(self) -> Floats:
        return self._table_row[STATISTIC_COUNT:]

    @cached_property
    def history_shares(self) -> Floats:
        """The mean histogram of the latest days of the history, or without any the day's."""
        if not len(self.history_rows):
            return convert_to_shares(self.counts)
        return np.asarray(convert_to_shares(self.history_rows[:, STATISTIC_COUNT:]).mean(axis=0))

    def compare_statistic(self, statistic: Statistic) -> tuple[float, float]:
        """Return the day's value, and the median of the latest days of the history."""
        values = self.history_rows[:, statistic]
        values = values[~np.isnan(values)]
        median = float(np.median(values)) if len(values) else np.nan
        return float(self._table_row[statistic]), median

    @cached_property
    def distance(self) -> float:
        """The Jensen-Shannon distance of the day's histogram from `history_shares`."""
        return float(compute_js_distance(self.counts, self.history_shares))

    @cached_property
    def concentration(self) -> float:
        """Rows times the squared change. It peaks in the series of just the affected rows."""
        if DriftMetric.VOLUME in self.changes:
            observed = self.row_count + VOLUME_OFFSET
            expected = self.expected_row_count + VOLUME_OFFSET
            return float((np.sqrt(observed) - np.sqrt(expected)) ** 2)
        if self.is_only_dependence:
            return self.row_count * self.changes[DriftMetric.DEPENDENCE] ** 2
        decisions = self.changes.get(DriftMetric.PREDICTED_POSITIVE_SHARE, 0.0)
        return self.row_count * (self.distance**2 + decisions**2)

    @property
    def is_only_dependence(self) -> bool:
        return [*self.changes] == [DriftMetric.DEPENDENCE]

    @property
    def is_collapse(self) -> bool:
        is_volume = self.topic.kind is AlertKind.VOLUME
        return is_volume and self.row_count <= _COLLAPSED_SHARE * self.expected_row_count

    @property
    def is_constant(self) -> bool:
        if not isinstance(self.bins, NumericBins):
            shares = convert_to_shares(np.array([self.counts, self.history_shares])[:, :-1])
            return bool(
                shares[0, : len(self.bins.categories)].max(initial=0) == 1 > shares[1].max()
            )
        value_range, history_range = self.compare_statistic(Statistic.RANGE)
        return value_range == 0 and (history_range > 0 or not len(self.history_rows))

    @property
    def has_invalid_values(self) -> bool:
        is_null_or_unseen = self.changes.keys() & {DriftMetric.NULL_SHARE, DriftMetric.UNSEEN_SHARE}
        return bool(is_null_or_unseen) or self.is_constant

    @property
    def is_broken(self) -> bool:
        """Whether a feature shows a fault, and not just a somewhat different population."""
        is_extreme = self.strength >= _EXTREME_STRENGTH
        return is_extreme or DriftMetric.DEPENDENCE in self.changes or self.has_invalid_values

    @property
    def has_critical_scores(self) -> bool:
        """Whether scores have turned constant, changed their scale, or changed many decisions."""
        if self.topic.kind is not AlertKind.SCORE_DRIFT:
            return False
        assert isinstance(self.bins, NumericBins)
        is_extreme = self.strength >= _EXTREME_STRENGTH
        statistics = [Statistic.WINSORIZED_SD] if DriftMetric.SPREAD in self.changes else []
        statistics += [Statistic.RANGE] if DriftMetric.RANGE in self.changes else []
        # The ratio of means says nothing about scores of both signs, such as logits.
        statistics += [Statistic.WINSORIZED_MEAN] if self.bins.is_non_negative else []
        # A new version's few days may vary little by chance, which makes an ordinary day extreme.
        is_established = len(self.history_rows) >= _MIN_ESTABLISHED_DAYS
        may_fall = is_established or is_extreme or DriftMetric.RANGE in self.changes
        may_rise = is_extreme and (is_established or self.strength >= 2 * _EXTREME_STRENGTH)
        for value, reference_value in map(self.compare_statistic, statistics):
            if (may_fall and value < _HALVED_RATIO * reference_value) or (
                may_rise and _HALVED_RATIO * value > reference_value
            ):
                return True
        is_mostly_unseen = 2 * self.counts[self.bins.unseen_indices].sum() > self.counts.sum()
        has_moved = DriftMetric.PREDICTED_POSITIVE_SHARE in self.changes and may_rise
        return bool(
            self.is_constant
            or is_mostly_unseen
            or (has_moved and self.odds_ratio >= _CRITICAL_ODDS_RATIO)
        )

    @property
    def odds_ratio(self) -> float:
        """Of the day's and the median share predicted positive, the larger over the smaller."""
        low, high = sorted(self.compare_statistic(Statistic.PREDICTED_POSITIVE_SHARE))
        return high * (1 - low) / max(low * (1 - high), 1e-12)

    @property
    def _table_row(self) -> Floats:
        return self.test.get_table_row(self.series_index, self.variable)

    @cached_property
    def history_rows(self) -> Floats:
        return self.test.list_history_rows(self.series_index, self.variable)


@dataclass(frozen=True)
class TopicFindings:
    # The most concentrated first.
    findings: list[Finding]
    # The series that drift beyond _MAX_FINDINGS.
    unlisted_ids: list[int]

    @property
    def series_ids(self) -> list[int]:
        return [*(finding.series.id for finding in self.findings), *self.unlisted_ids]


def collect_findings(test: DayTest, variable: int, held_ids: Collection[int]) -> TopicFindings:
    """Return a variable's drift. The series in `held_ids` have an open alert, and need less."""
    monitor, strengths = test.monitor, test.deviations.strength[:, variable]
    limits = np.ones((len(strengths), 1))
    held_indices = [monitor.series_indices[i] for i in held_ids if i in monitor.series_indices]
    limits[held_indices] = HOLD_STRENGTH
    is_drift = strengths >= limits
    indices = np.flatnonzero(is_drift.any(axis=1))
    sizes = monitor.row_counts[test.window][:, indices].max(axis=0)
    indices = indices[np.lexsort((-sizes, limits[indices, 0]))].tolist()
    findings = []
    for index in indices[:_MAX_FINDINGS]:
        columns = {
            monitor.metrics[column]: column for column in np.flatnonzero(is_drift[index]).tolist()
        }
        changes = test.deviations.change[index, variable]
        candidate = Finding(test, index, variable, {}, 0.0)
        metrics = [m for m in DriftMetric if m in columns and _is_material(candidate, m)]
        if metrics:
            by_metric = {metric: float(changes[columns[metric]]) for metric in metrics}
            strength = max(float(strengths[index, columns[metric]]) for metric in metrics)
            findings.append(Finding(test, index, variable, by_metric, strength))
    # Any other fault of a feature also changes its dependence, in more series than it is in.
    findings = [item for item in findings if not item.is_only_dependence] or findings
    findings.sort(
        key=lambda finding: (-round(finding.concentration, 3), len(finding.series.segment))
    )
    return TopicFindings(findings, monitor.series_ids[indices[_MAX_FINDINGS:]].tolist())


def find_strongest_change(test: DayTest, series_id: int, min_strength: float) -> Finding | None:
    """Return a series' strongest metric, of any variable, if it reaches `min_strength`."""
    index = test.monitor.series_indices.get(series_id)
    if index is None:
        return None
    strengths = np.nan_to_num(test.deviations.strength[index])
    variable, column = divmod(int(strengths.argmax()), strengths.shape[1])
    if (strength := float(strengths[variable, column])) < min_strength:
        return None
    change = float(test.deviations.change[index, variable, column])
    return Finding(test, index, variable, {test.monitor.metrics[column]: change}, strength)


def _is_material(finding: Finding, metric: DriftMetric) -> bool:
    """Apply the limits that are relative to the reference value."""
    if metric is DriftMetric.PREDICTED_POSITIVE_SHARE:
        return finding.odds_ratio >= _MIN_ODDS_RATIO
    if metric is DriftMetric.RANGE and len(finding.history_rows) < _MIN_ESTABLISHED_DAYS:
        sd, reference_value = finding.compare_statistic(Statistic.WINSORIZED_SD)
        return not sd > _MAX_SD_RATIO_OF_RANGE_DRIFT * reference_value
    if metric is DriftMetric.UNSEEN_SHARE and isinstance(finding.bins, NumericBins):
        mean, reference_value = finding.compare_statistic(Statistic.MEAN)
        deviations = np.nan_to_num(finding.history_rows[:, Statistic.MEAN] - reference_value)
        if abs(mean - reference_value) < _MIN_UNSEEN_MEAN_SHIFT * np.sqrt(np.mean(deviations**2)):
            return False
    if metric in (DriftMetric.NULL_SHARE, DriftMetric.UNSEEN_SHARE):
        indices = [-1] if metric is DriftMetric.NULL_SHARE else finding.bins.unseen_indices
        rise = (convert_to_shares(finding.counts) - finding.history_shares)[indices].sum()
        return bool(rise >= min(_MIN_INVALID_SHARE, _MIN_INVALID_ROWS / finding.row_count))
    if metric is DriftMetric.DEPENDENCE:
        value, reference_value = finding.compare_statistic(Statistic.DEPENDENCE)
        lowest = np.fmin.reduce(finding.history_rows[:, Statistic.DEPENDENCE])
        noise = _MAX_DEPENDENCE_ERRORS / np.sqrt(finding.row_count)
        is_stable = lowest > max(noise, _MIN_STABLE_DEPENDENCE * reference_value)
        return bool(is_stable and abs(value) < max(noise, _MAX_REMAINING_DEPENDENCE * lowest))
    return True

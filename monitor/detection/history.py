"""The trailing days that rules read, and estimates of each series' change over them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from monitor.detection.alert_state import ALL_SERIES
from monitor.detection.baseline import Baseline
from monitor.detection.columns import ESTIMATE_FIELDS, AlertMetric, list_alert_metrics
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.random_effects import (
    MetricHistory,
    WeightedSums,
    build_daily_estimates,
    select_last_days,
    sum_days,
)
from monitor.detection.recovery import pack_recovery_state, start_recovery_test
from monitor.detection.types import AlertKey, AlertKind
from monitor.detection.window_test import HISTORY_DAYS, reweight_table_baseline
from monitor.stats.arrays import Floats, Integers, Mask

KIND_BY_METRIC = {
    AlertMetric.AUC: AlertKind.AUC,
    AlertMetric.PARTIAL_AUC: AlertKind.PARTIAL_AUC,
    AlertMetric.TPR: AlertKind.THRESHOLD,
    AlertMetric.SPECIFICITY: AlertKind.THRESHOLD,
}
# Where the baseline is only partly labelled, more labels may come than its coverage predicts.
_EXPECTED_LABEL_MARGIN = 1.5
# One alert's estimates are computed for this many series, in case thousands alert together.
_SERIES_BATCH_SIZE = 64


@dataclass(frozen=True)
class ChangeEstimate:
    """A window's mean against the baseline's, per series of the baseline. NaN without values."""

    value: Floats
    baseline_value: Floats
    standard_error: Floats
    # Of a single day of the window's typical size, without any change.
    day_sd: Floats
    sums: WeightedSums

    @property
    def change(self) -> Floats:
        return self.value - self.baseline_value


class RecentDays:
    """Each metric's values up to and including `day`, with one column per baseline series.

    A series that waits for labels has no value, unless its AUC would be below the baseline's
    however the missing rows are labelled. Its value on `day` is then that upper bound.
    """

    def __init__(
        self,
        baseline: Baseline,
        day: DayMetrics,
        histories: Mapping[AlertMetric, MetricHistory],
        is_upper_bound: Mask,
    ) -> None:
        self.day, self.histories = day, histories
        # Both per row of `day`. The index is -1 for a series that the baseline lacks.
        self.is_upper_bound = is_upper_bound
        self.indices = baseline.find_indices(day["series_id"])
        self.day_count = len(histories[AlertMetric.AUC].value)
        self._test, self._is_inherited = baseline.window_test, baseline.is_inherited
        self._estimates: dict[tuple[AlertMetric, int], ChangeEstimate] = {}
        self._step_z_scores: dict[tuple[AlertMetric, int], Floats] = {}
        self._recovery_states: dict[
            tuple[AlertMetric, int, int, int], tuple[Floats, list[list[float]]]
        ] = {}

    def count_days_since(self, first: date) -> int:
        """Return the number of days from `first` to `day`, as far as the history reaches."""
        return max(1, min((self.day.day - first).days + 1, self.day_count))

    def estimate_change(self, metric: AlertMetric, day_count: int) -> ChangeEstimate:
        """Return the change in `metric` over the last `day_count` days."""
        if (metric, day_count) not in self._estimates:
            baseline, components = self._test.fits[metric].sums, self._test.components[metric]
            sums = self.sum_range(metric, slice(-day_count, None), slice(None))
            if self._is_inherited:
                baseline = reweight_table_baseline(baseline, sums)
            # A degraded model has more variable placements than the baseline had.
            widened = components.widen_to(sums.wv * sums.inverse_weight)
            sampling_variance = components.placement_variance * sums.wc * sums.inverse_weight
            self._estimates[metric, day_count] = ChangeEstimate(
                value=np.where(sums.day_count > 0, sums.mean, np.nan),
                baseline_value=np.where(baseline.day_count > 0, baseline.mean, np.nan),
                standard_error=np.sqrt(
                    widened.compute_total_variance(sums)
                    + components.compute_total_variance(baseline)
                ),
                day_sd=np.sqrt(sampling_variance + components.between_day_variance),
                sums=sums,
            )
        return self._estimates[metric, day_count]

    def estimate_onset(self, metric: AlertMetric, index: int, direction: float) -> date:
        """Return the maximum-likelihood first day of a step in `direction` in one series."""
        batch, offset = divmod(index, _SERIES_BATCH_SIZE)
        if (metric, batch) not in self._step_z_scores:
            series = _get_batch_slice(batch)
            fit = self._test.fits[metric][series]
            days = build_daily_estimates(metric, self.histories[metric][:, series])
            lengths = np.arange(1, self.day_count + 1)
            windows = sum_days(days, fit.variance_ratio, select_last_days(lengths, self.day_count))
            self._step_z_scores[metric, batch] = (windows.mean - fit.sums.mean) * np.sqrt(windows.w)
        z_scores = self._step_z_scores[metric, batch][:, offset] * direction
        return self.day.day - timedelta(days=int(z_scores.argmax()))

    def start_recovery_test(
        self, metric: AlertMetric, index: int, day_count: int, skipped_day_count: int
    ) -> list[float] | None:
        """Return one series' packed recovery state, or None if its degraded days have no value.

        Those are the last `day_count` days without the last `skipped_day_count`.
        """
        batch, offset = divmod(index, _SERIES_BATCH_SIZE)
        if (key := (metric, batch, day_count, skipped_day_count)) not in self._recovery_states:
            series = _get_batch_slice(batch)
            degraded = self.sum_range(metric, slice(-day_count, -skipped_day_count), series)
            states = start_recovery_test(self._test.fits[metric][series], degraded)
            self._recovery_states[key] = degraded.day_count, pack_recovery_state(states)
        day_counts, packed_states = self._recovery_states[key]
        return packed_states[offset] if day_counts[offset] else None

    def sum_range(self, metric: AlertMetric, days: slice, series: slice | Integers) -> WeightedSums:
        """Return the weighted sums of the `days` rows of the history, for each of `series`."""
        estimates = build_daily_estimates(metric, self.histories[metric][days, series])
        variance_ratio = self._test.fits[metric].variance_ratio[series]
        return sum_days(estimates, variance_ratio, np.ones((1, len(estimates.value)), bool))[0]


class HistoryBuffer:
    """Holds the last HISTORY_DAYS days, with one column per series of the baseline."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._metrics = list_alert_metrics(baseline.options)
        self._column_names = ["positive_unit_count", "negative_unit_count"] + [
            baseline.codec.get_flat_name("estimates", metric, field)
            for metric in self._metrics
            for field in ESTIMATE_FIELDS
        ]
        self._days: dict[date, Floats] = {}

    def add_day(self, day: DayMetrics) -> None:
        """Add `day`, leaving out the series that are waiting for labels."""
        oldest = day.day - timedelta(days=HISTORY_DAYS - 1)
        self._days = {stored: array for stored, array in self._days.items() if stored >= oldest}
        self._days[day.day] = self._gather_values(day, ~day.waiting_for_labels)

    def build_recent_days(
        self, day: DayMetrics, reset_dates: Mapping[AlertKey, date], max_days: int = HISTORY_DAYS
    ) -> RecentDays:
        """Return the days up to `day`, the last one added, without those up to a reset date."""
        day_count = min(max_days, (day.day - self._baseline.first_monitored_day).days + 1)
        first = day.day - timedelta(days=day_count - 1)
        absent = np.full_like(self._days[day.day], np.nan)
        values = np.stack(
            [self._days.get(first + timedelta(days=offset), absent) for offset in range(day_count)],
            axis=1,
        )
        is_upper_bound = self._insert_upper_bounds(day, values[:, -1])
        unit_counts, estimates = values[:2], np.split(values[2:], len(self._metrics))
        histories = {
            metric: MetricHistory(*fields, *unit_counts)
            for metric, fields in zip(self._metrics, estimates, strict=True)
        }
        indices = self._baseline.find_indices(np.array([key[0] for key in reset_dates], np.int64))
        for (key, reset_date), index in zip(reset_dates.items(), indices, strict=True):
            reset_days = slice(max(0, (reset_date - first).days + 1))
            for metric, history in histories.items():
                if key[1] == ALL_SERIES:
                    history.value[reset_days] = np.nan
                elif KIND_BY_METRIC[metric] == key[1] and index >= 0:
                    history.value[reset_days, index] = np.nan
        return RecentDays(self._baseline, day, histories, is_upper_bound)

    def _gather_values(self, day: DayMetrics, selected_rows: Mask) -> Floats:
        indices = self._baseline.find_indices(day["series_id"])
        usable = (indices >= 0) & selected_rows
        values = np.full((len(self._column_names), len(self._baseline.series_ids)), np.nan)
        values[:, indices[usable]] = [
            day.get_optional_column(name)[usable] for name in self._column_names
        ]
        return values

    def _insert_upper_bounds(self, day: DayMetrics, values: Floats) -> Mask:
        """Write into the day's `values` the AUC bounds that prove a drop, and return their rows."""
        if not day.waiting_for_labels.any():
            return day.waiting_for_labels
        bounds = compute_auc_upper_bounds(day)
        limits = day["baseline_auc"] - self._baseline.limits.get_values(
            "min_drop", day["series_id"]
        )
        proves_drop: Mask = day.waiting_for_labels & (bounds < limits)
        indices = self._baseline.find_indices(day["series_id"][proves_drop])
        # The unit counts, and the fields of AUC, which is the first metric.
        fields = slice(2 + len(ESTIMATE_FIELDS))
        values[fields, indices] = self._gather_values(day, proves_drop)[fields, indices]
        values[2, indices] = bounds[proves_drop]
        return proves_drop


def _get_batch_slice(batch: int) -> slice:
    return slice(batch * _SERIES_BATCH_SIZE, (batch + 1) * _SERIES_BATCH_SIZE)


def compute_auc_upper_bounds(day: DayMetrics) -> Floats:
    """Return the highest AUC that each row of `day` can reach once its missing labels arrive.

    At best every new pair is ordered correctly. The wrong pairs remain, so the bound comes from
    the split of the missing labels into positives and negatives that makes the most pairs.
    """
    m, n, unlabelled = (day[name].astype(np.float64) for name in ("n_pos", "n_neg", "n_unlabelled"))
    shortfall = day["baseline_label_coverage"] * (m + n + unlabelled) - (m + n)
    missing = np.clip(_EXPECTED_LABEL_MARGIN * shortfall, 0, unlabelled)
    new_positives = np.clip((n + missing - m) / 2, 0, missing)
    with np.errstate(invalid="ignore"):
        old_pair_share = m * n / ((m + new_positives) * (n + missing - new_positives))
    return np.asarray(1 - (1 - day["auc"]) * old_pair_share)

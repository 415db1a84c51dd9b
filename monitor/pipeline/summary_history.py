"""What the store knows of one model version, as period summaries need it."""

from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from monitor.config.calendar import list_days
from monitor.config.calendar_periods import Period
from monitor.config.model import Model
from monitor.detection.baseline import BaselineMetrics
from monitor.detection.columns import ROW_COUNT, MetricColumnCodec
from monitor.detection.periods.metrics import DAILY_SCHEMA
from monitor.detection.periods.summary import TEST_SCHEMA, PeriodBaseline
from monitor.pipeline.fingerprints import build_baseline_identity
from monitor.stats.compute import COUNT_COLUMNS
from monitor.store.baselines import BaselineRecord, list_baselines, load_baseline_metrics
from monitor.store.database import Store
from monitor.store.days import get_day_records
from monitor.store.exclusions import find_excluded_days
from monitor.store.models import get_model_state
from monitor.store.period_results import find_result_baselines, load_day_results
from monitor.store.series import list_model_series

Definition = Mapping[str, Any]

# Results whose baselines differ in one of these identity keys are neither pooled nor compared.
_DEFINITION_KEYS = ("score", "label", "label_values", "weight", "higher_is_positive")


class StoredHistory:
    """Each read is a short transaction, since reading the source in between may take long."""

    def __init__(self, store: Store, model: Model) -> None:
        self.store, self._model = store, model
        self.current_definition = extract_definition(build_baseline_identity(model))
        with store.read() as connection:
            records = get_day_records(connection, model.name, date.min, date.max)
            self.records = {day: records[day] for day in sorted(records) if records[day].row_count}
            self.excluded_days = find_excluded_days(connection, model.base_name)
            self.series = {item.id: item for item in list_model_series(connection, model.name)}
            self._baselines = {row.version: row for row in list_baselines(connection, model.name)}
            self._result_baselines = find_result_baselines(connection, model.name)
            self._current_version = get_model_state(connection, model.name).baseline_version
        self._baseline_metrics: dict[int, BaselineMetrics] = {}

    @cached_property
    def row_counts(self) -> dict[date, int]:
        """The rows of each day that has had any, when it was evaluated or read for a baseline."""
        counts = {day: count for day, (_, count) in self._baseline_days.items()}
        return counts | {day: record.row_count for day, record in self.records.items()}

    def get_definition(self, day: date) -> Definition | None:
        """Return the settings that `day` is stored under, or None if nothing is left of it."""
        if day in self._result_baselines:
            record = self._baselines.get(self._result_baselines[day] or 0)
            return extract_definition(record.identity) if record else self.current_definition
        if day in self._baseline_days:
            return extract_definition(self._baseline_days[day][0].identity)
        return None

    def load_day(self, day: date) -> pl.DataFrame:
        """Return the results of `day` in DAILY_SCHEMA. A baseline's day has no curves."""
        if day in self._result_baselines:
            with self.store.read() as connection:
                return load_day_results(connection, self._model.name, day)
        metrics = self._load_metrics(self._baseline_days[day][0]).drop_segment_baselines()
        auc_name = MetricColumnCodec(self._model).get_flat_name("estimates", "auc", "value")
        rows = metrics.daily.filter(day=day).select("series_id", *COUNT_COLUMNS, auc=auc_name)
        return pl.concat([pl.DataFrame(schema=DAILY_SCHEMA), rows], how="diagonal")

    def load_pooled_baseline(
        self, day: date, period: Period
    ) -> tuple[list[date], pl.DataFrame] | None:
        """Return the days and the pooled results of the baseline that `day` is stored in only.

        Returns None unless all of that baseline's days belong to `period`.
        """
        if day in self._result_baselines:
            return None
        record = self._baseline_days[day][0]
        days, metrics = _list_baseline_days(record), self._load_metrics(record)
        if not all(day in period and day not in self.excluded_days for day in days):
            return None
        pooled = metrics.drop_segment_baselines().pooled
        # A baseline that was pooled under exclusions lacks their rows.
        if metrics.count_rows() != metrics.count_rows_between():
            return None
        brier = MetricColumnCodec(self._model).get_flat_name("calibration", "brier")
        return days, pooled.with_columns(brier=brier).select(DAILY_SCHEMA.names())

    def find_baseline(self, period: Period, definition: Definition) -> BaselineRecord | None:
        """Return the baseline in force at the end of `period`, if it has the same definition."""
        earlier = [record for day, record in self.records.items() if day <= period.end]
        nearest = earlier[-1:] or list(self.records.values())[:1]
        versions = [record.baseline_version for record in nearest]
        versions += [self._result_baselines.get(record.day) for record in nearest]
        records = (self._baselines.get(item or 0) for item in (*versions, self._current_version))
        return next(
            (item for item in records if item and extract_definition(item.identity) == definition),
            None,
        )

    def load_baseline(self, record: BaselineRecord) -> PeriodBaseline:
        pooled = self._load_metrics(record).resolve_exclusions(self._model).pooled
        days = set(_list_baseline_days(record)) - self.excluded_days
        return PeriodBaseline(record.version, pooled.select(*TEST_SCHEMA, *COUNT_COLUMNS), days)

    @cached_property
    def _baseline_days(self) -> dict[date, tuple[BaselineRecord, int]]:
        """Each day with rows in a baseline's range: the newest such baseline, and the row count."""
        return {
            day: (record, row_count)
            for record in self._baselines.values()
            if _list_baseline_days(record)
            for day, row_count in self._load_metrics(record)
            .select_overall_days()
            .select("day", ROW_COUNT)
            .iter_rows()
        }

    def _load_metrics(self, record: BaselineRecord) -> BaselineMetrics:
        if record.version not in self._baseline_metrics:
            with self.store.read() as connection:
                self._baseline_metrics[record.version] = load_baseline_metrics(connection, record)
        return self._baseline_metrics[record.version]


def extract_definition(identity: Mapping[str, Any]) -> Definition:
    return {key: identity.get(key) for key in _DEFINITION_KEYS}


def _list_baseline_days(record: BaselineRecord) -> list[date]:
    """Return the days of the model version's own rows that the baseline pools."""
    if record.inherited_from is not None or not record.start_day or not record.end_day:
        return []
    return list_days(record.start_day, record.end_day)

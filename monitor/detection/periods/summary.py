"""One model version's summary of one period: its metrics, tests and caveats, as rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Any

import polars as pl

from monitor.config.calendar_periods import Period
from monitor.config.options import ModelOptions
from monitor.detection.columns import LABEL_COVERAGE
from monitor.detection.comparison import compare_aucs, has_label_shortfall
from monitor.detection.types import Status
from monitor.segments import (
    Series,
    get_segment_sort_key,
)
from monitor.stats.compute import COUNT_COLUMNS

SummaryRow = dict[str, Any]

SUMMARY_FIELDS = (
    "model", "model_version", "period", "start", "end", "segment", "class", "status",
    *COUNT_COLUMNS, "auc", "auc_variance", "auc_ci_low", "auc_ci_high", "gini", "ks", "score_psi",
    "partial_auc", "average_precision", "tpr_at_fpr", "calibration", "positive_share",
    "baseline_version", "baseline_auc", "statistic", "p_value",
    "previous_period", "previous_auc", "previous_statistic", "previous_p_value",
    "method", "exact", "auc_error_bound", "ks_error_bound", "label_coverage", "labels_incomplete",
    "partial", "days", "waiting_days", "excluded_days", "omitted_days", "baseline_days",
    "missing_days",
)  # fmt: skip
TEST_SCHEMA = pl.Schema(
    {"series_id": pl.Int64, **dict.fromkeys(("auc", "auc_variance", "unit_count"), pl.Float64)}
)

# The shortfalls in label coverage that matter, relative to the baseline's coverage: of a whole
# period, and of a day or a segment, which vary more.
_MIN_PERIOD_SHORTFALL, _MIN_PART_SHORTFALL = 0.05, 0.2
_MIN_UNLABELLED_COUNT = 10


class PoolingMethod(StrEnum):
    ROWS = "rows"
    DAILY_CURVES = "daily_curves"
    # Retention has deleted the curves, so AUC is a mean of the days' values.
    DAILY_RESULTS = "daily_results"


@dataclass(frozen=True)
class PooledPeriod:
    period: Period
    # A row per series, with the columns of `periods.metrics`.
    metrics: pl.DataFrame
    is_from_rows: bool
    # The overall COUNT_COLUMNS of each pooled `day`.
    day_counts: pl.DataFrame
    # The days that had rows, of which neither the source nor the store has anything left.
    missing_days: Collection[date]
    # The settings that its scores and labels were read with. Only equal ones compare.
    definition: Mapping[str, Any]


@dataclass(frozen=True)
class PeriodBaseline:
    version: int
    # A row per series, with the columns of TEST_SCHEMA and COUNT_COLUMNS.
    metrics: pl.DataFrame
    days: Collection[date]


@dataclass(frozen=True)
class PeriodSummary:
    options: ModelOptions
    pooled: PooledPeriod
    previous: PooledPeriod | None
    baseline: PeriodBaseline | None
    series: Mapping[int, Series]
    waiting_days: Collection[date]
    excluded_days: Collection[date]
    # Those of `excluded_days` that are not pooled.
    omitted_days: Collection[date]

    def iterate_rows(self, with_curves: bool = False) -> Iterator[SummaryRow]:
        """Yield SUMMARY_FIELDS, overall first. `with_curves` adds the fields that plots need."""
        names = SUMMARY_FIELDS + (("series_id", "curve", "reliability") if with_curves else ())
        period_fields, frame = self._build_period_fields(), self._build_frame()
        keys = [_get_sort_key(self.series[series_id]) for series_id in frame["series_id"]]
        for row in frame[sorted(range(len(keys)), key=keys.__getitem__)].iter_rows(named=True):
            series = self.series[row["series_id"]]
            row |= period_fields | {"segment": dict(series.segment), "class": series.class_name}
            row["status"] = self._get_status(row)
            row["tpr_at_fpr"] = row["tpr_at_fpr"] or {}
            yield {name: row.get(name) for name in names}

    def _build_period_fields(self) -> SummaryRow:
        period, pooled_days = self.pooled.period, set(self.pooled.day_counts["day"])
        return {
            "model": self.options.base_name,
            "model_version": self.options.model_version,
            "period": period.name,
            "start": period.start.isoformat(),
            "end": period.end.isoformat(),
            "baseline_version": self.baseline and self.baseline.version,
            "previous_period": self.previous and self.previous.period.name,
            "partial": period.is_partial,
            "days": len(pooled_days),
            "waiting_days": len(self.waiting_days),
            "excluded_days": len(self.excluded_days),
            "omitted_days": len(self.omitted_days),
            "baseline_days": len(pooled_days & set(self.baseline.days if self.baseline else ())),
            "missing_days": len(self.pooled.missing_days),
        }

    def _build_frame(self) -> pl.DataFrame:
        frame, is_from_rows = self.pooled.metrics, self.pooled.is_from_rows
        frame = _add_test(frame, self.baseline, "baseline_auc", "")
        frame = _add_test(frame, self.previous, "previous_auc", "previous_")
        has_curves = frame["curve"].is_not_null().any()
        method = PoolingMethod.DAILY_CURVES if has_curves else PoolingMethod.DAILY_RESULTS
        is_exact = is_from_rows and not self.options.has_rounded_scores
        return frame.with_columns(
            gini=2 * pl.col("auc") - 1,
            method=pl.lit((PoolingMethod.ROWS if is_from_rows else method).value),
            exact=is_exact and not self.pooled.missing_days,
            label_coverage=LABEL_COVERAGE.fill_nan(None),
            labels_incomplete=self._flag_incomplete_labels(frame),
        )

    def _flag_incomplete_labels(self, frame: pl.DataFrame) -> pl.Series:
        """Return where days wait for labels, or label coverage is clearly below the baseline's."""
        coverages: dict[int, float | None] = {}
        if self.baseline:
            rows = self.baseline.metrics.select("series_id", LABEL_COVERAGE.fill_nan(None))
            coverages = dict(rows.iter_rows())
        overall_id = min(frame["series_id"], key=lambda key: _get_sort_key(self.series[key]))
        overall, days = pl.lit(coverages.get(overall_id) or 1.0), self.pooled.day_counts
        applies_to_all = (
            bool(self.waiting_days)
            or days.select(_has_shortfall(overall, _MIN_PART_SHORTFALL).any()).item()
            or days.drop("day").sum().select(_has_shortfall(overall, _MIN_PERIOD_SHORTFALL)).item()
        )
        expected = pl.Series([coverages.get(key) for key in frame["series_id"]], dtype=pl.Float64)
        in_series = _has_shortfall(pl.lit(expected).fill_null(overall), _MIN_PART_SHORTFALL)
        return frame.select(in_series | applies_to_all).to_series()

    def _get_status(self, row: SummaryRow) -> Status:
        is_class_average = bool(self.options.columns.classes) and row["class"] is None
        if not any(row[name] for name in COUNT_COLUMNS):
            return Status.NO_DATA
        if row["waiting_days"] and row["auc"] is None:
            return Status.WAITING_FOR_LABELS
        if row["auc" if is_class_average else "auc_variance"] is None:
            return Status.TOO_LITTLE_DATA
        return Status.NO_BASELINE if row["baseline_auc"] is None else Status.TESTED


def list_caveats(row: SummaryRow) -> list[str]:
    """Return short phrases for whatever limits the row's metrics."""

    def describe_days(field: str, description: str) -> str:
        count = row[field]
        return f"{count} {'day' if count == 1 else 'days'} {description}" if count else ""

    bound = row["auc_error_bound"]
    caveats = [
        f"partial: {row['start']} to {row['end']}" if row["partial"] else "",
        "no rows" if row["status"] == Status.NO_DATA else "",
        describe_days("waiting_days", "waiting for labels")
        or ("incomplete labels" if row["labels_incomplete"] else ""),
        describe_days("omitted_days", "excluded and left out")
        or describe_days("excluded_days", "excluded but pooled"),
        describe_days("baseline_days", "in the baseline"),
        describe_days("missing_days", "missing"),
        "" if row["method"] == PoolingMethod.ROWS else f"from {row['method'].replace('_', ' ')}",
        f"AUC error up to {bound:.2g}" if bound and bound > 1e-12 else "",
    ]
    return list(filter(None, caveats))


def _get_sort_key(series: Series) -> tuple[bool, str, str, str]:
    return *get_segment_sort_key(series.segment), series.class_name or ""


def _add_test(
    frame: pl.DataFrame, reference: PeriodBaseline | PooledPeriod | None, auc_name: str, prefix: str
) -> pl.DataFrame:
    """Add the reference's AUC as `auc_name`, and the unpaired DeLong test under `prefix`."""
    metrics = reference.metrics if reference else pl.DataFrame(schema=TEST_SCHEMA)
    aligned = frame.select("series_id").join(metrics, "series_id", "left", maintain_order="left")
    test = compare_aucs(frame, aligned).select(pl.all().name.prefix(prefix))
    return frame.with_columns(aligned["auc"].alias(auc_name), *test)


def _has_shortfall(expected_coverage: pl.Expr, min_shortfall: float) -> pl.Expr:
    has_enough_rows = pl.col("n_unlabelled") >= _MIN_UNLABELLED_COUNT
    return has_label_shortfall(expected_coverage, min_shortfall) & has_enough_rows

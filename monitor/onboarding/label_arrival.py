"""Counts a source's recent labels, and finds how late they arrive. `init` and `check` share it."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.onboarding.arrival_curves import (
    ArrivalCurve,
    Subject,
    fit_curve_to_daily_rates,
    fit_curve_to_label_times,
)
from monitor.source.label_arrivals import count_label_arrivals
from monitor.source.reader import SourceReader
from monitor.stats.grouped_scores import UNLABELLED

# A source is stale if its last row is older than this.
_MAX_SOURCE_AGE = 7 * DAY
# Selects the valid labels in a frame of groups or label counts.
IS_LABELLED = pl.col("outcome") >= 0

# Labels are counted in windows of the maximum length, unless that exceeds _MAX_WINDOW_ROWS.
_MIN_WINDOW_DAYS, _MAX_WINDOW_DAYS = 14, 90
_MAX_WINDOW_ROWS = 20_000_000
_MAX_WINDOW_COUNT = 8
# A class's label times describe its arrival only if this share of its labels has one.
_MIN_TIMED_SHARE = 0.5


@dataclass(frozen=True)
class LabelArrival:
    daily_counts: pl.DataFrame
    """Recent days with rows, oldest first: `day`, `rows`, `labelled`, `unlabelled`, `positives`."""
    observed_day: date
    """The day from which ages count: yesterday, or in a stale source its last activity."""
    timed_curves: list[ArrivalCurve]
    """From `columns.label_time`: one per class that has label times, or one for all classes."""
    coverage_curve: ArrivalCurve | None
    """Set if recent days have more unlabelled rows than older days."""
    positive_rate_curve: ArrivalCurve | None
    """Set if recent days have fewer positives among their labels, and no label times say why."""
    timed_share: float | None
    """The share of labels with a label time, in the class where it is highest."""

    @property
    def curves(self) -> list[ArrivalCurve]:
        """The best estimate for each subject."""
        curves = [*self.timed_curves, self.positive_rate_curve]
        if self.coverage_curve and all(
            curve.delay_days < self.coverage_curve.lag_days for curve in self.timed_curves
        ):
            curves.append(self.coverage_curve)
        return list(filter(None, curves))

    @property
    def lag_days(self) -> int:
        return max((curve.lag_days for curve in self.curves), default=0)

    @property
    def complete_counts(self) -> pl.DataFrame:
        """The rows of `daily_counts` that are older than the lag, and at least the first."""
        is_complete = self.daily_counts["day"] <= self.observed_day - DAY * self.lag_days
        return self.daily_counts.head(max(1, int(is_complete.sum())))


def measure_label_arrival(
    reader: SourceReader, model: Model, latest_day: date, yesterday: date
) -> LabelArrival:
    """Count labels back from `latest_day` until the older half of the days is complete."""
    row_limit = _MAX_WINDOW_ROWS // _MIN_WINDOW_DAYS
    rows_per_day = int(reader.count_labels(latest_day, latest_day, row_limit)["rows"].sum())
    window_days = min(_MAX_WINDOW_DAYS, _MAX_WINDOW_ROWS // max(rows_per_day, 1))
    windows: list[pl.DataFrame] = []
    for index in range(_MAX_WINDOW_COUNT):
        last_day = latest_day - DAY * window_days * index
        first_day = last_day - DAY * (window_days - 1)
        if model.columns.label_time:
            max_age = min((yesterday - first_day).days, _MAX_WINDOW_COUNT * _MAX_WINDOW_DAYS)
            windows.append(count_label_arrivals(reader, model, first_day, last_day, max_age))
        else:
            windows.append(reader.count_labels(first_day, last_day))
        arrival = _fit_label_arrival(model, pl.concat(windows), latest_day, yesterday)
        counts = arrival.daily_counts
        has_recent_labels = counts["labelled" if model.columns.classes else "positives"][
            len(counts) // 3 :
        ].sum()
        is_long_enough = has_recent_labels and 2 * arrival.lag_days <= window_days * (index + 1)
        if is_long_enough or windows[-1].is_empty() or not reader.find_latest_day(first_day - DAY):
            break
    return arrival


def describe_stale_source(latest_day: date, yesterday: date) -> str | None:
    if yesterday - latest_day <= _MAX_SOURCE_AGE:
        return None
    return (
        f"The last row is from {latest_day}, so every later day will be no_data. "
        "If rows are loaded late, as with monthly exports, set source.delay."
    )


def describe_missing_label_times(model: Model, arrival: LabelArrival) -> str | None:
    if arrival.timed_share is None or arrival.timed_share >= _MIN_TIMED_SHARE:
        return None
    return (
        f"The column {model.columns.label_time!r} (columns.label_time) has a time for at most "
        f"{arrival.timed_share:.0%} of a class's labels, so it does not show when labels arrive."
    )


def _fit_label_arrival(
    model: Model, counts: pl.DataFrame, latest_day: date, yesterday: date
) -> LabelArrival:
    """`counts` has `rows` per `day` and `outcome`, and with label times per `age` too."""
    last_row_day = yesterday if yesterday - latest_day <= _MAX_SOURCE_AGE else latest_day
    observed_day = max(last_row_day, latest_day)
    timed_curves: list[ArrivalCurve] = []
    timed_share = None
    if model.columns.label_time:
        # Time zones can put a label on the day before its row's.
        labels = counts.filter(IS_LABELLED).with_columns(pl.col("age").clip(lower_bound=0))
        labels = labels.with_columns(label_day=pl.col("day") + pl.duration(days="age"))
        past_labels = labels.filter(pl.col("label_day") <= yesterday)
        observed_day = max(observed_day, past_labels.select(pl.max("label_day")).item() or date.min)
        timed_curves, timed_share = _fit_timed_curves(model, labels, observed_day)
    daily_counts = _sum_counts_by_day(counts)
    day_ages = (observed_day - daily_counts["day"]).dt.total_days().to_numpy()
    labelled, unlabelled, positives = (
        daily_counts[name].cast(pl.Float64).to_numpy()
        for name in ("labelled", "unlabelled", "positives")
    )
    positive_rate_curve = None
    if not model.columns.classes and all(curve.subject != "positives" for curve in timed_curves):
        positive_rate_curve = fit_curve_to_daily_rates("positives", day_ages, positives, labelled)
    coverage_curve = fit_curve_to_daily_rates("labels", day_ages, labelled, labelled + unlabelled)
    return LabelArrival(
        daily_counts, observed_day, timed_curves, coverage_curve, positive_rate_curve, timed_share
    )


def _fit_timed_curves(
    model: Model, labels: pl.DataFrame, observed_day: date
) -> tuple[list[ArrivalCurve], float | None]:
    subjects: dict[Subject, pl.DataFrame] = {"labels": labels}
    if not model.columns.classes:
        subjects = {"positives": labels.filter(outcome=1), "negatives": labels.filter(outcome=0)}
    curves, timed_shares = [], []
    for subject, rows in subjects.items():
        if rows.is_empty():
            continue
        timed_shares.append(int(rows.drop_nulls("age")["rows"].sum()) / int(rows["rows"].sum()))
        if timed_shares[-1] >= _MIN_TIMED_SHARE:
            arrived = rows.filter(pl.col("label_day") <= observed_day)
            day_ages = (observed_day - arrived["day"]).dt.total_days().to_numpy()
            ages, counts = arrived["age"].to_numpy(), arrived["rows"].cast(pl.Float64).to_numpy()
            curves.append(fit_curve_to_label_times(subject, ages, day_ages, counts))
    return list(filter(None, curves)), max(timed_shares, default=None)


def _sum_counts_by_day(label_counts: pl.DataFrame) -> pl.DataFrame:
    rows = pl.col("rows")
    daily_counts = label_counts.group_by("day").agg(
        rows.sum(),
        labelled=rows.filter(IS_LABELLED).sum(),
        unlabelled=rows.filter(pl.col("outcome") == UNLABELLED).sum(),
        positives=rows.filter(pl.col("outcome") == 1).sum(),
    )
    return daily_counts.sort("day")

"""Profiles a source's recent days and its baseline for the `check` command. Stores nothing."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from statistics import NormalDist

import polars as pl

from monitor.config.calendar import DAY, get_last_ended_day
from monitor.config.model import Model
from monitor.errors import SourceError
from monitor.onboarding.baseline_profile import (
    BaselineProfile,
    compute_pooled_metrics,
    profile_baseline,
)
from monitor.onboarding.censored_labels import describe_censored_labels
from monitor.onboarding.column_checks import ColumnFindings, inspect_columns
from monitor.onboarding.label_arrival import IS_LABELLED, LabelArrival, measure_label_arrival
from monitor.onboarding.version_summary import select_sampled_versions, summarize_versions
from monitor.segments import Series
from monitor.source.reader import SourceReader

# The probability that one day's test detects the detectable drop.
POWER = 0.8
_MAX_SAMPLE_DAYS = 28
_MAX_SAMPLE_ROWS = 3_000_000


@dataclass(frozen=True)
class ScoreSample:
    """The scores of a model, or of one version, as the scales of two versions may differ."""

    # With its version selected, and `baseline.first` resolved to a range.
    model: Model
    days: list[date]
    baseline: BaselineProfile
    # The pooled sample's metrics per series, with `too_small` and `detectable_drop`.
    metrics: pl.DataFrame
    series: Mapping[int, Series]
    invalid_labels: list[str]
    censoring_warning: str | None

    @property
    def overall(self) -> pl.DataFrame:
        return self.metrics.filter("overall")


@dataclass(frozen=True)
class DataProfile:
    model: Model
    now: datetime
    arrival: LabelArrival
    # The sampled days, in the columns of `arrival.daily_counts`.
    sample_counts: pl.DataFrame
    # The result of `summarize_versions`, with `columns.version`.
    versions: pl.DataFrame | None
    # One, or with `columns.version` one for each sampled version, newest first.
    samples: list[ScoreSample]
    untimed_row_count: int
    column_findings: ColumnFindings


def profile_source(model: Model, now: datetime) -> DataProfile:
    """Count recent labels, and compute the metrics of the last days whose labels are complete."""
    yesterday = get_last_ended_day(model, now)
    with SourceReader(model, threading.Event()) as reader:
        reader.validate_source()
        latest_day = find_latest_source_day(reader, yesterday)
        if not latest_day:
            raise SourceError(
                f"The source has no rows with a time in {model.columns.time!r} up to today."
            )
        versions = None
        if model.columns.version:
            first_day = reader.find_earliest_day() or latest_day
            versions = summarize_versions(reader.count_versions(first_day, latest_day))
        arrival = measure_label_arrival(reader, model, latest_day, yesterday)
        sample_counts = _select_sample_days(arrival.complete_counts)
        sample_days = sample_counts["day"].to_list()
        samples = list(_read_samples(reader, model, now, versions, sample_days))
        untimed_row_count = reader.count_untimed_rows()
    auc = samples[0].overall.select(pl.first("auc")).item()
    return DataProfile(
        model=model,
        now=now,
        arrival=arrival,
        sample_counts=sample_counts,
        versions=versions,
        samples=samples,
        untimed_row_count=untimed_row_count,
        column_findings=inspect_columns(model, sample_counts, auc),
    )


def find_latest_source_day(reader: SourceReader, yesterday: date) -> date | None:
    """Return the latest complete day with rows, or today if only today has any."""
    return reader.find_latest_day(yesterday) or reader.find_latest_day(yesterday + DAY)


def _select_sample_days(daily_counts: pl.DataFrame) -> pl.DataFrame:
    """Return the last days that fit the sample's limits, and at least one."""
    day_count = int((daily_counts["rows"].reverse().cum_sum() <= _MAX_SAMPLE_ROWS).sum())
    return daily_counts.tail(max(1, min(day_count, _MAX_SAMPLE_DAYS)))


def _read_samples(
    reader: SourceReader,
    model: Model,
    now: datetime,
    versions: pl.DataFrame | None,
    days: list[date],
) -> Iterator[ScoreSample]:
    if versions is None:
        if model.baseline.first:
            model = model.start_baseline_on(reader.find_earliest_day() or days[0])
        yield _read_sample(reader, model, now, days)
        return
    for version_model, version_days in select_sampled_versions(model, versions, days):
        with reader.select_version(version_model) as version_reader:
            yield _read_sample(version_reader, version_model, now, version_days)


def _read_sample(
    reader: SourceReader, model: Model, now: datetime, days: list[date]
) -> ScoreSample:
    chunks = list(reader.read_chunks(days[0], days[-1]))
    baseline = profile_baseline(reader, model, now, days[-1])
    groups = pl.concat(chunk.groups for chunk in chunks)
    metrics, series = compute_pooled_metrics(model, groups)
    baseline_day_count = _estimate_baseline_days(model, baseline.counts, groups, len(days))
    return ScoreSample(
        model=model,
        days=days,
        baseline=baseline,
        metrics=_add_detectable_drop(model, metrics, len(days), baseline_day_count),
        series=series,
        invalid_labels=sorted({label for chunk in chunks for label in chunk.invalid_labels}),
        censoring_warning=describe_censored_labels(model, groups),
    )


def _estimate_baseline_days(
    model: Model, baseline_counts: pl.DataFrame, groups: pl.DataFrame, sample_day_count: int
) -> float:
    """Return the baseline's length in days. A table's is its size relative to a sampled day's."""
    start, end = model.baseline.start, model.baseline.end
    if start and end:
        return (end - start).days + 1
    baseline_rows, sample_rows = (
        max(int(counts.filter(IS_LABELLED)["rows"].sum()), 1)
        for counts in (baseline_counts, groups)
    )
    return baseline_rows * sample_day_count / sample_rows


def _add_detectable_drop(
    model: Model, metrics: pl.DataFrame, sample_day_count: int, baseline_day_count: float
) -> pl.DataFrame:
    """Add `too_small`, and for the other series the AUC drop that one day detects with POWER."""
    # The variance of an AUC is inversely proportional to the number of pooled days.
    variance = pl.col("auc_variance") * sample_day_count * (1 + 1 / baseline_day_count)
    min_class_count = model.alerts.min_class_count * sample_day_count
    too_small = pl.min_horizontal("n_pos", "n_neg") < min_class_count
    z_score = NormalDist().inv_cdf(POWER) - NormalDist().inv_cdf(model.alerts.alpha / 2)
    return metrics.with_columns(
        too_small=too_small, detectable_drop=pl.when(~too_small).then(z_score * variance.sqrt())
    )

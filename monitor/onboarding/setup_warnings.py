"""Warnings about the columns, floors, overrides and baseline that a model's settings name."""

from collections.abc import Iterator, Sequence
from datetime import date

import polars as pl

from monitor.onboarding.column_dependence import MIN_DERIVED_CLASS_COUNT, MIN_DERIVED_LABEL_AUC
from monitor.onboarding.data_profile import DataProfile, ScoreSample
from monitor.segments import describe_unmatched_segment

_MAX_LISTED_DAYS = 8


def find_setup_warnings(profile: DataProfile) -> Iterator[str]:
    yield from _find_leak_warnings(profile)
    yield from _find_row_warnings(profile)
    yield from profile.column_findings.role_warnings
    known_segments = [
        series.segment
        for sample in profile.samples
        for series in (*sample.series.values(), *sample.baseline.series)
    ]
    alerts = profile.model.alerts
    for setting, entries in (("floors", alerts.floors), ("overrides", alerts.overrides)):
        for entry in entries:
            if message := describe_unmatched_segment(entry.segment, known_segments):
                yield f"alerts.{setting}: {message}"


def _find_leak_warnings(profile: DataProfile) -> Iterator[str]:
    label = profile.model.columns.label
    overall = pl.concat(
        sample.overall.select("auc", "n_pos", "n_neg") for sample in profile.samples
    )
    is_derived = (pl.max_horizontal("auc", 1 - pl.col("auc")) >= MIN_DERIVED_LABEL_AUC) & (
        pl.min_horizontal("n_pos", "n_neg") >= MIN_DERIVED_CLASS_COUNT
    )
    if len(overall) and overall.select(is_derived.fill_null(False).all()).item():
        yield (
            f"The AUC is {overall['auc'][0]:.4f}: the score determines the label {label!r}. That "
            "suggests a decision made from the score, or a leak of the label into it. "
            "Set columns.label to the ground truth."
        )
    for name in profile.column_findings.leaking_segments:
        yield (
            f"The segment column {name!r} nearly determines the label {label!r}, so each of its "
            "segments has almost one class. That suggests a label leak. Remove it from segments."
        )


def _find_row_warnings(profile: DataProfile) -> Iterator[str]:
    repeated = profile.column_findings.repeated_rows
    if repeated and repeated.is_suspicious:
        if repeated.id_column:
            name = repeated.id_column.name
            basis, fix = f"another row's {name!r} and score", f"Set columns.id: {name}."
        else:
            basis = "another row in every column"
            fix = "Set columns.id to a prediction's id, or use SELECT DISTINCT in source.query."
        yield (
            f"{repeated.count:,} of {repeated.row_count:,} sampled rows are duplicates: they "
            f"repeat {basis}. Repeated rows cause false alerts. {fix}"
        )
    if profile.untimed_row_count:
        yield (
            f"Rows without a time in {profile.model.columns.time!r} belong to no day, and are not "
            f"evaluated: {profile.untimed_row_count:,} so far."
        )


def find_baseline_warnings(sample: ScoreSample) -> Iterator[str]:
    if not (gaps := sample.baseline.gaps):
        return
    advice = "Choose a baseline without such days if you can."
    if gaps.holes:
        yield f"The baseline has no rows on {_format_ranges(gaps.holes)}. {advice}"
    for defect, days in (
        ("unlabelled", gaps.unlabelled_outlier_days),
        ("invalid", gaps.invalid_outlier_days),
    ):
        if days:
            yield (
                f"The baseline has outlier days, with far more {defect} rows than its others: "
                f"{_format_ranges([(day, day) for day in days])}. {advice}"
            )


def _format_ranges(ranges: Sequence[tuple[date, date]]) -> str:
    texts = [str(first) if first == last else f"{first} to {last}" for first, last in ranges]
    omitted_count = len(texts) - _MAX_LISTED_DAYS
    ending = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(texts[:_MAX_LISTED_DAYS]) + ending

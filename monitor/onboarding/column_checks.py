"""Preflight checks on whole rows: wrong scores, features or roles, label leaks and repeats."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date

import polars as pl

from monitor.config.model import Model
from monitor.onboarding.column_dependence import is_confidence, is_label_leak, list_score_variants
from monitor.onboarding.feature_checks import FeatureChecker
from monitor.onboarding.optional_roles import (
    MAX_EARLIER_SHARE,
    MIN_THRESHOLD_IN_RANGE_SHARE,
    compute_earlier_share,
    compute_in_range_share,
)
from monitor.onboarding.repeated_rows import RepeatedRows, find_repeated_rows
from monitor.onboarding.score_repair import find_score_conversion
from monitor.onboarding.segment_bins import format_bins, propose_bins
from monitor.source.sampling import ColumnSample, DaySampler

# Below this many rows, two distinct scores or none under 0.5 can occur by chance.
_MIN_SAMPLE_ROWS = 20
_MAX_CONFIDENCE_AUC = 0.55
_MAX_MISSING_SHARE = 0.01


@dataclass(frozen=True)
class ColumnFindings:
    score_problems: list[str]
    """Each explains a score column whose AUC means nothing, so other AUC warnings do not apply."""
    leaking_segments: list[str]
    repeated_rows: RepeatedRows | None
    """None if `columns.id` is set, as the reader then counts duplicates."""
    role_warnings: list[str]
    """About features, numeric segments, and the version, threshold and label-time columns."""


def inspect_columns(model: Model, daily_counts: pl.DataFrame, auc: float | None) -> ColumnFindings:
    """Sample the last days of `daily_counts`. `auc` is the model's overall AUC on them."""
    columns = model.columns
    row_counts: dict[date, int] = dict(daily_counts.select("day", "rows").iter_rows())
    with closing(DaySampler(model, row_counts)) as sampler:
        label = sampler.get_column(columns.label, "columns.label")
        scores = [sampler.get_column(name, "columns") for name in columns.scores]
        segments = [sampler.get_column(name, "segments") for name in model.segment_columns]
        repeated_rows = None
        if not columns.id:
            samples = {column.name: column for column in sampler.sample_equal_scores(scores[0])}
            time = samples[sampler.get_column(columns.time, "columns.time").name]
            repeated_rows = find_repeated_rows([*samples.values()], time, samples[scores[0].name])
        return ColumnFindings(
            list(_find_score_problems(model, sampler, scores, label, auc)),
            [column.name for column in segments if is_label_leak(column, label)],
            repeated_rows,
            [
                *_find_numeric_segment_warnings(model, segments),
                *_find_role_warnings(model, sampler, scores[0], label),
            ],
        )


def _find_numeric_segment_warnings(model: Model, segments: list[ColumnSample]) -> Iterator[str]:
    for name, column in zip(model.segment_columns, segments, strict=True):
        if name not in model.segment_bins and (edges := propose_bins(name, column.present_values)):
            yield (
                f"The segment column {name!r} is numeric, and each of its "
                f"{column.distinct_count:,} sampled values is a segment of its own. Group them in "
                f"segments: {{column: {name}, bins: {format_bins(edges)}}}"
            )


def _find_role_warnings(
    model: Model, sampler: DaySampler, score: ColumnSample, label: ColumnSample
) -> Iterator[str]:
    time, version, threshold, label_time = (
        sampler.get_column(name, f"columns.{role}")
        if (name := getattr(model.columns, role))
        else None
        for role in ("time", "version", "threshold", "label_time")
    )
    if version and (share := _get_missing_share(version)) > _MAX_MISSING_SHARE:
        yield (
            f"The column {version.name!r} (columns.version) is NULL in {share:.0%} of sampled "
            "rows. They count as one version, whichever model scored them."
        )
    if threshold:
        yield from _find_threshold_warnings(model, threshold, score)
    if (
        time
        and label_time
        and (share := compute_earlier_share(label_time, time)) > MAX_EARLIER_SHARE
    ):
        yield (
            f"The column {label_time.name!r} (columns.label_time) is earlier than {time.name!r} in "
            f"{share:.0%} of sampled rows that have both. It must say when the label became known."
        )
    scores = [] if model.columns.classes else list_score_variants(score, version, threshold)
    checker = FeatureChecker(label, scores)
    for name in model.features:
        if defect := checker.find_defect(sampler.get_column(name, "features")):
            yield f"The feature {name!r} {defect}. Remove it from features, unless it is an input."


def _find_threshold_warnings(
    model: Model, threshold: ColumnSample, score: ColumnSample
) -> Iterator[str]:
    subject = f"The column {threshold.name!r} (columns.threshold)"
    missing_share = threshold.numbers.null_count() / max(len(threshold.values), 1)
    if missing_share > _MAX_MISSING_SHARE and model.threshold is None:
        yield (
            f"{subject} has no number in {missing_share:.0%} of sampled rows, so they count in "
            "neither TPR nor FPR. Fill it in, or set threshold as their default."
        )
    scores, thresholds = score.numbers.drop_nulls().sort(), threshold.numbers.drop_nulls().sort()
    is_on_scale = compute_in_range_share(threshold, score) >= MIN_THRESHOLD_IN_RANGE_SHARE
    if len(scores) and len(thresholds) and not is_on_scale:
        yield (
            f"{subject} runs from {thresholds[0]:.3g} to {thresholds[-1]:.3g}, and the scores from "
            f"{scores[0]:.3g} to {scores[-1]:.3g}. Convert it to their scale in source.query."
        )


def _get_missing_share(column: ColumnSample) -> float:
    return (len(column.values) - len(column.present_values)) / max(len(column.values), 1)


def _find_score_problems(
    model: Model,
    sampler: DaySampler,
    scores: list[ColumnSample],
    label: ColumnSample,
    auc: float | None,
) -> Iterator[str]:
    binary_labels = None if model.columns.classes else (model.positive_label, model.negative_label)
    for score in scores:
        distinct_scores = score.numbers.drop_nulls().unique().sort()
        has_enough_rows = score.numbers.count() >= _MIN_SAMPLE_ROWS
        if conversion := find_score_conversion(sampler, score, label, binary_labels):
            fix = sampler.describe_conversion(score.name, conversion.expression)
            yield f"The column {score.name!r} holds {conversion.cause}. {fix}"
        elif has_enough_rows and len(distinct_scores) <= 2:
            values = " and ".join(f"{value:g}" for value in distinct_scores)
            yield (
                f"The column {score.name!r} holds only {values}, so it is a predicted class and "
                "not a score. Its ROC curve has one point. Use the model's probability or logit."
            )
        elif (
            has_enough_rows
            and binary_labels
            and score is scores[0]
            and is_confidence(score)
            and auc is not None
            and auc < _MAX_CONFIDENCE_AUC
        ):
            yield (
                f"The column {score.name!r} is never below 0.5, and its AUC is {auc:.3f}. If it is "
                "the predicted class's probability, select in source.query: CASE WHEN the "
                f"prediction is positive THEN {score.name} ELSE 1 - {score.name} END. Otherwise "
                "check higher_is_positive and positive_label."
            )

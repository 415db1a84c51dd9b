"""The preflight checks: turns a data profile into a summary, warnings and a fatal error."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from monitor.config.calendar import get_last_due_day, get_last_ended_day
from monitor.config.model import Model
from monitor.detection.columns import ROW_COUNT
from monitor.detection.diagnostics import MAX_ROUNDING_ERROR
from monitor.onboarding.data_profile import POWER, DataProfile, ScoreSample
from monitor.onboarding.label_arrival import IS_LABELLED, describe_stale_source
from monitor.onboarding.label_delay import (
    describe_curve,
    describe_lag,
    find_arrival_warnings,
    format_day_count,
)
from monitor.onboarding.setup_warnings import find_baseline_warnings, find_setup_warnings
from monitor.onboarding.version_summary import describe_versions
from monitor.segments import format_version
from monitor.source.cost import estimate_daily_cost
from monitor.source.sampling import is_pending_label
from monitor.stats.grouped_scores import UNLABELLED


def build_segment_rows(profile: DataProfile) -> Iterator[dict[str, Any]]:
    """Yield the output row of each series of each sample."""
    for sample in profile.samples:
        for row in sample.metrics.with_columns(row_count=ROW_COUNT).iter_rows(named=True):
            yield {
                "model": profile.model.name,
                "segment": sample.series[row["series_id"]].segment,
                "class": row["class"],
                "rows_per_day": row["row_count"] / len(sample.days),
                "positives_per_day": row["n_pos"] / len(sample.days),
                "auc": row["auc"],
                "too_small": row["too_small"],
                "detectable_drop": row["detectable_drop"],
                "model_version": sample.model.model_version,
            }


def summarize_profile(profile: DataProfile) -> dict[str, list[str]]:
    """Return the lines of text under each heading. A heading that does not apply has none."""
    model, days = profile.model, profile.sample_counts["day"]
    row_count, labelled_count, positive_count = (
        int(profile.sample_counts[name].sum()) for name in ("rows", "labelled", "positives")
    )
    volume = f"{row_count / len(days):,.0f} a day"
    if not model.columns.classes:
        volume += f", with {positive_count / len(days):,.1f} positives"
    return {
        "source": [f"{model.source.url}, {model.source.table or 'a query'}"],
        "sample": [f"{days[0]} to {days[-1]}"],
        "rows": [volume],
        "duplicates": [_describe_duplicates(profile)],
        "untimed": [f"{profile.untimed_row_count:,} rows without a time"],
        "labels": [
            f"{labelled_count / row_count:.1%} coverage; lag: {describe_lag(profile.arrival)}"
        ],
        "arrival": list(map(describe_curve, profile.arrival.curves)),
        "versions": [] if profile.versions is None else describe_versions(profile.versions),
        "baseline": [
            _name_version(sample, _describe_baseline(profile, sample)) for sample in profile.samples
        ],
        "segments": [
            _name_version(sample, _describe_segments(sample)) for sample in profile.samples
        ],
        "features": [", ".join(model.features)] if model.features else [],
        "cost": [_describe_cost(model, row_count / len(days))],
        "detectable": [
            f"the AUC drop that one day shows at p < {model.alerts.alpha:g}, "
            f"{POWER:.0%} of the time"
        ],
    }


def find_warnings(profile: DataProfile) -> Iterator[str]:
    """Yield a message for each likely misconfiguration that still allows monitoring."""
    if any(map(_has_valid_rows, profile.samples)):
        yield from profile.column_findings.score_problems
    yield from find_setup_warnings(profile)
    samples_by_warning: dict[str, list[ScoreSample]] = {}
    for sample in profile.samples:
        for warning in _find_sample_warnings(profile, sample):
            samples_by_warning.setdefault(warning, []).append(sample)
    for warning, samples in samples_by_warning.items():
        yield _name_version(samples[0], warning, "Version ") if len(samples) == 1 else warning
    for sample in profile.samples:
        if sample.censoring_warning:
            yield _name_version(sample, sample.censoring_warning, "Version ")
            # The other versions' warnings would differ only in their counts.
            break
    yield from find_arrival_warnings(profile.model, profile.arrival)
    if all(sample.overall["too_small"].all() for sample in profile.samples):
        yield "Even overall, a typical day has too few rows of a class for a single-day test."
    yesterday = get_last_ended_day(profile.model, profile.now)
    if stale_warning := describe_stale_source(profile.arrival.daily_counts["day"][-1], yesterday):
        yield stale_warning


def find_fatal_error(profile: DataProfile) -> str | None:
    """Return why the model cannot be monitored, or None if it can."""
    model = profile.model
    if not any(map(_has_valid_rows, profile.samples)):
        if score_problems := profile.column_findings.score_problems:
            return f"No row of the sample is valid. {score_problems[0]}"
        columns = model.columns
        score_columns = ", ".join(map(repr, columns.classes.values() or [columns.score]))
        weights = f", weights in {columns.weight!r}" if columns.weight else ""
        return (
            f"No row of the sample is valid. Rows need numbers in {score_columns}{weights} and "
            "known labels. Check columns, positive_label and negative_label."
        )
    # One version without a baseline does not stop the evaluation of the others.
    return None if model.columns.version else _find_baseline_error(profile, profile.samples[0])


def _find_sample_warnings(profile: DataProfile, sample: ScoreSample) -> Iterator[str]:
    overall = sample.overall
    # Inverting the predicted class's probability would hide the mistake.
    inverted = overall.filter(
        pl.col("auc") < 0.5, pl.lit(not profile.column_findings.score_problems)
    )
    for auc, class_name in inverted.select("auc", "class").iter_rows():
        label_fix = (
            "fix columns.classes" if class_name else "swap positive_label and negative_label"
        )
        class_suffix = f" of the class {class_name!r}" if class_name else ""
        yield (
            f"The AUC{class_suffix} is {auc:.3f}, below 0.5. Unless the model is worse than "
            f"random, set higher_is_positive: {json.dumps(not profile.model.higher_is_positive)}, "
            f"or {label_fix}."
        )
    has_only_positives = (pl.col("n_neg") == 0) & (pl.min_horizontal("n_pos", "n_unlabelled") > 0)
    if not profile.model.columns.classes and len(overall.filter(has_only_positives)):
        yield (
            "The sample has positives and unlabelled rows, but no negatives, so it has no AUC. If "
            "a row without a label is negative, select negative_label for it in source.query."
        )
    yield from find_baseline_warnings(sample)
    if profile.model.columns.version and (error := _find_baseline_error(profile, sample)):
        yield error
    decimals = profile.model.source.round_scores
    testable = sample.metrics.filter(pl.col("overall") | ~pl.col("too_small"))
    max_error = testable.select(pl.max("tied_share") / 2).item()
    if decimals is not None and max_error and max_error > MAX_ROUNDING_ERROR:
        yield (
            f"source.round_scores: {decimals} is too coarse for these scores: "
            f"it creates so many ties that an AUC may be off by {max_error:.3f}. Raise it."
        )
    if invalid_count := overall.select(pl.max("n_invalid")).item():
        labels = ", ".join(repr(label[:40]) for label in sample.invalid_labels[:5])
        cause = f" Unknown labels: {labels}." if labels else ""
        if pending_labels := list(filter(is_pending_label, sample.invalid_labels)):
            cause += (
                f" If not labelled yet, set labels.pending_values: {json.dumps(pending_labels)}."
            )
        yield (
            f"The sample has {invalid_count:,} rows with an invalid score, weight or label.{cause}"
        )


def _find_baseline_error(profile: DataProfile, sample: ScoreSample) -> str | None:
    baseline, end = sample.baseline, sample.model.baseline.end
    class_count = len(baseline.counts.filter(IS_LABELLED, pl.col("rows") >= 2))
    is_pending = end and end > get_last_due_day(profile.model, profile.now)
    if class_count >= 2 or is_pending or baseline.truncation_day:
        return None
    cause = "lacks two rows of each class" if len(baseline.counts) else "has no rows"
    return f"The baseline {cause}. Check baseline, positive_label and negative_label."


def _has_valid_rows(sample: ScoreSample) -> bool:
    valid_count = pl.sum_horizontal("n_pos", "n_neg", "n_unlabelled").sum()
    return bool(sample.overall.select(valid_count).item())


def _name_version(sample: ScoreSample, text: str, prefix: str = "") -> str:
    version = sample.model.model_version
    return text if version is None else f"{prefix}{format_version(version)}: {text}"


def _describe_segments(sample: ScoreSample) -> str:
    return (
        f"{len(sample.metrics):,}, of which {sample.metrics['too_small'].sum():,} too small "
        f"to test in one day (under {sample.model.alerts.min_class_count} rows of a class)"
    )


def _describe_cost(model: Model, rows_per_day: float) -> str:
    cost = estimate_daily_cost(model, rows_per_day)
    days = format_day_count(cost.day_count)
    text = f"a daily run sends {cost.query_count} queries over {days} of rows"
    if cost.max_day_count > cost.day_count:
        text += f", or up to {cost.max_day_count} days when labels have changed"
    return text


def _describe_duplicates(profile: DataProfile) -> str:
    repeated = profile.column_findings.repeated_rows
    if repeated is None:
        count = sum(s.overall.select(pl.max("n_duplicates")).item() or 0 for s in profile.samples)
        return f"{count / len(profile.sample_counts):,.1f} a day, left out by columns.id"
    if not repeated.count:
        return "none seen"
    return f"{repeated.count / repeated.row_count:.1%} of sampled rows repeat another; all count"


def _describe_baseline(profile: DataProfile, sample: ScoreSample) -> str:
    model, baseline = sample.model, sample.baseline
    counts_by_outcome = dict(baseline.counts.iter_rows())
    start, end = model.baseline.start, model.baseline.end
    origin = f"{start} to {end}" if end else model.baseline.table or "a query"
    row_count = sum(counts_by_outcome.values())
    if baseline.truncation_day:
        origin += f", read up to {baseline.truncation_day}"
    parts = [origin, f"{row_count:,} rows"]
    if not model.columns.classes:
        parts.append(f"{counts_by_outcome.get(1, 0):,} positives")
    if UNLABELLED in counts_by_outcome:
        parts.append(f"{counts_by_outcome[UNLABELLED]:,} unlabelled")
    if baseline.auc is not None:
        parts.append(f"{'mean ' if model.columns.classes else ''}AUC {baseline.auc:.4f}")
    if end and end > get_last_ended_day(model, profile.now):
        parts.append("not ended yet")
    return ", ".join(parts)

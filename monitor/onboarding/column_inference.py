"""Infers the role of each column of a table from its name and a sample of its values.

An ambiguous role raises a UsageError that names the flag that resolves it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from monitor.labels import normalize_label
from monitor.onboarding import column_ratings, optional_roles
from monitor.onboarding.column_dependence import (
    is_decision,
    is_derived_from_score,
    is_label_leak,
    list_score_variants,
)
from monitor.onboarding.feature_checks import FeatureChecker
from monitor.onboarding.label_inference import (
    infer_binary_labels,
    list_labels,
    match_class_columns,
    reject_positive_only_labels,
)
from monitor.onboarding.name_heuristics import convert_to_snake_case, rate_column_name
from monitor.onboarding.repeated_rows import RepeatedRows, find_repeated_rows
from monitor.onboarding.segment_bins import propose_bins
from monitor.source.sampling import ColumnSample, TableSampler, is_pending_label

_MAX_SEGMENT_COLUMNS = 4
# Limits on the distinct values of a segment column: any, one with an unrecognized name, a numeric.
_MAX_CARDINALITY, _MAX_UNRECOGNIZED_CARDINALITY, _MAX_NUMERIC_CARDINALITY = 250, 50, 12
_MIN_ROWS_PER_SEGMENT = 20
_MAX_PROPOSED_FEATURES = 50
_MAX_OFFERED_BINNED_COLUMNS = 2
_LABEL_JOIN_HINT = "For labels in another table, TABLE may be a SELECT that joins them. "


@dataclass(frozen=True)
class ColumnOverrides:
    """The user's explicit choices, which replace inference."""

    time: str | None = None
    score: str | None = None
    label: str | None = None
    positive_label: str | None = None
    negative_label: str | None = None
    higher_is_positive: bool = True
    segments: Sequence[str] = ()
    time_format: str | None = None
    version: str | None = None
    threshold: str | None = None
    label_time: str | None = None
    features: Sequence[str] = ()
    bins: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    """Columns that get no role, unless another choice names them."""


@dataclass(frozen=True)
class InferredColumns:
    time: ColumnSample
    label: ColumnSample
    # A binary model has `score` and the positive and negative label. A multi-class has `classes`.
    score: ColumnSample | None
    binary_labels: tuple[str, str] | None
    higher_is_positive: bool
    classes: dict[str, str]
    unknown_labels: list[str]
    pending_labels: list[str]
    repeated_rows: RepeatedRows
    # By role, the other columns that could serve, best first.
    alternatives: dict[str, list[str]]
    segments: list[ColumnSample]
    optional_segments: list[ColumnSample]
    challengers: list[ColumnSample]
    weight: ColumnSample | None
    entity: ColumnSample | None
    version: ColumnSample | None
    threshold: ColumnSample | None
    label_time: ColumnSample | None
    # A time that may be the label's, if `label_time` is None.
    possible_label_time: ColumnSample | None
    # By column name, for `segments` and `optional_segments`.
    bins: dict[str, tuple[float, ...]]
    features: list[ColumnSample]
    # By column name, why a column without another role is not in `features`.
    feature_exclusions: dict[str, str]


def infer_columns(sampler: TableSampler, overrides: ColumnOverrides) -> InferredColumns:
    assigned = {
        role: sampler.get_column(name, f"--{role.replace('_', '-')}")
        for role in ("time", "label", "score", "version", "threshold", "label_time")
        if (name := getattr(overrides, role))
    }
    ignored = [sampler.get_column(name, "--ignore") for name in overrides.ignored]
    segments = [sampler.get_column(name, "--segment") for name in overrides.segments]
    features = [sampler.get_column(name, "--feature") for name in overrides.features]
    bins = {sampler.get_column(name, "--bins").name: e for name, e in overrides.bins.items()}
    reserved = [*segments, *features, *(sampler.get_column(name, "--bins") for name in bins)]
    alternatives: dict[str, list[str]] = {}

    def list_unassigned(*excluded: ColumnSample) -> list[ColumnSample]:
        return _exclude_columns(sampler.columns, [*assigned.values(), *ignored, *excluded])

    def assign_column(
        role: str, rate_column: Callable[[ColumnSample], float | None], hint: str = ""
    ) -> ColumnSample:
        if role not in assigned:
            ranking = column_ratings.rank_columns(list_unassigned(), rate_column)
            assigned[role] = column_ratings.select_best_column(role, ranking, sampler.columns, hint)
            alternatives[role] = column_ratings.list_alternatives(ranking)
        return assigned[role]

    def assign_optional_column(role: str, column: ColumnSample | None) -> ColumnSample | None:
        return assigned.setdefault(role, column) if column else assigned.get(role)

    version = assign_optional_column(
        "version", optional_roles.find_version_column(list_unassigned(*reserved))
    )
    time = assign_column("time", column_ratings.rate_time_column)
    score_ranking = column_ratings.rank_columns(list_unassigned(), column_ratings.rate_score_column)
    likely_score = assigned.get("score") or next((column for column, _ in score_ranking), None)
    threshold = assign_optional_column(
        "threshold",
        likely_score
        and optional_roles.find_threshold_column(
            list_unassigned(*reserved, likely_score), likely_score
        ),
    )
    scores = list_score_variants(likely_score, version, threshold) if likely_score else []
    label = assign_column(
        "label",
        partial(column_ratings.rate_label_column, scores=scores),
        _describe_decisions(sampler.columns, scores) + _LABEL_JOIN_HINT,
    )
    all_labels = list_labels(sampler, label)
    labels = [value for value in all_labels if not is_pending_label(value)]
    classes = {}
    if not (overrides.score or overrides.positive_label) and len(all_labels) > 2:
        # `unknown` is a class if the model scores it.
        classes = match_class_columns(all_labels, list_unassigned())
        if not classes and len(labels) > 2:
            classes = match_class_columns(labels, list_unassigned())
    score, binary_labels = None, None
    if classes:
        scores = []
    else:
        hint = _describe_hard_predictions(list_unassigned())
        score = assign_column("score", column_ratings.rate_score_column, hint)
        scores = list_score_variants(score, version, threshold)
        if not overrides.negative_label:
            reject_positive_only_labels(sampler, label, all_labels, overrides.positive_label)
        binary_labels = infer_binary_labels(
            label, labels, overrides.positive_label, overrides.negative_label
        )
    known_labels = set(map(normalize_label, binary_labels or classes))
    other_labels = [value for value in all_labels if normalize_label(value) not in known_labels]
    class_scores = [sampler.get_column(name, "--score") for name in classes.values()]
    label_times = optional_roles.rank_label_time_columns(
        sampler, list_unassigned(*reserved), time, label
    )
    possible_label_time, rating = next(iter(label_times), (None, 0))
    label_time = assign_optional_column(
        "label_time",
        possible_label_time if rating >= optional_roles.MIN_LABEL_TIME_RATING else None,
    )
    remaining = list_unassigned(*class_scores)
    repeated_rows = find_repeated_rows(sampler.columns, time, score or class_scores[0])
    challengers = list(filter(_is_challenger_candidate, remaining)) if score else []
    weight = _find_weight_column(remaining)
    segment_candidates = sorted(
        (column for column in remaining if _is_segment_candidate(column, label, scores)),
        key=lambda column: -rate_column_name(column.name, "segment"),
    )
    segments = segments or [*filter(_is_default_segment, segment_candidates)][:_MAX_SEGMENT_COLUMNS]
    segments += _exclude_columns([sampler.get_column(name, "--bins") for name in bins], segments)
    feature_exclusions: dict[str, str] = {}
    if not features:
        other_roles = [*challengers, *filter(None, (weight, repeated_rows.id_column))]
        features, feature_exclusions = _propose_features(
            _exclude_columns(remaining, other_roles), FeatureChecker(label, scores), segments
        )
    offered_bins = _offer_bins(_exclude_columns(features, [*segments, *segment_candidates]))
    return InferredColumns(
        time=time,
        label=label,
        score=score,
        binary_labels=binary_labels,
        higher_is_positive=overrides.higher_is_positive,
        classes=classes,
        unknown_labels=[value for value in other_labels if not is_pending_label(value)],
        pending_labels=list(filter(is_pending_label, other_labels)),
        repeated_rows=repeated_rows,
        alternatives={
            role: [name for name in names if not label_time or name != label_time.name]
            for role, names in alternatives.items()
        },
        segments=segments,
        optional_segments=_exclude_columns(segment_candidates, segments)
        + [column for column in features if column.name in offered_bins],
        challengers=challengers,
        weight=weight,
        entity=next(filter(_is_entity_candidate, remaining), None),
        version=version,
        threshold=threshold,
        label_time=label_time,
        possible_label_time=None if label_time else possible_label_time,
        bins=_propose_bins_by_column(segments) | offered_bins | bins,
        features=features,
        feature_exclusions=feature_exclusions,
    )


def _propose_features(
    columns: list[ColumnSample], checker: FeatureChecker, segments: list[ColumnSample]
) -> tuple[list[ColumnSample], dict[str, str]]:
    """Return the features among `columns`, and the reason for excluding each other one."""
    exclusions = {
        column.name: reason
        for column in columns
        if (reason := checker.find_exclusion_reason(column))
    }
    features = [column for column in columns if column.name not in exclusions]
    # Volume alerts already cover the segment columns.
    if not _exclude_columns(features, segments):
        return [], exclusions
    for column in features[_MAX_PROPOSED_FEATURES:]:
        exclusions[column.name] = f"is beyond the first {_MAX_PROPOSED_FEATURES}"
    return features[:_MAX_PROPOSED_FEATURES], exclusions


def _propose_bins_by_column(columns: list[ColumnSample]) -> dict[str, tuple[float, ...]]:
    return {
        column.name: edges
        for column in columns
        if (edges := propose_bins(column.name, column.present_values))
    }


def _offer_bins(features: list[ColumnSample]) -> dict[str, tuple[float, ...]]:
    """Return bins for the few numeric features that are likeliest to be useful as segments."""
    ranked = sorted(features, key=lambda column: -rate_column_name(column.name, "quantity"))
    return dict([*_propose_bins_by_column(ranked).items()][:_MAX_OFFERED_BINNED_COLUMNS])


def _exclude_columns(
    columns: list[ColumnSample], excluded: list[ColumnSample]
) -> list[ColumnSample]:
    excluded_names = {column.name for column in excluded}
    return [column for column in columns if column.name not in excluded_names]


def _describe_decisions(columns: list[ColumnSample], scores: list[ColumnSample]) -> str:
    """Return a sentence on the columns that are not offered as the label, or an empty string."""
    names = [
        column.name
        for column in columns
        if any(is_derived_from_score(column, score) for score in scores)
    ]
    if not names:
        return ""
    return f"Not the ground truth, as {scores[0].name} determines it: {', '.join(names)}. "


def _describe_hard_predictions(columns: list[ColumnSample]) -> str:
    """Return a sentence on the columns that are not offered as the score, or an empty string."""
    names = [
        column.name
        for column in columns
        if column.distinct_count == 2 and rate_column_name(column.name, "score") > 0
    ]
    return f"A predicted class, not a score: {', '.join(names)}. " if names else ""


def _is_segment_candidate(
    column: ColumnSample, label: ColumnSample, scores: list[ColumnSample]
) -> bool:
    """Return whether `column` is categorical, and derived from neither the label nor the score."""
    name = column.name
    if rate_column_name(name, "segment") < rate_column_name(name, "entity"):
        return False
    if column.is_time or column.has_fractions or column.unreadable_example:
        return False
    if rate_column_name(name, "label") > 2:
        return False
    max_cardinality = min(
        _MAX_NUMERIC_CARDINALITY if column.is_numeric else _MAX_CARDINALITY,
        max(2, len(column.values) / _MIN_ROWS_PER_SEGMENT),
    )
    return (
        2 <= column.distinct_count <= max_cardinality
        and not is_label_leak(column, label)
        and not is_decision(column, scores)
    )


def _is_default_segment(column: ColumnSample) -> bool:
    return (
        column.distinct_count <= _MAX_UNRECOGNIZED_CARDINALITY
        or rate_column_name(column.name, "segment") > 0
    )


def _is_challenger_candidate(column: ColumnSample) -> bool:
    is_threshold = rate_column_name(column.name, "threshold") > 0
    return (
        column.is_probability and "score" in convert_to_snake_case(column.name) and not is_threshold
    )


def _is_entity_candidate(column: ColumnSample) -> bool:
    name_rating = rate_column_name(column.name, "entity")
    return name_rating > 0 and column.distinct_count < len(column.present_values)


def _find_weight_column(columns: list[ColumnSample]) -> ColumnSample | None:
    candidates = [
        column
        for column in columns
        if (column.is_numeric or column.unreadable_example)
        and rate_column_name(column.name, "weight")
    ]
    return max(candidates, key=lambda column: rate_column_name(column.name, "weight"), default=None)

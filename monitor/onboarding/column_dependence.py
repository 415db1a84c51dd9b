"""Measures how sampled columns depend on the score and the label. `init` and `check` share it."""

from dataclasses import replace

import polars as pl

from monitor.labels import normalize_label
from monitor.onboarding.name_heuristics import NEGATIVE_LABELS, POSITIVE_LABELS, rate_column_name
from monitor.source.sampling import ColumnSample

# A label that the score ranks this well, with this many rows per class, is derived from the score.
MIN_DERIVED_LABEL_AUC, MIN_DERIVED_CLASS_COUNT = 0.999, 20
# A column that predicts the label this well on held-out rows is derived from the label.
MIN_LEAK_AUC, _MIN_LEAK_CLASS_COUNT = 0.9, 10
# What restoring a predicted class's probability must add to the AUC, unless the name confirms it.
_MIN_AUC_GAIN = 0.05


def is_label_leak(column: ColumnSample, label: ColumnSample) -> bool:
    """Return whether `column` nearly determines the label, which leaves one class per segment."""
    return compute_leak_auc(column.values, label) >= MIN_LEAK_AUC


def compute_leak_auc(values: pl.Series, label: ColumnSample) -> float:
    """Return how well the categories `values` predict the label on held-out rows, or else 0.5."""
    rows = pl.DataFrame({"value": values, "label": label.labels, "is_minority": _mark_class(label)})
    rows = rows.drop_nulls("label")
    if not rows["is_minority"].any():
        return 0.5
    if rows.n_unique(["value", "label"]) == rows["value"].n_unique() <= len(rows) / 2:
        return 1.0
    rows = rows.drop_nulls("is_minority")
    # Rates are fitted on half of each class, as many small segments would fit any label.
    is_held_out = pl.int_range(pl.len()).over("label") % 2 == 1
    rates = rows.filter(~is_held_out).group_by("value").agg(rate=pl.mean("is_minority"))
    held_out = rows.filter(is_held_out).join(rates, on="value", nulls_equal=True)
    return _compute_auc(held_out["rate"], held_out["is_minority"], _MIN_LEAK_CLASS_COUNT) or 0.5


def compute_label_auc(numbers: pl.Series, label: ColumnSample) -> float:
    """Return how well `numbers` rank the label in either direction, or 0.5 with too few rows."""
    auc = _compute_auc(numbers, _mark_class(label), _MIN_LEAK_CLASS_COUNT)
    return 0.5 if auc is None else max(auc, 1 - auc)


def compute_score_auc(
    scores: pl.Series, label: ColumnSample, binary_labels: tuple[str, str], min_class_count: int = 1
) -> float:
    """Return the AUC with higher `scores` as positive, or 0.5 with too few rows of a class."""
    positive, negative = map(normalize_label, binary_labels)
    is_positive = label.labels.replace_strict({positive: True, negative: False}, default=None)
    auc = _compute_auc(scores, is_positive, min_class_count)
    return 0.5 if auc is None else auc


def list_score_variants(
    score: ColumnSample, version: ColumnSample | None, threshold: ColumnSample | None
) -> list[ColumnSample]:
    """Return `score`, and its forms that are comparable across versions and across thresholds."""
    variants = []
    if version:
        rows = pl.DataFrame({"score": score.numbers, "version": version.values})
        percentile = (pl.col("score").rank() / pl.count("score")).over("version")
        variants.append(rows.select(percentile).to_series())
    if threshold:
        variants.append(score.numbers - threshold.numbers)
    return [score, *(replace(score, values=numbers.cast(pl.String)) for numbers in variants)]


def is_decision(column: ColumnSample, scores: list[ColumnSample]) -> bool:
    """Return whether the categorical `column` is a cut-off or a grade on any of `scores`."""
    return column.distinct_count <= len(column.present_values) / 2 and any(
        is_score_bucket(column, score) or is_derived_from_score(column, score) for score in scores
    )


def is_score_bucket(column: ColumnSample, score: ColumnSample) -> bool:
    """Return whether the values have disjoint score ranges, as a decision or a risk grade does."""
    rows = pl.DataFrame({"value": column.values, "score": score.numbers}).drop_nulls()
    ranges = rows.group_by("value").agg(low=pl.min("score"), high=pl.max("score")).sort("low")
    return len(ranges) > 1 and bool((ranges["low"] >= ranges["high"].shift()).all())


def is_derived_from_score(column: ColumnSample, score: ColumnSample) -> bool:
    """Return whether the binary `column` is a threshold on `score`, apart from rare overrides."""
    if column.class_count != 2:
        return False
    is_first_class = column.labels == column.labels.drop_nulls()[0]
    auc = _compute_auc(score.numbers, is_first_class, MIN_DERIVED_CLASS_COUNT)
    return auc is not None and max(auc, 1 - auc) >= MIN_DERIVED_LABEL_AUC


def is_confidence(score: ColumnSample) -> bool:
    """Return whether `score` is a probability that is never below 0.5."""
    return score.is_probability and bool((score.numbers >= 0.5).all())


def find_predicted_class(
    columns: list[ColumnSample],
    score: ColumnSample,
    label: ColumnSample,
    binary_labels: tuple[str, str],
) -> tuple[ColumnSample, str] | None:
    """If `score` is the predicted class's probability, return that class's column and positive."""
    if not is_confidence(score):
        return None
    positive, negative = map(normalize_label, binary_labels)
    raw_auc = compute_score_auc(score.numbers, label, binary_labels)
    for column in sorted(columns, key=lambda column: -rate_column_name(column.name, "prediction")):
        if column.name == label.name or column.class_count != 2 or is_score_bucket(column, score):
            continue
        values = set(column.labels.drop_nulls())
        if values == {positive, negative}:
            predicted_positive = positive
        elif values & POSITIVE_LABELS and values & NEGATIVE_LABELS:
            (predicted_positive,) = values & POSITIVE_LABELS
        else:
            continue
        is_predicted = column.labels == predicted_positive
        restored = pl.select(pl.when(is_predicted).then(score.numbers).otherwise(1 - score.numbers))
        restored_auc = compute_score_auc(restored.to_series(), label, binary_labels)
        if rate_column_name(column.name, "prediction") > 0:
            is_match = restored_auc >= raw_auc
        else:
            is_better = restored_auc > max(raw_auc, 1 - raw_auc) + _MIN_AUC_GAIN
            is_match = (
                is_better and raw_auc < 0.5 + _MIN_AUC_GAIN and not is_label_leak(column, label)
            )
        if is_match:
            return column, column.values.filter(is_predicted)[0]
    return None


def mark_present(column: ColumnSample) -> pl.Series:
    """Return whether each value is neither null, blank nor NaN."""
    return column.values.is_in(column.present_values.implode()).fill_null(False)


def _mark_class(label: ColumnSample) -> pl.Series:
    """Return False for the most frequent class, True for the second, and null for other rows."""
    counts = label.labels.drop_nulls().alias("label").value_counts()
    classes = counts.sort("count", "label", descending=True)["label"].head(2)
    marks = dict(zip(classes, (False, True), strict=False))
    return label.labels.replace_strict(marks, default=None, return_dtype=pl.Boolean)


def _compute_auc(
    scores: pl.Series, is_positive: pl.Series, min_class_count: int = 1
) -> float | None:
    """Return the AUC over rows with both values, or None if a class has too few of them."""
    rows = pl.DataFrame({"score": scores, "is_positive": is_positive}).drop_nulls()
    positive_count = int(rows["is_positive"].sum())
    negative_count = len(rows) - positive_count
    if min(positive_count, negative_count) < min_class_count:
        return None
    rank_sum = float(rows["score"].rank().filter(rows["is_positive"]).sum())
    return (rank_sum / positive_count - (positive_count + 1) / 2) / negative_count

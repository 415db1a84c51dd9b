"""Finds rows whose decision prevents their label, as declining a payment prevents a chargeback."""

import polars as pl

from monitor.config.model import Model
from monitor.stats.grouped_scores import UNLABELLED, get_decision_column, get_score_column

# The minimum counts that the rows above the cut-off would have at the rates of the rows below it.
_MIN_EXPECTED_LABELS, _MIN_EXPECTED_POSITIVES = 20, 15
_MAX_COVERAGE_RATIO = 0.2
_CONSEQUENCE = (
    "TPR and FPR cannot be measured there, and the AUC describes only the other rows. That is "
    "usual for declined payments. To measure them, let a random share through, and give those "
    "rows a columns.weight."
)


def describe_censored_labels(model: Model, groups: pl.DataFrame) -> str | None:
    """Return a warning if the highest-scoring of the label-complete `groups` have no outcome."""
    if model.columns.classes:
        return None
    rows = _list_rows(model, groups)
    return _describe_unlabelled_rows(model, rows) or _describe_negative_rows(model, rows)


def _list_rows(model: Model, groups: pl.DataFrame) -> pl.DataFrame:
    """Return `outcome`, `count`, `score` (higher is positive) and, if known, `is_predicted`."""
    score, decision = get_score_column(0), get_decision_column(0)
    lists = [name for name in (score, "count") if name in groups]
    keys = [name for name in ("outcome", decision) if name in groups]
    rows = groups.select(*keys, *lists).filter(pl.col("outcome") >= UNLABELLED)
    rows = rows.explode(lists, empty_as_null=False).rename(
        {score: "score", decision: "is_predicted"}, strict=False
    )
    sign = 1 if model.higher_is_positive else -1
    rows = rows.with_columns(
        sign * pl.col("score"), count="count" if "count" in rows else pl.lit(1)
    )
    if "is_predicted" not in rows and model.threshold is not None:
        rows = rows.with_columns(is_predicted=pl.col("score") >= sign * model.threshold)
    return rows


def _split_rows(
    model: Model, rows: pl.DataFrame, is_observed: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame, str]:
    """Return the rows above and below the cut-off, and text for the former.

    Without a threshold, the cut-off is the highest score where `is_observed`.
    """
    side, sign = ("above", 1) if model.higher_is_positive else ("below", -1)
    is_above, cutoff_text = pl.col("is_predicted"), "the threshold"
    if "is_predicted" not in rows:
        cutoff = rows.select(pl.col("score").filter(is_observed).max()).item() or 0
        is_above, cutoff_text = pl.col("score") > cutoff, f"a score of {sign * cutoff:.3g}"
    above = rows.filter(is_above)
    return above, rows.filter(~is_above), f"{_count_rows(above):,} rows {side} {cutoff_text}"


def _describe_unlabelled_rows(model: Model, rows: pl.DataFrame) -> str | None:
    is_labelled = pl.col("outcome") >= 0
    above, below, description = _split_rows(model, rows, is_labelled)
    coverage = _count_rows(below.filter(is_labelled)) / max(_count_rows(below), 1)
    expected_count = coverage * _count_rows(above)
    labelled_count = _count_rows(above.filter(is_labelled))
    # Weights can stand for the rows that were not let through.
    max_count = 0 if model.columns.weight else _MAX_COVERAGE_RATIO * expected_count
    if expected_count < _MIN_EXPECTED_LABELS or labelled_count > max_count:
        return None
    return (
        f"Of the sample's {description}, {labelled_count:,} have a label, against {coverage:.0%} "
        f"of the others. {_CONSEQUENCE}"
    )


def _describe_negative_rows(model: Model, rows: pl.DataFrame) -> str | None:
    """Where labels start as negative, a row without an outcome stays negative."""
    is_positive = pl.col("outcome") == 1
    above, below, description = _split_rows(model, rows.filter(pl.col("outcome") >= 0), is_positive)
    if above.is_empty() or _count_rows(above.filter(is_positive)):
        return None
    next_rows = below.sort("score", descending=True).filter(
        pl.col("count").cum_sum() <= _count_rows(above)
    )
    if (positive_count := _count_rows(next_rows.filter(is_positive))) < _MIN_EXPECTED_POSITIVES:
        return None
    return (
        f"None of the sample's {description} is positive, against {positive_count:,} of as many "
        "rows next to them. If they never get a label, select NULL for theirs in source.query. "
        f"{_CONSEQUENCE}"
    )


def _count_rows(rows: pl.DataFrame) -> int:
    return int(rows["count"].sum())

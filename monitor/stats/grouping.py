"""Turns a frame of prediction rows into score groups, the format of `grouped_scores`.

`group_scores` is the entry point for rows in memory. The source reader calls its steps one by
one, because a database may already have done some of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from monitor.labels import MISSING_LABELS, fold_label, list_class_keys, normalize_label
from monitor.stats.duplicates import mark_duplicates
from monitor.stats.factorization import map_distinct_values
from monitor.stats.grouped_scores import (
    DUPLICATE,
    INVALID,
    MAX_SCORE,
    UNLABELLED,
    build_empty_groups,
    collect_lists,
    hash_keys,
)

_SEGMENTS = cs.starts_with("segment_")
_SCORES = cs.starts_with("score_")
_OPTIONAL_COLUMNS = ("weight", "entity", "count")
# With at least this many rows, and this share of distinct keys, grouping would save little.
_MIN_SPARSE_ROWS, _MIN_SPARSE_KEY_SHARE = 20_000, 0.5


def group_scores(
    rows: pl.DataFrame,
    class_labels: Sequence[str],
    required_score_count: int = 1,
    pending_values: Sequence[str] = (),
) -> pl.DataFrame:
    """Return the score groups of `rows`.

    `rows` has the columns `label` and `score_<i>`, and optionally `day` (Date), `segment_<i>`,
    `predicted_<i>`, `id`, `weight` and `entity`. Labels, segments, ids and entities may have any
    scalar type.
    A label's index in `class_labels` is its outcome. A row is INVALID if its label is unknown, its
    weight is negative or not finite, or any of its first `required_score_count` scores is null
    or NaN. The remaining scores are challengers', and become NaN where they are null.
    """
    empty_groups = build_empty_groups(
        rows.select(_SEGMENTS).width,
        rows.select(_SCORES).width,
        [name for name in ("id", *_OPTIONAL_COLUMNS) if name in rows],
        rows.select(cs.starts_with("predicted_")).width,
    )
    rows = rows.with_columns(
        (_SCORES | cs.by_name("weight", "count", require_all=False)).cast(pl.Float64),
        (cs.by_name("entity", require_all=False) & cs.float()).fill_nan(None),
    )
    if "id" in rows:
        rows = deduplicate_rows(rows, class_labels, required_score_count, pending_values)
    groups = group_rows(rows, required_score_count)
    groups = groups.with_columns(
        *(
            encode_segment_values(values, format_segment_values)
            for values in groups.select(_SEGMENTS)
        ),
        day=pl.col("day") if "day" in groups else pl.lit(None, pl.Date),
    )
    return assign_outcomes(groups, class_labels, pending_values).select(empty_groups.columns)


def deduplicate_rows(
    rows: pl.DataFrame,
    class_labels: Sequence[str],
    required_score_count: int,
    pending_values: Sequence[str],
) -> pl.DataFrame:
    """Replace `id` with `is_duplicate`. `rows` must hold whole days."""
    outcome = pl.lit(classify_labels(rows["label"], class_labels, pending_values))
    outcomes = rows.select(pl.when(is_valid_row(rows, required_score_count)).then(outcome))
    return mark_duplicates(rows, outcomes.to_series())


def group_rows(rows: pl.DataFrame, required_score_count: int) -> pl.DataFrame:
    """Collect scores, weights, hashed entities and counts into lists, keyed by the other columns.

    The result also has `rows`, the number of source rows, and `valid`, which is false for the
    groups of rows with an invalid required score or weight.
    """
    scores = rows.select(_SCORES).columns
    weights = ["weight"] if "weight" in rows else []
    rows = clip_infinite_scores(rows)
    list_columns = [name for name in rows.columns if name in (*scores, *_OPTIONAL_COLUMNS)]
    if "entity" in rows:
        rows = _hash_entities(rows)
    rows = rows.with_columns(
        *(pl.col(name).fill_null(np.nan) for name in (*scores, *weights)),
        valid=is_valid_row(rows, required_score_count),
    )
    keys, items = rows.drop(list_columns), rows.select(list_columns)
    hashes = hash_keys(keys)
    if are_groups_sparse(hashes.to_frame().select(pl.first().approx_n_unique()).item(), len(rows)):
        # Copies, as any column of a driver's batch keeps all of that batch alive.
        lists = (pl.Series(v.name, v.to_numpy()[:, None].copy()).arr.to_list() for v in items)
        return keys.with_columns(*lists, rows=items.get_column("count", default=1))
    groups = collect_lists(items, hashes)
    return keys[groups["first_item"]].hstack(groups.drop("first_item"))


def are_groups_sparse(group_count: float, row_count: int) -> bool:
    """Whether most rows have a score group of their own, as with many segment columns."""
    return row_count >= _MIN_SPARSE_ROWS and group_count > _MIN_SPARSE_KEY_SHARE * row_count


def clip_infinite_scores(rows: pl.DataFrame) -> pl.DataFrame:
    if not any(scores.is_infinite().any() for scores in rows.select(_SCORES)):
        return rows
    return rows.with_columns(_SCORES.replace({np.inf: MAX_SCORE, -np.inf: -MAX_SCORE}))


def decide_rows(
    scores: pl.Series, thresholds: pl.Series, default: float | None, higher_is_positive: bool
) -> pl.Series:
    """Return whether each score is predicted positive, or null without a threshold or `default`."""
    thresholds = thresholds.fill_nan(None)
    thresholds = thresholds if default is None else thresholds.fill_null(default)
    return scores >= thresholds if higher_is_positive else scores <= thresholds


def is_valid_row(rows: pl.DataFrame, required_score_count: int) -> pl.Expr:
    required_scores = rows.select(_SCORES).columns[:required_score_count]
    checks = [pl.col(name).is_not_nan() for name in required_scores]
    if "weight" in rows:
        checks.append(is_valid_weight(pl.col("weight")))
    return pl.all_horizontal(checks).fill_null(False)


def is_valid_weight(weight: pl.Expr) -> pl.Expr:
    return weight.is_finite() & (weight >= 0)


def assign_outcomes(
    groups: pl.DataFrame, class_labels: Sequence[str], pending_values: Sequence[str] = ()
) -> pl.DataFrame:
    """Add `outcome` and `has_unknown_label` to groups that have `label`, `valid` and `rows`."""
    outcome = pl.lit(classify_labels(groups["label"], class_labels, pending_values))
    groups = groups.with_columns(
        outcome=pl.when(pl.col("valid").cast(pl.Boolean)).then(outcome).otherwise(INVALID),
        has_unknown_label=outcome == INVALID,
        rows=pl.col("rows").cast(pl.Int64),
    )
    if "is_duplicate" not in groups:
        return groups
    return groups.with_columns(
        row_outcome="outcome", outcome=pl.when("is_duplicate").then(DUPLICATE).otherwise("outcome")
    )


def classify_labels(
    labels: pl.Series, class_labels: Sequence[str], pending_values: Sequence[str] = ()
) -> pl.Series:
    """Return each label's index in `class_labels`, UNLABELLED if missing, or INVALID if unknown."""
    known = dict.fromkeys((*MISSING_LABELS, *map(normalize_label, pending_values)), UNLABELLED)
    known |= {key: index for index, key in enumerate(list_class_keys(class_labels))}

    def classify_values(values: pl.Series) -> pl.Series:
        texts = values.cast(pl.String)
        outcomes = {
            text: known.get(fold_label(text), known.get(normalize_label(text), INVALID))
            for text in texts.drop_nulls().unique()
        }
        return texts.replace_strict(outcomes, default=UNLABELLED, return_dtype=pl.Int16)

    return map_distinct_values(labels, classify_values)


def encode_segment_values(
    values: pl.Series, format_values: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Return the text that `format_values` gives, as Categorical."""
    return map_distinct_values(values, lambda part: format_values(part).cast(pl.Categorical))


def format_segment_values(values: pl.Series) -> pl.Series:
    """Return segment values as the text that the source reader gives for a column of their type."""
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    texts = values.cast(pl.String)
    is_fraction = values.dtype.is_float() or values.dtype.is_decimal()
    return normalize_fraction_texts(texts) if is_fraction else texts


def normalize_boolean_texts(texts: pl.Series) -> pl.Series:
    """Return `true` and `false` in place of `1` and `0`."""
    return texts.replace({"1": "true", "0": "false"})


def normalize_fraction_texts(texts: pl.Series) -> pl.Series:
    """Return numerals without an exponent or trailing zeros, and null in place of NaN."""
    return texts.replace({text: _normalize_numeral(text) for text in texts.drop_nulls().unique()})


def _normalize_numeral(text: str) -> str | None:
    if "nan" in text.lower():
        return None
    if "e" in text.lower():
        text = np.format_float_positional(float(text))
    return text.rstrip("0").rstrip(".") if "." in text else text


def _hash_entities(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace `entity` with its UInt64 hash. Each row with a null entity gets a unique value."""
    hashed, is_null = pl.col("entity").hash(), pl.col("entity").is_null()
    if not rows["entity"].has_nulls():
        return rows.with_columns(hashed)
    if "count" in rows:
        repeats = pl.when(is_null).then("count").otherwise(1).cast(pl.Int64)
        rows = rows[np.repeat(np.arange(len(rows)), rows.select(repeats).to_series())]
        rows = rows.with_columns(count=pl.when(is_null).then(1.0).otherwise("count"))
    random_ids = pl.Series(np.random.default_rng().integers(2**64, size=len(rows), dtype=np.uint64))
    return rows.with_columns(entity=pl.when(is_null).then(random_ids).otherwise(hashed))

"""Chooses which of the rows that share a day and an id is counted."""

import polars as pl
import polars.selectors as cs

from monitor.stats.grouped_scores import INVALID


def mark_duplicates(rows: pl.DataFrame, outcomes: pl.Series) -> pl.DataFrame:
    """Replace `id` with `is_duplicate`, which is false for one row per `day` and id.

    `outcomes` has each row's outcome. That row has the highest one, so it is labelled if any is.
    Ties go by the other values, never by the rows' order. A null or blank id equals no other. A
    row with a `count` stands for that many equal rows.
    """
    identifier = pl.col("id")
    if rows["id"].dtype.is_float():
        identifier = identifier.fill_nan(None)
    elif rows["id"].dtype in (pl.String, pl.Categorical, pl.Enum):
        identifier = pl.when(identifier.cast(pl.String).str.strip_chars() != "").then(identifier)
    rows = rows.with_columns(id=identifier, outcome=outcomes.fill_null(INVALID))
    key = pl.struct("day", "id") if "day" in rows else pl.col("id")
    is_repeated = key.is_duplicated() | (pl.col("count") > 1 if "count" in rows else False)
    mask = rows.select(is_repeated & pl.col("id").is_not_null()).to_series()
    tie_breakers: list[str | pl.Expr] = [
        *rows.select(cs.starts_with("score_"), cs.by_name("weight", require_all=False)).columns,
        *(
            pl.col(column.name).cast(pl.Binary if column.dtype == pl.Binary else pl.String)
            for column in rows.select(cs.starts_with("segment_", "entity", "label"))
        ),
        *rows.select(cs.starts_with("predicted_"), cs.starts_with("feature_")).columns,
    ]
    repeated = rows.filter(mask).sort(-pl.col("outcome"), *tie_breakers, nulls_last=True)
    repeated = repeated.with_columns(is_duplicate=~key.is_first_distinct())
    if "count" in rows:
        counted = repeated.filter(~pl.col("is_duplicate"))
        copies = counted.with_columns(pl.col("count") - 1, is_duplicate=True)
        parts = [counted.with_columns(count=1.0), copies.filter(pl.col("count") > 0)]
        repeated = pl.concat([*parts, repeated.filter("is_duplicate")])
    unique = rows.filter(~mask).with_columns(is_duplicate=False)
    return pl.concat([unique, repeated]).drop("id", "outcome")

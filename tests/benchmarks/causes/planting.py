"""Windows of the flights log, with a drop planted in a slice or in all rows."""

import numpy as np
import polars as pl

BASELINE_DAYS, WINDOW_DAYS = 28, 7
_PLANTED_COLUMNS = ("distance", "hour", "origin", "carrier", "dest")


def load_days(data):
    """Return the rows of each day of the flights log, in calendar order."""
    rows = pl.read_parquet(data / "flights_features.parquet").sort("ts", maintain_order=True)
    return rows.with_columns(day=pl.col("ts").dt.date()).partition_by("day")


def draw_periods(random, days, day_count=WINDOW_DAYS):
    """Return the rows of a random window, and of a baseline of other random days."""
    chosen = [days[index] for index in random.permutation(len(days))]
    return pl.concat(chosen[:day_count]), pl.concat(chosen[day_count:][:BASELINE_DAYS])


def draw_slice(random, rows, min_share=0.05, max_share=0.25, max_count=2):
    """Return a filter of up to `max_count` conditions that selects such a share of `rows`."""
    condition_count = random.integers(1, max_count + 1)
    while True:
        columns = random.choice(_PLANTED_COLUMNS, condition_count, replace=False)
        predicate = pl.all_horizontal(_draw_condition(random, rows[str(c)]) for c in columns)
        if min_share <= rows.select(predicate.mean()).item() <= max_share:
            return predicate


def _draw_condition(random, values):
    column = pl.col(values.name)
    first, second = values.gather(random.integers(len(values), size=2))
    if values.dtype == pl.String:
        return column == first
    low, high = sorted([first, second])
    return [column >= low, column < high, column.is_between(low, high, "left")][random.integers(3)]


def shuffle_rows(random, rows, mask):
    """Return `rows` with the scores, or else the labels, shuffled among the rows in `mask`."""
    column = str(random.choice(["score", "label"]))
    values = rows[column].to_numpy().copy()
    values[mask] = random.permutation(values[mask])
    return rows.with_columns(pl.Series(column, values))


def match_conditions(rows, conditions):
    """Return the mask of the `rows` that meet `conditions`, as `explain` spells them."""
    mask = np.ones(len(rows), bool)
    for condition in conditions:
        values = rows[condition["column"]]
        if listed := condition.get("values"):
            matches = values.cast(pl.String).is_in(listed, nulls_equal=True)
        else:
            low, high = condition["min"], condition["max"]
            matches = values.cast(pl.Float64).is_between(
                -np.inf if low is None else low, np.inf if high is None else high, "left"
            )
        mask &= matches.fill_null(False).to_numpy()
    return mask


def compute_jaccard_index(first, second):
    return (first & second).sum() / (first | second).sum()

"""Synthetic logs whose labels are hidden in the ways that late labels arrive."""

from datetime import date

import numpy as np
import polars as pl

FIRST_DAY = date(2026, 1, 1)


def simulate_predictions(seed, day_count, first_index=0, rows_per_day=1500, prevalence=0.2):
    """Return a log with an AUC of about 0.9, in the countries BR, DE and US."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(day_count) + first_index, rows_per_day)
    label = (rng.random(day.size) < prevalence).astype(int)
    return pl.DataFrame(
        {
            "ts": np.datetime64(FIRST_DAY) + day.astype("timedelta64[D]"),
            "country": rng.choice(["BR", "DE", "US"], day.size),
            "label": label,
            "score": 1.8 * label + rng.normal(size=day.size),
            # Decides which labels are hidden.
            "draw": rng.random(day.size),
        }
    )


def shuffle_labels(rows, share, condition=True):
    """Shuffle a `share` of the labels that meet `condition`. No score changes."""
    is_shuffled = pl.Series(np.random.default_rng(0).random(len(rows)) < share)
    shuffled = pl.col("label").sort_by("key").over("ts", "is_shuffled")
    return (
        rows.with_columns(
            is_shuffled=pl.lit(is_shuffled) & condition,
            key=np.random.default_rng(1).random(len(rows)),
        )
        .with_columns(label=pl.when("is_shuffled").then(shuffled).otherwise("label"))
        .drop("is_shuffled", "key")
    )


def keep_labels(rows, condition, otherwise=None):
    return rows.with_columns(label=pl.when(condition).then("label").otherwise(otherwise))

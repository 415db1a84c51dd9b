"""A seeded log with features, in which any rows can be made to rank at chance."""

from datetime import date, timedelta

import numpy as np
import polars as pl

FEATURES = ["amount", "device", "age"]
LARGE_ON_IOS = (pl.col("amount") >= 500) & (pl.col("device") == "ios")
_FIRST_DAY = date(2026, 3, 1)


def generate_log(days, broken=None, row_count=800, day_zero=_FIRST_DAY, signal=2.0, seed=0):
    """Return `row_count` rows for each index in `days`. Those in `broken` have no signal."""
    frames = []
    for index in days:
        random = np.random.default_rng([seed, 1000 + index])
        frames.append(
            pl.DataFrame(
                {
                    "ts": f"{day_zero + timedelta(index)} 12:00:00",
                    "country": random.choice(["BR", "DE", "US"], row_count),
                    "amount": random.uniform(0, 1000, row_count).round(2),
                    "device": random.choice(["android", "ios", "web", "tv"], row_count),
                    "age": random.integers(18, 80, row_count),
                    "label": (random.random(row_count) < 0.3).astype(int),
                    "noise": random.normal(size=row_count),
                }
            )
        )
    return assign_scores(pl.concat(frames), broken, signal)


def assign_scores(rows, broken=None, signal=2.0):
    """Set `score` from `label` and `noise`, after the features have been edited."""
    strength = signal if broken is None else pl.when(broken).then(0.0).otherwise(signal)
    return rows.with_columns(score=pl.col("noise") + strength * (pl.col("label") - 0.3))

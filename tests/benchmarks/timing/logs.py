"""Seeded logs: 50 skewed countries, 4 devices and 5 channels, which make 260 segments."""

from datetime import UTC, datetime, time, timedelta

import numpy as np
import polars as pl

SEGMENTS = ["country", "device", "channel", ["country", "device"]]
_TODAY = datetime.now(UTC).date()


def get_past_day(count):
    return _TODAY - timedelta(days=count)


def generate_log(day, rows, share=0.05, countries=50, skew=1.0):
    """Return `rows` predictions on `day`. `share` is the share of positives."""
    random = np.random.default_rng((_TODAY - day).days)
    label = (random.random(rows) < share).astype(np.int64)
    sizes = 1 / np.arange(1, countries + 1) ** skew

    def draw_values(name, count, probabilities=None):
        return pl.Series([f"{name}{index}" for index in range(count)]).gather(
            random.choice(count, rows, p=probabilities)
        )

    start = np.datetime64(datetime.combine(day, time()), "us")
    return pl.DataFrame(
        {
            "ts": start + np.sort(random.integers(0, 86_400, rows)).astype("timedelta64[s]"),
            "country": draw_values("c", countries, sizes / sizes.sum()),
            "device": draw_values("device", 4),
            "channel": draw_values("channel", 5),
            "score": 1 / (1 + np.exp(2 - random.normal(1.8 * label))),
            "label": label,
        }
    )


def generate_wide_log(day, rows, column_count=0, **options):
    """Add a challenger, weights, entities, and independent segment columns of 3 to 11 values."""
    frame, random = (
        generate_log(day, rows, **options),
        np.random.default_rng([rows, (_TODAY - day).days]),
    )
    names = pl.Series([f"value{index}" for index in range(11)])
    return frame.with_columns(
        tied=pl.col("score").round(2),
        challenger=pl.col("score") + random.normal(0, 0.1, rows),
        w=random.uniform(1, 5, rows),
        user_id=random.integers(0, rows // 4, rows),
        kind=pl.when(pl.lit(random.random(rows) < 0.1)).then(2).otherwise("label"),
        **{
            f"s{index}": names.gather(random.integers(0, 3 + index % 5 * 2, rows))
            for index in range(column_count)
        },
    )


def load_logs(warehouse, frames, table="log"):
    for index, frame in enumerate(frames):
        (warehouse.append if index else warehouse.load)(table, frame)
    warehouse.execute(f"CREATE INDEX ON_{table} ON {table} (ts)")
    warehouse.execute("VACUUM ANALYZE" if warehouse.backend == "postgresql" else "ANALYZE")

"""A project on a Parquet log with fixed dates, for tests of calendar periods."""

import json
from datetime import date

import numpy as np
import polars as pl

from monitor.config.loader import load_settings
from monitor.store.database import Store
from tests.support.project import run_cli

FIRST_DAY, LAST_DAY = date(2024, 1, 1), date(2024, 3, 31)


def generate_log(rows_per_day=700, positive_share=0.2, seed=0):
    """Return 91 days whose score level moves daily, so pooling differs from averaging days."""
    random = np.random.default_rng(seed)
    day_count = (LAST_DAY - FIRST_DAY).days + 1
    day_indices = np.repeat(np.arange(day_count), rows_per_day)
    row_count = len(day_indices)
    label = (random.random(row_count) < positive_share).astype(int)
    separation = np.where(day_indices < 60, 1.6, 1.0)
    logit = separation * label + random.normal(size=row_count) - 2
    logit += random.normal(0, 0.4, day_count)[day_indices]
    return pl.DataFrame(
        {
            "ts": np.datetime64(FIRST_DAY) + day_indices.astype("timedelta64[D]"),
            "score": 1 / (1 + np.exp(-logit)),
            "label": label,
            "country": random.choice(["DE", "FR"], row_count, p=[0.8, 0.2]),
            "weight": random.uniform(0.2, 5, row_count),
            "user": random.integers(3000, size=row_count),
        }
    )


class FileProject:
    """A Parquet log of the first quarter of 2024, whose first 14 days are the baseline."""

    def __init__(self, directory, rows, service=None, **model):
        self.directory, self.rows = directory, rows
        self.service = {"store": "sqlite:///store.db", **(service or {})}
        self.model = {
            "name": "fraud",
            "source": {"url": "duckdb:///:memory:", "table": "log.parquet"},
            "segments": ["country"],
            "baseline": {"start": "2024-01-01", "end": "2024-01-14"},
        }
        self.update_settings(**model)
        self.write_log(rows)

    def update_settings(self, **model):
        self.model |= model
        settings = json.dumps(self.service | {"models": [self.model]})
        (self.directory / "rocwatch.yaml").write_text(settings)

    def write_log(self, rows):
        rows.write_parquet(self.directory / "log.parquet")

    def open_store(self):
        return Store(load_settings(self.directory / "rocwatch.yaml").store)

    def run_cli(self, *arguments):
        return run_cli(*arguments, "-c", self.directory / "rocwatch.yaml")

    def evaluate_days(self, first="2024-01-15", last=LAST_DAY):
        result = self.run_cli("evaluate", "--from", first, "--to", last)
        assert result.status == 0, result.err
        return self

    def get_summary(self, *arguments, period="month"):
        return self.run_cli("summary", "--period", period, *arguments, "--format", "json").json

    def select_rows(self, row):
        """Return the log's rows that a row of the summary describes."""
        start, end = map(date.fromisoformat, (row["start"], row["end"]))
        return self.rows.filter(pl.col("ts").is_between(start, end), **row["segment"])

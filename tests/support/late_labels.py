"""Synthetic logs whose labels arrive late."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from tests.support.project import Project


@dataclass(frozen=True)
class LateLabelLog:
    """Binormal scores, and lognormal label delays that are capped at `max_delay` days."""

    rows: int = 2000
    positive_share: float = 0.02
    auc: float = 0.89
    median_delay: float = 20
    delay_sigma: float = 0.8
    max_delay: float = 60
    # The correlation of a positive's delay with its score. Above 0, low scores are reported first.
    delay_correlation: float = 0.0
    countries: tuple[str, ...] = ("DE",)

    def generate_day(self, day: date, random: np.random.Generator) -> pl.DataFrame:
        """Return `ts`, `country`, `score`, the final `label`, and every row's `label_time`."""
        label = random.random(self.rows) < self.positive_share
        noise, independent = random.standard_normal((2, self.rows))
        correlation = self.delay_correlation
        rank = correlation * noise + np.sqrt(1 - correlation**2) * independent
        delay = np.minimum(self.median_delay * np.exp(self.delay_sigma * rank), self.max_delay)
        seconds = random.uniform(0, 86_399, self.rows)
        start = np.datetime64(datetime.combine(day, time()), "ms")
        return pl.DataFrame(
            {
                "ts": start + seconds.astype("timedelta64[s]"),
                "country": pl.Series(self.countries).gather(
                    random.integers(len(self.countries), size=self.rows)
                ),
                "score": ndtr((noise + label * np.sqrt(2) * ndtri(self.auc) - 2) / 2),
                "label": label.astype(np.int64),
                "label_time": start + (seconds + 86_400 * delay).astype("timedelta64[s]"),
            }
        )


def hide_future_labels(rows: pl.DataFrame, now: datetime, starts_as_zero: bool) -> pl.DataFrame:
    """Return `rows` as they stood at `now`. Labels that start as 0 have a time only once 1."""
    is_known = pl.col("label_time") <= now.replace(tzinfo=None)
    if starts_as_zero:
        is_known &= pl.col("label") == 1
    return rows.with_columns(
        label=pl.when(is_known).then("label").otherwise(0 if starts_as_zero else None),
        label_time=pl.when(is_known).then("label_time"),
    )


def generate_rows(logs, first_day, random):
    """Return the rows of `logs`, which has a LateLabelLog, or a list of them, for each day."""
    return pl.concat(
        log.generate_day(first_day + timedelta(days=index), random)
        for index, entry in enumerate(logs)
        for log in (entry if isinstance(entry, list) else [entry])
    )


class LateLabelProject(Project):
    """Each run sees the log as it stood at that time.

    `logs` has a LateLabelLog, or a list of them, for each day from the baseline's first on.
    """

    def __init__(
        self, directory, logs, starts_as_zero=True, baseline_days=14, seed=1, today=200, **settings
    ):
        super().__init__(directory, today=today)
        random, self._starts_as_zero = np.random.default_rng(seed), starts_as_zero
        self.rows = generate_rows(logs, self.get_day(-baseline_days), random)
        defaults = {
            "segments": [],
            "columns": {"label_time": "label_time"},
            "baseline": self.get_range(-baseline_days, -1),
        }
        channel = {"name": "hook", "webhook": "http://127.0.0.1:9/"}
        self.update_settings({"notify": [channel]}, **defaults | settings)

    def write_log(self, index):
        now = self.get_run_time(index).replace(tzinfo=None)
        rows = hide_future_labels(self.rows.filter(pl.col("ts") < now), now, self._starts_as_zero)
        self.source.execute("DROP TABLE log")
        self.source.load("log", rows.with_columns(pl.col(pl.Datetime).dt.strftime("%F %T")))

    def run_after_day(self, index):
        self.write_log(index)
        return super().run_after_day(index)

    def run_after_days(self, days, kind="auc"):
        """Return the day and state of each message about a critical overall alert of `kind`."""
        return [
            (index, alert["state"])
            for index in days
            for message in self.run_after_day(index)
            for alert in message["alerts"]
            if (alert["kind"], alert["severity"], alert["segment"]) == (kind, "critical", {})
        ]

    def list_critical_alerts(self):
        return [a for a in self.list_alerts() if a.kind == "auc" and a.severity == "critical"]

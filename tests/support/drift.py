"""A payment log with features, weekdays and day-to-day variation, for the tests of drift."""

import numpy as np
import polars as pl

from monitor.detection.types import DRIFT_KINDS
from tests.support.project import BASELINE_DAYS

FEATURES = ["amount", "limit", "device"]
COUNTRIES = {"BR": 0.3, "DE": 0.3, "US": 0.4}
IS_BRAZIL = pl.col("country") == "BR"


def generate_payments(day, index, rows=600):
    """Return the rows of `day`, seeded by its `index`. Two days in seven have 60% of the rows."""
    random = np.random.default_rng([7, 1000 + index])
    count = round(rows * (0.6 if index % 7 > 4 else 1) * random.lognormal(0, 0.04))
    size = random.normal(random.normal(0, 0.03), 1, count)
    risk = 1.2 * size + random.normal(-1, 0.8, count)
    return pl.DataFrame(
        {
            "ts": f"{day} 12:00:00",
            "country": random.choice(list(COUNTRIES), count, p=list(COUNTRIES.values())),
            "amount": np.exp(4 + 0.6 * size).round(2),
            "limit": np.exp(7 + 0.5 * size + random.normal(0, 0.2, count)).round(),
            "device": random.choice(["android", "ios", "web"], count),
            "score": 1 / (1 + np.exp(-risk)),
            "label": (random.logistic(0, 0.7, count) < risk).astype(np.int64),
        }
    )


def build_log(project, days, change=lambda rows: rows, **options):
    return pl.concat(change(generate_payments(project.get_day(i), i, **options)) for i in days)


def load_payments(project, last_day=-1, change=lambda rows: rows, **settings):
    """Replace the project's log with healthy days from the start of its baseline to `last_day`."""
    project.source.execute("DROP TABLE log")
    project.source.load("log", build_log(project, range(-BASELINE_DAYS, last_day + 1), change))
    project.update_settings(**settings)


def append_payments(project, days, change=lambda rows: rows, **options):
    project.source.append("log", build_log(project, days, change, **options))


def replace_where(condition, **values):
    """Return a change that sets the columns `values` in the rows that meet `condition`."""
    return lambda rows: rows.with_columns(
        pl.when(condition).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def list_drift_alerts(project):
    return [alert for alert in project.list_alerts() if alert.kind in DRIFT_KINDS]


def summarize_alerts(project):
    """Return each drift alert's feature or kind, series, severity, days and close reason."""
    return sorted(
        (
            alert.feature or alert.kind,
            alert.name,
            alert.severity,
            project.get_day_index(alert.opened),
            project.get_day_index(alert.closed),
            alert.close_reason,
        )
        for alert in list_drift_alerts(project)
    )

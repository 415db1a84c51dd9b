"""Measures `backtest` against a first `evaluate` of the same year of small days."""

from statistics import median

import numpy as np
import polars as pl

from tests.benchmarks.timing.logs import generate_log, get_past_day, load_logs
from tests.benchmarks.timing.measuring import run_rocwatch, write_settings
from tests.support.warehouses import Warehouse

_DAY_COUNT, _BASELINE_DAY_COUNT = 365, 28
# The ages of the days on which the model is worse, so that there are messages to replay.
_INCIDENT_AGES = {*range(60, 75), *range(200, 210)}
_VARIANTS = {
    "defaults": {},
    "late labels and features": {"labels": {"delay": "14d"}, "features": ["amount", "channel"]},
}


def generate_day(age, row_count):
    random = np.random.default_rng([age, row_count])
    rows = generate_log(get_past_day(age), row_count, 0.2, countries=15)
    noise = random.normal(0, 0.3 * (age in _INCIDENT_AGES), row_count)
    return rows.with_columns(pl.col("score") + noise, amount=random.lognormal(3, 1, row_count))


def measure_against_evaluate(directory, report):
    first_age = _DAY_COUNT + _BASELINE_DAY_COUNT
    baseline = get_past_day(first_age), get_past_day(_DAY_COUNT + 1)
    for row_count in (1000, 10_000):
        url = f"sqlite:///{directory}/log-{row_count}.db"
        load_logs(Warehouse(url), (generate_day(age, row_count) for age in range(first_age, 0, -1)))
        for name, options in _VARIANTS.items():
            seconds = {"backtest": [], "evaluate": []}
            for _ in range(3):
                write_settings(directory, url, *baseline, segments=["country", "device"], **options)
                for command, values in seconds.items():
                    values.append(run_rocwatch(directory, command).seconds)
            backtest, evaluate = map(median, seconds.values())
            report.check_maximum(
                f"A year of {row_count:,} rows a day with {name}, backtest ({backtest:.1f} s) "
                f"against evaluate ({evaluate:.1f} s)",
                backtest / evaluate,
                "x",
                1.3,
                1,
            )

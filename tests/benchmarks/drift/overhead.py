"""The CPU time that the drift stage adds to a run with default settings, start-up included."""

import json
import sys
import time
from datetime import UTC, datetime
from datetime import time as time_of_day
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tests.benchmarks.timing.logs import SEGMENTS, generate_log, get_past_day
from tests.benchmarks.timing.measuring import run_module, write_settings
from tests.benchmarks.trials import Measurement

# Segment columns with this prefix are added to the log: independent, with 5 values each.
_EXTRA_PREFIX = "extra_"
# Days, baseline days, segments and the options of `generate_log`. Parquet is the fastest source.
WORKLOADS = {
    "8 days of 500,000 rows, 260 segments": (8, 2, SEGMENTS, {"rows": 500_000}),
    "a year of 1,000 rows a day, 20 segments": (
        365,
        28,
        ["country"],
        {"rows": 1000, "countries": 20},
    ),
    "12 days of 500,000 rows, 10,000 segments": (
        12,
        7,
        ["country"],
        {"rows": 500_000, "countries": 10_000, "skew": 0},
    ),
    "4 days of 500,000 rows, 10 segment columns": (
        4,
        2,
        [f"{_EXTRA_PREFIX}{index}" for index in range(10)],
        {"rows": 500_000},
    ),
}


def time_run(directory, now):
    """Return this process's CPU seconds after a run at `now`, and those of the drift stage."""
    seconds = []

    def add_timer(function):
        def call_function(*arguments):
            # Other threads read the next days meanwhile, and polars' threads do little here.
            started = time.thread_time()
            result = function(*arguments)
            seconds.append(time.thread_time() - started)
            return result

        return call_function

    import_module("monitor.pipeline.evaluation")
    drift = add_timer(import_module)("monitor.pipeline.drift")
    for name in ("__init__", "add_chunk", "finish"):
        setattr(drift.DriftStage, name, add_timer(getattr(drift.DriftStage, name)))
    drift.link_drift_incidents = add_timer(drift.link_drift_incidents)
    from monitor.config.loader import load_settings
    from monitor.pipeline.run import ModelRunner, run_model
    from monitor.store.database import Store
    from monitor.store.migrate import migrate_store

    settings = load_settings(directory / "rocwatch.yaml")
    with Store(settings.store) as store:
        migrate_store(store)
        run_model(ModelRunner(store, lambda: now), settings, settings.models[0])
    return time.process_time(), sum(seconds)


def measure_overhead(rng, size, data):
    for name, (day_count, baseline_count, segments, options) in WORKLOADS.items():
        with TemporaryDirectory() as path:
            directory = Path(path)
            days = [get_past_day(count) for count in range(day_count + 1, 0, -1)]
            log = pl.concat(generate_log(day, **options) for day in days)
            log.with_columns(
                pl.Series(column, rng.integers(5, size=len(log))).cast(pl.String)
                for column in segments
                if str(column).startswith(_EXTRA_PREFIX)
            ).write_parquet(directory / "log.parquet")
            source = {"table": None, "query": f"SELECT * FROM '{directory}/log.parquet'"}
            write_settings(
                directory,
                "duckdb:///:memory:",
                days[0],
                days[baseline_count - 1],
                source=source,
                segments=segments,
            )
            for run, today in (("first run", days[-1]), ("next day's run", get_past_day(0))):
                now = datetime.combine(today, time_of_day(6), UTC)
                output = run_module(__name__, directory, now.isoformat()).output
                total, added = json.loads(output.splitlines()[-1])
                yield Measurement(
                    f"% added to the {run} of {total - added:.2f} s: {name}",
                    100 * added / (total - added),
                    10,
                )


if __name__ == "__main__":
    print(json.dumps(time_run(Path(sys.argv[1]), datetime.fromisoformat(sys.argv[2]))))

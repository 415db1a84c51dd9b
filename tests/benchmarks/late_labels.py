"""Measures early alerts' delays and false rates, and final results. Exits with 1 on a miss.

python -m tests.benchmarks.late_labels [--size N] [--seed N] [--only TRIAL ...]
"""

import sys
import time
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import sqlalchemy as sa

from monitor.pipeline.early_labels import update_early_labels
from monitor.source.grouping import decode_group_keys
from monitor.store.label_tables import label_histograms
from tests.benchmarks.trials import Measurement, build_parser, run_trials
from tests.support.early_simulation import EarlySimulation
from tests.support.late_labels import LateLabelLog, LateLabelProject

BASELINE_DAYS, MAX_DELAY_DAYS, HEALTHY_DAYS = 28, 45, 200
# 40 positives a day, reported after a median of 20 days and at most 60.
HEALTHY = LateLabelLog()
COUNTRIES = ("DE", "FR", "US", "BR")
HIGH_FIRST, LOW_FIRST = (replace(HEALTHY, delay_correlation=value) for value in (-0.7, 0.7))
COMMON = replace(LOW_FIRST, rows=500, positive_share=0.3)


def scale_delay(log, factor=2):
    return replace(log, median_delay=log.median_delay * factor)


def compute_median_delay(random, count, changed, onset, before=HEALTHY, kind="auc", **options):
    """Return the median number of changed days up to the first alert, the last one included."""
    logs = [before] * (BASELINE_DAYS + onset) + [changed] * MAX_DELAY_DAYS
    delays = []
    for _ in range(count):
        simulation = EarlySimulation(logs, random, **options)
        day = simulation.find_first_alert(range(onset, onset + MAX_DELAY_DAYS), kind)
        delays.append(np.inf if day is None else day - onset + 1)
    return float(np.median(delays))


def measure_delays(random, size):
    many = replace(HEALTHY, rows=4000, positive_share=0.05)
    cases = {
        "60 days after the baseline": ({"onset": 60}, (16, 25)),
        "right after the baseline": ({"onset": 0}, (16, 25)),
        "labels NULL until known": ({"onset": 60, "starts_as_zero": False}, (16, 25)),
        "no label times, after 60 daily runs": ({"onset": 60, "first_run": 0}, (16, 25)),
        "200 positives a day": ({"onset": 60, "before": many}, (None, None)),
    }
    for name, (options, limits) in cases.items():
        before = options.get("before", HEALTHY)
        for drop, limit in zip((0.10, 0.05), limits, strict=True):
            changed = replace(before, auc=before.auc - drop)
            delay = compute_median_delay(random, 4 * size, changed, **options)
            yield Measurement(f"median days to page a drop of {drop:.2f}, {name}", delay, limit)
    delay = compute_median_delay(random, 2 * size, scale_delay(HEALTHY), 60, kind="labels")
    yield Measurement("median days to a labels alert once labels take twice as long", delay)


STABLE_CASES = {
    "any order": (HEALTHY, HEALTHY, {}),
    "high scores first": (HIGH_FIRST, HIGH_FIRST, {}),
    "low scores first": (LOW_FIRST, LOW_FIRST, {}),
    "low scores first, no label times": (LOW_FIRST, LOW_FIRST, {"first_run": 0}),
    "4 segments": (*[replace(HEALTHY, countries=COUNTRIES)] * 2, {"segments": ["country"]}),
}
CHANGING_CASES = {
    "labels slow down": (HEALTHY, scale_delay(HEALTHY), {}),
    "low scores first, and labels slow down": (LOW_FIRST, scale_delay(LOW_FIRST), {}),
    "high scores first, and labels speed up": (HIGH_FIRST, scale_delay(HIGH_FIRST, 0.5), {}),
    "30% positives, NULL labels slow down": (
        COMMON,
        scale_delay(COMMON),
        {"starts_as_zero": False},
    ),
    "30% positives rise to 40%": (COMMON, replace(COMMON, positive_share=0.4), {}),
}


def measure_false_alerts(cases, random, size):
    """Each case has the log of the first half of the days, that of the second, and options."""
    for name, (before, after, options) in cases.items():
        logs = [before] * (BASELINE_DAYS + HEALTHY_DAYS // 2) + [after] * (HEALTHY_DAYS // 2)
        open_kinds = []
        for _ in range(size):
            simulation = EarlySimulation(logs, random, **options)
            runs = map(simulation.run_after_day, range(HEALTHY_DAYS))
            open_kinds += [{alert.kind for alert in alerts} for alerts in runs]
        critical, late = (np.mean([k in kinds for kinds in open_kinds]) for k in ("auc", "labels"))
        yield Measurement(f"% of healthy days critical, {name}", 100 * critical, 0.5)
        if before == after:
            yield Measurement(f"% of those days with a labels alert, {name}", 100 * late)


@contextmanager
def open_project(logs, seed, starts_as_zero=True):
    """Yield a SQLite project whose last day is yesterday, and discard its log output."""
    options = {"today": len(logs) - BASELINE_DAYS, "labels": {"delay": "61d"}}
    with TemporaryDirectory() as directory, redirect_stdout(StringIO()):
        yield LateLabelProject(
            Path(directory), logs, starts_as_zero, BASELINE_DAYS, seed, **options
        )


def run_backtest(logs, random):
    with open_project(logs, random.integers(2**32)) as project:
        project.write_log(len(logs) - BASELINE_DAYS - 1)
        return project, project.run_cli("backtest", "--format", "json").json


def measure_backtests(random, size):
    """Unlike the other trials, this includes the ordinary tests of complete days."""
    delays, page_counts, critical_days = [], [], 0
    for _ in range(size):
        logs = [HEALTHY] * (BASELINE_DAYS + HEALTHY_DAYS) + [replace(HEALTHY, auc=0.79)] * 80
        project, rows = run_backtest(logs, random)
        open_incidents, page_days = {}, []
        for row in (row for row in rows if row["type"] == "page"):
            day = project.get_day_index(row["sent_on"]) - 1
            if row["action"] == "trigger":
                open_incidents.setdefault(row["incident"], day)
                page_days += [day] * (day >= HEALTHY_DAYS)
            else:
                critical_days += max(
                    min(day, HEALTHY_DAYS) - open_incidents.pop(row["incident"]), 0
                )
        critical_days += sum(max(HEALTHY_DAYS - day, 0) for day in open_incidents.values())
        delays.append(min(page_days, default=np.inf) - HEALTHY_DAYS + 1)
        page_counts.append(len(page_days))
    yield Measurement("median days to page a drop of 0.10", np.median(delays), 16)
    yield Measurement("pages per drop, through its confirmation", np.mean(page_counts))
    yield Measurement("% of healthy days critical", 100 * critical_days / size / HEALTHY_DAYS, 0.5)


def measure_final_results(random, _):
    logs = [HEALTHY] * (BASELINE_DAYS + 10) + [replace(HEALTHY, auc=0.79)] * 20
    for starts_as_zero in (True, False):
        seed, results = random.integers(2**32), []
        for days in (range(-5, 101, 5), [100]):
            with open_project([*logs, *[[]] * 71], seed, starts_as_zero) as project:
                project.run_after_days(days)
                results.append(project.list_results(0, 29))
        differing_count = sum(first != second for first, second in zip(*results, strict=True))
        mode = "start as 0" if starts_as_zero else "are NULL until known"
        name = f"of {len(results[0])} results differ from a single run's, where labels {mode}"
        yield Measurement(name, differing_count, 0)


def measure_cost(random, _):
    """Time the early stage of a daily run, with SQLite's share of it, on 60 incomplete days."""
    log = replace(HEALTHY, rows=10_000, countries=COUNTRIES)
    seconds, row_counts = [], []

    def time_stage(*arguments):
        row_counts.clear()
        start = time.process_time()
        update_early_labels(*arguments)
        seconds.append(time.process_time() - start)

    def count_rows(model, scope, frame):
        row_counts.append(len(frame))
        return decode_group_keys(model, scope, frame)

    with (
        open_project([log] * (BASELINE_DAYS + 62), random.integers(2**32)) as project,
        patch("monitor.pipeline.stages.update_early_labels", time_stage),
        patch("monitor.source.label_histograms.decode_group_keys", count_rows),
    ):
        project.update_settings(segments=["country"], labels={"delay": "60d"})
        project.run_after_days([60, 61])
        blobs = sa.select(label_histograms.c["days", "counts", "arrivals", "vintages"])
        size = sum(map(len, project.read_store(lambda store: store.execute(blobs).one())))
    yield Measurement("thousand rows in the incomplete days", 60 * log.rows / 1000)
    yield Measurement("thousand rows returned", sum(row_counts) / 1000)
    yield Measurement("CPU seconds", seconds[-1])
    yield Measurement("MB stored", size / 1e6)


TRIALS = {
    "delays": measure_delays,
    "stable": partial(measure_false_alerts, STABLE_CASES),
    "changing": partial(measure_false_alerts, CHANGING_CASES),
    "backtest": measure_backtests,
    "final": measure_final_results,
    "cost": measure_cost,
}


def main():
    return run_trials(TRIALS, build_parser(__doc__, TRIALS, default_size=10).parse_args())


if __name__ == "__main__":
    sys.exit(main())

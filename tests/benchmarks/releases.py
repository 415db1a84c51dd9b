"""A simulated year of fortnightly retrains, through the pipeline, with no edit to the settings.

python -m tests.benchmarks.releases [--years N] [--seed N] [--day-sd SD] [--delay DAYS]
"""

import argparse
import logging
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

from monitor.cli.context import configure_logging
from monitor.store.results import find_results
from monitor.store.versions import list_versions
from tests.benchmarks.trials import Measurement
from tests.support.project import Project

RELEASE_COUNT, RELEASE_DAYS, CANARY_DAYS, CANARY_SHARE = 26, 14, 3, 0.1
DAY_COUNT, DAY_ROWS, POSITIVE_SHARE, AUC = RELEASE_COUNT * RELEASE_DAYS, 4000, 0.1, 0.92
# Of the AUC of a healthy release.
RELEASE_SD = 0.002
COUNTRIES = {"US": 0.5, "DE": 0.25, "BR": 0.15, "JP": 0.1}
# A bad canary is withdrawn after its canary days. A worse version serves its whole fortnight.
BAD_CANARIES, WORSE_VERSIONS = (5, 12, 19), (8, 15, 22)


def generate_year(project, random, day_sd):
    drops = dict.fromkeys(BAD_CANARIES, 0.25) | dict.fromkeys(WORSE_VERSIONS, 0.04)
    aucs = random.normal(AUC, RELEASE_SD, RELEASE_COUNT)
    aucs -= [drops.get(release, 0) for release in range(RELEASE_COUNT)]
    slopes, offsets = random.uniform(0.5, 2, RELEASE_COUNT), random.uniform(-3, 0, RELEASE_COUNT)
    frames, incumbent = [], 0
    for day in range(DAY_COUNT):
        release, age = divmod(day, RELEASE_DAYS)
        if age == CANARY_DAYS and release not in BAD_CANARIES:
            incumbent = release
        is_canary = random.random(DAY_ROWS) < CANARY_SHARE * (age < CANARY_DAYS)
        versions = np.where(is_canary, release, incumbent)
        labels = random.random(DAY_ROWS) < POSITIVE_SHARE
        separation = np.sqrt(2) * ndtri(
            np.minimum(aucs[versions] + random.normal(0, day_sd), 0.999)
        )
        signal = random.normal(size=DAY_ROWS) + labels * separation
        columns = {
            "ts": f"{project.get_day(day)} 12:00:00",
            "country": random.choice(list(COUNTRIES), DAY_ROWS, p=list(COUNTRIES.values())),
            "score": expit(slopes[versions] * signal + offsets[versions]),
            "label": labels.astype(int),
            "version": versions.astype(str),
            "cutoff": expit(slopes[versions] * 1.6 + offsets[versions]),
            "day": day,
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def run_year(seed, day_sd, delay=0):
    """Return the age of each version when it first turned critical, and the untested days."""
    with TemporaryDirectory() as directory:
        project = Project(Path(directory), today=DAY_COUNT + delay + 1)
        rows = generate_year(project, np.random.default_rng(seed), day_sd)
        del project.model["baseline"]
        project.update_settings(
            source={"url": "duckdb:///:memory:", "table": f"{directory}/log.parquet"},
            columns={"version": "version", "threshold": "cutoff"},
            labels={"delay": f"{delay}d"},
        )
        # Without a delay, one catch-up gives the alerts of daily runs.
        for day in [*(range(2, DAY_COUNT + delay - 1, 5) if delay else ()), DAY_COUNT + delay - 1]:
            label = pl.when(pl.col("day") <= day - delay).then("label")
            rows.filter(pl.col("day") <= day).with_columns(label).write_parquet(
                f"{directory}/log.parquet"
            )
            project.run_after_day(day)
        ages = {}
        for alert in project.list_alerts():
            day = project.get_day_index(alert.critical_since)
            if day is not None and day < DAY_COUNT:
                release = int(alert.model_version or day // RELEASE_DAYS)
                age = day - release * RELEASE_DAYS + 1
                ages[release] = min((age, alert.kind), ages.get(release, (age, alert.kind)))
        return ages, project.read_store(lambda connection: count_untested_days(project, connection))


def count_untested_days(project, connection):
    """Count each version's days after the first baseline that have no test."""
    return sum(
        result["status"] != "tested"
        for version in list_versions(connection, "fraud")
        for result in find_results(connection, version.key, project.get_day(RELEASE_DAYS), date.max)
        if not result["segment"]
    )


def measure_years(seeds, day_sd, delay):
    canary_days, version_days, false_pages, untested_count = [], [], [], 0
    for seed in seeds:
        ages, untested = run_year(seed, day_sd, delay=delay)
        canary_days += [ages.pop(release, (np.inf,))[0] for release in BAD_CANARIES]
        # Counted from its first day with all 4,000 rows.
        version_days += [
            ages.pop(release, (np.inf,))[0] - CANARY_DAYS for release in WORSE_VERSIONS
        ]
        false_pages += [kind for _, kind in ages.values()]
        untested_count += untested
    healthy_count = len(seeds) * (RELEASE_COUNT - len(BAD_CANARIES) - len(WORSE_VERSIONS))
    print(f"Days to critical: {canary_days}, {version_days}. False pages: {false_pages}")
    return [
        Measurement("days to critical, canary 0.25 worse, at most", max(canary_days), 2),
        Measurement("days to critical, version 0.04 worse, at most", max(version_days), 4),
        Measurement(
            f"% of {healthy_count} healthy releases page", 100 * len(false_pages) / healthy_count, 2
        ),
        Measurement("untested days", untested_count, 0),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--day-sd", type=float, default=0.005, help="of a day's effect on the AUC")
    parser.add_argument("--delay", type=int, default=0, help="of labels, with a run every 5 days")
    arguments = parser.parse_args()
    configure_logging(logging.ERROR)
    seeds = range(arguments.seed, arguments.seed + arguments.years)
    measurements = measure_years(seeds, arguments.day_sd, arguments.delay)
    print(*measurements, sep="\n")
    sys.exit(any(measurement.is_missed for measurement in measurements))


if __name__ == "__main__":
    main()

"""Measures `estimate_auc` against NannyML's CBPE on real logs. Exits with 1 if a limit is missed.

python -m tests.benchmarks.estimated_auc NANNYML_PYTHON [--seed N] [--logs NAME ...]

NANNYML_PYTHON is the interpreter of an environment with nannyml and statsmodels.
"""

import argparse
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

import rocwatch
from tests.benchmarks.estimation.logs import LOGS, compute_daily_aucs, load_log, run_cbpe
from tests.support.shared import DATA_DIRECTORY

LABEL_SHARE, SHUFFLED_SHARE = 0.25, 0.3
# A drop is planted in the last DROP_DAYS of every DROP_PERIOD days.
DROP_DAYS, DROP_PERIOD = 14, 56
MATURITY, BLOCK, HISTORY = (timedelta(days=count) for count in (30, 7, 112))
# By scenario: the least ratio of CBPE's error to ours on the flights, overall and in segments.
MIN_RATIOS = {
    "no labels": (1, 1),
    "25% of labels": (2, 1.5),
    "25% of positives": (2, 1.5),
    "25% of positives, the rest 0": (2, 1.5),
    "25% of labels, in a drop": (2, 2),
}
MIN_COVERAGE, MAX_COVERAGE, MAX_TIME_RATIO = 0.92, 0.98, 0.1


def build_scenarios(rows, rng):
    """Yield each scenario's name, its rows with `label` and `known_label`, and its options."""
    is_known, label = pl.Series(rng.random(len(rows)) < LABEL_SHARE), pl.col("label")
    known_label, known_positive = (
        pl.when(is_known).then(label),
        pl.when(label == 1, is_known).then(1),
    )
    rows = rows.with_columns(is_scored=True)
    yield "no labels", rows.with_columns(known_label=pl.lit(None, pl.Int64)), {}
    yield "25% of labels", rows.with_columns(known_label=known_label), {}
    yield "25% of positives", rows.with_columns(known_label=known_positive), {}
    flipping = rows.with_columns(known_label=known_positive.otherwise(0))
    yield "25% of positives, the rest 0", flipping, {"labels": {"delay": "30d"}}
    day_index = (pl.col("ts") - pl.min("ts")).dt.total_days()
    rows = rows.with_columns(is_scored=day_index % DROP_PERIOD >= DROP_PERIOD - DROP_DAYS)
    rows = rows.with_columns(
        is_shuffled=pl.col("is_scored") & pl.Series(rng.random(len(rows)) < SHUFFLED_SHARE)
    )
    shuffled = label.sort_by(pl.col("key")).over("ts", "is_shuffled")
    rows = rows.with_columns(key=rng.random(len(rows))).with_columns(
        label=pl.when("is_shuffled").then(shuffled).otherwise(label)
    )
    yield "25% of labels, in a drop", rows.with_columns(known_label=known_label), {}


def estimate_from_baseline(log, rows, options, baseline=None):
    """Estimate `rows` in one call, in which no day has complete labels."""
    if options:
        options = options | {"now": rows["ts"].dt.replace_time_zone("UTC").min()}
    return rocwatch.estimate_auc(
        rows.with_columns(label="known_label"),
        log.baseline if baseline is None else baseline,
        segments=log.segments,
        **options,
    )


def estimate_from_history(log, rows, options):
    """Estimate each week as the daemon would, with days that are 30 days old complete."""
    frames, ts = [], pl.col("ts")
    for start in pl.datetime_range(rows["ts"].min(), rows["ts"].max(), BLOCK, eager=True):
        matured = start - MATURITY
        history = rows.filter(ts.is_between(matured - HISTORY, matured, "right"))
        baseline = pl.concat([log.baseline, history.select(log.baseline.columns)])
        pending = rows.filter(ts.is_between(matured, start + BLOCK, "none"))
        estimates = estimate_from_baseline(log, pending, options, baseline)
        frames.append(estimates.filter(pl.col("day") >= start.date()))
    return pl.concat(frames)


def estimate_single_days(log, rows, options):
    """Estimate every third day in a call of its own."""
    days = rows.partition_by("ts")[::3]
    return pl.concat(estimate_from_baseline(log, day_rows, options) for day_rows in days)


def estimate_from_table(log, rows, options):
    """Estimate `rows` from a baseline that has no days."""
    return estimate_from_baseline(log, rows, options, log.baseline.drop("ts"))


PROTOCOLS = {
    "baseline": estimate_from_baseline,
    "history": estimate_from_history,
    "table": estimate_from_table,
    "single": estimate_single_days,
}


def compare_estimates(estimates, truth, cbpe):
    """Return our error, CBPE's and our coverage. CBPE has the better of its two calibrations."""
    auc = pl.col("auc")
    cases = truth.join(estimates, ["day", "segment"])
    peer = cbpe.pivot("calibration", index=["day", "segment"], values="cbpe")
    cases = cases.join(peer, ["day", "segment"]).drop_nulls("shared")
    assert cases["estimated_auc"].null_count() == 0
    peer_errors = ((auc - pl.coalesce(name, "shared")).abs().mean() for name in ("own", "shared"))
    return cases.select(
        error=(auc - pl.col("estimated_auc")).abs().mean(),
        peer_error=pl.min_horizontal(peer_errors),
        coverage=auc.is_between("estimated_auc_ci_low", "estimated_auc_ci_high").mean(),
    ).row(0)


def measure_errors(log, cbpe, protocol, seed, has_limits):
    """Print a line per scenario, and return whether every limit is met."""
    is_met = True
    for name, rows, options in build_scenarios(log.data, np.random.default_rng(seed)):
        estimates = PROTOCOLS[protocol](log, rows, options)
        truth = compute_daily_aucs(rows.filter("is_scored"), log.segments)
        line = f"  {name:30}"
        for index, is_overall in enumerate((True, False)):
            part = truth.filter((pl.col("segment") == "overall") == is_overall)
            error, peer_error, coverage = compare_estimates(estimates, part, cbpe)
            has_ratio = not has_limits or peer_error / error >= MIN_RATIOS[name][index]
            has_coverage = not has_limits or MIN_COVERAGE <= coverage <= MAX_COVERAGE
            is_met &= has_ratio and has_coverage
            line += (
                f" | {error:.4f} {peer_error:.4f} {peer_error / error:5.2f}x{' !'[not has_ratio]}"
                f" {coverage:6.1%}{' !'[not has_coverage]}"
            )
        print(line, flush=True)
    return is_met


def measure_time(log, cbpe):
    """Print the CPU time of both, fitting included, and return whether ours is short enough."""
    _, (_, rows, _), *_ = build_scenarios(log.data, np.random.default_rng(0))
    rows, is_met = rows.with_columns(label="known_label"), True
    peer_runs = cbpe.filter(calibration="shared").unique("segment")
    for segments, runs in (((), peer_runs.filter(segment="overall")), (log.segments, peer_runs)):
        start = time.process_time()
        rocwatch.estimate_auc(rows, log.baseline, segments=segments)
        seconds, peer_seconds = time.process_time() - start, runs["seconds"].sum()
        is_met &= seconds < MAX_TIME_RATIO * peer_seconds
        print(
            f"  {len(runs)} series: {seconds:.2f} s of CPU, CBPE {peer_seconds:.2f} s, "
            f"a ratio of {seconds / peer_seconds:.3f}"
        )
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreter", metavar="NANNYML_PYTHON")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rocwatch-cbpe"))
    options = parser.parse_args()
    print("Overall | segments: our MAE, CBPE's, the ratio and our coverage. ! marks a miss.")
    is_met = True
    for name in options.logs:
        log, has_limits = load_log(name, options.data), name != "hotel"
        cbpe = run_cbpe(log, options.interpreter, options.cache)
        for protocol in options.protocols:
            print(f"{name}, {protocol}")
            is_met &= measure_errors(log, cbpe, protocol, options.seed, has_limits)
        is_met &= measure_time(log, cbpe) or not has_limits
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())

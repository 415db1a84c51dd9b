"""Times logs in Parquet files, read through DuckDB, and the same rows in memory."""

from datetime import timedelta

import polars as pl

import rocwatch
from tests.benchmarks.timing import peers
from tests.benchmarks.timing.commands import DAYS, ROUNDS, compare_loaded_log, time_first_run
from tests.benchmarks.timing.logs import SEGMENTS, generate_log, generate_wide_log, get_past_day
from tests.benchmarks.timing.measuring import assert_same_aucs, select_median_run, time_function

ROWS, COUNTRIES, SEGMENT_COUNT = 1_200_000, 32, 170
WIDE_ROWS = 500_000
_URL = "duckdb://"
_VARIANTS = {
    "weights": {"weight": "w"},
    "entities": {"entity": "user_id"},
    "a challenger": {"challengers": ["challenger"]},
}


def measure_all(directory, report):
    frames = [
        generate_wide_log(get_past_day(DAYS - index), ROWS, 10, countries=COUNTRIES)
        for index in range(DAYS)
    ]
    path = _write_log(directory / "log", frames)
    compare_loaded_log(
        directory, report, "Parquet", _URL, {"parquet": (1.5, 2)}, path, SEGMENT_COUNT
    )
    _measure_library(report, pl.concat(frames, rechunk=True))
    del frames
    _measure_variants(directory, report, path)
    _measure_segment_columns(directory, report, path)


def _write_log(directory, frames):
    """Write a file per frame, and return their glob."""
    directory.mkdir()
    for index, frame in enumerate(frames):
        frame.write_parquet(directory / f"{index:03}.parquet")
    return str(directory / "*.parquet")


def _time_four_days(directory, path, models):
    """Return each model's median run, of interleaved ones. Two of the days are the baseline."""
    baseline = get_past_day(4), get_past_day(3)
    rounds = [
        [time_first_run(directory, _URL, *baseline, table=path, **model) for model in models]
        for _ in range(ROUNDS)
    ]
    return [select_median_run(runs) for runs in zip(*rounds, strict=True)]


def _measure_library(report, frame):
    seconds, metrics = time_function(lambda: rocwatch.compute_metrics(frame, segments=SEGMENTS), 3)
    keys = metrics["segment"].str.replace_all(r"overall|\w+=", "")
    table = frame.select("country", "device", "channel", "score", "label").to_pandas()
    for name, compute_aucs, times, required, target in (
        ("scors", lambda: peers.compute_scors_aucs(frame), 3, 3, 5),
        ("scikit-learn", lambda: peers.compute_sklearn_aucs(table), 1, 15, 25),
    ):
        peer_seconds, peer_aucs = time_function(compute_aucs, times)
        assert_same_aucs(dict(zip(keys, metrics["auc"], strict=True)), peer_aucs)
        report.check_minimum(
            f"compute_metrics on {len(frame):,} rows against {name}",
            peer_seconds / seconds,
            required,
            target,
            f"{seconds:.2f} s against {peer_seconds:.2f} s",
        )


def _measure_variants(directory, report, path):
    models = [{"segments": SEGMENTS, "columns": columns} for columns in ({}, *_VARIANTS.values())]
    plain, *runs = _time_four_days(directory, path, models)
    for name, run in zip(_VARIANTS, runs, strict=True):
        title = f"With {name} ({run}) against plain scores ({plain})"
        report.check_maximum(title, run.seconds / plain.seconds, "x", 1.6, 1.3)


def _measure_segment_columns(directory, report, path):
    names = [f"s{index}" for index in range(30)]
    few, many = _time_four_days(directory, path, [{"segments": names[:n]} for n in (3, 10)])
    title = f"10 segment columns ({many}) against 3 ({few})"
    report.check_maximum(title, many.seconds / few.seconds, "x", 3, 2)
    report.check_maximum("  peak memory", many.peak_bytes / 1e9, "GB", 0.7, 0.5)
    frames = (generate_wide_log(get_past_day(4 - index), WIDE_ROWS, 30) for index in range(4))
    path, baseline = _write_log(directory / "wide", frames), (get_past_day(4), get_past_day(3))
    run = time_first_run(directory, _URL, *baseline, table=path, segments=names)
    title = f"30 segment columns in 2 million rows ({run.seconds:.1f} s), peak memory"
    report.check_maximum(title, run.peak_bytes / 1e9, "GB", 1.5, 1)


def measure_large_baselines(directory, report):
    """Each day is a copy of one, with its scores perturbed so that they do not tie."""
    for row_count, required, target in ((2_000_000, 1, 0.6), (20_000_000, 4, 1)):
        day = generate_log(get_past_day(1), row_count)
        frames = (
            day.with_columns(pl.col("ts") - timedelta(index), pl.col("score") * (1 - index * 1e-6))
            for index in range(28)
        )
        path = _write_log(directory / str(row_count), frames)
        baseline = get_past_day(28), get_past_day(1)
        run = time_first_run(directory, _URL, *baseline, table=path, segments=SEGMENTS)
        title = f"A baseline of 28 days of {row_count:,} rows ({run.seconds:.1f} s), peak memory"
        report.check_maximum(title, run.peak_bytes / 1e9, "GB", required, target)

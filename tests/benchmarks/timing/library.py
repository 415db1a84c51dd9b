"""CPU time and memory of each library function, at a typical size and at ten times that size.

One of rows, days, segments and features grows at a time. Each call has a process of its own.
"""

import json
import resource
import sys
import time
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import psutil

import rocwatch
from tests.benchmarks.timing.measuring import run_module

_FIRST_DAY, _BASELINE_DAYS = date(2024, 1, 1), 28
_FACTOR = 10
# Sorting takes n log n time, and a larger table no longer fits the CPU cache.
_MAX_GROWTH = 1.5 * _FACTOR


@dataclass(frozen=True)
class Shape:
    rows: int = 500_000
    days: int = 56
    segments: int = 50
    features: int = 10


def generate_log(shape):
    """Return a log whose scores are random for the largest country, on the last 25% of its days."""
    random, row_count = np.random.default_rng(0), shape.rows
    day = np.sort(random.integers(0, shape.days, row_count))
    sizes = 1 / np.arange(1, shape.segments + 1)
    country = random.choice(shape.segments, row_count, p=sizes / sizes.sum())
    label = random.random(row_count) < 0.2
    is_degraded = (country == 0) & (day >= 0.75 * shape.days)
    logits = random.normal(1.8 * label * ~is_degraded)
    timestamps = np.datetime64(_FIRST_DAY, "us") + day.astype("timedelta64[D]")
    names = pl.Series([f"value{index}" for index in range(max(shape.segments, 12))])
    features = {
        f"x{index}": random.normal(size=row_count)
        if index % 5
        else names.gather(random.integers(0, 12, row_count))
        for index in range(shape.features)
    }
    return pl.DataFrame(
        {
            "ts": timestamps,
            "labelled_at": timestamps + random.integers(0, 20, row_count).astype("timedelta64[D]"),
            "country": names.gather(country),
            "label": label.astype(np.int64),
            "score": 1 / (1 + np.exp(2 - logits)),
            "challenger": logits + random.normal(0, 0.3, row_count),
            **features,
        }
    )


def prepare_call(function_name, log):
    """Return the function's arguments. Two-sample functions compare the halves of `log`."""
    baseline, data = log.head(len(log) // 2), log.tail(len(log) // 2)
    features = {"features": [name for name in log.columns if name.startswith("x")]}
    if function_name == "estimate_auc":
        is_known = pl.col("labelled_at") <= pl.max("ts")
        data = data.with_columns(pl.when(is_known).then(pl.col("label", "labelled_at")))
    baseline_range = _FIRST_DAY, _FIRST_DAY + timedelta(days=_BASELINE_DAYS - 1)
    return {
        "compute_roc_curve": {"data": log},
        "compare_to_baseline": {"data": data, "baseline": baseline},
        "compare_models": {"data": log, "challengers": ["challenger"]},
        "detect_alerts": {"data": log, "baseline": baseline_range, **features},
        "compute_drift": {"data": data, "baseline": baseline, **features},
        "estimate_auc": {"data": data, "baseline": baseline, "label_time": "labelled_at"},
        "find_degraded_slices": {"data": data, "baseline": baseline, **features},
    }[function_name] | {"segments": ["country"]}


# What each function's work depends on, besides rows and segments.
_FURTHER_SIZES = {
    "compute_roc_curve": (),
    "compare_to_baseline": (),
    "compare_models": (),
    "detect_alerts": ("days", "features"),
    "compute_drift": ("features",),
    "estimate_auc": ("days",),
    "find_degraded_slices": ("days", "features"),
}


def measure_call(function_name, path, table_type):
    """Return the CPU seconds of one call, and its peak memory in bytes beyond its input."""
    arguments = prepare_call(function_name, pl.read_parquet(path))
    tables = {name: value for name, value in arguments.items() if isinstance(value, pl.DataFrame)}
    if table_type == "pandas":
        arguments |= {name: table.to_pandas() for name, table in tables.items()}
    initial_bytes, started = psutil.Process().memory_info().rss, time.process_time()
    result = getattr(rocwatch, function_name)(**arguments)
    seconds = time.process_time() - started
    assert len(result)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - initial_bytes


def measure_growth(directory, report, function_names=tuple(_FURTHER_SIZES)):
    def run_call(function_name, size=None, table_type="polars"):
        path = directory / f"{size}.parquet"
        if not path.exists():
            changes = {size: _FACTOR * getattr(Shape, size)} if size else {}
            generate_log(replace(Shape(), **changes)).write_parquet(path)
        seconds, byte_count = run_module(__spec__.name, function_name, path, table_type).json
        return seconds, f"{seconds:.2f} s of CPU, {byte_count / 1e6:,.0f} MB more"

    for name in function_names:
        for table_type, sizes in (("polars", ("segments", *_FURTHER_SIZES[name])), ("pandas", ())):
            typical_seconds, text = run_call(name, table_type=table_type)
            report.print_value(f"{name}, {table_type}, {Shape()}", text)
            for size in ("rows", *sizes):
                seconds, text = run_call(name, size, table_type)
                label, growth = f"  {_FACTOR} times the {size}, {text}", seconds / typical_seconds
                report.check_maximum(label, growth, "times the time", _MAX_GROWTH, _FACTOR)


if __name__ == "__main__":
    print(json.dumps(measure_call(*sys.argv[1:])))

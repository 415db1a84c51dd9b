"""`compute_drift` against NannyML and Evidently: a score and 20 features in 1 million rows."""

import json
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import rocwatch
from tests.benchmarks.trials import Measurement

ROWS = 1_000_000
MIN_SPEEDUP = 10


def generate_table(rng):
    """Return 15 numeric features, 3 of them with NULLs, and 5 of 5 to 200 categories."""
    columns = {"score": rng.beta(1, 5, ROWS)}
    for index in range(15):
        values = rng.lognormal(size=ROWS) if index % 2 else rng.normal(size=ROWS)
        columns[f"number_{index}"] = np.where(rng.random(ROWS) < 0.05 * (index < 3), np.nan, values)
    for count in (5, 10, 25, 50, 200):
        names = pl.Series([f"value {index}" for index in range(count)])
        columns[f"category_{count}"] = names.gather(rng.integers(count, size=ROWS))
    return pl.DataFrame(columns).fill_nan(None)


def measure_library_speed(rng, size, data, peers):
    """`peers` has a virtual environment per peer, named after it."""
    tables, seconds = {"data": generate_table(rng), "baseline": generate_table(rng)}, []
    for _ in range(5):
        started = time.process_time()
        rocwatch.compute_drift(*tables.values(), tables["data"].columns[1:])
        seconds.append(time.process_time() - started)
    yield Measurement("CPU seconds of compute_drift", median(seconds))
    with TemporaryDirectory() as directory:
        for name, table in tables.items():
            table.write_parquet(f"{directory}/{name}.parquet")
        for name in ("nannyml", "evidently") if peers else ():
            command = [
                peers / name / "bin" / "python",
                Path(__file__).with_name("peers.py"),
                name,
                directory,
            ]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            peer_seconds = json.loads(output.splitlines()[-1])
            share = 100 * median(seconds) / peer_seconds
            yield Measurement(f"% of the {peer_seconds:.1f} s of {name}", share, 100 / MIN_SPEEDUP)

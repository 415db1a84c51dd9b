"""Real prediction logs, their daily AUCs, and CBPE's estimates of those."""

import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl

PEER_SCRIPT = Path(__file__).with_name("cbpe_peer.py")
MIN_CLASS_COUNT = 10
DAY = pl.col("ts").dt.date().alias("day")
FLIGHT_SEGMENTS = ("origin", "carrier")
# By name: the file, its time, score and label columns, the segments and the baseline's days.
LOGS = {
    "flights_features": ("flights_features", "ts", "score", "label", FLIGHT_SEGMENTS, 28),
    "flights": ("flights", "ts", "score", "label", FLIGHT_SEGMENTS, 28),
    "flights_score_b": ("flights", "ts", "score_b", "label", FLIGHT_SEGMENTS, 28),
    "hotel": ("hotel", "arrival_date", "score", "is_canceled", ("hotel", "market_segment"), 182),
}


@dataclass(frozen=True)
class Log:
    baseline: pl.DataFrame
    data: pl.DataFrame
    segments: tuple[str, ...]


def load_log(name, directory):
    file_name, time, score, label, segments, baseline_day_count = LOGS[name]
    rows = pl.read_parquet(directory / f"{file_name}.parquet").select(
        *segments,
        ts=pl.col(time).dt.date().cast(pl.Datetime),
        score=pl.col(score).cast(pl.Float64),
        label=pl.col(label).cast(pl.Int64),
    )
    rows = rows.sort("ts", maintain_order=True)
    in_baseline = pl.col("ts") < rows["ts"].min() + timedelta(days=baseline_day_count)
    return Log(rows.filter(in_baseline), rows.filter(~in_baseline), segments)


def compute_daily_aucs(rows, segments):
    """Return the Mann-Whitney AUC of each day and segment with MIN_CLASS_COUNT rows per class."""
    positives, negatives = pl.col("label").sum(), (1 - pl.col("label")).sum()
    rank_sum = (pl.col("score").rank() * pl.col("label")).sum()
    auc = (rank_sum - positives * (positives + 1) / 2) / (positives * negatives)
    names = [pl.lit("overall"), *(pl.format(f"{column}={{}}", column) for column in segments)]
    is_testable = pl.min_horizontal(positives, negatives) >= MIN_CLASS_COUNT
    return pl.concat(
        rows.with_columns(segment=name)
        .group_by(DAY, "segment")
        .agg(auc=pl.when(is_testable).then(auc))
        for name in names
    ).drop_nulls()


def run_cbpe(log, interpreter, cache_directory):
    """Return CBPE's estimates and CPU times. They are cached by the log and the peer's script."""
    digest = hashlib.sha256(PEER_SCRIPT.read_bytes())
    for rows in (log.baseline, log.data):
        digest.update(rows.write_csv().encode())
    output = cache_directory / f"cbpe-{digest.hexdigest()[:16]}.parquet"
    if not output.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, name) for name in ("baseline.parquet", "data.parquet")]
            log.baseline.write_parquet(paths[0])
            log.data.write_parquet(paths[1])
            subprocess.run(
                [interpreter, "-I", PEER_SCRIPT, *paths, output, *log.segments],
                env=os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"},
                check=True,
            )
    return pl.read_parquet(output).fill_nan(None)

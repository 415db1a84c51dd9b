"""The most common pipeline and the fastest known one. They compute only the AUC, and store nothing.

python -m tests.benchmarks.timing.peers pandas|adbc|parquet URL FIRST_DAY DAYS
"""

import json
import sys
from datetime import date, timedelta

DIMENSIONS = [["country"], ["device"], ["channel"], ["country", "device"]]


def compute_sklearn_aucs(frame, dimensions=DIMENSIONS):
    from sklearn.metrics import roc_auc_score

    aucs = {"": roc_auc_score(frame["label"], frame["score"])}
    for columns in dimensions:
        for values, rows in frame.groupby(columns)[["label", "score"]]:
            aucs[",".join(values)] = roc_auc_score(rows["label"], rows["score"])
    return aucs


def compute_scors_aucs(frame):
    import polars as pl
    from scors import roc_auc

    def compute_auc(rows):
        return roc_auc(rows["label"].to_numpy(), rows["score"].to_numpy())

    frame = frame.with_columns(pl.col("label").cast(pl.UInt8))
    aucs = {"": compute_auc(frame)}
    for columns in DIMENSIONS:
        parts = frame.select(*columns, "label", "score").partition_by(
            columns, as_dict=True, include_key=False
        )
        aucs |= {",".join(values): compute_auc(rows) for values, rows in parts.items()}
    return aucs


def _render_query(day):
    return (
        "SELECT country, device, channel, score, label FROM log "
        f"WHERE ts >= '{day}' AND ts < '{day + timedelta(days=1)}'"
    )


def run_pandas_pipeline(url, day):
    import pandas as pd

    return compute_sklearn_aucs(pd.read_sql(_render_query(day), url))


def run_adbc_pipeline(url, day):
    import polars as pl
    from adbc_driver_postgresql.dbapi import connect

    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(_render_query(day))
        return compute_scors_aucs(pl.from_arrow(cursor.fetch_arrow_table()))


def run_parquet_pipeline(path, day):
    import polars as pl

    is_on_day = pl.col("ts").is_between(day, day + timedelta(days=1), closed="left")
    rows = pl.scan_parquet(path).filter(is_on_day)
    return compute_scors_aucs(
        rows.select("country", "device", "channel", "score", "label").collect()
    )


PIPELINES = {
    "pandas": run_pandas_pipeline,
    "adbc": run_adbc_pipeline,
    "parquet": run_parquet_pipeline,
}


def main(pipeline, url, first, days):
    aucs = {}
    for day in (date.fromisoformat(first) + timedelta(days=index) for index in range(int(days))):
        day_aucs = PIPELINES[pipeline](url, day)
        aucs |= {f"{day} {segment}": auc for segment, auc in day_aucs.items()}
    print(json.dumps(aucs))


if __name__ == "__main__":
    main(*sys.argv[1:])

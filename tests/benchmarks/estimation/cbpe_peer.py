"""Runs NannyML's CBPE by day and segment. Its own interpreter executes this file.

python cbpe_peer.py BASELINE.parquet DATA.parquet OUTPUT.parquet [SEGMENT_COLUMN ...]
"""

import sys
import time
import warnings

import nannyml
import pandas as pd

MIN_CLASS_COUNT = 10


def fit_estimator(baseline):
    estimator = nannyml.CBPE(
        y_pred_proba="score",
        y_pred="prediction",
        y_true="label",
        timestamp_column_name="ts",
        metrics=["roc_auc"],
        chunk_period="D",
        problem_type="classification_binary",
    )
    return estimator.fit(baseline.reset_index(drop=True))


def estimate_days(estimator, rows):
    result = estimator.estimate(rows.drop(columns="label").reset_index(drop=True))
    frame = result.filter(period="analysis").to_df()
    return pd.DataFrame(
        {
            "day": frame["chunk", "start_date"].dt.date,
            "cbpe": frame["roc_auc", "value"].astype(float),
            "cbpe_low": frame["roc_auc", "lower_confidence_boundary"].astype(float),
            "cbpe_high": frame["roc_auc", "upper_confidence_boundary"].astype(float),
        }
    )


def main(baseline_path, data_path, output_path, *columns):
    warnings.simplefilter("ignore")
    baseline, data = (
        pd.read_parquet(path).assign(prediction=lambda rows: (rows["score"] >= 0.5).astype(int))
        for path in (baseline_path, data_path)
    )
    frames = []

    def add_estimates(segment, calibration, get_estimator, rows):
        start = time.process_time()
        estimator = get_estimator()
        frame = estimate_days(estimator, rows)
        seconds = time.process_time() - start
        frames.append(frame.assign(segment=segment, calibration=calibration, seconds=seconds))
        return estimator

    shared = add_estimates("overall", "shared", lambda: fit_estimator(baseline), data)
    for column in columns:
        for value, rows in data.groupby(column):
            add_estimates(f"{column}={value}", "shared", lambda: shared, rows)
            own = baseline[baseline[column] == value]
            if min(own["label"].sum(), (1 - own["label"]).sum()) >= MIN_CLASS_COUNT:
                add_estimates(f"{column}={value}", "own", lambda own=own: fit_estimator(own), rows)
    pd.concat(frames).to_parquet(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times a peer on `baseline.parquet` and `data.parquet`, in the peer's own environment.

python peers.py nannyml|evidently DIRECTORY
"""

import json
import os
import sys
import time

os.environ.update(NML_DISABLE_USAGE_LOGGING="1", DO_NOT_TRACK="1")

import pandas as pd


def prepare_nannyml():
    import nannyml

    def run_calculator(data, baseline):
        calculator = nannyml.UnivariateDriftCalculator(
            column_names=list(data), chunk_size=len(data)
        )
        return calculator.fit(baseline).calculate(data)

    return run_calculator


def prepare_evidently():
    from evidently import Report
    from evidently.presets import DataDriftPreset

    return lambda data, baseline: Report([DataDriftPreset()]).run(data, baseline)


if __name__ == "__main__":
    name, directory = sys.argv[1:]
    run_peer = {"nannyml": prepare_nannyml, "evidently": prepare_evidently}[name]()
    tables = [pd.read_parquet(f"{directory}/{part}.parquet") for part in ("data", "baseline")]
    started = time.process_time()
    run_peer(*tables)
    print(json.dumps(time.process_time() - started))

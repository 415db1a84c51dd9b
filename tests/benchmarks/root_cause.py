"""Measures the search for slices and the `slice` warning. Exits with 1 if a limit is missed.

python -m tests.benchmarks.root_cause [--size N] [--seed N] [--only TRIAL ...]

The trial `airport` needs LightGBM, to rescore rows.
"""

import sys
from pathlib import Path

from tests.benchmarks.causes import daemon_trials, search_trials
from tests.benchmarks.trials import build_parser, run_trials
from tests.support.shared import DATA_DIRECTORY

TRIALS = {
    "planted": search_trials.measure_planted_slices,
    "uniform": search_trials.measure_uniform_drops,
    "purged": search_trials.measure_purged_baselines,
    "speed": search_trials.measure_speed,
    "warnings": search_trials.measure_warnings,
    "airport": daemon_trials.measure_broken_airport,
    "hotel": daemon_trials.report_hotel,
    "small": search_trials.measure_small_slices,
}


def main():
    parser = build_parser(__doc__, TRIALS, default_size=300)
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY)
    options = parser.parse_args()
    return run_trials(TRIALS, options, options.data)


if __name__ == "__main__":
    sys.exit(main())

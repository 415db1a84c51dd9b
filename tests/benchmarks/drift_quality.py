"""Measures drift's false alerts, caught faults and speed. Exits with 1 if a limit is missed.

python -m tests.benchmarks.drift_quality [--size N] [--seed N] [--only TRIAL ...] [--peers DIR]

The trial `faults` needs lightgbm. DIR holds the virtual environments `nannyml` and `evidently`.
"""

import sys
from functools import partial
from pathlib import Path

from tests.benchmarks.drift import fleet, flights, library, overhead
from tests.benchmarks.trials import build_parser, run_trials
from tests.support.shared import DATA_DIRECTORY


def build_trials(peers=None):
    return {
        "healthy": flights.measure_false_alerts,
        "faults": flights.measure_faults,
        "scores": flights.measure_score_and_volume_faults,
        "versions": flights.measure_fortnightly_versions,
        "calendar": flights.measure_calendar_order,
        "fleet": fleet.measure_fleet,
        "overhead": overhead.measure_overhead,
        "library": partial(library.measure_library_speed, peers=peers),
    }


def main():
    parser = build_parser(__doc__, build_trials(), default_size=10)
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY)
    parser.add_argument("--peers", type=Path)
    options = parser.parse_args()
    return run_trials(build_trials(options.peers), options, options.data)


if __name__ == "__main__":
    sys.exit(main())

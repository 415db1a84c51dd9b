"""Measures false alerts, delays, pages and recoveries. Exits with 1 if a limit is missed.

python -m tests.benchmarks.alert_quality [--size N] [--seed N] [--only TRIAL ...]
"""

import sys
from functools import partial
from pathlib import Path

from tests.benchmarks.quality import change_trials, fleet_trials, lifecycle_trials, log_trials
from tests.benchmarks.trials import build_parser, run_trials
from tests.support.shared import DATA_DIRECTORY


def build_trials(data):
    return {
        "fleet": fleet_trials.measure_false_incidents,
        "settings": fleet_trials.measure_other_settings,
        "hidden": change_trials.measure_auc_neutral_changes,
        "recovery": lifecycle_trials.measure_recoveries,
        "flights": partial(log_trials.measure_flights, data=data),
        "sports": partial(log_trials.measure_sports, data=data),
        "speed": change_trials.measure_speed,
        "delays": fleet_trials.measure_delays,
        "lasting": lifecycle_trials.measure_lasting_drops,
        "hotel": partial(lifecycle_trials.measure_hotel, data=data),
        "steps": lifecycle_trials.measure_steps,
        "incidents": lifecycle_trials.measure_second_problems,
    }


def main():
    parser = build_parser(__doc__, build_trials(None), default_size=10)
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY)
    options = parser.parse_args()
    return run_trials(build_trials(options.data), options)


if __name__ == "__main__":
    sys.exit(main())

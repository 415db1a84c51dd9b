"""Runs a benchmark's trials, each of which yields measurements with optional upper limits."""

import argparse
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    at_most: float | None = None

    @property
    def is_missed(self):
        return self.at_most is not None and not self.value <= self.at_most

    def __str__(self):
        line = f"{self.value:9.2f}  {self.name}"
        if self.at_most is None:
            return line
        return f"{line}  [at most {self.at_most:g}: {'MISSED' if self.is_missed else 'met'}]"


def build_parser(description, trial_names, default_size):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=default_size, help="scales the repetitions")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=trial_names, metavar="TRIAL")
    return parser


def run_trials(trials, options, *arguments):
    """Print each selected `trial(rng, size, *arguments)`. Return 1 if a limit is missed, else 0."""
    is_missed = False
    for index, (name, trial) in enumerate(trials.items()):
        if options.only and name not in options.only:
            continue
        print(name)
        rng = np.random.default_rng([options.seed, index])
        try:
            for measurement in trial(rng, options.size, *arguments):
                print(measurement, flush=True)
                is_missed |= measurement.is_missed
        except (FileNotFoundError, ModuleNotFoundError) as error:
            print(f"  not measured: {error}")
    return int(is_missed)

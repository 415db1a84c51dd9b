"""Times functions and processes, and prints each measurement beside its target."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from statistics import median

# A child's peak RSS starts at its parent's RSS, so a minimal process launches it.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
cpu_seconds = usage.ru_utime + usage.ru_stime
print(f"\\n{time.perf_counter() - started} {usage.ru_maxrss * 1024} {cpu_seconds}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output: str
    cpu_seconds: float

    @property
    def json(self):
        return json.loads(self.output)

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:,.0f} MB"


def run_module(module, *arguments):
    """Run `python -m module`, and return its duration, peak memory and output."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER]
    command = [*launcher, sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    output, _, usage_line = process.stdout.rstrip().rpartition("\n")
    seconds, peak, cpu_seconds = usage_line.split()
    return Run(float(seconds), int(peak), output, float(cpu_seconds))


def run_rocwatch(directory, *arguments):
    return run_module("monitor", *arguments, "-c", directory / "rocwatch.yaml")


def write_settings(directory, url, first, last, table="log", source=None, **model):
    """Write settings with a baseline from `first` to `last`, and delete the store."""
    for file in directory.glob("rocwatch.db*"):
        file.unlink()
    source = {"url": url, "table": table} | (source or {})
    baseline = {"start": str(first), "end": str(last)}
    model = {"name": "m", "source": source, "baseline": baseline} | model
    (directory / "rocwatch.yaml").write_text(json.dumps({"models": [model]}))


def select_median_run(runs):
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def time_function(function, times=5):
    """Call `function` `times` times, and return the median seconds and the last result."""
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return median(seconds), result


def assert_same_aucs(aucs, expected):
    assert len(aucs) > 1
    for key, auc in aucs.items():
        assert abs(auc - expected[key]) < 1e-9, (key, auc, expected[key])


class Report:
    def __init__(self):
        self.missed = []

    def print_value(self, name, text):
        print(f"{name}: {text}", flush=True)

    def check_minimum(self, name, ratio, required, target, detail):
        self._record_check(
            name, f"{ratio:.1f}x (must {required}, aim {target}); {detail}", ratio >= required
        )

    def check_maximum(self, name, value, unit, required, target):
        self._record_check(
            name, f"{value:.2f} {unit} (must {required}, aim {target})", value <= required
        )

    def _record_check(self, name, text, met):
        self.print_value(name, text + ("" if met else "  MISSED"))
        if not met:
            self.missed.append(name)

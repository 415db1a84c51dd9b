"""Speed and memory, side by side with the peers: `make bench`, or name some of the parts.

python -m tests.benchmarks.speed [postgres] [sqlite] [memory] [files] ...
"""

import compileall
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.timing import backtest, commands, files, growth, in_memory, library, scale
from tests.benchmarks.timing.measuring import Report
from tests.support.shared import ROOT

PARTS = {
    "postgres": commands.measure_postgres,
    "sqlite": commands.measure_sqlite,
    "memory": in_memory.measure_against_scors,
    "segments": in_memory.measure_many_segments,
    "files": files.measure_all,
    "baselines": files.measure_large_baselines,
    "peaks": scale.measure_peak_memory,
    "idle": scale.measure_idle_fleet,
    "backtest": backtest.measure_against_evaluate,
    "history": scale.measure_long_history,
    "growth": growth.measure_growth,
    "library": library.measure_growth,
    "shapes": commands.measure_model_variants,
    "flights": commands.measure_flights,
}

if __name__ == "__main__":
    # An installer compiles bytecode, so the peers already have theirs.
    compileall.compile_dir(ROOT / "monitor", quiet=1)
    report = Report()
    for name in sys.argv[1:] or PARTS:
        with TemporaryDirectory(prefix="rocwatch-bench-") as directory:
            PARTS[name](Path(directory), report)
    sys.exit(f"Missed: {'; '.join(report.missed)}" if report.missed else 0)

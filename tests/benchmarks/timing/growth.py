"""Times every command and page at a typical size, and at ten times the rows, segments or days."""

import importlib.util
import json
import subprocess
import sys
from dataclasses import dataclass, replace
from datetime import datetime, time

import numpy as np
import polars as pl

from monitor.segments import compute_series_id, make_model_key
from tests.benchmarks.timing.logs import generate_log, get_past_day
from tests.benchmarks.timing.measuring import run_module, run_rocwatch, time_function
from tests.support.daemon import Daemon

_FEATURES = [f"feature{index}" for index in range(10)]
_BASELINE_DAYS, _LABEL_DELAY_DAYS = 14, 7
# Counted back from today: the second version's first day, and the first day of its AUC drop.
_RELEASE_AGE_DAYS, _DROP_AGE_DAYS = 50, 15
_MAX_GROWTH_FACTOR, _MAX_PAGE_SECONDS = 10, 0.5


@dataclass(frozen=True)
class Workload:
    day_count: int = 90
    rows_per_day: int = 5_000
    segment_count: int = 20
    uses_clickhouse: bool = False


_TYPICAL = Workload()
WORKLOADS = {
    "typical": _TYPICAL,
    "10x rows": replace(_TYPICAL, rows_per_day=50_000),
    "10x segments": replace(_TYPICAL, segment_count=200),
    "10x days": replace(_TYPICAL, day_count=900),
    "ClickHouse": replace(_TYPICAL, uses_clickhouse=True),
    "ClickHouse, 10x rows": replace(_TYPICAL, rows_per_day=50_000, uses_clickhouse=True),
}


def measure_growth(directory, report):
    """The model has ten features, two versions, late labels and an open incident."""
    typical_runs = {}
    for name, workload in WORKLOADS.items():
        if workload.uses_clickhouse and not importlib.util.find_spec("chdb"):
            report.print_value(name, "skipped, because `make warehouses` has not installed chdb")
            continue
        project_directory = directory / name.replace(" ", "").replace(",", "")
        growth_factors = []
        for command, run in iterate_command_runs(project_directory, workload):
            report.print_value(
                f"{name}, {command}",
                f"{run.cpu_seconds:.2f} s of CPU, {run.peak_bytes / 1e6:,.0f} MB",
            )
            typical_run = typical_runs.setdefault((workload.uses_clickhouse, command), run)
            growth_factors.append(run.cpu_seconds / typical_run.cpu_seconds)
            growth_factors.append(run.peak_bytes / typical_run.peak_bytes)
        if "10x" in name:
            report.check_maximum(
                f"{name}, largest growth", max(growth_factors), "x", _MAX_GROWTH_FACTOR, 5
            )
        # The pages read only the store, so the source makes no difference.
        if not workload.uses_clickhouse:
            measure_pages(project_directory, report, name)


def iterate_command_runs(directory, workload):
    """Create a project in `directory`, and yield the name and the Run of each command."""
    directory.mkdir()
    log = pl.concat(_generate_day(workload, age) for age in range(workload.day_count, 0, -1))
    source = _load_log(directory, workload, log, age_days=1)
    _write_settings(directory, source | {"delay": "1d"})
    yield "evaluate, first", run_rocwatch(directory, "evaluate")
    _load_log(directory, workload, log, age_days=0)
    _write_settings(directory, source)
    del log
    last_week = ["--from", get_past_day(14), "--to", get_past_day(8)]
    all_days = ["--from", get_past_day(workload.day_count), "--format", "csv"]
    outage_day = ["--from", get_past_day(30), "--to", get_past_day(30)]
    report_path = directory / "report.html"
    commands = {
        "evaluate, daily": ["evaluate"],
        "evaluate, idle": ["evaluate"],
        "evaluate, 7 days again": ["evaluate", *last_week],
        "check": ["check"],
        "explain": ["explain"],
        "summary": ["summary"],
        "report --period": ["report", "--period", "month", "--output", report_path],
        "backtest": ["backtest"],
    }
    if not workload.uses_clickhouse:
        commands |= {
            "report": ["report", "--output", report_path],
            "results": ["results"],
            "results, all days": ["results", *all_days],
            "drift": ["drift"],
            "drift, all days": ["drift", *all_days],
            "curve": ["curve", "--day", get_past_day(10)],
            "alerts": ["alerts", "--all"],
            "baseline": ["baseline"],
            "compare": ["compare", source["table"], "--challenger=challenger", "--segment=country"],
            "exclude add": ["exclude", "add", *outage_day, "--reason", "An outage"],
            "silence add": ["silence", "add", "--for=1d", "--segment=country=c1", "--reason=Known"],
            "export": ["export", directory / "exported"],
            "migrate": ["migrate"],
            "schema": ["schema"],
        }
    for name, arguments in commands.items():
        yield name, run_rocwatch(directory, *arguments)
    init_arguments = source["url"], source["table"], "-c", directory / "initial.yaml"
    yield "init", run_module("monitor", "init", *init_arguments)


def measure_pages(directory, report, workload_name):
    alerts = run_rocwatch(directory, "alerts", "--format", "json").json
    incident = next(alert["incident"] for alert in alerts if alert["severity"] == "critical")
    model_key = make_model_key("m", "v2")
    overall = f"/segment/{compute_series_id(model_key, {})}"
    paths = {
        "metrics": "/metrics",
        "fleet": "/",
        "model": "/model?name=m",
        "versions": "/versions?name=m",
        "alerts": "/alerts?name=m",
        "incident": f"/incident/{incident}",
        "overall": overall,
        "overall, 365 days": f"{overall}?days=365",
        "feature": f"{overall}?feature={_FEATURES[0]}",
        "segment": f"/segment/{compute_series_id(model_key, {'country': 'c1'})}",
    }
    slowest_seconds = 0
    with Daemon(directory / "rocwatch.yaml") as daemon:
        daemon.wait_for_event("run_finished")

        def time_request(path, request_count):
            return time_function(lambda: daemon.get(path).raise_for_status(), request_count)[0]

        for name, path in paths.items():
            seconds = {"first": time_request(path, 1), "repeated": time_request(path, 3)}
            if name != "metrics":
                seconds["JSON"] = time_request(f"{path}{'&' if '?' in path else '?'}format=json", 3)
            slowest_seconds = max(slowest_seconds, *seconds.values())
            text = ", ".join(f"{label} {value:.3f} s" for label, value in seconds.items())
            report.print_value(f"{workload_name}, {name} page", text)
        daemon.lines.clear()
    name = f"{workload_name}, slowest page"
    report.check_maximum(name, slowest_seconds, "s", _MAX_PAGE_SECONDS, 0.2)


def _generate_day(workload, age_days):
    """During the drop, the rows with `feature0` above 0.5 have random scores."""
    row_count, random = workload.rows_per_day, np.random.default_rng([age_days, 1])
    frame = generate_log(get_past_day(age_days), row_count, 0.2, workload.segment_count, 0.5)
    features = {name: random.normal(size=row_count) for name in _FEATURES[:7]}
    categories = pl.Series([f"value{index}" for index in range(8)])
    features |= {
        name: categories.gather(random.integers(0, 8, row_count)) for name in _FEATURES[7:]
    }
    is_broken = (pl.col(_FEATURES[0]) > 0.5) & (age_days <= _DROP_AGE_DAYS)
    lag_seconds = random.uniform(0, _LABEL_DELAY_DAYS * 86_400, row_count)
    return (
        frame.drop("device", "channel")
        .with_columns(**features)
        .with_columns(
            score=pl.when(is_broken).then(pl.col("score").shuffle(age_days)).otherwise("score"),
            challenger=pl.col("score") + random.normal(0, 0.1, row_count),
            model_version=pl.lit("v2" if age_days <= _RELEASE_AGE_DAYS else "v1"),
            label_time=pl.col("ts") + pl.duration(seconds=pl.lit(lag_seconds.astype(np.int64))),
        )
    )


def _load_log(directory, workload, log, age_days):
    """Load `log` as it was `age_days` ago, and return the model's `source` settings."""
    midnight = datetime.combine(get_past_day(age_days), time())
    log = log.filter(pl.col("ts") < midnight).with_columns(
        pl.when(pl.col("label_time") < midnight).then(pl.col("label", "label_time"))
    )
    path = directory / "log.parquet"
    log.write_parquet(path, row_group_size=100_000)
    if not workload.uses_clickhouse:
        return {"url": "duckdb://", "table": str(path)}
    data_directory = directory / "clickhouse"
    statement = (
        "CREATE OR REPLACE TABLE default.log ENGINE = MergeTree ORDER BY ts "
        f"SETTINGS allow_nullable_key = 1 AS SELECT * FROM file('{path}')"
    )
    # chdb locks its data directory until the process exits.
    script = "import chdb, sys; chdb.query(sys.argv[1], path=sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, statement, data_directory], check=True)
    return {"url": f"clickhouse:///default?interface=chdb&path={data_directory}", "table": "log"}


def _write_settings(directory, source):
    model = {
        "name": "m",
        "source": source,
        "columns": {"version": "model_version", "label_time": "label_time"},
        "labels": {"delay": f"{_LABEL_DELAY_DAYS}d"},
        "segments": ["country"],
        "features": _FEATURES,
        "threshold": 0.3,
    }
    (directory / "rocwatch.yaml").write_text(json.dumps({"models": [model]}))

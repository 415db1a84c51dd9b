"""Runs `init` and `check` on a Parquet file in the working directory."""

import re
from pathlib import Path

import yaml

from monitor.config.loader import load_settings
from tests.support.project import run_cli

DUCKDB = "duckdb:///:memory:"
BASELINE = {"start": "2026-01-01", "end": "2026-01-28"}


def run_init(rows, *flags):
    rows.write_parquet("log.pq")
    return run_cli("init", DUCKDB, "log.pq", *flags)


def load_model(result):
    assert result.status == 0, result.err
    return load_settings(Path("rocwatch.yaml")).models[0]


def run_check(rows, *flags, notify=(), **settings):
    rows.write_parquet("log.pq")
    model = {"name": "m", "source": {"url": DUCKDB, "table": "log.pq"}, "baseline": BASELINE}
    text = yaml.safe_dump({"models": [model | settings], "notify": list(notify)})
    Path("rocwatch.yaml").write_text(text)
    return run_cli("check", *flags)


def list_warnings(result):
    """The logs end in the past, so the warning of a stale source is left out."""
    assert result.status == 0, result.err
    return re.findall(r"^Warning: (?!The last row)(.*)", result.out, re.MULTILINE)

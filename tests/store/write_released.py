"""Writes the fixtures of `test_released.py` for the current schema, once per release.

python -m tests.store.write_released
"""

import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from monitor.store.migrate import HEAD
from tests.store.test_released import DAY_ZERO, FIXTURE_DIRECTORY, LAST_DAY, LISTINGS, read_listing
from tests.support.project import Project
from tests.support.receiver import Receiver
from tests.support.servers import Postgres
from tests.support.slice_logs import FEATURES, assign_scores, generate_log

INDEX = (pl.col("ts").str.head(10).str.to_date() - DAY_ZERO).dt.total_days()


def generate_rows():
    """The second version ranks one country at chance, and gets a feature in another unit."""
    is_second = INDEX >= 6
    rows = generate_log(range(-14, LAST_DAY + 3), row_count=300)
    rows = assign_scores(rows, is_second & (pl.col("country") == "BR"), signal=3.0)
    return rows.drop("noise").with_columns(
        pl.col("score").round(2),
        pl.col("amount").round(0),
        pl.col("age") * (1 + 11 * is_second),
        version=pl.when(is_second).then(pl.lit("v2")).otherwise(pl.lit("v1")),
    )


def dump_store(project):
    if file := project.settings.store.file:
        with closing(sqlite3.connect(file)) as connection:
            return "\n".join(connection.iterdump())
    command = ["pg_dump", "--inserts", "--no-owner", project.service["store"]]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    session_prefixes = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "\n".join(line for line in lines if not line.startswith(session_prefixes))


def write_fixture(project, receiver):
    project.day_zero, rows = DAY_ZERO, generate_rows()
    project.source.execute("DROP TABLE log")
    project.source.load("log", rows)
    project.update_settings(
        {"notify": [{"name": "hook", "webhook": receiver.url}]},
        source={"url": "sqlite:///log.db", "table": "log"},
        baseline=project.get_range(-14, -1),
        columns={"version": "version"},
        labels={"delay": "2d", "revisit": "2d"},
        features=FEATURES,
        threshold=0.5,
    )
    project.run_after_day(7)
    project.deliver_messages(7)
    project.delete_days(range(-14, 0))
    project.run_after_day(LAST_DAY)
    future_day, incident = project.get_day(100), project.list_alerts("auc")[0].incident
    for command in (
        "silence add --segment country=US --for 36500d --reason test",
        f"exclude add --model fraud --from {future_day} --to {future_day} --reason test",
        f"alerts ack {incident} --note test",
    ):
        result = project.run_cli(*command.split())
        assert result.status == 0, result.err
    release = {
        "sql": dump_store(project).replace(str(project.config), "rocwatch.yaml"),
        "listings": [read_listing(project, *arguments) for arguments in LISTINGS],
        "messages": project.list_messages(),
        "model": project.model,
        "rows": rows.filter(INDEX >= 0).to_dicts(),
    }
    for day in (LAST_DAY + 1, LAST_DAY + 2):
        project.run_after_day(day)
    release["next_day"] = read_listing(project, "results", "--from", project.get_day(LAST_DAY + 1))
    path = FIXTURE_DIRECTORY / f"{HEAD}-{project.settings.store.backend}.json.gz"
    path.write_bytes(gzip.compress(json.dumps(release).encode(), mtime=0))


if __name__ == "__main__":
    with Postgres() as server:
        for url in ("sqlite:///store.db", server.create_database()):
            with TemporaryDirectory() as directory, Receiver() as receiver:
                write_fixture(Project(Path(directory), url), receiver)

"""The checks that an upgrade starts send nothing about the months that an old store has seen.

`released/0002-history-sqlite.sql.gz` was written by the release with schema 0002, from
`generate_history` up to LAST_DAY. Its baseline had been moved to a worse one, and its alerts about
an AUC drop had been resolved and delivered.
"""

import gzip
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from tests.support.project import Project
from tests.support.slice_logs import FEATURES, LARGE_ON_IOS, assign_scores, generate_log

DAY_ZERO, LAST_DAY = date(2026, 3, 1), 89
INDEX = (pl.col("ts").str.head(10).str.to_date() - DAY_ZERO).dt.total_days()


def generate_history():
    """Volume, scores, a feature and the AUC each shift for a while, and all is over by day 84."""
    row_counts = dict.fromkeys(range(-28, LAST_DAY + 4), 400)
    row_counts |= dict.fromkeys([*range(20, 25), 76, 77], 60) | dict.fromkeys(range(64, 68), 1500)
    rows = pl.concat(generate_log([day], row_count=count) for day, count in row_counts.items())
    is_broken = INDEX.is_between(50, 55) | (INDEX.is_between(66, 74) & LARGE_ON_IOS)
    rows = assign_scores(rows, is_broken, signal=pl.when(INDEX < -14).then(2.5).otherwise(1.5))
    return rows.drop("noise").with_columns(
        pl.col("score") + 2 * (INDEX.is_between(35, 40) | INDEX.is_between(79, 83)),
        pl.col("age") + 40 * (INDEX.is_between(45, 48) | INDEX.is_between(78, 82)),
        version=pl.when(INDEX < 70).then(pl.lit("v1")).otherwise(pl.lit("v2")),
    )


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.day_zero = DAY_ZERO
    channels = [
        {"name": "hook", "webhook": "http://127.0.0.1/unused"},
        {"name": "chat", "apprise": "json://127.0.0.1/unused"},
    ]
    project.update_settings({"notify": channels}, baseline=project.get_range(-14, -1))
    project.source.execute("DROP TABLE log")
    project.source.load("log", generate_history())
    dump = Path(__file__).parent / "released/0002-history-sqlite.sql.gz"
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript(gzip.decompress(dump.read_bytes()).decode())
    return project


def list_alert_ids(project):
    return {alert.id for alert in project.list_alerts()}


def test_the_new_checks_and_added_features_raise_no_alert_about_old_days(project):
    assert project.run_cli("migrate").status == 0
    alert_ids, results = list_alert_ids(project), project.list_results(0, LAST_DAY)
    assert len(alert_ids) == 13 and len(results) == 4 * (LAST_DAY + 1)
    assert project.run_after_day(LAST_DAY + 1) == []
    project.update_settings(features=FEATURES, labels={"delay": "3d"})
    assert project.run_after_day(LAST_DAY + 2) == []
    assert list_alert_ids(project) == alert_ids
    assert [row["auc"] for row in project.list_results(0, LAST_DAY)] == [r["auc"] for r in results]
    drift = project.run_cli("drift", "--from", project.get_day(80), "--format", "json").json
    assert {row["kind"] for row in drift} == {"volume", "score_drift", "feature_drift"}


def test_adding_a_version_column_sends_nothing_about_old_days(project):
    project.update_settings(columns={"version": "version"})
    assert project.run_after_day(LAST_DAY + 1) == []
    assert {alert.model_version for alert in project.list_alerts("auc")} == {None, "v1", "v2"}

"""A store written by an earlier release migrates without loss, and monitoring continues from it.

`released/<revision>-<dialect>.json.gz` was written by the release with that schema revision. Its
store has open critical alerts, a silence and a pending message. From 0011 on it is written by
`write_released.py`, and has versions, drift, label histograms and slices too. Its keys are:

- `sql`: a dump of the store after the run that follows LAST_DAY.
- `listings`: the output of each of LISTINGS at that time.
- `messages`: the outbox's payloads. Only the last is pending.
- `model`, `rows`: the model's settings, and the source's rows without those of the baseline.
- `next_day`: the results that the release gave for the next two days.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import polars as pl
import psycopg
import pytest
import sqlalchemy as sa

from tests.support.project import Project
from tests.support.receiver import Receiver

FIXTURE_DIRECTORY = Path(__file__).parent / "released"
DAY_ZERO, LAST_DAY = date(2026, 3, 1), 12
LISTINGS = (
    ["results", "--from", "2000-01-01"],
    ["alerts", "--all"],
    ["baseline", "--all"],
    ["silence"],
    ["curve", "--day", "2026-03-03"],
    # Since 0011.
    ["drift", "--from", "2026-03-12"],
)


@pytest.fixture(params=["0002", "0011"])
def release(request, store_url):
    path = FIXTURE_DIRECTORY / f"{request.param}-{store_url.partition(':')[0]}.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def project(tmp_path, store_url, release, receiver):
    """The release's settings, source and store, before the migration."""
    project = Project(tmp_path, store_url)
    project.day_zero = DAY_ZERO
    project.update_settings(
        {"notify": [{"name": "hook", "webhook": receiver.url}]}, **release["model"]
    )
    project.source.execute("DROP TABLE log")
    project.source.load("log", pl.DataFrame(release["rows"]))
    if store_url.startswith("sqlite"):
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
            connection.executescript(release["sql"])
    else:
        with psycopg.connect(store_url) as connection:
            connection.execute(release["sql"])
    return project


def migrate_project(project):
    result = project.run_cli("migrate")
    assert result.status == 0, result.err


def read_listing(project, *arguments):
    return project.run_cli(*arguments, "--format", "json").json


def read_views(connection):
    """Return the rows of each view in a fixed order. A SQLite store has no views."""
    return {
        name: sorted(connection.exec_driver_sql(f"SELECT * FROM {name}").mappings(), key=str)
        for name in sa.inspect(connection).get_view_names()
    }


def list_alert_states(project):
    """Return what a replay must not change. It does rewrite `reason` in the current wording."""
    return [
        (item.id, item.incident, item.severity, item.opened, item.closed, item.worsening_count)
        for item in project.list_alerts()
    ]


def assert_same_detections(results, expected_results):
    assert expected_results
    for result, expected in zip(results, expected_results, strict=True):
        for name in ("day", "segment", "status", "severity", "baseline_version"):
            assert result[name] == expected[name]
        for name in ("auc", "baseline_auc", "p_value", "p_adjusted"):
            assert result[name] == (
                expected[name] and pytest.approx(expected[name], rel=1e-9, abs=0)
            )


def assert_monitoring_continues(project, release, receiver):
    """Run the next two days, and compare their results, alerts and messages with the release's."""
    for day in (LAST_DAY + 1, LAST_DAY + 2):
        assert project.run_after_day(day) == []
        project.deliver_messages(day)
    assert receiver.payloads == release["messages"][-1:]
    results = read_listing(project, "results", "--from", project.get_day(LAST_DAY + 1))
    assert_same_detections(results, release["next_day"])
    fields = ("id", "kind", "segment", "severity", "opened", "closed", "ending")
    alerts, expected = (
        [{name: alert[name] for name in fields} for alert in listing]
        for listing in (read_listing(project, *LISTINGS[1]), release["listings"][1])
    )
    assert alerts == expected
    assert any(alert["severity"] == "critical" and not alert["closed"] for alert in alerts)


def test_the_migration_preserves_listings_messages_and_views(project, release, store_url):
    expected_views = project.read_store(read_views)
    assert store_url.startswith("sqlite") or (expected_views and all(expected_views.values()))
    migrate_project(project)
    for arguments, expected_rows in zip(LISTINGS, release["listings"], strict=False):
        assert expected_rows
        for row, expected in zip(read_listing(project, *arguments), expected_rows, strict=True):
            # A later release may add fields.
            assert {name: row[name] for name in expected} == expected
    assert project.list_messages() == release["messages"]
    views = project.read_store(read_views)
    for name, expected_rows in expected_views.items():
        # A later release may add views and columns.
        rows = [{column: row[column] for column in expected_rows[0]} for row in views[name]]
        assert sorted(rows, key=str) == sorted(map(dict, expected_rows), key=str)


def test_monitoring_continues_with_the_same_results_and_alerts(project, release, receiver):
    migrate_project(project)
    assert_monitoring_continues(project, release, receiver)


@pytest.mark.parametrize("release", ["0002"], indirect=True)
def test_a_replay_from_a_migrated_checkpoint_changes_nothing(project, release, receiver):
    migrate_project(project)
    expected_alerts = list_alert_states(project)
    # The checkpoint before day 10 has history reset dates.
    project.recompute_days(10, 10)
    assert_same_detections(read_listing(project, *LISTINGS[0]), release["listings"][0])
    assert list_alert_states(project) == expected_alerts
    assert_monitoring_continues(project, release, receiver)


@pytest.mark.parametrize("release", ["0002"], indirect=True)
def test_a_replay_across_a_recovery_repeats_no_alert(project, release):
    migrate_project(project)
    open_ids = {(alert.id, alert.incident) for alert in project.list_alerts() if not alert.closed}
    project.recompute_days(3, 3)
    # The CUSUM test finds the recovery on day 6, and the release did later. The windows of the
    # following days start after it.
    results, expected = (
        [result for result in listing if result["day"] < str(project.get_day(6))]
        for listing in (read_listing(project, *LISTINGS[0]), release["listings"][0])
    )
    assert_same_detections(results, expected)
    assert project.run_after_day(LAST_DAY + 1) == []
    assert open_ids == {(a.id, a.incident) for a in project.list_alerts() if not a.closed}

"""Edits and renames that keep a baseline, replace it, or are refused."""

import json

import pytest

from monitor import spooling
from monitor.errors import BaselineError
from monitor.pipeline import memory_limit

QUERY = "SELECT ts, country, score, label FROM log"


def set_query(project, query):
    project.update_settings(source={"url": project.source.url, "query": query})


@pytest.fixture
def alerting(project):
    """A project whose critical alert is open after day 3."""
    set_query(project, QUERY)
    project.append_baseline()
    project.append_days(range(5), auc=0.6)
    project.run_after_day(3)
    return project


@pytest.mark.parametrize("purged_days", [[], range(-14, -3), range(-14, 1)])
def test_an_edit_that_keeps_the_rows_keeps_the_baseline_and_the_alerts(alerting, purged_days):
    alerting.delete_days(purged_days)
    alert_ids = [alert.id for alert in alerting.list_alerts() if alert.is_from_engine]
    set_query(alerting, "select ts,country , score, label -- it's all\n/* x */ from log")
    assert alerting.run_after_day(3) == []
    set_query(alerting, f"{QUERY} WHERE score >= 0")
    assert alerting.run_after_day(4) == []
    assert alerting.get_alert_history("score_drift")[0][2] is None
    set_query(alerting, "SELECT *, 'web' AS device FROM log WHERE score >= 0")
    alerting.update_settings(segments=["country", "device"])
    # The new segment may raise an alert of its own.
    alerting.run_after_day(4)
    alerting.update_settings(
        source={"url": alerting.source.url, "table": "log"}, segments=["country"]
    )
    alerting.run_after_day(4)
    assert alerting.get_result(4)["baseline_version"] == 1
    # Another dimension needs a new reference for drift.
    alerts = [alert for alert in alerting.list_alerts() if alert.is_from_engine]
    assert [alert.id for alert in alerts if not alert.closed] == alert_ids


@pytest.mark.parametrize(
    "query", [f"{QUERY} WHERE rowid % 50 > 0", QUERY.replace("score", "score / 2 AS score")]
)
def test_an_edit_that_changes_the_rows_makes_a_new_version(alerting, query):
    set_query(alerting, query)
    alerting.run_after_day(4)
    assert alerting.get_result(4)["baseline_version"] == 2


@pytest.mark.parametrize(("id_sql", "version"), [("rowid", 1), ("rowid - (rowid % 10 = 0)", 2)])
def test_an_id_column_makes_a_new_version_only_if_ids_repeat(alerting, id_sql, version):
    set_query(alerting, f"SELECT *, {id_sql} AS id FROM log")
    alerting.update_settings(columns={"id": "id"}, labels={"pending_values": ["unused"]})
    alerting.run_after_day(4)
    assert alerting.get_result(4)["baseline_version"] == version


def test_an_edit_that_selects_better_rows_retires_the_alerts(alerting):
    alerting.delete_days(range(5))
    alerting.append_days(range(10))
    set_query(alerting, f"{QUERY} WHERE score IS NOT NULL")
    alerting.recompute_days(0, 9)
    assert {alert.close_reason for alert in alerting.list_alerts()} == {"retired"}


def test_an_edit_that_changes_the_remaining_rows_is_refused_after_a_purge(alerting):
    alerting.delete_days(range(-14, 0))
    set_query(alerting, f"{QUERY} WHERE rowid % 50 > 0")
    with pytest.raises(BaselineError, match="has no rows"):
        alerting.run_after_day(4)


def test_a_model_renamed_after_a_purge_is_refused_until_it_is_accepted(alerting):
    alerting.delete_days(range(-14, -1))
    alerting.update_settings(name="renamed")
    with pytest.raises(BaselineError, match=r"has 400 rows .* model fraud had 5,600.*purged"):
        alerting.run_after_day(4)
    assert alerting.run_cli("baseline", "--accept", "--format", "json").json[0]["n_pos"] == 120


def test_a_range_may_start_before_the_log_of_a_second_model(alerting):
    alerting.source.execute(
        f"CREATE TABLE young AS SELECT * FROM log WHERE ts >= '{alerting.get_day(-3)}'"
    )
    source = {"url": alerting.source.url, "table": "young"}
    alerting.others = [alerting.model | {"name": "young", "source": source}]
    alerting.update_settings()
    alerting.run_after_day(4)
    rows = alerting.run_cli("baseline", "--model", "young", "--format", "json").json
    assert rows[0]["n_pos"] == 360


def test_a_baseline_beyond_the_available_memory_raises_a_source_alert(project, monkeypatch):
    project.append_baseline()
    monkeypatch.setattr(memory_limit, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory_limit, "measure_free_memory", lambda: 1000)
    with pytest.raises(BaselineError, match=r"MB are available.*round_scores"):
        project.run_after_day(0)
    assert project.get_alert_history("source") == [("critical", 1, None, None)]


def test_two_settings_files_on_one_store_leave_each_others_models_alone(alerting):
    first_config, alerts = alerting.config, alerting.list_alerts()
    alerting.config = alerting.directory / "other.yaml"
    alerting.config.write_text(
        json.dumps({"models": [alerting.model | {"name": "other"}]} | alerting.service)
    )
    alerting.run_after_day(3)
    for config in (first_config, alerting.config):
        alerting.config = config
        assert alerting.run_after_day(3) == []
    assert len([alert for alert in alerting.list_alerts() if not alert.closed]) == 2 * len(alerts)


def test_a_baseline_beyond_the_free_disk_space_is_refused(project, monkeypatch):
    project.append_baseline()
    for name in ("_MIN_CHECKED_BYTES", "MAX_IN_MEMORY_BYTES"):
        monkeypatch.setattr(memory_limit, name, 0)
    monkeypatch.setattr(memory_limit, "measure_spool_space", lambda: 1000)
    with pytest.raises(BaselineError, match=r"MB of temporary files.*TMPDIR"):
        project.run_after_day(0)


def test_a_temporary_file_that_cannot_be_written_raises_a_source_alert(project, monkeypatch):
    project.append_baseline()
    monkeypatch.setattr(spooling, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spooling, "_get_directory", lambda: project.directory / "absent")
    with pytest.raises(BaselineError, match=r"temporary file: No such file.*TMPDIR"):
        project.run_after_day(0)
    assert project.get_alert_history("source") == [("critical", 1, None, None)]

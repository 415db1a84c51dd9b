"""Models with `columns.version`: retrains, canaries and rollbacks, with no edit to the settings."""

import polars as pl
import pytest

from monitor.detection.types import PERFORMANCE_KINDS
from tests.support.versions import set_version


@pytest.fixture
def project(project):
    project.source.execute("ALTER TABLE log ADD version TEXT")
    del project.model["baseline"]
    project.update_settings(columns={"version": "version"}, segments=[])
    return project


def serve_version(project, version, days, scale=1, **options):
    change = set_version(version, pl.col("score") * scale)
    project.append_days(days, change, **{"rows": 1000, "seed": scale} | options)


def list_results(project, *arguments):
    days = "--from", project.get_day(0), "--to", project.get_day(199)
    rows = project.run_cli("results", *days, "--format", "json", *arguments).json
    return [row | {"day": project.get_day_index(row["day"])} for row in rows if not row["segment"]]


def list_critical_drops(project):
    return [
        (alert.model_version, project.get_day_index(alert.critical_since), alert.close_reason)
        for alert in project.list_alerts("auc")
        if alert.severity == "critical"
    ]


def list_baselines(project):
    rows = project.list_baselines()
    return [(row["model_version"], row["state"], row["inherited_from"]) for row in rows]


def test_healthy_versions_on_other_scales_are_tested_from_their_first_day(project):
    serve_version(project, "v1", range(15))
    serve_version(project, "v1", range(15, 18), rows=700)
    serve_version(project, "v2", range(15, 18), scale=100, rows=300)
    serve_version(project, "v2", range(18, 32), scale=100)
    for day in (5, 16, 22, 31):
        assert project.run_after_day(day) == []
    results = list_results(project, "--model-version", "v2")
    assert [(row["day"], row["status"]) for row in results] == [
        (d, "tested") for d in range(15, 32)
    ]
    assert [row["baseline_version"] for row in results] == [1] * 14 + [2] * 3
    shared_day = [row for row in list_results(project) if row["day"] == 16]
    assert [row["auc"] for row in shared_day] == pytest.approx([0.9, 0.9], abs=0.005)
    assert "model_version" in project.run_cli("results").out
    curve = project.run_cli("curve", "--day", project.get_day(30), "--format", "json").json
    assert curve[1]["threshold"] > 50


def test_a_bad_canary_pages_and_is_retired_once_it_stops(project):
    serve_version(project, "v1", range(25))
    serve_version(project, "v2", [18, 19], auc=0.65, rows=100)
    project.run_after_day(17)
    (message,) = project.run_after_day(18)
    assert "AUC drop overall, version v2" in message["text"]
    assert {alert["model_version"] for alert in message["alerts"]} == {"v2"}
    project.run_after_day(24)
    assert list_critical_drops(project) == [("v2", 18, "retired")]
    assert all(alert.closed for alert in project.list_alerts())


def test_the_incumbent_shows_a_worse_canary_before_any_baseline_and_through_noisy_days(project):
    for day, auc in enumerate([0.9, 0.8, 0.95, 0.85]):
        serve_version(project, "v1", [day], auc=auc, rows=6000)
        serve_version(project, "v2", [day], auc=auc - 0.06, rows=2000)
        serve_version(project, "v3", [day], auc=auc, rows=1000)
    project.run_after_day(3)
    assert [version for version, *_ in list_critical_drops(project)] == ["v2"]
    assert (
        "below that of the version that serves beside it"
        in project.list_alerts("auc")[0].details.reason
    )


@pytest.mark.parametrize(("auc", "expected"), [(0.75, set()), (0.55, {"v2"})])
def test_a_canary_in_one_hard_country_is_compared_within_it(project, auc, expected):
    project.update_settings(segments=["country"])
    serve_version(project, "v1", range(20), country="DE", auc=0.95, rows=2000)
    serve_version(project, "v1", range(20), country="BR", auc=0.75)
    serve_version(project, "v2", range(16, 20), country="BR", auc=auc, scale=3)
    project.run_after_day(19)
    alerts = [alert for alert in project.list_alerts() if alert.kind in PERFORMANCE_KINDS]
    assert {alert.model_version for alert in alerts} == expected


@pytest.mark.parametrize("run_days", [[39], [13, 16, 27, 28, 33, 39]])
def test_a_worse_version_is_no_reference_until_it_is_accepted(project, run_days):
    serve_version(project, "v1", range(14), auc=0.93)
    serve_version(project, "v2", range(14, 35), auc=0.885)
    serve_version(project, "v3", range(35, 55), auc=0.885)
    for day in run_days:
        project.run_after_day(day)
    assert [(name, reason) for name, _, reason in list_critical_drops(project)] == [
        ("v2", "retired"),
        ("v3", None),
    ]
    project.run_after_day(50)
    assert [(name, state == "held", source) for name, state, source in list_baselines(project)] == [
        ("v3", False, "v1"),
        ("v3", True, None),
    ]
    assert project.run_cli("baseline", "--accept").status == 0
    project.run_after_day(54)
    assert all(alert.closed for alert in project.list_alerts() if alert.kind in PERFORMANCE_KINDS)
    assert list_results(project)[-1]["baseline_auc"] == pytest.approx(0.885, abs=0.005)


def test_a_baseline_ends_when_its_successor_takes_over(project):
    for index, auc in enumerate([0.85, 0.95, 0.85]):
        serve_version(project, f"v{index}", range(7 * index, 7 * index + 7), auc=auc)
    assert project.run_after_day(7) == []
    assert list_results(project)[-1]["status"] == "tested"
    project.run_after_day(14)
    assert list_critical_drops(project) == [("v2", 14, None)]


def test_a_rollback_resumes_the_history_of_its_version(project):
    serve_version(project, "v1", [*range(16), *range(24, 27)])
    serve_version(project, "v2", range(16, 24), scale=5)
    for day in (15, 23, 26):
        assert project.run_after_day(day) == []
    results = list_results(project, "--model-version", "v1")[-5:]
    assert [(row["day"], row["baseline_version"]) for row in results] == [
        (day, 1) for day in (14, 15, 24, 25, 26)
    ]


def test_late_labels_are_evaluated_after_their_version_has_stopped(project):
    query = "SELECT ts, score, version, CASE WHEN is_known THEN label END AS label FROM log"
    project.update_settings(
        source={"url": project.source.url, "query": query}, labels={"delay": "30d"}
    )
    for index in range(5):
        days = range(14 * index, 14 * index + 14)
        serve_version(project, f"v{index}", days, auc=0.5 if index == 1 else 0.9, rows=400)
    project.source.execute("ALTER TABLE log ADD is_known")
    for day in range(4, 70, 13):
        project.update_days(range(-1, day - 29), "UPDATE log SET is_known = 1 WHERE")
        project.run_after_day(day)
    statuses = [row["status"] for row in list_results(project)]
    assert statuses == ["no_baseline"] * 14 + ["tested"] * 26 + ["waiting_for_labels"] * 30
    assert list_critical_drops(project) == [("v1", 14, "retired")]


def test_no_data_takes_all_versions_and_null_is_a_version(project):
    serve_version(project, None, range(16))
    serve_version(project, "v2", [16, 17, 21])
    project.run_after_day(17)
    assert {row["model_version"] for row in list_results(project)} == {"", "v2"}
    for day in range(18, 22):
        project.run_after_day(day)
    assert project.get_alert_history("no_data") == [("critical", 18, 21, "recovered")]


def test_an_exclusion_applies_to_every_version(project):
    serve_version(project, "v1", range(16))
    serve_version(project, "v2", [16], auc=0.5)
    project.run_after_day(16)
    day = project.get_day(16)
    result = project.run_cli(
        "exclude", "add", "--model", "fraud", "--from", day, "--to", day, "--reason", "Test"
    )
    assert result.status == 0, result.err
    assert list_critical_drops(project) == [("v2", 16, "retired")]


def test_a_backtest_covers_every_version(project):
    serve_version(project, "v1", range(20))
    serve_version(project, "v2", [17, 18], auc=0.6, rows=200)
    rows = project.run_cli("backtest", "--to", project.get_day(19), "--format", "json").json
    (page, *_) = (row for row in rows if row["type"] == "page")
    assert project.get_day_index(page["sent_on"]) == 18


def test_a_value_on_every_row_is_refused(project):
    serve_version(project, "v1", range(2))
    project.source.execute("UPDATE log SET version = rowid")
    result = project.run_cli("evaluate")
    assert (result.status, "20" in result.err, "columns.version" in result.err) == (1, True, True)

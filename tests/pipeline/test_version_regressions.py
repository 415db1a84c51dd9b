"""Weekly retrains with labels that take a month, so each version stops before it is tested."""

import pytest

from tests.support.versions import add_version_column, set_version

GOOD, BAD = 0.9, 0.8


def serve_weekly_versions(project, aucs, **later_days):
    """Version i serves the days from 7i to 7i + 6. `later_days` has healthy ones, by version."""
    add_version_column(project, segments=[], labels={"delay": "30d"})
    for index, auc in enumerate(aucs):
        days = range(7 * index, 7 * index + 7)
        project.append_days(days, set_version(f"v{index}"), rows=1000, auc=auc)
    for version, days in later_days.items():
        project.append_days(days, set_version(version), rows=1000)
    project.source.execute("ALTER TABLE log ADD is_known")
    query = "SELECT ts, score, version, CASE WHEN is_known THEN label END AS label FROM log"
    project.update_settings(source={"url": project.source.url, "query": query})


def run_with_late_labels(project, day):
    project.update_days(range(-1, day - 29), "UPDATE log SET is_known = 1 WHERE")
    return [alert for message in project.run_after_day(day) for alert in message["alerts"]]


@pytest.fixture
def warned_project(project):
    serve_weekly_versions(project, [GOOD, BAD, BAD, BAD, *[GOOD] * 7])
    assert run_with_late_labels(project, 43) == []
    (alert,) = run_with_late_labels(project, 48)
    assert (alert["kind"], alert["severity"]) == ("worse_baseline", "warning")
    assert "2 versions in a row, from v1 to v2" in alert["reason"]
    return project


def test_a_lasting_drop_warns_once_and_expires_with_a_healthy_version(warned_project):
    assert run_with_late_labels(warned_project, 60) == []
    (alert,) = warned_project.list_alerts("worse_baseline")
    assert "3 versions in a row" in alert.details.reason
    run_with_late_labels(warned_project, 64)
    assert warned_project.get_alert_history("worse_baseline") == [("warning", 48, 64, "expired")]


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_closed_warning_stays_closed_while_the_drop_lasts(warned_project, is_accepted):
    (alert,) = warned_project.list_alerts("worse_baseline")
    arguments = ("baseline", "--accept") if is_accepted else ("alerts", "close", alert.id)
    assert warned_project.run_cli(*arguments).status == 0
    run_with_late_labels(warned_project, 57)
    (alert,) = warned_project.list_alerts("worse_baseline")
    assert alert.close_reason == "closed"


def test_single_worse_versions_send_nothing(project):
    serve_weekly_versions(project, [GOOD, BAD, GOOD, BAD, *[GOOD] * 5])
    assert run_with_late_labels(project, 43) == run_with_late_labels(project, 57) == []
    assert {alert.model_version for alert in project.list_alerts("auc")} == {"v1", "v3"}


def test_a_rollback_to_a_tested_version_sends_nothing(project):
    serve_weekly_versions(project, [GOOD, BAD, BAD], v0=range(21, 55))
    assert run_with_late_labels(project, 54) == []
    assert {alert.model_version for alert in project.list_alerts("auc")} == {"v1", "v2"}


def test_a_retrain_after_a_healthy_version_sends_nothing(project):
    serve_weekly_versions(project, [GOOD, BAD, BAD], v3=range(21, 60), v4=range(60, 66))
    run_with_late_labels(project, 65)
    assert project.list_alerts("worse_baseline") == []
    assert {alert.model_version for alert in project.list_alerts("auc")} == {"v1", "v2"}


def test_excluding_the_days_of_a_worse_version_ends_the_warning(warned_project):
    days = "--from", warned_project.get_day(7), "--to", warned_project.get_day(13)
    assert warned_project.run_cli("exclude", "add", *days, "--reason", "Bad labels.").status == 0
    run_with_late_labels(warned_project, 49)
    (alert,) = warned_project.list_alerts("worse_baseline")
    assert alert.close_reason == "expired"

"""Excluded days stay out of baselines and alerts, and keep their results."""

import pytest


def exclude_days(project, first, last, reason="bad load"):
    return project.run_cli(
        "exclude", "add", "--model", "fraud", "--reason", reason,
        "--from", project.get_day(first), "--to", project.get_day(last),
    )  # fmt: skip


def list_open_ids(project):
    return {alert.id for alert in project.list_alerts() if not alert.closed}


def test_an_alert_on_excluded_days_retires_and_returns_with_them(project):
    project.disable_drift()
    project.append_baseline()
    project.append_days([0, 3])
    project.append_days([1, 2], auc=0.6)
    project.run_after_day(3)
    auc, incident = project.get_result(1)["auc"], project.list_alerts("auc")[0].incident
    assert project.run_cli("alerts", "ack", incident, "--note", "known").status == 0
    exclusion_id = exclude_days(project, 1, 2, "it's <b>bad</b>").out.strip()
    (row,) = project.run_cli("exclude", "list", "--format", "json").json
    assert (row["id"], row["from"], row["reason"]) == (
        exclusion_id, str(project.get_day(1)), "it's <b>bad</b>",
    )  # fmt: skip
    assert {alert.close_reason for alert in project.list_alerts()} == {"retired"}
    assert (project.get_result(1)["auc"], project.get_result(1)["severity"]) == (auc, "none")
    assert {alert["ending"] for alert in project.run_after_day(3)[0]["alerts"]} == {"retired"}
    backtest = project.run_cli("backtest", "--to", project.get_day(3), "--format", "json")
    assert backtest.json == []

    assert project.run_cli("exclude", "remove", exclusion_id).status == 0
    assert project.get_alert_history().count(("critical", 1, None, None)) == 1
    assert project.get_result(1)["severity"] == "critical"
    (reopened,) = (alert for alert in project.list_alerts("auc") if not alert.closed)
    assert reopened.acknowledged and [comment.text for comment in reopened.comments] == ["known"]


def test_future_days_can_be_excluded(project):
    project.append_baseline()
    project.append_days([0, 3])
    project.run_after_day(0)
    exclude_days(project, 1, 2)
    project.append_days([1], auc=0.5)
    assert project.run_after_day(3) == []
    assert project.list_alerts() == []


@pytest.mark.parametrize("is_purged", [False, True])
def test_the_baseline_is_updated_under_the_same_version(project, is_purged):
    project.append_days(range(-14, -4))
    project.append_days(range(-4, 0), auc=0.8)
    project.append_days([0, 1], auc=0.5)
    project.run_after_day(1)
    project.recompute_days(0, 1)
    before, open_ids = project.list_baselines()[0], list_open_ids(project)
    if is_purged:
        project.delete_days(range(-14, -6))
    exclusion_id = exclude_days(project, -4, -1).out.strip()
    after = project.list_baselines()[0]
    assert (after["version"], after["n_pos"]) == (1, 1200)
    assert after["auc"] == pytest.approx(0.9, abs=0.003)
    assert project.get_result(1)["baseline_auc"] == after["auc"]
    assert open_ids and list_open_ids(project) == open_ids
    assert project.run_after_day(1) == []
    project.run_cli("exclude", "remove", exclusion_id)
    assert project.list_baselines()[0]["auc"] == pytest.approx(before["auc"], abs=1e-12)
    assert list_open_ids(project) == open_ids


def test_days_excluded_before_the_first_run_are_not_in_the_baseline(project):
    project.append_days(range(-14, -2))
    project.append_days([-2, -1], auc=0.5)
    project.append_days([0])
    assert exclude_days(project, -2, -1).status == 0
    project.run_after_day(0)
    assert project.list_baselines()[0]["auc"] == pytest.approx(0.9, abs=0.003)


@pytest.mark.parametrize(
    ("first", "last", "reason", "cause"),
    [(2, 1, "x", "--to"), (1, 2, " ", "--reason"), (-20, 0, "x", "every labelled day")],
)
def test_an_invalid_exclusion_is_refused(project, first, last, reason, cause):
    result = exclude_days(project, first, last, reason)
    assert result.status == 2 and cause in result.err
    assert project.run_cli("exclude", "--format", "json").json == []
    assert project.run_cli("exclude", "remove", "absent").status == 2

"""Incidents, worsening and blind spots, through the pipeline and the store."""

import polars as pl
import pytest

OPEN_FROM_DAY_0 = [("critical", 0, None, None)]


def list_states(messages, kind="auc"):
    alerts = [alert for message in messages for alert in message["alerts"]]
    return [alert["state"] for alert in alerts if alert["kind"] == kind]


def remove_labels(rows):
    """Leave 7% of the rows unlabelled."""
    return rows.with_columns(label=pl.when(pl.int_range(pl.len()) % 14 > 0).then("label"))


def test_raising_min_class_count_is_no_recovery(project):
    project.append_baseline()
    project.append_days(range(12), auc=0.8)
    project.run_after_day(2)
    project.update_settings(alerts={"min_class_count": 10_000})
    messages = project.run_after_day(2) + project.run_after_day(11)
    project.recompute_days(0, 11)
    assert messages + project.run_after_day(11) == []
    assert project.get_alert_history() == OPEN_FROM_DAY_0


@pytest.mark.parametrize("inverted_day", [0, 3], ids=["replaced rows", "new day"])
def test_an_inversion_during_an_open_critical_alert_is_one_worsening(project, inverted_day):
    project.update_settings(segments=[])
    project.append_baseline(rows=2000)
    project.append_days(range(inverted_day or 1), auc=0.86 if inverted_day else 0.82, rows=2000)
    project.run_after_day(max(inverted_day - 1, 0))
    (before,) = project.list_alerts("auc")
    assert (before.severity, before.worsening_count) == ("critical", 0)
    project.delete_days([inverted_day])
    project.append_days(range(inverted_day, inverted_day + 3), auc=0.1, rows=2000)
    for day, expected_states in ((inverted_day, ["firing"]), (inverted_day + 2, [])):
        assert list_states(project.run_after_day(day)) == expected_states
        (after,) = project.list_alerts("auc")
        assert (after.id, after.incident, after.worsening_count) == (before.id, before.incident, 1)
        assert project.get_day_index(after.worsened_on) == inverted_day


def test_a_small_drop_a_collapse_and_a_dead_log_are_three_incidents(project):
    project.append_baseline("DE", rows=3000)
    project.append_baseline("LU", rows=200)
    project.append_days(range(3), rows=3000)
    project.append_days(range(4), country="LU", auc=0.55, rows=200)
    project.append_days([3], auc=0.5, rows=3000)
    for day, incident_count in ((2, 1), (3, 2), (5, 3)):
        project.run_after_day(day)
        critical = [alert for alert in project.list_alerts() if alert.severity == "critical"]
        assert len({alert.incident for alert in critical if not alert.closed}) == incident_count
    project.recompute_days(0, 5)
    assert project.run_after_day(5) == []
    incidents = {
        alert.name: alert.incident for alert in project.list_alerts() if alert.kind == "auc"
    }
    assert incidents["overall"] == incidents["country=DE"] != incidents["country=LU"]


def test_a_broken_model_behind_missing_labels_is_critical_that_day(project):
    project.append_baseline(rows=2000)
    project.append_days([0], remove_labels, auc=0.1, rows=2000)
    project.append_days([1], auc=0.1, rows=2000)
    project.run_after_day(0)
    assert project.get_alert_history() == OPEN_FROM_DAY_0
    project.delete_days([0])
    project.append_days([0], auc=0.1, rows=2000)
    assert list_states(project.run_after_day(1)) == []
    assert project.get_alert_history() == OPEN_FROM_DAY_0


def test_a_drop_that_the_missing_labels_could_explain_waits_for_them(project):
    project.append_baseline(rows=2000)
    project.append_days([0], remove_labels, auc=0.88, rows=2000)
    assert project.run_after_day(0) == []
    assert project.get_result(0)["status"] == "waiting_for_labels"


def test_late_labels_that_remove_a_drop_resolve_it_while_the_last_day_waits(project):
    project.append_baseline()
    project.append_days([0], auc=0.6)
    project.run_after_day(0)
    project.delete_days([0])
    project.append_days([0])
    project.append_days([1], remove_labels)
    project.run_after_day(1)
    assert project.get_alert_history() == [("critical", 0, 1, "recovered")]


@pytest.mark.parametrize("change", [lambda rows: rows, remove_labels], ids=["all", "93%"])
def test_a_new_segment_below_chance_is_critical_with_any_labels(project, change):
    project.append_baseline()
    project.append_days([0], rows=4000)
    project.append_days([0], change, country="BR", auc=0.3 if change is not remove_labels else 0.1)
    project.run_after_day(0)
    assert project.get_alert_history(country="BR") == OPEN_FROM_DAY_0


def test_a_floor_is_checked_while_the_baseline_is_pending_and_continues_after_it(project):
    project.disable_drift()
    floors = [{"auc": 0.85}]
    project.update_settings(
        segments=[], baseline=project.get_range(0, 3), alerts={"floors": floors}
    )
    project.append_days(range(6), auc=0.8)
    project.append_days(range(6, 9), auc=0.95)
    states = [list_states(project.run_after_day(day)) for day in (0, 2, 3, 4, 5)]
    assert states == [["firing"], [], [], [], []]
    project.recompute_days(4, 5)
    assert project.run_after_day(6) == []
    assert project.get_alert_history() == OPEN_FROM_DAY_0
    project.run_after_day(8)
    assert project.get_alert_history() == [("critical", 0, 8, "recovered")]


def test_an_alert_without_a_baseline_can_worsen(project):
    floors = [{"auc": 0.85}]
    project.update_settings(
        segments=[], baseline=project.get_range(0, 9), alerts={"floors": floors}
    )
    project.append_days([0, 1], auc=0.8)
    project.append_days([2, 3], auc=0.1)
    for day, worsening_count in ((1, 0), (2, 1), (3, 1)):
        project.run_after_day(day)
        assert [alert.worsening_count for alert in project.list_alerts("auc")] == [worsening_count]


@pytest.mark.parametrize("floors", [[], [{"auc": 0.8}]], ids=["removed", "lowered"])
def test_an_alert_retires_with_its_floor(project, floors):
    project.update_settings(segments=[], alerts={"floors": [{"auc": 0.92}]})
    project.append_baseline()
    project.append_days([0, 1])
    project.run_after_day(0)
    project.update_settings(alerts={"floors": floors})
    project.run_after_day(1)
    assert project.get_alert_history() == [("critical", 0, 1, "retired")]


def test_an_escalated_alert_reports_both_dates(project):
    project.update_settings(segments=[], partial_auc_fpr=0.001)
    project.append_baseline()
    project.append_days(range(6), auc=0.84)
    project.run_after_day(5)
    (alert,) = project.list_alerts("auc")
    assert project.get_day(0) == alert.opened < alert.critical_since <= project.get_day(5)

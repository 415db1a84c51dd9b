"""`alerts.overrides` and `alerts.disable`."""

import pytest


def append_drop(project):
    project.append_baseline("BR", "DE", rows=1000)
    for seed, country in enumerate(["BR", "DE"]):
        project.append_days(range(4), country=country, seed=seed, auc=0.82, rows=1000)


def list_critical_countries(project):
    critical = [alert for alert in project.list_alerts() if alert.severity == "critical"]
    return {alert.segment.get("country") for alert in critical if alert.kind == "auc"}


@pytest.mark.parametrize("limit", [{"min_drop": 0.1}, {"alpha": 1e-100}, {"min_class_count": 5000}])
def test_an_override_applies_to_its_segment_alone(project, limit):
    project.update_settings(alerts={"overrides": [{"segment": {"country": "BR"}, **limit}]})
    append_drop(project)
    project.run_after_day(3)
    assert list_critical_countries(project) == {None, "DE"}


def test_disabling_a_kind_retires_its_alerts_and_keeps_the_others(project):
    append_drop(project)
    project.run_after_day(2)
    assert list_critical_countries(project) == {None, "BR", "DE"}
    project.update_settings(alerts={"disable": ["auc"]})
    project.run_after_day(3)
    assert {a.close_reason for a in project.list_alerts() if a.kind == "auc"} == {"retired"}
    assert project.get_alert_history("partial_auc")[0][2] is None


def test_a_source_failure_cannot_be_disabled(project):
    project.update_settings(alerts={"disable": ["source"]})
    result = project.run_cli("evaluate")
    assert (result.status, "alerts.disable" in result.err) == (2, True)

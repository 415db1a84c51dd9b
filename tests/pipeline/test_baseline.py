"""The baseline is stored, versioned, and determined only by the settings."""

import polars as pl
import pytest

from monitor.errors import BaselineError
from tests.support.project import generate_predictions


@pytest.fixture
def evaluated(project):
    """A project with rows up to day 11, evaluated up to day 9."""
    project.append_baseline("DE", "FR")
    project.append_days(range(12))
    project.append_days(range(12), country="FR")
    project.run_after_day(9)
    return project


def test_the_baseline_is_pooled_per_segment_and_outlives_its_rows(evaluated):
    before = evaluated.list_baselines()
    assert [(row["segment"], row["n_pos"], row["state"]) for row in before] == [
        ({}, 3360, "frozen"),
        ({"country": "DE"}, 1680, "frozen"),
        ({"country": "FR"}, 1680, "frozen"),
    ]
    evaluated.delete_days(range(-14, 0))
    evaluated.run_after_day(10)
    assert evaluated.list_baselines() == before
    assert evaluated.get_result(10)["baseline_auc"] == before[0]["auc"]


def test_a_segment_without_a_baseline_has_an_auc_and_no_test(evaluated):
    evaluated.append_days([10], country="US", auc=0.7)
    evaluated.run_after_day(10)
    result = evaluated.get_result(10, country="US")
    assert (result["status"], result["baseline_auc"], result["p_value"]) == (
        "no_baseline",
        None,
        None,
    )
    assert result["auc"] == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(
    "change",
    [{"higher_is_positive": False}, {"positive_label": 0, "negative_label": 1}],
)
def test_a_new_baseline_identity_is_never_compared_with_the_old_version(evaluated, change):
    evaluated.update_settings(**change)
    assert evaluated.run_after_day(9) == []
    assert {
        (result["baseline_version"], round(result["baseline_auc"], 2))
        for result in evaluated.list_results()
    } == {(2, 0.1)}
    assert [row["state"] for row in evaluated.list_baselines("--all")] == ["replaced"] * 3 + [
        "frozen"
    ] * 3


def test_a_moved_source_keeps_the_version(evaluated):
    (evaluated.directory / "log.db").rename(evaluated.directory / "moved.db")
    evaluated.update_settings(source={"url": "sqlite:///moved.db", "table": "log"})
    evaluated.run_after_day(10)
    assert evaluated.get_result(10)["baseline_version"] == 1


def test_a_rebuild_from_fewer_rows_is_refused_until_it_is_accepted_or_undone(evaluated):
    evaluated.delete_days(range(-14, -7))
    evaluated.update_settings(timezone="Europe/Berlin")
    with pytest.raises(BaselineError, match="5,600 rows where version 1 had 11,200"):
        evaluated.run_after_day(10)
    assert [alert.kind for alert in evaluated.list_alerts()] == ["source"]
    evaluated.update_settings(timezone="UTC")
    evaluated.run_after_day(10)
    assert evaluated.get_result(10)["baseline_version"] == 1 and evaluated.list_alerts()[0].closed
    evaluated.update_settings(timezone="Europe/Berlin")
    assert evaluated.list_baselines("--accept")[0]["version"] == 2


def test_new_options_add_metrics_and_leave_stored_metrics_unchanged(evaluated):
    evaluated.source.execute("ALTER TABLE log ADD device DEFAULT 'web'")
    before = evaluated.list_baselines()[0]
    evaluated.update_days([-3], "UPDATE log SET score = 0.5 WHERE")
    evaluated.update_settings(
        segments=["country", "device"], fpr_targets=[0.01, 0.2], threshold=0.5
    )
    evaluated.run_after_day(10)
    after = evaluated.list_baselines()[0]
    assert (after["version"], after["auc"]) == (1, before["auc"])
    assert (
        after["tpr_at_fpr"]["0.01"] == before["tpr_at_fpr"]["0.01"]
        and after["tpr_at_fpr"]["0.2"] > 0.7
    )
    assert after["at_threshold"]["tp"] > 0
    assert evaluated.get_result(10, device="web")["status"] == "tested"


def test_new_options_discard_no_metrics_when_the_rows_are_purged(evaluated):
    before = evaluated.list_baselines()
    evaluated.delete_days(range(-14, 0))
    evaluated.update_settings(segments=[], partial_auc_fpr=0.2, threshold=0.5)
    assert evaluated.run_after_day(10) == []
    assert (
        evaluated.get_result(10)["status"],
        evaluated.get_result(10)["baseline_partial_auc"],
    ) == (
        "tested",
        None,
    )
    evaluated.update_settings(segments=["country"], partial_auc_fpr=0.05, threshold=None)
    evaluated.run_after_day(11)
    assert evaluated.list_baselines() == before


def test_a_retrain_retires_the_old_alerts_and_keeps_history(project):
    project.disable_drift()
    project.append_baseline()
    project.append_days(range(20), auc=0.75)
    project.run_after_day(4)
    project.update_settings(baseline=project.get_range(5, 18))
    assert project.run_after_day(6) == []
    assert (project.get_result(6)["baseline_version"], project.get_result(6)["severity"]) == (
        1,
        "critical",
    )
    (message,) = project.run_after_day(19)
    assert {(alert["kind"], alert["ending"]) for alert in message["alerts"]} == {
        ("auc", "retired"),
        ("partial_auc", "retired"),
        ("worse_baseline", None),
    }
    assert "AUC is 0.750 in the new baseline, against 0.900" in message["text"]
    assert project.run_cli("baseline", "--accept").status == 0
    project.run_after_day(19)
    assert project.get_alert_history("worse_baseline") == [("warning", 18, 199, "closed")]
    assert project.get_result(19)["baseline_auc"] == pytest.approx(0.75, abs=0.01)
    assert (project.get_result(2)["baseline_version"], project.get_result(2)["severity"]) == (
        1,
        "critical",
    )


def test_an_alert_fires_again_immediately_when_a_baseline_change_is_reverted(project):
    project.update_settings(segments=[])
    project.append_baseline()
    project.append_days([0, 1], auc=0.6)
    for first in (-14, -13, -14):
        project.update_settings(baseline=project.get_range(first, -1))
        (message,) = project.run_after_day(1)
        assert "CRITICAL: AUC drop overall" in message["text"]
    assert project.run_after_day(1) == []
    assert [entry for entry in project.get_alert_history() if not entry[-1]] == [
        ("critical", 0, None, None)
    ]


def test_a_new_holdout_leaves_evaluated_days_unchanged(project):
    project.append_days(range(-14, 3))
    project.run_after_day(2)
    before = project.list_results()
    project.source.load("holdout", generate_predictions(project.day_zero, auc=0.97, rows=5000))
    project.update_settings(baseline={"table": "holdout"})
    assert project.run_after_day(2) == []
    project.append_days([3], auc=0.97)
    assert project.run_after_day(3) == []
    assert project.list_results(0, 2) == before
    assert project.get_result(3)["baseline_auc"] == pytest.approx(0.97, abs=0.01)


def test_a_holdout_applies_only_to_the_rows_that_the_source_query_selects(project):
    project.append_days(range(-14, 3))
    project.run_after_day(2)
    before = project.list_results()
    project.source.load("holdout", generate_predictions(project.day_zero, auc=0.97, rows=5000))
    project.append_days([3], auc=0.97)
    query = f"SELECT * FROM log WHERE ts >= '{project.get_day(3)}'"
    project.update_settings(
        baseline={"table": "holdout"}, source={"url": project.source.url, "query": query}
    )
    assert project.run_after_day(3) == []
    assert project.list_results(0, 2) == before


def test_the_baseline_is_provisional_until_its_labels_are_complete(project):
    project.append_days(range(-14, -1))
    project.append_days([-1], lambda rows: rows.with_columns(label=None))
    project.append_days([0, 1])
    project.run_after_day(0)
    assert (project.list_baselines()[0]["state"], project.list_baselines()[0]["n_unlabelled"]) == (
        "provisional",
        400,
    )
    project.delete_days([-1])
    project.append_days([-1])
    project.run_after_day(1)
    baseline = project.list_baselines()[0]
    assert (baseline["state"], baseline["version"], baseline["n_pos"]) == ("frozen", 1, 14 * 120)
    assert project.get_result(0)["baseline_auc"] == baseline["auc"]


@pytest.mark.parametrize("baseline", [{"table": "holdout"}, {"query": "SELECT * FROM holdout"}])
def test_the_baseline_may_be_a_table_without_timestamps(project, baseline):
    project.source.load("holdout", generate_predictions(project.day_zero, rows=5000).drop("ts"))
    project.update_settings(baseline=baseline)
    project.append_days([3, 4])
    project.append_days([5], auc=0.6)
    project.run_after_day(5)
    assert [
        (project.get_day_index(result["day"]), result["severity"])
        for result in project.list_results()
        if not result["segment"]
    ] == [
        (3, "none"),
        (4, "none"),
        (5, "critical"),
    ]


def test_labels_that_match_no_class_name_the_setting(project):
    project.append_days(range(-14, 0), lambda rows: rows.with_columns(label=pl.col("label") + 5))
    result = project.run_cli("evaluate", "--from", project.get_day(0), "--to", project.get_day(0))
    assert result.status == 1 and "positive_label" in result.err and "5" in result.err


def test_retention_removes_old_curves_and_results_and_never_the_baseline(evaluated):
    before = evaluated.list_baselines()
    evaluated.update_settings({"retention": {"curves": "2d", "results": "5d"}})
    evaluated.run_after_day(11)
    evaluated.run_after_day(11)
    assert sorted(
        {evaluated.get_day_index(result["day"]) for result in evaluated.list_results()}
    ) == [7, 8, 9, 10, 11]
    assert [
        evaluated.run_cli("curve", "--day", evaluated.get_day(day)).status for day in (9, 10)
    ] == [1, 0]
    assert evaluated.list_baselines() == before

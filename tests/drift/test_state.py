"""Drift across runs: catch-ups, backfills, edits, versions, purged rows and incidents."""

import json
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from monitor.errors import StoppedError
from monitor.pipeline.drift import DriftStage
from monitor.store import drift_tables
from monitor.store.database import Store
from tests.support.drift import (
    FEATURES,
    IS_BRAZIL,
    append_payments,
    build_log,
    list_drift_alerts,
    load_payments,
    replace_where,
    summarize_alerts,
)
from tests.support.project import Project
from tests.support.versions import set_version

SCORE = pl.col("score")
HOOK = {"notify": [{"name": "hook", "webhook": "http://127.0.0.1:9/"}]}
halve_scores = replace_where(pl.lit(True), score=SCORE / 2)
remove_amounts = replace_where(IS_BRAZIL, amount=None)


def break_ranking(rows):
    return rows.with_columns(SCORE.shuffle(seed=1) / 3)


def delete_drift_state(project):
    """Leave the store as a release without drift would have."""
    with Store(project.settings.store) as store, store.write() as connection:
        for table in drift_tables.metadata.sorted_tables:
            if table.name.startswith("rocwatch_drift"):
                connection.execute(table.delete())


def test_daily_runs_and_a_catch_up_give_the_same_alerts_and_drift(tmp_path):
    outputs = []
    for name, run_days in (("daily", range(7)), ("catch_up", [6])):
        (tmp_path / name).mkdir()
        project = Project(tmp_path / name)
        load_payments(project, 0, features=FEATURES)
        append_payments(project, [1, 2], halve_scores)
        append_payments(project, [3], rows=100)
        append_payments(project, [4, 5, 6], remove_amounts)
        for index in run_days:
            project.run_after_day(index)
        drift = project.run_cli("drift", "--from", project.get_day(0), "--format", "json").out
        drift = json.loads(drift, parse_float=lambda text: round(float(text), 7))
        outputs.append(
            ([(a.id, a.incident, a.closed, a.details) for a in list_drift_alerts(project)], drift)
        )
    assert len(outputs[0][0]) == 3 and outputs[0] == outputs[1]


def test_a_backfill_closes_the_alert_and_keeps_later_ids(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    load_payments(project, features=FEATURES)
    append_payments(project, [0], lambda rows: rows.head(100))
    project.run_after_day(0)
    append_payments(project, [0], lambda rows: rows.slice(100))
    project.run_after_day(0)
    assert summarize_alerts(project) == [("volume", "overall", "warning", 0, 0, "recovered")]
    append_payments(project, [1], lambda rows: rows.head(550))
    append_payments(project, [2], remove_amounts)
    project.run_after_day(2)
    alerts = list_drift_alerts(project)
    append_payments(project, [1], lambda rows: rows.head(5))
    project.run_after_day(2)
    assert [a.id for a in list_drift_alerts(project)] == [a.id for a in alerts] and len(alerts) == 2


def test_results_have_psi_and_share_of_all_valid_rows_after_labels_arrive(project):
    load_payments(project, threshold=0.5)
    append_payments(project, [0], replace_where(SCORE > 0.5, label=None))
    project.run_after_day(0)
    project.update_days([0], "UPDATE log SET label = 1 WHERE label IS NULL AND score < 0.7 AND")
    project.run_after_day(1)
    baseline, day = (build_log(project, days) for days in (range(-14, 0), [0]))
    edges = np.quantile(baseline["score"], np.arange(1, 10) / 10, method="inverted_cdf")
    before, after = (
        np.bincount(edges.searchsorted(rows.filter(IS_BRAZIL)["score"])) for rows in (baseline, day)
    )
    before, after = before / before.sum(), after / after.sum()
    result = project.get_result(0, country="BR")
    assert result["score_psi"] == pytest.approx(((after - before) * np.log(after / before)).sum())
    assert result["predicted_positive_share"] == pytest.approx(
        (day.filter(IS_BRAZIL)["score"] >= 0.5).mean()
    )


@pytest.mark.parametrize(
    "edit", [{"segments": ["country", "device"]}, {"segments": ["device"]}, {"threshold": 0.1}]
)
def test_an_edit_after_the_baseline_is_purged_keeps_the_references_and_alerts(project, edit):
    load_payments(project, 0, features=["amount", "limit"], threshold=0.3)
    append_payments(project, range(1, 12), lambda rows: rows.with_columns(amount=None))
    project.run_after_day(8)
    expected = summarize_alerts(project)
    assert expected == [("amount", "overall", "warning", 1, None, None)]
    project.delete_days(range(-14, 1))
    project.update_settings(**edit)
    for day in (9, 11):
        project.run_after_day(day)
    assert summarize_alerts(project) == expected


@pytest.mark.parametrize("is_purged", [False, True])
def test_checks_that_start_late_send_nothing_about_old_days(project, is_purged):
    load_payments(project, 19, service=HOOK)
    append_payments(project, [20], remove_amounts, rows=150)
    append_payments(project, range(21, 31))
    project.update_settings(alerts={"disable": ["volume"]})
    project.run_after_day(30)
    delete_drift_state(project)
    if is_purged:
        project.delete_days(range(-14, 3))
    project.update_settings(alerts={}, features=FEATURES)
    assert project.run_after_day(30) == []
    append_payments(project, [31], lambda rows: halve_scores(remove_amounts(rows)))
    project.run_after_day(31)
    assert [alert[::3] for alert in summarize_alerts(project)] == [
        ("amount", 31),
        ("score_drift", 31),
    ]
    assert project.get_result(31)["baseline_version"] == 1


def test_retention_keeps_the_reference_and_the_history(project):
    load_payments(project, 9, service={"retention": {"results": "3d", "curves": "3d"}})
    project.run_after_day(9)
    rows = project.run_cli("drift", "--to", project.get_day(9), "--format", "json").json
    assert min(row["day"] for row in rows) == str(project.get_day(7))
    append_payments(project, [10], halve_scores)
    project.run_after_day(10)
    assert summarize_alerts(project) == [("score_drift", "overall", "critical", 10, None, None)]


def test_purged_days_raise_nothing(project):
    load_payments(project, 3, features=FEATURES)
    project.run_after_day(3)
    project.delete_days(range(-14, 1))
    project.update_days([1], "DELETE FROM log WHERE score < 0.5 AND")
    append_payments(project, range(4, 11))
    project.run_after_day(10)
    assert summarize_alerts(project) == [] and project.get_result(1)["score_psi"] < 0.1


def test_a_baseline_table_is_the_reference_and_the_first_days_the_history(project):
    load_payments(project, baseline={"table": "holdout"}, features=FEATURES)
    project.source.load("holdout", build_log(project, range(-30, -20)).drop("ts"))
    append_payments(project, [0], lambda rows: halve_scores(remove_amounts(rows)))
    project.run_after_day(0)
    assert [alert[::3] for alert in summarize_alerts(project)] == [
        ("amount", 0),
        ("score_drift", 0),
    ]
    assert project.get_result(-14)["score_psi"] < 0.1 < project.get_result(0)["score_psi"]


def test_a_version_with_constant_scores_is_critical_on_its_first_day(project):
    load_payments(project, change=set_version("v1"), columns={"version": "version"})
    append_payments(project, range(4), set_version("v2", 0.5))
    append_payments(project, range(4, 12), set_version("v2"))
    append_payments(project, [12], set_version("v2", SCORE / 100))
    project.run_after_day(-1)
    project.run_after_day(0)
    assert summarize_alerts(project) == [("score_drift", "overall", "critical", 0, None, None)]
    assert "has been constant at 0.5 since" in list_drift_alerts(project)[0].details.reason
    for index in (3, 4, 6, 12):
        project.run_after_day(index)
    assert summarize_alerts(project) == [
        ("score_drift", "overall", "critical", 0, 4, "recovered"),
        ("score_drift", "overall", "critical", 12, None, None),
    ]


def test_a_new_score_scale_in_a_new_baseline_range_is_a_warning(project):
    load_payments(project)
    project.run_after_day(-1)
    project.update_settings(baseline=project.get_range(0, 13))
    append_payments(project, range(3), halve_scores)
    project.run_after_day(2)
    assert summarize_alerts(project) == [("score_drift", "overall", "warning", 0, None, None)]


@pytest.mark.parametrize("run_days", [range(-1, 7), [6]])
def test_each_version_has_its_own_score_reference(project, run_days):
    load_payments(
        project, change=set_version("v1"), columns={"version": "version"}, features=FEATURES
    )
    append_payments(
        project,
        [0],
        lambda rows: pl.concat(
            [set_version("v1")(rows[:300]), set_version("v2", SCORE * 0.1)(rows[300:])]
        ),
    )
    append_payments(project, range(1, 6), set_version("v2", SCORE * 0.1))
    append_payments(project, [6], set_version("v2", SCORE * 0.04))
    for index in run_days:
        project.run_after_day(index)
    assert summarize_alerts(project) == [("score_drift", "overall", "critical", 6, None, None)]
    assert list_drift_alerts(project)[0].model_version == "v2"
    rows = project.run_cli("drift", "--format", "json").json
    assert {(row["kind"], row["model_version"]) for row in rows} == {
        ("volume", None), ("score_drift", "v2"), ("feature_drift", None),
    }  # fmt: skip
    results = project.run_cli("results", "--from", project.get_day(0), "--format", "json").json
    assert results and all(row["score_psi"] is not None for row in results)


@pytest.mark.parametrize("delay", [0, 3])
def test_drift_and_its_auc_drop_are_one_incident(project, delay):
    load_payments(project, labels={"delay": f"{delay}d"})
    append_payments(project, range(6), break_ranking)
    project.run_after_day(0)
    incident = list_drift_alerts(project)[0].incident
    for index in range(1, 6):
        project.run_after_day(index)
    critical = [alert for alert in project.list_alerts() if alert.severity == "critical"]
    assert {"auc", "score_drift"} <= {alert.kind for alert in critical}
    assert {alert.incident for alert in critical} == {incident}


def test_a_late_drop_names_the_drift_that_has_recovered(project):
    load_payments(project, service=HOOK, labels={"delay": "8d"})
    append_payments(project, range(4), break_ranking)
    append_payments(project, range(4, 12))
    project.run_after_day(0)
    project.run_after_day(5)
    (message,) = project.run_after_day(11)
    period = f"critical from {project.get_day(0)} to {project.get_day(4)} (recovered)"
    assert "CRITICAL: AUC drop" in message["text"]
    assert f"Earlier in this incident, score drift, {period}: The score" in message["text"]


def test_closing_an_alert_accepts_the_change(project):
    load_payments(project)
    append_payments(project, range(8), lambda rows: rows.filter(~IS_BRAZIL))
    project.run_after_day(2)
    assert project.run_cli("alerts", "close", list_drift_alerts(project)[0].id).status == 0
    for index in (3, 7):
        project.run_after_day(index)
    assert summarize_alerts(project) == [("volume", "country=BR", "critical", 0, 2, "closed")]


@pytest.mark.parametrize("edit", ["disable", "features", "exclude", "baseline"])
def test_an_edit_retires_the_alert(project, edit):
    load_payments(project, features=FEATURES)
    append_payments(project, range(9), remove_amounts)
    project.run_after_day(7)
    if edit == "exclude":
        days = "--from", project.get_day(0), "--to", project.get_day(8)
        assert (
            project.run_cli("exclude", "add", "--model", "fraud", *days, "--reason", "x").status
            == 0
        )
    settings = {
        "disable": {"alerts": {"disable": ["feature_drift"]}},
        "features": {"features": ["limit"]},
        "baseline": {"baseline": project.get_range(0, 7)},
    }
    project.update_settings(**settings.get(edit, {}))
    project.run_after_day(8)
    assert [(alert[0], alert[-1]) for alert in summarize_alerts(project)] == [("amount", "retired")]


def test_a_backtest_reports_drift_on_the_next_morning(project):
    load_payments(project, 1, labels={"delay": "5d"})
    append_payments(project, [2], halve_scores)
    append_payments(project, range(3, 5))
    rows = project.run_cli("backtest", "--to", project.get_day(4), "--format", "json").json
    pages = [row["sent_on"] for row in rows if row["type"] == "page"]
    assert pages[0] == str(project.get_day(3))


def test_classes_weights_and_rounded_scores_are_summarized(project):
    def add_columns(rows):
        return rows.with_columns(other=1 - SCORE, weight=pl.when(label=0).then(3.0).otherwise(1.0))

    columns = {"classes": {"1": "score", "0": "other"}, "weight": "weight"}
    load_payments(
        project,
        0,
        add_columns,
        columns=columns,
        threshold=0.5,
        source=project.model["source"] | {"round_scores": 3},
    )
    append_payments(project, [1], lambda rows: add_columns(rows).with_columns(other=0.5))
    project.run_after_day(1)
    assert summarize_alerts(project) == [
        ("score_drift", "overall (class 0)", "critical", 1, None, None)
    ]
    rows = add_columns(build_log(project, [0]))
    result = next(r for r in project.list_results(0, 0) if r["class"] == "1" and not r["segment"])
    expected = np.average(rows["score"].round(3) >= 0.5, weights=rows["weight"])
    assert result["predicted_positive_share"] == pytest.approx(expected)


def test_the_command_filters_and_rejects_an_unknown_feature(project):
    load_payments(project, features=FEATURES)
    append_payments(project, [0], remove_amounts)
    project.run_after_day(0)
    rows = project.run_cli("drift", "--drifted", "--segment", "country=BR", "--format", "json").json
    assert [(row["feature"], row["null_share"], row["baseline_null_share"]) for row in rows] == [
        ("amount", 1, 0)
    ]
    assert rows[0]["histogram"][-1] == {"bin": "NULL", "share": 1, "baseline_share": 0}
    assert len(project.run_cli("drift", "--feature", "device").out.splitlines()) == 5
    result = project.run_cli("drift", "--feature", "amuont")
    assert result.status == 2 and "amount, limit, device" in result.err


def test_a_run_that_stops_between_results_and_summaries_loses_no_drift(project, monkeypatch):
    load_payments(project, last_day=3)
    project.run_after_day(3)
    project.update_days([3], "UPDATE log SET score = score / 100 WHERE")
    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr(DriftStage, "add_chunk", Mock(side_effect=StoppedError))
        project.run_after_day(3)
    project.run_after_day(3)
    assert project.get_result(3)["score_psi"] > 1
    assert summarize_alerts(project) == [("score_drift", "overall", "critical", 3, None, None)]

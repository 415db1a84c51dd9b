"""Early alerts through the daemon's runs and `backtest`, on a log whose labels arrive late."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from monitor.source.session import Session
from monitor.store.label_histograms import load_label_histograms
from tests.support.late_labels import LateLabelLog, LateLabelProject
from tests.support.project import BASELINE_DAYS, Project

# 60 positives a day, reported after a median of 3 days and at most 8.
HEALTHY = LateLabelLog(rows=600, positive_share=0.1, median_delay=3, max_delay=8)
DEGRADED = replace(HEALTHY, auc=0.7)
DELAY_DAYS = 9


def create_project(directory, logs, starts_as_zero=True, **options):
    labels = {"delay": f"{DELAY_DAYS}d", "revisit": "1d"}
    logs = [HEALTHY] * BASELINE_DAYS + logs
    return LateLabelProject(directory, logs, starts_as_zero, labels=labels, **options)


@pytest.fixture
def histogram_queries(monkeypatch):
    statements, start_query = [], Session.start_query

    def record_query(self, statement, *arguments, **options):
        if "rocwatch__bin" in (sql := self.sql.render_sql(statement)):
            statements.append(sql)
        return start_query(self, statement, *arguments, **options)

    monkeypatch.setattr(Session, "start_query", record_query)
    return statements


@pytest.mark.parametrize("starts_as_zero", [True, False])
def test_an_early_alert_is_confirmed_without_a_second_message(tmp_path, starts_as_zero):
    project = create_project(tmp_path, [HEALTHY] * 10 + [DEGRADED] * 14, starts_as_zero)
    assert project.run_after_days([9, 15]) == [(15, "firing")]
    (early,) = project.list_critical_alerts()
    assert early.details.early_labels
    assert project.get_day_index(early.details.onset) in (9, 10, 11)
    assert early.details.auc == pytest.approx(0.7, abs=0.05)
    assert project.run_after_days([17, 23]) == []
    (confirmed,) = project.list_critical_alerts()
    assert (confirmed.id, confirmed.incident) == (early.id, early.incident)
    assert not confirmed.details.early_labels
    assert not confirmed.closed


def test_an_early_alert_is_withdrawn_if_only_the_order_of_labels_has_changed(tmp_path):
    reordered = replace(HEALTHY, delay_correlation=1.0)
    project = create_project(tmp_path, [HEALTHY] * 10 + [reordered] * 5 + [HEALTHY] * 9)
    assert project.run_after_days([13, 21, 23]) == [(13, "firing"), (21, "resolved")]
    (alert,) = project.list_critical_alerts()
    assert alert.close_reason == "withdrawn"


def test_slower_labels_are_a_labels_alert_and_no_drop(tmp_path):
    slow = replace(HEALTHY, median_delay=12)
    project = create_project(tmp_path, [HEALTHY] * 10 + [slow] * 8 + [HEALTHY] * 10)
    project.run_after_day(17)
    (alert,) = [alert for alert in project.list_alerts() if not alert.closed]
    assert (alert.kind, alert.severity) == ("labels", "warning")
    assert "more slowly" in alert.details.reason
    project.run_after_day(27)
    assert project.get_alert_history("labels") == [("warning", 17, 27, "recovered")]
    assert project.list_critical_alerts() == []


def test_without_label_times_the_arrival_pattern_is_learned(tmp_path, histogram_queries):
    project = create_project(tmp_path, [HEALTHY] * 2 + [DEGRADED] * 6, columns={})
    days = [*range(-4, 3), 5]
    assert project.run_after_days(days) == [(5, "firing")]
    assert "about" in project.list_critical_alerts()[0].details.reason
    assert len(histogram_queries) == len(days)


@pytest.mark.parametrize(
    ("log", "alert_count"),
    [(replace(HEALTHY, delay_correlation=1.0), 0), (replace(HEALTHY, auc=0.4), 1)],
)
def test_a_first_run_without_label_times_raises_what_no_order_explains(tmp_path, log, alert_count):
    project = create_project(tmp_path, [HEALTHY] * 5 + [log] * DELAY_DAYS, columns={})
    project.run_after_day(4 + DELAY_DAYS)
    alerts = project.list_critical_alerts()
    assert ["at most" in alert.details.reason for alert in alerts] == [True] * alert_count


def test_a_segment_alerts_in_the_incident_of_its_overall_drop(tmp_path):
    countries = [replace(HEALTHY, countries=(name,)) for name in ("DE", "FR")]
    degraded = [countries[0], replace(countries[1], auc=0.6)]
    project = create_project(tmp_path, [countries] * 14 + [degraded] * 6)
    project.update_settings(segments=["country"], baseline=project.get_range(0, 13))
    project.run_after_day(19)
    alerts = project.list_critical_alerts()
    assert sorted(alert.name for alert in alerts) == ["country=FR", "overall"]
    assert len({alert.incident for alert in alerts}) == 1


def test_settings_and_exclusions_apply_to_early_alerts(tmp_path):
    project = create_project(tmp_path, [DEGRADED] * 6)
    for alerts in ({"disable": ["auc"]}, {"overrides": [{"segment": {}, "min_drop": 0.4}]}):
        project.update_settings(alerts=alerts)
        assert project.run_after_days([5]) == []
    project.update_settings(alerts={})
    assert project.run_after_days([5, 5]) == [(5, "firing")]
    days = "--from", project.get_day(0), "--to", project.get_day(5)
    assert (
        project.run_cli("exclude", "add", "--model", "fraud", *days, "--reason", "test").status == 0
    )
    project.run_after_day(5)
    assert [alert.close_reason for alert in project.list_critical_alerts()] == ["retired"]


def test_a_new_version_is_tested_against_its_predecessors_vintages(tmp_path):
    project = create_project(tmp_path, [HEALTHY] * 10 + [DEGRADED] * 6)
    is_new = pl.col("ts").dt.date() >= project.get_day(10)
    project.rows = project.rows.with_columns(
        version=pl.when(is_new).then(2).otherwise(1),
        score=pl.when(is_new).then(pl.col("score") * 100).otherwise("score"),
    )
    project.update_settings(
        columns={"label_time": "label_time", "version": "version"}, baseline={"first": "14d"}
    )
    project.run_after_day(15)
    (alert,) = project.list_critical_alerts()
    assert (alert.model_version, alert.details.early_labels) == ("2", True)
    rows = project.run_cli("backtest", "--to", project.get_day(15), "--format", "json").json
    assert [row["model_version"] for row in rows if row.get("action") == "trigger"] == ["2"]


def test_complete_labels_cost_no_query(tmp_path, histogram_queries):
    project = Project(tmp_path)
    project.append_baseline()
    project.append_days(range(3))
    project.run_after_day(2)
    assert histogram_queries == []
    assert project.read_store(lambda store: load_label_histograms(store, "fraud")) is None


def test_once_all_labels_are_in_results_equal_those_of_a_single_run(tmp_path):
    results = []
    for name, days in (("daily", [-3, 0, 2, 5, 11, 16]), ("once", [16])):
        (tmp_path / name).mkdir()
        project = create_project(tmp_path / name, [HEALTHY] * 2 + [DEGRADED] * 4, False)
        project.run_after_days(days)
        results.append(project.list_results(0, 5))
    assert len(results[0]) == 6
    assert results[0] == results[1]


def test_backtest_pages_on_the_day_on_which_daily_runs_do(tmp_path):
    project = create_project(tmp_path, [HEALTHY] * 10 + [DEGRADED] * 14, today=24)
    ((day, _),) = project.run_after_days(range(10, 15))
    project.write_log(23)
    rows = project.run_cli("backtest", "--format", "json").json
    (page,) = (row for row in rows if row["type"] == "page")
    assert date.fromisoformat(page["sent_on"]) == project.get_day(day + 1)
    (alert,) = (r for r in rows if (r["kind"], r["severity"]) == ("auc", "critical"))
    assert (alert["incident"], alert["early_labels"]) == (page["incident"], False)


def test_backtest_waits_for_the_labels_of_a_due_day(tmp_path):
    slow = replace(HEALTHY, auc=0.5, median_delay=6, delay_sigma=0)
    project = create_project(tmp_path, [HEALTHY] * 3 + [slow] * 9, starts_as_zero=False)
    project.update_settings(labels={"revisit": "10d"})
    project.write_log(30)
    rows = project.run_cli("backtest", "--to", project.get_day(11), "--format", "json").json
    (page,) = (row for row in rows if row["type"] == "page")
    assert project.get_day_index(page["sent_on"]) == 3 + 6 + 1


def test_a_partial_auc_alert_ahead_of_the_confirmation_joins_the_early_incident(tmp_path):
    project = create_project(tmp_path, [HEALTHY] * 12 + [DEGRADED] * 9, today=21)
    # From day 10 on, the top scores are negatives', which costs more partial AUC than AUC.
    is_top = (pl.col("ts").dt.date() >= project.get_day(10)) & (pl.col("label") == 0)
    is_top &= pl.int_range(pl.len()) % 22 == 0
    project.rows = project.rows.with_columns(score=pl.when(is_top).then(1.0).otherwise("score"))
    assert project.run_after_days([17, 19]) == [(17, "firing")]
    early, partial = (project.list_alerts(kind)[-1] for kind in ("auc", "partial_auc"))
    assert early.details.early_labels
    assert (partial.severity, partial.incident) == ("critical", early.incident)
    project.write_log(20)
    rows = project.run_cli("backtest", "--format", "json").json
    assert [row["action"] for row in rows if row["type"] == "page"] == ["trigger"]


EASY_COUNTRY = replace(HEALTHY, auc=0.97, positive_share=0.3, countries=("DE",))
HARD_COUNTRY = replace(HEALTHY, auc=0.75, countries=("BR",))


def create_country_project(directory, later_logs, **options):
    logs = [[EASY_COUNTRY, HARD_COUNTRY]] * (BASELINE_DAYS + 10) + [later_logs] * 7
    labels = {"delay": f"{DELAY_DAYS}d", "revisit": "1d"}
    return LateLabelProject(directory, logs, labels=labels, segments=["country"], **options)


def list_early_alerts(project):
    alerts = (alert for alert in project.list_alerts() if alert.details.early_labels)
    return sorted((alert.kind, alert.name, alert.model_version) for alert in alerts)


def test_a_missing_segment_raises_no_early_alert(tmp_path):
    project = create_country_project(tmp_path, [HARD_COUNTRY])
    project.run_after_days([9, 16])
    assert ("volume", "country=DE") in [(a.kind, a.name) for a in project.list_alerts()]
    assert list_early_alerts(project) == []


def test_a_new_mix_at_full_volume_raises_an_early_alert(tmp_path):
    project = create_country_project(tmp_path, [HARD_COUNTRY, HARD_COUNTRY])
    project.run_after_day(16)
    assert ("auc", "overall", None) in list_early_alerts(project)


@pytest.mark.parametrize(("auc", "expected"), [(0.75, []), (0.5, [("auc", "country=BR", "2")])])
def test_a_canary_in_one_segment_is_tested_within_that_segment(tmp_path, auc, expected):
    project = create_country_project(
        tmp_path,
        [EASY_COUNTRY, replace(HARD_COUNTRY, auc=auc)],
        columns={"label_time": "label_time", "version": "version"},
        baseline={"first": "14d"},
    )
    is_canary = (pl.col("ts").dt.date() >= project.get_day(10)) & (pl.col("country") == "BR")
    project.rows = project.rows.with_columns(version=pl.when(is_canary).then(2).otherwise(1))
    project.run_after_day(16)
    assert list_early_alerts(project) == expected

"""The findings of AUC incidents, and the `slice` warning."""

import threading
import time
from dataclasses import replace

import polars as pl
import pytest
from structlog.testing import capture_logs

from monitor.pipeline import causes
from monitor.pipeline.drift_features import FeatureCollector
from monitor.source.reader import SourceReader
from monitor.store import tables
from monitor.store.alerts import save_alerts
from monitor.store.database import Store
from monitor.store.models import acquire_lease
from tests.support.servers import wait_until
from tests.support.slice_logs import FEATURES, LARGE_ON_IOS, generate_log
from tests.support.versions import set_version
from tests.support.warehouses import Warehouse

IS_IOS = pl.col("device") == "ios"
# 2.4% of the rows, which cost the overall AUC less than `min_drop`.
OLD_ON_TV = (pl.col("age") >= 74) & (pl.col("device") == "tv")
DRIFT_KINDS = ["volume", "score_drift", "feature_drift"]


def append_days(project, days, broken=None, change=lambda rows: rows, **options):
    rows = change(generate_log(days, broken, day_zero=project.day_zero, **options))
    if project.model["source"]["table"] == "rows":
        project.source.append("rows", rows)
    else:
        project.source.load("rows", rows)
        project.update_settings(source={"url": project.source.url, "table": "rows"})


@pytest.fixture
def healthy_project(project):
    project.update_settings(features=FEATURES, alerts={"disable": DRIFT_KINDS})
    append_days(project, range(-14, 3))
    assert project.run_after_day(2) == []
    return project


def run_drop(project, broken, **options):
    """Return the text of the message about a drop on the days 3 to 5, and its finding."""
    append_days(project, range(3, 6), broken, **options)
    (message,) = project.run_after_day(5)
    (alert,) = project.list_alerts("auc")
    assert alert.severity == "critical"
    return message["text"], alert.finding


def record_feature_reads(monkeypatch):
    calls, read_rows = [], SourceReader.read_feature_rows

    def record_call(reader, *arguments):
        if threading.current_thread() is not threading.main_thread():
            calls.append(arguments)
        return read_rows(reader, *arguments)

    monkeypatch.setattr(SourceReader, "read_feature_rows", record_call)
    return calls


def test_message_names_the_slice_its_feature_and_its_first_day(healthy_project, monkeypatch):
    def drop_ages(rows):
        return rows.with_columns(age=pl.when(~IS_IOS).then("age"))

    text, finding = run_drop(healthy_project, IS_IOS, change=drop_ages)

    assert "Slice: device=ios: 2" in text
    assert "Features that moved in device=ios: age (age=NULL: 0% to 100% of rows)." in text
    assert f"Estimated first day: {healthy_project.get_day(3)}." in text
    assert finding["slices"][0]["sql"] == "`device` = 'ios'"
    assert healthy_project.list_alerts("slice") == []
    calls = record_feature_reads(monkeypatch)
    assert healthy_project.run_after_day(5) == []
    assert calls == []
    healthy_project.recompute_days(0, 5)
    assert healthy_project.list_alerts("auc")[0].finding == finding


def test_message_says_that_the_drop_is_everywhere(healthy_project):
    text, finding = run_drop(healthy_project, None, signal=1.0)
    assert "the drop is everywhere." in text
    assert (finding["outcome"], finding["slices"]) == ("everywhere", [])


def test_message_does_not_repeat_a_configured_segment(healthy_project):
    text, finding = run_drop(healthy_project, pl.col("country") == "BR")
    assert finding["slices"][0]["description"] == "country=BR"
    assert "AUC drop in country=BR" in text
    assert "Slice" not in text
    assert "everywhere" not in text


@pytest.mark.parametrize(
    ("has_own_problem", "has_paged", "is_merged"),
    [(False, False, True), (True, False, False), (False, True, False)],
)
def test_a_new_incident_joins_the_one_whose_slice_explains_it(
    project, has_own_problem, has_paged, is_merged
):
    is_french = (IS_IOS & (pl.col("age") < 30)) | (pl.col("age") < 20)

    def add_france(rows):
        return rows.with_columns(country=pl.when(is_french).then(pl.lit("FR")).otherwise("country"))

    project.update_settings(features=FEATURES, alerts={"disable": DRIFT_KINDS})
    append_days(project, range(-14, 0), change=add_france)
    append_days(project, range(5), IS_IOS | (is_french & has_own_problem), add_france)
    project.run_after_day(4)
    french_alerts = [alert for alert in project.list_alerts() if alert.segment == {"country": "FR"}]
    with (
        Store(project.settings.store) as store,
        acquire_lease(store, "fraud") as lease,
        lease.write() as connection,
    ):
        # As if the alert engine had taken it for another problem.
        save_alerts(connection, [replace(a, incident="split", finding=None) for a in french_alerts])
        entries = tables.notified_alerts
        is_french_entry = entries.c.alert_id.in_([alert.id for alert in french_alerts])
        change = entries.update().values(incident="split") if has_paged else entries.delete()
        connection.execute(change.where(is_french_entry))

    project.run_after_day(4)

    (alert,), (overall,) = project.list_alerts("auc", country="FR"), project.list_alerts("auc")
    assert alert.severity == "critical"
    assert alert.incident == (overall.incident if is_merged else "split")


def test_finds_a_single_condition_after_the_baseline_is_purged(healthy_project):
    project = healthy_project
    expected_auc = project.get_result(0)["baseline_auc"]
    project.update_days(range(-14, 0), "DELETE FROM rows WHERE")
    project.update_settings(labels={"revisit": "0d"})

    text, finding = run_drop(project, pl.col("amount") >= 800)

    assert "Slice: amount ≥ 800" in text
    assert finding["baseline_source"] == "sums"
    assert finding["baseline_auc"] == pytest.approx(expected_auc, abs=0.002)
    days = "--from", project.get_day(3), "--to", project.get_day(5)
    (top,) = project.run_cli("explain", *days, "--format", "json").json
    assert top["conditions"] == [{"column": "amount", "min": 800, "max": None}]


def test_searches_against_a_baseline_table(project):
    project.source.load("holdout", generate_log(range(-14, 0)).drop("ts"))
    project.update_settings(features=FEATURES, baseline={"table": "holdout"})
    append_days(project, range(3))
    project.run_after_day(2)
    text, _ = run_drop(project, IS_IOS)
    assert "Slice: device=ios" in text


@pytest.mark.parametrize("failure", ["error", "hang"])
def test_a_failing_search_neither_loses_nor_blocks_the_page(healthy_project, monkeypatch, failure):
    release = threading.Event()

    def fail_search(*_):
        if failure == "hang":
            release.wait(120)
        raise MemoryError

    monkeypatch.setattr(causes, "PAGE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(causes.SliceSearch, "fetch_days", fail_search)
    start_time = time.monotonic()
    with capture_logs() as logs:
        text, finding = run_drop(healthy_project, IS_IOS)
    release.set()

    assert time.monotonic() - start_time < 60
    assert "CRITICAL" in text
    assert "The search for a slice did not finish." in text
    assert finding["outcome"] == "failed"
    assert "slice_search_failed" in [entry["event"] for entry in logs]
    monkeypatch.undo()
    append_days(healthy_project, [6], IS_IOS)
    healthy_project.run_after_day(6)
    assert healthy_project.list_alerts("auc")[0].finding["outcome"] == "slice"


def test_the_timeout_cancels_a_slow_query(project, postgres, monkeypatch):
    project.source = Warehouse(postgres.create_database())
    append_days(project, range(-14, 0))
    append_days(project, range(3), IS_IOS)
    project.source.execute(
        "CREATE FUNCTION slow() RETURNS int STABLE LANGUAGE plpgsql "
        "AS 'BEGIN PERFORM pg_sleep(60); RETURN 1; END'",
        "CREATE VIEW slow_rows AS SELECT *, age + slow() AS slow_age FROM rows",
    )
    source = {"url": project.source.url, "table": "slow_rows"}
    project.update_settings(source=source, features=["slow_age"], alerts={"disable": DRIFT_KINDS})
    monkeypatch.setattr(causes, "PAGE_TIMEOUT_SECONDS", 1)
    # The drift stage would read the slow column too, under `source.query_timeout`.
    monkeypatch.setattr(FeatureCollector, "complete_summaries", lambda *_: None)

    (message,) = project.run_after_day(2)

    assert "The search for a slice did not finish." in message["text"]
    sleeping = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait_until(lambda: not project.source.execute(sleeping), "the query's cancellation")


def test_without_features_only_an_incident_reads_rows(project, monkeypatch):
    calls = record_feature_reads(monkeypatch)
    project.update_settings(segments=["country", "device"])
    append_days(project, range(-14, 3))
    project.run_after_day(2)
    assert calls == []
    append_days(project, range(3, 8), IS_IOS & (pl.col("country") == "BR"))
    (message,) = project.run_after_day(7)
    assert "Slice: " in message["text"]
    finding = next(alert.finding for alert in project.list_alerts() if alert.finding)
    assert {item["column"] for item in finding["slices"][0]["conditions"]} == {"country", "device"}


def test_new_version_is_searched_against_the_rows_of_its_predecessor(project):
    score = pl.col("score") + 1
    project.update_settings(features=FEATURES, columns={"version": "version"})
    project.update_settings(baseline={"first": "14d"})
    append_days(project, range(-14, 3), change=set_version("v1", score))
    project.run_after_day(2)
    append_days(project, range(3, 8), LARGE_ON_IOS, change=set_version("v2", 100 * score))

    (message,) = project.run_after_day(7)

    assert "amount ≥ 500" in message["text"]
    assert f"Version v2 started on {project.get_day(3)}, after v1." in message["text"]
    top = project.run_cli("explain", "--format", "json").json[0]
    assert top["model_version"] == "v2"
    assert top["sql"].endswith("AND `version` = 'v2'")
    assert project.run_cli("explain", "--model-version", "v1", "--format", "json").json == []
    assert "It has: v1, v2" in project.run_cli("explain", "--model-version", "v3").err
    # v2 is the newest version on day 3, but v1 has most rows up to it.
    days = "--from", project.get_day(0), "--to", project.get_day(3)
    assert project.run_cli("explain", *days).out.startswith("fraud, version v1,")


class TestSliceWarning:
    @pytest.fixture
    def warned_project(self, project):
        alerts = {"disable": [*DRIFT_KINDS, "auc", "partial_auc"]}
        project.update_settings(features=FEATURES, alerts=alerts)
        append_days(project, range(-14, 0), row_count=1500)
        append_days(project, range(7), OLD_ON_TV, row_count=1500)
        return project

    def test_opens_once_and_recovers(self, warned_project):
        project = warned_project
        (message,) = project.run_after_day(6)
        (alert,) = message["alerts"]
        assert (alert["kind"], alert["severity"]) == ("slice", "warning")
        assert "device=tv" in alert["reason"]
        assert "age ≥ 74" in alert["reason"]
        append_days(project, [7], OLD_ON_TV, row_count=1500)
        assert project.run_after_day(7) == []
        append_days(project, range(8, 15), row_count=1500)
        project.run_after_day(14)
        assert project.get_alert_history("slice") == [("warning", 6, 14, "recovered")]

    def test_is_retired_when_disabled(self, warned_project):
        warned_project.run_after_day(6)
        warned_project.update_settings(alerts={"disable": ["slice"]})
        warned_project.run_after_day(6)
        assert warned_project.get_alert_history("slice") == [("warning", 6, 6, "retired")]

    def test_ignores_excluded_days(self, warned_project):
        project = warned_project
        days = "--from", project.get_day(0), "--to", project.get_day(4)
        project.run_cli("exclude", "add", "--model", "fraud", *days, "--reason", "A test.")
        project.run_after_day(6)
        assert project.list_alerts("slice") == []

    def test_appears_in_a_backtest(self, warned_project):
        project = warned_project
        result = project.run_cli("backtest", "--to", project.get_day(6), "--format", "json")
        (alert,) = (row for row in result.json if row.get("kind") == "slice")
        assert 2 <= project.get_day_index(alert["opened"]) <= 6

    def test_a_backtest_is_the_same_in_batches_of_two_days(self, warned_project, monkeypatch):
        arguments = "backtest", "--to", warned_project.get_day(6), "--format", "json"
        expected = warned_project.run_cli(*arguments).json
        monkeypatch.setattr(causes, "_BACKTEST_BATCH_DAYS", 2)
        calls = record_feature_reads(monkeypatch)
        assert warned_project.run_cli(*arguments).json == expected
        last_days = [warned_project.get_day_index(last) for _, last, _ in calls]
        assert [day for day in last_days if day >= 0] == [1, 3, 5, 6]


def test_message_names_a_feature_that_is_joined_to_the_wrong_rows(project):
    def add_feature(rows):
        return rows.with_columns(risk=pl.col("score").round(2))

    project.update_settings(features=[*FEATURES, "risk"], alerts={"disable": DRIFT_KINDS})
    append_days(project, range(-14, 3), change=add_feature)
    append_days(project, range(3, 6), change=lambda rows: add_feature(shuffle_ios_scores(rows)))
    (message,) = project.run_after_day(5)
    assert "no longer predict the label in device=ios: risk (its own AUC 0.9" in message["text"]


def shuffle_ios_scores(rows):
    return rows.with_columns(pl.when(IS_IOS).then(pl.col("score").shuffle(0)).otherwise("score"))

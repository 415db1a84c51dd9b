"""A segment that is newer than the baseline gets a baseline from its own first days."""

import polars as pl
import pytest

import rocwatch
from monitor.source.reader import SourceReader
from tests.support.project import generate_predictions


@pytest.mark.parametrize("run_days", [[19], [12, 15, 16, 17, 18, 19]])
def test_a_new_segment_is_tested_after_its_first_days(project, run_days):
    project.append_baseline()
    project.append_days(range(20), rows=4000)
    project.append_days(range(2, 18), country="US", seed=1)
    project.append_days([18, 19], country="US", auc=0.65)
    for day in run_days:
        project.run_after_day(day)
    results = [project.get_result(day, country="US") for day in range(2, 20)]
    assert [result["status"] for result in results] == ["no_baseline"] * 14 + ["tested"] * 4
    assert results[-1]["baseline_auc"] == pytest.approx(0.9, abs=0.003)
    assert project.get_alert_history(country="US") == [("critical", 18, None, None)]

    project.recompute_days(0, 19)
    assert project.get_result(15, country="US")["p_value"] is None
    assert project.get_alert_history(country="US") == [("critical", 18, None, None)]
    backtest = project.run_cli("backtest", "--to", project.get_day(19), "--format", "json").json
    assert str(project.get_day(18)) in {
        row["opened"] for row in backtest if row.get("segment") == {"country": "US"}
    }


def test_the_library_tests_a_new_segment(project):
    def generate_day(index, **options):
        return generate_predictions(project.get_day(index), day_number=index, **options)

    frames = [generate_day(index, rows=2000) for index in range(-14, 18)]
    frames += [generate_day(i, country="US", auc=0.9 if i < 16 else 0.65) for i in range(18)]
    alerts = rocwatch.detect_alerts(
        pl.concat(frames), (project.get_day(-14), project.get_day(-1)), segments=["country"]
    )
    alerts = alerts.filter(pl.col("segment").str.contains("US"), kind="auc")
    assert alerts.select("severity", "opened").rows() == [("critical", project.get_day(16))]


def test_an_alert_below_chance_stays_open_and_no_day_is_read_twice(project, monkeypatch):
    project.update_settings(labels={"revisit": "0d"})
    project.append_baseline()
    project.append_days(range(30), rows=2000)
    project.append_days(range(30), country="US", auc=0.3)
    project.run_after_day(10)
    ranges, read_chunks = [], SourceReader.read_chunks
    monkeypatch.setattr(
        SourceReader, "read_chunks", lambda *args: ranges.append(args[1:3]) or read_chunks(*args)
    )
    project.run_after_day(29)
    assert ranges == [(project.get_day(11), project.get_day(29))]
    assert project.get_result(29, country="US")["baseline_auc"] == pytest.approx(0.3, abs=0.01)
    assert project.get_alert_history(country="US") == [("critical", 0, None, None)]


def test_a_lasting_rise_warns_of_a_stale_baseline_and_expires(project):
    project.disable_drift()
    project.update_settings(segments=[])
    project.append_baseline(auc=0.8)
    project.append_days([*range(10), *range(50, 70)], auc=0.8)
    project.append_days(range(10, 50), auc=0.92)
    project.run_after_day(49)
    (alert,) = project.list_alerts()
    assert (alert.kind, alert.severity, alert.closed) == ("stale_baseline", "warning", None)
    assert f"start: {project.get_day(22)}, end: {project.get_day(49)}" in alert.details.reason
    project.run_after_day(69)
    (alert,) = project.list_alerts("stale_baseline")
    assert alert.close_reason == "expired" and "no longer above" in alert.details.reason

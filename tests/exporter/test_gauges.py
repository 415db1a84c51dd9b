"""The gauges of a model."""

import re
from datetime import UTC, datetime, time
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from monitor.errors import SourceError
from monitor.exporter.gauges import FPR_GRID
from tests.support.shared import ROOT

OVERALL = {"model": "fraud", "dimension": "overall", "segment": "overall"}


def drop_labels_after(row_count):
    label = pl.when(pl.int_range(pl.len()) < row_count).then("label")
    return lambda rows: rows.with_columns(label=label)


@pytest.fixture
def evaluated_project(project):
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    return project


def test_gauges_equal_the_stored_result(evaluated_project, scrape):
    response, result = scrape(), evaluated_project.get_result(0, country="DE")
    labels = {"model": "fraud", "dimension": "country", "segment": "country=DE"}
    assert response.find_samples("auc", segment="country=DE")[0].labels == labels
    names = {"delong_p_value": "p_value", "adjusted_p_value": "p_adjusted"}
    for name in ("auc", "baseline_auc", "auc_ci_low", "auc_ci_high", *names):
        assert response.get_value(name, **labels) == result[names.get(name, name)] is not None
    for name in ("tpr_at_fpr", "baseline_tpr_at_fpr"):
        assert response.get_values_by_label("fpr", name, **labels) == result[name]
    rows = {"positive": 120, "negative": 280, "unlabelled": 0, "invalid": 0}
    assert response.get_values_by_label("outcome", "rows", **labels) == rows
    assert response.get_value("source_up") == response.get_value("store_up") == 1
    assert response.get_value("last_success_timestamp_seconds") == (
        datetime.combine(evaluated_project.get_day(1), time(6), UTC).timestamp()
    )
    response.assert_valid_exposition()


def test_the_day_starts_in_the_models_time_zone(project, scrape):
    project.update_settings(timezone="Asia/Tokyo")
    project.append_baseline()
    project.run_after_day(0)
    start = datetime.combine(project.get_day(0), time(), ZoneInfo("Asia/Tokyo"))
    assert scrape().get_value("evaluated_day_timestamp_seconds") == start.timestamp()


def test_every_family_is_exported_and_documented_before_any_run(project, scrape):
    def list_header_names():
        return re.findall(r"^# (?:HELP|TYPE) (\w+)", scrape().text, re.MULTILINE)

    before = list_header_names()
    assert not scrape().find_samples("auc") and not (project.directory / "store.db").exists()
    project.append_baseline()
    project.run_after_day(0)
    assert list_header_names() == before
    documented = re.findall(r"`(rocwatch_\w+)`", (ROOT / "docs/metrics.md").read_text())
    assert set(documented) == set(before)


def test_undefined_values_have_no_sample(evaluated_project, scrape):
    assert scrape().get_value("auc", segment="country=DE")
    evaluated_project.append_days([1], country="NZ")
    evaluated_project.append_days([1], country="FR", share=0)
    evaluated_project.run_after_day(1)
    response = scrape()
    assert response.get_values_by_label("segment", "auc").keys() == {"overall", "country=NZ"}
    assert response.get_values_by_label("segment", "delong_p_value").keys() == {"overall"}
    assert {
        sample.labels["segment"]: sample.labels["status"]
        for sample in response.find_samples("status")
    } == {
        "overall": "tested",
        "country=DE": "no_data",
        "country=FR": "too_little_data",
        "country=NZ": "no_baseline",
    }
    assert "NaN" not in response.text and "Inf" not in response.text

    evaluated_project.run_after_day(2)
    response = scrape()
    assert not response.find_samples("auc") and response.get_value("source_up") == 1
    assert response.get_value("alert_firing", kind="no_data", **OVERALL) == 1


def test_gauges_stay_on_the_day_before_those_that_wait_for_labels(evaluated_project, scrape):
    evaluated_project.append_days([1], drop_labels_after(200))
    evaluated_project.append_days([2], drop_labels_after(100))
    evaluated_project.run_after_day(2)
    response = scrape()
    assert response.get_value("auc", **OVERALL) == evaluated_project.get_result(0)["auc"]
    assert response.get_value("label_coverage_ratio", **OVERALL) == 1
    assert response.get_value("waiting_for_labels") == 2
    assert response.get_values_by_label("days_back", "waiting_label_coverage_ratio") == {
        "0": 0.25,
        "1": 0.5,
    }

    evaluated_project.delete_days([1, 2])
    evaluated_project.append_days([1, 2])
    evaluated_project.run_after_day(2)
    response = scrape()
    assert response.get_value("auc", **OVERALL) == evaluated_project.get_result(2)["auc"]
    assert not response.find_samples("waiting_label_coverage_ratio")


def test_the_baseline_is_pending_then_provisional_then_frozen(project, scrape):
    project.append_days(range(-14, 0), drop_labels_after(390))
    for day, state in ((-3, "pending"), (-1, "provisional"), (8, "frozen")):
        project.run_after_day(day)
        assert scrape().get_values_by_label("state", "baseline_state") == {state: 1}
    assert scrape().get_value("baseline_label_coverage_ratio") == 390 / 400


def test_an_alert_fires_until_it_is_closed_and_shows_its_silence(evaluated_project, scrape):
    evaluated_project.append_days([1, 2], auc=0.6)
    evaluated_project.run_after_day(2)
    alert_labels = {"kind": "auc", "severity": "critical", "segment": "country=DE"}
    response = scrape()
    assert response.get_value("alert_firing", **alert_labels) == 1 and not response.find_samples(
        "alert_silenced"
    )
    assert response.get_value("model_severity") == response.get_value("severity", **OVERALL) == 2

    added = evaluated_project.run_cli(
        "silence", "add", "--segment", "country=DE", "--for", "1h", "--reason", "x"
    )
    assert added.status == 0, added.err
    response = scrape()
    assert (
        response.get_value("alert_firing", **alert_labels)
        == response.get_value("alert_silenced", **alert_labels)
        == 1
    )
    assert not response.find_samples("alert_silenced", **OVERALL)

    for open_alert in evaluated_project.list_alerts():
        assert evaluated_project.run_cli("alerts", "close", open_alert.id).status == 0
    response = scrape()
    assert not response.find_samples("alert_firing") and response.get_value("model_severity") == 0


def test_a_recomputed_day_shows_in_the_next_scrape(evaluated_project, scrape):
    assert scrape().get_value("auc", **OVERALL) > 0.85
    evaluated_project.delete_days([0])
    evaluated_project.append_days([0], auc=0.7)
    evaluated_project.recompute_days(0, 0)
    assert scrape().get_value("auc", **OVERALL) == evaluated_project.get_result(0)["auc"] < 0.75


def test_a_failing_source_is_down_and_its_last_results_stay(evaluated_project, scrape):
    evaluated_project.source.execute("ALTER TABLE log RENAME TO moved")
    with pytest.raises(SourceError):
        evaluated_project.run_after_day(1)
    response = scrape()
    assert response.get_value("source_up") == 0 and response.get_value("auc", **OVERALL)
    evaluated_project.source.execute("ALTER TABLE moved RENAME TO log")
    evaluated_project.run_after_day(1)
    assert scrape().get_value("source_up") == 1


def test_a_model_removed_from_the_settings_is_not_exported(evaluated_project, scrape):
    scrape.process_metrics.rows_read.labels("fraud").inc()
    assert scrape().get_value("rows_read_total") == 1
    evaluated_project.update_settings(name="other")
    assert '"fraud"' not in scrape().text


def test_special_segment_values_are_escaped_to_distinct_labels(project, scrape):
    texts = ["", "null", "None", "overall", "%NULL", "US", "us", '15" screen', "a,b=c", "<b>"]
    texts += ["<!channel>", "@everyone", "=1+1", "a\nb", "a\\nb", "日本", '"} 1\nrocwatch_auc{a="']
    project.append_baseline()
    for size, country in enumerate([None, *texts], 20):
        project.append_days([0], country=country, rows=size)
    project.run_after_day(0)
    response = scrape()
    response.assert_valid_exposition()
    sizes = {
        label.removeprefix("country="): sum(
            sample.value for sample in response.find_samples("rows", segment=label)
        )
        for label in response.get_values_by_label("segment", "auc", dimension="country")
    }
    assert sizes.pop("%NULL") == 20
    assert {unquote(label): size for label, size in sizes.items()} == {
        text: size for size, text in enumerate(texts, 21)
    }


def test_max_segments_selects_overall_then_alerting_then_the_largest_segments(project, scrape):
    sizes = {"small": 300, "medium": 1000, "large": 2000, "largest": 3000}
    for country, rows in sizes.items():
        project.append_baseline(country, rows=rows)
        project.append_days([0], country=country, rows=rows, auc=0.6 if country == "small" else 0.9)
    project.run_after_day(0)
    order = ["overall", *(f"country={name}" for name in ("small", "largest", "large", "medium"))]
    for limit in range(1, 7):
        project.update_settings({"metrics": {"max_segments": limit, "curve_segments": 1}})
        response = scrape()
        assert response.get_values_by_label("segment", "auc").keys() == set(order[:limit])
        assert response.get_value("segments_left_out") == max(0, 5 - limit)
        assert response.get_value("segments", status="tested") == 5
        assert response.get_value("alert_firing", segment="country=small", kind="auc") == 1
        for detail in ("curve_tpr", "partial_auc"):
            assert {sample.labels["segment"] for sample in response.find_samples(detail)} == set(
                order[: min(limit, 2)]
            )


def test_curves_lie_on_the_grid_and_agree_with_the_exact_tprs(evaluated_project, scrape):
    response = scrape()
    for curve, exact in (("day", "tpr_at_fpr"), ("baseline", "baseline_tpr_at_fpr")):
        tprs = response.get_values_by_label("fpr", "curve_tpr", curve=curve, **OVERALL)
        assert list(map(float, tprs)) == list(FPR_GRID) and tprs["1"] == 1
        targets = evaluated_project.get_result(0)[exact]
        assert {fpr: tprs[fpr] for fpr in targets} == pytest.approx(targets, abs=0.02)


def test_rounding_shows_its_bound_and_an_inverted_curve_its_diagnostic(project, scrape):
    project.update_settings(source=project.model["source"] | {"round_scores": 2})
    project.append_baseline()
    project.append_days([0], auc=0.1)
    project.run_after_day(0)
    response = scrape()
    assert (
        response.get_value("auc_error_bound", **OVERALL)
        == project.get_result(0)["auc_error_bound"]
        > 0
    )
    assert response.get_value("reading", reading="inverted", **OVERALL) == 1


def test_each_class_has_a_label_and_the_averages_have_none(project, scrape):
    project.update_settings(
        {"metrics": {"max_segments": 1}}, columns={"classes": {0: "rest", 1: "score"}}
    )
    project.source.execute("ALTER TABLE log ADD COLUMN rest REAL")
    project.append_days(
        range(-14, 1), lambda rows: rows.with_columns(rest=1 - pl.col("score") ** 2)
    )
    project.run_after_day(0)
    response = scrape()
    response.assert_valid_exposition()
    results = {row["class"]: row for row in project.list_results() if not row["segment"]}
    assert response.get_values_by_label("class", "auc") == {
        name: results[name]["auc"] for name in (None, "0", "1")
    }
    assert response.get_values_by_label("class", "weighted_auc") == {
        None: results[None]["auc_weighted"]
    }
    assert (
        response.get_values_by_label("class", "one_vs_one_auc")[None]
        == results[None]["auc_one_vs_one"]
    )


def test_a_challengers_gain_is_on_the_rows_that_it_scored(project, scrape):
    project.update_settings(columns={"challengers": ["same"]})
    project.source.execute("ALTER TABLE log ADD COLUMN same REAL")
    lower_half = pl.when(pl.col("score") < 0.5).then("score")
    project.append_days(range(-14, 1), lambda rows: rows.with_columns(same=lower_half))
    project.run_after_day(0)
    response = scrape()
    assert (
        response.get_value("challenger_auc", **OVERALL)
        < response.get_value("auc", **OVERALL) - 0.05
    )
    assert response.get_value("challenger_auc_gain", challenger="same", **OVERALL) == 0


def test_a_tiny_segment_does_not_displace_the_worst_segment(project, scrape):
    project.update_settings({"metrics": {"curve_segments": 1}}, alerts={"disable": ["volume"]})
    project.append_baseline("large", "tiny")
    project.append_days([0], country="large", auc=0.88)
    project.append_days([0], country="tiny", auc=0.1, rows=8)
    project.run_after_day(0)
    assert {sample.labels["segment"] for sample in scrape().find_samples("curve_tpr")} == {
        "overall",
        "country=large",
    }


def test_min_class_count_of_an_override_decides_whether_p_values_are_withheld(project, scrape):
    overrides = [{"segment": {"country": "DE"}, "min_class_count": 500}]
    project.update_settings(alerts={"overrides": overrides})
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    metrics = scrape()
    assert metrics.get_value("delong_p_value", segment="overall") is not None
    assert metrics.get_value("delong_p_value", segment="country=DE") is None
    assert metrics.get_value("p_value_withheld", segment="country=DE") == 1

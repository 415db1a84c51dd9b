"""A new metric takes only its computation and a catalog entry."""

import pytest

from monitor.stats import catalog
from monitor.stats.binary_metrics import RocAnalysis
from monitor.stats.catalog import GaugeDefinition, MetricDefinition


def add_gini_metric(monkeypatch):
    compute_metrics = RocAnalysis.compute_metrics
    monkeypatch.setattr(
        RocAnalysis,
        "compute_metrics",
        lambda analysis, *arguments: (
            compute_metrics(analysis, *arguments) | {"gini": 2 * analysis.auc.value - 1}
        ),
    )
    gauge = GaugeDefinition("gini", "Gini coefficient.", "The baseline's Gini coefficient.")
    definition = MetricDefinition("gini", has_baseline_field=True, gauges=(gauge,))
    monkeypatch.setattr(catalog, "METRICS", (*catalog.METRICS, definition))


def get_overall_result(project, day_index):
    day = project.get_day(day_index)
    return project.run_cli("results", "--from", day, "--to", day, "--format", "json").json[0]


def test_a_new_metric_appears_in_results_and_gauges(project, scrape, monkeypatch):
    add_gini_metric(monkeypatch)
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    result, response = get_overall_result(project, 0), scrape()
    for prefix in ("", "baseline_"):
        assert result[f"{prefix}gini"] == pytest.approx(2 * result[f"{prefix}auc"] - 1)
        assert response.get_value(f"{prefix}gini", segment="overall") == result[f"{prefix}gini"]
    assert "# HELP rocwatch_gini Gini coefficient.\n" in response.text


def test_results_stored_before_a_metric_existed_give_null(project, scrape, monkeypatch):
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    add_gini_metric(monkeypatch)
    result = get_overall_result(project, 0)
    assert (result["gini"], result["baseline_gini"]) == (None, None)
    assert scrape().find_samples("auc") and not scrape().find_samples("gini")

    project.append_days([1])
    project.run_after_day(1)
    result = get_overall_result(project, 1)
    assert result["gini"] == pytest.approx(2 * result["auc"] - 1)

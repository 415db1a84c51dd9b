"""The gauges of the latest day that has ended: volume, drift and the estimated AUC."""

from dataclasses import replace

import polars as pl
import pytest

from monitor.exporter import latest_day
from monitor.store.database import Store
from tests.support.alerts import build_alert, store_alerts
from tests.support.drift import FEATURES, IS_BRAZIL, append_payments, load_payments, replace_where


def remove_labels(rows):
    return rows.with_columns(label=pl.lit(None, pl.Int64))


@pytest.fixture
def drifted_project(project):
    """Days 2 to 4 wait for labels, and `amount` is NULL in Brazil on day 4."""
    load_payments(project, 1, features=FEATURES, threshold=0.5, labels={"delay": "3d"})
    append_payments(project, [2, 3], remove_labels)
    break_amount = replace_where(IS_BRAZIL, amount=None)
    append_payments(project, [4], lambda rows: remove_labels(break_amount(rows)))
    project.run_after_day(4)
    return project


def test_new_gauges_describe_the_waiting_day_and_old_ones_the_labelled_day(drifted_project, scrape):
    response, result = scrape(), drifted_project.get_result(4, country="BR")
    response.assert_valid_exposition()
    labels = {"model": "fraud", "dimension": "country", "segment": "country=BR"}
    assert response.find_samples("score_psi", **labels)[0].labels == labels
    assert result["status"] == "waiting_for_labels"
    for name in ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high", "score_psi"):
        assert response.get_value(name, **labels) == result[name] is not None
    share = response.get_value("predicted_positive_ratio", **labels)
    assert share == result["predicted_positive_share"] > 0
    assert response.get_value("estimate_unreliable", **labels) == 1
    assert response.get_value("latest_day_rows", **labels) == result["n_unlabelled"]
    assert response.get_value("auc", **labels) == drifted_project.get_result(1, country="BR")["auc"]
    assert response.get_value("latest_day_expected_rows") == pytest.approx(600, rel=0.2)

    null_shares = response.get_values_by_label("feature", "feature_null_ratio", **labels)
    assert null_shares == {"amount": 1, "limit": 0, "device": 0}
    psi = response.get_values_by_label("feature", "feature_psi", **labels)
    assert psi["amount"] > 1 > psi["limit"]
    assert response.get_value("alert_firing", kind="feature_drift", feature="amount", **labels) == 1
    for period in ("day", "baseline"):
        shares = response.get_values_by_label("bin", "score_bin_ratio", period=period)
        assert len(shares) == 10 and sum(shares.values()) == pytest.approx(1, abs=0.01)


def test_feature_series_are_capped_with_overall_and_alerts_first(
    drifted_project, scrape, monkeypatch
):
    def list_pairs():
        samples = scrape().find_samples("feature_psi")
        return {(sample.labels["segment"], sample.labels["feature"]) for sample in samples}

    overall = {("overall", name) for name in FEATURES}
    drifted_project.update_settings({"metrics": {"max_segments": 2}})
    assert list_pairs() == overall | {("country=BR", name) for name in FEATURES}
    assert len(scrape().find_samples("estimated_auc")) == 2
    monkeypatch.setattr(latest_day, "MAX_FEATURE_SERIES", 4)
    drifted_project.update_settings({"metrics": {"max_segments": 500}})
    assert list_pairs() == overall | {("country=BR", "amount")}
    drifted_project.update_settings(features=["limit"])
    assert {name for _, name in list_pairs()} == {"limit"}


def test_a_labelled_day_has_no_estimate_and_an_empty_day_zero_rows(project, scrape):
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    response = scrape()
    assert response.get_value("latest_day_rows", segment="overall") == 400
    assert not response.find_samples("estimated_auc") and "model_version" not in response.text
    project.run_after_day(1)
    response = scrape()
    assert response.get_value("latest_day_rows", segment="overall") == 0
    assert not response.find_samples("score_psi")


def test_alerts_on_one_series_give_no_duplicate_series(project, scrape):
    project.run_cli("migrate")
    incidents = {"s1": "a", "s2": "a", "s3": "b"}
    slices = [build_alert(key, {}, kind="slice", incident=incidents[key]) for key in incidents]
    features = [
        replace(build_alert(name, {}, kind="feature_drift"), feature=name) for name in FEATURES
    ]
    with Store(project.settings.store) as store:
        store_alerts(store, *slices, *features)
    assert project.run_cli("silence", "add", "--for", "1h", "--reason", "x").status == 0
    response = scrape()
    response.assert_valid_exposition()
    for name in ("alert_firing", "alert_silenced"):
        assert response.get_values_by_label("feature", name) == dict.fromkeys([None, *FEATURES], 1)
    counts = response.get_values_by_label("incident", "incident_alerts", kind="slice")
    assert counts == {"a": 2, "b": 1}

"""The results' estimate columns, over daily runs on a log whose labels come late."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

import rocwatch
from monitor.pipeline import estimates
from tests.support.partial_labels import FIRST_DAY, shuffle_labels, simulate_predictions
from tests.support.project import BASELINE_DAYS, Project

DELAY_DAYS, LAST_DAY = 8, 11
FIELDS = ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high", "estimate_unreliable")
INDEX, LABEL, SCORE = map(pl.col, ("index", "label", "score"))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.update_settings(labels={"delay": f"{DELAY_DAYS}d", "revisit": "0d"})
    return project


def simulate_log(first_degraded_day=None, rows_per_day=900):
    """Return rows with their day's `index`, and the `lag` in days after which each is labelled."""
    rows = simulate_predictions(
        3, BASELINE_DAYS + LAST_DAY + 1, -BASELINE_DAYS, rows_per_day
    ).with_columns(
        index=(pl.col("ts") - FIRST_DAY).dt.total_days(),
        lag=(pl.col("draw") * DELAY_DAYS).cast(pl.Int64),
    )
    return (
        rows
        if first_degraded_day is None
        else shuffle_labels(rows, 0.5, first_degraded_day <= INDEX)
    )


def run_on_log(project, rows, index=LAST_DAY, pending_label=None):
    """Load `rows` as they stand after day `index`, and do that day's run."""
    day = pl.lit(project.day_zero) + pl.duration(days=INDEX)
    is_known = INDEX + pl.col("lag") <= index
    known = rows.filter(index >= INDEX).with_columns(
        ts=pl.format("{} 12:00:00", day),
        label=pl.when(is_known).then(LABEL).otherwise(pending_label),
        labelled_at=pl.when(is_known).then(pl.format("{} 13:00:00", day + pl.duration(days="lag"))),
    )
    project.source.execute("DROP TABLE log")
    project.source.load("log", known.drop("index", "lag", "draw"))
    project.run_after_day(index)


def get_errors(project, rows, days, **segment):
    """Return the estimate minus the final AUC on each of `days`."""
    return np.array(
        [
            project.get_result(index, **segment)["estimated_auc"]
            - rocwatch.compute_metrics(rows.filter(index=index, **segment))["auc"].item()
            for index in days
        ]
    )


def list_estimated_days(project):
    results = [
        row for row in project.list_results() if any(row[name] is not None for name in FIELDS)
    ]
    return sorted({project.get_day_index(row["day"]) for row in results})


@pytest.mark.parametrize("pending_label", [None, 0])
def test_incomplete_days_get_estimates_that_follow_a_drop(project, pending_label):
    rows = simulate_log(first_degraded_day=7)
    run_on_log(project, rows, pending_label=pending_label)
    assert list_estimated_days(project) == list(range(4, 12))
    assert np.abs(get_errors(project, rows, range(4, 12))).mean() < 0.03
    assert np.abs(get_errors(project, rows, range(4, 12), country="BR")).mean() < 0.05
    latest = project.get_result(LAST_DAY)
    assert (
        latest["estimated_auc_ci_low"] < latest["estimated_auc"] < latest["estimated_auc_ci_high"]
    )
    assert latest["estimated_auc"] < 0.8
    assert latest["estimate_unreliable"] is False


def test_estimates_sharpen_and_are_cleared_when_the_day_is_complete(project):
    rows, widths = simulate_log(), []
    for index in (5, 10):
        run_on_log(project, rows, index)
        result = project.get_result(4)
        widths.append(result["estimated_auc_ci_high"] - result["estimated_auc_ci_low"])
    assert widths[1] < widths[0] / 2
    run_on_log(project, rows, LAST_DAY + DELAY_DAYS)
    assert list_estimated_days(project) == []


def test_label_times_correct_for_high_scoring_positives_that_come_first(project):
    rows = simulate_log(rows_per_day=3000).with_columns(
        lag=(pl.col("draw") ** (0.8 * (SCORE - 1.8)).exp() * DELAY_DAYS).cast(pl.Int64)
    )
    project.update_settings(columns={"label_time": "labelled_at"})
    run_on_log(project, rows, pending_label=0)
    assert abs(get_errors(project, rows, range(8, 12)).mean()) < 0.01


@pytest.mark.parametrize("sign", [1, -1])
def test_a_baseline_table_gives_estimates_before_any_day_is_complete(project, sign):
    rows = simulate_log().with_columns(SCORE * sign)
    project.source.load("holdout", rows.filter(INDEX < 0).select("country", "score", "label"))
    project.update_settings(baseline={"table": "holdout"}, higher_is_positive=sign > 0)
    run_on_log(project, rows.filter(INDEX >= 0).with_columns(lag=DELAY_DAYS), 5)
    errors = get_errors(project, rows.with_columns(SCORE * sign), range(6))
    assert np.abs(errors).mean() < 0.02


@pytest.mark.parametrize("first_degraded_day", [None, 6])
def test_a_new_version_starts_from_the_ranks_of_its_predecessor(project, first_degraded_day):
    rows = simulate_log(first_degraded_day).with_columns(
        version=pl.when(INDEX >= 6).then(pl.lit("v2")).otherwise(pl.lit("v1")),
        score=pl.when(INDEX >= 6).then(100 + 20 * SCORE).otherwise(SCORE),
    )
    project.update_settings(columns={"version": "version"})
    run_on_log(project, rows)
    results = project.run_cli(
        "results",
        "--from",
        project.get_day(6),
        "--to",
        project.get_day(LAST_DAY),
        "--format",
        "json",
    ).json
    errors = [
        row["estimated_auc"]
        - rocwatch.compute_metrics(rows.filter(index=project.get_day_index(row["day"])))["auc"][0]
        for row in results
        if not row["segment"]
    ]
    assert len(errors) == 6
    assert np.abs(errors).mean() < 0.03
    assert all(row["estimated_auc"] for row in results)


def test_a_predecessor_with_declined_rows_gives_estimates_during_its_revisit_period(project):
    rows = simulate_log().with_columns(
        version=pl.when(INDEX >= 6).then(pl.lit("v2")).otherwise(pl.lit("v1")),
        label=pl.when(SCORE.quantile(0.99) > SCORE).then(LABEL),
    )
    project.update_settings(
        columns={"version": "version"}, labels={"delay": f"{DELAY_DAYS}d", "revisit": "30d"}
    )
    run_on_log(project, rows)
    results = project.run_cli("results", "--from", project.get_day(6), "--format", "json").json
    estimates = [row["estimated_auc"] for row in results if not row["segment"]]
    expected = rocwatch.compute_metrics(rows)["auc"][0]
    assert estimates == pytest.approx([expected] * 6, abs=0.05)


def test_an_idle_run_computes_nothing_and_a_recompute_restores_the_estimates(project):
    run_on_log(project, simulate_log())
    before = project.get_result(10)
    with patch.object(estimates, "_compute_estimates", side_effect=AssertionError) as compute:
        project.run_after_day(LAST_DAY)
    compute.assert_not_called()
    assert project.get_result(10) == before


def test_estimates_are_unreliable_while_a_score_alert_is_open(project):
    run_on_log(project, simulate_log().with_columns(SCORE + 3 * (INDEX >= 10)))
    assert [alert.closed for alert in project.list_alerts("score_drift")] == [None]
    assert {row["estimate_unreliable"] for row in project.list_results(4, LAST_DAY)} == {True}
    assert project.get_result(3)["estimate_unreliable"] is None

"""`compute_drift`, and the drift alerts of `detect_alerts`."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.spatial.distance import jensenshannon

import rocwatch
from monitor.detection.drift.forecast import Screen
from monitor.stats import partitions
from tests.support.drift import (
    FEATURES,
    IS_BRAZIL,
    append_payments,
    build_log,
    generate_payments,
    load_payments,
    replace_where,
)

BASELINE, DATA = (generate_payments("2026-01-01", i, 4000).drop("ts", "label") for i in (0, 1))


def test_an_infinity_that_the_baseline_has_is_not_unseen():
    add_infinity = replace_where(pl.col("amount") > 120, amount=np.inf)
    rows = [
        rocwatch.compute_drift(add_infinity(DATA), baseline, ["amount"])
        .filter(feature="amount")
        .row(0, named=True)
        for baseline in (add_infinity(BASELINE), BASELINE)
    ]
    assert rows[0]["unseen_share"] == 0
    assert rows[0]["mean"] == pytest.approx(rows[0]["baseline_mean"], rel=0.1)
    assert rows[0]["mean"] < 120
    assert rows[1]["unseen_share"] == pytest.approx((DATA["amount"] > 120).mean())


def test_figures_match_numpy_without_labels():
    data = replace_where(IS_BRAZIL, amount=None)(DATA).with_columns(pl.col("score") ** 2)
    drift = rocwatch.compute_drift(
        data.to_pandas(), BASELINE, FEATURES, segments=["country"], threshold=0.5
    )
    assert drift["feature"].head(4).to_list() == [None, *FEATURES]
    edges = np.quantile(BASELINE["score"], np.arange(1, 10) / 10, method="inverted_cdf")
    before, after = (np.bincount(edges.searchsorted(t["score"])) / len(t) for t in (BASELINE, data))
    score = drift.row(0, named=True)
    assert score["segment"] == "overall" and score["psi"] == score["score_psi"]
    assert score["psi"] == pytest.approx(((after - before) * np.log(after / before)).sum())
    assert score["js_distance"] == pytest.approx(jensenshannon(before, after, base=2), abs=1e-3)
    assert score["predicted_positive_share"] == pytest.approx((data["score"] >= 0.5).mean())
    amount = drift.filter(feature="amount")
    assert amount["null_share"].to_list() == [
        pytest.approx(data["amount"].is_null().mean()),
        1,
        0,
        0,
    ]
    assert amount["mean"][0] == pytest.approx(data["amount"].mean())


def test_a_weight_counts_as_repeated_rows():
    weighted = [t.with_columns(weight=1 + pl.row_index() % 2) for t in (DATA, BASELINE)]
    repeated = [pl.concat([table, table.filter(weight=2)]) for table in weighted]
    drift, expected = (
        rocwatch.compute_drift(*weighted, ["device"], weight="weight"),
        rocwatch.compute_drift(*repeated, ["device"]),
    )
    assert drift["psi"].to_list() == pytest.approx(expected["psi"].to_list())


@pytest.mark.parametrize("group_items", [1, 20, 10_000])
def test_regrouping_per_dimension_changes_nothing(monkeypatch, group_items):
    tables = [t.with_columns(shard=pl.row_index() % 50) for t in (DATA, BASELINE)]
    options = {"segments": ["country", "shard", ["device", "country"]], "threshold": 0.4}
    expected = rocwatch.compute_drift(*tables, FEATURES, **options)
    monkeypatch.setattr(partitions, "_MAX_UNPARTITIONED_GROUPS", 0)
    monkeypatch.setattr(partitions, "_MIN_UNPARTITIONED_GROUP_ITEMS", 10**6)
    monkeypatch.setattr(partitions, "_TARGET_GROUP_ITEMS", group_items)
    assert_frame_equal(rocwatch.compute_drift(*tables, FEATURES, **options), expected)


@pytest.mark.parametrize(
    "values",
    [
        [None] * 4,
        [1.0] * 4,
        [float("inf"), float("-inf"), float("nan"), 1e308],
        [True, False, None, True],
        ["", "NULL", "(other)", None],
        [date(2026, 1, 1)] * 4,
    ],
)
def test_any_column_has_no_drift_from_itself(values):
    table = pl.DataFrame({"score": [0.1, float("inf"), None, -2.0] * 20, "x": values * 20})
    assert rocwatch.compute_drift(table, table, ["x"])["psi"].to_list() == [0, 0]


def test_a_new_segment_has_no_psi_and_identifiers_are_not_unseen():
    baseline, data = (
        t.with_columns(user=pl.col("score").cast(pl.String)) for t in (BASELINE, DATA)
    )
    drift = rocwatch.compute_drift(
        data, baseline.filter(~IS_BRAZIL), ["user"], segments=["country"]
    )
    assert drift.filter(segment="country=BR")["psi"].to_list() == [None, None]
    assert drift.filter(feature="user")["unseen_share"].max() == 0


def test_a_missing_feature_is_named():
    with pytest.raises(ValueError, match=r"features='amount' is not a column of baseline"):
        rocwatch.compute_drift(DATA, BASELINE.drop("amount"), FEATURES)


def test_the_screen_of_a_catch_up_changes_no_alert(project, monkeypatch):
    # Each day's factor is about as far from 1 as the limits of volume and of the scores' level.
    factors = {25: 0.72, 31: 0.66, 39: 0.85, 47: 0.45, 58: 0.78}
    days = [build_log(project, [i], rows=600 * factors.get(i, 1)) for i in range(-14, 65)]
    log = pl.concat(
        day.with_columns(pl.col("score") ** factors.get(i, 1)) for i, day in enumerate(days, -12)
    )
    baseline = project.get_day(-14), project.get_day(-1)
    options = {"segments": ["country"], "disable": ["auc", "partial_auc"]}
    expected = rocwatch.detect_alerts(log, baseline, **options)
    monkeypatch.setattr(Screen, "check_day", lambda *_: None)
    assert {"volume", "score_drift"} <= set(expected["kind"])
    assert_frame_equal(rocwatch.detect_alerts(log, baseline, **options), expected)


def test_detect_alerts_gives_the_daemons_drift_alerts(project):
    change = replace_where(IS_BRAZIL, amount=None, score=pl.col("score") / 10)
    load_payments(project, 1, features=FEATURES, labels={"delay": "30d"})
    append_payments(project, [2, 3], change)
    project.run_after_day(3)
    log = pl.concat([build_log(project, range(-14, 2)), build_log(project, [2, 3], change)])
    alerts = rocwatch.detect_alerts(
        log,
        (project.get_day(-14), project.get_day(-1)),
        now=project.get_run_time(3),
        name="fraud",
        segments=["country"],
        features=FEATURES,
        labels={"delay": "30d"},
    )
    fields = "id", "kind", "feature", "severity", "reason"
    expected = project.run_cli("alerts", "--all", "--format", "json").json
    rows = [tuple(row[name] for name in fields) for row in expected if "drift" in row["kind"]]
    assert len(rows) == 2
    assert alerts.filter(pl.col("kind").str.contains("drift")).select(fields).rows() == rows


def test_a_low_maximum_of_heavy_tailed_scores_is_no_drift():
    random, days = np.random.default_rng(0), np.repeat(np.arange(8), 600)
    scores = np.minimum(np.exp(random.normal(-5.3, 1.2, len(days))), 0.2)
    # Each day but the last has one of the rare high scores.
    scores[: 7 * 600 : 600] = random.uniform(0.6, 0.7, 7)
    log = pl.DataFrame(
        {
            "ts": np.datetime64("2026-01-01") + days.astype("timedelta64[D]"),
            "score": scores,
            "label": random.random(len(days)) < 0.2,
        }
    )
    alerts = rocwatch.detect_alerts(log, ("2026-01-01", "2026-01-07"))
    assert "score_drift" not in alerts["kind"]


def test_clipping_of_heavy_tailed_scores_is_critical_with_a_long_history():
    random, days = np.random.default_rng(1), np.repeat(np.arange(16), 2000)
    scores = 1 / (1 + np.exp(random.normal(4.5, 2, len(days))))
    log = pl.DataFrame(
        {
            "ts": np.datetime64("2026-01-01") + days.astype("timedelta64[D]"),
            "score": np.where(days == 15, np.minimum(scores, 0.45), scores),
            "label": random.random(len(days)) < scores,
        }
    )
    alerts = rocwatch.detect_alerts(log, ("2026-01-01", "2026-01-14"))
    assert alerts.filter(kind="score_drift")["severity"].to_list() == ["critical"]

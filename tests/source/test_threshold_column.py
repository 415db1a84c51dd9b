"""`columns.threshold`: rates at the cut-off that each row was decided by."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rocwatch
from monitor.detection.calculator import MetricCalculator
from monitor.source.checksums import are_checksums_equal, compute_checksums
from monitor.stats.grouped_scores import GroupedScores
from tests.support.reading import DAY_ONE, NOON, build_model, open_reader, read_groups

ROW_COUNT = 600


def generate_log():
    random = np.random.default_rng(3)
    label = random.integers(0, 2, ROW_COUNT)
    country = random.choice(["BR", "DE", "US"], ROW_COUNT)
    return pl.DataFrame(
        {
            "ts": [NOON] * ROW_COUNT,
            "label": label,
            "score": (random.uniform(0, 0.8, ROW_COUNT) + 0.2 * label).round(2),
            "other": random.random(ROW_COUNT),
            "country": country,
            "w": random.uniform(1, 5, ROW_COUNT),
            "user": random.integers(0, 100, ROW_COUNT),
            "constant": 0.3,
            "cutoff": [{"BR": 0.3, "DE": 0.6, "US": None}[name] for name in country],
        }
    )


def compute_rates(model):
    metrics = MetricCalculator(model).compute_metrics(GroupedScores.from_frame(read_groups(model)))
    rates = metrics.sort("series_id").select("at_threshold", "estimates")
    return rates.unnest(separator=".").drop("at_threshold.threshold")


@pytest.mark.parametrize(
    ("source", "columns", "settings"),
    [
        ({}, {}, {}),
        ({}, {"weight": "w", "entity": "user"}, {"higher_is_positive": False}),
        ({"round_scores": 1}, {"weight": "w"}, {}),
        ({}, {"classes": {"0": "other", "1": "score"}}, {}),
    ],
)
def test_a_constant_column_equals_the_setting(warehouse, source, columns, settings):
    warehouse.load("log", generate_log())
    settings = settings | {"segments": ["country"]}
    by_column = build_model(
        warehouse, source, columns=columns | {"threshold": "constant"}, **settings
    )
    by_setting = build_model(warehouse, source, columns=columns, threshold=0.3, **settings)
    assert_frame_equal(compute_rates(by_column), compute_rates(by_setting), rel_tol=1e-9)


@pytest.mark.parametrize("default", [None, 0.5])
def test_a_null_cutoff_falls_back_on_the_setting_or_is_left_out(warehouse, default):
    log = generate_log()
    warehouse.load("log", log)
    decided = log.with_columns(pl.coalesce("cutoff", pl.lit(default))).drop_nulls("cutoff")
    weights = decided.group_by("label", pl.col("score") >= pl.col("cutoff")).agg(pl.sum("w"))
    expected = pytest.approx(weights.sort("label", "score")["w"].to_list())
    model = build_model(
        warehouse, columns={"threshold": "cutoff", "weight": "w"}, threshold=default
    )
    stored = compute_rates(model).row(0, named=True)
    metrics = rocwatch.compute_metrics(
        log, threshold_column="cutoff", weight="w", threshold=default
    )
    cells = ("tn", "fp", "fn", "tp")
    assert [stored[f"at_threshold.{cell}"] for cell in cells] == expected
    assert [metrics["at_threshold"][0][cell] for cell in cells] == expected
    assert metrics["at_threshold"][0]["threshold"] is None
    assert metrics["n_pos"][0] + metrics["n_neg"][0] == ROW_COUNT


def test_checksums_show_a_changed_decision(warehouse):
    warehouse.load("log", generate_log())
    model = build_model(warehouse, columns={"threshold": "cutoff"}, segments=["country"])
    expected = compute_checksums(read_groups(model))[DAY_ONE]
    for is_unchanged in (True, False):
        with open_reader(model) as reader:
            checksum = reader.read_checksums(DAY_ONE, DAY_ONE)[DAY_ONE]
        assert are_checksums_equal(checksum, expected) is is_unchanged
        warehouse.execute("UPDATE log SET cutoff = 0.9 WHERE country = 'DE'")


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_a_baseline_table_without_the_column_uses_the_setting(warehouse):
    warehouse.load("log", generate_log())
    baseline = {"query": "SELECT score, label FROM log"}
    model = build_model(
        warehouse, columns={"threshold": "cutoff"}, threshold=0.5, baseline=baseline
    )
    with open_reader(model) as reader:
        groups = reader.read_baseline_table()
    assert groups.filter("predicted_0")["rows"].sum() == (generate_log()["score"] >= 0.5).sum()

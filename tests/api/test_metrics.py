"""The library's metrics, curves and tests, against pROC and scikit-learn."""

import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import rocwatch
from tests.support.shared import ROOT

CASES = json.loads((ROOT / "tests/stats/proc_cases.json").read_text())["cases"]
for_each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def load_sample(case, name):
    return pl.DataFrame({key: values for key, values in case[name].items() if values}, strict=False)


def approximate(expected):
    return None if expected is None else pytest.approx(expected, abs=1e-12, rel=0)


@pytest.fixture(scope="module")
def data():
    random, row_count = np.random.default_rng(0), 600
    label = random.integers(0, 2, row_count)
    return pl.DataFrame(
        {
            "label": label,
            "score": (label + random.normal(size=row_count)).round(1),
            "challenger": 2 * label + random.normal(size=row_count),
            "weight": random.uniform(0.5, 2, row_count),
            "country": random.choice(["DE", "US"], row_count),
            "device": random.choice(["ios", "web"], row_count),
        }
    )


@for_each_case
def test_metrics_and_the_area_under_the_curve_equal_proc(case):
    sample, expected = load_sample(case, "a"), case["expected"]["a"]
    (result,) = rocwatch.compute_metrics(sample).to_dicts()
    assert (result["n_pos"], result["n_neg"]) == (expected["n_pos"], expected["n_neg"])
    assert result["auc"] == approximate(expected["auc"])
    assert result["auc_variance"] == approximate(expected["variance"])
    interval = [result["auc_ci_low"], result["auc_ci_high"]]
    assert interval == list(map(approximate, expected["ci95"] or [None, None]))
    if expected["auc"] is not None:
        assert result["tpr_at_fpr"]["0.05"] == approximate(expected["sens_at_spec"]["0.95"])
        curve = rocwatch.compute_roc_curve(sample)
        assert np.trapezoid(curve["tpr"], curve["fpr"]) == approximate(expected["auc"])
        assert len(curve) == 1 + len(set(case["a"]["score"]))


@for_each_case
def test_unpaired_and_paired_tests_equal_proc(case):
    sample, expected = load_sample(case, "a"), case["expected"]
    results = {}
    if expected["unpaired"] and expected["unpaired"]["p"] is not None:
        results["unpaired"] = rocwatch.compare_to_baseline(sample, load_sample(case, "b"))
    if expected["paired"]:
        results["paired"] = rocwatch.compare_models(sample, challengers=["score_b"])
    for name, result in results.items():
        assert result["statistic"].item() == approximate(expected[name]["statistic"])
        p_value = expected[name]["p"]
        assert result["p_value"].item() == (p_value and pytest.approx(p_value, rel=1e-9, abs=0))


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("sign", [1, -1])
def test_each_curve_equals_scikit_learn(data, weight, sign):
    curves = rocwatch.compute_roc_curve(
        data,
        segments=["country", ["country", "device"]],
        challengers=["challenger"],
        weight=weight,
        higher_is_positive=sign > 0,
    ).partition_by("segment", "challenger", as_dict=True)
    assert len(curves) == 2 * (1 + 2 + 4) and next(iter(curves)) == ("overall", None)
    for (segment, challenger), curve in curves.items():
        rows = data.filter(True, **dict(re.findall(r"(\w+)=(\w+)", segment)))
        fpr, tpr, thresholds = roc_curve(
            rows["label"],
            sign * rows[challenger or "score"],
            sample_weight=weight and rows[weight],
            drop_intermediate=False,
        )
        assert curve["threshold"].to_list() == [None, *(sign * thresholds[1:])]
        np.testing.assert_allclose(curve.select("fpr", "tpr"), np.column_stack([fpr, tpr]))
        assert curve.select("fpr", "tpr", "tn", "fn").row(-1) == (1, 1, 0, 0)


def test_each_class_has_metrics_and_a_curve(data):
    options = {"classes": {0: "score", 1: "challenger"}}
    metrics = rocwatch.compute_metrics(data, **options)
    assert metrics["class"].to_list() == [None, "0", "1"]
    curves = rocwatch.compute_roc_curve(data, **options).partition_by("class")
    areas = [np.trapezoid(curve["tpr"], curve["fpr"]) for curve in curves]
    assert metrics["auc"].to_list() == approximate([np.mean(areas), *areas])


def test_a_segment_with_one_class_has_no_auc_and_no_curve(data):
    data = data.filter((pl.col("country") == "US") | (pl.col("label") == 1))
    metrics = rocwatch.compute_metrics(data, segments=["country"])
    assert metrics["auc"].is_null().to_list() == [False, True, False]
    curves = rocwatch.compute_roc_curve(data, segments=["country"])
    assert set(curves["segment"]) == {"overall", "country=US"}


def test_a_comparison_adds_to_the_metrics_and_reports_absent_segments(data):
    current = data.with_columns(pl.col("country").replace("US", "BR"))
    compared = rocwatch.compare_to_baseline(current, data, segments=["country"])
    assert compared.select("segment", "status").rows() == [
        ("overall", "tested"),
        ("country=BR", "no_baseline"),
        ("country=DE", "tested"),
        ("country=US", "no_data"),
    ]
    metrics = rocwatch.compute_metrics(current, segments=["country"])
    assert compared.head(3).select(metrics.columns).equals(metrics)


def test_a_challenger_is_compared_on_the_rows_that_it_scored(data):
    data = data.with_columns(partial=pl.when(device="ios").then("challenger"), absent=None)
    names = ["partial", "challenger", "absent"]
    tests = rocwatch.compare_models(data, names, segments=["country"])
    assert tests["challenger"].to_list() == names * 3
    expected = [
        rocwatch.compute_metrics(rows)["auc"][0] for rows in (data.drop_nulls("partial"), data)
    ]
    assert tests["auc"][:3].to_list() == [*map(approximate, expected), None]


def test_the_manuals_examples_run_and_it_names_every_argument():
    page = (ROOT / "docs/library.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {})
    names = [*rocwatch.Options.__optional_keys__, *set(rocwatch.__all__) - {"Options"}]
    assert [name for name in names if not re.search(rf"`{name}[`=(]", page)] == []


def test_each_curve_of_a_class_is_labelled_with_its_own_segment():
    random, sizes = np.random.default_rng(0), np.arange(30, 60)
    shop = np.repeat(sizes, sizes)
    scores = {name: random.random(len(shop)) for name in "cba"}
    data = pl.DataFrame({"shop": shop, "label": np.resize(list("abc"), len(shop)), **scores})
    curves = rocwatch.compute_roc_curve(data, classes={n: n for n in scores}, segments=["shop"])
    counts = curves.filter(dimension="shop").group_by("segment", "class").len()
    assert set(counts.rows()) == {(f"shop={size}", n, size + 1) for size in sizes for n in scores}

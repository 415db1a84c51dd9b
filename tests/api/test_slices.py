"""`find_degraded_slices`."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from rocwatch import find_degraded_slices
from tests.support.slice_logs import FEATURES, LARGE_ON_IOS, assign_scores, generate_log

BASELINE = generate_log(range(-14, 0))
WINDOW = generate_log(range(7), LARGE_ON_IOS)
IS_IOS = pl.col("device") == "ios"


def find_descriptions(window, baseline=BASELINE, features=FEATURES, **options):
    return find_degraded_slices(window, baseline, features, **options)["description"].to_list()


def compute_auc(rows, weight=None):
    return roc_auc_score(rows["label"], rows["score"], sample_weight=weight and rows[weight])


@pytest.mark.parametrize("weight", [None, "age"])
def test_names_two_conditions_with_exact_metrics(weight):
    (top,) = find_degraded_slices(WINDOW, BASELINE, FEATURES, weight=weight).to_dicts()

    assert sorted(top["conditions"], key=lambda condition: condition["column"]) == [
        {"column": "amount", "values": None, "min": 500, "max": None},
        {"column": "device", "values": ["ios"], "min": None, "max": None},
    ]
    weights = WINDOW[weight] if weight else np.ones(len(WINDOW))
    is_member = WINDOW.select(LARGE_ON_IOS).to_series()
    assert top["row_share"] == pytest.approx(np.average(is_member, weights=weights))
    assert top["auc"] == pytest.approx(compute_auc(WINDOW.filter(LARGE_ON_IOS), weight))
    assert top["baseline_auc"] == pytest.approx(compute_auc(BASELINE.filter(LARGE_ON_IOS), weight))
    assert top["other_auc"] == pytest.approx(compute_auc(WINDOW.filter(~LARGE_ON_IOS), weight))
    other_drop = compute_auc(BASELINE.filter(~LARGE_ON_IOS), weight) - top["other_auc"]
    drop = compute_auc(BASELINE, weight) - compute_auc(WINDOW, weight)
    assert top["drop_share"] == pytest.approx(1 - (1 - top["row_share"]) * other_drop / drop)


@pytest.mark.parametrize("signal", [2.0, 1.0])
def test_names_nothing_without_a_drop_or_for_a_uniform_one(signal):
    slices = find_degraded_slices(generate_log(range(7), signal=signal), BASELINE, FEATURES)
    assert slices.is_empty()
    assert "conditions" in slices.columns


def test_ignores_a_slice_that_was_always_weak():
    is_tv = pl.col("device") == "tv"
    window = generate_log(range(7), is_tv | (pl.col("age") >= 70))
    assert find_descriptions(window, generate_log(range(-14, 0), is_tv))[0].startswith("age ≥ 70")


def test_lists_two_separate_slices():
    window = generate_log(range(7), LARGE_ON_IOS | (pl.col("age") < 24))
    slices = find_degraded_slices(window, BASELINE, FEATURES)
    columns = [{item["column"] for item in items} for items in slices["conditions"]]
    assert sorted(columns, key=len) == [{"age"}, {"amount", "device"}]
    assert slices["drop_share"].sum() == pytest.approx(1, abs=0.15)


def test_joins_the_values_of_one_column():
    rows = generate_log(range(-14, 7)).with_columns(
        shop=pl.format("s{}", pl.col("age") % 12),
    )
    window = assign_scores(rows.tail(7 * 800), pl.col("shop").is_in(["s1", "s5"]))
    (conditions,) = find_degraded_slices(window, rows.head(14 * 800), ["shop"])["conditions"]
    assert sorted(conditions[0]["values"]) == ["s1", "s5"]


def test_finds_shifted_scores_and_the_feature_that_moved_with_them():
    window = generate_log(range(7)).with_columns(
        score=pl.col("score") + 3 * IS_IOS, amount=pl.col("amount") * (1 + 99 * IS_IOS)
    )
    top = find_degraded_slices(window, BASELINE, FEATURES).row(0, named=True)
    assert (top["description"], top["moved_features"]) == ("device=ios", ["amount"])


@pytest.mark.parametrize(("value", "expected"), [(None, "device=NULL"), ("vr", "device=vr")])
def test_finds_a_value_that_the_baseline_lacks(value, expected):
    is_replaced = pl.col("age") % 7 == 0
    window = generate_log(range(7), is_replaced).with_columns(
        device=pl.when(is_replaced).then(pl.lit(value, pl.String)).otherwise("device")
    )
    (top,) = find_degraded_slices(window, BASELINE, FEATURES).to_dicts()
    assert (top["description"], top["baseline_auc"]) == (expected, None)


def test_score_scale_direction_duplicates_and_table_type_do_not_matter():
    expected = find_descriptions(WINDOW)
    assert find_descriptions(WINDOW.with_columns(pl.col("score").exp() * 100)) == expected
    negated = (rows.with_columns(-pl.col("score")) for rows in (WINDOW, BASELINE))
    assert find_descriptions(*negated, higher_is_positive=False) == expected
    assert find_descriptions(WINDOW.drop("ts").lazy(), BASELINE.drop("ts")) == expected
    window, baseline = WINDOW.with_row_index("id"), BASELINE.with_row_index("id")
    repeated = pl.concat([window, window.filter(IS_IOS)])
    assert find_degraded_slices(repeated, baseline, FEATURES, id="id")["row_share"][0] < 0.14


def test_searches_binned_segments_at_their_edges():
    segments = ["device", {"column": "amount", "bins": [123, 500, 777]}]
    (description,) = find_descriptions(WINDOW, features=[], segments=segments)
    assert set(description.split(" and ")) == {"device=ios", "amount ≥ 500"}


def test_finds_the_slice_while_only_some_positives_are_reported():
    is_reported = (pl.col("label") == 1) & (pl.col("age") % 2 == 0)
    window = generate_log(range(7), IS_IOS).with_columns(pl.when(is_reported).then("label"))
    assert find_descriptions(window) == ["device=ios"]


def test_names_the_class_of_a_multi_class_model():
    def add_classes(rows):
        label = pl.when(label=1).then(pl.lit("a")).otherwise(pl.format("b{}", pl.col("age") % 2))
        scores = {name: pl.col("noise") + 2 * (label == name) for name in ("b0", "b1")}
        return rows.with_columns(label=label, **scores)

    classes = {"a": "score", "b0": "b0", "b1": "b1"}
    slices = find_degraded_slices(*map(add_classes, (WINDOW, BASELINE)), FEATURES, classes=classes)
    assert slices["class"].to_list() == ["a"]


def test_accepts_degenerate_features():
    extras = {
        "constant": 1.0,
        "missing": None,
        "unique": pl.int_range(pl.len()).cast(pl.String),
        "infinite": pl.when(IS_IOS & (pl.col("age") < 20)).then(float("inf")).otherwise(1e-320),
        "nan": float("nan"),
        "flag": pl.col("age") > 40,
    }
    tables = (rows.with_columns(**extras) for rows in (WINDOW, BASELINE))
    assert find_descriptions(*tables, [*FEATURES, *extras]) == find_descriptions(WINDOW)
    assert find_descriptions(WINDOW.head(12), BASELINE.head(12)) == []


@pytest.mark.parametrize(
    ("window", "features", "message"),
    [
        (WINDOW, [], "needs a column in features or in segments"),
        (WINDOW, ["amont"], "features='amont' is not a column of data. Did you mean 'amount'"),
        (WINDOW.filter(label=1), FEATURES, "valid rows of two of the classes"),
    ],
)
def test_rejects_bad_input(window, features, message):
    with pytest.raises(ValueError, match=message):
        find_degraded_slices(window, BASELINE, features)


def test_a_further_range_leaves_out_the_rows_of_the_first():
    random, row_count = np.random.default_rng(0), 60_000
    amount, label = random.random(row_count), random.random(row_count) < 0.3
    baseline, data = (
        pl.DataFrame({"amount": amount, "label": label, "score": random.normal(signal * label)})
        for signal in (2, np.select([amount >= 0.9, amount >= 0.8], [-2, 1], 2))
    )
    slices = find_degraded_slices(data, baseline, features=["amount"])
    assert slices["description"].to_list() == ["amount ≥ 0.9", "0.8 ≤ amount < 0.9"]
    assert slices["row_share"].to_list() == pytest.approx([0.1, 0.1], abs=0.01)

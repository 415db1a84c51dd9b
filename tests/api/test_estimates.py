"""`estimate_auc`, against the AUC that the hidden labels give."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import softmax

import rocwatch
from tests.support.partial_labels import keep_labels, shuffle_labels, simulate_predictions

BASELINE = simulate_predictions(0, 28)
HEALTHY = simulate_predictions(1, 20, first_index=28)
DEGRADED = shuffle_labels(HEALTHY, 0.4)
DRAW, LABEL, SCORE = map(pl.col, ("draw", "label", "score"))
ESTIMATE, LOW, HIGH = map(
    pl.col, ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high")
)
ERROR = ESTIMATE - pl.col("auc")


def compare_with_truth(known, complete, baseline=BASELINE, now=None, label_time=None, **options):
    """Return the estimates from `known`, with the `auc` of `complete`."""
    estimates = rocwatch.estimate_auc(known, baseline, now=now, label_time=label_time, **options)
    # With the day as a segment column, one call computes every day's metrics.
    segments = ["ts", *(["ts", name] for name in options.pop("segments", []))]
    metrics = rocwatch.compute_metrics(complete, segments=segments, **options)
    fields = pl.col("segment").str.extract_groups("ts=(?<day>[^,]+),?(?<segment>.+)?")
    truth = metrics.filter(pl.col("segment") != "overall").select(
        "auc",
        pl.col("class").cast(pl.String),
        day=fields.struct["day"].str.to_date(),
        segment=fields.struct["segment"].fill_null("overall"),
    )
    assert len(truth) == len(estimates)
    return estimates.join(truth, ["day", "segment", "class"], nulls_equal=True)


def assert_accurate(cases, max_error, max_bias):
    error, bias, coverage = cases.select(
        ERROR.abs().mean(), bias=ERROR.mean(), coverage=pl.col("auc").is_between(LOW, HIGH).mean()
    ).row(0)
    assert error < max_error
    assert abs(bias) < max_bias
    assert coverage >= 0.85


def test_without_a_label_column_each_day_and_segment_is_estimated_from_scores():
    cases = compare_with_truth(HEALTHY.drop("label"), HEALTHY, segments=["country"])
    assert_accurate(cases, 0.015, 0.005)
    assert cases["n_pos"].sum() == cases["n_neg"].sum() == 0


def test_rows_are_sorted_by_day_with_overall_first():
    estimates = rocwatch.estimate_auc(HEALTHY.drop("label"), BASELINE, segments=["country"])
    assert estimates["day"].is_sorted()
    assert estimates.head(2).select("day", "dimension", "segment").rows() == [
        (date(2026, 1, 29), "overall", "overall"),
        (date(2026, 1, 29), "country", "country=BR"),
    ]


@pytest.mark.parametrize(
    "is_known",
    [
        pytest.param(DRAW < 0.25, id="random"),
        pytest.param((DRAW < 0.25) & (LABEL == 1), id="positives only"),
        pytest.param(DRAW < 0.9 - 0.7 * LABEL, id="negatives first"),
        pytest.param(0.8 / (1 + (1 - SCORE).exp()) > DRAW, id="high scores first"),
    ],
)
def test_partial_labels_reveal_a_drop_that_the_scores_hide(is_known):
    cases = compare_with_truth(keep_labels(DEGRADED, is_known), DEGRADED)
    assert cases["auc"].mean() < 0.76
    assert_accurate(cases, 0.03, 0.02)


def test_labels_that_start_as_zero_are_provisional_until_the_delay_has_passed():
    known = keep_labels(HEALTHY, DRAW < 0.25, otherwise=0)
    options = {"labels": {"delay": "30d"}}
    cases = compare_with_truth(known, HEALTHY, now=datetime(2026, 2, 18, tzinfo=UTC), **options)
    assert_accurate(cases, 0.015, 0.008)
    final = compare_with_truth(known, known, now=datetime(2026, 4, 1, tzinfo=UTC), **options)
    np.testing.assert_allclose(final["estimated_auc"], final["auc"])


@pytest.mark.parametrize("pending_label", [None, 0])
def test_label_times_correct_for_high_scoring_positives_that_come_first(pending_label):
    lag = pl.duration(days=(DRAW ** (0.8 * (SCORE - 1.8)).exp() * 30).cast(pl.Int64))
    complete, baseline = (
        rows.with_columns(labelled_at=pl.when(LABEL == 1).then(pl.col("ts") + lag))
        for rows in (HEALTHY, BASELINE)
    )
    known = keep_labels(complete, pl.col("labelled_at") <= pl.max("ts"), pending_label)
    cases = compare_with_truth(
        known.drop("labelled_at"), complete, baseline, label_time="labelled_at"
    )
    assert_accurate(cases, 0.015, 0.008)


def test_a_rise_in_prevalence_is_not_taken_for_a_drop():
    complete = simulate_predictions(2, 20, first_index=28, prevalence=0.4)
    cases = compare_with_truth(keep_labels(complete, (DRAW < 0.25) & (LABEL == 1)), complete)
    assert_accurate(cases, 0.012, 0.008)


def test_partial_labels_reveal_an_inverted_model():
    complete = HEALTHY.head(7500).with_columns(-SCORE)
    cases = compare_with_truth(keep_labels(complete, DRAW < 0.25), complete)
    assert cases["estimated_auc"].max() < 0.2


def test_partial_labels_correct_for_scores_outside_the_range_of_the_baseline():
    complete = HEALTHY.with_columns(SCORE + 100)
    assert_accurate(compare_with_truth(keep_labels(complete, DRAW < 0.5), complete), 0.03, 0.02)


def test_a_drop_in_one_segment_stays_in_that_segment():
    complete = shuffle_labels(HEALTHY, 0.6, pl.col("country") == "BR")
    cases = compare_with_truth(keep_labels(complete, DRAW < 0.25), complete, segments=["country"])
    assert_accurate(cases.filter(segment="country=BR"), 0.05, 0.03)
    assert_accurate(cases.filter(segment="country=DE"), 0.025, 0.02)


def test_a_drop_carries_over_to_days_without_labels():
    known = keep_labels(DEGRADED, (DRAW < 0.5) & (pl.col("ts") < date(2026, 2, 15)))
    latest = rocwatch.estimate_auc(known, BASELINE).row(-1, named=True)
    assert latest["n_pos"] == 0
    assert latest["estimated_auc"] < 0.82


@pytest.mark.parametrize("options", [{}, {"weight": "draw"}, {"higher_is_positive": False}])
def test_the_estimate_sharpens_into_the_exact_auc(options):
    complete = HEALTHY.head(4500)
    widths = []
    for share in (0, 0.5, 0.9, 1):
        known = keep_labels(complete, DRAW.hash(0) % 100 < 100 * share)
        cases = compare_with_truth(known, complete, segments=["country"], **options)
        widths.append(cases.select(HIGH - LOW).to_series().mean())
    assert widths == sorted(widths, reverse=True)
    for name in ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high"):
        np.testing.assert_allclose(cases[name], cases["auc"], rtol=0, atol=1e-12)


def test_weights_that_depend_on_label_and_score_are_applied():
    weight = pl.when(LABEL == 1, SCORE < 1).then(6.0).otherwise(1 + 3 * (1 - LABEL))
    complete, baseline = (rows.with_columns(weight=weight) for rows in (HEALTHY, BASELINE))
    known = keep_labels(complete, DRAW < 0.25)
    cases = compare_with_truth(known, complete, baseline, weight="weight")
    assert cases["auc"].mean() < 0.8
    assert_accurate(cases, 0.02, 0.01)


def test_rows_that_are_never_labelled_are_left_out():
    complete, baseline = (keep_labels(rows, SCORE < 1.5) for rows in (HEALTHY, BASELINE))
    cases = compare_with_truth(keep_labels(complete, DRAW < 0.25), complete, baseline)
    assert cases["auc"].mean() < 0.85
    assert_accurate(cases, 0.02, 0.01)


def test_each_class_and_the_macro_average_are_estimated():
    rng, classes = np.random.default_rng(2), {"a": "p_a", "b": "p_b", "c": "p_c"}

    def add_classes(rows):
        label = rng.choice(3, len(rows), p=[0.6, 0.3, 0.1])
        scores = softmax(np.eye(3)[label] * [2, 1, 0.5] + rng.normal(size=(len(rows), 3)), axis=1)
        columns = dict(zip(classes.values(), scores.T, strict=True))
        return rows.with_columns(label=np.array(list(classes))[label], **columns)

    complete, baseline = add_classes(HEALTHY), add_classes(BASELINE)
    cases = compare_with_truth(
        keep_labels(complete, DRAW < 0.25), complete, baseline, classes=classes
    )
    for class_cases in cases.partition_by("class"):
        assert_accurate(class_cases, 0.02, 0.01)
    assert set(cases["class"]) == {None, "a", "b", "c"}


def test_tables_without_a_time_column_are_estimated_as_a_whole():
    known = keep_labels(DEGRADED, DRAW < 0.25)
    estimates = rocwatch.estimate_auc(known.drop("ts"), BASELINE.drop("ts"))
    assert_frame_equal(estimates, rocwatch.estimate_auc(known, BASELINE.drop("ts"), by_day=False))
    (row,) = estimates.to_dicts()
    auc = rocwatch.compute_metrics(DEGRADED)["auc"].item()
    assert row["day"] is None
    assert row["estimated_auc_ci_low"] < auc < row["estimated_auc_ci_high"] < auc + 0.03


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.lazy, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
)
def test_other_table_types_may_lack_the_label_column(convert):
    unlabelled = HEALTHY.head(3000).drop("label")
    assert_frame_equal(
        rocwatch.estimate_auc(convert(unlabelled), convert(BASELINE)),
        rocwatch.estimate_auc(unlabelled, BASELINE),
    )


@pytest.mark.parametrize(
    "score",
    [
        pytest.param((SCORE > 1).cast(pl.Float64), id="two values"),
        pytest.param(pl.lit(0.5), id="constant"),
        pytest.param(LABEL + DRAW / 2, id="separable"),
        pytest.param(pl.when(SCORE > 3).then(np.inf).otherwise(SCORE), id="infinite"),
    ],
)
def test_degenerate_scores_give_a_close_estimate(score):
    complete, baseline = (rows.with_columns(score=score) for rows in (HEALTHY.head(7500), BASELINE))
    cases = compare_with_truth(keep_labels(complete, DRAW < 0.25), complete, baseline)
    assert cases.select(ERROR.abs().max()).item() < 0.03


def test_new_segments_are_estimated_unless_they_cannot_have_both_classes():
    rows = pl.DataFrame(
        {
            "country": ["single", "negative", "negative", None, None, None, "invalid"],
            "score": [0.5, 0.1, 0.2, -1.0, 1.0, 3.0, None],
            "label": [None, 0, 0, None, None, None, None],
        }
    )
    estimates = rocwatch.estimate_auc(rows, BASELINE, segments=["country"])
    assert len(estimates) == 5
    assert estimates.filter(LOW < HIGH)["segment"].to_list() == ["overall", "country=%NULL"]
    assert estimates["estimated_auc"].count() == 2


@pytest.mark.parametrize(
    ("baseline", "options", "message"),
    [
        (BASELINE.filter(label=0), {}, "baseline needs two rows of each class, .* 0 are positive"),
        (BASELINE, {"label": "lable"}, "label='lable' is not a column of baseline"),
        (BASELINE, {"label_time": "seen"}, "label_time='seen' is not a column of baseline"),
        (BASELINE, {"label_time": "ts", "by_day": False}, "label_time='ts' needs by_day=True"),
        (BASELINE, {"time": "tss"}, "time='tss' is not a column of baseline"),
    ],
)
def test_bad_input_names_its_cause(baseline, options, message):
    with pytest.raises(ValueError, match=message):
        rocwatch.estimate_auc(HEALTHY, baseline, **options)

"""`init` and `check` on versions, thresholds, features and numeric segments."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.onboarding import DUCKDB, list_warnings, load_model, run_check, run_init
from tests.support.project import run_cli
from tests.support.shared import get_shared_file

pytestmark = pytest.mark.usefixtures("working_directory")

ROW_COUNT = 4000
rng = np.random.default_rng(0)
LABELS = (rng.random(ROW_COUNT) < 0.2).astype(int)
SIGNAL = rng.normal(1.5 * LABELS)
TIMES = [datetime(2026, 1, 1) + timedelta(seconds=540 * row) for row in range(ROW_COUNT)]
LOG = pl.DataFrame({"ts": TIMES, "score": 1 / (1 + np.exp(1 - SIGNAL)), "label": LABELS})
COUNTRIES = pl.Series(rng.choice(["DE", "FR", "US"], ROW_COUNT))
AMOUNTS = rng.lognormal(3 + 0.5 * LABELS).round(2)
IS_NEW = pl.Series((np.arange(ROW_COUNT) > ROW_COUNT / 4) & (rng.random(ROW_COUNT) < 0.5))
VERSIONED_LOG = LOG.with_columns(
    score=pl.when(IS_NEW).then(pl.col("score") / 10).otherwise("score"),
    model_version=pl.when(IS_NEW).then(pl.lit("v2")).otherwise(pl.lit("v1")),
)
FIRST_DAYS = {"first": "14d"}
BY_VERSION = {"columns": {"version": "model_version"}, "baseline": None}


def test_init_gives_each_column_of_a_fraud_table_its_role():
    score, is_positive = pl.col("score"), pl.col("label") == 1
    rows = VERSIONED_LOG.with_columns(
        country=COUNTRIES,
        score_threshold=COUNTRIES.replace_strict({"DE": 0.2, "FR": 0.4, "US": 0.6}),
    ).with_columns(
        f1=score >= pl.col("score_threshold"),
        f2=(score / (1 - score)).log(),
        f3=pl.when(is_positive).then(pl.Series(AMOUNTS)).otherwise(0),
        f4=pl.when(is_positive).then(pl.format("case {}", pl.int_range(pl.len()))),
        f5=pl.int_range(pl.len()) + 500,
        f6=pl.col("ts") - timedelta(days=90),
        f7=pl.format("tx-{}", pl.int_range(pl.len())),
        amount=AMOUNTS,
        credit_score=rng.integers(300, 850, ROW_COUNT),
        prior_chargebacks=rng.poisson(9, ROW_COUNT),
        merchant_id=rng.integers(0, 90, ROW_COUNT),
        score_b=rng.random(ROW_COUNT),
        vendor_probability=rng.random(ROW_COUNT),
        month=pl.col("ts").dt.month(),
    )
    model = load_model(run_init(rows))
    assert (model.columns.version, model.columns.threshold) == ("model_version", "score_threshold")
    assert model.baseline.first == timedelta(days=14)
    assert model.features == ("country", "amount", "credit_score", "prior_chargebacks")
    assert model.segments == ("country",)
    text = Path("rocwatch.yaml").read_text()
    assert "# challengers: [score_b]" in text
    assert "# - {column: amount, bins: [11, 22, 45]}" in text
    assert list_warnings(run_cli("check")) == []
    assert run_cli("evaluate", "--from", "2026-01-15", "--to", "2026-01-25").status == 0


@pytest.mark.parametrize(
    ("name", "values", "is_version"),
    [
        ("modelVersion", [1, 2], True),
        ("version", ["2026-01-01"], True),
        ("model", ["fraud-v1", "fraud-v2"], True),
        ("model", ["Golf", "Polo"], False),
        ("app_version", ["1.2.0", "1.3.0"], False),
        ("model_id", range(ROW_COUNT), False),
    ],
)
def test_version_column_is_recognised_by_its_name_and_values(name, values, is_version):
    rows = LOG.with_columns(pl.Series(name, np.resize(values, ROW_COUNT)))
    assert load_model(run_init(rows)).columns.version == (name if is_version else None)


def test_a_threshold_on_another_scale_is_not_the_cutoff():
    rows = LOG.with_columns(threshold=500, above_threshold=pl.col("score") > 0.5)
    assert load_model(run_init(rows)).columns.threshold is None
    (warning,) = list_warnings(run_check(rows, columns={"threshold": "threshold"}))
    assert "runs from 500 to 500" in warning
    rows = rows.with_columns(threshold=pl.when(IS_NEW).then(0.5))
    (warning,) = list_warnings(run_check(rows, columns={"threshold": "threshold"}))
    assert "has no number in" in warning
    assert list_warnings(run_check(rows, columns={"threshold": "threshold"}, threshold=0.5)) == []


def test_flags_replace_the_inferred_roles():
    rows = VERSIONED_LOG.with_columns(
        build="model_version", limit=0.3, amount=AMOUNTS, age=AMOUNTS[::-1], country=COUNTRIES
    )
    flags = "--version build --threshold limit --ignore model_version --feature age"
    model = load_model(run_init(rows, *flags.split(), "--segment=age", "--bins=amount=10,50.5"))
    assert (model.columns.version, model.columns.threshold) == ("build", "limit")
    assert (model.features, model.segment_columns) == (("age",), ("age", "amount"))
    assert model.segment_bins == {"age": (11, 22, 45), "amount": (10, 50.5)}
    assert list_warnings(run_cli("check")) == []


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--bins=amount=50,10", "ascending numbers"),
        ("--bins=country=1", "must hold numbers"),
        ("--feature=label", "features cannot contain the label"),
        ("--label-time=nope", "no column 'nope' (--label-time)"),
        ("--label-time=country", "columns.label_time"),
        ("--version=amount", "more than 20 values"),
    ],
)
def test_an_invalid_flag_writes_nothing(flag, message):
    result = run_init(LOG.with_columns(amount=AMOUNTS, country=COUNTRIES), flag)
    assert result.status != 0
    assert message in result.err
    assert not Path("rocwatch.yaml").exists()


def test_a_strong_input_of_a_real_model_is_not_taken_for_a_leak():
    model = load_model(run_cli("init", DUCKDB, get_shared_file("data/flights_features.parquet")))
    assert len(model.features) == 12
    assert list_warnings(run_cli("check")) == []


def test_check_names_features_that_are_no_inputs():
    rows = LOG.with_columns(
        refund=LABELS * AMOUNTS, amount=AMOUNTS, seen="ts", empty=pl.lit(None, pl.Float64)
    )
    warnings = list_warnings(run_check(rows, features=["refund", "amount", "seen", "empty"]))
    assert [warning.split(".")[0] for warning in warnings] == [
        "The feature 'refund' leaks the label",
        "The feature 'seen' is a time",
        "The feature 'empty' is NULL in every sampled row",
    ]
    result = run_check(rows, features=["amuont"])
    assert (result.status, "Did you mean 'amount'" in result.err) == (1, True)


def test_check_never_pools_the_scores_of_versions():
    rows = run_check(VERSIONED_LOG, "--format", "json", **BY_VERSION).json
    assert {row["model_version"]: row["auc"] for row in rows} == {
        version: pytest.approx(roc_auc_score(part["label"], part["score"]))
        for (version,), part in VERSIONED_LOG.group_by("model_version")
    }
    inverted = VERSIONED_LOG.with_columns(pl.col("score") * (1 - 2 * IS_NEW.cast(int)))
    result = run_check(inverted, **BY_VERSION)
    assert f"v2: 2026-01-07 to 2026-01-25, {IS_NEW.sum():,} rows" in result.out
    assert "v2: 2026-01-07 to 2026-01-20" in result.out
    (warning,) = list_warnings(result)
    assert warning.startswith("Version v2: The AUC is 0.1")


def test_check_rejects_a_version_per_row_and_reports_missing_versions():
    result = run_check(LOG.with_row_index("model_version"), **BY_VERSION)
    assert (result.status, "more than 20 values" in result.err) == (1, True)
    result = run_check(LOG.with_columns(model_version=pl.when(IS_NEW).then(2)), **BY_VERSION)
    (warning,) = list_warnings(result)
    assert "(columns.version) is NULL in" in warning


def test_baseline_first_starts_on_the_first_day_of_the_log():
    output = run_check(LOG, baseline=FIRST_DAYS).out
    assert "2026-01-01 to 2026-01-14, 2,240 rows" in output


def test_a_version_column_that_exceeds_the_limit_after_the_sample_is_left_out(monkeypatch):
    monkeypatch.setattr("monitor.source.sampling._MAX_SAMPLE_ROWS", 500)
    result = run_init(LOG.with_columns(model_version=pl.int_range(pl.len()).clip(lower_bound=900)))
    assert load_model(result).columns.version is None
    assert "Left out 'model_version'" in result.out

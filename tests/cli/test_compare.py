"""The `compare` command, on files that the tests write."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import rocwatch
from monitor.config.options import ModelOptions
from monitor.detection.challengers.gate import GateOptions, run_paired_tests
from monitor.stats.grouping import group_scores
from monitor.stats.multiple_testing import apply_holm_correction
from tests.support.project import run_cli


def generate_holdout(row_count=4000, seed=0, segment_count=4):
    """Return a champion, and challengers that are equal to it in expectation, better and worse."""
    random = np.random.default_rng(seed)
    label = (random.random(row_count) < 0.3).astype(int)
    shared_noise = random.normal(size=row_count)

    def generate_scores(separation):
        return separation * label + shared_noise + random.normal(size=row_count)

    return pl.DataFrame(
        {
            "label": label,
            "score": generate_scores(2),
            "equal": generate_scores(2),
            "better": generate_scores(3),
            "worse": generate_scores(1.3),
            "country": [f"c{index}" for index in random.integers(segment_count, size=row_count)],
            "weight": random.uniform(0.5, 3, row_count),
            "user": random.integers(row_count // 4, size=row_count),
        }
    )


HOLDOUT = generate_holdout()
ROW_INDEX = pl.int_range(pl.len())


@pytest.fixture
def run_compare(tmp_path):
    def run_command(arguments, rows=HOLDOUT, name="holdout.parquet"):
        path = tmp_path / name
        (rows.write_csv if path.suffix == ".csv" else rows.write_parquet)(path)
        return run_cli("compare", path, *arguments.split())

    return run_command


@pytest.mark.parametrize("name", ["holdout.parquet", "it's [1].csv", "x" * 200 + ".csv"])
def test_matches_the_definition_of_the_paired_delong_test(run_compare, name):
    rows = HOLDOUT.head(600)
    (result,) = run_compare("--challenger equal --format json", rows, name).json
    positives, negatives = (rows.filter(label=label) for label in (1, 0))
    champion, challenger = (
        np.greater.outer(positives[column].to_numpy(), negatives[column].to_numpy())
        for column in ("score", "equal")
    )
    differences = champion.astype(float) - challenger
    variance = sum(np.var(means, ddof=1) / len(means) for means in map(differences.mean, (0, 1)))
    assert result["auc"] == pytest.approx(roc_auc_score(rows["label"], rows["score"]))
    assert result["challenger_auc"] == pytest.approx(roc_auc_score(rows["label"], rows["equal"]))
    assert result["p_value"] == pytest.approx(2 * norm.sf(abs(differences.mean()) / variance**0.5))


def test_flags_give_the_same_tests_as_the_library(run_compare):
    rows = HOLDOUT.with_columns(
        -pl.col("score", "better", "worse"),
        outcome=pl.col("label").replace_strict({1: "bad", 0: "good"}),
        key=ROW_INDEX,
    ).rename({"score": "old"})
    results = run_compare(
        "--challenger better --challenger worse --score old --label outcome --segment country "
        "--weight weight --entity user --id key --positive-label bad --negative-label good "
        "--lower-is-positive --format json",
        pl.concat([rows, rows.head(50)]),
    ).json
    expected = rocwatch.compare_models(
        HOLDOUT, ["better", "worse"], segments=["country"], weight="weight", entity="user"
    )
    for name in ("auc", "challenger_auc", "difference", "statistic", "rows"):
        assert [result[name] for result in results] == pytest.approx(expected[name].to_list())
    assert results[0]["n_duplicates"] == 50


@pytest.mark.parametrize(
    ("arguments", "status", "sentence"),
    [
        ("--challenger better --fail-if-worse 0", 0, "'better' is better than 'score'"),
        ("--challenger equal --fail-if-worse 0", 0, "does not differ significantly"),
        ("--challenger worse", 0, "'worse' is worse than 'score'"),
        ("--challenger worse --fail-if-worse 0.2", 0, "The gate passes"),
        ("--challenger better --challenger worse --fail-if-worse 0.01", 3, "fails: 'worse'"),
    ],
)
def test_exit_status_and_sentence(run_compare, arguments, status, sentence):
    result = run_compare(arguments)
    assert result.status == status
    assert sentence in result.out


def test_a_loss_in_one_segment_fails_the_gate(run_compare):
    rows = HOLDOUT.with_columns(
        new=pl.when(country="c1").then("worse").otherwise("better"),
    )
    assert run_compare("--challenger new --fail-if-worse 0.01", rows).status == 0
    result = run_compare(
        "--challenger new --fail-if-worse 0.01 --segment country --format json", rows
    )
    failed = [row["segment"] for row in json.loads(result.out) if row["fails_gate"]]
    assert (result.status, failed) == (3, [{"country": "c1"}])
    assert "in country=c1" in result.err


def test_an_equal_challenger_rarely_fails_in_many_segments():
    options = ModelOptions(name="m", columns={"challengers": ["equal"]}, segments=["country"])
    gate, adjusted_count, unadjusted_count = GateOptions(0.05, 0.01, 0.0, 0.0), 0, 0
    for seed in range(100, 160):
        rows = generate_holdout(3000, seed, segment_count=30)
        rows = rows.select("label", segment_0="country", score_0="score", score_1="equal")
        tests = run_paired_tests(options, group_scores(rows, ["0", "1"]), gate)
        adjusted_count += any(test["fails_gate"] for test in tests)
        unadjusted_count += any(test["statistic"] > 1.96 for test in tests)
    assert adjusted_count <= 5
    assert unadjusted_count >= 20


def test_holm_adjustment():
    adjusted = apply_holm_correction(np.array([0.04, 0.01, np.nan, 0.03, 0.9]))
    assert adjusted == pytest.approx([0.09, 0.04, np.nan, 0.09, 0.9], nan_ok=True)
    assert len(apply_holm_correction(np.array([]))) == 0


def test_missing_scores_are_reported_and_stop_the_gate(run_compare):
    rows = HOLDOUT.with_columns(better=pl.when(ROW_INDEX >= 400).then("better"))
    result = run_compare("--challenger better --format json", rows)
    paired = rows.drop_nulls()
    assert result.json[0]["auc"] == pytest.approx(roc_auc_score(paired["label"], paired["score"]))
    assert result.json[0]["n_pos"] == paired["label"].sum()
    assert "no score in 400 of 4,000" in result.err
    gate = "--challenger better --fail-if-worse 0"
    assert run_compare(gate, rows).status == 1
    assert run_compare(f"{gate} --max-missing 0.1", rows).status == 0
    rows = HOLDOUT.with_columns(better=pl.when(pl.col("country") != "c2").then("better"))
    result = run_compare(f"{gate} --max-missing 0.5 --segment country", rows)
    assert result.status == 1
    assert "any row of country=c2" in result.err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (HOLDOUT.clear(), "has no rows"),
        (HOLDOUT.filter(label=1), "0 negatives"),
        (HOLDOUT.head(15), "--min-class-count"),
        (HOLDOUT.with_columns(label=None), "0 positives"),
        (HOLDOUT.with_columns(score=None), "no number in 'score'"),
        (HOLDOUT.with_columns(better=None), "no numeric score"),
        (HOLDOUT.with_columns(label=pl.lit("yes")), "--positive-label"),
        (HOLDOUT.rename({"better": "beter"}), "(--challenger)"),
    ],
)
@pytest.mark.parametrize("name", ["holdout.csv", "holdout.parquet"])
def test_an_untestable_file_never_passes(run_compare, rows, cause, name):
    result = run_compare("--challenger better --fail-if-worse 0.01", rows, name)
    assert result.status == 1
    assert cause in result.err
    assert "passes" not in result.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--challenger score", "distinct columns"),
        ("--challenger better --fail-if-worse nan", "--fail-if-worse"),
        ("--challenger better --fail-if-worse -0.1", "--fail-if-worse"),
        ("--challenger better --alpha 0", "--alpha"),
        ("--challenger better --positive-label 0", "--negative-label"),
        ("--challenger better --segment country,", "--segment"),
        ("--challenger better --min-class-count 1", "--min-class-count"),
    ],
)
def test_invalid_arguments_are_usage_errors(run_compare, arguments, cause):
    result = run_compare(arguments)
    assert result.status == 2
    assert cause in result.err


def test_reads_a_relative_glob_and_names_an_absent_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOLDOUT.head(1000).write_csv("a.csv", separator=";")
    HOLDOUT.tail(500).write_csv("b.csv")
    arguments = "--challenger", "better", "--format", "json"
    assert run_cli("compare", "*.csv", *arguments).json[0]["rows"] == 1500
    for path, cause in (("c.csv", "does not exist"), ("*.pq", "No file"), (".", "directory")):
        result = run_cli("compare", path, *arguments)
        assert result.status == 1
        assert cause in result.err

"""`init` and `check` on set-ups that would run, and monitor the wrong thing."""

import re
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from tests.support.onboarding import DUCKDB, list_warnings, load_model, run_check, run_init
from tests.support.project import run_cli
from tests.support.shared import get_shared_file

ROW_COUNT = 3000
rng = np.random.default_rng(0)
LABELS = (rng.random(ROW_COUNT) < 0.3).astype(int)
SCORES = 1 / (1 + np.exp(1 - rng.normal(1.5 * LABELS)))
NOISE = rng.random(ROW_COUNT)
TIMES = [datetime(2026, 1, 1) + timedelta(seconds=864 * row) for row in range(ROW_COUNT)]
LOG = pl.DataFrame({"ts": TIMES, "score": SCORES, "label": LABELS})
DAY = pl.col("ts").dt.date()
SAMPLE_AUC = roc_auc_score(LABELS[200:], SCORES[200:])


pytestmark = pytest.mark.usefixtures("working_directory")


def get_checked_auc():
    return run_cli("check", "--format", "json").json[0]["auc"]


def build_confidence_log():
    return LOG.with_columns(
        predicted=(pl.col("score") > 0.5).cast(int), score=np.maximum(SCORES, 1 - SCORES)
    )


@pytest.mark.parametrize(
    "name",
    [
        "decimal_commas",
        "infinite_scores",
        "null_markers",
        "predicted_class_score",
        "repeated_rows",
        "month_first_dates",
    ],
)
def test_init_writes_settings_that_give_the_right_auc(name):
    flags = ["--time-format", "%m/%d/%Y"] if name == "month_first_dates" else []
    model = load_model(run_cli("init", DUCKDB, get_shared_file(f"inputs/{name}.csv"), *flags))
    assert (model.baseline.start, model.baseline.end) == (date(2026, 3, 1), date(2026, 3, 6))
    assert get_checked_auc() == 0.8125
    assert model.columns.id == ("prediction_id" if name == "repeated_rows" else None)


def test_init_shows_an_ambiguous_date_and_the_flag():
    result = run_init(LOG.with_columns(DAY.dt.strftime("%m/%d/%Y")).rename({"ts": "when"}))
    assert result.status == 1
    assert re.search(r"'01/01/2026'.*--time-format", result.err)


def test_init_writes_a_path_as_the_table():
    assert load_model(run_init(LOG)).source.table == "log.pq"


def test_init_restores_the_positive_class_probability(warehouse):
    warehouse.load("log", build_confidence_log())
    result = run_cli("init", warehouse.url, "log")
    assert load_model(result).segments == ()
    assert "CASE WHEN" in result.out
    assert get_checked_auc() == pytest.approx(SAMPLE_AUC)


def test_check_offers_the_expression_instead_of_inverting_a_confidence():
    rows = build_confidence_log()
    (warning,) = list_warnings(run_check(rows))
    assert "higher_is_positive" not in warning
    source = {"url": DUCKDB, "query": warning.partition("query: ")[2]}
    assert list_warnings(run_check(rows, source=source)) == []
    assert get_checked_auc() == pytest.approx(SAMPLE_AUC)
    (warning,) = list_warnings(run_check(rows.drop("predicted")))
    assert "never below 0.5" in warning


def test_a_log_of_high_scores_alone_is_not_a_confidence():
    rows = LOG.with_columns(pl.col("score") / 2 + 0.5, flag=(NOISE < 0.9).astype(int))
    assert list_warnings(run_check(rows)) == []


def test_a_predicted_class_is_not_a_score():
    rows = LOG.with_columns((pl.col("score") > 0.5).cast(int))
    assert "A predicted class, not a score: score" in run_init(rows).err
    (warning,) = list_warnings(run_check(rows))
    assert "only 0 and 1" in warning


@pytest.mark.parametrize(
    "score",
    [
        pl.concat_list(1 - pl.col("score"), "score"),
        pl.struct(fraud="score", legit=1 - pl.col("score")),
        pl.struct(fraud="score", legit=1 - pl.col("score")).struct.json_encode(),
    ],
)
def test_a_nested_score_gets_a_query_from_init_and_check(score):
    rows = LOG.with_columns(score=score)
    result = run_init(rows)
    query = result.err.partition("query: ")[2].strip()
    assert (result.status, Path("rocwatch.yaml").exists()) == (2, False)
    load_model(run_cli("init", DUCKDB, query))
    assert get_checked_auc() == pytest.approx(SAMPLE_AUC)
    result = run_check(rows)
    assert (result.status, query in result.err) == (1, True)


def test_every_column_that_could_serve_is_offered_best_first():
    rows = LOG.select("ts", "label", amount=NOISE * 500, credit_score=(SCORES * 800).astype(int))
    assert "best first: credit_score, amount. Give --score" in run_init(rows).err
    rows = LOG.select(
        "ts",
        "score",
        tier=(NOISE * 3).astype(int),
        review_result=pl.col("label").replace_strict({0: "ok", 1: "bad"}),
        two_year_outage=(NOISE < 0.5).astype(int),
    )
    assert "best first: review_result, two_year_outage, tier." in run_init(rows).err
    rows = LOG.rename({"label": "two_year_recid"})
    assert load_model(run_init(rows)).columns.label == "two_year_recid"


@pytest.mark.parametrize("classes", [[f"c{index}" for index in range(300)], ["1", "2", "02"]])
def test_many_or_zero_padded_classes_are_matched(classes):
    scores = {f"p_{name}": NOISE[:900] for name in classes}
    rows = LOG.head(900).select("ts", label=pl.Series(classes * (900 // len(classes))), **scores)
    assert load_model(run_init(rows)).columns.classes == {name: f"p_{name}" for name in classes}


def test_a_decision_is_not_taken_as_the_label():
    rows = LOG.select("ts", "score", declined=pl.col("score") > 0.5)
    result = run_init(rows)
    assert (result.status, "score determines it: declined" in result.err) == (2, True)
    assert load_model(run_init(rows.with_columns(z=LABELS))).columns.label == "z"
    (warning,) = list_warnings(run_check(rows, columns={"label": "declined"}))
    assert "1.0000: the score determines the label 'declined'" in warning


def test_a_noisy_copy_of_the_label_is_not_a_segment():
    rows = LOG.with_columns(
        queue=pl.Series(np.where((NOISE < 0.03) ^ LABELS, "a", "b")),
        country=pl.Series(np.where(NOISE < 0.3 + 0.4 * LABELS, "DE", "FR")),
    )
    assert load_model(run_init(rows)).segments == ("country",)
    (warning,) = list_warnings(run_check(rows, segments=["queue", "country"]))
    assert "'queue' nearly determines the label" in warning


def test_pending_labels_beyond_the_sample_are_proposed(monkeypatch):
    monkeypatch.setattr("monitor.source.sampling._MAX_SAMPLE_ROWS", 500)
    rows = LOG.with_columns(label=pl.Series([*map(str, LABELS[:-9]), *["Pending"] * 9]))
    assert load_model(run_init(rows)).labels.pending_values == ("Pending",)
    assert list_warnings(run_cli("check")) == []
    assert 'labels.pending_values: ["Pending"]' in run_check(rows).out


@pytest.mark.parametrize("sample_row_count", [30_000, 150])
def test_repeated_rows_are_reported_with_their_id(monkeypatch, sample_row_count):
    monkeypatch.setattr("monitor.source.sampling._MAX_SAMPLE_ROWS", sample_row_count)
    rows = pl.concat([LOG.with_row_index("request_id")] * 2)
    (warning,) = list_warnings(run_check(rows))
    assert "Set columns.id: request_id." in warning
    (warning,) = list_warnings(run_check(rows.drop("request_id")))
    assert "repeat another row in every column" in warning
    result = run_check(rows, columns={"id": "request_id"})
    assert list_warnings(result) == []
    assert re.search(r"duplicates +100.0 a day", result.out)


def test_an_id_that_spans_predictions_is_not_proposed():
    rows = LOG.with_columns(
        order_id=np.arange(ROW_COUNT) // 2, request_id=np.arange(ROW_COUNT) // 3
    )
    assert load_model(run_init(rows)).columns.id is None
    assert list_warnings(run_cli("check")) == []


def test_a_numeric_segment_is_reported_but_not_a_code():
    rows = LOG.with_columns(amount=np.round(NOISE * 9, 1), store_id=(NOISE * 80).astype(int))
    (warning,) = list_warnings(run_check(rows, segments=["amount", "store_id"]))
    assert "'amount' is numeric" in warning
    binned = yaml.safe_load(warning.partition("segments: ")[2])
    assert binned["bins"] == pytest.approx([2.25, 4.5, 6.75], abs=0.2)
    assert list_warnings(run_check(rows, segments=[binned])) == []


def test_a_model_without_a_channel_is_reported():
    run_check(LOG)
    settings = yaml.safe_load(Path("rocwatch.yaml").read_text())
    settings["models"].append(settings["models"][0] | {"name": "unrouted"})
    settings["notify"] = [{"name": "hook", "webhook": "http://127.0.0.1:1/", "models": ["m"]}]
    Path("rocwatch.yaml").write_text(yaml.safe_dump(settings))
    (warning,) = list_warnings(result := run_cli("check"))
    assert "No channel receives the alerts of unrouted" in warning
    assert "Models with warnings: m, unrouted." in result.out


def test_the_baseline_auc_is_shown():
    assert f"AUC {roc_auc_score(LABELS[:2800], SCORES[:2800]):.4f}" in run_check(LOG).out


def test_the_cost_of_a_daily_run_grows_with_the_revisit_period():
    outputs = (run_check(LOG, labels={"revisit": period}).out for period in ("0d", "20d"))
    short, long = (
        int(re.search(r"\d+ queries over (\d+) days? of rows", out)[1]) for out in outputs
    )
    assert short < 5 < 20 < long


def test_holes_and_outlier_days_in_the_baseline_are_named():
    rows = LOG.filter(~DAY.is_between(date(2026, 1, 10), date(2026, 1, 19))).with_columns(
        label=pl.when(date(2026, 1, 3) != DAY).then("label"),
        score=pl.when(date(2026, 1, 2) != DAY).then("score"),
    )
    warnings = "\n".join(list_warnings(run_check(rows)))
    assert "no rows on 2026-01-10 to 2026-01-19" in warnings
    assert re.search(r"unlabelled rows.*: 2026-01-03\.", warnings)
    assert re.search(r"invalid rows.*: 2026-01-02\.", warnings)


@pytest.mark.parametrize(("setting", "key"), [("floors", "auc"), ("overrides", "min_drop")])
def test_an_alert_setting_that_matches_nothing_names_the_nearest_value(setting, key):
    rows = LOG.with_columns(country=pl.Series(np.where(NOISE < 0.5, "DE", "FR")))
    entries = [{key: 0.7, "segment": {"country": value}} for value in ("de", "FR")]
    (warning,) = list_warnings(run_check(rows, segments=["country"], alerts={setting: entries}))
    assert re.search(f"alerts.{setting}: country=de matches no segment.*country=DE", warning)


def test_rows_without_a_time_are_counted():
    result = run_check(LOG.with_columns(pl.col("ts").shift(7)))
    (warning,) = list_warnings(result)
    assert re.search(r"without a time in 'ts'.*: 7 ", warning)


@pytest.mark.parametrize("warehouse", ["mariadb"], indirect=True)
def test_a_date_with_a_zero_day_is_a_row_without_a_time(warehouse):
    warehouse.load("log", LOG.with_columns(DAY))
    warehouse.execute("INSERT INTO log VALUES ('2026-11-00', 0.5, 1)")
    load_model(run_cli("init", warehouse.url, "log"))
    assert re.search(r"untimed +1 row", run_cli("check").out)


@pytest.mark.parametrize("name", ["flights", "hotel"])
def test_healthy_real_logs_get_no_warning(name):
    load_model(run_cli("init", DUCKDB, get_shared_file(f"data/{name}.parquet")))
    assert list_warnings(run_cli("check")) == []

"""`init` on tables that were not designed for rocwatch."""

import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from monitor.config.loader import load_settings
from tests.support.project import run_cli
from tests.support.receiver import Receiver
from tests.support.servers import find_free_port, run_server, wait_until
from tests.support.shared import get_shared_file
from tests.support.warehouses import Warehouse

ROW_COUNT = 2000
rng = np.random.default_rng(0)
TIMES = [datetime(2026, 1, 1) + timedelta(minutes=30 * row) for row in range(ROW_COUNT)]
LABELS = rng.random(ROW_COUNT) < 0.3
SCORES = 1 / (1 + np.exp(1 - rng.normal(1.5 * LABELS)))
NOISE = rng.random(ROW_COUNT)
STANDARD_COLUMNS = {"ts": TIMES, "score": SCORES, "label": LABELS}


def sample_values(*values):
    return rng.choice(values, ROW_COUNT).tolist()


def encode_labels(positive, negative):
    return np.where(LABELS, positive, negative).tolist()


@pytest.fixture
def run_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_init_on_columns(columns, *flags):
        Warehouse("sqlite:///log.db").execute("DROP TABLE IF EXISTS log")
        Warehouse("sqlite:///log.db").load("log", columns)
        return run_cli("init", "sqlite:///log.db", "log", *flags)

    return run_init_on_columns


def load_proposed_model(result, path="rocwatch.yaml"):
    assert result.status == 0, result.err
    (model,) = load_settings(Path(path)).models
    return model


def get_column_roles(model):
    columns = model.columns
    return columns.time, columns.score, columns.label, model.positive_label, model.negative_label


def test_fraud_table_is_inferred_on_every_database(warehouse, tmp_path):
    rows = {
        "transaction_id": range(1_700_000_000, 1_700_000_000 + ROW_COUNT),
        "created_at": TIMES,
        "label_updated_at": [time + timedelta(days=3) for time in TIMES],
        "user_id": rng.integers(0, 300, ROW_COUNT),
        "amount": NOISE * 500,
        "merchant_country": sample_values("DE", "FR", "US"),
        "is_mobile": sample_values(True, False),
        "model_version": sample_values("v1", "v2"),
        "fraud_probability": SCORES,
        "predicted_fraud": SCORES > 0.5,
        "risk_band": np.where(SCORES > 0.3, "high", "low"),
        "dispute_note": encode_labels("stolen card", "none"),
        "is_fraud": LABELS,
    }
    warehouse.load("fraud_scores", rows)
    config = tmp_path / "new.yaml"
    model = load_proposed_model(
        run_cli("init", warehouse.url, "fraud_scores", "-c", config), config
    )
    assert get_column_roles(model) == ("created_at", "fraud_probability", "is_fraud", "1", "0")
    assert (model.name, model.segments) == ("fraud_scores", ("merchant_country", "is_mobile"))
    assert (model.columns.version, model.baseline.first.days) == ("model_version", 14)
    assert (model.columns.label_time, model.labels.delay.days) == ("label_updated_at", 3)
    assert model.features == ("amount", "merchant_country", "is_mobile")
    assert "# entity: user_id" in config.read_text()
    assert run_cli("check", "-c", config).status == 0


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {
                "signupDate": [date(2020, 1, 1)] * ROW_COUNT,
                "scoredAt": TIMES,
                "creditScore": (NOISE * 800).astype(int),
                "churnScore": SCORES,
                "Churned": encode_labels("Yes", "No"),
            },
            ("scoredAt", "churnScore", "Churned", "Yes", "No"),
        ),
        (
            {
                "dt": [time.date() for time in TIMES],
                "event_time_ms": [
                    int(time.replace(tzinfo=UTC).timestamp() * 1000) for time in TIMES
                ],
                "y_pred": (SCORES > 0.5).astype(int),
                "y_prob": SCORES,
                "y_true": encode_labels(1, -1),
            },
            ("event_time_ms", "y_prob", "y_true", "1", "-1"),
        ),
        (
            {
                "ds": [int(f"{time:%Y%m%d}") for time in TIMES],
                "p_0": 1 - SCORES,
                "p_1": SCORES,
                "device": sample_values("ios", "android"),
                "verdict": encode_labels("spam", "ham"),
            },
            ("ds", "p_1", "verdict", "spam", "ham"),
        ),
        (
            {
                "Request Time": TIMES,
                "Model: logit #1": np.log(SCORES),
                "Actual ${x}": [*encode_labels("1", "0")[:-1], "pending"],
            },
            ("Request Time", "Model: logit #1", "Actual ${x}", "1", "0"),
        ),
    ],
)
def test_column_roles_are_inferred_from_names_and_values(run_init, columns, expected):
    assert get_column_roles(load_proposed_model(run_init(columns))) == expected


def test_classes_are_matched_with_their_score_columns(run_init):
    scores = {f"prob_{name}": rng.random(ROW_COUNT) for name in ("cat", "dog", "red_fox")}
    model = load_proposed_model(
        run_init({"ts": TIMES, "label": sample_values("cat", "dog", "Red Fox"), **scores})
    )
    assert model.columns.classes == {
        "cat": "prob_cat",
        "dog": "prob_dog",
        "Red Fox": "prob_red_fox",
    }


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        (
            {"ts": TIMES, "score_a": SCORES, "score_c": NOISE, "label": LABELS},
            ["--score", "score_a"],
        ),
        ({"ts": TIMES, "score": SCORES, "u": LABELS, "v": sample_values(0, 1)}, ["--label", "u"]),
        ({"start": TIMES, "stop": TIMES, "score": SCORES, "label": LABELS}, ["--time", "start"]),
        (STANDARD_COLUMNS | {"label": encode_labels("A", "B")}, ["--positive-label", "A"]),
        (STANDARD_COLUMNS | {"label": encode_labels(2, 1)}, ["--positive-label", "2"]),
    ],
)
def test_ambiguity_error_names_the_flag_that_resolves_it(run_init, tmp_path, columns, flags):
    result = run_init(columns)
    assert (result.status, flags[0] in result.err) == (2, True)
    assert not (tmp_path / "rocwatch.yaml").exists()
    assert flags[1] in get_column_roles(load_proposed_model(run_init(columns, *flags)))


def test_unparseable_times_are_reported(run_init):
    result = run_init(STANDARD_COLUMNS | {"ts": [f"{time:%d/%m/%Y}" for time in TIMES]})
    assert (result.status, "'ts' holds '01/01/2026'" in result.err) == (1, True)


def test_labels_are_found_beyond_the_sample(run_init, monkeypatch):
    monkeypatch.setattr("monitor.source.sampling._MAX_SAMPLE_ROWS", 100)
    rows = pl.DataFrame(STANDARD_COLUMNS | {"label": encode_labels("fraud", "legit")}).sort("label")
    assert get_column_roles(load_proposed_model(run_init(rows)))[3:] == ("fraud", "legit")


def test_baseline_skips_placeholder_times_and_test_traffic(run_init):
    early_times = [datetime(1970, 1, 1), datetime(2025, 6, 1), datetime(2025, 12, 20)]
    baseline = load_proposed_model(
        run_init(STANDARD_COLUMNS | {"ts": early_times + TIMES[3:]})
    ).baseline
    assert (baseline.start, baseline.end) == (date(2026, 1, 1), date(2026, 1, 28))


def test_short_log_uses_half_its_days_as_the_baseline(run_init):
    baseline = load_proposed_model(run_init(pl.DataFrame(STANDARD_COLUMNS).head(480))).baseline
    assert (baseline.start, baseline.end) == (date(2026, 1, 1), date(2026, 1, 5))


def test_existing_file_is_not_overwritten(run_init, tmp_path):
    (tmp_path / "rocwatch.yaml").write_text("existing")
    assert run_init(STANDARD_COLUMNS).status == 2
    assert (tmp_path / "rocwatch.yaml").read_text() == "existing"


def test_empty_table_is_reported(run_init):
    result = run_init(pl.DataFrame(STANDARD_COLUMNS).clear())
    assert (result.status, "no rows in the table log" in result.err) == (1, True)


def test_relative_paths_resolve_from_another_directory(run_init, tmp_path):
    (tmp_path / "etc").mkdir()
    assert run_init(STANDARD_COLUMNS, "-c", "etc/a.yaml").status == 0
    pl.DataFrame(STANDARD_COLUMNS).write_csv(tmp_path / "day.csv")
    assert run_cli("init", "duckdb:///:memory:", "*.csv", "-c", "etc/b.yaml").status == 0
    assert [run_cli("check", "-c", f"etc/{name}.yaml").status for name in "ab"] == [0, 0]


@pytest.mark.parametrize(
    "template",
    [
        "postgres:hunter2@{}",
        "postgres:hunter2p%40ss!word@{}",
        "postgres:hunter2a%2fb@{}",
        "postgres:%68unter2@{}",
        "postgres@{}?password=hunter2",
        "postgres@{}?password=hunter2+a%2fb",
        "postgres@{}?%70assword=%68unter2",
        "postgres@{}?sslpassword=hunter2%40!",
    ],
)
def test_password_is_not_written_to_the_file(postgres, tmp_path, monkeypatch, template):
    database_url = postgres.create_database()
    Warehouse(database_url).load("log", STANDARD_COLUMNS)
    url = "postgres://" + template.format(database_url.partition("@")[2])
    result = run_cli("init", url, "log", "-c", tmp_path / "a.yaml")
    assert "export WAREHOUSE_URL=" in result.out
    assert "unter2" not in (tmp_path / "a.yaml").read_text() + result.out + result.err

    monkeypatch.setenv("MY_DATABASE", url)
    run_cli("init", url, "log", "-c", tmp_path / "b.yaml")
    assert "${MY_DATABASE}" in (tmp_path / "b.yaml").read_text()
    assert run_cli("check", "-c", tmp_path / "b.yaml").status == 0


@pytest.mark.parametrize("is_live", [False, True])
def test_flights_go_from_init_to_gauges_and_a_test_message(postgres, tmp_path, is_live):
    # Gauges describe the latest day, which has an AUC only if the log is moved to end yesterday.
    shift = datetime.now(UTC).date() - date(2014, 1, 1) if is_live else timedelta()
    flights = pl.read_parquet(get_shared_file("data/flights.parquet"))
    url, config, port = postgres.create_database(), tmp_path / "rocwatch.yaml", find_free_port()
    Warehouse(url).load("flights", flights.with_columns(pl.col("ts") + shift))
    day = pl.col("ts").dt.date()
    rows = flights.filter(day == date(2013, 12, 31) if is_live else day < date(2013, 3, 1))
    expected = pytest.approx(roc_auc_score(rows["label"], rows["score"]), abs=1e-12)

    def scrape_auc():
        name = "rocwatch_auc{" if is_live else "rocwatch_baseline_auc{"
        lines = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
        samples = [line for line in lines if line.startswith(name) and '="overall"' in line]
        return samples and float(samples[0].split()[-1])

    model = load_proposed_model(run_cli("init", url, "flights", "-c", config), config)
    assert model.segments == ("origin", "carrier")
    with Receiver() as receiver:
        with config.open("a") as file:
            file.write(f"notify: [{{name: hook, webhook: '{receiver.url}'}}]\n")
        assert run_cli("check", "--notify", "-c", config).status == 0
        assert "test" in receiver.payloads[0]["text"]
        command = [sys.executable, "-m", "monitor", "run", "-c", config]
        with run_server([*command, "--listen", f"127.0.0.1:{port}"], port, tmp_path / "log"):
            wait_until(lambda: scrape_auc() == expected, "the AUC", 120)


@pytest.mark.parametrize(
    ("template", "is_naive"), [("%F %T", True), ("%FT%TZ", False), ("%F", False)]
)
def test_naive_times_add_the_naive_timezone_setting(run_init, template, is_naive):
    load_proposed_model(
        run_init(STANDARD_COLUMNS | {"ts": [time.strftime(template) for time in TIMES]})
    )
    assert ("naive_timezone: UTC" in Path("rocwatch.yaml").read_text()) == is_naive


def test_nan_is_not_treated_as_a_third_label(run_init):
    model = load_proposed_model(
        run_init(STANDARD_COLUMNS | {"label": ["NaN"] * 500 + encode_labels("fraud", "fine")[500:]})
    )
    assert (model.positive_label, model.negative_label) == ("fraud", "fine")
    assert "invalid" not in Path("rocwatch.yaml").read_text()


@pytest.mark.parametrize("placeholder", [None, 1])
def test_baseline_ends_before_days_with_pending_labels(run_init, placeholder):
    labels = [int(label) for label in LABELS[:480]] + encode_labels(placeholder, None)[480:]
    baseline = load_proposed_model(run_init(STANDARD_COLUMNS | {"label": labels})).baseline
    assert (baseline.start, baseline.end) == (date(2026, 1, 1), date(2026, 1, 10))


def test_positive_only_labels_get_a_query_that_adds_negatives(run_init):
    error = run_init(STANDARD_COLUMNS | {"label": encode_labels("fraud", None)}).err
    options, _, query = error.strip().partition("as TABLE this query: ")
    assert "--label label_converted" in options
    load_proposed_model(run_cli("init", "sqlite:///log.db", query, "--label", "label_converted"))
    (overall,) = run_cli("check", "--format", "json").json
    assert overall["auc"] == pytest.approx(roc_auc_score(LABELS, SCORES), abs=0.03)


def test_check_warns_of_labels_without_negatives(run_init):
    columns = STANDARD_COLUMNS | {"label": encode_labels(1, None)}
    load_proposed_model(run_init(columns, "--negative-label", "0"))
    assert "but no negatives" in run_cli("check").out


@pytest.mark.parametrize("flags", [(), ("--lower-is-positive",)])
def test_credit_score_needs_the_opposite_direction(run_init, flags):
    points = (900 - 500 * SCORES).astype(int)
    columns = STANDARD_COLUMNS | {"score": points, "Challenger Score": points + 1}
    result = run_init(columns, "--score", "score", *flags)
    assert load_proposed_model(result).higher_is_positive == (not flags)
    assert ("set higher_is_positive: false" in result.out) == (not flags)
    assert "could be the time" not in result.out


def test_query_of_several_lines_is_written_as_a_block(run_init):
    Warehouse("sqlite:///log.db").load("log", STANDARD_COLUMNS)
    query = "SELECT *, '${x}' AS note\n\n  FROM log"
    assert load_proposed_model(run_cli("init", "sqlite:///log.db", query)).source.query == query
    assert "\n          FROM log\n" in Path("rocwatch.yaml").read_text()

"""`summary` against scikit-learn and SciPy, with the source's rows and without them."""

import shutil
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as sklearn_metrics

import rocwatch
from monitor.config.calendar_periods import Period, PeriodUnit
from monitor.config.settings import Retention
from monitor.pipeline import summary_pooling
from monitor.store.days import apply_retention
from tests.support.file_project import FileProject, generate_log
from tests.support.project import Project

SCORE = pl.col("score")
LOG = generate_log()


@pytest.fixture(scope="module")
def evaluated_directory(tmp_path_factory):
    return FileProject(tmp_path_factory.mktemp("evaluated"), LOG).evaluate_days().directory


@pytest.fixture
def evaluated(evaluated_directory, tmp_path):
    shutil.copytree(evaluated_directory, tmp_path, dirs_exist_ok=True)
    return FileProject(tmp_path, LOG)


def compute_auc(rows, weight=None):
    weights = rows[weight] if weight else None
    return sklearn_metrics.roc_auc_score(rows["label"], rows["score"], sample_weight=weights)


def select_overall(summary):
    return {row["period"]: row for row in summary if not row["segment"] and not row["class"]}


def assert_within_bounds(approximate, exact):
    for row, expected in zip(approximate, exact, strict=True):
        for name in ("period", "segment", "class", "n_pos", "n_neg", "n_unlabelled"):
            assert row[name] == expected[name]
        assert row["score_psi"] == pytest.approx(expected["score_psi"])
        for name in ("auc", "ks"):
            if row[name] is not None:
                assert abs(row[name] - expected[name]) <= row[f"{name}_error_bound"] + 1e-12


@pytest.mark.parametrize(
    ("unit", "day", "name", "start", "end"),
    [
        ("week", "2021-01-03", "2020-W53", "2020-12-28", "2021-01-03"),
        ("week", "2024-12-30", "2025-W01", "2024-12-30", "2025-01-05"),
        ("month", "2024-02-10", "2024-02", "2024-02-01", "2024-02-29"),
        ("quarter", "2024-12-31", "2024-Q4", "2024-10-01", "2024-12-31"),
    ],
)
def test_calendar_periods(unit, day, name, start, end):
    period = Period.from_day(PeriodUnit(unit), date.fromisoformat(day))
    assert (period.name, str(period.start), str(period.end)) == (name, start, end)
    assert (period.start - period.get_previous().end).days == 1


@pytest.mark.parametrize(("period", "period_count"), [("week", 11), ("month", 3), ("quarter", 1)])
def test_metrics_equal_those_of_the_pooled_rows(evaluated, period, period_count):
    summary = evaluated.get_summary(period=period)
    assert len(summary) == 3 * period_count
    for row in summary:
        rows = evaluated.select_rows(row)
        label, score = rows["label"].to_numpy(), rows["score"].to_numpy()
        fpr, tpr, _ = sklearn_metrics.roc_curve(label, score)
        assert (row["exact"], row["auc_error_bound"], row["n_pos"]) == (True, 0, label.sum())
        assert [
            row["auc"],
            row["gini"],
            row["ks"],
            row["average_precision"],
            row["tpr_at_fpr"]["0.05"],
            row["calibration"]["brier"],
        ] == pytest.approx(
            [
                compute_auc(rows),
                2 * compute_auc(rows) - 1,
                ks_2samp(score[label == 1], score[label == 0], method="asymp").statistic,
                sklearn_metrics.average_precision_score(label, score),
                np.interp(0.05, fpr, tpr),
                sklearn_metrics.brier_score_loss(label, score),
            ],
            abs=1e-12,
        )


def test_tests_against_the_baseline_and_the_unlisted_previous_period(evaluated):
    (row,) = evaluated.get_summary("--from", "2024-03-05", "--segment", "country=FR")
    assert (row["start"], row["partial"], row["previous_period"]) == ("2024-03-05", True, "2024-02")
    french = LOG.filter(country="FR")
    for prefix, reference in (
        ("", french.filter(pl.col("ts") <= date(2024, 1, 14))),
        ("previous_", french.filter(pl.col("ts").dt.month() == 2)),
    ):
        expected = rocwatch.compare_to_baseline(evaluated.select_rows(row), reference)
        for name in ("statistic", "p_value"):
            assert row[prefix + name] == pytest.approx(expected[name][0], rel=1e-9, abs=0)


def test_psi_pools_the_period_on_the_baseline_deciles(evaluated):
    baseline = LOG.filter(pl.col("ts") <= date(2024, 1, 14))
    edges = np.quantile(baseline["score"], np.arange(1, 10) / 10, method="inverted_cdf")

    def compute_shares(rows):
        return np.bincount(edges.searchsorted(rows["score"]), minlength=10) / len(rows)

    for row in evaluated.get_summary():
        shares = compute_shares(evaluated.select_rows(row))
        reference = compute_shares(baseline.filter(True, **row["segment"]))
        expected = ((shares - reference) * np.log(shares / reference)).sum()
        assert row["score_psi"] == pytest.approx(expected, rel=0.02)
    day = "--from", "2024-02-07", "--to", "2024-02-07"
    results = evaluated.run_cli("results", *day, "--format", "json").json
    assert [row["score_psi"] for row in evaluated.get_summary(*day)] == pytest.approx(
        [result["score_psi"] for result in results]
    )


def test_purged_days_come_from_stored_curves(evaluated):
    exact = evaluated.get_summary()
    is_kept = (pl.col("ts") > date(2024, 2, 10)) | (
        (pl.col("ts") == date(2024, 2, 10)) & (SCORE > 0.2)
    )
    evaluated.write_log(LOG.filter(is_kept))
    approximate = evaluated.get_summary()
    assert_within_bounds(approximate, exact)
    methods = [row["method"] for row in select_overall(approximate).values()]
    assert methods == ["daily_curves", "daily_curves", "rows"]
    for row, expected in zip(approximate, exact, strict=True):
        assert row["auc_error_bound"] < 0.015
        assert row["auc"] == pytest.approx(expected["auc"], abs=5e-4)
        assert row["auc_variance"] == pytest.approx(expected["auc_variance"], rel=0.02)
        assert row["calibration"] == pytest.approx(expected["calibration"])


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (LOG, {"columns": {"weight": "weight"}}),
        (LOG.with_columns(-SCORE), {"higher_is_positive": False}),
        (LOG.with_columns(SCORE.round(2)), {}),
        (LOG.with_columns(pl.when(SCORE > 0.6).then(np.inf).otherwise(SCORE).alias("score")), {}),
        (generate_log(positive_share=0.01, seed=1), {}),
    ],
    ids=["weights", "lower is positive", "ties", "infinite scores", "days with one class"],
)
def test_error_bounds_hold(tmp_path, rows, settings):
    project = FileProject(tmp_path, rows, **settings).evaluate_days(last="2024-01-28")
    arguments = "--to", "2024-01-28"
    for period in ("week", "month"):
        exact = project.get_summary(*arguments, period=period)
        approximate = project.get_summary(*arguments, "--stored-only", period=period)
        assert not any(row["exact"] for row in approximate)
        assert_within_bounds(approximate, exact)
        assert approximate[0]["auc"] == pytest.approx(exact[0]["auc"], abs=0.005)


def test_weights_entities_and_ids(tmp_path):
    rows = LOG.with_row_index("key")
    columns = {"weight": "weight", "entity": "user", "id": "key"}
    project = FileProject(tmp_path, pl.concat([rows, rows[::7]]), columns=columns)
    arguments = "--from", "2024-02-01", "--to", "2024-02-29"
    exact = project.evaluate_days(*arguments[1::2]).get_summary(*arguments)[0]
    february = rows.filter(pl.col("ts").dt.month() == 2)
    expected = rocwatch.compute_metrics(february, weight="weight", entity="user")
    assert exact["auc"] == pytest.approx(compute_auc(february, "weight"))
    assert exact["auc_variance"] == pytest.approx(expected["auc_variance"][0])
    stored = project.get_summary(*arguments, "--stored-only")[0]
    assert stored["auc_variance"] > exact["auc_variance"]


def test_rounded_scores_have_an_error_bound(tmp_path):
    source = {"url": "duckdb:///:memory:", "table": "log.parquet", "round_scores": 1}
    project = FileProject(tmp_path, LOG, source=source).evaluate_days(last="2024-01-31")
    for arguments in ((), ("--stored-only",)):
        row = project.get_summary(*arguments)[0]
        assert 0 < abs(row["auc"] - compute_auc(project.select_rows(row))) < row["auc_error_bound"]


def test_classes_and_their_average(tmp_path):
    rows = LOG.with_columns(
        label=pl.when(label=1).then(pl.lit("a")).when(pl.col("user") % 2 == 0).then(pl.lit("b")),
        b=1 - SCORE,
        c=pl.col("user") % 2 + pl.col("weight"),
    ).with_columns(pl.col("label").fill_null("c"))
    columns = {"classes": {"a": "score", "b": "b", "c": "c"}}
    project = FileProject(tmp_path, rows, columns=columns).evaluate_days(last="2024-01-31")
    exact, january = project.get_summary(), rows.filter(pl.col("ts").dt.month() == 1)
    aucs = [
        sklearn_metrics.roc_auc_score(january["label"] == name, january[column])
        for name, column in columns["classes"].items()
    ]
    assert [row["auc"] for row in exact[:4]] == pytest.approx([np.mean(aucs), *aucs])
    approximate = project.get_summary("--stored-only")
    assert approximate[0]["status"] == "tested"
    assert exact[0]["score_psi"] == max(row["score_psi"] for row in exact[1:4])
    assert_within_bounds(approximate, exact)


def test_rows_beyond_the_memory_limit_are_pooled_as_curves(evaluated, monkeypatch):
    exact = evaluated.get_summary(period="quarter")
    monkeypatch.setattr(summary_pooling, "MAX_POOLED_BYTES", 100_000)
    monkeypatch.setattr(summary_pooling, "_CURVE_BATCH_SIZE", 100)
    result = evaluated.run_cli("summary", "--period", "quarter", "--format", "json")
    assert "do not fit in memory" in result.err
    assert result.json[0]["method"] == "daily_curves"
    assert_within_bounds(result.json, exact)


def test_an_unreadable_source_and_retention(evaluated):
    exact = evaluated.get_summary()
    (evaluated.directory / "log.parquet").unlink()
    result = evaluated.run_cli("summary", "--format", "json")
    assert result.err.count("The source cannot be read") == 1
    assert_within_bounds(result.json, exact)

    with evaluated.open_store() as store, store.write() as connection:
        retention = Retention(curves="31d", results="70d")
        apply_retention(connection, "fraud", retention, date(2024, 4, 1))
    approximate = evaluated.get_summary()
    assert_within_bounds(approximate[3:], exact[3:])
    january, february, march = select_overall(approximate).values()
    assert (january["missing_days"], march["method"]) == (7, "daily_curves")
    assert (february["method"], february["ks"]) == ("daily_results", None)
    assert february["auc_error_bound"] > 0.5


def test_excluded_days_are_marked_and_can_be_omitted(evaluated):
    days = "--from", "2024-02-05", "--to", "2024-02-07"
    assert evaluated.run_cli("exclude", "add", *days, "--reason", "Outage").status == 0
    february = LOG.filter(pl.col("ts").dt.month() == 2)
    row = select_overall(evaluated.get_summary())["2024-02"]
    assert (row["excluded_days"], row["auc"]) == (3, pytest.approx(compute_auc(february)))
    exact = evaluated.get_summary("--omit-excluded", "--to", "2024-02-29")
    row, kept = (
        select_overall(exact)["2024-02"],
        february.filter(~pl.col("ts").dt.day().is_between(5, 7)),
    )
    assert (row["omitted_days"], row["auc"]) == (3, pytest.approx(compute_auc(kept)))
    assert_within_bounds(
        evaluated.get_summary("--omit-excluded", "--to", "2024-02-29", "--stored-only"), exact
    )
    assert "3 days excluded" in evaluated.run_cli("summary").out


def test_missing_labels_and_periods_without_rows_are_marked(tmp_path):
    label = pl.when(pl.col("ts") != date(2024, 3, 9)).then("label")
    rows = LOG.filter(pl.col("ts").dt.month() != 2).with_columns(label)
    project = FileProject(tmp_path, rows).evaluate_days()
    for arguments in ((), ("--stored-only",)):
        january, february, march = select_overall(project.get_summary(*arguments)).values()
        assert (january["labels_incomplete"], january["baseline_days"]) == (False, 14)
        assert (february["status"], february["auc"]) == ("no_data", None)
        assert (march["labels_incomplete"], march["previous_p_value"]) == (True, None)


def test_days_within_the_label_delay_are_marked(tmp_path):
    project = Project(tmp_path, today=10)
    project.update_settings(labels={"delay": "3d"})
    project.append_baseline()
    project.append_days(range(11))
    project.run_after_day(9)
    summary = select_overall(project.run_cli("summary", "--format", "json").json)
    *_, last = summary.values()
    assert sum(row["waiting_days"] for row in summary.values()) == 3
    assert (last["labels_incomplete"], last["end"]) == (True, str(project.get_day(9)))


def test_another_score_column_is_not_compared_with_the_stored_baseline(evaluated):
    evaluated.update_settings(columns={"score": "weight"})
    assert {row["status"] for row in evaluated.get_summary()} == {"no_baseline"}


def test_no_store_gives_no_rows(tmp_path):
    result = FileProject(tmp_path, LOG).run_cli("summary", "--format", "json")
    assert result.json == []
    assert "rocwatch evaluate" in result.err


def test_each_version_is_pooled_on_its_own(tmp_path):
    is_new = (pl.col("ts") > date(2024, 2, 20)) | (
        (pl.col("ts") > date(2024, 2, 10)) & (pl.col("user") % 2 == 0)
    )
    rows = LOG.with_columns(
        version=pl.when(is_new).then(pl.lit("v2")).otherwise(pl.lit("v1")),
        score=pl.when(is_new).then(SCORE.sqrt()).otherwise(SCORE),
    )
    project = FileProject(tmp_path, rows, columns={"version": "version"}).evaluate_days()
    exact = project.get_summary()
    assert [
        (row["model"], row["model_version"], row["period"], row["previous_period"], row["status"])
        for row in exact[::3]
    ] == [
        ("fraud", "v1", "2024-01", None, "tested"),
        ("fraud", "v1", "2024-02", "2024-01", "tested"),
        ("fraud", "v2", "2024-02", None, "tested"),
        ("fraud", "v2", "2024-03", "2024-02", "tested"),
    ]
    for row in exact:
        expected = compute_auc(project.select_rows(row).filter(version=row["model_version"]))
        assert row["auc"] == pytest.approx(expected)
        assert row["score_psi"] > 0
    assert_within_bounds(project.get_summary("--stored-only"), exact)
    path = tmp_path / "report.html"
    assert (
        project.run_cli("report", "--period", "month", "--day", "2024-02-15", "-o", path).status
        == 0
    )
    assert all(f"Version {name}:" in path.read_text("utf-8") for name in ("v1", "v2"))

"""The `check` command."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

from monitor.onboarding.label_lag import estimate_lag_days
from tests.support.project import Project
from tests.support.receiver import Receiver

TODAY = 46


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, today=TODAY)


def append_all_days(project, transform=lambda rows, age: rows, **shape):
    """Append each day from the baseline's first to yesterday, whose `age` is 1."""
    for day_index in range(-14, TODAY):
        project.append_days(
            [day_index], lambda rows, age=TODAY - day_index: transform(rows, age), **shape
        )


def delay_labels(days, placeholder):
    """Return a transform whose labels are `placeholder` until they arrive, within `days`."""

    def transform(rows, age):
        has_arrived = np.random.default_rng(age).random(len(rows)) < age / days
        return rows.with_columns(
            label=pl.when(pl.Series(has_arrived)).then("label").otherwise(placeholder)
        )

    return transform


def test_healthy_model_is_described_and_nothing_is_stored(project):
    append_all_days(project)
    append_all_days(project, country="<b>\n", rows=10)
    result = project.run_cli("check")
    assert result.status == 0, result.err
    for expected in ("410 a day, with 123.0 positives", "100.0% coverage; lag: none", "5,740 rows"):
        assert expected in result.out
    assert "3, of which 1 too small" in result.out
    assert re.search(r'country="<b>\\n" +10 +3.0 .* too small', result.out)
    assert "Warning" not in result.out
    assert not (project.directory / "store.db").exists()


def test_detectable_drop_has_about_80_percent_power(project):
    append_all_days(project, auc=0.8, rows=2000)
    overall = project.run_cli("check", "--format", "json").json[0]
    rng, shift = np.random.default_rng(0), np.sqrt(2) * ndtri(0.8 - overall["detectable_drop"])
    project.delete_days(range(TODAY))

    project.append_days(
        range(TODAY),
        lambda rows: rows.with_columns(score=rng.normal(shift * rows["label"].to_numpy())),
        rows=2000,
    )
    project.recompute_days(0, TODAY - 1)
    detections = [row["p_value"] < 0.01 for row in project.list_results(0) if not row["segment"]]
    assert 0.6 < np.mean(detections) < 0.95


def test_inverted_model_warning_names_the_settings(project):
    append_all_days(project, auc=0.2)
    assert re.search(r"0\.20\d, below 0.5.*higher_is_positive", project.run_cli("check").out)
    project.update_settings(higher_is_positive=False)
    assert "Warning" not in project.run_cli("check").out


def test_late_positive_labels_produce_a_recommended_delay(project):
    append_all_days(project, delay_labels(20, 0))
    (delay,) = re.findall(r"share of positives.*labels.delay: (\d+)d", project.run_cli("check").out)
    assert 15 <= int(delay) <= 21
    project.update_settings(labels={"delay": f"{delay}d"})
    assert "Warning" not in project.run_cli("check").out


@pytest.mark.parametrize(("days", "warned"), [(5, False), (20, True)])
def test_label_lag_is_reported_and_warns_beyond_the_revisit_period(project, days, warned):
    append_all_days(project, delay_labels(days, None))
    output = project.run_cli("check").out
    assert (
        0.75 * days <= int(re.search(r"lag: \w+ are incomplete for (\d+) days", output)[1]) <= days
    )
    assert ("labels.delay" in output) == warned


@pytest.mark.parametrize(("length", "lag"), [(200, 120), (40, 38)])
@pytest.mark.parametrize("placeholder", [None, 0])
def test_lag_of_months_or_of_nearly_the_whole_log_is_detected(tmp_path, length, lag, placeholder):
    project = Project(tmp_path, today=length - 14)
    days = range(-14, length - 14)
    project.append_days(days, rows=40)
    project.update_days(
        days[-lag:], f"UPDATE log SET label = {placeholder} WHERE".replace("None", "NULL")
    )
    output = project.run_cli("check").out
    assert f"set labels.delay: {lag}d" in output
    assert "with 12.0 positives" in output


def test_daily_variation_is_rarely_mistaken_for_lag():
    rng, totals = np.random.default_rng(0), np.full(90, 5000.0)
    shares = 0.02 * rng.lognormal(0, 0.25, (500, 90))
    lag_days = [
        estimate_lag_days(rng.binomial(5000, days).astype(float), totals) for days in shares
    ]
    assert np.count_nonzero(lag_days) <= 10


def test_coarse_score_rounding_is_reported(project):
    append_all_days(project, lambda rows, _: rows.with_columns(pl.col("score") / 1000))
    for decimals, reported in ((3, True), (7, False)):
        project.update_settings(source=project.model["source"] | {"round_scores": decimals})
        assert (
            f"round_scores: {decimals} is too coarse" in project.run_cli("check").out
        ) == reported


def test_unknown_labels_are_reported(project):
    append_all_days(
        project, lambda rows, _: rows.with_columns(label=pl.col("label").shift(1, fill_value=7))
    )
    assert "Unknown labels: '7'" in project.run_cli("check").out


def test_baseline_query_and_classes_are_described(project):
    append_all_days(project)
    query = "SELECT *, 1 - score AS other FROM log"
    project.update_settings(
        source={"url": project.source.url, "query": query},
        baseline={"query": query},
        columns={"classes": {"1": "score", "0": "other"}},
    )
    rows = project.run_cli("check", "--format", "json").json
    assert [(row["class"], row["positives_per_day"]) for row in rows[:2]] == [
        ("0", 280),
        ("1", 120),
    ]


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({"baseline": {"start": "2001-01-01", "end": "2001-01-28"}}, "The baseline has no rows"),
        ({"columns": {"score": "scoer"}}, "no column 'scoer'"),
        ({"columns": {"score": "country"}}, "No row of the sample is valid.*'country'"),
        ({"positive_label": "yes", "negative_label": "no"}, "Set positive_label"),
    ],
)
def test_invalid_model_fails_the_check_without_stopping_other_models(
    project, invalid_settings, message
):
    project.append_days(range(-14, 0))
    project.others.append(project.model | {"name": "healthy"})
    project.update_settings(**invalid_settings)
    result = project.run_cli("check")
    assert result.status == 1
    assert re.search(f"^fraud: .*{message}", result.err)
    assert "healthy\n  source" in result.out


def test_segments_of_equal_size_are_listed_by_name(project):
    countries = ["US", "BR", "JP", "DE", "FR", "GB"]
    for country in countries:
        project.append_days(range(-14, 0), country=country, rows=40)
    _, *rows = project.run_cli("check", "--format", "json").json
    assert [row["segment"]["country"] for row in rows] == sorted(countries)


def test_notify_reports_delivery_per_channel(project):
    project.append_days(range(-14, 0))
    assert project.run_cli("check", "--notify").status == 1
    with Receiver() as working, Receiver(default=500) as failing:
        channels = [
            {"name": "good", "webhook": working.url},
            {"name": "bad", "webhook": failing.url},
        ]
        project.update_settings({"notify": channels})
        assert (project.run_cli("check").status, working.requests) == (0, [])
        result = project.run_cli("check", "--notify")
    assert (result.status, len(working.requests)) == (1, 1)
    assert "Sent a test message to good" in result.out
    assert "Not delivered to bad" in result.err

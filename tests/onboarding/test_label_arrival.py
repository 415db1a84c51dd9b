"""`init` and `check` on labels that arrive late."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from monitor.config.calendar import DAY
from monitor.onboarding.arrival_curves import fit_curve_to_label_times
from tests.support.late_labels import LateLabelLog, hide_future_labels
from tests.support.onboarding import list_warnings, load_model, run_check, run_init
from tests.support.project import run_cli

pytestmark = pytest.mark.usefixtures("working_directory")

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
FIRST_DAYS = {"first": "14d"}


def generate_log(day_count, starts_as_zero, **options):
    random, log = np.random.default_rng(0), LateLabelLog(rows=400, positive_share=0.1, **options)
    days = [TODAY.date() - DAY * age for age in range(day_count, 0, -1)]
    rows = pl.concat(log.generate_day(day, random) for day in days).drop("country")
    return hide_future_labels(rows, TODAY, starts_as_zero)


@pytest.mark.parametrize("has_label_time", [True, False])
@pytest.mark.parametrize("starts_as_zero", [True, False])
def test_init_writes_a_delay_that_keeps_a_healthy_model_quiet(starts_as_zero, has_label_time):
    rows = generate_log(110, starts_as_zero).rename({"label_time": "chargeback_at"})
    model = load_model(run_init(rows if has_label_time else rows.drop("chargeback_at")))
    assert model.columns.label_time == ("chargeback_at" if has_label_time else None)
    assert 45 <= model.labels.delay.days <= 70
    assert model.baseline.end < TODAY.date() - model.labels.delay
    result = run_cli("check")
    assert list_warnings(result) == []
    assert 16 <= int(re.search(r"arrival .* 50% within (\d+)", result.out)[1]) <= 25
    assert run_cli("evaluate").status == 0
    assert "critical" not in [row["severity"] for row in run_cli("alerts", "--format", "json").json]


@pytest.mark.parametrize("label_time", ["label_time", None])
def test_check_reports_the_lag_that_it_warns_of(label_time):
    result = run_check(
        generate_log(110, starts_as_zero=True),
        columns={"label_time": label_time},
        baseline=FIRST_DAYS,
    )
    (warning,) = list_warnings(result)
    assert re.search(r"set labels.delay: [4-6]\dd", warning)
    assert re.search(r"lag: positives are incomplete for \d+ days", result.out)


def test_curve_allows_for_labels_that_have_not_arrived_yet():
    random = np.random.default_rng(0)
    day_ages, ages = random.integers(0, 50, 20_000), random.integers(0, 40, 20_000)
    has_arrived = ages <= day_ages
    curve = fit_curve_to_label_times(
        "labels", ages[has_arrived], day_ages[has_arrived], np.ones(has_arrived.sum())
    )
    assert np.median(ages[has_arrived]) < 15
    assert curve.shares == pytest.approx(np.minimum(np.arange(1, 51) / 40, 1), abs=0.02)


def test_a_log_shorter_than_the_delay_gets_a_warning_and_a_waiting_baseline():
    result = run_init(generate_log(30, starts_as_zero=True))
    model = load_model(result)
    assert "too few to show how long positives take" in result.out
    assert (model.baseline.end - model.baseline.start).days + 1 == 14
    assert run_cli("check").status == 0


def test_a_moderate_fall_in_the_positive_rate_is_not_written_as_a_delay():
    rows = generate_log(90, starts_as_zero=True, max_delay=0).drop("label_time")
    is_dropped = (pl.col("ts") > TODAY.replace(tzinfo=None) - 25 * DAY) & (
        pl.int_range(pl.len()) % 3 == 0
    )
    model = load_model(run_init(rows.filter(~is_dropped | (pl.col("label") == 0))))
    assert model.labels.delay == timedelta()
    assert "If labels turn positive later" in run_cli("check").out


def test_label_time_is_found_by_its_nulls_but_never_before_the_prediction():
    rows = generate_log(30, starts_as_zero=True, max_delay=3).rename({"label_time": "t2"})
    rows = rows.with_columns(reviewed_at=pl.col("ts") - timedelta(days=40))
    assert load_model(run_init(rows)).columns.label_time == "t2"
    result = run_check(rows, columns={"label_time": "reviewed_at"}, baseline=FIRST_DAYS)
    assert "is earlier than 'ts' in 100% of sampled rows" in result.out


def test_label_time_may_use_the_time_columns_pattern():
    rows = generate_log(30, starts_as_zero=True, max_delay=3)
    rows = rows.with_columns(pl.col("ts", "label_time").dt.strftime("%m/%d/%Y"))
    model = load_model(run_init(rows, "--time-format", "%m/%d/%Y"))
    assert (model.columns.label_time, model.labels.delay) == ("label_time", 3 * DAY)


def test_a_generic_time_is_only_offered_and_flags_override_it():
    rows = generate_log(30, starts_as_zero=False, max_delay=0).rename({"label_time": "updated_at"})
    assert load_model(run_init(rows)).columns.label_time is None
    assert "# label_time: updated_at" in Path("rocwatch.yaml").read_text()
    Path("rocwatch.yaml").unlink()
    assert run_init(rows, "--label-delay", "soon").status == 2
    model = load_model(run_init(rows, "--label-time", "updated_at", "--label-delay", "20d"))
    assert (model.columns.label_time, model.labels.delay) == ("updated_at", 20 * DAY)
    assert model.baseline.end == TODAY.date() - 21 * DAY


def test_a_label_time_without_values_does_not_stop_init():
    rows = generate_log(30, starts_as_zero=False, max_delay=0)
    rows = rows.with_columns(label_time=pl.lit(None, pl.Datetime))
    load_model(run_init(rows))
    assert list_warnings(run_cli("check")) == []
    result = run_check(rows, columns={"label_time": "label_time"}, baseline=FIRST_DAYS)
    assert "does not show when labels arrive" in result.out


@pytest.mark.parametrize("placeholder", [None, 0])
@pytest.mark.parametrize(
    "settings",
    [{}, {"threshold": 0.5}, {"columns": {"threshold": "cutoff", "version": "version"}}],
    ids=["no threshold", "setting", "column and two versions"],
)
def test_declined_rows_without_an_outcome_are_reported(settings, placeholder):
    rows = generate_log(30, starts_as_zero=False, max_delay=0).with_columns(
        cutoff=0.5, version=pl.int_range(pl.len()) % 2
    )
    assert list_warnings(run_check(rows, baseline=FIRST_DAYS, **settings)) == []
    rows = rows.with_columns(
        label=pl.when(pl.col("score") < 0.5).then("label").otherwise(placeholder)
    )
    (warning,) = list_warnings(run_check(rows, baseline=FIRST_DAYS, **settings))
    assert "TPR and FPR cannot be measured" in warning

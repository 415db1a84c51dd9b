"""The library gives what the daemon stores for the same log."""

import json

import pandas as pd
import polars as pl
import pytest

import rocwatch
from monitor.segments import format_dimension_label, format_segment_label
from monitor.store.results import LATER_FIELDS
from tests.support.project import Project, generate_predictions

LAST_DAY = 20
OPTIONS = {"name": "fraud", "segments": ["country"], "threshold": 0.5}


def generate_log(project):
    """Return a log with an AUC drop in BR, an empty day, invalid scores and missing labels."""
    frames = []
    for number in sorted(set(range(-14, LAST_DAY + 1)) - {12}):
        for seed, country in enumerate(["BR", "DE", "US"]):
            auc = 0.6 if country == "BR" and 2 <= number <= 6 else 0.9
            day = project.get_day(number)
            rows = generate_predictions(day, auc, country=country, seed=seed, day_number=number)
            if column := {9: "label", 16: "score", LAST_DAY: "label"}.get(number):
                rows = rows.with_columns(pl.when(pl.row_index() % 2 == 0).then(column))
            frames.append(rows)
    return pl.concat(frames)


def respell_segment(row):
    segment = row["segment"]
    return row | {
        "dimension": format_dimension_label(segment),
        "segment": format_segment_label(segment),
    }


def approximate(value):
    if isinstance(value, dict):
        return {key: approximate(item) for key, item in value.items()}
    return pytest.approx(value, rel=1e-9, abs=0) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("parity"))
    project.update_settings(threshold=OPTIONS["threshold"])
    project.source.append("log", generate_log(project))
    project.run_after_day(LAST_DAY)
    return project


@pytest.fixture(scope="module")
def log(project):
    return generate_log(project)


def test_alerts_equal_the_daemons(project, log):
    expected = list(
        map(respell_segment, project.run_cli("alerts", "--all", "--format", "json").json)
    )
    assert {"auc", "no_data", "labels", "invalid_rows"} <= {alert["kind"] for alert in expected}
    assert any("country=BR accounts for" in str(alert["notes"]) for alert in expected)
    baseline, now = (project.get_day(-14), project.get_day(-1)), project.get_run_time(LAST_DAY)
    alerts = rocwatch.detect_alerts(log, baseline, now=now, **OPTIONS)
    for alert, stored in zip(json.loads(alerts.write_json()), expected, strict=True):
        assert alert == approximate(stored)


def test_a_comparison_has_the_fields_and_values_of_the_days_results(project, log):
    day = project.get_day(3)
    expected = project.run_cli("results", "--from", day, "--to", day, "--format", "json").json
    days = pl.col("ts").str.head(10).str.to_date()
    compared = rocwatch.compare_to_baseline(
        log.filter(days == day), log.filter(days < project.get_day(0)), **OPTIONS
    )
    daemon_only = {"model", "day", "series_id", "severity", "p_adjusted", "baseline_version"}
    for result, stored in zip(compared.to_dicts(), map(respell_segment, expected), strict=True):
        assert stored.keys() - result.keys() == daemon_only | {"auc_error_bound", *LATER_FIELDS}
        # Some diagnostics take the variation between the baseline's days, which a table lacks.
        for name in result.keys() - {"readings"}:
            expected_value = None if stored[name] == {} else stored[name]
            assert result[name] == approximate(expected_value), name


def test_only_an_explicit_now_evaluates_days_after_the_log(project, log):
    log = log.filter(pl.col("ts") < str(project.get_day(2)))
    baseline = (pd.Timestamp(project.get_day(-14)), str(project.get_day(-1)))
    alerts = rocwatch.detect_alerts(log, baseline)
    later_alerts = rocwatch.detect_alerts(log, baseline, now=project.get_run_time(3))
    assert alerts.is_empty() and alerts.schema == later_alerts.schema
    assert later_alerts.select("kind", "opened").rows() == [("no_data", project.get_day(2))]


def test_a_baseline_table_monitors_every_day(project, log):
    holdout = log.filter(pl.col("ts") < str(project.get_day(0))).drop("ts")
    alerts = rocwatch.detect_alerts(log.filter(pl.col("ts") > str(project.get_day(2))), holdout)
    assert alerts.filter(kind="auc")["opened"].to_list() == [project.get_day(2)]

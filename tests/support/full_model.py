"""A model with features, versions, bins, a threshold column and late labels, and its log."""

import numpy as np
import polars as pl
import pytest

from tests.support.late_labels import hide_future_labels
from tests.support.project import BASELINE_DAYS, Project
from tests.support.slice_logs import FEATURES, assign_scores, generate_log
from tests.support.warehouses import Warehouse

LAST_DAY, LAST_DUE_DAY = 13, 10
_FIRST_DROP_DAY, _FIRST_CANARY_DAY, _FIRST_NULL_DAY = 6, 9, 11
_LABEL_DELAY_DAYS = LAST_DAY - LAST_DUE_DAY


def build_full_project(directory, source=None):
    """Return a project whose yesterday is LAST_DAY. Its log is in `source`, or else in SQLite."""
    project = Project(directory, today=LAST_DAY + 1)
    project.source = source or Warehouse(f"sqlite:///{directory}/full_log.db")
    project.source.load("log", _generate_full_log(project, is_healthy=False))
    project.update_settings(
        {"notify": [{"name": "hook", "webhook": "http://127.0.0.1:9/"}]},
        source={"url": project.source.url, "table": "log"},
        columns={"version": "version", "threshold": "cutoff", "label_time": "label_time"},
        labels={"delay": f"{_LABEL_DELAY_DAYS}d"},
        segments=["country", {"column": "age", "bins": [40]}],
        features=FEATURES,
    )
    return project


def correct_full_log(project):
    project.source.execute("DELETE FROM log")
    project.source.append("log", _generate_full_log(project, is_healthy=True))


def _generate_full_log(project, is_healthy):
    """Return the log as it stood at the end of LAST_DAY. Version v2 is a canary in the last days.

    Unless `is_healthy`, the scores of iOS devices lose their signal, and later `amount` is NULL
    in BR.
    """
    days = range(-BASELINE_DAYS, LAST_DAY + 1)
    rows = generate_log(days, row_count=600, day_zero=project.day_zero)
    rows = rows.with_columns(pl.col("ts").str.to_datetime())
    random = np.random.default_rng(1)
    day_index = (pl.col("ts").dt.date() - project.day_zero).dt.total_days()
    is_canary = (day_index >= _FIRST_CANARY_DAY) & pl.Series(random.random(len(rows)) < 0.3)
    delay_hours = pl.Series(random.integers(24 * _LABEL_DELAY_DAYS, size=len(rows)))
    if not is_healthy:
        rows = assign_scores(rows, (day_index >= _FIRST_DROP_DAY) & (pl.col("device") == "ios"))
        is_null = (day_index >= _FIRST_NULL_DAY) & (pl.col("country") == "BR")
        rows = rows.with_columns(amount=pl.when(~is_null).then("amount"))
    rows = rows.drop("noise").with_columns(
        version=pl.when(is_canary).then(pl.lit("v2")).otherwise(pl.lit("v1")),
        cutoff=pl.when(is_canary).then(0.6).otherwise(0.5),
        label_time=pl.col("ts") + pl.duration(hours=delay_hours),
    )
    end_time = project.get_run_time(LAST_DAY).replace(hour=0)
    return hide_future_labels(rows, end_time, starts_as_zero=False)


def assert_evaluation_equals_sqlite(warehouse, directory):
    """Assert that a run on `warehouse` gives the results, drift and alerts of one on SQLite."""
    expected = _evaluate_full_project(directory / "expected", None)
    actual = _evaluate_full_project(directory / "actual", warehouse)
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        assert actual[path] == pytest.approx(value), f"{path}: {actual[path]!r} is not {value!r}"


def _evaluate_full_project(directory, source):
    """Return every value of the commands' output, by its path."""
    directory.mkdir()
    project = build_full_project(directory, source)
    (message,) = project.run_after_day(LAST_DAY)
    days = ("--from", project.get_day(0), "--to", project.get_day(LAST_DAY))
    commands = [("results", *days), ("drift", *days), ("alerts", "list"), ("explain",)]
    outputs = {
        command[0]: project.run_cli(*command, "--format", "json").json for command in commands
    }
    estimated_results = [result for result in outputs["results"] if result["estimated_auc"]]
    assert {result["model_version"] for result in estimated_results} == {"v1", "v2"}
    assert {alert["kind"] for alert in outputs["alerts"]} >= {"auc", "threshold", "feature_drift"}
    assert "Slice: device=ios" in message["text"]
    values = _flatten_json(outputs | {"message": message["text"]})
    # A slice's `sql` is in the source's dialect.
    return {path: value for path, value in values if path[-1] != "sql"}


def _flatten_json(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_json(item, (*path, key))
    else:
        yield path, value

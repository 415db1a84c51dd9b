"""Stored results stay correct through purges, reloads, retention and changes of settings."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

from monitor.pipeline import baselines
from tests.support.project import Project, generate_predictions


@pytest.mark.parametrize(
    ("logged_days", "purged_day"),
    [([0, 1, 2], 1), ([0, 1, 2], 0), ([0, 3, 4], 3)],
    ids=["after_monitored_day", "after_baseline", "after_empty_days"],
)
def test_recompute_keeps_the_results_of_a_partly_purged_day(project, logged_days, purged_day):
    project.append_baseline()
    project.append_days(logged_days)
    project.run_after_day(logged_days[-1])
    expected = project.list_results(purged_day, purged_day)
    project.delete_days(range(-14, purged_day))
    project.update_days([purged_day], "DELETE FROM log WHERE rowid % 20 > 0 AND")
    project.recompute_days(purged_day, purged_day)
    assert project.list_results(purged_day, purged_day) == expected


def test_a_new_baseline_version_keeps_the_results_of_a_partly_purged_day(project):
    project.source.load("holdout", generate_predictions(project.day_zero, rows=5000))
    project.update_settings(baseline={"table": "holdout"})
    project.append_days(range(3))
    project.run_after_day(2)
    expected = project.list_results(1, 1)
    project.delete_days([0])
    project.update_days([1], "DELETE FROM log WHERE rowid % 20 > 0 AND")
    project.update_settings(timezone="Europe/Berlin")
    project.run_after_day(2)
    assert project.list_results(1, 1) == expected


def test_a_day_recomputed_during_a_reload_is_read_again(tmp_path):
    project = Project(tmp_path, today=3)
    project.append_baseline()
    project.append_days(
        [0], lambda rows: rows.with_columns(pl.when(pl.col("score") > 0.5).then("label"))
    )
    project.run_after_day(0)
    project.delete_days(range(-14, 1))
    project.recompute_days(0, 0)
    assert project.get_result(0)["status"] == "waiting_for_labels"
    project.append_days(range(-14, 2))
    project.run_after_day(1)
    assert (project.get_result(0)["status"], project.get_result(0)["n_unlabelled"]) == ("tested", 0)
    assert project.list_alerts() == []


def test_a_segment_column_added_during_a_reload_gets_its_baseline_later(project):
    project.update_settings(segments=[])
    project.append_days(range(-14, 11))
    project.run_after_day(9)
    project.delete_days(range(-14, -4))
    project.update_settings(segments=["country"])
    project.run_after_day(10)
    assert project.get_result(10, country="DE")["status"] == "no_baseline"
    with patch.object(baselines, "_read_baseline", wraps=baselines._read_baseline) as read_baseline:
        project.run_after_day(10)
        assert read_baseline.call_count == 0
        project.append_days(range(-14, -4))
        project.run_after_day(10)
        project.run_after_day(10)
        assert read_baseline.call_count == 1
    assert project.get_result(10, country="DE")["status"] == "tested"


def test_old_days_keep_the_baseline_values_of_their_own_settings(tmp_path, store_url):
    def read_view(connection):
        if connection.dialect.name != "postgresql":
            return None
        query = sa.text("SELECT * FROM rocwatch_v_results WHERE overall AND day = :day")
        return connection.execute(query, {"day": project.get_day(0)}).mappings().one()

    project = Project(tmp_path, store_url)
    project.update_settings(threshold=0.5, labels={"revisit": "0d"})
    project.append_days(range(-14, 2))
    project.run_after_day(0)
    expected, view_row = project.get_result(0), project.read_store(read_view)
    project.update_settings(threshold=0.3, partial_auc_fpr=0.2, fpr_targets=[0.2])
    project.run_after_day(1)
    assert project.get_result(0) == expected
    assert "baseline" not in expected
    for name in ("partial_auc", "at_threshold", "tpr_at_fpr"):
        assert project.get_result(1)[f"baseline_{name}"] == project.list_baselines()[0][name]
        assert project.list_baselines()[0][name] != expected[f"baseline_{name}"]
    if current := project.read_store(read_view):
        assert current["details"] == view_row["details"] and "baseline" not in current["details"]
        assert current["baseline_partial_auc"] == expected["baseline_partial_auc"]
        assert current["baseline_details"]["at_threshold"] == expected["baseline_at_threshold"]


@pytest.mark.parametrize(("first", "last"), [(1, 1), (10, 40), (30, 30), (20, 99)])
def test_recompute_before_the_retention_boundary_does_not_move_an_open_alert(project, first, last):
    project.update_settings({"retention": {"results": "5d"}}, segments=[])
    project.append_days(range(-14, 5))
    project.append_days(range(5, 101), auc=0.7)
    project.run_after_day(99)
    expected = project.get_alert_history()
    assert expected == [("critical", 5, None, None)]
    project.recompute_days(first, last)
    assert project.get_alert_history() == expected
    project.run_after_day(100)
    assert project.get_alert_history() == expected


def test_the_baseline_and_an_identical_day_have_the_same_blend(project):
    rows = generate_predictions(project.day_zero)
    rows = rows.with_columns(rival=np.random.default_rng(0).uniform(size=len(rows)))
    days = [
        rows.with_columns(ts=pl.lit(f"{project.get_day(day)} 12:00:00")) for day in range(-14, 2)
    ]
    project.source.execute("ALTER TABLE log ADD rival REAL")
    project.source.append("log", pl.concat(days))
    for day, fpr in enumerate([0.1, 0.5]):
        project.update_settings(columns={"challengers": ["rival"]}, blend_at_fpr=fpr)
        project.run_after_day(day)
        expected = project.get_result(day)["challengers"]["blend"]["auc"]
        assert project.list_baselines()[0]["challengers"]["blend"]["auc"] == pytest.approx(expected)

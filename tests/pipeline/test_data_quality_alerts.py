"""Alerts about the source, missing rows, missing labels and invalid rows."""

from datetime import date

import polars as pl
import pytest
from structlog.testing import capture_logs

from monitor.config.calendar import list_days
from monitor.detection.baseline_gaps import fit_gap_pattern
from monitor.errors import BaselineError, SourceError
from tests.support.project import Project, generate_predictions

EVERY_20TH = pl.int_range(pl.len()) % 20 == 0


def remove_labels(condition):
    """Return a transform that sets the label to null where `condition` holds."""
    return lambda rows: rows.with_columns(label=pl.when(~condition).then("label"))


def test_an_empty_day_warns_and_a_second_is_critical(project):
    project.append_baseline()
    project.append_days([0, 3])
    project.run_after_day(1)
    assert project.get_result(1)["status"] == "no_data"
    assert project.get_alert_history("no_data") == [("warning", 1, None, None)]
    project.run_after_day(3)
    assert project.get_alert_history("no_data") == [("critical", 1, 3, "recovered")]


def test_only_gaps_longer_than_those_in_the_baseline_alert(project):
    project.append_days(day for day in range(-14, 14) if day % 7 < 5)
    assert project.run_after_day(13) == []
    project.run_after_day(17)
    assert [severity for severity, *_ in project.get_alert_history("no_data")] == ["critical"]


@pytest.mark.parametrize(
    ("empty_days", "expected"),
    [
        pytest.param(
            {5, 6, 12, 13, 19, 20, 27, 30, 31},
            [("warning", 5), ("warning", 12), ("critical", 30)],
            id="weekdays only",
        ),
        pytest.param(
            {12, 13, 19, 20, 26, 27},
            [("critical", 12), ("critical", 19), ("critical", 26)],
            id="weekend outages",
        ),
        pytest.param({5, 6, 7}, [("critical", 5)], id="first weekend and Monday"),
    ],
)
def test_a_table_baseline_learns_the_weekend_from_the_monitored_days(project, empty_days, expected):
    # Day 0 is a Monday.
    project.day_zero = project.get_day(-project.day_zero.weekday())
    project.disable_drift()
    project.source.load("holdout", generate_predictions(project.day_zero, rows=5000).drop("ts"))
    project.update_settings(baseline={"table": "holdout"})
    project.append_days(day for day in range(32) if day not in empty_days)
    project.run_after_day(31)
    assert [alert[:2] for alert in project.get_alert_history("no_data")] == expected


def test_a_day_of_one_class_is_a_labels_alert(project):
    project.disable_drift()
    project.append_baseline()
    project.append_days([0], share=0)
    assert "0 positive, 400 negative" in project.run_after_day(0)[0]["text"]
    result = project.get_result(0)
    assert (result["status"], result["auc"], result["p_value"]) == ("too_little_data", None, None)
    project.append_days([1])
    project.run_after_day(1)
    assert [alert.kind for alert in project.list_alerts()] == ["labels"]
    assert project.get_alert_history("labels") == [("warning", 0, 1, "recovered")]


def test_a_hole_in_the_baseline_does_not_delay_no_data(project):
    project.update_settings(baseline=project.get_range(-28, -1))
    project.append_days([*range(-28, -20), *range(-10, 1)])
    project.run_after_day(1)
    assert project.get_alert_history("no_data") == [("warning", 1, None, None)]


def test_a_small_log_alerts_only_on_an_unlikely_gap(project):
    project.append_days([*range(-14, 0), 4], rows=10, share=0.2)
    project.append_days([0, 1, 2], rows=10, share=0)
    project.run_after_day(4)
    assert project.list_alerts() == []
    project.run_after_day(7)
    assert project.get_alert_history("no_data") == [("critical", 6, None, None)]


def test_an_off_season_in_the_baseline_is_expected_a_year_later():
    days = list_days(date(2024, 1, 1), date(2024, 12, 31))
    pattern = fit_gap_pattern({day: 100 for day in days if day.month not in (6, 7)}, days)
    assert pattern.min_alert_days == 1
    assert not pattern.expects_rows(date(2025, 6, 20))
    assert pattern.expects_rows(date(2025, 10, 1))


def test_invalid_rows_warn_and_are_critical_above_half(project):
    project.append_baseline()
    project.append_days(
        [0], lambda rows: rows.with_columns(score=pl.when(~EVERY_20TH).then("score"))
    )
    project.append_days(
        [1],
        lambda rows: rows.with_columns(
            label=pl.when(pl.int_range(400) % 3 > 0).then(7).otherwise("label")
        ),
    )
    project.append_days([2])
    assert "20 of 400 rows (5.0%)" in project.run_after_day(0)[0]["text"]
    assert project.get_alert_history("invalid_rows") == [("warning", 0, None, None)]
    project.run_after_day(2)
    assert project.get_alert_history("invalid_rows") == [("critical", 0, 2, "recovered")]


def test_three_consecutive_failures_open_a_source_alert_that_a_success_resolves(project):
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    before = project.list_results()
    project.source.execute("ALTER TABLE log RENAME score TO points")
    for expected in ([], [], ["source"], ["source"]):
        with pytest.raises(SourceError, match="score"):
            project.run_after_day(0)
        assert [
            alert["kind"] for message in project.list_messages() for alert in message["alerts"]
        ] == expected
    project.source.execute("ALTER TABLE log RENAME points TO score")
    assert project.run_after_day(0)[0]["alerts"][0]["state"] == "resolved"
    assert project.list_results() == before


def test_an_empty_baseline_alerts_immediately_and_names_the_first_day_with_rows(project):
    project.append_days([5])
    with pytest.raises(
        BaselineError, match=f"has no rows. The source's first day is {project.get_day(5)}"
    ):
        project.run_after_day(5)
    assert project.get_alert_history("source") == [("critical", 6, None, None)]


def test_a_label_delay_postpones_evaluation(project):
    project.update_settings(labels={"delay": "2d"})
    project.append_baseline()
    project.append_days(range(4))
    project.run_after_day(3)
    statuses = [project.get_result(day)["status"] for day in range(4)]
    assert statuses == ["tested", "tested", "waiting_for_labels", "waiting_for_labels"]
    project.run_after_day(4)
    assert project.get_result(2)["status"] == "tested"


def test_missing_and_invalid_rows_wait_for_no_label_of_the_day_or_the_baseline(project):
    project.update_settings(labels={"delay": "60d"})
    project.append_days([*range(-14, 1), 3], lambda rows: rows.with_columns(label=None))
    assert project.run_after_day(0) == []
    assert project.list_baselines()[0]["state"] == "pending"
    for day in (1, 2):
        project.run_after_day(day)
    project.update_days([3], "UPDATE log SET score = NULL WHERE rowid % 4 AND")
    project.run_after_day(3)
    assert project.get_alert_history("no_data") == [("critical", 1, 3, "recovered")]
    assert project.get_alert_history("invalid_rows") == [("critical", 3, None, None)]


def test_an_empty_day_that_waits_for_labels_retires_no_alert_of_a_due_day(project):
    project.update_settings(labels={"delay": "40d"}, segments=[])
    project.append_baseline()
    project.append_days([day for day in range(43) if day != 38], auc=0.6)
    for day in (40, 41, 42):
        project.run_after_day(day)
    assert project.get_alert_history() == [("critical", 0, None, None)]


def test_a_half_loaded_day_is_tested_within_its_segments(project):
    def shift_scores(rows):
        return rows.with_columns(pl.col("score") + 1)

    project.append_days([*range(-14, 0), 1], shift_scores, country="BR", auc=0.95, share=0.7)
    project.append_days(range(-14, 1), country="DE", auc=0.75, share=0.1)
    project.run_after_day(0)
    assert project.get_result(0)["auc"] < project.get_result(0)["baseline_auc"] - 0.15
    assert project.list_alerts("auc") == []
    project.append_days([2], country="DE", auc=0.4, share=0.1)
    project.run_after_day(2)
    assert project.get_alert_history(country="DE")[0][:2] == ("critical", 2)


def test_labelling_positives_first_raises_no_alert_and_gives_the_same_final_results(
    project, tmp_path
):
    (tmp_path / "undelayed").mkdir()
    undelayed = Project(tmp_path / "undelayed")
    project.append_baseline("DE", "FR")
    undelayed.append_baseline("DE", "FR")
    project.source.execute("ALTER TABLE log ADD lag", "UPDATE log SET lag = -99")
    query = "SELECT ts, country, score, CASE WHEN lag <= 0 THEN label END AS label FROM log"
    project.update_settings(source={"url": project.source.url, "query": query})
    # The worst case: the hardest negatives are labelled before the others.
    lag = (
        pl.when(pl.col("label") == 1).then(0).otherwise((4 - 5 * pl.col("score")).ceil().cast(int))
    )
    for day in range(36):
        project.source.execute("UPDATE log SET lag = lag - 1")
        for country in ("DE", "FR"):
            project.append_days([day], lambda rows: rows.with_columns(lag=lag), country=country)
            undelayed.append_days([day], country=country)
        assert project.run_after_day(day) == []
        assert project.get_result(day)["status"] == "waiting_for_labels"
    undelayed.run_after_day(35)
    assert project.list_results(0, 30) == undelayed.list_results(0, 30)


def test_labels_missing_after_the_revisit_period_are_reported_and_the_day_is_tested(project):
    project.update_settings(labels={"revisit": "2d"})
    project.append_baseline()
    project.append_days([0, 1], remove_labels(pl.int_range(400) % 2 == 0))
    project.append_days(range(2, 5))
    assert project.run_after_day(1) == []
    assert "200 of 400 rows (50.0%) have one" in project.run_after_day(2)[0]["text"]
    assert [project.get_result(day)["status"] for day in (0, 1)] == ["tested", "waiting_for_labels"]
    project.run_after_day(4)
    assert project.get_alert_history("labels") == [("critical", 0, 2, "recovered")]
    assert project.get_alert_history("labels", country="DE") == []


def test_missing_labels_in_one_segment_affect_only_that_segment(project):
    project.disable_drift()
    project.update_settings(labels={"revisit": "1d"})
    project.append_baseline("DE", "FR")
    project.append_days([0, 1], rows=20_000)
    project.append_days([0], remove_labels(pl.col("label") == 0), country="FR")
    project.run_after_day(0)
    assert [result["status"] for result in project.list_results(0, 0)] == [
        "tested",
        "tested",
        "waiting_for_labels",
    ]
    project.run_after_day(1)
    assert [(alert.kind, alert.segment) for alert in project.list_alerts()] == [
        ("labels", {"country": "FR"})
    ]


def test_a_label_coverage_as_low_as_in_the_baseline_is_tested(project):
    project.append_days(range(-14, 2), remove_labels(~EVERY_20TH), rows=2000)
    assert project.run_after_day(1) == []
    assert (project.get_result(1)["status"], project.get_result(1)["n_unlabelled"]) == (
        "tested",
        1900,
    )


def test_a_revisit_detects_flipped_labels_and_recomputes_no_other_day(project):
    project.append_baseline()
    project.append_days(range(7, 11))
    project.run_after_day(10)
    project.update_days([8], "UPDATE log SET label = 1 WHERE rowid % 50 = 0 AND")
    with capture_logs() as logs:
        project.run_after_day(10)
    assert [(log["first"], log["last"]) for log in logs] == [(str(project.get_day(8)),) * 2]
    assert project.get_result(8)["n_pos"] > project.get_result(9)["n_pos"]


def test_results_outlive_rows_that_the_source_purges_within_the_revisit_period(project):
    project.append_baseline()
    project.append_days(range(10))
    project.run_after_day(2)
    before = project.list_results(0, 2)
    project.delete_days(range(-14, 2))
    project.update_days([2], "DELETE FROM log WHERE label = 1 AND")
    assert project.run_after_day(9) == []
    project.recompute_days(0, 1)
    assert project.list_results(0, 2) == before


def test_a_table_that_is_empty_during_a_reload_still_gets_its_late_labels(project):
    project.append_days(range(-14, -1))
    project.append_days([-1, 0], remove_labels(pl.col("score") < 0.5))
    project.run_after_day(0)
    project.delete_days(range(-14, 1))
    assert project.run_after_day(0) == []
    project.append_days(range(-14, 1))
    assert project.run_after_day(0) == []
    assert (project.get_result(0)["status"], project.get_result(0)["n_unlabelled"]) == ("tested", 0)
    assert project.list_baselines()[0]["n_unlabelled"] == 0


def test_a_day_waits_for_labels_while_its_baseline_still_does(project):
    project.append_days(range(-14, -6))
    for day in range(-6, 1):
        # A seventh of the labels a day, the highest scores first.
        project.append_days(
            [day], remove_labels(pl.col("score").rank(descending=True) > 57 * (1 - day))
        )
    assert project.run_after_day(0) == []
    assert project.get_result(0)["status"] == "waiting_for_labels"


@pytest.mark.parametrize(("outlier_count", "thirds"), [(1, 3), (2, 3), (9, 2)])
@pytest.mark.parametrize(("column", "kind"), [("label", "labels"), ("score", "invalid_rows")])
def test_outlier_days_in_the_baseline_do_not_mask_later_defects(
    project, column, kind, outlier_count, thirds
):
    def remove_values(thirds):
        is_present = pl.int_range(400) % 3 >= thirds
        return lambda rows: rows.with_columns(pl.when(is_present).then(column))

    project.update_settings(labels={"revisit": "0d"})
    project.append_days(range(-14, -outlier_count))
    project.append_days(range(-outlier_count, 0), remove_values(thirds))
    project.append_days([0], remove_values(2))
    project.run_after_day(0)
    assert [alert.kind for alert in project.list_alerts()] == [kind]


def test_baseline_days_before_the_first_row_do_not_count_as_a_gap(project):
    project.append_days(range(-7, 1))
    project.run_after_day(1)
    assert project.get_alert_history("no_data") == [("warning", 1, None, None)]


def test_a_log_that_is_loaded_late_needs_a_source_delay(project):
    project.update_settings(labels={"delay": "3d"})
    project.append_days(range(-14, 3))
    (message,) = project.run_after_day(3)
    assert "set source.delay" in message["text"]
    project.update_settings(source=project.model["source"] | {"delay": "1d"})
    project.append_days([3])
    project.run_after_day(4)
    assert project.get_alert_history("no_data") == [("warning", 3, 3, "recovered")]
    assert project.get_day_index(project.list_results()[-1]["day"]) == 3

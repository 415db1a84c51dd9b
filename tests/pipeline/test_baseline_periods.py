"""Each day is tested against the baseline that was in force on it."""

import polars as pl


def list_baseline_versions(project, days):
    results = [project.get_result(day) for day in days]
    assert {result["status"] for result in results} == {"tested"}
    return [result["baseline_version"] for result in results]


def test_moving_the_baseline_ahead_of_late_labels_leaves_no_day_untested(project):
    project.update_settings(labels={"delay": "60d"}, segments=[])
    project.disable_drift()
    project.append_days(range(-14, 5))
    project.append_days(range(5, 90), auc=0.5)
    project.run_after_day(3)
    project.update_settings(baseline=project.get_range(63, 76))
    (message,) = project.run_after_day(66)
    assert "CRITICAL: AUC drop overall" in message["text"]
    project.run_after_day(89)
    assert list_baseline_versions(project, range(30)) == [1] * 30
    assert project.get_alert_history() == [("critical", 5, None, None)]
    project.run_after_day(140)
    assert list_baseline_versions(project, range(75, 79)) == [1, 1, 2, 2]
    assert project.get_alert_history() == [("critical", 5, 76, "retired")]
    assert project.get_alert_history("worse_baseline") == [("critical", 76, None, None)]


def test_a_second_move_is_compared_with_the_last_accepted_baseline(project):
    project.update_settings(segments=[])
    project.append_baseline()
    project.append_days(range(30), auc=0.8)
    project.run_after_day(0)
    for last in (13, 27):
        project.update_settings(baseline=project.get_range(last - 13, last))
        project.run_after_day(last + 1)
    history = project.get_alert_history("worse_baseline")
    assert history == [("warning", 13, 28, "retired"), ("warning", 27, None, None)]


def test_an_equal_baseline_takes_over_silently(project):
    project.append_days(range(-14, 16))
    project.run_after_day(0)
    project.update_settings(baseline=project.get_range(0, 13))
    assert project.run_after_day(15) == []
    assert list_baseline_versions(project, range(16)) == [1] * 14 + [2] * 2


def test_the_first_days_stay_the_baseline_once_they_are_purged(project):
    project.update_settings(baseline={"first": "7d"}, labels={"revisit": "0d"})
    project.append_days(range(10))
    project.append_days([10], auc=0.6)
    for day in (3, 9):
        assert project.run_after_day(day) == []
    assert project.get_result(6)["status"] == "no_baseline"
    project.delete_days(range(8))
    project.run_after_day(10)
    assert list_baseline_versions(project, range(7, 11)) == [1] * 4
    assert project.get_alert_history() == [("critical", 10, None, None)]
    baseline = project.run_cli("baseline", "--format", "json")
    assert (project.get_day_index(baseline.json[0]["end"]), baseline.err) == (6, "")


def test_other_bins_replace_the_old_segments(project):
    project.source.execute("ALTER TABLE log ADD amount REAL")
    project.append_days(
        range(-14, 2), lambda rows: rows.with_columns(amount=pl.int_range(400) % 10)
    )
    for day, edge in enumerate([5, 3]):
        project.update_settings(segments=[{"column": "amount", "bins": [edge]}])
        assert project.run_after_day(day) == []
    results = project.list_results(1, 1)
    assert [row["segment"].get("amount") for row in results] == [None, "(1) <3", "(2) 3+"]
    assert {row["status"] for row in results} == {"tested"}

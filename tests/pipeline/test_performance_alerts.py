"""Performance alerts, from the first warning to the resolution message."""

import re

import numpy as np
import polars as pl
import pytest

from tests.support.project import Project

# No drop is large enough to be critical.
WARN_ONLY = {"min_drop": 1.0}
LEGAL_TRANSITIONS = {
    (None, ("firing", "warning")),
    (None, ("firing", "critical")),
    (("firing", "warning"), ("firing", "critical")),
    (("firing", "warning"), ("resolved", "warning")),
    (("firing", "critical"), ("resolved", "critical")),
}


def list_transitions(messages):
    return [
        (alert["state"], alert["kind"], alert["severity"])
        for message in messages
        for alert in message["alerts"]
    ]


def parse_decomposition(alert):
    """Return the AUC changes within segments and from their mix, parsed from the first note."""
    return [float(change) for change in re.findall(r"by ([+-][\d.]+)", alert.details.notes[0])]


def test_a_warning_opens_once_and_resolves_after_three_tested_days(project):
    project.disable_drift()
    project.update_settings(segments=[], alerts=WARN_ONLY)
    project.append_baseline()
    project.append_days([0, 3, 4, 6, 7], auc=0.9)
    project.append_days([1, 2], auc=0.8)
    project.append_days([5], rows=12)
    sent = [project.run_after_day(day) for day in range(8)]
    assert [list_transitions(messages) for messages in sent] == [
        [], [("firing", "auc", "warning")], [], [], [], [], [("resolved", "auc", "warning")], [],
    ]  # fmt: skip
    assert sent[1][0]["alerts"][0]["id"] == sent[6][0]["alerts"][0]["id"]
    assert [result["severity"] for result in project.list_results(0, 3)] == [
        "none",
        "warning",
        "warning",
        "none",
    ]


def test_a_warning_expires_after_28_days_that_are_too_small_to_test(project):
    project.disable_drift()
    project.update_settings(segments=[], alerts=WARN_ONLY)
    project.append_baseline()
    project.append_days([0], auc=0.8)
    project.append_days(range(1, 30), rows=12)
    project.run_after_day(27)
    assert project.get_alert_history() == [("warning", 0, None, None)]
    project.run_after_day(29)
    assert project.get_alert_history() == [("warning", 0, 28, "expired")]


def test_a_rise_alerts_only_in_both_directions(project):
    project.disable_drift()
    project.append_baseline(auc=0.75)
    project.append_days([0], auc=0.9)
    assert project.run_after_day(0) == []
    project.update_settings(alerts={"direction": "both"})
    assert "AUC rose from 0.750 to 0.900" in project.run_after_day(0)[0]["text"]


def test_a_critical_message_reports_one_size_and_one_p_value(project):
    project.update_settings(segments=[])
    project.append_days(range(-14, 0, 2))
    project.append_days(range(-13, 0, 2), lambda rows: rows.with_columns(pl.col("score") + 0.3))
    project.append_days([0], auc=0.7, rows=2000)
    (message,) = project.run_after_day(0)
    alert = message["alerts"][0]
    assert alert["baseline_auc"] == pytest.approx(0.85, abs=0.01)
    assert "AUC fell from 0.900 to 0.700" in message["text"]
    reason = project.list_alerts("auc")[0].details.reason
    assert reason in message["text"]
    assert re.findall(r"\bp [=<]", reason) == ["p ="] and "0.85" not in reason


def test_too_few_rows_give_metrics_and_no_alert(project):
    project.disable_drift()
    project.append_baseline()
    project.append_days([0], auc=0.3, rows=30)
    assert project.run_after_day(0) == []
    result = project.get_result(0)
    assert (result["status"], result["severity"], result["n_pos"]) == ("tested", "none", 9)
    assert result["p_value"] < 1e-4


def test_an_alert_escalates_once_and_resolves_within_a_week_of_recovery(project):
    project.update_settings(segments=[], partial_auc_fpr=0.001)
    project.append_baseline()
    project.append_days(range(12), auc=0.84)
    project.append_days(range(12, 50))
    sent = [message for day in [*range(20), 49] for message in project.run_after_day(day)]
    assert list_transitions(sent) == [
        ("firing", "auc", "warning"),
        ("firing", "auc", "critical"),
        ("resolved", "auc", "critical"),
    ]
    assert len({alert["id"] for message in sent for alert in message["alerts"]}) == 1
    ((_, opened, closed, close_reason),) = project.get_alert_history()
    assert opened == 0 and 12 <= closed < 19 and close_reason == "recovered"
    assert {result["severity"] for result in project.list_results(closed)} == {"none"}


def test_a_catch_up_sends_one_message_that_mentions_alerts_opened_and_resolved(project):
    project.disable_drift()
    project.update_settings(alerts=WARN_ONLY)
    project.append_baseline("DE", "FR", "US")
    project.append_days(range(10), country="US", rows=4000)
    project.append_days([0, *range(2, 10)], country="DE")
    project.append_days([1], country="DE", auc=0.8)
    project.append_days(range(9), country="FR")
    project.append_days([9], country="FR", auc=0.8)
    (message,) = project.run_after_day(9)
    assert [(alert["state"], alert["segment"]) for alert in message["alerts"]] == [
        ("firing", {"country": "FR"})
    ]
    assert "country=DE" in message["text"]
    assert project.run_after_day(9) == []


def test_recomputing_repeats_no_message_and_removing_the_cause_resolves(project):
    project.append_baseline()
    project.append_days([0, 1])
    project.append_days([2], auc=0.6)
    (first,) = project.run_after_day(2)
    before = project.list_results(), project.list_alerts()
    project.recompute_days(0, 2)
    project.recompute_days(1, 1)
    assert (
        project.run_after_day(2) == [] and (project.list_results(), project.list_alerts()) == before
    )
    project.delete_days([2])
    project.append_days([2])
    project.recompute_days(2, 2)
    (second,) = project.run_after_day(2)
    assert {(alert["id"], "resolved") for alert in first["alerts"]} == {
        (alert["id"], alert["state"]) for alert in second["alerts"]
    }


def test_recomputing_an_earlier_day_replays_the_later_days(project):
    project.append_baseline()
    project.append_days(range(6), auc=0.86)
    project.run_after_day(5)
    assert project.get_result(5)["severity"] == "critical"
    project.delete_days(range(6))
    project.append_days(range(5))
    project.recompute_days(0, 4)
    assert {result["severity"] for result in project.list_results()} == {"none"}
    assert {alert.close_reason for alert in project.list_alerts()} == {"recovered"}


def test_missing_data_resolves_nothing_until_the_segment_is_retired(project):
    project.append_baseline("DE", "FR")
    project.append_days(range(30), rows=4000)
    project.append_days([0], country="FR", auc=0.6)
    project.run_after_day(27)
    assert project.get_alert_history(country="FR") == [("critical", 0, None, None)]
    assert project.get_result(27, country="FR")["status"] == "no_data"
    project.run_after_day(29)
    assert project.get_alert_history(country="FR") == [("critical", 0, 28, "retired")]


def test_an_alert_retires_with_its_segment_or_its_model(project):
    project.append_baseline()
    project.append_days([0], auc=0.6)
    project.run_after_day(0)
    project.update_settings(segments=[])
    (message,) = project.run_after_day(0)
    assert {(alert["ending"], str(alert["segment"])) for alert in message["alerts"]} == {
        ("retired", "{'country': 'DE'}")
    }
    assert project.get_alert_history() == [("critical", 0, None, None)]
    project.update_settings(name="renamed")
    project.run_after_day(0)
    assert {alert.close_reason for alert in project.list_alerts() if alert.model == "fraud"} == {
        "retired"
    }


def test_a_manually_closed_alert_stays_closed_until_a_new_day_fires(project):
    project.disable_drift()
    project.update_settings(segments=[], partial_auc_fpr=0.001)
    project.append_baseline()
    project.append_days([0, 2], auc=0.6)
    project.append_days([1])
    project.run_after_day(0)
    assert project.run_cli("alerts", "close", project.list_alerts()[0].id).status == 0
    assert list_transitions(project.list_messages()[1:]) == [("resolved", "auc", "critical")]
    project.recompute_days(0, 0)
    assert project.run_after_day(1) == []
    assert list_transitions(project.run_after_day(2)) == [("firing", "auc", "critical")]
    assert project.get_alert_history() == [
        ("critical", 0, 0, "closed"),
        ("critical", 2, None, None),
    ]


def test_a_floor_breach_is_critical_for_any_baseline_and_resolves_after_three_days(project):
    floors = [{"auc": 0.92}, {"tpr": 0.75, "fpr": 0.07, "segment": {"country": "DE"}}]
    project.update_settings(alerts={"floors": floors})
    project.append_baseline()
    project.append_days([0])
    project.append_days([1, 2, 3], auc=0.98)
    text = " ".join(alert["reason"] for alert in project.run_after_day(0)[0]["alerts"])
    assert "below its floor of 0.92" in text and "TPR at FPR 0.07" in text
    project.run_after_day(3)
    assert (
        project.get_alert_history()
        == project.get_alert_history("partial_auc", country="DE")
        == [("critical", 0, 3, "recovered")]
    )


def test_a_shift_of_all_scores_fires_no_auc_alert(project):
    project.update_settings(threshold=0.6, segments=[])
    project.append_baseline(rows=2000)
    project.append_days([0], lambda rows: rows.with_columns(pl.col("score").sqrt()), rows=2000)
    (message,) = project.run_after_day(0)
    assert list_transitions([message]) == [
        ("firing", "score_drift", "critical"),
        ("firing", "threshold", "critical"),
    ]
    assert len({alert["incident"] for alert in message["alerts"]}) == 1
    assert "FPR at the threshold 0.6 rose" in message["text"]
    project.update_settings(threshold=None)
    project.run_after_day(0)
    assert project.get_alert_history("threshold") == [("critical", 0, 0, "retired")]


def test_an_overall_drop_names_the_segment_that_accounts_for_it(project):
    project.append_baseline("DE", "FR", "US", "JP")
    for country in ("DE", "US", "JP"):
        project.append_days([0], country=country)
    project.append_days([0], country="FR", auc=0.5)
    project.run_after_day(0)
    (overall,), (cause,) = project.list_alerts("auc"), project.list_alerts("auc", country="FR")
    assert overall.details.causes == [cause.series_id]
    assert (
        "country=FR accounts for 100% of the drop, with 25% of the rows" in overall.details.notes[0]
    )
    assert parse_decomposition(overall) == pytest.approx([-0.1, 0], abs=0.002)


def test_bins_of_the_score_are_not_named_as_the_cause_of_a_drop(project):
    project.update_settings(segments=["country", {"column": "score", "bins": [0.3, 0.5, 0.7]}])
    project.append_baseline("DE", "FR")
    project.append_days([0], country="DE", auc=0.6)
    project.append_days([0], country="FR", auc=0.6)
    project.run_after_day(0)
    (overall,) = project.list_alerts("auc")
    assert overall.details.notes[0].startswith("By country, ")
    assert parse_decomposition(overall) == pytest.approx([-0.3, 0], abs=0.005)


def test_a_change_in_the_segment_mix_is_distinguished_from_a_drop_within_segments(project):
    project.disable_drift()
    project.append_baseline("easy", auc=0.97, rows=1800)
    project.append_baseline("hard", auc=0.7, rows=200)
    project.append_days([0], country="easy", auc=0.97, rows=200)
    project.append_days([0], country="hard", auc=0.7, rows=1800)
    project.run_after_day(0)
    (overall,) = project.list_alerts("auc")
    assert {str(alert.segment) for alert in project.list_alerts()} == {"{}"}
    assert overall.details.causes == []
    assert parse_decomposition(overall) == pytest.approx([0, -0.216], abs=0.002)


def create_project(directory):
    directory.mkdir()
    return Project(directory)


def list_open_alerts(project):
    return [alert for alert in project.list_alerts() if not alert.closed]


@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_days_makes_only_legal_transitions(tmp_path, seed):
    """Daily runs with late corrections must end like one catch-up on the final rows."""
    random = np.random.default_rng(seed)
    daily, catch_up = (create_project(tmp_path / name) for name in ("daily", "catch_up"))
    daily.update_settings({"notify": [{"name": "hook", "webhook": "http://127.0.0.1:9/"}]})
    catch_up.update_settings(source=daily.model["source"])
    daily.append_baseline("DE", "FR")
    for day in range(24):
        for country in ("DE", "FR"):
            if row_count := random.choice([0, 5, 400, 400, 400, 400]):
                auc = random.choice([0.6, 0.83, *[0.9] * 7])
                daily.append_days([day], country=country, rows=row_count, auc=auc)
        if day > 2 and random.random() < 0.3:
            corrected_day = day - int(random.integers(1, 4))
            statement = "UPDATE log SET score = score * (0.3 + rowid % 7 / 10.0) WHERE"
            daily.update_days([corrected_day], statement)
        daily.run_after_day(day)
    catch_up.run_after_day(23)

    notified_states = {}
    for alert in (alert for message in daily.list_messages() for alert in message["alerts"]):
        state = alert["state"], alert["severity"]
        transition = notified_states.get(alert["id"]), state
        is_worsening = alert.get("worsened") and transition == (("firing", "critical"),) * 2
        assert is_worsening or transition in LEGAL_TRANSITIONS
        notified_states[alert["id"]] = state
    assert len(notified_states) > 2
    assert {alert.id for alert in list_open_alerts(daily)} == {
        alert_id for alert_id, (state, _) in notified_states.items() if state == "firing"
    }
    keys, expected_keys = (
        sorted(alert.key for alert in list_open_alerts(project)) for project in (daily, catch_up)
    )
    assert keys == expected_keys == sorted(set(keys))
    for result, expected in zip(daily.list_results(), catch_up.list_results(), strict=True):
        for name in ("day", "segment", "status", "severity"):
            assert result[name] == expected[name]
        for name in ("auc", "p_adjusted"):
            assert result[name] == pytest.approx(expected[name])

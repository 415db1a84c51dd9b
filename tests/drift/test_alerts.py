"""Faults in volume, scores and features raise few alerts by the next morning, in plain values."""

import re

import polars as pl
import pytest

from tests.support.drift import (
    FEATURES,
    IS_BRAZIL,
    append_payments,
    list_drift_alerts,
    load_payments,
    replace_where,
    summarize_alerts,
)

ALL_ROWS = pl.lit(True)
SCORE, AMOUNT = pl.col("score"), pl.col("amount")
FAULTS = {
    "fewer rows": (
        lambda rows: rows.head(6),
        "volume",
        "overall",
        "warning",
        r"Rows fell to 6 on ",
    ),
    "half loaded": (
        lambda rows: rows.head(300),
        "volume",
        "overall",
        "warning",
        r"about \d+ expected",
    ),
    "loaded twice": (
        lambda rows: pl.concat([rows, rows]),
        "volume",
        "overall",
        "warning",
        "Rows rose",
    ),
    "segment stops": (
        lambda rows: rows.filter(~IS_BRAZIL),
        "volume",
        "country=BR",
        "warning",
        "no rows in country=BR",
    ),
    "halved": (
        replace_where(ALL_ROWS, score=SCORE / 2),
        "score_drift",
        "overall",
        "critical",
        r"mean of 0\.1\d+, against 0\.3",
    ),
    "percent": (
        replace_where(IS_BRAZIL, score=SCORE / 100),
        "score_drift",
        "country=BR",
        "critical",
        r"mean of 0\.003\d* in country=BR",
    ),
    "constant": (
        replace_where(ALL_ROWS, score=0.33),
        "score_drift",
        "overall",
        "critical",
        "constant at 0.33,",
    ),
    "null": (
        replace_where(IS_BRAZIL, amount=None),
        "amount",
        "country=BR",
        "warning",
        r"^amount is NULL in 100% of rows in country=BR, against 0%\.$",
    ),
    "cents": (
        replace_where(ALL_ROWS, amount=AMOUNT * 100),
        "amount",
        "overall",
        "warning",
        r"amount has a mean of 6,\d+, against 6\d",
    ),
    "recoded": (
        replace_where(IS_BRAZIL, device=pl.col("device").str.to_uppercase()),
        "device",
        "country=BR",
        "warning",
        "never had in 100% of rows",
    ),
    "default": (
        replace_where(ALL_ROWS, device=pl.lit("web")),
        "device",
        "overall",
        "warning",
        r'device is "web" in 100% of rows, against 3\d%',
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_raises_one_alert_without_labels(project, name):
    change, subject, series, severity, reason = FAULTS[name]
    load_payments(project, 1, features=FEATURES, labels={"delay": "60d"})
    append_payments(project, [2], lambda rows: change(rows).with_columns(label=None))
    project.run_after_day(2)
    assert summarize_alerts(project) == [(subject, series, severity, 2, None, None)]
    assert re.search(reason, list_drift_alerts(project)[0].details.reason)


def test_healthy_days_raise_nothing(project):
    load_payments(project, 45, features=FEATURES, threshold=0.5)
    project.run_after_day(45)
    assert summarize_alerts(project) == []


def test_a_wrong_join_is_named(project):
    load_payments(project, 1, features=FEATURES)
    append_payments(project, [2], lambda rows: rows.with_columns(AMOUNT.shuffle(seed=1)))
    project.run_after_day(2)
    (alert,) = list_drift_alerts(project)
    # Two features that only predict each other cannot be told apart, so both are named.
    assert "wrong join" in alert.details.reason
    assert all(name in str([alert.details.reason, alert.notes]) for name in ("amount", "limit"))


def test_volume_that_stays_collapsed_turns_critical_and_recovers(project):
    load_payments(project)
    append_payments(project, [0, 1], rows=20)
    append_payments(project, [2])
    project.run_after_day(2)
    assert summarize_alerts(project) == [("volume", "overall", "critical", 0, 2, "recovered")]
    assert list_drift_alerts(project)[0].critical_since == project.get_day(1)


def test_a_day_without_rows_raises_only_no_data(project):
    load_payments(project, 0)
    project.run_after_day(2)
    assert [alert.kind for alert in project.list_alerts()] == ["no_data"]


def test_a_second_segment_that_stops_gets_its_own_alert(project):
    load_payments(project)
    append_payments(project, range(4), lambda rows: rows.filter(~IS_BRAZIL))
    append_payments(project, [4], lambda rows: rows.filter(country="US"))
    project.run_after_day(4)
    assert [alert[1:4] for alert in summarize_alerts(project)] == [
        ("country=BR", "critical", 0),
        ("country=DE", "warning", 4),
    ]


def test_a_broken_feature_that_moves_scores_is_one_critical_incident(project):
    load_payments(project, features=FEATURES, labels={"delay": "60d"})
    append_payments(project, [0], replace_where(IS_BRAZIL, amount=None, score=SCORE**3))
    project.run_after_day(0)
    assert ("amount", "country=BR", "critical", 0, None, None) in summarize_alerts(project)
    alerts = list_drift_alerts(project)
    assert len(alerts) == 2 and len({alert.incident for alert in alerts}) == 1
    (feature_alert,) = (alert for alert in alerts if alert.feature)
    assert re.match(r"The score .* in country=BR, against ", feature_alert.notes[0])


def test_score_noise_does_not_escalate_a_broken_feature(project):
    load_payments(project, features=FEATURES, labels={"delay": "60d"})
    append_payments(project, range(3), replace_where(ALL_ROWS, amount=None))
    # This shift is within the limit of score drift, but enough on an alert's first day.
    append_payments(project, [3], replace_where(ALL_ROWS, amount=None, score=SCORE + 0.045))
    append_payments(project, range(4, 19), replace_where(ALL_ROWS, amount=None))
    project.run_after_day(18)
    assert summarize_alerts(project) == [("amount", "overall", "warning", 0, None, None)]
    append_payments(project, [19], replace_where(ALL_ROWS, amount=None, score=SCORE**2))
    project.run_after_day(19)
    assert ("amount", "overall", "critical", 0, None, None) in summarize_alerts(project)


def test_a_weak_score_shift_on_the_first_day_makes_a_broken_feature_critical(project):
    load_payments(project, 2, features=FEATURES, labels={"delay": "60d"})
    append_payments(project, [3], replace_where(ALL_ROWS, amount=None, score=SCORE + 0.045))
    project.run_after_day(3)
    assert summarize_alerts(project) == [("amount", "overall", "critical", 3, None, None)]
    assert list_drift_alerts(project)[0].notes[0].startswith("The score ")


def lower_scores_outside_brazil(rows):
    return replace_where(~IS_BRAZIL, score=SCORE / 5, amount=AMOUNT / 5)(rows)


def test_a_missing_segment_raises_only_volume_and_masks_no_later_fault(project):
    load_payments(project, change=lower_scores_outside_brazil, features=FEATURES, threshold=0.3)
    append_payments(project, [0], lambda rows: lower_scores_outside_brazil(rows).filter(~IS_BRAZIL))
    project.run_after_day(0)
    assert summarize_alerts(project) == [("volume", "country=BR", "warning", 0, None, None)]
    append_payments(
        project, [1], lambda rows: lower_scores_outside_brazil(rows).with_columns(SCORE / 2)
    )
    project.run_after_day(1)
    assert ("score_drift", "overall", "critical", 1, None, None) in summarize_alerts(project)


def test_a_canary_that_is_routed_by_segment_raises_no_drift(project):
    def route_rows(is_canary):
        version = pl.when(is_canary).then(pl.lit("v2")).otherwise(pl.lit("v1"))
        return lambda rows: lower_scores_outside_brazil(rows).with_columns(version=version)

    load_payments(project, change=route_rows(~ALL_ROWS), columns={"version": "version"})
    append_payments(project, range(4), route_rows(IS_BRAZIL))
    append_payments(project, range(4, 10), route_rows(ALL_ROWS))
    project.run_after_day(9)
    assert summarize_alerts(project) == []


def test_many_broken_features_give_three_alerts_that_name_the_rest(project):
    names = [f"copy_{index}" for index in range(6)]

    def add_copies(rows):
        return rows.with_columns(**dict.fromkeys(names, AMOUNT))

    load_payments(project, change=add_copies, features=names)
    append_payments(project, range(3), lambda rows: rows.with_columns(**dict.fromkeys(names)))
    project.run_after_day(2)
    alerts = list_drift_alerts(project)
    assert len(alerts) == 3 and len({alert.incident for alert in alerts}) == 1
    assert all(name in str([(alert.feature, alert.notes) for alert in alerts]) for name in names)


def test_a_threshold_that_changes_decisions_is_critical(project):
    load_payments(
        project, change=lambda rows: rows.with_columns(cutoff=0.7), columns={"threshold": "cutoff"}
    )
    append_payments(project, [0], lambda rows: rows.with_columns(cutoff=0.3))
    project.run_after_day(0)
    assert summarize_alerts(project) == [("score_drift", "overall", "critical", 0, None, None)]
    assert re.match(
        r"4\d% of rows are predicted positive, against 1\d%",
        list_drift_alerts(project)[0].details.reason,
    )


def test_a_lasting_change_expires_and_becomes_the_norm(project):
    load_payments(project)
    append_payments(project, range(40), rows=1500)
    append_payments(project, [40], rows=60)
    project.run_after_day(40)
    assert summarize_alerts(project) == [
        ("volume", "overall", "warning", 0, 21, "expired"),
        ("volume", "overall", "warning", 40, None, None),
    ]


def test_steady_growth_raises_nothing_and_hides_no_fault(project):
    load_payments(project)
    for index in range(60):
        append_payments(project, [index], rows=600 * 1.02**index / (2.2 if index == 59 else 1))
    project.run_after_day(59)
    assert summarize_alerts(project) == [("volume", "overall", "warning", 59, None, None)]

"""The early tests on simulated logs, with 40 positives a day and labels after about 20 days."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.early_simulation import EarlySimulation, get_day
from tests.support.late_labels import LateLabelLog

HEALTHY = LateLabelLog(rows=800, positive_share=0.05)
LOW_FIRST, HIGH_FIRST = (replace(HEALTHY, delay_correlation=value) for value in (0.9, -0.9))
COMMON = replace(LOW_FIRST, positive_share=0.3)


def simulate_days(before, *changes, **options):
    logs = [before] * 28 + [log for log, day_count in changes for _ in range(day_count)]
    simulation = EarlySimulation(logs, np.random.default_rng(0), **options)
    for index in range(0, len(logs) - 28, 2):
        simulation.run_after_day(index)
    return simulation.alerts


@pytest.mark.parametrize("before", [HEALTHY, LOW_FIRST, HIGH_FIRST])
def test_a_drop_alerts_once_within_weeks(before):
    (alert,) = simulate_days(before, (replace(before, auc=0.74), 40))
    assert (alert.kind, alert.closed, alert.worsening_count) == ("auc", None, 0)
    assert alert.opened <= get_day(30 if before is HIGH_FIRST else 16)


@pytest.mark.parametrize(
    ("before", "after", "starts_as_zero", "reason"),
    [
        (LOW_FIRST, replace(LOW_FIRST, median_delay=40), True, "more slowly"),
        (HIGH_FIRST, replace(HIGH_FIRST, median_delay=10), True, "faster"),
        (COMMON, replace(COMMON, median_delay=40), False, "more slowly"),
        (COMMON, replace(COMMON, positive_share=0.55), True, "faster"),
    ],
)
def test_another_rate_of_labels_is_no_drop(before, after, starts_as_zero, reason):
    (alert,) = simulate_days(before, (after, 50), starts_as_zero=starts_as_zero)
    assert (alert.kind, alert.severity) == ("labels", "warning")
    assert reason in alert.details.reason
    assert bool(alert.details.notes) == starts_as_zero


def test_a_much_larger_drop_worsens_the_alert_once():
    changes = (replace(HEALTHY, auc=0.78), 26), (replace(HEALTHY, auc=0.4), 30)
    (alert,) = simulate_days(HEALTHY, *changes)
    assert alert.opened < get_day(26) < alert.worsened_on <= get_day(44)
    assert alert.worsening_count == 1
    assert alert.details.auc < 0.55


def test_a_return_to_the_baselines_level_is_no_drop():
    assert simulate_days(HEALTHY, (replace(HEALTHY, auc=0.97), 70), (HEALTHY, 40)) == []

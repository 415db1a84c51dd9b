"""False incidents and detection delays on the reference fleet, through the alert engine."""

import numpy as np

from monitor.detection.types import PERFORMANCE_KINDS
from tests.benchmarks.quality.fleet import ABOVE_THRESHOLD, BASELINE_DAYS, THRESHOLD, Fleet
from tests.benchmarks.quality.histories import compute_histories, slice_histories
from tests.benchmarks.quality.replay import compute_delays, find_critical_days
from tests.benchmarks.quality.simulation import Simulation, build_groups, get_day_index
from tests.benchmarks.trials import Measurement

YEAR = 365
LEAD_DAYS = 28
MAX_DELAY = 61
# A tenth of the segments drop in one trial, which weakens the Holm correction by at most 10%.
AFFECTED_SEGMENTS = 10
DROPS = {
    "0.05 drop": 0.05,
    "0.02 drop": 0.02,
    "0.001 a day": 0.001 * np.arange(1, MAX_DELAY + 1)[:, None],
}


def simulate_fleet(counts, baseline_days=BASELINE_DAYS, **options):
    """Return a Simulation of counts from `Fleet.draw_counts`, whose last series is the overall."""
    groups = build_groups(*(part[:, :-1] for part in counts), -baseline_days)
    return Simulation(groups, segments=["segment"], **options)


def simulate_stable_year(rng, autocorrelation=0.0, baseline_days=BASELINE_DAYS, **options):
    fleet = Fleet.draw_random(rng)
    counts = fleet.draw_counts(rng, baseline_days + YEAR, autocorrelation=autocorrelation)
    return simulate_fleet(counts, baseline_days, **options).run_days()


def measure_false_incidents(rng, size):
    for autocorrelation, limit in ((0.0, 3), (0.5, 8)):
        years = [
            simulate_stable_year(rng, autocorrelation, threshold=(None, THRESHOLD)[year % 2])
            for year in range(2 * size)
        ]
        name = f"autocorrelation {autocorrelation}: false"
        incident_count = np.mean([len(year.critical_incidents) for year in years])
        yield Measurement(f"{name} critical incidents a year", incident_count, limit)
        yield Measurement(f"{name} pages a year", np.mean([len(year.pages) for year in years]))


def measure_other_settings(rng, size):
    for name, options in {
        "both directions": {"alerts": {"direction": "both"}},
        "1-day baseline": {"baseline_days": 1},
        "7-day baseline": {"baseline_days": 7},
        "baseline table": {"is_table": True},
    }.items():
        years = [simulate_stable_year(rng, **options) for _ in range(size)]
        incident_count = np.mean([len(year.critical_incidents) for year in years])
        yield Measurement(f"{name}: false critical incidents a year", incident_count)


def measure_delays(rng, size):
    for name, drop in DROPS.items():
        trials = [simulate_drop(rng, drop) for _ in range(2 * size)]
        delays, test_delays = (np.concatenate(part) for part in zip(*trials, strict=True))
        yield Measurement(f"{name}: mean delay of the window test alone", test_delays.mean())
        yield Measurement(f"{name}: mean delay in days", delays.mean(), test_delays.mean())


def simulate_drop(rng, drop):
    """Return the affected segments' days until an alert is critical, and until a window test is."""
    fleet, stable_days = Fleet.draw_random(rng), BASELINE_DAYS + LEAD_DAYS
    drops = np.zeros((stable_days + MAX_DELAY, len(fleet.auc)))
    drops[stable_days:, :AFFECTED_SEGMENTS] = drop
    counts = fleet.draw_counts(rng, len(drops), drop=drops)
    is_critical = np.zeros((LEAD_DAYS + MAX_DELAY, len(fleet.auc)), bool)
    for alert in simulate_fleet(counts, threshold=THRESHOLD).run_days().critical_alerts:
        if alert.segment and alert.kind in PERFORMANCE_KINDS:
            days = slice(get_day_index(alert.critical_since), get_day_index(alert.closed))
            is_critical[days, int(alert.segment["segment"])] = True
    histories = compute_histories(*counts, ABOVE_THRESHOLD)
    is_significant = find_critical_days(
        slice_histories(histories, slice(BASELINE_DAYS)),
        slice_histories(histories, slice(BASELINE_DAYS, None)),
        fleet.overall,
        LEAD_DAYS,
    ).any(axis=1)
    return (
        compute_delays(is_critical[LEAD_DAYS:, :AFFECTED_SEGMENTS]),
        compute_delays(is_significant[:, :AFFECTED_SEGMENTS]),
    )

"""False critical incidents of the reference fleet, with the drift alerts on."""

from datetime import timedelta

import numpy as np
import polars as pl

from monitor.config.calendar import list_days
from monitor.config.options import ModelOptions
from monitor.detection.drift.incidents import link_incidents
from monitor.detection.drift.replay import build_monitors, detect_drift_alerts
from monitor.detection.types import Severity
from tests.benchmarks.quality.fleet import BASELINE_DAYS, THRESHOLD, Fleet
from tests.benchmarks.quality.fleet_trials import YEAR, simulate_fleet
from tests.benchmarks.quality.simulation import DAY_ZERO, build_groups
from tests.benchmarks.trials import Measurement


def simulate_year(rng, autocorrelation, threshold):
    """Return the days with a new drift alert, and the critical incidents without and with drift."""
    counts = Fleet.draw_random(rng).draw_counts(
        rng, BASELINE_DAYS + YEAR, autocorrelation=autocorrelation
    )
    options = ModelOptions(name="model", segments=("segment",), threshold=threshold)
    groups = build_groups(*(part[:, :-1] for part in counts))
    baseline_days = list_days(DAY_ZERO - timedelta(BASELINE_DAYS), DAY_ZERO - timedelta(1))
    monitors = build_monitors(options, groups, pl.DataFrame(), baseline_days)
    drift = detect_drift_alerts(options, monitors, DAY_ZERO, groups["day"].max())
    outcome = simulate_fleet(counts, threshold=threshold).run_days()
    alerts = [*outcome.alerts, *drift]
    by_id = {alert.id: alert for alert in (*alerts, *link_incidents(alerts, timedelta()))}
    incidents = {alert.incident for alert in by_id.values() if alert.severity is Severity.CRITICAL}
    return len({alert.opened for alert in drift}), len(outcome.critical_incidents), len(incidents)


def measure_fleet(rng, size, data):
    for autocorrelation, limit in ((0.0, 3), (0.5, 8)):
        years = [
            simulate_year(rng, autocorrelation, (None, THRESHOLD)[year % 2]) for year in range(size)
        ]
        alert_days, without_drift, with_drift = np.mean(years, axis=0)
        name = f"autocorrelation {autocorrelation}:"
        yield Measurement(f"{name} % of days that raise a drift alert", 100 * alert_days / YEAR, 4)
        yield Measurement(f"{name} false critical incidents a year without drift", without_drift)
        yield Measurement(f"{name} false critical incidents a year", with_drift, limit)

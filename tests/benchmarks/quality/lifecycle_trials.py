"""Trials of recoveries, pages per incident and named causes, through the alert engine."""

import numpy as np

from monitor.detection.causes.segments import is_overall_auc_alert
from monitor.detection.types import AlertKind, CloseReason, Severity
from tests.benchmarks.quality.scenarios import build_country_aucs, load_hotel_log, simulate_log
from tests.benchmarks.quality.simulation import get_day_index
from tests.benchmarks.trials import Measurement

LASTING_DAYS = 180
ALL = slice(None)
# The baseline's AUC, the later AUC, the rows per day, and the day effect's sd on the logit.
LASTING_DROPS = [(0.976, 0.96, 165, 0.0), (0.93, 0.72, 55, 0.4), (0.9, 0.85, 2000, 0.0)]


def list_recovered(alerts):
    return [alert for alert in alerts if alert.close_reason is CloseReason.RECOVERED]


def list_settings(count):
    """Return `count` combinations of log size and day effect, in equal numbers."""
    return [{"rows": (2000, 8000)[i % 2], "noise": (0.0, 0.1)[i // 2 % 2]} for i in range(count)]


def measure_lasting_drops(rng, size):
    for before, after, rows, noise in LASTING_DROPS:
        outcomes = [
            simulate_log(rng, [after] * LASTING_DAYS, before, rows, noise).run_days(list_recovered)
            for _ in range(10 * size)
        ]
        name = f"lasting drop from {before} to {after}, {rows} rows a day, noise {noise}"
        recovered = [list_recovered(outcome.alerts) for outcome in outcomes]
        yield Measurement(f"{name}: % with a recovery", 100 * np.mean(list(map(any, recovered))), 5)
        yield Measurement(f"{name}: mean pages", np.mean([len(o.pages) for o in outcomes]))


def measure_hotel(rng, size, data):
    alerts = load_hotel_log(data / "hotel.parquet").run_days().alerts
    resort = [alert for alert in alerts if alert.segment == {"hotel": "Resort Hotel"}]
    yield Measurement("the resort: recoveries", len(list_recovered(resort)), 1)


def measure_recoveries(rng, size):
    for (before, after, rows, noise), limit in zip(LASTING_DROPS, (None, None, 7), strict=True):
        delays = []
        for _ in range(5 * size):
            drop_days = 14 if limit else 42
            aucs = [after] * drop_days + [before] * (21 if limit else 42)
            alerts = simulate_log(rng, aucs, before, rows, noise).run_days().critical_alerts
            closes = [
                get_day_index(alert.closed) - drop_days + 1 if alert.closed else np.inf
                for alert in alerts
                if get_day_index(alert.opened) < drop_days
            ]
            if closes:
                delays.append(max(closes))
        name = f"recovery from {after} to {before}, {rows} rows a day"
        yield Measurement(f"{name}: median days until every alert closes", np.median(delays), limit)
        late_share = 100 * np.mean(np.array(delays) > 7)
        yield Measurement(f"{name}: % over 7 days", late_share, limit and 5)


def measure_steps(rng, size):
    page_counts, names_cause = [], []
    for settings in list_settings(10 * size):
        simulation = simulate_log(rng, build_country_aucs(24, (3, ALL, 0.85)), **settings)
        # The message that announces an alert has the causes of that day.
        announced = {}

        def record_alerts(alerts, announced=announced):
            for alert in filter(is_overall_auc_alert, alerts):
                announced.setdefault((alert.id, alert.severity), alert)

        page_counts.append(len(simulation.run_days(record_alerts).pages))
        names_cause.append(any(map(simulation.find_causes, announced.values())))
    yield Measurement("step in 20 countries: mean pages", np.mean(page_counts))
    yield Measurement("step in 20 countries: maximum pages", max(page_counts), 3)
    yield Measurement("step in 20 countries: % that name a cause", 100 * np.mean(names_cause), 2)


def measure_second_problems(rng, size):
    for name, first, auc in (
        ("collapse during a step in all countries", (0, ALL, 0.85), 0.5),
        ("inversion during a step in all countries", (0, ALL, 0.85), 0.1),
        ("collapse during a small country's drop", (0, 12, 0.6), 0.5),
    ):
        missed = []
        for settings in list_settings(2 * size):
            aucs = build_country_aucs(11, first, (10, ALL, auc))
            missed.append(10 not in dict(simulate_log(rng, aucs, **settings).run_days().pages))
        yield Measurement(f"{name}: % without a page on day 1", 100 * np.mean(missed), 0)
    absorbed, named = [], []
    for settings in list_settings(4 * size):
        aucs = build_country_aucs(20, (0, 0, 0.8), (10, 2, 0.75))
        simulation = simulate_log(rng, aucs, **settings)
        outcome = simulation.run_days()
        absorbed.append(not any(day >= 10 for day, _ in outcome.pages))
        first_days = simulation.run_days(lambda alerts: any(map(is_overall_critical, alerts)))
        if alert := next(filter(is_overall_critical, first_days.alerts), None):
            named.append("country=0" in simulation.find_causes(alert))
    yield Measurement("drop in a second country: % without a page", 100 * np.mean(absorbed))
    yield Measurement("drop in the largest country: % that name it", 100 * np.mean(named))


def is_overall_critical(alert):
    return alert.kind == AlertKind.AUC and not alert.segment and alert.severity is Severity.CRITICAL

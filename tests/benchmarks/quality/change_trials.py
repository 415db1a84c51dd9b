"""Trials of changes that leave the AUC equal, and of the window test's speed."""

import time
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from monitor.config.options import AlertOptions
from monitor.detection.window_test import HISTORY_DAYS, WindowTest
from tests.benchmarks.quality.fleet import BASELINE_DAYS, Fleet
from tests.benchmarks.quality.histories import drop_threshold_metrics, map_histories
from tests.benchmarks.quality.replay import compute_delays, find_critical_days
from tests.benchmarks.trials import Measurement


def find_sd_that_halves_tpr(auc):
    """Return the positives' score sd that halves the TPR at FPR 0.01 and keeps the AUC."""

    def compute_tpr(sd):
        return ndtr((ndtri(auc) * np.hypot(1, sd) - ndtri(0.99)) / sd)

    return brentq(lambda sd: compute_tpr(sd) - compute_tpr(1) / 2, 0.3, 1)


def measure_auc_neutral_changes(rng, size):
    changes = {
        "TPR at FPR 0.01 halved": (
            {"positive_sd": find_sd_that_halves_tpr(0.9)},
            drop_threshold_metrics,
            3,
        ),
        "all scores up 0.25 sd": ({"shift": 0.25}, dict, 3),
        "all scores down 0.5 sd": ({"shift": -0.5}, dict, 3),
    }
    for name, (change, select_metrics, limit) in changes.items():
        for noise in (0.0, 0.1, 0.2):
            fleet = Fleet.create_uniform(300, 0.9, noise)
            delays = np.array(
                [measure_delay(rng, fleet, change, select_metrics) for _ in range(20 * size)]
            )
            label = f"{name}, daily noise {noise}"
            yield Measurement(
                f"{label}: median days", np.median(delays), limit if noise < 0.2 else None
            )
            yield Measurement(f"{label}: % within 3 days", 100 * np.mean(delays <= 3))


def measure_delay(rng, fleet, change, select_metrics):
    baseline, changed = (
        fleet.simulate_days(rng, BASELINE_DAYS),
        fleet.simulate_days(rng, 14, **change),
    )
    alerts = find_critical_days(select_metrics(baseline), select_metrics(changed), fleet.overall)
    return compute_delays(alerts[:, :, -1].any(axis=1))


def measure_speed(rng, size):
    fleet = Fleet.draw_random(rng)
    days = [
        drop_threshold_metrics(fleet.simulate_days(rng, day_count))
        for day_count in (BASELINE_DAYS, HISTORY_DAYS)
    ]
    for count in (20, 10_000):
        series = np.arange(count) % len(fleet.auc)
        baseline, recent = (
            map_histories(partial(np.take, indices=series, axis=1), period) for period in days
        )
        window_test = WindowTest(baseline, np.arange(count) == 0, AlertOptions())
        seconds = []
        for _ in range(5 * size):
            start = time.process_time()
            window_test.test_last_day(recent)
            seconds.append(time.process_time() - start)
        yield Measurement(f"testing a day of {count} series: ms of CPU", 1000 * np.median(seconds))

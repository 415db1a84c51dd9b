"""Trials on real logs: New York departures, and sports forecasts."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from monitor.config.options import AlertOptions
from monitor.detection.columns import AlertMetric
from tests.benchmarks.quality.fleet import BASELINE_DAYS
from tests.benchmarks.quality.histories import (
    drop_threshold_metrics,
    slice_histories,
    splice_histories,
)
from tests.benchmarks.quality.logs import PredictionLog
from tests.benchmarks.quality.replay import compute_delays, count_days, find_critical_days
from tests.benchmarks.trials import Measurement

AIRPORTS = ("EWR", "JFK", "LGA")
SETTINGS = {"by default": drop_threshold_metrics, "with a threshold": dict}
MONITORED_DAYS = 14
# Noise barely changes the low-FPR end of the curve, so the partial AUC adds little power.
# `measure_alpha_trade_off` reports the false alerts that a shorter delay would cost.
MEDIAN_DAYS = {"shuffled rows": 4, "noisy scores": None}
LOOSE_ALPHAS = (0.03, 0.1)


def measure_flights(rng, size, data):
    log = PredictionLog(data / "flights.parquet", ("origin", "carrier"), min_class_count=100)
    unchanged = log.compute_histories()
    shuffled = {
        name: log.compute_histories(shuffle_scores(rng, log, name, 1.0)) for name in AIRPORTS
    }
    drops = {
        "shuffled rows": {
            name: simulate_auc_drop(log, name, partial(shuffle_scores, rng)) for name in AIRPORTS
        },
        "noisy scores": {
            name: simulate_auc_drop(log, name, partial(add_score_noise, rng)) for name in AIRPORTS
        },
    }
    for setting, select_metrics in SETTINGS.items():
        days = select_metrics(unchanged)
        share = compute_false_alert_share(rng, log, days, 4 * size)
        yield Measurement(f"flights, random order, {setting}: % of days critical", share, 3)
        share = compute_critical_share(log, days, np.arange(count_days(days)))
        yield Measurement(f"flights, calendar order, {setting}: % of days critical", share)
        delays = measure_airport_delays(rng, log, days, shuffled, 30 * size, monitored_days=2)
        missed = 100 * np.mean(delays > 1)
        yield Measurement(f"one airport shuffled, {setting}: % not critical on day 1", missed, 5)
        for cause, changed in drops.items():
            delays = measure_airport_delays(rng, log, days, changed, 10 * size)
            name = f"0.10 drop at one airport by {cause}, {setting}"
            yield Measurement(f"{name}: median days", np.median(delays), MEDIAN_DAYS[cause])
            yield Measurement(f"{name}: % within 4 days", 100 * np.mean(delays <= 4))
    yield from measure_alpha_trade_off(rng, size, log, drop_threshold_metrics(unchanged), drops)
    yield from measure_short_baselines(rng, size, log, drop_threshold_metrics(unchanged))


def measure_alpha_trade_off(rng, size, log, days, drops):
    for alpha in LOOSE_ALPHAS:
        share = compute_false_alert_share(rng, log, days, 2 * size, alpha)
        yield Measurement(f"flights, random order, alpha {alpha}: % of days critical", share)
        for cause, changed in drops.items():
            delays = measure_airport_delays(rng, log, days, changed, 5 * size, alpha=alpha)
            yield Measurement(
                f"0.10 drop by {cause}, alpha {alpha}: median days", np.median(delays)
            )


def measure_short_baselines(rng, size, log, days):
    orders = [rng.permutation(count_days(days)) for _ in range(size)]
    for count in (1, 7):
        share = np.mean([compute_critical_share(log, days, order, count) for order in orders])
        yield Measurement(f"flights, random order, {count}-day baseline: % of days critical", share)
    alerts = [
        find_critical_days(
            drop_threshold_metrics(log.compute_table(order[:BASELINE_DAYS])),
            slice_histories(days, order[BASELINE_DAYS:]),
            log.overall,
        ).any(axis=(1, 2))
        for order in orders
    ]
    yield Measurement(
        "flights, random order, baseline table: % of days critical", 100 * np.mean(alerts)
    )


def measure_sports(rng, size, data):
    log = PredictionLog(data / "sports538.parquet", ("league",), min_class_count=0)
    days = log.compute_histories()
    calendar = np.arange(count_days(days))
    share = np.mean(
        [compute_critical_share(log, days, rng.permutation(calendar)[:393]) for _ in range(size)]
    )
    yield Measurement("sports, random order: % of days critical", share, 3)
    yield Measurement(
        "sports, calendar order: % of days critical", compute_critical_share(log, days, calendar)
    )


def compute_false_alert_share(rng, log, days, orders, alpha=0.01):
    draws = (rng.permutation(count_days(days)) for _ in range(orders))
    return np.mean([compute_critical_share(log, days, order, alpha=alpha) for order in draws])


def compute_critical_share(log, days, order, baseline_days=BASELINE_DAYS, alpha=0.01):
    baseline, monitored = (
        slice_histories(days, order[:baseline_days]),
        slice_histories(days, order[baseline_days:]),
    )
    alerts = find_critical_days(baseline, monitored, log.overall, options=AlertOptions(alpha=alpha))
    return 100 * alerts.any(axis=(1, 2)).mean()


def measure_airport_delays(
    rng, log, unchanged, changed, trials, monitored_days=MONITORED_DAYS, alpha=0.01
):
    """Return the days until the airport's own series is critical, for a change 0 to 28 days in."""
    delays = []
    for airport in np.tile(AIRPORTS, trials):
        lead = rng.integers(29)
        order = rng.permutation(count_days(unchanged))[: BASELINE_DAYS + lead + monitored_days]
        before, after = order[:BASELINE_DAYS], order[BASELINE_DAYS:]
        affected = np.arange(len(after))[:, None] >= lead
        monitored = splice_histories(
            slice_histories(unchanged, after), slice_histories(changed[airport], after), affected
        )
        alerts = find_critical_days(
            slice_histories(unchanged, before),
            monitored,
            log.overall,
            lead,
            AlertOptions(alpha=alpha),
        )
        delays.append(compute_delays(alerts[:, :, log.get_series_index(airport)].any(axis=1)))
    return np.array(delays)


def shuffle_scores(rng, log, airport, share):
    """Return the scores after a share of one airport's are shuffled within each day."""
    rows = np.flatnonzero(log.members[airport] & (rng.random(len(log.day)) < share))
    score = log.score.copy()
    score[rows] = log.score[rows[np.lexsort((rng.random(len(rows)), log.day[rows]))]]
    return score


def add_score_noise(rng, log, airport, strength):
    """Return the scores with normal noise on the logits of one airport's."""
    noise = 10 * strength * rng.standard_normal(len(log.day))
    return np.where(log.members[airport], expit(logit(log.score) + noise), log.score)


def simulate_auc_drop(log, airport, degrade, drop=0.1):
    """Return histories in which `degrade` lowers the airport's mean daily AUC by `drop`."""

    def compute_mean_auc(days):
        return np.nanmean(days[AlertMetric.AUC].value[:, log.get_series_index(airport)])

    original_auc, strength = compute_mean_auc(log.compute_histories()), 0.27
    for _ in range(20):
        days = log.compute_histories(degrade(log, airport, strength))
        if abs(original_auc - compute_mean_auc(days) - drop) < 0.001:
            return days
        strength *= (drop / (original_auc - compute_mean_auc(days))) ** 0.7
    raise RuntimeError(f"no strength lowers the AUC of {airport} by {drop}")

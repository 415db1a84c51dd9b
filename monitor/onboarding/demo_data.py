"""Synthetic logs: a fraud model whose feature breaks, and a spam model with a bad canary."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.config.calendar import DAY, list_days
from monitor.stats.arrays import Floats

Columns = dict[str, NDArray[Any]]

INITIAL_DAYS, BASELINE_DAYS, LABEL_DELAY_DAYS = 60, 21, 28
# Offsets from the log's first day.
FAULT_DAY_INDEX, CANARY_DAY_INDEX = INITIAL_DAYS - 9, INITIAL_DAYS - 4
_RETRAIN_DAY_INDEX = 30

_SEED = 2
_SECONDS_PER_DAY = 86_400
_COUNTRY_SHARES = {"US": 0.35, "DE": 0.18, "GB": 0.15, "FR": 0.12, "JP": 0.1, "BR": 0.1}
_DEVICE_SHARES = {"ios": 0.38, "android": 0.34, "web": 0.28}
_LANGUAGE_SHARES = {"en": 0.6, "es": 0.25, "de": 0.15}
_PAYMENTS_PER_DAY, _FRAUD_RATE = 2500, 0.1
_MESSAGES_PER_DAY, _SPAM_RATE, _CANARY_SHARE = 1200, 0.3, 0.1
# The distance between the classes' means, in standard deviations.
_AMOUNT_SEPARATION, _ACCOUNT_AGE_SEPARATION = 1.75, 0.75
_VERSION_SEPARATIONS = {"v1": 2.0, "v2": 2.15, "v3": 0.6}
_MEDIAN_CHARGEBACK_DAYS, _CHARGEBACK_LOG_SD = 9, 0.7

# `predictions` has every final label. The view shows only those that have been reported so far.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS predictions (
    ts TEXT, country TEXT, device TEXT, amount REAL, account_age_days INTEGER,
    score REAL, score_next REAL, label INTEGER, reported_at TEXT
);
CREATE INDEX IF NOT EXISTS predictions_by_time ON predictions (ts);
CREATE VIEW IF NOT EXISTS payments AS
SELECT ts, country, device, amount, account_age_days, score, score_next,
    coalesce(reported_at < date('now'), 0) AS label,
    CASE WHEN reported_at < date('now') THEN reported_at END AS chargeback_at
FROM predictions;
CREATE TABLE IF NOT EXISTS messages (
    ts TEXT, language TEXT, model_version TEXT, score REAL, label INTEGER
);
CREATE INDEX IF NOT EXISTS messages_by_time ON messages (ts);
"""


def extend_log(path: Path, first_day: date, last_day: date) -> None:
    """Append the missing days to the SQLite log. A day's offset from `first_day` seeds its rows."""
    generators: dict[str, Callable[[np.random.Generator, date, int], Columns]] = {
        "predictions": _generate_payments,
        "messages": _generate_messages,
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(_SCHEMA)
        for table_index, (table, generate_day) in enumerate(generators.items()):
            # The table of an earlier release has fewer columns.
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})"
            (latest_day,) = connection.execute(f"SELECT date(max(ts)) FROM {table}").fetchone()
            next_day = date.fromisoformat(latest_day) + DAY if latest_day else first_day
            for day in list_days(next_day, last_day):
                day_index = (day - first_day).days
                rng = np.random.default_rng([_SEED, table_index, day_index])
                columns = generate_day(rng, day, day_index)
                rows = zip(*(columns[name].tolist() for name in names), strict=True)
                connection.executemany(insert, rows)


def _generate_payments(rng: np.random.Generator, day: date, day_index: int) -> Columns:
    times = _draw_times(rng, day, _PAYMENTS_PER_DAY)
    row_count = len(times)
    countries = _draw_categories(rng, _COUNTRY_SHARES, row_count)
    is_fraud = rng.random(row_count) < _FRAUD_RATE
    amount_signal = rng.normal(is_fraud * _AMOUNT_SEPARATION)
    age_signal = rng.normal(is_fraud * _ACCOUNT_AGE_SEPARATION)
    age_evidence = _compute_log_likelihood_ratio(age_signal, _ACCOUNT_AGE_SEPARATION)
    is_broken = (countries == "BR") & (day_index >= FAULT_DAY_INDEX)
    # The champion imputes the median of a NULL amount. The challenger has a noisier source of it.
    champion, challenger = (
        _compute_log_likelihood_ratio(signal, _AMOUNT_SEPARATION) + age_evidence
        for signal in (np.where(is_broken, 0, amount_signal), rng.normal(amount_signal, 0.15))
    )
    delay_days = rng.lognormal(np.log(_MEDIAN_CHARGEBACK_DAYS), _CHARGEBACK_LOG_SD, row_count)
    delays = (np.minimum(delay_days, LABEL_DELAY_DAYS) * _SECONDS_PER_DAY).astype("timedelta64[s]")
    return {
        "ts": np.datetime_as_string(times),
        "country": countries,
        "device": _draw_categories(rng, _DEVICE_SHARES, row_count),
        # SQLite stores NaN as NULL.
        "amount": np.where(is_broken, np.nan, np.exp(3.5 + 0.7 * amount_signal).round(2)),
        "account_age_days": np.exp(5.5 - 0.8 * age_signal).astype(int),
        "score": _convert_to_probability(champion, _FRAUD_RATE),
        "score_next": _convert_to_probability(challenger, _FRAUD_RATE),
        "label": is_fraud.astype(int),
        "reported_at": np.where(is_fraud, np.datetime_as_string(times + delays), np.array(None)),
    }


def _generate_messages(rng: np.random.Generator, day: date, day_index: int) -> Columns:
    times = _draw_times(rng, day, _MESSAGES_PER_DAY)
    row_count = len(times)
    is_canary = (rng.random(row_count) < _CANARY_SHARE) & (day_index >= CANARY_DAY_INDEX)
    incumbent = "v1" if day_index < _RETRAIN_DAY_INDEX else "v2"
    separations = np.where(is_canary, _VERSION_SEPARATIONS["v3"], _VERSION_SEPARATIONS[incumbent])
    is_spam = rng.random(row_count) < _SPAM_RATE
    evidence = _compute_log_likelihood_ratio(rng.normal(is_spam * separations), separations)
    return {
        "ts": np.datetime_as_string(times),
        "language": _draw_categories(rng, _LANGUAGE_SHARES, row_count),
        "model_version": np.where(is_canary, "v3", incumbent),
        "score": _convert_to_probability(evidence, _SPAM_RATE),
        "label": is_spam.astype(int),
    }


def _draw_times(rng: np.random.Generator, day: date, mean_count: int) -> NDArray[np.datetime64]:
    seconds = rng.integers(0, _SECONDS_PER_DAY, int(rng.normal(mean_count, mean_count / 20)))
    return np.asarray(np.datetime64(day, "s") + np.sort(seconds).astype("timedelta64[s]"))


def _draw_categories(
    rng: np.random.Generator, shares: Mapping[str, float], count: int
) -> NDArray[np.str_]:
    return rng.choice(list(shares), count, p=list(shares.values()))


def _compute_log_likelihood_ratio(signal: Floats, separation: float | Floats) -> Floats:
    """Return the evidence for the positive class under the binormal model."""
    return separation * (signal - separation / 2)


def _convert_to_probability(log_likelihood_ratio: Floats, prior: float) -> Floats:
    log_odds = log_likelihood_ratio + np.log(prior / (1 - prior))
    return np.asarray(np.round(1 / (1 + np.exp(-log_odds)), 6))

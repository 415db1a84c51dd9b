"""False alerts and planted faults on flights_features, with its days in random order."""

from collections import Counter
from datetime import date, timedelta
from itertools import batched, product

import numpy as np
import polars as pl

from monitor.config.calendar import list_days
from monitor.config.options import ModelOptions
from monitor.detection.drift.detector import DriftDetector
from monitor.detection.drift.monitors import StreamMonitor
from monitor.detection.drift.reference import FIRST_DAY_COUNT
from monitor.detection.drift.replay import build_monitors, detect_drift_alerts
from monitor.detection.drift.summaries import Summaries
from monitor.detection.drift.summarizer import Summarizer
from monitor.detection.types import Severity
from monitor.stats.grouped_scores import GroupedScores
from monitor.stats.grouping import group_scores
from tests.benchmarks.flights_model import FEATURES, predict_scores
from tests.benchmarks.trials import Measurement

OPTIONS = ModelOptions(
    name="flights", segments=("origin", "carrier"), features=FEATURES, threshold=0.5
)
FIRST_DAY = date(2013, 2, 1)
BASELINE_DAYS = list_days(FIRST_DAY, FIRST_DAY + timedelta(days=27))
FIRST_MONTH = timedelta(days=30)
# A harmful fault costs its rows this much AUC.
HARMFUL_DROP = 0.05
# The smallest carrier in which a fault is planted has about this many rows a day.
MIN_DAILY_ROWS = 45


def _set_null(name):
    return "NULL", name, pl.lit(None)


def _convert_unit(name, factor, offset=0.0):
    return "unit", name, pl.col(name) * factor + offset


def _set_constant(name, value):
    return "constant", name, pl.lit(value)


FAULTS = [
    *map(_set_null, ("dep_delay", "distance", "temp", "seats", "dest")),
    _convert_unit("dep_delay", 60),
    _convert_unit("dep_delay", 1 / 60),
    _convert_unit("distance", 1.609),
    _convert_unit("sched_minutes", 1 / 60),
    _convert_unit("temp", 5 / 9, -160 / 9),
    _convert_unit("visib", 1609),
    _set_constant("dep_delay", 0.0),
    _set_constant("hour", 0.0),
    _set_constant("sched_minutes", 120.0),
    _set_constant("wind_speed", 0.0),
    _set_constant("dest", "ATL"),
    ("recoding", "carrier", pl.col("carrier").str.to_lowercase()),
    ("recoding", "dest", "K" + pl.col("dest")),
    ("recoding", "hour", (pl.col("hour") + 5) % 24),
    ("wrong join", "dep_delay", pl.col("dep_delay").shuffle(seed=1)),
    ("wrong join", "distance", pl.col("distance").shuffle(seed=1)),
]


def load_flights(data):
    rows = pl.read_parquet(data / "flights_features.parquet")
    return rows.with_columns(
        pl.selectors.float().cast(pl.Float64),
        day=pl.col("ts").dt.date(),
        segment_0="origin",
        segment_1="carrier",
    )


def shuffle_days(rows, rng):
    """Return `rows` with their days in random order. Each day keeps its weekday."""
    days = rows["day"].unique().sort().to_list()
    moves = {}
    for weekday in range(7):
        same = days[weekday::7]
        moves.update(zip(same, rng.permutation(same).tolist(), strict=True))
    return rows.with_columns(pl.col("day").replace_strict(moves))


def split_inputs(rows):
    """Return the score groups and the feature rows."""
    keys = "day", "segment_0", "segment_1"
    groups = group_scores(rows.select(*keys, "label", score_0="score"), ("0", "1"))
    return groups, rows.select(*keys, **{f"feature_{i}": name for i, name in enumerate(FEATURES)})


def measure_false_alerts(rng, size, data):
    flights, day_counts, counts = load_flights(data), Counter(), Counter()
    first, last = BASELINE_DAYS[-1] + timedelta(days=1), flights["day"].max()
    for _ in range(size):
        monitors = build_monitors(OPTIONS, *split_inputs(shuffle_days(flights, rng)), BASELINE_DAYS)
        alerts = detect_drift_alerts(OPTIONS, monitors, first, last)
        opened = {alert.opened for alert in alerts}
        day_counts.update(all=(last - first).days + 1, first=FIRST_MONTH.days)
        counts.update(
            warning=len(opened),
            first=sum(day < first + FIRST_MONTH for day in opened),
            critical=len({a.critical_since for a in alerts if a.severity is Severity.CRITICAL}),
        )
    days = f"of {day_counts['all']:,} healthy days"
    yield Measurement(
        f"% {days} that raise an alert", 100 * counts["warning"] / day_counts["all"], 4
    )
    yield Measurement("% in the first 30 days", 100 * counts["first"] / day_counts["first"])
    yield Measurement(
        f"% {days} that raise a critical", 100 * counts["critical"] / day_counts["all"], 0.5
    )


def measure_fortnightly_versions(rng, size, data):
    """A version's scores have only its own first days as their reference and history."""
    flights, alerts, day_count = load_flights(data), [], 0
    options = OPTIONS.model_copy(update={"features": ()})
    for _ in range(size):
        groups, rows = split_inputs(shuffle_days(flights, rng))
        for days in batched(groups["day"].unique().sort(), 14, strict=False):
            version_groups = groups.filter(pl.col("day").is_in(days))
            _, scores = build_monitors(options, version_groups, rows, days[:FIRST_DAY_COUNT])
            alerts += detect_drift_alerts(options, [scores], days[0], days[-1])
            day_count += len(days)
    critical_count = sum(alert.severity is Severity.CRITICAL for alert in alerts)
    yield Measurement("score alerts per 100 healthy days", 100 * len(alerts) / day_count, 4)
    yield Measurement("critical ones", 100 * critical_count / day_count, 0.5)


def measure_calendar_order(rng, size, data):
    flights = load_flights(data)
    first, last = BASELINE_DAYS[-1] + timedelta(days=1), flights["day"].max()
    monitors = build_monitors(OPTIONS, *split_inputs(flights), BASELINE_DAYS)
    alerts = detect_drift_alerts(OPTIONS, monitors, first, last)
    share = len({alert.opened for alert in alerts}) / ((last - first).days + 1)
    yield Measurement("% of days that raise an alert", 100 * share)
    durations = (((alert.closed or last) - alert.opened).days for alert in alerts)
    yield Measurement("days that the longest alert is open", max(durations), 31)


def plant_fault(rows, feature, values, is_affected, data):
    """Return the rescored rows, and the AUC that the affected ones have lost."""
    from sklearn.metrics import roc_auc_score

    healthy = rows.filter(is_affected)
    broken = healthy.with_columns(values.cast(rows[feature].dtype).alias(feature))
    # The log's own scores have single precision.
    scores = predict_scores(broken, data).astype(np.float32).astype(float)
    labels, drop = healthy["label"], 0.0
    if labels.n_unique() == 2:
        drop = roc_auc_score(labels, healthy["score"]) - roc_auc_score(labels, scores)
    return pl.concat([rows.filter(~is_affected), broken.with_columns(score=scores)]), drop


def plant_faults(rng, size, data):
    """Yield the fault, scope, AUC drop and new alerts of each trial. A trial breaks one day."""
    flights = load_flights(data)
    days = flights["day"].unique().sort().to_list()
    sizes = flights["carrier"].value_counts().sort("carrier")
    carriers = sizes.filter(pl.col("count") >= MIN_DAILY_ROWS * len(days))["carrier"].to_list()
    scopes = {"all": None, "origin": ["EWR", "JFK", "LGA"], "carrier": carriers}

    def apply_fault(trial, rows):
        (_, feature, values), scope = trial
        is_affected = pl.col(scope) == rng.choice(scopes[scope]) if scopes[scope] else pl.lit(True)
        return plant_fault(rows, feature, values, is_affected, data)

    for _ in range(size):
        trials = run_fault_trials(
            shuffle_days(flights, rng), rng, list(product(FAULTS, scopes)), apply_fault
        )
        yield from ((*trial, drop, alerts) for trial, drop, alerts in trials)


def run_fault_trials(rows, rng, trials, apply_fault):
    """Yield each trial, the value that `apply_fault` returns with the broken rows, and new alerts.

    A trial has a random day of its own, and only healthy days before it.
    """
    days = rows["day"].unique().sort().to_list()[len(BASELINE_DAYS) :]
    monitors = build_monitors(OPTIONS, *split_inputs(rows), BASELINE_DAYS)
    detector = DriftDetector(OPTIONS)
    by_day = dict(zip(rng.choice(days, len(trials), replace=False), trials, strict=True))
    for day in days:
        if day in by_day:
            broken, measured_value = apply_fault(by_day[day], rows.filter(day=day))
            branch = DriftDetector(OPTIONS, detector.tracked.values())
            branch.evaluate_day(day, _replace_day(monitors, day, broken))
            new_alerts = [alert for alert in branch.list_alerts() if alert.opened == day]
            yield by_day[day], measured_value, new_alerts
        detector.evaluate_day(day, monitors)


def _replace_day(monitors, day, rows):
    """Return monitors whose last day is `day`, with `rows` as its rows."""
    summarizer, (groups, feature_rows) = Summarizer(OPTIONS), split_inputs(rows)
    parts = [
        *summarizer.summarize_groups(
            GroupedScores.from_frame(groups), monitors[1].stream.reference.bins
        ),
        summarizer.summarize_features(feature_rows, monitors[2].stream.reference),
    ]
    series = {member.id: member for member in monitors[0].series}
    replaced = []
    for monitor, part in zip(monitors, parts, strict=True):
        ages = day.toordinal() - monitor.summaries.days
        history = monitor.summaries.select_rows(np.flatnonzero((ages > 0) & (ages < 90)))
        summaries = Summaries.concatenate([history, part])
        replaced.append(StreamMonitor(OPTIONS, monitor.stream, summaries, series))
    return replaced


def measure_faults(rng, size, data):
    trials = pl.DataFrame(
        {
            "type": fault[0],
            "is_harmful": bool(drop >= HARMFUL_DROP),
            "is_missed": not alerts,
            "is_misnamed": (features[0] != fault[1]) if features else (True if alerts else None),
            "alert_count": len(alerts) or None,
            "incident_count": len({alert.incident for alert in alerts}) or None,
        }
        for fault, _, drop, alerts in plant_faults(rng, size, data)
        for features in [[alert.feature for alert in alerts if alert.feature]]
    )
    harmful = trials.filter("is_harmful")
    yield Measurement(
        f"% of {len(trials):,} faults missed on their first day",
        100 * trials["is_missed"].mean(),
        15,
    )
    yield Measurement(
        f"% of {len(harmful):,} harmful faults missed", 100 * harmful["is_missed"].mean(), 25
    )
    for name, share in (
        trials.group_by("type", maintain_order=True).agg(pl.mean("is_missed")).rows()
    ):
        yield Measurement(f"% missed: {name}", 100 * share)
    yield Measurement(
        "% of those detected that do not name the feature first",
        100 * trials["is_misnamed"].mean(),
        5,
    )
    yield Measurement("alerts per fault detected", trials["alert_count"].mean())
    yield Measurement("incidents per fault detected", trials["incident_count"].mean(), 1)


_SCORE, _IS_JFK = pl.col("score"), pl.col("origin") == "JFK"
SCORE_AND_VOLUME_FAULTS = {
    "halved scores": lambda rows: rows.with_columns(_SCORE / 2),
    "scores divided by 100": lambda rows: rows.with_columns(_SCORE / 100),
    "constant scores": lambda rows: rows.with_columns(score=0.2),
    "halved scores at JFK": lambda rows: rows.with_columns(_SCORE / (1 + _IS_JFK)),
    "half of the rows": lambda rows: rows.head(len(rows) // 2),
    "1% of the rows": lambda rows: rows.gather_every(100),
    "every row twice": lambda rows: pl.concat([rows, rows]),
    "no rows at JFK": lambda rows: rows.filter(~_IS_JFK),
    "no rows of carrier AA": lambda rows: rows.filter(pl.col("carrier") != "AA"),
}


def measure_score_and_volume_faults(rng, size, data):
    flights, trials = load_flights(data), []
    names = list(SCORE_AND_VOLUME_FAULTS) * 5

    def apply_fault(name, rows):
        return SCORE_AND_VOLUME_FAULTS[name](rows), None

    for _ in range(size):
        trials += run_fault_trials(shuffle_days(flights, rng), rng, names, apply_fault)
    for name in SCORE_AND_VOLUME_FAULTS:
        outcomes = [alerts for trial, _, alerts in trials if trial == name]
        critical = np.mean([any(alert.critical_since for alert in alerts) for alerts in outcomes])
        detected = 100 * np.mean(list(map(bool, outcomes)))
        yield Measurement(
            f"% detected on the first day, {critical:.0%} as critical: {name}", detected
        )

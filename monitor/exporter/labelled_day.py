"""Loads the latest day that does not wait for labels, of a model or one of its versions."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import partial

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.config.settings import Metrics
from monitor.detection.limits import AlertLimits
from monitor.exporter.selection import select_results
from monitor.stats.curves import RocCurve
from monitor.store.curves import get_baseline_curves, get_day_curves
from monitor.store.results import Result
from monitor.store.summaries import count_statuses, is_small_sample


@dataclass(frozen=True)
class LabelledDay:
    day: date
    status_counts: Counter[str]
    results: list[Result]
    # The `series_id` of each result that has under its `min_class_count` rows of a class.
    small_sample_ids: set[str]
    # Overall and the worst segments, each with its curves by `curve` label.
    detailed_results: list[tuple[Result, dict[str, RocCurve]]]


def load_labelled_day(
    connection: sa.Connection, model: Model, day: date, limits: Metrics, alert_ranks: dict[int, int]
) -> LabelledDay:
    """`model` has a version's key as its name, and `alert_ranks` is by that key's series ids."""
    results = select_results(connection, model, day, limits.max_segments, alert_ranks)
    get_min_class_count = partial(AlertLimits.from_options(model).get_value, "min_class_count")
    small_sample_ids = {
        result["series_id"]
        for result in results
        if is_small_sample(result, int(get_min_class_count(int(result["series_id"]))))
    }
    ranked = _rank_segment_results(results, alert_ranks, small_sample_ids)
    detailed = [result for result in results if not result["segment"]]
    detailed += ranked[: limits.curve_segments]
    return LabelledDay(
        day,
        count_statuses(connection, model.name, day),
        results,
        small_sample_ids,
        [(result, _load_curves(connection, model.name, result, day)) for result in detailed],
    )


def _rank_segment_results(
    results: list[Result], alert_ranks: dict[int, int], small_sample_ids: set[str]
) -> list[Result]:
    """Return the segments that have a curve: critical, then alerting, then by DeLong statistic.

    Unlike the pages' `rank_series`, this ignores the day's severity and status.
    """

    def build_sort_key(result: Result) -> tuple[int, bool, float]:
        statistic = result["statistic"]
        return (
            -alert_ranks.get(int(result["series_id"]), 0),
            # The test is unreliable on small samples.
            result["series_id"] in small_sample_ids,
            math.inf if statistic is None else statistic,
        )

    # A multi-class row of averages has no negatives, and no curve.
    return sorted(
        (result for result in results if result["segment"] and result["n_pos"] and result["n_neg"]),
        key=build_sort_key,
    )


def _load_curves(
    connection: sa.Connection, model_key: str, result: Result, day: date
) -> dict[str, RocCurve]:
    series_id, baseline_version = int(result["series_id"]), result["baseline_version"]
    day_curves = get_day_curves(connection, model_key, day, series_id)
    curves = {
        "day": day_curves.champion,
        "baseline": get_baseline_curves(
            connection, model_key, baseline_version, series_id
        ).champion,
        **{f"challenger {name}": curve for name, curve in day_curves.challengers.items()},
    }
    return {name: curve for name, curve in curves.items() if curve}

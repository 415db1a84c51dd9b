"""The stored form of drift's bins, summaries and checkpoints. Stored keys are spelled out here."""

from collections.abc import Collection, Iterable
from datetime import date

import numpy as np

from monitor.config.calendar import find_contiguous_ranges, list_days
from monitor.detection.drift.detector import TrackedAlert
from monitor.detection.drift.reference import Reference
from monitor.detection.drift.summaries import Summaries
from monitor.detection.types import CloseReason
from monitor.stats.dependence import DependenceModel
from monitor.stats.histograms import Bins, CategoryBins, NumericBins
from monitor.store.serializers import (
    FORMAT_VERSION,
    JsonObject,
    check_format_version,
    deserialize_alert,
    serialize_alert,
)


def serialize_bins(reference: Reference) -> JsonObject:
    model = reference.dependence
    return {
        "version": FORMAT_VERSION,
        "variables": list(map(_serialize_variable, reference.bins)),
        "scalings": model and model.scalings.tolist(),
        "coefficients": model and model.coefficients.tolist(),
    }


def deserialize_reference(first_day: date, last_day: date, data: JsonObject) -> Reference:
    check_format_version(data.get("version"), "drift bins")
    model = None
    if data["scalings"]:
        model = DependenceModel(np.array(data["scalings"]), np.array(data["coefficients"]))
    return Reference(
        first_day, last_day, tuple(map(_deserialize_variable, data["variables"])), model
    )


def _serialize_variable(bins: Bins) -> JsonObject:
    if isinstance(bins, CategoryBins):
        digests = None if bins.other_digests is None else sorted(bins.other_digests)
        return {"categories": bins.categories, "other_digests": digests}
    return {
        "edges": bins.edges,
        "winsor_bounds": bins.winsor_bounds,
        "sd": bins.sd,
        "is_non_negative": bins.is_non_negative,
        "has_dominant_value": bins.has_dominant_value,
        "has_infinities": bins.has_infinities,
    }


def _deserialize_variable(data: JsonObject) -> Bins:
    if "categories" in data:
        digests = data["other_digests"]
        return CategoryBins(
            tuple(data["categories"]), None if digests is None else frozenset(digests)
        )
    low, high = data["winsor_bounds"]
    has_negative_infinity, has_positive_infinity = data["has_infinities"]
    return NumericBins(
        tuple(data["edges"]),
        (low, high),
        data["sd"],
        data["is_non_negative"],
        data["has_dominant_value"],
        (has_negative_infinity, has_positive_infinity),
    )


def serialize_summaries(summaries: Summaries) -> bytes:
    """Return one day's summaries as little-endian arrays, which load far faster than Parquet.

    Integers come first: the format version, the numbers of series and of tables, each table's
    width, the series ids and the row counts. The tables follow as float64.
    """
    tables = summaries.tables
    header = [FORMAT_VERSION, len(summaries.days), len(tables), *(t.shape[1] for t in tables)]
    integers = np.concatenate([header, summaries.series_ids, summaries.row_counts], dtype="<i8")
    return b"".join([integers.tobytes(), *(table.astype("<f8").tobytes() for table in tables)])


def deserialize_summaries(day: date, data: bytes) -> Summaries:
    integers, floats = np.frombuffer(data, "<i8"), np.frombuffer(data, "<f8")
    version, count, table_count = integers[:3].tolist()
    check_format_version(version, "drift summaries")
    start = 3 + table_count
    series_ids, row_counts = integers[start : start + 2 * count].reshape(2, count)
    start, tables = start + 2 * count, []
    for width in integers[3 : 3 + table_count].tolist():
        tables.append(floats[start : start + count * width].reshape(count, width))
        start += count * width
    return Summaries(np.full(count, day.toordinal()), series_ids, row_counts, tuple(tables))


def serialize_checkpoint(
    tracked_alerts: Iterable[TrackedAlert], excluded_days: Collection[date]
) -> JsonObject:
    ranges = find_contiguous_ranges(sorted(excluded_days))
    return {
        "version": FORMAT_VERSION,
        "alerts": list(map(_serialize_tracked_alert, tracked_alerts)),
        "exclusions": [[first.isoformat(), last.isoformat()] for first, last in ranges],
    }


def deserialize_tracked_alerts(data: JsonObject, model: str) -> list[TrackedAlert]:
    check_format_version(data.get("version"), "a drift checkpoint")
    return [_deserialize_tracked_alert(item, model) for item in data["alerts"]]


def deserialize_exclusions(data: JsonObject) -> set[date]:
    ranges = (map(date.fromisoformat, bounds) for bounds in data["exclusions"])
    return {day for first, last in ranges for day in list_days(first, last)}


def _serialize_tracked_alert(tracked: TrackedAlert) -> JsonObject:
    alert = tracked.alert
    return serialize_alert(alert) | {
        "model_version": alert.model_version,
        "feature": alert.feature,
        "closed": alert.closed and [alert.closed.isoformat(), alert.close_reason],
        "finding": alert.finding,
        "series_ids": tracked.series_ids,
        "last_day": tracked.last_day.isoformat(),
        "is_collapsed": tracked.is_collapsed,
        "is_secondary": tracked.is_secondary,
        "absent_day_count": tracked.absent_day_count,
        "is_accepted": tracked.is_accepted,
    }


def _deserialize_tracked_alert(data: JsonObject, model: str) -> TrackedAlert:
    alert = deserialize_alert(
        data,
        model=model,
        model_version=data["model_version"],
        feature=data["feature"],
        baseline_version=None,
        finding=data["finding"],
    )
    if data["closed"]:
        day, reason = data["closed"]
        alert = alert.close(date.fromisoformat(day), CloseReason(reason))
    return TrackedAlert(
        alert=alert,
        series_ids=tuple(data["series_ids"]),
        last_day=date.fromisoformat(data["last_day"]),
        is_collapsed=data["is_collapsed"],
        is_secondary=data["is_secondary"],
        absent_day_count=data["absent_day_count"],
        is_accepted=data["is_accepted"],
    )

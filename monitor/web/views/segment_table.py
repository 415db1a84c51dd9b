"""The table of series, worst first: a model's segments, or a segment's classes."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NotRequired, cast

from monitor.config.calendar import DAY
from monitor.detection.types import Severity, Status
from monitor.segments import Series, make_model_key, split_model_key
from monitor.store.alert_summaries import AlertFilter, get_series_severities
from monitor.store.results import Result, find_results
from monitor.store.series import find_series
from monitor.store.summaries import AucPoint, is_small_sample, rank_series, remove_day_p_values
from monitor.web.views import ViewContext
from monitor.web.views.alerts import SeriesIdentity
from monitor.web.views.history import TREND_DAYS, convert_series, load_trends

CurvePoint = dict[str, float | None]


class SegmentRow(SeriesIdentity):
    """A row also has every field of a result. Those that Python code reads are declared here."""

    # The highest severity among the series' open alerts.
    alert: Severity | None
    status: str
    auc: float | None
    min_class_count: int
    # The result has under `min_class_count` rows of a class, so its p-values are withheld.
    small_sample: bool
    trend: list[AucPoint]
    # The ROC curve of a class that is plotted.
    points: NotRequired[list[CurvePoint] | None]


def get_alert_severities(
    context: ViewContext, model_key: str, day: date | None
) -> dict[int, Severity]:
    """Return the highest severity among each series' alerts that are open on `day`, or now.

    An alert about all versions counts for the same segment of `model_key`.
    """
    model, version = split_model_key(model_key)
    severities = get_series_severities(context.connection, AlertFilter(model, day))
    for series in find_series(context.connection, severities) if version is not None else ():
        if series.model == model:
            series_id = convert_series(series, version).id
            if severities.get(series_id) is not Severity.CRITICAL:
                severities[series_id] = severities[series.id]
    return severities


def rank_series_worst_first(
    context: ViewContext, model_key: str, day: date, alert_severities: Mapping[int, Severity]
) -> list[int]:
    """Return the ids of the series that have a result on `day`."""
    limits = context.get_limits(model_key)
    return rank_series(context.connection, model_key, day, alert_severities, limits)


def withhold_p_values(context: ViewContext, result: Result) -> tuple[Result, bool]:
    """Return `result` without DeLong p-values if its sample is small, and whether it is."""
    model_key = make_model_key(result["model"], result["model_version"])
    min_class_count = context.get_min_class_count(model_key, int(result["series_id"]))
    if not is_small_sample(result, min_class_count):
        return result, False
    # A day that waits for labels may yet get enough of them.
    return remove_day_p_values(result), result["status"] != Status.WAITING_FOR_LABELS


def build_segment_rows(
    context: ViewContext,
    model_key: str,
    day: date,
    series_ids: Sequence[int],
    alert_severities: Mapping[int, Severity],
) -> list[SegmentRow]:
    """Return a row for each of `series_ids` that has a result on `day`, in the same order."""
    results = {
        int(result["series_id"]): result
        for result in find_results(context.connection, model_key, day, day, series_ids)
    }
    members = [
        Series(series_id, model_key, results[series_id]["segment"], results[series_id]["class"])
        for series_id in filter(results.__contains__, series_ids)
    ]
    trends = load_trends(context, members, day - DAY * (TREND_DAYS - 1), day)
    rows = []
    for series, trend in zip(members, trends, strict=True):
        result, is_small = withhold_p_values(context, results[series.id])
        rows.append(
            {
                "name": series.name,
                "alert": alert_severities.get(series.id),
                **result,
                "small_sample": is_small,
                "min_class_count": context.get_min_class_count(model_key, series.id),
                "trend": trend,
            }
        )
    return cast(list[SegmentRow], rows)

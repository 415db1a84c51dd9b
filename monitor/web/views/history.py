"""Time series of a segment, which run across the model's versions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import islice, pairwise
from typing import TypedDict

from monitor.config.calendar import DAY, list_days
from monitor.segments import Series, compute_series_id, make_model_key, split_model_key
from monitor.store.alert_summaries import find_series_alerts
from monitor.store.summaries import AucPoint, ResultSelection, find_auc_points
from monitor.web.views import ViewContext
from monitor.web.views.alerts import AlertView, build_alert_views
from monitor.web.views.model_status import ModelStatus

# The length of a sparkline.
TREND_DAYS = 30
HISTORY_DAY_OPTIONS = (30, 90, 365)
DEFAULT_HISTORY_DAYS = 90
_MAX_ALERTS = 100
_MAX_VERSIONS_PER_DAY = 3


class VersionChange(TypedDict):
    # The first day on which `model_version` served most rows.
    day: date
    model_version: str
    previous_version: str


class HistorySection(TypedDict):
    history_days: int
    # Oldest first. A day has a point for each version that served, of which one is `main`.
    history: list[AucPoint]
    version_changes: list[VersionChange]
    # The alerts that overlap the history, newest first.
    episodes: list[AlertView]


def build_history_section(
    context: ViewContext, series: Series, anchor_day: date, status: ModelStatus, day_count: int
) -> HistorySection:
    model, version = split_model_key(series.model)
    days = list_history_days(anchor_day, status, day_count)
    timeline = context.get_timeline(model)
    days_by_version: dict[str | None, list[date]] = defaultdict(list)
    for day in days:
        shares = timeline.get_shares(day)
        names: set[str | None] = {*islice(shares, _MAX_VERSIONS_PER_DAY)}
        if version in shares or (version is not None and version not in timeline.versions):
            names.add(version)
        for name in names or [None]:
            days_by_version[name].append(day)
    ids, (points,) = _load_points(context, [series], days_by_version)
    for point in points:
        main_version = timeline.main_versions.get(point["day"], point["model_version"])
        point["main"] = point["model_version"] == main_version
    ids.add(compute_series_id(model, series.segment, series.class_name))
    alerts = find_series_alerts(context.connection, model, ids, days[0], days[-1], _MAX_ALERTS)
    return {
        "history_days": day_count,
        "history": points,
        "version_changes": list_version_changes(context, model, days[0], days[-1]),
        "episodes": build_alert_views(context, alerts),
    }


def list_history_days(anchor_day: date, status: ModelStatus, day_count: int) -> list[date]:
    """Return `day_count` days, of which up to 1/6 follow `anchor_day`.

    From the latest labelled day on, they reach the latest day, however many days wait for labels.
    """
    margin, last = DAY * (day_count // 6), max(anchor_day, status["latest_day"] or anchor_day)
    if status["days_waiting_for_labels"] and anchor_day >= (
        status["latest_labelled_day"] or date.min
    ):
        last = max(min(anchor_day + margin, last), status["latest_day_with_rows"] or anchor_day)
    else:
        last = min(anchor_day + margin, last)
    return list_days(min(last - DAY * (day_count - 1), anchor_day - margin), last)


def load_trends(
    context: ViewContext, series: Sequence[Series], first: date, last: date
) -> list[list[AucPoint]]:
    """Return a point per day for each of `series`, which have one model key."""
    if not series:
        return []
    return _load_points(context, series, assign_days(context, series[0].model, first, last))[1]


def assign_days(
    context: ViewContext, model_key: str, first: date, last: date
) -> dict[str | None, list[date]]:
    """Return the days on which a single line through time follows each version.

    It follows the main version. If that of `model_key` is not the main one on `last`, such as a
    canary, it follows that version on the days on which it served.
    """
    model, version = split_model_key(model_key)
    timeline = context.get_timeline(model)
    days_by_version: dict[str | None, list[date]] = defaultdict(list)
    is_main = timeline.main_versions.get(last) == version
    for day in list_days(first, last):
        is_own = not timeline.versions or (not is_main and version in timeline.get_shares(day))
        days_by_version[version if is_own else timeline.main_versions.get(day)].append(day)
    return days_by_version


def list_version_changes(
    context: ViewContext, model: str, first: date, last: date
) -> list[VersionChange]:
    return [
        {"day": day, "model_version": version, "previous_version": previous}
        for (_, previous), (day, version) in pairwise(
            context.get_timeline(model).main_versions.items()
        )
        if version != previous and first <= day <= last
    ]


def convert_series(series: Series, version: str | None) -> Series:
    """Return the same segment and class under `version`, or for None under the model's name."""
    key = make_model_key(split_model_key(series.model)[0], version)
    series_id = compute_series_id(key, series.segment, series.class_name)
    return Series(series_id, key, series.segment, series.class_name)


def build_overall_series(model_key: str) -> Series:
    return Series(compute_series_id(model_key, {}), model_key, {}, None)


def _load_points(
    context: ViewContext, series: Sequence[Series], days_by_version: dict[str | None, list[date]]
) -> tuple[set[int], list[list[AucPoint]]]:
    """Return the ids of `series` under those versions, and the points of each, oldest first."""
    indices: dict[int, int] = {}
    selections = []
    for version, days in days_by_version.items():
        converted = [convert_series(member, version) for member in series]
        indices |= {member.id: index for index, member in enumerate(converted)}
        selections.append(ResultSelection(converted[0].model, [m.id for m in converted], days))
    histories: list[list[AucPoint]] = [[] for _ in series]
    for series_id, point in find_auc_points(context.connection, selections):
        histories[indices[series_id]].append(point)
    return set(indices), list(map(_sort_points, histories))


def _sort_points(points: Iterable[AucPoint]) -> list[AucPoint]:
    return sorted(points, key=lambda point: (point["day"], point["model_version"] or ""))

"""The day and the model version that a page shows, and those that it links to."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

from monitor.segments import Series, compute_series_id, split_model_key
from monitor.store.days import get_day_records
from monitor.store.results import Result
from monitor.store.summaries import ResultSelection, find_adjacent_days, find_auc_points
from monitor.web.views import ViewContext
from monitor.web.views.baseline_status import BaselineStatus, build_baseline_status
from monitor.web.views.history import convert_series
from monitor.web.views.model_status import (
    ExclusionView,
    ModelStatus,
    ServingVersion,
    find_default_day,
    list_serving_versions,
)

MissingReason = Literal["not_evaluated", "no_rows", "deleted"]


class DayNavigation(TypedDict):
    day: date | None
    model_version: str | None
    # The version that the URL names. The page shows another if it did not serve on `day`.
    requested_version: str | None
    # The versions that served on `day`, the largest first.
    day_versions: list[ServingVersion]
    # The baseline that `day` was tested against, or else the one in force.
    day_baseline: BaselineStatus
    # The nearest days on which the series has rows.
    previous_day: date | None
    next_day: date | None
    # Why `day` has no result. None if it has one.
    missing: MissingReason | None
    # The past day on which the page's alerts were open. None if they are open now.
    alerts_on: date | None
    # The exclusions that cover `day`.
    day_exclusions: list[ExclusionView]


@dataclass(frozen=True)
class DaySelection:
    """What a URL asks for, and the series and day that this resolves to."""

    requested_version: str | None
    series: Series
    day: date | None


def select_day(
    context: ViewContext, status: ModelStatus, series: Series, requested_day: date | None
) -> DaySelection:
    """Resolve `series` to the version that served on the day, and a missing day to the default."""
    model, requested_version = split_model_key(series.model)
    day = requested_day
    if not day and requested_version is not None:
        day = find_default_day(context, series.model)
    day = day or status["default_day"]
    timeline, version = context.get_timeline(model), requested_version
    if not requested_day:
        version = status["model_version"] if version is None else version
    # The days from before `columns.version` was set are stored under the model's name.
    elif timeline.days and (
        version is not None
        or requested_day >= timeline.days[0]
        or not get_day_records(context.connection, model, requested_day, requested_day)
    ):
        version = timeline.resolve_version(version, requested_day)
    return DaySelection(requested_version, convert_series(series, version), day)


def build_day_navigation(
    context: ViewContext, status: ModelStatus, selection: DaySelection, result: Result | None
) -> DayNavigation:
    """`result` is any of the selected model key's results on the day, or None if it has none."""
    series, day, previous_day, next_day = selection.series, selection.day, None, None
    missing: MissingReason | None = "not_evaluated"
    if day:
        previous_day, next_day = _find_adjacent_days(context, selection, day)
        missing = None if result else _find_missing_reason(context, status, series.model, day)
    baseline_version = result["baseline_version"] if result else None
    return {
        "day": day,
        "model_version": split_model_key(series.model)[1],
        "requested_version": selection.requested_version,
        "day_versions": list_serving_versions(context, status["name"], day),
        "day_baseline": build_baseline_status(context, series.model, baseline_version),
        "previous_day": previous_day,
        "next_day": next_day,
        "missing": missing,
        "alerts_on": get_alerts_day(status, day),
        "day_exclusions": filter_exclusions(status, day),
    }


def get_alerts_day(status: ModelStatus, day: date | None) -> date | None:
    """Return the past day whose open alerts a page shows, or None to show those open now."""
    latest_day = status["latest_day"]
    # With late labels, the newest alerts can be about a version that has stopped serving.
    is_current = day in (status["default_day"], status["latest_labelled_day"])
    return day if day and latest_day and day < latest_day and not is_current else None


def filter_exclusions(status: ModelStatus, day: date | None) -> list[ExclusionView]:
    """Return the model's exclusions that cover `day`."""
    return [
        exclusion
        for exclusion in status["exclusions"]
        if day and exclusion["first_day"] <= day <= exclusion["last_day"]
    ]


def _find_adjacent_days(
    context: ViewContext, selection: DaySelection, day: date
) -> tuple[date | None, date | None]:
    """Return the series' nearest days with rows, and beyond its version's days those of others."""
    series = selection.series
    model, version_name = split_model_key(series.model)
    timeline = context.get_timeline(model)
    before, after = find_adjacent_days(context.connection, series.model, series.id, day)
    if version_name not in timeline.versions:
        return before, after
    version = timeline.versions[version_name]
    any_before, any_after = timeline.find_adjacent_days(day)
    return (
        before if any_before in version.row_counts else any_before,
        after if any_after in version.row_counts else any_after,
    )


def _find_missing_reason(
    context: ViewContext, status: ModelStatus, model_key: str, day: date
) -> MissingReason:
    if not get_day_records(context.connection, model_key, day, day):
        timeline = context.get_timeline(status["name"])
        is_counted = timeline.days and timeline.days[0] <= day <= (status["latest_day"] or date.min)
        return "no_rows" if is_counted and not timeline.get_shares(day) else "not_evaluated"
    # Every evaluated day has an overall result, until retention deletes it.
    overall = ResultSelection(model_key, [compute_series_id(model_key, {})], [day])
    return "no_rows" if any(find_auc_points(context.connection, [overall])) else "deleted"

"""Builds the plots of AUC over time, and the day axis that all time series share."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import Literal

from monitor.config.calendar import DAY
from monitor.detection.types import DRIFT_KINDS, Severity, describe_alert_kind
from monitor.segments import format_version
from monitor.store.summaries import AucPoint
from monitor.web.filters import format_number
from monitor.web.plot import (
    Axis,
    Label,
    Plot,
    Point,
    build_rounded_axis,
    compute_auc_range,
    split_at_gaps,
)
from monitor.web.views.alert_lists import IncidentPageView
from monitor.web.views.alerts import AlertView
from monitor.web.views.days import filter_exclusions
from monitor.web.views.history import VersionChange
from monitor.web.views.model import ModelView
from monitor.web.views.model_status import ExclusionView
from monitor.web.views.segment import SegmentView

_AucKey = Literal[
    "auc", "auc_ci_low", "auc_ci_high", "baseline_auc",
    "estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high",
]  # fmt: skip
_LINE_KEYS: tuple[_AucKey, ...] = "auc", "estimated_auc", "baseline_auc"
_AUC_LIMITS: tuple[_AucKey, _AucKey] = "auc_ci_low", "auc_ci_high"
_ESTIMATE_LIMITS: tuple[_AucKey, _AucKey] = "estimated_auc_ci_low", "estimated_auc_ci_high"

_MAX_DAY_TICKS = 5
# With more changes, each gets a short tick instead of a line, and only the last a label.
_MAX_VERSION_LINES = 16
_MAX_LABEL_LENGTH = 14
# The width of a label's character on a narrow plot, in percent.
_CHARACTER_WIDTH = 2.7


def build_auc_history_plot(view: SegmentView | IncidentPageView | ModelView) -> Plot | None:
    """Return AUC over time with alerts and exclusions shaded, or None if no day has a value."""
    history = view["history"]
    if all(_get_auc_or_estimate(point) is None for point in history):
        return None
    main_points = [point for point in history if point["main"]]
    values = _list_values(history, *_LINE_KEYS)
    values += _list_values(main_points, *_AUC_LIMITS, *_ESTIMATE_LIMITS)
    x_axis = build_day_axis(history[0]["day"], history[-1]["day"])
    plot = Plot("AUC over time", x_axis, build_rounded_axis(*compute_auc_range(values), "AUC"))
    plot.add_lines("confidence-band", _build_bands(main_points, _AUC_LIMITS), "95% interval")
    plot.add_lines("confidence-band estimated", _build_bands(main_points, _ESTIMATE_LIMITS))
    _add_auc_lines(plot, main_points)
    _add_concurrent_versions(plot, history, view["model_version"])
    add_version_changes(plot, view["version_changes"])
    add_alert_regions(plot, [a for a in view["episodes"] if a["kind"] not in DRIFT_KINDS])
    add_exclusion_regions(plot, view["model"]["exclusions"])
    for day, points in groupby(history, lambda point: point["day"]):
        exclusions = filter_exclusions(view["model"], day)
        _add_day_annotations(plot, list(points), day == view["day"], exclusions)
    return plot


def build_auc_sparkline(
    history: Sequence[AucPoint],
    min_day_count: int,
    exclusions: Sequence[ExclusionView],
    version_changes: Sequence[VersionChange],
) -> Plot | None:
    """Return at least `min_day_count` days up to the end of `history`, or None without values."""
    if all(_get_auc_or_estimate(point) is None for point in history):
        return None
    last = history[-1]["day"].toordinal()
    first = min(history[0]["day"].toordinal(), last - min_day_count + 1)
    y_axis = Axis(*compute_auc_range(_list_values(history, *_LINE_KEYS)))
    plot = Plot(f"AUC over {last - first + 1} days", Axis(first, last), y_axis)
    add_version_changes(plot, version_changes)
    _add_auc_lines(plot, history)
    add_exclusion_regions(plot, exclusions)
    return plot


def build_day_axis(first: date, last: date) -> Axis:
    """Return an axis of day ordinals, on which each day is one unit wide."""
    first_ordinal, last_ordinal = first.toordinal(), last.toordinal()
    step = (last_ordinal - first_ordinal) // _MAX_DAY_TICKS + 1
    if step >= 5:
        # Whole weeks.
        step = 7 * math.ceil(step / 7)
    days = map(date.fromordinal, range(last_ordinal - step // 2, first_ordinal - 1, -step))
    ticks = [(day.toordinal(), f"{day:%b} {day.day}") for day in days]
    return Axis(first_ordinal - 0.5, last_ordinal + 0.5, ticks)


def add_version_changes(plot: Plot, changes: Sequence[VersionChange]) -> None:
    """Mark each change, and name the latest versions whose labels do not overlap."""
    x_axis, low, high = plot.x_axis, plot.y_axis.low, plot.y_axis.high
    positions = [(change["day"].toordinal() - 0.5, change) for change in changes]
    positions = [(x, change) for x, change in positions if x_axis.low <= x < x_axis.high]
    is_dense = len(positions) > _MAX_VERSION_LINES
    if is_dense:
        low = high - (high - low) / 30
    lines = ([(x, low), (x, high)] for x, _ in positions)
    plot.add_lines("version-change", lines, "Version change")
    max_right_edge = 100.0
    for x, change in reversed(positions[-1:] if is_dense else positions):
        name, previous = map(format_version, (change["model_version"], change["previous_version"]))
        # Version names often share a prefix, and differ in a date or hash at the end.
        text = name if len(name) <= _MAX_LABEL_LENGTH else f"…{name[1 - _MAX_LABEL_LENGTH :]}"
        left, width = x_axis.scale_to_percent(x), _CHARACTER_WIDTH * (len(text) + 1)
        tooltip = f"{change['day']}: version {name} replaced {previous}"
        if left + width <= max_right_edge:
            plot.labels.append(Label("start", left, text, tooltip))
            max_right_edge = left
        elif not plot.labels:
            plot.labels.append(Label("end", 100, text, tooltip))
            max_right_edge = 100 - width


def add_alert_regions(plot: Plot, alerts: Sequence[AlertView]) -> None:
    """Shade each alert's days as a warning, and its days since `critical_since` over those."""
    for severity in (Severity.WARNING, Severity.CRITICAL):
        for alert in alerts:
            start, end = alert["opened"], alert["closed"] or date.max
            is_critical = alert["severity"] is Severity.CRITICAL
            escalated = (alert["critical_since"] or start) if is_critical else end
            start, end = (escalated, end) if severity is Severity.CRITICAL else (start, escalated)
            label = f"{severity.title()} alert"
            tooltip = f"{label} from {start}: {describe_alert_kind(alert['kind'])}"
            if (version := alert["model_version"]) is not None:
                tooltip += f" of version {format_version(version)}"
            x_range = start.toordinal() - 0.5, end.toordinal() - 0.5
            plot.add_region(f"alert-period {severity}", x_range, tooltip, label)


def add_exclusion_regions(plot: Plot, exclusions: Sequence[ExclusionView]) -> None:
    for exclusion in exclusions:
        x_range = exclusion["first_day"].toordinal() - 0.5, exclusion["last_day"].toordinal() + 0.5
        plot.add_region("excluded", x_range, f"Excluded: {exclusion['reason']}", "Excluded")


def _get_auc_or_estimate(point: AucPoint) -> float | None:
    return point["estimated_auc"] if point["auc"] is None else point["auc"]


def _list_values(history: Sequence[AucPoint], *keys: _AucKey) -> list[float]:
    return [value for point in history for key in keys if (value := point[key]) is not None]


def _find_defined_runs(history: Iterable[AucPoint], key: _AucKey) -> Iterator[list[AucPoint]]:
    """Yield the runs of consecutive days on which `key` is defined, so no line spans a gap."""
    defined = [point for point in history if point[key] is not None]
    return split_at_gaps(defined, lambda point: point["day"].toordinal())


def _extract_time_series(history: Sequence[AucPoint], key: _AucKey) -> list[Point]:
    """Return the day's ordinal and the value, for each day on which `key` is defined."""
    return [
        (point["day"].toordinal(), value) for point in history if (value := point[key]) is not None
    ]


def _build_bands(
    history: Sequence[AucPoint], limit_keys: tuple[_AucKey, _AucKey]
) -> Iterator[list[Point]]:
    """Yield the polygon between the limits for each run of days. It covers the end days fully."""
    for run in _find_defined_runs(history, limit_keys[0]):
        lower, upper = (
            [(line[0][0] - 0.5, line[0][1]), *line, (line[-1][0] + 0.5, line[-1][1])]
            for line in (_extract_time_series(run, key) for key in limit_keys)
        )
        yield upper + lower[::-1]


def _build_auc_lines(history: Sequence[AucPoint]) -> Iterator[list[Point]]:
    return (_extract_time_series(run, "auc") for run in _find_defined_runs(history, "auc"))


def _build_estimate_lines(
    history: Sequence[AucPoint], selected: Iterable[AucPoint]
) -> Iterator[list[Point]]:
    """Yield the estimates of the `selected` points, each run joined to the day before it."""
    values = {point["day"]: _get_auc_or_estimate(point) for point in history}
    for run in _find_defined_runs(selected, "estimated_auc"):
        previous_day, line = run[0]["day"] - DAY, _extract_time_series(run, "estimated_auc")
        previous_value = values.get(previous_day)
        yield (
            line if previous_value is None else [(previous_day.toordinal(), previous_value), *line]
        )


def _add_auc_lines(plot: Plot, history: Sequence[AucPoint]) -> None:
    # One horizontal step for each version of the baseline.
    baseline_points = _extract_time_series(history, "baseline_auc")
    runs = (list(run) for _, run in groupby(baseline_points, lambda point: point[1]))
    steps = ([(run[0][0] - 0.5, run[0][1]), (run[-1][0] + 0.5, run[0][1])] for run in runs)
    plot.add_lines("baseline", steps, "Baseline")
    plot.add_lines("current", _build_auc_lines(history), "AUC")
    for is_unreliable, css_class, label in (
        (False, "estimate", "Estimated AUC"),
        (True, "estimate unreliable", "Unreliable estimate"),
    ):
        points = (item for item in history if bool(item["estimate_unreliable"]) == is_unreliable)
        plot.add_lines(css_class, _build_estimate_lines(history, points), label)


def _add_concurrent_versions(plot: Plot, history: Sequence[AucPoint], selected: str | None) -> None:
    """Draw the versions that served beside the main one, and `selected` with more weight."""
    histories: dict[str | None, list[AucPoint]] = defaultdict(list)
    for point in history:
        if not point["main"]:
            histories[point["model_version"]].append(point)
    label = "Other versions"
    if len(histories) == 1:
        label = f"Version {format_version(next(iter(histories)) or '')}"
    groups = [("concurrent", label, list(histories.values()))]
    if (
        selected is not None
        and selected in histories
        and not any(point["main"] and point["model_version"] == selected for point in history)
    ):
        selected_points = histories.pop(selected)
        groups = [
            ("concurrent", "Other versions", list(histories.values())),
            ("selected-version", f"Version {format_version(selected)}", [selected_points]),
        ]
    for css_class, label, members in groups:
        lines = [line for points in members for line in _build_auc_lines(points)]
        plot.add_lines(css_class, lines, label)
        estimates = (line for points in members for line in _build_estimate_lines(points, points))
        plot.add_lines(f"estimate {css_class}", estimates, "" if lines else f"{label}, estimated")


def _describe_point(point: AucPoint) -> str:
    text = f"AUC {format_number(point['auc'])}"
    if point["auc"] is None:
        low, high = (format_number(point[key]) for key in _ESTIMATE_LIMITS)
        text = f"estimated AUC {format_number(point['estimated_auc'])} ({low} to {high})"
        text += ", unreliable" if point["estimate_unreliable"] else ""
    version = point["model_version"]
    return text if version is None else f"{text} for version {format_version(version)}"


def _add_day_annotations(
    plot: Plot, points: Sequence[AucPoint], is_selected: bool, exclusions: Sequence[ExclusionView]
) -> None:
    """Add a day's click target, cursor and status markers, if the day has a value."""
    values = [
        (point, value) for point in points if (value := _get_auc_or_estimate(point)) is not None
    ]
    if not values:
        return
    day = points[0]["day"]
    x, tooltip = day.toordinal(), f"{day}: {'; '.join(_describe_point(p) for p, _ in values)}"
    tooltip += "".join(f". Excluded: {exclusion['reason']}" for exclusion in exclusions)
    plot.add_region("day", (x - 0.5, x + 0.5), tooltip, day=str(day))
    if is_selected:
        plot.add_lines("cursor", [[(x, 0), (x, 1)]])
    for point, value in values:
        severity = point["severity"]
        if point["auc"] is not None and severity != Severity.NONE and not exclusions:
            plot.add_marker(severity, (x, value), tooltip, f"{severity.title()} day")
        elif is_selected:
            css_class = "current" if point["main"] else "concurrent"
            css_class += " hollow" if point["auc"] is None else ""
            plot.add_marker(css_class, (x, value), tooltip)

"""Builds the score histogram, the volume plot and the heat map of PSI by feature and day."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from operator import itemgetter
from typing import NamedTuple

from monitor.detection.types import Severity
from monitor.web.filters import format_count, format_number, format_percent
from monitor.web.plot import Axis, Plot, Point, build_rounded_axis, split_at_gaps
from monitor.web.time_charts import add_exclusion_regions, add_version_changes, build_day_axis
from monitor.web.views.drift import DriftResult, DriftSection, PsiPoint, get_point_severity
from monitor.web.views.model_status import ExclusionView

# The lower bounds of the heat map's darker shades. 0.1 and 0.25 are PSI's customary limits.
_PSI_LEVELS = (0.03, 0.1, 0.25)
_PSI_LABELS = ("PSI under 0.03", "0.03 to 0.1", "0.1 to 0.25", "over 0.25")
_MAX_EDGE_TICKS = 5
# In a larger heat map only alerts have links, and a run of equal cells is one bar.
_MAX_LINKED_CELLS = 2500
# Keeps the tallest bar below the top of the y axis.
_HEADROOM_FACTOR = 1.1
_BAR_GAP, _CELL_GAP = 0.06, 0.12
_COUNT_UNITS = ((10**9, "B"), (10**6, "M"), (10**3, "k"))


class HeatMapLink(NamedTuple):
    x: float
    width: float
    tooltip: str
    series_id: str
    day: date


@dataclass(frozen=True)
class HeatMapRow:
    # None for the score.
    feature: str | None
    # On the selected day.
    psi: float | None
    severity: Severity
    plot: Plot
    # Only cells with an alert or a PSI above the first level have one,
    # which keeps a page of 100 features small.
    links: list[HeatMapLink]


@dataclass(frozen=True)
class HeatMap:
    # Has the x axis, the version labels and the legend.
    frame: Plot
    rows: list[HeatMapRow]


def build_score_histogram(result: DriftResult | None) -> Plot | None:
    """Return the day's share of rows per bin as bars, and the baseline's as a step line."""
    if not result or not (bins := result["histogram"]):
        return None
    # A bin's name ends with its upper edge, except the last one's.
    edges = [(float(i), item["bin"].rpartition(" ")[2]) for i, item in enumerate(bins[:-1], 1)]
    step = len(edges) // _MAX_EDGE_TICKS + 1
    x_axis = Axis(0, len(bins), edges[step // 2 :: step], "Score, in quantile bins")
    max_share = max(item[key] or 0 for item in bins for key in ("share", "baseline_share"))
    y_axis = build_rounded_axis(0, max_share * _HEADROOM_FACTOR, "Share of rows")
    y_axis = replace(y_axis, ticks=[(value, format_percent(value)) for value, _ in y_axis.ticks])
    plot = Plot("Score distribution", x_axis, y_axis)
    bars = (_build_bar(i + 0.5, item["share"], 1 - 2 * _BAR_GAP) for i, item in enumerate(bins))
    plot.add_lines("bar current", bars, result["day"])
    steps = [
        (float(index + offset), item["baseline_share"])
        for index, item in enumerate(bins)
        if item["baseline_share"] is not None
        for offset in (0, 1)
    ]
    # Scores are never compared with another version's, whose scale differs.
    label = "Baseline" if result["model_version"] is None else "The version's own baseline"
    plot.add_lines("baseline step", [steps], label)
    for index, item in enumerate(bins):
        share, baseline_share = map(format_percent, (item["share"], item["baseline_share"]))
        tooltip = f"{item['bin']}: {share} of rows, against {baseline_share}"
        plot.add_region("bin", (index, index + 1), tooltip)
    return plot


def build_volume_plot(drift: DriftSection, exclusions: Sequence[ExclusionView]) -> Plot:
    """Return the rows per day as bars, coloured by severity, with the expected count as a line."""
    points = drift["volume"]
    max_count = max(max(point["row_count"], point["expected_row_count"] or 0) for point in points)
    y_axis = build_rounded_axis(0, max(max_count * _HEADROOM_FACTOR, 5), "Rows")
    y_axis = replace(y_axis, ticks=[(value, _abbreviate_count(value)) for value, _ in y_axis.ticks])
    plot = Plot("Volume", _build_x_axis(drift), y_axis)
    for severity, css_class, label in (
        (Severity.NONE, "current", "Rows"),
        (Severity.WARNING, "warning", "Warning"),
        (Severity.CRITICAL, "critical", "Critical"),
    ):
        selected = [point for point in points if point["severity"] == severity]
        bars = (_build_bar(point["day"].toordinal(), point["row_count"], 0.8) for point in selected)
        plot.add_lines(f"bar {css_class}", bars, label)
        # A day that has lost its rows has no bar to colour.
        for point in selected if severity is not Severity.NONE else ():
            x = point["day"].toordinal()
            plot.add_region(f"alert-period {severity}", (x - 0.5, x + 0.5), "")
    expected = [
        (point["day"].toordinal(), count)
        for point in points
        if (count := point["expected_row_count"]) is not None
    ]
    plot.add_lines("baseline step", split_at_gaps(expected, itemgetter(0)), "Expected")
    add_version_changes(plot, drift["version_changes"])
    add_exclusion_regions(plot, exclusions)
    for point in points:
        x, tooltip = point["day"].toordinal(), f"{point['day']}: {point['row_count']:,} rows"
        if (count := point["expected_row_count"]) is not None:
            tooltip += f", about {format_count(round(count))} expected"
        plot.add_region("day", (x - 0.5, x + 0.5), tooltip, day=str(point["day"]))
    return plot


def build_heat_map(drift: DriftSection) -> HeatMap | None:
    """Return a row for the score and each feature, or None for a model without features."""
    if not drift["feature_histories"]:
        return None
    frame = Plot("Drift by feature and day", _build_x_axis(drift), Axis(0, 1))
    frame.legend |= {f"cell level-{level}": label for level, label in enumerate(_PSI_LABELS)}
    add_version_changes(frame, drift["version_changes"])
    histories: list[tuple[str | None, list[PsiPoint]]] = [*drift["feature_histories"].items()]
    if drift["score_history"]:
        histories.insert(0, (None, drift["score_history"]))
    rows = [_build_heat_map_row(drift, frame, *item) for item in histories]
    for row in rows:
        frame.legend |= row.plot.legend
    return HeatMap(frame, rows)


def _build_heat_map_row(
    drift: DriftSection, frame: Plot, feature: str | None, points: Sequence[PsiPoint]
) -> HeatMapRow:
    name, scale = feature or "Score", frame.x_axis.scale_to_percent
    plot, links = Plot(name, frame.x_axis, frame.y_axis), []
    is_large = len(drift["volume"]) * len(drift["feature_histories"]) > _MAX_LINKED_CELLS
    cells: dict[tuple[str, str], list[int]] = defaultdict(list)
    for point in points:
        severity, x = get_point_severity(point), point["day"].toordinal()
        if point["psi"] is None and severity is Severity.NONE:
            continue
        level = bisect_right(_PSI_LEVELS, point["psi"] or 0)
        is_alert = severity is not Severity.NONE
        style = (str(severity), f"{severity.title()} alert") if is_alert else (f"level-{level}", "")
        cells[style].append(x)
        if is_alert or (level and not is_large):
            tooltip = f"{name} on {point['day']}: PSI {format_number(point['psi'])}"
            series_id = drift["series_id"]
            if alert := point["segment_alert"]:
                tooltip, series_id = f"{tooltip}. Alert in {alert['name']}", alert["series_id"]
            left, width = scale(x - 0.5), round(scale(x + 0.5) - scale(x - 0.5), 2)
            links.append(HeatMapLink(left, width, tooltip, series_id, point["day"]))
    for (css_class, label), ordinals in sorted(cells.items()):
        runs = split_at_gaps(ordinals, float) if is_large else ([x] for x in ordinals)
        bars = (_build_bar((run[0] + run[-1]) / 2, 1, len(run) - _CELL_GAP) for run in runs)
        plot.add_lines(f"cell {css_class}", bars, label)
    plot.paths += frame.paths
    on_day = next((point for point in points if point["day"] == drift["day"]), None)
    if not on_day:
        return HeatMapRow(feature, None, Severity.NONE, plot, links)
    return HeatMapRow(feature, on_day["psi"], get_point_severity(on_day), plot, links)


def _build_x_axis(drift: DriftSection) -> Axis:
    return build_day_axis(drift["volume"][0]["day"], drift["volume"][-1]["day"])


def _build_bar(center: float, height: float, width: float) -> list[Point]:
    left, right = center - width / 2, center + width / 2
    return [(left, 0), (left, height), (right, height), (right, 0)]


def _abbreviate_count(count: float) -> str:
    unit, suffix = next((item for item in _COUNT_UNITS if count >= item[0]), (1, ""))
    return f"{count / unit:g}{suffix}"

"""Builds the ROC, precision and calibration plots. The templates call the public functions."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any

from monitor.segments import format_version
from monitor.store.results import Result
from monitor.web.filters import format_count, format_number, format_percent, format_score
from monitor.web.plot import PALETTE_CLASSES, Plot, Point, build_rounded_axis
from monitor.web.views.segment import SegmentView
from monitor.web.views.segment_table import CurvePoint
from monitor.web.views.versions import VersionRow

_FPR_TITLE, _TPR_TITLE = "False positive rate", "True positive rate"
_DEFAULT_LOW_FPR, _MAX_LOW_FPR = 0.1, 0.2


def build_roc_plot(view: SegmentView, result: Result) -> Plot:
    plot = build_empty_roc_plot("ROC curve")
    _add_day_and_baseline_curves(plot, view, "fpr", "tpr")
    _add_threshold_markers(plot, result, "fpr", "tpr")
    return plot


def build_low_fpr_plot(view: SegmentView, result: Result) -> Plot:
    """Return the ROC plot up to the highest FPR target that is at most _MAX_LOW_FPR."""
    targets = {float(key): key for key in result["tpr_at_fpr"] if float(key) <= _MAX_LOW_FPR}
    x_axis = build_rounded_axis(0, max(targets, default=_DEFAULT_LOW_FPR), _FPR_TITLE)
    plot = Plot("At low FPR", x_axis, build_rounded_axis(0, 1, _TPR_TITLE))
    plot.add_diagonal()
    _add_day_and_baseline_curves(plot, view, "fpr", "tpr")
    for fpr, key in targets.items():
        low, high = result["tpr_at_fpr_ci_low"].get(key), result["tpr_at_fpr_ci_high"].get(key)
        if low is not None and high is not None:
            plot.add_lines("error-bar", [[(fpr, low), (fpr, high)]])
        if (tpr := result["tpr_at_fpr"][key]) is not None:
            tooltip = f"TPR {format_number(tpr)} at FPR {key}"
            plot.add_marker("current", (fpr, tpr), tooltip, "Targets")
    return plot


def build_precision_recall_plot(view: SegmentView, result: Result) -> Plot:
    plot = _build_unit_square_plot("Precision and recall", "Recall", "Precision")
    _add_day_and_baseline_curves(plot, view, "tpr", "precision")
    share = result["positive_share"]
    plot.add_lines("reference-line", [[(0, share), (1, share)]], "Share of positives")
    _add_threshold_markers(plot, result, "tpr", "precision")
    return plot


def build_reliability_plot(view: SegmentView) -> Plot:
    """Return the reliability diagram. `view` must have reliability bins."""
    plot = _build_unit_square_plot(
        "Reliability", "Mean predicted probability", "Share of positives"
    )
    bins = view["curves"]["reliability"] or []
    baseline_bins = view["baseline_curves"]["reliability"]
    keys = "mean_score", "positive_share"
    plot.add_diagonal()
    plot.add_lines("baseline", [_extract_points(baseline_bins, *keys)], "Baseline")
    plot.add_lines("connector", [_extract_points(bins, *keys)])
    max_row_count = max(score_bin["rows"] for score_bin in bins)
    for score_bin in bins:
        mean_score, share = score_bin["mean_score"], score_bin["positive_share"]
        tooltip = describe_calibration_bin(score_bin["rows"], mean_score, share)
        radius = 2.5 + 7 * math.sqrt(score_bin["rows"] / max_row_count)
        label = f"{view['day']}, sized by rows"
        plot.add_marker("current", (mean_score, share), tooltip, label, radius)
    return plot


def build_challenger_roc_plot(view: SegmentView) -> Plot:
    plot = _build_multi_roc_plot("Champion and challengers", view["curves"]["challengers"])
    plot.add_lines("current", [_extract_points(view["curves"]["points"], "fpr", "tpr")], "Champion")
    return plot


def build_class_roc_plot(view: SegmentView) -> Plot:
    """Return the one-vs-rest ROC curves of the classes that have points."""
    curves = {str(row["class"]): points for row in view["classes"] if (points := row.get("points"))}
    return _build_multi_roc_plot("Each class against the rest", curves)


def build_version_roc_plot(versions: Sequence[VersionRow]) -> Plot | None:
    """Return each version's mean ROC curve in the colour of its row, or None if none has one."""
    plot = build_empty_roc_plot("ROC curves")
    for color_class, row in zip(cycle(PALETTE_CLASSES), versions):
        points = _extract_points(row["metrics"] and row["metrics"]["points"], "fpr", "tpr")
        plot.add_lines(color_class, [points], format_version(row["model_version"]))
    # The latest version is drawn last.
    plot.paths[1:] = plot.paths[:0:-1]
    return plot if plot.legend else None


def build_empty_roc_plot(title: str) -> Plot:
    """Return ROC axes with the chance diagonal."""
    plot = _build_unit_square_plot(title, _FPR_TITLE, _TPR_TITLE)
    plot.add_diagonal()
    return plot


def describe_calibration_bin(row_count: float, mean_score: float, positive_share: float) -> str:
    return (
        f"{format_count(row_count)} rows: predicted {format_percent(mean_score)}, "
        f"observed {format_percent(positive_share)}"
    )


def _build_unit_square_plot(title: str, x_title: str, y_title: str) -> Plot:
    return Plot(title, build_rounded_axis(0, 1, x_title), build_rounded_axis(0, 1, y_title))


def _build_multi_roc_plot(title: str, curves: Mapping[str, list[CurvePoint]]) -> Plot:
    """Return a ROC plot with a labelled line for each of `curves`."""
    plot = build_empty_roc_plot(title)
    for index, (color_class, name) in enumerate(zip(cycle(PALETTE_CLASSES), curves)):
        # The legend is keyed by CSS class, so the index separates curves that share a colour.
        points = _extract_points(curves[name], "fpr", "tpr")
        plot.add_lines(f"{color_class} curve-{index}", [points], name)
    return plot


def _add_day_and_baseline_curves(plot: Plot, view: SegmentView, x_key: str, y_key: str) -> None:
    for css_class, curves, label in (
        ("baseline", view["baseline_curves"], "Baseline"),
        ("current", view["curves"], str(view["day"])),
    ):
        points = _extract_points(curves["points"], x_key, y_key)
        plot.add_lines(css_class, [_clip_line(points, plot.x_axis.high)], label)


def _add_threshold_markers(plot: Plot, result: Result, x_key: str, y_key: str) -> None:
    """Mark the baseline's and the day's operating points at the configured threshold."""
    for css_class, metrics in (
        ("baseline", result["baseline_at_threshold"]),
        ("current", result["at_threshold"]),
    ):
        for point in _extract_points([metrics] if metrics else [], x_key, y_key):
            threshold = metrics["threshold"]
            label = (
                "Each row's threshold"
                if threshold is None
                else f"Threshold {format_score(threshold)}"
            )
            tpr, fpr = format_number(metrics["tpr"]), format_number(metrics["fpr"])
            tooltip = f"{label}: TPR {tpr}, FPR {fpr}"
            plot.add_marker(css_class, point, tooltip, label if css_class == "current" else "")


def _extract_points(
    rows: Sequence[Mapping[str, Any]] | None, x_key: str, y_key: str
) -> list[Point]:
    """Return the coordinates of the rows in which both are defined."""
    points = ((row[x_key], row[y_key]) for row in rows or ())
    return [(x, y) for x, y in points if x is not None and y is not None]


def _clip_line(points: list[Point], max_x: float) -> list[Point]:
    """Return the line up to `max_x`, with an interpolated last point."""
    for index, ((x0, y0), (x1, y1)) in enumerate(pairwise(points), start=1):
        if x0 <= max_x < x1:
            return [*points[:index], (max_x, y0 + (y1 - y0) * (max_x - x0) / (x1 - x0))]
    return points

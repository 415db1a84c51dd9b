"""Builds the period report's plots. Its template calls the public functions."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from operator import itemgetter

from monitor.detection.periods.summary import SummaryRow
from monitor.stats.curves import RocCurve, unpack_triples
from monitor.web.charts import build_empty_roc_plot, describe_calibration_bin
from monitor.web.filters import format_number
from monitor.web.plot import (
    PALETTE_CLASSES,
    Axis,
    Plot,
    Point,
    build_rounded_axis,
    compute_auc_range,
    split_at_gaps,
)
from monitor.web.views.period_report import ModelSection, ReportedPeriod

_MAX_OVERLAID_PERIODS = 4
_MAX_ROC_PLOTS = 6
_MAX_PERIOD_TICKS = 8
# A calibration bin with a smaller share of the rows is mostly noise.
_MIN_BIN_SHARE = 0.001


def build_roc_plots(section: ModelSection) -> Iterator[Plot]:
    """Yield a plot per class, with the baseline, the reported period and the periods before it."""
    version = section["versions"][0]
    baseline_curves = version["baseline"]["curves"] if version["baseline"] else {}
    class_names: list[str | None] = [*section["settings"].columns.classes]
    for class_name in class_names[:_MAX_ROC_PLOTS] or [None]:
        title = "ROC curves" if class_name is None else f"ROC curves, class {class_name}"
        plot = build_empty_roc_plot(title)
        if curve := baseline_curves.get(class_name):
            plot.add_lines("baseline", [_list_roc_points(curve)], "Baseline")
        for css_class, period in _select_overlaid_periods(section):
            for row in period.overall_rows:
                if row["class"] == class_name and row["curve"]:
                    points = _list_roc_points(RocCurve.from_bytes(row["curve"]))
                    plot.add_lines(css_class, [points], _format_period_label(row))
        if plot.legend:
            yield plot


def build_calibration_plot(section: ModelSection) -> Plot | None:
    """Return two periods' reliability diagram, or None unless the scores are probabilities."""
    row = section["versions"][0]["period"].overall
    if not row["reliability"]:
        return None
    lines = {
        css_class: (_list_calibration_bins(period.overall), _format_period_label(period.overall))
        for css_class, period in _select_overlaid_periods(section)[-2:]
    }
    high = max(max(*point, 0.01) for bins, _ in lines.values() for point, _ in bins)
    titles = "Mean predicted probability", "Observed share of positives"
    x_axis, y_axis = (build_rounded_axis(0, high, title) for title in titles)
    plot = Plot("Calibration", x_axis, y_axis)
    plot.add_diagonal()
    for css_class, (bins, label) in lines.items():
        plot.add_lines(css_class, [[point for point, _ in bins]], label)
    for (predicted, observed), weight in lines["current"][0]:
        tooltip = describe_calibration_bin(weight, predicted, observed)
        plot.add_marker("current", (predicted, observed), tooltip, radius=3)
    return plot


def build_trend_plot(section: ModelSection) -> Plot | None:
    """Return each version's AUC by period, with its interval and baseline."""
    all_rows = [period.overall for period in section["periods"]]
    rows = [row for row in all_rows if row["auc"] is not None]
    if not rows:
        return None
    names = list(dict.fromkeys(row["period"] for row in all_rows))
    step = (len(names) - 1) // _MAX_PERIOD_TICKS + 1
    ticks = [(float(index), names[index]) for index in range(len(names) - 1, -1, -step)]
    keys = "auc", "auc_ci_low", "auc_ci_high", "baseline_auc"
    values = [row[key] for row in rows for key in keys if row[key] is not None]
    y_axis = build_rounded_axis(*compute_auc_range(values), "AUC")
    plot = Plot("AUC by period", Axis(-0.5, len(names) - 0.5, ticks), y_axis)
    points = [(names.index(row["period"]), row) for row in rows]
    steps = (
        [(x - 0.5, row["baseline_auc"]), (x + 0.5, row["baseline_auc"])]
        for x, row in points
        if row["baseline_auc"] is not None
    )
    plot.add_lines("baseline", steps, "Baseline")
    main_version = section["versions"][0]["period"].overall["model_version"]
    palette = cycle(PALETTE_CLASSES)
    for index, version in enumerate(dict.fromkeys(row["model_version"] for row in rows)):
        color_class = "current" if version == main_version else next(palette)
        version_points = [(x, row) for x, row in points if row["model_version"] == version]
        # The legend is keyed by CSS class, so the index separates lines that share a colour.
        _add_trend_line(plot, f"{color_class} line-{index}", version_points, version)
    return plot


def _add_trend_line(
    plot: Plot, css_class: str, points: Sequence[tuple[int, SummaryRow]], version: str | None
) -> None:
    lines = split_at_gaps(((x, row["auc"]) for x, row in points), itemgetter(0))
    label = "AUC with its 95% interval" if version is None else f"Version {version}"
    plot.add_lines(css_class, lines, label)
    bars = (
        [(x, row["auc_ci_low"]), (x, row["auc_ci_high"])]
        for x, row in points
        if row["auc_ci_low"] is not None
    )
    plot.add_lines(f"error-bar {css_class}", bars)
    for x, row in points:
        point, tooltip = (x, row["auc"]), f"{row['period']}: AUC {format_number(row['auc'])}"
        if row["labels_incomplete"] or row["partial"]:
            plot.add_marker("waiting", point, tooltip, "Partial period or incomplete labels")
        else:
            plot.add_marker(css_class, point, tooltip)


def _select_overlaid_periods(section: ModelSection) -> list[tuple[str, ReportedPeriod]]:
    """Return the reported period and the latest others up to it, each with its CSS class."""
    main = section["versions"][0]["period"]
    others = [
        period
        for period in section["periods"]
        if period is not main and period.overall["period"] <= main.overall["period"]
    ]
    latest = others[-_MAX_OVERLAID_PERIODS:]
    return [*zip(PALETTE_CLASSES, latest, strict=False), ("current", main)]


def _format_period_label(row: SummaryRow) -> str:
    return str(row["period"]) + ("" if row["model_version"] is None else f" {row['model_version']}")


def _list_roc_points(curve: RocCurve) -> list[Point]:
    return list(zip(curve.fpr.tolist(), curve.tpr.tolist(), strict=True))


def _list_calibration_bins(row: SummaryRow) -> list[tuple[Point, float]]:
    """Return each bin's mean score and share of positives, with its weight."""
    bins = unpack_triples(row["reliability"] or b"")
    return [
        ((score_sum / weight, positives / weight), weight)
        for weight, score_sum, positives in bins.tolist()
        if weight > _MIN_BIN_SHARE * bins[:, 0].sum()
    ]

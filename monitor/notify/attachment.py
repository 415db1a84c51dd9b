"""Plots an alert's ROC curve against its baseline, as an attachment to a message."""

from datetime import date
from io import BytesIO

import structlog

from monitor.detection.types import Alert
from monitor.stats.curves import RocCurve
from monitor.store.alerts import get_alert
from monitor.store.curves import get_baseline_curves, get_day_curves
from monitor.store.database import Store

log = structlog.get_logger()

_MAX_TITLE_LENGTH = 70
# Each panel's title and the upper limit of its FPR axis.
_PANELS = (("ROC curve", 1.0), ("At low FPR", 0.1))


def render_roc_attachment(store: Store, alert_id: str) -> bytes | None:
    """Return a PNG, or None on any failure, so that the message is sent without it."""
    try:
        with store.read() as connection:
            alert = get_alert(connection, alert_id)
            assert alert
            model, series_id = alert.model_key, alert.series_id
            day = date.fromisoformat(alert.details.day)
            day_curve = get_day_curves(connection, model, day, series_id).champion
            baseline = get_baseline_curves(connection, model, alert.baseline_version, series_id)
        return _plot_roc_curves(alert, day_curve, baseline.champion) if day_curve else None
    except Exception as error:
        log.warning("picture_failed", episode=alert_id, error=type(error).__name__)
        return None


def _plot_roc_curves(alert: Alert, day_curve: RocCurve, baseline: RocCurve | None) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), dpi=120)
    figure.subplots_adjust(left=0.08, right=0.97, bottom=0.12, top=0.84, wspace=0.2)
    panel_axes = figure.subplots(1, len(_PANELS))
    for axes, (title, max_fpr) in zip(panel_axes, _PANELS, strict=True):
        axes.plot([0, 1], [0, 1], color="0.85", linewidth=1)
        if baseline:
            axes.plot(baseline.fpr, baseline.tpr, color="0.35", linestyle="--", label="baseline")
        axes.plot(
            day_curve.fpr, day_curve.tpr, color="#c0392b", linewidth=2, label=alert.details.day
        )
        axes.set(xlim=(0, max_fpr), ylim=(0, 1.01), xlabel="False positive rate")
        axes.set_title(title, fontsize=10)
        axes.grid(color="0.93")
    panel_axes[0].set_ylabel("True positive rate")
    panel_axes[0].legend(loc="lower right", frameon=False)
    figure.suptitle(_sanitize_title(f"{alert.model}: {alert.name}"), parse_math=False)
    png = BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _sanitize_title(title: str) -> str:
    """Return `title` truncated, with "?" for each character that the font lacks.

    Matplotlib would draw such a character as a box, and log a warning.
    """
    from matplotlib.font_manager import findfont, get_font

    code_points = get_font(findfont("DejaVu Sans")).get_charmap()
    title = "".join(character if ord(character) in code_points else "?" for character in title)
    return title if len(title) <= _MAX_TITLE_LENGTH else f"{title[:_MAX_TITLE_LENGTH]}..."

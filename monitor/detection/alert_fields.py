"""An alert's published fields, as `alerts`, `backtest` and the library report them."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from monitor.detection.types import Alert

_DETAIL_FIELDS = ("day", "auc", "baseline_auc", "p_value", "p_adjusted", "reason")


def _list_comments(alert: Alert) -> list[dict[str, str]]:
    return [
        {
            "created_at": comment.created_at.isoformat("T", "seconds"),
            "action": comment.action,
            "text": comment.text,
        }
        for comment in alert.comments
    ]


# New fields go last, because scripts may read CSV columns by index.
ALERT_FIELDS: dict[str, Callable[[Alert], Any]] = {
    "id": attrgetter("id"),
    "model": attrgetter("model"),
    "segment": lambda alert: dict(alert.segment),
    "class": attrgetter("class_name"),
    "kind": lambda alert: str(alert.kind),
    "severity": lambda alert: str(alert.severity),
    "opened": attrgetter("opened"),
    "closed": attrgetter("closed"),
    "ending": lambda alert: alert.close_reason and str(alert.close_reason),
    **{name: attrgetter(f"details.{name}") for name in _DETAIL_FIELDS},
    "notes": attrgetter("notes"),
    "feature": attrgetter("feature"),
    "incident": attrgetter("incident"),
    "critical_since": attrgetter("critical_since"),
    "acknowledged": lambda alert: (
        alert.acknowledged and alert.acknowledged.isoformat("T", "seconds")
    ),
    "comments": _list_comments,
    "model_version": attrgetter("model_version"),
    "early_labels": attrgetter("details.early_labels"),
}


def build_alert_row(alert: Alert) -> dict[str, Any]:
    return {name: get_value(alert) for name, get_value in ALERT_FIELDS.items()}

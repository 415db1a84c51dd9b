"""A message as the outbox stores it: the webhook payload, and an outline of the text."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from monitor.detection.types import Alert
from monitor.store.notification_log import LogEntry
from monitor.store.serializers import FORMAT_VERSION, check_format_version, serialize_comments

Json = dict[str, Any]

# The action of a pager event that resolves its incident. The other actions are severities.
RESOLVE = "resolve"

_MIN_WORD_COUNT = 3


@dataclass(frozen=True)
class MessageOutline:
    """A message's text in parts, so that it can be truncated to each service's length limit."""

    title: str
    # Most important first, each with the number of alerts that it describes.
    paragraphs: list[tuple[str, int]]
    # Includes the alerts that no paragraph describes.
    alert_count: int
    link: str
    # The severities of the model's open alerts, as the channel knows them after this message.
    open_severities: list[str]
    # The alert whose ROC curve is attached.
    attachment_alert_id: str | None = None
    # Whether it reports an incident whose alerts have recovered.
    has_recovery: bool = False
    # A pager's requests, each an incident id and an action.
    pager_events: list[tuple[str, str]] = field(default_factory=list)

    def render_body(self, max_length: int, measure_length: Callable[[str], int] = len) -> str:
        """Return the paragraphs that fit `max_length`, and a footer that counts omitted alerts."""
        texts = [text for text, _ in self.paragraphs]
        for paragraph_count in range(len(texts), 0, -1):
            body = "\n\n".join([*texts[:paragraph_count], self._format_footer(paragraph_count)])
            if measure_length(body) <= max_length:
                return body
        # No whole paragraph fits. Truncate the first, and drop the footer only as a last resort.
        words = texts[0].split(" ")
        for footer in (f"\n{self._format_footer(1)}", ""):
            for word_count in range(len(words), _MIN_WORD_COUNT, -1):
                body = f"{' '.join(words[:word_count])} ...{footer}"
                if measure_length(body) <= max_length:
                    return body
        return " ".join(words[:_MIN_WORD_COUNT])

    def _format_footer(self, paragraph_count: int) -> str:
        described_count = sum(count for _, count in self.paragraphs[:paragraph_count])
        if omitted_count := self.alert_count - described_count:
            return f"And {omitted_count:,} more: {self.link}"
        return f"All alerts: {self.link}"


@dataclass(frozen=True)
class Message:
    payload: Json
    outline: MessageOutline


def build_alert_payload(
    alert: Alert, link_base: str, entry: LogEntry | None = None, worsened: bool = False
) -> Json:
    """Return an element of the webhook payload's `alerts`. Non-finite metrics become null.

    `entry` is what the channel knew of the alert before this message.
    """
    warning = entry if entry and entry.severity.rank < alert.severity.rank else None
    details = alert.details
    metrics = {
        "auc": details.auc,
        "baseline_auc": details.baseline_auc,
        "p_value": details.p_value,
        "p_adjusted": details.p_adjusted,
    }
    return {
        "id": alert.id,
        "state": "resolved" if alert.closed else "firing",
        "kind": str(alert.kind),
        "severity": alert.severity.value,
        "previous_severity": warning and warning.severity.value,
        "incident": alert.incident,
        "previous_incident": warning and warning.incident,
        "worsened": worsened,
        "worsening_count": alert.worsening_count,
        "segment": dict(alert.segment),
        "class": alert.class_name,
        "day": details.day,
        "opened": alert.opened.isoformat(),
        "critical_since": alert.critical_since and alert.critical_since.isoformat(),
        "acknowledged": alert.acknowledged and alert.acknowledged.isoformat(),
        "comments": serialize_comments(alert.comments),
        "closed": alert.closed and alert.closed.isoformat(),
        "ending": alert.close_reason and alert.close_reason.value,
        **{
            name: value if value is not None and math.isfinite(value) else None
            for name, value in metrics.items()
        },
        "reason": details.reason,
        "notes": alert.notes,
        "model_version": alert.model_version,
        "feature": alert.feature,
        "early_labels": details.early_labels,
        "url": build_alert_url(alert, link_base),
    }


def build_alert_url(alert: Alert, link_base: str) -> str:
    return f"{link_base}/segment/{alert.series_id}?day={alert.details.day}"


def serialize_outline(outline: MessageOutline) -> Json:
    """Return the stored form of `outline`. Changing a key requires a migration."""
    return {
        "version": FORMAT_VERSION,
        "title": outline.title,
        "paragraphs": outline.paragraphs,
        "alert_count": outline.alert_count,
        "link": outline.link,
        "open_severities": outline.open_severities,
        "attachment_alert_id": outline.attachment_alert_id,
        "has_recovery": outline.has_recovery,
        "pager_events": outline.pager_events,
    }


def deserialize_outline(data: Json) -> MessageOutline:
    check_format_version(data.get("version"), "a message")
    return MessageOutline(
        title=data["title"],
        paragraphs=data["paragraphs"],
        alert_count=data["alert_count"],
        link=data["link"],
        open_severities=data["open_severities"],
        attachment_alert_id=data["attachment_alert_id"],
        has_recovery=data["has_recovery"],
        pager_events=data["pager_events"],
    )

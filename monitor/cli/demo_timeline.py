"""Lays out the demo's injected faults and its open alerts as one timeline per model."""

import textwrap
from collections.abc import Iterator
from datetime import date

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind
from monitor.notify.grouping import AlertGroup, group_alerts
from monitor.notify.message import build_alert_url
from monitor.onboarding.demo_data import CANARY_DAY_INDEX, FAULT_DAY_INDEX
from monitor.segments import escape_control_characters

_LINE_WIDTH = 100
_INDENT = " " * len("  2026-01-31  ")

Event = tuple[date, str]


def format_timeline(
    model: Model, alerts: list[Alert], first_day: date, link_base: str
) -> Iterator[str]:
    """Yield the lines for `model`. An alert is dated by the run that follows its day."""
    heading, events = _list_injected_faults(model, first_day)
    groups = group_alerts(alerts)
    events += [_describe_alert(alert) for group in groups for alert in _select_alerts(group)]
    yield escape_control_characters(heading)
    for day, text in sorted(events, key=lambda event: event[0]):
        yield from textwrap.wrap(
            escape_control_characters(text),
            _LINE_WIDTH,
            initial_indent=f"  {day}  ",
            subsequent_indent=_INDENT,
            break_on_hyphens=False,
        )
    yield from (f"  {build_alert_url(group.primary, link_base)}" for group in groups)


def _list_injected_faults(model: Model, first_day: date) -> tuple[str, list[Event]]:
    """Return the model's heading, and what its synthetic log contains."""
    if model.source.table == "payments":
        fault_day = first_day + DAY * FAULT_DAY_INDEX
        return f"{model.name}, whose chargebacks take up to {model.labels.delay.days} days", [
            (fault_day, "A feature pipeline breaks in Brazil."),
            (fault_day + DAY + model.labels.delay, "The first bad day's labels will be complete."),
        ]
    if model.source.table == "messages":
        canary_day = first_day + DAY * CANARY_DAY_INDEX
        return f"{model.name}, which is retrained often", [
            (canary_day, "The canary v3 starts on 10% of the traffic.")
        ]
    return model.name, []


def _select_alerts(group: AlertGroup) -> list[Alert]:
    """Return an incident's first feature alert and first drop, or else its primary alert."""
    alerts = [group.primary, *group.others]
    selected = [
        next((alert for alert in alerts if alert.kind in kinds), None)
        for kinds in ((AlertKind.FEATURE_DRIFT,), PERFORMANCE_KINDS)
    ]
    return list(filter(None, selected)) or [group.primary]


def _describe_alert(alert: Alert) -> Event:
    subject = alert.kind_description
    if alert.segment and alert.name not in alert.details.reason:
        subject += f" in {alert.name}"
    if alert.model_version:
        subject += f" of version {alert.model_version}"
    first_day, reason = alert.critical_since or alert.opened, alert.details.reason
    # An alert stores only its latest reason, which for a drop can describe later days.
    if alert.kind in PERFORMANCE_KINDS and alert.details.day > first_day.isoformat():
        reason = f"Latest test: {reason}"
    return first_day + DAY, f"{alert.severity.upper()}: {subject}. {reason}"

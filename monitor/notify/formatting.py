"""Lays out a message: its title, and a paragraph per incident with one size and one p-value."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from monitor.detection.formatting import format_truncated_list
from monitor.detection.types import DRIFT_KINDS, PERFORMANCE_KINDS, Alert, CloseReason, Severity
from monitor.notify.escaping import escape_markup
from monitor.notify.grouping import AlertGroup, group_alerts
from monitor.notify.message import MessageOutline, build_alert_url
from monitor.notify.routing import AlertChanges
from monitor.segments import format_version

_MAX_PARAGRAPHS = 60
_MAX_LIST_ITEMS = 5
_MAX_DRIFT_REASONS = 3
_MAX_LISTED_MODELS = 50
_MAX_NAME_LENGTH = 160
_MAX_TITLE_NAME_LENGTH = 50

_CLOSE_REASON_LABELS = {
    CloseReason.RECOVERED: "recovered",
    CloseReason.RETIRED: "retired",
    CloseReason.EXPIRED: "expired",
    CloseReason.CLOSED: "closed by hand",
    CloseReason.WITHDRAWN: "withdrawn",
}
_CLOSE_REASON_CAVEATS = {
    CloseReason.RETIRED: " An edit, an exclusion or missing rows ended it. It may be no better.",
    CloseReason.EXPIRED: " It stopped firing, but nothing shows that it is any better.",
    CloseReason.WITHDRAWN: " It was based on early labels, and later labels did not confirm it.",
}
# The last sentence of a root cause note gives further sizes of the drop, which the page shows.
_DECOMPOSITION_SENTENCE = re.compile(r"(^|(?<=\.) )By [^%]*, AUC changed by [+-].*")


def build_outline(
    changes: AlertChanges, link_base: str, closed_drift: Sequence[Alert] = ()
) -> MessageOutline:
    """Return the text of the message about `changes`, which may cover several models.

    `closed_drift` are the closed drift alerts of the incidents of its firing drops.
    """
    firing = group_alerts(changes.firing, changes.worsened_ids)
    resolved, missed = group_alerts(changes.resolved), group_alerts(changes.opened_and_closed)
    open_alerts = [*changes.firing, *changes.unchanged]
    open_incident_ids = {alert.incident for alert in open_alerts}
    model_counts = Counter(group.primary.model for group in (*firing, *missed, *resolved))
    is_one_model = len(model_counts) <= 1

    def format_paragraph(group: AlertGroup, label: str, lines: Iterable[str]) -> tuple[str, int]:
        primary = group.primary
        model = "" if is_one_model else f"{escape_markup(primary.model, _MAX_NAME_LENGTH)}: "
        is_partly_closed = primary.closed and primary.incident in open_incident_ids
        footer = [
            *_format_other_alerts(group),
            f"Incident {primary.incident}{' is still open' if is_partly_closed else ''}.",
            build_alert_url(primary, link_base),
        ]
        return f"{label}: {model}" + "\n".join([*lines, *footer]), len(group.alerts)

    paragraphs = [] if is_one_model else [(_format_model_counts(model_counts), 0)]
    for group in firing[:_MAX_PARAGRAPHS]:
        has_worsened = group.primary.id in changes.worsened_ids
        label = group.primary.severity.upper() + (", MUCH WORSE" if has_worsened else "")
        lines = [*_format_firing_lines(group), *_format_closed_drift(group, closed_drift)]
        paragraphs.append(format_paragraph(group, label, lines))
    for group in resolved[:_MAX_PARAGRAPHS]:
        paragraphs.append(format_paragraph(group, *_format_resolution(group)))
    for group in missed[:_MAX_PARAGRAPHS]:
        paragraphs.append(format_paragraph(group, "OPENED AND CLOSED", _format_missed_lines(group)))

    still_open_count = len(open_incident_ids) - len(firing)
    counts = _format_incident_counts(firing, resolved, len(missed), still_open_count)
    return MessageOutline(
        title=_format_title(list(model_counts), firing, counts, changes),
        paragraphs=paragraphs[:_MAX_PARAGRAPHS],
        alert_count=len(changes.alerts),
        link=f"{link_base}/",
        open_severities=sorted({alert.severity.value for alert in open_alerts}),
        attachment_alert_id=next(
            (group.primary.id for group in firing if group.primary.kind in PERFORMANCE_KINDS), None
        ),
        has_recovery=any(_get_close_label(group.primary) == "recovered" for group in resolved),
    )


def build_merge_outline(model: str, incident_id: str, link_base: str) -> MessageOutline:
    """Return the text that resolves a pager's incident whose warning has joined another."""
    title = f"{escape_markup(model, _MAX_TITLE_NAME_LENGTH)}: incident {incident_id} merged"
    text = f"MERGED: The warning of incident {incident_id} now belongs to another open incident."
    return MessageOutline(title, [(text, 0)], 0, f"{link_base}/", open_severities=[])


def _format_title(
    models: Sequence[str], firing: Sequence[AlertGroup], counts: str, changes: AlertChanges
) -> str:
    """Return the title, which is all that an email subject or a push notification shows."""
    if len(models) != 1:
        return f"Warning digest for {len(models):,} models: {counts}"
    model = escape_markup(models[0], _MAX_TITLE_NAME_LENGTH)
    if not firing:
        return f"{model}: {counts}"
    alert = firing[0].primary
    worsening = " got much worse" if alert.id in changes.worsened_ids else ""
    return f"{model}: {_describe_alert(alert, _MAX_TITLE_NAME_LENGTH)}{worsening} ({counts})"


def _format_incident_counts(
    firing: Sequence[AlertGroup],
    resolved: Sequence[AlertGroup],
    missed_count: int,
    still_open_count: int,
) -> str:
    """Return a text such as "3 critical, 1 recovered"."""
    severity_counts = Counter(group.primary.severity for group in firing)
    warning_count = severity_counts[Severity.WARNING]
    counts = {
        "critical": severity_counts[Severity.CRITICAL],
        "warning" if warning_count == 1 else "warnings": warning_count,
        **Counter(_get_close_label(group.primary) for group in resolved),
        "opened and closed": missed_count,
        "still open": still_open_count,
    }
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _format_model_counts(counts: Counter[str]) -> str:
    items = [
        f"{escape_markup(model, _MAX_TITLE_NAME_LENGTH)} ({count:,})"
        for model, count in counts.most_common()
    ]
    return f"Incidents by model: {format_truncated_list(items, _MAX_LISTED_MODELS)}."


def _format_firing_lines(group: AlertGroup) -> Iterator[str]:
    primary = group.primary
    period = f"since {primary.opened}"
    if _has_escalated(primary):
        period = f"since {primary.critical_since} (a warning since {primary.opened})"
    yield f"{_describe_alert(primary)}, {period}."
    yield escape_markup(primary.details.reason)
    if any(primary.series_id in alert.details.causes for alert in group.others):
        yield "This segment accounts for a large share of the overall drop."
    notes = (_DECOMPOSITION_SENTENCE.sub("", note) for note in primary.notes)
    yield from map(escape_markup, filter(None, notes))
    # Beside a drift alert, one drop gives the size. Beside either, other drift may be the cause.
    drops = [alert for alert in group.others if alert.kind in PERFORMANCE_KINDS]
    drifts = _select_likeliest_causes(alert for alert in group.others if alert.kind in DRIFT_KINDS)
    for other in (*drops[: primary.kind in DRIFT_KINDS], *drifts):
        yield f"With it, {_describe_alert(other)}: {escape_markup(other.details.reason)}"
    if drops and not (primary.kind in PERFORMANCE_KINDS and primary.finding):
        findings = (alert.finding for alert in drops if alert.finding)
        yield from map(escape_markup, next(findings, {}).get("notes", ()))


def _format_closed_drift(group: AlertGroup, closed_drift: Sequence[Alert]) -> Iterator[str]:
    """Yield the drift that has closed by the time that late labels show the group's drop."""
    drifts = [alert for alert in closed_drift if alert.incident == group.primary.incident]
    for alert in _select_likeliest_causes(drifts):
        yield (
            f"Earlier in this incident, {_describe_closed_alert(alert)} "
            f"({_get_close_label(alert)}): {escape_markup(alert.details.reason)}"
        )


def _select_likeliest_causes(drifts: Iterable[Alert]) -> list[Alert]:
    ordered = sorted(drifts, key=lambda alert: (alert.feature is None, alert.cause_rank))
    return ordered[:_MAX_DRIFT_REASONS]


def _format_resolution(group: AlertGroup) -> tuple[str, list[str]]:
    """Return the label and the lines of an incident's closed alerts."""
    primary = group.primary
    caveat = _CLOSE_REASON_CAVEATS.get(primary.close_reason or CloseReason.RECOVERED, "")
    if primary.close_reason is CloseReason.RETIRED and primary.model_version is not None:
        caveat = " The version has stopped serving, or its baseline, days or settings have changed."
    notes = [comment.text for comment in primary.comments if comment.action == "close"]
    lines = [f"{_describe_closed_alert(primary)}.{caveat}"]
    lines += [f"Note: {escape_markup(note)}" for note in notes if note]
    return _get_close_label(primary).upper(), lines


def _format_missed_lines(group: AlertGroup) -> Iterator[str]:
    yield f"{_describe_closed_alert(group.primary)} ({_get_close_label(group.primary)})."
    yield escape_markup(group.primary.details.reason)


def _format_other_alerts(group: AlertGroup) -> Iterator[str]:
    """Yield the lines that name the group's other kinds and segments, without numbers."""
    primary = group.primary
    kinds = dict.fromkeys(
        alert.kind_description for alert in group.others if alert.kind != primary.kind
    )
    names = dict.fromkeys(alert.name for alert in group.others if alert.name != primary.name)
    if kinds:
        yield f"Other signals: {format_truncated_list(list(kinds), _MAX_LIST_ITEMS)}."
    if names:
        escaped_names = [escape_markup(name, _MAX_NAME_LENGTH) for name in names]
        yield f"Also affected: {format_truncated_list(escaped_names, _MAX_LIST_ITEMS)}."


def _describe_alert(alert: Alert, max_name_length: int = _MAX_NAME_LENGTH) -> str:
    """Return a text such as "AUC drop in country=DE", "AUC drop overall" or "no data"."""
    name = escape_markup(alert.name, max_name_length)
    text = alert.kind_description
    if alert.feature:
        text += f" of {escape_markup(alert.feature, max_name_length)}"
    if alert.segment:
        text += f" in {name}"
    elif alert.kind in PERFORMANCE_KINDS:
        text += f" {name}"
    if alert.model_version is not None:
        text += f", version {escape_markup(format_version(alert.model_version), max_name_length)}"
    return text


def _describe_closed_alert(alert: Alert) -> str:
    period = f"{alert.severity} from {alert.opened}"
    if _has_escalated(alert):
        period = f"warning from {alert.opened}, critical from {alert.critical_since}"
    return f"{_describe_alert(alert)}, {period} to {alert.closed}"


def _has_escalated(alert: Alert) -> bool:
    is_critical = alert.severity is Severity.CRITICAL
    return is_critical and (alert.critical_since or alert.opened) > alert.opened


def _get_close_label(alert: Alert) -> str:
    assert alert.close_reason
    return _CLOSE_REASON_LABELS[alert.close_reason]

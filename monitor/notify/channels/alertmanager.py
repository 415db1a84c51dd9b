"""Posts alerts to Alertmanager's v2 API, which identifies an alert by its set of labels."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from monitor.config.settings import Channel
from monitor.notify.channels.base import DeliveryContext, Notifier
from monitor.notify.channels.transport import encode_json, post_json
from monitor.notify.escaping import escape_markup
from monitor.notify.message import Json, Message
from monitor.segments import format_dimension_label, format_segment_label, format_series_name

_API_PATH = "/api/v2/alerts"
_ANNOTATION_FIELDS = (
    *("day", "opened", "critical_since", "ending", "incident", "acknowledged"),
    *("auc", "baseline_auc", "p_value", "p_adjusted"),
)
# The ids of incidents from before schema 0004. Their alerts already fire without an `incident`
# label, and adding it would make them new alerts, which page again.
_MIGRATED_INCIDENT_SUFFIXES = ("-warning", "-critical")


class AlertmanagerNotifier(Notifier):
    tracks_state = True
    needs_refresh = True

    def __init__(self, channel: Channel, url: str) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix(_API_PATH) + _API_PATH
        self._url, self._timeout = parts._replace(path=path).geturl(), channel.timeout

    def send_message(self, message: Message, context: DeliveryContext) -> None:
        model = message.payload["model"]
        self.refresh_alerts([(model, alert) for alert in message.payload["alerts"]], context)

    def refresh_alerts(self, alerts: Sequence[tuple[str, Json]], context: DeliveryContext) -> None:
        api_alerts = [
            api_alert
            for model, alert in alerts
            for api_alert in _build_api_alerts(model, alert, context)
        ]
        post_json(self._url, encode_json(api_alerts), {}, self._timeout, context.now)


def _build_api_alerts(model: str, alert: Json, context: DeliveryContext) -> Iterator[Json]:
    """Yield `alert` in the API's format, and the end of any label set that it replaces."""
    now = context.now
    # The payload of a message that an earlier release enqueued lacks these fields.
    incident, worsening_count = alert.get("incident"), alert.get("worsening_count", 0)
    end_time = now + context.alert_ttl if alert["state"] == "firing" else now
    end_times = {(alert["severity"], incident, worsening_count): end_time}
    if alert["previous_severity"]:
        end_times[alert["previous_severity"], alert.get("previous_incident"), 0] = now
    elif alert.get("worsened"):
        end_times |= {(alert["severity"], incident, count): now for count in range(worsening_count)}
    labels = {
        **context.tags_by_model.get(model, {}),
        "alertname": "Rocwatch" + alert["kind"].title().replace("_", ""),
        "model": model,
        "kind": alert["kind"],
        "dimension": format_dimension_label(alert["segment"]),
        "segment": format_segment_label(alert["segment"]),
        "class": alert["class"] or "",
        # Keeps the resolution of an alert from resolving the next alert of the same segment.
        "episode": alert["id"],
        **{name: alert[name] for name in ("model_version", "feature") if alert.get(name)},
    }
    annotations = {
        "summary": escape_markup(
            f"{model}: {format_series_name(alert['segment'], alert['class'])}"
        ),
        "description": "\n".join(map(escape_markup, [alert["reason"], *alert["notes"]])),
        **{name: str(alert[name]) for name in _ANNOTATION_FIELDS if alert.get(name) is not None},
    }
    if comments := [escape_markup(comment["text"]) for comment in alert.get("comments", ())]:
        annotations["comments"] = "\n".join(comments)
    if worsening_count:
        annotations["worsened"] = "true"
    for state, end_time in end_times.items():
        yield {
            "labels": labels | _build_state_labels(*state),
            "annotations": annotations,
            # Alertmanager keeps the earliest start time that it has received.
            "startsAt": now.isoformat(),
            "endsAt": end_time.isoformat(),
            "generatorURL": alert["url"],
        }


def _build_state_labels(severity: str, incident: str | None, worsening_count: int) -> Json:
    """Return the labels whose change makes Alertmanager notify its receivers again."""
    labels = {"severity": severity}
    if incident and not incident.endswith(_MIGRATED_INCIDENT_SUFFIXES):
        labels["incident"] = incident
    if worsening_count:
        labels["worsening"] = str(worsening_count)
    return labels

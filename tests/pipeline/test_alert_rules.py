"""A new alert rule needs one class and one entry in RULES."""

from monitor.detection import engine
from monitor.detection.rules.base import AlertRule
from monitor.detection.types import AlertDetails, CloseReason, Severity
from tests.support.receiver import Receiver


class LowVolumeRule(AlertRule):
    def __init__(self, baseline):
        self._series_id = baseline.overall_id

    def evaluate_day(self, context):
        day, tracker = context.day, context.tracker
        key = self._series_id, "low_volume"
        row_count = day.row_counts[day.find_row(self._series_id)]
        if row_count < 300:
            details = AlertDetails(str(day.day), f"The day has only {row_count} rows.")
            tracker.fire_alert(key, Severity.CRITICAL, day.day, details)
        else:
            tracker.close_alert(key, day.day, CloseReason.RECOVERED)


def test_a_new_rule_reaches_the_alerts_command_and_a_webhook(project, monkeypatch):
    project.disable_drift()
    monkeypatch.setattr(engine, "RULES", [*engine.RULES, LowVolumeRule])
    project.append_baseline()
    project.append_days([0, 1], rows=200)
    project.append_days([2])
    with Receiver() as receiver:
        project.update_settings({"notify": [{"name": "hook", "webhook": receiver.url}]})
        for day in range(3):
            project.run_after_day(day)
            project.deliver_messages(day)
    (alert,) = project.run_cli("alerts", "--all", "--format", "json").json
    assert (alert["kind"], alert["reason"]) == ("low_volume", "The day has only 200 rows.")
    assert project.get_alert_history("low_volume") == [("critical", 0, 2, "recovered")]
    assert [
        (entry["id"], entry["kind"], entry["state"])
        for payload in receiver.payloads
        for entry in payload["alerts"]
    ] == [(alert["id"], "low_volume", "firing"), (alert["id"], "low_volume", "resolved")]
    text = receiver.payloads[0]["text"]
    assert "low volume" in text and alert["reason"] in text

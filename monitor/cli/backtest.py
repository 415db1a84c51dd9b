"""The `backtest` command."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from monitor.cli.alerts import ALERT_COLUMNS
from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FirstDayOption,
    FormatOption,
    LastDayOption,
    ModelOption,
    OutputFormat,
    check_day_order,
)
from monitor.cli.output import Row, print_rows, select_fields
from monitor.cli.process_tuning import tune_short_lived_process
from monitor.detection.alert_fields import ALERT_FIELDS, build_alert_row

if TYPE_CHECKING:
    from monitor.notify.enqueue import EnqueuedMessage
    from monitor.pipeline.backtest import SimulatedRun

# By the name of the backtest's channel. The others are webhooks, named by their `min_severity`.
_ROW_TYPES = {"chat": "chat_message", "pager": "page"}
_ALERT_COLUMNS = {heading: getter for heading, getter in ALERT_COLUMNS.items() if heading != "id"}
_MESSAGE_COLUMNS = {
    **select_fields("type", "model", "day", "sent_on", "severity"),
    "message": lambda row: row["text"].partition("\n")[0],
}


def backtest_models(
    config: ConfigOption = DEFAULT_CONFIG,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List the alerts and messages that a range of days would have produced.

    The range defaults to every day since the baseline. With columns.label_time, each label
    counts from its own time on. Nothing is stored or sent.
    """
    check_day_order(first_day, last_day)
    tune_short_lived_process()
    from monitor.cli.context import configure_logging, load_command_settings, show_progress_bar
    from monitor.pipeline.backtest import replay_notifications, run_backtest

    settings = load_command_settings(config)
    configure_logging(logging.WARNING)
    alert_rows: list[Row] = []
    runs: list[SimulatedRun] = []
    for model in settings.select_models(model_name):
        with show_progress_bar(model.name) as report_progress:
            result = run_backtest(settings, model, first_day, last_day, report_progress)
        # "episode" is the published spelling of an alert in JSON and CSV.
        alert_rows += [
            {"type": "episode", **build_alert_row(alert), "text": None, "sent_on": None}
            for alert in result.alerts
        ]
        runs += result.runs
    message_rows = _build_message_rows(replay_notifications(settings, runs))
    if output_format is OutputFormat.TABLE and alert_rows:
        _print_tables(alert_rows, message_rows)
        return
    # CSV needs the same fields in every row.
    alert_fields = ("type", *ALERT_FIELDS, "text", "sent_on")
    empty_row = dict.fromkeys(chain(alert_fields, *message_rows))
    rows = [{**empty_row, **row} for row in (*alert_rows, *message_rows)]
    print_rows(rows, output_format, {}, "No alert would have been raised.", empty_row)


def _build_message_rows(messages: Iterable[tuple[SimulatedRun, EnqueuedMessage]]) -> list[Row]:
    """Return the rows of the webhooks by model, and then those of chat and the pager by time."""
    webhook_rows: dict[str, list[Row]] = defaultdict(list)
    # By message id, except that a page replaces the resolution that only serves to reopen it.
    other_rows: dict[object, Row] = {}
    for run, message in messages:
        row: Row = {
            "type": _ROW_TYPES.get(message.channel, "message"),
            "model": message.payload["model"],
            "day": run.day,
            "severity": message.severity if message.channel in _ROW_TYPES else message.channel,
            "text": message.payload["text"],
            "sent_on": run.started_at.date(),
            **{name: _get_shared_value(message, name) for name in ("model_version", "feature")},
        }
        if row["type"] == "message":
            webhook_rows[run.model].append(row)
        elif row["type"] == "chat_message":
            other_rows[message.payload["id"]] = row
        for incident_id, action in message.outline.pager_events:
            event = {
                "incident": incident_id,
                "action": action if action == "resolve" else "trigger",
            }
            other_rows[incident_id, run.started_at] = {**row, **event}
    return [*chain.from_iterable(webhook_rows.values()), *other_rows.values()]


def _get_shared_value(message: EnqueuedMessage, name: str) -> object:
    """Return the field `name` of the message's alerts, or None if they differ in it."""
    values = {alert[name] for alert in message.payload["alerts"]}
    return values.pop() if len(values) == 1 else None


def _print_tables(alert_rows: list[Row], message_rows: list[Row]) -> None:
    """Print the alerts, the messages, and their totals for each `min_severity`."""
    alerts = Counter(row["severity"] for row in alert_rows)
    messages = Counter(row["severity"] for row in message_rows if row["type"] == "message")
    totals = [
        {"min_severity": severity, "alerts": alert_count, "messages": messages[severity]}
        for severity, alert_count in (("warning", alerts.total()), ("critical", alerts["critical"]))
    ]
    table = OutputFormat.TABLE
    print_rows(alert_rows, table, _ALERT_COLUMNS)
    print()
    print_rows(message_rows, table, _MESSAGE_COLUMNS, "No message would have been sent.")
    print()
    print_rows(totals, table, select_fields(*totals[0]))
    chat_count = sum(row["type"] == "chat_message" for row in message_rows)
    page_count = sum(row.get("action") == "trigger" for row in message_rows)
    print(f"\nChat messages: {chat_count:,}. Pages: {page_count:,}.")

"""The `alerts` commands."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FormatOption,
    ModelOption,
    OutputFormat,
    SubcommandConfigOption,
    check_free_text,
    forward_options_to_subcommand,
)
from monitor.cli.output import (
    TableColumns,
    format_row_segment,
    print_rows,
    select_fields,
    select_optional_fields,
)
from monitor.detection.alert_fields import ALERT_FIELDS, build_alert_row
from monitor.detection.types import Alert
from monitor.errors import UsageError

if TYPE_CHECKING:
    from monitor.config.settings import Settings
    from monitor.pipeline.triage import TriageRequest, TriageResult

app = typer.Typer(rich_markup_mode=None)

ALERT_COLUMNS: TableColumns = {
    **select_fields("incident", "id", "model"),
    **select_optional_fields("model_version"),
    "segment": format_row_segment,
    **select_fields("kind", "severity", "opened", "critical_since", "closed", "ending", "reason"),
}
_LIST_COLUMNS: TableColumns = {
    **{heading: getter for heading, getter in ALERT_COLUMNS.items() if heading != "reason"},
    "ack": lambda row: bool(row["acknowledged"]),
    "last_note": lambda row: (
        _shorten_note(row["comments"][-1]["text"]) if row["comments"] else None
    ),
    **select_fields("reason"),
}
_MAX_TABLE_NOTE_CHARACTERS = 40

_AllOption = Annotated[bool, typer.Option("--all", help="Include closed alerts.")]
_IdArgument = Annotated[str, typer.Argument(metavar="ID", help="An alert's or an incident's id.")]
_NoteOption = Annotated[
    str | None, typer.Option("--note", metavar="TEXT", help="Stored and shown with the alert.")
]


@app.callback(invoke_without_command=True)
def list_alerts_by_default(
    context: typer.Context,
    config: ConfigOption = DEFAULT_CONFIG,
    include_closed: _AllOption = False,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List, acknowledge or close alerts and incidents."""
    if not forward_options_to_subcommand(context):
        list_alerts(config, include_closed, model_name, output_format)


@app.command("list")
def list_alerts(
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    include_closed: _AllOption = False,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List the open alerts. The table groups them by incident."""
    from monitor.cli.context import load_command_settings, query_store
    from monitor.store.alerts import find_alerts, find_open_alerts

    settings = load_command_settings(config)
    # Rejects an unknown name. Without one, the alerts of removed models are listed too.
    settings.select_models(model_name)
    query = find_alerts if include_closed else find_open_alerts
    alerts: Iterable[Alert] = query_store(settings, partial(query, model=model_name))
    if output_format is OutputFormat.TABLE:
        alerts = _sort_by_incident(alerts)
    empty_message = "There have been no alerts." if include_closed else "No alert is open."
    rows = map(build_alert_row, alerts)
    print_rows(rows, output_format, _LIST_COLUMNS, empty_message, ALERT_FIELDS)


@app.command("ack")
def acknowledge_alert(
    target_id: _IdArgument,
    note: _NoteOption = None,
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Acknowledge an alert or an incident, until it escalates or gets much worse."""
    from monitor.cli.context import load_command_settings, open_migrated_store, retry_while_locked
    from monitor.pipeline.triage import acknowledge_alerts

    settings = load_command_settings(config)
    request = _build_request(settings, model_name, target_id, note)
    with open_migrated_store(settings) as store:
        result = retry_while_locked(partial(acknowledge_alerts, store, request))
    _print_result("Acknowledged", request, result, output_format)


@app.command("close")
def close_alert(
    target_id: _IdArgument,
    note: _NoteOption = None,
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Close an alert or an incident manually. Only later days can open another."""
    from monitor.cli.context import load_command_settings, open_migrated_store, retry_while_locked
    from monitor.notify.enqueue import enqueue_notifications
    from monitor.pipeline.triage import close_alerts_manually

    settings = load_command_settings(config)
    request = _build_request(settings, model_name, target_id, note)
    with open_migrated_store(settings) as store:
        result = retry_while_locked(partial(close_alerts_manually, store, request))
        if result.was_open:
            enqueue_notifications(store, settings, request.model, request.now)
    _print_result("Closed", request, result, output_format)


def _build_request(
    settings: Settings, model_name: str | None, target_id: str, note: str | None
) -> TriageRequest:
    """Validate the arguments and find the target's model, without creating a store."""
    from monitor.cli.context import query_store
    from monitor.pipeline.triage import TriageRequest
    from monitor.store.alerts import find_alerts_by_id

    check_free_text("ID", target_id)
    if note is not None:
        check_free_text("--note", note)
    settings.select_models(model_name)
    target_id = target_id.strip()
    query = partial(find_alerts_by_id, target_id=target_id, model=model_name)
    alerts = list(query_store(settings, query))
    if not alerts:
        scope = f" in the model {model_name}" if model_name else ""
        raise UsageError(
            f"There is no alert or incident {target_id!r}{scope}. `rocwatch alerts` lists them."
        )
    return TriageRequest(alerts[0].model, target_id, datetime.now(UTC), note and note.strip())


def _print_result(
    verb: str, request: TriageRequest, result: TriageResult, output_format: OutputFormat
) -> None:
    if output_format is not OutputFormat.TABLE:
        print_rows(map(build_alert_row, result.alerts), output_format, _LIST_COLUMNS)
        return
    for alert in result.alerts:
        if result.was_open:
            print(f"{verb} the {alert.kind} alert {alert.id} of {alert.model}, {alert.name}.")
        else:
            suffix = " The note was added." if request.note else ""
            print(f"The alert {alert.id} has been closed since {alert.closed}.{suffix}")


def _sort_by_incident(alerts: Iterable[Alert]) -> list[Alert]:
    """Return each incident's alerts together, with incidents in the order of their first alert."""
    incidents: dict[str, list[Alert]] = {}
    for alert in alerts:
        incidents.setdefault(alert.incident, []).append(alert)
    return [alert for members in incidents.values() for alert in members]


def _shorten_note(text: str) -> str:
    is_short = len(text) <= _MAX_TABLE_NOTE_CHARACTERS
    return text if is_short else f"{text[: _MAX_TABLE_NOTE_CHARACTERS - 3]}..."

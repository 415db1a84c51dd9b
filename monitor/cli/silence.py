"""The `silence` commands."""

from collections.abc import Sequence
from datetime import UTC, datetime
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FormatOption,
    ModelOption,
    OutputFormat,
    SegmentOption,
    SubcommandConfigOption,
    check_free_text,
    forward_options_to_subcommand,
    parse_segment,
)
from monitor.cli.output import format_row_segment, print_rows, print_warning, select_fields
from monitor.errors import UsageError
from monitor.segments import (
    Segment,
    describe_unmatched_segment,
    normalize_value,
    replace_with_nearest_values,
)

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.settings import Settings

app = typer.Typer(rich_markup_mode=None)

_SILENCE_COLUMNS = {
    **select_fields("id"),
    "model": lambda row: row["model"] or "all",
    "segment": lambda row: format_row_segment(row) if row["segment"] else "all",
    **select_fields("expires_at", "reason"),
}
_SILENCE_FIELDS = ("id", "model", "segment", "reason", "created_at", "expires_at")


@app.callback(invoke_without_command=True)
def list_silences_by_default(
    context: typer.Context,
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Suppress notifications temporarily: add, list or remove silences."""
    if not forward_options_to_subcommand(context):
        list_silences(config, model_name, output_format)


@app.command("add")
def create_silence(
    duration_text: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="Such as 6h or 7d.")
    ],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown with the silence.")],
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    segment_pairs: SegmentOption = None,
) -> None:
    """Silence every model, one model, or a segment and its combinations. Prints the id."""
    from monitor.cli.context import load_command_settings, open_migrated_store
    from monitor.config.types import parse_duration
    from monitor.store.silences import Silence, add_silence

    settings = load_command_settings(config)
    models = settings.select_models(model_name)
    try:
        duration = parse_duration(duration_text)
    except ValueError as error:
        raise UsageError(f"--for {error}.") from None
    if not duration or not reason.strip():
        raise UsageError("A silence needs a --for longer than zero, and a --reason.")
    check_free_text("--reason", reason)
    segment, now = parse_segment(segment_pairs, models), datetime.now(UTC)
    if segment:
        _check_segment_occurs(settings, models, segment)
    silence = Silence(token_hex(4), model_name, segment, reason, now, now + duration)
    with open_migrated_store(settings) as store, store.write() as connection:
        add_silence(connection, silence)
    print(silence.id)


@app.command("list")
def list_silences(
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List the active silences."""
    from monitor.cli.context import load_command_settings, query_store
    from monitor.store.silences import find_active_silences

    settings = load_command_settings(config)
    # A silence whose model is None matches every model.
    matching_names = {None, *(model.name for model in settings.select_models(model_name))}
    now = datetime.now(UTC)
    silences = query_store(settings, lambda connection: find_active_silences(connection, now))
    rows = [
        {name: _format_time(getattr(silence, name)) for name in _SILENCE_FIELDS}
        for silence in silences
        if not model_name or silence.model in matching_names
    ]
    print_rows(rows, output_format, _SILENCE_COLUMNS, "No silence is active.", _SILENCE_FIELDS)


@app.command("remove")
def delete_silence(
    silence_id: Annotated[str, typer.Argument(metavar="ID")],
    config: SubcommandConfigOption = DEFAULT_CONFIG,
) -> None:
    """End a silence. The next run sends the notifications that it suppressed."""
    from monitor.cli.context import load_command_settings, open_migrated_store
    from monitor.store.silences import remove_silence

    check_free_text("ID", silence_id)
    settings = load_command_settings(config)
    with open_migrated_store(settings) as store, store.write() as connection:
        if not remove_silence(connection, silence_id):
            raise UsageError(f"There is no silence {silence_id!r}. `rocwatch silence` lists them.")


def _check_segment_occurs(settings: Settings, models: Sequence[Model], segment: Segment) -> None:
    """Refuse a `segment` that is a misspelling of a stored one. Warn if it may appear later."""
    from monitor.cli.context import query_store
    from monitor.store.series import list_model_series

    if not any(segment.keys() <= set(columns) for model in models for columns in model.dimensions):
        raise UsageError(
            f"No entry of segments combines {' and '.join(segment)}, so this silence would match "
            "nothing. Add a silence for each column."
        )
    stored_series = query_store(
        settings,
        lambda connection: (
            series for model in models for series in list_model_series(connection, model.name)
        ),
    )
    stored_segments = [
        series.segment for series in stored_series if segment.keys() <= series.segment.keys()
    ]
    if not stored_segments:
        print_warning("no results are stored, so --segment was not checked.")
    description = describe_unmatched_segment(segment, stored_segments)
    if not description:
        return
    nearest = replace_with_nearest_values(segment, stored_segments)
    if None in nearest.values():
        description += " For NULL, give --segment the column alone."
    if all(normalize_value(segment[name]) == normalize_value(nearest[name]) for name in segment):
        raise UsageError(f"--segment {description}")
    print_warning(f"{description} The silence applies if it appears.")


def _format_time(value: object) -> object:
    return value.isoformat("T", "seconds") if isinstance(value, datetime) else value

"""The `check` command."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FormatOption,
    ModelOption,
    OutputFormat,
)
from monitor.cli.output import Row, TableColumns, format_row_segment, print_rows, select_fields
from monitor.errors import SourceError
from monitor.segments import escape_control_characters

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.settings import Settings

_MAX_TABLE_SEGMENTS = 60
_SEGMENT_COLUMNS: TableColumns = {
    "segment": format_row_segment,
    "rows/day": lambda row: _round_mean_count(row["rows_per_day"]),
    "positives/day": lambda row: _round_mean_count(row["positives_per_day"]),
    **select_fields("auc"),
    "detectable drop": lambda row: "too small" if row["too_small"] else row["detectable_drop"],
}


def check_settings(
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    notify: Annotated[
        bool, typer.Option("--notify", help="Send a test message to each channel.")
    ] = False,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Validate the settings, sample each source and report what would be monitored.

    Stores nothing.
    """
    from monitor.cli.context import configure_logging, load_command_settings
    from monitor.notify.dispatcher import check_channels
    from monitor.onboarding import preflight
    from monitor.onboarding.data_profile import profile_source
    from monitor.pipeline.run import get_utc_now

    settings = load_command_settings(config)
    configure_logging()
    check_channels(settings)
    is_table = output_format is OutputFormat.TABLE
    text_stream = sys.stdout if is_table else sys.stderr
    errors: list[str] = []
    all_rows: list[Row] = []
    models, warned_names = settings.select_models(model_name), []
    for model in models:
        try:
            profile = profile_source(model, get_utc_now())
        except SourceError as error:
            errors.append(f"{model.name}: {error}")
            continue
        print(escape_control_characters(model.name), file=text_stream)
        for heading, lines in preflight.summarize_profile(profile).items():
            for index, line in enumerate(map(escape_control_characters, lines)):
                print(f"  {'' if index else heading:<12}{line}", file=text_stream)
        rows = list(preflight.build_segment_rows(profile))
        all_rows += rows
        if is_table:
            _print_segment_table(rows)
        if warnings := [
            *preflight.find_warnings(profile),
            *_find_routing_warnings(settings, model),
        ]:
            warned_names.append(escape_control_characters(model.name))
            for warning in warnings:
                print(f"Warning: {escape_control_characters(warning)}", file=text_stream)
            print(file=text_stream)
        if error_message := preflight.find_fatal_error(profile):
            errors.append(escape_control_characters(f"{model.name}: {error_message}"))
    if not is_table:
        print_rows(all_rows, output_format, _SEGMENT_COLUMNS, "No model could be sampled.")
    if len(models) > 1 and warned_names:
        print(f"Models with warnings: {', '.join(warned_names)}.", file=text_stream)
    status_lines, channel_errors = _test_channels(settings, send_message=notify)
    print(*status_lines, sep="\n", file=text_stream, flush=True)
    errors += channel_errors
    if errors:
        print(*errors, sep="\n", file=sys.stderr)
        raise typer.Exit(SourceError.exit_code)


def _find_routing_warnings(settings: Settings, model: Model) -> Iterator[str]:
    """Settings without any channel get one line from `_test_channels` instead."""
    channels = settings.notify
    if channels and not any(c.accepts_model(model.name, model.tags) for c in channels):
        yield (
            f"No channel receives the alerts of {model.name}, so they would reach nobody. "
            "Add it to a channel's models under notify, or give it a channel's tags."
        )


def _round_mean_count(mean: float) -> int | str:
    return round(mean) if mean >= 10 else f"{mean:.1f}"


def _print_segment_table(rows: Sequence[Row]) -> None:
    """The versions share the limit on the number of lines."""
    from monitor.segments import format_version

    print()
    rows_by_version = [list(group) for _, group in groupby(rows, itemgetter("model_version"))]
    visible_rows = [
        row
        for group in rows_by_version
        for row in group[: _MAX_TABLE_SEGMENTS // len(rows_by_version)]
    ]
    columns = _SEGMENT_COLUMNS
    if rows and rows[0]["model_version"] is not None:
        columns = {"version": lambda row: format_version(row["model_version"]), **columns}
    print_rows(visible_rows, OutputFormat.TABLE, columns, "The sample has no segments.")
    if omitted_count := len(rows) - len(visible_rows):
        print(f"... and {omitted_count:,} more, which --format csv lists.")
    print()


def _test_channels(settings: Settings, send_message: bool) -> tuple[list[str], list[str]]:
    """Return status lines and error lines about the notification channels."""
    from monitor.notify.dispatcher import send_test_message

    if not settings.notify:
        line = "No channel is set under notify, so alerts would reach nobody."
        return ([], [line]) if send_message else ([line], [])
    if not send_message:
        return [f"Channels: {', '.join(channel.name for channel in settings.notify)}."], []
    errors_by_channel = send_test_message(settings).items()
    return (
        [f"Sent a test message to {name}." for name, error in errors_by_channel if not error],
        [f"Not delivered to {name}: {error}" for name, error in errors_by_channel if error],
    )

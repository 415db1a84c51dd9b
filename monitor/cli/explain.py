"""The `explain` command."""

import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FirstDayOption,
    FormatOption,
    LastDayOption,
    ModelOption,
    OutputFormat,
    SegmentOption,
    check_class_name,
    check_day_order,
    parse_segment,
    select_single_model,
)
from monitor.cli.output import Row, print_rows
from monitor.errors import RocwatchError, UsageError
from monitor.segments import escape_control_characters, format_series_name

_FINDING_FIELDS = ("model", "model_version", "segment", "class", "start", "end", "onset")
_FIELDS = (
    *("type", *_FINDING_FIELDS),
    *("description", "conditions", "row_share", "drop_share", "auc", "baseline_auc"),
    *("other_auc", "other_baseline_auc", "sql"),
    *("feature", "in_slice", "distance", "baseline_row_share"),
)


def explain_drop(
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    segment_pairs: SegmentOption = None,
    model_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="By default the incident's, or else the newest."),
    ] = None,
    class_name: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="By default the class that has fallen most."),
    ] = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Find the slices and features behind an AUC drop: the open incident's, or in some days."""
    check_day_order(first_day, last_day)
    from monitor.cli.context import connect_to_existing_store, load_command_settings
    from monitor.detection.causes.slice_analysis import has_searchable_columns
    from monitor.pipeline.explanation import explain_days, plan_search, select_version

    settings, now = load_command_settings(config), datetime.now(UTC)
    model = select_single_model(settings, model_name)
    if not has_searchable_columns(model):
        raise UsageError(f"{model.name} has no columns to search. Set features or segments.")
    if class_name is not None:
        check_class_name(model, class_name)
    segment = parse_segment(segment_pairs, [model])
    with connect_to_existing_store(settings) as connection:
        model = select_version(connection, model, model_version, (first_day, last_day), now)
        first_day, last_day, stored = plan_search(connection, model, first_day, last_day, now)
    finding = explain_days(model, stored, (first_day, last_day), segment, class_name, now)
    if not finding["row_count"]:
        version = "" if model.model_version is None else f", version {model.model_version},"
        raise RocwatchError(
            f"{model.base_name}{version} has no labelled rows for {format_series_name(segment)} "
            f"from {finding['start']} to {finding['end']}."
        )
    finding = {**finding, "model": model.base_name, "model_version": model.model_version}
    if output_format is OutputFormat.TABLE:
        sys.stdout.writelines(f"{line}\n" for line in _format_report(finding))
        return
    print_rows(_list_rows(finding), output_format, {}, " ".join(finding["notes"]), _FIELDS)


def _list_rows(finding: Mapping[str, Any]) -> Iterator[Row]:
    finding_fields = {name: finding[name] for name in _FINDING_FIELDS}
    # Features that drifted inside the slice precede those that drifted in all rows.
    features = [*finding["features"], *finding["weakened_features"]]
    features.sort(key=lambda fields: not fields["in_slice"])
    for row_type, items in (("slice", finding["slices"]), ("feature", features)):
        for fields in items:
            yield dict.fromkeys(_FIELDS) | {"type": row_type} | finding_fields | fields


def _format_report(finding: Mapping[str, Any]) -> Iterator[str]:
    version = "" if finding["model_version"] is None else f", version {finding['model_version']}"
    series = format_series_name(finding["segment"], finding["class"])
    change = ""
    if finding["auc"] is not None:
        change = f"AUC {finding['baseline_auc']:.3f} to {finding['auc']:.3f}, "
    yield escape_control_characters(
        f"{finding['model']}{version}, {series}, {finding['start']} to {finding['end']}: "
        f"{change}on {finding['row_count']:,} labelled rows."
    )
    if finding["baseline_source"] == "sums" and finding["auc"] is not None:
        yield "The baseline's rows are gone, so only single conditions were searched."
    yield ""
    yield from finding["notes"]
    for fields in finding["slices"]:
        yield f"\nThe rows of {fields['description']}:"
        yield f"  WHERE {escape_control_characters(fields['sql'])}"

"""The `results` and `curve` commands."""

import heapq
from collections.abc import Iterator
from datetime import date
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FirstDayOption,
    FormatOption,
    LastDayOption,
    ModelOption,
    ModelVersionOption,
    OutputFormat,
    SegmentOption,
    check_class_name,
    check_day_order,
    create_day_option,
    list_series_ids,
    parse_segment,
    select_single_model,
)
from monitor.cli.output import (
    NO_RESULTS_MESSAGE,
    OptionalColumn,
    Row,
    TableColumns,
    format_row_segment,
    print_rows,
    select_fields,
    select_optional_fields,
)
from monitor.errors import RocwatchError
from monitor.segments import compute_series_id, format_series_name, make_model_key

if TYPE_CHECKING:
    from sqlalchemy import Connection


def _format_challengers(row: Row) -> str | None:
    """Return each challenger's AUC, its gain over the champion, and the paired test's p-value."""
    texts = [
        f"{name} {test['auc']:.4f} ({-test['difference']:+.4f}, p {test['p_value']:.2g})"
        if test["p_value"] is not None
        else f"{name} {test['auc']:.4f}"
        for name, test in row["challengers"].items()
        if test and test["auc"] is not None
    ]
    return "; ".join(texts) or None


_RESULT_COLUMNS: TableColumns = {
    **select_fields("model", "day"),
    **select_optional_fields("model_version"),
    "segment": format_row_segment,
    **select_fields("status", "severity", "n_pos", "n_neg"),
    **select_fields("auc", "baseline_auc", "p_value", "p_adjusted"),
    **select_optional_fields("estimated_auc"),
    "challengers": OptionalColumn(_format_challengers),
    "readings": lambda row: ", ".join(row["readings"]),
}
_CURVE_COLUMNS = select_fields("threshold", "tp", "fp", "tn", "fn", "tpr", "fpr", "precision")


def list_results(
    config: ConfigOption = DEFAULT_CONFIG,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    model_name: ModelOption = None,
    model_version: ModelVersionOption = None,
    segment_pairs: SegmentOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List stored results: the latest due day's, or a range's. JSON and CSV have every field."""
    check_day_order(first_day, last_day)
    from monitor.cli.context import load_command_settings, query_store
    from monitor.store.results import find_results
    from monitor.store.versions import list_current_keys

    settings = load_command_settings(config)
    models = settings.select_models(model_name)
    segment = parse_segment(segment_pairs, models)

    def find_rows(connection: Connection) -> Iterator[Row]:
        for model in models:
            keys = list_current_keys(connection, model, model_version)
            days = first_day or date.min, last_day or date.max
            if not first_day and not last_day:
                days = (_find_default_day(connection, keys),) * 2
            results = (
                find_results(connection, key, *days, list_series_ids(model, [key], segment))
                for key in keys
            )
            yield from heapq.merge(*results, key=itemgetter("day"))

    rows = query_store(settings, find_rows)
    print_rows(rows, output_format, _RESULT_COLUMNS, NO_RESULTS_MESSAGE, _list_result_fields())


def _find_default_day(connection: Connection, model_keys: list[str]) -> date:
    """Return the latest day whose labels are due or, if there is none, the latest of all."""
    from monitor.store.days import get_latest_day

    for skip_early in (True, False):
        days = (get_latest_day(connection, key, skip_early=skip_early) for key in model_keys)
        if day := max(filter(None, days), default=None):
            return day
    return date.max


def _list_result_fields() -> list[str]:
    from monitor.stats.catalog import METRICS
    from monitor.store.results import LATER_FIELDS

    return [
        *("model", "day", "segment", "class", "series_id", "status", "severity"),
        *(metric.name for metric in METRICS if metric.storage == "column"),
        *(metric.name for metric in METRICS if metric.storage == "details"),
        "baseline_version",
        *(metric.baseline_field for metric in METRICS if metric.has_baseline_field),
        *LATER_FIELDS,
    ]


def print_curve(
    day: Annotated[date, create_day_option("--day", "The day, as YYYY-MM-DD.")],
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    model_version: ModelVersionOption = None,
    segment_pairs: SegmentOption = None,
    class_name: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="The class of a multi-class model."),
    ] = None,
    challenger: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="This challenger's curve instead.")
    ] = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Print a stored ROC and precision-recall curve, by default of the day's main version."""
    from monitor.cli.context import connect_to_existing_store, load_command_settings
    from monitor.store.curves import get_day_curves
    from monitor.store.versions import list_versions

    settings = load_command_settings(config)
    model = select_single_model(settings, model_name)
    check_class_name(model, class_name)
    segment = parse_segment(segment_pairs, [model])
    curve = None
    with connect_to_existing_store(settings) as connection:
        if connection:
            if model.columns.version and model_version is None:
                # The version that served most of that day.
                versions = list_versions(connection, model.name)
                main_version = max(versions, key=lambda v: v.row_counts.get(day, 0), default=None)
                model_version = main_version.name if main_version else None
            key = make_model_key(model.name, model_version)
            series_id = compute_series_id(key, segment, class_name)
            curves = get_day_curves(connection, key, day, series_id)
            curve = curves.challengers.get(challenger) if challenger else curves.champion
    if not curve:
        suffix = f" under {challenger}" if challenger else ""
        raise RocwatchError(
            f"No curve is stored for {format_series_name(segment, class_name)}{suffix} on {day}. "
            "A curve needs an evaluated day with both classes."
        )
    print_rows(curve.list_points(), output_format, _CURVE_COLUMNS)

"""The `drift` command."""

from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING, Annotated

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
    check_day_order,
    list_series_ids,
    parse_segment,
)
from monitor.cli.output import Row, format_row_segment, print_rows, select_fields
from monitor.errors import UsageError

if TYPE_CHECKING:
    from sqlalchemy import Connection


def _format_variable(row: Row) -> str:
    version = "" if row["model_version"] is None else f" of {row['model_version']}"
    return str(row["feature"] or ("(rows)" if row["kind"] == "volume" else f"(score{version})"))


_COLUMNS = {
    **select_fields("model", "day"),
    "variable": _format_variable,
    "segment": format_row_segment,
    **select_fields("severity"),
    "rows": lambda row: row["row_count"],
    "expected": lambda row: row["expected_row_count"] and round(row["expected_row_count"]),
    **select_fields("psi", "mean", "baseline_mean", "null_share", "unseen_share"),
    "predicted_positive": lambda row: row["predicted_positive_share"],
}


def list_drift(
    config: ConfigOption = DEFAULT_CONFIG,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    model_name: ModelOption = None,
    segment_pairs: SegmentOption = None,
    feature: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Only this feature.")
    ] = None,
    only_drifted: Annotated[
        bool, typer.Option("--drifted", help="Only the rows on which an alert fired.")
    ] = False,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List volume, score and feature drift: the latest day's, or a range's."""
    check_day_order(first_day, last_day)
    from monitor.cli.context import load_command_settings, query_store
    from monitor.store.drift_results import DRIFT_FIELDS, find_drift_results, get_latest_drift_day
    from monitor.store.versions import list_model_keys

    settings = load_command_settings(config)
    models = settings.select_models(model_name)
    segment = parse_segment(segment_pairs, models)
    features = dict.fromkeys(name for model in models for name in model.features)
    if feature is not None and feature not in features:
        raise UsageError(
            f"{feature!r} is not in features. The settings have: {', '.join(features) or 'none'}."
        )

    def find_rows(connection: Connection) -> Iterator[Row]:
        for model in models:
            latest_day = (
                None if first_day or last_day else get_latest_drift_day(connection, model.name)
            )
            day_range = first_day or latest_day or date.min, last_day or latest_day or date.max
            keys = list_model_keys(connection, model.name)
            series_ids = list_series_ids(model, keys, segment)
            for row in find_drift_results(connection, keys, *day_range, series_ids):
                if feature in (None, row["feature"]) and (
                    not only_drifted or row["severity"] != "none"
                ):
                    yield row

    empty_message = (
        "No drift is stored for that. `rocwatch evaluate` computes it once the baseline has ended."
    )
    if only_drifted:
        empty_message = "No drift alert fired on those days."
    print_rows(
        query_store(settings, find_rows), output_format, _COLUMNS, empty_message, DRIFT_FIELDS
    )

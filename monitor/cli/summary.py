"""The `summary` command."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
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
    parse_segment,
)
from monitor.cli.output import (
    NO_RESULTS_MESSAGE,
    TableColumns,
    format_row_segment,
    print_rows,
    print_warning,
    select_fields,
    select_optional_fields,
)
from monitor.config.calendar_periods import PeriodUnit

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.settings import Settings
    from monitor.detection.periods.summary import PeriodSummary
    from monitor.pipeline.summaries import SummaryRequest

OmitExcludedOption = Annotated[
    bool, typer.Option("--omit-excluded", help="Leave the excluded days' rows out of periods.")
]
StoredOnlyOption = Annotated[
    bool, typer.Option("--stored-only", help="Pool the stored curves, and query no source.")
]


def summarize_periods(
    unit: Annotated[
        PeriodUnit, typer.Option("--period", help="ISO weeks, calendar months or quarters.")
    ] = PeriodUnit.MONTH,
    config: ConfigOption = DEFAULT_CONFIG,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    model_name: ModelOption = None,
    segment_pairs: SegmentOption = None,
    omit_excluded: OmitExcludedOption = False,
    stored_only: StoredOnlyOption = False,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List metrics pooled over each period's rows. JSON and CSV have every field."""
    check_day_order(first_day, last_day)
    from monitor.cli.context import load_command_settings
    from monitor.detection.periods.summary import SUMMARY_FIELDS
    from monitor.pipeline.summaries import SummaryRequest

    settings = load_command_settings(config)
    models = settings.select_models(model_name)
    segment = parse_segment(segment_pairs, models)
    request = SummaryRequest(
        unit, datetime.now(UTC), first_day, last_day, None, omit_excluded, stored_only
    )
    rows = (
        row
        for summary in iterate_summaries(settings, models, request)
        for row in summary.iterate_rows()
        if not segment or row["segment"] == segment
    )
    print_rows(rows, output_format, _build_table_columns(), NO_RESULTS_MESSAGE, SUMMARY_FIELDS)


def iterate_summaries(
    settings: Settings, models: Sequence[Model], request: SummaryRequest
) -> Iterator[PeriodSummary]:
    """Yield the summaries of `models`, or none if there is no store yet."""
    from monitor.pipeline.summaries import summarize_model
    from monitor.store.database import Store
    from monitor.store.migrate import is_initialized

    with Store(settings.store) as store:
        for model in models if is_initialized(store) else ():
            yield from summarize_model(store, model, request, print_warning)


def _build_table_columns() -> TableColumns:
    from monitor.detection.periods.summary import list_caveats

    return {
        **select_fields("model"),
        **select_optional_fields("model_version"),
        **select_fields("period"),
        "segment": format_row_segment,
        **select_fields("n_pos", "n_neg", "auc", "auc_ci_low", "auc_ci_high", "gini", "ks"),
        **select_fields("score_psi", "baseline_auc", "p_value", "previous_p_value"),
        "notes": lambda row: "; ".join(list_caveats(row)),
    }

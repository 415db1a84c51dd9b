"""The `report` command."""

import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FirstDayOption,
    LastDayOption,
    ModelOption,
    check_day_order,
    create_day_option,
)
from monitor.cli.output import NO_RESULTS_MESSAGE
from monitor.cli.summary import OmitExcludedOption, StoredOnlyOption, iterate_summaries
from monitor.config.calendar_periods import Period, PeriodUnit
from monitor.errors import RocwatchError, UsageError

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.settings import Settings
    from monitor.pipeline.summaries import SummaryRequest

# Without --from. Each reaches back to the same period of the previous quarter or year.
_DEFAULT_PERIOD_COUNTS = {PeriodUnit.WEEK: 14, PeriodUnit.MONTH: 13, PeriodUnit.QUARTER: 5}


def write_report(
    config: ConfigOption = DEFAULT_CONFIG,
    output_path: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="FILE", help="The file, or - for standard output."),
    ] = Path("rocwatch-report.html"),
    model_name: ModelOption = None,
    day: Annotated[
        date | None, create_day_option("--day", "This day, or its period, instead of the latest.")
    ] = None,
    unit: Annotated[
        PeriodUnit | None,
        typer.Option("--period", help="Report metrics pooled by period, instead of the pages."),
    ] = None,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    omit_excluded: OmitExcludedOption = False,
    stored_only: StoredOnlyOption = False,
) -> None:
    """Write the pages, or a printable report of periods, as one self-contained HTML file."""
    if not unit and (first_day or last_day or omit_excluded or stored_only):
        raise UsageError("--from, --to, --omit-excluded and --stored-only need --period.")
    if day and last_day:
        raise UsageError("--day and --to both choose the last period. Give only one.")
    if unit and day:
        last_day = Period.from_day(unit, day).end
    check_day_order(first_day, last_day)
    from monitor.cli.context import load_command_settings

    settings, now = load_command_settings(config), datetime.now(UTC)
    models = settings.select_models(model_name)
    if unit:
        from monitor.pipeline.summaries import SummaryRequest

        request = SummaryRequest(
            unit, now, first_day, last_day, _DEFAULT_PERIOD_COUNTS[unit], omit_excluded, stored_only
        )
        html = _render_periods(settings, models, request)
    else:
        html = _render_pages(settings, models, day, now)
    if output_path == Path("-"):
        sys.stdout.buffer.write(html.encode())
        return
    try:
        output_path.write_bytes(html.encode())
    except OSError as error:
        raise RocwatchError(
            f"Cannot write the report to {output_path}: {error.strerror}."
        ) from None
    print(f"The report is in {output_path}.", file=sys.stderr)


def _render_pages(
    settings: Settings, models: Sequence[Model], day: date | None, now: datetime
) -> str:
    from monitor.cli.context import connect_to_existing_store
    from monitor.web.rendering import render_report
    from monitor.web.views import ViewContext

    with connect_to_existing_store(settings) as connection:
        if not connection:
            raise RocwatchError("No results are stored yet. `rocwatch evaluate` computes them.")
        return render_report(ViewContext(connection, settings, now), models, day)


def _render_periods(settings: Settings, models: Sequence[Model], request: SummaryRequest) -> str:
    from monitor.cli.context import connect_to_existing_store
    from monitor.web.rendering import render_period_report
    from monitor.web.views import ViewContext
    from monitor.web.views.period_report import build_period_report_view, reduce_summary

    periods = list(map(reduce_summary, iterate_summaries(settings, models, request)))
    with connect_to_existing_store(settings) as connection:
        if not connection or not periods:
            raise RocwatchError(NO_RESULTS_MESSAGE)
        context = ViewContext(connection, settings, request.now)
        is_end_chosen = request.last_day is not None
        view = build_period_report_view(context, models, request.unit, periods, is_end_chosen)
    return render_period_report(view, request.now)

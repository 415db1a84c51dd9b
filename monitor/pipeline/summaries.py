"""Summarizes a model by week, month or quarter. Nothing is written to the store."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial

from monitor.config.calendar import get_last_due_day, get_last_ended_day
from monitor.config.calendar_periods import Period, PeriodUnit, iterate_periods
from monitor.config.model import Model
from monitor.detection.periods.summary import PeriodSummary, PooledPeriod
from monitor.detection.types import Status
from monitor.pipeline.summary_history import StoredHistory
from monitor.pipeline.summary_pooling import PeriodPooler
from monitor.segments import escape_control_characters
from monitor.source.reader import SourceReader
from monitor.source.time_column import MIN_DAY
from monitor.store.database import Store
from monitor.store.versions import list_versions


@dataclass(frozen=True)
class SummaryRequest:
    unit: PeriodUnit
    now: datetime
    # By default, the periods from the first evaluated day to the last, without cutting them.
    first_day: date | None = None
    last_day: date | None = None
    # Without `first_day`, only this many of the model's latest periods.
    max_period_count: int | None = None
    # Leaves the excluded days' rows out.
    omit_excluded: bool = False
    # Queries no source.
    stored_only: bool = False


def summarize_model(
    store: Store, model: Model, request: SummaryRequest, report_warning: Callable[[str], None]
) -> Iterator[PeriodSummary]:
    """Yield each version's summaries, oldest first. One period's rows are in memory at a time."""
    # The summary is the champion's, so other scores need not be read.
    columns = model.columns.model_copy(update={"challengers": ()})
    models = [model.model_copy(update={"columns": columns, "blend_at_fpr": None})]
    if model.columns.version:
        with store.read() as connection:
            versions = list_versions(connection, model.name)
        models = [models[0].select_version(version.name) for version in versions]
    histories = [StoredHistory(store, version_model) for version_model in models]
    earliest_day = _find_earliest_day(histories, request)

    def report_model_warning(version_model: Model, message: str) -> None:
        name = " ".join(version_model.log_fields.values())
        report_warning(f"{escape_control_characters(name)}: {message}")

    for version_model, history in zip(models, histories, strict=True):
        if not history.records:
            continue
        with SourceReader(version_model, threading.Event()) as reader:
            pooler = PeriodPooler(
                version_model,
                history,
                None if request.stored_only else reader,
                history.excluded_days if request.omit_excluded else (),
                partial(report_model_warning, version_model),
            )
            periods = _list_periods(version_model, history, pooler, request)
            periods = [period for period in periods if period.end >= earliest_day]
            yield from _summarize_periods(version_model, history, pooler, periods, request)


def _find_earliest_day(histories: list[StoredHistory], request: SummaryRequest) -> date:
    """Return the first day that `max_period_count` allows, counting all versions together."""
    last_day = request.last_day or date.max
    days = [day for history in histories for day in history.records if day <= last_day]
    if request.first_day or not request.max_period_count or not days:
        return date.min
    period = Period.from_day(request.unit, max(days))
    for _ in range(request.max_period_count - 1):
        period = period.get_previous()
    return period.start


def _list_periods(
    model: Model, history: StoredHistory, pooler: PeriodPooler, request: SummaryRequest
) -> list[Period]:
    """Return the requested periods, from the first that has rows to the last."""
    first = request.first_day or MIN_DAY
    last = min(request.last_day or date.max, get_last_ended_day(model, request.now))
    if first > last:
        return []
    known_days = history.row_counts if request.first_day else history.records
    days = [day for day in known_days if first <= day <= last]
    # An explicit range may have days that were never evaluated.
    if (request.first_day and first < min(history.row_counts)) or (
        request.last_day and last > max(history.records)
    ):
        days += pooler.find_source_range(request.first_day or min(history.records), last)
    if not days:
        return []
    first = max(first, Period.from_day(request.unit, min(days)).start)
    last = min(last, Period.from_day(request.unit, max(days)).end)
    return list(iterate_periods(request.unit, first, last))


def _summarize_periods(
    model: Model,
    history: StoredHistory,
    pooler: PeriodPooler,
    periods: list[Period],
    request: SummaryRequest,
) -> Iterator[PeriodSummary]:
    if not periods:
        return
    previous = pooler.pool_period(periods[0].get_previous())
    for period in periods:
        pooled = pooler.pool_period(period)
        record = history.find_baseline(period, pooled.definition)
        is_comparable = len(previous.day_counts) and previous.definition == pooled.definition
        excluded_days = [day for day in history.excluded_days if day in period]
        yield PeriodSummary(
            options=model,
            pooled=pooled,
            previous=previous if is_comparable else None,
            baseline=history.load_baseline(record) if record else None,
            series=pooler.series,
            waiting_days=_find_waiting_days(model, history, pooled, request.now),
            excluded_days=excluded_days,
            omitted_days=excluded_days if request.omit_excluded else (),
        )
        previous = pooled


def _find_waiting_days(
    model: Model, history: StoredHistory, pooled: PooledPeriod, now: datetime
) -> list[date]:
    """Return the days within `labels.delay`, and those that the last run left waiting."""
    last_due = get_last_due_day(model, now)
    return [
        day
        for day in pooled.day_counts["day"]
        if day > last_due
        or (day in history.records and history.records[day].status == Status.WAITING_FOR_LABELS)
    ]

"""Decides which baseline is in force on which days.

A new baseline takes over on the day after its range. Until then, and for labels that arrive late,
the previous one stays in force, so moving the baseline forward leaves no day untested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import structlog

from monitor.config.calendar import DAY, get_last_due_day, get_last_loaded_day, list_days
from monitor.config.model import BaselineOptions
from monitor.pipeline.alerts import retire_obsolete_alerts
from monitor.pipeline.baselines import ensure_baseline
from monitor.pipeline.context import MonitoringPeriod, RunContext
from monitor.pipeline.fingerprints import build_baseline_identity, have_same_predictions
from monitor.pipeline.worse_baseline import update_worse_baseline_alert
from monitor.store.baselines import BaselineRecord, list_baselines
from monitor.store.days import find_open_days, get_latest_day

log = structlog.get_logger()


@dataclass(frozen=True)
class BaselinePeriod:
    # Its `model.baseline` describes `record`, and its `period` says how long that is in force.
    context: RunContext
    # None on the days before the first baseline.
    record: BaselineRecord | None
    first_day: date
    # The baseline that adopts the open alerts of a period without one.
    next_version: int | None = None

    def list_days(self, first: date, last: date) -> list[date]:
        """Return its days from `first` to `last`. A model version has only those that it served."""
        served_days = self.context.served_days
        days = list_days(max(first, self.first_day), min(last, self.context.period.last_day))
        return [day for day in days if served_days is None or day in served_days]


def plan_periods(
    context: RunContext, accept: bool = False, prefetch_until: date | None = None
) -> list[BaselinePeriod]:
    """Put the configured baseline in force once its range has ended, and return all periods."""
    context = _resolve_first_days(context)
    previous = load_sequence(context)
    record = ensure_baseline(context, accept, prefetch_until)
    identity = build_baseline_identity(context.model)
    first = record.first_monitored_day if record else date.max
    versions = [item.version for item in previous]
    if record and record.version in versions:
        earlier = previous[: versions.index(record.version)]
    else:
        earlier = [
            item
            for item in previous
            if item.first_monitored_day < first and have_same_predictions(item.identity, identity)
        ]
    if record:
        is_unchanged = record in previous and record.checksums is None
        update_worse_baseline_alert(context, earlier, record, is_unchanged, accept)
    return activate_sequence(context, [*earlier, *filter(None, [record])])


def load_sequence(context: RunContext) -> list[BaselineRecord]:
    """Return the baselines that have been in force, in order."""
    state = context.lease.state
    records = {record.version: record for record in context.lease.read(list_baselines, state.name)}
    versions = state.baseline_sequence or filter(None, [state.baseline_version])
    return [records[version] for version in versions]


def activate_sequence(
    context: RunContext, records: Sequence[BaselineRecord]
) -> list[BaselinePeriod]:
    """Store `records` as the baselines in force, and retire the alerts of any other."""
    model, sequence = context.model, [record.version for record in records]
    version = sequence[-1] if sequence else None
    state = context.lease.state
    if not context.is_idle or sequence != state.baseline_sequence:
        with context.lease.write(
            active=True, baseline_version=version, baseline_sequence=sequence
        ) as connection:
            last_loaded = get_last_loaded_day(model, context.now)
            retire_obsolete_alerts(connection, model, sequence, last_loaded)
    if records and version != state.baseline_version:
        is_provisional = records[-1].provisional
        log.info("baseline_in_use", **model.log_fields, version=version, provisional=is_provisional)
    return build_periods(context, records)


def build_periods(context: RunContext, records: Sequence[BaselineRecord]) -> list[BaselinePeriod]:
    """Return the period before the first of `records`, and then the period of each."""
    last_days = [*(record.first_monitored_day - DAY for record in records), date.max]
    periods = [
        _build_pending_period(context, last_days[0], records[0].version if records else None)
    ]
    for record, last_day in zip(records, last_days[1:], strict=True):
        options = BaselineOptions.model_construct(
            start=record.start_day,
            end=record.end_day,
            table=record.identity["baseline_table"],
            query=record.identity["baseline_query"],
        )
        model = context.model.model_copy(update={"baseline": options})
        period_context = replace(context, model=model, period=_end_period(context, last_day))
        periods.append(BaselinePeriod(period_context, record, record.first_monitored_day))
    return periods


def _build_pending_period(
    context: RunContext, last_day: date, next_version: int | None
) -> BaselinePeriod:
    """Days without a baseline still get their metrics, and the tests against fixed levels."""
    model, last_due = context.model, get_last_due_day(context.model, context.now)
    read = context.lease.read
    if context.served_days:
        first_day = min(context.served_days)
    elif model.baseline.start and model.baseline.first:
        first_day = model.baseline.start
    elif model.baseline.start and not next_version:
        latest_day = read(get_latest_day, model.name)
        first_day = min(model.baseline.start, latest_day + DAY if latest_day else last_due)
    elif open_days := [day for day in read(find_open_days, model.name, None) if day <= last_day]:
        first_day, last_day = open_days[0], open_days[-1]
    else:
        first_day = date.max
    period = _end_period(context, last_day)
    if next_version and not context.has_stopped:
        # Its alerts are about fixed levels, which still hold under the baseline.
        latest_due_day = read(partial(get_latest_day, skip_early=True), model.name)
        is_adopted = bool(latest_due_day and latest_due_day >= period.last_day)
        period = MonitoringPeriod(period.last_day, is_adopted=is_adopted)
    return BaselinePeriod(replace(context, period=period), None, first_day, next_version)


def _end_period(context: RunContext, last_day: date) -> MonitoringPeriod:
    if last_day > get_last_due_day(context.model, context.now) and not context.has_stopped:
        return MonitoringPeriod(last_day)
    served_days = (day for day in context.served_days or () if day <= last_day)
    return MonitoringPeriod(max(served_days, default=last_day), has_ended=True)


def _resolve_first_days(context: RunContext) -> RunContext:
    """Turn `baseline.first` into a range. A stored one stays, since the source may purge days."""
    model = context.model
    if not model.baseline.first:
        return context
    records = context.lease.read(list_baselines, model.name)
    starts = (record.start_day for record in reversed(records) if "first" in record.identity)
    start = next(starts, None) or context.reader.find_earliest_day()
    start = start or get_last_loaded_day(model, context.now) + DAY
    return replace(context, model=model.start_baseline_on(start))

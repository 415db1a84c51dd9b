"""Finds the days that a run has to read."""

from dataclasses import dataclass
from datetime import date
from itertools import filterfalse, pairwise

from monitor.config.calendar import DAY, get_last_due_day, get_last_final_day, get_last_loaded_day
from monitor.pipeline.baseline_matching import load_metrics
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import compute_input_digest
from monitor.source.checksums import DayChecksum, are_checksums_equal, count_checksum_rows
from monitor.store.baselines import BaselineRecord
from monitor.store.days import DayRecord, find_final_days, get_day_records

# How long after turning final a day without rows is still evaluated if rows appear.
BACKFILL_LOOKBACK = 60 * DAY
# How far back to search for the previous day with rows, so that weekends are spanned. For as
# long, a day that waits for its labels is read again if its number of rows changes.
_LOOKBACK = 7 * DAY


@dataclass(frozen=True)
class DueDays:
    days: list[date]
    # Those from which the source's own retention has begun to delete rows.
    purged: set[date]


@dataclass(frozen=True)
class _SourceComparison:
    records: dict[date, DayRecord]
    checksums: dict[date, DayChecksum]
    purged: set[date]


def announce_checksum_days(context: RunContext) -> None:
    """Name the days that `find_due_days` will compare, so a baseline's query can include them."""
    context.reader.expect_checksums(
        day
        for day, record in _get_recent_records(context).items()
        if not record.row_count or not (record.final or _only_awaits_labels(context, record))
    )


def find_due_days(
    context: RunContext, baseline: BaselineRecord | None, days: list[date]
) -> DueDays:
    """Return those of `days` without results, and those that have changed while open or empty."""
    model, last_due = context.model, get_last_due_day(context.model, context.now)
    version = baseline.version if baseline else None
    input_digest = compute_input_digest(model, baseline)
    final_days = context.lease.read(find_final_days, model.name, version)
    records = _get_recent_records(context)
    empty_days = {
        day for day in final_days.intersection(days, records) if not records[day].row_count
    }
    waiting_days = {
        day
        for day, record in records.items()
        if record.baseline_version == version and _only_awaits_labels(context, record)
    }
    days = [day for day in days if day not in final_days and day not in waiting_days]
    source = _compare_with_source(context, baseline, days)
    backfilled_days = context.reader.read_day_checksums(empty_days)
    last_final = get_last_final_day(model, context.now)

    def can_skip(day: date) -> bool:
        record = source.records.get(day)
        # Checksums can miss a change, so every day is read once more when it turns final.
        if not record or record.baseline_version != version or day <= last_final:
            return False
        # A table that is being reloaded looks purged, so such days stay open until then.
        if day in source.purged or (record.row_count and day not in source.checksums):
            return True
        if day > last_due:
            row_count = count_checksum_rows(source.checksums.get(day, {}))
            return row_count == count_checksum_rows(record.checksum)
        return record.input_digest == input_digest and are_checksums_equal(
            record.checksum, source.checksums.get(day, {})
        )

    return DueDays(sorted([*backfilled_days, *filterfalse(can_skip, days)]), source.purged)


def find_purged_days(
    context: RunContext, baseline: BaselineRecord | None, days: list[date]
) -> set[date]:
    """Return those of the sorted `days` whose stored results come from rows that are purged."""
    return _compare_with_source(context, baseline, days).purged


def _only_awaits_labels(context: RunContext, record: DayRecord) -> bool:
    """Return whether a day only waits for `labels.delay`, and is too old to expect more rows."""
    model, now = context.model, context.now
    last_loaded_in_full = get_last_loaded_day(model, now) - _LOOKBACK
    return (
        bool(record.row_count) and get_last_due_day(model, now) < record.day <= last_loaded_in_full
    )


def _compare_with_source(
    context: RunContext, baseline: BaselineRecord | None, days: list[date]
) -> _SourceComparison:
    """A day is purged if it has lost rows, and the previous day with rows has lost all of them."""
    records = _get_recent_records(context)
    if not records.keys() >= set(days):
        records = context.lease.read(get_day_records, context.model.name, days[0], days[-1])
    stored = {day: records[day] for day in days if day in records}
    checksums = context.reader.read_day_checksums(set(stored))
    shrunk_days = {
        day
        for day, record in stored.items()
        if count_checksum_rows(checksums.get(day, {}))
        # A checksum's rows include duplicates.
        < max(record.row_count, count_checksum_rows(record.checksum))
    }
    if not shrunk_days:
        return _SourceComparison(stored, checksums, set())
    populated = _list_populated_days(context, baseline, days[0] - _LOOKBACK, days[-1])
    previous_days = {day: before for before, day in pairwise(populated) if day in shrunk_days}
    remaining = context.reader.read_day_checksums(set(previous_days.values()))
    purged = {day for day, previous_day in previous_days.items() if previous_day not in remaining}
    return _SourceComparison(stored, checksums, purged)


def _list_populated_days(
    context: RunContext, baseline: BaselineRecord | None, first: date, last: date
) -> list[date]:
    """Return the evaluated days and the baseline's own days that had rows, in order."""
    records = context.lease.read(get_day_records, context.model.name, first, last)
    days = {day for day, record in records.items() if record.row_count}
    if baseline and baseline.inherited_from is None and (baseline.end_day or date.min) >= first:
        baseline_days = load_metrics(context, baseline).daily["day"].unique()
        days |= {day for day in baseline_days if day >= first}
    return sorted(days)


def _get_recent_records(context: RunContext) -> dict[date, DayRecord]:
    """Return the stored days of the revisit period, and of BACKFILL_LOOKBACK before it."""
    model, now = context.model, context.now
    first = get_last_final_day(model, now) - BACKFILL_LOOKBACK + DAY
    return context.lease.read(get_day_records, model.name, first, get_last_loaded_day(model, now))

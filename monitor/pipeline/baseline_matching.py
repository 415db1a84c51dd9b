"""Finds the stored baseline that edited settings still describe, and detects purged rows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl
import structlog

from monitor.config.calendar import DAY
from monitor.detection.baseline import BaselineMetrics
from monitor.detection.columns import ROW_COUNT
from monitor.errors import BaselineError, SourceError
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import (
    build_baseline_identity,
    have_same_predictions,
    list_identity_changes,
)
from monitor.source.checksums import DayChecksum, are_checksums_equal
from monitor.source.reader import SourceReader
from monitor.stats.compute import COUNT_COLUMNS
from monitor.stats.grouped_scores import GroupedScores
from monitor.store.baselines import (
    BaselineRecord,
    list_baselines,
    load_baseline_metrics,
    update_baseline_identity,
)
from monitor.store.days import find_populated_days, iterate_snapshots
from monitor.store.models import get_model_states

log = structlog.get_logger()

# With less than this share of its former rows, a baseline's rows count as purged.
MIN_REMAINING_SHARE = 0.8
# The number of stored days that stand in for a baseline whose rows are purged.
_SUBSTITUTE_DAY_COUNT = 3
_TOLERANCE = 1e-9
# Identity keys that affect only a baseline with repeated ids or pending labels.
_ROW_OUTCOME_KEYS = {"id", "pending_values"}


def find_matching_baseline(
    context: RunContext, records: Sequence[BaselineRecord], active_version: int | None
) -> BaselineRecord | None:
    """Return the record whose rows the settings select, and store their identity with it."""
    identity = build_baseline_identity(context.model)
    records = sorted(records, key=lambda item: (item.version != active_version, -item.version))
    record = next((r for r in records if not list_identity_changes(r.identity, identity)), None)
    if not record and records and _selects_same_rows(context, records[0], identity):
        record = records[0]
        context.edited_keys.update(list_identity_changes(record.identity, identity))
    if record and record.identity != identity:
        record = replace(record, identity=identity)
        with context.lease.write() as connection:
            update_baseline_identity(connection, record)
        log.info("baseline_unchanged", **context.model.log_fields, version=record.version)
    return record


def check_rows_not_purged(
    context: RunContext, current: BaselineMetrics, previous: BaselineRecord
) -> None:
    """Raise BaselineError if the source has lost rows that the `previous` version had."""
    stored = load_metrics(context, previous)
    if overlap := _find_overlap(context, previous):
        row_count, expected = (item.count_rows_between(*overlap) for item in (current, stored))
    else:
        changes = list_identity_changes(previous.identity, build_baseline_identity(context.model))
        is_same_table = not changes & {"start", "baseline_table", "baseline_query"}
        row_count, expected = current.count_rows(), stored.count_rows() if is_same_table else 0
    if row_count < MIN_REMAINING_SHARE * expected:
        raise BaselineError(
            f"The settings ask for a new baseline, but the source has {row_count:,} rows where "
            f"version {previous.version} had {expected:,}. Undo the change, choose another range, "
            "or accept the smaller baseline with: rocwatch baseline --accept"
        )


def check_model_not_renamed(context: RunContext, current: BaselineMetrics) -> None:
    """Raise BaselineError if another stored model had rows on the baseline's first, empty days.

    Without such a model, the range merely starts before the log does.
    """
    model, current_days = context.model, current.select_overall_days()
    if not model.baseline.start or model.baseline.start in current_days["day"]:
        return
    with context.lease.store.read() as connection:
        others = [
            (record, state.active)
            for name, state in get_model_states(connection).items()
            for record in list_baselines(connection, name)[-1:]
        ]
    for record, is_active in others:
        if not (overlap := _find_overlap(context, record)):
            continue
        stored = load_metrics(context, record)
        row_count, expected = (item.count_rows_between(*overlap) for item in (current, stored))
        auc = context.calculator.codec.get_flat_name("estimates", "auc", "value")
        keys = ["day", *COUNT_COLUMNS, pl.col(auc).round(9)]
        # Unrelated models can share any one of these signs.
        signs = (
            not is_active,
            have_same_predictions(record.identity, build_baseline_identity(model)),
            set(current_days.select(keys).rows())
            & set(stored.select_overall_days().select(keys).rows()),
        )
        if row_count < MIN_REMAINING_SHARE * expected and sum(map(bool, signs)) >= 2:
            raise BaselineError(
                f"The source has {row_count:,} rows from {overlap[0]} to {overlap[1]}, where the "
                f"baseline of the model {record.model} had {expected:,}. If that model was renamed "
                "after those rows were purged, restore its name to keep its baseline. Otherwise "
                "choose another range, or accept the smaller baseline with: "
                "rocwatch baseline --accept"
            )


def load_metrics(context: RunContext, record: BaselineRecord) -> BaselineMetrics:
    with context.lease.store.read() as connection:
        return load_baseline_metrics(connection, record)


def _find_overlap(context: RunContext, record: BaselineRecord) -> tuple[date, date] | None:
    start, end = context.model.baseline.start, context.model.baseline.end
    if start and end and record.start_day and record.end_day:
        return max(start, record.start_day), min(end, record.end_day)
    return None


def _selects_same_rows(
    context: RunContext, record: BaselineRecord, identity: dict[str, Any]
) -> bool:
    """Return whether the edits since `record` leave its rows and their outcomes the same."""
    changes = list_identity_changes(record.identity, identity) - {"table", "query"}
    first, last, calculator = record.start_day, record.end_day, context.calculator
    if not first or not last:
        if not changes or changes - {"baseline_query", *_ROW_OUTCOME_KEYS}:
            return not changes
        groups = GroupedScores.from_frame(context.reader.read_baseline_table())
        current = calculator.codec.flatten_frame(calculator.compute_metrics(groups)).drop("day")
        stored = load_metrics(context, record)
        return _have_same_values(stored.drop_segment_baselines().pooled, current)
    if changes - _ROW_OUTCOME_KEYS:
        return False
    is_same = None if changes else _compare_with_previous_query(context, record, first, last)
    if is_same is None:
        stored = load_metrics(context, record).drop_segment_baselines()
        is_same = _compare_with_stored_days(context, stored.daily, first, last)
    return _compare_substitute_days(context, record) if is_same is None else is_same


def _compare_substitute_days(context: RunContext, record: BaselineRecord) -> bool:
    """Decide by the earliest evaluated days whose rows remain."""
    since = context.reader.find_earliest_day(record.first_monitored_day)
    if not since:
        return False
    with context.lease.store.read() as connection:
        days = find_populated_days(connection, record.model, record.version)
        days = [day for day in days if day >= since][:_SUBSTITUTE_DAY_COUNT]
        if not days:
            return False
        snapshots = iterate_snapshots(connection, record.model, record.version, days[0], days[-1])
        frames = [frame.with_columns(day=day) for day, _, frame in snapshots if frame is not None]
    first = record.first_monitored_day
    is_same = _compare_with_previous_query(context, record, first, days[-1])
    if is_same is None and frames:
        stored = pl.concat(frames, how="diagonal_relaxed").filter(ROW_COUNT > 0)
        is_same = _compare_with_stored_days(context, stored, days[0], days[-1])
    return bool(is_same)


def _compare_with_previous_query(
    context: RunContext, record: BaselineRecord, first: date, last: date
) -> bool | None:
    """Return whether both queries give the same rows, or None if the previous one cannot tell."""
    model = context.model
    source = model.source.model_copy(
        update={key: record.identity[key] for key in ("table", "query")}
    )
    previous: dict[date, DayChecksum]
    try:
        with SourceReader(
            model.model_copy(update={"source": source}), context.stop_event
        ) as reader:
            previous = reader.read_checksums(first, last)
    except SourceError:
        # Its table may be gone, or it may lack a column that the same edit added.
        return None
    if not previous:
        return None
    current = context.reader.read_checksums(first, last)
    if previous.keys() < current.keys() and max(current.keys() - previous.keys()) < min(previous):
        # The new query may read an archive of the rows that the previous one has lost.
        return None
    return previous.keys() == current.keys() and all(
        are_checksums_equal(checksum, current[day]) for day, checksum in previous.items()
    )


def _compare_with_stored_days(
    context: RunContext, stored: pl.DataFrame, first: date, last: date
) -> bool | None:
    """Return whether the days that remain have the `stored` metrics, or None if none remains."""
    calculator = context.calculator
    frames = [
        calculator.compute_daily_estimates(chunk.scores)
        for chunk in context.reader.read_chunks(first, last)
    ]
    current = calculator.codec.flatten_frame(pl.concat(frames))
    if current.is_empty():
        return None
    earliest: date = current.select(pl.min("day")).item()
    is_earliest = pl.col("day") == earliest
    stored_count, row_count = (
        frame.filter(is_earliest).select(ROW_COUNT.max()).item() or 0 for frame in (stored, current)
    )
    # A purge leaves the oldest remaining day incomplete.
    is_remaining = pl.col("day") >= earliest + DAY * (row_count < stored_count)
    stored, current = stored.filter(is_remaining), current.filter(is_remaining)
    if stored.is_empty() and current.is_empty():
        return None
    # A series of a dimension that has left the settings cannot be compared.
    stored = stored.filter(pl.col("series_id").is_in(list(calculator.series)))
    return set(stored["day"]) == set(current["day"]) and _have_same_values(stored, current)


def _have_same_values(stored: pl.DataFrame, current: pl.DataFrame) -> bool:
    """Return whether each row of `stored` has an equal row in `current`, in the shared metrics."""
    keys = [name for name in ("day", "series_id") if name in current]
    names = [
        name
        for name in current.columns
        if name in stored and name.startswith((*COUNT_COLUMNS, "estimates", "threshold_at_fpr"))
    ]
    joined = stored.select(*keys, *names).join(current.select(*keys, *names), keys, "left")
    differences = [
        (pl.col(name) - pl.col(f"{name}_right")).abs().fill_nan(0)
        > _TOLERANCE * (1 + pl.col(name).abs())
        for name in names
    ]
    return joined.filter(
        pl.any_horizontal(pl.col("n_pos_right").is_null(), *differences)
    ).is_empty()

"""Selects, builds or refreshes the baseline that a model's settings describe."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from importlib import import_module

import polars as pl
import structlog

from monitor.concurrency import run_in_background
from monitor.config.calendar import (
    DAY,
    get_last_due_day,
    get_last_final_day,
    get_last_loaded_day,
    list_days,
)
from monitor.detection.baseline import (
    Baseline,
    BaselineMetrics,
    build_baseline,
    build_pending_baseline,
    fit_baseline,
)
from monitor.detection.columns import LABELLED_COUNT, ROW_COUNT
from monitor.detection.drift.reference import TABLE_DAY
from monitor.detection.engine import is_segment_configured
from monitor.errors import BaselineError, SpoolingError
from monitor.pipeline.baseline_matching import (
    MIN_REMAINING_SHARE,
    check_model_not_renamed,
    check_rows_not_purged,
    find_matching_baseline,
    load_metrics,
)
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import (
    build_baseline_identity,
    compute_options_digest,
    have_same_predictions,
)
from monitor.pipeline.memory_limit import DISK_ADVICE, MEMORY_ADVICE, BaselineSize
from monitor.source.checksums import DayChecksum, are_checksums_equal, compute_checksums
from monitor.source.reader import Chunk
from monitor.stats.grouped_scores import GroupedScores
from monitor.store.baselines import (
    BaselineRecord,
    get_baseline,
    list_baselines,
    save_baseline,
)
from monitor.store.days import get_latest_day, reopen_days
from monitor.store.exclusions import find_excluded_days
from monitor.store.models import request_replay
from monitor.store.results import replace_baseline_results
from monitor.store.series import list_model_series, register_series

log = structlog.get_logger()

_MAX_LISTED_LABELS = 5


@dataclass(frozen=True)
class _SourceBaseline:
    """A baseline as the source's current rows give it."""

    metrics: BaselineMetrics
    # By ISO date. Empty once the revisit period is over.
    checksums: dict[str, DayChecksum]
    invalid_labels: list[str]


def ensure_baseline(
    context: RunContext, accept_fewer_rows: bool = False, prefetch_until: date | None = None
) -> BaselineRecord | None:
    """Return the record of the configured baseline, building or refreshing it if needed.

    Returns None while its range has not ended. When it is built, the days after it are prefetched
    up to `prefetch_until`.
    """
    model, last_loaded = context.model, get_last_loaded_day(context.model, context.now)
    records = context.lease.read(list_baselines, model.name)
    previous_version = context.lease.state.baseline_version
    own_records = [record for record in records if record.inherited_from is None]
    if record := find_matching_baseline(context, own_records, previous_version):
        return refresh_baseline(context, record)
    if model.baseline.end and model.baseline.end > last_loaded:
        return None
    version = len(records) + 1
    return _create_baseline(context, own_records, version, accept_fewer_rows, prefetch_until)


def load_baseline(context: RunContext, record: BaselineRecord | None) -> Baseline:
    """Return the stored baseline of `record`, or a pending one without a record."""
    excluded_days = _load_excluded_days(context)
    if not record:
        return build_pending_baseline(context.calculator, excluded_days)
    first, last = record.start_day, record.end_day
    metrics = load_metrics(context, record)
    if context.model.segment_bins:
        # Other edges give other segments in the same dimension.
        with context.lease.store.read() as connection:
            series = list_model_series(connection, record.model)
        ids = [item.id for item in series if is_segment_configured(item.segment, context.model)]
        metrics = metrics.select_series(metrics.pooled.filter(pl.col("series_id").is_in(ids)))
    baseline = build_baseline(
        context.calculator,
        metrics,
        list_days(first, last) if first and last else [],
        record.first_monitored_day,
        record.version,
        record.provisional,
        excluded_days,
    )
    return replace(baseline, inherited_from=record.inherited_from)


def apply_exclusions(context: RunContext, record: BaselineRecord) -> BaselineRecord:
    """Update the baseline in place if the exclusions of its days have changed.

    The days that were compared with it become due again.
    """
    stored, excluded_days = load_metrics(context, record), _load_excluded_days(context)
    if stored.has_exclusions(excluded_days):
        return record
    metrics = stored.mark_exclusions(excluded_days)
    # An inherited baseline's rows are another version's, which passes on the exact result.
    if record.inherited_from is None and not stored.drop_segment_baselines().has_exclusions(
        excluded_days
    ):
        current = _read_baseline(context).metrics
        # A single missing day would be lost for good, while the daily values lose little.
        if current.is_testable and _has_all_days(current, stored):
            metrics = current.add_segment_baselines(metrics)
        else:
            log.warning(
                "baseline_approximated",
                **context.model.log_fields,
                reason="its rows are gone or fewer, so it is pooled from its daily values",
            )
    return save_baseline_metrics(
        context, replace(record, built_at=context.now), metrics, reopen=True
    )


def save_segment_baselines(context: RunContext, version: int, added: BaselineMetrics) -> Baseline:
    """Add segments' own baselines to the stored `version`, and return the result."""
    with context.lease.store.read() as connection:
        record = get_baseline(connection, context.model.name, version)
    assert record
    metrics = load_metrics(context, record).add_segment_baselines(added)
    log.info("segment_baselines_added", **context.model.log_fields, series=len(added.pooled))
    return load_baseline(context, save_baseline_metrics(context, record, metrics))


def _has_all_days(current: BaselineMetrics, stored: BaselineMetrics) -> bool:
    """Return whether `current` has at least the `stored` number of rows on each day."""
    counts = dict(current.select_overall_days().select("day", ROW_COUNT).iter_rows())
    stored_counts = stored.select_overall_days().select("day", ROW_COUNT)
    return all(counts.get(day, 0) >= count for day, count in stored_counts.iter_rows())


def _load_excluded_days(context: RunContext) -> set[date]:
    with context.lease.store.read() as connection:
        return find_excluded_days(connection, context.model.name)


def _read_baseline(context: RunContext, prefetch_until: date | None = None) -> _SourceBaseline:
    # The import takes 0.2 s, which a small run would otherwise spend after its queries.
    run_in_background(partial(import_module, "scipy.special"))
    try:
        return _fit_source_rows(context, prefetch_until)
    except MemoryError:
        raise BaselineError(f"The baseline does not fit in memory. {MEMORY_ADVICE}") from None
    except SpoolingError as error:
        raise BaselineError(f"{error} {DISK_ADVICE}") from None


def _fit_source_rows(context: RunContext, prefetch_until: date | None) -> _SourceBaseline:
    first, last = context.model.baseline.start, context.model.baseline.end
    size = BaselineSize(context.calculator)
    if not first or not last:
        table = Chunk(TABLE_DAY, TABLE_DAY, context.reader.read_baseline_table(), [])
        size.add_scores(table.scores, read_share=1)
        context.on_chunk(context.model, table)
        return _SourceBaseline(fit_baseline(context.calculator, [table.scores], []), {}, [])
    days = list_days(first, last)
    may_change = last > get_last_final_day(context.model, context.now)
    checksums, invalid_labels = dict[str, DayChecksum](), list[str]()

    def read_chunks() -> Iterator[GroupedScores]:
        context.report_progress("baseline", 0, len(days))
        for chunk in context.reader.read_chunks(first, last, prefetch_until):
            read_count = (chunk.last - first).days + 1
            size.add_scores(chunk.scores, read_count / len(days))
            yield chunk.scores
            context.on_chunk(context.model, chunk)
            invalid_labels.extend(chunk.invalid_labels)
            if may_change:
                by_day = compute_checksums(chunk.groups)
                checksums.update({str(day): checksum for day, checksum in by_day.items()})
            context.report_progress("baseline", read_count, len(days))
            # Frees the chunk before the next one is read.
            del chunk

    metrics = fit_baseline(context.calculator, read_chunks(), days, _load_excluded_days(context))
    return _SourceBaseline(metrics, checksums, invalid_labels)


def _create_baseline(
    context: RunContext,
    earlier_records: list[BaselineRecord],
    version: int,
    accept_fewer_rows: bool,
    prefetch_until: date | None,
) -> BaselineRecord | None:
    model = context.model
    current = _read_baseline(context, prefetch_until)
    if not earlier_records and not accept_fewer_rows and model.model_version is None:
        check_model_not_renamed(context, current.metrics)
    if not current.metrics.is_testable:
        _check_labels_not_due(context, current)
        if not current.metrics.count_rows():
            return None
    if earlier_records and not accept_fewer_rows:
        check_rows_not_purged(context, current.metrics, earlier_records[-1])
    record = BaselineRecord(
        model=model.name,
        version=version,
        identity=build_baseline_identity(model),
        options_digest=compute_options_digest(model),
        start_day=model.baseline.start,
        end_day=model.baseline.end,
        first_monitored_day=_find_first_monitored_day(context, earlier_records),
        provisional=False,
        built_at=context.now,
        checksums=current.checksums,
    )
    return save_baseline_metrics(context, record, current.metrics)


def _check_labels_not_due(context: RunContext, current: _SourceBaseline) -> None:
    """Raise BaselineError for a baseline that cannot be tested against, unless it is too early."""
    end = context.model.baseline.end
    if not end or end <= get_last_due_day(context.model, context.now):
        context.reader.validate_source()
        raise BaselineError(_describe_untestable_baseline(context, current))


def _find_first_monitored_day(context: RunContext, earlier_records: list[BaselineRecord]) -> date:
    model = context.model
    if model.baseline.end:
        return model.baseline.end + DAY
    identity = build_baseline_identity(model)
    if earlier_records and have_same_predictions(earlier_records[-1].identity, identity):
        # A new holdout usually means a new model, which did not score the days so far.
        with context.lease.store.read() as connection:
            if latest_day := get_latest_day(connection, model.name):
                return latest_day + DAY
    return context.reader.find_earliest_day() or get_last_due_day(model, context.now)


def refresh_baseline(context: RunContext, record: BaselineRecord) -> BaselineRecord:
    """Take in late labels, and add the metrics that changed settings require."""
    rows_changed = _have_rows_changed(context, record)
    if not record.has_labels and record.end_day:
        is_due = record.end_day <= get_last_due_day(context.model, context.now)
        rows_changed = rows_changed or is_due
    digest = compute_options_digest(context.model)
    # Marks metrics that could not be added because the baseline's rows were absent.
    deferred_digest = f"deferred:{digest}"
    is_current = record.options_digest == digest and not rows_changed
    if is_current and record.checksums is None:
        return record
    stored = load_metrics(context, record)
    min_row_count = MIN_REMAINING_SHARE * stored.count_rows()
    if is_current or (
        record.options_digest == deferred_digest and not _has_source_rows(context, min_row_count)
    ):
        unchanged = _update_label_state(context, record, stored) == record
        return record if unchanged else save_baseline_metrics(context, record, stored)

    current = _read_baseline(context)
    if not record.has_labels and not current.metrics.is_testable:
        _check_labels_not_due(context, current)
    is_usable = current.metrics.is_testable or not record.has_labels
    if is_usable and current.metrics.count_rows() >= min_row_count:
        record = replace(record, options_digest=digest)
        metrics = current.metrics
        if rows_changed:
            record = replace(record, built_at=context.now, checksums=current.checksums)
        else:
            metrics = stored.drop_segment_baselines().fill_missing(metrics)
        return save_baseline_metrics(context, record, metrics.add_segment_baselines(stored))
    log.warning(
        "baseline_kept",
        **context.model.log_fields,
        reason="its rows are gone or fewer, so what the settings add has no baseline",
    )
    if record.options_digest != digest:
        record = replace(record, options_digest=deferred_digest)
    # The checksums stay, since the table may only be in the middle of a reload.
    return save_baseline_metrics(context, record, stored)


def _has_source_rows(context: RunContext, min_row_count: float) -> bool:
    """Return whether the source has `min_row_count` baseline rows, with two of each class."""
    start, end, reader = context.model.baseline.start, context.model.baseline.end, context.reader
    groups = reader.count_labels(start, end) if start and end else reader.read_baseline_table()
    counts = groups.group_by("outcome").agg(pl.sum("rows"))
    classes = counts.filter(pl.col("outcome") >= 0, pl.col("rows") >= 2)
    return len(classes) >= 2 and int(counts["rows"].sum()) >= min_row_count


def _have_rows_changed(context: RunContext, record: BaselineRecord) -> bool:
    if record.checksums is None or not record.start_day or not record.end_day:
        return False
    checksums = context.reader.read_checksums(record.start_day, record.end_day)
    return len(checksums) != len(record.checksums) or not all(
        are_checksums_equal(checksum, record.checksums.get(str(day), {}))
        for day, checksum in checksums.items()
    )


def _update_label_state(
    context: RunContext, record: BaselineRecord, metrics: BaselineMetrics
) -> BaselineRecord:
    """Return `record` as of now. Checksums are dropped once the revisit period is over."""
    model, now, end = context.model, context.now, record.end_day
    if record.checksums is None or not end or end <= get_last_final_day(model, now):
        return replace(record, checksums=None, provisional=False)
    has_unlabelled_rows = metrics.count_rows(pl.col("n_unlabelled")) > 0
    return replace(record, provisional=end > get_last_due_day(model, now) or has_unlabelled_rows)


def save_baseline_metrics(
    context: RunContext, record: BaselineRecord, metrics: BaselineMetrics, reopen: bool = False
) -> BaselineRecord:
    """With `reopen`, the same transaction makes the baseline's evaluated days due again."""
    calculator, record = context.calculator, _update_label_state(context, record, metrics)
    schema = calculator.empty_metrics.drop("day").schema
    results = calculator.codec.nest_frame(metrics.resolve_exclusions(context.model).pooled, schema)
    with context.lease.write() as connection:
        register_series(connection, record.model, calculator.series.values())
        save_baseline(connection, record, metrics)
        replace_baseline_results(connection, record.model, record.version, results)
        if reopen:
            reopen_days(connection, record.model, record.version)
            request_replay(connection, record.model, record.first_monitored_day)
    return record


def _describe_untestable_baseline(context: RunContext, current: _SourceBaseline) -> str:
    options, metrics = context.model.baseline, current.metrics
    name = f"The baseline {options.start} to {options.end}" if options.end else "The baseline"
    if not metrics.count_rows() and metrics.count_rows_between():
        return f"{name} has rows only on excluded days. `rocwatch exclude list` shows them."
    if not metrics.count_rows():
        first = context.reader.find_earliest_day() if options.end else None
        return f"{name} has no rows." + (f" The source's first day is {first}." if first else "")
    counts = {
        "labelled": metrics.count_rows(LABELLED_COUNT),
        "positive": 0 if context.model.columns.classes else metrics.count_rows(pl.col("n_pos")),
        "unlabelled": metrics.count_rows(pl.col("n_unlabelled")),
        "invalid": metrics.count_rows(pl.col("n_invalid")),
    }
    summary = ", ".join(
        f"{count:,} {outcome}"
        for outcome, count in counts.items()
        if count or outcome == "labelled"
    )
    labels = ", ".join(map(repr, sorted(set(current.invalid_labels))[:_MAX_LISTED_LABELS]))
    hint = f" These labels match no class: {labels}." if labels else ""
    return (
        f"{name} needs two rows of each class, and has {summary}.{hint} Check the baseline, "
        "columns, positive_label and negative_label settings."
    )

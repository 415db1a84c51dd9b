"""Computes the days of each chunk of rows, applies the alert rules, and stores the results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import date

import polars as pl
import structlog

from monitor.config.calendar import (
    find_contiguous_ranges,
    get_last_due_day,
    get_last_final_day,
    list_days,
)
from monitor.detection.columns import ROW_COUNT
from monitor.detection.comparison import compare_to_baseline
from monitor.detection.day_metrics import IS_EARLY, DayMetrics, split_by_day
from monitor.detection.diagnostics import MAX_ROUNDING_ERROR
from monitor.detection.engine import RETIRE_AFTER, build_result_frame
from monitor.detection.rules.release import compare_to_incumbent
from monitor.detection.segment_baselines import SegmentBaselineCollector
from monitor.detection.types import AlertKind
from monitor.pipeline.baselines import (
    load_baseline,
    save_segment_baselines,
)
from monitor.pipeline.context import RunContext
from monitor.pipeline.due_days import DueDays
from monitor.pipeline.fingerprints import compute_input_digest
from monitor.pipeline.incumbents import load_incumbent_metrics
from monitor.pipeline.replay import ReplaySession, replay_alert_rules
from monitor.source.checksums import DayChecksum, compute_checksums
from monitor.source.reader import Chunk
from monitor.store.baselines import BaselineRecord
from monitor.store.days import (
    EARLY_DIGEST,
    DayRecord,
    carry_over_day,
    find_checkpoints,
    find_first_replayable_day,
    get_day_records,
    has_days_after,
    save_days,
)
from monitor.store.drift_state import set_synced
from monitor.store.models import get_model_state, request_replay
from monitor.store.results import replace_curves, replace_results
from monitor.store.series import register_series

log = structlog.get_logger()

# Bounds the memory and the duration of one transaction.
_RESULT_BATCH_SIZE = 30_000


class DayEvaluator:
    """`is_rebuilt` says that exclusions have just changed the baseline `record`."""

    def __init__(
        self,
        context: RunContext,
        record: BaselineRecord | None,
        is_rebuilt: bool = False,
    ) -> None:
        self.baseline = load_baseline(context, record)
        self._input_digest = compute_input_digest(context.model, record)
        self._context = context
        self._model_name = context.model.name
        self._last_final_day = get_last_final_day(context.model, context.now)
        self._last_due_day = get_last_due_day(context.model, context.now)
        self._is_rebuilt = is_rebuilt
        self._session = ReplaySession(context, self.baseline)
        self._collector = SegmentBaselineCollector(context.calculator.series, self._load_days)

    def evaluate_due_days(self, due: DueDays, report_row_count: Callable[[int], None]) -> None:
        """Read and store the due days, then replay the alert rules over any later ones."""
        context, done_count = self._context, 0
        context.report_progress("days", done_count, len(due.days))
        for first, last in find_contiguous_ranges(due.days):
            with closing(context.reader.read_chunks(first, last)) as chunks:
                for chunk in chunks:
                    self._evaluate_chunk(chunk, due.purged)
                    context.on_chunk(context.model, chunk)
                    report_row_count(int(chunk.groups["rows"].sum()))
                    done_count += (chunk.last - chunk.first).days + 1
                    context.report_progress("days", done_count, len(due.days))
                    # Frees the chunk before the next one is read.
                    del chunk
        replay_alert_rules(context, self.baseline, self._is_rebuilt)

    def _evaluate_chunk(self, chunk: Chunk, purged: set[date]) -> None:
        """Store the days of `chunk`. One that is `purged` or has no rows left keeps its results."""
        days = list_days(chunk.first, chunk.last)
        if chunk.invalid_labels:
            log.warning(
                "invalid_labels",
                **self._context.model.log_fields,
                values=chunk.invalid_labels,
                up_to=str(chunk.last),
            )
        with self._context.lease.store.read() as connection:
            records = get_day_records(connection, self._model_name, chunk.first, chunk.last)
        group_counts = dict(chunk.groups["day"].value_counts().iter_rows())
        lost_days = {
            day
            for day, record in records.items()
            if record.row_count and (day in purged or day not in group_counts)
        }
        for batch in self._split_into_batches(days, group_counts, lost_days):
            self._context.check_cancelled()
            if batch[0] in lost_days:
                self._keep_stored_results([records[day] for day in batch])
            else:
                self._evaluate_days(chunk if batch == days else _select_days(chunk, batch))

    def _split_into_batches(
        self, days: list[date], group_counts: Mapping[date, int], lost_days: set[date]
    ) -> Iterator[list[date]]:
        """Yield runs of days of bounded size, each either wholly in `lost_days` or outside it."""
        batch: list[date] = []
        result_count, series_count = 0, len(self.baseline.pooled)
        for day in days:
            if batch and (
                result_count >= _RESULT_BATCH_SIZE or (day in lost_days) != (batch[0] in lost_days)
            ):
                yield batch
                batch, result_count = [], 0
            batch.append(day)
            result_count += max(group_counts[day], series_count) if day in group_counts else 1
        yield batch

    def _evaluate_days(self, chunk: Chunk) -> None:
        days = list_days(chunk.first, chunk.last)
        metrics = self._context.calculator.compute_metrics(chunk.scores, self.baseline.pooled)
        compared = self._compare_days(metrics, days)
        added = self._collector.collect_baselines(self.baseline, compared, self._last_final_day)
        if added and self.baseline.version:
            self.baseline = save_segment_baselines(self._context, self.baseline.version, added)
            self._session = ReplaySession(self._context, self.baseline)
            compared = self._compare_days(metrics, days)
        checksums = {}
        if days[-1] > self._last_final_day:
            checksums = compute_checksums(chunk.groups.filter(pl.col("day") > self._last_final_day))
        self._store_days(days, compared, checksums)

    def _compare_days(self, metrics: pl.DataFrame, days: list[date]) -> pl.DataFrame:
        compared = compare_to_baseline(metrics, days, self.baseline)
        if days[-1] > self._last_due_day:
            compared = compared.with_columns((pl.col("day") > self._last_due_day).alias(IS_EARLY))
        if (incumbent := load_incumbent_metrics(self._context, days)) is not None:
            compared = compare_to_incumbent(compared, incumbent, self.baseline.codec)
        return compared

    def _load_days(self, first: date, last: date) -> Iterator[DayMetrics]:
        with self._context.lease.store.read() as connection:
            yield from self._session.load_days(connection, first, last)

    def _store_days(
        self, days: list[date], compared: pl.DataFrame, checksums: Mapping[date, DayChecksum]
    ) -> None:
        """Write results, curves, checkpoints and alerts in one transaction."""
        context, name, version = self._context, self._model_name, self.baseline.version
        # Once the alerts have retired, a long run of empty days changes nothing day by day.
        last_eventful_day = (
            max(compared.filter(ROW_COUNT > 0)["day"].unique(), default=days[0]) + RETIRE_AFTER
        )
        with context.lease.write() as connection:
            # An alert's root causes come from the stored series and curves.
            register_series(connection, name, context.calculator.series.values())
            replace_curves(connection, name, days, compared)
            # A day whose history has expired gets new metrics, but keeps its checkpoint.
            first_replayable = find_first_replayable_day(connection, name, version)
            expired_days = [day for day in days if day < first_replayable]
            kept_checkpoints = find_checkpoints(connection, name, version, expired_days)
            day_metrics = split_by_day(compared, self.baseline.codec, self._last_final_day)
            results, day_rows = [], []
            for replayed in self._session.replay_days(connection, days[0], day_metrics):
                day = replayed.result.day
                record = DayRecord(
                    day=day.day,
                    baseline_version=version,
                    status=replayed.status,
                    row_count=replayed.row_count,
                    final=day.final,
                    input_digest=EARLY_DIGEST if day.is_early else self._input_digest,
                    checksum=checksums.get(day.day, {}),
                )
                checkpoint = kept_checkpoints.get(day.day, replayed.checkpoint)
                day_rows.append((record, checkpoint, day.frame))
                results.append(replayed.result)
                if context.is_backtest and (day.day <= last_eventful_day or day.day == days[-1]):
                    self._session.report_day(connection, day.day)
            save_days(connection, name, day_rows)
            # If the run ends before `on_chunk` resets this flag, the next one reads the days again.
            set_synced(connection, name, AlertKind.VOLUME, (days[0], days[-1]), False)
            if not context.is_backtest:
                result_rows = compared.with_columns(build_result_frame(results))
                replace_results(connection, name, version, days, result_rows)
            if (
                kept_checkpoints
                or get_model_state(connection, name).replay_from
                or has_days_after(connection, name, version, days[-1])
            ):
                request_replay(connection, name, days[0])
            elif not context.is_backtest:
                self._session.save_alerts(connection)
        self._log_days(days, compared)

    def _keep_stored_results(self, records: list[DayRecord]) -> None:
        with self._context.lease.write() as connection:
            for record in records:
                final = record.final or record.day <= self._last_final_day
                carry_over_day(connection, self._model_name, record, self.baseline.version, final)
            request_replay(connection, self._model_name, records[0].day)
        log.warning(
            "results_kept",
            **self._context.model.log_fields,
            first=str(records[0].day),
            last=str(records[-1].day),
            reason="the source no longer has these days' rows",
        )

    def _log_days(self, days: list[date], compared: pl.DataFrame) -> None:
        log.info(
            "days_evaluated",
            **self._context.model.log_fields,
            first=str(days[0]),
            last=str(days[-1]),
            results=len(compared),
        )
        error_bound = compared.filter("overall").select(pl.max("auc_error_bound")).item()
        if error_bound and error_bound > MAX_ROUNDING_ERROR:
            log.warning(
                "rounding_too_coarse",
                **self._context.model.log_fields,
                auc_error_bound=error_bound,
                setting="source.round_scores",
            )


def _select_days(chunk: Chunk, days: list[date]) -> Chunk:
    groups = chunk.groups.filter(pl.col("day").is_between(days[0], days[-1]))
    return Chunk(days[0], days[-1], groups, chunk.invalid_labels)

"""Summarizes the volume and scores of the chunks that a run reads anyway.

The source is only queried for days that were evaluated before they had a reference.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date

import polars as pl

from monitor.config.calendar import DAY, find_contiguous_ranges, list_days
from monitor.config.model import Model
from monitor.detection.drift.reference import (
    MAX_SCORE_FIT_ROWS,
    MIN_CONSTANT_ROWS,
    TABLE_DAY,
    Reference,
    fit_score_bins,
    select_first_days,
    select_fit_days,
)
from monitor.detection.drift.summaries import Statistic, Summaries
from monitor.detection.types import AlertKind
from monitor.errors import SourceError
from monitor.pipeline.drift_references import DayRange, DriftReferences
from monitor.source.reader import Chunk, SourceReader
from monitor.stats.grouped_scores import count_day_rows
from monitor.store import drift_state
from monitor.store.baselines import list_baselines
from monitor.store.days import get_day_records
from monitor.store.series import register_series

# Days without summaries are read this far before a day that is tested, to be its history.
WARM_UP = 28 * DAY
# Chunks wait in memory for their reference up to this size. Beyond it they are read again.
_MAX_WAITING_BYTES = 100_000_000


class ScoreCollector:
    def __init__(self, references: DriftReferences) -> None:
        self._references, self._context = references, references.context
        # The days that the run has read for its own work.
        self.run_days: set[date] = set()
        # By model key, while it has no reference.
        self._waiting: dict[str, list[Chunk]] = defaultdict(list)
        self._ranges: dict[str, DayRange | None] = {}
        self._registered_count = 0

    def add_chunk(self, model: Model, chunk: Chunk) -> None:
        key, baseline = model.name, model.baseline
        self.run_days.update(list_days(chunk.first, chunk.last))
        if baseline.first and baseline.start and baseline.end and model.model_version is None:
            self._ranges.setdefault(key, (baseline.start, baseline.end))
        self._take_chunk(key, chunk)

    def complete_summaries(self, last_day: date) -> None:
        """Create the references that are due, and read the recent days that lack summaries."""
        references = self._references
        tested_days = sorted({last_day, *self.run_days} - {TABLE_DAY})
        recent_days = {
            day
            for first, last in find_contiguous_ranges(tested_days)
            for day in list_days(first - WARM_UP, last)
        }
        for key in references.row_keys:
            version = references.versions.get(key)
            days = recent_days & version.row_counts.keys() if version else recent_days
            if version and days:
                self._discard_constant_reference(key, last_day)
            if days and not references.get_reference(key, AlertKind.SCORE_DRIFT):
                self._create_reference(key, last_day)
            self._waiting.pop(key, None)
            if days and (missing_days := self._find_missing_days(key, days)):
                self._read_days(key, missing_days)

    def _take_chunk(self, key: str, chunk: Chunk) -> None:
        if reference := self._references.get_reference(key, AlertKind.SCORE_DRIFT):
            self._save_chunk(key, chunk, reference)
            return
        waiting = self._waiting[key]
        waiting.append(chunk)
        if day := self._find_constant_first_day(key, chunk):
            self._ranges[key] = day, day
        if reference := self._fit_reference(key):
            self._references.save_reference(key, AlertKind.SCORE_DRIFT, reference)
            while waiting:
                self._save_chunk(key, waiting.pop(0), reference)
            return
        self._save_chunk(key, chunk, None)
        day_range = self._get_reference_range(key)
        is_needed = day_range and chunk.first <= day_range[1] and day_range[0] <= chunk.last
        if (
            not is_needed
            and sum(item.groups.estimated_size() for item in waiting) > _MAX_WAITING_BYTES
        ):
            waiting.pop()

    def _find_constant_first_day(self, key: str, chunk: Chunk) -> date | None:
        """Return a version's first day if its scores are constant, so that it is tested at once."""
        references = self._references
        if not (version := references.versions.get(key)):
            return None
        day, baseline_end = version.first_day, references.model.baseline.end or date.min
        if (
            not chunk.first <= day <= chunk.last
            or day <= baseline_end
            or day in references.excluded_days
            or version.row_counts[day] < MIN_CONSTANT_ROWS
            or (key, AlertKind.SCORE_DRIFT) in references.outdated
        ):
            return None
        bins = fit_score_bins(references.model, chunk.groups.filter(day=day))
        return day if Reference(day, day, bins).is_constant else None

    def _discard_constant_reference(self, key: str, last_day: date) -> None:
        """Select new reference days for a version whose constant scores have started to vary."""
        references, kind = self._references, AlertKind.SCORE_DRIFT
        if not (reference := references.get_reference(key, kind)) or not reference.is_constant:
            return
        with self._context.lease.store.read() as connection:
            by_day = drift_state.load_summaries(connection, key, kind, reference.last_day, last_day)
        row_counts = [
            (day, int(part.row_counts.max()))
            for day, part in by_day.items()
            if any((table[:, Statistic.RANGE] > 0).any() for table in part.tables)
        ]
        if days := select_first_days(row_counts, references.excluded_days):
            references.discard_reference(key, kind)
            self._ranges[key] = days[0], days[-1]

    def _get_reference_range(self, key: str) -> DayRange | None:
        """Return the days of a new reference, or None until they are known and have ended."""
        references = self._references
        if not self._ranges.get(key):
            is_version = key in references.versions
            self._ranges[key] = (
                self._find_version_range(key) if is_version else references.find_baseline_range()
            )
        day_range = self._ranges[key]
        return day_range if day_range and day_range[1] <= references.last_ended_day else None

    def _find_version_range(self, key: str) -> DayRange | None:
        """Return the baseline range if the version has served in it, and else its first days."""
        baseline, excluded_days = self._references.model.baseline, self._references.excluded_days
        counts = self._references.versions[key].row_counts
        since = baseline.start or date.min
        days = select_first_days(
            [item for item in counts.items() if item[0] >= since], excluded_days
        )
        return (days[0], max(days[-1], baseline.end or date.min)) if days else None

    def _fit_reference(self, key: str) -> Reference | None:
        """Return the reference, if the waiting chunks have the days that its bins are fitted on."""
        if not (day_range := self._get_reference_range(key)):
            return None
        version, excluded_days = self._references.versions.get(key), self._references.excluded_days
        chunks = {
            day: item for item in self._waiting[key] for day in list_days(item.first, item.last)
        }
        day_column = pl.col("day").fill_null(TABLE_DAY)
        counts: dict[date, int] = {}
        for chunk in self._waiting[key]:
            counts.update(count_day_rows(chunk.groups).with_columns(day_column).iter_rows())
        available: list[tuple[date, int]] = []
        for day in list_days(*day_range):
            if day in excluded_days or (version and day not in version.row_counts):
                continue
            if day not in chunks:
                if sum(count for _, count in available) < MAX_SCORE_FIT_ROWS:
                    return None
                break
            available.append((day, counts.get(day, 0)))
        if not (days := select_fit_days(available, MAX_SCORE_FIT_ROWS)):
            return None
        groups = pl.concat(
            chunk.groups.select("day", "outcome", pl.selectors.list()).filter(
                day_column.is_in([day for day in days if chunks[day] is chunk])
            )
            for chunk in self._waiting[key]
        )
        return Reference(*day_range, fit_score_bins(self._references.model, groups))

    def _create_reference(self, key: str, last_day: date) -> None:
        """Read the reference days. If their rows are gone, the first days with rows stand in."""
        references = self._references
        if not (day_range := self._get_reference_range(key)):
            return
        if day_range[0] == TABLE_DAY:
            # The stored baseline outlives its table.
            with suppress(SourceError):
                groups = self._context.reader.read_baseline_table()
                self._take_chunk(key, Chunk(TABLE_DAY, TABLE_DAY, groups, []))
        else:
            self._read_days(key, list_days(*day_range))
        if references.get_reference(key, AlertKind.SCORE_DRIFT):
            return
        with self._open_reader(key) as reader:
            first = reader.find_earliest_day(max(day_range[1] + DAY, self._find_first_day(key)))
        if fallback := references.find_fallback_range(first, last_day, AlertKind.SCORE_DRIFT):
            self._ranges[key] = fallback
            self._read_days(key, list_days(*fallback))

    def _find_first_day(self, key: str) -> date:
        """Return the first day that can be a day of the history."""
        baseline = self._references.model.baseline
        if version := self._references.versions.get(key):
            return max(version.first_day, baseline.start or date.min)
        if baseline.start:
            return baseline.start
        with self._context.lease.store.read() as connection:
            records = list_baselines(connection, key)
        days = [record.start_day or record.first_monitored_day for record in records]
        return min(days, default=date.max)

    def _find_missing_days(self, key: str, recent_days: Collection[date]) -> list[date]:
        reference = self._references.get_reference(key, AlertKind.SCORE_DRIFT)
        if not reference and key not in self._references.versions:
            return []
        first = max(self._find_first_day(key), reference.first_day if reference else date.min)
        days = {day for day in recent_days if day >= first}
        pooled_days = (
            set(list_days(reference.first_day, reference.last_day)) if reference else set()
        )
        if version := self._references.versions.get(key):
            pooled_days &= version.row_counts.keys()
        with self._context.lease.store.read() as connection:
            missing = (
                days
                - drift_state.get_summary_row_counts(
                    connection, key, AlertKind.VOLUME, first
                ).keys()
            )
            missing.update(drift_state.find_unsynced_days(connection, key, AlertKind.VOLUME))
            if reference:
                stored = drift_state.get_summary_row_counts(connection, key, AlertKind.SCORE_DRIFT)
                missing |= (days | pooled_days) - stored.keys() - {TABLE_DAY}
            records = (
                get_day_records(connection, key, min(missing), max(missing)) if missing else {}
            )
        return sorted(day for day in missing if day not in records or records[day].row_count)

    def _read_days(self, key: str, days: list[date]) -> None:
        with self._open_reader(key) as reader:
            for first, last in find_contiguous_ranges(days):
                with closing(reader.read_chunks(first, last)) as chunks:
                    for chunk in chunks:
                        self._context.check_cancelled()
                        self._take_chunk(key, chunk)
                        # Frees the chunk before the next one is read.
                        del chunk

    @contextmanager
    def _open_reader(self, key: str) -> Iterator[SourceReader]:
        if version := self._references.versions.get(key):
            with self._context.reader.select_version(
                self._context.model.select_version(version.name)
            ) as reader:
                yield reader
        else:
            yield self._context.reader

    def _save_chunk(self, key: str, chunk: Chunk, reference: Reference | None) -> None:
        references, days = self._references, list_days(chunk.first, chunk.last)
        name, summarizer = references.model.name, references.summarizer
        if chunk.first == TABLE_DAY and (not reference or reference.first_day != TABLE_DAY):
            return
        if not references.get_reference(key, AlertKind.VOLUME):
            references.save_reference(key, AlertKind.VOLUME, Reference(TABLE_DAY, TABLE_DAY))
        volume, scores = summarizer.summarize_groups(
            chunk.scores, reference.bins if reference else ()
        )
        row_counts = {
            day: int(part.row_counts.max(initial=0)) for day, part in volume.split_days(days)
        }
        streams = {AlertKind.SCORE_DRIFT: scores} if reference else {}
        streams |= {} if chunk.first == TABLE_DAY else {AlertKind.VOLUME: volume}
        with self._context.lease.write() as connection:
            if len(summarizer.series) > self._registered_count:
                register_series(connection, name, summarizer.series.values())
                self._registered_count = len(summarizer.series)
            records = get_day_records(connection, key, chunk.first, chunk.last)
            changed_days: set[date] = set()
            for kind, summaries in streams.items():
                stored = drift_state.get_summary_row_counts(connection, key, kind, chunk.first)
                by_day: dict[date, Summaries] = {}
                for day, part in summaries.split_days(days):
                    known_count = records[day].row_count if day in records else stored.get(day, 0)
                    # A day that has lost rows to the source's retention keeps what it had.
                    if row_counts[day] < known_count:
                        by_day |= {} if day in stored else {day: part.select_rows(slice(0))}
                    elif row_counts[day] or day not in records:
                        by_day[day] = part
                changed_days.update(drift_state.save_summaries(connection, key, kind, by_day))
            drift_state.set_synced(connection, key, AlertKind.VOLUME, (days[0], days[-1]), True)
            # The run has cleared the PSI of the days that it has read. Others keep an earlier one.
            is_replaced = (key, AlertKind.SCORE_DRIFT) in references.outdated
            is_synced = not records or (is_replaced and self.run_days.isdisjoint(days))
            drift_state.set_synced(
                connection, key, AlertKind.SCORE_DRIFT, (days[0], days[-1]), is_synced
            )
            if references.model.features and changed_days:
                for bounds in find_contiguous_ranges(sorted(changed_days)):
                    drift_state.set_synced(connection, name, AlertKind.FEATURE_DRIFT, bounds, False)

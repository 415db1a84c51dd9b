"""Pools one period: from its rows if the source has them and they fit, and else from curves."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from datetime import date
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from monitor.config.calendar import list_days
from monitor.config.calendar_periods import Period
from monitor.config.model import Model
from monitor.detection.calculator import MetricCalculator
from monitor.detection.columns import ROW_COUNT
from monitor.detection.periods.metrics import (
    DAILY_SCHEMA,
    complete_pooled_metrics,
    pool_daily_results,
    select_daily_columns,
    select_exact_metrics,
)
from monitor.detection.periods.summary import PooledPeriod
from monitor.errors import SourceError
from monitor.pipeline.memory_limit import measure_available_memory
from monitor.pipeline.summary_history import Definition, StoredHistory
from monitor.pipeline.summary_psi import ScorePsiAccumulator
from monitor.segments import Series, compute_series_id
from monitor.source.reader import SourceReader
from monitor.stats.compute import COUNT_COLUMNS
from monitor.stats.grouped_scores import (
    DUPLICATE,
    INVALID,
    UNLABELLED,
    GroupedScores,
    GroupedScoresBuilder,
)

# The scores of one period that are held at once. Sorting them takes several times as much.
MAX_POOLED_BYTES = 2**30
_MAX_MEMORY_SHARE = 1 / 8
# The number of daily curves that are pooled at once.
_CURVE_BATCH_SIZE = 2000
_ROW_GROUP_SIZE = 256
_DAY_COUNTS_SCHEMA = pl.Schema({"day": pl.Date, **dict.fromkeys(COUNT_COLUMNS, pl.Int64)})


class PeriodPooler:
    """Without a `reader`, or once the source has failed, it uses only the store.

    The rows of `omitted_days` are left out. `report_warning` receives the reason for a fallback.
    """

    def __init__(
        self,
        model: Model,
        history: StoredHistory,
        reader: SourceReader | None,
        omitted_days: Collection[date],
        report_warning: Callable[[str], None],
    ) -> None:
        self._model, self._history, self._reader = model, history, reader
        self._omitted_days, self._report_warning = set(omitted_days), report_warning
        self._calculator = MetricCalculator(model)
        self._overall_id = compute_series_id(model.name, {})
        self._psi = ScorePsiAccumulator(model, history)

    @property
    def series(self) -> dict[int, Series]:
        return self._history.series | self._calculator.series

    def find_source_range(self, first: date, last: date) -> list[date]:
        """Return the source's first day from `first` on and its last up to `last`, if any."""
        if not self._reader:
            return []
        try:
            days = self._reader.find_earliest_day(first), self._reader.find_latest_day(last)
        except SourceError as error:
            self._drop_reader(error)
            return []
        return [day for day in days if day and first <= day <= last]

    def pool_period(self, period: Period) -> PooledPeriod:
        try:
            return (self._reader and self._pool_rows(period)) or self._pool_curves(period)
        except SourceError as error:
            self._drop_reader(error)
            return self._pool_curves(period)

    def _drop_reader(self, error: SourceError) -> None:
        self._reader = None
        self._report_warning(f"The source cannot be read, so stored curves are used. {error}")

    def _read_intact_days(self, period: Period) -> Generator[tuple[pl.DataFrame, set[date]]]:
        """Yield each chunk's groups without its purged and omitted days, and the purged days.

        As in a run, a day is purged if it has lost all rows, or some after a day that has lost all.
        """
        if not self._reader:
            yield pl.DataFrame(), set(filter(period.__contains__, self._history.row_counts))
            return
        is_previous_empty = True
        with closing(self._reader.read_chunks(period.start, period.end)) as chunks:
            for chunk in chunks:
                counts = dict(self._count_days(chunk.groups).select("day", ROW_COUNT).iter_rows())
                purged = set()
                for day in list_days(chunk.first, chunk.last):
                    count, stored_count = counts.get(day, 0), self._history.row_counts.get(day, 0)
                    if count < stored_count and (is_previous_empty or not count):
                        purged.add(day)
                    is_previous_empty = not count if count or stored_count else is_previous_empty
                groups = chunk.groups
                if dropped := (purged | self._omitted_days) & counts.keys():
                    groups = groups.filter(~pl.col("day").is_in(list(dropped)))
                # Frees the chunk before the next one is read.
                del chunk
                yield groups, purged
                del groups

    def _count_days(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Return each day's COUNT_COLUMNS. Labelled rows of any class count under `n_pos`."""
        outcome, rows = pl.col("outcome"), pl.col("rows")
        counts = groups.filter(outcome != DUPLICATE).group_by("day")
        return counts.agg(
            n_pos=rows.filter(outcome >= 0).sum(),
            n_neg=pl.lit(0, pl.Int64),
            n_unlabelled=rows.filter(outcome == UNLABELLED).sum(),
            n_invalid=rows.filter(outcome == INVALID).sum(),
        )

    def _pool_rows(self, period: Period) -> PooledPeriod | None:
        """Return None if the store has days that the source has lost, or the rows do not fit."""
        builder, day_counts, missing_days = GroupedScoresBuilder(), [], set[date]()
        self._psi.start_period()
        free_bytes = min(MAX_POOLED_BYTES, _MAX_MEMORY_SHARE * measure_available_memory())
        with closing(self._read_intact_days(period)) as chunks:
            for groups, purged in chunks:
                missing_days |= purged - self._omitted_days
                if any(map(self._history.get_definition, missing_days)):
                    return None
                scores = GroupedScores.from_frame(groups)
                free_bytes -= sum(column.nbytes for column in scores.columns.values())
                free_bytes -= scores.score_groups.estimated_size()
                if free_bytes < 0:
                    self._report_warning(
                        f"The rows of {period.name} do not fit in memory, so its daily curves are "
                        "pooled."
                    )
                    return None
                builder.add(scores)
                self._psi.add_groups(groups)
                day_counts.append(self._count_days(groups))
                del groups, scores
        metrics = self._calculator.compute_metrics(builder.build())
        definition = self._history.current_definition
        metrics = self._complete_metrics(select_exact_metrics(metrics, self._model), definition)
        return PooledPeriod(period, metrics, True, pl.concat(day_counts), missing_days, definition)

    def _pool_curves(self, period: Period) -> PooledPeriod:
        history, purged_days = self._history, set[date]()
        self._psi.start_period()
        with TemporaryDirectory(prefix="rocwatch-") as directory:
            spool = _DailyResultSpool(Path(directory), self._overall_id)
            for groups, purged in self._read_intact_days(period):
                purged_days |= purged - self._omitted_days
                self._psi.add_groups(groups)
                for (day,), day_groups in groups.group_by("day") if len(groups) else ():
                    metrics = self._calculator.compute_metrics(GroupedScores.from_frame(day_groups))
                    spool.add_day(day, select_daily_columns(metrics))
            definition = self._choose_definition(purged_days, has_source_days=bool(spool.days))
            stored_days = sorted(d for d in purged_days if history.get_definition(d) == definition)
            for day in stored_days:
                spool.add_day(day, history.load_day(day))
                self._psi.add_stored_day(day)
            for day in stored_days:
                if spool.has_own_file(day) and (
                    pooled := history.load_pooled_baseline(day, period)
                ):
                    spool.replace_days(*pooled)
            batches = [
                pool_daily_results(daily, self._model, definition["higher_is_positive"])
                for daily in spool.iterate_batches()
            ]
        if batches:
            metrics = pl.concat(batches, how="vertical_relaxed")
        else:
            metrics = select_exact_metrics(self._calculator.empty_metrics, self._model)
        metrics = self._complete_metrics(metrics, definition)
        missing_days = purged_days.difference(stored_days)
        return PooledPeriod(period, metrics, False, spool.count_days(), missing_days, definition)

    def _choose_definition(self, stored_days: set[date], has_source_days: bool) -> Definition:
        """Return the current settings if rows were read with them, or else the last day's."""
        definitions = map(self._history.get_definition, sorted(stored_days, reverse=True))
        stored = None if has_source_days else next(filter(None, definitions), None)
        return stored or self._history.current_definition

    def _complete_metrics(self, metrics: pl.DataFrame, definition: Definition) -> pl.DataFrame:
        """Add `score_psi`, and drop the series without rows, but keep or add overall."""
        metrics = metrics.filter(ROW_COUNT > 0)
        if metrics.is_empty():
            overall = pl.DataFrame({"series_id": [self._overall_id]})
            metrics = pl.concat([metrics, overall], how="diagonal")
            metrics = metrics.with_columns(pl.col(COUNT_COLUMNS).fill_null(0))
        metrics = metrics.join(self._psi.compute_psi(definition), "series_id", "left")
        return complete_pooled_metrics(metrics, self.series, self._model)


class _DailyResultSpool:
    """Keeps days' results in files, so that memory holds the curves of only a few series."""

    def __init__(self, directory: Path, overall_id: int) -> None:
        self._directory, self._overall_id = directory, overall_id
        # The overall COUNT_COLUMNS of each day.
        self.days: dict[date, tuple[int, ...]] = {}
        self._paths: dict[date | tuple[date, ...], Path] = {}
        self._series_ids: set[int] = set()

    def add_day(self, day: date, results: pl.DataFrame) -> None:
        self.days[day] = results.filter(series_id=self._overall_id).select(COUNT_COLUMNS).row(0)
        self._paths[day] = self._write_file(str(day), results)

    def has_own_file(self, day: date) -> bool:
        return day in self._paths

    def replace_days(self, days: list[date], results: pl.DataFrame) -> None:
        """Use `results`, which pool `days`, in place of those days' own."""
        if all(day in self._paths for day in days if day in self.days):
            self._paths = {key: path for key, path in self._paths.items() if key not in days}
            self._paths[tuple(days)] = self._write_file(f"{days[0]}-{days[-1]}", results)

    def count_days(self) -> pl.DataFrame:
        rows = [(day, *counts) for day, counts in self.days.items()]
        return pl.DataFrame(rows, _DAY_COUNTS_SCHEMA, orient="row")

    def iterate_batches(self) -> Iterator[pl.DataFrame]:
        """Yield frames in DAILY_SCHEMA that each hold all days of some series."""
        series_count = max(1, _CURVE_BATCH_SIZE // max(len(self._paths), 1))
        for series_ids in batched(sorted(self._series_ids), series_count, strict=False):
            results = pl.scan_parquet(list(self._paths.values()), glob=False)
            in_batch = pl.col("series_id").is_between(series_ids[0], series_ids[-1])
            if len(batch := results.filter(in_batch).collect()):
                yield batch

    def _write_file(self, name: str, results: pl.DataFrame) -> Path:
        path, results = self._directory / f"{name}.parquet", results.cast(DAILY_SCHEMA)
        self._series_ids.update(results["series_id"])
        results.sort("series_id").write_parquet(
            path, compression="lz4", row_group_size=_ROW_GROUP_SIZE
        )
        return path

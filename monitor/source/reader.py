"""The entry point of the package: a range of days in, validated score groups out."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import date
from functools import cached_property
from typing import Self

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY, list_days
from monitor.config.model import Model
from monitor.errors import SourceError
from monitor.source import queries
from monitor.source.checksum_reader import ChecksumReader
from monitor.source.checksums import DayChecksum
from monitor.source.feature_rows import FeatureRowReader, build_empty_feature_rows
from monitor.source.grouping import (
    GroupedResult,
    TooManyRowsError,
    build_empty_model_groups,
    check_segments,
)
from monitor.source.introspection import (
    RelationSchema,
    apply_schema,
    inspect_relation,
    inspect_values,
    is_schema_current,
    resolve_columns,
)
from monitor.source.planner import (
    MAX_SPAN_DAYS,
    Chunk,
    ChunkPrefetcher,
    SpanPlanner,
    build_row_limit_error,
    start_groups_query,
)
from monitor.source.queries import AmbiguousKeyError, QueryScope
from monitor.source.relation import Relation, parse_relation
from monitor.source.session import Session
from monitor.source.sql_builder import apply_aliases, select_aliased
from monitor.source.state import SourceState
from monitor.source.time_column import MAX_DAY, MIN_DAY, TimeColumn
from monitor.source.untimed import UntimedRowCounter
from monitor.source.versions import VERSION_COUNT_SCHEMA, fetch_version_counts
from monitor.stats.grouped_scores import INVALID, count_day_rows
from monitor.stats.grouping import are_groups_sparse, classify_labels

__all__ = ["Chunk", "SourceReader"]

_LABEL_SAMPLE_ROWS = 1000
_MAX_REPORTED_LABELS = 8
_SAMPLE_ROWS_PER_SEGMENT = 3
_VERSION_SAMPLE_ROWS = 20_000


class SourceReader:
    """Reads one model's source during one run. It connects on first use, and is not thread-safe."""

    def __init__(
        self,
        model: Model,
        stop: threading.Event,
        state: SourceState | None = None,
        parent: SourceReader | None = None,
    ) -> None:
        """`state` is what an earlier run has learned. The reader keeps it up to date."""
        self._model, self.state = model, state or SourceState()
        self._stop, self._parent = stop, parent
        self.session: Session = parent.session if parent else Session(model.source, stop)
        self._untimed: UntimedRowCounter = (
            parent._untimed if parent else UntimedRowCounter(self.session, self.state)
        )
        self._row_counts: dict[date, int] = {}
        self._version_counts = pl.DataFrame(schema=VERSION_COUNT_SCHEMA)
        self._prefetcher: ChunkPrefetcher | None = None
        self._expected_checksum_days: set[date] = set()
        self._preloaded: tuple[set[date], GroupedResult] | None = None
        self.has_stored_schema = self.state.schema is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._prefetcher:
            self._prefetcher.cancel_queries()
        if not self._parent:
            self.session.close()

    @contextmanager
    def select_version(self, version_model: Model) -> Iterator[SourceReader]:
        """Yield a reader for `model.select_version(...)`, on this one's session and state."""
        with SourceReader(version_model, self._stop, self.state, self._parent or self) as reader:
            yield reader

    def build_scope(self, first: date, last: date) -> QueryScope | None:
        """Return the scope of a statement on these days, or None if no row has a time."""
        return self._planner.build_scope(first, last) if self._planner else None

    def count_versions(self, first: date, last: date) -> pl.DataFrame:
        """Return `rows` per `day` and `version`, sorted. NULL is the empty version.

        Raises SourceError for more than MAX_VERSIONS_PER_DAY versions on one day.
        """
        frames = [self._version_counts.clear()]
        for scope in self._list_span_scopes(first, last):
            if not self.has_stored_schema and len(frames) == 1:
                # Rejects an id before the database groups whole days by it.
                fetch_version_counts(self.session, scope, _VERSION_SAMPLE_ROWS)
            frames.append(fetch_version_counts(self.session, scope))
        counts = pl.concat(frames)
        if len(counts) and self._model.model_version is None:
            self.state.rows_per_day = int(counts["rows"].sum()) / counts["day"].n_unique()
            other_days = self._version_counts.filter(~pl.col("day").is_between(first, last))
            self._version_counts = pl.concat([other_days, counts])
            self._record_row_counts(first, last, counts)
        return counts

    def read_feature_rows(self, first: date, last: date, max_rows_per_day: int) -> pl.DataFrame:
        """Return single rows, with a deterministic sample of each day above `max_rows_per_day`.

        The columns are `day`, `segment_<i>`, `outcome`, `score_<i>`, `weight` and `predicted_<i>`
        where score groups have them, `feature_<i>` (Float64 or String) and `sampling_rate`, the
        share of its day's rows that the sample has. Duplicates are left out, and INVALID rows are
        not. Scores are not rounded. Within a day, the order is pseudorandom.
        """
        frames = []
        for scope in self._list_span_scopes(first, last):
            reader = FeatureRowReader(self.session, self._model, scope, max_rows_per_day)
            frames.append(reader.read_rows(self._count_day_rows(scope)))
        return pl.concat(frames) if frames else build_empty_feature_rows(self._model)

    def read_baseline_feature_rows(self, max_rows: int) -> pl.DataFrame:
        """Like `read_feature_rows`, for `baseline.table` or `baseline.query`. `day` is null."""
        scope = self._build_baseline_scope(self._model)
        columns = scope.columns
        # A feature is read in the same way from both relations.
        if source_scope := self.build_scope(MIN_DAY, MIN_DAY):
            numeric = [
                column.name
                for column, source_column in zip(
                    columns.features, source_scope.columns.features, strict=True
                )
                if source_column.name in source_scope.columns.numeric_features
            ]
        else:
            numeric = inspect_values(self.session, columns, columns.relation.build_from_clause())
        scope = replace(scope, columns=replace(columns, numeric_features=frozenset(numeric)))
        row_count = self.session.fetch_scalar(scope.select_columns(rows=sa.func.count()))
        reader = FeatureRowReader(self.session, self._model, scope, max_rows)
        return reader.read_rows({None: row_count})

    def validate_source(self) -> None:
        """Check the relation, its columns, its time format, and that some label is valid."""
        if planner := self._planner:
            self._check_labels(planner.build_scope(MIN_DAY, MAX_DAY))

    def check_connection(self, day: date = MIN_DAY) -> None:
        """Count the rows without a time, unless a query has. `day` gives :start and :end."""
        if planner := self._planner:
            self._untimed.count_once(planner.build_scope(day, day))

    def preload_days(self, days: Sequence[date]) -> None:
        """Read the sorted `days` in one query for `read_chunks`, if they are known to be small."""
        if not days or self._prefetcher or not (planner := self._planner):
            return
        if not self.has_stored_schema or not (row_limit := planner.plan_single_query(days)):
            return
        scope, encoding = planner.build_scope_for_days(days), planner.row_encoding
        self._untimed.count_once(scope)
        # `read_chunks` recovers from both errors.
        with suppress(TooManyRowsError, AmbiguousKeyError):
            query = start_groups_query(self.session, self._model, scope, row_limit, encoding)
            result = query.wait_for_result()
            self._untimed.reconcile_count(scope, result.untimed_row_count)
            planner.update_estimate(len(days), result.groups)
            self._preloaded = set(days), result

    def read_chunks(
        self, first: date, last: date, prefetch_until: date | None = None
    ) -> Generator[Chunk]:
        """Yield ascending chunks of whole days that together cover `first` to `last`.

        With `prefetch_until`, the queries of the following days start early, for the next call.
        """
        if first > last:
            return
        if not (planner := self._planner):
            yield Chunk(first, last, build_empty_model_groups(self._model), [])
            return
        if self._preloaded and self._preloaded[0].issuperset(list_days(first, last)):
            groups, invalid_labels, _ = self._preloaded[1]
            groups = groups.filter(pl.col("day").is_between(first, last))
            self._record_row_counts(first, last, groups)
            yield Chunk(first, last, groups, invalid_labels if INVALID in groups["outcome"] else [])
            return
        scope = planner.build_scope(first, last)
        self._untimed.count_once(scope)
        self._check_segment_sample(scope)
        self._prefetcher = self._prefetcher or ChunkPrefetcher(self.session, self._model, planner)
        chunks = self._prefetcher.read_chunks(first, last, prefetch_until or last)
        with closing(chunks):
            for chunk in chunks:
                chunk_scope = planner.build_scope(chunk.first, chunk.last)
                self._untimed.reconcile_count(chunk_scope, chunk.untimed_row_count)
                self._record_row_counts(chunk.first, chunk.last, chunk.groups)
                yield chunk
                # Frees the chunk before the next one is read.
                del chunk

    def read_baseline_table(self) -> pl.DataFrame:
        """Return the score groups of `baseline.table` or `baseline.query`, whose `day` is null."""
        model, session = self._model, self.session
        # The table may lack the features, which only `read_baseline_feature_rows` needs.
        scope = self._build_baseline_scope(model.model_copy(update={"features": ()}))
        self._check_labels(scope)
        encoding = session.sql.capabilities.row_encoding
        # Keyed rows would need a retry after an AmbiguousKeyError.
        encoding = "plain" if encoding == "keyed" or self.state.has_sparse_groups else encoding
        query = start_groups_query(session, model, scope, model.source.max_rows_per_day, encoding)
        try:
            return query.wait_for_result().groups
        except TooManyRowsError:
            raise build_row_limit_error(model.source, "The baseline table") from None

    def expect_checksums(self, days: Iterable[date]) -> None:
        """Add `days` to the next query for checksums, so that they need no scan of their own."""
        self._expected_checksum_days.update(days)

    def read_checksums(self, first: date, last: date) -> dict[date, DayChecksum]:
        """Return what `compute_checksums` gives for the days from `first` to `last`."""
        return self.read_day_checksums(set(list_days(first, last)))

    def read_day_checksums(self, days: set[date]) -> dict[date, DayChecksum]:
        """Return the checksum of each of `days` that has rows."""
        if not days or not (planner := self._planner) or not (reader := self._checksum_reader):
            return {}
        self._check_segment_sample(planner.build_scope(min(days), max(days)))
        reader.query_days(days | self._expected_checksum_days)
        return {day: checksum for day, checksum in reader.checksums.items() if day in days}

    def find_earliest_day(self, since: date = MIN_DAY) -> date | None:
        return self._planner.find_boundary_day(since, MAX_DAY, "min") if self._planner else None

    def find_latest_day(self, until: date) -> date | None:
        return self._planner.find_boundary_day(MIN_DAY, until, "max") if self._planner else None

    def count_untimed_rows(self) -> int:
        """Return the number of rows whose time is NULL or unparsable. It may scan the table."""
        if planner := self._planner:
            return self._untimed.count_all(planner.build_scope(MIN_DAY, MAX_DAY))
        if self._relation.has_placeholders:
            return 0
        # No row has a time.
        row_count = select_aliased(rows=sa.func.count())
        return int(
            self.session.fetch_scalar(row_count.select_from(self._relation.build_from_clause()))
        )

    def count_labels(self, first: date, last: date, limit: int | None = None) -> pl.DataFrame:
        """Return `rows` per `day` and `outcome`, by label alone, among up to `limit` rows."""
        counts = pl.DataFrame(schema={"day": pl.Int64, "label": pl.String, "rows": pl.Int64})
        if self._planner:
            statement = queries.select_label_counts(self._planner.build_scope(first, last), limit)
            counts = self.session.fetch_frame(statement).drop_nulls("day")
        counts = counts.with_columns(
            day=first + pl.duration(days="day"),
            outcome=self._classify_labels(counts["label"]),
        )
        return counts.group_by("day", "outcome").agg(pl.sum("rows")).sort("day")

    @cached_property
    def _relation(self) -> Relation:
        source = self._model.source
        return parse_relation(self.session.sql, "source", source.table, source.query)

    @cached_property
    def _schema(self) -> RelationSchema | None:
        """None if no row has a time."""
        if self._parent:
            schema = self._parent._schema
            self.has_stored_schema = self._parent.has_stored_schema
            return schema
        session, model, relation = self.session, self._model, self._relation
        schema = RelationSchema(**self.state.schema) if self.state.schema else None
        if not schema or not is_schema_current(session, model, relation, schema):
            self.has_stored_schema = False
            schema = inspect_relation(session, model, relation)
            self.state.schema = asdict(schema) if schema else None
        return schema

    @cached_property
    def _planner(self) -> SpanPlanner | None:
        if not self._schema:
            return None
        session, version = self.session, self._model.model_version
        columns = apply_schema(session.sql, self._model, self._relation, self._schema)
        planner = SpanPlanner(session, *columns, self.state, version)
        if self._parent:
            counts = self._parent._version_counts
            self._row_counts = dict.fromkeys(counts["day"], 0) | dict(
                counts.filter(version=version).select("day", "rows").iter_rows()
            )
            planner.add_row_counts(self._row_counts)
        planner.truncates_segments = self.has_stored_schema
        return planner

    @cached_property
    def _checksum_reader(self) -> ChecksumReader | None:
        planner = self._planner
        return (
            ChecksumReader(self.session, self._model, planner, self._untimed) if planner else None
        )

    def _build_baseline_scope(self, model: Model) -> QueryScope:
        session, baseline = self.session, model.baseline
        relation = parse_relation(session.sql, "baseline", baseline.table, baseline.query)
        if relation.has_placeholders:
            raise SourceError("baseline.query has no days, so it cannot use :start or :end.")
        kinds = session.describe_columns(relation.render_sql())
        columns = resolve_columns(model, relation, kinds, is_baseline=True)
        return QueryScope(
            session.sql, columns, truncates_segments=True, version=model.model_version
        )

    def _list_span_scopes(self, first: date, last: date) -> list[QueryScope]:
        """Return scopes of at most MAX_SPAN_DAYS, which bounds the size of a statement."""
        if first > last or not (planner := self._planner):
            return []
        return [
            planner.build_scope(start, min(last, start + DAY * (MAX_SPAN_DAYS - 1)))
            for start in list_days(first, last)[::MAX_SPAN_DAYS]
        ]

    def _record_row_counts(self, first: date, last: date, counts: pl.DataFrame) -> None:
        self._row_counts |= dict.fromkeys(list_days(first, last), 0)
        self._row_counts.update(count_day_rows(counts).drop_nulls().iter_rows())

    def _count_day_rows(self, scope: QueryScope) -> dict[date | None, int]:
        """Return each day's row count. Days that this reader has seen need no query."""
        assert scope.days
        _, first, last = scope.days
        days = list_days(first, last)
        if not self._row_counts.keys() >= set(days):
            self._record_row_counts(first, last, self.count_labels(first, last))
        return {day: self._row_counts[day] for day in days}

    def _classify_labels(self, labels: pl.Series) -> pl.Series:
        return classify_labels(labels, self._model.class_labels, self._model.labels.pending_values)

    def _check_segment_sample(self, scope: QueryScope) -> None:
        """Reject an id among new segment columns before the database groups a whole day by it."""
        if self.has_stored_schema or not scope.columns.segments:
            return
        scope = replace(
            scope, time_predicate=TimeColumn.match_days_and_prefix, truncates_segments=True
        )
        row_limit = _SAMPLE_ROWS_PER_SEGMENT * self._model.max_segments
        sample = scope.select_columns(**scope.build_segment_columns()).limit(row_limit).subquery()
        counts = sa.select(*sample.c, *apply_aliases(rows=sa.func.count())).group_by(*sample.c)
        groups = self.session.fetch_frame(counts)
        check_segments(self._model, groups.drop("rows"))
        self.state.has_sparse_groups |= are_groups_sparse(len(groups), int(groups["rows"].sum()))

    def _check_labels(self, scope: QueryScope) -> None:
        """Raise if the rows have labels, and all of them are unknown."""
        model, label = self._model, scope.columns.label
        labels = scope.select_columns(**scope.build_label_column())
        labels = labels.where(scope.sql.reference_column(label).is_not(None))
        # The first rows nearly always have a valid label, which saves the scan for DISTINCT.
        for statement in (labels, labels.distinct()):
            sample = self.session.fetch_frame(statement.limit(_LABEL_SAMPLE_ROWS))
            values = sample["label"].unique().sort()
            outcomes = self._classify_labels(values)
            if (outcomes >= 0).any():
                return
        unknown_labels = values.filter(outcomes == INVALID)
        if examples := [repr(value[:40]) for value in unknown_labels[:_MAX_REPORTED_LABELS]]:
            settings = (
                "columns.classes" if model.columns.classes else "positive_label and negative_label"
            )
            raise SourceError(
                f"No row of {scope.columns.relation.display_name} has a valid label: the column "
                f"{label.name!r} holds {', '.join(examples)}, but the classes are "
                f"{', '.join(map(repr, model.class_labels))}. Set {settings}."
            )

"""Resolves a model's columns in a relation, and detects the format of its time column."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.config.time_formats import (
    TimeFormat,
    detect_time_format,
    is_damaged_time,
    is_time_pattern,
)
from monitor.errors import SourceError
from monitor.source.backends.base import BoundsType, Column, ColumnKind
from monitor.source.files.paths import FileCapabilities
from monitor.source.relation import Bounds, Relation
from monitor.source.session import QueryRejectedError, Session
from monitor.source.sql_builder import SqlBuilder, select_aliased
from monitor.source.time_column import (
    MAX_DAY,
    MIN_DAY,
    TYPED_FORMATS,
    TimeColumn,
    raise_invalid_time,
    render_date_bounds,
)
from monitor.source.time_patterns import ISO_TIME_COLUMN, add_iso_time_column
from monitor.source.value_types import ValueSample

_TIME_SAMPLE_ROWS = 200
_WIDEST_NUMBER_BOUNDS = ("0", str(2**63 - 1))


@dataclass(frozen=True)
class DecisionRule:
    """How `columns.threshold` says which rows were predicted positive."""

    column: Column | None
    """None in a baseline table that lacks it."""
    default_threshold: float | None
    higher_is_positive: bool
    decimals: int | None
    score_count: int


@dataclass(frozen=True)
class ResolvedColumns:
    """The model's columns, other than time, with their stored names and kinds."""

    relation: Relation
    label: Column
    segments: tuple[Column, ...]
    scores: tuple[Column, ...]
    weight: Column | None
    entity: Column | None
    id: Column | None
    version: Column | None
    label_time: Column | None
    decision_rule: DecisionRule | None
    segment_bins: Mapping[int, tuple[float, ...]]
    """The edges of each binned column, by its index in `segments`."""
    features: tuple[Column, ...]
    numeric_features: frozenset[str] = frozenset()
    """The stored names of the features that are read as numbers."""

    @property
    def threshold(self) -> Column | None:
        return self.decision_rule.column if self.decision_rule else None

    def list_columns(self) -> list[Column]:
        optional = self.weight, self.entity, self.id, self.version, self.threshold, self.label_time
        return [self.label, *self.segments, *self.scores, *filter(None, optional), *self.features]


@dataclass(frozen=True)
class RelationSchema:
    """What inspecting a relation found. It is stored as JSON, with each ColumnKind by name."""

    column_kinds: dict[str, str]
    time_kind: str
    time_format: TimeFormat
    bounds_type: BoundsType
    numeric_features: list[str] = field(default_factory=list)


def resolve_columns(
    model: Model, relation: Relation, kinds: Mapping[str, ColumnKind], is_baseline: bool = False
) -> ResolvedColumns:
    """A baseline table may lack version and label_time, and threshold if the setting is set."""
    columns, bins = model.columns, model.segment_bins

    def resolve_column(name: str, setting: str) -> Column:
        return relation.resolve_column(kinds, name, setting)

    def resolve_role(role: str, may_be_absent: bool = False) -> Column | None:
        name = getattr(columns, role)
        if not name or (may_be_absent and name.casefold() not in map(str.casefold, kinds)):
            return None
        return resolve_column(name, f"columns.{role}")

    def get_score_setting(name: str) -> str:
        if columns.classes:
            return "columns.classes"
        return "columns.score" if name == columns.score else "columns.challengers"

    decision_rule = DecisionRule(
        resolve_role("threshold", is_baseline and model.threshold is not None),
        model.threshold,
        model.higher_is_positive,
        model.source.round_scores,
        len(columns.classes) or 1,
    )
    return ResolvedColumns(
        relation,
        scores=tuple(resolve_column(name, get_score_setting(name)) for name in columns.scores),
        label=resolve_column(columns.label, "columns.label"),
        segments=tuple(resolve_column(name, "segments") for name in model.segment_columns),
        weight=resolve_role("weight"),
        entity=resolve_role("entity"),
        id=resolve_role("id"),
        version=resolve_role("version", is_baseline),
        label_time=resolve_role("label_time", is_baseline),
        decision_rule=decision_rule if columns.threshold else None,
        segment_bins={i: bins[n] for i, n in enumerate(model.segment_columns) if n in bins},
        features=tuple(resolve_column(name, "features") for name in model.features),
    )


def inspect_values(
    session: Session, columns: ResolvedColumns, from_clause: sa.TableClause
) -> list[str]:
    """Return the numeric features. Raise if the threshold or a binned column holds no number."""
    settings = {columns.segments[index]: "bins in segments" for index in columns.segment_bins}
    if columns.threshold:
        settings[columns.threshold] = "columns.threshold"
    sample = ValueSample(session, from_clause, [*settings, *columns.features])
    for column, setting in settings.items():
        sample.require_numbers(column, setting)
    is_text_table = columns.scores[0].kind is ColumnKind.TEXT
    return [column.name for column in columns.features if sample.is_numeric(column, is_text_table)]


def inspect_relation(session: Session, model: Model, relation: Relation) -> RelationSchema | None:
    """Return the relation's schema, or None if it has no rows to detect the time format from."""
    errors, is_accepted = [], False
    for bounds_type, bounds in _generate_candidate_bounds(session.sql, model, relation):
        try:
            kinds = session.describe_columns(relation.render_sql(bounds))
            columns, time = _resolve_all_columns(session.sql, model, relation, kinds)
            from_clause = columns.relation.build_from_clause(bounds)
            time_format = _resolve_time_format(session, from_clause, time, model)
        except QueryRejectedError as error:
            errors.append(error)
            continue
        is_accepted = True
        if not time_format:
            continue
        if bounds_type == "number" and time_format in ("iso_text", *TYPED_FORMATS.values()):
            raise SourceError(
                "source.query compares :start or :end with numbers, whose unit is unknown. "
                "Select that column itself as the time, or convert :start and :end to its unit."
            )
        # SQLite sorts text above any number, so the bare column would match no day.
        is_text = time_format != "iso_text" and _has_text_values(session, from_clause, time)
        used_columns = [*columns.list_columns(), _resolve_time(model, relation, kinds)]
        return RelationSchema(
            column_kinds={column.name: column.kind.name for column in used_columns},
            time_kind=(ColumnKind.TEXT if is_text else time.kind).name,
            time_format=time_format,
            bounds_type=bounds_type,
            numeric_features=inspect_values(session, columns, from_clause),
        )
    if not is_accepted:
        raise errors[0]
    return None


def apply_schema(
    sql: SqlBuilder, model: Model, relation: Relation, schema: RelationSchema
) -> tuple[ResolvedColumns, TimeColumn]:
    kinds = {name: ColumnKind[kind] for name, kind in schema.column_kinds.items()}
    columns, time = _resolve_all_columns(sql, model, relation, kinds)
    time = Column(time.name, ColumnKind[schema.time_kind])
    columns = replace(columns, numeric_features=frozenset(schema.numeric_features))
    return columns, TimeColumn(model, sql, time, schema.time_format, schema.bounds_type)


def is_schema_current(
    session: Session, model: Model, relation: Relation, schema: RelationSchema
) -> bool:
    """Return whether a stored `schema` may be used. Files are checked, as each has its own."""
    is_file_backend = isinstance(session.sql.capabilities, FileCapabilities)
    # Any string literal may be a path.
    if not is_file_backend or "'" not in relation.render_sql():
        return True
    _, time_column = apply_schema(session.sql, model, relation, schema)
    bounds = time_column.render_bounds(MIN_DAY, MAX_DAY)
    kinds = session.describe_columns(relation.render_sql(bounds))
    _resolve_all_columns(session.sql, model, relation, kinds)
    return schema.column_kinds.items() <= {name: kind.name for name, kind in kinds.items()}.items()


def _resolve_time(model: Model, relation: Relation, kinds: Mapping[str, ColumnKind]) -> Column:
    return relation.resolve_column(kinds, model.columns.time, "columns.time")


def _resolve_all_columns(
    sql: SqlBuilder, model: Model, relation: Relation, kinds: Mapping[str, ColumnKind]
) -> tuple[ResolvedColumns, Column]:
    """Return the time column too. With a time pattern, it is derived in a subquery."""
    time, pattern = _resolve_time(model, relation, kinds), model.source.time_format
    columns = resolve_columns(model, relation, kinds)
    if not is_time_pattern(pattern) or time.kind in TYPED_FORMATS:
        return columns, time
    relation = add_iso_time_column(sql, relation, time, pattern, columns.list_columns())
    return replace(columns, relation=relation), ISO_TIME_COLUMN


def _generate_candidate_bounds(
    sql: SqlBuilder, model: Model, relation: Relation
) -> Iterator[tuple[BoundsType, Bounds]]:
    """Yield :start and :end in each type that a query may expect, the shorter range first."""
    if not relation.has_placeholders:
        yield "text", _WIDEST_NUMBER_BOUNDS
        return
    date_ranges = [(MIN_DAY, MAX_DAY)]
    if model.baseline.start and model.baseline.end:
        date_ranges.insert(0, (model.baseline.start, model.baseline.end + DAY))
    for bounds_type in sql.capabilities.bounds_types:
        for start, end in date_ranges:
            yield bounds_type, render_date_bounds(sql, bounds_type, start, end)
    yield "number", _WIDEST_NUMBER_BOUNDS


def _resolve_time_format(
    session: Session, from_clause: sa.TableClause, time: Column, model: Model
) -> TimeFormat | None:
    """Return the format by setting, type or sample. None for an untyped column without values."""
    configured = model.source.time_format
    if time.kind in TYPED_FORMATS:
        if configured not in ("auto", *TYPED_FORMATS.values()):
            raise SourceError(
                f"source.time_format is {configured}, but the column {time.name!r} is of the type "
                f"{TYPED_FORMATS[time.kind]}. Remove that setting."
            )
        return TYPED_FORMATS[time.kind] if configured == "auto" else configured
    sql = session.sql
    sample = select_aliased(time=sql.cast_to_text(time)).select_from(from_clause)
    sample = sample.where(sql.reference_column(time).is_not(None)).limit(_TIME_SAMPLE_ROWS)
    values = [value for value in session.fetch_frame(sample)["time"] if value.strip()]
    if not values:
        return None
    time_format = _infer_sample_format(model.columns.time, values, configured)
    if time_format == "iso_text" and not sql.can_parse_iso_text:
        raise SourceError(
            f"Cast the text in {model.columns.time!r} to a timestamp in source.query."
        )
    return time_format


def _infer_sample_format(column_name: str, values: list[str], configured: TimeFormat) -> TimeFormat:
    """Return the configured or most common format. Raise if one of `values` contradicts it."""
    value_formats = {value: detect_time_format(value) for value in values}
    time_format: TimeFormat | None = configured
    if configured == "auto":
        counts = Counter(filter(None, value_formats.values()))
        time_format = max(counts, key=counts.__getitem__, default=None)
    elif configured in TYPED_FORMATS.values() or is_time_pattern(configured):
        time_format = "iso_text"
    if time_format is None:
        raise_invalid_time(column_name, values[0])
    has_valid_time = time_format in value_formats.values()
    for value, value_format in value_formats.items():
        # A number out of range, such as 0, is a time long ago, and belongs to no monitored day.
        is_tolerated = (
            time_format != "iso_text"
            and _is_number(value)
            and (value_format is None or configured != "auto")
        )
        is_tolerated |= has_valid_time and is_damaged_time(value, time_format)
        if value_format != time_format and not is_tolerated:
            raise_invalid_time(column_name, value)
    return time_format


def _has_text_values(session: Session, from_clause: sa.TableClause, column: Column) -> bool:
    """Whether a sample of a column that is not declared as text holds text."""
    is_text = session.sql.build_is_text_condition(column)
    if is_text is None:
        return False
    sample = select_aliased(is_text=sa.cast(is_text, sa.Integer)).select_from(from_clause)
    sample = sample.where(session.sql.reference_column(column) != "").limit(_TIME_SAMPLE_ROWS)
    return bool(session.fetch_frame(sample)["is_text"].sum())


def _is_number(value: str) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True

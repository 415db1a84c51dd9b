"""The settings of one monitored model: its options, its source and its baseline."""

from datetime import date, timedelta
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from monitor.config.calendar import DAY
from monitor.config.options import UTC, ModelOptions
from monitor.config.tags import ModelTags
from monitor.config.time_formats import TimeFormat
from monitor.config.types import (
    Day,
    Duration,
    Name,
    PositiveDuration,
    Section,
    TimeZone,
    format_duration,
)
from monitor.config.urls import DatabaseUrl

MAX_BASELINE_DAYS = 1100
DEFAULT_FIRST_DAYS = timedelta(days=14)

Query = Annotated[str, Field(min_length=1)]


class SourceOptions(Section):
    url: DatabaseUrl
    """Any SQLAlchemy URL."""
    table: Name | None = None
    """A table or view, as `name` or `schema.name`."""
    query: Query | None = None
    """Any SELECT, instead of `table`. It may use :start and :end."""
    naive_timezone: TimeZone = UTC
    """The time zone of naive timestamps."""
    time_format: TimeFormat = "auto"
    """The time column's format, if it cannot be detected: a name, or a pattern like %m/%d/%Y."""
    delay: Duration = timedelta()
    """How long after its end a day's rows are all loaded. It is not read before."""
    round_scores: Annotated[int, Field(ge=0, le=12)] | None = None
    """Aggregate the rows in the database, with scores rounded to this many decimals."""
    connect_timeout: PositiveDuration = timedelta(seconds=10)
    query_timeout: PositiveDuration = timedelta(minutes=30)
    """The timeout of one query, including fetching its rows."""
    max_rows_per_day: Annotated[int, Field(gt=0)] = 50_000_000
    """A larger day is rejected before it can exhaust memory."""

    @model_validator(mode="after")
    def _check_table_or_query(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("needs either table or query")
        return self


class BaselineOptions(Section):
    start: Day | None = None
    end: Day | None = None
    """The last day of the range, inclusive."""
    first: PositiveDuration | None = None
    """The first days of the log, or of each version, such as 14d."""
    table: Name | None = None
    """A separate table in the source's database, such as the holdout set."""
    query: Query | None = None

    @model_validator(mode="after")
    def _check_range_table_or_query(self) -> Self:
        specified_keys = {name for name, value in self if value is not None}
        if specified_keys not in ({"start", "end"}, {"first"}, {"table"}, {"query"}):
            raise ValueError("needs start and end, or first, or table, or query")
        if self.first and (self.first % DAY or self.first.days > MAX_BASELINE_DAYS):
            raise ValueError(f"first must be 1 to {MAX_BASELINE_DAYS} whole days, such as 14d")
        if self.start and self.end and not 0 <= (self.end - self.start).days < MAX_BASELINE_DAYS:
            raise ValueError(f"end must be 0 to {MAX_BASELINE_DAYS - 1} days after start")
        return self


class Model(ModelOptions):
    source: SourceOptions
    baseline: BaselineOptions
    """With `columns.version`, each version's first 14 days by default."""
    tags: ModelTags = Field(default={})
    """Names and values for routing alerts and filtering models."""

    @model_validator(mode="before")
    @classmethod
    def _add_default_baseline(cls, data: Any) -> Any:
        columns = data.get("columns") if isinstance(data, dict) else None
        if isinstance(columns, dict) and columns.get("version") and not data.get("baseline"):
            return data | {"baseline": {"first": format_duration(DEFAULT_FIRST_DAYS)}}
        return data

    def start_baseline_on(self, start: date) -> Self:
        """Return these settings with the range that `baseline.first` gives from `start` on."""
        first = self.baseline.first or DEFAULT_FIRST_DAYS
        baseline = BaselineOptions.model_construct(
            start=start, end=start + first - DAY, first=first
        )
        return self.model_copy(update={"baseline": baseline})

    @property
    def tag_pairs(self) -> set[str]:
        """The tags as NAME=VALUE."""
        return {f"{name}={value}" for name, value in self.tags.items()}

    @property
    def load_delay(self) -> timedelta:
        return self.source.delay

    @property
    def has_rounded_scores(self) -> bool:
        return self.source.round_scores is not None

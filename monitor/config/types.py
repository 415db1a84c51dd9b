"""The value types of settings, and their parsers."""

import re
from datetime import date, time, timedelta
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PATTERN = r"^(\d{1,9}(?:\.\d+)?) ?([smhd])$"
_MAX_DURATION_DAYS = 36500
_MIN_YEAR, _MAX_YEAR = 1900, 2199


# The base of every mapping in the settings file. A docstring would appear in the JSON Schema.
class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # An empty key takes its default. An unknown one stays, so that it is reported.
        return {
            key: value
            for key, value in data.items()
            if value is not None or key not in cls.model_fields
        }


class LocatedError(ValueError):
    """A check of several settings reports its error at `key_path`, relative to its section."""

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_duration(value: Any) -> timedelta:
    if value in (0, "0"):
        return timedelta()
    match = re.match(_DURATION_PATTERN, str(value))
    if not match:
        raise ValueError("must be a duration such as 30s, 15m, 6h or 7d")
    seconds = float(match[1]) * _UNIT_SECONDS[match[2]]
    if seconds > _MAX_DURATION_DAYS * _UNIT_SECONDS["d"]:
        raise ValueError(f"must be at most {_MAX_DURATION_DAYS}d")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    exact_units = (unit for unit in reversed(_UNIT_SECONDS) if seconds % _UNIT_SECONDS[unit] == 0)
    unit = next(exact_units, "s")
    return f"{seconds / _UNIT_SECONDS[unit]:.12g}{unit}"


def parse_day(value: Any) -> date:
    try:
        day = date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("must be a valid date, written as YYYY-MM-DD") from None
    if not _MIN_YEAR <= day.year <= _MAX_YEAR:
        raise ValueError(f"must be in the years {_MIN_YEAR} to {_MAX_YEAR}")
    return day


def _parse_positive_duration(value: Any) -> timedelta:
    duration = parse_duration(value)
    if not duration:
        raise ValueError("must be longer than zero")
    return duration


def _parse_timezone(value: Any) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if str(value).upper() == "UTC" else str(value))
    except KeyError, ValueError, OSError:
        raise ValueError("must be a time zone name such as UTC or Europe/Berlin") from None


def _parse_time_of_day(value: Any) -> time:
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", str(value))
    if not match:
        raise ValueError("must be a time of day such as 06:00")
    return time(int(match[1]), int(match[2]), int(match[3] or 0))


def parse_address(value: Any) -> Address:
    match = re.fullmatch(r"(?:\[(.+)\]|([\w.-]+)):(\d{1,5})", str(value))
    if not match or int(match[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:9877")
    return Address(match[1] or match[2], int(match[3]))


_TEXT_SCHEMA = WithJsonSchema({"type": "string"})
_DURATION_SCHEMA = WithJsonSchema({"type": "string", "pattern": _DURATION_PATTERN})

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Label = Annotated[Name, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Day = Annotated[date, PlainValidator(parse_day), _TEXT_SCHEMA]
Duration = Annotated[timedelta, PlainValidator(parse_duration), _DURATION_SCHEMA]
PositiveDuration = Annotated[timedelta, PlainValidator(_parse_positive_duration), _DURATION_SCHEMA]
TimeZone = Annotated[ZoneInfo, PlainValidator(_parse_timezone), _TEXT_SCHEMA]
TimeOfDay = Annotated[time, PlainValidator(_parse_time_of_day), _TEXT_SCHEMA]
ListenAddress = Annotated[Address, PlainValidator(parse_address), _TEXT_SCHEMA]
OpenFraction = Annotated[float, Field(gt=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]

"""The library's keyword arguments, validated as the settings of the same names are."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from difflib import get_close_matches
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from monitor.config.options import UTC, AlertOptions, Columns, ModelOptions
from monitor.config.time_formats import TimeFormat
from monitor.config.types import Name, TimeZone

LabelValue = str | float | bool
SegmentColumn = str | Mapping[str, Any]
"""A column, or a mapping of `column` and `bins`."""

# The settings' sections whose keys are keyword arguments of their own.
_FLATTENED_SECTIONS = {"columns": Columns.model_fields, "alerts": AlertOptions.model_fields}
_MAX_LISTED_NAMES = 30
_UNSUPPORTED_SETTINGS = {
    "version": "Filter the table to one version, or use `rocwatch backtest`.",
    "label_time": "Only estimate_auc and `rocwatch backtest` use label times.",
}


class CommonOptions(TypedDict, total=False):
    """The keyword arguments of `compare_models`, which the other functions take too."""

    score: str
    label: str
    id: str | None
    weight: str | None
    entity: str | None
    positive_label: LabelValue
    negative_label: LabelValue
    pending_values: Sequence[LabelValue]
    labels: Mapping[str, str | timedelta | Sequence[LabelValue]]
    higher_is_positive: bool
    segments: Sequence[SegmentColumn | Sequence[SegmentColumn]]
    max_segments: int
    fpr_targets: Sequence[float]
    partial_auc_fpr: float
    tpr_change_range: tuple[float, float]
    threshold: float | None
    threshold_column: str | None
    blend_at_fpr: float | None
    # The following apply to functions that work by day, or that raise alerts.
    name: str
    time: str
    timezone: str | tzinfo
    naive_timezone: str | tzinfo
    time_format: str
    alpha: float
    min_class_count: int
    min_drop: float
    min_rate_change: float
    direction: Literal["drop", "both"]
    floors: Sequence[Mapping[str, Any]]
    disable: Sequence[str]
    overrides: Sequence[Mapping[str, Any]]


class Options(CommonOptions, total=False):
    """The library's keyword arguments. They have the names and defaults of a model's settings."""

    challengers: Sequence[str]
    classes: Mapping[Any, str]


class FeatureOptions(Options, total=False):
    """The keyword arguments of a function that may also read features."""

    features: Sequence[str]


class LibraryOptions(ModelOptions):
    """A model's options, with those of its `source` settings that apply to a table in memory."""

    name: Name = "model"
    naive_timezone: TimeZone = UTC
    time_format: TimeFormat = "auto"


def parse_options(arguments: Mapping[str, Any]) -> LibraryOptions:
    """Return validated keyword `arguments`, or raise TypeError or ValueError."""
    settings: dict[str, Any] = {}
    for name, value in arguments.items():
        if name not in FeatureOptions.__optional_keys__:
            hint = _UNSUPPORTED_SETTINGS.get(name)
            hint = hint or suggest_name(name, sorted(FeatureOptions.__optional_keys__))
            raise TypeError(f"Unknown keyword argument {format_argument(name, value)}. {hint}")
        if name in ("labels", "pending_values") and "pending_values" in arguments:
            labels = {**arguments.get("labels", {}), "pending_values": arguments["pending_values"]}
            settings["labels"] = _convert_to_setting("labels", labels)
            continue
        section = next((key for key, fields in _FLATTENED_SECTIONS.items() if name in fields), None)
        if name in ("threshold", "threshold_column"):
            section = None if name == "threshold" else "columns"
        target = settings.setdefault(section, {}) if section else settings
        target[name.removesuffix("_column")] = _convert_to_setting(name, value)
    try:
        return LibraryOptions.model_validate(settings)
    except ValidationError as error:
        raise _convert_validation_error(error, arguments) from None


def check_now(now: object) -> None:
    """Raise TypeError unless the argument `now` is None or a datetime with a zone."""
    if now is not None and not (isinstance(now, datetime) and now.tzinfo):
        raise TypeError(f"Invalid {format_argument('now', now)}: must be a datetime with a zone.")


def format_argument(name: str, value: object) -> str:
    """Return `name=value`, with a long value abbreviated."""
    return f"{name}={reprlib.Repr(maxstring=80, maxother=80).repr(value)}"


def suggest_name(name: str, known_names: Collection[str]) -> str:
    """Return a sentence with the one of `known_names` nearest to `name`, or else with a list."""
    by_lowercase = {known.lower(): known for known in known_names}
    if nearest := get_close_matches(name.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    return f"Choose from {reprlib.Repr(maxlist=_MAX_LISTED_NAMES).repr(list(known_names))}."


def _convert_to_setting(name: str, value: Any) -> Any:
    """Return a Python value in the form that it would have in a settings file."""
    match name, value:
        case (("positive_label" | "negative_label"), _) if value is not None:
            return value if isinstance(value, Collection) else str(value)
        case "pending_values", list() | tuple() | set():
            return [str(label) for label in value]
        case "challengers", str():
            return [value]
        case "classes", Mapping():
            return {str(label): column for label, column in value.items()}
        case "labels", Mapping():
            return {key: _convert_to_setting(key, duration) for key, duration in value.items()}
        case _, timedelta():
            return f"{value.total_seconds():f}s"
    return value


def _convert_validation_error(error: ValidationError, arguments: Mapping[str, Any]) -> Exception:
    """Return the first failure in `error`, with the keyword arguments that it concerns."""
    failure = error.errors()[0]
    path = [key for key in failure["loc"] if key not in _FLATTENED_SECTIONS]
    if failure["loc"][:2] == ("columns", "threshold"):
        path = ["threshold_column"]
    # A rule that relates several arguments has no path.
    names = [str(path[0])] if path else list(arguments)
    names = [name if name in arguments else "pending_values" for name in names]
    listed = ", ".join(format_argument(name, arguments[name]) for name in names)
    is_mapping = path[:1] in (["labels"], ["floors"], ["overrides"])
    key = f"{path[-1]}: " if is_mapping and len(path) > 1 and isinstance(path[-1], str) else ""
    message = f"Invalid {listed}: {key}{failure['msg'].removeprefix('Value error, ')}."
    return (TypeError if failure["type"].endswith("_type") else ValueError)(message)

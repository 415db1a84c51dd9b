"""Loads and validates the settings file, and reports all its errors together."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from monitor.config.merged_document import Location, MergedDocument
from monitor.config.options import SEGMENT_TAGS, BinnedColumn
from monitor.config.settings import Settings
from monitor.config.types import LocatedError
from monitor.config.urls import MASK
from monitor.config.yaml_document import KeyPath
from monitor.errors import UsageError
from monitor.segments import escape_control_characters

_MAX_REPORTED_ERRORS = 100
# Lets the Helm chart and Compose set `token` without editing the settings' text.
_TOKEN_VARIABLE = "ROCWATCH_TOKEN"
# Any other key may be a misplaced URL, or the part of one after a comma, and so is masked.
_PRINTABLE_KEY_PATTERN = re.compile(r"[\w .-]{1,60}")
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list, such as [a, b]",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_type": "must be a single value",
    "string_pattern_mismatch": "must not contain control characters",
}


def load_settings(path: Path) -> Settings:
    """Return the settings at `path`, or raise a UsageError that lists each error with its line."""
    document = MergedDocument(path)
    errors: dict[Location, str | ErrorDetails] = dict(document.errors)
    token = os.environ.get(_TOKEN_VARIABLE, "").rstrip("\r\n")
    if token and isinstance(document.data, dict):
        document.data.setdefault("token", token)
    try:
        context = {"directory": path.parent, "path": str(path.parent.resolve() / path.name)}
        settings = Settings.model_validate(document.data, context=context)
    except ValidationError as validation_error:
        for key_path, error in _list_validation_errors(validation_error, document):
            # Checks of the whole file repeat duplicate names, without their locations.
            if key_path or not document.errors:
                errors.setdefault(document.get_location(key_path), error)
    if errors:
        raise UsageError("\n".join([f"Bad settings in {path}:", *_format_errors(errors)]))
    return settings


def _list_validation_errors(
    validation_error: ValidationError, document: MergedDocument
) -> list[tuple[KeyPath, ErrorDetails]]:
    """Return each error with its key, without errors that follow from other errors."""
    errors = validation_error.errors(include_input=False, include_url=False)
    # A list whose items all failed is also reported as too short.
    ancestors = {error["loc"][:depth] for error in errors for depth in range(len(error["loc"]))}
    return [
        (_get_key_path(error, document), error)
        for error in errors
        if error["loc"] not in ancestors and not _is_inherited_timezone(error["loc"], document)
    ]


def _is_inherited_timezone(key_path: KeyPath, document: MergedDocument) -> bool:
    """An invalid top-level time zone is reported once, not again for each model."""
    return key_path[-1:] == ("timezone",) and key_path not in document.locations


def _get_key_path(error: ErrorDetails, document: MergedDocument) -> KeyPath:
    """Return the error's location, without the names that pydantic gives to union members."""
    key_path: KeyPath = tuple(key for key in error["loc"] if key not in SEGMENT_TAGS)
    if isinstance(cause := error.get("ctx", {}).get("error"), LocatedError):
        key_path += cause.key_path
    while key_path and key_path not in document.locations and error["type"] != "missing":
        key_path = key_path[:-1]
    return key_path


def _describe_validation_error(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        valid_keys = _list_valid_keys(error["loc"][:-1])
        if matches := get_close_matches(str(error["loc"][-1]).lower(), valid_keys, n=1):
            return f"unknown key; did you mean {matches[0]}?"
        return f"unknown key; the keys here are {', '.join(valid_keys)}"
    message = re.sub(r"^\w+ should", "must", error["msg"].removeprefix("Value error, "))
    return _MESSAGES_BY_ERROR_TYPE.get(error["type"], message)


def _list_valid_keys(section_path: KeyPath) -> list[str]:
    if set(section_path).intersection(SEGMENT_TAGS):
        return list(BinnedColumn.model_fields)
    section: Any = Settings
    for key in section_path:
        if isinstance(key, str):
            section = section.model_fields[key].annotation
            while not (isinstance(section, type) and issubclass(section, BaseModel)):
                section = get_args(section)[0]
    return list(section.model_fields)


def _format_errors(errors: dict[Location, str | ErrorDetails]) -> list[str]:
    """Return one indented line per error, in file order."""
    lines = []
    locations = sorted(errors, key=lambda location: (location.file_name, location.line_number))
    for location in locations[:_MAX_REPORTED_ERRORS]:
        name = "".join(map(_format_key, location.key_path)).removeprefix(".")
        prefix = f"{name} ({location.format_line()})" if name else location.file_name or "the file"
        error = errors[location]
        message = error if isinstance(error, str) else _describe_validation_error(error)
        lines.append(escape_control_characters(f"  {prefix}: {message}"))
    if omitted_count := len(errors) - len(lines):
        lines.append(f"  and {omitted_count:,} more")
    return lines


def _format_key(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key if _PRINTABLE_KEY_PATTERN.fullmatch(key) else MASK}"

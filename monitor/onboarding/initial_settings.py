"""Derives the settings that `init` proposes for a table."""

import os
import re
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from shlex import quote
from typing import Any

from pydantic import BaseModel, ValidationError

from monitor.config.calendar import get_last_ended_day
from monitor.config.model import DEFAULT_FIRST_DAYS, Model, SourceOptions
from monitor.config.types import format_duration
from monitor.config.urls import Database, contains_url_secret
from monitor.errors import UsageError
from monitor.onboarding.column_dependence import compute_score_auc, is_derived_from_score
from monitor.onboarding.column_inference import ColumnOverrides, InferredColumns, infer_columns
from monitor.onboarding.initial_days import UnusableColumnError, inspect_days
from monitor.onboarding.label_arrival import describe_stale_source
from monitor.onboarding.label_delay import (
    DelayProposal,
    describe_curve,
    describe_truncation,
)
from monitor.onboarding.name_heuristics import convert_to_snake_case
from monitor.onboarding.score_repair import find_score_conversion
from monitor.onboarding.settings_template import format_yaml_scalar, render_settings
from monitor.segments import escape_control_characters
from monitor.source.files.paths import parse_file_pattern
from monitor.source.sampling import TableSampler
from monitor.source.score_text import ScoreConversion

_DEFAULT_URL_VARIABLE = "WAREHOUSE_URL"
_QUERY_START = re.compile(r"\s*(select|with)\s", re.IGNORECASE)
# Text may be converted to a number, and that number to the positive class's probability.
_MAX_CONVERSION_STEPS = 2
# A sample with a lower AUC, and this many rows per class, suggests the opposite direction.
_MAX_INVERTED_AUC, _MIN_INVERTED_CLASS_COUNT = 0.45, 20


def draft_settings(
    url: str,
    table: str,
    overrides: ColumnOverrides,
    model_name: str | None,
    timezone: str,
    output_directory: Path,
    label_delay: timedelta | None = None,
) -> tuple[str, list[str]]:
    """Return the text of a settings file for `output_directory`, and lines to print to the user."""
    if any(map(contains_url_secret, (table, *re.findall(r"'([^']*://[^']*)'", table)))):
        raise UsageError(
            "TABLE is a URL with a secret, which init would write to the settings file. "
            "Run init on a local copy, then set source.query with the URL as a ${VARIABLE}."
        )
    # The same rows, as seen from the working directory and from the settings file.
    relations = [_build_relation(url, table, directory) for directory in (Path(), output_directory)]
    model_name = model_name or _derive_model_name(url, relations[0])
    source, inferred, output_relation, conversion_notes = _infer_source(url, relations, overrides)
    model = _build_model(model_name, source, timezone, inferred)
    yesterday = get_last_ended_day(model, datetime.now(UTC))
    try:
        days = inspect_days(model, yesterday, label_delay)
    except UnusableColumnError as error:
        if getattr(overrides, error.role) or not (name := getattr(model.columns, error.role)):
            raise
        overrides = replace(overrides, ignored=(*overrides.ignored, name))
        text, notes = draft_settings(
            url, table, overrides, model_name, timezone, output_directory, label_delay
        )
        return text, [*notes, escape_control_characters(f"Left out {name!r}: {error}")]
    delay, baseline_range = days.delay, days.baseline_range
    url_yaml, notes = _format_source_url(url, source.url, output_directory)
    if warning := describe_stale_source(days.latest_day, yesterday):
        notes.append(warning)
    if delay.curve and delay.curve.is_truncated:
        notes.append(f"Warning: {describe_truncation(delay.curve)}")
    if overrides.time_format:
        output_relation["time_format"] = overrides.time_format
    text = render_settings(
        model.name, timezone, url_yaml, output_relation, inferred, baseline_range, delay
    )
    inference_notes = map(
        escape_control_characters, conversion_notes + _list_inference_notes(inferred)
    )
    return text, [*_summarize_model(model, baseline_range, delay), *inference_notes, *notes]


def _infer_source(
    url: str, relations: list[dict[str, str]], overrides: ColumnOverrides
) -> tuple[SourceOptions, InferredColumns, dict[str, str], list[str]]:
    """Sample the first of `relations`, and wrap each in a query where a score needs converting.

    Returns the sampled source, its columns, the last relation, and a note on each conversion.
    """
    source_values = {"url": url, "time_format": overrides.time_format or "auto"}
    notes = []
    for step in range(_MAX_CONVERSION_STEPS + 1):
        source = _validate_section(SourceOptions, source_values | relations[0])
        with closing(TableSampler(source)) as sampler:
            inferred = infer_columns(sampler, overrides)
            conversions = _resolve_score_conversions(sampler, inferred)
        if not conversions or step == _MAX_CONVERSION_STEPS:
            break
        expressions = {name: conversion.expression for name, conversion in conversions.items()}
        relations = [
            {"query": sampler.render_converting_query(expressions, **relation)}
            for relation in relations
        ]
        if inferred.score and inferred.score.name in conversions:
            overrides = replace(overrides, score=sampler.get_converted_name(inferred.score.name))
        notes += [
            f"The column {name!r} holds {conversion.cause}, so source.query reads it as: "
            f"{conversion.expression}"
            for name, conversion in conversions.items()
        ]
    return source, inferred, relations[-1], notes


def _validate_section[Section: BaseModel](
    section: type[Section], values: dict[str, Any]
) -> Section:
    try:
        return section.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors(include_input=False)[0]
        location = ".".join(map(str, error["loc"])) or "The proposed settings"
        raise UsageError(f"{location}: {error['msg'].removeprefix('Value error, ')}") from None


def _derive_model_name(url: str, relation: dict[str, str]) -> str:
    table = relation.get("table", "")
    name = "" if _parse_duckdb_pattern(url, table) else table.rpartition(".")[2]
    return convert_to_snake_case(name) or "model"


def _build_model(
    name: str, source: SourceOptions, timezone: str, inferred: InferredColumns
) -> Model:
    columns: dict[str, Any] = {"time": inferred.time.name, "label": inferred.label.name}
    columns |= {"score": inferred.score.name} if inferred.score else {"classes": inferred.classes}
    for role in ("version", "threshold", "label_time"):
        if column := getattr(inferred, role):
            columns[role] = column.name
    values = {
        "name": name,
        "source": source,
        "timezone": timezone,
        "columns": columns,
        "higher_is_positive": inferred.higher_is_positive,
        "labels": {"pending_values": inferred.pending_labels},
        "segments": [
            {"column": column.name, "bins": inferred.bins[column.name]}
            if column.name in inferred.bins
            else column.name
            for column in inferred.segments
        ],
        "features": [column.name for column in inferred.features],
        # SourceReader takes a whole Model. Its baseline is not chosen yet, and is never read.
        "baseline": {"table": source.table, "query": source.query},
    }
    if inferred.binary_labels:
        values["positive_label"], values["negative_label"] = inferred.binary_labels
    return _validate_section(Model, values)


def _build_relation(url: str, table: str, directory: Path) -> dict[str, str]:
    """Return the `query` or `table` setting. A DuckDB file glob is relative to `directory`."""
    if _QUERY_START.match(table):
        return {"query": table}
    pattern = _parse_duckdb_pattern(url, table)
    return {"table": _rebase_path(pattern, directory) if pattern else table}


def _parse_duckdb_pattern(url: str, table: str) -> str | None:
    return parse_file_pattern(table) if url.startswith("duckdb") else None


def _resolve_score_conversions(
    sampler: TableSampler, inferred: InferredColumns
) -> dict[str, ScoreConversion]:
    """Return the conversions that the chosen columns need. Raise if the user must confirm one."""
    columns = [sampler.get_column(name, "--score") for name in inferred.classes.values()]
    columns += [column for column in (inferred.score, inferred.weight) if column]
    conversions = {}
    for column in columns:
        binary_labels = inferred.binary_labels if column is inferred.score else None
        conversion = find_score_conversion(sampler, column, inferred.label, binary_labels)
        if conversion and conversion.is_unambiguous:
            conversions[column.name] = conversion
        elif conversion and column is not inferred.weight:
            query = sampler.render_converting_query({column.name: conversion.expression})
            raise UsageError(
                escape_control_characters(
                    f"The column {column.name!r} holds {conversion.cause}. If so, run init with "
                    f"--score {quote(sampler.get_converted_name(column.name))}, and as TABLE this "
                    f"query: {query}"
                )
            )
    return conversions


def _list_inference_notes(inferred: InferredColumns) -> list[str]:
    notes = []
    repeated, score = inferred.repeated_rows, inferred.score
    if repeated.is_suspicious:
        outcome = "Set columns.id, or use SELECT DISTINCT in source.query."
        if repeated.id_column:
            outcome = f"With columns.id: {repeated.id_column.name}, each counts once."
        notes.append(
            f"{repeated.count:,} of {repeated.row_count:,} sampled rows are duplicates. {outcome}"
        )
    if inferred.pending_labels:
        labels = ", ".join(inferred.pending_labels)
        notes.append(f"labels.pending_values reads these as not labelled yet: {labels}.")
    if score and score.numbers.drop_nulls().n_unique() <= 2:
        notes.append(f"Warning: {score.name!r} looks like a predicted class, not a score.")
    if score and is_derived_from_score(inferred.label, score):
        notes.append(
            f"Warning: the score determines the label {inferred.label.name!r}, "
            "so it may be a decision or a leak rather than the ground truth."
        )
    if score and inferred.binary_labels:
        scores = score.numbers if inferred.higher_is_positive else -score.numbers
        auc = compute_score_auc(
            scores, inferred.label, inferred.binary_labels, _MIN_INVERTED_CLASS_COUNT
        )
        if auc < _MAX_INVERTED_AUC:
            direction, value = ("low", "false") if inferred.higher_is_positive else ("high", "true")
            notes.append(
                f"Warning: the sample's AUC is {auc:.3f}. If a {direction} {score.name!r} predicts "
                f"{inferred.binary_labels[0]!r}, set higher_is_positive: {value}."
            )
    notes += [
        f"Other columns that could be the {role}, best first: {', '.join(names)}."
        for role, names in inferred.alternatives.items()
        if names
    ]
    return notes


def _rebase_path(path: str, directory: Path) -> str:
    """Return `path` relative to `directory` if it is inside it, or else absolute. URLs stay."""
    if "://" in path:
        return path
    absolute_path, directory = Path(path).absolute(), directory.absolute()
    if absolute_path.is_relative_to(directory):
        return str(absolute_path.relative_to(directory))
    return str(absolute_path)


def _format_source_url(url: str, database: Database, directory: Path) -> tuple[str, list[str]]:
    """Return the YAML value of `source.url`, and notes for the user.

    A URL with a secret becomes a reference to an environment variable.
    """
    if database.secrets:
        variable = next((name for name, value in os.environ.items() if value == url), None)
        if variable:
            notes = [f"The URL contains a secret, so it is read from ${variable}."]
        else:
            variable = _DEFAULT_URL_VARIABLE
            notes = [
                "The URL contains a secret, so it is not in the file. Before you continue, run:",
                f"  export {variable}='the URL that you gave to init'",
            ]
        return f'"${{{variable}}}"', notes
    path = database.url.database or ""
    if database.file and Path(path).is_absolute():
        url = database.url.set(database=_rebase_path(path, directory)).render_as_string()
    return format_yaml_scalar(url), []


def _summarize_model(
    model: Model, baseline_range: tuple[date, date], proposal: DelayProposal
) -> list[str]:
    columns = model.columns
    binary_labels = f"positive {model.positive_label}, negative {model.negative_label}"
    baseline = f"{baseline_range[0]} to {baseline_range[1]}"
    if columns.version:
        baseline = f"the first {DEFAULT_FIRST_DAYS.days} days of each version"
    delay = format_duration(proposal.delay) if proposal.delay else None
    if proposal.curve:
        delay = f"{delay} ({describe_curve(proposal.curve)})"
    values = {
        "time": columns.time,
        "score": ", ".join(columns.scores),
        "label": f"{columns.label} ({', '.join(columns.classes) or binary_labels})",
        "label time": columns.label_time,
        "delay": delay,
        "version": columns.version,
        "threshold": columns.threshold,
        "segments": ", ".join(model.segment_columns) or "none",
        "features": ", ".join(model.features),
        "baseline": baseline,
    }
    return [
        escape_control_characters(f"  {heading:<12}{value}")
        for heading, value in values.items()
        if value
    ]

"""Reads all rows of a file or glob as score groups, without settings or a time column."""

import glob
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from monitor.config.model import BaselineOptions, Model
from monitor.errors import SourceError
from monitor.segments import escape_control_characters
from monitor.source.reader import SourceReader

_NAME = "file"
_MAX_ROWS = 10**12


def build_file_model(settings: Mapping[str, Any]) -> Model:
    """Return a model on an in-memory DuckDB. Invalid `settings` raise ValidationError."""
    source = {"url": "duckdb:///:memory:", "table": _NAME, "max_rows_per_day": _MAX_ROWS}
    return Model.model_validate(
        {"name": _NAME, "source": source, "baseline": {"table": _NAME}, **settings}
    )


def read_whole_file(model: Model, pattern: str) -> pl.DataFrame:
    """Return the score groups of the files that match `pattern`. Their `day` is null."""
    # A baseline table is the reader's relation without days. A path may be longer than a Name.
    baseline = BaselineOptions.model_construct(table=_resolve_pattern(pattern))
    with SourceReader(model.model_copy(update={"baseline": baseline}), threading.Event()) as reader:
        return reader.read_baseline_table()


def _resolve_pattern(pattern: str) -> str:
    """Return an absolute glob. The name of an existing file is literal, as in `log[1].csv`."""
    path, name = Path(pattern), escape_control_characters(pattern)
    if path.is_file():
        return glob.escape(str(path.absolute()))
    if path.is_dir():
        raise SourceError(f"{name} is a directory. Give a file, or a glob such as '{name}/*.csv'.")
    if path.exists():
        raise SourceError(f"{name} is not a regular file. Write the rows to a file first.")
    if not re.search(r"[*?[]", pattern):
        raise SourceError(f"The file {name} does not exist.")
    directory = "" if path.is_absolute() else glob.escape(str(Path.cwd()))
    absolute_pattern = str(Path(directory, path))
    if not next(glob.iglob(absolute_pattern, recursive=True), None):  # noqa: PTH207
        raise SourceError(f"No file matches {name}.")
    return absolute_pattern

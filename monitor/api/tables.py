"""Reads columns from polars, pandas and Arrow tables. Neither pandas nor pyarrow is imported."""

import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import polars as pl

from monitor.api.options import suggest_name


class ArrowStream(Protocol):
    """A table with the Arrow PyCapsule interface, as pandas, pyarrow and DuckDB have."""

    @property
    def __arrow_c_stream__(self) -> Callable[..., object]: ...


Table = pl.DataFrame | pl.LazyFrame | ArrowStream


def inspect_table(table: Table, parameter: str) -> tuple[Any, list[str]]:
    """Return `table` in a form that can be read repeatedly, and the names of its columns.

    A named level of a pandas index counts as a column. Raises TypeError if it is no table.
    """
    source: Any = table
    if _is_pandas_frame(source):
        names = [str(name) for name in source.columns]
        levels = [name for name in source.index.names if isinstance(name, str)]
        return source, names + [name for name in levels if name not in names]
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source, source.collect_schema().names()
    # A Series is a stream too, but has a single dtype.
    if not hasattr(source, "__arrow_c_stream__") or hasattr(source, "dtype"):
        raise TypeError(
            f"{parameter} must be a polars, pandas or Arrow table, not {type(table).__name__}."
        )
    if hasattr(source, "column_names"):
        return source, source.column_names
    frame = _read_arrow_stream(source, parameter)
    return frame, frame.columns


def read_columns(table: Table, parameter: str, columns: Mapping[str, str]) -> pl.DataFrame:
    """Return the `columns` of `table`, which was passed as `parameter`.

    `columns` maps each column's name to the keyword argument that names it, for error messages.
    """
    source, names = inspect_table(table, parameter)
    _check_column_names(names, parameter, columns)
    if isinstance(source, pl.DataFrame):
        frame = source
    elif isinstance(source, pl.LazyFrame):
        frame = source.select(pl.selectors.by_name(columns)).collect()
    elif _is_pandas_frame(source):
        frame = _read_pandas_columns(source, parameter, columns)
    else:
        # Selecting first skips unused columns, whose types polars may not support.
        frame = _read_arrow_stream(_relabel_zones(source.select(list(columns))), parameter)
    for name, keyword in columns.items():
        if (dtype := frame[name].dtype).is_nested() or dtype in (pl.Object, pl.Duration):
            raise TypeError(f"{keyword}={name!r} has the unsupported type {dtype} in {parameter}.")
    return frame


def _is_pandas_frame(table: object) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def _check_column_names(names: list[str], parameter: str, columns: Mapping[str, str]) -> None:
    for name, keyword in columns.items():
        if name not in names:
            hint = suggest_name(name, names)
            raise ValueError(f"{keyword}={name!r} is not a column of {parameter}. {hint}")
        if (count := names.count(name)) > 1:
            raise ValueError(f"{keyword}={name!r} is the name of {count} columns of {parameter}.")


def _read_arrow_stream(stream: Any, parameter: str) -> pl.DataFrame:
    try:
        return pl.DataFrame(stream)
    except pl.exceptions.PolarsError as error:
        message = f"{parameter}, a {type(stream).__name__}, cannot be read as a table: {error}"
        raise TypeError(message) from error


def _relabel_zones(table: Any) -> Any:
    """Return a pyarrow `table` with zoned timestamps in UTC: polars rejects a zone like +05:30."""
    if pyarrow := sys.modules.get("pyarrow"):
        for index, field in enumerate(getattr(table, "schema", [])):
            if isinstance(field, pyarrow.Field) and getattr(field.type, "tz", None):
                column = table.column(index).cast(pyarrow.timestamp(field.type.unit, "UTC"))
                table = table.set_column(index, field.name, column)
    return table


def _read_pandas_columns(table: Any, parameter: str, columns: Mapping[str, str]) -> pl.DataFrame:
    names = [str(name) for name in table.columns]
    converted = {}
    for name, keyword in columns.items():
        if name in names:
            column = table.iloc[:, names.index(name)]
        else:
            column = table.index.get_level_values(name).to_series()
        try:
            converted[name] = _convert_pandas_column(column)
        except (TypeError, NotImplementedError) as error:
            message = f"{keyword}={name!r} has an unsupported type in {parameter}: {error}."
            raise TypeError(message) from None
    return pl.DataFrame(converted)


def _convert_pandas_column(column: Any) -> pl.Series:
    """Return a pandas Series in polars. `pl.from_pandas` would need pyarrow for most dtypes."""
    dtype = column.dtype
    if getattr(dtype, "tz", None):
        naive = column.dt.tz_convert("UTC").dt.tz_localize(None)
        return _convert_pandas_column(naive).dt.replace_time_zone("UTC")
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return pl.Series(column.to_numpy().astype(f"{dtype.kind}8[us]"))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if dtype.kind == "f":
        return pl.Series(column.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=np.nan))
    # Every kind of missing value gets the code -1, which selects the null at the end.
    codes, distinct = column.factorize()
    values = distinct.tolist()
    types = set(map(type, values))
    if types == {int, float}:
        values = list(map(float, values))
    elif types not in ({str}, {bool}, {int}, {float}, {Decimal}, {bytes}):
        values = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    return pl.Series([*values, None], strict=False).gather(codes)

"""Prints rows as a table, JSON or CSV, and escapes user-supplied text for each format."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

from monitor.cli.options import OutputFormat
from monitor.segments import escape_control_characters, format_series_name

Row = Mapping[str, Any]
# Maps each heading to the function that extracts its value from a row.
TableColumns = Mapping[str, Callable[[Row], Any]]

NO_RESULTS_MESSAGE = "No results are stored for that. `rocwatch evaluate` computes them."
# A spreadsheet evaluates text that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_encode_csv_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class OptionalColumn:
    """A table column that is left out if no row has a value in it."""

    get_value: Callable[[Row], Any]

    def __call__(self, row: Row) -> Any:
        return self.get_value(row)


def print_rows(
    rows: Iterable[Row],
    output_format: OutputFormat,
    table_columns: TableColumns,
    empty_message: str = "",
    field_names: Iterable[str] = (),
) -> None:
    """Print `table_columns` of `rows` as a table, or stream all their fields as JSON or CSV.

    Without rows, `empty_message` goes to standard error, and CSV has only a header: `field_names`,
    or else the headings of `table_columns`.
    """
    remaining_rows = iter(rows)
    first_row = next(remaining_rows, None)
    if first_row is None:
        print(empty_message, file=sys.stderr)
        if output_format is OutputFormat.JSON:
            print("[]")
        elif output_format is OutputFormat.CSV:
            columns = table_columns.items()
            headings = [name for name, column in columns if not isinstance(column, OptionalColumn)]
            _print_csv([], list(field_names or headings))
        return
    rows = chain([first_row], remaining_rows)
    match output_format:
        case OutputFormat.JSON:
            _print_json(rows)
        case OutputFormat.CSV:
            _print_csv(rows, list(first_row))
        case OutputFormat.TABLE:
            _print_table(list(rows), table_columns)


def print_warning(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def select_fields(*names: str) -> TableColumns:
    """Return a table column for each named field."""
    return {name: itemgetter(name) for name in names}


def select_optional_fields(*names: str) -> TableColumns:
    return {name: OptionalColumn(methodcaller("get", name)) for name in names}


def format_row_segment(row: Row) -> str:
    return format_series_name(row["segment"], row.get("class"))


def _print_json(rows: Iterable[Row]) -> None:
    encode = json.JSONEncoder(allow_nan=False, default=str).encode
    sys.stdout.writelines((",\n" if index else "[") + encode(row) for index, row in enumerate(rows))
    sys.stdout.write("]\n")


def _print_csv(rows: Iterable[Row], field_names: list[str]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(field_names)
    writer.writerows([_format_csv_value(row[name]) for name in field_names] for row in rows)


def _print_table(rows: list[Row], table_columns: TableColumns) -> None:
    columns = [
        _align_column(heading, list(map(get_value, rows)))
        for heading, get_value in table_columns.items()
        if not isinstance(get_value, OptionalColumn)
        or any(get_value(row) is not None for row in rows)
    ]
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def _align_column(heading: str, values: list[Any]) -> list[str]:
    """Return the heading and values at equal display width. Numeric columns align right."""
    from rich.cells import cell_len as get_display_width

    texts = [heading, *map(_format_table_value, values)]
    width = max(map(get_display_width, texts))
    is_numeric = any(isinstance(value, int | float) for value in values)
    padded = ((" " * (width - get_display_width(text)), text) for text in texts)
    return [padding + text if is_numeric else text + padding for padding, text in padded]


def _format_table_value(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.4f}"
    # Escaping what standard output cannot encode before the padding keeps the columns aligned.
    encoding = sys.stdout.encoding or "utf-8"
    text = escape_control_characters(str(value))
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, (dict, list)):
        return _encode_csv_json(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value

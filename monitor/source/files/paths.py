"""Recognizes a path or glob in `table`, and renders the DuckDB call that reads it."""

import re
from dataclasses import dataclass

from monitor.source.backends.base import Capabilities

_COMPRESSION_SUFFIX = r"(\.(gz|zst))?$"
_PARQUET_SUFFIX = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_JSON_SUFFIX = re.compile(rf"\.(json|jsonl|ndjson){_COMPRESSION_SUFFIX}", re.IGNORECASE)
_CSV_SUFFIX = re.compile(rf"\.(csv|tsv|psv|txt){_COMPRESSION_SUFFIX}", re.IGNORECASE)


@dataclass(frozen=True)
class FileCapabilities(Capabilities):
    """The capabilities of a database on which `table` may be a path or glob."""


def _is_file_pattern(table: str) -> bool:
    """Return whether `table` is a path or glob. A name that ends in a quote is a table's."""
    has_suffix = any(
        suffix.search(table) for suffix in (_PARQUET_SUFFIX, _JSON_SUFFIX, _CSV_SUFFIX)
    )
    return has_suffix or (bool(re.search(r"[/*]", table)) and not table.endswith(('"', "`")))


def is_parquet_path(path: str) -> bool:
    return bool(_PARQUET_SUFFIX.search(path))


def parse_file_pattern(table: str) -> str | None:
    """Return the path or glob in `table`, which may be quoted, or None for a table's name."""
    if quoted := re.fullmatch(r"""(["'])([^"']*[./][^"']*)\1""", table):
        table = quoted[2]
    return table if _is_file_pattern(table) else None


def render_reader_call(pattern: str) -> str:
    """Return the table function that reads `pattern`. `FileScanner` makes its options explicit."""
    if is_parquet_path(pattern):
        return f"read_parquet({quote_literal(pattern)}, union_by_name = true)"
    function = "read_json" if _JSON_SUFFIX.search(pattern) else "read_csv"
    return f"{function}({quote_literal(pattern)}, union_by_name = true, all_varchar = true)"


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def redact_path(path: str) -> str:
    """Return `path` without the credentials and query string that a URL may contain."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", path) if "://" in path else path

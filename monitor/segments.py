"""Ids, Prometheus labels and display names of segments.

A segment maps columns to their values as text, with None for NULL. Overall is the empty mapping.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from hashlib import blake2b

Segment = Mapping[str, str | None]
Dimension = tuple[str, ...]

OVERALL = "overall"
# No model's name can contain a control character. Model keys are stored.
MODEL_KEY_SEPARATOR = "\x1f"

# Separators would make two labels collide. Quotes and backslashes do not survive Grafana's
# variables, and control or bidirectional characters would corrupt terminal output.
_UNSAFE_IN_LABEL = re.compile('[%,="\\\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]')
_NULL_IN_LABEL = "%NULL"
# difflib takes quadratic time in the length of a value.
_MAX_COMPARED_CHARACTERS = 100


@dataclass(frozen=True)
class Series:
    """One segment of a model, and for a multi-class model one of its classes."""

    id: int
    # The model key, which includes the version if the model has versions.
    model: str
    segment: Segment
    class_name: str | None

    @property
    def name(self) -> str:
        return format_series_name(self.segment, self.class_name)


def make_model_key(name: str, version: str | None) -> str:
    """Return the key under which the store keeps one version's days, series and baselines."""
    return name if version is None else f"{name}{MODEL_KEY_SEPARATOR}{version}"


def split_model_key(key: str) -> tuple[str, str | None]:
    """Return the model's name, and its version or None."""
    name, separator, version = key.partition(MODEL_KEY_SEPARATOR)
    return name, version if separator else None


def compute_digest(*values: object) -> str:
    """Return a stable 24-character hash of JSON-serializable `values`. Digests are stored."""
    text = json.dumps(values, sort_keys=True, default=str)
    return blake2b(text.encode(), digest_size=12).hexdigest()


def compute_series_id(model: str, segment: Segment, class_name: str | None = None) -> int:
    """Return a 63-bit id of a model's segment and class, identical in every store."""
    return _hash_series(model, tuple(sorted(segment.items())), class_name)


# Each stage of a run identifies the same series.
@lru_cache(maxsize=65_536)
def _hash_series(
    model: str, pairs: tuple[tuple[str, str | None], ...], class_name: str | None
) -> int:
    identity = json.dumps([model, pairs, class_name]).encode()
    return int.from_bytes(blake2b(identity, digest_size=8).digest()) >> 1


def format_dimension_label(segment: Segment | Dimension) -> str:
    """Return the columns as a label, such as `country,device`."""
    return ",".join(_percent_encode(column) for column in segment) or OVERALL


def make_dimension_key(segment: Segment | Dimension) -> str:
    """Return a key that is independent of column order, and empty for overall."""
    return ",".join(sorted(map(_percent_encode, segment)))


def format_segment_label(segment: Segment) -> str:
    """Return the segment's unique label, such as `country=DE,device=ios`."""
    pairs = (
        f"{_percent_encode(column)}={_NULL_IN_LABEL if value is None else _percent_encode(value)}"
        for column, value in segment.items()
    )
    return ",".join(pairs) or OVERALL


def get_segment_sort_key(segment: Segment) -> tuple[bool, str, str]:
    """Return the key that sorts overall first, and then by dimension and label."""
    return bool(segment), format_dimension_label(segment), format_segment_label(segment)


def may_share_rows(first: Segment, second: Segment) -> bool:
    """Return whether two segments have the same value in each column that both have."""
    return all(second.get(column, value) == value for column, value in first.items())


def format_series_name(segment: Segment, class_name: str | None = None) -> str:
    """Return a single-line display name, such as `country=DE, device=ios`."""
    pairs = (
        f"{escape_control_characters(column)}={_format_segment_value(value)}"
        for column, value in segment.items()
    )
    name = ", ".join(pairs) or OVERALL
    return name if class_name is None else f"{name} (class {escape_control_characters(class_name)})"


def replace_with_nearest_values(segment: Segment, known_segments: Iterable[Segment]) -> Segment:
    """Return `segment` with each value replaced by its column's nearest in `known_segments`.

    A value stays if it occurs there, or if its column does not.
    """
    known_values: dict[str, set[str | None]] = {column: set() for column in segment}
    for known_segment in known_segments:
        for column in known_segment.keys() & segment.keys():
            known_values[column].add(known_segment[column])
    return {
        column: find_nearest_value(value, known_values[column]) for column, value in segment.items()
    }


def find_nearest_value(value: str | None, known_values: Collection[str | None]) -> str | None:
    """Return the member of `known_values` most similar to `value`, or `value` if there is none.

    Case and surrounding spaces are ignored, and None is compared as the text `null`.
    """
    if value in known_values or not known_values:
        return value
    values_by_key = {normalize_value(known): known for known in sorted(known_values, key=repr)}
    (key,) = get_close_matches(normalize_value(value), values_by_key, n=1, cutoff=0)
    return values_by_key[key]


def normalize_value(value: str | None) -> str:
    """Return the key by which two spellings of a segment value are compared."""
    return "null" if value is None else value.strip().casefold()[:_MAX_COMPARED_CHARACTERS]


def describe_unmatched_segment(segment: Segment, known_segments: Iterable[Segment]) -> str | None:
    """Return a sentence with the nearest values if a value of `segment` is unknown, else None."""
    nearest = replace_with_nearest_values(segment, known_segments)
    if nearest == segment:
        return None
    return (
        f"{format_series_name(segment)} matches no segment in the data. "
        f"The nearest is {format_series_name(nearest)}."
    )


def escape_control_characters(text: str) -> str:
    """Return `text` with newlines and other non-printable characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _format_segment_value(value: str | None) -> str:
    if value is None:
        return "NULL"
    is_ambiguous = value in ("", "NULL") or value != value.strip() or "," in value
    return escape_control_characters(f'"{value}"' if is_ambiguous else value)


def _percent_encode(text: str) -> str:
    return _UNSAFE_IN_LABEL.sub(
        lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), text
    )


def format_version(version: str) -> str:
    """Format a value of `columns.version`. The empty version holds the rows with NULL."""
    return escape_control_characters(version) or "NULL"

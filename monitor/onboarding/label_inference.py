"""Infers the classes of a label column, and its values that mean "not labelled yet"."""

import re
from collections import Counter
from collections.abc import Callable
from shlex import quote

from monitor.errors import UsageError
from monitor.labels import MISSING_LABELS, normalize_label
from monitor.onboarding.name_heuristics import (
    NEGATIVE_LABELS,
    POSITIVE_LABELS,
    convert_to_snake_case,
)
from monitor.segments import escape_control_characters
from monitor.source.backends.base import Column
from monitor.source.sampling import ColumnSample, TableSampler


def list_labels(sampler: TableSampler, column: ColumnSample) -> list[str]:
    """Return the distinct labels of `column` as written, the most frequent first."""
    # The first rows lack the labels of recent ones, such as `pending`, and may have one class.
    values = column.present_values.to_list() + sorted(sampler.read_distinct_values(column))
    labels: dict[str, str] = {}
    for value, _ in Counter(values).most_common():
        labels.setdefault(_get_class_key(value), value.strip())
    return [label for normalized, label in labels.items() if normalized not in MISSING_LABELS]


def match_class_columns(labels: list[str], columns: list[ColumnSample]) -> dict[str, str]:
    """Return each label's score column, such as `p_cat`, or {} unless each has exactly one."""
    names = [column.name for column in columns if column.has_fractions]
    names += [column.name for column in columns if column.unreadable_example]
    snake_names = {name: f"_{convert_to_snake_case(name)}_" for name in names}
    classes = {}
    for label in sorted(labels):
        token = f"_{convert_to_snake_case(_get_class_key(label))}_"
        matches = [name for name, snake_name in snake_names.items() if token in snake_name]
        if len(matches) != 1:
            return {}
        classes[label] = matches[0]
    return classes


def _get_class_key(label: str) -> str:
    """Return the normalized label, except that a code such as `02` keeps its leading zeros."""
    return label.strip() if re.fullmatch(r"0\d+", label.strip()) else normalize_label(label)


def reject_positive_only_labels(
    sampler: TableSampler, column: ColumnSample, labels: list[str], positive: str | None
) -> None:
    """Raise a UsageError with a query that adds negatives, if `column` records only positives."""
    if len(labels) != 1 or len(column.present_values) == len(column.values):
        return
    label = normalize_label(labels[0])
    if label not in ({normalize_label(positive)} if positive else POSITIVE_LABELS):
        return
    spellings = [v for v in sampler.read_distinct_values(column) if normalize_label(v) == label]
    text = sampler.sql.cast_to_text(Column(column.name, column.kind))
    is_positive = sampler.sql.render_sql(text.in_(sorted(spellings)))
    query = sampler.render_converting_query(
        {column.name: f"CASE WHEN {is_positive} THEN 1 ELSE 0 END"}
    )
    raise UsageError(
        escape_control_characters(
            f"The label column {column.name!r} holds only {labels[0]!r} and NULL, and an AUC needs "
            "negatives. If they will be labelled later, give --negative-label VALUE. If a row "
            "without a label is negative, run init with "
            f"--label {quote(sampler.get_converted_name(column.name))}, no --positive-label, and "
            f"as TABLE this query: {query}"
        )
    )


def infer_binary_labels(
    column: ColumnSample, labels: list[str], positive: str | None, negative: str | None
) -> tuple[str, str]:
    """Return the positive and the negative label, inferring those that are None."""

    def find_unique_label(predicate: Callable[[str], bool]) -> str | None:
        matches = [label for label in labels if predicate(normalize_label(label))]
        return matches[0] if len(matches) == 1 else None

    def find_opposite_label(label: str | None) -> str | None:
        return find_unique_label(lambda other: other != normalize_label(label)) if label else None

    normalized_labels = set(map(normalize_label, labels))
    if not (positive or negative) and set(filter(str.isdigit, normalized_labels)) == {"0", "1"}:
        return "1", "0"
    # Other numbers, such as 1 and 2, are codes whose meaning only the user knows.
    is_self_describing = not column.is_numeric or normalized_labels == {"-1", "1"}
    positive = positive or find_opposite_label(negative)
    if is_self_describing:
        positive = positive or find_unique_label(lambda label: label in POSITIVE_LABELS)
    negative = negative or find_opposite_label(positive)
    if is_self_describing:
        negative = negative or find_unique_label(lambda label: label in NEGATIVE_LABELS)
    positive = positive or find_opposite_label(negative)
    if not (positive and negative):
        examples = ", ".join(repr(label[:40]) for label in labels[:10]) or "no labels yet"
        raise UsageError(
            f"Cannot infer the classes of the column {column.name!r}, which contains {examples}. "
            "Give --positive-label VALUE and --negative-label VALUE, or another --label COLUMN."
        )
    return positive, negative

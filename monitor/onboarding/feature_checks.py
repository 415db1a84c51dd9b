"""Decides which sampled columns can be a model's features. `init` and `check` share it."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from monitor.onboarding.column_dependence import (
    MIN_LEAK_AUC,
    compute_label_auc,
    compute_leak_auc,
    is_decision,
    mark_present,
)
from monitor.onboarding.name_heuristics import rate_column_name
from monitor.source.backends.base import ColumnKind
from monitor.source.sampling import ColumnSample

_MAX_CATEGORIES = 500
_MIN_ID_ROWS = 100
# Unique integers that fill this share of their range are a sequence.
_MIN_SEQUENCE_DENSITY = 0.5
# A model ranks the label about as well as its best input, so a leak must beat it by this margin.
_MIN_LEAK_MARGIN, _CERTAIN_LEAK_AUC = 0.02, 0.99
_MIN_SCORE_COPY_CORRELATION = 0.999


@dataclass(frozen=True)
class FeatureChecker:
    label: ColumnSample
    scores: list[ColumnSample]
    """The result of `list_score_variants`, or nothing for a multi-class model."""

    def find_defect(self, column: ColumnSample) -> str | None:
        """Return why the values of `column` disqualify it as a feature, such as "is a time"."""
        if not len(column.present_values):
            return "is NULL in every sampled row"
        if column.has_date_text or (column.is_time and _may_be_epoch_time(column)):
            return "is a time"
        if _is_id(column):
            return "is an id"
        if self._is_label_leak(column):
            return "leaks the label"
        if is_decision(column, self.scores) or self._is_score_copy(column):
            return "is derived from the score"
        return None

    def find_exclusion_reason(self, column: ColumnSample) -> str | None:
        """Return why `init` does not propose `column`: a defect, or else its name or type."""
        name = column.name
        if defect := self.find_defect(column):
            return defect
        if rate_column_name(name, "key") > 0 or rate_column_name(name, "entity") > 0:
            return "is an id"
        if rate_column_name(name, "label") > 2 or rate_column_name(name, "follow_up") > 0:
            return "may be known only with the label"
        if rate_column_name(name, "output") > 0:
            return "may be a model's output"
        if rate_column_name(name, "metadata") > 0:
            return "is metadata"
        if column.distinct_count < 2 and len(column.present_values) == len(column.values):
            return "is constant"
        if _is_unstructured(column):
            return "is neither a number nor a category"
        return None

    @cached_property
    def _min_leak_auc(self) -> float:
        aucs = (compute_label_auc(score.numbers, self.label) for score in self.scores)
        score_auc = max(aucs, default=0.5)
        return min(_CERTAIN_LEAK_AUC, max(MIN_LEAK_AUC, score_auc + _MIN_LEAK_MARGIN))

    def _is_label_leak(self, column: ColumnSample) -> bool:
        aucs = [
            compute_leak_auc(column.values, self.label),
            compute_label_auc(mark_present(column).cast(pl.Int8), self.label),
        ]
        if column.is_numeric:
            aucs.append(compute_label_auc(column.numbers.fill_null(-float("inf")), self.label))
        return max(aucs) >= self._min_leak_auc

    def _is_score_copy(self, column: ColumnSample) -> bool:
        """Return whether `column` is monotonic in the score, as a logit or a percentile is."""
        if not column.is_numeric or not self.scores:
            return False
        rows = pl.DataFrame({"value": column.numbers, "score": self.scores[0].numbers}).drop_nulls()
        correlation = rows.select(pl.corr("value", "score", method="spearman").fill_nan(0)).item()
        return len(rows) >= _MIN_ID_ROWS and abs(correlation or 0) >= _MIN_SCORE_COPY_CORRELATION


def _may_be_epoch_time(column: ColumnSample) -> bool:
    """Return False for large numbers whose name says that they are a quantity."""
    return not column.is_numeric or rate_column_name(column.name, "quantity") <= 0


def _is_id(column: ColumnSample) -> bool:
    row_count = len(column.present_values)
    if row_count < _MIN_ID_ROWS or column.has_fractions or _is_nested(column):
        return False
    if not column.is_numeric:
        return column.distinct_count > max(_MAX_CATEGORIES, row_count / 2)
    numbers = column.numbers.drop_nulls().sort()
    is_dense = row_count >= _MIN_SEQUENCE_DENSITY * (numbers[-1] - numbers[0])
    is_named = rate_column_name(column.name, "key") > 0
    return column.distinct_count == row_count and bool(is_dense or is_named)


def _is_unstructured(column: ColumnSample) -> bool:
    """Return whether `column` holds bytes, arrays, JSON or free text."""
    if column.is_numeric:
        return False
    return (
        column.kind is ColumnKind.BYTES
        or bool(_is_nested(column) or column.unreadable_example)
        or column.distinct_count > min(_MAX_CATEGORIES, max(2, len(column.values) / 2))
    )


def _is_nested(column: ColumnSample) -> bool:
    return column.present_values.str.contains(r"^\s*[\[{]").all()

"""Finds the SQL that turns a column which is not yet a score into one."""

from monitor.onboarding.column_dependence import find_predicted_class
from monitor.source.backends.base import NUMERIC_KINDS, Column, ColumnKind
from monitor.source.sampling import ColumnSample, TableSampler
from monitor.source.score_text import ScoreConversion, propose_conversion


def find_score_conversion(
    sampler: TableSampler,
    score: ColumnSample,
    label: ColumnSample,
    binary_labels: tuple[str, str] | None,
) -> ScoreConversion | None:
    """Return the conversion for text, arrays, JSON or the predicted class's probability."""
    if score.unreadable_example:
        column_sql = sampler.quote_column(score.name)
        return propose_conversion(score.unreadable_example, column_sql, sampler.backend_name)
    match = binary_labels and find_predicted_class(sampler.columns, score, label, binary_labels)
    if not match:
        return None
    predicted_class, positive_value = match
    number = sampler.quote_column(score.name)
    if score.kind not in NUMERIC_KINDS:
        number = sampler.sql.render_sql(sampler.sql.cast_to_number(Column(score.name, score.kind)))
    if predicted_class.kind not in (*NUMERIC_KINDS, ColumnKind.BOOLEAN):
        positive_value = sampler.render_literal(positive_value)
    is_positive = f"{sampler.quote_column(predicted_class.name)} = {positive_value}"
    return ScoreConversion(
        f"the probability of the class in {predicted_class.name!r}, not of the positive class",
        f"CASE WHEN {is_positive} THEN {number} ELSE 1 - {number} END",
    )

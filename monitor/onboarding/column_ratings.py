"""Rates how well each sampled column fits a role, and selects the best.

A rating above 0 lets a column be chosen. A lower one only offers it, and None rules it out.
"""

from collections.abc import Callable

from monitor.errors import UsageError
from monitor.onboarding.column_dependence import is_derived_from_score
from monitor.onboarding.name_heuristics import NEGATIVE_LABELS, POSITIVE_LABELS, rate_column_name
from monitor.segments import escape_control_characters
from monitor.source.sampling import MAX_DISTINCT_VALUES, ColumnSample

Ranking = list[tuple[ColumnSample, float]]

_MAX_UNNAMED_CLASSES = 10
_MAX_LISTED_COLUMNS = 60
# A name with this rating, such as `label` or `outcome`, states the column's role.
_EXPLICIT_RATING = 4
# The time rating of the names `score` and `prediction`, which a numeric time must exceed.
_SCORE_NAME_TIME_RATING = 5


def rank_columns(
    columns: list[ColumnSample], rate_column: Callable[[ColumnSample], float | None]
) -> Ranking:
    """Return the columns that could serve with their ratings, best first, else in table order."""
    rated = [(column, rating) for column in columns if (rating := rate_column(column)) is not None]
    return sorted(rated, key=lambda pair: -pair[1])


def select_best_column(
    role: str, ranking: Ranking, all_columns: list[ColumnSample], hint: str = ""
) -> ColumnSample:
    """Return the column with the highest positive rating. Raise on a tie or if there is none."""
    ratings = [rating for _, rating in ranking]
    if ratings and ratings[0] > max([0, *ratings[1:]]):
        return ranking[0][0]
    listed_columns = [column for column, _ in ranking] or all_columns
    names = ", ".join(column.name for column in listed_columns[:_MAX_LISTED_COLUMNS])
    cause = f"these could serve, best first: {names}" if ranking else f"none fits among {names}"
    message = f"Cannot infer the {role} column: {cause}. {hint}Give --{role} COLUMN."
    raise UsageError(escape_control_characters(message))


def list_alternatives(ranking: Ranking) -> list[str]:
    """Return the columns after the best. If its name is explicit, only the plausible ones."""
    is_explicit = ranking[0][1] >= _EXPLICIT_RATING
    return [column.name for column, rating in ranking[1:] if rating > 1 or not is_explicit]


def rate_time_column(column: ColumnSample) -> float | None:
    name_rating = rate_column_name(column.name, "time")
    if not column.is_time:
        # A last resort, so that the later error shows the text that cannot be parsed.
        if column.has_date_text:
            return 0.2 + name_rating / 100
        return 0.1 if name_rating > (_SCORE_NAME_TIME_RATING if column.is_numeric else 1) else None
    # Ids and amounts can look like epoch times.
    if column.is_numeric and name_rating <= 0:
        return name_rating
    return max(name_rating + 1, 0) + 0.5 * (len(column.present_values) == len(column.values))


def rate_label_column(column: ColumnSample, scores: list[ColumnSample]) -> float | None:
    if column.has_fractions or column.is_time or column.class_count > MAX_DISTINCT_VALUES:
        return None
    name_rating = rate_column_name(column.name, "label")
    if name_rating < _EXPLICIT_RATING and any(is_derived_from_score(column, s) for s in scores):
        return None
    is_binary = column.class_count == 2
    has_known_pair = is_binary and set(column.labels.drop_nulls()) <= (
        POSITIVE_LABELS | NEGATIVE_LABELS
    )
    if name_rating > 1:
        return name_rating + has_known_pair
    if not 2 <= column.class_count <= _MAX_UNNAMED_CLASSES:
        return None
    if is_binary and name_rating >= 0 and rate_column_name(column.name, "segment") <= 0:
        # Without a recognized name, binary columns tie, and the user chooses.
        return 1 if rate_column_name(column.name, "prediction") <= 0 else 0
    return min(name_rating, 1) + is_binary + has_known_pair - 4


def rate_score_column(column: ColumnSample) -> float | None:
    name_rating = rate_column_name(column.name, "score")
    if column.unreadable_example:
        return name_rating + 1 if name_rating > 0 else name_rating - 1
    if not column.is_numeric or column.distinct_count < 3:
        return None
    rating = name_rating + 2 * column.is_probability
    # Among those that are only offered, `credit_score` comes before `amount`.
    return rating if rating > 0 else rating - ("score" not in column.name.casefold())

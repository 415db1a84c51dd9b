"""SQL conditions on the History dashboard's variables and time range."""

from monitor.config.options import AlertOptions
from monitor.exporter.samples import NULL_VERSION_LABEL


def _quote_variable(name: str) -> str:
    """Variables come from the URL, so each is quoted.

    Grafana's quoting puts a backslash before a double quote, which PostgreSQL would keep.
    """
    return f"""replace(${{{name}:sqlstring}}, '\\"', '"')"""


# A variable is empty while the store is.
IS_MODEL = f"model = {_quote_variable('model')}"
IS_DAY = "day = nullif(${day:sqlstring}, '')::date"
IS_DRIFT_DAY = "day = nullif(${drift_day:sqlstring}, '')::date"

# A version is spelled as in the gauges, so that Model can link to it.
VERSION_LABEL = f"CASE model_version WHEN '' THEN '{NULL_VERSION_LABEL}' ELSE model_version END"
ALL_VERSIONS = "%ALL"
_IS_ALL_VERSIONS = f"${{version:sqlstring}} IN ('', '{ALL_VERSIONS}')"
_IS_SELECTED_VERSION = f"{VERSION_LABEL} = {_quote_variable('version')}"
# Matches one version a day: the selected one, or else the one with the most rows.
IS_VERSION = f"CASE WHEN {_IS_ALL_VERSIONS} THEN main_version ELSE {_IS_SELECTED_VERSION} END"
# Matches the selected versions, and what concerns all versions together.
CONCERNS_VERSION = f"({_IS_ALL_VERSIONS} OR coalesce({_IS_SELECTED_VERSION}, true))"


def select_from_series(column: str) -> str:
    """Return a scalar subquery for `column` of the series that the `segment` variable names."""
    return (
        f"(SELECT {column} FROM rocwatch_v_series "
        "WHERE series_id = nullif(${segment:sqlstring}, '')::bigint)"
    )


def match_series(condition: str) -> str:
    """Return a condition on `series_id` for the model's series that meet `condition`."""
    return (
        "series_id = ANY (ARRAY("
        f"SELECT series_id FROM rocwatch_v_series WHERE {IS_MODEL} AND {condition}))"
    )


# Each version has its own id for the selected segment and class.
IS_SERIES = match_series(f"name = {select_from_series('name')}")
# Volume and features have no class.
IS_SEGMENT = match_series(f"segment = {select_from_series('segment')}")
# The values of the `segment` variable: one id for each name.
SEGMENT_OPTIONS = (
    "(SELECT DISTINCT ON (name) name, series_id, overall, dimension FROM rocwatch_v_series "
    f"WHERE {IS_MODEL} AND {CONCERNS_VERSION} "
    f"ORDER BY name, (model_version IS NULL) = ({_IS_ALL_VERSIONS}) DESC, series_id) options"
)
# A join with the options would be planned as a quadratic nested loop.
SEGMENT_OPTION_ID = f"(SELECT jsonb_object_agg(name, series_id) FROM {SEGMENT_OPTIONS}) ->> name"

IS_DISPLAYED = f"{IS_MODEL} AND {IS_SERIES} AND {IS_VERSION} AND $__timeFilter(time)"
# Unlike a filter on `time`, this can use an index.
IS_IN_RANGE = "day BETWEEN $__timeFrom()::date AND $__timeTo()::date"
IS_OPEN_IN_RANGE = (
    "opened <= $__timeTo()::date AND coalesce(closed, 'infinity') >= $__timeFrom()::date"
)
# The first labels are a biased sample, so no metric of a waiting day is drawn.
HAS_LABELS = "status <> 'waiting_for_labels'"
# The store does not hold a model's min_class_count. A day that alerted was tested despite it.
MIN_CLASS_COUNT = AlertOptions().min_class_count
HAS_CLASS_COUNTS = f"(least(n_pos, n_neg) >= {MIN_CLASS_COUNT} OR severity <> 'none')"
SEVERITY_RANK = "CASE severity WHEN 'critical' THEN 2 WHEN 'warning' THEN 1 ELSE 0 END"

"""History's annotations: versions, alerts, incidents, notes and excluded days."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery

from deploy.grafana.source.queries import STORE, Sql
from deploy.grafana.source.store_filters import (
    CONCERNS_VERSION,
    IS_MODEL,
    IS_OPEN_IN_RANGE,
    IS_SERIES,
    VERSION_LABEL,
)

_REASON = f"coalesce('Version ' || {VERSION_LABEL} || ': ', '') || reason"


def build_annotations() -> list[AnnotationQuery]:
    return [
        _build_annotation("Version changes", "purple", _select_version_changes()),
        _build_annotation("Critical alerts", "red", _select_alerts("critical")),
        _build_annotation("Warning alerts", "orange", _select_alerts("warning")),
        _build_annotation("Incidents", "dark-red", _select_incidents()),
        _build_annotation("Acknowledgements and notes", "blue", _select_comments()),
        _build_annotation("Excluded days", "gray", _select_exclusions()),
    ]


def _build_annotation(name: str, color: str, sql: str) -> AnnotationQuery:
    annotation = AnnotationQuery().name(name).datasource(STORE).icon_color(color)
    return annotation.target(Sql(sql).build_target("Anno", "table"))


def _escape_html(expression: str) -> str:
    """Grafana draws an annotation's text as HTML."""
    return f"replace(replace({expression}, '&', '&amp;'), '<', '&lt;')"


def _convert_to_time(day: str) -> str:
    return f"({day})::timestamp AT TIME ZONE 'UTC'"


def _select_version_changes() -> str:
    """Mark each version's first day, and each day on which another one has the most rows."""
    text = (
        f"'Version ' || {VERSION_LABEL} || CASE WHEN is_first THEN ' starts' ELSE ' takes over' END"
        " || ', with ' || round(100 * row_share) || '% of the rows'"
    )
    return f"""
        SELECT time, {_escape_html(text)} AS text, 'version' AS tags FROM (
          SELECT *, day = min(day) OVER (PARTITION BY model_version) AS is_first,
            lag(model_version) OVER (PARTITION BY main_version ORDER BY day) AS previous_version
          FROM rocwatch_v_version_days
          WHERE {IS_MODEL}
        ) days
        WHERE (is_first OR main_version AND model_version <> previous_version)
          AND $__timeFilter(time)
        ORDER BY time, text
    """


def _select_alerts(severity: str) -> str:
    return f"""
        SELECT {_convert_to_time("opened")} AS time,
          coalesce({_convert_to_time("closed")}, now()) AS timeend,
          {_escape_html(_REASON)} AS text, kind AS tags
        FROM rocwatch_v_episodes
        WHERE {IS_MODEL} AND {IS_SERIES} AND {CONCERNS_VERSION}
          AND severity = '{severity}' AND {IS_OPEN_IN_RANGE}
        ORDER BY opened
    """


def _select_incidents() -> str:
    """Mark the day on which each of the model's incidents turned critical, in any segment."""
    text = f"'Incident ' || incident || ', ' || name || ': ' || {_REASON}"
    return f"""
        SELECT time, text, tags FROM (
          SELECT DISTINCT ON (incident) {_convert_to_time("critical_since")} AS time,
            {_escape_html(text)} AS text, incident AS tags
          FROM rocwatch_v_episodes
          WHERE {IS_MODEL} AND critical_since IS NOT NULL
          ORDER BY incident, critical_since, overall DESC, kind, name
        ) incidents
        WHERE $__timeFilter(time)
        ORDER BY time
    """


def _select_comments() -> str:
    """UNION merges the copies that the alerts of one incident hold."""
    text = "CASE action WHEN 'ack' THEN 'Acknowledged: ' ELSE 'Closed: ' END || text"
    return f"""
        SELECT created_at AS time, {_escape_html(text)} AS text, incident AS tags
        FROM rocwatch_v_comments
        WHERE {IS_MODEL} AND $__timeFilter(created_at)
        UNION
        SELECT acknowledged, 'Acknowledged', incident
        FROM rocwatch_v_episodes e
        WHERE {IS_MODEL} AND $__timeFilter(acknowledged) AND NOT EXISTS (
          SELECT FROM rocwatch_v_comments c
          WHERE (c.model, c.incident, c.created_at) = (e.model, e.incident, e.acknowledged)
        )
        ORDER BY time
    """


def _select_exclusions() -> str:
    return f"""
        SELECT {_convert_to_time("first_day")} AS time,
          {_convert_to_time("last_day + 1")} - interval '1 second' AS timeend,
          {_escape_html("'Excluded: ' || reason")} AS text, 'excluded' AS tags
        FROM rocwatch_v_exclusions
        WHERE {IS_MODEL} AND first_day <= $__timeTo()::date AND last_day >= $__timeFrom()::date
        ORDER BY first_day
    """

"""History's Versions row: the versions of a model with `columns.version`, side by side."""

from grafana_foundation_sdk.builders import table, timeseries

from deploy.grafana.source import panels, styles
from deploy.grafana.source.queries import Sql, format_dashboard_url
from deploy.grafana.source.store_filters import IS_MODEL, IS_SERIES, VERSION_LABEL
from deploy.grafana.source.store_queries import mask_waiting_days

_IS_IN_ANY_VERSION = (
    f"{IS_MODEL} AND {IS_SERIES} AND model_version IS NOT NULL AND $__timeFilter(time)"
)
_ROW_COUNT = "n_pos + n_neg + n_unlabelled + n_invalid"


def build_version_panels() -> list[table.Panel | timeseries.Panel]:
    return [
        _build_version_table(),
        panels.build_version_auc_panel(_select_by_version(mask_waiting_days("auc"))),
        panels.build_version_rows_panel(_select_by_version(_ROW_COUNT)),
    ]


def _select_by_version(expression: str) -> Sql:
    return Sql(f"""
        SELECT time, {VERSION_LABEL} AS metric, {expression} AS value
        FROM rocwatch_v_results
        WHERE {_IS_IN_ANY_VERSION}
        ORDER BY time, metric
    """)


def _average_by_rows(expression: str) -> str:
    weight_sum = f"sum(row_count) FILTER (WHERE {expression} IS NOT NULL)"
    return f"sum(row_count * ({expression})) / nullif({weight_sum}, 0)::float8"


def _build_version_table() -> table.Panel:
    labelled_auc = mask_waiting_days("auc")
    query = Sql(f"""
        WITH days AS (
          SELECT {VERSION_LABEL} AS version, day, {_ROW_COUNT} AS row_count, severity,
            {labelled_auc} AS auc, baseline_auc, estimated_auc,
            CASE WHEN NOT main_version THEN
              max({labelled_auc}) FILTER (WHERE main_version) OVER (PARTITION BY day)
            END AS main_auc
          FROM rocwatch_v_results
          WHERE {_IS_IN_ANY_VERSION}
        )
        SELECT version, min(day)::text AS "First day", max(day)::text AS "Last day",
          sum(row_count)::bigint AS "Rows",
          {_average_by_rows("auc")} AS "AUC",
          {_average_by_rows("auc - baseline_auc")} AS "Against baseline",
          {_average_by_rows("auc - main_auc")} AS "Against main version",
          {_average_by_rows("estimated_auc")} AS "Estimate",
          count(*) FILTER (WHERE severity = 'critical') AS "Critical days"
        FROM days
        GROUP BY version
        ORDER BY min(day) DESC, version
    """)
    url = format_dashboard_url(
        "history", store="store", model="model", version="__data.fields.version"
    )
    ratios = ["AUC", "Against baseline", "Against main version", "Estimate"]
    column_styles = {
        "version": styles.build_link_style("Show", url + "&${__url_time_range}"),
        **dict.fromkeys(ratios, styles.RATIO),
        **dict.fromkeys(["Rows", "Critical days"], styles.COUNT),
    }
    description = (
        "Means of the segment's days in the range, weighted by rows. "
        "A day's main version is the one with the most rows."
    )
    return panels.build_table_panel("Versions", description, [query], column_styles).span(24)

"""History's Drift row: scores, volume and features, which need no labels."""

from grafana_foundation_sdk.builders import barchart, statushistory, table, timeseries

from deploy.grafana.source import panels, styles
from deploy.grafana.source.queries import Sql
from deploy.grafana.source.store_filters import (
    IS_DRIFT_DAY,
    IS_IN_RANGE,
    IS_MODEL,
    IS_SEGMENT,
    IS_SERIES,
    IS_VERSION,
    SEVERITY_RANK,
    select_from_series,
)
from deploy.grafana.source.store_queries import select_by_day, select_with_placeholder

DriftPanel = barchart.Panel | statushistory.Panel | table.Panel | timeseries.Panel

_IS_SCORE_DRIFT = f"{IS_MODEL} AND kind = 'score_drift' AND {IS_SERIES} AND {IS_VERSION}"


def build_drift_panels() -> list[DriftPanel]:
    volume = select_by_day(
        {"rows": "row_count", "expected": "expected_row_count"},
        f"{IS_MODEL} AND kind = 'volume' AND {IS_SEGMENT} AND {IS_IN_RANGE}",
        "drift",
    )
    decisions = select_by_day(
        {"day": "predicted_positive_share", "baseline": "baseline_predicted_positive_share"},
        f"{_IS_SCORE_DRIFT} AND {IS_IN_RANGE}",
        "drift",
    )
    return [
        _build_histogram_panel(),
        panels.build_volume_panel("Each day's rows in all versions, against the expected.", volume),
        panels.build_score_psi_panel(select_by_day({"PSI": "score_psi"})),
        panels.build_predicted_positive_panel(decisions),
        _build_feature_heatmap(),
        _build_feature_table(),
    ]


def _build_histogram_panel() -> barchart.Panel:
    query = Sql(f"""
        SELECT bin_label AS scores, share AS day, baseline_share AS baseline
        FROM rocwatch_v_histograms
        WHERE {IS_MODEL} AND kind = 'score_drift' AND {IS_DRIFT_DAY} AND series_id = (
          SELECT series_id FROM rocwatch_v_drift WHERE {_IS_SCORE_DRIFT} AND {IS_DRIFT_DAY}
        )
        ORDER BY bin
    """)
    description = "The drift day's scores in the baseline's deciles. For the 50 largest segments."
    return panels.build_histogram_panel(description, query)


def _build_feature_heatmap() -> statushistory.Panel:
    cells = f"""
          SELECT time, feature AS metric, max({SEVERITY_RANK}) AS value
          FROM rocwatch_v_drift
          WHERE {IS_MODEL} AND kind = 'feature_drift' AND {IS_IN_RANGE}
            AND ({select_from_series("overall")} OR {IS_SEGMENT})
          GROUP BY time, feature
        """
    description = "The days on which a feature drifted in the segment. Overall shows any segment's."
    query = select_with_placeholder(cells, "No feature in this range", -1)
    value_labels = {-1: ("none", "gray"), **styles.SEVERITY_LABELS}
    panel = panels.build_heatmap_panel("Features by day", description, query)
    return panel.height(9).decimals(0).mappings([styles.build_value_map(value_labels)])


def _build_feature_table() -> table.Panel:
    query = Sql(f"""
        SELECT feature, {SEVERITY_RANK} AS "Severity", psi AS "PSI",
          mean AS "Mean", baseline_mean AS "Baseline mean",
          null_share AS "NULL", baseline_null_share AS "Baseline NULL",
          unseen_share AS "Unseen values"
        FROM rocwatch_v_drift
        WHERE {IS_MODEL} AND kind = 'feature_drift' AND {IS_SEGMENT} AND {IS_DRIFT_DAY}
        ORDER BY "Severity" DESC, psi DESC NULLS LAST, feature
    """)
    column_styles = {
        "Severity": styles.SEVERITY,
        "PSI": styles.RATIO,
        **dict.fromkeys(["Mean", "Baseline mean"], styles.build_style(unit="short")),
        **dict.fromkeys(["NULL", "Baseline NULL", "Unseen values"], styles.SHARE),
    }
    description = "The segment's features on the drift day, worst first. No alert depends on PSI."
    return panels.build_table_panel("Features", description, [query], column_styles).span(24)

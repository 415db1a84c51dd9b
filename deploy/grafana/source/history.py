"""History: results by prediction day, from the views of a PostgreSQL store."""

from grafana_foundation_sdk.builders import statushistory, table, timeseries, xychart
from grafana_foundation_sdk.builders.dashboard import Dashboard, FieldColor
from grafana_foundation_sdk.models.dashboard import FieldColorModeId

from deploy.grafana.source import panels, styles
from deploy.grafana.source.annotations import build_annotations
from deploy.grafana.source.dashboard import add_rows, create_dashboard
from deploy.grafana.source.history_drift import build_drift_panels
from deploy.grafana.source.history_versions import build_version_panels
from deploy.grafana.source.panels import MIN_P_VALUE, build_time_series_panel
from deploy.grafana.source.queries import (
    STORE,
    Sql,
    build_datasource_variable,
    build_sql_variable,
    format_dashboard_url,
)
from deploy.grafana.source.store_filters import (
    ALL_VERSIONS,
    CONCERNS_VERSION,
    HAS_CLASS_COUNTS,
    HAS_LABELS,
    IS_DAY,
    IS_DISPLAYED,
    IS_MODEL,
    IS_OPEN_IN_RANGE,
    IS_SERIES,
    IS_VERSION,
    SEGMENT_OPTION_ID,
    SEGMENT_OPTIONS,
    SEVERITY_RANK,
    VERSION_LABEL,
    match_series,
)
from deploy.grafana.source.store_queries import (
    mask_waiting_days,
    select_by_day,
    select_by_labelled_day,
    select_with_placeholder,
)
from deploy.grafana.source.styles import (
    SEVERITY,
    build_custom_style,
    build_link_style,
    build_thresholds,
)

_P_VALUE = f"CASE WHEN {HAS_CLASS_COUNTS} THEN p_value END"
# Grafana would round an id that came as a number.
_SEGMENT_LINK_STYLES = {
    "segment": build_link_style(
        "Show",
        format_dashboard_url(
            "history",
            store="store",
            model="model",
            version="version",
            day="day",
            segment="__data.fields.id",
        )
        + "&${__url_time_range}",
    ),
    "id": build_custom_style(hidden=True),
}


def build_history_dashboard() -> Dashboard:
    models = "SELECT DISTINCT model FROM rocwatch_v_days ORDER BY model"
    versions = f"""
        SELECT __text, __value FROM (
          SELECT 'All versions' AS __text, '{ALL_VERSIONS}' AS __value, 'infinity' AS first_day
          UNION ALL
          SELECT {VERSION_LABEL}, {VERSION_LABEL}, min(day)
          FROM rocwatch_v_version_days WHERE {IS_MODEL} GROUP BY model_version
        ) versions
        ORDER BY first_day DESC, __text
    """
    segments = f"""
        SELECT name AS __text, series_id::text AS __value FROM {SEGMENT_OPTIONS}
        ORDER BY overall DESC, dimension, name
    """
    days = f"""
        SELECT day::text FROM rocwatch_v_days d
        WHERE {IS_MODEL} AND {IS_VERSION} AND row_count > 0
    """
    dashboard = (
        create_dashboard(
            "history",
            "Results by prediction day, backfilled and revised days included.",
            "90d",
            fleet=format_dashboard_url("fleet"),
            model=format_dashboard_url("model", model="model"),
        )
        # The views put each day at midnight UTC, whatever the model's time zone.
        .timezone("utc")
        .with_variable(build_datasource_variable(STORE, "Store", "rocwatch store"))
        .with_variable(build_sql_variable("model", models))
        .with_variable(build_sql_variable("version", versions))
        .with_variable(build_sql_variable("segment", segments))
        .with_variable(
            build_sql_variable("day", f"{days}    ORDER BY {HAS_LABELS} DESC, d.day DESC")
        )
        .with_variable(build_sql_variable("drift_day", f"{days}    ORDER BY d.day DESC"))
    )
    for annotation in build_annotations():
        dashboard.annotation(annotation)
    curve = _build_roc_panel(
        "ROC curve", "The selected day against the baseline that it was tested against."
    )
    for panel in [
        _build_auc_panel(),
        curve,
        _build_heatmap_panel(),
        *_build_trend_panels(),
        _build_segment_table(),
        _build_alert_table(),
    ]:
        dashboard.with_panel(panel)
    return add_rows(dashboard, build_drift_panels(), build_version_panels(), _build_detail_panels())


def _select_by_fpr(column: str) -> Sql:
    return Sql(f"""
        SELECT time, prefix || 'FPR ' || fpr AS metric, value
        FROM rocwatch_v_fpr_targets,
          LATERAL (VALUES ('', {column}), ('baseline ', baseline_{column})) sides (prefix, value)
        WHERE {IS_DISPLAYED} AND {HAS_LABELS}
        ORDER BY time, metric
    """)


def _select_detail_fields(group: str, *keys: str) -> Sql:
    return select_by_labelled_day(
        {
            f"{prefix}{key}": f"({column} -> '{group}' ->> '{key}')::float8"
            for prefix, column in (("", "details"), ("baseline ", "baseline_details"))
            for key in keys
        }
    )


def _build_auc_panel() -> timeseries.Panel:
    def continue_with_estimate(column: str) -> str:
        """The last labelled day is repeated, so that the dashed line starts on the solid one."""
        precedes_estimate = "lead(estimated_auc) OVER (ORDER BY time) IS NOT NULL"
        return (
            f"CASE WHEN NOT {HAS_LABELS} THEN estimated_{column} "
            f"WHEN {precedes_estimate} THEN {column} END"
        )

    columns = {
        "AUC": mask_waiting_days("auc"),
        "95% low": mask_waiting_days("auc_ci_low"),
        "95% high": mask_waiting_days("auc_ci_high"),
        "baseline": "baseline_auc",
        "estimate": continue_with_estimate("auc"),
        "estimate low": continue_with_estimate("auc_ci_low"),
        "estimate high": continue_with_estimate("auc_ci_high"),
        "unreliable estimate": "CASE WHEN estimate_unreliable THEN estimated_auc END",
    }
    description = (
        "With its 95% interval and the baseline. Days that wait for labels have a dashed "
        "estimate, which drift makes unreliable. Alerts are shaded."
    )
    return build_time_series_panel(
        "AUC", description, select_by_day(columns), field_styles=styles.AUC_WITH_INTERVAL
    ).decimals(3)


def _build_roc_panel(title: str, description: str, fpr_max: float = 1) -> xychart.Panel:
    def select_from_result(column: str) -> str:
        condition = f"{IS_MODEL} AND {IS_SERIES} AND {IS_VERSION} AND {IS_DAY}"
        return f"(SELECT {column} FROM rocwatch_v_results WHERE {condition})"

    is_curve = f"{IS_MODEL} AND series_id = {select_from_result('series_id')}"
    is_champion_point = f"{is_curve} AND challenger IS NULL AND fpr <= {fpr_max}"
    day = Sql(f"""
        SELECT fpr, tpr AS day FROM rocwatch_v_curves
        WHERE {is_champion_point} AND {IS_DAY}
        ORDER BY point
    """)
    baseline = Sql(f"""
        SELECT fpr, tpr AS baseline FROM rocwatch_v_baseline_curves
        WHERE {is_champion_point} AND version = {select_from_result("baseline_version")}
        ORDER BY point
    """)
    # Without any series, the chart would show "Err".
    chance = Sql(f"SELECT fpr, fpr AS chance FROM (VALUES (0::float8), ({fpr_max})) points (fpr)")
    # Grafana drops a result without rows, so this is in the legend only when it applies.
    explanation = Sql(f"""
        SELECT 0 AS fpr, 0 AS "No curve: one class only, a class average, or past retention"
        WHERE NOT EXISTS (
          SELECT FROM rocwatch_v_curves WHERE {is_curve} AND {IS_DAY}
        )
    """)
    queries = day, baseline, chance, explanation
    return panels.build_roc_panel(title, description, *queries, fpr_max=fpr_max)


def _build_heatmap_panel() -> statushistory.Panel:
    # Selecting the segments by one day bounds the cost when there are thousands.
    cells = f"""
          WITH worst AS (
            SELECT name FROM rocwatch_v_results
            WHERE {IS_MODEL} AND {IS_VERSION} AND {IS_DAY}
            ORDER BY overall DESC, name IN (
              SELECT name FROM rocwatch_v_episodes
              WHERE {IS_MODEL} AND {CONCERNS_VERSION} AND severity = 'critical'
                AND {IS_OPEN_IN_RANGE}
            ) DESC, statistic
            LIMIT 25
          )
          SELECT time, name AS metric,
            CASE WHEN status = 'tested' THEN auc - baseline_auc END AS value
          FROM rocwatch_v_results
          WHERE {IS_MODEL} AND {IS_VERSION} AND $__timeFilter(time)
            AND {match_series("name = ANY (ARRAY(SELECT name FROM worst))")}
        """
    query = select_with_placeholder(cells, "No tested day in this range", 0)
    description = (
        "AUC minus baseline on tested days, for 25 segments: overall, those with a critical "
        "alert, then the worst on the selected day."
    )
    thresholds = build_thresholds(
        "dark-red", (-0.1, "orange"), (-0.05, "yellow"), (-0.02, "green"), (0.02, "blue")
    )
    panel = panels.build_heatmap_panel("Segments by day", description, query).thresholds(thresholds)
    return panel.color_scheme(FieldColor().mode(FieldColorModeId.THRESHOLDS))


def _build_trend_panels() -> list[timeseries.Panel]:
    counts = ("n_pos", "n_neg", "n_unlabelled", "n_invalid")
    p_values = {
        # GREATEST would turn a missing p-value into the smallest.
        name: f"CASE WHEN {column} < {MIN_P_VALUE} THEN {MIN_P_VALUE} ELSE {column} END"
        for name, column in {"DeLong": _P_VALUE, "adjusted": "p_adjusted"}.items()
    }
    return [
        build_time_series_panel(
            "TPR at each FPR",
            "The share of positives detected at each FPR target.",
            _select_by_fpr("tpr"),
            unit="percentunit",
        ),
        panels.build_p_value_panel(select_by_labelled_day(p_values)),
        build_time_series_panel(
            "Rows",
            "Each day's rows, by outcome.",
            select_by_day(dict(zip(styles.OUTCOMES, counts, strict=True))),
            unit="short",
            field_styles=styles.OUTCOMES,
        ).min(0),
        build_time_series_panel(
            "Label coverage",
            "The share of each day's valid rows that had a label when it was last read.",
            select_by_day({"day": "label_coverage", "baseline": "baseline_label_coverage"}),
            unit="percentunit",
        )
        .min(0)
        .max(1),
    ]


def _build_segment_table() -> table.Panel:
    query = Sql(f"""
        SELECT name AS segment, status, {SEVERITY_RANK} AS "Severity",
          {mask_waiting_days("auc")} AS "AUC", estimated_auc AS "Estimate",
          baseline_auc AS "Baseline", {mask_waiting_days("auc - baseline_auc")} AS "Change",
          {mask_waiting_days(_P_VALUE)} AS "p-value",
          p_adjusted AS "Adjusted",
          n_pos AS "Positives", n_neg AS "Negatives", {SEGMENT_OPTION_ID} AS id
        FROM rocwatch_v_results
        WHERE {IS_MODEL} AND {IS_VERSION} AND {IS_DAY}
        ORDER BY "Severity" DESC, {mask_waiting_days("statistic")},
          estimated_auc - baseline_auc, name
        LIMIT 500
    """)
    description = "The selected day's results, worst first, up to 500."
    return panels.build_table_panel(
        "Segments",
        description,
        [query],
        _SEGMENT_LINK_STYLES | styles.SEGMENT_COLUMNS,
    ).span(24)


def _build_alert_table() -> table.Panel:
    query = Sql(f"""
        SELECT incident, {VERSION_LABEL} AS version, name AS segment,
          kind || CASE WHEN early_labels THEN ' (early labels)' ELSE '' END AS kind,
          feature, {SEVERITY_RANK} AS "Severity",
          opened::text, critical_since::text, closed::text, ending,
          CASE WHEN acknowledged IS NULL THEN 'no' ELSE 'yes' END AS acknowledged,
          reason, comments -> -1 ->> 'text' AS "last note", {SEGMENT_OPTION_ID} AS id
        FROM rocwatch_v_episodes
        WHERE {IS_MODEL} AND {CONCERNS_VERSION} AND {IS_OPEN_IN_RANGE}
        ORDER BY closed IS NULL DESC, "Severity" DESC, opened DESC, incident
        LIMIT 500
    """)
    column_styles = _SEGMENT_LINK_STYLES | {
        "Severity": SEVERITY,
        "reason": build_custom_style(width=700),
    }
    description = "The model's alerts in the time range, open ones first, up to 500."
    return panels.build_table_panel("Alerts", description, [query], column_styles).span(24)


def _build_detail_panels() -> list[timeseries.Panel | xychart.Panel]:
    imbalance_metrics = {
        "partial AUC": "partial_auc",
        "baseline partial AUC": "baseline_partial_auc",
        "average precision": "average_precision",
        "baseline average precision": "baseline_average_precision",
        "share of positives": "(details ->> 'positive_share')::float8",
        "baseline share of positives": "(baseline_details ->> 'positive_share')::float8",
    }
    challengers = Sql(f"""
        SELECT time, key AS metric, -(value ->> 'difference')::float8 AS gain
        FROM rocwatch_v_results, jsonb_each(nullif(details -> 'challengers', 'null'))
        WHERE {IS_DISPLAYED} AND {HAS_LABELS}
        ORDER BY time, metric
    """)
    return [
        _build_roc_panel("ROC at low FPR", "Where deployed thresholds usually lie.", fpr_max=0.1),
        build_time_series_panel(
            "Challengers", "Each challenger's AUC minus the model's, on the same rows.", challengers
        ),
        build_time_series_panel(
            "At the threshold",
            "TPR, FPR and precision at the deployed threshold.",
            _select_detail_fields("at_threshold", "tpr", "fpr", "precision"),
            unit="percentunit",
        ),
        build_time_series_panel(
            "Threshold for each FPR",
            "The score that would have met each FPR target.",
            _select_by_fpr("threshold"),
        ),
        build_time_series_panel(
            "Rare positives",
            "Average precision moves with the share of positives; partial AUC does not.",
            select_by_labelled_day(imbalance_metrics),
        ),
        build_time_series_panel(
            "Calibration",
            "Brier score, and expected and maximum calibration error.",
            _select_detail_fields("calibration", "brier", "ece", "mce"),
        ).no_value("not applicable"),
    ]

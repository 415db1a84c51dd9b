"""Adds versions, drift and estimates to the PostgreSQL views.

Replacing a view keeps its grants, and may only append columns.
"""

from alembic import op

revision = "0011"
down_revision = "0010"

# A table's `model` column holds a model key: the name, and for a version chr(31) and the version.
# Splitting it in this small table lets a filter on the name use the other tables' indexes.
_KEYS = """(
    SELECT name AS key, split_part(name, chr(31), 1) AS model,
      substr(name, nullif(strpos(name, chr(31)), 0) + 1) AS model_version
    FROM rocwatch_models
) k"""
_SERIES_COLUMNS = """
    s.id AS series_id, k.model, s.dimension, s.label AS segment, s.class_name AS class,
    s.label || coalesce(' (class ' || s.class_name || ')', '') AS name, s.segment = '{}' AS overall
"""
_TIME = "d.day::timestamp AT TIME ZONE 'UTC' AS time"
_VERSION_ORDER = 'v.row_count DESC, v.model_version COLLATE "C" DESC'
_IS_MAIN_VERSION = f"""k.model_version IS NOT DISTINCT FROM (
    SELECT v.model_version FROM rocwatch_version_days v WHERE (v.model, v.day) = (k.model, d.day)
    ORDER BY {_VERSION_ORDER} LIMIT 1
)"""


def _select_curve_points(table: str, period: str) -> str:
    return f"""
        SELECT k.model, c.{period}, c.series_id, nullif(c.scorer, '') AS challenger, point,
          p.threshold, p.tp, p.fp,
          p.tp / nullif(total.tp, 0) AS tpr,
          p.fp / nullif(total.fp, 0) AS fpr,
          p.tp / nullif(p.tp + p.fp, 0) AS "precision",
          k.model_version
        FROM {_KEYS} JOIN {table} c ON c.model = k.key,
          LATERAL (SELECT
            rocwatch_float(c.points, length(c.points) / 8 - 2),
            rocwatch_float(c.points, length(c.points) / 8 - 1)
          ) total (tp, fp),
          generate_series(0, length(c.points) / 24 - 1) point,
          LATERAL (SELECT
            rocwatch_float(c.points, 3 * point),
            rocwatch_float(c.points, 3 * point + 1),
            rocwatch_float(c.points, 3 * point + 2)
          ) p (threshold, tp, fp)
    """


_VIEWS = {
    "series": f"""
        SELECT {_SERIES_COLUMNS}, k.model_version
        FROM {_KEYS} JOIN rocwatch_series s ON s.model = k.key
    """,
    "days": f"""
        SELECT k.model, d.day, {_TIME}, d.status, d.row_count, d.final, d.baseline_version,
          k.model_version, {_IS_MAIN_VERSION} AS main_version
        FROM {_KEYS} JOIN rocwatch_days d ON d.model = k.key
    """,
    # Joining the days lets one series' history use the results' primary key.
    "results": f"""
        SELECT {_SERIES_COLUMNS}, d.day, {_TIME}, d.final, r.status, r.severity,
          r.n_pos, r.n_neg, r.n_unlabelled, r.n_invalid,
          (r.n_pos + r.n_neg)::float8 / nullif(r.n_pos + r.n_neg + r.n_unlabelled, 0)
            AS label_coverage,
          r.auc, r.auc_variance, r.auc_ci_low, r.auc_ci_high,
          r.statistic, r.p_value, r.p_adjusted, r.partial_auc, r.average_precision,
          r.details::jsonb - 'baseline' AS details,
          r.baseline_version, r.baseline_auc,
          (b.n_pos + b.n_neg)::float8 / nullif(b.n_pos + b.n_neg + b.n_unlabelled, 0)
            AS baseline_label_coverage,
          CASE WHEN r.details::jsonb -> 'baseline' IS NULL THEN b.partial_auc
            ELSE (r.details::jsonb -> 'baseline' ->> 'partial_auc')::float8
          END AS baseline_partial_auc,
          b.average_precision AS baseline_average_precision,
          b.details::jsonb || (coalesce(r.details::jsonb -> 'baseline', '{{}}') - 'partial_auc')
            AS baseline_details,
          k.model_version, {_IS_MAIN_VERSION} AS main_version,
          r.score_psi, r.predicted_positive_share,
          r.estimated_auc, r.estimated_auc_ci_low, r.estimated_auc_ci_high, r.estimate_unreliable
        FROM {_KEYS}
        JOIN rocwatch_series s ON s.model = k.key
        JOIN rocwatch_days d ON d.model = k.key
        JOIN rocwatch_results r ON (r.model, r.day, r.series_id) = (d.model, d.day, s.id)
        LEFT JOIN rocwatch_baseline_results b
          ON (b.model, b.version, b.series_id) = (r.model, r.baseline_version, r.series_id)
    """,
    "fpr_targets": """
        SELECT model, series_id, day, time, target::float8 AS fpr,
          (details -> 'tpr_at_fpr' ->> target)::float8 AS tpr,
          (details -> 'tpr_at_fpr_ci_low' ->> target)::float8 AS tpr_ci_low,
          (details -> 'tpr_at_fpr_ci_high' ->> target)::float8 AS tpr_ci_high,
          (details -> 'threshold_at_fpr' ->> target)::float8 AS threshold,
          (baseline_details -> 'tpr_at_fpr' ->> target)::float8 AS baseline_tpr,
          (baseline_details -> 'threshold_at_fpr' ->> target)::float8 AS baseline_threshold,
          model_version, main_version, status
        FROM rocwatch_v_results, jsonb_object_keys(nullif(details -> 'tpr_at_fpr', 'null')) target
    """,
    "curves": _select_curve_points("rocwatch_curves", "day"),
    "baseline_curves": _select_curve_points("rocwatch_baseline_curves", "version"),
    # An alert's row has the plain name and the version, so it takes the place of the key.
    "episodes": f"""
        SELECT k.id, {_SERIES_COLUMNS}, k.kind, k.severity, k.opened, k.closed,
          k.close_reason AS ending, k.details ->> 'reason' AS reason,
          k.incident, k.critical_since, k.worsened_on, k.acknowledged,
          k.comments::jsonb AS comments,
          k.model_version, k.feature,
          coalesce((k.details ->> 'early_labels')::boolean, false) AS early_labels,
          k.finding::jsonb AS finding
        FROM rocwatch_alerts k JOIN rocwatch_series s ON s.id = k.series_id
    """,
    "version_days": f"""
        SELECT model, model_version, day, day::timestamp AT TIME ZONE 'UTC' AS time, row_count,
          row_count / sum(row_count::float8) OVER same_day AS row_share,
          row_number() OVER (same_day ORDER BY {_VERSION_ORDER}) = 1 AS main_version
        FROM rocwatch_version_days v
        WINDOW same_day AS (PARTITION BY model, day)
    """,
    "drift": f"""
        SELECT {_SERIES_COLUMNS}, k.model_version,
          d.kind <> 'score_drift' OR {_IS_MAIN_VERSION} AS main_version,
          d.day, {_TIME}, d.kind, nullif(d.feature, '') AS feature, d.severity,
          d.row_count, d.expected_row_count, d.psi, d.mean, d.baseline_mean,
          d.null_share, d.baseline_null_share, d.unseen_share,
          d.predicted_positive_share, d.baseline_predicted_positive_share
        FROM {_KEYS}
        JOIN rocwatch_drift_results d ON d.model = k.key
        JOIN rocwatch_series s ON s.id = d.series_id
    """,
    "histograms": f"""
        SELECT k.model, k.model_version, d.series_id, d.day, d.kind,
          nullif(d.feature, '') AS feature, bin,
          f.bin_labels -> coalesce(nullif(d.feature, ''), s.class_name, '') ->> bin AS bin_label,
          (d.histogram::json ->> bin)::float8 AS share,
          (d.baseline_histogram::json ->> bin)::float8 AS baseline_share
        FROM {_KEYS}
        JOIN rocwatch_drift_results d ON d.model = k.key
        JOIN rocwatch_series s ON s.id = d.series_id
        JOIN rocwatch_drift_references f ON (f.model, f.kind) = (d.model, d.kind),
        generate_series(0, json_array_length(d.histogram::json) - 1) bin
    """,
}


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        for name, query in _VIEWS.items():
            connection.exec_driver_sql(f"CREATE OR REPLACE VIEW rocwatch_v_{name} AS {query}")

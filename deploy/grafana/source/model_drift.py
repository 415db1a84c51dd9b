"""Model's Drift row: the scores, volume and features of the latest day that has ended."""

from grafana_foundation_sdk.builders import barchart, statetimeline, timeseries

from deploy.grafana.source import panels, styles
from deploy.grafana.source.gauge_filters import (
    ANY_VERSION_MATCHER,
    MODEL_MATCHER,
    SEGMENT_ONLY_MATCHER,
    select_alert_severity,
    select_gauge,
    select_serving_gauge,
    set_label,
)
from deploy.grafana.source.panels import build_time_series_panel, build_transformation
from deploy.grafana.source.queries import Promql

# Features have no version and no class.
_FEATURE_MATCHER = f"{MODEL_MATCHER}, {SEGMENT_ONLY_MATCHER}"


def build_drift_panels() -> list[barchart.Panel | statetimeline.Panel | timeseries.Panel]:
    rows = select_gauge("latest_day_rows", "model_version", matchers=ANY_VERSION_MATCHER)
    expected_rows = select_gauge("latest_day_expected_rows", matchers=ANY_VERSION_MATCHER)
    return [
        _build_histogram_panel(),
        panels.build_volume_panel(
            "The latest day's rows in all versions. Overall also has the expected rows.",
            Promql(f"sum({rows})", "rows"),
            Promql(expected_rows, "expected"),
        ),
        panels.build_score_psi_panel(Promql(select_serving_gauge("score_psi"), "PSI")),
        panels.build_predicted_positive_panel(
            Promql(select_serving_gauge("predicted_positive_ratio"), "day")
        ),
        _build_feature_timeline(),
        _build_feature_panel("Feature PSI", "PSI against the baseline", "feature_psi", "none"),
        _build_feature_panel("NULL share", "NULL share", "feature_null_ratio", "percentunit"),
    ]


def _build_histogram_panel() -> barchart.Panel:
    query = Promql(select_serving_gauge("score_bin_ratio", "bin", "scores", "period"))
    description = "The latest day's scores in the baseline's deciles. For overall only."
    matrix = {"rowField": "scores", "columnField": "period", "valueField": "Value"}
    return panels.build_histogram_panel(description, query).transformations(
        [
            # The matrix keeps the order of its rows. There are at most ten bins, so text sorts.
            build_transformation("sortBy", sort=[{"field": "bin"}]),
            build_transformation("groupingToMatrix", **matrix, emptyValue="null"),
            build_transformation("organize", renameByName={"scores\\period": "scores"}),
        ]
    )


def _build_feature_timeline() -> statetimeline.Panel:
    severity = select_alert_severity("feature", matchers=f'{MODEL_MATCHER}, feature!=""')
    features = select_gauge("feature_null_ratio", "feature", matchers=MODEL_MATCHER)
    # Without any series, the panel would show an error about its time field.
    placeholder = set_label("vector(-1)", "feature", "No feature")
    query = Promql(f"{severity} or 0 * {features} or on () {placeholder}", "{{feature}}")
    description = "When each feature had an open drift alert, in any segment."
    value_labels = {-1: ("none", "gray"), **styles.SEVERITY_LABELS}
    return panels.build_timeline_panel("Feature alerts", description, [query], value_labels)


def _build_feature_panel(title: str, subject: str, gauge: str, unit: str) -> timeseries.Panel:
    query = Promql(select_gauge(gauge, "feature", matchers=_FEATURE_MATCHER), "{{feature}}")
    description = f"Each feature's {subject} in the segment, on the latest day."
    panel = build_time_series_panel(title, description, query, unit=unit)
    return panel.min(0).no_value("no features")

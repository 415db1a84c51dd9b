"""Model: one segment's latest day, from the gauges that Prometheus scraped."""

from grafana_foundation_sdk.builders import stat, statetimeline, table, timeseries, xychart
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueTextMode
from grafana_foundation_sdk.models.dashboard import VariableHide, VariableOption

from deploy.grafana.source import panels, styles
from deploy.grafana.source.dashboard import add_rows, create_dashboard
from deploy.grafana.source.gauge_filters import (
    MODEL_MATCHER,
    SEGMENT_MATCHER,
    VERSION_MATCHER,
    select_alert_severity,
    select_gauge,
    select_serving_gauge,
    set_label,
)
from deploy.grafana.source.model_drift import build_drift_panels
from deploy.grafana.source.model_versions import (
    build_version_annotation,
    build_version_panels,
    build_version_variable,
)
from deploy.grafana.source.panels import (
    MIN_P_VALUE,
    build_promql_table,
    build_stat_panel,
    build_time_series_panel,
    build_transformation,
)
from deploy.grafana.source.queries import (
    PROMETHEUS,
    Promql,
    add_all_option,
    build_datasource_variable,
    build_label_variable,
    format_dashboard_url,
)
from deploy.grafana.source.styles import RATIO, SEVERITY_LABELS, build_link_style
from monitor.exporter.gauges import FPR_GRID

_NO_CURVE_LEGEND = (
    "chance (no curve: only overall and the worst segments with both classes have one)"
)
_DETAIL_SCOPE_NOTE = " For overall and the worst segments."


def build_model_dashboard() -> Dashboard:
    statuses = f'{{__name__=~"rocwatch_(status|latest_day_rows)", {MODEL_MATCHER}}}'
    overall = VariableOption(text="overall", value="overall")
    series = build_label_variable(
        "series", f"rocwatch_segment_info{{{SEGMENT_MATCHER}}}", "series_id"
    )
    dashboard = (
        create_dashboard(
            "model",
            "One model's latest labelled day, and the drift of its latest day.",
            "2d",
            fleet=format_dashboard_url("fleet", datasource="datasource"),
            history=format_dashboard_url(
                "history", model="model", version="version", segment="series"
            ),
        )
        .refresh("1m")
        .with_variable(build_datasource_variable(PROMETHEUS, "Data source", "rocwatch Prometheus"))
        .with_variable(build_label_variable("model", "rocwatch_run_interval_seconds"))
        .with_variable(build_version_variable())
        .with_variable(build_label_variable("segment", statuses).current(overall))
        # All matches only the series without a class: a binary model's, or the averages.
        .with_variable(add_all_option(build_label_variable("class", statuses), "()"))
        .with_variable(series.hide(VariableHide.HIDE_VARIABLE))
        .annotation(build_version_annotation())
    )
    curve = _build_roc_panel("ROC curve", "The day against its baseline.", 'curve=~"day|baseline"')
    for panel in [
        *_build_summary_panels(),
        _build_auc_panel(),
        curve,
        *_build_trend_panels(),
        _build_segment_table(),
        _build_alert_timeline(),
    ]:
        dashboard.with_panel(panel)
    return add_rows(dashboard, build_drift_panels(), build_version_panels(), _build_detail_panels())


def _build_queries_with_baseline(name: str, legend: str, *by: str) -> list[Promql]:
    return [
        Promql(select_gauge(name, *by), legend),
        Promql(select_gauge(f"baseline_{name}", *by), f"baseline {legend}"),
    ]


def _build_summary_panels() -> list[stat.Panel]:
    def build_label_panel(title: str, description: str, expr: str, label: str) -> stat.Panel:
        query = Promql(expr, f"{{{{{label}}}}}")
        return build_stat_panel(title, description, query).text_mode(BigValueTextMode.NAME)

    state = Promql(select_gauge("model_severity", matchers=MODEL_MATCHER))
    day = Promql(
        f"1000 * {select_gauge('evaluated_day_timestamp_seconds', matchers=VERSION_MATCHER)}"
    )
    waiting = Promql(select_gauge("waiting_for_labels", matchers=MODEL_MATCHER))
    baseline = select_gauge("baseline_state", "state", matchers=VERSION_MATCHER)
    return [
        build_stat_panel(
            "State",
            "The highest severity among the model's open alerts.",
            state,
            value_labels=SEVERITY_LABELS,
        ),
        build_stat_panel(
            "Day", "The start of the latest day that has its labels.", day, styles.DAY_START_UNIT
        ),
        build_stat_panel(
            "Latest AUC", "The segment's AUC on that day.", Promql(select_gauge("auc"))
        ).decimals(3),
        build_label_panel(
            "Status",
            "Whether the segment could be tested.",
            select_gauge("status", "status"),
            "status",
        ),
        build_label_panel(
            "Baseline",
            "Pending, provisional while its labels arrive, or frozen.",
            baseline,
            "state",
        ),
        build_stat_panel("Days waiting", "Days that are waiting for labels.", waiting),
    ]


def _build_auc_panel() -> timeseries.Panel:
    estimate = select_serving_gauge("estimated_auc")
    is_unreliable = f"{select_serving_gauge('estimate_unreliable')} == 1"
    return build_time_series_panel(
        "AUC",
        "With its 95% interval and the baseline, by the time of the scrape. "
        "The dashed estimate is of the latest day, while it waits for labels.",
        Promql(select_gauge("auc"), "AUC"),
        Promql(select_gauge("auc_ci_low"), "95% low"),
        Promql(select_gauge("auc_ci_high"), "95% high"),
        Promql(select_gauge("baseline_auc"), "baseline"),
        Promql(estimate, "estimate"),
        Promql(select_serving_gauge("estimated_auc_ci_low"), "estimate low"),
        Promql(select_serving_gauge("estimated_auc_ci_high"), "estimate high"),
        Promql(f"{estimate} and {is_unreliable}", "unreliable estimate"),
        field_styles=styles.AUC_WITH_INTERVAL,
    ).decimals(3)


def _select_chance_diagonal(curves: str, fpr_max: float) -> str:
    """Return PromQL for the diagonal on the curves' grid. Its name says if `curves` is empty."""
    points = (set_label(f"vector({fpr})", "fpr", fpr) for fpr in FPR_GRID if fpr <= fpr_max)
    with_curves = set_label(f"group({curves})", "curve", "chance")
    without_curves = set_label("vector(1)", "curve", _NO_CURVE_LEGEND)
    name = f"{with_curves} or on () {without_curves}"
    return f"({' or '.join(points)}) * on () group_left (curve) ({name})"


def _build_roc_panel(
    title: str, description: str, curve_matcher: str, fpr_max: float = 1
) -> xychart.Panel:
    matchers = f"{SEGMENT_MATCHER}, {curve_matcher}"
    curves = select_gauge("curve_tpr", "curve", "fpr", matchers=matchers)
    # Without any series, the chart would show "Err".
    query = Promql(f"{curves} or {_select_chance_diagonal(curves, fpr_max)}")
    description += f"{_DETAIL_SCOPE_NOTE} A multi-class model needs a class."
    # Labels arrive as text, and the chart joins points in the order of the rows.
    fpr_field = "fpr\\curve"
    matrix = {"rowField": "fpr", "columnField": "curve", "valueField": "Value"}
    return panels.build_roc_panel(title, description, query, fpr_max=fpr_max).transformations(
        [
            build_transformation("groupingToMatrix", **matrix, emptyValue="null"),
            build_transformation(
                "convertFieldType",
                conversions=[{"targetField": fpr_field, "destinationType": "number"}],
            ),
            build_transformation("sortBy", sort=[{"field": fpr_field}]),
            build_transformation("organize", renameByName={fpr_field: "fpr"}),
        ]
    )


def _build_trend_panels() -> list[timeseries.Panel]:
    waiting = select_serving_gauge(
        "waiting_label_coverage_ratio", "days_back", matchers=f'{MODEL_MATCHER}, days_back=~"[0-6]"'
    )
    return [
        build_time_series_panel(
            "TPR at each FPR",
            "The share of positives detected at each FPR target.",
            *_build_queries_with_baseline("tpr_at_fpr", "FPR {{fpr}}", "fpr"),
            unit="percentunit",
        ),
        panels.build_p_value_panel(
            Promql(f"clamp_min({select_gauge('delong_p_value')}, {MIN_P_VALUE})", "DeLong"),
            Promql(f"clamp_min({select_gauge('adjusted_p_value')}, {MIN_P_VALUE})", "adjusted"),
        ),
        build_time_series_panel(
            "Rows",
            "The day's rows, by outcome.",
            Promql(select_gauge("rows", "outcome"), "{{outcome}}"),
            unit="short",
            field_styles=styles.OUTCOMES,
        ).min(0),
        build_time_series_panel(
            "Label coverage",
            "The segment's labelled share. The baseline and a week of waiting days are overall.",
            Promql(select_gauge("label_coverage_ratio"), "day"),
            Promql(
                select_gauge("baseline_label_coverage_ratio", matchers=VERSION_MATCHER), "baseline"
            ),
            Promql(waiting, "waiting, {{days_back}} days back"),
            unit="percentunit",
        )
        .min(0)
        .max(1),
    ]


def _build_segment_table() -> table.Panel:
    def select_by_segment(name: str, *labels: str, matchers: str = VERSION_MATCHER) -> str:
        return select_gauge(name, "segment", "class", *labels, matchers=matchers)

    columns = [
        Promql(select_by_segment("status", "status")),
        Promql(select_by_segment("severity"), "Severity"),
        Promql(select_by_segment("auc"), "AUC"),
        Promql(
            select_serving_gauge("estimated_auc", "segment", "class", matchers=MODEL_MATCHER),
            "Estimate",
        ),
        Promql(select_by_segment("baseline_auc"), "Baseline"),
        Promql(f"{select_by_segment('auc')} - {select_by_segment('baseline_auc')}", "Change"),
        Promql(select_by_segment("delong_p_value"), "p-value"),
        Promql(select_by_segment("adjusted_p_value"), "Adjusted"),
        Promql(
            select_by_segment("rows", matchers=f'{VERSION_MATCHER}, outcome="positive"'),
            "Positives",
        ),
        Promql(
            select_by_segment("rows", matchers=f'{VERSION_MATCHER}, outcome="negative"'),
            "Negatives",
        ),
    ]
    row_variables = {name: f"__data.fields.{name}" for name in ("segment", "class")}
    column_styles = {
        "segment": build_link_style(
            "Show",
            format_dashboard_url(
                "model", datasource="datasource", model="model", version="version", **row_variables
            ),
        ),
        **styles.SEGMENT_COLUMNS,
    }
    description = (
        "The latest labelled day's results, worst first, up to metrics.max_segments. "
        "Estimate is the AUC of the latest day, while it waits for labels."
    )
    labels, sort_order = ["segment", "class", "status"], {"Severity": True, "Change": False}
    return (
        build_promql_table("Segments", description, labels, columns, column_styles, sort_order)
        .span(24)
        .height(11)
    )


def _build_alert_timeline() -> statetimeline.Panel:
    labels = "segment", "class", "kind", "feature", "model_version"
    expr = select_alert_severity(*labels, matchers=MODEL_MATCHER)
    legend = "{{kind}}: {{segment}} {{class}} {{feature}} {{model_version}}"
    # Without any series, the panel would show an error about its time field.
    state = f"{select_gauge('model_severity', matchers=MODEL_MATCHER)} or vector(-1)"
    queries = [Promql(state, "model"), Promql(expr, legend)]
    description = "The model's state, and when each of its alerts was open."
    value_labels = {-1: ("not scraped", "gray"), **SEVERITY_LABELS}
    return panels.build_timeline_panel("Alerts", description, queries, value_labels)


def _build_detail_panels() -> list[timeseries.Panel | xychart.Panel | table.Panel]:
    low_fpr_matcher = 'curve=~"day|baseline", fpr=~"0|0[.]0.*|0[.]1"'
    return [
        _build_roc_panel(
            "ROC at low FPR", "Where deployed thresholds usually lie.", low_fpr_matcher, fpr_max=0.1
        ),
        _build_roc_panel("Challengers' ROC", "Other models on the same rows.", 'curve!="baseline"'),
        build_time_series_panel(
            "At the threshold",
            f"TPR, FPR and precision at the deployed threshold.{_DETAIL_SCOPE_NOTE}",
            *_build_queries_with_baseline("rate_at_threshold", "{{rate}}", "rate"),
            unit="percentunit",
        ),
        build_time_series_panel(
            "Threshold for each FPR",
            f"The score that would meet each FPR target.{_DETAIL_SCOPE_NOTE}",
            *_build_queries_with_baseline("threshold_at_fpr", "FPR {{fpr}}", "fpr"),
        ),
        build_time_series_panel(
            "Rare positives",
            "Average precision moves with the share of positives; partial AUC does not."
            + _DETAIL_SCOPE_NOTE,
            *_build_queries_with_baseline("partial_auc", "partial AUC"),
            *_build_queries_with_baseline("average_precision", "average precision"),
            *_build_queries_with_baseline("positive_ratio", "share of positives"),
        ),
        build_time_series_panel(
            "Calibration",
            f"Brier score, and expected and maximum calibration error.{_DETAIL_SCOPE_NOTE}",
            *_build_queries_with_baseline("calibration_error", "{{measure}}", "measure"),
        ).no_value("not applicable"),
        build_promql_table(
            "Challengers",
            "Each challenger's AUC, gain and paired test, on the rows that it scored."
            + _DETAIL_SCOPE_NOTE,
            ["challenger"],
            [
                Promql(select_gauge("challenger_auc", "challenger"), "AUC"),
                Promql(select_gauge("challenger_auc_gain", "challenger"), "Gain"),
                Promql(select_gauge("challenger_p_value", "challenger"), "p-value"),
            ],
            {"AUC": RATIO, "Gain": RATIO, "p-value": styles.P_VALUE},
            {"AUC": True},
        ),
        build_promql_table(
            "Curve diagnostics",
            f"Diagnostics of each ROC curve's shape.{_DETAIL_SCOPE_NOTE}",
            ["segment", "class", "reading"],
            [
                Promql(
                    select_gauge("reading", "segment", "class", "reading", matchers=VERSION_MATCHER)
                )
            ],
            {},
            {"segment": False},
        ).no_value("none"),
    ]

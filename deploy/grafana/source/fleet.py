"""Fleet: the state of every model, and the daemon's health."""

from grafana_foundation_sdk.builders import stat, table
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from deploy.grafana.source import styles
from deploy.grafana.source.dashboard import create_dashboard
from deploy.grafana.source.gauge_filters import rank_labelled_versions, select_gauge
from deploy.grafana.source.panels import (
    build_promql_table,
    build_stat_panel,
    build_time_series_panel,
)
from deploy.grafana.source.queries import (
    PROMETHEUS,
    Promql,
    add_all_option,
    build_datasource_variable,
    build_label_variable,
    format_dashboard_url,
)
from deploy.grafana.source.styles import (
    RATIO,
    SEVERITY,
    UP_LABELS,
    build_label_style,
    build_link_style,
    build_style,
    build_thresholds,
)

# Grafana's default escaping depends on a feature toggle. A raw string needs only the regex's.
_MODEL_MATCHER = "model=~`${model:regex}`"
# Every model has the first metric, without a `tag` label, so only All matches it.
_TAGGED_MODELS = '{__name__=~"rocwatch_(run_interval_seconds|model_tag)", tag=~`${tag:regex}`}'
_SERIES_LABELS = ("model", "model_version", "segment", "class")
_ALERT_LABELS = (*_SERIES_LABELS, "kind", "feature", "incident")
_MODEL_LINK = build_link_style(
    "Open the model",
    format_dashboard_url("model", datasource="datasource", model="__data.fields.model"),
)
_SEGMENT_LINK = build_link_style(
    "Open the segment",
    format_dashboard_url(
        "model",
        datasource="datasource",
        **{name.removeprefix("model_"): f"__data.fields.{name}" for name in _SERIES_LABELS},
    ),
)


def build_fleet_dashboard() -> Dashboard:
    tags = add_all_option(build_label_variable("tag", "rocwatch_model_tag"), ".*")
    models = add_all_option(build_label_variable("model", _TAGGED_MODELS), ".+").multi(True)
    dashboard = (
        create_dashboard("fleet", "Every model's state, and the daemon's health.", "24h")
        .refresh("1m")
        .with_variable(build_datasource_variable(PROMETHEUS, "Data source", "rocwatch Prometheus"))
        .with_variable(tags)
        .with_variable(models)
    )
    for panel in [
        *_build_summary_panels(),
        _build_model_table(),
        _build_alert_table(),
        _build_worst_segment_table(),
    ]:
        dashboard.with_panel(panel)
    dashboard.with_row(Row("Daemon"))
    _add_health_panels(dashboard)
    return dashboard


def _select_fleet_gauge(name: str, *by: str, matchers: str = "") -> str:
    """Return `select_gauge` for the selected models and tag, by default with a series per model."""
    selector = ", ".join(filter(None, [_MODEL_MATCHER, matchers]))
    return _filter_by_tag(select_gauge(name, *by or ["model"], matchers=selector))


def _filter_by_tag(expr: str) -> str:
    return f"({expr} and on (model) {_TAGGED_MODELS})"


def _build_summary_panels() -> list[stat.Panel]:
    def build_count_panel(title: str, description: str, expr: str, color: str) -> stat.Panel:
        query = Promql(f"{expr} or vector(0)")
        return build_stat_panel(title, description, query).thresholds(
            build_thresholds("green", (1, color))
        )

    def select_firing_alerts(severity: str) -> str:
        counts = _select_fleet_gauge(
            "incident_alerts", *_ALERT_LABELS, matchers=f'severity="{severity}"'
        )
        return f"sum({counts})"

    models = Promql(f"count({_select_fleet_gauge('run_interval_seconds')})")
    store = Promql("min(rocwatch_store_up)")
    pending = Promql(
        'sum(max by (channel) (rocwatch_outbox_messages{state="pending"})) or vector(0)'
    )
    return [
        build_stat_panel("Models", "The models in the settings.", models).no_value("no daemon"),
        build_count_panel(
            "Critical", "Open critical alerts.", select_firing_alerts("critical"), "red"
        ),
        build_count_panel(
            "Warnings", "Open warning alerts.", select_firing_alerts("warning"), "orange"
        ),
        build_count_panel(
            "Failing sources",
            "Models whose last read failed.",
            f"count({_select_fleet_gauge('source_up')} == 0)",
            "red",
        ),
        build_stat_panel(
            "Store", "While it is down, all other gauges are stale.", store, value_labels=UP_LABELS
        ),
        build_stat_panel(
            "Pending messages", "Messages in the outbox that are not yet delivered.", pending
        ).thresholds(build_thresholds("green", (1, "orange"))),
    ]


def _build_model_table() -> table.Panel:
    by, overall = ("model", "model_version"), 'segment="overall", class=""'

    def select_main_version(name: str, ranks: str, matchers: str = overall) -> str:
        main_version = f"topk by (model) (1, {ranks})"
        return f"{_select_fleet_gauge(name, *by, matchers=matchers)} and {main_version}"

    labelled_ranks = rank_labelled_versions(_MODEL_MATCHER)
    baseline = select_main_version("baseline_auc", labelled_ranks)
    estimate = select_main_version(
        "estimated_auc", _select_fleet_gauge("latest_day_rows", *by, matchers=overall)
    )
    columns = [
        Promql(_select_fleet_gauge("model_severity"), "State"),
        Promql(select_main_version("auc", labelled_ranks), "AUC"),
        Promql(f"max by (model) ({baseline})", "Baseline AUC"),
        Promql(f"1000 * {_select_fleet_gauge('evaluated_day_timestamp_seconds')}", "Day"),
        Promql(f"max by (model) ({estimate})", "Estimated AUC"),
        Promql(_select_fleet_gauge("waiting_for_labels"), "Days waiting"),
        Promql(_select_fleet_gauge("source_up"), "Source"),
        Promql(
            f"time() - {_select_fleet_gauge('last_success_timestamp_seconds')}",
            "Since last success",
        ),
    ]
    column_styles = {
        "model": _MODEL_LINK,
        "State": SEVERITY,
        "AUC": RATIO,
        "Baseline AUC": RATIO,
        "Estimated AUC": RATIO,
        "Day": build_style(unit=styles.DAY_START_UNIT),
        "Days waiting": styles.COUNT,
        "Source": build_label_style(UP_LABELS),
        "Since last success": build_style(unit="s", decimals=0),
    }
    description = (
        "Each model's highest open severity, its main version's AUC on the latest labelled day, "
        "and the estimate for its latest day."
    )
    sort_order = {"State": True, "model": False}
    return (
        build_promql_table("All models", description, by, columns, column_styles, sort_order)
        .span(24)
        .height(7)
    )


def _build_alert_table() -> table.Panel:
    def select_alerts(matchers: str = "") -> str:
        return f"0 * {_select_fleet_gauge('incident_alerts', *_ALERT_LABELS, matchers=matchers)}"

    severity = f"2 + {select_alerts('severity="critical"')} or 1 + {select_alerts()}"
    # Links use a value as displayed, so a `no_value` text would replace an empty class in them.
    return build_promql_table(
        "Open alerts",
        "Each open alert, silenced or not. `rocwatch alerts ack` takes the incident's id.",
        _ALERT_LABELS,
        [Promql(severity, "Severity")],
        {"segment": _SEGMENT_LINK, "Severity": SEVERITY},
        {"Severity": True, "model": False, "incident": False},
    ).span(24)


def _build_worst_segment_table() -> table.Panel:
    auc, baseline, p_value = (
        _select_fleet_gauge(name, *_SERIES_LABELS)
        for name in ("auc", "baseline_auc", "delong_p_value")
    )
    tested = _select_fleet_gauge("status", *_SERIES_LABELS, matchers='status="tested"')
    worst = f"bottomk(15, {p_value} and {tested} and ({auc} < {baseline}))"
    return build_promql_table(
        "Worst segments",
        "The 15 tested segments whose AUC drop has the smallest p-value.",
        _SERIES_LABELS,
        [
            Promql(f"{auc} and {worst}", "AUC"),
            Promql(f"({auc} - {baseline}) and {worst}", "Change"),
            Promql(worst, "p-value"),
        ],
        {"segment": _SEGMENT_LINK, "AUC": RATIO, "Change": RATIO, "p-value": styles.P_VALUE},
        {"p-value": False},
    ).span(24)


def _add_health_panels(dashboard: Dashboard) -> None:
    def select_hourly_increase(counter: str, label: str, matchers: str = "") -> str:
        return f"sum by ({label}) (increase(rocwatch_{counter}_total{{{matchers}}}[1h]))"

    panels = [
        build_time_series_panel(
            "Time since last success",
            "The time since each model's last successful run.",
            Promql(
                f"time() - {_select_fleet_gauge('last_success_timestamp_seconds')}", "{{model}}"
            ),
            unit="s",
        ),
        build_time_series_panel(
            "Run time",
            "How long each model's last successful run took.",
            Promql(_select_fleet_gauge("run_duration_seconds"), "{{model}}"),
            unit="s",
        ),
        build_time_series_panel(
            "Rows read",
            "Source rows read in the preceding hour.",
            Promql(
                _filter_by_tag(select_hourly_increase("rows_read", "model", _MODEL_MATCHER)),
                "{{model}}",
            ),
            unit="short",
        ),
        build_time_series_panel(
            "Errors",
            "Failures in the preceding hour, by the component or channel that failed.",
            Promql(select_hourly_increase("errors", "part"), "{{part}}"),
            Promql(select_hourly_increase("delivery_failures", "channel"), "channel {{channel}}"),
            unit="short",
        ),
        build_time_series_panel(
            "Outbox",
            "Messages that are pending, or have failed permanently.",
            Promql("max by (channel, state) (rocwatch_outbox_messages)", "{{channel}} {{state}}"),
            unit="short",
        ).no_value("no channels"),
    ]
    for panel in panels:
        dashboard.with_panel(panel.span(8).height(7).min(0))
    daemons = build_promql_table(
        "Daemons",
        "Each replica, its version, and whether its last reload of the settings succeeded.",
        ["instance", "version"],
        [
            Promql(
                "max by (instance, version) (rocwatch_build_info) "
                "* on (instance) group_left max by (instance) (rocwatch_settings_ok)",
                "Settings",
            )
        ],
        {"Settings": build_label_style({0: ("rejected", "red"), 1: ("ok", "green")})},
        {"instance": False},
    )
    dashboard.with_panel(daemons.span(8).height(7))

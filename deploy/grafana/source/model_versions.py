"""Model's version variable, its marks on the time axis, and its Versions row."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, QueryVariable

from deploy.grafana.source import panels, styles
from deploy.grafana.source.gauge_filters import (
    ANY_VERSION_MATCHER,
    MODEL_MATCHER,
    rank_labelled_versions,
    select_gauge,
)
from deploy.grafana.source.queries import (
    PROMETHEUS,
    Promql,
    build_ranked_variable,
    format_dashboard_url,
)

_HAS_VERSION = 'model_version!=""'


def _select_by_version(name: str, matchers: str = ANY_VERSION_MATCHER) -> str:
    return select_gauge(name, "model_version", matchers=f"{matchers}, {_HAS_VERSION}")


def build_version_variable() -> QueryVariable:
    """The default is the main version of the latest labelled day, which has the result gauges."""
    ranks = rank_labelled_versions(f"{MODEL_MATCHER}, {_HAS_VERSION}")
    shares = _select_by_version("version_row_ratio", MODEL_MATCHER)
    expr = f"max by (model_version) ({ranks}) or {shares}"
    return build_ranked_variable("version", expr, "model_version")


def build_version_annotation() -> AnnotationQuery:
    start = _select_by_version("version_start_timestamp_seconds", MODEL_MATCHER)
    annotation = AnnotationQuery().name("Version changes").datasource(PROMETHEUS)
    annotation.icon_color("purple").expr(f"1000 * {start}").use_value_for_time(True)
    return annotation.title_format("Version {{model_version}} starts")


def build_version_panels() -> list[table.Panel | timeseries.Panel]:
    legend = "{{model_version}}"
    return [
        _build_version_table(),
        panels.build_version_auc_panel(Promql(_select_by_version("auc"), legend)),
        panels.build_version_rows_panel(Promql(_select_by_version("latest_day_rows"), legend)),
    ]


def _build_version_table() -> table.Panel:
    def select_time(name: str) -> str:
        return f"1000 * {_select_by_version(f'{name}_timestamp_seconds', MODEL_MATCHER)}"

    columns = [
        Promql(_select_by_version("version_row_ratio", MODEL_MATCHER), "Share of rows"),
        Promql(select_time("version_start"), "Since"),
        Promql(select_time("evaluated_day"), "Labelled day"),
        Promql(_select_by_version("severity"), "Severity"),
        Promql(_select_by_version("auc"), "AUC"),
        Promql(_select_by_version("baseline_auc"), "Baseline"),
        Promql(_select_by_version("estimated_auc"), "Estimate"),
    ]
    url = format_dashboard_url(
        "model", datasource="datasource", model="model", version="__data.fields.model_version"
    )
    column_styles = {
        "model_version": styles.build_link_style("Show", url),
        "Share of rows": styles.SHARE,
        **dict.fromkeys(["Since", "Labelled day"], styles.build_style(unit=styles.DAY_START_UNIT)),
        "Severity": styles.SEVERITY,
        **dict.fromkeys(["AUC", "Baseline", "Estimate"], styles.RATIO),
    }
    description = "The segment in the versions that serve, and in those of the latest labelled day."
    panel = panels.build_promql_table(
        "Versions", description, ["model_version"], columns, column_styles, {"Share of rows": True}
    )
    return panel.span(24).height(6)

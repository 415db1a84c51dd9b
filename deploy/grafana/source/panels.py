"""A builder for each panel type that the dashboards use."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import (
    barchart,
    common,
    stat,
    statetimeline,
    statushistory,
    table,
    timeseries,
    xychart,
)
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    GraphDrawStyle,
    GraphThresholdsStyleMode,
    LegendDisplayMode,
    LegendPlacement,
    ScaleDistribution,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
)
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig
from grafana_foundation_sdk.models.xychart import SeriesMapping, XYShowMode

from deploy.grafana.source.queries import Promql, Query, ResultShape
from deploy.grafana.source.styles import (
    DASHED_LINE,
    NO_POINTS,
    Style,
    ValueLabels,
    build_color_style,
    build_custom_style,
    build_style,
    build_thresholds,
    build_value_map,
)

FieldStyles = Mapping[str, Style]

# A logarithmic axis cannot show a p-value of 0.
MIN_P_VALUE = "1e-12"
_CHANCE_LINE = build_custom_style(show="lines", lineWidth=1) + DASHED_LINE


def build_stat_panel(
    title: str,
    description: str,
    query: Query,
    unit: str = "none",
    value_labels: ValueLabels | None = None,
) -> stat.Panel:
    return (
        _configure_panel(stat.Panel(), title, description, [query], "instant", unit)
        .span(4)
        .height(4)
        .graph_mode(BigValueGraphMode.NONE)
        .color_mode(BigValueColorMode.VALUE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(build_thresholds("text"))
        .mappings([build_value_map(value_labels)] if value_labels else [])
    )


def build_time_series_panel(
    title: str,
    description: str,
    *queries: Query,
    unit: str = "none",
    field_styles: FieldStyles | None = None,
) -> timeseries.Panel:
    """Return a line chart. Series whose names start with `baseline` are dashed."""
    field_styles = {"baseline": build_color_style("gray"), **(field_styles or {})}
    return (
        _configure_panel(
            timeseries.Panel(), title, description, queries, "range", unit, field_styles
        )
        .override_by_regexp("/^baseline.*/", DASHED_LINE + NO_POINTS)
        .line_width(2)
        .legend(_build_legend())
        .tooltip(_build_tooltip(TooltipDisplayMode.MULTI))
    )


def build_p_value_panel(*queries: Query) -> timeseries.Panel:
    description = (
        "Below 0.01, DeLong's p-value can warn and the adjusted one is critical. "
        f"Clamped to {MIN_P_VALUE}. None for a day with too few rows of a class."
    )
    threshold_style = common.GraphThresholdsStyleConfig().mode(GraphThresholdsStyleMode.DASHED)
    return (
        build_time_series_panel("p-values", description, *queries, unit="sci")
        .scale_distribution(common.ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10))
        .axis_soft_min(0.001)
        .max(1)
        .thresholds(build_thresholds("transparent", (0.01, "red")))
        .thresholds_style(threshold_style)
    )


def build_volume_panel(description: str, *queries: Query) -> timeseries.Panel:
    field_styles = {
        "rows": build_color_style("blue"),
        "expected": build_color_style("gray") + DASHED_LINE + NO_POINTS,
    }
    return build_time_series_panel(
        "Volume", description, *queries, unit="short", field_styles=field_styles
    ).min(0)


def build_score_psi_panel(query: Query) -> timeseries.Panel:
    description = "The population stability index against the baseline. No alert depends on it."
    return build_time_series_panel("Score PSI", description, query).min(0).decimals(3)


def build_predicted_positive_panel(query: Query) -> timeseries.Panel:
    description = "The share of rows, labelled or not, that the threshold makes positive."
    panel = build_time_series_panel("Predicted positive", description, query, unit="percentunit")
    return panel.min(0).no_value("no threshold")


def build_version_auc_panel(query: Query) -> timeseries.Panel:
    description = "The segment's AUC in each version, on days that have their labels."
    panel = build_time_series_panel("AUC by version", description, query)
    return panel.decimals(3).no_value("no versions")


def build_version_rows_panel(query: Query) -> timeseries.Panel:
    description = "The segment's rows, by the version that scored them."
    return (
        build_time_series_panel("Rows by version", description, query, unit="short")
        .draw_style(GraphDrawStyle.BARS)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .fill_opacity(80)
        .line_width(0)
        .show_points(VisibilityMode.NEVER)
        .min(0)
        .no_value("no versions")
    )


def build_histogram_panel(description: str, query: Query) -> barchart.Panel:
    """Return a bar chart. `query` must give the columns `scores`, `day` and `baseline`."""
    field_styles = {"day": build_color_style("blue"), "baseline": build_color_style("gray")}
    panel = _configure_panel(
        barchart.Panel(),
        "Score histogram",
        description,
        [query],
        "table",
        "percentunit",
        field_styles,
    )
    return (
        panel.x_field("scores")
        .x_tick_label_rotation(-30)
        .show_value(VisibilityMode.NEVER)
        .min(0)
        .no_value("no histogram")
        .legend(_build_legend())
        .tooltip(_build_tooltip(TooltipDisplayMode.MULTI))
    )


def build_promql_table(
    title: str,
    description: str,
    labels: Sequence[str],
    columns: Sequence[Promql],
    field_styles: FieldStyles,
    sort_order: Mapping[str, bool],
) -> table.Panel:
    """Return a table with a row per set of `labels`, and a column per query that has a name.

    `sort_order` maps the columns to sort by, primary key first, to whether they descend.
    """
    fields = [f"Value #{ref}" for ref in ascii_uppercase] if len(columns) > 1 else ["Value"]
    names = {field: column.name for field, column in zip(fields, columns, strict=False)}
    organize_options = {
        "excludeByName": {"Time": True}
        | {field: True for field, name in names.items() if not name},
        "indexByName": {field: index for index, field in enumerate([*labels, *names])},
        "renameByName": {field: name for field, name in names.items() if name},
    }
    # Each transformation is a stable sort by one field.
    sorts = [
        build_transformation("sortBy", sort=[{"field": field, "desc": sort_order[field]}])
        for field in reversed([*sort_order])
    ]
    return build_table_panel(title, description, columns, field_styles).transformations(
        [
            build_transformation("merge"),
            build_transformation("organize", **organize_options),
            *sorts,
        ]
    )


def build_roc_panel(
    title: str, description: str, *queries: Query, fpr_max: float = 1
) -> xychart.Panel:
    """Return an XY chart. `queries` must give a column `fpr`, and a TPR column for each curve."""
    x_field = xychart.XychartXYSeriesConfigX().matcher(
        xychart.MatcherConfig().id("byName").options("fpr")
    )
    field_styles = {
        "fpr": build_custom_style(axisLabel="False positive rate") + build_style(max=fpr_max),
        "day": build_color_style("blue"),
        "baseline": build_color_style("gray") + DASHED_LINE,
    }
    panel = (
        _configure_panel(
            xychart.Panel(), title, description, queries, "table", "none", field_styles
        )
        .min(0)
        .max(1)
        .override_by_regexp("/^chance.*/", build_color_style("text") + _CHANCE_LINE)
        .mapping(SeriesMapping.AUTO)
        .series([xychart.XYSeriesConfig().x(x_field)])
        .show(XYShowMode.POINTS_AND_LINES)
        .point_size(xychart.XychartFieldConfigPointSize().fixed(3))
        .line_width(2)
        .axis_label("True positive rate")
        .legend(_build_legend())
        .tooltip(_build_tooltip(TooltipDisplayMode.SINGLE))
    )
    # Without a version, Grafana takes the options for the old format and rewrites them.
    panel.build().plugin_version = "11.6.0"
    return panel


def build_timeline_panel(
    title: str, description: str, queries: Sequence[Query], value_labels: ValueLabels
) -> statetimeline.Panel:
    return (
        _configure_panel(statetimeline.Panel(), title, description, queries, "range", "none")
        .span(24)
        .mappings([build_value_map(value_labels)])
        .merge_values(True)
        .fill_opacity(80)
        .per_page(20)
        .legend(_build_legend().show_legend(False))
        .tooltip(_build_tooltip(TooltipDisplayMode.SINGLE))
    )


def build_heatmap_panel(title: str, description: str, query: Query) -> statushistory.Panel:
    return (
        _configure_panel(statushistory.Panel(), title, description, [query], "range", "none")
        .span(24)
        .height(14)
        .decimals(3)
        .show_value(VisibilityMode.NEVER)
        .fill_opacity(90)
        .line_width(0)
        .per_page(30)
        .legend(_build_legend())
        .tooltip(_build_tooltip(TooltipDisplayMode.SINGLE))
    )


def build_transformation(transformation: str, **options: object) -> DataTransformerConfig:
    return DataTransformerConfig(transformation, options=options)


def _configure_panel[
    Panel: (
        barchart.Panel,
        stat.Panel,
        statetimeline.Panel,
        statushistory.Panel,
        table.Panel,
        timeseries.Panel,
        xychart.Panel,
    )
](
    panel: Panel,
    title: str,
    description: str,
    queries: Sequence[Query],
    shape: ResultShape,
    unit: str,
    field_styles: FieldStyles | None = None,
) -> Panel:
    panel.title(title).description(description).unit(unit).datasource(queries[0].source)
    for ref_id, query in zip(ascii_uppercase, queries, strict=False):
        panel.with_target(query.build_target(ref_id, shape))
    for name, properties in (field_styles or {}).items():
        panel.override_by_name(name, properties)
    return panel.span(12).height(9)


def build_table_panel(
    title: str, description: str, queries: Sequence[Query], field_styles: FieldStyles
) -> table.Panel:
    # Links use a value as displayed, and any other unit would round an id or a name like 007.
    panel = _configure_panel(
        table.Panel(), title, description, queries, "table", "string", field_styles
    )
    return panel.filterable(True).thresholds(build_thresholds("transparent"))


def _build_legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    return legend.placement(LegendPlacement.BOTTOM)


def _build_tooltip(mode: TooltipDisplayMode) -> common.VizTooltipOptions:
    return common.VizTooltipOptions().mode(mode).sort(SortOrder.NONE)

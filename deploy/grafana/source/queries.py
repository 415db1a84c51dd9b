"""Queries, variables and links, for Prometheus and for the store."""

from dataclasses import dataclass
from textwrap import dedent
from typing import Literal

from grafana_foundation_sdk.builders import dashboard, prometheus
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    VariableOption,
    VariableRefresh,
    VariableSort,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

ResultShape = Literal["table", "instant", "range"]

PROMETHEUS = DataSourceRef("prometheus", "${datasource}")
STORE = DataSourceRef("grafana-postgresql-datasource", "${store}")


@dataclass(frozen=True)
class Promql:
    expr: str
    # The series' legend, or the title of the table's column.
    name: str = ""

    source = PROMETHEUS

    def build_target(self, ref_id: str, shape: ResultShape) -> Builder[Dataquery]:
        query = prometheus.Dataquery().ref_id(ref_id).datasource(self.source).expr(self.expr)
        query = query.range() if shape == "range" else query.instant()
        if shape == "table":
            return query.format(PromQueryFormat.TABLE)
        return query.format(PromQueryFormat.TIME_SERIES).legend_format(self.name)


@dataclass(frozen=True)
class Sql:
    text: str

    source = STORE

    def build_target(self, ref_id: str, shape: ResultShape) -> Builder[Dataquery]:
        return _SqlTarget(self.text, ref_id, "time_series" if shape == "range" else "table")


@dataclass(frozen=True)
class _SqlTarget(Builder[Dataquery]):
    """The SDK has no builder for SQL."""

    text: str
    ref_id: str
    format: str

    def build(self) -> Dataquery:
        editor = {"datasource": STORE, "editorMode": "code", "rawQuery": True}
        query = {"refId": self.ref_id, "format": self.format, "rawSql": _dedent_sql(self.text)}
        return UnknownDataquery(editor | query)


Query = Promql | Sql


def _dedent_sql(sql: str) -> str:
    return dedent(sql).strip()


def build_datasource_variable(
    source: DataSourceRef, label: str, name: str
) -> dashboard.DatasourceVariable:
    """Return a variable that defaults to the provisioned data source called `name`."""
    variable = dashboard.DatasourceVariable(str(source.uid).strip("${}")).label(label)
    provisioned = VariableOption(text=name, value=name.lower().replace(" ", "-"))
    return variable.type(str(source.type_val)).current(provisioned)


def build_label_variable(name: str, selector: str, label: str = "") -> dashboard.QueryVariable:
    query = f"label_values({selector}, {label or name})"
    return _build_query_variable(name, PROMETHEUS, query).sort(VariableSort.ALPHABETICAL_ASC)


def build_ranked_variable(name: str, expr: str, label: str) -> dashboard.QueryVariable:
    """Return the values of `label`, the only label of `expr`, by descending value of `expr`."""
    variable = _build_query_variable(name, PROMETHEUS, f"query_result(sort_desc({expr}))")
    return variable.regex(f'/{label}="(.*)"/').sort(VariableSort.DISABLED)


def build_sql_variable(name: str, sql: str) -> dashboard.QueryVariable:
    return _build_query_variable(name, STORE, _dedent_sql(sql)).sort(VariableSort.DISABLED)


def add_all_option(variable: dashboard.QueryVariable, regex: str) -> dashboard.QueryVariable:
    all_option = VariableOption(text="All", value="$__all")
    return variable.include_all(True).all_value(regex).current(all_option)


def format_dashboard_url(name: str, **variables: str) -> str:
    """Return a dashboard's URL. `variables` maps its variables to expressions in the origin."""
    parameters = (f"var-{key}=${{{value}:percentencode}}" for key, value in variables.items())
    return f"/d/rocwatch-{name}?{'&'.join(parameters)}".rstrip("?")


def _build_query_variable(name: str, source: DataSourceRef, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.replace("_", " ").capitalize())
        .datasource(source)
        .query(query)
        .definition(query)
        .refresh(VariableRefresh.ON_DASHBOARD_LOAD)
        .allow_custom_value(False)
    )

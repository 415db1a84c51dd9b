"""Databases that cannot run in CI: their SQL, their missing drivers, and the refused ones."""

import re
import sys
import tomllib
from datetime import UTC, timedelta
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy as sa

from monitor.errors import SourceError
from monitor.source.backends import BACKENDS, load_backend
from monitor.source.backends.base import Column, ColumnKind
from monitor.source.backends.mssql import MssqlConnection
from monitor.source.sql_builder import SqlBuilder
from monitor.source.time_column import TimeColumn
from tests.support.reading import DAY_ONE, NOON, build_log, build_model, count_rows_by, read_groups
from tests.support.shared import ROOT


def build_url_model(url, source=None, **settings):
    return build_model(SimpleNamespace(url=url), source, **settings)


@pytest.mark.parametrize(
    ("scheme", "package", "extra"),
    [
        ("clickhouse", "clickhouse_connect", "clickhouse"),
        ("clickhousedb", "clickhouse_connect", "clickhouse"),
        ("snowflake", "snowflake", "snowflake"),
        ("bigquery", "sqlalchemy_bigquery", "bigquery"),
        ("databricks", "databricks", "databricks"),
    ],
)
def test_a_missing_warehouse_driver_gives_the_install_command(monkeypatch, scheme, package, extra):
    def refuse_connection(*_):
        raise ImportError(package)

    # Where the driver is installed, it must not look for credentials.
    monkeypatch.setattr(type(load_backend(scheme)), "connect", refuse_connection)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SourceError, match=rf"pip install 'rocwatch\[{extra}\]'"):
        read_groups(build_url_model(f"{scheme}://127.0.0.1:1/db"))


def test_every_backends_extra_is_declared():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert {load_backend(scheme).extra_name for scheme in BACKENDS} - {None} == set(extras)
    # Without it, MySQL 8 refuses a login on a connection without TLS.
    assert extras["mysql"][0].startswith("pymysql[rsa]")


@pytest.mark.parametrize(
    ("scheme", "source", "expected_seconds"),
    [("databricks", {}, 600), ("databricks", {"connect_timeout": "10s"}, 10), ("mysql", {}, 10)],
)
def test_databricks_has_time_to_start_unless_a_timeout_is_set(scheme, source, expected_seconds):
    options = build_url_model(f"{scheme}://127.0.0.1:1", source).source
    timeout = load_backend(scheme).apply_defaults(options).connect_timeout
    assert timeout == timedelta(seconds=expected_seconds)


@pytest.mark.parametrize(
    ("scheme", "name"), [("oracle+oracledb", "Oracle"), ("cockroachdb", "CockroachDB")]
)
def test_an_unsupported_database_is_refused_by_name(scheme, name):
    with pytest.raises(SourceError, match=f"^{name} is not supported"):
        read_groups(build_url_model(f"{scheme}://127.0.0.1:1/db"))


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("parameter_status", lambda _, name: {"crdb_version": "v25"}.get(name), "^CockroachDB is"),
        ("server_version", 80002, "is Amazon Redshift. Start its URL with redshift://"),
    ],
)
def test_another_database_behind_a_postgresql_url_is_named(
    warehouse, monkeypatch, member, value, message
):
    monkeypatch.setattr(psycopg.ConnectionInfo, member, value)
    with pytest.raises(SourceError, match=message):
        read_groups(build_model(warehouse))


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
@pytest.mark.parametrize("source", [{}, {"round_scores": 2}])
def test_redshifts_statements_read_every_row_within_its_limits(warehouse, monkeypatch, source):
    """They run on PostgreSQL, without the one function that it lacks."""
    times = [NOON.replace(hour=index % 24, tzinfo=UTC) for index in range(2400)]
    scores = [f" {index}\r" for index in range(2399)] + ["x"]
    labels = [True, False, None] * 800
    warehouse.load("log", build_log(ts=times, score=scores, label=labels, s=["é" * 150] * 2400))
    statements, execute = [], psycopg.Connection.execute

    def record_statement(connection, sql):
        statements.append(sql)
        return execute(connection, re.sub(r"COLLATE\((.*?), 'case_sensitive'\)", r"\1", sql))

    monkeypatch.setattr(psycopg.Connection, "execute", record_statement)
    query = {"query": "SELECT * FROM log WHERE ts >= :start AND ts < :end"}
    url = warehouse.url.replace("postgresql", "redshift")
    groups = read_groups(build_url_model(url, source | query, segments=["s"]))

    assert count_rows_by(groups, "outcome") == {1: 800, 0: 800, -1: 799, -2: 1}
    assert set(groups["segment_0"]) == {"é" * 150}
    sql = "\n".join(statements)
    assert set(re.findall(r"FETCH FORWARD (\w+)", sql)) == {"1000"}
    assert not re.search(r'CAST\("label" AS|VARCHAR\)', sql)
    assert "SET statement_timeout TO 1801000" in statements


@pytest.fixture
def mssql():
    return SqlBuilder(load_backend("mssql"), sa.make_url("mssql+pyodbc://"))


@pytest.mark.parametrize(
    ("kind", "time_format", "literal"),
    [
        (ColumnKind.DATE, "date", "CAST('2026-03-01' AS DATE)"),
        (ColumnKind.TIMESTAMP, "timestamp", "CAST('2026-03-01 00:00:00' AS DATETIME2)"),
        (
            ColumnKind.TIMESTAMPTZ,
            "timestamptz",
            "CAST('2026-03-01 00:00:00+00:00' AS DATETIMEOFFSET)",
        ),
    ],
)
def test_sql_server_compares_times_with_literals_of_their_type(mssql, kind, time_format, literal):
    column = TimeColumn(build_url_model("mssql://"), mssql, Column("ts", kind), time_format)
    assert f"[ts] >= {literal}" in mssql.render_sql(column.match_days(DAY_ONE, DAY_ONE))


def test_sql_server_gives_iso_times_and_unicode_text_that_groups_exactly(mssql):
    earliest_time = sa.cast(sa.func.min(sa.column("ts")), sa.String)
    assert mssql.render_sql(earliest_time) == "CONVERT(NVARCHAR(MAX), min(ts), 126)"
    text = mssql.render_sql(mssql.cast_to_text(Column("city", ColumnKind.TEXT)))
    assert text == "(CAST([city] AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2)"


def test_sql_server_describes_a_query_without_running_it(monkeypatch):
    types = {"a": "timestamp", "b": "datetime2(7)", "c": "datetimeoffset(3)", "d": "nvarchar(max)"}
    columns = [SimpleNamespace(name=name, system_type_name=types[name]) for name in types]
    driver_connection, statements = SimpleNamespace(), []
    connection = SimpleNamespace(
        connection=SimpleNamespace(driver_connection=driver_connection),
        exec_driver_sql=lambda sql: statements.append(sql) or columns,
        execution_options=lambda **_: connection,
    )
    engine = SimpleNamespace(connect=lambda: connection)
    monkeypatch.setattr(sa, "create_engine", lambda *_, **__: engine)
    monkeypatch.setattr(sa.event, "listen", lambda *_: None)

    source = build_url_model("mssql://127.0.0.1:1/db", {"query_timeout": "9s"}).source
    kinds = MssqlConnection(source).describe_columns("(SELECT 'é' AS d) predictions")

    assert [kind.name for kind in kinds.values()] == ["BYTES", "TIMESTAMP", "TIMESTAMPTZ", "TEXT"]
    assert statements == [
        "EXEC sys.sp_describe_first_result_set @tsql = "
        "N'SELECT * FROM (SELECT ''é'' AS d) predictions'"
    ]
    assert driver_connection.timeout == 10

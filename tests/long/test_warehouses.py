"""What the source tests do not cover on each warehouse. Run by `make warehouses`."""

import math
import os
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from monitor.errors import SourceError
from monitor.source.backends import load_backend
from monitor.source.checksums import are_checksums_equal, compute_checksums
from tests.support.full_model import assert_evaluation_equals_sqlite
from tests.support.reading import (
    DAY_ONE,
    NOON,
    build_log,
    build_model,
    count_rows_by,
    explode_groups,
    open_reader,
    read_groups,
)
from tests.support.servers import wait_until
from tests.support.warehouses import Warehouse


def select_warehouse(name):
    return pytest.mark.parametrize("warehouse", [name], indirect=True)


@pytest.mark.parametrize("name", ["ts", "time", "day"])
def test_bounds_lose_no_row_where_the_default_zone_is_not_utc(warehouse, name):
    hours = [datetime(2026, 2, 28, tzinfo=UTC) + timedelta(hours=hour) for hour in range(72)]
    warehouse.load("log", {name: hours, "score": [0.5] * 72, "label": [1, 0, None] * 24})
    query = f"SELECT * FROM log WHERE {name} >= :start AND {name} < :end"
    model = build_model(warehouse, {"query": query}, columns={"time": name})
    assert count_rows_by(read_groups(model), "outcome") == {1: 8, 0: 8, -1: 8}
    with open_reader(model) as reader:
        assert reader.find_earliest_day() == hours[0].date()


@pytest.mark.parametrize("source", [{}, {"round_scores": 2}])
def test_nan_and_infinity_are_read_as_on_postgresql(warehouse, postgres, source):
    rows = build_log(score=[math.nan, math.inf, -math.inf, None, 1e30, 0.254, -0.254])
    reference = Warehouse(postgres.create_database())
    for database in (warehouse, reference):
        database.load("log", rows)
    model = build_model(warehouse, source)
    groups, expected = read_groups(model), read_groups(build_model(reference, source))
    assert count_rows_by(groups, "outcome") == count_rows_by(expected, "outcome")
    assert explode_groups(groups).equals(explode_groups(expected))
    with open_reader(model) as reader:
        checksum = reader.read_checksums(DAY_ONE, DAY_ONE)[DAY_ONE]
    assert are_checksums_equal(checksum, compute_checksums(expected)[DAY_ONE])


def test_a_run_with_all_stages_equals_one_on_sqlite(warehouse, tmp_path):
    assert_evaluation_equals_sqlite(warehouse, tmp_path)


CLICKHOUSE_ENDLESS_QUERY = (
    "SELECT * FROM log WHERE score < (SELECT max(sipHash64(number)) FROM numbers(1e13))"
)


@select_warehouse("clickhouse")
def test_clickhouse_reads_its_own_types(warehouse):
    types = {
        "ts": "DateTime NOT NULL",
        "score": "Decimal(9, 4)",
        "label": "Enum8('0' = 5, '1' = 6)",
        "s": "LowCardinality(Nullable(String)) NOT NULL",
    }
    warehouse.load("log", build_log(score=[0.1234], label=["1"], s=["a"]), types)
    model = build_model(warehouse, segments=["s"])
    assert explode_groups(read_groups(model)).rows() == [(DAY_ONE, "a", 1, 0.1234)]
    with open_reader(model) as reader:
        assert reader.find_earliest_day() == DAY_ONE
        assert reader.find_earliest_day(since=DAY_ONE + timedelta(days=1)) is None


@select_warehouse("clickhouse")
def test_clickhouse_leaves_a_prediction_without_an_outcome_unlabelled(warehouse):
    warehouse.load("log", {"id": [1, 2], "ts": [NOON] * 2, "score": [0.5] * 2})
    warehouse.load("outcomes", {"id": [1], "label": [1]}, {"label": "UInt8 NOT NULL"})
    query = "SELECT ts, score, label FROM log LEFT JOIN outcomes USING id"
    groups = read_groups(build_model(warehouse, {"query": query}))
    assert count_rows_by(groups, "outcome") == {1: 1, -1: 1}


@select_warehouse("clickhouse")
def test_clickhouse_ends_a_query_at_the_deadline_without_the_client(warehouse):
    warehouse.load("log", build_log(score=[0.1]))
    source = build_model(warehouse, {"query_timeout": "0.5s"}).source
    connection = load_backend("clickhouse").connect(source)
    with pytest.raises(Exception, match="TIMEOUT_EXCEEDED"):
        list(connection.stream_frames(CLICKHOUSE_ENDLESS_QUERY, {}))
    with pytest.raises(Exception, match="READONLY"):
        list(connection.stream_frames("DROP TABLE log", {}))


@select_warehouse("clickhouse")
def test_clickhouse_sql_needs_no_session_setting(warehouse, monkeypatch):
    monkeypatch.setattr("monitor.source.backends.clickhouse._SETTINGS", {})
    test_bounds_lose_no_row_where_the_default_zone_is_not_utc(warehouse, "ts")


@select_warehouse("snowflake")
def test_snowflake_gets_the_zone_the_deadline_and_no_telemetry(warehouse):
    import snowflake.connector

    warehouse.load("log", build_log(score=[0.1]))
    warehouse.url += "?warehouse=small&private_key_file=/keys/rocwatch.p8"
    read_groups(build_model(warehouse, {"query_timeout": "1m"}))
    options = snowflake.connector.connect.call_args.kwargs
    assert (options["warehouse"], options["private_key_file"]) == ("small", "/keys/rocwatch.p8")
    expected = {
        "TIMEZONE": "UTC",
        "STATEMENT_TIMEOUT_IN_SECONDS": 61,
        "CLIENT_TELEMETRY_ENABLED": False,
    }
    assert expected.items() <= options["session_parameters"].items()
    assert os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] == "true"


@select_warehouse("databricks")
def test_databricks_gets_the_deadline_and_no_telemetry(warehouse):
    warehouse.load("log", build_log(score=[0.1]))
    read_groups(build_model(warehouse, {"query_timeout": "1m"}))
    assert warehouse.connect_options["session_configuration"] == {"STATEMENT_TIMEOUT": "61"}
    assert warehouse.connect_options["enable_telemetry"] is False


@select_warehouse("databricks")
def test_databricks_without_a_token_opens_no_browser(warehouse):
    with pytest.raises(SourceError, match="needs an access token"):
        read_groups(build_model(SimpleNamespace(url=warehouse.url.replace("token:fake@", ""))))
    assert not warehouse.connect_options


@select_warehouse("bigquery")
def test_bigquery_cancels_a_job_that_has_a_deadline_and_a_cost_limit(warehouse):
    warehouse.load("log", build_log(score=[0.1]))
    warehouse.url += "?maximum_bytes_billed=1000"
    warehouse.are_jobs_pending = True
    threads = set(threading.enumerate())
    with pytest.raises(SourceError, match=r"source\.query_timeout"):
        read_groups(build_model(warehouse, {"query_timeout": "3s"}))
    wait_until(lambda: warehouse.cancelled_job_ids, "the cancellation")
    wait_until(lambda: set(threading.enumerate()) <= threads, "the query's threads")
    dry_run, job = (job["configuration"] for job in warehouse.jobs.values())
    assert dry_run["dryRun"]
    assert (job["jobTimeoutMs"], job["query"]["maximumBytesBilled"]) == ("4000", "1000")

"""Reading through a real Trino, whose worker does the aggregation."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import date

import polars as pl
import psutil
import pytest

from monitor.errors import SourceError, StoppedError
from monitor.source.checksums import are_checksums_equal, compute_checksums
from monitor.source.reader import SourceReader
from tests.support.aggregates import (
    compute_expected_aggregates,
    generate_varied_rows,
    read_aggregates,
)
from tests.support.feature_logs import (
    assert_representative,
    generate_feature_log,
    read_feature_rows,
)
from tests.support.full_model import assert_evaluation_equals_sqlite
from tests.support.project import run_cli
from tests.support.reading import (
    DAY_ONE,
    build_model,
    count_rows_by,
    explode_groups,
    open_reader,
    read_groups,
)
from tests.support.servers import wait_until
from tests.support.trino import run_trino_cluster

MARCH_2 = date(2026, 3, 2)
# Scores and labels follow from the row's number, so that no table has to hold them.
GENERATED_LOG_QUERY = """
SELECT TIMESTAMP '2026-03-01 12:00:00' AS ts, IF(b % 20 = 0, 1, 0) AS label, a % 50 AS region,
       ((a * 7919 + b * 104729) % 100003) / 100003e0 AS score
FROM UNNEST(sequence(1, 10000)) x(a) CROSS JOIN UNNEST(sequence(1, 10000)) y(b)
"""


@pytest.fixture(scope="module")
def trino(tmp_path_factory):
    with run_trino_cluster(tmp_path_factory.mktemp("trino")) as warehouse:
        warehouse.load("log", generate_varied_rows())
        yield warehouse


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_trino_rounds_and_counts_like_every_other_database(trino, decimals):
    assert read_aggregates(trino, decimals).equals(
        compute_expected_aggregates(generate_varied_rows(), decimals)
    )


@pytest.mark.parametrize("source", [{}, {"round_scores": 3}])
def test_a_year_is_read_and_checksummed(trino, source):
    model = build_model(trino, source, segments=["s"], timezone="Europe/Berlin")
    groups = read_groups(model, DAY_ONE, date(2027, 3, 1))
    with open_reader(model) as reader:
        reader.validate_source()
        checksums = reader.read_checksums(DAY_ONE, date(2027, 3, 1))
        assert reader.find_earliest_day() == DAY_ONE
    assert groups["rows"].sum() == 400
    assert all(
        are_checksums_equal(expected, checksums[day])
        for day, expected in compute_checksums(groups).items()
    )


@pytest.mark.parametrize(
    "times",
    [
        "TIMESTAMP '2026-03-01 20:00:00 -05:00'",
        "DATE '2026-03-02'",
        "1772452800000",
        "'2026-03-02', '2026-03-01T20:00:00.5-05:00', '2026-03-02 00:00:00 UTC', "
        "'2026-03-03 00:30+01', '2026-03-02T23:59:59.999999'",
    ],
)
def test_times_are_assigned_to_their_day(trino, times):
    query = f"SELECT ts, '0.5' AS score, true AS label, 1e0 AS s FROM (VALUES {times}) t(ts);"
    groups = read_groups(
        build_model(trino, {"query": query}, segments=["s"]), DAY_ONE, date(2026, 3, 3)
    )
    assert count_rows_by(groups, "day") == {MARCH_2: times.count(",") + 1}
    assert set(explode_groups(groups).rows()) == {(MARCH_2, "1", 1, 0.5)}


def test_a_query_may_use_start_and_end(trino):
    query = "SELECT * FROM memory.default.log WHERE ts >= :start AND ts < :end"
    assert read_groups(build_model(trino, {"query": query}), DAY_ONE, MARCH_2)["rows"].sum() == 400


@pytest.mark.parametrize("error_type", [StoppedError, SourceError])
def test_a_stop_or_the_timeout_cancels_the_query(trino, error_type):
    query = f"{GENERATED_LOG_QUERY} CROSS JOIN UNNEST(sequence(1, 10000)) z(c)"
    timeout = "5s" if error_type is SourceError else "10m"
    model = build_model(trino, {"query": query, "round_scores": 2, "query_timeout": timeout})
    stop = threading.Event()
    if error_type is StoppedError:
        threading.Timer(5, stop.set).start()
    with (
        SourceReader(model, stop) as reader,
        pytest.raises(error_type, match=r"Stopped|query_timeout"),
    ):
        list(reader.read_chunks(DAY_ONE, DAY_ONE))
    active = 'SELECT 1 FROM system.runtime.queries WHERE "user" = \'rocwatch\' AND "end" IS NULL'
    wait_until(lambda: not trino.execute(active), "the query to end", 10)


def test_a_day_of_100_million_rows_takes_under_500_mb(trino, tmp_path):
    baseline = {"query": f"{GENERATED_LOG_QUERY} WHERE a <= 100"}
    source = {"url": trino.url, "query": GENERATED_LOG_QUERY, "round_scores": 3}
    model = {"name": "m", "source": source, "baseline": baseline, "segments": ["region"]}
    config = tmp_path / "rocwatch.yaml"
    config.write_text(json.dumps({"models": [model]}))
    day = ["-c", config, "--from", str(DAY_ONE), "--to", str(DAY_ONE)]

    started, peak_rss = time.monotonic(), 0
    with subprocess.Popen([sys.executable, "-m", "monitor", "evaluate", *day]) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_rss = max(peak_rss, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
    print(f"{time.monotonic() - started:.0f} s, {peak_rss / 1e6:.0f} MB")

    results = run_cli("results", *day, "--format", "json").json
    (overall,) = (result for result in results if not result["segment"])
    assert (process.returncode, len(results)) == (0, 51)
    assert (overall["n_pos"], overall["n_neg"]) == (5_000_000, 95_000_000)
    assert overall["auc"] == pytest.approx(0.5, abs=overall["auc_error_bound"])
    assert peak_rss < 500e6


@pytest.mark.parametrize("is_tied", [False, True])
def test_trino_samples_features_with_versions_bins_and_thresholds(trino, is_tied):
    source = {"table": f"features_{int(is_tied)}", "round_scores": 2}
    log = generate_feature_log(is_tied).with_columns(v=pl.lit("it's"), cutoff=0.5)
    trino.load(source["table"], log, {"cutoff": "DECIMAL(2, 1)"})
    settings = {
        "columns": {"version": "v", "threshold": "cutoff"},
        "segments": [{"column": "amount", "bins": [0]}],
    }
    rows = read_feature_rows(trino, source, **settings)
    assert_representative(rows)
    assert rows.equals(read_feature_rows(trino, source, **settings))
    model = build_model(trino, source, **settings)
    with open_reader(model) as reader:
        assert reader.count_versions(DAY_ONE, DAY_ONE).rows() == [(DAY_ONE, "it's", 2400)]
    groups = read_groups(model.select_version("it's"))
    log = log.head(2400)
    assert count_rows_by(groups, "segment_0")["(2) 0+"] == (log["amount"] >= 0).sum()
    assert count_rows_by(groups, "predicted_0")[True] == (log["score"] >= 0.5).sum()


def test_a_run_with_all_stages_equals_one_on_sqlite(trino, tmp_path):
    assert_evaluation_equals_sqlite(trino.create_schema("all_stages"), tmp_path)

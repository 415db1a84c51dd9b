"""Single rows with their features, and the sampling of large days."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.errors import SourceError
from monitor.stats.grouped_scores import INVALID, UNLABELLED
from tests.support.feature_logs import (
    FEATURES,
    LAST_DAY,
    MAX_ROWS,
    assert_representative,
    generate_feature_log,
    read_feature_rows,
)
from tests.support.reading import DAY_ONE, build_log, build_model, open_reader
from tests.support.warehouses import Warehouse


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_sample_is_representative_and_independent_of_row_order(warehouse, is_tied):
    log = generate_feature_log(is_tied)
    warehouse.load("log", log)
    warehouse.load("reversed", log.reverse())
    rows = read_feature_rows(warehouse, {"round_scores": 2})
    assert_representative(rows)
    assert_frame_equal(rows, read_feature_rows(warehouse, {"table": "reversed"}))


def test_a_sample_keeps_its_rows_as_labels_arrive(warehouse):
    log = generate_feature_log()
    warehouse.load("log", log)
    warehouse.load("early", log.with_columns(label=pl.lit(None, pl.Int64)))
    early = read_feature_rows(warehouse, {"table": "early"})
    assert set(early["outcome"]) == {UNLABELLED}
    assert_frame_equal(early.drop("outcome"), read_feature_rows(warehouse).drop("outcome"))


def test_features_are_numbers_or_bounded_text(warehouse):
    features = {
        "count": [1, None, 3],
        "flag": [True, False, None],
        "code": ["10", "20", None],
        "price": ["1.5", "2", "NA"],
        "note": ["x" * 900, "", None],
    }
    log = build_log(score=[0.1, 0.2, None], w=[1.0, 2.0, 3.0], **features)
    warehouse.load("log", log, {"note": "VARCHAR(1000)"})
    rows = read_feature_rows(warehouse, features=list(features), columns={"weight": "w"})
    assert rows.sort("weight").drop("day", "score_0").rows() == [
        (1, 1.0, 1.0, "true", "10", 1.5, "x" * 200, 1.0),
        (1, 2.0, None, "false", "20", 2.0, "", 1.0),
        (INVALID, 3.0, 3.0, None, None, None, None, 1.0),
    ]


def test_whole_numbers_in_a_csv_file_are_numbers(tmp_path):
    pl.DataFrame(build_log(age=[30, 41], zip=["01234", "56789"])).write_csv(tmp_path / "log.csv")
    source = {"table": str(tmp_path / "log.csv")}
    rows = read_feature_rows(Warehouse("duckdb://"), source, features=["age", "zip"])
    assert set(rows.select("^feature_.*$").rows()) == {(30.0, "01234"), (41.0, "56789")}


def test_repeats_of_an_id_are_left_out(warehouse):
    log = generate_feature_log().with_row_index("id")
    warehouse.load("log", pl.concat([log, log.with_columns(label=None)]))
    rows = read_feature_rows(warehouse, max_rows=2 * MAX_ROWS, columns={"id": "id"})
    assert_representative(rows)


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_baseline_table_is_sampled(warehouse, is_tied):
    warehouse.load("log", generate_feature_log(is_tied))
    model = build_model(warehouse, features=FEATURES, baseline={"table": "log"})
    with open_reader(model) as reader:
        rows = reader.read_baseline_feature_rows(MAX_ROWS)
        assert rows.schema == reader.read_feature_rows(LAST_DAY, LAST_DAY, MAX_ROWS).schema
    assert rows["day"].null_count() == len(rows) == pytest.approx(MAX_ROWS, abs=2)
    assert (1 / rows["sampling_rate"]).sum() == pytest.approx(3630)


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_days_that_were_read_take_one_query(warehouse, queries):
    warehouse.load("log", generate_feature_log())
    with open_reader(build_model(warehouse, features=FEATURES)) as reader:
        list(reader.read_chunks(DAY_ONE, LAST_DAY))
        queries.clear()
        assert_representative(reader.read_feature_rows(DAY_ONE, LAST_DAY, MAX_ROWS))
    assert len(queries) == 1


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_an_empty_source_has_no_rows_and_a_missing_feature_is_named(warehouse):
    warehouse.load("log", generate_feature_log().clear())
    assert read_feature_rows(warehouse).columns == [
        "day", "outcome", "score_0", "feature_0", "feature_1", "sampling_rate",
    ]  # fmt: skip
    with pytest.raises(SourceError, match=r"no column 'amont' \(features\).*Did you mean 'amount'"):
        read_feature_rows(warehouse, features=["amont"])


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_a_baseline_table_needs_the_features_only_for_their_rows(warehouse):
    warehouse.load("log", generate_feature_log())
    baseline = {"query": "SELECT score, label FROM log"}
    with open_reader(build_model(warehouse, features=FEATURES, baseline=baseline)) as reader:
        assert reader.read_baseline_table()["rows"].sum() == 3630
        with pytest.raises(SourceError, match=r"no column 'amount' \(features\) in baseline.query"):
            reader.read_baseline_feature_rows(MAX_ROWS)

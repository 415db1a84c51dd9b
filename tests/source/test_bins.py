"""Numeric segments by `bins`, which are the same in every database and in the library."""

import math

import polars as pl
import pytest

import rocwatch
from monitor.errors import SourceError
from monitor.stats.bins import list_bin_names
from tests.support.reading import build_log, build_model, count_rows_by, read_groups

SEGMENTS = [{"column": "amount", "bins": [-0.1, 10, 50]}]
AMOUNTS = [-1e300, -0.1, 0.0, 9.999, 10.0, 50.0, 1e300, None]
EXPECTED = {"(1) <-0.1": 1, "(2) -0.1 to <10": 3, "(3) 10 to <50": 1, "(4) 50+": 2, None: 1}


@pytest.mark.parametrize("source", [{}, {"round_scores": 2}])
def test_a_bin_includes_its_lower_edge(warehouse, source):
    warehouse.load("log", build_log(amount=AMOUNTS))
    groups = read_groups(build_model(warehouse, source, segments=SEGMENTS))
    assert count_rows_by(groups, "segment_0") == EXPECTED


@pytest.mark.parametrize("warehouse", ["postgresql", "duckdb"], indirect=True)
@pytest.mark.parametrize("dtype", [pl.Float64, pl.String])
def test_nan_is_null_and_infinities_are_in_the_outer_bins(warehouse, dtype):
    warehouse.load("log", build_log(amount=pl.Series([math.nan, math.inf, -math.inf]).cast(dtype)))
    groups = read_groups(build_model(warehouse, segments=SEGMENTS))
    assert count_rows_by(groups, "segment_0") == {None: 1, "(1) <-0.1": 1, "(4) 50+": 1}


def test_the_library_gives_the_same_bins():
    log = pl.DataFrame(build_log(amount=[*AMOUNTS, math.nan]))
    metrics = rocwatch.compute_metrics(log, segments=SEGMENTS)
    expected = {f"amount={name}": count for name, count in EXPECTED.items() if name}
    assert metrics.select("segment", "n_pos").rows() == [
        ("overall", 9), ("amount=%NULL", 2), *expected.items(),
    ]  # fmt: skip


def test_names_sort_as_their_bins_do():
    names = list_bin_names([1e-5, *range(5, 1000, 80)])
    assert names == sorted(names)
    assert names[:2] == ["(01) <0.00001", "(02) 0.00001 to <5"]


def test_a_column_without_numbers_is_refused(warehouse):
    log = build_log(amount=["12 EUR", None])
    warehouse.load("log", log)
    with pytest.raises(SourceError, match=r"(?i)'amount' \(bins in segments\).* holds '12 EUR'"):
        read_groups(build_model(warehouse, segments=SEGMENTS))
    with pytest.raises(ValueError, match="segments='amount' has no valid number"):
        rocwatch.compute_metrics(pl.DataFrame(log), segments=SEGMENTS)

"""Readers of one value of `columns.version`, and the counts of versions."""

import polars as pl
import pytest

from monitor.config.calendar import DAY
from monitor.errors import SourceError
from monitor.source.checksums import are_checksums_equal, compute_checksums
from tests.support.reading import DAY_ONE, NOON, build_log, build_model, open_reader

COLUMNS = {"version": "v"}
TEXTS = ["v1", "V1", "it's", "a\\", "50% :start", "é\n", "read_csv('x', all_varchar = true)"]


def count_version_rows(reader, model, version):
    with reader.select_version(model.select_version(version)) as version_reader:
        (chunk,) = version_reader.read_chunks(DAY_ONE, DAY_ONE)
        checksums = version_reader.read_checksums(DAY_ONE, DAY_ONE)
        expected = compute_checksums(chunk.groups)
        assert are_checksums_equal(checksums.get(DAY_ONE, {}), expected.get(DAY_ONE, {}))
        return chunk.groups["rows"].sum()


@pytest.mark.parametrize(
    ("values", "sql_type", "expected"),
    [
        ([*TEXTS, "v1", "", None], None, dict.fromkeys(TEXTS, 1) | {"v1": 2, "": 2}),
        ([7, 7, -1, None], None, {"7": 2, "-1": 1, "": 1}),
        ([1.1, 2.0, 2.0, None], None, {"1.1": 1, "2": 2, "": 1}),
        (pl.Series([1.5, 1.1], dtype=pl.Float32), "REAL", None),
        (["1.10", "2.00"], "DECIMAL(4, 2)", {"1.1": 1, "2": 1}),
        ([True, False, False, None], None, {"true": 1, "false": 2, "": 1}),
        ([DAY_ONE, None], None, {"2026-03-01": 1, "": 1}),
    ],
)
def test_each_counted_version_selects_its_rows(warehouse, values, sql_type, expected):
    warehouse.load("log", build_log(v=values), {"v": sql_type} if sql_type else None)
    model = build_model(warehouse, columns=COLUMNS)
    with open_reader(model) as reader:
        counts = dict(reader.count_versions(DAY_ONE, DAY_ONE).select("version", "rows").rows())
        assert counts == (expected or dict.fromkeys(counts, 1))
        assert {version: count_version_rows(reader, model, version) for version in counts} == counts
        assert count_version_rows(reader, model, "unknown") == 0


def test_rows_without_a_time_are_counted_once_for_all_versions(warehouse, queries):
    times = [str(NOON), str(NOON), None, "2026-03-01 99:00", "2026-03-01 99:00"]
    warehouse.load("log", build_log(ts=times, v=["a", "b", "b", "a", "b"]))
    model = build_model(warehouse, columns=COLUMNS)
    with open_reader(model) as reader:
        assert reader.count_versions(DAY_ONE, DAY_ONE)["rows"].to_list() == [1, 1]
        for version in "ab":
            queries.clear()
            assert count_version_rows(reader, model, version) == 1
            assert reader.state.untimed_row_count == 3
        assert len(queries) == 2


def test_the_limit_applies_to_each_day(warehouse):
    times = [NOON + DAY * (index // 20) for index in range(40)] + [NOON + 2 * DAY] * 21
    warehouse.load("log", build_log(ts=times, v=list(range(61))))
    with open_reader(build_model(warehouse, columns=COLUMNS)) as reader:
        assert len(reader.count_versions(DAY_ONE - 400 * DAY, DAY_ONE + DAY)) == 40
        with pytest.raises(SourceError, match=r"(?i)'v' .* more than 20 values on 2026-03-03"):
            reader.count_versions(DAY_ONE, DAY_ONE + 2 * DAY)


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
@pytest.mark.parametrize("role", ["version", "threshold", "label_time"])
def test_a_missing_column_names_its_setting(warehouse, role):
    warehouse.load("log", build_log(score=[0.5]))
    with (
        open_reader(build_model(warehouse, columns={role: "absent"})) as reader,
        pytest.raises(SourceError, match=rf"no column 'absent' \(columns.{role}\)"),
    ):
        reader.validate_source()


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
@pytest.mark.parametrize(("selection", "row_count"), [("score, label", 3), ("*", 2)])
def test_a_baseline_table_is_filtered_only_if_it_has_versions(warehouse, selection, row_count):
    warehouse.load("log", build_log(v=["a", "a", "b"], known_at=[NOON] * 3))
    model = build_model(
        warehouse,
        columns=COLUMNS | {"label_time": "known_at"},
        baseline={"query": f"SELECT {selection} FROM log"},
    )
    with open_reader(model.select_version("a")) as reader:
        assert reader.read_baseline_table()["rows"].sum() == row_count

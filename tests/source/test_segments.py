import threading
import uuid
from dataclasses import replace

import pytest

from monitor.config.calendar import DAY
from monitor.errors import SourceError
from monitor.source.checksums import count_checksum_rows
from monitor.source.reader import SourceReader
from tests.support.reading import (
    DAY_ONE,
    build_daily_log,
    build_log,
    build_model,
    count_rows_by,
    open_reader,
    read_groups,
)

SPECIAL_VALUES = [
    None,
    "",
    "null",
    "None",
    "overall",
    "US",
    "us",
    "us ",
    '15" screen',
    "a,b=c",
    "<b>",
]
SPECIAL_VALUES += [
    "=1+1",
    "two\nlines",
    "日本",
    "o'clock",
    "back\\slash",
    "1.0",
    "1",
    "é",
    "e",
    "🙂",
]


def count_rows_per_segment(warehouse, source=None):
    return count_rows_by(read_groups(build_model(warehouse, source, segments=["s"])), "segment_0")


@pytest.mark.parametrize("source", [{}, {"round_scores": 2}])
def test_text_is_preserved_byte_for_byte(warehouse, source):
    case_insensitive_types = {"sqlite": "TEXT COLLATE NOCASE", "duckdb": "TEXT COLLATE NOCASE"}
    warehouse.load(
        "log",
        build_log(s=SPECIAL_VALUES),
        {"s": case_insensitive_types.get(warehouse.backend, "VARCHAR(20)")},
    )
    assert count_rows_per_segment(warehouse, source) == dict.fromkeys(SPECIAL_VALUES, 1)


@pytest.mark.parametrize(
    "pairs",
    [
        [("a\x1fb", "c"), ("a", "b\x1fc")],
        [("\x1e", "c"), (None, "c")],
        [("a\x1e", None), ("a", "\x1e"), ("", None), (None, "")],
    ],
)
def test_control_characters_neither_split_nor_merge_segments(warehouse, pairs):
    first, second = map(list, zip(*pairs, strict=True))
    warehouse.load("log", build_log(a=first, b=second))
    groups = read_groups(build_model(warehouse, segments=[["a", "b"]]))
    assert sorted(groups.select("segment_0", "segment_1").rows(), key=str) == sorted(pairs, key=str)


@pytest.mark.parametrize(
    ("sql_type", "stored", "texts"),
    [
        ("BIGINT", [None, 1, 2**62 + 1], [None, "1", str(2**62 + 1)]),
        ("DOUBLE PRECISION", [None, 1.0, 2.5, 1e15], [None, "1", "2.5", "1000000000000000"]),
        ("NUMERIC(6, 2)", [0.0, 10.0, 0.5], ["0", "10", "0.5"]),
        ("BOOLEAN", [True, False, None], ["true", "false", None]),
        ("CHAR(5)", ["ab"], ["ab"]),
        ("DATE", ["2026-01-02"], ["2026-01-02"]),
    ],
)
def test_other_types_have_the_same_text_on_every_database(warehouse, sql_type, stored, texts):
    warehouse.load("log", build_log(s=stored), {"s": sql_type})
    assert count_rows_per_segment(warehouse) == dict.fromkeys(texts, 1)


def test_uuids_and_enums_are_text(warehouse):
    enum = "ENUM ('gold', 'free')"
    if warehouse.backend == "postgresql":
        warehouse.execute(f"CREATE TYPE tier AS {enum}")
    tier = {"postgresql": "tier", "sqlite": "TEXT"}.get(warehouse.backend, enum)
    tenant = "123e4567-e89b-42d3-a456-426614174000"
    warehouse.load("log", build_log(a=["gold"], b=[tenant]), {"a": tier, "b": "UUID"})
    groups = read_groups(build_model(warehouse, segments=[["a", "b"]]))
    assert groups.select("segment_0", "segment_1").rows() == [("gold", tenant)]


def test_an_id_given_as_a_segment_is_rejected_by_name(warehouse):
    users = [uuid.UUID(int=number).hex for number in range(300)]
    warehouse.load("log", build_log(user_id=users, country=["DE"] * 300))
    segments = ["country", "user_id"]
    with pytest.raises(SourceError, match=r"301 segments \(max_segments\).*'user_id'"):
        read_groups(build_model(warehouse, segments=segments, max_segments=301))
    assert len(read_groups(build_model(warehouse, segments=segments, max_segments=302))) == 300


@pytest.mark.parametrize("warehouse", ["duckdb", "sqlite"], indirect=True)
def test_checksums_do_not_apply_max_segments_to_the_union_of_their_days(warehouse):
    warehouse.load("log", build_daily_log(2, 2) | {"campaign": ["a", "b", "c", "d"]})
    model = build_model(warehouse, segments=["campaign"], max_segments=3)
    with open_reader(model) as reader:
        list(reader.read_chunks(DAY_ONE, DAY_ONE))
    state = replace(reader.state, has_sparse_groups=True)
    with SourceReader(model, threading.Event(), state) as reader:
        checksums = reader.read_checksums(DAY_ONE, DAY_ONE + DAY)
    assert list(map(count_checksum_rows, checksums.values())) == [2, 2]


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_bytes_that_are_not_utf8_become_escapes(warehouse):
    warehouse.load("log", build_log(s=["latin", "Köln", None]))
    warehouse.execute("UPDATE log SET s = CAST(x'4bf66c6e' AS TEXT) WHERE s = 'latin'")
    assert count_rows_per_segment(warehouse) == {"K\\xf6ln": 1, "Köln": 1, None: 1}

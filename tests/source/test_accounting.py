"""Each row is counted once, under one outcome, alike by the source reader and the library."""

import json
import math
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import rocwatch
from monitor.api.options import parse_options
from monitor.api.times import convert_to_days
from monitor.detection.calculator import MetricCalculator
from monitor.errors import SourceError
from monitor.source.checksums import are_checksums_equal, compute_checksums
from monitor.stats.grouped_scores import DUPLICATE, INVALID, MAX_SCORE, UNLABELLED, GroupedScores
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
from tests.support.shared import get_shared_file

MARCH_2, MARCH_12 = date(2026, 3, 2), date(2026, 3, 12)
with_and_without_rounding = pytest.mark.parametrize("source", [{}, {"round_scores": 2}])


def assert_checksums_agree(model, groups):
    stored = json.loads(json.dumps(compute_checksums(groups)[DAY_ONE], allow_nan=False))
    with open_reader(model) as reader:
        assert are_checksums_equal(stored, reader.read_checksums(DAY_ONE, DAY_ONE)[DAY_ONE])


@with_and_without_rounding
def test_a_repeated_id_counts_once_and_prefers_a_labelled_row(warehouse, source):
    rows = [
        *[("a", 0.9, 1)] * 3,
        *[("b", 0.1, None), ("b", 0.2, 0), ("b", None, 1)],
        *[("c", 0.4, 0), ("c", 0.3, 0)],
        *[(None, 0.5, 1), ("", 0.6, 0)] * 2,
    ]
    log = pl.DataFrame(rows, ["id", "score", "label"], orient="row").with_columns(ts=NOON)
    warehouse.load("log", log.sample(fraction=1, shuffle=True, seed=1))
    warehouse.append("log", log.head(1).with_columns(ts=NOON + timedelta(1)))
    model = build_model(warehouse, source, columns={"id": "id"})
    groups = read_groups(model, DAY_ONE, MARCH_2)
    first_day = groups.filter(day=DAY_ONE)
    assert count_rows_by(first_day, "outcome") == {1: 3, 0: 4, DUPLICATE: 5}
    assert set(explode_groups(first_day)["score_0"]) == {0.9, 0.2, 0.3, 0.5, 0.6}
    assert count_rows_by(groups.filter(day=MARCH_2), "outcome") == {1: 1}
    assert_checksums_agree(model, groups)
    metrics = rocwatch.compute_metrics(log, id="id")
    assert metrics.select("n_pos", "n_neg", "n_invalid", "n_duplicates").row(0) == (3, 4, 0, 5)


def test_null_markers_and_pending_values_are_unlabelled(warehouse):
    log = build_log(label=["1", "0", "NA", "\\N", "NULL", " Pending", "maybe"])
    warehouse.load("log", log)
    model = build_model(warehouse, labels={"pending_values": ["pending"]})
    assert count_rows_by(read_groups(model), "outcome") == {1: 1, 0: 1, UNLABELLED: 4, INVALID: 1}
    with pytest.warns(UserWarning, match=r"\['maybe'\]"):
        metrics = rocwatch.compute_metrics(pl.DataFrame(log), pending_values=["pending"])
    assert metrics.select("n_unlabelled", "n_invalid").row(0) == (4, 1)


def test_a_null_marker_or_a_padded_number_may_name_a_class(warehouse):
    warehouse.load("log", build_log(label=["2", "02", "02", "NA", "NULL"], b=[1] * 5, c=[1] * 5))
    model = build_model(warehouse, columns={"classes": {"2": "score", "02": "b", "NA": "c"}})
    assert count_rows_by(read_groups(model), "outcome") == {0: 1, 1: 2, 2: 1, UNLABELLED: 1}


@with_and_without_rounding
@pytest.mark.parametrize("as_text", [False, True])
def test_infinite_scores_rank_at_the_ends(warehouse, source, as_text):
    if warehouse.backend == "mariadb" and not as_text:
        pytest.skip("A DOUBLE of MariaDB cannot be infinite.")
    scores = [math.inf, math.inf, 0.5, -math.inf, math.nan]
    warehouse.load("log", build_log(score=list(map(str, scores)) if as_text else scores))
    model = build_model(warehouse, source)
    groups = read_groups(model)
    assert count_rows_by(groups, "outcome") == {1: 4, INVALID: 1}
    assert set(explode_groups(groups)["score_0"]) == {-MAX_SCORE, 0.5, MAX_SCORE}
    assert_checksums_agree(model, groups)


def test_the_library_ranks_infinite_scores_of_every_model():
    scores = [math.inf, 2.0, -math.inf, math.inf, 1.0, -math.inf]
    log = pl.DataFrame({"score": scores, "other": scores, "label": [1, 1, 1, 0, 0, 0]})
    tests = rocwatch.compare_models(log, ["other"], blend_at_fpr=0.5)
    assert tests["challenger_auc"].to_list() == pytest.approx([5 / 9] * 2)
    thresholds = rocwatch.compute_roc_curve(log)["threshold"].to_list()
    assert thresholds == [None, math.inf, 2.0, 1.0, -math.inf]


@pytest.mark.parametrize(
    "pattern",
    ["%m/%d/%Y", "%-d.%-m.%y %-H:%M", "%B %-d, %Y %I:%M %p", "%d-%b-%Y %T.%f%z", "%Y%m%d%H"],
)
def test_a_time_pattern_gives_each_row_its_day(warehouse, pattern):
    times = [datetime.fromisoformat(f"2026-03-{day} +00:00") for day in ("02 00:05", "12 23:30")]
    texts = [*(time.strftime(pattern) for time in times), None, "unknown"]
    warehouse.load("log", build_log(ts=texts))
    model = build_model(warehouse, {"time_format": pattern}, timezone="Europe/Berlin")
    expected = [MARCH_2, MARCH_12 + timedelta(pattern != "%m/%d/%Y")]
    groups = read_groups(model, DAY_ONE, date(2026, 12, 31))
    assert count_rows_by(groups, "day") == dict.fromkeys(expected, 1)
    with open_reader(model) as reader:
        assert (reader.find_earliest_day(), reader.count_untimed_rows()) == (MARCH_2, 2)
    options = parse_options({"time_format": pattern, "timezone": "Europe/Berlin"})
    assert convert_to_days(pl.Series(texts), options).to_list() == [*expected, None, None]


def test_a_pattern_with_day_and_month_swapped_is_rejected_with_a_value(warehouse):
    texts = ["03/02/2026"] * 300 + ["03/25/2026"]
    warehouse.load("log", build_log(ts=texts))
    with pytest.raises(SourceError, match="'ts' holds '03/25/2026'"):
        read_groups(build_model(warehouse, {"time_format": "%d/%m/%Y"}))
    with pytest.raises(ValueError, match="03/25/2026"):
        convert_to_days(pl.Series(texts), parse_options({"time_format": "%d/%m/%Y"}))


@pytest.mark.parametrize("pattern", ["%m/%d", "%Y-%j", "%F %I:%M", "%z %F", "epoch"])
def test_an_unusable_pattern_is_rejected(pattern):
    with pytest.raises(ValueError, match="Invalid time_format"):
        parse_options({"time_format": pattern})


@pytest.mark.parametrize(
    ("valid_time", "untimed"),
    [
        (NOON, [None, None]),
        (1772366400, [None]),
        ("1772366400", [None, "", "NA"]),
        (str(NOON), [None, "", "n/a", "2026-03-01 1", "2026-03-01 1"]),
        (str(NOON), ["2026-13-45", "0000-00-00", "2026-03-01 25:00:00"]),
    ],
)
def test_rows_without_a_time_are_counted(warehouse, valid_time, untimed):
    warehouse.load("log", build_log(ts=[valid_time] * 3 + untimed))
    model = build_model(warehouse)
    with open_reader(model) as reader:
        (chunk,) = reader.read_chunks(DAY_ONE, DAY_ONE)
        assert count_rows_by(chunk.groups, "day") == {DAY_ONE: 3}
        assert reader.state.untimed_row_count == reader.count_untimed_rows() == len(untimed)
    with open_reader(model) as reader:
        assert reader.read_checksums(DAY_ONE, MARCH_2)[DAY_ONE]["1"][0] == 3
        assert reader.state.untimed_row_count == len(untimed)


@pytest.mark.parametrize("warehouse", ["mariadb"], indirect=True)
@pytest.mark.parametrize("time_type", ["DATE", "DATETIME"])
def test_an_impossible_mariadb_date_is_a_row_without_a_time(warehouse, time_type):
    log = build_log(ts=["2026-10-31", "2026-11-00", "0000-00-00"])
    warehouse.load("log", log, {"ts": time_type})
    day = date(2026, 10, 31)
    with open_reader(build_model(warehouse)) as reader:
        assert reader.find_latest_day(date(2027, 1, 1)) == reader.find_earliest_day() == day
        (chunk,) = reader.read_chunks(day, day)
        assert count_rows_by(chunk.groups, "day") == {day: 1}
        assert reader.state.untimed_row_count == reader.count_untimed_rows() == 2


def test_the_counts_of_a_damaged_log_add_up_to_its_rows(warehouse):
    random, size = np.random.default_rng(15), 600

    def draw_values(*values):
        return [values[index] for index in random.integers(len(values), size=size)]

    log = {
        "ts": draw_values(str(NOON), "2026-03-02T01:00Z", "2026-03-02", None, "", "2026-03-02 0"),
        "id": draw_values(*map(str, range(200)), *[None] * 20),
        "score": draw_values("0.1", "0.9", "inf", "-inf", "nan", "high", None),
        "label": draw_values("0", "1", "true", "NA", "pending", None),
    }
    warehouse.load("log", log)
    with open_reader(build_model(warehouse, columns={"id": "id"})) as reader:
        groups = pl.concat(chunk.groups for chunk in reader.read_chunks(DAY_ONE, MARCH_12))
        counts = count_rows_by(groups, "outcome")
        assert counts.keys() == {0, 1, UNLABELLED, INVALID, DUPLICATE}
        assert sum(counts.values()) + reader.state.untimed_row_count == size


@pytest.mark.parametrize("warehouse", ["sqlite", "postgresql", "duckdb"], indirect=True)
def test_a_huge_segment_value_is_rejected_by_column(warehouse):
    log = build_log(note=["x" * 4096, "y" * 10_000_000], ts=[NOON, NOON + timedelta(1)])
    warehouse.load("log", log, {"note": "TEXT"})
    model = build_model(warehouse, segments=["note"])
    assert count_rows_by(read_groups(model), "segment_0") == {"x" * 4096: 1}
    message = "'note' has a value of more than 4,096 bytes"
    with pytest.raises(SourceError, match=message):
        read_groups(model, MARCH_2)
    with pytest.raises(ValueError, match=message):
        rocwatch.compute_metrics(pl.DataFrame(log), segments=["note"])


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
@pytest.mark.parametrize("offset", ["+12 hours", "-12 hours"])
def test_bounds_lose_no_row_in_an_unknown_session_zone(warehouse, offset):
    midnight = int(datetime.fromisoformat("2026-03-01 00:00Z").timestamp())
    warehouse.load("log", build_log(ts=[midnight + 3600 * hour for hour in range(-24, 48)]))
    local_time = f"datetime(ts, 'unixepoch', '{offset}')"
    query = f"SELECT * FROM log WHERE {local_time} >= :start AND {local_time} < :end"
    with open_reader(build_model(warehouse, {"query": query})) as reader:
        reader.session.sql.has_known_session_zone = False
        (chunk,) = reader.read_chunks(DAY_ONE, DAY_ONE)
    assert count_rows_by(chunk.groups, "day") == {DAY_ONE: 24}


@pytest.mark.parametrize(
    ("name", "source", "columns", "counts"),
    [
        ("infinite_scores", {}, {}, (0, 0)),
        ("null_markers", {}, {}, (3, 0)),
        ("month_first_dates", {"time_format": "%m/%d/%Y"}, {}, (0, 0)),
        ("repeated_rows", {}, {"id": "prediction_id"}, (0, 8)),
    ],
)
def test_each_shared_input_gives_the_same_auc_on_every_day(name, source, columns, counts):
    path = get_shared_file(f"inputs/{name}.csv")
    files = SimpleNamespace(url="duckdb:///:memory:")
    model = build_model(files, {"table": str(path)} | source, columns=columns)
    groups = GroupedScores.from_frame(read_groups(model, DAY_ONE, MARCH_12))
    metrics = MetricCalculator(model).compute_metrics(groups)
    assert metrics.select("n_unlabelled", "n_duplicates").rows() == [counts] * 12
    assert metrics["auc"].to_list() == pytest.approx([0.8125] * 12)

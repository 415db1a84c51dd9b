"""The `explain` command, and its SQL predicates on each database."""

import csv
import io
import threading

import polars as pl
import pytest

from monitor.source.predicates import render_predicate
from monitor.source.reader import SourceReader
from monitor.stats.slices.bins import Condition
from tests.support.reading import DAY_ONE, NOON, build_model
from tests.support.slice_logs import FEATURES, LARGE_ON_IOS, assign_scores, generate_log

TEXTS = ["O'Hare", "o'hare", "NULL", "", None, "a\\", "50% :off", 'say "hi"', "Zürich", "a\nb", "?"]
AIRPORT = "the airport's name"


def load_log(project, *frames, **settings):
    project.source.load("rows", pl.concat(frames))
    source = {"url": project.source.url, "table": "rows"}
    project.update_settings(source=source, **{"features": FEATURES} | settings)


def generate_days(project, days, broken=None):
    return generate_log(days, broken, day_zero=project.day_zero)


def test_predicates_select_exactly_the_rows_of_their_conditions(warehouse):
    size = len(TEXTS)
    missing = float("nan") if warehouse.backend in ("duckdb", "postgresql") else None
    rows = pl.DataFrame(
        {
            "n": range(size),
            "ts": NOON,
            "score": pl.Series(range(size), dtype=pl.Float64),
            "label": [index % 2 for index in range(size)],
            AIRPORT: TEXTS,
            "rate": pl.Series(
                [None, missing, *(i / 10 for i in range(size - 2))], dtype=pl.Float32
            ),
            "code": [None, *range(-1, size - 2)],
            "flag": [None, *(index % 2 == 0 for index in range(size - 1))],
        }
    )
    warehouse.load("log", rows)
    if warehouse.backend == "sqlite":
        warehouse.execute("UPDATE log SET rate = '' WHERE n = 1")
    model = build_model(warehouse, features=[AIRPORT, "rate"], segments=["code", "flag"])
    with SourceReader(model, threading.Event()) as reader:
        scope = reader.build_scope(DAY_ONE, DAY_ONE)
        read = reader.read_feature_rows(DAY_ONE, DAY_ONE, 100).select(
            pl.col("feature_0").alias(AIRPORT),
            rate="feature_1",
            code="segment_0",
            flag="segment_1",
            n="score_0",
        )
        cases = [
            *([Condition(AIRPORT, (text,))] for text in TEXTS),
            [Condition(AIRPORT, ("O'Hare", None, "NULL")), Condition("code", ("-1", "1", None))],
            *([Condition("rate", min=bound)] for bound in (0.5, 0.7)),
            [Condition("rate", min=0.1, max=0.7)],
            [Condition("rate", (None,))],
            *([Condition("flag", (value,))] for value in read["flag"].unique()),
        ]
        predicates = [render_predicate(reader.session, model, scope, c, ["rate"]) for c in cases]
    for conditions, sql in zip(cases, predicates, strict=True):
        expected = read.filter(*(item.match_values(read[item.column]) for item in conditions))
        selected = warehouse.execute(f"SELECT n FROM log WHERE {sql}")
        assert len(expected) > 0
        assert sorted(n for (n,) in selected) == sorted(expected["n"]), sql


def test_explains_the_last_week_without_a_store(project):
    rows = generate_days(project, range(-14, 10)).with_columns(
        pl.col("device").replace("ios", "O'Hare")
    )
    is_member = (pl.col("device") == "O'Hare") & (pl.col("amount") >= 500)
    load_log(project, assign_scores(rows, is_member & (pl.col("ts") > str(project.get_day(2)))))

    (top,) = project.run_cli("explain", "--format", "json").json

    assert top["type"] == "slice"
    assert {"column": "device", "values": ["O'Hare"]} in top["conditions"]
    assert {"column": "amount", "min": 500, "max": None} in top["conditions"]
    days = [project.get_day_index(top[name]) for name in ("onset", "start", "end")]
    assert days == [2, 3, 9]
    ((count,),) = project.source.execute(f"SELECT count(*) FROM rows WHERE {top['sql']}")
    assert count == len(rows.filter(is_member))
    assert set(top["sql"].split(" AND ")) == {"`amount` >= 500", "`device` = 'O''Hare'"}
    assert f"WHERE {top['sql']}" in project.run_cli("explain").out
    (row,) = csv.DictReader(io.StringIO(project.run_cli("explain", "--format", "csv").out))
    assert row["sql"] == top["sql"]
    assert not (project.directory / "store.db").exists()


def test_searches_inside_a_segment_and_lists_moved_features(project):
    is_brazil = pl.col("country") == "BR"
    window = generate_days(project, range(7), is_brazil & LARGE_ON_IOS)
    window = window.with_columns(age=pl.when(pl.col("age") % 2 == 0).then("age"))
    load_log(project, generate_days(project, range(-14, 0)), window)

    top, feature = project.run_cli("explain", "--segment", "country=BR", "--format", "json").json

    assert (top["segment"], len(top["conditions"])) == ({"country": "BR"}, 2)
    assert "`country` = 'BR'" in top["sql"]
    assert (feature["type"], feature["description"]) == ("feature", "age=NULL")
    assert feature["row_share"] == pytest.approx(0.5, abs=0.05)
    result = project.run_cli("explain", "--segment", "country=DE")
    assert "No significant AUC drop in country=DE" in result.out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--segment", "device=ios"], 2, "'device' is not a segment column"),
        (["--segment", "country=XX"], 1, "no labelled rows for country=XX"),
        (["--model-version", "v2"], 2, "--model-version needs columns.version"),
        (["--class", "a"], 2, "--class must name one of the model's classes"),
        (["--from", "2001-01-01", "--to", "2001-01-02"], 1, "no labelled rows for overall"),
    ],
)
def test_rejects_bad_arguments(project, arguments, status, message):
    load_log(project, generate_log(range(-14, 2), row_count=20, day_zero=project.day_zero))
    result = project.run_cli("explain", *arguments)
    assert result.status == status
    assert message in result.err

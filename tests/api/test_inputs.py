"""The table, column and time types that the library accepts, and its errors."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rocwatch
from monitor.api.options import FeatureOptions, LibraryOptions, parse_options
from monitor.api.tables import read_columns
from monitor.api.times import convert_to_days
from monitor.config.options import AlertOptions, Columns

COLUMNS = {"score": [0.1, 0.4, 0.35, 0.8, 0.5], "label": [0, 0, 1, 1, None]}
DATA = pl.DataFrame(COLUMNS | {"ts": [date(2026, 1, 1)] * 4 + [date(2026, 1, 2)]})
BASELINE = ("2026-01-01", "2026-01-01")


def compute_summary(data, **options):
    metrics = rocwatch.compute_metrics(data, **options)
    return metrics.select("auc", "n_pos", "n_neg", "n_unlabelled", "n_invalid").row(0)


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        DATA.lazy(),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        pa.table(COLUMNS).to_reader(),
        pd.DataFrame(COLUMNS | {0: [[]] * 5}),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS).set_index("label"),
        pd.DataFrame(COLUMNS | {"label": [False, "0", 1.0, " TRUE", pd.NA]}),
        DATA.with_columns(pl.col("label").cast(pl.Boolean), pl.col("score").cast(pl.Float32)),
        DATA.with_columns(pl.col("label").cast(pl.Float64).fill_null(np.nan)),
        DATA.cast(pl.String),
        DATA.cast(pl.String).cast(pl.Categorical),
        DATA.cast({"score": pl.Decimal(5, 2), "label": pl.Decimal(5, 2)}),
    ],
)
def test_table_and_column_types_give_the_same_result(data):
    assert compute_summary(data) == (0.75, 2, 2, 1, 0)


@pytest.mark.parametrize(
    ("labels", "positive", "negative"),
    [(["no", "No ", "YES", "yes", ""], "yes", "no"), ([1, 1, 0, 0, None], False, np.int64(1))],
)
def test_label_values_can_be_named(labels, positive, negative):
    data = DATA.with_columns(label=pl.Series(labels))
    summary = compute_summary(data, positive_label=positive, negative_label=negative)
    assert summary == (0.75, 2, 2, 1, 0)


def test_an_unknown_label_is_invalid_and_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match="label='label' holds \\['-1'\\]") as warnings:
        assert compute_summary(DATA.fill_null(-1)) == (0.75, 2, 2, 0, 1)
    assert warnings[0].filename == __file__


@pytest.mark.parametrize("score", [None, "nan", "n/a"])
def test_a_score_that_is_not_a_number_is_invalid(score):
    data = pl.DataFrame({"score": ["0.1", " 0.9", score], "label": [0, 1, 1]})
    assert compute_summary(data) == (1, 1, 1, 0, 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, 2, None, 2, 1]), ["%NULL", "1", "2"]),
        (pd.Series([1, 2, None, 2, 1], dtype="Int64"), ["%NULL", "1", "2"]),
        (pd.Series([True, False, None, True, True]), ["%NULL", "false", "true"]),
        (pd.Series([Decimal("1.50")] * 5), ["1.5"]),
        (pd.Series([None] * 5), ["%NULL"]),
        (
            pd.Series([None, "", "null", "overall", "a,b=c"], dtype="category"),
            ["", "%NULL", "a%2Cb%3Dc", "null", "overall"],
        ),
    ],
)
def test_segments_are_spelled_as_in_the_gauges(values, expected):
    metrics = rocwatch.compute_metrics(pd.DataFrame(COLUMNS | {"x": values}), segments=["x"])
    assert metrics["segment"].to_list() == ["overall", *(f"x={value}" for value in expected)]
    assert metrics["dimension"].to_list() == ["overall", *["x"] * len(expected)]


# The last second of 28 March 2026 in Berlin, and the first of the next day, which has 23 hours.
INSTANTS = [datetime(2026, 3, 28, 22, 59, 59, tzinfo=UTC), datetime(2026, 3, 28, 23, tzinfo=UTC)]
DAYS = [date(2026, 3, 28), date(2026, 3, 29)]


@pytest.mark.parametrize("make_table", [pl.DataFrame, pd.DataFrame, pa.table])
@pytest.mark.parametrize(
    "times",
    [
        INSTANTS,
        [instant.astimezone(ZoneInfo("Asia/Tokyo")) for instant in INSTANTS],
        [instant.replace(tzinfo=None) for instant in INSTANTS],
        DAYS,
        [20260328, 20260329],
        ["2026-03-28", "2026-03-28T23:00"],
        ["2026-03-28 22:59:59.999Z", "2026-03-28 23:00:00 UTC"],
        ["2026-03-29T04:29:59+05:30", "2026-03-28 19:30:00-0330"],
        ["2026-03-28T23:59+01", " 2026-03-29 "],
        [instant.timestamp() + 0.5 for instant in INSTANTS],
        [str(int(instant.timestamp())) for instant in INSTANTS],
        *([int(instant.timestamp()) * 10**power for instant in INSTANTS] for power in (3, 6, 9)),
    ],
    ids=str,
)
def test_each_time_format_gives_the_day_in_the_models_zone(make_table, times):
    column = read_columns(make_table({"ts": [*times, None]}), "data", {"ts": "time"})["ts"]
    days = convert_to_days(column, parse_options({"timezone": "Europe/Berlin"}))
    assert days.to_list() == [*DAYS, None]


@pytest.mark.parametrize("make_table", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_zone_may_be_a_fixed_offset(make_table):
    zone = timezone(timedelta(hours=5, minutes=30))
    table = make_table({"ts": [instant.astimezone(zone) for instant in INSTANTS]})
    assert read_columns(table, "data", {"ts": "time"})["ts"].to_list() == INSTANTS


def test_naive_times_that_daylight_saving_skips_or_repeats_are_not_lost():
    times = [datetime(2026, 3, 29, 0, 30), datetime(2026, 3, 29, 2, 30), datetime(2026, 10, 25, 2)]
    days = convert_to_days(pl.Series(times), parse_options({"naive_timezone": "Europe/Berlin"}))
    assert days.to_list() == [*DAYS, date(2026, 10, 25)]


@pytest.mark.parametrize(
    "times",
    [
        ["01/02/2018"],
        ["2026-02-30"],
        ["2026-01-01", "2026-01-01 10:00 PST"],
        ["1767225600", "2026-01-01"],
        [1767225600, 1767225600000],
        [7],
    ],
)
def test_a_time_in_another_format_is_an_error(times):
    with pytest.raises(ValueError, match=f"time='ts' holds '{times[-1]}'"):
        convert_to_days(pl.Series(times), parse_options({}))


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (COLUMNS, {}, TypeError, "data must be a polars, pandas or Arrow table, not dict"),
        (DATA["score"], {}, TypeError, "data must be .* not Series"),
        (pa.chunked_array([[1]]), {}, TypeError, "data, a ChunkedArray, cannot be read"),
        (DATA.with_columns(label=pl.lit(b"1")), {}, TypeError, "label='label' .* Binary"),
        (DATA.clear(), {}, ValueError, "data has no rows"),
        (DATA, {"score": "scoer"}, ValueError, "score='scoer' is not .* Did you mean 'score'"),
        (DATA.lazy(), {"segments": ["x"]}, ValueError, "segments='x' .* 'label', 'ts'"),
        (DATA, {"segmnets": ["x"]}, TypeError, r"segmnets=\['x'\]. Did you mean 'segments'"),
        (DATA, {"version": "v"}, TypeError, "version='v'. Filter the table to one version"),
        (DATA, {"score": [0.1]}, TypeError, r"score=\[0.1\]"),
        (DATA, {"score": "ts"}, TypeError, "score='ts' must hold numbers"),
        (DATA, {"alpha": 2}, ValueError, "alpha=2: .* less than 1"),
        (DATA, {"timezone": "Mars"}, ValueError, "timezone='Mars'"),
        (DATA, {"labels": {"delay": 3}}, ValueError, "labels=.*: delay: must be a duration"),
        (DATA, {"positive_label": 0}, ValueError, "positive_label=0: .* must differ"),
        (DATA, {"score": "label"}, ValueError, "score='label'"),
        (DATA, {"positive_label": "yes"}, ValueError, r"holds \['1'\].* positive_label='yes'"),
        (
            DATA,
            {"segments": "score", "max_segments": 3},
            ValueError,
            "3 segments .max_segments.*'score'",
        ),
        (DATA.with_columns(score=pl.lit("high")), {}, ValueError, "score='score' .* 'high'"),
        (DATA.with_columns(w=-1), {"weight": "w"}, ValueError, "weight='w' .* -1"),
        (DATA.with_columns(score=[1, 2]), {}, TypeError, "score='score' has the unsupported"),
        (pd.DataFrame({"score": [[1]], "label": [1]}), {}, TypeError, "score='score' has an un"),
        (pd.DataFrame(COLUMNS)[["score", "score", "label"]], {}, ValueError, "of 2 columns"),
    ],
)
def test_bad_input_names_the_parameter_and_the_value(data, options, error, message):
    with pytest.raises(error, match=message):
        rocwatch.compute_metrics(data, **options)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        ("compare_to_baseline", {"baseline": DATA.clear()}, ValueError, "baseline has no rows"),
        ("compare_to_baseline", {"baseline": DATA[:3]}, ValueError, "baseline needs .* 1 are"),
        ("compare_to_baseline", {"baseline": DATA.drop("label")}, ValueError, "of baseline"),
        ("compare_to_baseline", {"baseline": BASELINE}, TypeError, "baseline must be .* tuple"),
        ("compare_models", {"challengers": []}, ValueError, r"challengers=\[\]"),
        ("compare_models", {"challengers": ["b"]}, ValueError, "challengers='b' is not a column"),
        ("compute_roc_curve", {"label": "y"}, ValueError, "label='y' does not have"),
        ("detect_alerts", {"baseline": ("2025-01-01",) * 2}, ValueError, "no rows: .* 2026-01-01"),
        ("detect_alerts", {"baseline": ("2026-01-02", "2026-01-01")}, ValueError, "end is before"),
        ("detect_alerts", {"baseline": ("2026-01-01", "Friday")}, ValueError, "'Friday'"),
        ("detect_alerts", {"baseline": ["2026-01-01"]}, ValueError, r"must be \(start, end\)"),
        ("detect_alerts", {"baseline": ("2026-01-01", "2026-01-02")}, ValueError, "No day follows"),
        ("detect_alerts", {"baseline": BASELINE, "time": "t"}, ValueError, "time='t' is not"),
        ("detect_alerts", {"baseline": BASELINE, "now": "today"}, TypeError, "now='today'"),
    ],
)
def test_bad_arguments_of_each_function_are_named(function, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(rocwatch, function)(DATA.with_columns(y=1), **arguments)


@pytest.mark.parametrize("times", [["2026-01-01", "2026-02-30"], ["1767225600", "yesterday"]])
def test_a_damaged_time_is_a_row_without_a_time(times):
    assert convert_to_days(pl.Series(times), parse_options({})).is_null().to_list() == [False, True]


def test_every_setting_is_a_keyword_argument():
    settings = {*LibraryOptions.model_fields, *Columns.model_fields, *AlertOptions.model_fields}
    daemon_only = {"version", "label_time"}
    flattened = {"pending_values", "threshold_column"}
    expected = (settings - {"columns", "alerts"} - daemon_only) | flattened
    assert FeatureOptions.__optional_keys__ == expected
    assert rocwatch.Options.__optional_keys__ == expected - {"features"}


def test_durations_and_zones_may_be_python_objects():
    options = parse_options({"labels": {"delay": timedelta(days=20)}, "timezone": UTC})
    assert (options.labels.delay, options.timezone.key) == (timedelta(days=20), "UTC")


def test_pandas_works_without_pyarrow_and_no_service_module_is_imported():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd, rocwatch

data = pd.DataFrame({
    "ts": pd.date_range("2026-01-01", periods=12, freq="4h", tz="Asia/Tokyo"),
    "score": pd.array(range(12), "Int64"), "b": 0.5,
    "label": ["0", "1"] * 6, "x": pd.Categorical(["a"] * 12),
})
rocwatch.compute_metrics(data, segments=["x"])
rocwatch.compute_roc_curve(data)
rocwatch.compare_to_baseline(data, data)
rocwatch.compare_models(data, ["b"])
rocwatch.detect_alerts(data, ("2025-12-31", "2026-01-01"))
print(*sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    packages = ("store", "source", "web", "daemon", "pipeline", "notify", "exporter", "cli")
    forbidden = {"sqlalchemy", "flask", "apscheduler", "alembic"}
    forbidden |= {f"monitor.{package}" for package in packages}
    assert forbidden.isdisjoint(process.stdout.split())

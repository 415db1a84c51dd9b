"""The database's label histograms equal those computed from the rows."""

import threading
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.config.calendar import DAY, list_days
from monitor.config.model import Model
from monitor.errors import SourceError
from monitor.segments import compute_series_id
from monitor.source.label_arrivals import (
    LabelDays,
    count_label_arrivals,
    detect_label_time_format,
)
from monitor.source.label_histograms import read_label_groups
from monitor.source.reader import SourceReader
from monitor.stats.balanced_bins import assign_score_bins
from tests.support.late_labels import LateLabelLog, hide_future_labels
from tests.support.warehouses import Warehouse

FIRST, LAST = date(2025, 3, 28), date(2025, 4, 1)
EDGES = np.linspace(0.011, 0.989, 63)
LABEL_TIME = pl.col("label_time")


def generate_rows():
    log = LateLabelLog(rows=60, positive_share=0.3, median_delay=2, countries=("DE", "FR"))
    random = np.random.default_rng(0)
    rows = pl.concat(log.generate_day(day, random) for day in list_days(FIRST - DAY, LAST + DAY))
    return hide_future_labels(rows, datetime(2025, 4, 4), starts_as_zero=False)


def build_model(warehouse, columns=None, source=None, **settings):
    return Model.model_validate(
        {
            "name": "fraud",
            "source": {"url": warehouse.url, "table": "log", **(source or {})},
            "baseline": {"start": FIRST, "end": LAST},
            "columns": {"label_time": "label_time", **(columns or {})},
            **settings,
        }
    )


def read_groups(model):
    with SourceReader(model, threading.Event()) as reader:
        scope = reader.build_scope(FIRST, LAST)
        label_days = LabelDays(detect_label_time_format(reader, model, scope), LAST, LAST + DAY)
        edges = [EDGES] * (len(model.columns.classes) or 1)
        return read_label_groups(reader.session, model, scope, model.dimensions, edges, label_days)


def assert_series_equal(groups, rows, segment, higher_is_positive=True, class_name=None):
    rows = rows.filter(pl.col("ts").dt.date().is_between(FIRST, LAST), **segment)
    weight = pl.col("weight") if "weight" in rows else pl.repeat(1.0, pl.len())
    expected = rows.with_columns(weight=weight).group_by(
        day=pl.col("ts").dt.date(),
        bin=pl.Series(assign_score_bins(rows["score"].to_numpy(), EDGES, higher_is_positive)),
        is_positive=pl.col("label") == int(class_name or 1),
        label_day=LABEL_TIME.dt.date().clip(LAST, LAST + DAY),
    )
    expected = expected.agg(
        rows=pl.len(), weight=pl.sum("weight"), squared_weight=(pl.col("weight") ** 2).sum()
    )
    actual = groups.filter(series_id=compute_series_id("fraud", segment, class_name))
    assert len(expected) > 50
    assert_frame_equal(
        actual.select(expected.columns), expected, check_row_order=False, check_dtypes=False
    )


def test_groups_have_weights_and_no_invalid_or_repeated_rows(warehouse, queries):
    rows = generate_rows().with_row_index("id")
    rows = rows.with_columns(id=pl.when(pl.col("id") % 9 > 0).then("id"), weight=pl.col("id") % 3)
    with_id = rows.drop_nulls("id")
    extra_rows = [
        with_id.with_columns(label=None, label_time=None).filter(pl.col("id") % 2 == 0),
        with_id.with_columns(LABEL_TIME + 3 * DAY),
        rows.with_columns(id=None, score=None),
        rows.with_columns(id=None, weight=-1),
        rows.with_columns(id=None, label=7),
    ]
    warehouse.load("log", pl.concat([*extra_rows, rows], how="vertical_relaxed"))
    columns = {"id": "id", "weight": "weight"}
    groups = read_groups(
        build_model(warehouse, columns, segments=["country"], higher_is_positive=False)
    )
    for segment in ({}, {"country": "FR"}):
        assert_series_equal(groups, rows, segment, higher_is_positive=False)
    assert sum("GROUP BY" in sql for sql in queries) == 1


def test_each_class_is_binned_by_its_own_score(warehouse):
    rows = generate_rows()
    warehouse.load("log", rows.with_columns(other=1 - pl.col("score")))
    groups = read_groups(build_model(warehouse, {"classes": {"0": "other", "1": "score"}}))
    assert_series_equal(groups, rows, {}, class_name="1")
    assert_series_equal(groups, rows.with_columns(score=1 - pl.col("score")), {}, class_name="0")


def test_scores_are_rounded_as_in_the_results(tmp_path):
    rows, warehouse = generate_rows(), Warehouse(f"sqlite:///{tmp_path}/log.db")
    warehouse.load("log", rows)
    groups = read_groups(build_model(warehouse, source={"round_scores": 1}))
    rounded = rows.with_columns(pl.col("score").round(1))
    assert set(groups["bin"]) == set(assign_score_bins(rounded["score"].to_numpy(), EDGES, True))


def test_label_times_may_have_any_format(warehouse):
    rows = generate_rows()
    utc_time, pattern = LABEL_TIME.dt.replace_time_zone("UTC"), "%m/%d/%Y %H:%M"
    local_time = utc_time.dt.convert_time_zone("Europe/Berlin")
    formats = {
        "naive": LABEL_TIME,
        "zoned": utc_time,
        "bare_date": local_time.dt.date(),
        "iso": utc_time.dt.convert_time_zone("Asia/Tokyo").dt.strftime("%FT%T%:z"),
        "blank": LABEL_TIME.dt.strftime("%F %T").fill_null(""),
        "seconds": LABEL_TIME.dt.epoch("s"),
        "milliseconds": LABEL_TIME.dt.epoch("ms"),
        "yyyymmdd": local_time.dt.strftime("%Y%m%d").cast(pl.Int64),
        "pattern": LABEL_TIME.dt.strftime(pattern),
    }
    warehouse.load("log", rows.with_columns(**formats, text_ts=pl.col("ts").dt.strftime(pattern)))
    day = pl.col("ts").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin").dt.date()
    expected = rows.filter(day.is_between(FIRST, LAST)).group_by(
        day=day,
        outcome=pl.col("label").fill_null(-1),
        age=(local_time.dt.date() - day).dt.total_days().clip(upper_bound=4),
    )
    expected = expected.agg(rows=pl.len())
    cases = [({"label_time": name}, {}) for name in formats if name != "pattern"]
    cases += [
        ({"time": "text_ts", "label_time": name}, {"time_format": pattern})
        for name in ("pattern", "seconds", "naive")
    ]
    for columns, source in cases:
        model = build_model(warehouse, columns, source, timezone="Europe/Berlin")
        with SourceReader(model, threading.Event()) as reader:
            actual = count_label_arrivals(reader, model, FIRST, LAST, max_age=3)
        assert_frame_equal(actual, expected, check_row_order=False, check_dtypes=False)


@pytest.mark.parametrize(
    ("value", "message"),
    [("3 May 2025", "columns.label_time.*'3 May 2025'"), (None, "columns.label_time.*no times")],
)
def test_a_column_without_times_is_rejected(tmp_path, value, message):
    warehouse = Warehouse(f"sqlite:///{tmp_path}/log.db")
    warehouse.load("log", generate_rows().with_columns(label_time=pl.lit(value, pl.String)))
    model = build_model(warehouse)
    with (
        SourceReader(model, threading.Event()) as reader,
        pytest.raises(SourceError, match=message),
    ):
        count_label_arrivals(reader, model, FIRST, LAST)

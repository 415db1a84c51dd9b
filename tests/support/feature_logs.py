"""A seeded log with features, and the checks that a sample of it must pass on every database."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from monitor.config.calendar import DAY
from tests.support.reading import DAY_ONE, NOON, build_model, open_reader

DAY_SIZES = (2400, 30, 0, 1200)
MAX_ROWS = 400
LAST_DAY = DAY_ONE + 3 * DAY
FEATURES = ["amount", "kind"]


def generate_feature_log(is_tied=False):
    """With `is_tied`, a day's rows differ only in `kind` and their label."""
    random = np.random.default_rng(5)
    days = np.repeat(range(len(DAY_SIZES)), DAY_SIZES)
    spread = 0 if is_tied else 1
    return pl.DataFrame(
        {
            "ts": [NOON + timedelta(int(day), spread * index) for index, day in enumerate(days)],
            "score": 0.5 + spread * random.uniform(-0.5, 0.5, len(days)).round(1),
            "label": (random.random(len(days)) < 0.3).astype(int),
            "amount": spread * random.normal(size=len(days)),
            "kind": random.choice(["a", "b"], len(days), p=[0.75, 0.25]),
        }
    )


def read_feature_rows(warehouse, source=None, max_rows=MAX_ROWS, **settings):
    with open_reader(build_model(warehouse, source, **{"features": FEATURES} | settings)) as reader:
        return reader.read_feature_rows(DAY_ONE, LAST_DAY, max_rows)


def assert_representative(rows):
    days = rows.group_by("day").agg(pl.len(), pl.first("sampling_rate")).sort("day")
    assert days["len"].to_list() == pytest.approx([MAX_ROWS, 30, MAX_ROWS], abs=2)
    assert (days["len"] / days["sampling_rate"]).to_list() == pytest.approx([2400, 30, 1200])
    assert (rows["feature_1"] == "b").mean() == pytest.approx(0.25, abs=0.06)
    assert rows["outcome"].mean() == pytest.approx(0.3, abs=0.06)
    assert rows["score_0"].mean() == pytest.approx(0.5, abs=0.04)

"""The paths that only large inputs take give the results of those for small ones."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rocwatch
from monitor import spooling
from monitor.source.checksums import are_checksums_equal, compute_checksums
from monitor.stats import compute
from monitor.stats.arrays import argsort_groups
from monitor.stats.catalog import MetricOptions
from monitor.stats.factorization import map_distinct_values
from monitor.stats.grouped_scores import GroupedScores, GroupedScoresBuilder
from tests.support.grouped_scores import build_score_groups
from tests.support.reading import DAY_ONE, NOON, build_model, count_rows_by, open_reader
from tests.support.warehouses import Warehouse

ROW_COUNT = 30_000
NAMES = [f"s{index}" for index in range(8)]


@pytest.fixture(scope="module")
def wide_log():
    random = np.random.default_rng(8)
    values = pl.Series(["a", "b", "", None, "e"])
    label = pl.Series([0, 1, None, 0]).gather(random.integers(0, 4, ROW_COUNT))
    return pl.DataFrame(
        {
            "ts": [NOON] * ROW_COUNT,
            "label": label,
            "score": (random.normal(size=ROW_COUNT) + label.fill_null(0).to_numpy()).round(2),
            "other": pl.Series(random.random(ROW_COUNT)).scatter(range(50), None),
            "w": random.uniform(1, 5, ROW_COUNT),
            "user": random.integers(0, 5000, ROW_COUNT),
            "cutoff": random.choice([0.2, 0.6], ROW_COUNT),
            **{name: values.gather(random.integers(0, 5, ROW_COUNT)) for name in NAMES},
        }
    )


def test_many_segment_columns_give_the_metrics_of_each_alone(wide_log):
    options = {
        "weight": "w",
        "entity": "user",
        "challengers": "other",
        "threshold_column": "cutoff",
    }
    together = rocwatch.compute_metrics(wide_log, segments=[*NAMES, ["s0", "s7"]], **options)
    for segment in ("s2", "s7", ["s0", "s7"]):
        alone = rocwatch.compute_metrics(wide_log, segments=[segment], **options)
        assert_frame_equal(together.join(alone, "segment", "semi"), alone, rel_tol=1e-9)


def test_single_row_groups_are_read_unpacked_with_the_same_checksum(wide_log, tmp_path):
    wide_log.write_parquet(path := tmp_path / "log.parquet")
    model = build_model(Warehouse("duckdb://"), {"table": str(path)}, segments=NAMES)
    with open_reader(model) as reader:
        (chunk,) = reader.read_chunks(DAY_ONE, DAY_ONE)
        assert reader.state.has_sparse_groups
        checksum = reader.read_checksums(DAY_ONE, DAY_ONE)[DAY_ONE]
    assert count_rows_by(chunk.groups, "segment_3") == dict(wide_log["s3"].value_counts().rows())
    assert are_checksums_equal(checksum, compute_checksums(chunk.groups)[DAY_ONE])


@pytest.mark.parametrize("has_weights", [False, True])
def test_pooling_in_files_changes_no_metric(wide_log, monkeypatch, has_weights):
    options = MetricOptions(((), *((index,) for index in range(len(NAMES)))))

    def group_rows(rows):
        segments = [rows[name] for name in NAMES]
        weights = {"weight": rows["w"]} if has_weights else {}
        groups = build_score_groups(rows["label"], rows["score"], segments=segments, **weights)
        return GroupedScores.from_frame(groups)

    log, builder = wide_log.drop_nulls("label"), GroupedScoresBuilder()
    expected = compute.compute_metrics(group_rows(log), options)
    monkeypatch.setattr(spooling, "MAX_IN_MEMORY_BYTES", 20_000)
    # Only the second part is large enough to be partitioned.
    for rows in (log[:1000], log[1000:]):
        builder.add(group_rows(rows).partition(options.dimensions))
    scores = builder.build()
    assert 0 < scores.score_groups["dimensions"].null_count() < len(scores.score_groups)
    assert spooling.is_spooled(scores.gather_items("score_0", np.arange(len(scores.score_groups))))
    actual = compute.compute_metrics(scores, options)
    assert_frame_equal(
        *(
            frame.drop("day", "curve", "reliability").sort(
                "dimension", pl.selectors.starts_with("segment")
            )
            for frame in (actual, expected)
        ),
        rel_tol=1e-9,
    )


def test_many_segment_columns_give_the_drift_of_each_alone(wide_log):
    logs, options = (wide_log[:22_000], wide_log[8000:]), {"features": ["other"], "weight": "w"}
    together = rocwatch.compute_drift(*logs, segments=NAMES, **options)
    alone = rocwatch.compute_drift(*logs, segments=["s5"], **options)
    assert_frame_equal(together.join(alone, "segment", "semi"), alone, rel_tol=1e-9)


def test_keys_that_differ_in_their_last_bits_are_sorted():
    random = np.random.default_rng(2)
    keys = random.choice([-1, 0, 1], 3000) + random.integers(-50, 50, 3000) * 2.0**-52
    offsets, sorted_keys = np.array([0, 0, 1000, 1001, 3000]), keys.copy()
    order = argsort_groups(sorted_keys, offsets)
    assert sorted(order) == list(range(3000))
    assert (keys[order] == sorted_keys).all()
    assert (sorted_keys == np.concatenate([np.sort(k) for k in np.split(keys, offsets[1:])])).all()


@pytest.mark.parametrize("value_count", [5, 20_000])
def test_mapping_distinct_values_equals_mapping_all(value_count):
    values = pl.Series("x", np.arange(ROW_COUNT) % value_count).scatter(7, None)
    assert map_distinct_values(values, lambda part: part * 2).equals(values * 2)

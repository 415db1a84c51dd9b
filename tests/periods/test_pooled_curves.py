"""The bounds of pooled curves, on days whose scores are skewed, tied or shifted."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from monitor.stats.catalog import MetricOptions
from monitor.stats.compute import compute_metrics
from monitor.stats.grouped_scores import GroupedScores
from monitor.stats.grouping import group_scores
from monitor.stats.pooled_curves import pool_curves


def generate_day(random, index):
    row_count = random.choice([30, 260, 600, 4000])
    label = (random.random(row_count) < random.choice([0.005, 0.1, 0.5, 0.98])).astype(int)
    label[:2] = 0, 1
    score = random.normal(random.normal(), 1, row_count) + random.uniform(-1, 4) * label
    variants = score, np.exp(3 * score), score.round(random.integers(3)), score.clip(-0.5, 1)
    weight = random.exponential(size=row_count) * (random.random(row_count) > 0.2)
    weight[:2] = 1
    day = date(2024, 1, 1) + timedelta(days=index)
    return pl.DataFrame(
        {"day": day, "label": label, "score_0": variants[random.integers(4)], "weight": weight}
    )


def pool_days(rows, options):
    daily = compute_metrics(GroupedScores.from_frame(group_scores(rows, ["0", "1"])), options)
    return pool_curves(daily.with_columns(series_id=1), options).row(0, named=True)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_true_values_lie_within_the_bounds(is_weighted, sign):
    for seed in range(15):
        random = np.random.default_rng([seed, is_weighted, sign + 1])
        rows = pl.concat(generate_day(random, index) for index in range(random.integers(1, 5)))
        rows = rows if is_weighted else rows.drop("weight")
        pooled = pool_days(rows, MetricOptions(higher_is_positive=sign > 0))
        label, score = rows["label"].to_numpy(), sign * rows["score_0"].to_numpy()
        auc = roc_auc_score(label, score, sample_weight=rows["weight"] if is_weighted else None)
        assert pooled["auc_min"] - 1e-12 <= auc <= pooled["auc_max"] + 1e-12
        if not is_weighted:
            ks = ks_2samp(score[label == 1], score[label == 0], method="asymp").statistic
            assert pooled["ks_min"] - 1e-12 <= ks <= pooled["ks_max"] + 1e-12


def test_curves_that_have_every_score_pool_exactly():
    random = np.random.default_rng(0)
    rows = pl.concat(generate_day(random, index).head(200) for index in range(5)).drop("weight")
    pooled = pool_days(rows, MetricOptions())
    auc = roc_auc_score(rows["label"], rows["score_0"])
    assert [pooled["auc_min"], pooled["auc"], pooled["auc_max"]] == pytest.approx([auc] * 3)

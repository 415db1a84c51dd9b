"""Tests challengers against the champion on one sample, and decides whether they pass a gate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.calculator import MetricCalculator
from monitor.segments import (
    Series,
    get_segment_sort_key,
)
from monitor.stats.arrays import compute_offsets
from monitor.stats.grouped_scores import GroupedScores, get_score_column
from monitor.stats.multiple_testing import apply_holm_correction

# The fields of one challenger in one segment.
PairedTest = dict[str, Any]


class Conclusion(StrEnum):
    """How the challenger's AUC compares with the champion's."""

    BETTER = "better"
    WORSE = "worse"
    NOT_SIGNIFICANT = "not_significant"
    TOO_LITTLE_DATA = "too_little_data"


@dataclass(frozen=True)
class GateOptions:
    # The family-wise two-sided levels of the overall tests, and of the segments' tests.
    alpha: float
    segment_alpha: float
    # The largest loss of AUC that passes. None if there is no gate.
    max_auc_loss: float | None
    # The largest share of the labelled rows that may lack a challenger's score.
    max_missing_share: float


def run_paired_tests(
    options: ModelOptions, groups: pl.DataFrame, gate: GateOptions
) -> list[PairedTest]:
    """Return a test per segment and challenger, overall first, on the rows that both scored."""
    tests = list(_compute_tests(options, GroupedScores.from_frame(groups)))
    tests.sort(key=lambda test: get_segment_sort_key(test["segment"]))
    testable = [test for test in tests if test["conclusion"] is None]
    for is_segment, alpha in ((False, gate.alpha), (True, gate.segment_alpha)):
        family = [test for test in testable if bool(test["segment"]) == is_segment]
        p_values = apply_holm_correction(np.array([test["p_value"] for test in family]))
        for test, p_adjusted in zip(family, p_values.tolist(), strict=True):
            direction = Conclusion.WORSE if test["difference"] > 0 else Conclusion.BETTER
            test["p_adjusted"] = p_adjusted
            test["conclusion"] = direction if p_adjusted < alpha else Conclusion.NOT_SIGNIFICANT
    for test in tests:
        test["fails_gate"] = (
            gate.max_auc_loss is not None
            and test["conclusion"] == Conclusion.WORSE
            and test["difference"] > gate.max_auc_loss
        )
    return tests


def compute_missing_share(test: PairedTest) -> float:
    """Return the share of the segment's labelled rows that the challenger did not score."""
    return float(test["n_missing"] / max(test["n_missing"] + test["rows"], 1))


def _compute_tests(options: ModelOptions, scores: GroupedScores) -> Iterator[PairedTest]:
    calculator = MetricCalculator(options)

    def compute_rows(scores: GroupedScores) -> dict[int, dict[str, Any]]:
        metrics = calculator.compute_metrics(scores)
        return {row["series_id"]: row for row in metrics.iter_rows(named=True)}

    all_rows = compute_rows(scores)
    for index, challenger in enumerate(options.columns.challengers, start=1):
        paired_scores = _select_scored_items(scores, index)
        paired_rows = all_rows if paired_scores is scores else compute_rows(paired_scores)
        for series_id, row in all_rows.items():
            series = calculator.series[series_id]
            yield _build_test(options, series, challenger, row, paired_rows[series_id])


def _select_scored_items(scores: GroupedScores, score_index: int) -> GroupedScores:
    """Return the items that have a score at `score_index`, or `scores` itself if all do."""
    is_scored = ~np.isnan(scores.columns[get_score_column(score_index)])
    if is_scored.all():
        return scores
    counts = pl.Series(np.diff(compute_offsets(is_scored)[compute_offsets(scores.item_counts)]))
    return GroupedScores(
        scores.score_groups.with_columns(item_count=counts, rows=counts),
        {name: values[is_scored] for name, values in scores.columns.items()},
    )


def _build_test(
    options: ModelOptions,
    series: Series,
    challenger: str,
    all_metrics: Mapping[str, Any],
    paired_metrics: Mapping[str, Any],
) -> PairedTest:
    """A testable result has no `conclusion` yet, since that depends on the other tests."""
    fields = dict(paired_metrics["challengers"][challenger])
    unit_count = min(paired_metrics["positive_unit_count"], paired_metrics["negative_unit_count"])
    is_testable = fields["p_value"] is not None and unit_count >= options.alerts.min_class_count
    return {
        "challenger": challenger,
        "segment": dict(series.segment),
        "conclusion": None if is_testable else Conclusion.TOO_LITTLE_DATA,
        "fails_gate": False,
        "n_pos": paired_metrics["n_pos"],
        "n_neg": paired_metrics["n_neg"],
        "n_missing": all_metrics["n_pos"] + all_metrics["n_neg"] - fields["rows"],
        **{name: all_metrics[name] for name in ("n_unlabelled", "n_invalid", "n_duplicates")},
        **{name: paired_metrics[name] for name in ("auc", "auc_ci_low", "auc_ci_high")},
        "challenger_auc": fields.pop("auc"),
        **fields,
        "p_adjusted": None,
    }

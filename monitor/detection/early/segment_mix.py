"""Applies the rule of `segment_mix` to label histograms."""

from collections.abc import Iterable

import polars as pl

from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric
from monitor.detection.day_metrics import MIX_CORRECTION
from monitor.detection.segment_mix import add_mix_corrections
from monitor.segments import Series, compute_series_id, make_dimension_key

_SERIES_SCHEMA = pl.Schema(
    {"series_id": pl.Int64, "segment_id": pl.Int64, "dimension": pl.String, "class": pl.String}
)


def find_confounded_cells(
    counts: pl.DataFrame, series: Iterable[Series], baseline: Baseline
) -> pl.DataFrame:
    """Return each `day` and `series_id` whose rows have a shifted mix of segments.

    `counts` has `day`, `series_id` and `rows`. The segments of the shifted dimension are not
    confounded, and so stay comparable with `baseline`.
    """
    if baseline.pooled["overall"].all():
        return counts.select("day", "series_id").clear()
    members = pl.DataFrame(
        [
            (
                s.id,
                compute_series_id(s.model, s.segment),
                make_dimension_key(s.segment),
                s.class_name,
            )
            for s in series
        ],
        _SERIES_SCHEMA,
        orient="row",
    )
    totals = counts.group_by("day", "series_id").agg(pl.sum("rows")).join(members, "series_id")
    # The series of a segment's classes all have the same rows.
    row_counts = totals.group_by("day", "segment_id").agg(pl.max("rows"))
    cells = (
        totals.select(pl.col("day").unique())
        .join(members.join(totals, "dimension", "semi"), how="cross")
        .join(row_counts, ["day", "segment_id"], "left")
        .join(baseline.pooled.select("series_id", "estimates"), "series_id", "left")
        .with_columns(
            overall=pl.col("segment_id") == baseline.overall_id,
            n_pos=0,
            n_neg=0,
            n_unlabelled=pl.col("rows").fill_null(0),
            n_invalid=0,
        )
    )
    # Without labels, the correction is NaN for every series that needs one.
    corrected, column = add_mix_corrections(cells, baseline), MIX_CORRECTION + AlertMetric.AUC
    is_confounded = pl.col(column).is_nan() if column in corrected else pl.lit(False)
    return corrected.filter(is_confounded).select("day", "series_id")

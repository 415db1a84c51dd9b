"""ROC curves with a point for every distinct score. `curves` has the downsampled, stored ones."""

import math

import polars as pl

from monitor.stats.catalog import MetricOptions
from monitor.stats.grouped_scores import MAX_SCORE, get_score_column, get_segment_column
from monitor.stats.rates import compute_confusion_metrics


def compute_exact_curves(groups: pl.DataFrame, options: MetricOptions) -> pl.DataFrame:
    """Return a row per curve of `groups`, a frame of score groups without a `count` column.

    Rows are keyed by `dimension` (its index), the segment columns, `class` and `challenger`.
    `points` lists the threshold and the confusion matrix with its rates, from (0, 0), whose
    threshold is null, to (1, 1). A segment without both classes has no curve.
    """
    # Per score column: its class name, its challenger name and its positive outcome.
    scorers: list[tuple[str | None, str | None, int]] = [
        (name, None, index) for index, name in enumerate(options.classes)
    ] or [(None, name, 1) for name in (None, *options.challengers)]
    frames = []
    for score_index, (class_name, challenger, positive_outcome) in enumerate(scorers):
        rows = _list_sorted_rows(groups, get_score_column(score_index), positive_outcome, options)
        for dimension, indices in enumerate(options.dimensions):
            curves = _accumulate_points(rows, list(map(get_segment_column, indices)))
            frames.append(
                curves.with_columns(
                    pl.lit(dimension, pl.Int32).alias("dimension"),
                    pl.lit(class_name, pl.String).alias("class"),
                    pl.lit(challenger, pl.String).alias("challenger"),
                )
            )
    return pl.concat(frames, how="diagonal").with_columns(pl.col("^segment_.*$").cast(pl.String))


def _list_sorted_rows(
    groups: pl.DataFrame, score_column: str, positive_outcome: int, options: MetricOptions
) -> pl.DataFrame:
    """Return each labelled row's segments, `threshold`, `tp` and `fp`, most positive first."""
    list_columns = [score_column, *(["weight"] if "weight" in groups else [])]
    weight = pl.col("weight") if "weight" in groups else pl.lit(1, pl.Int64)
    is_positive = pl.col("outcome") == positive_outcome
    return (
        groups.filter(pl.col("outcome") >= 0)
        .select("^segment_.*$", "outcome", *list_columns)
        .explode(list_columns, empty_as_null=False)
        .filter(pl.col(score_column).is_finite(), weight > 0)
        .select(
            "^segment_.*$",
            threshold=pl.col(score_column).replace({MAX_SCORE: math.inf, -MAX_SCORE: -math.inf}),
            tp=weight * is_positive,
            fp=weight * ~is_positive,
        )
        .sort("threshold", descending=options.higher_is_positive)
    )


def _accumulate_points(rows: pl.DataFrame, segment_columns: list[str]) -> pl.DataFrame:
    """Return `segment_columns` and `points` for each segment that has both classes."""
    threshold, counts = pl.col("threshold"), pl.col("tp", "fp")
    is_last_of_tie = threshold.ne_missing(threshold.shift(-1))
    # The constant key gives overall, which has no segment columns, a group too.
    curves = (
        rows.group_by(*segment_columns, overall=pl.lit(not segment_columns))
        .agg(threshold.filter(is_last_of_tie), counts.cum_sum().filter(is_last_of_tie))
        .filter(pl.all_horizontal(counts.list.last() > 0))
        .with_row_index("curve")
    )
    points = curves.select(
        "curve",
        pl.concat_list(pl.lit(None, pl.Float64), threshold).alias("threshold"),
        *(pl.concat_list(pl.lit(0, rows[name].dtype), name).alias(name) for name in ("tp", "fp")),
        positives=pl.col("tp").list.last(),
        negatives=pl.col("fp").list.last(),
    ).explode("threshold", "tp", "fp", empty_as_null=False)
    matrix = compute_confusion_metrics(
        *(points[name].to_numpy() for name in ("tp", "fp", "positives", "negatives"))
    )
    points = points.select("curve", "threshold").hstack(pl.DataFrame(matrix, nan_to_null=True))
    nested = points.group_by("curve", maintain_order=True).agg(
        points=pl.struct(pl.exclude("curve"))
    )
    return curves.select(*segment_columns, nested["points"])

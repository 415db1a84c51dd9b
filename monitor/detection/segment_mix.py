"""Allows for another mix of segments, as a canary's traffic or a half-loaded day may have."""

import polars as pl

from monitor.detection.baseline import OWN_END, Baseline
from monitor.detection.columns import LABELLED_COUNT, ROW_COUNT, list_alert_metrics, select_field
from monitor.detection.day_metrics import MIX_CORRECTION

# The total variation distance, beyond sampling noise, from which two mixes count as different.
_MIN_DISTANCE = 0.1
# A day with less than this share of the baseline's median rows may be partly loaded.
_MAX_PARTIAL_DAY_SHARE = 0.9
_MIN_CLASS_COUNT = 5


def add_mix_corrections(compared: pl.DataFrame, baseline: Baseline) -> pl.DataFrame:
    """Add what the window test must add to each metric on the days whose mix has shifted.

    The overall change becomes the mean change within the segments (direct standardization). The
    other dimensions contain the shifted mix too, and get NaN, which leaves them untested. That
    applies to partly loaded days and to model versions. On other days a new mix is a real change.
    """
    pooled = baseline.pooled.filter(pl.col(OWN_END).is_null())
    if pooled["overall"].all():
        return compared
    is_total = pl.col("series_id") == baseline.overall_id
    days = compared.select(
        "day", "series_id", "dimension", "class", "n_pos", "n_neg", rows=ROW_COUNT
    )
    candidates = days.filter(is_total, pl.col("rows") > 0)
    if baseline.options.model_version is None:
        median = baseline.daily.filter(is_total).select(ROW_COUNT.median()).item() or 0
        candidates = candidates.filter(pl.col("rows") < _MAX_PARTIAL_DAY_SHARE * median)
    if candidates.is_empty():
        return compared
    counts = days.join(candidates, "day", "semi").filter(pl.col("class").is_null())
    counts = counts.join(pooled.select("series_id", other_rows=ROW_COUNT), "series_id", "left")
    shifted = find_shifted_dimensions(counts.with_columns(pl.col("other_rows").fill_null(0)))
    if shifted.is_empty():
        return compared

    def select_values(suffix: str) -> dict[str, pl.Expr]:
        metrics = list_alert_metrics(baseline.options)
        return {f"{name}{suffix}": select_field("estimates", name, "value") for name in metrics}

    rows = (
        compared.select(
            "day",
            "series_id",
            "dimension",
            "class",
            "overall",
            "n_pos",
            "n_neg",
            **select_values(""),
        )
        .join(shifted.rename({"dimension": "stratum"}), "day", "left", maintain_order="left")
        .join(
            pooled.select("series_id", **select_values("_base")),
            "series_id",
            "left",
            maintain_order="left",
        )
    )
    is_stratum = pl.col("dimension") == pl.col("stratum")
    is_usable = is_stratum & (pl.min_horizontal("n_pos", "n_neg") >= _MIN_CLASS_COUNT)
    corrections = {}
    for metric in list_alert_metrics(baseline.options):
        change = (pl.col(metric) - pl.col(f"{metric}_base")).fill_nan(None)
        precision = pl.col("n_pos") * pl.col("n_neg") / LABELLED_COUNT
        weight = pl.when(is_usable & change.is_not_null()).then(precision)
        mean_change = ((weight * change).sum() / weight.sum()).over("day", "class")
        corrections[MIX_CORRECTION + metric] = (
            pl.when(pl.col("stratum").is_null() | is_stratum)
            .then(0.0)
            .when("overall")
            .then(mean_change - change)
            .fill_null(float("nan"))
        )
    return compared.hstack(rows.select(**corrections))


def find_shifted_dimensions(counts: pl.DataFrame) -> pl.DataFrame:
    """Return `day` and `dimension` for each day on which the mix differs, by the most.

    `counts` has `day`, `dimension`, `rows` and `other_rows` per segment.
    """
    share, other_share = (pl.col(name) / pl.sum(name) for name in ("rows", "other_rows"))
    inverse_size = 1 / pl.sum("rows") + 1 / pl.sum("other_rows")
    # Twice the distance that sampling alone gives on average.
    noise = 0.8 * (other_share * (1 - other_share) * inverse_size).sqrt().sum()
    distances = (
        counts.filter(pl.col("dimension") != "")
        .group_by("day", "dimension")
        .agg(distance=(share - other_share).abs().sum() / 2 - noise)
        .filter(pl.col("distance").fill_nan(0) > _MIN_DISTANCE)
    )
    # A combination differs at least as much as its columns do, and has smaller segments.
    column_count = pl.col("dimension").str.count_matches(",")
    ranked = distances.sort(pl.col("distance") - 0.05 * column_count, "dimension")
    return ranked.group_by("day").agg(pl.last("dimension"))

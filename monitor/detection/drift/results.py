"""The metrics that are reported for volume, scores and features. None of them decides an alert."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.drift.descriptions import list_bin_labels
from monitor.detection.drift.detector import DayOutcome
from monitor.detection.drift.metrics import PooledHistograms, compute_null_share
from monitor.detection.drift.monitors import Stream, StreamMonitor, Topic
from monitor.detection.drift.reference import MIN_ROWS
from monitor.detection.drift.summaries import (
    STATISTIC_COUNT,
    Statistic,
    Summaries,
    convert_to_dates,
)
from monitor.detection.types import AlertKind, Severity
from monitor.segments import Series
from monitor.stats.arrays import Floats, Integers
from monitor.stats.histograms import Bins, compute_psi, convert_to_shares

# Of a day's series, this many of the largest get a histogram, and a row for volume and scores.
# Any series that drifts gets a row too.
_MAX_HISTOGRAM_SERIES, _MAX_LISTED_SERIES = 50, 500
_SHARE_DECIMALS = 4


def compute_reported_metrics(
    summaries: Summaries, variable: int, bins: Bins, pooled: PooledHistograms
) -> dict[str, Floats]:
    """Return the metrics of one variable for each row of `summaries`."""
    table, ids = summaries.tables[variable], summaries.series_ids
    counts = table[:, STATISTIC_COUNT:]
    return {
        "psi": _compute_series_psi(summaries, variable, bins, pooled),
        "mean": table[:, Statistic.MEAN],
        "baseline_mean": pooled.select_series(pooled.means[variable], ids),
        "null_share": compute_null_share(counts),
        "baseline_null_share": pooled.select_series(
            compute_null_share(pooled.counts[variable]), ids
        ),
        "unseen_share": convert_to_shares(counts)[:, bins.unseen_indices].sum(axis=1),
        "predicted_positive_share": table[:, Statistic.PREDICTED_POSITIVE_SHARE],
        "baseline_predicted_positive_share": pooled.select_series(
            pooled.predicted_positive_shares[variable], ids
        ),
    }


def _compute_series_psi(
    summaries: Summaries, variable: int, bins: Bins, pooled: PooledHistograms
) -> Floats:
    counts = bins.merge_outer_bins(summaries.tables[variable][:, STATISTIC_COUNT:])
    reference = bins.merge_outer_bins(pooled.counts[variable])
    return compute_psi(counts, pooled.select_series(reference, summaries.series_ids))


def build_score_columns(
    options: ModelOptions, stream: Stream, summaries: Summaries, series: Mapping[int, Series]
) -> pl.DataFrame:
    """Return `score_psi` and `predicted_positive_share` by the `day` and `series_id` of results.

    A multi-class model's series without a class gets the largest PSI of its classes.
    """
    assert stream.pooled
    frames, days = [], convert_to_dates(summaries.days)
    for variable, topic in enumerate(stream.list_topics(options)):
        table, bins = summaries.tables[variable], stream.reference.bins[variable]
        columns = {
            "day": days,
            "series_id": _convert_series_ids(topic, summaries.series_ids, series),
            "score_psi": _compute_series_psi(summaries, variable, bins, stream.pooled),
            "predicted_positive_share": table[:, Statistic.PREDICTED_POSITIVE_SHARE],
        }
        frames.append(pl.DataFrame(columns))
    if options.columns.classes:
        topic = Topic(stream.kind, stream.model_version)
        frames.append(
            frames[0].with_columns(
                series_id=_convert_series_ids(topic, summaries.series_ids, series),
                score_psi=np.max([frame["score_psi"] for frame in frames], axis=0),
                predicted_positive_share=np.nan,
            )
        )
    return pl.concat(frames)


def build_result_frame(monitor: StreamMonitor, outcomes: Mapping[date, DayOutcome]) -> pl.DataFrame:
    """Return the rows of the drift results of one stream, on the days of `outcomes`."""
    ordinals = np.array([day.toordinal() for day in outcomes])
    series = {member.id: member for member in monitor.series}
    frames = []
    for variable, topic in enumerate(monitor.topics):
        if topic.kind is AlertKind.VOLUME:
            frame = _build_volume_rows(monitor, outcomes, ordinals)
        else:
            frame = _build_variable_rows(monitor, variable, ordinals)
        flagged = [
            (day, series_id, str(severity))
            for day, outcome in outcomes.items()
            for (other, series_id), severity in outcome.severities.items()
            if other == topic
        ]
        severity = pl.lit(str(Severity.NONE))
        if flagged:
            schema = {"day": pl.Date, "series_id": pl.Int64, "severity": pl.String}
            frame = frame.join(
                pl.DataFrame(flagged, schema, orient="row"),
                ["day", "series_id"],
                "left",
                maintain_order="left",
            )
            severity = pl.col("severity").fill_null(severity)
        if topic.feature is None and len(series) > _MAX_LISTED_SERIES:
            ranks = _rank_series(
                frame["day"].to_physical().to_numpy(), frame["row_count"].to_numpy()
            )
            frame = frame.filter(
                pl.lit(ranks < _MAX_LISTED_SERIES) | (severity != str(Severity.NONE))
            )
        series_ids = _convert_series_ids(topic, frame["series_id"].to_numpy(), series)
        frames.append(
            frame.with_columns(
                series_id=series_ids, severity=severity, feature=pl.lit(topic.feature or "")
            )
        )
    frame = pl.concat(frames, how="diagonal").fill_nan(None)
    # Leaving out the columns that a stream never has makes the insert faster.
    return frame.drop(
        column.name for column in frame if len(frame) and column.null_count() == len(frame)
    )


def list_stream_bin_labels(options: ModelOptions, stream: Stream) -> dict[str, list[str]]:
    """Return the names of the bins of the reported histograms, by feature, class or ""."""
    return {
        topic.feature or topic.class_name or "": list_bin_labels(bins)[
            : None if topic.feature else -1
        ]
        for topic, bins in zip(stream.list_topics(options), stream.reference.bins, strict=False)
    }


def _build_volume_rows(
    monitor: StreamMonitor, outcomes: Mapping[date, DayOutcome], ordinals: Integers
) -> pl.DataFrame:
    expected = np.full(monitor.row_counts.shape, np.nan)
    for outcome in outcomes.values():
        for test in outcome.tests:
            if test.monitor is monitor:
                expected[test.window.stop - 1] = test.expected_row_counts
    is_listed = (monitor.row_counts > 0) | (expected >= MIN_ROWS)
    days, series = np.nonzero(is_listed & np.isin(monitor.days, ordinals)[:, None])
    return pl.DataFrame(
        {
            "day": convert_to_dates(monitor.days[days]),
            "series_id": monitor.series_ids[series],
            "row_count": monitor.row_counts[days, series],
            "expected_row_count": expected[days, series],
        }
    )


def _build_variable_rows(monitor: StreamMonitor, variable: int, ordinals: Integers) -> pl.DataFrame:
    stream, pooled = monitor.stream, monitor.stream.pooled
    assert pooled
    bounds = monitor.summaries.days.searchsorted([ordinals[0], ordinals[-1] + 1])
    summaries, bins = monitor.summaries.select_rows(slice(*bounds)), stream.reference.bins[variable]
    metrics = compute_reported_metrics(summaries, variable, bins, pooled)
    is_score = stream.kind is AlertKind.SCORE_DRIFT
    if is_score:
        del metrics["null_share"], metrics["baseline_null_share"]
    rows = np.flatnonzero(
        _rank_series(summaries.days, summaries.row_counts) < _MAX_HISTOGRAM_SERIES
    )
    ids, id_indices = np.unique(summaries.series_ids[rows], return_inverse=True)

    def format_histograms(counts: Floats) -> pl.Series:
        shares = convert_to_shares(bins.merge_outer_bins(counts))[:, : -1 if is_score else None]
        texts = pl.Series(shares.round(_SHARE_DECIMALS)).cast(pl.List(pl.String)).list.join(",")
        return ("[" + texts + "]").scatter(np.flatnonzero(np.isnan(shares[:, 0])), None)

    histograms = {
        "histogram": format_histograms(summaries.tables[variable][rows, STATISTIC_COUNT:]),
        "baseline_histogram": format_histograms(
            pooled.select_series(pooled.counts[variable], ids)
        ).gather(id_indices),
    }
    return pl.DataFrame(
        {
            "day": convert_to_dates(summaries.days),
            "series_id": summaries.series_ids,
            "row_count": summaries.row_counts,
            **metrics,
            **{
                name: texts.clear(len(summaries.days)).scatter(rows, texts)
                for name, texts in histograms.items()
            },
        }
    )


def _rank_series(days: Integers, row_counts: Integers) -> Integers:
    """Return each row's rank within its day, from 0 for the largest. `days` are ascending."""
    ranks = np.empty(len(days), np.int64)
    ranks[np.lexsort((-row_counts, days))] = np.arange(len(days)) - days.searchsorted(days)
    return ranks


def _convert_series_ids(topic: Topic, ids: Integers, series: Mapping[int, Series]) -> Integers:
    """Return the ids that the series `ids` have under the version and the class of `topic`."""
    if topic.model_version is None and topic.class_name is None:
        return ids
    distinct, indices = np.unique(ids, return_inverse=True)
    converted = [topic.select_series(series[series_id]).id for series_id in distinct.tolist()]
    return np.array(converted, np.int64)[indices]

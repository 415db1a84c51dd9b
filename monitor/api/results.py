"""Builds the library's frames. Columns are named as in `results`, and segments as in the gauges."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.alert_fields import ALERT_FIELDS, build_alert_row
from monitor.detection.diagnostics import decode_diagnostics
from monitor.detection.early.estimates import ESTIMATE_COLUMNS
from monitor.detection.types import Alert
from monitor.segments import (
    Segment,
    Series,
    format_dimension_label,
    format_segment_label,
    get_segment_sort_key,
)
from monitor.stats.catalog import METRICS
from monitor.stats.compute import COUNT_COLUMNS
from monitor.stats.grouped_scores import get_segment_column

_KEY_COLUMNS = ("dimension", "segment", "class")
# They need a window of days, and a database that rounds scores.
_DAEMON_ONLY_METRICS = ("p_adjusted", "auc_error_bound")
# The other fields of an alert are text.
_ALERT_FIELD_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(("opened", "closed", "critical_since"), pl.Date()),
    **dict.fromkeys(("auc", "baseline_auc", "p_value", "p_adjusted"), pl.Float64()),
    "early_labels": pl.Boolean(),
    "notes": pl.List(pl.String),
    "comments": pl.List(pl.Struct(dict.fromkeys(("created_at", "action", "text"), pl.String))),
}


def build_metrics_frame(metrics: pl.DataFrame, series: Mapping[int, Series]) -> pl.DataFrame:
    names = [metric.name for metric in METRICS if not metric.from_comparison]
    return label_series(metrics.sort("class"), series).select(
        *_KEY_COLUMNS, *_select_metrics(metrics, names)
    )


def build_comparison_frame(
    compared: pl.DataFrame, baseline_rows: pl.DataFrame, series: Mapping[int, Series]
) -> pl.DataFrame:
    """The rows of `compared` and `baseline_rows` correspond."""
    flags = compared["diagnostic_flags"]
    names_by_flags = {value: [*map(str, decode_diagnostics(value))] for value in flags.unique()}
    baseline_columns = {
        metric.baseline_field: baseline_rows[metric.name]
        for metric in METRICS
        if metric.has_baseline_field
    }
    frame = compared.with_columns(
        pl.Series("readings", [names_by_flags[value] for value in flags], pl.List(pl.String)),
        **baseline_columns,
    )
    names = [metric.name for metric in METRICS if metric.name not in _DAEMON_ONLY_METRICS]
    return label_series(frame.sort("class"), series).select(
        *_KEY_COLUMNS, "status", *_select_metrics(frame, names), *baseline_columns
    )


def build_challenger_frame(metrics: pl.DataFrame, series: Mapping[int, Series]) -> pl.DataFrame:
    """Return a row per series and challenger, with the fields of a result's `challengers`."""
    metrics = label_series(metrics, series).with_row_index("series_index")
    frames = []
    for tests in metrics["challengers"].struct.unnest():
        fields = tests.struct.unnest().rename({"auc": "challenger_auc"})
        scored_all_rows = fields["rows"] == pl.col("n_pos") + pl.col("n_neg")
        champion = metrics.select(
            "series_index",
            "dimension",
            "segment",
            challenger=pl.lit(tests.name),
            auc=pl.when(scored_all_rows)
            .then("auc")
            .otherwise(fields["challenger_auc"] + fields["difference"]),
        )
        frames.append(champion.hstack(fields))
    return pl.concat(frames).sort("series_index", maintain_order=True).drop("series_index")


def build_estimate_frame(estimates: pl.DataFrame, series: Mapping[int, Series]) -> pl.DataFrame:
    classes = [series[series_id].class_name for series_id in estimates["series_id"]]
    frame = estimates.with_columns(pl.Series("class", classes, pl.String)).sort("class")
    frame = label_series(frame, series).sort("day", maintain_order=True)
    return frame.select("day", *_KEY_COLUMNS, *ESTIMATE_COLUMNS, *COUNT_COLUMNS)


def build_curve_frame(curves: pl.DataFrame, options: ModelOptions) -> pl.DataFrame:
    """Return a row per point of `curves`, a frame from `compute_exact_curves`."""
    columns = {name: get_segment_column(i) for i, name in enumerate(options.segment_columns)}
    dimensions, curves = options.dimensions, curves.sort("class", maintain_order=True)
    segments = [
        {name: row[columns[name]] for name in dimensions[row["dimension"]]}
        for row in curves.drop("points").iter_rows(named=True)
    ]
    curves = _sort_by_labels(curves, _build_labels(segments))
    curves = curves.select(*_KEY_COLUMNS, "challenger", "points")
    return curves.explode("points", empty_as_null=False).unnest("points")


def build_alert_frame(alerts: Iterable[Alert]) -> pl.DataFrame:
    """Return the fields of `rocwatch alerts --all`, in its order of rows."""
    names = list(ALERT_FIELDS)
    names.insert(names.index("segment"), "dimension")
    rows = [
        build_alert_row(alert)
        | {
            "dimension": format_dimension_label(alert.segment),
            "segment": format_segment_label(alert.segment),
        }
        for alert in alerts
    ]
    frame = pl.DataFrame(rows, {name: _ALERT_FIELD_TYPES.get(name, pl.String()) for name in names})
    return frame.with_columns(
        pl.col("day").str.to_date("%Y-%m-%d"),
        pl.col("acknowledged").str.to_datetime("%Y-%m-%dT%H:%M:%S%:z", time_zone="UTC"),
    ).sort("opened", "id")


def _select_metrics(frame: pl.DataFrame, names: Iterable[str]) -> list[pl.Expr]:
    """A metric that the model does not define, such as a multi-class average, is null."""
    return [pl.col(name) if name in frame else pl.lit(None).alias(name) for name in names]


def label_series(metrics: pl.DataFrame, series: Mapping[int, Series]) -> pl.DataFrame:
    """Set `dimension` and `segment` from `series_id`, and sort stably with overall first."""
    series_ids, indices = np.unique(metrics["series_id"].to_numpy(), return_inverse=True)
    labels = _build_labels([series[series_id].segment for series_id in series_ids.tolist()])
    return _sort_by_labels(metrics, labels[indices])


def _build_labels(segments: Sequence[Segment]) -> pl.DataFrame:
    rows = [get_segment_sort_key(segment) for segment in segments]
    schema = {"is_segment": pl.Boolean, "dimension": pl.String, "segment": pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _sort_by_labels(frame: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(*labels).sort(labels.columns, maintain_order=True)

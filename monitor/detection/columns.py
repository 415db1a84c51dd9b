"""Access to the nested columns of a metrics frame, and their flat names for storage."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import polars as pl

from monitor.config.options import BLEND_NAME, ModelOptions
from monitor.stats.arrays import Floats
from monitor.stats.compute import compute_label_coverage

ColumnPath = tuple[str, ...]

# No name in the settings can contain a control character.
_SEPARATOR = "\x1f"
# The fields of each struct in the `estimates` column.
ESTIMATE_FIELDS = (
    "value",
    "effective_positive_count",
    "effective_negative_count",
    "positive_placement_variance",
    "negative_placement_variance",
)

LABELLED_COUNT = pl.col("n_pos") + pl.col("n_neg")
ROW_COUNT = LABELLED_COUNT + pl.col("n_unlabelled") + pl.col("n_invalid")
LABEL_COVERAGE = compute_label_coverage(LABELLED_COUNT, pl.col("n_unlabelled"))
INVALID_SHARE = pl.col("n_invalid") / ROW_COUNT


class AlertMetric(StrEnum):
    """A metric that the window test applies to. It lies in [0, 1], and lower is worse."""

    AUC = "auc"
    # The area up to `partial_auc_fpr`, divided by that FPR.
    PARTIAL_AUC = "partial_auc"
    # TPR and 1 - FPR at the deployed threshold.
    TPR = "tpr"
    SPECIFICITY = "specificity"

    @property
    def is_rate(self) -> bool:
        return self in (AlertMetric.TPR, AlertMetric.SPECIFICITY)


def list_alert_metrics(options: ModelOptions) -> list[AlertMetric]:
    """Return the metrics that `options` define. The rates need a threshold."""
    return [metric for metric in AlertMetric if options.has_threshold or not metric.is_rate]


def select_field(*path: str) -> pl.Expr:
    """Return an expression for a column or a nested struct field."""
    expression = pl.col(path[0])
    for name in path[1:]:
        expression = expression.struct.field(name)
    return expression


def get_floats(frame: pl.DataFrame, *path: str) -> Floats:
    """Return a column or a nested struct field as float64, with NaN for null."""
    column = frame[path[0]]
    for name in path[1:]:
        column = column.struct.field(name)
    return np.asarray(column.cast(pl.Float64).to_numpy())


class MetricColumnCodec:
    """Converts metrics frames between nested columns and flat, stored ones.

    A flat name includes the setting that the metric depends on, so a value stored under an
    earlier threshold is never read as a value under the current one.
    """

    def __init__(self, options: ModelOptions) -> None:
        at_threshold = ("at_threshold", AlertMetric.TPR, AlertMetric.SPECIFICITY)
        column = options.columns.threshold
        threshold = f"{column!r} or {options.threshold}" if column else options.threshold
        self._settings: dict[str, object] = {
            "partial_auc": options.partial_auc_fpr,
            "mean_tpr": options.tpr_change_range,
            **dict.fromkeys(at_threshold, threshold),
        }
        if options.blend_at_fpr:
            self._settings[BLEND_NAME] = (options.blend_at_fpr, *options.columns.challengers)

    def get_flat_name(self, *path: str) -> str:
        is_blend = path[:2] in (("challengers", BLEND_NAME), ("challenger_curves", BLEND_NAME))
        metric = path[1] if path[0] == "estimates" or is_blend else path[0]
        suffix = f"@{self._settings[metric]}" if metric in self._settings else ""
        return _SEPARATOR.join(path) + suffix

    def flatten_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with one column per leaf field."""
        return frame.select(
            select_field(*path).alias(self.get_flat_name(*path))
            for path in _iterate_leaf_paths(frame.schema)
        )

    def nest_frame(self, flat: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
        """Return `flat` in the nested `schema`, with null for the fields that it lacks."""
        stored_names = set(flat.columns)

        def build_column(path: ColumnPath, dtype: pl.DataType) -> pl.Expr:
            if isinstance(dtype, pl.Struct):
                fields = pl.Schema(dtype.to_schema()).items()
                return pl.struct(
                    build_column((*path, name), inner).alias(name) for name, inner in fields
                )
            name = self.get_flat_name(*path)
            return pl.col(name) if name in stored_names else pl.repeat(None, pl.len(), dtype=dtype)

        return flat.select(
            build_column((name,), dtype).alias(name) for name, dtype in schema.items()
        )


def _iterate_leaf_paths(schema: pl.Schema, parent: ColumnPath = ()) -> Iterator[ColumnPath]:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            yield from _iterate_leaf_paths(pl.Schema(dtype.to_schema()), (*parent, name))
        elif dtype != pl.Null:
            yield (*parent, name)

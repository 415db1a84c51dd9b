"""A baseline's sums per column, bin, class and range of scores, which outlive its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from monitor.stats.slices.bins import ColumnBins
from monitor.stats.slices.samples import Sample
from monitor.stats.slices.shifts import estimate_typical_distance

_RANK_COUNT = 64
# The stored design effect is the median over splits on this many columns.
_MAX_PROBED_COLUMNS = 8
# These names are stored.
_CELL_SCHEMA = {
    "column": pl.Int16,
    "bin": pl.UInt8,
    "label": pl.Int8,
    "rank": pl.Int8,
    "weight": pl.Float32,
    "squared_weight": pl.Float32,
    # The mean of the bin and class.
    "loss": pl.Float32,
}


@dataclass(frozen=True)
class BaselineSums:
    bins: Sequence[ColumnBins]
    # `column` is an index into `bins`.
    cells: pl.DataFrame
    # See `Sample.estimate_design_effect` and `estimate_typical_distance`.
    design_effect: float
    typical_distances: Sequence[float]
    # By index, the last arguments and result of `build_sample`, which a backtest calls daily.
    _samples: dict[int, tuple[ColumnBins, Sample]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def from_sample(cls, sample: Sample, bins: Sequence[ColumnBins]) -> Self:
        class_weights = np.bincount(sample.labels, sample.weights)
        # Both classes count equally, so that a rare one is spread over many ranks.
        shares = np.bincount(sample.ranks, sample.weights / class_weights[sample.labels]) / 2
        ranks = ((shares.cumsum() - shares / 2) * _RANK_COUNT).astype(int)
        rows = pl.DataFrame(
            {
                "label": sample.labels,
                "rank": np.minimum(ranks, _RANK_COUNT - 1)[sample.ranks],
                "weight": sample.weights / sample.weights.mean(),
                "loss": sample.losses,
            }
        )
        weight, group = pl.col("weight"), ("bin", "label")
        cells = [
            rows.with_columns(bin=sample.bins[item.column])
            .group_by(*group, "rank")
            .agg(weight.sum(), squared_weight=weight.dot(weight), loss=weight.dot("loss"))
            .with_columns((pl.sum("loss") / weight.sum()).over(group), column=index)
            .sort(*group, "rank")
            for index, item in enumerate(bins)
        ]
        halves = [indices <= np.median(indices) for indices in sample.bins.values()]
        design_effects = list(map(sample.estimate_design_effect, halves[:_MAX_PROBED_COLUMNS]))
        return cls(
            bins,
            pl.concat(cells).select(
                pl.col(name).cast(dtype) for name, dtype in _CELL_SCHEMA.items()
            ),
            float(np.median(design_effects)),
            [estimate_typical_distance(sample, item, day_count=1) for item in bins],
        )

    def build_sample(self, index: int, bins: ColumnBins) -> Sample:
        """Return the cells of the column at `index` as weighted rows. `bins` may add categories."""
        if index not in self._samples or self._samples[index][0] != bins:
            self._samples[index] = bins, self._convert_cells(index, bins)
        return self._samples[index][1]

    def _convert_cells(self, index: int, bins: ColumnBins) -> Sample:
        cells = self.cells.filter(column=index).sort("rank", maintain_order=True)
        indices = cells["bin"].replace(self.bins[index].bin_count - 1, bins.bin_count - 1)
        integers = cells.select(pl.col("label", "rank").cast(pl.Int64))
        floats = cells.select(pl.col("weight", "squared_weight", "loss").cast(pl.Float64))
        return Sample(
            labels=integers["label"].to_numpy(),
            ranks=integers["rank"].to_numpy(),
            weights=floats["weight"].to_numpy(),
            squared_weights=floats["squared_weight"].to_numpy(),
            days=np.zeros(len(cells), np.int64),
            losses=floats["loss"].to_numpy(),
            bins={bins.column: indices.to_numpy()},
            default_design_effect=self.design_effect,
        )

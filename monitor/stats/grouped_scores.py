"""The input format of the statistics: scores grouped by day, segment values and label.

Each row of an input frame is a score group. The same group may appear again, in one frame or in
several. With many segment columns, most groups are single rows. The columns:

    day          Date; null for a baseline table, which has no days
    segment_<i>  Categorical or null, one per segment column
    predicted_<i>  Boolean, with `columns.threshold`: whether score i is on the positive side of its
                 row's cut-off, labelled or not; null without a cut-off. Challengers have none.
    outcome      Int16: the class index, UNLABELLED, INVALID or DUPLICATE
    row_outcome  Int16, if the model has ids: the outcome that the rows would have without them
    rows         Int64: the number of source rows in the group
    score_<i>    List(Float64), one per score column; a challenger's may hold NaN
    weight       List(Float64), if the model has weights
    entity       List(UInt64), if the model has entities
    count        List(Float64), if the database aggregated: the number of source rows per item

A group's lists have equal length and no nulls. Scores are finite: MAX_SCORE stands for infinity.
That holds for UNLABELLED groups too. The lists of INVALID and DUPLICATE groups may hold NaN.
"""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from monitor.spooling import SpooledArrayBuilder, concatenate_slices, is_spooled
from monitor.stats.arrays import Integers, compute_offsets, concatenate_ranges, rank_densely
from monitor.stats.partitions import Partition, needs_partitions, plan_partitions

UNLABELLED = -1
INVALID = -2
DUPLICATE = -3
MAX_SCORE = sys.float_info.max

# The indices of each dimension's segment columns.
Dimensions = tuple[tuple[int, ...], ...]

# Above this mean number of items per score group, copying slices beats indexing each item.
_MIN_SLICE_COPY_ITEMS = 100
# Bounds the temporary copy of the items that are added to a builder.
_COPY_ITEMS = 1_000_000


def build_empty_groups(
    segment_count: int,
    score_count: int,
    optional_columns: Collection[str] = (),
    decision_count: int = 0,
) -> pl.DataFrame:
    """Return a frame of no groups. `optional_columns` may name id, weight, entity and count."""
    optional_types = {"weight": pl.Float64, "entity": pl.UInt64, "count": pl.Float64}
    schema: dict[str, pl.DataType] = {
        "day": pl.Date(),
        **{get_segment_column(index): pl.Categorical() for index in range(segment_count)},
        **{get_decision_column(index): pl.Boolean() for index in range(decision_count)},
        "outcome": pl.Int16(),
        **({"row_outcome": pl.Int16()} if "id" in optional_columns else {}),
        "rows": pl.Int64(),
        **{get_score_column(index): pl.List(pl.Float64) for index in range(score_count)},
        **{name: pl.List(optional_types[name]) for name in optional_columns if name != "id"},
    }
    return pl.DataFrame(schema=schema)


def get_segment_column(index: int) -> str:
    return f"segment_{index}"


def get_score_column(index: int) -> str:
    return f"score_{index}"


def get_decision_column(index: int) -> str:
    return f"predicted_{index}"


def get_feature_column(index: int) -> str:
    return f"feature_{index}"


def count_day_rows(groups: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` per `day`. Grouping copies every column of its frame, so it gets only these."""
    return groups.select("day", "rows").group_by("day").sum()


def hash_keys(keys: pl.DataFrame) -> pl.Series:
    """Return a 64-bit hash per row, by which grouping is several times as fast as by `keys`."""
    return keys.select(pl.all().to_physical()).hash_rows()


def collect_lists(items: pl.DataFrame, key_hashes: pl.Series) -> pl.DataFrame:
    """Collect `items` into lists by their hash, and add `rows` and each list's `first_item`."""
    row_count = pl.col("count").sum() if "count" in items else pl.len()
    indexed = items.with_columns(key=key_hashes).with_row_index("first_item")
    lists = indexed.group_by("key").agg(*items.columns, pl.first("first_item"), rows=row_count)
    return lists.drop("key").with_columns(pl.col("rows").cast(pl.Int64))


@dataclass(frozen=True)
class GroupedScores:
    """Score groups with their lists flattened, so that any subset is cheap to gather.

    After `partition`, each item may occur once per partition. The column `dimensions` then lists
    the indices of the dimensions that a group counts in, or is null if it counts in all.
    """

    # The input frame without its list columns, and with the lists' length in `item_count`.
    score_groups: pl.DataFrame
    # Each list column, concatenated.
    columns: Mapping[str, NDArray[Any]]
    # The results of `partition`, which the metrics and the drift checks share.
    _partitioned: dict[Dimensions, Self] = field(default_factory=dict, init=False)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        item_count = pl.col(get_score_column(0)).list.len().fill_null(0).cast(pl.Int64)
        item_columns = cs.list() - cs.by_name("dimensions", require_all=False)
        return cls(
            frame.select(~item_columns, item_count=item_count),
            {
                column.name: column.explode(empty_as_null=False, keep_nulls=False).to_numpy()
                for column in frame.select(item_columns)
            },
        )

    @cached_property
    def item_counts(self) -> Integers:
        return self.score_groups["item_count"].to_numpy()

    @property
    def item_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @cached_property
    def _offsets(self) -> Integers:
        return compute_offsets(self.item_counts)

    def with_column(self, name: str, values: NDArray[Any]) -> Self:
        """Return these groups with one more value per item."""
        return type(self)(self.score_groups, {**self.columns, name: values})

    def index_entities(self) -> Self:
        """Return these groups with consecutive integers from 0 in place of the entity hashes."""
        if "entity" not in self.columns:
            return self
        return self.with_column("entity", rank_densely(self.columns["entity"]))

    def filter_groups(self, mask: pl.Series) -> Self:
        if mask.all():
            return self
        is_item_kept = np.repeat(mask.to_numpy(), self.item_counts)
        columns = {name: values[is_item_kept] for name, values in self.columns.items()}
        return type(self)(self.score_groups.filter(mask), columns)

    def partition(self, dimensions: Dimensions) -> Self:
        """Return these groups, or if they are tiny, merged ones for each partition."""
        groups, item_count = self.score_groups, int(self._offsets[-1])
        if "dimensions" in groups or not needs_partitions(len(groups), len(dimensions), item_count):
            return self
        if dimensions not in self._partitioned:
            names = [list(map(get_segment_column, dimension)) for dimension in dimensions]
            plan = plan_partitions(groups.drop("rows", "item_count"), names, item_count)
            self._partitioned[dimensions] = self.from_frame(
                pl.concat(
                    [groups.clear().drop("item_count"), *map(self._merge_groups, plan)],
                    how="diagonal",
                )
            )
        return self._partitioned[dimensions]

    def gather_items(self, name: str, indices: Integers) -> NDArray[Any]:
        """Return a new array of the column `name` for the score groups at `indices`."""
        column = self.columns[name]
        starts, lengths = self._offsets[indices], self.item_counts[indices]
        if lengths.sum() <= _MIN_SLICE_COPY_ITEMS * len(indices) and not is_spooled(column):
            return np.asarray(column[concatenate_ranges(starts, lengths)])
        return concatenate_slices(
            column, zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        )

    def _merge_groups(self, partition: Partition) -> pl.DataFrame:
        """Return the frame of groups that results from ignoring the other segment columns."""
        other_segments = cs.starts_with("segment_") - cs.by_name(partition.segment_columns)
        keys = self.score_groups.drop(other_segments, "rows", "item_count")
        hashes = hash_keys(keys)
        if len(hashes) != self._offsets[-1] or not self.item_counts.all():
            hashes = pl.Series(np.repeat(hashes.to_numpy(), self.item_counts))
        lists = collect_lists(pl.DataFrame(dict(self.columns)), hashes)
        first_groups = self._offsets.searchsorted(lists["first_item"].to_numpy(), "right") - 1
        merged_keys: pl.DataFrame = keys[first_groups]
        return merged_keys.with_columns(
            *lists.drop("first_item"),
            dimensions=pl.lit(partition.dimension_indices, pl.List(pl.Int32)),
        )


def select_dimension_groups(score_groups: pl.DataFrame, dimension_index: int) -> pl.DataFrame:
    """Return the rows of `GroupedScores.score_groups` that count in a dimension."""
    if "dimensions" not in score_groups:
        return score_groups
    return score_groups.filter(pl.col("dimensions").list.contains(dimension_index).fill_null(True))


class GroupedScoresBuilder:
    """Pools several days into one period. Large columns go to temporary files."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._columns: dict[str, SpooledArrayBuilder] = {}

    def add(self, scores: GroupedScores) -> None:
        # A streamed day repeats each group once per batch, and a file is best read in large parts.
        groups = scores.score_groups.drop("day")
        merged = (
            groups.with_row_index()
            .group_by(groups.drop("rows", "item_count").columns, maintain_order=True)
            .agg("index", pl.sum("rows", "item_count"))
        )
        indices = merged["index"].explode(empty_as_null=False).to_numpy().astype(np.int64)
        self._frames.append(merged.drop("index"))
        for name, column in scores.columns.items():
            builder = self._columns.setdefault(name, SpooledArrayBuilder(column.dtype))
            for part in np.array_split(indices, 1 + len(column) // _COPY_ITEMS):
                builder.extend(scores.gather_items(name, part).data)

    def build(self) -> GroupedScores:
        return GroupedScores(
            pl.concat(self._frames, how="diagonal").with_columns(day=pl.lit(None, pl.Date)),
            {name: builder.build() for name, builder in self._columns.items()},
        )

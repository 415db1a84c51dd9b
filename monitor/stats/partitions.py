"""Divides dimensions into partitions that each need only a few segment columns.

Grouped by many columns at once, most groups are single rows, and the work per group dominates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

# Up to this many groups times dimensions, the work per group is negligible.
_MAX_UNPARTITIONED_GROUPS = 50_000
# Groups with this mean number of items gain less from merging than it costs.
_MIN_UNPARTITIONED_GROUP_ITEMS = 20
# The mean size of a merged group at which the work per group is small beside that per item.
_TARGET_GROUP_ITEMS = 200


class Partition(NamedTuple):
    segment_columns: list[str]
    dimension_indices: list[int]


def needs_partitions(group_count: int, dimension_count: int, item_count: int) -> bool:
    return (
        dimension_count > 2
        and group_count * dimension_count > _MAX_UNPARTITIONED_GROUPS
        and group_count * _MIN_UNPARTITIONED_GROUP_ITEMS > item_count
    )


def plan_partitions(
    keys: pl.DataFrame, dimensions: Sequence[Sequence[str]], item_count: int
) -> list[Partition]:
    """Assign each of `dimensions`, given by its segment columns, to one partition.

    The columns of `keys` that are not segment columns divide the groups of every partition.
    """
    value_counts = keys.select(pl.all().to_physical().approx_n_unique()).row(0, named=True)
    shared_columns = keys.select(~cs.starts_with("segment_")).columns
    partitions: list[Partition] = []
    for index in sorted(range(len(dimensions)), key=lambda index: -len(dimensions[index])):
        for columns, indices in partitions:
            added = [name for name in dimensions[index] if name not in columns]
            group_count = math.prod(value_counts[n] for n in (*shared_columns, *columns, *added))
            if not added or group_count * _TARGET_GROUP_ITEMS <= item_count:
                columns.extend(added)
                indices.append(index)
                break
        else:
            partitions.append(Partition(list(dimensions[index]), [index]))
    return partitions

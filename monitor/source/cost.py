"""What a daily run costs the source, in queries and days of rows."""

import math
from dataclasses import dataclass

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.source.planner import TARGET_CHUNK_ROWS


@dataclass(frozen=True)
class RunCost:
    """The cost of a run with one new day, after the first run and with a final baseline."""

    query_count: int
    day_count: int
    """The days of rows that the queries cover together, if no earlier day has changed."""
    max_day_count: int
    """The same if labels have changed on every day of the revisit period."""


def estimate_daily_cost(model: Model, rows_per_day: float = 0) -> RunCost:
    """Return the cost of a daily run on a source with about `rows_per_day` rows a day."""
    open_day_count = math.ceil(model.labels.revisit / DAY)
    # The checksums include the day before the open ones, which shows whether rows are purged.
    checksum_day_count = open_day_count + 1 if open_day_count else 0
    # The new day, and the day that turns final.
    read_day_count = 2 if open_day_count else 1
    # While labels are awaited, yesterday is read as well, and one query counts the labels so far.
    waiting_day_count = math.ceil(model.labels.delay / DAY)
    read_day_count += bool(waiting_day_count)
    # Days that do not fit in one chunk may each be counted before they are read.
    read_query_count = (
        1 if rows_per_day * read_day_count <= TARGET_CHUNK_ROWS else 2 * read_day_count
    )
    return RunCost(
        query_count=1 + read_query_count + bool(waiting_day_count),
        day_count=checksum_day_count + waiting_day_count + read_day_count,
        max_day_count=checksum_day_count
        + waiting_day_count
        + open_day_count
        + 1
        + bool(waiting_day_count),
    )

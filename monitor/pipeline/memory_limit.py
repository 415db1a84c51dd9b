"""Refuses a baseline that would not fit in the memory or the disk space available."""

import math
import re
import resource
from contextlib import suppress
from pathlib import Path

from monitor.detection.calculator import MetricCalculator
from monitor.errors import BaselineError
from monitor.spooling import MAX_IN_MEMORY_BYTES, measure_spool_space
from monitor.stats.grouped_scores import GroupedScores

# Measured: the peak memory of pooling, divided by the size of what it holds in memory.
_PEAK_MEMORY_FACTOR = 2.5
# The scores are in one file, and those of the largest series are sorted in another.
_DISK_FACTOR = 2
# The arrays that are too small for a file, in all threads.
_MAX_BUFFER_BYTES = 3 * MAX_IN_MEMORY_BYTES
# The days that are still to be read may be smaller than those read so far.
_MIN_UNREAD_DAY_SHARE = 0.5
# Smaller baselines are within the variation of the process's other memory.
_MIN_CHECKED_BYTES = 16 * 2**20
_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
MEMORY_ADVICE = (
    "Shorten the baseline, set source.round_scores, sample rows in source.query, or give the "
    "process more memory."
)
DISK_ADVICE = "Set TMPDIR to a writable directory with more space, or shorten the baseline."


class BaselineSize:
    """Adds up the memory and the disk space that pooling a baseline takes, while it is read."""

    def __init__(self, calculator: MetricCalculator) -> None:
        self._calculator = calculator
        self._item_bytes, self._group_bytes, self._working_bytes = 0, 0.0, 0.0

    def add_scores(self, scores: GroupedScores, read_share: float) -> None:
        """Raise BaselineError if the baseline, of which `read_share` is now read, cannot fit."""
        pooled = self._calculator.partition_groups(scores)
        self._item_bytes += pooled.item_bytes
        keys = pooled.score_groups.drop("day", "rows", "item_count")
        self._group_bytes += (
            pooled.score_groups.estimated_size() * keys.n_unique() / max(1, len(keys))
        )
        self._working_bytes += self._estimate_working_bytes(scores)
        min_scale = 1 + _MIN_UNREAD_DAY_SHARE * (1 / read_share - 1)
        held_bytes = self._item_bytes + self._group_bytes
        if min_scale * held_bytes < _MIN_CHECKED_BYTES:
            return
        unspooled_bytes = _PEAK_MEMORY_FACTOR * held_bytes
        spooled_bytes = _PEAK_MEMORY_FACTOR * self._group_bytes + self._working_bytes
        memory_bytes = min(unspooled_bytes, spooled_bytes + _MAX_BUFFER_BYTES * read_share)
        file_bytes = self._item_bytes if self._item_bytes > MAX_IN_MEMORY_BYTES else 0
        buffer_bytes = held_bytes - file_bytes
        limits = [
            ("memory", memory_bytes, measure_free_memory() + buffer_bytes, MEMORY_ADVICE),
            ("memory", unspooled_bytes, _measure_address_space() + buffer_bytes, MEMORY_ADVICE),
        ]
        if min_scale * self._item_bytes > MAX_IN_MEMORY_BYTES:
            free_bytes = measure_spool_space() + file_bytes
            limits.append(
                ("temporary files", _DISK_FACTOR * self._item_bytes, free_bytes, DISK_ADVICE)
            )
        for name, needed_bytes, available_bytes, advice in limits:
            if min_scale * needed_bytes > available_bytes:
                raise BaselineError(
                    f"The baseline needs about {needed_bytes / read_share / 1e6:,.0f} MB of "
                    f"{name}, and {available_bytes / 1e6:,.0f} MB are available. {advice}"
                )

    def _estimate_working_bytes(self, scores: GroupedScores) -> float:
        """Return the memory that the overall series takes, beside its scores in files."""
        options = self._calculator.options
        if len(scores.columns) > 1 or options.columns.threshold:
            return _PEAK_MEMORY_FACTOR * scores.item_bytes
        # A flag for each item, and an index for each positive.
        positives = scores.score_groups["item_count"].filter(scores.score_groups["outcome"] == 1)
        return float(scores.item_counts.sum()) + 8 * float(positives.sum())


def measure_available_memory() -> float:
    """Return the bytes that the machine, the cgroup and RLIMIT_AS allow, or infinity if unknown."""
    return min(measure_free_memory(), _measure_address_space())


def measure_free_memory() -> float:
    limits = [math.inf]
    with suppress(OSError, KeyError):
        memory = _read_counters(Path("/proc/meminfo"))
        limits.append(1024 * (memory["MemAvailable"] + memory["SwapFree"]))
    for directory, limit_name, usage_key in (
        (_CGROUP_DIRECTORY, "memory.max", "anon"),
        (_CGROUP_DIRECTORY / "memory", "memory.limit_in_bytes", "total_rss"),
    ):
        # Without a limit, the file holds "max".
        with suppress(OSError, KeyError, ValueError):
            usage = _read_counters(directory / "memory.stat")[usage_key]
            limits.append(int((directory / limit_name).read_text()) - usage)
    return max(0, min(limits))


def _measure_address_space() -> float:
    """Return the bytes that RLIMIT_AS leaves. Mapped files count towards it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        with suppress(OSError, KeyError):
            return max(0, limit - 1024 * _read_counters(Path("/proc/self/status"))["VmSize"])
    return math.inf


def _read_counters(path: Path) -> dict[str, int]:
    pairs = re.findall(r"^(\w+):?\s+(\d+)", path.read_text(), re.MULTILINE)
    return {name: int(value) for name, value in pairs}

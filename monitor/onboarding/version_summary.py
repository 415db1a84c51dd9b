"""Lists the values of `columns.version` for the `check` command."""

from datetime import date

import polars as pl

from monitor.config.model import Model
from monitor.config.version_models import build_version_model
from monitor.segments import format_version

_MAX_SAMPLED_VERSIONS = 3
_MAX_LISTED_VERSIONS = 8


def summarize_versions(counts: pl.DataFrame) -> pl.DataFrame:
    """Return `version`, `rows` and `days` in order of first day, from `count_versions`."""
    ordered = counts.sort("day", "rows", "version", descending=[False, True, False])
    return ordered.group_by("version", maintain_order=True).agg(pl.sum("rows"), days="day")


def select_sampled_versions(
    model: Model, versions: pl.DataFrame, sample_days: list[date]
) -> list[tuple[Model, list[date]]]:
    """Return the settings and sample days of the last versions to serve on them, newest first."""
    selected = []
    for index, (name, days) in enumerate(versions.select("version", "days").iter_rows()):
        if shared_days := sorted(set(days).intersection(sample_days)):
            version_model = build_version_model(model, name, days, is_first=index == 0)
            version_model = version_model or model.select_version(name).start_baseline_on(days[0])
            selected.append((version_model, shared_days))
    selected.sort(key=lambda pair: pair[1][-1])
    return selected[::-1][:_MAX_SAMPLED_VERSIONS]


def describe_versions(versions: pl.DataFrame) -> list[str]:
    """Return a line for each of the versions that served last."""
    latest = versions.sort(pl.col("days").list.last(), maintain_order=True)
    lines = [
        f"{format_version(name)}: {days[0]} to {days[-1]}, {row_count:,} rows"
        for name, row_count, days in latest.tail(_MAX_LISTED_VERSIONS).reverse().iter_rows()
    ]
    omitted_count = len(versions) - len(lines)
    return [*lines, f"and {omitted_count:,} earlier"] if omitted_count else lines

"""The limits on the number of a model's segments, and on the size of their values."""

import polars as pl

from monitor.config.options import ModelOptions

MAX_SEGMENT_VALUE_BYTES = 4096


def select_distinct_segments(options: ModelOptions, segments: pl.DataFrame) -> pl.DataFrame:
    """Return the first row of each segment, which is all that `find_segment_violation` needs."""
    aliases = dict(zip(options.segment_columns, segments.columns, strict=True))
    keys = (
        [pl.col(aliases[name]).to_physical() for name in names] for names in options.dimensions[1:]
    )
    is_first = [(pl.struct(key) if key[1:] else key[0]).is_first_distinct() for key in keys]
    return segments.filter(pl.any_horizontal(is_first))


def find_segment_violation(options: ModelOptions, segments: pl.DataFrame) -> str | None:
    """Return the message for a limit that `segments`, a column per segment column, exceeds."""
    aliases = dict(zip(options.segment_columns, segments.columns, strict=True))
    for column, alias in aliases.items():
        values = segments[alias].unique().cast(pl.String)
        if (values.str.len_bytes() > MAX_SEGMENT_VALUE_BYTES).any():
            return (
                f"The segment column {column!r} has a value of more than "
                f"{MAX_SEGMENT_VALUE_BYTES:,} bytes. Remove it from segments, or shorten it."
            )
    if len(segments) * len(options.dimensions) <= options.max_segments:
        return None
    segment_count = 1 + sum(
        segments.n_unique([aliases[column] for column in dimension])
        for dimension in options.dimensions[1:]
    )
    if segment_count <= options.max_segments:
        return None
    value_counts = {column: segments[alias].n_unique() for column, alias in aliases.items()}
    largest_column = max(value_counts, key=value_counts.__getitem__)
    return (
        f"The model has more than {options.max_segments:,} segments (max_segments): the column "
        f"{largest_column!r} alone has at least {value_counts[largest_column]:,} values. "
        "Remove it from segments, or raise the limit. An id belongs in columns.entity."
    )

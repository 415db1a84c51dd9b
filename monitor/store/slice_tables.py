"""The tables of the search for slices, on `tables.metadata`."""

import sqlalchemy as sa

from monitor.store.tables import define_key, define_required, metadata

# What is left to search of a baseline once the source has purged its rows.
slice_sums = sa.Table(
    "rocwatch_slice_sums",
    metadata,
    define_key("model", sa.Text),
    define_key("baseline_version", sa.Integer),
    # Empty for a binary model.
    define_key("class_name", sa.Text),
    # Each column's bins, and how much the baseline's days vary.
    define_required("details", sa.JSON),
    # Parquet: the weights per column, bin, class and range of scores.
    define_required("cells", sa.LargeBinary),
)

# Digests of what a model's last run has read, so that an idle run reads nothing.
slice_runs = sa.Table(
    "rocwatch_slice_runs",
    metadata,
    define_key("model", sa.Text),
    define_required("baseline_digest", sa.Text),
    define_required("window_digest", sa.Text),
)

"""The tables of label histograms, on `tables.metadata`."""

import sqlalchemy as sa

from monitor.store.tables import define_key, define_required, metadata

label_histograms = sa.Table(
    "rocwatch_label_histograms",
    metadata,
    define_key("model", sa.Text),
    # Of `days` and `counts`, so that readers can skip histograms that have not changed.
    define_required("digest", sa.Text),
    define_required("inputs", sa.JSON),
    define_required("edges", sa.JSON),
    # Parquet: the frames of `LabelHistograms`.
    *(define_required(name, sa.LargeBinary) for name in ("days", "counts", "arrivals", "vintages")),
)

"""The tables of drift, on `tables.metadata`. Each `kind` is that of a drift alert."""

import sqlalchemy as sa

from monitor.store.tables import define_key, define_required, metadata

RESULT_METRICS = (
    "expected_row_count", "psi", "mean", "baseline_mean", "null_share", "baseline_null_share",
    "unseen_share", "predicted_positive_share", "baseline_predicted_positive_share",
)  # fmt: skip

drift_references = sa.Table(
    "rocwatch_drift_references",
    metadata,
    # A version's key for its scores, and otherwise the model's name.
    define_key("model", sa.Text),
    define_key("kind", sa.Text),
    # The settings that the bins and summaries depend on.
    define_required("identity", sa.JSON),
    define_required("first_day", sa.Date),
    define_required("last_day", sa.Date),
    # Earlier runs had evaluated the days up to this one when the reference was created.
    sa.Column("last_old_day", sa.Date),
    define_required("bins", sa.JSON),
    # The names of the bins in the results' histograms, by feature, class or the empty string.
    define_required("bin_labels", sa.JSON),
)

drift_summaries = sa.Table(
    "rocwatch_drift_summaries",
    metadata,
    define_key("model", sa.Text),
    define_key("kind", sa.Text),
    define_key("day", sa.Date),
    define_required("row_count", sa.BigInteger),
    # False for volume, if the day's results are from a later read than its summaries; for scores,
    # if its results lack `score_psi`; for features, if its rows have changed since the sample.
    define_required("synced", sa.Boolean),
    # The histogram and statistics of each series.
    define_required("summaries", sa.LargeBinary),
)

# The days up to the latest checkpoint have been tested as their summaries now are.
drift_checkpoints = sa.Table(
    "rocwatch_drift_checkpoints",
    metadata,
    define_key("model", sa.Text),
    define_key("day", sa.Date),
    define_required("checkpoint", sa.JSON),
)

drift_results = sa.Table(
    "rocwatch_drift_results",
    metadata,
    define_key("model", sa.Text),
    define_key("day", sa.Date),
    define_key("kind", sa.Text),
    # Empty for volume and scores.
    define_key("feature", sa.Text),
    define_key("series_id", sa.BigInteger),
    define_required("severity", sa.Text),
    define_required("row_count", sa.BigInteger),
    *(sa.Column(name, sa.Double) for name in RESULT_METRICS),
    # JSON arrays of each bin's share. Only the largest series have them.
    sa.Column("histogram", sa.Text),
    sa.Column("baseline_histogram", sa.Text),
)

"""The store's tables. The migrations create them, and a test checks that both agree."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timezone-aware timestamp. SQLite stores no zone, so values are converted to UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def define_required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def define_key(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, primary_key=True, autoincrement=False)


def _define_metric_columns() -> list[sa.Column[Any]]:
    counts = ("n_pos", "n_neg", "n_unlabelled", "n_invalid")
    auc_names = ("auc", "auc_variance", "auc_ci_low", "auc_ci_high")
    return [
        *(define_required(name, sa.BigInteger) for name in counts),
        *(sa.Column(name, sa.Double) for name in (*auc_names, "partial_auc", "average_precision")),
        # A JSON object of the remaining fields, whose keys depend on the settings.
        define_required("details", sa.Text),
    ]


def _define_curve_columns() -> list[sa.Column[Any]]:
    return [
        define_key("series_id", sa.BigInteger),
        # Empty for the champion, otherwise the challenger's name.
        define_key("scorer", sa.Text),
        # Big-endian float64 triples of threshold, true positives and false positives.
        define_required("points", sa.LargeBinary),
        # Triples of row count, sum of scores and positive count, per calibration bin.
        sa.Column("reliability", sa.LargeBinary),
    ]


metadata = sa.MetaData()

# The columns of a result that later stages of a run fill in.
ESTIMATE_COLUMNS: dict[str, Any] = {
    "estimated_auc": sa.Double,
    "estimated_auc_ci_low": sa.Double,
    "estimated_auc_ci_high": sa.Double,
    "estimate_unreliable": sa.Boolean,
}
LABEL_FREE_COLUMNS: dict[str, Any] = {
    "score_psi": sa.Double,
    "predicted_positive_share": sa.Double,
    **ESTIMATE_COLUMNS,
}

# The prefix lets the store share a database with other tables, the predictions included.
models = sa.Table(
    "rocwatch_models",
    metadata,
    define_key("name", sa.Text),
    # False once the model has left the settings.
    define_required("active", sa.Boolean),
    sa.Column("baseline_version", sa.Integer),
    # Incremented by every write, so that readers can invalidate their caches.
    define_required("revision", sa.BigInteger),
    # The fencing token, incremented with each lease. A write with an older token is rejected.
    define_required("fence", sa.BigInteger),
    # Alerts do not yet reflect the days from this one on.
    sa.Column("replay_from", sa.Date),
    define_required("failures", sa.Integer),
    sa.Column("last_error", sa.Text),
    sa.Column("last_attempt_at", UtcDateTime),
    sa.Column("last_success_at", UtcDateTime),
    # The settings file that last evaluated the model. Only that file may retire it.
    sa.Column("settings_path", sa.Text),
    # What earlier runs learned about the source, which saves queries.
    sa.Column("source_state", sa.JSON(none_as_null=True)),
    # The versions of the baselines that have been in force, in order.
    sa.Column("baseline_sequence", sa.JSON(none_as_null=True)),
    # The column that `version_days` was counted by.
    sa.Column("version_column", sa.Text),
)

# A model with `columns.version` keeps each version's state, series, baselines, days, results and
# curves under a model key, which is the model's name and the version.
version_days = sa.Table(
    "rocwatch_version_days",
    metadata,
    define_key("model", sa.Text),
    define_key("model_version", sa.Text),
    define_key("day", sa.Date),
    define_required("row_count", sa.BigInteger),
)

series = sa.Table(
    "rocwatch_series",
    metadata,
    define_key("id", sa.BigInteger),
    define_required("model", sa.Text),
    # A JSON object of column to value.
    define_required("segment", sa.Text),
    sa.Column("class_name", sa.Text),
    define_required("dimension", sa.Text),
    define_required("label", sa.Text),
    sa.Index("rocwatch_series_by_model", "model"),
)

baselines = sa.Table(
    "rocwatch_baselines",
    metadata,
    define_key("model", sa.Text),
    define_key("version", sa.Integer),
    # The settings that define the baseline, and a digest of those that select its metrics.
    define_required("identity", sa.JSON),
    define_required("options_digest", sa.Text),
    sa.Column("start_day", sa.Date),
    sa.Column("end_day", sa.Date),
    define_required("first_monitored_day", sa.Date),
    define_required("provisional", sa.Boolean),
    define_required("built_at", UtcDateTime),
    # A checksum per day while the rows may still change, and null once they are final.
    sa.Column("checksums", sa.JSON(none_as_null=True)),
    # Parquet: the metrics of each series, pooled and per day.
    define_required("pooled", sa.LargeBinary),
    define_required("daily", sa.LargeBinary),
)

baseline_results = sa.Table(
    "rocwatch_baseline_results",
    metadata,
    define_key("model", sa.Text),
    define_key("version", sa.Integer),
    define_key("series_id", sa.BigInteger),
    *_define_metric_columns(),
)

baseline_curves = sa.Table(
    "rocwatch_baseline_curves",
    metadata,
    define_key("model", sa.Text),
    define_key("version", sa.Integer),
    *_define_curve_columns(),
)

days = sa.Table(
    "rocwatch_days",
    metadata,
    define_key("model", sa.Text),
    define_key("day", sa.Date),
    sa.Column("baseline_version", sa.Integer),
    # The overall status.
    define_required("status", sa.Text),
    define_required("row_count", sa.BigInteger),
    # Computed after its revisit period, and so not read again.
    define_required("final", sa.Boolean),
    # The day's inputs: a digest of the settings and baseline, and a checksum of the rows.
    define_required("input_digest", sa.Text),
    define_required("checksum", sa.JSON),
    # The serialized DetectorState at the end of the day. `{}` once retention has expired it.
    define_required("checkpoint", sa.JSON),
    # Parquet: the metrics of each series that a replay of the alert rules reads.
    sa.Column("metrics_snapshot", sa.LargeBinary),
)

results = sa.Table(
    "rocwatch_results",
    metadata,
    define_key("model", sa.Text),
    define_key("day", sa.Date),
    define_key("series_id", sa.BigInteger),
    sa.Column("baseline_version", sa.Integer),
    define_required("status", sa.Text),
    define_required("severity", sa.Text),
    *(
        sa.Column(name, sa.Double)
        for name in ("baseline_auc", "statistic", "p_value", "p_adjusted")
    ),
    *_define_metric_columns(),
    *(sa.Column(name, type_) for name, type_ in LABEL_FREE_COLUMNS.items()),
)

curves = sa.Table(
    "rocwatch_curves",
    metadata,
    define_key("model", sa.Text),
    define_key("day", sa.Date),
    *_define_curve_columns(),
)

alerts = sa.Table(
    "rocwatch_alerts",
    metadata,
    define_key("id", sa.Text),
    define_required("model", sa.Text),
    define_required("series_id", sa.BigInteger),
    sa.Column("baseline_version", sa.Integer),
    define_required("kind", sa.Text),
    define_required("severity", sa.Text),
    define_required("opened", sa.Date),
    sa.Column("closed", sa.Date),
    sa.Column("close_reason", sa.Text),
    define_required("details", sa.JSON),
    # It has closed since notifications were last enqueued.
    define_required("notification_pending", sa.Boolean),
    define_required("incident", sa.Text),
    sa.Column("critical_since", sa.Date),
    sa.Column("worsened_on", sa.Date),
    define_required("worsening_count", sa.Integer),
    sa.Column("acknowledged", UtcDateTime),
    define_required("comments", sa.JSON),
    sa.Column("model_version", sa.Text),
    sa.Column("feature", sa.Text),
    sa.Column("finding", sa.JSON(none_as_null=True)),
    sa.Index("rocwatch_alerts_by_model", "model", "closed"),
    # A covering index for the alerts that were open on a given day.
    sa.Index("rocwatch_alerts_by_series", "model", "series_id", "opened", "closed", "severity"),
)

# The notification log: the alerts that each channel knows, or that are queued for its digest.
notified_alerts = sa.Table(
    "rocwatch_notified_alerts",
    metadata,
    define_key("channel", sa.Text),
    define_key("alert_id", sa.Text),
    define_required("severity", sa.Text),
    define_required("incident", sa.Text),
    define_required("worsening_count", sa.Integer),
    define_required("announced", sa.Boolean),
)

# The last message with new warnings to each chat or email channel.
digests = sa.Table(
    "rocwatch_digests",
    metadata,
    define_key("channel", sa.Text),
    define_required("enqueued_at", UtcDateTime),
    define_required("message_id", sa.Text),
)

outbox = sa.Table(
    "rocwatch_outbox",
    metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    define_required("id", sa.Text),
    define_required("channel", sa.Text),
    define_required("model", sa.Text),
    define_required("payload", sa.JSON),
    # The text in sections, which delivery truncates to the service's length limit.
    define_required("outline", sa.JSON),
    define_required("created_at", UtcDateTime),
    # pending, sent or failed
    define_required("state", sa.Text),
    define_required("attempts", sa.Integer),
    sa.Column("attempted_at", UtcDateTime),
    define_required("next_attempt_at", UtcDateTime),
    # `next_attempt_at` comes from the receiver's Retry-After header.
    define_required("throttled", sa.Boolean),
    sa.Column("last_error", sa.Text),
    # The entries of the notification log before and after it, so that a refusal can be reverted.
    sa.Column("log_changes", sa.JSON(none_as_null=True)),
    sa.Index("rocwatch_outbox_by_state", "state", "channel"),
)

silences = sa.Table(
    "rocwatch_silences",
    metadata,
    define_key("id", sa.Text),
    sa.Column("model", sa.Text),
    define_required("segment", sa.JSON),
    define_required("reason", sa.Text),
    define_required("created_at", UtcDateTime),
    define_required("expires_at", UtcDateTime),
)

# Days that are left out of a model's baselines and alerts. Their results are kept.
exclusions = sa.Table(
    "rocwatch_exclusions",
    metadata,
    define_key("id", sa.Text),
    define_required("model", sa.Text),
    define_required("first_day", sa.Date),
    define_required("last_day", sa.Date),
    define_required("reason", sa.Text),
    define_required("created_at", UtcDateTime),
)

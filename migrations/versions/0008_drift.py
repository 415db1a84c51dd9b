"""Adds the tables of volume, score and feature drift."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def _define_keys(**types: Any) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, type_, primary_key=True, autoincrement=False)
        for name, type_ in types.items()
    ]


def _define_required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def upgrade() -> None:
    op.create_table(
        "rocwatch_drift_references",
        *_define_keys(model=sa.Text, kind=sa.Text),
        *_define_required(identity=sa.JSON, first_day=sa.Date, last_day=sa.Date),
        sa.Column("last_old_day", sa.Date),
        *_define_required(bins=sa.JSON, bin_labels=sa.JSON),
    )
    op.create_table(
        "rocwatch_drift_summaries",
        *_define_keys(model=sa.Text, kind=sa.Text, day=sa.Date),
        *_define_required(row_count=sa.BigInteger, synced=sa.Boolean, summaries=sa.LargeBinary),
    )
    op.create_table(
        "rocwatch_drift_checkpoints",
        *_define_keys(model=sa.Text, day=sa.Date),
        *_define_required(checkpoint=sa.JSON),
    )
    metrics = (
        "expected_row_count", "psi", "mean", "baseline_mean", "null_share", "baseline_null_share",
        "unseen_share", "predicted_positive_share", "baseline_predicted_positive_share",
    )  # fmt: skip
    op.create_table(
        "rocwatch_drift_results",
        *_define_keys(
            model=sa.Text, day=sa.Date, kind=sa.Text, feature=sa.Text, series_id=sa.BigInteger
        ),
        *_define_required(severity=sa.Text, row_count=sa.BigInteger),
        *(sa.Column(name, sa.Double) for name in metrics),
        *(sa.Column(name, sa.Text) for name in ("histogram", "baseline_histogram")),
    )

"""Adds model versions, the sequence of baselines in force, and the fields that need no labels."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("rocwatch_models", sa.Column("baseline_sequence", sa.JSON))
    op.add_column("rocwatch_models", sa.Column("version_column", sa.Text))
    op.add_column("rocwatch_alerts", sa.Column("model_version", sa.Text))
    op.add_column("rocwatch_alerts", sa.Column("feature", sa.Text))
    op.add_column("rocwatch_alerts", sa.Column("finding", sa.JSON))
    estimates = ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high")
    for name in ("score_psi", "predicted_positive_share", *estimates):
        op.add_column("rocwatch_results", sa.Column(name, sa.Double))
    op.add_column("rocwatch_results", sa.Column("estimate_unreliable", sa.Boolean))
    op.create_table(
        "rocwatch_version_days",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("model_version", sa.Text, primary_key=True),
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("row_count", sa.BigInteger, nullable=False),
    )

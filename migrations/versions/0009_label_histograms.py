"""Adds the histograms of days whose labels are incomplete."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    frames = ("days", "counts", "arrivals", "vintages")
    op.create_table(
        "rocwatch_label_histograms",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("inputs", sa.JSON, nullable=False),
        sa.Column("edges", sa.JSON, nullable=False),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in frames),
    )

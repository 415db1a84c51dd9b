"""Adds the baseline sums that the search for slices needs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "rocwatch_slice_sums",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("baseline_version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("class_name", sa.Text, primary_key=True),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("cells", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "rocwatch_slice_runs",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("baseline_digest", sa.Text, nullable=False),
        sa.Column("window_digest", sa.Text, nullable=False),
    )

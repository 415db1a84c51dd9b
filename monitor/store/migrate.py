"""Checks the store's schema revision, and upgrades it."""

from importlib.resources import files

import sqlalchemy as sa

from monitor.errors import NewerStoreError, StoreError

# The other modules add their tables to `tables.metadata`.
from monitor.store import drift_tables, label_tables, slice_tables, tables  # noqa: F401
from monitor.store.database import Store

# The latest revision. As a constant, it lets commands check a store without importing Alembic.
HEAD = "0011"
VERSION_TABLE = "rocwatch_schema_version"

_MIGRATION_LOCK_KEY = 0x726F6377
# As Alembic creates it.
_version_table = sa.Table(
    VERSION_TABLE,
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def get_schema_revision(store: Store) -> str | None:
    """Return the revision, or None without tables. Raises NewerStoreError if it is above HEAD."""
    if store.file and not store.file.exists():
        return None
    with store.read() as connection:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return None
        revision: str | None = connection.scalar(_version_table.select())
    # Revisions are numbered in order.
    if revision and revision > HEAD:
        raise NewerStoreError(
            f"The store {store.database} was written by a newer release (schema {revision}; this "
            f"release knows {HEAD}). Upgrade rocwatch, or restore a backup."
        )
    return revision


def is_initialized(store: Store) -> bool:
    """Return whether the store has tables. Raises StoreError if they need a migration."""
    revision = get_schema_revision(store)
    if revision not in (None, HEAD):
        raise StoreError(
            f"The store {store.database} is from an older release. Run: rocwatch migrate"
        )
    return revision == HEAD


def migrate_store(store: Store) -> None:
    """Run the pending migrations in one transaction, one process at a time."""
    if get_schema_revision(store) == HEAD:
        return
    if store.file and not store.file.parent.is_dir():
        raise StoreError(f"The store's directory {store.file.parent} does not exist.")
    with store.write() as connection:
        if not store.file:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_KEY)))
        if store.file and not sa.inspect(connection).get_table_names():
            _create_tables(connection)
        else:
            run_migrations(connection)


def _create_tables(connection: sa.Connection) -> None:
    """Create a new SQLite store without Alembic, which would add 7% to a small first run."""
    for metadata in (tables.metadata, _version_table.metadata):
        metadata.create_all(connection, checkfirst=False)
    connection.execute(_version_table.insert().values(version_num=HEAD))


def run_migrations(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    location = str(files("monitor") / "migrations")
    config.set_main_option("script_location", location.replace("%", "%%"))
    command.upgrade(config, "head")

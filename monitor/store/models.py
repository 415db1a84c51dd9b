"""Each model's state in the store, and the fenced lease that permits writing it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from monitor.errors import ModelBusyError
from monitor.segments import MODEL_KEY_SEPARATOR, split_model_key
from monitor.store.database import Store, insert_missing
from monitor.store.locks import set_stall_timeout, try_lock
from monitor.store.tables import models

# The statements of every run are built once, since building one takes longer than running it.
_IS_MODEL = models.c.name == sa.bindparam("model")
_SELECT_MODEL = sa.select(models).where(_IS_MODEL)
_UPDATE_MODEL = models.update().where(_IS_MODEL).values(revision=models.c.revision + 1)
_UPDATE_LEASED_MODEL = _UPDATE_MODEL.where(models.c.fence == sa.bindparam("lease_fence"))
_INCREMENT_FENCE = (
    models.update().where(_IS_MODEL).values(fence=models.c.fence + 1).returning(models.c.fence)
)


@dataclass(frozen=True)
class ModelState:
    """A row of the models table."""

    name: str
    active: bool = True
    baseline_version: int | None = None
    revision: int = 0
    fence: int = 0
    replay_from: date | None = None
    failures: int = 0
    last_error: str | None = None
    last_attempt_at: datetime | None = None
    last_success_at: datetime | None = None
    settings_path: str | None = None
    source_state: dict[str, Any] | None = None
    baseline_sequence: list[int] | None = None
    version_column: str | None = None


def get_model_states(connection: sa.Connection) -> dict[str, ModelState]:
    """Return the state of every model, without those of their versions."""
    query = sa.select(models).where(~models.c.name.contains(MODEL_KEY_SEPARATOR))
    rows = connection.execute(query.order_by(models.c.name))
    return {row.name: ModelState(**row._asdict()) for row in rows}


def get_version_states(connection: sa.Connection, name: str) -> dict[str, ModelState]:
    """Return the states of the versions of the model `name`, by model key."""
    prefix = name + MODEL_KEY_SEPARATOR
    query = sa.select(models).where(models.c.name.startswith(prefix, autoescape=True))
    return {row.name: ModelState(**row._asdict()) for row in connection.execute(query)}


def save_version_state(connection: sa.Connection, key: str, **values: Any) -> None:
    if not _update_model(connection, key, **values):
        insert_missing(connection, models, [vars(ModelState(key, **values))])


def get_model_state(connection: sa.Connection, name: str) -> ModelState:
    """Return the stored state, or the initial state of a model that has never run."""
    row = connection.execute(_SELECT_MODEL, {"model": name}).first()
    return ModelState(**row._asdict()) if row else ModelState(name)


def _update_model(connection: sa.Connection, name: str, **values: Any) -> bool:
    """Return whether the row exists. Increments its revision, and locks the row."""
    return connection.execute(_UPDATE_MODEL, values | {"model": name}).rowcount > 0


def request_replay(connection: sa.Connection, name: str, day: date) -> None:
    """Record that the alert rules must be replayed from `day`, or from an earlier pending day."""
    pending_day = get_model_state(connection, name).replay_from
    _update_model(connection, name, replay_from=min(day, pending_day or day))


@dataclass
class _LeaseActivity:
    """Shared by the leases of a model and of its versions."""

    has_written: bool = False
    # By query and arguments, since the last write.
    results: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelLease:
    """Exclusive write access to one model and its versions. `fence` is its fencing token."""

    store: Store
    # The model key whose state `write` sets.
    model: str
    fence: int
    _activity: _LeaseActivity = field(default_factory=_LeaseActivity)

    @property
    def has_written(self) -> bool:
        return self._activity.has_written

    @property
    def state(self) -> ModelState:
        return self.read(get_model_state, self.model)

    def read[*Args, Result](
        self, query: Callable[[sa.Connection, *Args], Result], *args: *Args
    ) -> Result:
        """Return `query(connection, *args)`, cached until the next write. Do not modify it.

        `query` must read only this model's rows, which no other process can change.
        """
        results = self._activity.results
        if (query, args) not in results:
            with self.store.open_connection() as connection:
                results[query, args] = query(connection, *args)
        result: Result = results[query, args]
        return result

    @contextmanager
    def write(self, **values: Any) -> Iterator[sa.Connection]:
        """Yield a transaction that has set the ModelState fields in `values`.

        Raises ModelBusyError if another process has acquired a later lease.
        """
        name, version = split_model_key(self.model)
        parameters = {"model": name, "lease_fence": self.fence}
        parameters |= values if version is None else {}
        self._activity.has_written = True
        try:
            with self.store.write() as connection:
                if not self.store.file:
                    set_stall_timeout(connection)
                if not connection.execute(_UPDATE_LEASED_MODEL, parameters).rowcount:
                    raise ModelBusyError(f"Another process has taken over the model {name}.")
                if version is not None:
                    save_version_state(connection, self.model, **values)
                yield connection
        finally:
            self._activity.results.clear()

    def update_state(self, **values: Any) -> None:
        with self.write(**values):
            pass


@contextmanager
def acquire_lease(store: Store, name: str) -> Iterator[ModelLease]:
    """Yield the lease of the model `name`. Raises ModelBusyError if another process holds it."""
    with try_lock(store, "evaluate", name) as acquired:
        if not acquired:
            raise ModelBusyError(f"Another process is evaluating the model {name}.")
        with store.write() as connection:
            fence = connection.scalar(_INCREMENT_FENCE, {"model": name})
            if fence is None:
                insert_missing(connection, models, [vars(ModelState(name))])
                fence = connection.scalar(_INCREMENT_FENCE, {"model": name})
        yield ModelLease(store, name, fence)

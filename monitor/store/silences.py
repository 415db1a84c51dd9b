"""Silences, which suppress notifications about some alerts until they expire."""

from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa

from monitor.segments import Segment
from monitor.store.tables import silences

_SELECT_ACTIVE_SILENCES = (
    sa.select(silences)
    .where(silences.c.expires_at > sa.bindparam("now"))
    .order_by(silences.c.expires_at, silences.c.id)
)


@dataclass(frozen=True)
class Silence:
    id: str
    # None matches every model.
    model: str | None
    segment: Segment
    reason: str
    created_at: datetime
    expires_at: datetime

    def covers(self, model: str, segment: Segment) -> bool:
        """Return whether `segment` lies within this silence's. An empty one covers all."""
        return self.model in (None, model) and self.segment.items() <= segment.items()


def add_silence(connection: sa.Connection, silence: Silence) -> None:
    connection.execute(silences.insert(), asdict(silence))


def find_active_silences(connection: sa.Connection, now: datetime) -> list[Silence]:
    """Return the silences in force at `now`, in order of expiry."""
    rows = connection.execute(_SELECT_ACTIVE_SILENCES, {"now": now})
    return [Silence(**row._asdict()) for row in rows]


def remove_silence(connection: sa.Connection, silence_id: str) -> bool:
    """Delete a silence, and return whether it existed."""
    return connection.execute(silences.delete().where(silences.c.id == silence_id)).rowcount > 0

"""The versions of each model's baseline."""

from collections import Counter
from dataclasses import asdict, dataclass, fields
from datetime import date, datetime
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.detection.baseline import BaselineMetrics
from monitor.detection.columns import LABELLED_COUNT
from monitor.store import tables
from monitor.store.database import upsert
from monitor.store.serializers import deserialize_metrics, serialize_metrics
from monitor.store.tables import baselines
from monitor.store.versions import list_model_keys

_COPY_BATCH_SIZE = 1000
_MIN_COVERAGE_SHARE = 0.95
# A key of `BaselineRecord.identity`.
INHERITED_FROM = "inherited_from"


@dataclass(frozen=True)
class BaselineRecord:
    """A row of the baselines table, without its metrics."""

    model: str
    version: int
    identity: dict[str, Any]
    options_digest: str
    start_day: date | None
    end_day: date | None
    first_monitored_day: date
    provisional: bool
    built_at: datetime
    checksums: dict[str, Any] | None

    @property
    def inherited_from(self) -> str | None:
        """The model version whose baseline this is a copy of, if any."""
        return self.identity.get(INHERITED_FROM)

    @property
    def has_labels(self) -> bool:
        """Whether two classes have two rows each. Until its labels are due, it may lack them."""
        if self.checksums is None:
            return True
        row_counts = Counter[str]()
        for checksum in self.checksums.values():
            row_counts.update({key: sums[0] for key, sums in checksum.items() if int(key) >= 0})
        return sum(count >= 2 for count in row_counts.values()) >= 2


_SELECT_RECORDS = (
    sa.select(*baselines.c[tuple(field.name for field in fields(BaselineRecord))])
    .filter_by(model=sa.bindparam("model"))
    .order_by(baselines.c.version)
)


def get_baseline_state(record: BaselineRecord | None) -> str:
    """Return `pending` without labels, `provisional` while they arrive, and then `frozen`."""
    if not record or not record.has_labels:
        return "pending"
    return "provisional" if record.provisional else "frozen"


def list_baselines(connection: sa.Connection, model: str) -> list[BaselineRecord]:
    """Return every version, oldest first."""
    return [BaselineRecord(*row) for row in connection.execute(_SELECT_RECORDS, {"model": model})]


def get_baseline(
    connection: sa.Connection, model: str, version: int | None
) -> BaselineRecord | None:
    return next((row for row in list_baselines(connection, model) if row.version == version), None)


def load_baseline_metrics(connection: sa.Connection, record: BaselineRecord) -> BaselineMetrics:
    query = sa.select(baselines.c.pooled, baselines.c.daily)
    row = connection.execute(query.filter_by(model=record.model, version=record.version)).one()
    return BaselineMetrics(deserialize_metrics(row.pooled), deserialize_metrics(row.daily))


def has_enough_labels(
    connection: sa.Connection, own: BaselineRecord, inherited: BaselineRecord
) -> bool:
    """Return whether a version's `own` baseline has the label coverage to replace `inherited`."""

    def compute_coverage(record: BaselineRecord) -> float:
        metrics = load_baseline_metrics(connection, record)
        valid_count = metrics.count_rows(LABELLED_COUNT + pl.col("n_unlabelled"))
        return metrics.count_rows(LABELLED_COUNT) / max(valid_count, 1)

    if not own.provisional:
        return True
    expected_coverage = 1 if inherited.provisional else compute_coverage(inherited)
    return compute_coverage(own) >= _MIN_COVERAGE_SHARE * expected_coverage


def save_baseline(
    connection: sa.Connection, record: BaselineRecord, metrics: BaselineMetrics
) -> None:
    blobs = {"pooled": serialize_metrics(metrics.pooled), "daily": serialize_metrics(metrics.daily)}
    upsert(connection, baselines, [asdict(record) | blobs])


def update_baseline_identity(connection: sa.Connection, record: BaselineRecord) -> None:
    update = baselines.update().filter_by(model=record.model, version=record.version)
    connection.execute(update.values(identity=record.identity))


def copy_baselines(source: sa.Connection, target: sa.Connection, model: str) -> None:
    """Copy a model's baselines, with their series, curves and exclusions, to another store."""
    keys = list_model_keys(source, model)
    for table in (tables.series, baselines, tables.baseline_curves, tables.exclusions):
        rows = source.execute(sa.select(table).where(table.c.model.in_(keys))).mappings()
        for batch in rows.partitions(_COPY_BATCH_SIZE):
            target.execute(table.insert(), [dict(row) for row in batch])

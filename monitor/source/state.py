"""What a run has learned about a source, so that the next one need not query it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any, Self

from monitor.config.model import Model
from monitor.segments import compute_digest


@dataclass
class SourceState:
    """The field names are stored, as the keys of `ModelState.source_state`."""

    settings_digest: str = ""
    """The other fields hold only for the settings with this digest."""
    schema: dict[str, Any] | None = None
    """What `inspect_relation` found. Without it, a run inspects the source again."""
    rows_per_day: float = 0.0
    is_indexed: bool | None = None
    has_sparse_groups: bool = False
    """Whether most rows have a score group of their own, so that the database cannot pack them."""
    untimed_counts: dict[str, int] = field(default_factory=dict)
    """The rows without a time, by the date that their text starts with, or else by ''."""
    run_day: str | None = None
    untimed_count_before_run_day: int | None = None
    run_digest: str | None = None
    run_fence: int = 0
    """The digest of the last successful run's inputs, and the fencing token of its lease."""

    @classmethod
    def from_json(cls, model: Model, stored: Mapping[str, Any] | None) -> Self:
        digest = _compute_settings_digest(model)
        if not stored or stored.get("settings_digest") != digest:
            return cls(digest)
        return cls(**{key.name: stored[key.name] for key in fields(cls) if key.name in stored})

    def start_run(self, today: date) -> None:
        """On the first run of `today`, record the count that earlier days have left."""
        if self.run_day and self.run_day != str(today):
            self.untimed_count_before_run_day = self.untimed_row_count
        self.run_day = str(today)

    @property
    def untimed_row_count(self) -> int:
        return sum(self.untimed_counts.values())

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"untimed_row_count": self.untimed_row_count}


def _compute_settings_digest(model: Model) -> str:
    source = model.source
    # The newer settings are present only when set, so that digests stored without them stay equal.
    roles = ("version", "threshold", "label_time")
    unset_roles = {role for role in roles if not getattr(model.columns, role)}
    return compute_digest(
        str(source.url),
        source.table,
        source.query,
        source.time_format,
        model.columns.model_dump(exclude=unset_roles),
        model.dimension_keys,
        model.max_segments,
        *filter(None, [model.features, sorted(model.segment_bins)]),
    )

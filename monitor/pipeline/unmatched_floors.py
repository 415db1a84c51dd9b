"""Warns about `alerts.floors` and `alerts.overrides` whose segment does not occur in the data."""

import structlog

from monitor.config.model import Model
from monitor.segments import describe_unmatched_segment
from monitor.store.database import Store
from monitor.store.series import list_model_series
from monitor.store.versions import list_current_keys


def log_unmatched_floors(store: Store, model: Model) -> None:
    """Log a warning, with the nearest stored value, for each floor or override without effect."""
    entries = [
        *(("floor", floor.segment) for floor in model.alerts.floors if floor.segment),
        *(("override", item.segment) for item in model.alerts.overrides if item.segment),
    ]
    if not entries:
        return
    with store.read() as connection:
        key = list_current_keys(connection, model)[-1]
        stored_segments = [series.segment for series in list_model_series(connection, key)]
    for name, segment in entries:
        if description := describe_unmatched_segment(segment, stored_segments):
            reason = f"alerts.{name}s: {description}"
            structlog.get_logger().warning(f"{name}_unmatched", model=model.name, reason=reason)

"""Applies `alerts.overrides`, which give single segments other limits than their model has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from monitor.config.options import AlertOptions, ModelOptions
from monitor.segments import compute_series_id
from monitor.stats.arrays import Floats, Integers

LimitName = Literal["alpha", "min_class_count", "min_drop", "min_rate_change"]


@dataclass(frozen=True)
class AlertLimits:
    options: AlertOptions
    # By series id. Of two overrides that set one limit, the later one counts.
    overrides: Mapping[int, Mapping[str, float]] = field(default_factory=dict)

    @classmethod
    def from_options(cls, model: ModelOptions) -> Self:
        overrides: dict[int, dict[str, float]] = {}
        for override in model.alerts.overrides:
            values = override.model_dump(exclude={"segment"}, exclude_none=True)
            for class_name in (None, *model.columns.classes):
                series_id = compute_series_id(model.name, override.segment, class_name)
                overrides.setdefault(series_id, {}).update(values)
        return cls(model.alerts, overrides)

    def get_values(self, name: LimitName, series_ids: Integers) -> Floats:
        values = np.full(len(series_ids), getattr(self.options, name), np.float64)
        for series_id, limits in self.overrides.items():
            if name in limits:
                values[series_ids == series_id] = limits[name]
        return values

    def get_value(self, name: LimitName, series_id: int) -> float:
        return self.overrides.get(series_id, {}).get(name, getattr(self.options, name))

"""View models: one module for each page, and one for each part that pages share.

A view is a TypedDict that is both a template's input and the page's JSON. Its keys are therefore
a public interface, and do not follow the names of Python fields.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.config.options import AlertOptions
from monitor.config.settings import Settings
from monitor.detection.limits import AlertLimits
from monitor.errors import RocwatchError
from monitor.segments import split_model_key
from monitor.store.models import get_model_state
from monitor.store.silences import Silence, find_active_silences
from monitor.store.versions import list_versions
from monitor.web.views.timeline import VersionTimeline


class NotFoundError(RocwatchError):
    """The requested model, segment or page does not exist."""


class PageRange(NamedTuple):
    page: int
    page_count: int
    indices: slice


def paginate_items(item_count: int, requested_page: int, page_size: int) -> PageRange:
    """Return `requested_page`, counted from 1, or the last page if there are fewer."""
    page_count = max(1, math.ceil(item_count / page_size))
    page = min(requested_page, page_count)
    return PageRange(page, page_count, slice((page - 1) * page_size, page * page_size))


@dataclass(frozen=True)
class ViewContext:
    """The input of every view: one snapshot of the store, the settings and the current time."""

    connection: sa.Connection
    settings: Settings
    now: datetime
    # Caches, by model name and by model key.
    _timelines: dict[str, VersionTimeline] = field(default_factory=dict, init=False)
    _limits: dict[str, AlertLimits] = field(default_factory=dict, init=False)

    @cached_property
    def silences(self) -> list[Silence]:
        return find_active_silences(self.connection, self.now)

    def get_model_settings(self, name: str) -> Model | None:
        """Return None for a model removed from the settings. Old messages still link to it."""
        return next((model for model in self.settings.models if model.name == name), None)

    def get_timeline(self, name: str) -> VersionTimeline:
        """Return the versions of the model `name`. Those of a removed column are left out."""
        if name not in self._timelines:
            if model := self.get_model_settings(name):
                has_versions = bool(model.columns.version)
            else:
                has_versions = get_model_state(self.connection, name).baseline_version is None
            versions = list_versions(self.connection, name) if has_versions else []
            self._timelines[name] = VersionTimeline(versions)
        return self._timelines[name]

    def get_limits(self, model_key: str) -> AlertLimits:
        if model_key not in self._limits:
            name, version = split_model_key(model_key)
            model = self.get_model_settings(name)
            if model and version is not None:
                model = model.select_version(version)
            limits = AlertLimits.from_options(model) if model else AlertLimits(AlertOptions())
            self._limits[model_key] = limits
        return self._limits[model_key]

    def get_min_class_count(self, model_key: str, series_id: int) -> int:
        return int(self.get_limits(model_key).get_value("min_class_count", series_id))

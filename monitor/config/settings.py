"""The settings of the whole service."""

from collections import Counter
from collections.abc import Mapping
from datetime import time, timedelta
from socket import gethostname
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from monitor.config.model import Model
from monitor.config.options import UTC
from monitor.config.tags import Tags
from monitor.config.types import (
    Address,
    Duration,
    ListenAddress,
    LocatedError,
    Name,
    PositiveDuration,
    Section,
    TimeOfDay,
    TimeZone,
)
from monitor.config.urls import Database, DatabaseUrl, LinkBase, SecretHttpUrl
from monitor.errors import UsageError

Token = Annotated[SecretStr, Field(min_length=1)]


class Schedule(Section):
    at: TimeOfDay = time(6)
    """Run daily at this time."""
    every: PositiveDuration | None = None
    """Run at this interval instead."""

    @model_validator(mode="after")
    def _check_at_or_every(self) -> Self:
        if len(self.model_fields_set) > 1:
            raise ValueError("takes either at or every")
        return self


class Channel(Section):
    name: Name
    apprise: Token | None = None
    """An Apprise URL: Slack, Teams, email, PagerDuty and more."""
    alertmanager: SecretHttpUrl | None = None
    webhook: SecretHttpUrl | None = None
    secret: Token | None = None
    """Signs a webhook's body with HMAC-SHA256."""
    min_severity: Literal["warning", "critical"] | None = None
    """By default critical for a pager, and otherwise warning."""
    digest: Duration = timedelta(days=7)
    """Chat and email get at most one message with warnings per interval. 0s sends each at once."""
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    """The models whose alerts this channel receives. All by default."""
    tags: Tags = Field(default={})
    """The channel receives only the alerts of models that have all these tags."""
    timeout: PositiveDuration = timedelta(seconds=10)

    def accepts_model(self, name: str, tags: Mapping[str, str]) -> bool:
        return (self.models is None or name in self.models) and self.tags.items() <= tags.items()

    @model_validator(mode="after")
    def _check_single_destination(self) -> Self:
        if sum(url is not None for url in (self.apprise, self.alertmanager, self.webhook)) != 1:
            raise ValueError("needs exactly one of apprise, alertmanager and webhook")
        if self.secret and not self.webhook:
            raise ValueError("secret applies to a webhook only")
        if "digest" in self.model_fields_set and self.digest and not self.apprise:
            raise ValueError("digest applies to chat and email only, which use apprise")
        return self


class Metrics(Section):
    max_segments: Annotated[int, Field(gt=0)] = 500
    """Segments exported per model: overall first, then alerting ones, then the largest."""
    curve_segments: Annotated[int, Field(ge=0)] = 5
    """The worst segments whose curves are exported, in addition to overall."""


class Retention(Section):
    curves: PositiveDuration | None = None
    """Curves of days older than this are deleted. Retained indefinitely by default."""
    results: PositiveDuration | None = None
    """The same for results, and their curves with them."""


class Settings(Section):
    models: Annotated[tuple[Model, ...], Field(min_length=1)]
    include: tuple[Name, ...] = ()
    """Glob patterns of more files, each with models and notify, relative to this file."""
    defaults: dict[str, Any] = Field(default={}, repr=False)
    """Merged into every model when the file is loaded. The model's own value wins."""
    store: DatabaseUrl = Field(default="sqlite:///rocwatch.db", validate_default=True)
    """A SQLite or PostgreSQL URL."""
    listen: ListenAddress = Address("127.0.0.1", 9877)
    external_url: LinkBase | None = None
    """The public URL of the pages, for links in messages."""
    token: Token | None = None
    """Required by the pages and by /metrics when set."""
    timezone: TimeZone = UTC
    """The time zone of day boundaries and of the schedule."""
    schedule: Schedule = Schedule()
    notify: tuple[Channel, ...] = ()
    heartbeat: SecretHttpUrl | None = None
    """Called after each successful run."""
    metrics: Metrics = Metrics()
    retention: Retention = Retention()
    _path: str | None = None

    def model_post_init(self, context: Any, /) -> None:
        self._path = (context or {}).get("path")

    @property
    def path(self) -> str | None:
        """The absolute path of the settings file, if these settings were loaded from one."""
        return self._path

    @model_validator(mode="before")
    @classmethod
    def _propagate_timezone_to_models(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("models"), list):
            return data
        models = [
            model | {"timezone": model.get("timezone") or data.get("timezone")}
            if isinstance(model, dict)
            else model
            for model in data["models"]
        ]
        return data | {"models": models}

    @field_validator("store")
    @classmethod
    def _check_store_backend(cls, store: Database) -> Database:
        in_memory = store.backend == "sqlite" and (store.url.database or ":memory:") == ":memory:"
        if in_memory or store.backend not in ("sqlite", "postgresql"):
            raise ValueError("must be a SQLite file or a PostgreSQL database")
        return store

    @model_validator(mode="after")
    def _check_store_is_not_a_source(self) -> Self:
        # Sources are read with another copy of SQLite, which would release the store's file locks.
        for index, model in enumerate(self.models):
            if self.store.file and self.store.file == model.source.url.file:
                message = "store must not be the SQLite file of a source"
                raise LocatedError(message, "models", index, "source", "url")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        model_names = [model.name for model in self.models]
        channel_names = [channel.name for channel in self.notify]
        for key, names in (("models", model_names), ("notify", channel_names)):
            for name, count in Counter(names).items():
                if count > 1:
                    raise ValueError(f"{key}: the name {name!r} is used {count} times")
        for index, channel in enumerate(self.notify):
            for name in channel.models or ():
                if name not in model_names:
                    message = f"{channel.name!r} names an unknown model {name!r}"
                    raise LocatedError(message, "notify", index, "models")
        return self

    def select_models(self, name: str | None) -> tuple[Model, ...]:
        """Return the model called `name`, or all models if `name` is None."""
        models = tuple(model for model in self.models if name in (None, model.name))
        if not models:
            valid_names = ", ".join(model.name for model in self.models)
            raise UsageError(f"There is no model {name!r}. The settings have: {valid_names}.")
        return models

    @property
    def tags_by_model(self) -> dict[str, dict[str, str]]:
        return {model.name: model.tags for model in self.models}

    @property
    def link_base(self) -> str:
        """The base URL of links to the pages, without a trailing slash."""
        address = self.listen
        if address.host in ("0.0.0.0", "::"):
            address = Address(gethostname(), address.port)
        return (self.external_url or f"http://{address}").rstrip("/")

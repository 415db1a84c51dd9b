"""Builds the templates' links: URLs on the served site, and anchors in the static report."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import urlencode, urlsplit

from monitor.config.settings import Settings
from monitor.segments import compute_series_id


def get_path_prefix(settings: Settings) -> str:
    """Return the path of `external_url` without a trailing slash. It may be empty."""
    return urlsplit(settings.link_base).path


@dataclass(frozen=True)
class SiteLinks:
    """URLs of the served pages. Empty query parameters are omitted, except for `version`."""

    path_prefix: str
    # Whether a server is there to handle forms and links to other days.
    is_interactive: ClassVar[bool] = True

    def build_fleet_url(self, **query: object) -> str:
        return self._build_url("", query)

    def build_model_url(self, name: str | None = None, **query: object) -> str:
        return self._build_url("model", {"name": name, **query})

    def build_segment_url(self, series_id: str, **query: object) -> str:
        return self._build_url(f"segment/{series_id}", query)

    def build_alerts_url(self, name: str, **query: object) -> str:
        return self._build_url("alerts", {"name": name, **query})

    def build_versions_url(self, name: str, **query: object) -> str:
        return self._build_url("versions", {"name": name, **query})

    def build_incident_url(self, incident_id: str, **query: object) -> str:
        return self._build_url(f"incident/{incident_id}", query)

    def _build_url(self, path: str, query: Mapping[str, object]) -> str:
        query = {
            key: value for key, value in query.items() if value or (key, value) == ("version", "")
        }
        query_string = urlencode(query, doseq=True)
        return f"{self.path_prefix}/{path}{'?' if query_string else ''}{query_string}"


@dataclass(frozen=True)
class ReportLinks:
    """Anchors in the static report. A segment that the report omits has no link."""

    included_series_ids: Collection[str]
    is_interactive: ClassVar[bool] = False

    def build_fleet_url(self) -> str:
        return "#"

    def build_model_url(self, name: str) -> str:
        return f"#model-{compute_series_id(name, {})}"

    def build_segment_url(self, series_id: str, **_query: object) -> str | None:
        return f"#segment-{series_id}" if series_id in self.included_series_ids else None

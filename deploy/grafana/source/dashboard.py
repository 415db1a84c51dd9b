"""The settings that all dashboards share."""

from collections.abc import Iterable

from grafana_foundation_sdk.builders.dashboard import Dashboard, DashboardLink, Row
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType, Panel

Panels = Iterable[Builder[Panel]]


def create_dashboard(name: str, description: str, time_range: str, **links: str) -> Dashboard:
    """Return a dashboard without panels. `links` maps the title of each header link to its URL."""
    dashboard = (
        Dashboard(f"rocwatch / {name.title()}")
        .uid(f"rocwatch-{name}")
        .description(description)
        .tags(["rocwatch"])
        .time(f"now-{time_range}", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
    )
    for title, url in links.items():
        link = DashboardLink(title.title()).type(DashboardLinkType.LINK).icon("dashboard")
        dashboard.link(link.url(url))
    return dashboard


def add_rows(dashboard: Dashboard, drift: Panels, versions: Panels, details: Panels) -> Dashboard:
    """Add the rows that Model and History share. A row that holds its panels is collapsed."""
    dashboard.with_row(Row("Drift"))
    for panel in drift:
        dashboard.with_panel(panel)
    collapsed = {"Versions": versions, "Operating point, calibration and challengers": details}
    for title, panels in collapsed.items():
        row = Row(title)
        for panel in panels:
            row.with_panel(panel)
        dashboard.with_row(row)
    return dashboard

"""Renders views as HTML with the Jinja templates."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.config.model import Model
from monitor.detection.types import DRIFT_KINDS
from monitor.detection.window_test import HISTORY_DAYS
from monitor.web import charts, drift_charts, period_charts, time_charts
from monitor.web.filters import FILTERS
from monitor.web.links import ReportLinks, SiteLinks
from monitor.web.views import ViewContext
from monitor.web.views.history import HISTORY_DAY_OPTIONS, TREND_DAYS
from monitor.web.views.period_report import PeriodReportView
from monitor.web.views.report import build_report_view
from monitor.web.views.versions import POOLED_DAYS


class Renderer:
    def __init__(self, stylesheet_names: Sequence[str] = ("style.css",)) -> None:
        templates = files("monitor.web") / "templates"
        stylesheet = "".join((templates / name).read_text("utf-8") for name in stylesheet_names)
        digest = b64encode(sha256(stylesheet.encode()).digest()).decode()
        # Allows no scripts, no external resources, and no styles except the inlined stylesheet.
        self.content_security_policy = (
            f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; "
            "form-action 'self'; base-uri 'none'"
        )
        self._environment = Environment(
            loader=PackageLoader("monitor.web"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._environment.filters |= FILTERS
        self._environment.globals |= {
            "stylesheet": Markup(stylesheet),
            "content_security_policy": self.content_security_policy,
            "charts": charts,
            "drift_charts": drift_charts,
            "period_charts": period_charts,
            "time_charts": time_charts,
            "drift_kinds": DRIFT_KINDS,
            "pooled_days": POOLED_DAYS,
            "history_day_options": HISTORY_DAY_OPTIONS,
            "max_window_days": HISTORY_DAYS,
            "trend_days": TREND_DAYS,
        }

    def render_html(
        self,
        template: str,
        view: Mapping[str, object],
        links: SiteLinks | ReportLinks,
        now: datetime,
    ) -> str:
        return self._environment.get_template(template).render(view=view, links=links, now=now)


def render_report(context: ViewContext, models: Sequence[Model], day: date | None) -> str:
    """Return the pages of `models` on `day` as one self-contained HTML document."""
    report = build_report_view(context, models, day)
    series_ids = {
        view["series_id"] for section in report["sections"] for view in section["segment_views"]
    }
    return Renderer().render_html("report.html", report, ReportLinks(series_ids), context.now)


def render_period_report(view: PeriodReportView, now: datetime) -> str:
    """Return one self-contained HTML document, with print styles."""
    renderer = Renderer(("style.css", "period_report.css"))
    return renderer.render_html("period_report.html", view, ReportLinks(()), now)

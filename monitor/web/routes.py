"""Maps each page's URL and query parameters to its template and view."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import NamedTuple
from urllib.parse import unquote

from flask import current_app, request
from werkzeug.routing import BaseConverter

from monitor.config.types import parse_day
from monitor.errors import UsageError
from monitor.web.links import get_path_prefix
from monitor.web.views import NotFoundError, ViewContext
from monitor.web.views.alert_lists import build_incident_view, build_open_alerts_view
from monitor.web.views.fleet import build_fleet_view
from monitor.web.views.history import DEFAULT_HISTORY_DAYS, HISTORY_DAY_OPTIONS
from monitor.web.views.model import SegmentQuery, build_model_view
from monitor.web.views.segment import build_segment_view
from monitor.web.views.versions import build_versions_view

_MAX_SEARCH_LENGTH = 200
_MAX_PAGE = 10**6
_MAX_PARAMETER_DIGITS = 9
_MAX_SERIES_ID = 2**63 - 1


class Page(NamedTuple):
    template: str
    view: Mapping[str, object]


# Takes a ViewContext and the variables of its URL rule.
PageBuilder = Callable[..., Page]


class SeriesIdConverter(BaseConverter):
    """Converts a path segment to a series id, or to None if it is not one.

    Flask's `int` converter would fail the match, and that 404 would bypass the token check.
    """

    def to_python(self, value: str) -> int | None:
        series_id = _parse_digits(value, len(str(_MAX_SERIES_ID)))
        return None if series_id is None or series_id > _MAX_SERIES_ID else series_id


def _build_fleet_page(context: ViewContext) -> Page:
    selected_tags = [tag for tag in request.args.getlist("tag") if tag]
    if not all("=" in tag for tag in selected_tags):
        raise UsageError("The parameter tag must be NAME=VALUE, such as team=payments.")
    all_models = context.settings.models
    models = [model for model in all_models if set(selected_tags) <= model.tag_pairs]
    tag_filter = {
        "tags": sorted({tag for model in all_models for tag in model.tag_pairs}),
        "selected_tags": selected_tags,
    }
    return Page("fleet.html", {**build_fleet_view(context, models), **tag_filter})


def _build_model_page(context: ViewContext) -> Page:
    if "name" not in request.args:
        return _build_fleet_page(context)
    query = SegmentQuery(
        dimension=request.args.get("dimension", ""),
        search=request.args.get("search", "").strip()[:_MAX_SEARCH_LENGTH],
        page=_parse_page_parameter(),
    )
    # An empty version is that of the rows in which `columns.version` is NULL.
    day, version = _parse_day_parameter(), request.args.get("version")
    view = build_model_view(context, request.args["name"], day, query, version)
    return Page("model.html", view)


def _build_segment_page(context: ViewContext, series_id: int | None) -> Page:
    if series_id is None:
        raise NotFoundError("That is not a segment's id. The link may be truncated or malformed.")
    history_days = _parse_integer_parameter("days", DEFAULT_HISTORY_DAYS, max(HISTORY_DAY_OPTIONS))
    day, feature = _parse_day_parameter(), request.args.get("feature")
    view = build_segment_view(context, series_id, day, history_days, feature)
    return Page("segment.html", view)


def _build_alerts_page(context: ViewContext) -> Page:
    model, day, page = _get_name_parameter(), _parse_day_parameter(), _parse_page_parameter()
    return Page("alerts.html", build_open_alerts_view(context, model, day, page))


def _build_versions_page(context: ViewContext) -> Page:
    view = build_versions_view(context, _get_name_parameter(), _parse_page_parameter())
    return Page("versions.html", view)


def _build_incident_page(context: ViewContext, identifier: str) -> Page:
    return Page("incident.html", build_incident_view(context, identifier, _parse_page_parameter()))


def _build_prefixed_page(context: ViewContext, path: str) -> Page:
    """Match `path` again without the path prefix of `external_url`, which a proxy may pass on.

    The prefix cannot be part of the URL rules, because a settings reload can change it.
    """
    prefix, path = unquote(get_path_prefix(context.settings)), f"/{path}"
    if path == prefix or path.startswith(f"{prefix}/"):
        adapter = current_app.url_map.bind("")
        rule, variables = adapter.match(path.removeprefix(prefix) or "/", return_rule=True)
        # Only pages have a prefixed URL, so a proxy does not expose /metrics or the probes.
        if build_page := _PAGE_ROUTES.get(rule.rule):
            return build_page(context, **variables)
    raise NotFoundError("There is no such page.")


_PAGE_ROUTES: dict[str, PageBuilder] = {
    "/": _build_fleet_page,
    "/model": _build_model_page,
    "/segment/<series_id:series_id>": _build_segment_page,
    "/alerts": _build_alerts_page,
    "/versions": _build_versions_page,
    "/incident/<identifier>": _build_incident_page,
}
ROUTES: dict[str, PageBuilder] = {**_PAGE_ROUTES, "/<path:path>": _build_prefixed_page}


def _get_name_parameter() -> str:
    if "name" not in request.args:
        raise UsageError("The parameter name must be a model's name.")
    return request.args["name"]


def _parse_day_parameter() -> date | None:
    try:
        return parse_day(text) if (text := request.args.get("day")) else None
    except ValueError as error:
        raise UsageError(f"The day {error}.") from None


def _parse_page_parameter() -> int:
    return _parse_integer_parameter("page", default=1, maximum=_MAX_PAGE)


def _parse_integer_parameter(name: str, default: int, maximum: int) -> int:
    value = _parse_digits(request.args.get(name) or str(default), _MAX_PARAMETER_DIGITS)
    if value is None or not 1 <= value <= maximum:
        raise UsageError(f"The parameter {name} must be an integer from 1 to {maximum:,}.")
    return value


def _parse_digits(text: str, max_length: int) -> int | None:
    """Return None unless `text` is 1 to `max_length` ASCII digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= max_length else None

"""The static report: the fleet, model and segment pages in one view of bounded size."""

from collections.abc import Sequence
from datetime import date
from typing import TypedDict

from monitor.config.model import Model
from monitor.errors import RocwatchError
from monitor.web.views import ViewContext
from monitor.web.views.fleet import FleetView, build_fleet_view
from monitor.web.views.model import ModelView, SegmentQuery, build_model_view
from monitor.web.views.segment import SegmentView, build_segment_view

# The models share each total equally, and each model gets at least the minimum.
_TOTAL_TABLE_ROWS, _MIN_TABLE_ROWS = 300, 10
_TOTAL_SEGMENT_VIEWS, _MIN_SEGMENT_VIEWS = 24, 1


class ModelSection(ModelView):
    segment_views: list[SegmentView]


class ReportView(TypedDict):
    # The requested day. None if each model shows its default day.
    day: date | None
    fleet: FleetView
    sections: list[ModelSection]


def build_report_view(
    context: ViewContext, models: Sequence[Model], day: date | None
) -> ReportView:
    """Return the view of `day`, or of each model's default day.

    Raise RocwatchError if `day` is given and no model has a result on it.
    """
    fleet = build_fleet_view(context, models)
    query = SegmentQuery(page_size=max(_TOTAL_TABLE_ROWS // len(models), _MIN_TABLE_ROWS))
    model_views = [build_model_view(context, card["name"], day, query) for card in fleet["models"]]
    if day and not any(view["total"] for view in model_views):
        raise RocwatchError(f"No results are stored for {day}. `rocwatch evaluate` computes them.")
    limit = max(_TOTAL_SEGMENT_VIEWS // len(models), _MIN_SEGMENT_VIEWS)
    return {
        "day": day,
        "fleet": fleet,
        "sections": [
            {**view, "segment_views": _build_segment_views(context, view, limit)}
            for view in model_views
        ],
    }


def _build_segment_views(context: ViewContext, view: ModelView, limit: int) -> list[SegmentView]:
    """Return up to `limit` views: the overall series, then the worst segments."""
    if not view["total"]:
        return []
    series_ids = [view["series_id"], *(row["series_id"] for row in view["segments"])]
    return [
        build_segment_view(context, int(series_id), view["day"])
        for series_id in list(dict.fromkeys(series_ids))[:limit]
    ]

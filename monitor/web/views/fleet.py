"""The fleet page: each model's status, failing deliveries and silences."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.segments import Segment, make_model_key
from monitor.store.alert_summaries import AlertFilter
from monitor.store.notifications import find_failing_deliveries
from monitor.store.summaries import AucPoint
from monitor.web.views import ViewContext
from monitor.web.views.days import filter_exclusions
from monitor.web.views.history import (
    TREND_DAYS,
    VersionChange,
    build_overall_series,
    list_version_changes,
    load_trends,
)
from monitor.web.views.incidents import TopAlerts, build_top_alerts
from monitor.web.views.model_status import ExclusionView, ModelStatus, build_model_status

_MAX_ALERTS_PER_MODEL = 5
_STATE_ORDER = ("critical", "failing", "warning", "overdue", "no_data", "pending", "ok")


class ModelCard(ModelStatus, TopAlerts):
    tags: dict[str, str]
    # The overall AUC of TREND_DAYS up to `default_day`, and of the later days.
    trend: list[AucPoint]
    version_changes: list[VersionChange]
    # The exclusions that cover `default_day`.
    day_exclusions: list[ExclusionView]


class FailingDeliveryView(TypedDict):
    channel: str
    # Message counts.
    pending: int
    failed: int
    last_error: str
    attempted_at: datetime | None


class SilenceView(TypedDict):
    id: str
    model: str | None
    segment: Segment
    reason: str
    created_at: datetime
    expires_at: datetime


class FleetView(TypedDict):
    models: list[ModelCard]
    failing_deliveries: list[FailingDeliveryView]
    silences: list[SilenceView]


def build_fleet_view(context: ViewContext, models: Sequence[Model]) -> FleetView:
    """Return the view of `models`, with those in the most severe state first."""
    names = [model.name for model in models]
    cards = [_build_model_card(context, model.name, model.tags) for model in models]
    return {
        "models": sorted(cards, key=lambda card: _STATE_ORDER.index(card["state"])),
        "failing_deliveries": [
            {
                "channel": delivery["channel"],
                "pending": delivery["pending"],
                "failed": delivery["failed"],
                "last_error": delivery["last_error"],
                "attempted_at": delivery["attempted_at"],
            }
            for delivery in find_failing_deliveries(context.connection)
        ],
        "silences": [
            {
                "id": silence.id,
                "model": silence.model,
                "segment": silence.segment,
                "reason": silence.reason,
                "created_at": silence.created_at,
                "expires_at": silence.expires_at,
            }
            for silence in context.silences
            if silence.model in (None, *names)
        ],
    }


def _build_model_card(context: ViewContext, model: str, tags: dict[str, str]) -> ModelCard:
    status = build_model_status(context, model)
    default_day = status["default_day"] or context.now.date()
    first = default_day - DAY * (TREND_DAYS - 1)
    last = max(default_day, status["latest_day_with_rows"] or default_day)
    overall = build_overall_series(make_model_key(model, status["model_version"]))
    return {
        **status,
        "tags": tags,
        "trend": load_trends(context, [overall], first, last)[0],
        "version_changes": list_version_changes(context, model, first, last),
        **build_top_alerts(
            context, AlertFilter(model), status["open_alerts"], _MAX_ALERTS_PER_MODEL
        ),
        "day_exclusions": filter_exclusions(status, status["default_day"]),
    }

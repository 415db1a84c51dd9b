"""A model's current status, which every page shows."""

from datetime import date, datetime, timedelta
from typing import TypedDict

from monitor.config.calendar import DAY, get_last_loaded_day
from monitor.segments import compute_series_id, make_model_key
from monitor.store.alert_summaries import AlertFilter
from monitor.store.days import get_latest_day
from monitor.store.exclusions import list_exclusions
from monitor.store.models import ModelState, get_model_state, get_model_states
from monitor.store.summaries import (
    find_model_waiting_days,
    get_latest_day_with_rows,
    get_latest_version_day,
)
from monitor.web.views import NotFoundError, ViewContext
from monitor.web.views.alerts import AlertCounts, count_alerts
from monitor.web.views.baseline_status import BaselineStatus, build_baseline_status

# The time that a run may take before its days count as overdue.
_GRACE_PERIOD = timedelta(hours=2)


class ServingVersion(TypedDict):
    model_version: str
    # Its share of the day's rows.
    share: float


class ExclusionView(TypedDict):
    id: str
    first_day: date
    last_day: date
    reason: str
    created_at: datetime


class ModelStatus(TypedDict):
    """`series_id`, `default_day` and `baseline` are those of `model_version`."""

    state: str
    name: str
    in_settings: bool
    # The version with most rows on the latest day. None for a model without versions.
    model_version: str | None
    version_count: int
    serving_versions: list[ServingVersion]
    # The id of the overall series.
    series_id: str
    open_alerts: AlertCounts
    latest_day: date | None
    latest_day_with_rows: date | None
    # The latest day with rows on which no version waits for labels.
    latest_labelled_day: date | None
    # The day that pages show without a `day` parameter.
    default_day: date | None
    overdue: bool
    last_success_at: datetime | None
    last_attempt_at: datetime | None
    source_failures: int
    source_error: str | None
    baseline: BaselineStatus
    days_waiting_for_labels: list[date]
    exclusions: list[ExclusionView]
    # Source rows without a usable time. None until a run has counted them.
    untimed_rows: int | None
    min_class_count: int


def require_model(context: ViewContext, model: str) -> None:
    """Raise NotFoundError unless `model` is in the settings or in the store."""
    if not context.get_model_settings(model) and model not in get_model_states(context.connection):
        raise NotFoundError("There is no model of that name.")


def build_model_status(context: ViewContext, model: str) -> ModelStatus:
    connection = context.connection
    stored_state = get_model_state(connection, model)
    in_settings = context.get_model_settings(model) is not None
    open_alerts = count_alerts(context, AlertFilter(model))
    timeline = context.get_timeline(model)
    version = timeline.find_largest_version()
    model_key = make_model_key(model, version)
    baseline = build_baseline_status(context, model_key)
    latest_day, latest_day_with_rows = _find_latest_days(context, stored_state)
    waiting_days = find_model_waiting_days(connection, stored_state, timeline.versions.values())
    if timeline.days:
        latest_labelled_day = max(set(timeline.days).difference(waiting_days), default=None)
    else:
        latest_labelled_day = get_latest_day_with_rows(connection, model, skip_waiting=True)
    overdue = _is_overdue(context, model, latest_day)
    # The first state whose condition holds applies.
    conditions = {
        "retired": not in_settings,
        "critical": open_alerts["critical"] > 0,
        "failing": stored_state.failures > 0,
        "warning": open_alerts["warning"] > 0,
        "overdue": overdue,
        "pending": baseline["state"] == "pending" or not latest_day,
        "no_data": not latest_day_with_rows,
    }
    return {
        "state": next((state for state, holds in conditions.items() if holds), "ok"),
        "name": model,
        "in_settings": in_settings,
        "model_version": version,
        "version_count": len(timeline.versions),
        "serving_versions": list_serving_versions(context, model, latest_day_with_rows),
        "series_id": str(compute_series_id(model_key, {})),
        "open_alerts": open_alerts,
        "latest_day": latest_day,
        "latest_day_with_rows": latest_day_with_rows,
        "latest_labelled_day": latest_labelled_day,
        "default_day": find_default_day(context, model_key) or latest_day,
        "overdue": overdue,
        "last_success_at": stored_state.last_success_at,
        "last_attempt_at": stored_state.last_attempt_at,
        "source_failures": stored_state.failures,
        "source_error": stored_state.last_error,
        "baseline": baseline,
        "days_waiting_for_labels": waiting_days,
        "exclusions": [
            {
                "id": exclusion.id,
                "first_day": exclusion.first_day,
                "last_day": exclusion.last_day,
                "reason": exclusion.reason,
                "created_at": exclusion.created_at,
            }
            for exclusion in list_exclusions(connection, model)
        ],
        "untimed_rows": (stored_state.source_state or {}).get("untimed_row_count"),
        "min_class_count": context.get_limits(model).options.min_class_count,
    }


def find_default_day(context: ViewContext, model_key: str) -> date | None:
    """Return the latest day with rows, preferring one that does not wait for labels."""
    labelled_day = get_latest_day_with_rows(context.connection, model_key, skip_waiting=True)
    return labelled_day or get_latest_day_with_rows(context.connection, model_key)


def list_serving_versions(
    context: ViewContext, model: str, day: date | None
) -> list[ServingVersion]:
    shares = context.get_timeline(model).get_shares(day)
    return [{"model_version": name, "share": share} for name, share in shares.items()]


def _find_latest_days(context: ViewContext, state: ModelState) -> tuple[date | None, date | None]:
    """Return the latest evaluated day, and the latest that has rows."""
    connection, model = context.connection, state.name
    timeline = context.get_timeline(model)
    if not timeline.versions:
        return get_latest_day(connection, model), get_latest_day_with_rows(connection, model)
    model_settings, versions = context.get_model_settings(model), timeline.versions.values()
    return get_latest_version_day(model_settings, state, versions), timeline.days[-1]


def _is_overdue(context: ViewContext, model: str, latest_day: date | None) -> bool:
    """Return whether a day after `latest_day` has been loaded for a whole schedule interval."""
    model_settings = context.get_model_settings(model)
    if not model_settings or not latest_day:
        return False
    interval = context.settings.schedule.every or DAY
    return latest_day < get_last_loaded_day(model_settings, context.now - interval - _GRACE_PERIOD)

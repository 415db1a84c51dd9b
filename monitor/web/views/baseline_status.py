"""The baseline that a model, or one of its versions, is tested against."""

from datetime import date
from typing import Literal, TypedDict

from monitor.config.model import BaselineOptions
from monitor.segments import split_model_key
from monitor.store.baselines import (
    get_baseline_state,
    has_enough_labels,
    list_baselines,
)
from monitor.store.models import get_model_state
from monitor.web.views import ViewContext


class BaselineStatus(TypedDict):
    state: str
    version: int | None
    start: date | None
    end: date | None
    # The length of `baseline.first`, while the first day is unknown.
    first_days: int | None
    # It is stored, and too few of its rows have labels to test against it.
    waiting_for_labels: bool
    # A later baseline is in force.
    replaced: bool
    # The model version whose baseline it is, if that is a predecessor.
    inherited_from: str | None
    # Why an inherited baseline is still in force. `held` means that the version is clearly worse.
    own_baseline: Literal["pending", "held"] | None


def build_baseline_status(
    context: ViewContext, model_key: str, version: int | None = None
) -> BaselineStatus:
    """Describe the baseline `version`, by default the one in force.

    The range is the stored one, or the configured one until the baseline is stored.
    """
    current_version = get_model_state(context.connection, model_key).baseline_version
    records = {item.version: item for item in list_baselines(context.connection, model_key)}
    version = version or current_version
    record = records.get(version or 0)
    options = BaselineOptions.model_construct() if record else _resolve_options(context, model_key)
    status: BaselineStatus = {
        "state": get_baseline_state(record),
        "version": version,
        "start": record.start_day if record else options.start,
        "end": record.end_day if record else options.end,
        "first_days": options.first.days if options.first and not options.start else None,
        "waiting_for_labels": record is not None and not record.has_labels,
        "replaced": version != current_version,
        "inherited_from": record.inherited_from if record else None,
        "own_baseline": None,
    }
    if record and record.inherited_from is not None and not status["replaced"]:
        own_record = next(
            (item for item in reversed(records.values()) if item.inherited_from is None), None
        )
        status["own_baseline"] = (
            "held"
            if own_record and has_enough_labels(context.connection, own_record, record)
            else "pending"
        )
    return status


def _resolve_options(context: ViewContext, model_key: str) -> BaselineOptions:
    name, version_name = split_model_key(model_key)
    if not (model := context.get_model_settings(name)):
        return BaselineOptions.model_construct()
    options, versions = model.baseline, context.get_timeline(name).versions
    if version_name not in versions:
        return options
    version = versions[version_name]
    if options.start and options.end:
        is_configured = version.first_day <= options.end
    else:
        is_configured = not options.first and version_name == next(iter(versions))
    return options if is_configured else model.start_baseline_on(version.first_day).baseline

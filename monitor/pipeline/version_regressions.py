"""Warns of a drop that outlasts retrains, where versions stop before their labels arrive.

A stopped version sends no message, so such a drop would otherwise never be reported.
"""

from collections.abc import Collection, Sequence
from datetime import date

import sqlalchemy as sa

from monitor.config.calendar import get_last_due_day, get_last_loaded_day, list_days
from monitor.config.model import Model
from monitor.detection.types import Alert, AlertKind, CloseReason, Severity
from monitor.pipeline.alerts import close_alerts
from monitor.pipeline.context import RunContext
from monitor.pipeline.source_alerts import fire_model_alert
from monitor.pipeline.version_baselines import is_unresolved_overall_drop
from monitor.pipeline.versions import STOPPED_AFTER, find_main_versions, has_stopped
from monitor.store.alerts import find_alerts, find_alerts_of_kind
from monitor.store.exclusions import find_excluded_days
from monitor.store.versions import ModelVersion

_KIND = AlertKind.WORSE_BASELINE
# A single worse version says nothing about its successor.
_MIN_VERSION_COUNT = 2
# A version with this many due days and no late drop is evidence that the drop has ended.
_MIN_TESTED_DAYS = 7


def check_stopped_versions(context: RunContext, versions: Sequence[ModelVersion]) -> None:
    """Raise `worse_baseline` while the latest versions with due labels were all worse."""
    model, read = context.model, context.lease.read
    if _KIND in model.alerts.disable:
        return
    drops = read(_find_drops, model.name)
    last_due = get_last_due_day(model, context.now)
    worse_versions = _list_worse_versions(model, versions, drops, last_due)
    if len(worse_versions) < _MIN_VERSION_COUNT:
        close_version_warning(context, CloseReason.EXPIRED)
        return
    first_known_day = worse_versions[0].first_day + model.labels.delay
    if any(
        alert.close_reason is CloseReason.CLOSED and alert.opened >= first_known_day
        for alert in read(_find_warnings, model.name)
    ):
        return
    day, reason = get_last_loaded_day(model, context.now), _describe_versions(worse_versions)
    with context.lease.write() as connection:
        fire_model_alert(connection, model.name, _KIND, Severity.WARNING, day, reason)


def close_version_warning(context: RunContext, reason: CloseReason) -> None:
    warnings = context.lease.read(_find_warnings, context.model.name)
    if open_warnings := [alert for alert in warnings if not alert.closed]:
        day = get_last_loaded_day(context.model, context.now)
        with context.lease.write() as connection:
            close_alerts(connection, open_warnings, day, reason)


def _find_warnings(connection: sa.Connection, model_name: str) -> list[Alert]:
    alerts = find_alerts_of_kind(connection, model_name, _KIND)
    return [alert for alert in alerts if not alert.baseline_version]


def _find_drops(connection: sa.Connection, model_name: str) -> list[Alert]:
    """Return the overall drops in ranking that complete days show, unless those are excluded."""
    excluded_days = set(find_excluded_days(connection, model_name))
    return [
        alert
        for alert in find_alerts(connection, model_name)
        if is_unresolved_overall_drop(alert)
        and alert.kind != AlertKind.THRESHOLD
        and (alert.details.change or 0) <= 0
        and not alert.details.early_labels
        and not excluded_days.issuperset(
            list_days(alert.critical_since or alert.opened, date.fromisoformat(alert.details.day))
        )
    ]


def _list_worse_versions(
    model: Model, versions: Sequence[ModelVersion], drops: Collection[Alert], last_due: date
) -> list[ModelVersion]:
    """Return the latest consecutive versions whose `drops` showed only after they had stopped.

    Canaries that never served most of a day's rows are skipped, as are versions still undecided.
    """
    by_name = {version.name: version for version in versions}
    newest_first = dict.fromkeys(reversed(find_main_versions(versions).values()))
    worse_versions: list[ModelVersion] = []
    for version in map(by_name.__getitem__, newest_first):
        is_stopped = has_stopped(version, versions)
        due_day_count = sum(day <= last_due for day in version.row_counts)
        if is_stopped and any(
            alert.model_version == version.name
            and (alert.critical_since or alert.opened) + model.labels.delay
            >= version.last_day + STOPPED_AFTER
            for alert in drops
        ):
            worse_versions.append(version)
        elif due_day_count >= _MIN_TESTED_DAYS or (is_stopped and version.last_day <= last_due):
            break
    return worse_versions[::-1]


def _describe_versions(versions: Sequence[ModelVersion]) -> str:
    first, last = versions[0], versions[-1]
    return (
        f"Late labels show that {len(versions)} versions in a row, from {first.name} to "
        f"{last.name}, were clearly worse than their baseline. They served from {first.first_day} "
        f"to {last.last_day}. The serving version has too few labels to rule out the same drop."
    )

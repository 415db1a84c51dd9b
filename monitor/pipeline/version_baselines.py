"""The baselines of one model version: first its predecessor's, and then its own.

A version that is clearly worse keeps its predecessor's baseline and passes none on, until it is
accepted. Otherwise a series of regressions could each become the next one's reference.
"""

from collections.abc import Sequence
from dataclasses import replace

import structlog

from monitor.config.calendar import get_last_due_day
from monitor.detection.inheritance import find_regression, inherit_metrics, map_series
from monitor.detection.types import PERFORMANCE_KINDS, Alert, CloseReason, Severity
from monitor.errors import BaselineError
from monitor.pipeline.baseline_matching import load_metrics
from monitor.pipeline.baselines import ensure_baseline, load_baseline, save_baseline_metrics
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import build_baseline_identity, list_identity_changes
from monitor.segments import split_model_key
from monitor.store.alerts import find_alerts_open_since
from monitor.store.baselines import (
    INHERITED_FROM,
    BaselineRecord,
    get_baseline,
    has_enough_labels,
    list_baselines,
)
from monitor.store.models import get_model_state
from monitor.store.series import list_model_series
from monitor.store.versions import ModelVersion

log = structlog.get_logger()

# A change in any other setting makes the baselines of earlier versions incomparable.
_INHERITABLE_CHANGES = {
    "start", "end", "first", "baseline_table", "baseline_query", "table", "query",
}  # fmt: skip


def find_own_baseline(
    context: RunContext, inherited: BaselineRecord | None, accept: bool
) -> BaselineRecord | None:
    """Return the baseline of the version's own rows, unless `inherited` serves until it is due."""
    end = context.model.baseline.end
    if inherited and end and end > get_last_due_day(context.model, context.now):
        if accept:
            reason = f"its baseline ends on {end}, and can be accepted once that day is due"
            log.warning("version_not_accepted", **context.model.log_fields, reason=reason)
        return None
    try:
        return ensure_baseline(context, accept)
    except BaselineError as error:
        # One small or unlabelled version must not stop the evaluation of the others.
        log.warning("version_baseline_missing", **context.model.log_fields, reason=str(error))
        return None


def is_acceptable(context: RunContext, inherited: BaselineRecord, own: BaselineRecord) -> bool:
    """Return whether `own` has its labels, and is not clearly worse than `inherited`."""
    with context.lease.store.read() as connection:
        if not has_enough_labels(connection, own, inherited):
            return False
        alerts = find_alerts_open_since(
            connection, own.model, inherited.version, inherited.first_monitored_day
        )
    is_worse = any(map(is_unresolved_overall_drop, alerts))
    if is_worse or find_regression(load_baseline(context, inherited), load_baseline(context, own)):
        if not context.has_stopped:
            log.warning("version_baseline_held", **context.model.log_fields, version=own.version)
        return False
    return True


def is_unresolved_overall_drop(alert: Alert) -> bool:
    """Return whether `alert` is a critical change from the baseline that has not recovered."""
    return (
        alert.kind in PERFORMANCE_KINDS
        and alert.severity is Severity.CRITICAL
        and alert.close_reason in (None, CloseReason.RETIRED)
        and alert.details.level is None
        and not alert.segment
    )


def _find_reference(
    context: RunContext, version: ModelVersion, predecessors: Sequence[ModelVersion]
) -> BaselineRecord | None:
    """Return the own, accepted baseline of the best predecessor that has one."""
    identity, overlapping = build_baseline_identity(context.model), None
    with context.lease.store.read() as connection:
        for predecessor in predecessors:
            state = get_model_state(connection, predecessor.key)
            record = get_baseline(connection, predecessor.key, state.baseline_version)
            if not record or record.inherited_from is not None:
                continue
            if list_identity_changes(record.identity, identity) - _INHERITABLE_CHANGES:
                continue
            # One that was complete before this version started gives a daily run and a catch-up
            # the same reference.
            if not record.end_day or record.end_day < version.first_day:
                return record
            overlapping = record
    return overlapping


def inherit_baseline(
    context: RunContext, version: ModelVersion, predecessors: Sequence[ModelVersion]
) -> BaselineRecord | None:
    """Return an up-to-date copy of the best predecessor's baseline, under this version's ids."""
    key, reference = context.model.name, _find_reference(context, version, predecessors)
    if not reference:
        return None
    records = context.lease.read(list_baselines, key)
    stored = next((record for record in records if record.inherited_from is not None), None)
    predecessor = split_model_key(reference.model)[1]
    record = replace(
        reference,
        model=key,
        version=stored.version if stored else len(records) + 1,
        identity=reference.identity | {INHERITED_FROM: predecessor},
        first_monitored_day=version.first_day,
    )
    if record == stored:
        return record
    with context.lease.store.read() as connection:
        mapping = map_series(list_model_series(connection, reference.model), key)
    context.calculator.series.update({member.id: member for member in mapping.values()})
    metrics = inherit_metrics(load_metrics(context, reference), mapping)
    has_new_reference = bool(stored and stored.inherited_from != predecessor)
    return save_baseline_metrics(context, record, metrics, reopen=has_new_reference)

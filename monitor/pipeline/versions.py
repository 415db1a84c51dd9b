"""Runs each version of a model with `columns.version` as a model of its own.

A version's rows, results, baselines and alerts are kept under its model key, so the scores of two
versions never meet. The model's plain name keeps what concerns the source as a whole.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise

from monitor.config.calendar import (
    DAY,
    get_last_due_day,
    get_last_final_day,
    get_last_loaded_day,
    list_days,
)
from monitor.config.model import DEFAULT_FIRST_DAYS, Model
from monitor.config.version_models import build_version_model
from monitor.detection.baseline_gaps import fit_gap_pattern
from monitor.detection.engine import is_alert_obsolete
from monitor.detection.types import Alert, AlertKind, CloseReason, Severity
from monitor.pipeline.alerts import close_alerts
from monitor.pipeline.context import RunContext
from monitor.pipeline.due_days import BACKFILL_LOOKBACK
from monitor.pipeline.source_alerts import fire_model_alert, resolve_source_alert
from monitor.store.alerts import find_open_alerts
from monitor.store.exclusions import find_excluded_days
from monitor.store.models import ModelState, get_version_states, save_version_state
from monitor.store.versions import (
    ModelVersion,
    delete_version_days,
    list_versions,
    save_version_days,
)

# A version has stopped serving once others have served for this long without it.
STOPPED_AFTER = 3 * DAY
# A longer gap is counted again for BACKFILL_LOOKBACK.
_MIN_BACKFILL_GAP = 3 * DAY
_GAP_PATTERN_DAYS = 28
_MIN_SHORTENED_BASELINE = 5 * DAY


def discover_versions(context: RunContext, last_day: date) -> list[ModelVersion]:
    """Count the rows of each version on the days that are new or may change, and list them all."""
    model, lease = context.model, context.lease
    is_same_column = lease.state.version_column == model.columns.version
    stored = lease.read(list_versions, model.name) if is_same_column else []
    first = _find_first_uncounted_day(context, stored) or context.reader.find_earliest_day()
    if not first or first > last_day:
        return stored
    counts = context.reader.count_versions(first, last_day)
    stored_rows = {(day, item.name, n) for item in stored for day, n in item.row_counts.items()}
    if context.is_idle and stored_rows.issuperset(counts.select("day", "version", "rows").rows()):
        return stored
    with lease.write(
        active=True,
        baseline_version=None,
        baseline_sequence=None,
        version_column=model.columns.version,
    ) as connection:
        if not is_same_column:
            delete_version_days(connection, model.name)
        save_version_days(connection, model.name, counts)
        versions = list_versions(connection, model.name)
        stored_days = {version.name: version.row_counts.keys() for version in stored}
        for version in versions:
            if version.row_counts.keys() != stored_days.get(version.name):
                save_version_state(connection, version.key, last_success_at=None)
    return versions


def iterate_version_contexts(
    context: RunContext, versions: Sequence[ModelVersion], selected: Sequence[ModelVersion]
) -> Iterator[tuple[ModelVersion, RunContext]]:
    """Yield each `selected` version with its context, which lasts until the next is yielded."""
    for version in selected:
        model = build_version_model(
            context.model, version.name, version.row_counts, version is versions[0]
        )
        if not model:
            continue
        model = _end_baseline_at_takeover(model, version, versions)
        with context.reader.select_version(model) as reader:
            yield (
                version,
                replace(
                    context,
                    model=model,
                    lease=replace(context.lease, model=version.key),
                    reader=reader,
                    served_days=frozenset(version.row_counts),
                    has_stopped=has_stopped(version, versions),
                    incumbent_keys=_find_incumbents(version, versions[: versions.index(version)]),
                ),
            )


def rank_predecessors(
    version: ModelVersion, versions: Sequence[ModelVersion]
) -> list[ModelVersion]:
    """Return the earlier versions that have served most of a day's rows, the most recent first."""
    earlier = {item.name: item for item in versions[: versions.index(version)]}
    main_versions = find_main_versions(versions)
    names = [name for day, name in main_versions.items() if day <= version.first_day]
    # An incumbent may only become the main version after its successor's first rows.
    names = [*reversed(names), *main_versions.values()]
    return [earlier[name] for name in dict.fromkeys(names) if name in earlier]


def has_stopped(version: ModelVersion, versions: Sequence[ModelVersion]) -> bool:
    return max(item.last_day for item in versions) - version.last_day >= STOPPED_AFTER


def list_unfinished_versions(
    context: RunContext, versions: Sequence[ModelVersion]
) -> list[ModelVersion]:
    """Return the versions that serve, or have had a day that was not final since their last run."""
    states = context.lease.read(get_version_states, context.model.name)

    def is_finished(version: ModelVersion) -> bool:
        state = states.get(version.key, ModelState(version.key))
        if not state.last_success_at or state.replay_from or not has_stopped(version, versions):
            return False
        baseline_end = (
            version.first_day + (context.model.baseline.first or DEFAULT_FIRST_DAYS) - DAY
        )
        last_final = get_last_final_day(context.model, state.last_success_at)
        return last_final >= max(version.last_day + STOPPED_AFTER, baseline_end)

    return [version for version in versions if not is_finished(version)]


def list_acceptable_versions(
    context: RunContext, versions: Sequence[ModelVersion]
) -> list[ModelVersion]:
    """Return the serving versions, and the predecessor of one that is too new for a baseline."""
    last_due = get_last_due_day(context.model, context.now)
    names = set()
    for version in versions:
        if not has_stopped(version, versions):
            names.add(version.name)
            if (
                version.first_day + (context.model.baseline.first or DEFAULT_FIRST_DAYS) - DAY
                > last_due
            ):
                names.update(item.name for item in rank_predecessors(version, versions)[:1])
    return [version for version in versions if version.name in names]


def retire_other_alerts(context: RunContext, versions: Sequence[ModelVersion]) -> None:
    """Retire the alerts that adding, changing or removing `columns.version` has made obsolete."""
    if context.is_idle:
        return
    model, names = context.model, {version.name for version in versions}

    def is_obsolete(alert: Alert) -> bool:
        if alert.model_version is not None:
            return alert.model_version not in names
        if not model.columns.version:
            is_about_versions = alert.kind in (AlertKind.NO_DATA, AlertKind.WORSE_BASELINE)
            return is_about_versions and not alert.is_from_engine and not alert.baseline_version
        return (
            alert.is_from_engine
            or bool(alert.baseline_version)
            or is_alert_obsolete(alert, model, None)
        )

    with context.lease.store.read() as connection:
        alerts = list(filter(is_obsolete, find_open_alerts(connection, model.name)))
    if alerts:
        with context.lease.write() as connection:
            close_alerts(
                connection, alerts, get_last_loaded_day(model, context.now), CloseReason.RETIRED
            )


def check_missing_data(context: RunContext, versions: Sequence[ModelVersion]) -> None:
    """Raise `no_data` while no version has rows on the latest days, and that is unusual."""
    name, last_day = context.model.name, get_last_loaded_day(context.model, context.now)
    row_counts = sum((Counter(version.row_counts) for version in versions), Counter[date]())
    if not row_counts or AlertKind.NO_DATA in context.model.alerts.disable:
        return
    first, last = min(row_counts), max(row_counts)
    days = list_days(first, last)[-_GAP_PATTERN_DAYS:]
    pattern = fit_gap_pattern({day: row_counts[day] for day in days if day in row_counts}, days)
    with context.lease.write() as connection:
        empty_days, excluded_days = (
            list_days(last + DAY, last_day),
            find_excluded_days(connection, name),
        )
        count = sum(pattern.expects_rows(day) and day not in excluded_days for day in empty_days)
        if count < pattern.min_alert_days:
            resolve_source_alert(connection, name, last_day, AlertKind.NO_DATA)
            return
        severity = Severity.CRITICAL if count > pattern.min_alert_days else Severity.WARNING
        reason = f"The source has no rows of any version from {empty_days[0]} to {last_day}."
        fire_model_alert(connection, name, AlertKind.NO_DATA, severity, last_day, reason)


def _find_first_uncounted_day(context: RunContext, versions: Sequence[ModelVersion]) -> date | None:
    days = sorted({day for version in versions for day in version.row_counts})
    if not days:
        return None
    last_final = get_last_final_day(context.model, context.now)
    gap_starts = [
        day + DAY
        for day, next_day in pairwise(days)
        if next_day - day > _MIN_BACKFILL_GAP and day > last_final - BACKFILL_LOOKBACK
    ]
    return min(days[-1] + DAY, last_final, *gap_starts)


def find_main_versions(
    versions: Sequence[ModelVersion], first: date = date.min, last: date = date.max
) -> dict[date, str]:
    """Return the name of the version with the most rows on each day, in order of day."""
    rows = [(day, count, item.name) for item in versions for day, count in item.row_counts.items()]
    return {day: name for day, _, name in sorted(row for row in rows if first <= row[0] <= last)}


def _end_baseline_at_takeover(
    model: Model, version: ModelVersion, versions: Sequence[ModelVersion]
) -> Model:
    """End `baseline.first` once a later version serves most rows, since that one needs it."""
    baseline, index = model.baseline, versions.index(version)
    if not baseline.first or not baseline.end:
        return model
    later_names = {item.name for item in versions[index + 1 :]}
    main_versions = find_main_versions(versions, version.first_day, baseline.end)
    takeover = next((day for day, name in main_versions.items() if name in later_names), None)
    # Without a predecessor, any baseline is better than none.
    if not takeover or takeover - version.first_day < (_MIN_SHORTENED_BASELINE if index else DAY):
        return model
    return model.model_copy(
        update={"baseline": baseline.model_copy(update={"end": takeover - DAY})}
    )


def _find_incumbents(version: ModelVersion, earlier: Sequence[ModelVersion]) -> dict[date, str]:
    """Return the key of the earlier version with the most rows, on each day that they share."""
    keys = {item.name: item.key for item in earlier}
    main_versions = find_main_versions(earlier)
    return {day: keys[main_versions[day]] for day in version.row_counts if day in main_versions}

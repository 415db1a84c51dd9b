"""Chooses the version, days and baseline that `explain` compares, and searches them."""

import threading
from collections.abc import Sequence
from datetime import date, datetime

import sqlalchemy as sa

from monitor.config.calendar import DAY, get_last_due_day
from monitor.config.model import Model
from monitor.detection.causes.findings import build_notes
from monitor.errors import RocwatchError, UsageError
from monitor.pipeline.incident_findings import list_auc_incidents
from monitor.pipeline.slice_search import Finding, SearchRequest, SliceSearch, StoredInputs
from monitor.segments import Segment
from monitor.source.reader import SourceReader
from monitor.store.alerts import find_open_alerts
from monitor.store.baselines import get_baseline
from monitor.store.days import get_day_records
from monitor.store.exclusions import find_excluded_days
from monitor.store.models import get_model_state
from monitor.store.versions import ModelVersion, list_versions

_MAX_SAMPLE_ROWS = 1_000_000
_DEFAULT_WINDOW_DAYS = 7


def select_version(
    connection: sa.Connection | None,
    model: Model,
    name: str | None,
    days: tuple[date | None, date | None],
    now: datetime,
) -> Model:
    """Return the settings of the version `name`.

    The default is that of the open AUC incident, or else the one with most rows on `days`.
    """
    if not model.columns.version:
        if name is not None:
            raise UsageError(f"--model-version needs columns.version, which {model.name} lacks.")
        return model
    versions = list_versions(connection, model.name) if connection else []
    if not connection or not versions:
        raise RocwatchError(f"No version of {model.name} is stored. Run `rocwatch evaluate` first.")
    names = [version.name for version in versions]
    if name is None:
        alerts = [] if any(days) else find_open_alerts(connection, model.name)
        incidents = list_auc_incidents(model, alerts)
        name = incidents[0].primary.model_version if incidents else None
    if name is None:
        name = _find_main_version(versions, days[0], days[1] or get_last_due_day(model, now))
    if name not in names:
        raise UsageError(f"{model.name} has no version {name!r}. It has: {', '.join(names)}.")
    return model.select_version(name)


def _find_main_version(versions: Sequence[ModelVersion], first: date | None, last: date) -> str:
    """Return the version with most rows up to `last`, by default in the last week with rows."""
    days = [day for version in versions for day in version.row_counts if day <= last]
    first = first or max(days, default=last) - DAY * (_DEFAULT_WINDOW_DAYS - 1)

    def count_rows(version: ModelVersion) -> int:
        return sum(count for day, count in version.row_counts.items() if first <= day <= last)

    return max(reversed(versions), key=count_rows).name


def plan_search(
    connection: sa.Connection | None,
    model: Model,
    first: date | None,
    last: date | None,
    now: datetime,
) -> tuple[date | None, date | None, StoredInputs]:
    """Return the days of the open AUC incident if none are given, and the baseline in force."""
    record = None
    if connection:
        if not first and not last:
            incidents = list_auc_incidents(model, find_open_alerts(connection, model.name))
            if incidents:
                first, last = incidents[0].request.first, incidents[0].request.last
        day = get_day_records(connection, model.name, last, last).get(last) if last else None
        version = day and day.baseline_version
        version = version or get_model_state(connection, model.name).baseline_version
        record = get_baseline(connection, model.name, version)
    if connection and record:
        return first, last, StoredInputs.load(connection, model, record)
    start, end = model.baseline.start, model.baseline.end
    if model.baseline.first or (end and end > get_last_due_day(model, now)):
        raise RocwatchError(
            f"{model.base_name} has no baseline yet. `rocwatch evaluate` builds it."
        )
    excluded_days = find_excluded_days(connection, model.base_name) if connection else ()
    return (
        first,
        last,
        StoredInputs((start, end) if start and end else None, excluded_days=excluded_days),
    )


def explain_days(
    model: Model,
    stored: StoredInputs,
    days: tuple[date | None, date | None],
    segment: Segment,
    class_name: str | None,
    now: datetime,
) -> Finding:
    """Search `days`, by default the last week with labelled rows, and return the finding."""
    first, last = days
    with SourceReader(model, threading.Event()) as reader:
        if not last:
            last_due = get_last_due_day(model, now)
            last = max(reader.find_latest_day(last_due) or last_due, first or date.min)
        if not first:
            first = last - DAY * (_DEFAULT_WINDOW_DAYS - 1)
            if stored.baseline_range and first <= stored.baseline_range[1] < last:
                first = stored.baseline_range[1] + DAY
        request = SearchRequest(first, last, segment, class_name)
        finding = SliceSearch(model, reader, stored, _MAX_SAMPLE_ROWS).build_finding(request)
    return finding | {"notes": build_notes(finding)}

"""Adds and removes exclusions, and brings the baseline and the alerts up to date with them."""

from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY, list_days
from monitor.config.model import Model
from monitor.errors import UsageError
from monitor.pipeline.baseline_matching import load_metrics
from monitor.pipeline.baselines import load_baseline
from monitor.pipeline.context import RunContext
from monitor.pipeline.drift import DriftStage
from monitor.pipeline.periods import build_periods, load_sequence
from monitor.pipeline.replay import replay_alert_rules
from monitor.pipeline.run import ModelRunner
from monitor.pipeline.versions import iterate_version_contexts
from monitor.store.baselines import get_baseline, load_baseline_metrics
from monitor.store.days import get_latest_day
from monitor.store.exclusions import Exclusion, add_exclusion, find_excluded_days, remove_exclusion
from monitor.store.models import acquire_lease, get_model_state, request_replay
from monitor.store.versions import list_model_keys, list_versions


def store_exclusion(runner: ModelRunner, model: Model, exclusion: Exclusion) -> None:
    """Store `exclusion`. Raises UsageError if it would leave no baseline."""
    with acquire_lease(runner.store, model.name) as lease, lease.write() as connection:
        add_exclusion(connection, exclusion)
        _check_baseline_remains(connection, model)
        _request_replay(connection, exclusion)


def delete_exclusion(runner: ModelRunner, exclusion: Exclusion) -> None:
    with acquire_lease(runner.store, exclusion.model) as lease, lease.write() as connection:
        remove_exclusion(connection, exclusion.id)
        _request_replay(connection, exclusion)


def replay_exclusions(runner: ModelRunner, model: Model) -> None:
    """Apply the stored exclusions. The source is only read if they change the baseline."""
    with runner.open_context(model) as context:
        versions = context.lease.read(list_versions, model.name) if model.columns.version else []
        contexts = (item for _, item in iterate_version_contexts(context, versions, versions))
        ranges = [_replay_periods(item) for item in (contexts if versions else [context])]
        DriftStage(context).replay_days()
    if outdated := list(filter(None, ranges)):
        first_days, last_days = zip(*outdated, strict=True)
        runner.recompute_days(model, min(first_days), max(last_days))


def _replay_periods(context: RunContext) -> tuple[date, date] | None:
    """Replay the alert rules, or return the days to recompute if a baseline has to change."""
    with context.lease.store.read() as connection:
        excluded_days = find_excluded_days(connection, context.model.name)
        latest_day = get_latest_day(connection, context.model.name)
    for period in build_periods(context, load_sequence(context)):
        record = period.record
        if record and not load_metrics(context, record).has_exclusions(excluded_days):
            return period.first_day, latest_day or period.first_day - DAY
        if period.first_day <= period.context.period.last_day:
            replay_alert_rules(period.context, load_baseline(period.context, record))
    return None


def _request_replay(connection: sa.Connection, exclusion: Exclusion) -> None:
    for key in list_model_keys(connection, exclusion.model):
        latest_day = get_latest_day(connection, key)
        if latest_day and exclusion.first_day <= latest_day:
            request_replay(connection, key, exclusion.first_day)


def _check_baseline_remains(connection: sa.Connection, model: Model) -> None:
    start, end = model.baseline.start, model.baseline.end
    if not start or not end:
        return
    usable_days = set(list_days(start, end))
    version = get_model_state(connection, model.name).baseline_version
    record = get_baseline(connection, model.name, version)
    if record and (record.start_day, record.end_day) == (start, end):
        daily = load_baseline_metrics(connection, record).select_overall_days()
        usable_days = set(daily.filter(pl.col("n_pos") + pl.col("n_neg") > 0)["day"])
    if usable_days <= find_excluded_days(connection, model.name):
        raise UsageError(
            f"That would exclude every labelled day of the baseline, {start} to {end}. "
            "Set another baseline range first."
        )

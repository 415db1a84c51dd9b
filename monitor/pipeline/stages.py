"""The order of a run: each version, each of its baselines, and then the stages that follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from monitor.config.calendar import DAY, get_last_due_day
from monitor.detection.baseline import Baseline
from monitor.detection.types import CloseReason
from monitor.pipeline import versions as model_versions
from monitor.pipeline.alerts import close_alerts, find_baseline_alerts
from monitor.pipeline.baselines import apply_exclusions, load_baseline, refresh_baseline
from monitor.pipeline.causes import find_causes
from monitor.pipeline.context import RunContext
from monitor.pipeline.drift import DriftStage, link_drift_incidents
from monitor.pipeline.due_days import (
    DueDays,
    announce_checksum_days,
    find_due_days,
    find_purged_days,
)
from monitor.pipeline.early_labels import update_early_labels
from monitor.pipeline.estimates import update_estimates
from monitor.pipeline.evaluation import DayEvaluator
from monitor.pipeline.periods import BaselinePeriod, activate_sequence, load_sequence, plan_periods
from monitor.pipeline.version_baselines import find_own_baseline, inherit_baseline, is_acceptable
from monitor.pipeline.version_regressions import check_stopped_versions, close_version_warning
from monitor.store.alerts import find_open_alerts, save_alerts
from monitor.store.days import find_final_days, has_waiting_days
from monitor.store.label_histograms import find_incomplete_days
from monitor.store.versions import ModelVersion

BaselineLoader = Callable[[], Baseline]


@dataclass(frozen=True)
class DayRange:
    """The days that a run covers."""

    first: date
    last: date
    # Whether it reads all of them, and not only those that are new or have changed.
    is_recompute: bool = False
    report_row_count: Callable[[int], None] = lambda _: None


def run_stages(context: RunContext, days: DayRange) -> None:
    drift = DriftStage(context)
    context = replace(context, on_chunk=drift.add_chunk)
    evaluate_days = _evaluate_versions if context.model.columns.version else _evaluate_model
    run_label_stages = evaluate_days(context, days)
    if not context.is_idle:
        drift.finish(days.last)
    run_label_stages()
    if not context.is_idle:
        link_drift_incidents(context)


def _evaluate_model(context: RunContext, days: DayRange) -> Callable[[], None]:
    """Evaluate `days` of a model without versions, and return its label stages."""
    model_versions.retire_other_alerts(context, [])
    if not days.is_recompute:
        announce_checksum_days(context)
    is_consecutive = days.first == date.min or days.first - DAY == context.model.baseline.end
    periods = plan_periods(context, prefetch_until=days.last if is_consecutive else None)
    if days.first > date.min and periods[1:] and not context.model.baseline.first:
        # Days that are named get their results, even from before the first monitored day.
        periods[1] = replace(periods[1], first_day=date.min)
    return partial(_run_label_stages, context, _evaluate_periods(periods, days))


def _evaluate_versions(context: RunContext, days: DayRange) -> Callable[[], None]:
    """Evaluate `days` of each version, and return the label stages of them all."""
    selected = versions = model_versions.discover_versions(context, days.last)
    model_versions.retire_other_alerts(context, versions)
    if not days.is_recompute:
        selected = model_versions.list_unfinished_versions(context, versions)
    iterate_contexts = partial(model_versions.iterate_version_contexts, context, versions, selected)
    baseline_loaders = {
        version.name: _evaluate_version(version_context, version, versions, days)
        for version, version_context in iterate_contexts()
    }
    if not days.is_recompute and not context.is_idle:
        model_versions.check_missing_data(context, versions)
        check_stopped_versions(context, versions)

    def run_label_stages() -> None:
        for version, version_context in iterate_contexts():
            _run_label_stages(version_context, baseline_loaders[version.name])
            if not days.is_recompute and not context.is_idle:
                version_context.lease.update_state(last_success_at=context.now)

    return run_label_stages


def accept_baselines(context: RunContext, last_day: date) -> None:
    """Put the configured baseline in force whatever it holds, or those of serving versions."""
    if not context.model.columns.version:
        plan_periods(context, accept=True)
        return
    versions = model_versions.discover_versions(context, last_day)
    selected = model_versions.list_acceptable_versions(context, versions)
    for version, version_context in model_versions.iterate_version_contexts(
        context, versions, selected
    ):
        predecessors = model_versions.rank_predecessors(version, versions)
        inherited = inherit_baseline(version_context, version, predecessors)
        own = find_own_baseline(version_context, inherited, accept=True)
        for period in activate_sequence(version_context, list(filter(None, [inherited, own]))):
            _end_alerts(period)
        version_context.lease.update_state(last_success_at=None)
    close_version_warning(context, CloseReason.CLOSED)


def _evaluate_version(
    context: RunContext, version: ModelVersion, versions: Sequence[ModelVersion], days: DayRange
) -> BaselineLoader:
    if not days.is_recompute:
        announce_checksum_days(context)
    accepted_versions = [record.version for record in load_sequence(context)]
    predecessors = model_versions.rank_predecessors(version, versions)
    inherited = inherit_baseline(context, version, predecessors)
    own = find_own_baseline(context, inherited, accept=False)
    if own and inherited and own.version not in accepted_versions:
        # Whether it is accepted depends on the alerts of the days that it is made of.
        last = min(days.last, own.first_monitored_day - DAY)
        _evaluate_periods(activate_sequence(context, [inherited]), replace(days, last=last))
        days = replace(days, first=max(days.first, last + DAY))
        own = own if is_acceptable(context, inherited, own) else None
    return _evaluate_periods(activate_sequence(context, list(filter(None, [inherited, own]))), days)


def _evaluate_periods(periods: Sequence[BaselinePeriod], days: DayRange) -> BaselineLoader:
    """Evaluate `days` in each period, and return the baseline of the last."""
    for period in periods[:-1]:
        if _has_work(period, days):
            record = period.record
            if record and record.inherited_from is None:
                record = refresh_baseline(period.context, record)
            _evaluate_period(replace(period, record=record), days)
        _end_alerts(period)
    get_baseline = _evaluate_period(periods[-1], days)
    _end_alerts(periods[-1])
    return get_baseline


def _has_work(period: BaselinePeriod, days: DayRange) -> bool:
    """Return whether a period that another has followed has days to read or to replay."""
    context, version = period.context, period.record.version if period.record else None
    if period.first_day > context.period.last_day:
        return False
    replay_from = context.lease.state.replay_from
    if replay_from and replay_from <= context.period.last_day:
        return True
    final_days = (
        set()
        if days.is_recompute
        else context.lease.read(find_final_days, context.model.name, version)
    )
    return not final_days.issuperset(period.list_days(days.first, days.last))


def _evaluate_period(period: BaselinePeriod, day_range: DayRange) -> BaselineLoader:
    context, days = period.context, period.list_days(day_range.first, day_range.last)
    due = None
    if not day_range.is_recompute:
        due = find_due_days(context, period.record, days)
        if not due.days and not context.lease.state.replay_from:
            return partial(load_baseline, context, period.record)
    record = period.record and apply_exclusions(context, period.record)
    is_rebuilt = record is not period.record
    if day_range.is_recompute:
        due = DueDays(days, find_purged_days(context, record, days))
    else:
        due = due if due and not is_rebuilt else find_due_days(context, record, days)
        context.reader.preload_days(due.days)
    evaluator = DayEvaluator(context, record, is_rebuilt)
    evaluator.evaluate_due_days(due, day_range.report_row_count)
    baseline = evaluator.baseline
    return lambda: baseline


def _end_alerts(period: BaselinePeriod) -> None:
    """Retire the open alerts of an ended period. Without a baseline, the next one adopts them."""
    context, version = period.context, period.record.version if period.record else None
    has_ended, last_day = context.period.has_ended, context.period.last_day
    is_adopted = period.next_version and last_day <= get_last_due_day(context.model, context.now)
    if context.is_idle or not (has_ended or is_adopted):
        return
    alerts = context.lease.read(find_baseline_alerts, context.model.name, version)
    if not alerts:
        return
    with context.lease.write() as connection:
        if has_ended:
            close_alerts(connection, alerts, last_day, CloseReason.RETIRED)
        else:
            save_alerts(
                connection, (replace(a, baseline_version=period.next_version) for a in alerts)
            )


def _run_label_stages(context: RunContext, get_baseline: BaselineLoader) -> None:
    model, read = context.model, context.lease.read
    # Labels can arrive for incomplete days without making any day due.
    awaits_labels = (
        model.labels.delay
        or read(has_waiting_days, model.name)
        or read(find_incomplete_days, model.name)
    )
    if not awaits_labels and context.is_idle:
        return
    open_alerts = read(find_open_alerts, model.name)
    if not (awaits_labels or model.features or open_alerts):
        return
    baseline = get_baseline()
    # A backtest replays the early tests afterwards, in `early_replay`.
    if not context.is_backtest:
        update_early_labels(context, baseline)
    if not context.is_idle:
        update_estimates(context, baseline)
        find_causes(context, baseline)

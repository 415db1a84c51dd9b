"""Converts a model's snapshot to gauge samples. The metrics' gauges come from the catalog."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from monitor.config.calendar import get_day_start
from monitor.detection.types import Severity, Status
from monitor.exporter.labelled_day import LabelledDay
from monitor.exporter.latest_gauges import LATEST_DAY_HELP_TEXTS, build_latest_day_samples
from monitor.exporter.model_snapshot import ModelSnapshot, SnapshotKey, VersionSnapshot
from monitor.exporter.samples import Labels, Sample, build_model_labels, build_result_labels
from monitor.stats import catalog
from monitor.stats.catalog import GaugeDefinition
from monitor.stats.compute import compute_label_coverage
from monitor.stats.curves import RocCurve
from monitor.store.baselines import get_baseline_state
from monitor.store.gauge_queries import AlertLabels
from monitor.store.results import Result
from monitor.store.summaries import remove_day_p_values

# Denser where deployed thresholds lie.
FPR_GRID = (
    0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1,
    0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1,
)  # fmt: skip

# The gauges that do not export a metric of the catalog.
_HELP_TEXTS = {
    # For each exported segment.
    "label_coverage_ratio": "Share of the day's valid rows that have a label.",
    "status": "1 for the result's status.",
    "severity": "The severity of the day alone: 0 none, 1 warning, 2 critical.",
    "segment_info": "1, with the series id that the pages and the store's views use.",
    "p_value_withheld": "1 where the DeLong p-values have no sample, with the reason.",
    # For overall and the worst segments.
    "curve_tpr": "The ROC curve: true positive rate on a fixed grid of false positive rates.",
    # For each open alert.
    "alert_firing": "1 while an alert is open.",
    "alert_silenced": "1 while a silence covers an open alert.",
    "incident_alerts": "The open alerts with these labels that belong to an incident.",
    # For each model, or each of its exported versions.
    "model_severity": "The most severe open alert: 0 none, 1 warning, 2 critical.",
    "open_incidents": "Open incidents, by their most severe open alert.",
    "acknowledged_incidents": "Those of the open incidents that are acknowledged.",
    "day_excluded": "1 if the result gauges describe an excluded day, which raises no alert.",
    "untimed_rows": "Source rows without a usable time, which belong to no day.",
    "source_up": "1 if the last attempt to read the source succeeded.",
    "last_success_timestamp_seconds": "When the last successful run ended.",
    "evaluated_day_timestamp_seconds": "Start of the day that the result gauges describe.",
    "baseline_state": "1 for the baseline's state: pending, provisional or frozen.",
    "baseline_label_coverage_ratio": "Share of the baseline's valid rows that have a label.",
    "waiting_for_labels": "How many days are waiting for labels.",
    "waiting_label_coverage_ratio": "Label coverage of a waiting day; days_back 0 is the newest.",
    "segments": "The day's results by status, exported or not.",
    "segments_left_out": "The day's results that metrics.max_segments left out.",
}
_SEVERITY_RANKS = {severity.value: severity.rank for severity in Severity}


class _MetricGauge(NamedTuple):
    name: str
    help: str
    result_field: str
    definition: GaugeDefinition


def get_help_texts() -> dict[str, str]:
    """Return the HELP text of every gauge that describes a model, by name."""
    metric_texts = {gauge.name: gauge.help for gauge in _iterate_metric_gauges()}
    return metric_texts | _HELP_TEXTS | LATEST_DAY_HELP_TEXTS


def build_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    yield from _build_model_samples(snapshot)
    yield from _build_alert_samples(snapshot)
    yield from _build_incident_samples(snapshot)
    yield from build_latest_day_samples(snapshot)
    for version in snapshot.versions:
        yield from _build_version_samples(snapshot.key, version)
        if version.labelled_day:
            yield from _build_result_samples(snapshot.key, version.labelled_day)


def _build_result_samples(key: SnapshotKey, labelled_day: LabelledDay) -> Iterator[Sample]:
    gauges = list(_iterate_metric_gauges())
    segment_gauges = [gauge for gauge in gauges if gauge.definition.every_segment]
    detail_gauges = [gauge for gauge in gauges if not gauge.definition.every_segment]
    is_excluded = key.is_excluded(labelled_day.day)

    def find_withholding_reason(result: Result) -> str | None:
        """Return why the DeLong p-values of `result` would mislead, or None if they would not."""
        if is_excluded:
            return "excluded_day"
        return "min_class_count" if result["series_id"] in labelled_day.small_sample_ids else None

    for result in labelled_day.results:
        labels = build_result_labels(result)
        if reason := find_withholding_reason(result):
            result = remove_day_p_values(result)
            yield Sample("p_value_withheld", labels | {"reason": reason}, 1)
        yield from _build_metric_samples(segment_gauges, result, labels)
        yield Sample("label_coverage_ratio", labels, _get_label_coverage(result))
        yield Sample("status", labels | {"status": result["status"]}, 1)
        yield Sample("severity", labels, _SEVERITY_RANKS[result["severity"]])
        yield Sample("segment_info", labels | {"series_id": result["series_id"]}, 1)
    for result, curves in labelled_day.detailed_results:
        labels = build_result_labels(result)
        if find_withholding_reason(result):
            result = remove_day_p_values(result)
        yield from _build_metric_samples(detail_gauges, result, labels)
        yield from _build_curve_samples(curves, labels)


def _iterate_metric_gauges() -> Iterator[_MetricGauge]:
    for metric in catalog.METRICS:
        for gauge in metric.gauges:
            yield _MetricGauge(gauge.name, gauge.help, metric.name, gauge)
            if gauge.baseline_help:
                name = f"baseline_{gauge.name}"
                yield _MetricGauge(name, gauge.baseline_help, metric.baseline_field, gauge)


def _build_metric_samples(
    gauges: list[_MetricGauge], result: Result, labels: Labels
) -> Iterator[Sample]:
    for name, _, result_field, definition in gauges:
        value = result[result_field]
        if definition.label is None:
            yield Sample(name, labels, value)
        elif value is not None:
            for label_value, sample_value in definition.split_value(value).items():
                yield Sample(name, labels | {definition.label: label_value}, sample_value)


def _build_model_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    model, state = snapshot.key.model, snapshot.key.state
    labels = {"model": model.name}
    max_rank = max((_SEVERITY_RANKS[alert.severity] for alert in snapshot.open_alerts), default=0)
    yield Sample("model_severity", labels, max_rank)
    if state.last_attempt_at:
        yield Sample("source_up", labels, not state.failures)
    if state.last_success_at:
        yield Sample("last_success_timestamp_seconds", labels, state.last_success_at.timestamp())
    yield Sample("untimed_rows", labels, (state.source_state or {}).get("untimed_row_count"))
    yield Sample("waiting_for_labels", labels, snapshot.waiting_day_count)


def _build_version_samples(key: SnapshotKey, version: VersionSnapshot) -> Iterator[Sample]:
    labels = build_model_labels(key.model.name, version.model_version)
    yield Sample("baseline_state", labels | {"state": get_baseline_state(version.baseline)}, 1)
    if version.baseline_overall:
        coverage = _get_label_coverage(version.baseline_overall)
        yield Sample("baseline_label_coverage_ratio", labels, coverage)
    for days_back, result in version.waiting_results.items():
        day_labels = labels | {"days_back": str(days_back)}
        yield Sample("waiting_label_coverage_ratio", day_labels, _get_label_coverage(result))
    if labelled_day := version.labelled_day:
        day, status_counts = labelled_day.day, labelled_day.status_counts
        day_start = get_day_start(key.model, day)
        yield Sample("evaluated_day_timestamp_seconds", labels, day_start.timestamp())
        yield Sample("day_excluded", labels, key.is_excluded(day))
        yield Sample("segments_left_out", labels, status_counts.total() - len(labelled_day.results))
        for status in Status:
            yield Sample("segments", labels | {"status": status.value}, status_counts[status])


def _build_alert_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    """Alerts with equal labels, such as two `slice` alerts, share one series."""

    def build_label_pairs(alert: AlertLabels) -> tuple[tuple[str, str], ...]:
        labels = build_model_labels(snapshot.key.model.name, alert.model_version)
        labels |= {"dimension": alert.dimension, "segment": alert.label}
        labels |= {"kind": alert.kind, "severity": alert.severity}
        optional = {"class": alert.class_name, "feature": alert.feature}
        return *labels.items(), *((k, v) for k, v in optional.items() if v is not None)

    for name, alerts in (
        ("alert_firing", snapshot.open_alerts),
        ("alert_silenced", snapshot.silenced_alerts),
    ):
        for pairs in dict.fromkeys(map(build_label_pairs, alerts)):
            yield Sample(name, dict(pairs), 1)
    counts = Counter((build_label_pairs(alert), alert.incident) for alert in snapshot.open_alerts)
    for (pairs, incident), count in counts.items():
        yield Sample("incident_alerts", dict(pairs, incident=incident), count)


def _build_incident_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    for severity in (Severity.WARNING, Severity.CRITICAL):
        labels = {"model": snapshot.key.model.name, "severity": severity.value}
        incidents = [item for item in snapshot.key.open_incidents if item.severity is severity]
        acknowledged_count = sum(item.acknowledged is not None for item in incidents)
        yield Sample("open_incidents", labels, len(incidents))
        yield Sample("acknowledged_incidents", labels, acknowledged_count)


def _build_curve_samples(curves: Mapping[str, RocCurve], labels: Labels) -> Iterator[Sample]:
    for name, curve in curves.items():
        for fpr, tpr in zip(FPR_GRID, curve.interpolate_tpr(FPR_GRID).tolist(), strict=True):
            yield Sample("curve_tpr", labels | {"curve": name, "fpr": str(fpr)}, tpr)


def _get_label_coverage(result: Result) -> float | None:
    """Return None for a result without valid rows."""
    counts: tuple[float, float] = result["n_pos"] + result["n_neg"], result["n_unlabelled"]
    return compute_label_coverage(*counts) if any(counts) else None

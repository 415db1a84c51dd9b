"""The period report: each model's pooled metrics, with the incidents and exclusions among them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypedDict

from monitor.config.calendar_periods import PeriodUnit
from monitor.config.model import Model
from monitor.detection.periods.summary import PeriodSummary, SummaryRow, list_caveats
from monitor.detection.types import Alert, Severity
from monitor.segments import compute_series_id, format_series_name
from monitor.stats.curves import RocCurve
from monitor.store.alerts import find_alerts
from monitor.store.baselines import BaselineRecord, get_baseline
from monitor.store.curves import find_baseline_curves
from monitor.store.exclusions import Exclusion, list_exclusions
from monitor.store.results import Result, find_baseline_results
from monitor.web.views import ViewContext
from monitor.web.views.alerts import build_alert_views
from monitor.web.views.incidents import IncidentView, group_by_incident

_MAX_SEGMENT_ROWS = 40
_MAX_HISTORY_PERIODS = 8
_MAX_DETAILED_INCIDENTS, _MAX_LISTED_INCIDENTS = 25, 20
_MAX_INCIDENT_ALERTS = 3


@dataclass(frozen=True)
class ReportedPeriod:
    """The part of one version's PeriodSummary that a report can show, which is bounded in size."""

    model_key: str
    # Overall, and then its classes. Only these rows have curves.
    overall_rows: list[SummaryRow]
    segment_rows: list[SummaryRow]
    segment_count: int
    aucs: dict[int, float | None]

    @property
    def overall(self) -> SummaryRow:
        return self.overall_rows[0]


class BaselineSection(TypedDict):
    record: BaselineRecord
    overall: Result
    # By class, which is None for a binary model.
    curves: dict[str | None, RocCurve]


class VersionSection(TypedDict):
    """One version in the period that the report is about."""

    period: ReportedPeriod
    baseline: BaselineSection | None
    # This version's latest periods, up to that one.
    history: list[ReportedPeriod]


class IncidentSection(TypedDict):
    # Critical incidents and those with notes, and then the others.
    detailed: list[IncidentView]
    listed: list[IncidentView]
    total: int
    critical_count: int


class ModelSection(TypedDict):
    name: str
    settings: Model
    # By period, and then by version.
    periods: list[ReportedPeriod]
    # The version with the most rows comes first.
    versions: list[VersionSection]
    incidents: IncidentSection
    other_incidents: IncidentSection
    exclusions: list[Exclusion]


class PeriodReportView(TypedDict):
    unit: PeriodUnit
    sections: list[ModelSection]
    # The names of the selected models that have no results.
    absent_models: list[str]


def reduce_summary(summary: PeriodSummary) -> ReportedPeriod:
    """Keep overall, and the segments whose AUC is furthest below their baseline's."""
    overall_rows: list[SummaryRow] = []
    segment_rows: list[SummaryRow] = []
    aucs = {}
    for row in summary.iterate_rows(with_curves=True):
        row |= _name_segment(row)
        aucs[row["series_id"]] = row["auc"]
        if row["segment"]:
            segment_rows.append(row | {"curve": None, "reliability": None})
        else:
            overall_rows.append(row | {"caveats": list_caveats(row)})
    ranked = sorted(segment_rows, key=lambda row: (row["statistic"] or 0, -row["n_pos"]))
    shown_ids = {row["series_id"] for row in ranked[:_MAX_SEGMENT_ROWS]}
    shown_rows = [row for row in segment_rows if row["series_id"] in shown_ids]
    return ReportedPeriod(summary.options.name, overall_rows, shown_rows, len(segment_rows), aucs)


def build_period_report_view(
    context: ViewContext,
    models: Sequence[Model],
    unit: PeriodUnit,
    periods: Sequence[ReportedPeriod],
    is_end_chosen: bool,
) -> PeriodReportView:
    """With `is_end_chosen` it is about each model's last period, and else its last complete one."""
    periods_by_model = defaultdict(list)
    for period in sorted(periods, key=lambda period: period.overall["period"]):
        periods_by_model[period.overall["model"]].append(period)
    return {
        "unit": unit,
        "sections": [
            _build_model_section(context, model, periods_by_model[model.name], is_end_chosen)
            for model in models
            if model.name in periods_by_model
        ],
        "absent_models": [model.name for model in models if model.name not in periods_by_model],
    }


def _name_segment(row: SummaryRow) -> dict[str, str]:
    """Return the heading of the row's dimension, and its name under that heading."""
    values = [
        format_series_name({"": value}).removeprefix("=") for value in row["segment"].values()
    ]
    if row["class"] is not None:
        values.append(f"class {row['class']}")
    return {
        "dimension_name": ", ".join(row["segment"]) or "overall",
        "value_name": ", ".join(values),
    }


def _build_model_section(
    context: ViewContext, model: Model, periods: list[ReportedPeriod], is_end_chosen: bool
) -> ModelSection:
    rows = [period.overall for period in periods]
    subject = rows[-1] if is_end_chosen else _find_latest_complete_row(rows)
    versions = [period for period in periods if period.overall["period"] == subject["period"]]
    versions.sort(key=lambda period: -period.overall["n_pos"] - period.overall["n_neg"])
    first, last = date.fromisoformat(rows[0]["start"]), date.fromisoformat(rows[-1]["end"])
    start, end = date.fromisoformat(subject["start"]), date.fromisoformat(subject["end"])
    incidents: dict[str, list[Alert]] = defaultdict(list)
    for alert in find_alerts(context.connection, model.name):
        if _is_open_between(alert, first, last):
            incidents[alert.incident].append(alert)
    current: list[list[Alert]] = []
    others: list[list[Alert]] = []
    for alerts in incidents.values():
        is_current = any(_is_open_between(alert, start, end) for alert in alerts)
        (current if is_current else others).append(alerts)
    return {
        "name": model.name,
        "settings": model,
        "periods": periods,
        "versions": [_build_version_section(context, period, periods) for period in versions],
        "incidents": _build_incident_section(context, model.name, current, start, end),
        "other_incidents": _build_incident_section(context, model.name, others, first, last),
        "exclusions": [
            exclusion
            for exclusion in list_exclusions(context.connection, model.name)
            if exclusion.first_day <= last and exclusion.last_day >= first
        ],
    }


def _find_latest_complete_row(rows: Sequence[SummaryRow]) -> SummaryRow:
    """Return a row of the last period that has ended and has its labels, or the best there is."""
    waiting_periods = {row["period"] for row in rows if row["waiting_days"]}
    with_auc = [row for row in rows if row["auc"] is not None]
    complete = [r for r in with_auc if not r["partial"] and r["period"] not in waiting_periods]
    return (complete or with_auc or rows)[-1]


def _build_version_section(
    context: ViewContext, period: ReportedPeriod, periods: Iterable[ReportedPeriod]
) -> VersionSection:
    history = [
        other
        for other in periods
        if other.model_key == period.model_key and other.overall["end"] <= period.overall["end"]
    ]
    return {
        "period": period,
        "baseline": _load_baseline_section(context, period),
        "history": history[-_MAX_HISTORY_PERIODS:],
    }


def _load_baseline_section(context: ViewContext, period: ReportedPeriod) -> BaselineSection | None:
    connection, key = context.connection, period.model_key
    record = get_baseline(connection, key, period.overall["baseline_version"])
    overall_ids = [compute_series_id(key, {})]
    results = find_baseline_results(connection, key, record.version, overall_ids) if record else []
    if not record or not results:
        return None
    classes = {row["series_id"]: row["class"] for row in period.overall_rows}
    curves = find_baseline_curves(connection, key, record.version, classes)
    return {
        "record": record,
        "overall": results[0],
        "curves": {classes[series_id]: curve for series_id, curve in curves.items()},
    }


def _is_open_between(alert: Alert, first: date, last: date) -> bool:
    return alert.opened <= last and (alert.closed or date.max) >= first


def _build_incident_section(
    context: ViewContext, model: str, incidents: list[list[Alert]], first: date, last: date
) -> IncidentSection:
    """Each of `incidents` is its alerts. One with notes is never left out."""

    def is_critical(alerts: Iterable[Alert]) -> bool:
        return any(alert.severity is Severity.CRITICAL for alert in alerts)

    def build_views(selected: list[list[Alert]]) -> list[IncidentView]:
        selected = sorted(selected, key=lambda alerts: alerts[0].opened)
        alerts = [
            alert for members in selected for alert in _select_main_alerts(members, first, last)
        ]
        return group_by_incident(context, model, build_alert_views(context, alerts))

    critical_ids = [alerts[0].incident for alerts in incidents if is_critical(alerts)]
    detailed_ids = set(critical_ids[-_MAX_DETAILED_INCIDENTS:]) | {
        alert.incident for alerts in incidents for alert in alerts if alert.comments
    }
    listed = [alerts for alerts in incidents if alerts[0].incident not in detailed_ids]
    return {
        "detailed": build_views([item for item in incidents if item[0].incident in detailed_ids]),
        "listed": build_views(sorted(listed, key=is_critical)[-_MAX_LISTED_INCIDENTS:]),
        "total": len(incidents),
        "critical_count": len(critical_ids),
    }


def _select_main_alerts(alerts: Iterable[Alert], first: date, last: date) -> list[Alert]:
    """Return an incident's main alerts from `first` to `last`, and any with a note of its own."""
    ranked = sorted(
        alerts, key=lambda alert: (-alert.severity.rank, len(alert.segment), alert.kind != "auc")
    )
    selected = [alert for alert in ranked if _is_open_between(alert, first, last)]
    del selected[_MAX_INCIDENT_ALERTS:]
    comments = {comment for alert in selected for comment in alert.comments}
    for alert in ranked:
        if not comments.issuperset(alert.comments):
            selected.append(alert)
            comments.update(alert.comments)
    return selected

"""Statuses, severities and alerts, as results, gauges and messages report them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from enum import StrEnum
from typing import Any, Self

from monitor.segments import Segment, format_series_name, make_model_key


class Status(StrEnum):
    """Whether a series was tested against the baseline on a day, or why it was not."""

    TESTED = "tested"
    TOO_LITTLE_DATA = "too_little_data"
    NO_BASELINE = "no_baseline"
    WAITING_FOR_LABELS = "waiting_for_labels"
    NO_DATA = "no_data"


class Severity(StrEnum):
    NONE = "none"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """0 for none, 1 for warning and 2 for critical."""
        return _SEVERITY_RANKS[self]


_SEVERITY_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class AlertKind(StrEnum):
    """The kinds that other modules refer to. A rule may use any other snake_case name."""

    AUC = "auc"
    PARTIAL_AUC = "partial_auc"
    THRESHOLD = "threshold"
    SOURCE = "source"
    NO_DATA = "no_data"
    LABELS = "labels"
    INVALID_ROWS = "invalid_rows"
    STALE_BASELINE = "stale_baseline"
    WORSE_BASELINE = "worse_baseline"
    VOLUME = "volume"
    SCORE_DRIFT = "score_drift"
    FEATURE_DRIFT = "feature_drift"
    SLICE = "slice"


class CloseReason(StrEnum):
    # The days since it fired show that the problem is gone.
    RECOVERED = "recovered"
    # It stopped firing, but nothing shows that the problem is gone.
    EXPIRED = "expired"
    # The alert's baseline, segment or setting is gone, so it can no longer be tested.
    RETIRED = "retired"
    # By `rocwatch alerts close`.
    CLOSED = "closed"
    # It was based on early labels, and later labels did not confirm it.
    WITHDRAWN = "withdrawn"


PERFORMANCE_KINDS = (AlertKind.AUC, AlertKind.PARTIAL_AUC, AlertKind.THRESHOLD)
DRIFT_KINDS = (AlertKind.VOLUME, AlertKind.SCORE_DRIFT, AlertKind.FEATURE_DRIFT)
# The engine raises these without waiting for labels.
LABEL_FREE_KINDS = (AlertKind.NO_DATA, AlertKind.INVALID_ROWS)
# Other stages of a run raise these, so a replay of the alert engine leaves them alone.
_NON_ENGINE_KINDS = (*DRIFT_KINDS, AlertKind.SOURCE, AlertKind.SLICE, AlertKind.WORSE_BASELINE)

_KIND_DESCRIPTIONS: dict[str, str] = {
    AlertKind.AUC: "AUC drop",
    AlertKind.PARTIAL_AUC: "drop at low FPR",
    AlertKind.THRESHOLD: "change at the threshold",
    AlertKind.SOURCE: "source failure",
    AlertKind.LABELS: "missing labels",
    AlertKind.VOLUME: "volume change",
    AlertKind.SLICE: "drop in a slice",
}

# The series id and the kind. At most one alert per key is open at a time.
AlertKey = tuple[int, str]


@dataclass(frozen=True)
class AlertDetails:
    """Why an alert fired, as of the day on which it last fired at its current severity."""

    # ISO date.
    day: str
    # One sentence that names no segment, such as "AUC fell from 0.902 to 0.811 ...".
    reason: str
    auc: float | None = None
    baseline_auc: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    # Further sentences, such as root causes and curve diagnostics. They may quote segment values.
    notes: list[str] = field(default_factory=list)
    # Ids of the series that account for an overall drop, largest share first.
    causes: list[int] = field(default_factory=list)
    # The number of days, ending on `day`, that `reason` describes.
    window_days: int = 1
    # The estimated first day of the change, as an ISO date.
    onset: str | None = None
    # The `AlertMetric` that `reason` describes, and its value minus the baseline's.
    metric: str | None = None
    change: float | None = None
    # The floor, or the level of chance, that the series is below.
    level: float | None = None
    # It is based on days whose labels are incomplete.
    early_labels: bool = False

    @property
    def first_day(self) -> date:
        """The first day that `reason` describes."""
        return date.fromisoformat(self.onset or self.day)


@dataclass(frozen=True)
class Comment:
    """A note that a person added to an alert."""

    created_at: datetime
    # "ack" or "close".
    action: str
    text: str


@dataclass(frozen=True)
class Alert:
    """One problem of one kind in one series, from the day it opens to the day it closes."""

    id: str
    model: str
    series_id: int
    segment: Segment
    class_name: str | None
    baseline_version: int | None
    kind: str
    severity: Severity
    opened: date
    details: AlertDetails
    closed: date | None = None
    close_reason: CloseReason | None = None
    # It has closed since notifications were last enqueued.
    notification_pending: bool = False
    # Shared by the alerts that have one cause. Once critical, only a worsening can change it.
    incident: str = ""
    critical_since: date | None = None
    # When it last got much worse than reported, and how often it has.
    worsened_on: date | None = None
    worsening_count: int = 0
    # Cleared when the alert escalates or worsens.
    acknowledged: datetime | None = None
    comments: tuple[Comment, ...] = ()
    # The value of `columns.version`, unless the alert concerns all versions.
    model_version: str | None = None
    # The column that a `feature_drift` alert is about.
    feature: str | None = None
    # What the search for a cause has found. Its "notes" are sentences for messages and pages.
    finding: Mapping[str, Any] | None = None

    @property
    def model_key(self) -> str:
        """The key of the days, series and baselines that the alert is about."""
        return make_model_key(self.model, self.model_version)

    @property
    def notes(self) -> list[str]:
        """The sentences that follow the reason, with those of the finding first."""
        return [*(self.finding or {}).get("notes", ()), *self.details.notes]

    @property
    def cause_rank(self) -> int:
        """Among the drift alerts of an incident, the likeliest cause has the lowest."""
        return int((self.finding or {}).get("rank", 0))

    @property
    def key(self) -> AlertKey:
        return self.series_id, self.kind

    @property
    def onset(self) -> date:
        """The estimated first day of the change, or without an estimate the opening day."""
        return date.fromisoformat(self.details.onset) if self.details.onset else self.opened

    @property
    def is_from_engine(self) -> bool:
        """Whether a rule of the alert engine raises it, and not another stage of a run."""
        # Without a baseline version, these are about rows without a time and about all versions.
        is_source_wide = self.kind in LABEL_FREE_KINDS and not self.baseline_version
        return self.kind not in _NON_ENGINE_KINDS and not is_source_wide

    @property
    def name(self) -> str:
        """The segment and class, as displayed."""
        return format_series_name(self.segment, self.class_name)

    @property
    def kind_description(self) -> str:
        """The kind, as displayed."""
        if self.kind == AlertKind.LABELS and self.details.early_labels:
            return "change in label arrival"
        return describe_alert_kind(self.kind)

    def close(self, day: date, reason: CloseReason) -> Self:
        """Return this alert closed on `day`, or on its opening day if that is later."""
        return replace(
            self, closed=max(day, self.opened), close_reason=reason, notification_pending=True
        )


def describe_alert_kind(kind: str) -> str:
    """Return the words that messages and pages use for `kind`."""
    return _KIND_DESCRIPTIONS.get(kind, kind.replace("_", " "))

"""The stored form of alert details, detector checkpoints and metrics frames.

Stored keys are spelled out here, so renaming a Python field changes no store. To change a format,
raise FORMAT_VERSION and convert the stored values in a migration.
"""

import io
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

import polars as pl

from monitor.detection.alert_state import AlertState, DetectorState
from monitor.detection.types import Alert, AlertDetails, Comment, Severity
from monitor.errors import StoreError
from monitor.segments import split_model_key

JsonObject = dict[str, Any]

FORMAT_VERSION = 1
_PARQUET_VERSION_KEY = "rocwatch_format_version"


def check_format_version(version: object, description: str) -> None:
    """Raise StoreError unless a stored value has the format that this release reads."""
    if str(version) != str(FORMAT_VERSION):
        raise StoreError(
            f"The store holds {description} in format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Check that no other release of rocwatch writes to it."
        )


def serialize_details(details: AlertDetails) -> JsonObject:
    return {
        "version": FORMAT_VERSION,
        "day": details.day,
        "reason": details.reason,
        "auc": details.auc,
        "baseline_auc": details.baseline_auc,
        "p_value": details.p_value,
        "p_adjusted": details.p_adjusted,
        "notes": details.notes,
        "causes": details.causes,
        "window_days": details.window_days,
        "onset": details.onset,
        "metric": details.metric,
        "change": details.change,
        "level": details.level,
    } | ({"early_labels": True} if details.early_labels else {})


def deserialize_details(data: JsonObject) -> AlertDetails:
    check_format_version(data.get("version"), "alert details")
    return AlertDetails(
        day=data["day"],
        reason=data["reason"],
        auc=data["auc"],
        baseline_auc=data["baseline_auc"],
        p_value=data["p_value"],
        p_adjusted=data["p_adjusted"],
        notes=data["notes"],
        causes=data["causes"],
        window_days=data["window_days"],
        onset=data["onset"],
        metric=data["metric"],
        change=data["change"],
        level=data["level"],
        early_labels=data.get("early_labels", False),
    )


def serialize_comments(comments: Iterable[Comment]) -> list[JsonObject]:
    return [
        {"created_at": item.created_at.isoformat(), "action": item.action, "text": item.text}
        for item in comments
    ]


def deserialize_comments(data: Iterable[JsonObject]) -> tuple[Comment, ...]:
    return tuple(
        Comment(datetime.fromisoformat(item["created_at"]), item["action"], item["text"])
        for item in data
    )


def serialize_checkpoint(state: DetectorState) -> JsonObject:
    return {
        "version": FORMAT_VERSION,
        "open_alerts": [
            _serialize_alert_state(state.open_alerts[key]) for key in sorted(state.open_alerts)
        ],
        "history_reset_dates": [
            [*key, day.isoformat()] for key, day in sorted(state.history_reset_dates.items())
        ],
        "counters": dict(state.counters),
    }


def deserialize_checkpoint(
    data: JsonObject, model: str, baseline_version: int | None
) -> DetectorState:
    check_format_version(data.get("version"), "a checkpoint")
    states = [
        _deserialize_alert_state(item, model, baseline_version) for item in data["open_alerts"]
    ]
    return DetectorState(
        open_alerts={state.alert.key: state for state in states},
        history_reset_dates={
            (series_id, kind): date.fromisoformat(day)
            for series_id, kind, day in data["history_reset_dates"]
        },
        counters=data["counters"],
    )


def serialize_metrics(frame: pl.DataFrame) -> bytes:
    """Return a flat metrics frame as Parquet. Its column names are part of the format."""
    buffer, metadata = io.BytesIO(), {_PARQUET_VERSION_KEY: str(FORMAT_VERSION)}
    frame.write_parquet(buffer, compression="lz4", statistics=False, metadata=metadata)
    return buffer.getvalue()


def deserialize_metrics(data: bytes) -> pl.DataFrame:
    check_format_version(pl.read_parquet_metadata(data).get(_PARQUET_VERSION_KEY), "metrics")
    return pl.read_parquet(data)


def serialize_alert(alert: Alert) -> JsonObject:
    """Return the fields of `alert` that every checkpoint stores."""
    return {
        "id": alert.id,
        "series_id": alert.series_id,
        "segment": dict(alert.segment),
        "class": alert.class_name,
        "kind": alert.kind,
        "severity": alert.severity,
        "opened": alert.opened.isoformat(),
        "details": serialize_details(alert.details),
        "incident": alert.incident,
        "critical_since": _serialize_date(alert.critical_since),
    }


def deserialize_alert(data: JsonObject, **other_fields: Any) -> Alert:
    return Alert(
        id=data["id"],
        series_id=data["series_id"],
        segment=data["segment"],
        class_name=data["class"],
        kind=data["kind"],
        severity=Severity(data["severity"]),
        opened=date.fromisoformat(data["opened"]),
        details=deserialize_details(data["details"]),
        incident=data["incident"],
        critical_since=_deserialize_date(data["critical_since"]),
        **other_fields,
    )


def _serialize_alert_state(state: AlertState) -> JsonObject:
    return serialize_alert(state.alert) | {
        "worsened_on": _serialize_date(state.alert.worsened_on),
        "worsening_count": state.alert.worsening_count,
        "last_seen": state.last_seen.isoformat(),
        "conditions": dict(state.conditions),
        "onset": _serialize_date(state.onset),
        "reported_drops": dict(state.reported_drops),
    }


def _deserialize_alert_state(
    data: JsonObject, model_key: str, baseline_version: int | None
) -> AlertState:
    model, model_version = split_model_key(model_key)
    alert = deserialize_alert(
        data,
        model=model,
        model_version=model_version,
        baseline_version=baseline_version,
        worsened_on=_deserialize_date(data["worsened_on"]),
        worsening_count=data["worsening_count"],
    )
    return AlertState(
        alert=alert,
        last_seen=date.fromisoformat(data["last_seen"]),
        conditions=data["conditions"],
        onset=_deserialize_date(data["onset"]),
        reported_drops=data["reported_drops"],
    )


def _serialize_date(day: date | None) -> str | None:
    return day.isoformat() if day else None


def _deserialize_date(text: str | None) -> date | None:
    return date.fromisoformat(text) if text else None

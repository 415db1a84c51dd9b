"""Identities and digests of the settings that stored baselines and results depend on.

The keys and values here are stored. Changing one makes every existing baseline look outdated, and
a baseline whose rows are purged cannot be rebuilt, so any change needs a migration.
"""

import re
from datetime import datetime
from typing import Any

from monitor.config import calendar
from monitor.config.model import Model
from monitor.labels import list_class_keys, normalize_label
from monitor.segments import compute_digest
from monitor.store.baselines import BaselineRecord

# Quoted text comes first, so that comment markers and whitespace inside it are kept.
_SQL_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"[^"]*"|`[^`]*`|\[[^]]*]|\$\$.*?\$\$|--[^\n]*|/\*.*?\*/|\w+|\S""",
    re.DOTALL,
)
# Identifiers keep their case, which some databases distinguish.
_SQL_KEYWORDS = re.compile(
    "all|and|as|between|by|case|cast|distinct|else|end|from|group|having|in|inner|is|join|left|"
    "like|not|null|on|or|order|select|then|union|using|when|where|with",
    re.IGNORECASE,
)


def build_baseline_identity(model: Model) -> dict[str, Any]:
    """Return the settings for which a change requires a new baseline version."""
    source, columns, baseline = model.source, model.columns, model.baseline
    classes = dict(zip(list_class_keys(columns.classes), columns.classes.values(), strict=True))
    # These are present only when set, so that identities stored without them stay equal.
    optional = {
        "id": columns.id,
        "first": baseline.first and baseline.first.days,
        "version": columns.version,
        "pending_values": sorted(set(map(normalize_label, model.labels.pending_values))),
    }
    return {key: value for key, value in optional.items() if value} | {
        "start": baseline.start and baseline.start.isoformat(),
        "end": baseline.end and baseline.end.isoformat(),
        "baseline_table": baseline.table,
        "baseline_query": _strip_indentation(baseline.query),
        "table": source.table,
        "query": _strip_indentation(source.query),
        "time": columns.time,
        "time_format": source.time_format,
        "score": classes or columns.score,
        "label": columns.label,
        "weight": columns.weight,
        "entity": columns.entity,
        "label_values": None if classes else list(map(normalize_label, model.class_labels)),
        "higher_is_positive": model.higher_is_positive,
        "timezone": model.timezone.key,
        "naive_timezone": source.naive_timezone.key,
        "round_scores": source.round_scores,
    }


def have_same_predictions(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Return whether two identities differ only in which rows form the baseline."""
    baseline_keys = {"start", "end", "first", "baseline_table", "baseline_query"}
    return list_identity_changes(first, second) <= baseline_keys


def list_identity_changes(first: dict[str, Any], second: dict[str, Any]) -> set[str]:
    """Return the keys in which two identities differ, other than in the formatting of SQL.

    A table counts as the query that selects all of it.
    """
    first, second = _normalize_identity(first), _normalize_identity(second)
    return {key for key in first.keys() | second.keys() if first.get(key) != second.get(key)}


def compute_options_digest(model: Model) -> str:
    """Digest the settings for which a change requires more metrics from the same rows."""
    return compute_digest(
        sorted(model.dimension_keys),
        model.reported_fprs,
        model.partial_auc_fpr,
        model.tpr_change_range,
        model.threshold,
        model.columns.challengers,
        model.blend_at_fpr,
        # Present only when set, so that digests stored without them stay equal.
        *filter(None, [model.segment_bins, model.columns.threshold]),
    )


def compute_input_digest(model: Model, record: BaselineRecord | None) -> str:
    """Digest everything that a day's results depend on, except its rows."""
    unset = {name for name in ("disable", "overrides") if not getattr(model.alerts, name)}
    return compute_digest(
        record.options_digest if record else compute_options_digest(model),
        model.alerts.model_dump(exclude=unset),
        record and record.built_at.timestamp(),
    )


def compute_run_digest(model: Model, now: datetime) -> str:
    """Digest everything that a scheduled run depends on, except the source and the store."""
    boundaries = (
        calendar.get_last_ended_day,
        calendar.get_last_loaded_day,
        calendar.get_last_due_day,
        calendar.get_last_final_day,
    )
    return compute_digest(
        model.model_dump(warnings=False), [get_day(model, now) for get_day in boundaries]
    )


def _normalize_identity(identity: dict[str, Any]) -> dict[str, Any]:
    normalized = dict(identity)
    for prefix in ("", "baseline_"):
        table, query = normalized.pop(f"{prefix}table"), identity[f"{prefix}query"]
        normalized[f"{prefix}query"] = _tokenize_sql(f"SELECT * FROM {table}" if table else query)
    return normalized


def _tokenize_sql(query: str | None) -> list[str]:
    return [
        token.upper() if _SQL_KEYWORDS.fullmatch(token) else token
        for token in _SQL_TOKEN.findall(query or "")
        if not token.startswith(("--", "/*", ";"))
    ]


def _strip_indentation(query: str | None) -> str | None:
    return query and "\n".join(line.strip() for line in query.strip().splitlines())

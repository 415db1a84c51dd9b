"""Counts, rankings and time series for the exporter and the web pages.

The results table is keyed by day before series. The time series queries therefore list each day,
so that they never scan the other series of a long history.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import batched
from typing import Any, NamedTuple, TypedDict, cast

import sqlalchemy as sa

from monitor.config.calendar import get_last_loaded_day
from monitor.config.options import ModelOptions
from monitor.detection.limits import AlertLimits
from monitor.detection.types import Severity, Status
from monitor.segments import escape_control_characters, format_series_name, split_model_key
from monitor.store.models import ModelState
from monitor.store.results import Result
from monitor.store.tables import days, results, series
from monitor.store.versions import ModelVersion

# SQLite limits the depth of an expression, and each OR adds a level.
_KEY_BATCH_SIZE = 100
_POINT_COLUMNS = (
    "day", "status", "severity", "auc", "auc_ci_low", "auc_ci_high", "baseline_auc",
    "estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high", "estimate_unreliable",
)  # fmt: skip


class AucPoint(TypedDict):
    """One day of a series' AUC history. The keys are fields of the pages' JSON."""

    day: date
    status: str
    severity: str
    # None while the day waits for labels, since the first labels are a biased sample.
    auc: float | None
    auc_ci_low: float | None
    auc_ci_high: float | None
    baseline_auc: float | None
    # None unless the day waits for labels.
    estimated_auc: float | None
    estimated_auc_ci_low: float | None
    estimated_auc_ci_high: float | None
    estimate_unreliable: bool | None
    model_version: str | None
    # Whether the day's line passes through this point, and not through another version's.
    main: bool


class ResultSelection(NamedTuple):
    """Some series of one model key, on some days."""

    model_key: str
    series_ids: Collection[int]
    days: Collection[date]


def is_small_sample(result: Result, min_class_count: int) -> bool:
    """Return whether `result` has both classes, and under `min_class_count` rows of one."""
    return bool(0 < min(result["n_pos"], result["n_neg"]) < min_class_count)


def remove_day_p_values(result: Result) -> Result:
    """Return `result` without the p-values of its DeLong tests.

    `p_adjusted` stays, since each of its windows has at least `min_class_count` rows of a class.
    """
    challengers = {
        name: comparison and comparison | {"p_value": None}
        for name, comparison in result["challengers"].items()
    }
    return result | {"p_value": None, "challengers": challengers}


def count_statuses(connection: sa.Connection, model: str, day: date) -> Counter[str]:
    """Return the number of series that have each status on `day`."""
    query = sa.select(results.c.status, sa.func.count()).filter_by(model=model, day=day)
    return Counter(dict(connection.execute(query.group_by(results.c.status)).all()))


def rank_series(
    connection: sa.Connection,
    model: str,
    day: date,
    alert_severities: Mapping[int, Severity],
    limits: AlertLimits,
) -> list[int]:
    """Return the day's series ids by alert severity, the day's severity and the DeLong statistic.

    The statistic is unreliable below `min_class_count` rows of a class, so those series follow
    the other tested ones. A series that waits for labels is ranked by its estimate alone.
    """
    columns, is_waiting = results.c, results.c.status == Status.WAITING_FOR_LABELS
    min_class_count: sa.ColumnElement[Any] = sa.literal(limits.options.min_class_count)
    if counts := {id_: limits.get_value("min_class_count", id_) for id_ in limits.overrides}:
        overrides = ((columns.series_id == id_, count) for id_, count in counts.items())
        min_class_count = sa.case(*overrides, else_=min_class_count)
    statistic = sa.case((~is_waiting, columns.statistic))
    auc = sa.case((is_waiting, columns.estimated_auc_ci_high), else_=columns.auc)
    has_small_class = (columns.n_pos < min_class_count) | (columns.n_neg < min_class_count)
    order = (
        _build_severity_rank(columns.severity).desc(),
        columns.status != Status.TESTED,
        statistic.is_not(None) & has_small_class,
        statistic.nulls_last(),
        (auc - columns.baseline_auc).nulls_last(),
        (
            columns.n_pos + columns.n_neg + sa.case((is_waiting, columns.n_unlabelled), else_=0)
        ).desc(),
        columns.series_id,
    )
    query = sa.select(columns.series_id).filter_by(model=model, day=day).order_by(*order)
    # Not a join with the alerts: PostgreSQL estimates one row for a new day, and then plans a
    # quadratic nested loop.
    sort_keys = {severity: -severity.rank for severity in Severity}
    return sorted(
        connection.scalars(query).all(),
        key=lambda series_id: sort_keys[alert_severities.get(series_id, Severity.NONE)],
    )


def search_series(connection: sa.Connection, model: str, dimension: str, text: str) -> set[int]:
    """Return the ids of the series in `dimension` whose name or label contains `text`.

    An empty `dimension` or `text` matches every series. The text is compared in Python, because
    SQLite and PostgreSQL's C locale fold the case of ASCII letters only.
    """
    query = sa.select(*series.c["id", "segment", "class_name", "label"]).filter_by(model=model)
    if dimension:
        query = query.filter_by(dimension=escape_control_characters(dimension))
    search_key = _normalize_search_text(text)
    matching_ids = set()
    for series_id, segment, class_name, label in connection.execute(query).all():
        name = format_series_name(json.loads(segment), class_name) if text else ""
        spellings = name, name.replace('"', ""), label
        if any(search_key in _normalize_search_text(spelling) for spelling in spellings):
            matching_ids.add(series_id)
    return matching_ids


def list_dimensions(connection: sa.Connection, model: str) -> list[str]:
    query = sa.select(series.c.dimension).filter_by(model=model).distinct()
    return sorted(connection.scalars(query))


def find_auc_points(
    connection: sa.Connection, selections: Iterable[ResultSelection]
) -> Iterator[tuple[int, AucPoint]]:
    """Yield the series id and the point of each selected result, in no particular order."""
    query = sa.select(*results.c["model", "series_id", *_POINT_COLUMNS])
    for model_key, series_id, *values in iterate_selected_rows(
        connection, query, results, selections
    ):
        point = dict(zip(_POINT_COLUMNS, values, strict=True))
        is_waiting = point["status"] == Status.WAITING_FOR_LABELS
        for name in ("auc", "auc_ci_low", "auc_ci_high"):
            point[name if is_waiting else f"estimated_{name}"] = None
        point["estimate_unreliable"] = point["estimate_unreliable"] if is_waiting else None
        point |= {"model_version": split_model_key(model_key)[1], "main": True}
        yield series_id, cast(AucPoint, point)


def iterate_selected_rows(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    table: sa.Table,
    selections: Iterable[ResultSelection],
) -> Iterator[Sequence[Any]]:
    """Yield the rows of `query` whose `model`, `day` and `series_id` in `table` are selected."""
    for batch in batched(selections, _KEY_BATCH_SIZE, strict=False):
        conditions = (
            (table.c.model == key) & table.c.day.in_(dates) & table.c.series_id.in_(ids)
            for key, ids, dates in batch
        )
        yield from connection.execute(query.where(sa.or_(*conditions))).all()


def find_adjacent_days(
    connection: sa.Connection, model: str, series_id: int, day: date
) -> tuple[date | None, date | None]:
    """Return the nearest days before and after `day` on which the series has rows."""
    status = sa.select(results.c.status).where(
        results.c.model == model, results.c.day == days.c.day, results.c.series_id == series_id
    )
    query = _select_day_with_rows(model).where(status.scalar_subquery() != Status.NO_DATA)
    return (
        connection.scalar(query.where(days.c.day < day).order_by(days.c.day.desc())),
        connection.scalar(query.where(days.c.day > day).order_by(days.c.day)),
    )


def get_latest_day_with_rows(
    connection: sa.Connection, model: str, skip_waiting: bool = False
) -> date | None:
    """Return the latest day that has rows. `skip_waiting` skips days that wait for labels."""
    query = _select_day_with_rows(model).order_by(days.c.day.desc())
    if skip_waiting:
        query = query.where(days.c.status != Status.WAITING_FOR_LABELS)
    day: date | None = connection.scalar(query)
    return day


def get_latest_version_day(
    model: ModelOptions | None, state: ModelState, versions: Iterable[ModelVersion]
) -> date:
    """Return the latest day that a run has read. `model` is None if it was removed.

    A day without rows is stored under no version, so it is derived from the time of the last run.
    """
    last_run = state.last_success_at
    last_read_day = get_last_loaded_day(model, last_run) if model and last_run else date.min
    return max(last_read_day, *(version.last_day for version in versions))


def find_model_waiting_days(
    connection: sa.Connection, state: ModelState, versions: Iterable[ModelVersion]
) -> list[date]:
    """Return the days on which any of `versions` waits for labels, oldest first.

    Without versions they are the model's own days, except those of replaced baselines.
    """
    keys = [version.key for version in versions]
    query = sa.select(days.c.day).distinct().filter_by(status=Status.WAITING_FOR_LABELS)
    query = query.where(days.c.model.in_(keys or [state.name]))
    if not keys:
        baselines = state.baseline_sequence or [state.baseline_version or 0]
        query = query.where(
            days.c.baseline_version.is_(None) | days.c.baseline_version.in_(baselines)
        )
    return list(connection.scalars(query.order_by(days.c.day)))


def _normalize_search_text(text: str) -> str:
    """Fold case, Unicode forms and runs of spaces, which a browser shows as one."""
    text = escape_control_characters(text)
    # `upper` and the removal of the combining dot make both Turkish forms of i equal to "i".
    folded_text = unicodedata.normalize("NFKC", text).upper().casefold().replace("i\u0307", "i")
    return " ".join(folded_text.split())


def _build_severity_rank(column: sa.Column[str]) -> sa.Case[int]:
    return sa.case({severity.value: severity.rank for severity in Severity}, value=column)


def _select_day_with_rows(model: str) -> sa.Select[Any]:
    return sa.select(days.c.day).where(days.c.model == model, days.c.row_count > 0).limit(1)

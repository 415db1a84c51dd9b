"""Keeps a model's label histograms current, with one aggregate query per run."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from datetime import date
from itertools import groupby
from typing import Any

import polars as pl

from monitor.config.calendar import (
    DAY,
    find_contiguous_ranges,
    get_last_due_day,
    get_last_ended_day,
    get_last_final_day,
)
from monitor.detection.baseline import Baseline
from monitor.detection.early.label_histograms import (
    DAY_SCHEMA,
    RETAINED_DAY_COUNT,
    LabelHistograms,
    get_max_label_age,
)
from monitor.detection.types import Status
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import build_baseline_identity, have_same_predictions
from monitor.segments import Dimension, compute_digest, compute_series_id, make_dimension_key
from monitor.source.label_arrivals import LabelDays, LabelTimeFormat, detect_label_time_format
from monitor.source.label_histograms import read_label_groups, sample_scores
from monitor.source.queries import QueryScope
from monitor.stats.balanced_bins import compute_balanced_edges, estimate_balanced_edges
from monitor.stats.curves import RocCurve
from monitor.store.curves import find_baseline_curves
from monitor.store.days import get_day_records
from monitor.store.label_histograms import (
    compute_histogram_digest,
    find_incomplete_days,
    get_histogram_digest,
    load_label_histograms,
    save_label_histograms,
)
from monitor.store.series import list_model_series

MAX_HISTOGRAM_SERIES = 500

# With MAX_LABEL_AGE, this keeps nested CASEs within SQL Server's limit of 10 levels.
_MAX_QUERY_DAYS = 300
_MIN_CURVE_CLASS_COUNT = 20


def refresh_label_histograms(context: RunContext, baseline: Baseline) -> LabelHistograms | None:
    """Read the incomplete days, and the complete ones that are missing, and store the result.

    Returns None, without a query, if no day is or has just been incomplete.
    """
    model, lease = context.model, context.lease
    incomplete_days = _find_incomplete_days(context, baseline)
    if not incomplete_days and not lease.read(find_incomplete_days, model.name):
        return None
    stored = lease.read(load_label_histograms, model.name) or LabelHistograms()
    last_ended = get_last_ended_day(model, context.now)
    first = min(incomplete_days, default=last_ended) - RETAINED_DAY_COUNT * DAY
    days = {*find_days_with_rows(context, first, last_ended), *incomplete_days}
    histograms = read_label_histograms(context, baseline, stored, days, incomplete_days)
    if compute_histogram_digest(histograms) != lease.read(get_histogram_digest, model.name):
        with lease.write() as connection:
            save_label_histograms(connection, model.name, histograms)
    return histograms


def find_days_with_rows(context: RunContext, first: date, last: date) -> list[date]:
    records = context.lease.read(get_day_records, context.model.name, first, last)
    return sorted(day for day, record in records.items() if record.row_count)


def list_own_baseline_days(baseline: Baseline) -> list[date]:
    """Return the days of `baseline` that get histograms. Inherited ones hold other scores."""
    return [] if baseline.is_inherited else baseline.days[-RETAINED_DAY_COUNT:]


def read_label_histograms(
    context: RunContext,
    baseline: Baseline,
    stored: LabelHistograms,
    days: Collection[date],
    incomplete_days: Collection[date],
) -> LabelHistograms:
    """Return the histograms of `days` and the baseline's. Those complete in `stored` are reused."""
    model, last_ended = context.model, get_last_ended_day(context.model, context.now)
    baseline_days = list_own_baseline_days(baseline)
    days = sorted({*days, *baseline_days})
    if not days or not (scope := _build_scope(context, days[-_MAX_QUERY_DAYS:])):
        return stored.select_days([])
    dimensions, curves = _choose_dimensions(context), _load_overall_curves(context, baseline)
    time_format = _get_label_time_format(context, scope, stored.inputs)
    inputs: dict[str, Any] = {
        "identity": build_baseline_identity(model),
        "baseline_version": baseline.version,
        "label_time": model.columns.label_time,
        "label_time_format": time_format and asdict(time_format),
        "bins_digest": compute_digest(
            dimensions,
            model.segment_bins,
            get_max_label_age(model),
            bool(curves) and [any(day in incomplete_days for day in baseline_days)],
        ),
    }
    histograms = _discard_outdated_frames(stored, inputs).select_days(days)
    if not histograms.edges:
        histograms = replace(histograms, edges=_compute_edges(context, scope, curves))

    read_ages = dict(histograms.days.select("day", "age").iter_rows())
    complete_days = set(histograms.days.filter("is_complete")["day"]).difference(incomplete_days)
    due_days = [day for day in days if day not in complete_days]
    for _, span in groupby(due_days, lambda day: (due_days[-1] - day).days // _MAX_QUERY_DAYS):
        context.check_cancelled()
        span_days = list(span)
        label_days = _plan_label_days(context, time_format, span_days, read_ages)
        span_scope = _build_scope(context, span_days)
        assert span_scope
        groups = read_label_groups(
            context.reader.session, model, span_scope, dimensions, histograms.edges, label_days
        )
        if groups is not None:
            first_label_day = label_days.first if label_days else None
            histograms = histograms.add_read(model, groups, last_ended, first_label_day)
    read_ages |= {day: (last_ended - day).days for day in due_days}
    rows = [(day, read_ages[day], day not in incomplete_days, day in baseline_days) for day in days]
    return replace(histograms, days=pl.DataFrame(rows, DAY_SCHEMA, orient="row"))


def _find_incomplete_days(context: RunContext, baseline: Baseline) -> set[date]:
    """Return the days with rows that are not yet due, or still wait for labels."""
    model, now = context.model, context.now
    last_due, last_final = get_last_due_day(model, now), get_last_final_day(model, now)
    with context.lease.store.read() as connection:
        records = get_day_records(
            connection, model.name, last_final + DAY, get_last_ended_day(model, now)
        )
    days = {
        day
        for day, record in records.items()
        if record.row_count and (day > last_due or record.status == Status.WAITING_FOR_LABELS)
    }
    # Unlabelled rows alone cost no query, since some never get a label.
    last_complete = last_final if days and baseline.provisional else last_due
    return days | {day for day in list_own_baseline_days(baseline) if day > last_complete}


def _build_scope(context: RunContext, days: list[date]) -> QueryScope | None:
    scope = context.reader.build_scope(days[0], days[-1])
    return scope and replace(scope, day_ranges=find_contiguous_ranges(days))


def _choose_dimensions(context: RunContext) -> list[Dimension]:
    """Return overall, and the smallest other dimensions up to MAX_HISTOGRAM_SERIES series."""
    series = context.lease.read(list_model_series, context.model.name)
    keys = [make_dimension_key(member.segment) for member in series]
    overall, *others = context.model.dimensions
    sizes = {dimension: keys.count(make_dimension_key(dimension)) for dimension in others}
    selected, series_count = set[Dimension](), 0
    for dimension in sorted(others, key=sizes.__getitem__):
        if (series_count := series_count + sizes[dimension]) <= MAX_HISTOGRAM_SERIES:
            selected.add(dimension)
    return [overall, *(dimension for dimension in others if dimension in selected)]


def _load_overall_curves(context: RunContext, baseline: Baseline) -> list[RocCurve]:
    """Return each class's baseline curve, or none if they are too coarse or on another scale."""
    model = context.model
    if not baseline.version or baseline.is_inherited:
        return []
    class_names: list[str | None] = [*model.columns.classes] or [None]
    series_ids = [compute_series_id(model.name, {}, name) for name in class_names]
    has_rows = pl.min_horizontal("n_pos", "n_neg") >= _MIN_CURVE_CLASS_COUNT
    usable_ids = baseline.pooled.filter(pl.col("series_id").is_in(series_ids), has_rows)
    with context.lease.store.read() as connection:
        curves = find_baseline_curves(
            connection, model.name, baseline.version, usable_ids["series_id"].to_list()
        )
    return [curves[id_] for id_ in series_ids] if len(curves) == len(series_ids) else []


def _compute_edges(
    context: RunContext, scope: QueryScope, curves: list[RocCurve]
) -> list[list[float]]:
    model = context.model
    if curves:
        return [compute_balanced_edges(curve).tolist() for curve in curves]
    samples = sample_scores(context.reader.session, model, scope)
    return [estimate_balanced_edges(item, model.higher_is_positive).tolist() for item in samples]


def _get_label_time_format(
    context: RunContext, scope: QueryScope, stored_inputs: Mapping[str, Any]
) -> LabelTimeFormat | None:
    model, reader = context.model, context.reader
    if not model.columns.label_time:
        return None
    # A failed run or a change of the columns discards the reader's schema.
    is_same_column = stored_inputs.get("label_time") == model.columns.label_time
    if reader.has_stored_schema and is_same_column and stored_inputs["label_time_format"]:
        return LabelTimeFormat(**stored_inputs["label_time_format"])
    return detect_label_time_format(reader, model, scope)


def _discard_outdated_frames(stored: LabelHistograms, inputs: Mapping[str, Any]) -> LabelHistograms:
    """Return what stays valid under `inputs`. Learned vintages cannot be read a second time."""
    before = stored.inputs
    if not before:
        return LabelHistograms(inputs=inputs)
    # A baseline keeps its version through an edit of the query that leaves its rows the same.
    has_same_baseline = before["baseline_version"] == inputs["baseline_version"] is not None
    if not has_same_baseline and not have_same_predictions(before["identity"], inputs["identity"]):
        return LabelHistograms(inputs=inputs)
    if any(before[key] != inputs[key] for key in inputs.keys() - {"identity"}):
        return LabelHistograms(vintages=stored.vintages, inputs=inputs)
    return replace(stored, inputs=inputs)


def _plan_label_days(
    context: RunContext,
    time_format: LabelTimeFormat | None,
    days: list[date],
    read_ages: Mapping[date, int],
) -> LabelDays | None:
    """Return the label days that give new vintages. Earlier and later ones are merged."""
    if not time_format:
        return None
    model = context.model
    last_ended = get_last_ended_day(model, context.now)
    first = min(last_ended, *(day + DAY * (read_ages.get(day, -1) + 1) for day in days))
    last = min(last_ended, days[-1] + DAY * get_max_label_age(model))
    return LabelDays(time_format, first, max(first, last) + DAY)

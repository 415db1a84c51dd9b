"""Reads bounded samples of a window and its baseline, and turns their analysis into a finding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, Self

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.detection.causes.findings import (
    FINDING_VERSION,
    serialize_association_loss,
    serialize_shift,
    serialize_slice,
)
from monitor.detection.causes.slice_analysis import Outcome, SliceAnalysis, list_searched_classes
from monitor.detection.causes.slice_rows import SliceRows, convert_segment_to_conditions, fit_bins
from monitor.detection.columns import LABELLED_COUNT
from monitor.pipeline.versions import rank_predecessors
from monitor.segments import Segment, make_model_key
from monitor.source.predicates import render_predicate
from monitor.source.reader import SourceReader
from monitor.stats.slices.confirmation import Slice, compare_aucs
from monitor.stats.slices.sums import BaselineSums
from monitor.store.baselines import BaselineRecord, list_baselines, load_baseline_metrics
from monitor.store.exclusions import find_excluded_days
from monitor.store.slice_sums import load_baseline_sums
from monitor.store.versions import ModelVersion, list_versions

Finding = dict[str, Any]

# A window is read with the days before it, up to this many in all, to estimate the onset.
HISTORY_DAYS = 14
# Each row takes this many values at most, beyond which the sample has fewer rows.
_MAX_COLUMNS_AT_FULL_SIZE = 20
# With fewer of its labelled rows left in the source, a baseline counts as purged.
_MIN_REMAINING_SHARE = 0.5
# A version that started this long before the onset is reported with it.
_MAX_VERSION_LEAD = timedelta(days=7)


@dataclass(frozen=True)
class StoredInputs:
    """What a search needs of the store. It is read first, so that a search holds no transaction."""

    # The first and last day. None for a baseline table.
    baseline_range: tuple[date, date] | None
    # The model version whose rows the baseline consists of, if that is another one.
    inherited_from: str | None = None
    labelled_count: int = 0
    sums: Mapping[str | None, BaselineSums] = field(default_factory=dict)
    excluded_days: Collection[date] = ()
    versions: Sequence[ModelVersion] = ()

    @classmethod
    def load(cls, connection: sa.Connection, model: Model, record: BaselineRecord) -> Self:
        start, end, owners = record.start_day, record.end_day, [record]
        if record.inherited_from is not None:
            key = make_model_key(model.base_name, record.inherited_from)
            records = list_baselines(connection, key)
            owners += [item for item in records if (item.start_day, item.end_day) == (start, end)]
        sums = {
            class_name: stored
            for owner in reversed(owners)
            for class_name in list_searched_classes(model)
            if (stored := load_baseline_sums(connection, owner.model, owner.version, class_name))
        }
        metrics = load_baseline_metrics(connection, record).resolve_exclusions(model)
        return cls(
            (start, end) if start and end else None,
            record.inherited_from,
            metrics.count_rows(LABELLED_COUNT),
            sums,
            find_excluded_days(connection, model.base_name),
            list_versions(connection, model.base_name),
        )


@dataclass(frozen=True)
class SearchRequest:
    first: date
    last: date
    segment: Segment = field(default_factory=dict)
    # For a multi-class model, None selects the class whose AUC has fallen most.
    class_name: str | None = None


@dataclass(frozen=True)
class DayRows:
    """The sampled feature rows of the days from `first` to `last`."""

    first: date
    last: date
    rows: pl.DataFrame


class SliceSearch:
    """Searches windows of one model or version against one baseline, which it reads once."""

    def __init__(
        self, model: Model, reader: SourceReader, stored: StoredInputs, max_rows: int
    ) -> None:
        """`max_rows` bounds the baseline's sample, and that of a window with its history."""
        self.model, self.stored, self._reader = model, stored, reader
        column_count = len(model.features) + len(model.segment_columns)
        self._max_rows = int(max_rows * min(1, _MAX_COLUMNS_AT_FULL_SIZE / max(column_count, 1)))
        # Windows within these days need no query.
        self.cached_days: DayRows | None = None

    def fetch_days(self, first: date, last: date, sampled_day_count: int = 0) -> DayRows:
        """Read these days, of which `sampled_day_count`, by default all, share the row limit."""
        day_count = sampled_day_count or (last - first).days + 1
        rows = self._reader.read_feature_rows(first, last, max(self._max_rows // day_count, 1))
        return DayRows(first, last, self._drop_excluded_days(rows))

    def load_history(self, first: date, last: date) -> None:
        """Read a window and the days before it at once, unless they have been read."""
        self._read_days(self._get_history_start(SearchRequest(first, last)), last)

    def read_window(self, request: SearchRequest) -> SliceRows:
        rows = self._read_days(request.first, request.last)
        return SliceRows.from_feature_rows(rows, self.model, request.class_name, request.segment)

    def read_baseline(self, request: SearchRequest) -> SliceRows | None:
        """Return the baseline's rows of the segment and class, or None if they are purged."""
        rows = self._baseline_rows
        if rows is None:
            return None
        return SliceRows.from_feature_rows(rows, self.model, request.class_name, request.segment)

    def analyze_window(self, request: SearchRequest) -> SliceAnalysis:
        """Compare with the baseline's rows, or else with its sums, which cover no segment."""
        model, window, baseline = self.model, self.read_window(request), self.read_baseline(request)
        if not baseline:
            sums = None if request.segment else self.stored.sums.get(request.class_name)
            return SliceAnalysis.from_rows(window, sums, model)
        analysis = SliceAnalysis.from_rows(window, baseline, model)
        if not request.segment:
            return analysis
        conditions = convert_segment_to_conditions(model, request.segment)
        overall = replace(request, segment={})
        everything = filter(None, [self.read_window(overall), self.read_baseline(overall)])
        outside = [item.select_rows(~item.match_conditions(conditions)) for item in everything]
        return replace(analysis, outside=outside)

    def build_finding(self, request: SearchRequest) -> Finding:
        """Search the window, and return the result without `notes`."""
        self.load_history(request.first, request.last)
        if self.model.columns.classes and not request.class_name:
            request = replace(request, class_name=self._find_worst_class(request))
        analysis = self.analyze_window(request)
        return self.describe_analysis(request, analysis, analysis.slices)

    def describe_analysis(
        self, request: SearchRequest, analysis: SliceAnalysis, slices: Sequence[Slice]
    ) -> Finding:
        history = self.read_window(replace(request, first=self._get_history_start(request)))
        onset = None
        if analysis.outcome in (Outcome.SLICE, Outcome.EVERYWHERE):
            onset = analysis.estimate_onset(history, slices[0] if slices else None)
        is_first = not slices or slices[0] is analysis.slices[0]
        overall = analysis.overall
        return build_empty_finding(self.model, self.stored, request, onset) | {
            "outcome": analysis.outcome.value,
            "auc": overall.current.auc if overall else None,
            "baseline_auc": overall.baseline.auc if overall else None,
            "row_count": len(analysis.window.labels),
            "baseline_source": "rows" if self._baseline_rows is not None else "sums",
            "slices": [
                serialize_slice(item) | {"sql": self._render_sql(request, item, history)}
                for item in slices
            ],
            "features": [
                serialize_shift(item)
                for item in analysis.shifts
                if is_first or not item.is_in_slice
            ],
            "weakened_features": [
                serialize_association_loss(loss, bool(slices or request.segment))
                for loss in (analysis.association_losses if is_first else ())
            ],
        }

    def compute_sums(self) -> dict[str | None, BaselineSums]:
        """Return each class's sums of the baseline, or none if its rows are gone."""
        sums: dict[str | None, BaselineSums] = {}
        if self._baseline_rows is None:
            return sums
        for class_name in list_searched_classes(self.model):
            rows = SliceRows.from_feature_rows(self._baseline_rows, self.model, class_name, {})
            bins = fit_bins(rows, self.model, None)
            if (sample := rows.build_sample(bins)).estimate_auc():
                sums[class_name] = BaselineSums.from_sample(sample, bins)
        return sums

    @cached_property
    def _baseline_rows(self) -> pl.DataFrame | None:
        """None if the source has purged them."""
        version = self.stored.inherited_from
        if version is None:
            rows = self._fetch_baseline(self._reader)
        else:
            with self._reader.select_version(self.model.select_version(version)) as reader:
                rows = self._fetch_baseline(reader)
        if rows is None:
            return None
        count = (1 / rows.filter(pl.col("outcome") >= 0)["sampling_rate"]).sum()
        return (
            rows if count and count >= _MIN_REMAINING_SHARE * self.stored.labelled_count else None
        )

    def _fetch_baseline(self, reader: SourceReader) -> pl.DataFrame | None:
        if self.stored.baseline_range:
            start, end = self.stored.baseline_range
            max_rows_per_day = max(self._max_rows // ((end - start).days + 1), 1)
            return self._drop_excluded_days(reader.read_feature_rows(start, end, max_rows_per_day))
        if self.model.baseline.table or self.model.baseline.query:
            return reader.read_baseline_feature_rows(self._max_rows)
        return None

    def _read_days(self, first: date, last: date) -> pl.DataFrame:
        days = self.cached_days
        if not days or not days.first <= first <= last <= days.last:
            days = self.cached_days = self.fetch_days(first, last)
        return days.rows.filter(pl.col("day").is_between(first, last))

    def _drop_excluded_days(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~pl.col("day").is_in(list(self.stored.excluded_days)))

    def _get_history_start(self, request: SearchRequest) -> date:
        start = request.last - DAY * (HISTORY_DAYS - 1)
        if self.stored.baseline_range and self.stored.inherited_from is None:
            start = max(start, self.stored.baseline_range[1] + DAY)
        return min(start, request.first)

    def _find_worst_class(self, request: SearchRequest) -> str:
        def measure_drop(class_name: str) -> float:
            window = self.read_window(replace(request, class_name=class_name)).build_sample()
            if rows := self.read_baseline(replace(request, class_name=class_name)):
                baseline = rows.build_sample()
            elif sums := self.stored.sums.get(class_name):
                baseline = sums.build_sample(0, sums.bins[0])
            else:
                return -1
            change = compare_aucs(window, baseline)
            return change.drop if change else -1

        return max(self.model.columns.classes, key=measure_drop)

    def _render_sql(self, request: SearchRequest, item: Slice, rows: SliceRows) -> str:
        scope = self._reader.build_scope(request.first, request.last)
        assert scope
        conditions = [*convert_segment_to_conditions(self.model, request.segment), *item.conditions]
        nullable_columns = [values.name for values in rows.columns if values.has_nulls()]
        return render_predicate(
            self._reader.session, self.model, scope, conditions, nullable_columns
        )


def build_empty_finding(
    model: Model, stored: StoredInputs, request: SearchRequest, onset: date | None
) -> Finding:
    """Return the fields that need no search."""
    return {
        "version": FINDING_VERSION,
        "outcome": Outcome.NOT_SEARCHED.value,
        "start": str(request.first),
        "end": str(request.last),
        "onset": onset and str(onset),
        "segment": dict(request.segment),
        "class": request.class_name,
        **dict.fromkeys(("auc", "baseline_auc", "row_count", "baseline_source")),
        "slices": [],
        "features": [],
        "weakened_features": [],
        "version_change": _find_version_change(model, stored, onset or request.first),
    }


def _find_version_change(model: Model, stored: StoredInputs, onset: date) -> dict[str, str] | None:
    """Return the start of the model's version, if it is tested against another or is recent."""
    names = [version.name for version in stored.versions]
    if model.model_version not in names:
        return None
    index = names.index(model.model_version)
    first_day = stored.versions[index].first_day
    is_recent = stored.inherited_from is not None or first_day >= onset - _MAX_VERSION_LEAD
    predecessors = rank_predecessors(stored.versions[index], stored.versions)
    if not is_recent or not predecessors:
        return None
    previous = predecessors[0].name
    return {"version": names[index], "previous": previous, "day": str(first_day)}

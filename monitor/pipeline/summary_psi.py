"""A period's score PSI, on the bins and against the reference that the drift stage has stored."""

from datetime import date

import numpy as np
import polars as pl

from monitor.config.model import Model
from monitor.detection.drift.metrics import pool_histograms
from monitor.detection.drift.monitors import Stream
from monitor.detection.drift.results import build_score_columns
from monitor.detection.drift.summaries import STATISTIC_COUNT, Summaries
from monitor.detection.drift.summarizer import Summarizer
from monitor.detection.types import AlertKind
from monitor.pipeline.summary_history import Definition, StoredHistory, extract_definition
from monitor.stats.grouped_scores import GroupedScores
from monitor.store.drift_state import find_references, load_reference_histograms, load_summaries
from monitor.store.series import list_model_series

_KIND = AlertKind.SCORE_DRIFT
_NO_PSI = pl.DataFrame(schema={"series_id": pl.Int64, "score_psi": pl.Float64})


class ScorePsiAccumulator:
    """Sums the score histograms of one period at a time."""

    def __init__(self, model: Model, history: StoredHistory) -> None:
        self._model, self._store, self._summarizer = model, history.store, Summarizer(model)
        self._stream: Stream | None = None
        with self._store.read() as connection:
            self._series = {i.id: i for i in list_model_series(connection, model.base_name)}
            stored = find_references(connection, [model.name]).get((model.name, _KIND))
            self._definition = stored and extract_definition(stored.identity)
            if stored and (
                pooled := load_reference_histograms(
                    connection, model.name, _KIND, stored.reference, history.excluded_days
                )
            ):
                self._stream = Stream(_KIND, model.model_version, stored.reference, pooled)
        self._has_current_bins = self._definition == history.current_definition
        self.start_period()

    def start_period(self) -> None:
        self._total: list[Summaries] = []
        self._is_complete = True

    def add_groups(self, groups: pl.DataFrame) -> None:
        if self._stream and self._has_current_bins and len(groups):
            bins = self._stream.reference.bins
            self._add_summaries(
                self._summarizer.summarize_groups(GroupedScores.from_frame(groups), bins)[1]
            )

    def add_stored_day(self, day: date) -> None:
        with self._store.read() as connection:
            summaries = load_summaries(connection, self._model.name, _KIND, day, day).get(day)
        if summaries is None or not len(summaries.days):
            self._is_complete = False
        else:
            self._add_summaries(summaries)

    def compute_psi(self, definition: Definition) -> pl.DataFrame:
        """Return `score_psi` by `series_id`. It has no rows if a day's histograms are absent."""
        if not (self._stream and self._total and self._is_complete):
            return _NO_PSI
        if definition != self._definition:
            return _NO_PSI
        series = self._series | self._summarizer.series
        columns = build_score_columns(self._model, self._stream, self._total[0], series)
        return columns.select(_NO_PSI.columns).fill_nan(None)

    def _add_summaries(self, summaries: Summaries) -> None:
        """Keep the sum as the summaries of a single day, so that memory does not grow with days."""
        if pooled := pool_histograms([*self._total, summaries]):
            statistics = np.zeros((len(pooled.series_ids), STATISTIC_COUNT))
            tables = tuple(np.hstack([statistics, counts]) for counts in pooled.counts)
            ones = np.ones_like(pooled.series_ids)
            self._total = [Summaries(ones, pooled.series_ids, ones, tables)]

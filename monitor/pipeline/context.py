"""What every step of one model's run works with."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.detection.calculator import MetricCalculator
from monitor.errors import StoppedError
from monitor.source.reader import Chunk, SourceReader
from monitor.store.models import ModelLease

# Receives the stage's name, the number of days done and the total.
ProgressCallback = Callable[[str, int, int], None]
# Called in the transaction that has stored the alerts of a run, with the run's day and how long
# after the end of that day the run takes place.
DayCallback = Callable[[sa.Connection, date, timedelta], None]


@dataclass(frozen=True)
class MonitoringPeriod:
    """How far one baseline is in force."""

    last_day: date = date.max
    # Its last day is due or its version has stopped serving, so its alerts are retired.
    has_ended: bool = False
    # It had no baseline, and the next period has adopted its alerts.
    is_adopted: bool = False


@dataclass(frozen=True)
class RunContext:
    model: Model
    lease: ModelLease
    reader: SourceReader
    now: datetime
    stop_event: threading.Event
    report_progress: ProgressCallback
    # Whether the previous run succeeded with the same settings, due days and stored state.
    is_repeated: bool = False
    # The identity keys whose edit this run has found to leave the baseline's rows the same.
    edited_keys: set[str] = field(default_factory=set)
    # Set in a backtest. Alerts are then stored day by day, and results are not stored.
    on_day_stored: DayCallback | None = None
    # Receives each chunk that is read, for a baseline or for days.
    on_chunk: Callable[[Model, Chunk], None] = lambda *_: None
    period: MonitoringPeriod = MonitoringPeriod()
    # For a model version: the days on which it has rows, whether it has stopped serving, and the
    # key of the incumbent on each day that they share.
    served_days: frozenset[date] | None = None
    has_stopped: bool = False
    incumbent_keys: Mapping[date, str] = field(default_factory=dict)

    @cached_property
    def calculator(self) -> MetricCalculator:
        return MetricCalculator(self.model, self.check_cancelled)

    @property
    def is_backtest(self) -> bool:
        return self.on_day_stored is not None

    @property
    def is_idle(self) -> bool:
        """Whether the run has found nothing new so far. Stages that make no query then skip."""
        return self.is_repeated and not self.lease.has_written

    def check_cancelled(self) -> None:
        if self.stop_event.is_set():
            raise StoppedError("Stopped before the work was done.")

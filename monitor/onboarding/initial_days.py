"""Reads the days of a source for `init`: its label delay, and a baseline range that suits it."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.errors import SourceError
from monitor.onboarding.baseline_range import propose_baseline_range
from monitor.onboarding.data_profile import find_latest_source_day
from monitor.onboarding.label_arrival import describe_missing_label_times, measure_label_arrival
from monitor.onboarding.label_delay import DelayProposal, propose_label_delay
from monitor.source.reader import SourceReader


@dataclass(frozen=True)
class InitialDays:
    latest_day: date
    delay: DelayProposal
    baseline_range: tuple[date, date]


class UnusableColumnError(SourceError):
    """The rows beyond the sample show that a column does not fit its optional `role`."""

    def __init__(self, role: str, message: str) -> None:
        super().__init__(message)
        self.role = role


def inspect_days(model: Model, yesterday: date, label_delay: timedelta | None) -> InitialDays:
    """`label_delay` is the user's choice, if any."""
    no_time_error = SourceError(f"The column {model.columns.time!r} has no past time. Give --time.")
    with SourceReader(model, threading.Event()) as reader, _classify_source_errors():
        reader.validate_source()
        if not (latest_day := find_latest_source_day(reader, yesterday)):
            raise no_time_error
        if model.columns.version:
            reader.count_versions(reader.find_earliest_day() or latest_day, latest_day)
        arrival = measure_label_arrival(reader, model, latest_day, yesterday)
        if message := describe_missing_label_times(model, arrival):
            raise SourceError(message)
        delay = propose_label_delay(arrival) if label_delay is None else DelayProposal(label_delay)
        last_complete_day = arrival.observed_day - DAY * math.ceil(delay.delay / DAY)
        baseline_range = propose_baseline_range(
            reader, model.alerts.min_class_count, latest_day, last_complete_day
        )
    if not baseline_range:
        raise no_time_error
    return InitialDays(latest_day, delay, baseline_range)


@contextmanager
def _classify_source_errors() -> Iterator[None]:
    """Relate an error that names a setting to its role or flag, as no settings file exists."""
    try:
        yield
    except SourceError as error:
        for role in ("version", "threshold", "label_time"):
            if f"columns.{role}" in str(error):
                raise UnusableColumnError(role, str(error)) from None
        if "source.time_format" not in str(error):
            raise
        raise SourceError(f"{error} With init, give that as --time-format FORMAT.") from None

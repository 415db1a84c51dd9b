"""Day boundaries in a model's time zone, and when a day becomes due and final."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from monitor.config.options import ModelOptions

DAY = timedelta(days=1)


def get_day_start(model: ModelOptions, day: date) -> datetime:
    """Return the start of `day`, in UTC so that adding durations is exact."""
    return datetime.combine(day, time(), model.timezone).astimezone(UTC)


def get_last_ended_day(model: ModelOptions, now: datetime) -> date:
    return now.astimezone(model.timezone).date() - DAY


def get_last_loaded_day(model: ModelOptions, now: datetime) -> date:
    """Return the last day whose rows should be in the source, which a run reads."""
    return get_last_ended_day(model, now - model.load_delay)


def get_last_due_day(model: ModelOptions, now: datetime) -> date:
    """Return the last day whose `labels.delay` has elapsed."""
    return get_last_ended_day(model, now - max(model.labels.delay, model.load_delay))


def get_last_final_day(model: ModelOptions, now: datetime) -> date:
    """Return the last day whose `labels.revisit` period has also elapsed."""
    return get_last_due_day(model, now - model.labels.revisit)


def list_days(first: date, last: date) -> list[date]:
    """Return the days from `first` to `last`, inclusive."""
    return [first + DAY * offset for offset in range((last - first).days + 1)]


def find_contiguous_ranges(days: Sequence[date]) -> list[tuple[date, date]]:
    """Return the first and last day of each run of consecutive days in the sorted `days`."""
    day_set = set(days)
    firsts = [day for day in days if day - DAY not in day_set]
    return list(zip(firsts, [day for day in days if day + DAY not in day_set], strict=True))

"""Turns a source's label arrival into `labels` settings for `init`, and into text for `check`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.config.options import LabelOptions
from monitor.onboarding.arrival_curves import ArrivalCurve
from monitor.onboarding.label_arrival import LabelArrival, describe_missing_label_times

_SHOWN_SHARES = (0.25, 0.5, 0.75, 0.9, 0.98)
# `labels.revisit` waits for this share, but each of its days adds to the cost of a run.
_FINAL_SHARE, _MAX_REVISIT = 0.999, 30 * DAY
# A positive rate whose newest days keep more of its level may have fallen for real.
_MAX_NEWEST_POSITIVE_SHARE = 0.5


@dataclass(frozen=True)
class DelayProposal:
    delay: timedelta
    revisit: timedelta = LabelOptions().revisit
    curve: ArrivalCurve | None = None
    """The slowest curve, which determines `delay`. None if `delay` is 0 or the user's."""


def propose_label_delay(arrival: LabelArrival) -> DelayProposal:
    curves = [
        curve
        for curve in arrival.curves
        if curve is not arrival.positive_rate_curve
        or curve.find_age(_MAX_NEWEST_POSITIVE_SHARE) > curve.lag_days // 10
    ]
    slowest = max(curves, key=lambda curve: curve.delay_days, default=None)
    if not slowest or not slowest.delay_days:
        return DelayProposal(timedelta())
    delay = DAY * slowest.delay_days
    tail = DAY * max(curve.find_age(_FINAL_SHARE) for curve in curves) - delay
    return DelayProposal(delay, min(max(LabelOptions().revisit, tail), _MAX_REVISIT), slowest)


def describe_curve(curve: ArrivalCurve) -> str:
    """Return text such as "positives, by label times: 50% within 20 days, 98% within 58"."""
    shares_by_age = {curve.find_age(share): share for share in _SHOWN_SHARES}
    (first_age, first_share), *others = shares_by_age.items()
    first = f"within {format_day_count(first_age)}" if first_age else "on the same day"
    points = [f"{first_share:.0%} {first}"]
    points += [
        f"{share:.0%} within {age if first_age else format_day_count(age)}" for age, share in others
    ]
    origin = "label times" if curve.has_label_times else "daily counts"
    return f"{curve.subject}, by {origin}: {', '.join(points)}"


def describe_lag(arrival: LabelArrival) -> str:
    slowest = max(arrival.curves, key=lambda curve: curve.lag_days, default=None)
    if not slowest or not slowest.lag_days:
        return "none seen"
    return f"{slowest.subject} are incomplete for {format_day_count(slowest.lag_days)}"


def describe_truncation(curve: ArrivalCurve) -> str:
    return (
        f"The log's {format_day_count(len(curve.shares))} are too few to show how long "
        f"{curve.subject} take. If they can come later than {format_day_count(curve.delay_days)}, "
        "set labels.delay to that limit."
    )


def find_arrival_warnings(model: Model, arrival: LabelArrival) -> Iterator[str]:
    if warning := _find_delay_warning(model.labels, arrival):
        yield warning
    if warning := describe_missing_label_times(model, arrival):
        yield f"{warning} Fill it in, or remove the setting."


def format_day_count(count: int) -> str:
    return "1 day" if count == 1 else f"{count} days"


def _find_delay_warning(labels: LabelOptions, arrival: LabelArrival) -> str | None:
    advice = f"set labels.delay: {max((c.delay_days for c in arrival.curves), default=0)}d."
    curve = arrival.positive_rate_curve
    if curve and DAY * curve.lag_days > labels.delay:
        return (
            f"The last {format_day_count(curve.lag_days)} have a significantly lower "
            "share of positives than older days. If labels turn positive later, as chargebacks do, "
            f"those days would be evaluated too early: {advice}"
        )
    # A day with unlabelled rows waits during its revisit period. One with placeholders does not.
    limit, limit_name = labels.delay, "labels.delay"
    if arrival.coverage_curve:
        limit, limit_name = limit + labels.revisit, "labels.delay and labels.revisit together"
    if DAY * arrival.lag_days <= limit:
        return None
    duration = format_day_count(arrival.lag_days)
    return f"Labels take about {duration} to arrive, longer than {limit_name}: {advice}"

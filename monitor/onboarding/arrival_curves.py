"""Estimates the share of a day's labels that has arrived at each age.

A label's age is the number of days from its row's day to the day on which it became known, so a
`labels.delay` of that many days includes it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from monitor.onboarding.label_lag import estimate_lag_days
from monitor.stats.arrays import Floats, Integers

Subject = Literal["labels", "positives", "negatives"]

MIN_TIMED_LABELS = 20
# A day can be evaluated at the first share, and `labels.delay` waits for the second.
_MIN_USABLE_SHARE, _COMPLETE_SHARE = 0.9, 0.98
# Daily rates are too noisy to locate _COMPLETE_SHARE, so it is bounded by this multiple of the lag.
_MAX_DELAY_TO_LAG_RATIO = 1.25
_MAX_DELAY_TO_LOG_AGE_RATIO = 0.75
_SHARE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ArrivalCurve:
    subject: Subject
    shares: Floats
    """Cumulative and indexed by age, up to that of the oldest day. The last is 1."""
    lag_days: int
    """Younger days lack too many labels to be evaluated."""
    has_label_times: bool

    @property
    def delay_days(self) -> int:
        return max(self.lag_days, self.find_age(_COMPLETE_SHARE))

    @property
    def is_truncated(self) -> bool:
        """Whether the log is too short to show that the curve has reached its plateau."""
        return self.delay_days > _MAX_DELAY_TO_LOG_AGE_RATIO * (len(self.shares) - 1)

    def find_age(self, share: float) -> int:
        """Return the lowest age at which `share` of the labels has arrived."""
        return _find_age(self.shares, share)


def fit_curve_to_label_times(
    subject: Subject, ages: Integers, day_ages: Integers, counts: Floats
) -> ArrivalCurve | None:
    """Return the Lynden-Bell estimate, which allows for recent days showing only early labels.

    `counts[i]` labels arrived at `ages[i]`, for a day that is now `day_ages[i]` days old, which
    must be no less. Returns None below MIN_TIMED_LABELS.
    """
    if counts.sum() < MIN_TIMED_LABELS:
        return None
    length = int(day_ages.max()) + 1
    arrivals, exits = (np.bincount(values, counts, length) for values in (ages, day_ages))
    at_risk = arrivals.cumsum() - exits.cumsum() + exits
    reverse_hazards = arrivals / np.maximum(at_risk, MIN_TIMED_LABELS)
    shares = np.append(np.cumprod(1 - reverse_hazards[:0:-1])[::-1], 1.0)
    return ArrivalCurve(subject, shares, _find_age(shares, _MIN_USABLE_SHARE), has_label_times=True)


def fit_curve_to_daily_rates(
    subject: Subject, day_ages: Integers, counts: Floats, totals: Floats
) -> ArrivalCurve | None:
    """Return the isotonic regression of `counts / totals` on age, or None if there is no lag.

    The arrays have one value per day, oldest first.
    """
    lagging_day_count = estimate_lag_days(counts, totals)
    if not 0 < lagging_day_count < len(day_ages):
        return None
    lag_days = int(day_ages[-lagging_day_count]) + 1
    order = np.flatnonzero(totals)[::-1]
    ages, counts, totals = day_ages[order], counts[order], totals[order]
    is_complete = ages >= min(lag_days, ages[-1])
    final_rate = counts[is_complete].sum() / totals[is_complete].sum()
    rates = scipy.optimize.isotonic_regression(counts / totals, weights=totals).x
    shares = np.zeros(max(int(ages[-1]), lag_days) + 1)
    shares[ages] = np.minimum(rates / final_rate, 1)
    shares[min(round(_MAX_DELAY_TO_LAG_RATIO * lag_days), len(shares) - 1)] = 1
    return ArrivalCurve(subject, np.maximum.accumulate(shares), lag_days, has_label_times=False)


def _find_age(shares: Floats, share: float) -> int:
    return int(np.searchsorted(shares, share - _SHARE_TOLERANCE))

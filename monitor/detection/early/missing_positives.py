"""Bounds on what the positives that are not yet reported can do to an AUC.

Arrays of days have the axes (day, series). A rank is among all rows of the day, from 0 to 1.
"""

import numpy as np

from monitor.detection.random_effects import EPSILON
from monitor.stats.arrays import Floats

MAX_POSITIVE_SHARE = 0.95

# A day may have this multiple of the usual share of positives, or this many standard deviations.
_POSITIVE_SHARE_MARGIN, _POSITIVE_SHARE_SDS = 1.25, 3.0


def estimate_max_positive_share(rows: Floats, positives: Floats, min_mean: Floats) -> Floats:
    """Return each series' highest plausible share, from the complete days, which have `rows`."""
    is_used, rows = rows > 0, np.maximum(rows, 1)
    shares, day_count = positives / rows * is_used, np.maximum(is_used.sum(axis=0), 1)
    mean = shares.sum(axis=0) / day_count
    excess = ((shares - mean) ** 2 - mean / rows) * is_used
    sd = np.sqrt(np.maximum(excess.sum(axis=0) / day_count, 0))
    mean = np.maximum(mean, min_mean)
    relative_limit, sd_limit = _POSITIVE_SHARE_MARGIN * mean, mean + _POSITIVE_SHARE_SDS * sd
    max_share: Floats = np.maximum(relative_limit, sd_limit)
    return max_share


def compute_best_auc(
    arrived_share: Floats, known_share: Floats, mean_rank: Floats
) -> tuple[Floats, Floats]:
    """Return the AUC if the missing positives outrank all other rows, and the final share.

    The known ones are `arrived_share` of the positives, and `known_share` of the rows.
    """
    share = np.minimum(known_share / np.maximum(arrived_share, EPSILON), MAX_POSITIVE_SHARE)
    missing_share = 1 - arrived_share
    best_rank = arrived_share * mean_rank + missing_share * (1 - share * missing_share / 2)
    return 0.5 + (best_rank - 0.5) / (1 - share), share


def compute_auc_at_higher_share(
    auc: Floats, known_share: Floats, final_share: Floats, ratio: Floats
) -> Floats:
    """Return the lowest AUC against the rest if both shares of positives grow by `ratio`.

    At worst, the known positives score below all of those that are still to come.
    """
    rank = 0.5 + (auc - 0.5) * (1 - known_share)
    rank_among_negatives = (rank - known_share / 2) / (1 - final_share)
    new_rank = (1 - ratio * final_share) * rank_among_negatives + ratio * known_share / 2
    return np.asarray(0.5 + (new_rank - 0.5) / (1 - ratio * known_share))

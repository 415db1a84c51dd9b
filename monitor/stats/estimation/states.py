"""A hidden Markov model of whether, and how far, a model has degraded.

Without it, the prior would pull a real drop back towards the baseline.
"""

import numpy as np
from scipy.special import ndtr, softmax

from monitor.stats.arrays import Floats, divide_or_zero
from monitor.stats.estimation.counts import LabelCounts

# In each state, the share of rows whose label is unrelated to their score.
DEGRADATIONS = (0.0, 0.1, 0.25, 0.5, 1.0)
# The median and the ends of the 95% interval.
QUANTILES = np.array([0.5, 0.025, 0.975])

_INITIAL_PROBABILITIES = np.array([0.92, 0.02, 0.02, 0.02, 0.02])
# Daily transition probabilities.
_ONSET, _RECOVERY, _CHANGE = 0.001, 0.05, 0.01
# The share of a segment's prior that is taken from overall, on its first day and on later ones.
_FIRST_OVERALL_SHARE, _OVERALL_SHARE = 0.8, 0.2
_BISECTION_STEP_COUNT = 20
_MIN_SD = 1e-15


def filter_states(
    counts: LabelCounts, log_evidence: Floats, overall_states: Floats | None = None
) -> Floats:
    """Return each histogram's state probabilities, by the forward algorithm over its series."""
    healthy = np.eye(1, len(DEGRADATIONS))
    transition = _build_transition_matrix()
    # A degradation starts only on a day with labels. Otherwise it would build up without evidence.
    unlabelled_transition = np.vstack([healthy, transition[1:]])
    has_labels = counts.labelled.any(1)

    series_ids, series_index = np.unique(counts.series_id, return_inverse=True)
    latest, is_new = np.tile(healthy, (len(series_ids), 1)), np.ones(len(series_ids), bool)
    evidence = softmax(log_evidence, axis=1)
    states = np.empty_like(evidence)
    order = counts.day.argsort()
    for indices in np.split(order, np.flatnonzero(np.diff(counts.day[order])) + 1):
        series = series_index[indices]
        is_first = is_new[series, None]
        predicted = np.where(
            has_labels[indices, None],
            np.where(is_first, _INITIAL_PROBABILITIES, latest[series] @ transition),
            latest[series] @ unlabelled_transition,
        )
        if overall_states is not None:
            share = np.where(is_first, _FIRST_OVERALL_SHARE, _OVERALL_SHARE)
            predicted += share * (overall_states[indices] - predicted)
        predicted *= evidence[indices]
        states[indices] = predicted / predicted.sum(1, keepdims=True)
        latest[series], is_new[series] = states[indices], False
    return np.asarray(states)


def find_quantiles(states: Floats, auc: Floats, variance: Floats) -> Floats:
    """Return QUANTILES of each mixture of states, which are normal on the arcsine scale."""
    mean = np.arcsin(np.sqrt(auc))[:, None]
    sd = np.sqrt(divide_or_zero(variance, 4 * auc * (1 - auc))).clip(_MIN_SD, np.pi)[:, None]
    low = np.tile((mean - 3 * sd).min(2), len(QUANTILES))
    high = np.tile((mean + 3 * sd).max(2), len(QUANTILES))
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        is_below = np.matvec(ndtr((middle[..., None] - mean) / sd), states) < QUANTILES
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.asarray(np.sin(((low + high) / 2).clip(0, np.pi / 2)) ** 2)


def _build_transition_matrix() -> Floats:
    state_count = len(DEGRADATIONS)
    transition = np.full((state_count, state_count), _CHANGE)
    transition[0], transition[:, 0] = _ONSET / (state_count - 1), _RECOVERY
    np.fill_diagonal(transition, 0)
    np.fill_diagonal(transition, 1 - transition.sum(1))
    return transition

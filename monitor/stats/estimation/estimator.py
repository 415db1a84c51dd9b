"""Estimates each histogram's final AUC, with a 95% interval.

Overall is fitted first, and its posterior is the prior of that day's segments.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from monitor.stats.arrays import Floats, Integers, Mask
from monitor.stats.estimation.counts import LabelArrival, LabelCounts
from monitor.stats.estimation.expected_auc import compute_auc_moments, compute_binning_error
from monitor.stats.estimation.label_model import (
    OFFSET,
    Expectation,
    LabelProcess,
    build_design,
    build_healthy_model,
    degrade_model,
    keep_pending_rows,
)
from monitor.stats.estimation.posterior import fit_posterior
from monitor.stats.estimation.prior import CalibrationPrior
from monitor.stats.estimation.states import DEGRADATIONS, QUANTILES, filter_states, find_quantiles

# The temporary arrays of a batch stay in the CPU cache.
_BATCH_SIZE = 256
_MIN_KNOWN_RATE = 1e-3
# The number of days, and the states, on which label processes are compared.
_MAX_PROCESS_DAYS = 12
_PROCESS_DEGRADATIONS = (0.0, 0.35)


class _StateFits(NamedTuple):
    """Arrays by histogram and state."""

    log_evidence: Floats
    auc: Floats
    variance: Floats
    mode: Floats
    offset_covariance: Floats


def estimate_final_auc(
    prior: CalibrationPrior,
    counts: LabelCounts,
    arrival: LabelArrival,
    check_cancelled: Callable[[], None] = lambda: None,
) -> Floats:
    """Return the estimate and the two ends of its interval for each histogram of `counts`.

    They are NaN where a class can have no row. Earlier days inform later ones.
    `check_cancelled` is called between batches, and may raise to stop the work.
    """
    _, day_index = np.unique(counts.day, return_inverse=True)
    is_provisional = arrival.has_provisional_negatives[day_index]
    overall = np.flatnonzero(counts.is_overall)[counts.day[counts.is_overall].argsort()]
    estimates = np.empty((len(counts), len(QUANTILES)))

    def fit_batches(indices: Integers, process: LabelProcess, by_day: Expectation) -> _StateFits:
        batches = []
        for batch in np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE)):
            check_cancelled()
            expectation = by_day[day_index[batch]]
            batches.append(
                _fit_states(prior, process, counts[batch], is_provisional[batch], expectation)
            )
        return _StateFits(*map(np.concatenate, zip(*batches, strict=True)))

    expectation = _build_overall_expectation(prior, counts.rows[overall], arrival.labelled_share)
    pending = keep_pending_rows(prior, counts[overall], is_provisional[overall])
    process = _choose_process(prior, pending, expectation)
    fits = fit_batches(overall, process, expectation)
    states = filter_states(counts[overall], fits.log_evidence)
    estimates[overall] = find_quantiles(states, fits.auc, fits.variance)

    if len(segments := np.flatnonzero(~counts.is_overall)):
        mode, rate_design = np.vecmat(states, fits.mode), build_design(prior.basis, process)[1:]
        covariance = np.einsum("hs,hsij->hij", states, fits.offset_covariance)
        expectation = Expectation(
            expectation.offset + mode[:, OFFSET],
            covariance + prior.segment_day_covariance,
            expectation.rate_logits + np.einsum("hk,cbk->hcb", mode, rate_design),
            np.ones_like(expectation.is_rate_known),
        )
        fits = fit_batches(segments, process._replace(depends_on_score=False), expectation)
        states = filter_states(counts[segments], fits.log_evidence, states[day_index[segments]])
        estimates[segments] = find_quantiles(states, fits.auc, fits.variance)
    return estimates


def _build_overall_expectation(
    prior: CalibrationPrior, rows: Floats, labelled_share: Floats
) -> Expectation:
    shift, shift_variance = prior.score_level.estimate_label_shift(rows)
    return Expectation(
        prior.score_level.build_design(rows) @ prior.day_coefficients + shift[:, None],
        prior.day_covariance + shift_variance[:, None, None],
        np.nan_to_num(logit(labelled_share.clip(_MIN_KNOWN_RATE, 1 - _MIN_KNOWN_RATE))),
        ~np.isnan(labelled_share).any(2),
    )


def _choose_process(
    prior: CalibrationPrior, counts: LabelCounts, expectation: Expectation
) -> LabelProcess:
    """Return the label process with the highest marginal likelihood on a sample of the days."""
    days = np.flatnonzero(counts.negatives.any(1) & counts.unlabelled.any(1))
    if not len(days):
        # Without labelled negatives, a dependence on the score cannot be told from an AUC drop.
        return LabelProcess(depends_on_class=True, depends_on_score=False)
    days = days[:: -(-len(days) // _MAX_PROCESS_DAYS)]

    def compute_log_evidence(process: LabelProcess) -> float:
        model = build_healthy_model(prior, process, counts[days], expectation[days])
        fits = (fit_posterior(degrade_model(model, share)) for share in _PROCESS_DEGRADATIONS)
        return float(np.max([fit.log_evidence for fit in fits], axis=0).sum())

    by_class = (True,) if expectation.is_rate_known.any() else (False, True)
    return max(map(LabelProcess._make, product(by_class, (False, True))), key=compute_log_evidence)


def _fit_states(
    prior: CalibrationPrior,
    process: LabelProcess,
    counts: LabelCounts,
    is_provisional: Mask,
    expectation: Expectation,
) -> _StateFits:
    binning_error = compute_binning_error(counts)
    counts = keep_pending_rows(prior, counts, is_provisional)
    model, has_labels = (
        build_healthy_model(prior, process, counts, expectation),
        counts.labelled.any(1),
    )
    fits = []
    for degradation in DEGRADATIONS:
        posterior = fit_posterior(degrade_model(model, degradation))
        fits.append(
            _StateFits(
                posterior.log_evidence * has_labels,
                *compute_auc_moments(counts, binning_error, posterior, model.design, prior.weights),
                posterior.mode,
                posterior.covariance[:, OFFSET, OFFSET],
            )
        )
    return _StateFits(*(np.stack(arrays, axis=1) for arrays in zip(*fits, strict=True)))

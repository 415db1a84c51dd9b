"""Builds each histogram's likelihood and prior, given which rows tend to be labelled first.

The parameters are the day's offset, the logits of both label rates and, where those rates depend
on the score, the offset that they share.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from monitor.stats.arrays import Floats, Integers, Mask, divide_or_zero
from monitor.stats.estimation.counts import LabelCounts
from monitor.stats.estimation.posterior import LabelModel
from monitor.stats.estimation.prior import OFFSET_SIZE, CalibrationPrior

OFFSET = slice(OFFSET_SIZE)

_RATES = slice(OFFSET_SIZE, OFFSET_SIZE + 2)
_SELECTION = slice(_RATES.stop, None)
_MIN_RATE = 1e-6
# Prior variances, in logits: of a label rate that is estimated from its own counts, of one that is
# known, of the difference between two that are equal, and of the offset of a degraded model.
_RATE_VARIANCE, _KNOWN_RATE_VARIANCE, _EQUAL_RATE_VARIANCE = 1.0, 0.2**2, 0.01**2
_DEGRADED_VARIANCE = 0.03
# Replaces it in the fully degraded state, which also stands for any other fault, such as inversion.
_FAULT_VARIANCE = 2.0**2
# A known rate is dropped where the labels are more than this factor off their expected count.
_MAX_KNOWN_RATE_RATIO = 2.5
# The labelled negatives at which the dependence on the score has half of its prior variance.
_SELECTION_NEGATIVE_COUNT = 50.0
# The expected rows of a class at which its observed label rate counts as much as the known one.
_RATE_SHRINKAGE_COUNT = 4.0
# A class that already has its expected count may be commoner than usual, so this share more of it
# is taken to be outstanding.
_MIN_OUTSTANDING_SHARE = 0.1


class LabelProcess(NamedTuple):
    """What the probability that a row is labelled yet depends on."""

    depends_on_class: bool
    depends_on_score: bool


@dataclass(frozen=True)
class Expectation:
    """What is known of each histogram before its own labels."""

    # The mean and covariance of the day's offset.
    offset: Floats
    covariance: Floats
    # By histogram, class (positive first) and bin: the logit of the share that is labelled yet.
    rate_logits: Floats
    # By histogram and class: whether `rate_logits` is known. Otherwise it is 0.
    is_rate_known: Mask

    def __getitem__(self, index: Integers) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


def build_design(basis: Floats, process: LabelProcess) -> Floats:
    design = np.zeros((3, len(basis), _RATES.stop + OFFSET_SIZE * process.depends_on_score))
    design[0, :, OFFSET] = basis
    design[1:, :, _RATES] = np.eye(2)[:, None]
    if process.depends_on_score:
        design[1:, :, _SELECTION] = basis
    return design


def keep_pending_rows(
    prior: CalibrationPrior, counts: LabelCounts, is_provisional: Mask
) -> LabelCounts:
    """Remove the rows that will never be labelled, and make provisional negatives unlabelled."""
    coverage = prior.label_coverage[prior.find_series(counts.series_id)]
    labelled_share = divide_or_zero(counts.labelled.sum(1), np.vecdot(counts.rows, coverage))
    outstanding = coverage * (1 - labelled_share.clip(0, 1))[:, None]
    missing_share = divide_or_zero(1 - coverage, outstanding + 1 - coverage)
    return replace(
        counts,
        rows=counts.rows - counts.unlabelled * missing_share,
        row_weights=counts.row_weights - counts.unlabelled_weights * missing_share,
        negatives=counts.negatives * ~is_provisional[:, None],
        negative_weights=counts.negative_weights * ~is_provisional[:, None],
    )


def build_healthy_model(
    prior: CalibrationPrior, process: LabelProcess, counts: LabelCounts, expectation: Expectation
) -> LabelModel:
    series, design = prior.find_series(counts.series_id), build_design(prior.basis, process)
    logits = prior.curve + (prior.series_offsets[series] + expectation.offset) @ prior.basis.T

    size = design.shape[2]
    start, covariance = np.zeros((len(counts), size)), np.zeros((len(counts), size, size))
    start[:, _RATES], is_known = _estimate_rates(counts, expit(logits), expectation, process)
    mean = start.copy()
    mean[:, _RATES] *= ~is_known

    covariance[:, OFFSET, OFFSET] = expectation.covariance + prior.series_covariances[series]
    rate_variances = np.where(is_known, _KNOWN_RATE_VARIANCE, _RATE_VARIANCE)[:, None]
    covariance[:, _RATES, _RATES] = (
        rate_variances * np.eye(2)
        if process.depends_on_class
        else rate_variances.max(2, keepdims=True) + _EQUAL_RATE_VARIANCE * np.eye(2)
    )
    negative_count = counts.negatives.sum(1)[:, None, None] + _MIN_RATE
    covariance[:, _SELECTION, _SELECTION] = np.eye(size - _RATES.stop) * (
        _RATE_VARIANCE * negative_count / (negative_count + _SELECTION_NEGATIVE_COUNT)
    )
    return LabelModel(
        design,
        np.stack([logits, *expectation.rate_logits.swapaxes(0, 1)]),
        np.stack([counts.positives, counts.negatives, counts.unlabelled]),
        mean,
        covariance,
        start,
    )


def degrade_model(model: LabelModel, degradation: float) -> LabelModel:
    """Return `model` with the labels of the share `degradation` of rows unrelated to the score."""
    if not degradation:
        return model
    rows, probability = model.counts.sum(0), expit(model.logits[0])
    prevalence = divide_or_zero(np.vecdot(rows, probability), rows.sum(1))[:, None]
    logits, covariance = model.logits.copy(), model.prior_covariance.copy()
    logits[0] = logit((1 - degradation) * probability + degradation * prevalence)
    variance = _DEGRADED_VARIANCE if degradation < 1 else _FAULT_VARIANCE
    covariance[:, OFFSET, OFFSET] += variance * np.eye(OFFSET_SIZE)
    return replace(model, logits=logits, prior_covariance=covariance)


def _estimate_rates(
    counts: LabelCounts, probability: Floats, expectation: Expectation, process: LabelProcess
) -> tuple[Floats, Mask]:
    """Return by class the observed label rate's logit above the expected one, and if that holds."""
    class_rows = np.stack([probability, 1 - probability], axis=1) * counts.rows[:, None]
    totals = [
        class_rows.sum(2),
        np.vecdot(class_rows, expit(expectation.rate_logits)),
        np.column_stack([counts.positives.sum(1), counts.negatives.sum(1)]),
    ]
    if not process.depends_on_class:
        totals = [total.sum(1, keepdims=True) for total in totals]
    final, expected, observed = totals
    min_outstanding = _MIN_OUTSTANDING_SHARE * observed + observed**0.5
    outstanding = np.maximum(final - observed, min_outstanding)
    outstanding = np.minimum(outstanding, counts.unlabelled.sum(1, keepdims=True))
    expected_rate = divide_or_zero(expected, final)
    shrinkage = _RATE_SHRINKAGE_COUNT * expectation.is_rate_known
    rate = divide_or_zero(observed + shrinkage * expected_rate, observed + outstanding + shrinkage)
    observed_logit, expected_logit = (
        logit(values.clip(_MIN_RATE, 1 - _MIN_RATE)) for values in (rate, expected_rate)
    )
    ratio = (observed + _RATE_SHRINKAGE_COUNT) / (expected + _RATE_SHRINKAGE_COUNT)
    is_consistent = np.maximum(ratio, 1 / ratio) < _MAX_KNOWN_RATE_RATIO
    return observed_logit - expected_logit, expectation.is_rate_known & is_consistent

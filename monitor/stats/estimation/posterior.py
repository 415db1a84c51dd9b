"""Updates a histogram's calibration with the labels that it has, by a Laplace approximation.

A row of a bin is positive with probability p. A positive is labelled yet with probability f1, and
a negative with f0. The logits of p, f1 and f0 are three predictors, linear in the parameters.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit

from monitor.stats.arrays import Floats
from monitor.stats.estimation.prior import limit_step, multiply_designs, solve_systems

_MAX_STEP_COUNT = 12
# A Newton step that raises the log posterior by less than this is the last.
_TOLERANCE = 0.05
_MAX_LOGIT = 25.0
# The variance of each bin's own deviation from the smooth offset, in logits.
_BIN_VARIANCE = 0.15**2


@dataclass(frozen=True)
class LabelModel:
    """The likelihood and prior of a batch of histograms."""

    # Predictor by bin by parameter.
    design: Floats
    # Predictor by histogram by bin: the logits when all parameters are 0.
    logits: Floats
    # The positives, negatives and pending rows, each by histogram and bin.
    counts: Floats
    prior_mean: Floats
    prior_covariance: Floats
    start: Floats


@dataclass(frozen=True)
class Posterior:
    mode: Floats
    covariance: Floats
    log_evidence: Floats
    # By histogram and bin: the probability that a pending row is positive; the variance of the
    # bin's own deviation in its logit; and that logit's derivative by each predictor.
    probability: Floats
    bin_variance: Floats
    derivatives: Floats


def fit_posterior(model: LabelModel) -> Posterior:
    """Find each histogram's mode by Fisher scoring."""
    precision = np.linalg.inv(model.prior_covariance)
    mode, hessian = model.start.copy(), precision.copy()
    active = np.flatnonzero(model.counts[:2].any((0, 2)))
    for _ in range(_MAX_STEP_COUNT):
        if not len(active):
            break
        likelihood = _Likelihood(
            model.design, model.logits[:, active], model.counts[:, active], mode[active]
        )
        hessian[active] = precision[active] + likelihood.compute_information()
        gradient = likelihood.compute_gradient()
        gradient -= np.matvec(precision[active], (mode - model.prior_mean)[active])
        step = solve_systems(hessian[active], gradient)
        mode[active] += limit_step(step)
        active = active[np.vecdot(step, gradient) > 2 * _TOLERANCE]

    likelihood = _Likelihood(model.design, model.logits, model.counts, mode)
    deviation = mode - model.prior_mean
    penalty = np.vecdot(deviation, np.matvec(precision, deviation))
    penalty += np.linalg.slogdet(hessian).logabsdet - np.linalg.slogdet(precision).logabsdet
    # With many labels, each bin's own counts correct what the smooth offset cannot follow.
    bin_variance = 1 / (likelihood.compute_bin_information(0, 0) + 1 / _BIN_VARIANCE)
    odds_ratio = np.exp((likelihood.compute_residuals() * bin_variance).clip(-5, 5))
    positive = likelihood.pending_positive * odds_ratio
    return Posterior(
        mode,
        np.linalg.inv(hessian),
        likelihood.compute_log_likelihood() - penalty / 2,
        positive / (positive + likelihood.pending_negative),
        bin_variance,
        np.stack([np.ones_like(positive), -likelihood.f1, likelihood.f0]),
    )


class _Likelihood:
    """Each bin's trinomial likelihood of labelled positives, labelled negatives and the rest."""

    def __init__(self, design: Floats, logits: Floats, counts: Floats, parameters: Floats) -> None:
        self._design, self._counts, self._rows = design, counts, counts.sum(0)
        predictors = (logits + parameters @ design.mT).clip(-_MAX_LOGIT, _MAX_LOGIT)
        self.p, self.f1, self.f0 = p, f1, f0 = expit(predictors)
        self._positive, self._negative = p * f1, (1 - p) * f0
        self.pending_positive, self.pending_negative = p * (1 - f1), (1 - p) * (1 - f0)
        self._pending = self.pending_positive + self.pending_negative
        self._pending_positives = counts[2] * self.pending_positive / self._pending
        # The derivatives of the labelled share by each predictor.
        self._slopes = (
            p * (1 - p) * (f1 - f0),
            self._positive * (1 - f1),
            self._negative * (1 - f0),
        )

    def compute_log_likelihood(self) -> Floats:
        probabilities = (self._positive, self._negative, self._pending)
        return np.asarray(np.vecdot(self._counts, np.log(probabilities)).sum(0))

    def compute_residuals(self) -> Floats:
        return np.asarray(self._counts[0] + self._pending_positives - self._rows * self.p)

    def compute_gradient(self) -> Floats:
        positives, negatives, pending = self._counts
        gradients = (
            self.compute_residuals(),
            positives - (positives + self._pending_positives) * self.f1,
            negatives - (negatives + pending - self._pending_positives) * self.f0,
        )
        return np.asarray((np.stack(gradients) @ self._design).sum(0))

    def compute_information(self) -> Floats:
        size = self._design.shape[2]
        information = np.zeros((len(self.p), size * size))
        for first, second in combinations_with_replacement(range(len(self._design)), 2):
            products = multiply_designs(self._design[first], self._design[second])
            if first != second:
                products += multiply_designs(self._design[second], self._design[first])
            information += self.compute_bin_information(first, second) @ products
        return information.reshape(-1, size, size)

    def compute_bin_information(self, first: int, second: int) -> Floats:
        """Return the Fisher information between two predictors, where `first <= second`."""
        p, slopes = self.p, self._slopes
        information = slopes[first] * slopes[second] / self._pending
        match first, second:
            case 0, 0:
                information += self._positive * (1 - p) ** 2 + self._negative * p**2
            case 0, 1:
                information += slopes[1] * (1 - p)
            case 0, 2:
                information -= slopes[2] * p
            case 1, 1:
                information += slopes[1] * (1 - self.f1)
            case 2, 2:
                information += slopes[2] * (1 - self.f0)
        return np.asarray(information * self._rows)

"""Tests for a censored response, whose slices mix the failure time with the censoring time.

Martingale residuals separate them. If one hazard depends on no predictor, its residuals are
uncorrelated with all of them, whatever the other does. If both depend on predictors, the risk sets
add a correlation of second order, so tests of the failure time need a weak effect on censoring.
"""

import numpy as np

from sufdim.data import Sample
from sufdim.inference.contrasts import SLICE_MEAN_FACTOR, ContrastMoments, Contrasts, make_contrasts
from sufdim.inference.null_distribution import compute_quadratic_form_test
from sufdim.inference.terms import ROUNDING_TOLERANCE, compute_rank_terms
from sufdim.moments import RequiredMoments
from sufdim.operators import OperatorFit
from sufdim.utils.errors import InputError
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Conventional: early, middle and late effects, so that hazards that cross are detected.
MIN_PERIOD_COUNT = 3
# Conventional: the rate at which independent censoring is refused.
CENSORING_LEVEL = 0.01


def is_censored(sample: Sample) -> bool:
    """Tell whether any response is censored."""
    return sample.response.event is not None and not sample.response.event.all()


def has_dependent_censoring(fit: OperatorFit, sample: Sample) -> bool:
    """Tell whether the censoring time depends on the predictors in a way that `fit` detects."""
    return is_censored(sample) and compute_hazard_p_value(fit, sample, False) <= CENSORING_LEVEL


def check_independent_censoring(fit: OperatorFit, sample: Sample) -> None:
    """Refuse inference that would attribute the predictors of censoring to the failure time."""
    if has_dependent_censoring(fit, sample):
        raise InputError("dependent_censoring", operator=fit.operator.title, level=CENSORING_LEVEL)


def compute_hazard_p_value(fit: OperatorFit, sample: Sample, of_failure: bool) -> float:
    """Test that the hazard of failure, or else of censoring, does not depend on the predictors.

    The test is conservative if the other hazard depends on them.
    """
    contrasts = _make_hazard_contrasts(fit, sample, of_failure, MIN_PERIOD_COUNT)
    return compute_quadratic_form_test(compute_rank_terms(contrasts, 0)).p_value


def make_response_contrasts(fit: OperatorFit, sample: Sample) -> Contrasts:
    """Return the contrasts of the operator or, under censoring, those of the failure hazard."""
    if not is_censored(sample):
        return make_contrasts(fit, sample)
    period_count = max(fit.whitened_moments.n_slices // 2, MIN_PERIOD_COUNT)
    return _make_hazard_contrasts(fit, sample, True, period_count)


def _make_hazard_contrasts(
    fit: OperatorFit, sample: Sample, of_failure: bool, period_count: int
) -> Contrasts:
    """Use martingale residuals as features, in moments of the same order as those of `fit`."""
    event, weights = sample.response.event, sample.normalized_weights
    assert event is not None
    # At tied times, failure precedes censoring.
    times = 2 * np.unique(sample.response.values, return_inverse=True)[1] + ~event
    is_event, residuals = event == of_failure, np.zeros((sample.n_rows, period_count))
    strata = np.zeros(sample.n_rows, dtype=np.intp) if sample.strata is None else sample.strata
    for stratum in np.unique(strata[is_event]):
        rows = np.flatnonzero(strata == stratum)
        residuals[rows] = _compute_martingale_residuals(
            times[rows], is_event[rows], weights[rows], period_count
        )
    variances = weights @ residuals**2
    f = residuals / np.sqrt(np.where(variances > ROUNDING_TOLERANCE, variances, np.inf))
    g = f[:, :0]
    if RequiredMoments.SLICE_COVARIANCES in fit.operator.required_moments:
        f, g = SLICE_MEAN_FACTOR * f, f
    z = fit.whitened_moments.whitening.apply(sample.predictors)
    moments = ContrastMoments.from_rows(z, f, g, weights)
    return Contrasts(sample, sample.count.effective_size, 1.0, moments, z, f, g)


def _compute_martingale_residuals(
    times: IntArray, is_event: BoolArray, weights: FloatArray, period_count: int
) -> FloatArray:
    """Return each row's events minus its Nelson-Aalen hazard, in periods of equally many events."""
    codes = np.unique(times, return_inverse=True)[1]
    event_weights = np.bincount(codes, weights * is_event)
    at_risk = np.bincount(codes, weights)[::-1].cumsum()[::-1]
    midranks = (event_weights.cumsum() - event_weights / 2) / event_weights.sum()
    periods = np.minimum(midranks * period_count, period_count - 1).astype(np.intp)
    indicators = np.eye(period_count)[periods]
    hazards = (indicators * (event_weights / at_risk)[:, None]).cumsum(axis=0)
    return np.asarray(indicators[codes] * is_event[:, None] - hazards[codes])

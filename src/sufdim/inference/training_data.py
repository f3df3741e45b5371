"""Checks that rows are the training data of a fit, which does not store them."""

import math

import numpy as np

from sufdim.data import RowCount, Sample
from sufdim.inference.null_distribution import TINY
from sufdim.moments import WhitenedMoments, project_rows
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

# Derived: the order of summation is free, so sums agree to about the square root of the precision.
FLOAT64_RTOL = 1e-7
FLOAT32_RTOL = 2e-4
WEIGHT_RTOL = 1e-9


def check_same_moments(whitened: WhitenedMoments, sample: Sample) -> None:
    """Refuse rows that do not add up to the fitted moments."""
    fitted = whitened.moments
    check_same_count(fitted.count, sample)
    if bool(fitted.strata) != (sample.strata is not None):
        raise InputError("not_training_data.strata")
    if sample.response.values.ndim > 1 and whitened.is_plain:
        raise InputError("not_training_data.response_columns")
    try:
        actual = whitened.accumulate(sample).shift_response_origin(fitted.response_origin)
    except (IndexError, ValueError) as error:
        raise InputError("not_training_data.slices") from error
    rtol, min_scale = _get_tolerance(sample), _get_min_scale(whitened)
    for expected, array in zip(fitted.get_arrays(), actual.get_arrays(), strict=True):
        tolerance = rtol * max(float(np.abs(expected).max(initial=0)), min_scale)
        if expected.shape != array.shape or not (np.abs(expected - array) <= tolerance).all():
            raise InputError("not_training_data.values")


def compute_fingerprint(sample: Sample, mean: FloatArray, scales: FloatArray) -> FloatArray:
    """Return a few averages that depend on every value, and on the pairing of X with y.

    `mean` and `scales` standardize the predictors; a scale may be zero.
    """
    coefficients = np.sqrt(np.arange(1.0, len(mean) + 1))
    direction = coefficients / np.linalg.norm(coefficients) / np.where(scales > 0, scales, np.inf)
    score = project_rows(sample.predictors, mean, direction[:, None])
    weights, y = sample.normalized_weights, np.column_stack(sample.response.columns)
    centered = y - weights @ y
    deviations = np.sqrt(weights @ centered**2)
    strata = np.zeros(len(y)) if sample.strata is None else sample.strata + 1.0
    standardized = centered / np.where(deviations > 0, deviations, 1)
    factors = np.column_stack([np.ones(len(y)), standardized, strata])
    products = (np.hstack([score, score**2]).T * weights) @ factors
    return np.concatenate([products.ravel(), np.log(deviations + TINY), np.arcsinh(weights @ y)])


def check_same_fingerprint(
    expected: FloatArray, sample: Sample, mean: FloatArray, scales: FloatArray
) -> None:
    """Refuse rows with another fingerprint."""
    sample.predictors.check_finite()
    actual, atol = compute_fingerprint(sample, mean, scales), _get_tolerance(sample)
    if actual.shape != expected.shape or not np.allclose(actual, expected, 0, atol):
        raise InputError("not_training_data.values")


def check_same_count(fitted: RowCount, sample: Sample) -> None:
    """Refuse another number of rows, or another total weight."""
    actual, expected = sample.count.total_weight, fitted.total_weight
    if not math.isclose(actual, expected, rel_tol=WEIGHT_RTOL):
        raise InputError("not_training_data.count", actual=actual, expected=expected)


def _get_min_scale(whitened: WhitenedMoments) -> float:
    """Return a lower limit for the scale of sums that cancel, such as those of residuals."""
    squares = [array for array in whitened.moments.get_arrays() if array.ndim == 0]
    weight = whitened.moments.count.total_weight
    return math.sqrt(weight * float(max(squares))) if squares else weight


def _get_tolerance(sample: Sample) -> float:
    return FLOAT32_RTOL if sample.predictors.precision.max() > FLOAT64_RTOL else FLOAT64_RTOL

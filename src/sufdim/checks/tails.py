"""Heavy tails in the terms that the second-moment operators average."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sufdim.checks.basis import orthonormalize_columns
from sufdim.checks.outliers import ALL_PREDICTORS, RESPONSE
from sufdim.data import Sample, subsample_rows
from sufdim.moments import RequiredMoments, Whitening
from sufdim.operators import Operator
from sufdim.utils.errors import Message
from sufdim.utils.types import BoolArray, FloatArray

MAX_ROWS = 50_000
# Derived: near the smallest positive double, to keep a ratio or a logarithm of zero finite.
TINY = 1e-300


class TailThresholds(NamedTuple):
    """A tail is heavy if its index is under `max_index` and its inflation over `min_inflation`."""

    max_index: float
    min_inflation: float


# Calibrated (benchmarks.conditions tails), from these limits: under index 2, |Z|² has no variance
# and slice covariances converge slowly; under index 1, (y - Ey) |Z|² has no mean and PHD does not
# exist.
SQUARE_THRESHOLDS = TailThresholds(2.0, 10.0)
PRODUCT_THRESHOLDS = TailThresholds(1.25, 12.0)
RESPONSE_THRESHOLDS = TailThresholds(1.5, 5.0)


@dataclass(frozen=True)
class Tail:
    """The tail of the terms that an operator averages.

    Attributes
    ----------
    heavy : bool
        Whether the operator's moments are unreliable.
    sources : tuple
        A predictor's name, `ALL_PREDICTORS` or `RESPONSE`.
    index : float
        Hill's estimate of the order from which the terms' moments are infinite.
    inflation : float
        The terms' dispersion, as a multiple of that for independent normal data.
    """

    heavy: bool
    sources: tuple[str | Message, ...]
    index: float
    inflation: float


@dataclass(frozen=True)
class Tails:
    """The tails of |Z|² and, for one uncensored numeric response, of (y - Ey) |Z|²."""

    covariance: Tail
    curvature: Tail | None

    def get_tail(self, operator: Operator) -> Tail | None:
        """Return the tail that matters to an operator; None if it uses only means."""
        required = operator.required_moments
        if required & (RequiredMoments.CURVATURE | RequiredMoments.RESIDUAL_CURVATURE):
            return self.curvature
        return self.covariance if required & RequiredMoments.SLICE_COVARIANCES else None


def check_tails(sample: Sample, whitening: Whitening, random_state: int = 0) -> Tails:
    """Estimate the tails of the terms of SAVE and PHD, and of their heaviest single factors.

    References
    ----------
    .. [1] Hill (1975). A simple general approach to inference about the tail of a distribution.
       The Annals of Statistics 3(5), 1163-1174.
    """
    sample = subsample_rows(sample, MAX_ROWS, random_state)
    X, y, weights = sample.predictors.to_array(), sample.response.values, sample.normalized_weights
    # An indicator has no tail, however rare its ones are.
    scales = np.where(_has_three_values(X) & ~whitening.constant, whitening.scales, np.inf)
    span = orthonormalize_columns(whitening.loadings / scales)
    r = max(span.shape[1], 1)
    norms = np.square(whitening.apply(sample.predictors) @ span).sum(axis=1)
    inflation = weights @ (norms - r) ** 2 / (2 * r)
    covariance = _estimate_tail((ALL_PREDICTORS,), norms, weights, inflation, SQUARE_THRESHOLDS)

    squares = np.square((X - whitening.mean) / scales)
    kurtoses = weights @ np.square(squares)
    j = int(kurtoses.argmax())
    name, inflation = sample.predictors.names[j], (kurtoses[j] - 1) / 2
    column = _estimate_tail((name,), squares[:, j], weights, inflation, SQUARE_THRESHOLDS)
    # A single heavy factor is the more specific finding.
    covariance = column if column.heavy else covariance
    is_numeric = y.ndim == 1 and sample.response.ordered and sample.response.event is None
    if not is_numeric or np.ptp(y) == 0:
        return Tails(covariance, None)
    if not _has_three_values(y):
        return Tails(covariance, covariance)

    y = y / np.ptp(y)
    deviations = np.abs(y - np.median(y))
    if sample.response.classes is None and (deviations > 0).mean() > 0.5:
        inflation = _compute_inflation(deviations, weights)
        response = _estimate_tail((RESPONSE,), deviations, weights, inflation, RESPONSE_THRESHOLDS)
        if response.heavy:
            return Tails(covariance, response)
    products, sources = np.abs(y - weights @ y) * norms, (*covariance.sources, RESPONSE)
    inflation = _compute_inflation(products, weights) * r / (r + 2)
    curvature = _estimate_tail(sources, products, weights, inflation, PRODUCT_THRESHOLDS)
    return Tails(covariance, curvature)


def _has_three_values(values: FloatArray) -> BoolArray:
    return np.asarray(((values.min(axis=0) < values) & (values.max(axis=0) > values)).any(axis=0))


def _compute_inflation(magnitudes: FloatArray, weights: FloatArray) -> float:
    """Return the mean square over the squared mean, relative to that of a half-normal variable."""
    return float(2 / np.pi * (weights @ magnitudes**2) / ((weights @ magnitudes) ** 2 + TINY))


def _estimate_tail(
    sources: tuple[str | Message, ...],
    terms: FloatArray,
    weights: FloatArray,
    inflation: float,
    thresholds: TailThresholds,
) -> Tail:
    """Apply Hill's estimator to the largest sqrt(n) `terms`."""
    k = int(np.sqrt(len(terms)))
    largest = np.argpartition(-terms, k)[: k + 1]
    logs = np.log(np.maximum(terms[largest], TINY))
    index = 1 / max(float(np.average(logs[:k] - logs[k], weights=weights[largest[:k]])), 1e-9)
    is_heavy = bool(index < thresholds.max_index and inflation > thresholds.min_inflation)
    return Tail(is_heavy, sources, index, float(inflation))

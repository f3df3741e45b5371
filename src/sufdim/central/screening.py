"""A cheap screen of many rows for a further direction, in the moments of a fit's residuals.

It needs no smoother, since scores have mean zero given u. A false alarm costs only time.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.initialization import pool_kernels
from sufdim.central.linalg import decompose_symmetric, multiply_rows, whiten_variables
from sufdim.central.optimizer import Fit
from sufdim.utils.linalg import RANK_RTOL, compute_whitening_matrix
from sufdim.utils.parallel import map_in_threads
from sufdim.utils.types import FloatArray


@dataclass(frozen=True, eq=False)
class Screen:
    """The direction along which the residual moments are largest.

    Attributes
    ----------
    directions : ndarray of shape (q, d + 1)
        The fit's directions, and that one.
    gain : float
        The gain in log-likelihood that the moments predict for it.
    shape_gain : float
        The same for the shape of the noise, which measures the misfit of the family.
    """

    directions: FloatArray
    gain: float
    shape_gain: float
    is_significant: bool


def screen_residuals(fit: Fit) -> Screen | None:
    """Return the screen, or None if the indices determine all predictors."""
    data, at = fit.data, fit.linearization
    basis = LinkBasis.from_indices(at.u, 1, 0, 0)
    terms = basis.evaluate(at.u, data.strata)
    weighted = terms * data.proportions
    inverse, covariances = np.linalg.pinv(terms @ weighted.T, hermitian=True), at.z @ weighted.T
    whitening = compute_whitening_matrix(
        at.predictor_covariance - covariances @ inverse @ covariances.T,
        atol=RANK_RTOL * float(data.covariance.trace()),
    )
    if not whitening.size:
        return None
    bounded = np.tanh(fit.residuals[:4] / 2)
    shapes = np.square(bounded[:1]) * np.vstack([bounded[:1], np.square(bounded[:1])])
    own = whiten_variables(bounded, data.weights)
    shapes = whiten_variables(shapes - (shapes * data.proportions) @ own.T @ own, data.weights)
    slopes = whitening.T @ covariances @ inverse
    moments = _compute_moment_scores(fit, np.vstack([own, shapes]), whitening, slopes, terms)
    scores, shape_scores = np.split(moments, [len(own)])
    linear, quadratic = np.split(scores, [1 + fit.dimension], axis=2)
    kernels = np.array([(part @ part.mT).sum(axis=0) for part in (linear, quadratic)])
    pooled = pool_kernels(kernels, np.array([linear[:, 0].size, quadratic[:, 0].size], float))
    direction = at.remove_indices(whitening @ decompose_symmetric(pooled)[1][:, :1])
    return Screen(
        np.c_[fit.model.directions, direction],
        _predict_gain(scores),
        _predict_gain(shape_scores),
        _is_significant(linear, quadratic),
    )


def _compute_moment_scores(
    fit: Fit, residuals: FloatArray, whitening: FloatArray, slopes: FloatArray, terms: FloatArray
) -> FloatArray:
    """Return (k, r, 1 + d + r) z-scores of k residuals with the r coordinates w outside u.

    The last axis is for w itself, its products with the d indices, and its products with itself.
    """
    data, at = fit.data, fit.linearization

    def sum_block(start: int) -> FloatArray:
        rows = slice(start, start + config.BLOCK_ROWS)
        w = whitening.T @ at.z[:, rows] - slopes @ terms[:, rows]
        # Only distant rows are shrunk, since that spreads the effect of one coordinate to all.
        w /= np.maximum(np.square(w).mean(axis=0) / config.MIN_RARE_SQUARE, 1)
        factors = np.vstack([np.ones(w.shape[1]), np.tanh(at.u[:, rows] / 2), w])
        products = multiply_rows(residuals[:, rows], w)
        squares = np.square(factors) * (data.weights[rows] * data.unit_weights[rows])
        return np.array(
            [products @ (factors * data.weights[rows]).T, np.square(products) @ squares.T]
        )

    totals = np.asarray(sum(map_in_threads(sum_block, range(0, len(data), config.BLOCK_ROWS))))
    sums, variances = totals.reshape(2, len(residuals), whitening.shape[1], -1)
    return np.asarray(sums / np.sqrt(variances + 1e-300))


def _is_significant(linear: FloatArray, quadratic: FloatArray) -> bool:
    rank = linear.shape[1]
    p_value = chdtrc(rank, np.square(linear).sum(axis=1).max(initial=0))
    # Under the null hypothesis the spectrum ends near 2 √rank, by Wigner's law.
    spectral_norm = np.abs(np.linalg.eigvalsh(quadratic)).max(initial=0)
    return bool(p_value < config.RESIDUAL_SIGNAL_LEVEL or spectral_norm > 2 * rank**0.5 + 1.5)


def _predict_gain(scores: FloatArray) -> float:
    """Return half the largest sum of squared scores along one direction, less its null mean."""
    return float(np.linalg.eigvalsh((scores @ scores.mT).sum(axis=0))[-1] - scores[:, 0].size) / 2

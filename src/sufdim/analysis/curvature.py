"""A test of curvature in the mean outside a target.

A faint direction of this kind is what a search misses most often. The test of sufficiency spreads
its level over many alternatives, and so has about half the power against this one.
"""

import numpy as np

from sufdim.checks import BlockUStatistic, assign_blocks
from sufdim.data import Sample, subsample_rows
from sufdim.evaluation import (
    encode_response,
    encode_strata,
    expand_scores,
    fit_ridge,
    winsorize_columns,
)
from sufdim.moments import Whitening
from sufdim.utils.linalg import compute_complement
from sufdim.utils.types import FloatArray

# These bound the time. On more rows, the test of sufficiency has the power that is needed.
MAX_ROWS, MAX_OUTCOMES = 2_000, 3
# Conventional: noise of this fraction of the response's deviation hides the smoother's own error.
DITHER = 0.03


def compute_curvature_p_value(
    sample: Sample, whitening: Whitening, target: FloatArray, random_state: int = 0
) -> float:
    """Test E[e (W W' - I)] = 0, for residuals e from a (d, p) target and its complement W.

    The response must not be censored, and the target must not fill the space.
    """
    sample, basis = subsample_rows(sample, MAX_ROWS, random_state), whitening.to_whitened(target)
    Z, Y = whitening.apply(sample.predictors), encode_response(sample.response)[:, :MAX_OUTCOMES]
    Y = winsorize_columns(Y, Y)
    Y = (Y - Y.mean(axis=0)) / np.maximum(Y.std(axis=0), 1e-300)
    features = expand_scores(Z @ basis, encode_strata(sample), sample.n_rows)
    weights = sample.normalized_weights
    residuals = Y - fit_ridge(features, Y, weights).predict(features)

    W = Z @ compute_complement(basis)
    assignment = assign_blocks(sample, np.square(W).sum(axis=1), MAX_ROWS, random_state, True)
    W, residuals = W[assignment.rows], residuals[assignment.rows]
    residuals += DITHER * np.random.default_rng(random_state).standard_normal(residuals.shape)
    residuals *= assignment.weights[:, None] / assignment.weights.sum()
    starts = np.flatnonzero(np.diff(assignment.blocks))
    sums = [
        ((w.T * e.T[:, None]) @ w - e.sum(axis=0)[:, None, None] * np.eye(W.shape[1])).ravel()
        for w, e in zip(np.split(W, starts + 1), np.split(residuals, starts + 1), strict=True)
    ]
    gram = np.inner(sums, sums)
    return BlockUStatistic.from_residual_sums(gram, np.zeros(len(gram))).compute_p_value()

"""Each row's term in the moments that a hypothesis sets to zero.

Split Z into the tested coordinates w and the kept ones u. Row i adds w ⊗ b to the moments that
are linear in w, where b = [f, g ⊗ u] minus what estimating the split explains, and (w w' - I) ⊗ g
to the others. A row's term is never formed: tests need only inner products of terms, or their
totals over clusters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sufdim.inference.contrasts import Contrasts, compute_row_dots
from sufdim.utils.linalg import compute_whitening_matrix
from sufdim.utils.types import FloatArray, IntArray

# Conventional: the correction for leverage at most doubles a squared residual.
MAX_LEVERAGE = 0.5
# Derived: features have unit variance, so a smaller squared moment is rounding error.
ROUNDING_TOLERANCE = 1e-20
# Derived: about the square root of the precision of a covariance matrix.
MIN_SINGULAR_VALUE = 1e-7
# Array elements that fit in the processor's cache.
CACHE_SIZE = 50_000


@dataclass(frozen=True, eq=False)
class RowTerms:
    """The rows' terms, and the squared norm of their mean over all fitted rows."""

    design: Contrasts
    squared_mean: float
    w: FloatArray
    b: FloatArray
    g: FloatArray
    leverage: FloatArray | None = None  # of each row on the estimated split
    bias: float = 0.0  # what estimated directions add to the expectation of `squared_mean`
    adjustment: tuple[FloatArray, FloatArray] | None = None  # (L, R) adds L R' + R L' to products
    inflation: float = 1.0  # of the null standard deviation

    @cached_property
    def squared_norms(self) -> tuple[FloatArray, FloatArray]:
        """The squared norm of every term, without and with the correction for leverage."""
        w_squares = compute_row_dots(self.w, self.w)
        norms = linear = w_squares * compute_row_dots(self.b, self.b)
        if self.g.size:
            quadratic = w_squares * (w_squares - 2) + self.w.shape[1]
            norms = norms + quadratic * compute_row_dots(self.g, self.g)
        if self.adjustment is not None:
            norms = np.maximum(norms + 2 * compute_row_dots(*self.adjustment), 0)
        if self.leverage is None:
            return norms, norms
        return norms, norms - linear + correct_for_leverage(linear, self.leverage)

    def compute_corrected_norms(
        self, shared_leverage: float = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return `squared_norms`, the second also corrected for the estimated mean and slope.

        `shared_leverage` is the part of the mean's leverage that the caller corrects for.
        """
        (norms, corrected), design = self.squared_norms, self.design
        leverage = design.intercept_leverage - shared_leverage
        if design.is_residual:
            leverage = leverage + compute_row_dots(design.z, design.z) * design.leverage_scale
        return norms, correct_for_leverage(corrected, leverage)

    def compute_inner_products(self, rows: IntArray) -> FloatArray:
        """Return the (..., m, m) inner products between the terms of (..., m) row indices."""
        w, b, g = self.w[rows], self.b[rows], self.g[rows]
        ww = w @ w.mT.copy()
        products = ww * (b @ b.mT.copy())
        if g.size:
            half = ww.diagonal(0, -2, -1)[..., None] - w.shape[-1] / 2
            products += (ww * ww - half - half.mT) * (g @ g.mT.copy())
        if self.adjustment is not None:
            shift = self.adjustment[0][rows] @ self.adjustment[1][rows].mT
            products += shift + shift.mT
        return np.asarray(products)

    def compute_totals(self, rows: IntArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Sum the weighted terms over each row of `rows`, an array of shape (clusters, size).

        The inner product of two totals is that of their first parts minus that of their second.
        """
        w, g = self.w[rows], self.g[rows]
        weighted, q = np.multiply(w.mT, weights[:, None], order="C"), w.shape[-1]
        squares = np.empty((len(rows), g.shape[-1], q, q))
        for index, feature in enumerate(np.moveaxis(g, -1, 0).copy()):
            squares[:, index] = (weighted * feature[:, None]) @ w
        squares[..., range(q), range(q)] -= g.mT @ weights[..., None]
        positive = [weighted @ self.b[rows], squares]
        negative = np.empty((len(rows), 0))
        if self.adjustment is not None:
            left, right = ((weights[:, None] @ side[rows])[:, 0] for side in self.adjustment)
            positive.append((left + right) / np.sqrt(2))
            negative = (left - right) / np.sqrt(2)
        return np.hstack([part.reshape(len(rows), -1) for part in positive]), negative


def correct_for_leverage(squares: FloatArray, leverage: FloatArray | float) -> FloatArray:
    """Undo the shrinkage of squared residuals by a regression."""
    return np.asarray(squares / (1 - np.minimum(leverage, MAX_LEVERAGE)))


def compute_rank_terms(contrasts: Contrasts, rank: int) -> RowTerms:
    """Return the terms for the hypothesis that the moments have this `rank`."""
    values, vectors, scores = contrasts.spectrum
    u, w = scores[:, :rank], scores[:, rank:]
    squared_mean = float(values[rank:].sum())
    terms = RowTerms(contrasts, squared_mean, w, contrasts.f, contrasts.g)
    if rank:
        b, slopes = _compute_residual_features(contrasts, vectors[:, :rank], u)
        # Estimating the leading directions makes w uncorrelated with these combinations of b.
        leading = _orthonormalize_columns(slopes.T, 1.0)
        explained = np.dot(b, leading)
        regressors = np.hstack([u, _orthonormalize_columns(explained, contrasts.weights)])
        leverage = compute_row_dots(regressors, regressors) * contrasts.leverage_scale
        bias = _compute_split_bias(contrasts, regressors, w.shape[1])
        for rows in _iterate_row_blocks(b):
            b[rows] -= np.dot(explained[rows], leading.T)
        terms = RowTerms(contrasts, squared_mean, w, b, contrasts.g, leverage, bias)
        if contrasts.response_slope is not None:
            terms = replace(terms, inflation=_compute_inflation(terms))
    return _adjust_for_nuisance(terms, vectors[:, rank:], u[:, :0])


def compute_coordinate_terms(
    contrasts: Contrasts, tested: FloatArray, kept: FloatArray, dimension: int | None = None
) -> RowTerms:
    """Return the terms for the hypothesis that the moments are zero in the `tested` directions.

    Given a `dimension`, only the moments that would rotate that many leading directions count.
    """
    moments, u, w = contrasts.moments, contrasts.z @ kept, contrasts.z @ tested
    b, slopes = _compute_residual_features(contrasts, kept, u)
    leverage = compute_row_dots(u, u) * contrasts.leverage_scale
    if dimension is None:
        squared_mean = float(np.sum(tested * (moments.gram_matrix @ tested)))
        terms = RowTerms(contrasts, squared_mean, w, b, contrasts.g, leverage)
        return _adjust_for_nuisance(terms, tested, u)
    leading = _orthonormalize_columns(slopes.T, 1.0)[:, ::-1][:, :dimension]
    squared_mean = float(np.sum((moments.compute_covariances(tested, kept) @ leading) ** 2))
    terms = RowTerms(contrasts, squared_mean, w, b @ leading, w[:, :0], leverage)
    if not contrasts.is_residual:
        return terms
    return _adjust_for_nuisance(terms, tested, u @ leading[contrasts.f.shape[1] :])


def _compute_residual_features(
    contrasts: Contrasts, kept: FloatArray, u: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return [f, g ⊗ u] minus its regression on u, and the slopes of that regression."""
    f, g, slopes = contrasts.f, contrasts.g, contrasts.moments.compute_covariances(kept, kept)
    if not g.size:
        return f - np.dot(u, slopes), slopes
    (n, k), m = u.shape, f.shape[1]
    means = np.concatenate([np.zeros(m), ((g.T * contrasts.weights) @ u).ravel()])
    features = np.column_stack([np.ones(n), u]) @ -np.vstack([means, slopes])
    features[:, :m] += f
    for rows in _iterate_row_blocks(features) if k else ():
        features[rows, m:] += _compute_row_kronecker(g[rows], u[rows])
    return features, slopes


def _iterate_row_blocks(matrix: FloatArray) -> Iterator[slice]:
    step = max(CACHE_SIZE // max(matrix.shape[1], 1), 1)
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def _orthonormalize_columns(columns: FloatArray, weights: FloatArray | float) -> FloatArray:
    """Return an orthonormal basis of the columns, by ascending singular value."""
    gram_matrix = (columns.T * weights) @ columns
    whitening = compute_whitening_matrix(gram_matrix, atol=ROUNDING_TOLERANCE)
    return np.asarray(np.dot(columns, whitening))


def _compute_split_bias(contrasts: Contrasts, regressors: FloatArray, q: int) -> float:
    """Return what pairs of rows add to the expected squared mean because the split is estimated.

    Orthogonality to the `regressors` correlates the rows of w, and so their squares. The effect
    is large where a few rows have a large response.
    """
    g, n = contrasts.g, contrasts.effective_size
    if not g.size:
        return 0.0
    moments = contrasts.compute_curvatures(regressors)
    traces = moments.trace(axis1=1, axis2=2)
    diagonal_terms = compute_row_dots(g, g) * compute_row_dots(regressors, regressors) ** 2
    diagonal = contrasts.diagonal_weights @ diagonal_terms / n
    design_effect = float(contrasts.diagonal_weights.sum())
    total = (q + 1) * (np.vdot(moments, moments) - diagonal) + traces @ traces - diagonal
    if contrasts.clusters is not None:
        # Their diagonal is only approximate, and the true total is a sum of squares.
        total = max(float(total), 0.0)
    return float(q * total) * (design_effect / n) ** 2


def _compute_inflation(terms: RowTerms) -> float:
    """Raise the null variance toward its value if w were independent of an unbounded response.

    The few rows with the largest response dominate the variance. Fitting shrinks their w, and
    by skewness their squares are usually small just when the statistic is large.
    """
    weights = terms.design.variance_weights
    w_squares, g_squares = compute_row_dots(terms.w, terms.w), terms.g[:, 0] ** 2
    squares = w_squares * (w_squares - 2) + terms.w.shape[1]
    independent = (weights @ squares) * (weights @ g_squares)
    observed = weights @ (squares * g_squares)
    return float(np.sqrt(independent / observed)) if 0 < observed < independent else 1.0


def _adjust_for_nuisance(terms: RowTerms, tested: FloatArray, kept_scores: FloatArray) -> RowTerms:
    """Allow for the estimated mean or regression inside a moment E[g Z Z'].

    Either subtracts T x from each term, for a fixed matrix T and a short vector x of the row.
    `projections` holds T' times each term, and `metric` is T' T.
    """
    contrasts, w, g = terms.design, terms.w, terms.design.g
    projections: FloatArray
    metric: FloatArray
    if contrasts.response_slope is not None:
        slope = contrasts.response_slope @ tested
        x, projections = w, 2 * g * (w * (w @ slope)[:, None] - slope)
        metric = 2 * (slope @ slope * np.eye(len(slope)) + slope * slope[:, None])
    elif contrasts.is_residual and contrasts.corrects_skewness:
        x = g * contrasts.z
        projections, metric = _project_on_third_moments(terms, kept_scores)
    else:
        return terms
    return replace(terms, adjustment=(x @ metric / 2 - projections, x))


def _project_on_third_moments(
    terms: RowTerms, kept_scores: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `projections` and `metric` for T = E[(w ⊗ [w, kept_scores]) Z'], blockwise in w."""
    w, z, g = terms.w, terms.design.z, terms.g
    q, r = w.shape[1], z.shape[1]
    quadratic_count = q if g.size else 0
    factors = np.hstack([w[:, :quadratic_count], kept_scores])
    cross_features = terms.b[:, terms.b.shape[1] - kept_scores.shape[1] :]
    values = np.hstack([g * w if quadratic_count else g, cross_features])
    weighted = z * terms.design.weights[:, None]
    projections, metric = np.zeros_like(z), np.zeros((r, r))
    step = max(CACHE_SIZE // max(factors.size, 1), 1)
    for start in range(0, q, step):
        block = w[:, start : start + step]
        third_moments = _compute_row_kronecker(block, factors).T @ weighted
        projections += _compute_row_kronecker(block, values) @ third_moments
        metric += third_moments.T @ third_moments
    if quadratic_count:
        projections -= g * (compute_row_dots(w, w) @ weighted)
    return projections, metric


def _compute_row_kronecker(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the Kronecker product of each row of `a` with the same row of `b`."""
    return np.asarray(np.einsum("ij,ik->ijk", a, b).reshape(len(a), -1))

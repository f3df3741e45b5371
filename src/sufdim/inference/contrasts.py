"""The moments that an operator is built on, in the one form that every test reads.

An operator's range lies in that of the moments E[Z f(Y)] and E[g(Y) Z Z'], for centered features
f and g of the response. Its `required_moments` determine those features, and with them its
dimension tests, its coordinate tests and its automatic dimension.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Self

import numpy as np

from sufdim.data import Sample
from sufdim.moments import RequiredMoments
from sufdim.operators import OperatorFit
from sufdim.utils.linalg import RANK_RTOL
from sufdim.utils.types import FloatArray, IntArray

# The factor on slice means beside second moments, which are noisier. Conventional: it affects
# the power of the tests, not their size.
SLICE_MEAN_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class ContrastMoments:
    """The moments of Z with the features f and g, over all fitted rows."""

    slopes: FloatArray  # (r, m1): E[Z f']
    curvatures: FloatArray  # (m2, r, r): E[g Z Z']

    @classmethod
    def from_rows(cls, z: FloatArray, f: FloatArray, g: FloatArray, weights: FloatArray) -> Self:
        """Average over rows with normalized `weights`."""
        weighted, r = np.multiply(z.T, weights, order="C"), z.shape[1]
        curvatures = [(weighted * column) @ z for column in g.T.copy()]
        return cls(weighted @ f, np.reshape(curvatures, (-1, r, r)))

    def compute_covariances(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the covariances of Z @ left with [f, g ⊗ (Z @ right)]."""
        blocks = (left.T @ self.curvatures @ right).transpose(1, 0, 2)
        flat = blocks.reshape(left.shape[1], len(self.curvatures) * right.shape[1])
        return np.concatenate([left.T @ self.slopes, flat], axis=1)

    @cached_property
    def gram_matrix(self) -> FloatArray:
        """The (r, r) sum of outer products of the moments, which has their joint range."""
        stacked = self.curvatures.reshape(-1, len(self.slopes))
        return np.asarray(self.slopes @ self.slopes.T + stacked.T @ stacked)

    @cached_property
    def spectrum(self) -> tuple[FloatArray, FloatArray]:
        """The descending eigenvalues of `gram_matrix`, and its eigenvectors."""
        values, vectors = np.linalg.eigh(self.gram_matrix)
        return np.maximum(values[::-1], 0), vectors[:, ::-1]


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The rows that estimate the noise of a fit: all fitted rows, or a subsample."""

    sample: Sample
    effective_size: float  # of the fit
    sampling_fraction: float  # of the fitted rows that are in `sample`

    @cached_property
    def weights(self) -> FloatArray:
        """The normalized weights of the rows."""
        return self.sample.normalized_weights

    @cached_property
    def clusters(self) -> IntArray | None:
        """Consecutive cluster codes from 0, or None for independent rows."""
        return self.sample.renumber_clusters().clusters

    @cached_property
    def variance_weights(self) -> FloatArray:
        """The factor on each row's squared term in n times the variance of their mean.

        A frequency weight repeats a term, and a sampling weight multiplies it.
        """
        if not has_sampling_weights(self.sample):
            return self.weights
        return np.asarray(self.weights**2 / (self.weights @ self.weights))


@dataclass(frozen=True, eq=False)
class Contrasts(SamplingDesign):
    """The moments of all fitted rows, with the predictors and features of `sample`."""

    moments: ContrastMoments
    z: FloatArray  # (n, r): whitened predictors
    f: FloatArray  # (n, m1)
    g: FloatArray  # (n, m2)
    # If g is one column, estimating the mean of Z or a regression adds to the noise.
    response_slope: FloatArray | None = None  # E[Z g], if g is the response
    is_residual: bool = False  # whether g is a least-squares residual
    corrects_skewness: bool = True  # of Z in that regression; omitting this is conservative
    slice_labels: IntArray | None = None  # if they determine g

    def compute_curvatures(self, columns: FloatArray) -> FloatArray:
        """Return the (m2, k, k) moments E[g c c'] of (n, k) `columns`."""
        if self.slice_labels is None:
            return ContrastMoments.from_rows(
                columns, self.f[:, :0], self.g, self.weights
            ).curvatures
        weighted = columns * np.sqrt(self.weights)[:, None]
        products = [(part := weighted[rows]).T @ part for rows in self._slice_rows]
        first_rows: list[int] = [rows.item(0) for rows in self._slice_rows]
        contrasts: FloatArray = self.g[first_rows]
        return np.tensordot(contrasts.T, products, 1)

    @cached_property
    def _slice_rows(self) -> list[IntArray]:
        assert self.slice_labels is not None
        return [
            np.flatnonzero(self.slice_labels == label) for label in np.unique(self.slice_labels)
        ]

    @cached_property
    def diagonal_weights(self) -> FloatArray:
        """`variance_weights` times each row's design effect on second moments."""
        if self.clusters is None:
            return self.variance_weights
        correlation = self._correlations[0] ** 2 * self._correlations[1]
        return np.asarray(self.variance_weights * (1 + correlation * (self._cluster_sizes - 1)))

    @cached_property
    def leverage_scale(self) -> FloatArray | float:
        """The factor from a row's squared whitened regressors to its residual's loss of variance.

        Regressors and residuals are both scores, so their products correlate within a cluster
        by the square of the scores' correlation.
        """
        return self._interpolate_leverage(self._correlations[0] ** 2)

    @cached_property
    def intercept_leverage(self) -> FloatArray | float:
        """The loss of variance by centering, for terms that multiply two centered factors.

        In terms of design effects, it is that of independent rows times D(a) D(c) / D(a c).
        """
        a, c = self._correlations[0] ** (2 if self.g.size else 1), self._correlations[1]
        extra_rows = self._mean_cluster_size - 1
        return self._interpolate_leverage(
            (a + c + (extra_rows - 1) * a * c) / (1 + extra_rows * a * c)
        )

    @cached_property
    def _correlations(self) -> tuple[float, float]:
        """The intracluster correlations of the scores and of the features, from 0 to 1."""
        if self.clusters is None:
            return 0.0, 0.0
        features = self.g if self.g.size else self.f
        return self._estimate_correlation(self.z), self._estimate_correlation(features)

    @cached_property
    def _cluster_sizes(self) -> FloatArray | float:
        """The weight of each row's cluster, in multiples of the weight of one copy of the row."""
        if self.clusters is None:
            return 1.0
        totals = np.bincount(self.clusters, self.weights)[self.clusters]
        return np.asarray(totals / self._copy_weights)

    @cached_property
    def _mean_cluster_size(self) -> float:
        """The design effect of a variable that is constant within clusters."""
        if self.clusters is None:
            return 1.0
        return float(np.sum(self.variance_weights * self._cluster_sizes))

    @cached_property
    def _copy_weights(self) -> FloatArray | float:
        is_sampling = has_sampling_weights(self.sample)
        return self.weights if is_sampling else 1 / self.sample.count.total_weight

    def _interpolate_leverage(self, correlation: float) -> FloatArray | float:
        """Return 2 h_ii - Σ_j h_ij² of a weighted mean: of rows at 0, and of clusters at 1."""
        if self.clusters is None and not has_sampling_weights(self.sample):
            return 1 / self.effective_size
        own = self.sample.count.effective_size * self._copy_weights
        own = own * (1 + correlation * (self._cluster_sizes - 1))
        mean = 1 + correlation * (self._mean_cluster_size - 1)
        return np.asarray((2 * own - mean) / self.effective_size)

    def _estimate_correlation(self, columns: FloatArray) -> float:
        """Return the intracluster correlation, pooled over centered `columns`."""
        assert self.clusters is not None
        squares = self.weights * self._copy_weights * compute_row_dots(columns, columns)
        totals = [np.bincount(self.clusters, self.weights * column) for column in columns.T]
        pair_products = float(np.vdot(totals, totals) - squares.sum())
        max_products = float(np.sum(squares * (self._cluster_sizes - 1)))
        if max_products <= RANK_RTOL * squares.sum():
            return 0.0
        return min(max(pair_products / max_products, 0.0), 1.0)

    @cached_property
    def spectrum(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The eigenvalues, eigenvectors and scores of the moments, by descending evidence.

        One outlier can give second moments a leading eigenvalue, so the order excludes the
        `diagonal_contribution`.
        """
        (values, vectors), scores = self.moments.spectrum, self._scores
        if not (self.f.size and self.g.size):
            return values, vectors, scores
        order = np.argsort(self.diagonal_contribution / self.effective_size - values, kind="stable")
        return values[order], vectors[:, order], scores.take(order, axis=1)

    @cached_property
    def diagonal_contribution(self) -> FloatArray:
        """What the pairs within a row or cluster add to n times each descending eigenvalue."""
        squares = self._scores * self._scores
        f_squares, g_squares = (compute_row_dots(each, each) for each in (self.f, self.g))
        squared_norms = squares @ np.ones(squares.shape[1])
        factors = f_squares + g_squares * (squared_norms - 2)
        return np.asarray((self.diagonal_weights * factors) @ squares)

    @cached_property
    def _scores(self) -> FloatArray:
        return np.asarray(self.z @ self.moments.spectrum[1])


def has_sampling_weights(sample: Sample) -> bool:
    """Tell whether the rows have weights that do not count copies."""
    return sample.weights is not None and not sample.count.is_frequency_weighted


def compute_row_dots(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the inner product of each row of `a` with the same row of `b`."""
    return np.asarray(np.einsum("ij,ij->i", a, b))


def make_contrasts(
    fit: OperatorFit, sample: Sample, moments: ContrastMoments | None = None
) -> Contrasts:
    """Evaluate the features of a fitted operator on its rows, or on a subsample of them."""
    whitened, required = fit.whitened_moments, fit.operator.required_moments
    z, y = whitened.whitening.apply(sample.predictors), sample.response.values
    fraction = min(sample.n_rows / whitened.moments.count.n_rows, 1.0)
    moments = moments or compute_contrast_moments(fit)
    common, empty = (sample, whitened.effective_size, fraction, moments, z), z[:, :0]
    if required.has_slices:
        coding = _compute_slice_coding(fit)
        # The extra row of zeros is for excluded classes, whose label is -1.
        coding = np.concatenate([coding, 0 * coding[:1]])
        labels = whitened.assign_labels(y, None, sample.response.event)
        features = reduce(add, (coding.take(each, axis=0) for each in np.atleast_2d(labels.T)))
        if RequiredMoments.SLICE_COVARIANCES in required:
            slice_labels = labels if labels.ndim == 1 else None
            f = SLICE_MEAN_FACTOR * features
            return Contrasts(*common, f, features, slice_labels=slice_labels)
        return Contrasts(*common, features, empty)
    response = whitened.standardized.response
    centered = (y - (whitened.moments.response_origin + response.mean))[:, None]
    scale = np.sqrt(response.variance)
    if RequiredMoments.SLOPE in required:
        f = centered / scale
        return Contrasts(*common, f, f - z @ moments.slopes, is_residual=True)
    if RequiredMoments.RESIDUAL_CURVATURE in required:
        residuals = centered - z @ response.slope[:, None]
        residuals /= np.sqrt(whitened.standardized.residual.variance)
        return Contrasts(*common, empty, residuals, is_residual=True)
    return Contrasts(*common, empty, centered / scale, response.slope / scale)


def compute_contrast_moments(fit: OperatorFit) -> ContrastMoments:
    """Derive the moments from the fitted sums, for features of unit variance."""
    whitened, required = fit.whitened_moments, fit.operator.required_moments
    sums, r = whitened.moments, whitened.whitening.rank
    if RequiredMoments.SLOPE in required:
        z = whitened.standardized
        scale = np.sqrt(z.response.variance)
        return ContrastMoments(
            z.response.slope[:, None] / scale, z.residual.curvature[None] / scale
        )
    if sums.slice_sums is None or not required.has_slices:
        z = whitened.standardized
        response = z.residual if RequiredMoments.RESIDUAL_CURVATURE in required else z.response
        curvature = response.curvature / np.sqrt(response.variance)
        return ContrastMoments(np.empty((r, 0)), curvature[None])
    coding = _compute_slice_coding(fit) / sums.count.total_weight
    slopes = sums.slice_sums[:, 1:].T @ coding
    if sums.slice_products is None or RequiredMoments.SLICE_COVARIANCES not in required:
        return ContrastMoments(slopes, np.empty((0, r, r)))
    curvatures = coding.T @ sums.slice_products[:, 1:, 1:].reshape(len(coding), -1)
    return ContrastMoments(SLICE_MEAN_FACTOR * slopes, curvatures.reshape(-1, r, r))


def compute_feature_variance(fit: OperatorFit) -> float:
    """Return the total variance of the slice features, for one response and no strata."""
    proportions = fit.whitened_moments.standardized.proportions
    return float(proportions @ (_compute_slice_coding(fit) ** 2).sum(axis=1))


def _compute_slice_coding(fit: OperatorFit) -> FloatArray:
    """Return the centered, scaled indicators of the slices, one row for each slice."""
    whitened = fit.whitened_moments
    proportions = whitened.standardized.proportions
    indicators = np.eye(len(proportions))
    same_response = np.ones(indicators.shape, dtype=bool)
    if not whitened.is_plain:  # each response has its own set of slices
        same_response = whitened.slice_set_indices == whitened.slice_set_indices[:, None]
        proportions = proportions / (same_response @ proportions)
    centered = (indicators - proportions) * same_response
    if RequiredMoments.ORDER in fit.operator.required_moments:
        # With the factor pi, the leading combination of cumulative indicators has unit variance.
        return np.asarray(np.pi * np.sqrt(proportions) * centered.cumsum(axis=1) * same_response)
    return np.asarray(centered / np.sqrt(proportions))

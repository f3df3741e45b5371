"""Ridge regression with its penalty chosen by marginal likelihood, and features for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sufdim.data import Sample
from sufdim.utils.stats import compute_mid_distribution
from sufdim.utils.types import FloatArray

# The candidate penalties, for features of about unit variance and weights of mean one.
PENALTIES = 10.0 ** np.arange(-4, 7.1, 0.25)
# Conventional: radial basis functions per direction, their most, and their width per √dimension.
CENTERS_PER_DIRECTION, MAX_CENTERS, BANDWIDTH = 12, 48, 0.8
# Derived: a Gaussian's standard deviation over its mean absolute deviation.
SPREAD_FACTOR = float(np.sqrt(np.pi / 2))


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A ridge regression of (n, k) targets with an unpenalized intercept."""

    feature_mean: FloatArray
    target_mean: FloatArray
    coefficients: FloatArray
    penalty: float
    noise_variance: float
    deviance: float  # -2 log marginal likelihood per target, up to a constant
    covariance_root: FloatArray  # R Rᵀ is the inverse of the penalized Gram matrix

    def predict(self, features: FloatArray) -> FloatArray:
        intercept = self.target_mean - self.feature_mean @ self.coefficients
        return np.asarray(intercept + features @ self.coefficients)


@dataclass(frozen=True, eq=False)
class RidgeDesign:
    """Weighted features in their principal axes, which fits to several targets share."""

    features: FloatArray
    weights: FloatArray  # with a mean of 1
    mean: FloatArray
    root: FloatArray  # the centered features, times the square roots of the weights
    gram: FloatArray | None  # of `root`, unless it has more columns than rows
    prior_scales: FloatArray  # the relative prior standard deviations of the coefficients

    @classmethod
    def from_features(cls, features: FloatArray, weights: FloatArray) -> RidgeDesign:
        weights = weights / weights.mean()
        mean = weights @ features / len(weights)
        root = features - mean
        root *= np.sqrt(weights)[:, None]
        gram = root.T @ root if len(mean) <= len(weights) else None
        return cls(features, weights, mean, root, gram, np.ones(len(mean)))

    @cached_property
    def _spectrum(self) -> tuple[FloatArray, FloatArray]:
        """The eigenvalues of the features times `prior_scales`, and axes for the unscaled ones."""
        scales = self.prior_scales
        if self.gram is None:
            _, singular_values, right = np.linalg.svd(self.root * scales, full_matrices=False)
            return singular_values**2, right.T * scales[:, None]
        eigenvalues, axes = np.linalg.eigh(self.gram * scales * scales[:, None])
        return np.maximum(eigenvalues, 0), axes * scales[:, None]

    def fit(self, targets: FloatArray) -> RidgeFit:
        """Fit targets on a common scale, with one penalty for all of them."""
        row_count, (eigenvalues, axes) = len(targets), self._spectrum
        target_mean = self.weights @ targets / row_count
        centered = (targets - target_mean) * np.sqrt(self.weights)[:, None]
        projections = axes.T @ (self.root.T @ centered)
        shifted = eigenvalues + PENALTIES[:, None]
        total = float(np.square(centered).sum())
        residual = total - (np.square(projections).sum(axis=1) / shifted).sum(axis=1)
        residual = np.maximum(residual, 1e-12 * total + 1e-300)
        deviances = (row_count - 1) * np.log(residual) + np.log(shifted / PENALTIES[:, None]).sum(1)
        best = int(deviances.argmin())
        return RidgeFit(
            self.mean,
            target_mean,
            axes @ (projections / shifted[best][:, None]),
            float(PENALTIES[best]),
            float(residual[best]) / centered.size,
            float(deviances[best]),
            axes / np.sqrt(shifted[best]),
        )

    @cached_property
    def _squared_scores(self) -> FloatArray:
        scores = self.root @ self._spectrum[1]
        return np.asarray(np.square(scores, out=scores))

    def compute_left_out_residuals(self, fit: RidgeFit, targets: FloatArray) -> FloatArray:
        """Return each row's residual from the fit without that row."""
        leverages = self._squared_scores @ (1 / (self._spectrum[0] + fit.penalty))
        retained = np.maximum(1 - leverages - self.weights / len(targets), 1e-3)
        return np.asarray((targets - fit.predict(self.features)) / retained[:, None])


def fit_ridge(features: FloatArray, targets: FloatArray, weights: FloatArray) -> RidgeFit:
    """Fit one set of targets."""
    return RidgeDesign.from_features(features, weights).fit(targets)


def standardize_columns(X: FloatArray, train_count: int) -> FloatArray:
    """Standardize by the first `train_count` rows, and clip the other rows to their range."""
    train = X[:train_count]
    low, high = train.min(axis=0), train.max(axis=0)
    unit = (np.clip(X, low, high) - low) / np.where(high > low, high - low, 1)
    spread = np.where(high > low, unit[:train_count].std(axis=0), 1)
    return np.asarray((unit - unit[:train_count].mean(axis=0)) / spread)


def rank_columns(X: FloatArray, train_count: int) -> FloatArray:
    """Return interpolated ranks among the first `train_count` rows, scaled to unit variance."""
    ranks = np.empty_like(X)
    for index, column in enumerate(X.T):
        values, _, midranks = compute_mid_distribution(column[:train_count])
        ranks[:, index] = np.interp(column, values, midranks)
    return np.asarray(np.sqrt(12) * (ranks - 0.5))


def encode_strata(*samples: Sample) -> FloatArray:
    """Return an indicator of each stratum for the rows of the samples, or no column."""
    strata = [sample.strata for sample in samples if sample.strata is not None]
    if not strata:
        return np.empty((sum(sample.n_rows for sample in samples), 0))
    codes = np.concatenate(strata)
    return np.asarray(codes[:, None] == np.unique(codes), dtype=float)


def expand_scores(scores: FloatArray, strata: FloatArray, train_count: int) -> FloatArray:
    """Return features that span smooth functions of (n, d) scores, which may vary by stratum."""
    (row_count, dimension), stratum_count = scores.shape, strata.shape[1]
    if not dimension:
        return strata
    # With one feature in each row, every operation runs along long contiguous axes.
    center_count = min(CENTERS_PER_DIRECTION * dimension, MAX_CENTERS, train_count)
    features = np.empty((center_count + (dimension + 1) * (stratum_count + 1) - 1, row_count))
    lines, kernels, others = np.split(features, [dimension, dimension + center_count])
    lines[:] = scores.T
    train = lines[:, :train_count]
    lines.clip(train.min(axis=1, keepdims=True), train.max(axis=1, keepdims=True), out=lines)
    # Centers at evenly spaced ranks do not depend on the order of the rows.
    ranks = np.linspace(0, train_count - 1, center_count).astype(int)
    points = np.vstack([lines / (BANDWIDTH * np.sqrt(2 * dimension)), strata.T / np.sqrt(2)]).T
    centers = points[np.argsort(train.sum(axis=0))[ranks]]
    np.exp(compute_squared_distances(centers, points, -1.0, kernels), out=kernels)
    others[:] = np.vstack([strata.T, (lines[:, None] * strata.T).reshape(-1, row_count)])
    return features.T


def compute_squared_distances(
    left: FloatArray, right: FloatArray, factor: float = 1.0, out: FloatArray | None = None
) -> FloatArray:
    """Return `factor` times the (n, m) squared distances, with errors of either sign near 0."""
    # One product also adds the squared norms, which saves two passes over the result.
    left_norms, right_norms = (np.einsum("ij,ij->i", each, each) for each in (left, right))
    first = factor * np.vstack([-2 * left.T, left_norms, np.ones(len(left))])
    second = np.vstack([right.T, np.ones(len(right)), right_norms])
    return np.asarray(np.matmul(first.T, second, out=out))

"""Starting directions, from residual moments and from least squares on response features.

If u is sufficient, the residuals given u of any function of the response are uncorrelated with
those of the other coordinates w, of their squares, and of their products with functions of u. None
of this needs linearity or constant variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.data import TrainingData
from sufdim.central.linalg import (
    center,
    compute_mean,
    compute_second_moment,
    decompose_symmetric,
    invert_symmetric,
    multiply_rows,
    orthonormalize,
    whiten_variables,
)
from sufdim.central.smoother import Smoother
from sufdim.central.wide import score_columns
from sufdim.utils.linalg import compute_complement, compute_whitening_matrix
from sufdim.utils.types import FloatArray

# The work of the Fourier search.
FOURIER_STARTS, FOURIER_STEPS = 240, 7


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Whitened coordinates ``matrix.T @ z``, in which starting directions are sought."""

    data: TrainingData
    matrix: FloatArray
    is_complete: bool

    @classmethod
    def from_data(cls, data: TrainingData, directions: FloatArray, residuals: FloatArray) -> Self:
        """Span all predictors or, if they are many, `directions` and what `residuals` suggest."""
        q = len(data.z)
        is_small = q <= min(config.MAX_SEARCH_RANK, max(data.size / 5, config.START_COLUMN_COUNT))
        is_complete = is_small or (not data.has_sparse_prior and q < data.size / 2)
        span = np.eye(q)
        if not is_complete:
            residuals = np.clip(residuals[:3], -4, 4)
            ranking = np.argsort(-score_columns(data.z, residuals, data.weights), kind="stable")
            ridge = invert_symmetric(data.covariance + span * 4 * q / data.size)
            rest = data.z / np.sqrt(1 + np.square(data.z).mean(axis=0))
            quadratic = []
            for residual in center(residuals[:2], data.weights):
                values, vectors = np.linalg.eigh(
                    ridge @ (rest * residual * data.weights) @ rest.T @ ridge
                )
                quadratic.append(vectors[:, np.argsort(-np.abs(values))[:2]])
            linear = ridge @ (data.z @ (residuals * data.proportions).T)
            span = np.hstack(
                [directions, linear, *quadratic, span[:, ranking[: config.START_COLUMN_COUNT]]]
            )
            span /= np.linalg.norm(span, axis=0) + 1e-150
        matrix = span @ compute_whitening_matrix(span.T @ data.covariance @ span)
        return cls(replace(data, z=matrix.T @ data.z), matrix, is_complete)

    def project(self, u: FloatArray) -> FloatArray:
        """Return the (r, d) coordinates of the directions with these indices."""
        return np.asarray(self.data.z @ (u * self.data.proportions).T)


def compute_ridge_direction(data: TrainingData, target: FloatArray) -> FloatArray:
    """Return the (q, 1) ridge regression of a target, under a prior R² of 1/5."""
    penalty = np.eye(len(data.z)) * 4 * data.covariance.trace() / data.size
    return np.linalg.solve(data.covariance + penalty, data.z @ (target * data.proportions))[:, None]


def fit_huber_regression(data: TrainingData, y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (q, 1) slopes and the fitted values of a regression that clips large residuals."""
    inverse = invert_symmetric(data.covariance + np.eye(len(data.z)) / data.size**2)
    fitted = np.full(len(y), np.median(y))
    for _ in range(config.HUBER_STEPS):
        limit = np.quantile(np.abs(y - fitted), 1 - config.WINSOR_LEVEL)
        target = fitted + np.clip(y - fitted, -limit, limit)
        slopes = inverse @ (data.z @ (target * data.proportions))
        fitted = target @ data.proportions + slopes @ data.z
    return slopes[:, None], fitted


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """The regression of response features on smooth functions of orthonormal `directions`.

    Attributes
    ----------
    axes : ndarray
        The canonical combinations of the features, called variates, best explained first.
    coefficients, unexplained : ndarray
        The regression coefficients and the residual variance of each variate.
    """

    data: TrainingData
    features: FloatArray
    directions: FloatArray
    smoother: Smoother
    coefficients: FloatArray
    unexplained: FloatArray
    axes: FloatArray

    @classmethod
    def from_directions(
        cls,
        data: TrainingData,
        features: FloatArray,
        directions: FloatArray,
        basis: LinkBasis | None = None,
    ) -> Self:
        directions = orthonormalize(directions)
        smoother = Smoother(directions.T @ data.z, data.weights, data.strata, basis)
        coefficients = smoother.fit_coefficients(features)
        explained = coefficients @ (smoother.design @ (features * data.proportions).T)
        # The perturbation breaks ties, as at dimension 0, that rounding would otherwise decide.
        shares, axes = decompose_symmetric(explained - 1e-9 * np.diag(np.arange(len(explained))))
        floor = config.MIN_FEATURE_VARIANCE
        unexplained = (np.clip(1 - shares, 0, 1) + floor) / (1 + floor)
        return cls(data, features, directions, smoother, axes.T @ coefficients, unexplained, axes)

    @property
    def dimension(self) -> int:
        return int(self.directions.shape[1])

    @cached_property
    def residuals(self) -> FloatArray:
        """The residuals of the variates, with unit variance."""
        raw = self.axes.T @ self.features - self.coefficients @ self.smoother.design
        return np.asarray(raw / np.sqrt(self.unexplained)[:, None])

    @cached_property
    def _null_gain(self) -> float:
        return (self.smoother.degrees_of_freedom + self.directions.size) / self.data.size

    @cached_property
    def reliability(self) -> FloatArray:
        """How far each variate is explained beyond chance, from 0 to 1; chance gives about 0.5."""
        gains = -np.log(self.unexplained)
        return np.asarray(gains / (gains + self._null_gain))

    @cached_property
    def gain(self) -> float:
        """The normal log-likelihood ratio of the features, discounted for chance."""
        gains = -np.log(self.unexplained)
        discounted = gains - self._null_gain * np.log1p(gains / self._null_gain)
        return float(self.data.size / 2 * discounted.sum())

    @cached_property
    def leave_one_out_gain(self) -> float:
        """The log-likelihood ratio when each row is left out of the smoother."""
        leverage = np.minimum(self.smoother.leverage * self.data.unit_weights, 0.5)
        variances = np.square(self.residuals / (1 - leverage)) @ self.data.proportions
        floor = config.MIN_FEATURE_VARIANCE
        gains = -np.log((variances * self.unexplained + floor) / (1 + floor))
        return float(self.data.size / 2 * np.maximum(gains, 0).sum())

    @cached_property
    def slopes(self) -> FloatArray:
        """The (k, d, n) gradients of the leading variates, weighted by their reliability."""
        scales = np.sqrt(self.reliability / self.unexplained)[: config.MAX_VARIATES, None]
        return self.smoother.compute_slopes(self.coefficients[: config.MAX_VARIATES] * scales)

    def rotate_directions(self, is_additive: bool = False) -> FloatArray:
        """Return the basis whose gradients are orthogonal, steepest first.

        With `is_additive` the gradients are uncorrelated instead, as they are in an additive model.
        """
        weights = self.data.weights
        slopes = center(self.slopes, weights) if is_additive else self.slopes
        moment = sum(compute_second_moment(slope, weights) for slope in slopes)
        return np.asarray(self.directions @ decompose_symmetric(np.asarray(moment))[1])

    def refine(self, max_steps: int, n_fixed: int = 0) -> Self:
        """Take Gauss-Newton steps while the gain rises. The first `n_fixed` directions stay."""
        fit, length = self, 1.5
        for _ in range(max_steps if 0 < self.dimension < len(self.directions) else 0):
            step = fit._compute_step(n_fixed)
            for trial_length in (length, length / 3):
                moved = fit.directions + trial_length * step
                trial = self.from_directions(self.data, self.features, moved, self.smoother.basis)
                if trial.gain > fit.gain:
                    break
            else:
                break
            fit, progress, length = trial, trial.gain - fit.gain, min(1.4 * trial_length, 3.0)
            if progress < config.EVIDENCE_TOLERANCE * self.data.size / config.REFERENCE_SIZE:
                break
        return fit

    def _compute_step(self, n_fixed: int) -> FloatArray:
        slopes, weights = self.slopes[:, n_fixed:], self.data.weights
        others = compute_complement(self.directions)
        (p, q), d = others.shape, self.dimension - n_fixed
        w = others.T @ self.data.z
        scores = (self.residuals * np.sqrt(self.reliability)[:, None])[: config.MAX_VARIATES]
        gradient = (np.einsum("kn,kdn->dn", scores, slopes) * weights) @ w.T
        w = self.smoother.compute_residuals(w)
        products = np.einsum("kan,kbn->abn", slopes, slopes) * weights
        information = np.empty((d, q, d, q))
        for a, b in zip(*np.triu_indices(d), strict=True):
            information[a, :, b] = information[b, :, a] = (w * products[a, b]) @ w.T
        precision = information.reshape(d * q, d * q) + p * np.eye(d * q)
        step = np.linalg.solve(precision, gradient.ravel()).reshape(d, q).T
        return np.hstack([np.zeros((p, n_fixed)), others @ step])

    @cached_property
    def complement(self) -> tuple[FloatArray, FloatArray]:
        """The (r, r - d) directions of w, and its nearly white residuals given u."""
        others = compute_complement(self.directions)
        w = self.smoother.compute_residuals(others.T @ self.data.z)
        variances, axes = decompose_symmetric(compute_second_moment(w, self.data.weights))
        whitening = axes / np.sqrt(np.maximum(variances, 0) + 0.02)
        w = whitening.T @ w
        # Shrinking distant rows stabilizes the moments of heavy-tailed predictors.
        w /= np.sqrt(0.5 + 0.5 * np.square(w).sum(axis=0) / max(len(w), 1))
        return others @ whitening, self.smoother.compute_residuals(w)


def compute_modifiers(smoother: Smoother) -> FloatArray:
    """Return a few functions of u and the strata, with which the effect of w may vary."""
    bounded = np.tanh(smoother.u / 2)
    indicators = (
        smoother.strata == np.arange(min(smoother.strata.max(), config.MAX_DIMENSION))[:, None]
    )
    return whiten_variables(np.concatenate([bounded, bounded**2, indicators]), smoother.weights)


def propose_directions(fit: LeastSquaresFit, residuals: FloatArray) -> FloatArray:
    """Return a stack of (r, r - d) unit directions outside the fit's, the most promising first.

    The first matrix ranks them by all moments together; the others by the linear, the quadratic
    and the interaction moments alone.
    """
    weights, (others, w) = fit.data.weights, fit.complement
    residuals = fit.smoother.compute_residuals(np.clip(residuals[: config.MAX_VARIATES], -4, 4))
    residuals = whiten_variables(residuals, weights) * weights / np.sqrt(weights.sum())
    linear = residuals @ w.T
    crossed = multiply_rows(residuals, compute_modifiers(fit.smoother)) @ w.T
    squares = np.array([(w * residual) @ w.T for residual in residuals]).reshape(-1, len(w), len(w))
    squares /= np.sqrt(compute_mean(np.square(w).mean(axis=0) ** 2, weights)) + 1e-12
    kernels = np.array(
        [linear.T @ linear, (squares @ squares).sum(axis=0) / 2, crossed.T @ crossed]
    )
    counts = np.array([len(linear), len(linear) * (len(w) + 1) / 2, len(crossed)])
    stack = np.array([pool_kernels(kernels, counts), *kernels[: 3 if len(crossed) else 2]])
    directions = others @ np.linalg.eigh(stack)[1][..., ::-1]
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def pool_kernels(kernels: FloatArray, counts: FloatArray) -> FloatArray:
    """Add sums of `counts` outer products, each over the spread that noise gives its spectrum."""
    return np.tensordot(1 / np.sqrt(counts + kernels.shape[1]), kernels, 1)


def find_fourier_direction(fit: LeastSquaresFit, residuals: FloatArray) -> tuple[FloatArray, float]:
    """Return the direction along which the residuals oscillate most, and a p-value for it.

    Low moments miss a link such as sin(3u). This ascends the Fourier transform of the residuals
    from many frequencies at once, each of which points at one row. The p-value comes from the rows
    that were not searched.
    """
    (others, w), weighted = fit.complement, np.clip(residuals, -3, 3) * fit.data.weights
    (w, held_out_w), (weighted, held_out) = (
        np.hsplit(values.astype(np.float32), [config.PILOT_ROWS]) for values in (w, weighted)
    )
    frequencies = w[:, :FOURIER_STARTS].T
    frequencies = 2.5 * frequencies / (np.linalg.norm(frequencies, axis=1, keepdims=True) + 1e-6)
    for _ in range(FOURIER_STEPS):
        phases = frequencies @ w
        cosines, sines = np.cos(phases), np.sin(phases)
        even, odd = cosines @ weighted.T, sines @ weighted.T
        power = np.square(even).sum(axis=1) + np.square(odd).sum(axis=1) + 1e-6
        step = (odd @ weighted * cosines - even @ weighted * sines) @ w.T / power[:, None]
        frequencies = frequencies + step / np.sqrt(1 + np.square(step).sum(axis=1, keepdims=True))
        frequencies = frequencies[np.argsort(-power)[: max(len(power) * 2 // 3, 1)]]
    direction = others @ frequencies[0]
    length = np.linalg.norm(direction)
    sums = held_out @ np.exp(1j * frequencies[0] @ held_out_w)
    statistic = 2 * np.square(np.abs(sums)) @ (1 / (np.square(held_out).sum(axis=1) + 1e-30))
    p_value = float(chdtrc(2 * len(sums), statistic))
    return np.asarray(direction / length if length else others[:, 0]), p_value


def compute_distance(a: FloatArray, b: FloatArray) -> float:
    """Return the root sum of squared sines between the spans of two whitened bases."""
    overlap = np.square(orthonormalize(a).T @ orthonormalize(b)).sum()
    return float(np.sqrt(max(a.shape[1] - overlap, 0)))


def select_best_start(
    fit: LeastSquaresFit, starts: list[FloatArray], min_gain: float = -np.inf
) -> LeastSquaresFit:
    """Refine ever fewer of the starts by ever more steps, stopping early below `min_gain`."""
    distinct: list[FloatArray] = []
    for start in starts:
        if all(compute_distance(start, other) > config.MIN_START_DISTANCE for other in distinct):
            distinct.append(start)
    trials = [fit.from_directions(fit.data, fit.features, start).refine(1) for start in distinct]
    trials.sort(key=lambda trial: -trial.gain)
    best = max((trial.refine(2) for trial in trials[:3]), key=lambda trial: trial.gain)
    if best.gain < min_gain:
        return best
    return fit.from_directions(fit.data, fit.features, best.refine(6).directions)

"""Working models: distributions of the response with a few parameters `eta` that vary with u."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from sufdim.central import config
from sufdim.central.data import TrainingData
from sufdim.central.features import ResponseFeatures
from sufdim.central.linalg import (
    center,
    compute_mean,
    compute_variable_whitening,
    invert_symmetric,
    split_rows,
)
from sufdim.central.noise import NORMAL_INTERDECILE_RANGE, StudentTMixture
from sufdim.utils.linalg import compute_complement
from sufdim.utils.stats import compute_quantiles
from sufdim.utils.types import FloatArray, IntArray

# Keeps exp(log scale) far from overflow, and above the resolution of any fit.
MAX_LOG_SCALE = 7.0


class Family(ABC):
    """A distribution of the response given the (k, n) parameters `eta`.

    `variance` is the posterior variance of the location parameter at each row. Counting it as
    noise keeps the scale from shrinking where the location is overfitted, as REML does.
    """

    @property
    @abstractmethod
    def is_flexible(self) -> tuple[bool, ...]:
        """For each parameter, whether it uses all basis terms or only the coarse ones."""

    @property
    def location_index(self) -> int | None:
        """The parameter whose `variance` the family uses."""
        return None

    @property
    def is_transformed(self) -> bool:
        """Whether the family models a nonlinear transform of the response."""
        return False

    def compute_penalty(self, sample_size: float) -> float:
        """Return the log evidence to deduct for parameters that do not vary with u."""
        return 0.0

    @abstractmethod
    def encode(self, data: TrainingData) -> FloatArray:
        """Return the response in the form that the other methods take as `y`."""

    @abstractmethod
    def initialize_eta(self, y: FloatArray) -> FloatArray:
        """Return (k, n) values whose regression on u is a starting point for `eta`."""

    @abstractmethod
    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        """Return the log-likelihood of each row."""

    @abstractmethod
    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (k, n) scores and the (k, k, n) information about `eta`."""

    def update_nuisance(
        self,
        y: FloatArray,
        eta: FloatArray,
        variance: FloatArray,
        weights: FloatArray,
        select_form: bool,
    ) -> Self:
        """Improve the parameters that do not vary with u."""
        return self


@dataclass(frozen=True, eq=False)
class AsinhTransform:
    """The standardized map asinh((y - origin) / width): linear within `width`, then logarithmic."""

    origin: float
    width: float
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_quantiles(cls, quantiles: FloatArray, origin: float, width: float) -> Self:
        """Standardize by the quantiles of y at 10, 50 and 90%."""
        low, median, high = cls(origin, width).apply(quantiles).tolist()
        # With an origin beyond a huge outlier, the quantiles round to one value.
        return cls(origin, width, median, (high - low) / NORMAL_INTERDECILE_RANGE or 1.0)

    def apply(self, y: FloatArray) -> FloatArray:
        return np.asarray((np.arcsinh((y - self.origin) / self.width) - self.center) / self.scale)

    def invert(self, values: FloatArray) -> FloatArray:
        argument = np.clip(values * self.scale + self.center, -300, 300)
        return np.asarray(self.origin + self.width * np.sinh(argument))

    def compute_log_jacobian(self, y: FloatArray) -> FloatArray:
        return np.asarray(-np.log(np.hypot(y - self.origin, self.width) * self.scale))


@dataclass(frozen=True, eq=False)
class LocationScale(Family):
    """transform(y) = location(u) + scale(u) * noise. `eta` is the location and the log scale.

    y is rounded to multiples of `spacing`. Counting that error as noise keeps the density from
    collapsing on tied values.
    """

    transform: AsinhTransform
    spacing: float = 0.0
    is_nonlinear: bool = False
    fitted_noise: StudentTMixture | None = None

    @property
    def noise(self) -> StudentTMixture:
        assert self.fitted_noise is not None
        return self.fitted_noise

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True, False)

    @property
    def location_index(self) -> int:
        return 0

    @property
    def is_transformed(self) -> bool:
        return self.is_nonlinear

    def compute_penalty(self, sample_size: float) -> float:
        return self.noise.compute_penalty(sample_size)

    def encode(self, data: TrainingData) -> FloatArray:
        """Return the transformed response, its log Jacobian and the variance of its rounding."""
        log_jacobian = self.transform.compute_log_jacobian(data.y[0])
        rounding = np.square(self.spacing * np.exp(log_jacobian)) / 12 + config.RESOLUTION**2
        return np.array([self.transform.apply(data.y[0]), log_jacobian, rounding])

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        return np.array([3 * np.arcsinh(y[0] / 3), np.zeros(y.shape[1])])

    def standardize(self, y: FloatArray, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the standardized residuals and the reciprocal of the scale."""
        precision = np.exp(-np.clip(eta[1], -MAX_LOG_SCALE, MAX_LOG_SCALE))
        return (y[0] - eta[0]) * precision, precision

    def is_noise_free(self, eta: FloatArray) -> bool:
        """Tell whether nearly all residuals are near the resolution of the fit."""
        return bool(np.exp(np.quantile(eta[1], 0.9)) * self.noise.width < 3 * config.RESOLUTION)

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        residuals, precision = self.standardize(y, eta)
        excess = self.noise.information[0, 0] * (variance + y[2]) * precision**2
        density = self.noise.compute_log_density(residuals)
        return np.asarray(density + np.log(precision / (1 + excess / 2)) + y[1])

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        residuals, precision = self.standardize(y, eta)
        score, em_weights = self.noise.compute_score(residuals)
        excess = self.noise.information[0, 0] * (variance + y[2]) * precision**2
        scores = np.array([score * precision, score * residuals - 1 + excess / (1 + excess / 2)])
        units = np.array([precision * np.sqrt(em_weights), np.ones_like(precision)])
        return scores, self.noise.information[..., None] * units * units[:, None]

    def update_nuisance(
        self,
        y: FloatArray,
        eta: FloatArray,
        variance: FloatArray,
        weights: FloatArray,
        select_form: bool,
    ) -> Self:
        residuals, precision = self.standardize(y, eta)
        noise = self.fitted_noise or StudentTMixture.from_residuals(residuals, weights)
        added = (variance + y[2]) * precision**2
        added /= 1 + noise.information[0, 0] * added / 2
        groups = noise.group_residuals(residuals, added, weights)
        fitted = noise.select_form(*groups) if select_form else noise.run_em(*groups, 2)
        return replace(self, fitted_noise=fitted)


@dataclass(frozen=True, eq=False)
class ExponentialTilt(Family):
    """The noise density of `base` times exp(a(u) g(noise) + b(u) h(noise)).

    The bounded functions g and h are uncorrelated with the scores of location and scale, so a and
    b move only the shape, as in Neyman's smooth test.
    """

    base: LocationScale

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True, False, False, False)

    @property
    def location_index(self) -> int:
        return 0

    def compute_penalty(self, sample_size: float) -> float:
        return self.base.compute_penalty(sample_size)

    def _compute_powers(self, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return powers 1 to 4 of the residuals mapped into (-1, 1), and their derivatives."""
        width = 1.5 * self.base.noise.width
        offsets = (residuals - self.base.noise.center) / width
        root = np.hypot(offsets, 1)
        powers = np.vander(offsets / root, 5, increasing=True).T
        return powers[1:], np.arange(1, 5)[:, None] * powers[:-1] / (width * root**3)

    @cached_property
    def _quadrature(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The coefficients and means of g and h, their values at nodes, and the node masses."""
        nodes, mass = self.base.noise.make_quadrature(40)
        powers, score = self._compute_powers(nodes)[0], self.base.noise.compute_score(nodes)[0]
        whitening = compute_variable_whitening(powers, mass, 1e-12)
        covariances = (whitening @ powers * mass) @ np.array([score, score * nodes - 1]).T
        mixing = compute_complement(covariances).T @ whitening
        means = compute_mean(mixing @ powers, mass)[:, None]
        return mixing, means, mixing @ powers - means, mass

    def compute_shape_features(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        """Return g and h at each row."""
        mixing, means, _, _ = self._quadrature
        return np.asarray(
            mixing @ self._compute_powers(self.base.standardize(y, eta)[0])[0] - means
        )

    def _compute_tilted_mass(self, eta: FloatArray) -> FloatArray:
        _, _, values, mass = self._quadrature
        return np.asarray(mass[:, None] * np.exp(np.clip(values.T @ eta[2:], -60, 60)))

    def encode(self, data: TrainingData) -> FloatArray:
        return self.base.encode(data)

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        return np.concatenate([self.base.initialize_eta(y), np.zeros((2, y.shape[1]))])

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        tilt = np.minimum((eta[2:] * self.compute_shape_features(y, eta)).sum(axis=0), 60)
        tilt -= np.log(self._compute_tilted_mass(eta).sum(axis=0))
        return np.asarray(self.base.compute_log_likelihood(y, eta, variance) + tilt)

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        scores, information = np.empty_like(eta), np.zeros((4, *eta.shape))
        scores[:2], information[:2, :2] = self.base.compute_derivatives(y, eta, variance)
        mixing, means, values, _ = self._quadrature
        residuals, precision = self.base.standardize(y, eta)
        powers, slopes = self._compute_powers(residuals)
        scores[:2] -= (eta[2:] * (mixing @ slopes)).sum(axis=0) * np.array([precision, residuals])
        information[:2, :2] *= 1 + np.square(eta[2:]).sum(axis=0)
        mass = self._compute_tilted_mass(eta)
        scores[2:] = mixing @ powers - means - values @ mass / mass.sum(axis=0)
        information[2, 2] = information[3, 3] = 1.0
        return scores, information


def compute_softmax(eta: FloatArray) -> FloatArray:
    """Return class probabilities. A single row holds the log-odds of the first of two classes."""
    eta = np.concatenate([eta, np.zeros_like(eta)]) if len(eta) == 1 else eta
    odds = np.exp(np.maximum(eta - eta.max(axis=0), -40))
    return np.asarray(odds / odds.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Multinomial(Family):
    """One log-odds for each of the sorted `values`, or a single one for two values."""

    values: FloatArray

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True,) * (1 if len(self.values) == 2 else len(self.values))

    def encode(self, data: TrainingData) -> FloatArray:
        return np.asarray(data.y[0] == self.values[:, None], dtype=float)

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        y = y[: len(self.is_flexible)]
        proportions = y.mean(axis=1, keepdims=True).clip(1e-6, 1 - 1e-6)
        return np.asarray(np.log(proportions / (1 - proportions)) + 4 * (y - proportions))

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        return np.asarray(np.log((y * compute_softmax(eta)).sum(axis=0) + self._get_floor(y)))

    def _get_floor(self, y: FloatArray) -> FloatArray:
        """Return the probability of each row's label as noise, which bounds its influence."""
        return np.asarray(config.LABEL_NOISE_PROBABILITY * y.mean(axis=1) @ y + 1e-12)

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        probabilities, k = compute_softmax(eta), len(eta)
        observed = (y * probabilities).sum(axis=0)
        scores = (y - probabilities)[:k] * (observed / (observed + self._get_floor(y)))
        return scores, probabilities[:k] * (np.eye(k)[..., None] - probabilities[:k, None])


@dataclass(frozen=True, eq=False)
class Ordinal(Family):
    """A latent variable with a location and a log scale, observed between `thresholds`.

    It serves counts, ratings and censored times, since it uses only the order of the values.
    `edges` separate the grades on the scale of y. The latent variable is normal, or has the
    extreme value distribution, under which a constant scale means proportional hazards.
    """

    edges: FloatArray
    thresholds: FloatArray
    is_censored: bool = False
    is_extreme_value: bool = False

    @classmethod
    def from_data(cls, data: TrainingData, is_extreme_value: bool = False) -> Self:
        """Start from the thresholds of the marginal distribution."""
        values, cdf = estimate_marginal_cdf(data)
        edges = _choose_edges(values, cdf, data.event is not None)
        family = cls(edges, edges, data.event is not None, is_extreme_value)
        levels = cdf[np.searchsorted(values, edges) - 1]
        return replace(family, thresholds=family.compute_latent_quantiles(levels))

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True, False)

    def compute_latent_quantiles(self, levels: FloatArray) -> FloatArray:
        levels = np.clip(levels, 1e-12, 1 - 1e-12)
        return np.asarray(np.log(-np.log1p(-levels)) if self.is_extreme_value else ndtri(levels))

    def encode(self, data: TrainingData) -> FloatArray:
        """Return the positions in `_bounds` of the two ends of each row's interval."""
        lower = np.searchsorted(self.edges, data.y[0])
        if data.event is None:
            return np.array([lower, lower + 1], dtype=float)
        # A censoring time is rounded to the nearest edge, as in an actuarial life table.
        ends = np.r_[min(data.y.min(), self.edges[0]), self.edges]
        nearest = np.searchsorted((ends[1:] + ends[:-1]) / 2, data.y[0])
        upper = np.where(data.event, lower + 1, len(self.edges) + 1)
        return np.array([np.where(data.event, lower, nearest), upper], dtype=float)

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        if self.is_censored:
            scores, information = self.compute_derivatives(y, 0 * y, y[0])
            return np.array([scores[0] / (information[0, 0].mean() + 1e-9), 0 * y[0]])
        bounds = np.r_[self.thresholds[0] - 1.5, self.thresholds, self.thresholds[-1] + 1.5]
        return np.array([bounds[y.astype(np.intp)].mean(axis=0), np.full(y.shape[1], -0.3)])

    @cached_property
    def _bounds(self) -> FloatArray:
        return np.concatenate([[-np.inf], self.thresholds, [np.inf]])

    def _compute_cdf(
        self, bounds: FloatArray, eta: FloatArray, is_exact: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Return the distribution function at the bounds, and minus its gradient in `eta`."""
        precision = np.exp(-eta[1].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
        t = (bounds - eta[0]) * precision
        if self.is_extreme_value:
            hazard = np.exp(t := t.clip(-30, 3.5))
            cdf, density = -np.expm1(-hazard), hazard * np.exp(-hazard)
        else:
            t = t.clip(-8, 8)
            squares = np.square(t)
            # Page's approximation is within 0.0002 of the normal distribution function.
            cdf = ndtr(t) if is_exact else 0.5 + 0.5 * np.tanh(t * (0.79788 + 0.03568 * squares))
            density = np.exp(-0.5 * squares - np.log(2 * np.pi) / 2)
        gradient = np.empty((2, *t.shape))
        np.multiply(density, precision, out=gradient[0])
        np.multiply(density, t, out=gradient[1])
        return cdf, gradient

    def _compute_probabilities(
        self, y: FloatArray, eta: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        cdf, gradient = self._compute_cdf(self._bounds[y.astype(np.intp)], eta)
        return cdf[1] - cdf[0] + self._floor, gradient

    @property
    def _floor(self) -> float:
        return config.LABEL_NOISE_PROBABILITY / (len(self.thresholds) + 1)

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        return np.asarray(np.log(self._compute_probabilities(y, eta)[0]))

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        probabilities, gradient = self._compute_probabilities(y, eta)
        blocks = split_rows(y.shape[1], config.MAX_CACHE_BLOCK_VALUES // len(self._bounds) // 2)
        information = [self._compute_information(y[:, rows], eta[:, rows]) for rows in blocks]
        return (gradient[:, 0] - gradient[:, 1]) / probabilities, np.concatenate(information, 2)

    def _compute_information(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        (lower, upper), (cdf, gradient) = y, self._compute_cdf(self._bounds[:, None], eta, False)
        changes, masses = gradient[:, :-1] - gradient[:, 1:], np.diff(cdf, axis=0) + self._floor
        if self.is_censored:
            # Sum the information of a binary outcome over the grades in which the row is at risk.
            survival = 1 - cdf + self._floor
            changes -= masses * gradient[:, :-1] / survival[:-1]
            is_at_risk = np.arange(len(masses))[:, None] < lower + (upper == lower + 1)
            changes *= is_at_risk
            changes[:, -1] = 0
            masses = masses * survival[1:]
        return np.asarray(np.einsum("agn,bgn->abn", changes / masses, changes))

    def update_nuisance(
        self,
        y: FloatArray,
        eta: FloatArray,
        variance: FloatArray,
        weights: FloatArray,
        select_form: bool,
    ) -> Self:
        probabilities, gradient = self._compute_probabilities(y, eta)
        (below, above), (lower, upper) = gradient[0] / probabilities, y.astype(np.intp)

        def accumulate(bounds: IntArray, values: FloatArray) -> FloatArray:
            return np.bincount(bounds, weights * values, len(self._bounds))[1:-1]

        diagonal = accumulate(lower, below * below) + accumulate(upper, above * above) + 1
        crossed = np.diag(accumulate(lower, below * above)[:-1], 1)
        slope = accumulate(upper, above) - accumulate(lower, below)
        step = invert_symmetric(np.diag(diagonal) - crossed - crossed.T) @ slope
        # Moving less than half of each gap keeps the thresholds in order.
        gaps = 0.4 * np.r_[1, np.diff(self.thresholds), 1]
        return replace(self, thresholds=self.thresholds + np.clip(step, -gaps[:-1], gaps[1:]))


@dataclass(frozen=True, eq=False)
class Hurdle(Family):
    """A logit for one value, such as zero, and the family `base` for all other values.

    `placeholder` is one of those others, and replaces the atom in the input of `base`.
    """

    atom: float
    placeholder: float
    base: LocationScale | Ordinal

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True, *self.base.is_flexible)

    @property
    def location_index(self) -> int | None:
        return None if self.base.location_index is None else 1

    @property
    def is_transformed(self) -> bool:
        return self.base.is_transformed

    def compute_penalty(self, sample_size: float) -> float:
        return self.base.compute_penalty(sample_size)

    def encode(self, data: TrainingData) -> FloatArray:
        is_atom = data.y == self.atom
        others = self.base.encode(replace(data, y=np.where(is_atom, self.placeholder, data.y)))
        return np.concatenate([is_atom, ~is_atom, others])

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        return np.concatenate([_BINARY.initialize_eta(y[:2]), self.base.initialize_eta(y[2:])])

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        others = self.base.compute_log_likelihood(y[2:], eta[1:], variance)
        return np.asarray(_BINARY.compute_log_likelihood(y[:2], eta[:1], variance) + y[1] * others)

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        scores, information = np.empty_like(eta), np.zeros((len(eta), *eta.shape))
        scores[:1], information[:1, :1] = _BINARY.compute_derivatives(y[:2], eta[:1], variance)
        others = self.base.compute_derivatives(y[2:], eta[1:], variance)
        scores[1:], information[1:, 1:] = others[0] * y[1], others[1] * y[1]
        return scores, information

    def update_nuisance(
        self,
        y: FloatArray,
        eta: FloatArray,
        variance: FloatArray,
        weights: FloatArray,
        select_form: bool,
    ) -> Self:
        mask = y[1] > 0
        base = self.base.update_nuisance(
            y[2:, mask], eta[1:, mask], variance[mask], weights[mask], select_form
        )
        return replace(self, base=base)


_BINARY = Multinomial(np.arange(2.0))


@dataclass(frozen=True, eq=False)
class GaussianFeatures(Family):
    """Least squares on a few combinations of `n_candidates` features of the response.

    It serves several responses, many classes, and effects that the other families miss. The
    log-likelihood is relative to standard normal features, so that feature sets can be compared.
    """

    features: ResponseFeatures
    variances: FloatArray
    n_candidates: int

    @property
    def is_flexible(self) -> tuple[bool, ...]:
        return (True,) * len(self.variances)

    def compute_penalty(self, sample_size: float) -> float:
        return len(self.variances) * (self.n_candidates - len(self.variances)) / 2

    def encode(self, data: TrainingData) -> FloatArray:
        return self.features.evaluate(data.y)

    def initialize_eta(self, y: FloatArray) -> FloatArray:
        return y

    def compute_log_likelihood(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> FloatArray:
        squares = (1 / self.variances) @ (np.square(y - eta) + config.MIN_FEATURE_VARIANCE)
        return np.asarray((np.square(y).sum(axis=0) - squares - np.log(self.variances).sum()) / 2)

    def compute_derivatives(
        self, y: FloatArray, eta: FloatArray, variance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        information = np.diag(1 / self.variances)[..., None]
        shape = (len(eta), *eta.shape)
        return (y - eta) / self.variances[:, None], np.broadcast_to(information, shape)

    def update_nuisance(
        self,
        y: FloatArray,
        eta: FloatArray,
        variance: FloatArray,
        weights: FloatArray,
        select_form: bool,
    ) -> Self:
        variances = compute_mean(np.square(y - eta), weights) + config.MIN_FEATURE_VARIANCE
        return replace(self, variances=variances)


def list_families(data: TrainingData, is_for_prediction: bool = False) -> list[Family]:
    """Return families with comparable likelihoods, or none if only features suit the response."""
    if len(data.y) > 1:
        return []
    if data.event is not None:
        return [Ordinal.from_data(data, is_extreme_value) for is_extreme_value in (True, False)]
    values, cdf = estimate_marginal_cdf(data)
    if len(values) <= 2 or data.is_categorical:
        is_feasible = is_for_prediction or len(values) <= config.MAX_MULTINOMIAL_CLASSES
        return [Multinomial(values)] if is_feasible else []
    if len(values) <= config.MAX_MULTINOMIAL_CLASSES:
        return [Ordinal.from_data(data), Multinomial(values)]
    proportions = np.diff(cdf, prepend=0)
    atom = float(values[proportions.argmax()])
    others = replace(data, z=data.z[:0]).take(np.flatnonzero(data.y[0] != atom))
    placeholder = float(np.sort(others.y[0])[len(others) // 2])
    # With both a floor and a ceiling, a density would collapse on the one that has no logit.
    end_counts = (values[[0, -1], None] == data.y).sum(axis=1)
    has_two_limits = (
        proportions[[0, -1]].min() >= config.MIN_ATOM_PROPORTION
        and end_counts.min() >= config.MIN_ATOM_ROWS
    )
    if not (has_two_limits or _is_discrete(others)):
        # Rounding produces common values too, but not at an end of the range.
        limit = config.MIN_ATOM_PROPORTION * (1 if atom in values[[0, -1]] else 3)
        if proportions.max() < limit or len(data) - len(others) < config.MIN_ATOM_ROWS:
            return list(_list_location_scale(data))
        return [Hurdle(atom, placeholder, base) for base in _list_location_scale(others)]
    ordinal = Ordinal.from_data(data)
    if atom != values[0] or len(ordinal.edges) < 3:
        return [ordinal]
    levels = (cdf[np.searchsorted(values, ordinal.edges[1:]) - 1] - cdf[0]) / (1 - cdf[0])
    base = Ordinal(ordinal.edges[1:], ordinal.compute_latent_quantiles(levels))
    return [ordinal, Hurdle(atom, float(values[1]), base)]


def estimate_marginal_cdf(data: TrainingData) -> tuple[FloatArray, FloatArray]:
    """Return the distinct uncensored values and the Kaplan-Meier distribution function at each."""
    values, codes = np.unique(data.y[0], return_inverse=True)
    totals = np.bincount(codes, data.weights)
    if data.event is None:
        return values, totals.cumsum() / totals.sum()
    events = np.bincount(codes, data.weights * data.event)
    survival = np.cumprod(1 - np.minimum(events / totals[::-1].cumsum()[::-1], 1))
    return values[events > 0], 1 - survival[events > 0]


def _is_discrete(data: TrainingData) -> bool:
    proportions, weights = np.diff(estimate_marginal_cdf(data)[1], prepend=0), data.weights
    tie_probability = proportions @ proportions - weights @ weights / weights.sum() ** 2
    is_tied = tie_probability > config.MAX_TIE_PROBABILITY
    return bool(is_tied or len(proportions) < config.MIN_CONTINUOUS_VALUES)


def _choose_edges(values: FloatArray, cdf: FloatArray, is_censored: bool) -> FloatArray:
    """Give each value a grade, merging neighbors if there are many."""
    edges, count = (values[1:] + values[:-1]) / 2, config.MAX_GRADES
    midranks = (cdf - np.diff(cdf, prepend=0) / 2) / cdf[-1]
    if is_censored:
        # The last edge separates the last event from the rows that outlive it.
        last = [np.nextafter(values[-1], np.inf)] if cdf[-1] < 1 or len(values) == 1 else []
        return np.r_[edges[np.diff(np.floor(midranks * count)) > 0], last]
    if len(values) <= count:
        return edges
    starts_grade = np.diff(np.floor(np.clip(ndtri(midranks), -2.49, 2.49) * count / 5)) > 0
    starts_grade[0] = True  # the smallest value may be an atom
    return np.asarray(edges[starts_grade])


def _list_location_scale(data: TrainingData) -> list[LocationScale]:
    """Return the family of y itself and, if one makes y much more normal, that of a transform."""
    least, most, stride = data.y.min(), data.y.max(), 1 + len(data) // (2 * config.BLOCK_ROWS)
    y, weights = data.y[0, ::stride], data.weights[::stride]
    low, median, high = quantiles = compute_quantiles(y, [0.1, 0.5, 0.9], weights)
    spread = high - low
    shapes = [(median, 1e4 * spread), (median, spread / 3), (median, spread / 20)]
    for offset in (1.0, 0.2, 0.02):
        shapes.append((least - offset * (low - least + 1e-6 * spread), 1e-6 * spread))
        shapes.append((most + offset * (most - high + 1e-6 * spread), 1e-6 * spread))
    shapes += [(low, spread / 10), (high, spread / 10)]
    linear, *nonlinear = (AsinhTransform.from_quantiles(quantiles, *shape) for shape in shapes)

    def compute_normal_likelihood(transform: AsinhTransform) -> float:
        variance = compute_mean(np.square(center(transform.apply(y), weights)), weights)
        return float(
            compute_mean(transform.compute_log_jacobian(y), weights) - np.log(variance) / 2
        )

    best = max(nonlinear, key=compute_normal_likelihood)
    gain = compute_normal_likelihood(best) - compute_normal_likelihood(linear)
    spacing = _estimate_spacing(y)
    transformed = [LocationScale(best, spacing, True)] if gain > config.MIN_TRANSFORM_GAIN else []
    return [LocationScale(linear, spacing), *transformed]


def _estimate_spacing(y: FloatArray) -> float:
    """Return the median distance of a row to the nearest other value, or 0 if most are not tied."""
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return float(np.median(np.where(counts > 1, np.minimum(gaps[1:], gaps[:-1]), 0)[codes]))

"""Univariate distributions in standard form: their moments, densities and quantiles."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from scipy import special
lazy from scipy.interpolate import CubicSpline

from sufdim.population.algebra import Expr, NoClosedFormError, evaluate_precisely
from sufdim.utils.types import FloatArray

# Calibrated by tests/population: splines with this knot spacing have a relative error below 1e-8.
SPLINE_STEP = 1 / 64
QUANTILE_ERROR = 1e-8
# Larger than any array of the quadrature at its start, and smaller than a Sobol replicate.
MIN_INTERPOLATED_SIZE = 12_000
# Derived: the tail probability of a larger normal score underflows.
MAX_SCORE = 37
# Derived: the quantile functions saturate beyond exp(±600), and a larger square overflows.
MAX_LINKED_QUANTILE = 600
MAX_SQUARE = 1e300
# Conventional: keeps the gamma functions in moments and the quantile functions tractable.
SHAPE_RANGE = (0.05, 1000)

_HALF = sympy.S.Half


class Marginal(ABC):
    """The distribution of one latent variable. Equal instances are equal distributions."""

    @property
    @abstractmethod
    def support(self) -> tuple[Expr, Expr]: ...

    @property
    def is_symmetric(self) -> bool:
        """Whether the variable has the same distribution as its negative."""
        return bool(self.support[0] == -self.support[1])

    def compute_absolute_moment(self, order: Expr) -> Expr:
        """Return E|W|^order, which may be infinite."""
        raise NoClosedFormError

    def build_density(self, symbol: Expr) -> Expr:
        """Return the density at `symbol`, up to a constant factor."""
        raise NoClosedFormError

    @abstractmethod
    def transform(self, scores: FloatArray) -> FloatArray:
        """Map standard normal `scores` to the quantiles with the same probabilities."""


@dataclass(frozen=True)
class Elliptical(Marginal):
    """A coordinate of a centred elliptical vector with uncorrelated coordinates.

    `shape` is None for a normal vector, df - 2 for a multivariate t, and -m for the uniform
    distribution on a sphere in m dimensions. Variables with the same `shape` belong to one vector.
    Given d of them, standardized and of squared length r², the variance of another is multiplied
    by (shape + r²)/(shape + d).
    """

    variance: Expr = sympy.S.One
    shape: Expr = None

    @property
    def support(self) -> tuple[Expr, Expr]:
        is_bounded = self.shape is not None and self.shape < 0
        radius = sympy.sqrt(-self.shape * self.variance) if is_bounded else sympy.oo
        return -radius, radius

    def compute_absolute_moment(self, order: Expr) -> Expr:
        if self.shape is not None:
            scale = sympy.sqrt(abs(self.shape) * self.variance)
            return scale**order * self.get_conditional_marginal(0).compute_absolute_moment(order)
        return (2 * self.variance) ** (order / 2) * _divide_gammas([(order + 1) / 2], [_HALF])

    def build_density(self, symbol: Expr) -> Expr:
        return sympy.exp(-(symbol**2) / (2 * self.variance))

    def transform(self, scores: FloatArray) -> FloatArray:
        return math.sqrt(evaluate_precisely(self.variance)) * scores

    def get_conditional_marginal(self, count: int) -> Marginal:
        """Return the distribution of a coordinate over √|shape + r²|, given `count` others."""
        if self.shape > 0:
            return ScaledT(self.shape + 2 + count)
        if self.shape + count == -1:
            return Discrete((-sympy.S.One, sympy.S.One), (_HALF, _HALF))
        return SymmetricBeta(-(self.shape + count + 1) / 2)


class _Interpolated(Marginal):
    """A distribution whose quantile function is slow, and is interpolated for large arrays."""

    @abstractmethod
    def _compute_linked_quantiles(self, scores: FloatArray) -> FloatArray:
        """Return the quantiles on a scale on which they are smooth and unbounded."""

    @abstractmethod
    def _invert_link(self, values: FloatArray) -> FloatArray: ...

    @cached_property
    def _spline(self) -> CubicSpline:
        scores = np.arange(-MAX_SCORE, MAX_SCORE + SPLINE_STEP, SPLINE_STEP)
        values = self._compute_linked_quantiles(scores)
        is_accurate = np.abs(values) < MAX_LINKED_QUANTILE
        return CubicSpline(scores[is_accurate], values[is_accurate])

    def transform(self, scores: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            if scores.size < MIN_INTERPOLATED_SIZE:
                linked = self._compute_linked_quantiles(scores.clip(-MAX_SCORE, MAX_SCORE))
            else:
                linked = self._spline(scores.clip(self._spline.x[0], self._spline.x[-1]))
            values = self._invert_link(linked)
        low, high = map(float, self.support)
        return np.asarray(values.clip(np.nextafter(low, high), np.nextafter(high, low)))


@dataclass(frozen=True)
class ScaledT(_Interpolated):
    """Student's t divided by √df."""

    df: Expr
    support = (-sympy.oo, sympy.oo)

    def compute_absolute_moment(self, order: Expr) -> Expr:
        return _divide_gammas([(order + 1) / 2, (self.df - order) / 2], [_HALF, self.df / 2])

    def build_density(self, symbol: Expr) -> Expr:
        return (1 + symbol**2) ** (-(self.df + 1) / 2)

    def _compute_linked_quantiles(self, scores: FloatArray) -> FloatArray:
        # The square is B/(1 - B) for a beta variable B, whose inverse is accurate in the far tail.
        tail, half_df = 2 * special.ndtr(-np.abs(scores)), float(self.df) / 2
        square = special.betainccinv(0.5, half_df, tail) / special.betaincinv(half_df, 0.5, tail)
        return np.asarray(
            np.sign(scores) * np.arcsinh(np.sqrt(np.where(square > MAX_SQUARE, np.inf, square)))
        )

    def _invert_link(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.sinh(values))


@dataclass(frozen=True)
class Gamma(_Interpolated):
    """A gamma distribution with scale 1."""

    shape: Expr
    support = (sympy.S.Zero, sympy.oo)

    def compute_absolute_moment(self, order: Expr) -> Expr:
        return _divide_gammas([self.shape + order], [self.shape])

    def build_density(self, symbol: Expr) -> Expr:
        return symbol ** (self.shape - 1) * sympy.exp(-symbol)

    def _compute_linked_quantiles(self, scores: FloatArray) -> FloatArray:
        shape, tail = float(self.shape), special.ndtr(-np.abs(scores))
        lower, upper = special.gammaincinv(shape, tail), special.gammainccinv(shape, tail)
        return np.asarray(np.log(np.where(scores < 0, lower, upper)))

    def _invert_link(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.exp(values))


@dataclass(frozen=True)
class Beta(_Interpolated):
    """A beta distribution on (0, 1)."""

    a: Expr
    b: Expr
    support = (sympy.S.Zero, sympy.S.One)

    def compute_absolute_moment(self, order: Expr) -> Expr:
        total = self.a + self.b
        return _divide_gammas([self.a + order, total], [self.a, total + order])

    def build_density(self, symbol: Expr) -> Expr:
        return symbol ** (self.a - 1) * (1 - symbol) ** (self.b - 1)

    def _compute_linked_quantiles(self, scores: FloatArray) -> FloatArray:
        return _compute_beta_logits(float(self.a), float(self.b), scores)

    def _invert_link(self, values: FloatArray) -> FloatArray:
        return special.expit(values)


@dataclass(frozen=True)
class SymmetricBeta(_Interpolated):
    """A beta(a, a) distribution stretched to (-1, 1). It is uniform for a = 1."""

    a: Expr
    support = (-sympy.S.One, sympy.S.One)

    def compute_absolute_moment(self, order: Expr) -> Expr:
        return Beta(_HALF, self.a).compute_absolute_moment(order / 2)

    def build_density(self, symbol: Expr) -> Expr:
        return (1 - symbol**2) ** (self.a - 1)

    def _compute_linked_quantiles(self, scores: FloatArray) -> FloatArray:
        return _compute_beta_logits(float(self.a), float(self.a), scores)

    def _invert_link(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.tanh(values / 2))


@dataclass(frozen=True)
class Laplace(Marginal):
    """A Laplace distribution with location 0 and scale 1."""

    support = (-sympy.oo, sympy.oo)

    def compute_absolute_moment(self, order: Expr) -> Expr:
        return _divide_gammas([1 + order], [])

    def build_density(self, symbol: Expr) -> Expr:
        return sympy.exp(-abs(symbol))

    def transform(self, scores: FloatArray) -> FloatArray:
        return np.asarray(-np.sign(scores) * (math.log(2) + special.log_ndtr(-np.abs(scores))))


@dataclass(frozen=True)
class Discrete(Marginal):
    """Finitely many `values`, in increasing order and symmetric about zero."""

    values: tuple[Expr, ...]
    probabilities: tuple[Expr, ...]

    @property
    def support(self) -> tuple[Expr, Expr]:
        return self.values[0], self.values[-1]

    @property
    def is_symmetric(self) -> bool:
        return self.probabilities == self.probabilities[::-1]

    def transform(self, scores: FloatArray) -> FloatArray:
        edges = special.ndtri(np.cumsum(np.array(self.probabilities[:-1], dtype=float)))
        return np.asarray(np.array(self.values, dtype=float)[np.searchsorted(edges, scores)])

    def build_indicator(self, symbol: Expr, value: Expr) -> Expr:
        """Return the polynomial in `symbol` that is 1 at `value` and 0 at the other values."""
        others = (other for other in self.values if other != value)
        return sympy.Mul(*((symbol - other) / (value - other) for other in others))


def _divide_gammas(numerators: list[Expr], denominators: list[Expr]) -> Expr:
    """Return a ratio of gamma functions; a numerator at or below zero is a divergent integral."""
    if any(argument <= 0 for argument in numerators):
        return sympy.oo
    ratio, remaining = sympy.S.One, list(denominators)
    for argument in numerators:
        pairs = [other for other in remaining if (argument - other).is_Integer]
        if pairs:
            remaining.remove(other := min(pairs, key=lambda other: abs(argument - other)))
            ratio *= sympy.rf(other, argument - other)
        else:
            ratio *= sympy.gamma(argument)
    return ratio / sympy.Mul(*map(sympy.gamma, remaining))


def _compute_beta_logits(a: float, b: float, scores: FloatArray) -> FloatArray:
    tail, is_lower = special.ndtr(-np.abs(scores)), scores < 0
    near, far = np.where(is_lower, a, b), np.where(is_lower, b, a)
    odds = special.betaincinv(near, far, tail) / special.betainccinv(far, near, tail)
    return np.asarray(np.where(is_lower, 1, -1) * np.log(odds))

"""Integrals against the standard normal density: closed forms, quadrature and Sobol points."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import sympy
from scipy import special
lazy from scipy.stats import qmc

from sufdim.population.algebra import Expr, NoClosedFormError, count_expanded_terms, get_sign
from sufdim.population.estimates import N_VARIANTS, ROUNDING_ERROR
from sufdim.population.expressions import expand_monomials
from sufdim.utils.types import FloatArray, IntArray

N_REPLICATES = N_VARIANTS // 2
# These limits bound the time only.
MAX_PANELS = 20_000
MAX_INTEGRAND_TERMS = 400
MAX_COMPLEX_TERMS = 500
# Derived: a double resolves neither a narrower panel nor a smaller relative change.
MIN_PANEL_WIDTH = 1e-15
PANEL_TOLERANCE = 1e-16
# Derived: the normal density underflows beyond this.
MAX_NORMAL_SCORE = 38

U = sympy.Symbol("u", real=True)

_LEGENDRE = np.polynomial.Legendre.basis(8)
# Lobatto's rule has nodes at the ends of a panel, so it detects a jump next to one.
_NODES = np.concatenate([[-1], _LEGENDRE.deriv().roots().real, [1]])
_WEIGHTS = 2 / (9 * 8 * _LEGENDRE(_NODES) ** 2)


def build_normal_density(u: Expr) -> Expr:
    """Return the standard normal density."""
    return sympy.S.Zero if u.is_infinite else sympy.exp(-(u**2) / 2) / sympy.sqrt(2 * sympy.pi)


def integrate_normal(formula: Expr, low: Expr, high: Expr) -> Expr:
    """Integrate sums of powers of U times exponentials, sines and cosines, against the density."""
    periodic = formula.atoms(sympy.sin, sympy.cos, sympy.sinh, sympy.cosh)
    formula = formula.xreplace({node: node.rewrite(sympy.exp) for node in periodic if node.has(U)})
    if count_expanded_terms(formula) > MAX_INTEGRAND_TERMS:
        raise NoClosedFormError
    terms = expand_monomials(formula, [U]).items()
    total = sympy.Add(
        *(c * _integrate_term(power, rest, low, high) for ((power,), rest), c in terms)
    )
    if not total.has(sympy.I):
        return total
    if (
        not (low.is_infinite and high.is_infinite)
        or count_expanded_terms(total) > MAX_COMPLEX_TERMS
    ):
        raise NoClosedFormError
    return sympy.expand(total).as_real_imag()[0]


def _integrate_term(power: int, rest: Expr, low: Expr, high: Expr) -> Expr:
    if rest.is_Pow and rest.exp.is_number and not rest.base.diff(U).has(U):
        return _integrate_fractional_power(power, rest, low, high)
    if rest != 1 and not (isinstance(rest, sympy.exp) and rest.exp.is_polynomial(U)):
        raise NoClosedFormError
    exponent = sympy.Poly((0 if rest == 1 else rest.exp) - U**2 / 2, U)
    if exponent.degree() != 2 or exponent.LC().has(sympy.I) or get_sign(exponent.LC()) >= 0:
        raise NoClosedFormError
    # Completing the square gives the moments of another normal distribution.
    a, b, c = exponent.all_coeffs()
    mean, scale = -b / (2 * a), sympy.sqrt(-1 / (2 * a))
    ends = [end if end.is_infinite else (end - mean) / scale for end in (low, high)]
    moments = _compute_partial_moments(power, *ends)
    total = sum(
        math.comb(power, k) * mean ** (power - k) * scale**k * moments[k] for k in range(power + 1)
    )
    return scale * sympy.exp(sympy.expand(c - b**2 / (4 * a))) * total


def _integrate_fractional_power(power: int, rest: Expr, low: Expr, high: Expr) -> Expr:
    """Integrate U^power (cU)^a over a half line."""
    order, slope = power + rest.exp, rest.base.diff(U)
    side = {(0, sympy.oo): 1, (-sympy.oo, 0): -1}.get((low, high))
    if side is None or order <= -1 or rest.base.subs(U, 0) != 0:
        raise NoClosedFormError
    gamma = sympy.expand_func(sympy.gamma((order + 1) / 2))
    moment = 2 ** (order / 2) * gamma / (2 * sympy.sqrt(sympy.pi))
    return side**power * (side * slope) ** rest.exp * moment


def _compute_partial_moments(max_power: int, low: Expr, high: Expr) -> list[Expr]:
    def compute_boundary_term(k: int, end: Expr) -> Expr:
        return sympy.S.Zero if end.is_infinite else end**k * build_normal_density(end)

    moments = [(sympy.erfc(low / sympy.sqrt(2)) - sympy.erfc(high / sympy.sqrt(2))) / 2]
    for k in range(max_power):
        moments.append(
            compute_boundary_term(k, low)
            - compute_boundary_term(k, high)
            + (k * moments[k - 1] if k else 0)
        )
    return moments


def integrate_panels(
    function: Callable[[IntArray, FloatArray], FloatArray], count: int, limit: float, width: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return E[function(i, U)], its last change and E|function(i, U)|, for each i < `count`.

    Panels of the given `width` cover |U| < `limit`, and each is bisected until it converges.
    """

    def apply_rule(indices: IntArray, left: FloatArray, width: float) -> FloatArray:
        u = left[:, None] + (_NODES + 1) * width / 2
        with np.errstate(all="ignore"):
            values = function(indices[:, None], u) * np.exp(-u * u / 2)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        return np.asarray(values @ _WEIGHTS * width / math.sqrt(8 * math.pi))

    grid = np.arange(-limit, limit, width)
    indices, left = np.arange(count).repeat(len(grid)), np.tile(grid, count)
    whole = apply_rule(indices, left, width)
    scale = np.bincount(indices, np.abs(whole))
    value, error = np.zeros((2, count))
    while len(left):
        width /= 2
        halves = np.stack([apply_rule(indices, start, width) for start in (left, left + width)])
        change = np.abs(halves.sum(axis=0) - whole)
        can_refine = width > MIN_PANEL_WIDTH and len(left) < MAX_PANELS + count * len(grid)
        refine = (change > PANEL_TOLERANCE * scale[indices]) & can_refine
        value += np.bincount(indices[~refine], halves[:, ~refine].sum(axis=0), count)
        error += np.bincount(indices[~refine], change[~refine], count)
        left, whole = np.r_[left[refine], left[refine] + width], halves[:, refine].ravel()
        indices = np.tile(indices[refine], 2)
    return value, error, scale


def integrate_by_quadrature(function: Callable[[FloatArray], FloatArray]) -> tuple[float, float]:
    """Return E[function(U)] and its error, by adaptive quadrature."""
    results = integrate_panels(lambda _, u: function(u), 1, MAX_NORMAL_SCORE, 1 / 16)
    value, change, scale = (float(result[0]) for result in results)
    # Near a pole the changes shrink slowly, so the remainder is many times the last change.
    error = 100 * change + 10 * ROUNDING_ERROR * scale
    return (0.0 if abs(value) < 10 * ROUNDING_ERROR * scale else value), error


def make_probe_points(dimension: int, count: int, seed: int = 0) -> FloatArray:
    """Return fixed pseudorandom normal points, with standard deviations from 0.5 to 4."""
    points = np.random.default_rng(seed).standard_normal((count, dimension))
    return points * np.geomspace(0.5, 4, count)[:, None]


def iterate_normal_replicates(
    dimension: int,
    log2_size: int = 16,
    min_scales: FloatArray | float = 1.0,
    use_grids: bool = False,
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield independently scrambled Sobol points and weights for a standard normal vector.

    The points are importance samples from a wider normal distribution, to resolve the tails.
    With `use_grids`, one dimension gets regular grids whose offsets span a cell. Scrambled points
    can all fall on one side of a jump, and their agreement would then understate the error.
    """
    scales = np.maximum(np.full(dimension, np.sqrt(1 + 3 / dimension)), min_scales)
    for seed, offset in enumerate(np.linspace(0.001, 0.999, N_REPLICATES)):
        if use_grids and dimension == 1:
            uniform = (np.arange(2**log2_size)[:, None] + offset) / 2**log2_size
        else:
            uniform = qmc.Sobol(dimension, seed=seed).random_base2(log2_size) + 2.0**-31
        u = scales * special.ndtri(uniform)
        yield u, np.exp(u**2 @ (scales**-2 - 1) / 2) * scales.prod() / len(u)

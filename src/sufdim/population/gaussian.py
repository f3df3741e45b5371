"""Jointly normal variables, and their expectations by Stein's lemma.

For normal X the kernel of PHD is the expected Hessian of the response, and the least-squares slope
is its expected gradient. Stein's lemma, E[(X - μ) h(X)] = Σ E[∇h(X)], removes polynomial factors
one degree at a time. The expected derivatives of the other factors remain. They are integrals
against Hermite polynomials, and multiply where the factors are independent.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

import numpy as np
import sympy
from scipy import special

from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    compute_row_basis,
    count_expanded_terms,
    invert_matrix,
    orthogonalize_rows,
    simplify_expression,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.bounds import bound_growth
from sufdim.population.estimates import (
    SYMMETRY_TOLERANCE,
    Estimate,
    NumericalIntegrals,
    make_variants,
    pool_replicates,
    require_parameter_values,
)
from sufdim.population.expressions import (
    MAX_EXPANDED_TERMS,
    NOISE,
    Powers,
    decrement_power,
    evaluate_at_points,
    expand_monomials,
    find_linear_span,
    is_zero_almost_surely,
    restrict_to_index,
    rewrite_extrema,
)
from sufdim.population.integration import (
    U,
    integrate_by_quadrature,
    integrate_normal,
    iterate_normal_replicates,
    make_probe_points,
)
from sufdim.population.piecewise import T, split_smooth
from sufdim.population.predictors import PredictorMoments
from sufdim.utils.types import FloatArray

MAX_INTEGRALS = 100
# Conventional: a logarithm may be undefined at points of a smaller weight.
NEGLIGIBLE_WEIGHT = 1e-10

# The powers of a monomial, and the derivative orders of the combinations in the other factors.
Term = tuple[Powers, Powers]


@dataclass(frozen=True)
class Gaussian:
    """Jointly normal variables. In a model they are the predictors, followed by the noise."""

    variables: tuple[Expr, ...]
    mean: Matrix
    covariance: Matrix

    @classmethod
    def from_predictors(cls, predictors: PredictorMoments) -> Gaussian:
        return cls(
            (*predictors.variables, NOISE),
            sympy.ImmutableMatrix([*predictors.mean, 0]),
            sympy.ImmutableMatrix(sympy.diag(predictors.covariance, 1)),
        )

    @cached_property
    def _float_moments(self) -> tuple[FloatArray, FloatArray]:
        return to_float_array(self.mean).ravel(), to_float_array(self.covariance)

    def compute_covariance(self, a: Matrix, b: Matrix) -> Matrix:
        """Return the covariances of two sets of linear combinations, given as rows."""
        return simplify_matrix(a @ self.covariance @ b.T)

    def project(self, rows: Matrix) -> GaussianProjection:
        """Return orthonormal coordinates for the span of `rows`, by Gram-Schmidt in their order."""
        mean, covariance = self._float_moments
        combinations = to_float_array(rows)
        lower = np.linalg.cholesky(combinations @ covariance @ combinations.T)
        scores = np.linalg.solve(lower, combinations)
        return GaussianProjection(self.variables, mean, scores, scores @ covariance)

    def find_parity(self, expr: Expr, rows: Matrix) -> int:
        """Return 1 or -1 if `expr` is even or odd in the combinations `rows`, and otherwise 0."""
        try:
            projector = (
                self.covariance @ rows.T @ invert_matrix(self.compute_covariance(rows, rows)) @ rows
            )
        except NoClosedFormError:
            return 0
        point = sympy.Matrix(self.variables)
        image = point - 2 * projector @ (point - self.mean)
        reflected = expr.xreplace(dict(zip(self.variables, image, strict=True)))
        # Evaluation at a few points rejects most symmetries faster than algebra.
        probes = self.project(sympy.eye(len(point))).to_points(make_probe_points(len(point), 32))
        original_values, reflected_values = (
            evaluate_at_points(e, self.variables, probes) for e in (expr, reflected)
        )
        for side in (1, -1):
            is_plausible = np.allclose(original_values, side * reflected_values, equal_nan=True)
            if is_plausible and is_zero_almost_surely(expr - side * reflected, self.variables):
                return side
        return 0


@dataclass(frozen=True)
class GaussianProjection:
    """Independent standard normals u = scores @ (variables - mean), for numerical work."""

    variables: tuple[Expr, ...]
    mean: FloatArray
    scores: FloatArray
    loadings: FloatArray

    @property
    def dimension(self) -> int:
        return len(self.scores)

    def to_points(self, u: FloatArray) -> FloatArray:
        """Return the expected value of the variables at each u."""
        return np.asarray(self.mean + u @ self.loadings)

    def evaluate(self, expr: Expr, u: FloatArray) -> FloatArray:
        """Evaluate a formula that depends on the variables only through u."""
        used = [j for j, variable in enumerate(self.variables) if expr.has(variable)] or [0]
        points = self.mean[used] + u @ self.loadings[:, used]
        return evaluate_at_points(expr, [self.variables[j] for j in used], points)


@dataclass(frozen=True, eq=False)
class GaussianFactor:
    """A function of the linear combinations `rows` of normal variables."""

    gaussian: Gaussian
    formula: Expr
    rows: Matrix
    integrals: NumericalIntegrals
    get_replicates: Callable[[int], list[tuple[FloatArray, FloatArray]]]
    _derivatives: dict[Powers, Expr] = field(default_factory=dict)

    @cached_property
    def orthogonal_rows(self) -> Matrix:
        """The rows, made uncorrelated by Gram-Schmidt."""
        return orthogonalize_rows(self.rows, self.gaussian.covariance)

    def compute_derivative(self, orders: Powers) -> Expr:
        """Return an expected derivative with respect to the orthogonal combinations."""
        if not orders:
            return self.formula
        if orders not in self._derivatives:
            variances = [
                self._compute_variance(self.orthogonal_rows[j, :]) for j in range(len(orders))
            ]
            scale = sympy.Mul(*(sympy.sqrt(v) ** n for v, n in zip(variances, orders, strict=True)))
            self._derivatives[orders] = self._compute_hermite_moment(orders) / scale
        return self._derivatives[orders]

    def _compute_variance(self, row: Matrix) -> Expr:
        return self.gaussian.compute_covariance(row, row)[0]

    @cached_property
    def _reflections(self) -> list[list[int]]:
        """The sets of orthogonal combinations in which to look for a symmetry."""
        all_indices = list(range(self.rows.rows))
        return [all_indices, *([j] for j in all_indices if len(all_indices) > 1)]

    @cached_property
    def _parities(self) -> list[int]:
        return [
            self.gaussian.find_parity(self.formula, self.orthogonal_rows[m, :])
            for m in self._reflections
        ]

    def _compute_hermite_moment(self, orders: Powers) -> Expr:
        if len(orders) == 1:
            with suppress(NoClosedFormError):
                return self._integrate_exactly(orders[0])
        if self._is_odd_integrand(orders, self._parities):
            return sympy.S.Zero
        require_parameter_values(self.formula, self.gaussian.variables)
        if len(orders) == 1:
            return self.integrals.register(self._integrate_by_quadrature(orders[0]), "quadrature")
        return self.integrals.register(self._integrate_by_sobol(orders), "quasi_monte_carlo")

    def _is_odd_integrand(self, orders: Powers, parities: list[int]) -> bool:
        """Return whether the formula and the Hermite polynomial have opposite parities."""
        pairs = zip(self._reflections, parities, strict=True)
        return any(
            parity * (-1) ** sum(orders[j] for j in reflection) < 0 for reflection, parity in pairs
        )

    def _integrate_exactly(self, order: int) -> Expr:
        mean, scale = (
            (self.rows @ self.gaussian.mean)[0],
            sympy.sqrt(self._compute_variance(self.rows)),
        )
        weight = sympy.hermite_prob_poly(order, U)
        total = sympy.S.Zero
        for piece in split_smooth(
            restrict_to_index(self.formula, self.gaussian.variables, self.rows, T)
        ):
            ends = [e if e.is_infinite else (e - mean) / scale for e in (piece.low, piece.high)]
            formula = piece.formula.xreplace({T: mean + scale * U})
            total += integrate_normal(formula * weight, *ends)
        return simplify_expression(total)

    def _integrate_by_quadrature(self, order: int) -> FloatArray:
        projection = self.gaussian.project(self.rows)
        value, error = integrate_by_quadrature(
            lambda u: (
                projection.evaluate(self.formula, u[..., None]) * special.eval_hermitenorm(order, u)
            )
        )
        return make_variants(value, error, seed=len(self.integrals.variants))

    @cached_property
    def _weighted_values(self) -> list[FloatArray]:
        projection = self.gaussian.project(self.rows)
        replicates = [
            (projection.evaluate(self.formula, u), w)
            for u, w in self.get_replicates(projection.dimension)
        ]
        return [np.where(np.isnan(y) & (w < NEGLIGIBLE_WEIGHT), 0, w * y) for y, w in replicates]

    @cached_property
    def _observed_parities(self) -> list[int]:
        """The symmetries, up to a constant, that hold at every point of one replicate."""
        projection = self.gaussian.project(self.rows)
        u = self.get_replicates(projection.dimension)[0][0]
        original, parities = projection.evaluate(self.formula, u), []
        for reflection in self._reflections:
            reflected = projection.evaluate(
                self.formula, np.where(np.isin(range(u.shape[1]), reflection), -u, u)
            )
            tolerance = SYMMETRY_TOLERANCE * np.abs(original).mean()
            sides = (s for s in (1, -1) if np.ptp(original - s * reflected) <= tolerance)
            parities.append(next(sides, 0) if np.ptp(original) else 0)
        return parities

    def _integrate_by_sobol(self, orders: Powers) -> FloatArray:
        if any(orders) and self._is_odd_integrand(orders, self._observed_parities):
            return make_variants(0.0, SYMMETRY_TOLERANCE * np.abs(self._weighted_values[0]).sum())
        replicates = self.get_replicates(len(orders))
        means = []
        for values, (u, _) in zip(self._weighted_values, replicates, strict=True):
            polynomials = (special.eval_hermitenorm(n, u[:, j]) for j, n in enumerate(orders) if n)
            means.append(values @ math.prod(polynomials, start=np.ones(len(u))))
        return pool_replicates(np.array(means))


def _make_replicates(dimension: int) -> list[tuple[FloatArray, FloatArray]]:
    return list(iterate_normal_replicates(dimension, 16 if dimension <= 8 else 13))


class GaussianExpectations:
    """Expected values and derivatives of formulas under one normal distribution."""

    def __init__(self, gaussian: Gaussian, integrals: NumericalIntegrals | None = None) -> None:
        self._gaussian = gaussian
        self.integrals = integrals or NumericalIntegrals()
        self._get_replicates = lru_cache(maxsize=1)(_make_replicates)
        self._get_product = cache(lambda rest: _FactorProduct(gaussian, self._group_factors(rest)))

    def compute_mean(self, formula: Expr) -> Expr:
        """Return the mean, which may contain symbols of `integrals`."""
        return (
            self._compute_derivatives(formula, 0)[()]
            if formula.has(*self._gaussian.variables)
            else formula
        )

    def compute_slope(self, formula: Expr) -> Estimate:
        """Return the expected gradient in the predictors."""
        derivatives = self._compute_derivatives(formula, order=1)
        p = len(self._gaussian.variables) - 1
        return self._resolve_integrals(sympy.Matrix([derivatives[j,] for j in range(p)]))

    def compute_hessian(self, formula: Expr) -> Estimate:
        """Return the expected Hessian in the predictors."""
        derivatives = self._compute_derivatives(formula, order=2)
        p = len(self._gaussian.variables) - 1
        return self._resolve_integrals(
            sympy.Matrix(p, p, lambda i, j: derivatives[min(i, j), max(i, j)])
        )

    def compute_variance(self, formula: Expr) -> Estimate:
        """Return the variance, as a 1 x 1 matrix."""
        varying = formula.as_independent(*self._gaussian.variables, as_Add=True)[1]
        return self._resolve_integrals(
            sympy.Matrix([self.compute_mean(varying**2) - self.compute_mean(varying) ** 2])
        )

    def _compute_derivatives(self, formula: Expr, order: int) -> dict[tuple[int, ...], Expr]:
        variables = self._gaussian.variables
        terms = self._split_terms(rewrite_extrema(formula))
        sums: dict[tuple[int, ...], list[Expr]] = defaultdict(list)
        for (powers, rest), coefficient in terms.items():
            product = self._get_product(rest)
            expansion = [(tuple[int, ...](), coefficient, (powers, (0,) * product.rows.rows))]
            for _ in range(order):
                expansion = [
                    ((*indices, j), weight * factor, differentiated)
                    for indices, weight, term in expansion
                    for j in range(max(indices, default=0), len(variables) - 1)
                    for factor, differentiated in product.differentiate(term, j)
                ]
            for indices, weight, term in expansion:
                sums[indices].append(weight * product.get_expectation(term))
        totals = {indices: sympy.Add(*parts) for indices, parts in sums.items()}
        return defaultdict(lambda: sympy.S.Zero, totals)

    def _split_terms(self, formula: Expr) -> dict[tuple[Powers, Expr], Expr]:
        """Expand `formula`, unless that gives too many integrals or ones that may diverge."""
        variables = self._gaussian.variables
        if (
            not bound_growth(formula, variables).poles
            and count_expanded_terms(formula) <= MAX_EXPANDED_TERMS
        ):
            terms = expand_monomials(formula, variables)
            if len({rest for _, rest in terms}) <= MAX_INTEGRALS:
                return terms
        return {((0,) * len(variables), formula): sympy.S.One}

    def _group_factors(self, rest: Expr) -> list[GaussianFactor]:
        """Group the factors of a product into independent ones."""
        gaussian = self._gaussian
        groups: list[tuple[Expr, Matrix]] = []
        for factor in sympy.Mul.make_args(rest):
            rows, independent = find_linear_span(factor, gaussian.variables), []
            for other, other_rows in groups:
                if gaussian.compute_covariance(rows, other_rows).is_zero_matrix:
                    independent.append((other, other_rows))
                else:
                    factor *= other
                    rows = compute_row_basis(rows.col_join(other_rows).tolist(), rows.cols)
            groups = [*independent, (factor, rows)]
        return [
            GaussianFactor(gaussian, formula, rows, self.integrals, self._get_replicates)
            for formula, rows in groups
        ]

    def _resolve_integrals(self, matrix: Matrix) -> Estimate:
        return self.integrals.resolve(matrix, "stein")


class _FactorProduct:
    """Independent non-polynomial factors, to be multiplied by monomials."""

    def __init__(self, gaussian: Gaussian, factors: list[GaussianFactor]) -> None:
        self._gaussian, self._factors = gaussian, factors
        self.rows = sympy.Matrix.vstack(*(factor.orthogonal_rows for factor in factors))
        self._columns = self.rows.T.tolist()
        self._covariances = [
            [(j, entry) for j, entry in enumerate(row) if entry != 0]
            for row in gaussian.covariance.tolist()
        ]
        self.get_expectation = cache(self._compute_expectation)

    def differentiate(self, term: Term, j: int) -> list[tuple[Expr, Term]]:
        """Apply the product rule for variable j."""
        powers, orders = term
        parts = [
            (w, (powers, decrement_power(orders, i, -1)))
            for i, w in enumerate(self._columns[j])
            if w
        ]
        return [*parts, (powers[j], (decrement_power(powers, j), orders))] if powers[j] else parts

    def _compute_expectation(self, term: Term) -> Expr:
        powers, orders = term
        if not any(powers):
            value, start = sympy.S.One, 0
            for factor in self._factors:
                stop = start + factor.rows.rows
                value, start = value * factor.compute_derivative(orders[start:stop]), stop
            return value
        i = next(i for i, power in enumerate(powers) if power)
        lower, mean = (decrement_power(powers, i), orders), self._gaussian.mean[i]
        parts = [mean * self.get_expectation(lower)] if mean else []
        for j, covariance in self._covariances[i]:
            parts += [
                covariance * w * self.get_expectation(t) for w, t in self.differentiate(lower, j)
            ]
        total = sympy.Add(*parts)
        # Unexpanded, the sums would double in size with every degree.
        return total if total.is_Rational else sympy.expand_mul(total)

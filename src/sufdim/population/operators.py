"""Population operators: each kernel from the moments of a distribution, and its spectrum."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from sufdim.operators import Operator
from sufdim.population.algebra import (
    MAX_CHARPOLY_ORDER,
    Expr,
    Matrix,
    compute_rank,
    compute_row_basis,
    contains_rows,
    count_nodes,
    evaluate_precisely,
    is_rational,
    is_zero,
    simplify_expression,
    to_float_array,
)
from sufdim.population.distribution import JointDistribution
from sufdim.population.estimates import (
    ROUNDING_ERROR,
    Estimate,
    ExactMatrix,
    NumericalMatrix,
    OperatorUnavailableError,
    OperatorUndefinedError,
    combine_estimates,
    is_zero_estimate,
)
from sufdim.population.predictors import PredictorMoments
from sufdim.utils.errors import Message
from sufdim.utils.types import FloatArray

# Conventional: a smaller relative component outside the target may be amplified rounding error.
MIN_OUTSIDE_COMPONENT = 1e4 * ROUNDING_ERROR
# These limits bound the time of exact eigenvalues, and the length of their square roots.
MAX_PRODUCT_NODES = 3000
MAX_QUADRATIC_NODES = 200


def compute_kernel(distribution: JointDistribution, operator: Operator) -> Estimate:
    """Return the kernel of `operator`, or raise unless its moments are known to be finite."""
    check = distribution.check_moments(operator)
    if check.status == "fail":
        raise OperatorUndefinedError("operator_undefined", cause=check.explanation)
    if check.status == "undetermined":
        raise OperatorUnavailableError("operator_may_be_undefined", cause=check.explanation)
    match operator.name:
        case "sir" | "save" | "cume" as moment:
            return distribution.compute_inverse_moment(moment)
        # IRE reweights the same inverse means, which does not change their limit.
        case "ire":
            return distribution.compute_inverse_moment("sir")
        case "phd" | "phd_residual":
            return distribution.compute_hessian(residual=operator.name == "phd_residual")
        case "dr":
            return _compute_dr_kernel(distribution)
        case "iht":
            return _compute_iht_kernel(distribution)
    raise OperatorUnavailableError("no_population_form", title=operator.title)


def _compute_dr_kernel(distribution: JointDistribution) -> Estimate:
    def add_terms(second: Any, sir: Any, covariance: Any) -> Any:
        return 2 * (second + sir @ covariance @ sir + (sir @ covariance).trace() * sir)

    return combine_estimates(
        add_terms,
        distribution.compute_inverse_moment("second"),
        distribution.compute_inverse_moment("sir"),
        distribution.predictors.covariance_estimate,
    )


def _compute_iht_kernel(distribution: JointDistribution) -> Estimate:
    column, covariance = distribution.compute_slope(), distribution.predictors.covariance_estimate
    if is_zero_estimate(column):
        return combine_estimates(lambda b: b @ b.T, column)
    step = combine_estimates(
        lambda h, s: h @ s, distribution.compute_hessian(residual=True), covariance
    )
    variance = distribution.compute_variance()
    total = combine_estimates(lambda b, v: b @ b.T / v[0, 0], column, variance)
    for power in range(2, distribution.predictors.count + 1):
        if is_zero_estimate(column := combine_estimates(lambda h, b: h @ b, step, column)):
            break
        total = combine_estimates(
            lambda t, b, v, k=power: t + b @ b.T / v[0, 0] ** k, total, column, variance
        )
    return total


@dataclass(frozen=True)
class Spectrum:
    """An operator in Z coordinates, and its range as rows in the units of X.

    Attributes
    ----------
    error
        A bound on the spectral norm of the matrix's error; None if it is exact.
    eigenvalue_errors
        A bound for each eigenvalue, which for a small one is often far below `error`.
    unresolved
        The number of eigenvalues that are within their error of zero, but not exactly zero.
    """

    matrix: Matrix
    eigenvalues: tuple[Expr, ...]
    directions: Matrix
    methods: tuple[str, ...]
    error: float | None = None
    eigenvalue_errors: tuple[float, ...] = ()
    unresolved: int = 0

    @property
    def method(self) -> str:
        return str(Message("population_method", codes=self.methods))

    @property
    def rank(self) -> int:
        return int(self.directions.rows)

    @property
    def gap(self) -> Expr:
        """The distance from the smallest nonzero eigenvalue to the zero ones."""
        if not self.rank:
            return sympy.S.Zero
        if len(parametric := self.eigenvalues[: self.rank]) > 1 and self.matrix.free_symbols:
            return sympy.Min(*(sympy.Abs(v, evaluate=False) for v in parametric), evaluate=False)
        last = self.eigenvalues[self.rank - 1]
        if last.free_symbols and not last.is_positive:
            return sympy.Abs(last, evaluate=False)
        return last * sympy.sign(evaluate_precisely(last))


def standardize_kernel(kernel: Estimate, predictors: PredictorMoments) -> Matrix:
    """Return an operator in Z coordinates."""
    if isinstance(kernel, ExactMatrix):
        return predictors.standardize(kernel.value)
    variants, rounding = _standardize_variants(kernel, predictors)
    return _to_sympy_matrix(variants[0], rounding)


def compute_spectrum(kernel: Estimate, predictors: PredictorMoments) -> Spectrum:
    """Return the eigenvalues and range of an operator."""
    if isinstance(kernel, NumericalMatrix):
        return _compute_numerical_spectrum(kernel, predictors)
    values = _compute_eigenvalues(kernel.value, predictors)
    directions = compute_row_basis(kernel.value.tolist(), predictors.count)
    return Spectrum(
        predictors.standardize_for_report(kernel.value), values, directions, kernel.methods
    )


def is_range_contained(
    kernel: Estimate, target: Matrix, predictors: PredictorMoments
) -> bool | None:
    """Return whether an operator's range is in `target`, or None if its error is too large."""
    if isinstance(kernel, ExactMatrix):
        return contains_rows(target, kernel.value)
    variants, rounding = _standardize_variants(kernel, predictors, vary_root=False)
    basis = np.linalg.qr(predictors.float_root @ to_float_array(target).T)[0]
    outside = variants - basis @ basis.T @ variants
    if _compute_max_norm(outside[0]) <= rounding:
        return True
    error = (
        _compute_max_norm(outside - outside[0])
        + rounding
        + MIN_OUTSIDE_COMPONENT * _compute_max_norm(variants[0])
    )
    return False if _compute_max_norm(outside[0]) > error else None


def _compute_eigenvalues(kernel: Matrix, predictors: PredictorMoments) -> tuple[Expr, ...]:
    """K Σ is similar to the operator, and only the rows where K is not zero matter."""
    used = [i for i in range(kernel.rows) if not all(map(is_zero, kernel[i, :]))]
    covariance = predictors.covariance[used, used]
    submatrix, values = kernel[used, used], []
    adjacency = sympy.Matrix(
        *submatrix.shape, lambda i, j: int(submatrix[i, j] != 0 or covariance[i, j] != 0)
    )
    for block in adjacency.connected_components():
        values += _compute_nonzero_eigenvalues(submatrix[block, block], covariance[block, block])
    if not kernel.free_symbols:
        values.sort(
            key=lambda value: (abs(evaluate_precisely(value)).evalf(30), evaluate_precisely(value)),
            reverse=True,
        )
    return (*values, *[sympy.S.Zero] * (kernel.rows - len(values)))


def _compute_nonzero_eigenvalues(kernel: Matrix, covariance: Matrix) -> list[Expr]:
    count = compute_rank(kernel)
    if sum(map(count_nodes, [*kernel, *covariance])) < MAX_PRODUCT_NODES or count == 1:
        similar = kernel @ covariance
        trace = simplify_expression(similar.trace())
        if count == 1:
            return [trace]
        if is_rational(similar) and similar.rows <= MAX_CHARPOLY_ORDER:
            factors = [(f, n) for f, n in similar.charpoly().factor_list()[1] if f.TC()]
            if all(factor.degree() <= 2 for factor, _ in factors):
                return [root for f, n in factors for root in _solve_monic(f.monic()) * n]
        elif count == 2 and (
            kernel.free_symbols or sum(map(count_nodes, similar)) < MAX_QUADRATIC_NODES
        ):
            return _solve_quadratic(
                trace, simplify_expression((trace**2 - (similar @ similar).trace()) / 2)
            )
    if kernel.free_symbols:
        return list(sympy.symbols(f"lambda_1:{count + 1}", real=True))
    lower = np.linalg.cholesky(to_float_array(covariance))
    values = np.linalg.eigvalsh(lower.T @ to_float_array(kernel) @ lower)
    return [sympy.Float(value) for value in sorted(values, key=abs)[-count:]]


def _solve_monic(polynomial: Expr) -> list[Expr]:
    _, b, *c = polynomial.all_coeffs()
    return _solve_quadratic(-b, c[0]) if c else [-b]


def _solve_quadratic(total: Expr, product: Expr) -> list[Expr]:
    root_discriminant = sympy.sqrt(simplify_expression(total**2 - 4 * product))
    return [simplify_expression((total + side * root_discriminant) / 2) for side in (-1, 1)]


def _standardize_variants(
    kernel: NumericalMatrix, predictors: PredictorMoments, vary_root: bool = True
) -> tuple[FloatArray, float]:
    """Return the variants in Z coordinates, and the size of their rounding error."""
    root = predictors.float_root
    rounding = ROUNDING_ERROR * _compute_max_norm(
        np.abs(root) @ np.abs(kernel.variants[0]) @ np.abs(root.T)
    )
    roots = predictors.root_variants if vary_root else root
    return roots @ kernel.variants @ roots.mT, rounding


def _compute_numerical_spectrum(kernel: NumericalMatrix, predictors: PredictorMoments) -> Spectrum:
    variants, rounding = _standardize_variants(kernel, predictors)
    values, vectors = np.linalg.eigh(variants[0])
    error = _compute_max_norm(variants - variants[0]) + rounding
    errors = np.abs(np.linalg.eigvalsh(variants) - values).max(axis=0) + rounding
    # Sort significant eigenvalues first: an insignificant one may exceed a significant one.
    is_null = np.abs(values) <= rounding
    values[is_null] = 0
    is_significant = np.abs(values) > errors
    order = np.lexsort((-np.abs(values), ~is_significant))
    directions = np.linalg.solve(predictors.float_root, vectors[:, order[: is_significant.sum()]]).T
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    for row in directions:
        row *= np.sign(row[np.argmax(np.abs(row))])
    return Spectrum(
        _to_sympy_matrix(variants[0], rounding),
        tuple(_to_sympy_matrix(values[order, None], 0)),
        _to_sympy_matrix(directions, ROUNDING_ERROR),
        kernel.methods,
        error,
        tuple(np.where(is_null, rounding, errors)[order].tolist()),
        int((~is_null & ~is_significant).sum()),
    )


def _compute_max_norm(matrices: FloatArray) -> float:
    return float(np.linalg.norm(matrices, 2, axis=(-2, -1)).max())


def _to_sympy_matrix(array: FloatArray, rounding: float) -> Matrix:
    entries = [sympy.Float(x) if abs(x) > rounding else 0 for x in array.ravel()]
    return sympy.ImmutableMatrix(*array.shape, entries)

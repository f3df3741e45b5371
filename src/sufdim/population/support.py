"""Finite supports: their validation, and their moments in exact arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.polys.matrices import DomainMatrix

from sufdim.population.algebra import (
    Expr,
    Matrix,
    evaluate_precisely,
    find_pivots,
    is_radical,
    is_zero,
)
from sufdim.population.estimates import ROUNDING_ERROR
from sufdim.population.predictors import PredictorMoments
from sufdim.population.validation import parse_table
from sufdim.utils.errors import InputError

MAX_POINTS = 2000
MAX_FINITE_PREDICTORS = 12
# These limits bound the time only.
MAX_FIELD_DEGREE = 16
MAX_FACTORED_INTEGER = 10**12


@dataclass(frozen=True)
class SubsetMoments:
    """The probability of a subset of the points, and the mean and covariance of X - μ given it."""

    mass: Any
    mean: DomainMatrix
    covariance: DomainMatrix

    @property
    def second(self) -> DomainMatrix:
        return self.covariance + self.mean * self.mean.transpose()


class FiniteSupport:
    """Points and probabilities, in the smallest number field that contains them."""

    def __init__(self, points: Matrix, probabilities: Sequence[Expr]) -> None:
        self.points, self.probabilities = points, list(probabilities)
        table = points.row_join(sympy.Matrix(self.probabilities))
        _require_small_field(set(table))
        numbers = DomainMatrix.from_Matrix(table, field=True, extension=True)
        self.field = numbers.domain
        self._masses = numbers[:, -1].to_list_flat()
        self._rows = numbers[:, :-1].to_list()
        self._mean = DomainMatrix.zeros((points.cols, 1), self.field)
        overall = self.compute_moments(range(points.rows))
        self._mean, self.covariance = overall.mean, overall.covariance
        self.predictors = PredictorMoments(
            to_sympy_matrix(overall.mean), to_sympy_matrix(self.covariance)
        )
        _require_invertible(self.predictors, points.rows)
        self.precision = self.covariance.inv()

    def compute_moments(self, indices: Sequence[int]) -> SubsetMoments:
        """Return the moments conditional on the points `indices`."""
        field, shape = self.field, (len(indices), self.points.cols)
        mass = sum((self._masses[i] for i in indices), field.zero)
        rows = DomainMatrix([self._rows[i] for i in indices], shape, field).to_sparse()
        probabilities = [self._masses[i] / mass for i in indices]
        weighted = rows.transpose() * DomainMatrix.diag(probabilities, field)
        mean = weighted * DomainMatrix.ones((len(indices), 1), field).to_sparse()
        return SubsetMoments(mass, mean - self._mean, weighted * rows - mean * mean.transpose())

    def to_kernel(self, matrix: DomainMatrix) -> Matrix:
        """Return Σ⁻¹ A Σ⁻¹ for a matrix A of moments of X."""
        return to_sympy_matrix(self.precision * matrix * self.precision)

    def compute_third_moments(self) -> list[DomainMatrix]:
        """Return E[(X_j - μ_j) (X - μ)(X - μ)'] for each predictor j."""
        rows = DomainMatrix(self._rows, self.points.shape, self.field).to_sparse()
        rows -= (
            DomainMatrix.ones((rows.shape[0], 1), self.field).to_sparse() * self._mean.transpose()
        )
        weighted = rows.transpose() * DomainMatrix.diag(self._masses, self.field)
        return [
            weighted * DomainMatrix.diag(c, self.field) * rows for c in rows.transpose().to_list()
        ]


def to_sympy_matrix(matrix: DomainMatrix) -> Matrix:
    """Convert a matrix over the number field to SymPy expressions."""
    return sympy.ImmutableMatrix(matrix.to_Matrix())


def _require_small_field(numbers: set[Expr]) -> None:
    roots: set[tuple[Expr, int]] = set()
    for number in numbers:
        if not is_radical(number):
            raise InputError(
                "invalid_support.transcendental", number=str(number), value=float(number)
            )
        for root in number.atoms(sympy.Pow):
            is_small = root.base.is_Integer and root.base < MAX_FACTORED_INTEGER
            bases = sympy.primefactors(root.base) if is_small else [root.base]
            roots |= {(base, root.exp.q) for base in bases}
    distinct = {root for number in numbers for root in number.atoms(sympy.Pow)}
    degree = min(sympy.prod(q for _, q in roots), sympy.prod(root.exp.q for root in distinct))
    if degree > MAX_FIELD_DEGREE:
        raise InputError("invalid_support.radicals")


def _require_invertible(predictors: PredictorMoments, count: int) -> None:
    independent = find_pivots(predictors.covariance)[0]
    for j in sorted(set(range(predictors.count)) - set(independent)):
        variant = "constant" if predictors.covariance[j, j] == 0 else "dependent"
        raise InputError(f"singular_support.{variant}", count=count, index=j + 1)


def validate_support(points: Any, probabilities: Any) -> tuple[FiniteSupport, list[int], int]:
    """Return the support, the indices of points with positive probability, and the point count."""
    table = parse_table(points, "points", (MAX_POINTS, MAX_FINITE_PREDICTORS), restore_ties=True)
    masses = [sympy.Rational(1, table.rows)] * table.rows
    if probabilities is not None:
        masses = parse_point_values(probabilities, "probabilities", table.rows)
    for i, mass in enumerate(masses):
        if evaluate_precisely(mass) < 0:
            raise InputError("invalid_probabilities.negative", index=i + 1, value=str(mass))
    total = sympy.Add(*masses)
    # Probabilities computed in floats differ from 1 by rounding error.
    if abs(evaluate_precisely(total - 1)) > ROUNDING_ERROR:
        raise InputError("invalid_probabilities.sum", total=float(total))
    total = 1 if is_zero(total - 1) else total
    occupied = [i for i, mass in enumerate(masses) if not is_zero(mass)]
    return (
        FiniteSupport(table[occupied, :], [masses[i] / total for i in occupied]),
        occupied,
        table.rows,
    )


def parse_point_values(values: Any, name: str, count: int) -> list[Expr]:
    """Parse one number for each of `count` points."""
    numbers = list(parse_table(values, name, (MAX_POINTS, 1)))
    if len(numbers) != count:
        raise InputError("invalid_table.length", name=name, expected=count, count=len(numbers))
    return numbers

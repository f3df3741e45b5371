"""Exact inverse moments of normal predictors, for single-index models and class labels.

Let Y be a function of one standardized combination U, which may include the noise, as in linear
and probit models. With r = Cov(Z, U),

    E[Z | Y] = r E[U | Y]    and    Cov(Z | Y) = I - r r' (1 - Var(U | Y)).

The distribution of U given Y is known where Y is constant (U is a truncated normal), where Y is
monotone (U is known) and where Y is even and monotone on a half line (U is known up to its sign).

If Y is a class label, the indicator of each class is a sum of products of comparisons. Its expected
gradient and Hessian are the first and second moments of the class. They are exact where the
comparisons are independent, as for quadrants and checkerboards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    NumericalConstant,
    evaluate_precisely,
    group_indices,
    is_zero,
    rank_values,
    simplify_expression,
    simplify_matrix,
)
from sufdim.population.distribution import InverseMomentName, InverseMoments, ResponseSlice, Y
from sufdim.population.estimates import Estimate, ExactMatrix
from sufdim.population.expressions import Where, evaluate_expression, restrict_to_index
from sufdim.population.gaussian import Gaussian, GaussianExpectations
from sufdim.population.integration import U, build_normal_density, integrate_normal
from sufdim.population.piecewise import Piece, T, split_monotone
from sufdim.population.predictors import PredictorMoments

MAX_COMPARISONS = 4
# Conventional: a piece is evaluated this far inside its ends, and no further out than this.
END_OFFSET = 1e-13
MAX_END = 1e12


@dataclass(frozen=True)
class _Atom:
    """A value of Y with positive probability, and the integrals of 1, U and U² - 1 over it."""

    value: Expr
    mass: Expr
    first: Expr
    excess: Expr


class SingleIndexRule:
    """The inverse moments of Y = g(row @ (X, e)). Raises `NoClosedFormError` for other links."""

    def __init__(self, predictors: PredictorMoments, formula: Expr, row: Matrix) -> None:
        gaussian = Gaussian.from_predictors(predictors)
        self._predictors = predictors
        self._mean = (row @ gaussian.mean)[0]
        self._scale = sympy.sqrt(gaussian.compute_covariance(row, row)[0])
        self._index = ((row @ sympy.Matrix(gaussian.variables))[0] - self._mean) / self._scale
        self._direction = row[:, :-1].T / self._scale
        self._is_even = gaussian.find_parity(formula, row) == 1
        link = restrict_to_index(formula, gaussian.variables, row, T)
        self._pieces = split_monotone(link, self._mean if self._is_even else -sympy.oo)
        self._monotone_pieces = [piece for piece in self._pieces if piece.slope]
        _sort_by_response(self._monotone_pieces)  # raises if Y does not determine the piece

    def compute_inverse_moment(self, moment: InverseMomentName) -> ExactMatrix:
        """Return the kernel of an inverse moment."""
        direction = self._direction
        explained_variance = simplify_expression(
            (direction.T @ self._predictors.covariance @ direction)[0]
        )
        if moment == "cume":
            weight = self._compute_cumulative_moment()
        else:
            weight = self._compute_mean_square(moment) * (
                1 if moment == "sir" else explained_variance
            )
        kernel = simplify_matrix(simplify_expression(weight) * direction @ direction.T)
        return ExactMatrix(kernel, ("single_index",))

    def tabulate_inverse_moments(self) -> InverseMoments:
        """Return E[Z | Y] and Cov(Z | Y) on each atom and monotone piece."""
        strata = []
        for atom in self._atoms:
            mean = simplify_expression(atom.first / atom.mass)
            variance = simplify_expression(1 + atom.excess / atom.mass - mean**2)
            strata.append(
                ResponseSlice(atom.value, None, atom.mass, *self._compute_moments(mean, variance))
            )
        strata += map(self._build_monotone_stratum, self._monotone_pieces)
        uses_index = any(stratum.interval or stratum.response.has(U) for stratum in strata)
        return InverseMoments(tuple(strata), self._index if uses_index else None)

    def _standardize_interval(self, piece: Piece) -> tuple[Expr, Expr]:
        low, high = (
            end if end.is_infinite else simplify_expression((end - self._mean) / self._scale)
            for end in (piece.low, piece.high)
        )
        return low, high

    def _integrate_pieces(self, formula: Expr, pieces: list[Piece]) -> Expr:
        formula = formula + formula.subs(U, -U) if self._is_even else formula
        return simplify_expression(
            sympy.Add(*(integrate_normal(formula, *self._standardize_interval(p)) for p in pieces))
        )

    @cached_property
    def _atoms(self) -> list[_Atom]:
        def get_value(piece: Piece) -> Expr:
            return evaluate_precisely(piece.formula).evalf(50)

        constant_pieces = sorted(
            (piece for piece in self._pieces if not piece.slope), key=get_value
        )
        groups = [list(pieces) for _, pieces in groupby(constant_pieces, get_value)]
        integrands = sympy.S.One, U, U**2 - 1
        return [
            _Atom(g[0].formula, *(self._integrate_pieces(f, g) for f in integrands)) for g in groups
        ]

    def _compute_mean_square(self, moment: InverseMomentName) -> Expr:
        """Return the mean square of E[U | Y], Var(U | Y) - 1 or E[U² | Y] - 1."""

        def compute_square(mean: Expr, excess: Expr) -> Expr:
            return {"sir": mean, "save": excess - mean**2, "second": excess}[moment] ** 2

        total = self._integrate_pieces(
            compute_square(sympy.S.Zero if self._is_even else U, U**2 - 1), self._monotone_pieces
        )
        for atom in self._atoms:
            total += simplify_expression(
                atom.mass * compute_square(atom.first / atom.mass, atom.excess / atom.mass)
            )
        return total

    def _compute_cumulative_moment(self) -> Expr:
        """Return E[c(Y)²] for c(t) = E[U; Y <= t], accumulated in increasing order of Y."""
        if self._is_even:
            return sympy.S.Zero
        total = cumulative = sympy.S.Zero
        for part in _sort_by_response([*self._atoms, *self._monotone_pieces]):
            if isinstance(part, _Atom):
                cumulative += part.first
                total += part.mass * cumulative**2
            else:
                low, high = self._standardize_interval(part)
                increment = (
                    build_normal_density(low) - build_normal_density(U)
                    if part.slope > 0
                    else build_normal_density(U) - build_normal_density(high)
                )
                total += self._integrate_pieces((cumulative + increment) ** 2, [part])
                cumulative += build_normal_density(low) - build_normal_density(high)
        return total

    def _compute_moments(self, mean: Expr, variance: Expr) -> tuple[Matrix, Matrix]:
        r = simplify_matrix(self._predictors.reported_root @ self._direction)
        return simplify_matrix(r * mean), simplify_matrix(
            sympy.eye(len(r)) - r @ r.T * (1 - variance)
        )

    def _build_monotone_stratum(self, piece: Piece) -> ResponseSlice:
        response = piece.formula.xreplace({T: self._mean + self._scale * U})
        low, high = self._standardize_interval(piece)
        power = U**2 if self._is_even else U
        expanded = sympy.expand(response) if response.is_polynomial(U) else response
        offset, term = sympy.collect(expanded, U).as_independent(U, as_Add=True)
        factor, term = term.as_independent(U, as_Add=False)
        is_whole_line = len(self._pieces) == 1
        index = abs(U) if self._is_even else U
        if is_whole_line and term == power:
            response, power = Y, (Y - offset) / simplify_expression(factor)
        moments = (
            self._compute_moments(0, power) if self._is_even else self._compute_moments(power, 0)
        )
        mass = self._integrate_pieces(sympy.S.One, [piece])
        return ResponseSlice(
            response.subs(U, index),
            None if is_whole_line else (low, index, high),
            mass,
            *moments,
            is_continuous=True,
        )


def _sort_by_response(parts: Sequence[_Atom | Piece]) -> Sequence[_Atom | Piece]:
    """Order atoms and monotone pieces by Y. Raise `NoClosedFormError` if their ranges overlap."""
    if len(parts) < 2:
        return parts
    ranges = {part: _get_response_range(part) for part in parts}
    ordered = sorted(parts, key=ranges.__getitem__)
    if any(ranges[below][1] > ranges[above][0] for below, above in pairwise(ordered)):
        raise NoClosedFormError
    return ordered


def _get_response_range(part: _Atom | Piece) -> tuple[float, float]:
    """Return the range of Y on an atom, or just inside the ends of a monotone piece."""
    parts = [part.value] if isinstance(part, _Atom) else [part.formula, part.low, part.high]
    if any(part.free_symbols - {T} for part in parts):
        raise NoClosedFormError
    if isinstance(part, _Atom):
        return float(part.value), float(part.value)
    ends = np.clip([float(part.low), float(part.high)], -MAX_END, MAX_END)
    values = evaluate_expression(
        part.formula, {T: ends + END_OFFSET * np.array([1, -1]) * (1 + np.abs(ends))}
    )
    if np.isnan(values).any():
        raise NoClosedFormError
    return float(values.min()), float(values.max())


class ClassMoments(NamedTuple):
    """A class's probability, and its first two moments minus those of all classes."""

    mass: Expr
    mean: Matrix
    excess: Matrix


class ClassRule:
    """The inverse moments of a class label. Raises `NoClosedFormError` for other responses."""

    def __init__(
        self, predictors: PredictorMoments, formula: Expr, expectations: GaussianExpectations
    ) -> None:
        self._predictors, self._values, self._classes = predictors, [], []
        for value, indicator in find_class_indicators(formula):
            mass = expectations.compute_mean(indicator)
            if mass.has(NumericalConstant):
                raise NoClosedFormError
            if not is_zero(mass := simplify_expression(mass)):
                mean, excess = (
                    simplify_matrix(_require_exact(compute_moment(indicator)) / mass)
                    for compute_moment in (expectations.compute_slope, expectations.compute_hessian)
                )
                self._values.append(value)
                self._classes.append(ClassMoments(mass, mean, excess))

    def compute_inverse_moment(self, moment: InverseMomentName) -> ExactMatrix:
        """Return the kernel of an inverse moment."""
        total = sum_over_classes(moment, self._classes, self._predictors.covariance)
        return ExactMatrix(simplify_matrix(total), ("class_moments",))

    def tabulate_inverse_moments(self) -> InverseMoments:
        """Return E[Z | Y] and Cov(Z | Y) in each class."""
        predictors, identity = self._predictors, sympy.eye(self._predictors.count)
        strata = (
            ResponseSlice(
                value,
                None,
                mass,
                simplify_matrix(predictors.reported_root @ mean),
                simplify_matrix(
                    identity + predictors.standardize_for_report(excess - mean @ mean.T)
                ),
            )
            for value, (mass, mean, excess) in zip(self._values, self._classes, strict=True)
        )
        return InverseMoments(tuple(strata))


def sum_over_classes(
    moment: InverseMomentName, classes: Sequence[ClassMoments], metric: Matrix
) -> Matrix:
    """Return an inverse moment of a class label. `metric` is the inner factor of a square."""
    total, cumulative = sympy.zeros(metric.rows), sympy.zeros(metric.rows, 1)
    for mass, mean, excess in classes:
        cumulative += mass * mean
        if moment in ("sir", "cume"):
            column = mean if moment == "sir" else cumulative
            total += mass * column @ column.T
        else:
            change = excess - mean @ mean.T if moment == "save" else excess
            total += mass * change @ metric @ change
    return total


def find_class_indicators(formula: Expr) -> list[tuple[Expr, Expr]]:
    """Return each value of a class label, in order, with its indicator.

    The indicators are right wherever no argument of a comparison or of `sign` is zero.
    """
    factors = {
        node.args[0]: _factor_switch(node.args[0]) for node in formula.atoms(Where, sympy.sign)
    }
    switches = sorted({factor for _, odd in factors.values() for factor in odd}, key=str)
    if not 0 < len(switches) <= MAX_COMPARISONS:
        raise NoClosedFormError
    values, cells = [], []
    for sides in product((-1, 1), repeat=len(switches)):
        side = dict(zip(switches, sides, strict=True))
        signs = {key: c * math.prod(side[f] for f in odd) for key, (c, odd) in factors.items()}
        value = formula.replace(
            lambda node: isinstance(node, Where | sympy.sign),
            lambda node, signs=signs: node.func(signs[node.args[0]], *node.args[1:]),
        )
        if not (value.is_number and value.is_real):
            raise NoClosedFormError
        values.append(value)
        cells.append(sympy.Mul(*(Where(s * side[s], 1, 0) for s in switches)))
    order = rank_values(values)
    groups = sorted(group_indices(order), key=lambda group: order[group[0]])
    return [(simplify_expression(values[g[0]]), sympy.Add(*(cells[i] for i in g))) for g in groups]


def _factor_switch(switch: Expr) -> tuple[Expr, list[Expr]]:
    """Return a constant and the odd factors of `switch`, whose product has the same sign."""
    if not switch.is_polynomial():
        raise NoClosedFormError
    if switch.is_Add and len(switch.free_symbols) == 1:
        return sympy.S.One, [switch]
    constant, factors = sympy.factor_list(switch)
    return constant, [factor for factor, multiplicity in factors if multiplicity % 2]


def _require_exact(estimate: Estimate) -> Matrix:
    if not isinstance(estimate, ExactMatrix):
        raise NoClosedFormError
    return estimate.value

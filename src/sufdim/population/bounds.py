"""Bounds on the values and the growth of a formula."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy

from sufdim.population.algebra import Expr
from sufdim.population.expressions import INCREASING_FUNCTIONS, Where, evaluate_expression

type Interval = tuple[float, float]

# Conventional: any positive value of a parameter, for bounds that only need to be finite.
PARAMETER_RANGE: Interval = (1e-6, 1e6)
REAL_LINE: Interval = (-math.inf, math.inf)
# Conventional: a logarithm grows more slowly than any power, so it counts as a small one.
LOGARITHM_DEGREE = 0.01

_NONDECREASING = (*INCREASING_FUNCTIONS, sympy.sign, sympy.floor, sympy.ceiling)
_X = sympy.Dummy()


def compute_bounds(expr: Expr, ranges: Mapping[Expr, Interval] = {}) -> Interval:
    """Return an interval that contains every value of `expr`, given `ranges` of its symbols."""
    if expr.is_number:
        value = float(evaluate_expression(expr, {}))
        return value, value
    if expr.is_Symbol:
        return ranges.get(expr, (0.0, math.inf) if expr.is_positive else REAL_LINE)
    parts = [compute_bounds(argument, ranges) for argument in expr.args]
    lows, highs = zip(*parts, strict=True)
    if expr.is_Add:
        return _compute_hull(sum(lows), sum(highs))
    if expr.is_Mul:
        product = parts[0]
        for part in parts[1:]:
            product = _compute_hull(*(a * b if a and b else 0.0 for a in product for b in part))
        return product
    if isinstance(expr, Where):
        return min(lows[1:]), max(highs[1:])
    if isinstance(expr, sympy.Max | sympy.Min):
        extremum = max if isinstance(expr, sympy.Max) else min
        return extremum(lows), extremum(highs)
    if isinstance(expr, sympy.sin | sympy.cos):
        return -1.0, 1.0
    if expr.is_Pow and not expr.exp.is_number:
        return (0.0, math.inf) if lows[0] >= 0 else REAL_LINE
    if expr.is_Pow or isinstance(expr, (*_NONDECREASING, sympy.Abs, sympy.cosh)):
        # Each of these is monotone on either side of zero.
        (low, high), *_ = parts
        ends = np.array([low or 0.0, high or -0.0, *((-0.0, 0.0) if low < 0 < high else ())])
        if isinstance(expr, sympy.log) or (expr.is_Pow and not expr.exp.is_Integer):
            ends = np.where(ends > 0, ends, 0.0)
        values = evaluate_expression(expr.func(_X, *expr.args[1:]), {_X: ends})
        return _compute_hull(*values.tolist())
    return REAL_LINE


def _compute_hull(*values: float) -> Interval:
    return REAL_LINE if any(map(math.isnan, values)) else (min(values), max(values))


@dataclass(frozen=True)
class GrowthBound:
    """Away from its poles, a formula is at most C |z|^degree exp(C |z|^exponential).

    Attributes
    ----------
    poles
        Formulas at whose zeros it may be infinite.
    """

    degree: float = 0.0
    exponential: float = 0.0
    poles: frozenset[Expr] = frozenset()

    @property
    def has_all_moments(self) -> bool:
        """Whether every moment is finite under a normal distribution."""
        return self.exponential < 2 and not self.poles


def bound_growth(expr: Expr, variables: tuple[Expr, ...]) -> GrowthBound:
    """Bound the growth of a formula in the variables."""
    if not expr.has(*variables):
        return GrowthBound()
    if expr.is_Symbol:
        return GrowthBound(degree=1)
    ranges = dict.fromkeys(expr.free_symbols - set(variables), PARAMETER_RANGE)
    if all(map(math.isfinite, compute_bounds(expr, ranges))):
        return GrowthBound()
    if isinstance(expr, sympy.tan | sympy.cot):
        divisor = sympy.cos if isinstance(expr, sympy.tan) else sympy.sin
        return GrowthBound(poles=frozenset([divisor(expr.args[0])]))
    if expr.is_Pow and not expr.exp.is_number:
        return bound_growth(sympy.exp(expr.exp * sympy.log(expr.base), evaluate=False), variables)
    parts = [bound_growth(part, variables) for part in expr.args[isinstance(expr, Where) :]]
    degree = sum(p.degree for p in parts) if expr.is_Mul else max(p.degree for p in parts)
    exponential = max(part.exponential for part in parts)
    poles = frozenset[Expr]().union(*(part.poles for part in parts))
    if expr.is_Pow and expr.exp < 0:
        return GrowthBound(poles=frozenset([expr.base]))
    if expr.is_Pow:
        return GrowthBound(degree * float(expr.exp), exponential, poles)
    if isinstance(expr, sympy.log):
        # A logarithm has every moment near a zero or a pole.
        poles = _find_poles_in_exponents(expr, variables)
        return GrowthBound(max(exponential, LOGARITHM_DEGREE), poles=poles)
    if isinstance(expr, sympy.exp | sympy.sinh | sympy.cosh):
        logs = {log.args[0] for log in expr.atoms(sympy.log) if compute_bounds(log.args[0])[0] <= 0}
        return GrowthBound(0.0, math.inf if exponential else degree, poles | logs)
    return GrowthBound(degree, exponential, poles)


def _find_poles_in_exponents(expr: Expr, variables: tuple[Expr, ...]) -> frozenset[Expr]:
    exponentials = expr.atoms(sympy.exp, sympy.sinh, sympy.cosh)
    return frozenset[Expr]().union(
        *(bound_growth(e.args[0], variables).poles for e in exponentials)
    )

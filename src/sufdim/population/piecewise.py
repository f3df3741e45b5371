"""Partition of a univariate function into smooth or monotone pieces."""

from dataclasses import dataclass, replace
from functools import cmp_to_key
from itertools import pairwise

import sympy

from sufdim.population.algebra import (
    Expr,
    NoClosedFormError,
    count_nodes,
    evaluate_precisely,
    get_sign,
    simplify_expression,
)
from sufdim.population.bounds import REAL_LINE, compute_bounds
from sufdim.population.expressions import NONSMOOTH_FUNCTIONS, Where, evaluate_expression

T = sympy.Dummy("t", real=True)

# These limits bound the time only.
MAX_PIECES = 64
MAX_DIFFERENTIATED_NODES = 150
MAX_FACTORED_NODES = 80
MAX_ROOT_DEGREE = 8
# Conventional: the sign of a smaller value in floats is checked in multiple precision.
MIN_FLOAT_MAGNITUDE = 1e-6

_INVERSES = {
    sympy.exp: sympy.log,
    sympy.log: sympy.exp,
    sympy.tanh: sympy.atanh,
    sympy.atan: sympy.tan,
    sympy.sinh: sympy.asinh,
    sympy.asinh: sympy.sinh,
    sympy.erf: sympy.erfinv,
}


@dataclass(frozen=True)
class Piece:
    """A formula in T on an open interval. `slope` is the sign of its derivative, if constant."""

    low: Expr
    high: Expr
    formula: Expr
    slope: int = 0

    def get_sign_of(self, expr: Expr) -> int:
        """Return the sign of `expr`, which must be constant on the interval."""
        low, high = self.low, self.high
        if low.is_infinite:
            low = (0 if high.is_infinite else high) - 1
        if high.is_infinite:
            high = low + 2
        # A generic fraction avoids zeros of even multiplicity.
        interior = low + (high - low) * sympy.Rational(4813, 10007)
        if (expr.free_symbols | interior.free_symbols) <= {T}:
            value = float(evaluate_expression(expr, {T: float(interior)}))
            if abs(value) > MIN_FLOAT_MAGNITUDE:
                return 1 if value > 0 else -1
        return get_sign(expr.xreplace({T: interior}))

    def split_at_zeros(self, switch: Expr) -> list[Piece]:
        """Split the interval wherever the smooth formula `switch` may change sign."""
        interior = {
            point
            for point in _find_crossings(switch, sympy.S.Zero, self)
            if compare_points(self.low, point) < 0 and compare_points(point, self.high) < 0
        }
        intervals = pairwise(
            [self.low, *sorted(interior, key=cmp_to_key(compare_points)), self.high]
        )
        return [
            Piece(low, high, self.formula) for low, high in intervals if compare_points(low, high)
        ]


def split_smooth(formula: Expr, low: Expr = -sympy.oo) -> tuple[Piece, ...]:
    """Resolve every comparison, abs, sign, max and min in `formula` for T > `low`."""
    if formula.has(sympy.floor, sympy.ceiling, sympy.tan, sympy.cot):
        raise NoClosedFormError
    pending, finished = [Piece(low, sympy.oo, formula)], list[Piece]()
    while pending:
        piece = pending.pop()
        node = _find_innermost_switch(piece.formula)
        if node is None and finished and finished[-1].formula == piece.formula:
            finished[-1] = replace(finished[-1], high=piece.high)
        elif node is None:
            finished.append(piece)
        else:
            switch, branches = get_branches(node)
            for part in reversed(piece.split_at_zeros(switch)):
                branch = branches[part.get_sign_of(switch)]
                pending.append(replace(part, formula=piece.formula.xreplace({node: branch})))
        if len(pending) + len(finished) > MAX_PIECES:
            raise NoClosedFormError
    return tuple(finished)


def split_monotone(formula: Expr, low: Expr) -> list[Piece]:
    """Split T > `low` into pieces on which `formula` is constant or strictly monotone."""
    pieces = []
    for smooth in split_smooth(formula, low):
        parts = [smooth]
        for power in smooth.formula.atoms(sympy.Pow):
            if power.exp.is_negative:
                parts = [side for part in parts for side in part.split_at_zeros(power.base)]
        for part in parts:
            pieces += _split_by_slope(part)
    return pieces


def _split_by_slope(piece: Piece) -> list[Piece]:
    if count_nodes(piece.formula) > MAX_DIFFERENTIATED_NODES:
        raise NoClosedFormError
    # Only the sign matters, so constant factors of unknown sign may go.
    slope = piece.formula.diff(T)
    if slope == 0 or (slope.is_polynomial(T) and sympy.expand(slope) == 0):
        return [replace(piece, formula=piece.formula.xreplace({T: sympy.S.One}))]
    try:
        parts = piece.split_at_zeros(slope)
    except NoClosedFormError:
        if count_nodes(slope) > MAX_FACTORED_NODES:
            raise
        parts = piece.split_at_zeros(sympy.factor(slope))
    runs: list[Piece] = []
    for part in parts:
        direction = (
            part.get_sign_of(slope) if slope.has(T) else int(sympy.sign(evaluate_precisely(slope)))
        )
        if not direction:
            raise NoClosedFormError
        if runs and runs[-1].slope == direction:
            runs[-1] = replace(runs[-1], high=part.high)
        else:
            runs.append(replace(part, slope=direction))
    return runs


def _find_innermost_switch(expr: Expr) -> Expr:
    """Find a non-smooth node with a smooth argument, ignoring the branches of `Where`."""
    for argument in expr.args[:1] if isinstance(expr, Where) else expr.args:
        if (inner := _find_innermost_switch(argument)) is not None:
            return inner
    return expr if isinstance(expr, NONSMOOTH_FUNCTIONS) and expr.has(T) else None


def get_branches(node: Expr) -> tuple[Expr, dict[int, Expr]]:
    """Return the switch of a non-smooth `node`, and its value for each sign of the switch."""
    first, *rest = node.args
    if isinstance(node, Where):
        return first, {1: rest[0], 0: rest[1], -1: rest[1]}
    if isinstance(node, sympy.Max | sympy.Min):
        keep, drop = node.func(first, *rest[1:]), node.func(*rest)
        side = 1 if isinstance(node, sympy.Max) else -1
        return first - rest[0], {side: keep, 0: keep, -side: drop}
    factor = first if isinstance(node, sympy.Abs) else sympy.S.One
    return first, {side: side * factor for side in (-1, 0, 1)}


def compare_points(a: Expr, b: Expr) -> int:
    """Return the sign of a - b, where either may be infinite."""
    if a == -sympy.oo or b == sympy.oo:
        return -1
    return 1 if a == sympy.oo or b == -sympy.oo else get_sign(a - b)


def _find_crossings(expr: Expr, level: Expr, piece: Piece) -> list[Expr]:
    """Return a superset of the points at which the smooth `expr` crosses `level`."""
    if not expr.has(T):
        return []
    is_numeric = piece.low.is_number and piece.high.is_number
    span = (float(piece.low), float(piece.high)) if is_numeric else REAL_LINE
    low, high = compute_bounds(expr - level, {T: span})
    if low >= 0 or high <= 0:
        return []
    if expr.is_Add or expr.is_Mul:
        constant, rest = expr.as_independent(T)
        if rest != expr:
            return _find_crossings(
                rest, level - constant if expr.is_Add else level / constant, piece
            )
    if expr.is_Mul and level == 0:
        return [point for factor in expr.args for point in _find_crossings(factor, level, piece)]
    if expr.is_Pow and expr.exp.is_number:
        return _find_power_crossings(expr, level, piece)
    if expr.func in _INVERSES:
        inner = _INVERSES[expr.func](level)
        if not inner.is_real and not inner.is_number:
            raise NoClosedFormError
        return _find_crossings(expr.args[0], inner, piece)
    if expr.is_polynomial(T):
        return _find_real_roots(sympy.Poly(expr - level, T))
    raise NoClosedFormError


def _find_power_crossings(power: Expr, level: Expr, piece: Piece) -> list[Expr]:
    levels = [sympy.S.Zero] if power.exp < 0 or level == 0 else []
    if level != 0 and (side := get_sign(level)):
        root = (side * level) ** (1 / power.exp)
        if power.exp.is_odd:
            levels.append(side * root)
        elif side > 0:
            levels += [root, -root] if power.exp.is_even else [root]
    return [point for inner in levels for point in _find_crossings(power.base, inner, piece)]


def _find_real_roots(polynomial: Expr) -> list[Expr]:
    match polynomial.all_coeffs():
        case [a, b]:
            return [simplify_expression(-b / a)]
        case [a, b, c]:
            if get_sign(discriminant := b**2 - 4 * a * c) <= 0:
                return []
            return [
                simplify_expression((-b + side * sympy.sqrt(discriminant)) / (2 * a))
                for side in (-1, 1)
            ]
    if not (polynomial.domain.is_ZZ or polynomial.domain.is_QQ):
        raise NoClosedFormError
    roots: list[Expr] = []
    for factor, multiplicity in polynomial.factor_list()[1]:
        if multiplicity % 2 and factor.count_roots():
            if factor.degree() > MAX_ROOT_DEGREE:
                raise NoClosedFormError
            roots += _find_real_roots(factor) if factor.degree() <= 2 else factor.real_roots()
    return roots

"""Formulas as SymPy expressions: their evaluation, expansion and linear structure."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy
from scipy import special

from sufdim.population.algebra import (
    Expr,
    Matrix,
    compute_row_basis,
    count_expanded_terms,
    evaluate_precisely,
    get_generic_value,
    is_zero,
)
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

NOISE = sympy.Symbol("e", real=True)

# These limits bound the time only.
MAX_EXPANDED_TERMS = 10_000
MAX_PROOF_TERMS = 2000
MAX_PROOF_COMPARISONS = 24

Powers = tuple[int, ...]


class Where(sympy.Function):  # type: ignore[misc]
    """``Where(s, a, b)`` is a where s > 0 and b elsewhere. Every comparison is parsed to one."""

    is_real = True

    @classmethod
    def eval(cls, switch: Expr, if_positive: Expr, otherwise: Expr) -> Expr:
        if switch.is_number:
            if not switch.is_extended_real and switch.has(sympy.nan, sympy.zoo, sympy.I):
                return sympy.nan
            return if_positive if evaluate_precisely(switch) > 0 else otherwise
        return if_positive if if_positive == otherwise else None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        if exp is not None:
            return rf"\left({self._latex(printer)}\right)^{{{exp}}}"
        constant, rest = self.args[0].as_coeff_Add()
        is_flipped = rest.could_extract_minus_sign()
        test = (sympy.Lt(-rest, constant, evaluate=False) if is_flipped
                else sympy.Gt(rest, -constant, evaluate=False))  # fmt: skip
        if self.args[1:] in ((1, 0), (0, 1)):
            relation = test if self.args[1] == 1 else test.negated
            return rf"\mathbf{{1}}\{{{printer._print(relation)}\}}"
        if_positive, otherwise, condition = map(printer._print, (*self.args[1:], test))
        return (
            rf"\begin{{cases}}{if_positive} & {condition}\\{otherwise} & \text{{else}}\end{{cases}}"
        )


SWITCH_FUNCTIONS = (Where, sympy.Abs, sympy.sign, sympy.Max, sympy.Min)
NONSMOOTH_FUNCTIONS = (*SWITCH_FUNCTIONS, sympy.floor, sympy.ceiling)
INCREASING_FUNCTIONS = (
    sympy.exp, sympy.log, sympy.tanh, sympy.atan, sympy.sinh, sympy.asinh, sympy.erf,
)  # fmt: skip

_NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(np.add, terms),
    sympy.Mul: lambda *factors: reduce(np.multiply, factors),
    sympy.Max: lambda *values: reduce(np.maximum, values),
    sympy.Min: lambda *values: reduce(np.minimum, values),
    Where: lambda s, if_positive, otherwise: np.where(
        s > 0, if_positive, np.where(s <= 0, otherwise, np.nan)
    ),
    sympy.Pow: np.power,
    sympy.Abs: np.abs,
    sympy.sign: np.sign,
    sympy.floor: np.floor,
    sympy.ceiling: np.ceil,
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.tan: np.tan,
    sympy.cot: lambda x: 1 / np.tan(x),
    sympy.atan: np.arctan,
    sympy.sinh: np.sinh,
    sympy.cosh: np.cosh,
    sympy.tanh: np.tanh,
    sympy.asinh: np.arcsinh,
    sympy.erf: special.erf,
    sympy.erfc: special.erfc,
}


def evaluate_expression(expr: Expr, values: Mapping[Expr, Any]) -> FloatArray:
    """Evaluate `expr` on arrays; symbols missing from `values` take generic values."""

    def evaluate_node(node: Expr) -> Any:
        if node.is_Symbol:
            return values[node] if node in values else float(get_generic_value(node))
        if node.is_Atom or node.func not in _NUMPY_FUNCTIONS:
            return float(node) if node.is_number and node.is_extended_real else np.nan
        return _NUMPY_FUNCTIONS[node.func](*map(evaluate_node, node.args))

    with np.errstate(all="ignore"):
        return np.asarray(
            np.broadcast_arrays(np.asarray(evaluate_node(expr), dtype=float), *values.values())[0]
        )


def require_real(formula: Expr, variables: Sequence[Expr], points: FloatArray, role: str) -> None:
    """Raise if a logarithm, root or divisor in `formula` leaves its domain at one of `points`."""
    points = points[~np.isfinite(evaluate_at_points(formula, variables, points))]
    # Overflow is not finite either, but violates no domain.
    for node in formula.atoms(sympy.log, sympy.Pow):
        argument, value = (evaluate_at_points(e, variables, points) for e in (node.args[0], node))
        for point in points[np.isfinite(argument) & ~np.isfinite(value) & (argument <= 0)][:1]:
            pairs = zip(variables, point, strict=True)
            location = ", ".join(f"{s} = {x:.3g}" for s, x in pairs if formula.has(s))
            raise InputError(f"not_real.{role}", location=location)


def evaluate_at_points(expr: Expr, variables: Sequence[Expr], points: FloatArray) -> FloatArray:
    """Evaluate `expr` at `points`, whose last axis indexes the `variables`."""
    return evaluate_expression(expr, dict(zip(variables, np.moveaxis(points, -1, 0), strict=True)))


def expand_monomials(expr: Expr, variables: Sequence[Expr]) -> dict[tuple[Powers, Expr], Expr]:
    """Expand into {(powers of the variables, non-polynomial factor): coefficient}."""
    generators: dict[Expr, Expr] = {variable: variable for variable in variables}

    def mask_node(node: Expr) -> Expr:
        if node.is_Rational:
            return node
        is_power = node.is_Pow and node.exp.is_Integer and node.exp > 0
        if (node.is_Add or node.is_Mul or is_power) and node.has(*variables):
            return node.func(*map(mask_node, node.args))
        return generators.setdefault(node, sympy.Dummy())

    masked = mask_node(expr)
    others = list(generators)[len(variables) :]
    polynomial = sympy.ring(list(generators.values()), sympy.QQ)[0].from_expr(masked)
    terms: dict[tuple[Powers, Expr], list[Expr]] = defaultdict(list)
    for powers, number in polynomial.terms():
        product = sympy.Mul(*map(sympy.Pow, others, powers[len(variables) :], strict=True))
        constant, rest = product.as_independent(*variables, as_Add=False)
        key = powers[: len(variables)], sympy.powsimp(rest, combine="exp")
        terms[key].append(sympy.QQ.to_sympy(number) * constant)
    sums = {key: sympy.Add(*parts) for key, parts in terms.items()}
    return {key: total for key, total in sums.items() if not is_zero(total)}


def decrement_power(powers: Powers, index: int, step: int = 1) -> Powers:
    """Subtract `step` from the power at `index`."""
    return (*powers[:index], powers[index] - step, *powers[index + 1 :])


def rewrite_extrema(expr: Expr) -> Expr:
    """Rewrite max(a, b) and min(a, b) of polynomials with abs(a - b)."""

    def is_polynomial_extremum(node: Expr) -> bool:
        is_pair = isinstance(node, sympy.Max | sympy.Min) and len(node.args) == 2
        return is_pair and all(side.is_polynomial() and side.free_symbols for side in node.args)

    def rewrite_node(node: Expr) -> Expr:
        a, b = node.args
        return (a + b + (1 if isinstance(node, sympy.Max) else -1) * abs(a - b)) / 2

    return expr.replace(is_polynomial_extremum, rewrite_node)


def strip_increasing_functions(expr: Expr, variables: Sequence[Expr]) -> Expr:
    """Remove increasing outer functions, which preserve slices but can saturate in floats."""
    inner, is_odd_power = expr, expr.is_Pow and expr.exp.is_odd and expr.exp.is_positive
    if expr.is_Add or expr.is_Mul:
        constant, rest = expr.as_independent(*variables)
        inner = rest if expr.is_Add or constant.is_positive else expr
    elif isinstance(expr, INCREASING_FUNCTIONS) or is_odd_power:
        inner = expr.args[0]
    return expr if inner == expr else strip_increasing_functions(inner, variables)


def find_linear_span(expr: Expr, variables: tuple[Expr, ...]) -> Matrix:
    """Return rows B such that `expr` is a function of B @ variables.

    B is minimal for a polynomial. Other formulas may contain an identity that cancels a row.
    """
    return compute_row_basis(iterate_linear_forms(rewrite_extrema(expr), variables), len(variables))


def iterate_linear_forms(expr: Expr, variables: tuple[Expr, ...]) -> Iterator[Sequence[Expr]]:
    """Yield the coefficient vectors of each polynomial's gradient, inside functions too."""
    if count_expanded_terms(expr) > MAX_EXPANDED_TERMS:
        for argument in expr.args:
            yield from find_linear_span(argument, variables).tolist()
        return
    gradients: dict[tuple[Powers, Expr], list[Expr]] = defaultdict(
        lambda: [sympy.S.Zero] * len(variables)
    )
    factors = {}
    for (powers, rest), coefficient in expand_monomials(expr, variables).items():
        factors.update(dict.fromkeys(sympy.Mul.make_args(rest)))
        for j, power in enumerate(powers):
            if power:
                gradients[decrement_power(powers, j), rest][j] = power * coefficient
    yield from gradients.values()
    for factor in factors:
        for argument in factor.args:
            if argument.has(*variables):
                yield from find_linear_span(argument, variables).tolist()


def restrict_to_index(expr: Expr, variables: tuple[Expr, ...], row: Matrix, index: Expr) -> Expr:
    """Rewrite a function of the one combination row @ variables as a function of `index`."""
    pivot = next(j for j, entry in enumerate(row) if entry != 0)
    values = dict.fromkeys(variables, sympy.S.Zero) | {variables[pivot]: index / row[pivot]}
    return expr.xreplace(values)


def is_zero_almost_surely(expr: Expr, variables: Sequence[Expr]) -> bool:
    """Try to prove that `expr` is zero, given that polynomials in `variables` have no atom at 0."""

    def rewrite_with_sign(switch: Expr, if_positive: Expr, otherwise: Expr) -> Expr:
        if not switch.is_polynomial() or not sympy.expand(switch).has(*variables):
            return Where(switch, if_positive, otherwise)
        return (if_positive + otherwise + (if_positive - otherwise) * sympy.sign(switch)) / 2

    if count_expanded_terms(expr) > MAX_PROOF_TERMS or expr.count(Where) > MAX_PROOF_COMPARISONS:
        return False
    expr = expr.replace(Where, rewrite_with_sign)
    if count_expanded_terms(expr) > MAX_PROOF_TERMS:
        return False
    return bool(sympy.expand(sympy.signsimp(sympy.expand(expr))) == 0)

"""Exact linear algebra and simplification with bounded running time.

SymPy's simplifier and zero test may not terminate. Here zero tests and ranks evaluate exact
expressions to high precision, and only small expressions are simplified.
"""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import islice, pairwise
from typing import Any

import mpmath
import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

type Expr = Any
type Matrix = Any

# Conventional: far below the effect of any number that a user types, and far above rounding error.
PRECISION_DIGITS = 60
RELATIVE_TOLERANCE = mpmath.mpf("1e-40")
CONVERGENCE_TOLERANCE = mpmath.mpf("1e-56")
# These limits bound the time only.
MAX_SIMPLIFY_NODES = 250
MAX_ERFC_NODES = 60
MAX_FACTORED_TERMS = 100
MAX_FACTORED_SYMBOLS = 12
MAX_ADJUGATE_ORDER = 4
MAX_CHARPOLY_ORDER = 12
MAX_EXPONENT_BITS = 2000

# The most frequent functions, which are several times slower through SymPy.
_MPMATH_FUNCTIONS = {sympy.Pow: mpmath.power, sympy.exp: mpmath.exp, sympy.erfc: mpmath.erfc}


class NoClosedFormError(Exception):
    """No exact rule applies; the caller falls back to numerical integration."""


class NumericalConstant(sympy.Dummy):  # type: ignore[misc]
    """A symbol for a number that is known only numerically."""


def count_nodes(expr: Expr, limit: int = 10_000) -> int:
    """Count the nodes of `expr`, weighting integers by length, and stop just past `limit`."""
    nodes = islice(sympy.preorder_traversal(expr), limit + 1)
    return sum(
        1 + (node.p.bit_length() + node.q.bit_length()) // 64 if node.is_Rational else 1
        for node in nodes
    )


def get_generic_value(symbol: Expr) -> Expr:
    """Return a pseudorandom value near 1, at which a parameter has its generic behaviour."""
    value = sympy.Rational(2**31 + zlib.crc32(symbol.name.encode()), 2**32)
    # Transcendental, so that an expression in such constants is a fraction only if they cancel.
    return sympy.sinh(value) if isinstance(symbol, NumericalConstant) else value


def evaluate_precisely(expr: Expr) -> Expr:
    """Return the real part to high precision at generic parameters, and 0 for an exact zero."""
    if expr.is_Rational or expr.is_Float:
        return expr or sympy.S.Zero
    for digits in (PRECISION_DIGITS + 10, 8 * PRECISION_DIGITS):
        with suppress(ZeroDivisionError):
            coarse, fine = (_evaluate_mpmath(expr, n).real for n in (digits, digits + 20))
            # An exact zero evaluates to rounding error, which changes with the precision.
            if abs(coarse - fine) < CONVERGENCE_TOLERANCE * abs(fine):
                return sympy.Float(fine, PRECISION_DIGITS)
    return sympy.S.Zero


def _evaluate_mpmath(expr: Expr, digits: int) -> Any:
    """Evaluate each shared subexpression once, which SymPy's `evalf` does not."""
    values: dict[Expr, Any] = {}

    def get_value(node: Expr) -> Any:
        if node not in values:
            values[node] = evaluate_node(node)
        return values[node]

    def evaluate_node(node: Expr) -> Any:
        if node.is_Symbol:
            return get_value(get_generic_value(node))
        if node.is_Rational:
            return mpmath.mpf(node.p) / node.q
        if node.is_Add or node.is_Mul:
            return (mpmath.fsum if node.is_Add else mpmath.fprod)(map(get_value, node.args))
        if isinstance(node, sympy.Pow | sympy.Function | sympy.Max | sympy.Min):
            parts = list(map(get_value, node.args))
            if mpmath.mag(parts[-1]) > MAX_EXPONENT_BITS and not isinstance(node, sympy.log):
                raise InputError("formula_overflow")
            if node.func in _MPMATH_FUNCTIONS:
                return _MPMATH_FUNCTIONS[node.func](*parts)
            node = node.func(*map(sympy.sympify, parts))
        real, imaginary = node.evalf(digits).as_real_imag()
        return mpmath.mpc(real, imaginary) if imaginary else mpmath.mpf(real.evalf(digits))

    with mpmath.workdps(digits):
        return get_value(expr)


def is_zero(expr: Expr) -> bool:
    """Return whether an expression vanishes for all values of its parameters."""
    return bool(evaluate_precisely(expr) == 0) and not (
        expr.has(sympy.I) and evaluate_precisely(sympy.I * expr)
    )


def get_sign(expr: Expr) -> int:
    """Return the sign that an expression has for all positive values of its parameters."""
    if not expr.free_symbols or is_zero(expr):
        return int(sympy.sign(evaluate_precisely(expr)))
    for form in (expr, simplify_expression(expr)):
        if form.is_positive or form.is_negative:
            return 1 if form.is_positive else -1
    raise NoClosedFormError


def simplify_expression(expr: Expr) -> Expr:
    """Return the shortest of a few forms of a small expression, and a large one unchanged."""
    if expr.has(NumericalConstant) and not expr.is_Atom:
        # Factoring is slow, and matters only if the constants cancel and leave a fraction.
        value = evaluate_precisely(expr)
        fraction = sympy.Rational(value).limit_denominator(10**12)
        return fraction if abs(value - fraction) <= RELATIVE_TOLERANCE * abs(value) else expr
    if (
        expr.is_Atom
        or expr.has(sympy.Float)
        or (nodes := count_nodes(expr, MAX_SIMPLIFY_NODES)) > MAX_SIMPLIFY_NODES
    ):
        return expr
    if is_zero(expr):
        return sympy.S.Zero
    if count_expanded_terms(expr) > MAX_SIMPLIFY_NODES or (
        nodes > MAX_ERFC_NODES and expr.has(sympy.erfc)
    ):
        return expr
    if is_radical(expr):
        has_divisor = any(power.exp < 0 for power in expr.atoms(sympy.Pow))
        return _expand_products(sympy.radsimp(expr, max_terms=3) if has_divisor else expr)
    # sympy.factor would treat exp(-450) as a polynomial of degree 450.
    is_simple = not expr.atoms(sympy.Function) and count_expanded_terms(expr) < MAX_FACTORED_TERMS
    if is_simple and 0 < len(expr.free_symbols) <= MAX_FACTORED_SYMBOLS:
        return min(sympy.factor(expr), expr, key=count_nodes)
    return min(sympy.expand(expr), sympy.factor_terms(expr), expr, key=count_nodes)


def _expand_products(expr: Expr) -> Expr:
    return expr.expand(power_base=False, power_exp=False, log=False, basic=False)


def simplify_matrix(matrix: Matrix) -> Matrix:
    """Simplify each entry."""
    return sympy.ImmutableMatrix(matrix.applyfunc(cache(simplify_expression)))


def is_radical(expr: Expr) -> bool:
    """Return whether a number is built from rationals by arithmetic and roots alone."""
    return all(
        node.is_Rational or node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Rational)
        for node in sympy.preorder_traversal(expr)
    )


def is_rational(matrix: Matrix) -> bool:
    """Return whether every entry is a ratio of integers."""
    return all(entry.is_Rational for entry in matrix.values())


def count_expanded_terms(expr: Expr, variables: Sequence[Expr] = ()) -> int:
    """Bound the number of terms after expansion, at the top level or inside a function.

    If `variables` are given, a subexpression without them counts as one term.
    """
    if variables and expr.free_symbols.isdisjoint(variables):
        return 1
    counts = [count_expanded_terms(argument, variables) for argument in expr.args]
    if expr.is_Add:
        return sum(counts)
    if expr.is_Mul:
        return int(sympy.prod(counts))
    if expr.is_Pow and expr.exp.is_Rational and abs(expr.exp) > 1:
        power = int(abs(expr.exp))
        return int(sympy.binomial(counts[0] + power - 1, power))
    return max(counts, default=1)


def to_float_array(matrix: Matrix) -> FloatArray:
    """Convert to an array, at generic values of any parameters."""
    return np.array([float(evaluate_precisely(entry)) for entry in matrix]).reshape(matrix.shape)


def find_pivots(matrix: Matrix) -> tuple[list[int], list[int]]:
    """Return the rows and columns of a largest invertible submatrix, preferring the first."""
    reduced_rows: list[tuple[int, int, list[Any]]] = []
    with mpmath.workdps(PRECISION_DIGITS):
        for i, entries in enumerate(matrix.tolist()):
            row = [
                mpmath.mpf(evaluate_precisely(entry).evalf(PRECISION_DIGITS)) if entry else 0
                for entry in entries
            ]
            for _, j, pivot_row in reduced_rows:
                if ratio := row[j] / pivot_row[j]:
                    row = [
                        _subtract_with_tolerance(a, ratio * b)
                        for a, b in zip(row, pivot_row, strict=True)
                    ]
            if any(row):
                reduced_rows.append((i, next(j for j, entry in enumerate(row) if entry), row))
    return [i for i, _, _ in reduced_rows], sorted(j for _, j, _ in reduced_rows)


def _subtract_with_tolerance(a: Any, b: Any) -> Any:
    return a - b if abs(a - b) > RELATIVE_TOLERANCE * abs(a) else 0


def compute_rank(matrix: Matrix) -> int:
    """Return the rank, at generic values of any parameters."""
    return len(find_pivots(matrix)[0])


def contains_rows(outer: Matrix, inner: Matrix) -> bool:
    """Return whether the rows of `outer` span those of `inner`."""
    return compute_rank(outer.col_join(inner)) == compute_rank(outer)


def invert_matrix(matrix: Matrix) -> Matrix:
    """Invert a small or rational matrix that is known to be invertible."""
    if is_rational(matrix):
        return DomainMatrix.from_Matrix(matrix).to_field().inv().to_Matrix()
    if matrix.is_diagonal():
        return sympy.diag(*(1 / entry for entry in matrix.diagonal()))
    if matrix.rows > MAX_ADJUGATE_ORDER:
        raise NoClosedFormError
    return simplify_matrix(
        matrix.adjugate(method="laplace") / simplify_expression(matrix.det(method="laplace"))
    )


def compute_row_basis(vectors: Iterable[Sequence[Expr]], width: int) -> Matrix:
    """Return a basis of the span of `vectors` as rows, in echelon form where that is cheap."""
    rows = list(dict.fromkeys(map(tuple, vectors)))
    matrix = sympy.ImmutableMatrix(len(rows), width, [entry for row in rows for entry in row])
    independent, columns = find_pivots(matrix)
    basis = matrix[independent, :]
    if len(columns) == sum(not all(map(is_zero, basis[:, j])) for j in range(width)):
        return sympy.ImmutableMatrix.eye(width)[columns, :]
    try:
        return simplify_matrix(invert_matrix(basis[:, columns]) @ basis)
    except NoClosedFormError:
        return basis


def orthogonalize_rows(rows: Matrix, covariance: Matrix) -> Matrix:
    """Make linearly independent `rows` uncorrelated, by Gram-Schmidt without normalization."""
    basis: list[tuple[Matrix, Matrix]] = []
    for i in range(rows.rows):
        row = rows[i, :]
        for previous, dual in basis:
            if coefficient := (rows[i, :] @ dual)[0]:
                row -= coefficient * previous
        row = simplify_matrix(row)
        variance = simplify_expression((row @ covariance @ row.T)[0])
        basis.append((row, covariance @ row.T / variance))
    return sympy.Matrix.vstack(rows[:0, :], *(row for row, _ in basis))


def group_indices(keys: Iterable[Hashable]) -> list[list[int]]:
    """Group the indices of equal keys, in order of first appearance."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def rank_values(values: Sequence[Expr]) -> list[int]:
    """Return the dense rank of each exact value; equal values tie however they are written."""
    numbers = {value: evaluate_precisely(value) for value in set(values)}
    distinct = sorted(numbers, key=numbers.__getitem__)
    ranks = dict.fromkeys(distinct[:1], 0)
    for a, b in pairwise(distinct):
        is_close = abs(numbers[a] - numbers[b]) <= RELATIVE_TOLERANCE * abs(numbers[a])
        ranks[b] = ranks[a] + (not (is_close and is_zero(a - b)))
    return [ranks[value] for value in values]


def round_to_rational_basis(rows: FloatArray) -> Matrix:
    """Return small rational rows near an approximately known subspace."""
    rows = rows.copy()
    for i in range(len(rows)):
        pivot = np.argmax(np.abs(rows[i]))
        unit = rows[i] / rows[i, pivot]
        rows -= np.outer(rows[:, pivot], unit)
        rows[i] = unit
    return sympy.ImmutableMatrix([[Fraction(x).limit_denominator(10) for x in r] for r in rows])

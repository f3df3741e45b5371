"""Mathematical notation for exact and numerical values, as results and reports show them."""

import math
import re

import sympy

from sufdim.population.algebra import Expr, Matrix, count_nodes, evaluate_precisely, simplify_matrix
from sufdim.utils.formatting import escape_text

PHI = sympy.Function("Phi")


def format_exact(expr: Expr) -> str:
    """Format an expression as SymPy reads it, sorting its terms only where that is fast."""
    return str(sympy.sstr(expr, order="none" if expr.has(sympy.erfc) else None))


def to_json_number(expr: Expr) -> float | None:
    """Return the value as a float, or None if it depends on a parameter."""
    return None if expr.free_symbols else float(evaluate_precisely(expr))


def abbreviate_expression(expr: Expr, max_length: int = 44) -> Expr:
    """Return an exact form of at most `max_length` characters, or else a decimal."""
    if expr in (sympy.oo, -sympy.oo):
        return expr
    if expr.free_symbols:
        return expr.evalf(4) if expr.has(sympy.Float) else _rewrite_with_phi(expr)
    if expr.has(sympy.Float, sympy.CRootOf) or count_nodes(expr, max_length) > max_length:
        return round_significant(expr)
    rewritten = _rewrite_with_phi(expr)
    return rewritten if len(str(rewritten)) <= max_length else round_significant(expr)


def format_inline(expr: Expr) -> str:
    """Format a number for use in a sentence."""
    return format_plain(abbreviate_expression(expr, 24))


def format_plain(expr: Expr) -> str:
    """Format an expression for a terminal."""
    text = _Printer({"full_prec": False, "min": -5, "max": 7}).doprint(expr)
    return escape_text(re.sub(r"\b(\d+)\.0\b", r"\1", text))


def format_assignment(combinations: Matrix, values: Matrix) -> str:
    """Format "z1 = 1, z2 + z3 = 0"."""
    pairs = zip(combinations, simplify_matrix(values), strict=True)
    return ", ".join(f"{combination} = {format_inline(value)}" for combination, value in pairs)


def format_interval(quantity: Expr, low: float, high: float) -> str:
    """Format "-1 < z1 <= 2", without infinite bounds."""
    return (
        f"{low + 0:g} < " * math.isfinite(low)
        + str(quantity)
        + f" <= {high + 0:g}" * math.isfinite(high)
    )


def _rewrite_with_phi(expr: Expr) -> Expr:
    return expr.replace(sympy.erfc, lambda x: 2 * PHI(-sympy.sqrt(2) * x))


def round_significant(number: Expr) -> Expr:
    """Round to four significant digits."""
    value = evaluate_precisely(number)
    return sympy.Float(value.evalf(4), 4) if value else sympy.S.Zero


class _Printer(sympy.StrPrinter):  # type: ignore[misc]
    def _print_Abs(self, expr: Expr) -> str:
        return f"|{self._print(expr.args[0])}|"

    def _print_Pow(self, expr: Expr, rational: bool = False) -> str:
        if expr.exp.is_Integer and expr.exp < -1:
            return f"1/{self._print(1 / expr)}"
        return str(super()._print_Pow(expr, rational))

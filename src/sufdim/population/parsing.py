"""Parsing of formulas to SymPy through an allow-list. No input is executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from numbers import Rational, Real
from typing import Any, NoReturn

import sympy

from sufdim.population.algebra import Expr, count_expanded_terms, count_nodes
from sufdim.population.expressions import NOISE, Where, evaluate_expression
from sufdim.utils.errors import InputError, Message

# These limits bound the time, and keep squares of values finite.
MAX_LENGTH = 1000
MAX_DEPTH = 20
MAX_EXPONENT = 40
MAX_TERMS = 5000
MAX_NODES = 2000
MAX_DIGITS = 300
MAX_MAGNITUDE = 1e100
# Derived: the relative rounding error of a computed fraction, or of the square of a computed root.
RECOVERY_TOLERANCE = 2e-15

PREDICTOR_PATTERN = re.compile(r"\b[zxZX]_?([0-9]+)\b")

_HALF = sympy.S.Half
_UNARY_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    **{name: getattr(sympy, name) for name in ("exp", "log", "sqrt", "sign", "floor", "erf")},
    **{name: getattr(sympy, name) for name in ("sin", "cos", "tan", "atan")},
    **{name: getattr(sympy, name) for name in ("sinh", "cosh", "tanh", "asinh")},
    "abs": sympy.Abs,
    "bernoulli": lambda x: Where(2 * x - 1 - sympy.erf(NOISE / sympy.sqrt(2)), 1, 0),
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
    "ceil": sympy.ceiling,
    "indicator": lambda x: Where(x, 1, 0),
    "logistic": lambda x: 1 / (1 + sympy.exp(-x)),
    "phi": lambda x: (1 + sympy.erf(x / sympy.sqrt(2))) / 2,
    "relu": lambda x: sympy.Max(x, 0),
    "round": lambda x: sympy.floor(x + _HALF),
}
_FUNCTIONS: dict[str, tuple[Callable[..., Expr], range]] = {
    **{name: (function, range(1, 2)) for name, function in _UNARY_FUNCTIONS.items()},
    "clip": (lambda x, low, high: sympy.Min(sympy.Max(x, low), high), range(3, 4)),
    "max": (sympy.Max, range(2, 11)),
    "min": (sympy.Min, range(2, 11)),
    "where": (lambda test, a, b: _build_choice(test, a, b), range(3, 4)),
}
_SYNONYMS = {
    "arctan": "atan",
    "expit": "logistic",
    "heaviside": "indicator",
    "i": "indicator",
    "ifelse": "where",
    "ln": "log",
    "pnorm": "phi",
    "sigmoid": "logistic",
}
_ARITHMETIC: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_COMPARISONS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Gt: lambda a, b: Where(a - b, 1, 0),
    ast.Lt: lambda a, b: Where(b - a, 1, 0),
    ast.GtE: lambda a, b: Where(b - a, 0, 1),
    ast.LtE: lambda a, b: Where(a - b, 0, 1),
    ast.NotEq: lambda a, b: _build_inequality(a, b),
    ast.Eq: lambda a, b: 1 - _build_inequality(a, b),
}
# Likely misspellings of a predictor or the noise, which must not become parameters.
_RESERVED_NAMES = re.compile(r"[zxyZXYE]|e[0-9]+|eps|epsilon|ε|noise|error|inf|nan")


def parse_formula(
    text: str, variables: Sequence[Expr] = (), values: Mapping[str, Expr] = {}
) -> Expr:
    """Parse a formula in the predictors `variables`, the noise e and positive parameters."""
    parser = FormulaParser(normalize_formula(text), variables, values)
    return parser.parse_node(parser.parse_tree(), depth=0)


def find_parameter_names(text: str) -> set[str]:
    """Return the names in a formula that are not functions, predictors, the noise or pi."""
    nodes = list(ast.walk(FormulaParser(normalize_formula(text), (), {}).parse_tree()))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}
    return {name for name in names if not PREDICTOR_PATTERN.fullmatch(name)} - {"e", "pi"}


def find_max_predictor_index(text: str) -> int:
    """Return the largest index of a predictor in a formula."""
    return max(map(int, PREDICTOR_PATTERN.findall(text)), default=0)


def parse_number(value: Any, role: Message) -> Expr:
    """Parse a number exactly: 0.1 is 1/10, and the floats nearest to 1/3 and √2 are those."""
    is_real = isinstance(value, Real)
    if is_real and (not value or 1 / MAX_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE):
        if not isinstance(value, Rational):
            return _recover_exact_value(float(str(value)))
        if value.denominator < 10**MAX_DIGITS:
            return sympy.Rational(int(value.numerator), int(value.denominator))
    if not str(value).strip():
        raise InputError("invalid_number.missing", role=role)
    try:
        number = parse_formula(str(value))
    except InputError as error:
        raise InputError("invalid_entry", role=role, cause=error) from error
    if not number.is_number:
        raise InputError("invalid_number.symbolic", role=role, value=value)
    return number


def _recover_exact_value(value: float) -> Expr:
    if is_rounded(value):
        for power, denominator in ((1, 10_000), (2, 100)):
            exact = Fraction(abs(value)) ** power
            simple = exact.limit_denominator(denominator)
            if exact < 1000 and abs(simple - exact) < RECOVERY_TOLERANCE * exact:
                return int(math.copysign(1, value)) * sympy.root(simple, power)
    return sympy.Rational(Fraction(repr(value)))


def is_rounded(value: object) -> bool:
    """Return whether `value` is a float with more than 12 significant digits."""
    return isinstance(value, float) and math.isfinite(value) and float(f"{value:.12g}") != value


def normalize_formula(text: object) -> str:
    """Check the length of a formula, drop a leading "y =", and normalize ^ and minus signs."""
    if not isinstance(text, str):
        raise InputError("invalid_formula.type", type_name=type(text).__name__)
    if len(text) > MAX_LENGTH:
        raise InputError("invalid_formula.length", length=len(text), limit=MAX_LENGTH)
    text = re.sub(r"^\s*[yY]\s*=(?!=)", "", text)
    return " ".join(text.replace("^", "**").replace("−", "-").split())


def _is_condition(node: ast.expr) -> bool:
    kind = type(getattr(node, "op", node))
    return kind in (ast.Compare, ast.And, ast.Or, ast.Not, ast.BitAnd, ast.BitOr, ast.Invert)


def _is_binary(expr: Expr) -> bool:
    return isinstance(expr, Where) and set(expr.args[1:]) == {sympy.S.Zero, sympy.S.One}


def _build_inequality(a: Expr, b: Expr) -> Expr:
    return a + b - 2 * a * b if _is_binary(a) and _is_binary(b) else Where(abs(a - b), 1, 0)


def _build_choice(test: Expr, a: Expr, b: Expr) -> Expr:
    if _is_binary(test):
        return Where(test.args[0], *((a, b) if test.args[1] == 1 else (b, a)))
    return Where(test, a, b)


def compute_degree(expr: Expr) -> float:
    """Return the total degree in all symbols, counting a function as its argument."""
    degrees = [compute_degree(argument) for argument in expr.args]
    if expr.is_Pow and expr.exp.is_number:
        return degrees[0] * abs(float(expr.exp))
    return sum(degrees) if expr.is_Mul else max(degrees, default=float(expr.is_Symbol))


@dataclass(frozen=True)
class FormulaParser:
    """Converts the syntax tree of `source`, node by node, within the limits on its size."""

    source: str
    variables: Sequence[Expr]
    values: Mapping[str, Expr]

    def parse_tree(self) -> ast.expr:
        try:
            return ast.parse(self.source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(
                "invalid_formula.syntax",
                part=_truncate_text(self.source),
                reason=str(getattr(error, "msg", error)),
            ) from error

    def get_source(self, node: ast.expr) -> str:
        """Return the text of `node`."""
        return ast.get_source_segment(self.source, node) or ""

    def reject(self, node: ast.expr, variant: str, **fields: Any) -> NoReturn:
        """Raise an error that quotes `node`."""
        raise InputError(
            f"invalid_formula.{variant}", part=_truncate_text(self.get_source(node)), **fields
        )

    def is_constant(self, expr: Expr) -> bool:
        """Return whether `expr` contains no random variable."""
        return not expr.has(NOISE, *self.variables)

    def parse_node(self, node: ast.expr, depth: int) -> Expr:
        if depth > MAX_DEPTH:
            raise InputError("invalid_formula.depth", limit=MAX_DEPTH)
        expr = self.build_node(node, lambda child: self.parse_node(child, depth + 1))
        if count_nodes(expr, MAX_NODES) > MAX_NODES or count_expanded_terms(expr) > MAX_TERMS:
            self.reject(node, "terms", limit=MAX_TERMS)
        if compute_degree(expr) > MAX_EXPONENT:
            self.reject(node, "degree", limit=MAX_EXPONENT)
        if expr.has(sympy.nan, sympy.zoo, sympy.I):
            self.reject(node, "not_real")
        if any(max(abs(r.p), r.q) > 10**MAX_DIGITS for r in expr.atoms(sympy.Rational)):
            self.reject(node, "digits", limit=MAX_DIGITS)
        if self.is_constant(expr) and not abs(evaluate_expression(expr, {})) <= MAX_MAGNITUDE:
            self.reject(node, "magnitude", limit=MAX_MAGNITUDE)
        return expr

    def build_node(self, node: ast.expr, parse_child: Callable[[ast.expr], Expr]) -> Expr:
        match node:
            case ast.Constant(value=int() | float() as value):
                return self.parse_literal(node, value)
            case ast.Name(id=name):
                return self.parse_name(node, name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                return -parse_child(operand) if isinstance(op, ast.USub) else parse_child(operand)
            case ast.UnaryOp(operand=operand):
                return 1 - self.parse_condition(operand, parse_child)
            case ast.BinOp(left=base, op=ast.Pow(), right=power):
                if _is_condition(base) and _is_condition(power):
                    self.reject(node, "condition_power")
                return self.build_power(node, parse_child(base), parse_child(power))
            case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
                return self.parse_chain(node, parse_child)
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as op, right=right):
                return self.join_conditions(isinstance(op, ast.BitAnd), [left, right], parse_child)
            case ast.BoolOp(op=op, values=parts):
                return self.join_conditions(isinstance(op, ast.And), parts, parse_child)
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in _COMPARISONS for op in ops
            ):
                pairs = zip(ops, pairwise(map(parse_child, [left, *rest])), strict=True)
                return sympy.Mul(*(_COMPARISONS[type(op)](*pair) for op, pair in pairs))
            case ast.IfExp(test=test, body=a, orelse=b):
                return _build_choice(
                    self.parse_condition(test, parse_child), parse_child(a), parse_child(b)
                )
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self.get_function(node, name, len(arguments))(*map(parse_child, arguments))
        self.reject(node, "not_allowed")

    def parse_literal(self, node: ast.expr, value: float) -> Expr:
        text = self.get_source(node)
        if isinstance(value, int):
            return sympy.Integer(int(value))
        if abs(int(text.lower().partition("e")[2] or 0)) > MAX_DIGITS:
            self.reject(node, "digits", limit=MAX_DIGITS)
        return sympy.Rational(Fraction(text))

    def parse_name(self, node: ast.expr, name: str) -> Expr:
        if self.variables and (match := PREDICTOR_PATTERN.fullmatch(name)):
            p = len(self.variables)
            if not 1 <= int(match[1]) <= p:
                self.reject(node, "predictor_index", p=p)
            return self.variables[int(match[1]) - 1]
        if self.variables and _RESERVED_NAMES.fullmatch(name):
            self.reject(node, "reserved_name")
        if name in _FUNCTIONS and name != "phi":
            self.reject(node, "function_name")
        known = {**self.values, "e": NOISE, "pi": sympy.pi}
        return known.get(name, sympy.Symbol(name, positive=True))

    def parse_chain(self, node: ast.expr, parse_child: Callable[[ast.expr], Expr]) -> Expr:
        """Parse a + b - c as one level of nesting, whatever its length."""
        steps = []
        while isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            steps.append((_ARITHMETIC[type(node.op)], node.right))
            node = node.left
        total = parse_child(node)
        for apply, operand in reversed(steps):
            total = apply(total, parse_child(operand))
        return total

    def build_power(self, node: ast.expr, base: Expr, power: Expr) -> Expr:
        if base == NOISE and not power.is_Integer:
            self.reject(node, "noise_power")
        constant = power.as_coeff_Add()[0] if power.free_symbols else power
        if abs(constant) > MAX_EXPONENT:
            self.reject(node, "exponent", limit=MAX_EXPONENT)
        if power.free_symbols and base.is_number and base.is_positive:
            return sympy.exp(power * sympy.log(base))
        return base**power

    def parse_condition(self, node: ast.expr, parse_child: Callable[[ast.expr], Expr]) -> Expr:
        if not _is_condition(node):
            self.reject(node, "not_condition")
        return parse_child(node)

    def join_conditions(
        self, is_conjunction: bool, parts: list[ast.expr], parse_child: Callable[[ast.expr], Expr]
    ) -> Expr:
        tests = [self.parse_condition(part, parse_child) for part in parts]
        return sympy.Mul(*tests) if is_conjunction else 1 - sympy.Mul(*(1 - test for test in tests))

    def get_function(self, node: ast.expr, name: str, count: int) -> Callable[..., Any]:
        key = _SYNONYMS.get(name.lower(), name.lower())
        if key not in _FUNCTIONS or name == "phi":
            known = ", ".join(sorted(n.replace("phi", "Phi") for n in self.list_functions()))
            self.reject(node, "unknown_function", name=name, known=known)
        function, counts = _FUNCTIONS[key]
        self.require_argument_count(node, key, count, counts)
        return function

    def list_functions(self) -> set[str]:
        """Return the names that may be called."""
        return set(_FUNCTIONS)

    def require_argument_count(
        self, node: ast.expr, name: str, count: int, counts: Sequence[int]
    ) -> None:
        """Raise unless `count` is one of `counts`."""
        if count not in counts:
            self.reject(node, "argument_count", name=name, counts=list(counts))


def _truncate_text(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."

"""Whether the moments that define an operator are finite.

For normal predictors, the growth of Y is compared with the normal density along many rays.

For other predictors, a mean is finite if the integrand is bounded by products of functions of one
independent variable each, all with finite means. By Tonelli's theorem it is infinite if the
integral over one variable diverges at generic values of the others.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import mpmath
import numpy as np
import sympy

from sufdim.population.algebra import Expr, NoClosedFormError, get_generic_value
from sufdim.population.bounds import bound_growth
from sufdim.population.distribution import NO_MOMENT_REQUIRED, Check, select_worst
from sufdim.population.expressions import NONSMOOTH_FUNCTIONS, Where, evaluate_expression
from sufdim.population.gaussian import GaussianProjection
from sufdim.population.integration import make_probe_points
from sufdim.population.latent import LatentVariables
from sufdim.population.marginals import Discrete
from sufdim.utils.errors import Message
from sufdim.utils.linalg import RANK_RTOL
from sufdim.utils.types import FloatArray

# Conventional: the measured order of a pole or an exponential rate is accurate to this margin.
ORDER_TOLERANCE = 0.01
# Conventional: a pole counts if it has a divergent order on this share of the lines that cross it.
MIN_POLE_SHARE = 0.1
POLE_DISTANCES = np.array([1e-5, 1e-7])
RAY_LENGTH = 1e6
# Tails are measured at distances 2^±200 and 2^±400, with enough bits to resolve 1 - 2^-400.
TAIL_EXPONENTS = (200, 400)
TAIL_BITS = 580
# Derived: at those distances each power of a logarithm changes a decay rate by 0.005.
MIN_DECAY_RATE = 0.03
# Derived: a growth rate this close to its critical value equals it, up to rounding.
RATE_TOLERANCE = 1e-9
# Conventional: growth that is faster than this power is treated as exponential.
MAX_POWER_GROWTH = 1e3
# Derived: a larger magnitude is about to overflow a double.
MAX_FINITE_VALUE = 1e300
# These limits bound the time only.
MAX_BOUNDING_TERMS = 2000
MAX_ARGUMENT_BITS = 1000

_X = sympy.Dummy()
_MPMATH_REDUCTIONS: dict[Any, Callable[[list[Any]], Any]] = {
    sympy.Add: mpmath.fsum,
    sympy.Mul: mpmath.fprod,
    sympy.Max: max,
    sympy.Min: min,
}

type Evaluator = Callable[[Expr, FloatArray], FloatArray]


def check_normal_moment(formula: Expr, projection: GaussianProjection, order: int) -> Check:
    """Check that E[|Y|^order |Z|²] is finite for normal variables."""
    if not order:
        return NO_MOMENT_REQUIRED
    bound = bound_growth(formula, projection.variables)
    if bound.has_all_moments:
        return Check("pass", Message("population_moments.slow_growth"))
    moment = "E|Y|" if order == 1 else f"E|Y|^{order}"
    if formula.free_symbols - set(projection.variables):
        return build_moment_check("undetermined", moment)
    checks = [
        _check_pole(formula, pole, projection, order, moment)
        for pole in sorted(bound.poles, key=str)
    ]
    return select_worst([*checks, _check_normal_tails(formula, projection, order, moment)])


def build_moment_check(variant: str, moment: str) -> Check:
    """Return a check of `moment`. A `variant` that is no status names the cause of a failure."""
    explanation = Message(f"population_moments.{variant}", moment=moment)
    match variant:
        case "pass" | "undetermined":
            return Check(variant, explanation)
    return Check("fail", explanation, {"moment": moment})


def _check_pole(
    formula: Expr, pole: Expr, projection: GaussianProjection, order: int, moment: str
) -> Check:
    orders = _measure_pole(formula, pole, projection.evaluate, projection.dimension)
    if len(orders):
        diverges = _is_divergent_pole(order * orders)
    elif pole.is_positive:
        diverges = False
    elif _is_definite_quadratic(pole, projection):
        # Random lines miss the only zero, so approach it along rays.
        rays = make_probe_points(projection.dimension, 64)[:, None]
        origin = np.linalg.lstsq(projection.loadings.T, -projection.mean)[0]
        values = np.abs(projection.evaluate(formula, origin + POLE_DISTANCES[:, None] * rays))
        pole_order = order * np.nanmedian(_compute_pole_orders(values))
        diverges = not pole_order < projection.dimension - ORDER_TOLERANCE
    else:
        return build_moment_check("undetermined", moment)
    if not diverges:
        return build_moment_check("pass", moment)
    explanation = Message("population_moments.pole", moment=moment, pole=str(pole))
    return Check("fail", explanation, {"pole": str(pole)})


def _measure_pole(
    formula: Expr, pole: Expr, evaluate: Evaluator, dimension: int, interior_only: bool = False
) -> FloatArray:
    """Return the order of `formula` at the zeros of the divisor `pole` on random lines."""
    starts, steps = (make_probe_points(dimension, 24, seed)[:, None] for seed in (1, 2))
    steps /= np.linalg.norm(steps, axis=-1, keepdims=True)

    def evaluate_magnitude(expr: Expr, t: FloatArray) -> FloatArray:
        return np.asarray(
            np.nan_to_num(np.abs(evaluate(expr, starts + t[..., None] * steps)), nan=np.inf)
        )

    t, half_width = np.zeros((len(starts), 1)), 10.0 if interior_only else 40.0
    is_zero_of_pole = np.ones(len(starts), dtype=bool)
    for level, count in enumerate((2001 if interior_only else 4001, *[41] * 11)):
        grid = t + np.linspace(-half_width, half_width, count)
        values = evaluate_magnitude(pole, grid)
        if interior_only and not level:
            # A divisor may also tend to zero at an end of the support, which is checked separately.
            is_minimum = (values < np.roll(values, 1, 1)) & (values < np.roll(values, -1, 1))
            is_minimum[:, [0, -1]] = False
            values, is_zero_of_pole = np.where(is_minimum, values, np.inf), is_minimum.any(axis=1)
        t = np.take_along_axis(grid, values.argmin(axis=1)[:, None], axis=1)
        half_width *= 2 / (count - 1)
    # At a zero, unlike at a positive minimum, a small step multiplies the magnitude.
    nearby = evaluate_magnitude(pole, t + POLE_DISTANCES[0] / 10)
    is_zero_of_pole &= (evaluate_magnitude(pole, t) <= nearby / 10).ravel()
    sides = (evaluate_magnitude(formula, t + side * POLE_DISTANCES) for side in (-1, 1))
    return np.asarray(np.fmax(*map(_compute_pole_orders, sides))[is_zero_of_pole])


def _compute_pole_orders(values: FloatArray) -> FloatArray:
    """Return a such that `values` at `POLE_DISTANCES` are proportional to distance^-a."""
    with np.errstate(all="ignore"):
        orders = np.log(values[..., 1] / values[..., 0]) / np.log(
            POLE_DISTANCES[0] / POLE_DISTANCES[1]
        )
    is_infinite = values[..., 1] > MAX_FINITE_VALUE
    capped: FloatArray = np.where(is_infinite, np.inf, orders)
    return capped


def _is_divergent_pole(orders: FloatArray) -> bool:
    return bool(len(orders) and np.mean(orders > 1 - ORDER_TOLERANCE) >= MIN_POLE_SHARE)


def _is_definite_quadratic(expr: Expr, projection: GaussianProjection) -> bool:
    polynomial = expr.as_poly(*projection.variables)
    if polynomial is None or not polynomial.is_homogeneous or polynomial.total_degree() != 2:
        return False
    hessian = np.array(sympy.hessian(expr, projection.variables), dtype=float)
    values = np.linalg.eigvalsh(hessian)
    return bool(np.sum(values > RANK_RTOL * np.abs(values).max()) == projection.dimension)


def _check_normal_tails(
    formula: Expr, projection: GaussianProjection, order: int, moment: str
) -> Check:
    """Compare the exponents in Y with that of the normal density, at the ends of long rays."""
    axes = np.eye(projection.dimension)
    diagonals = [a + side * b for (a, b), side in product(combinations(axes, 2), (-1, 1))]
    rays = np.vstack([axes, *diagonals, make_probe_points(projection.dimension, 2000)])
    rays = np.vstack([rays, -rays]) / np.linalg.norm(np.vstack([rays, rays]), axis=1)[:, None]
    powers = formula.atoms(sympy.Pow)
    exponents = [node.args[0] for node in formula.atoms(sympy.exp)]
    exponents += [abs(node.args[0]) for node in formula.atoms(sympy.sinh, sympy.cosh)]
    exponents += [power.exp * sympy.log(power.base) for power in powers if not power.exp.is_number]
    values = [projection.evaluate(exponent, RAY_LENGTH * rays) for exponent in exponents]
    rates = np.nan_to_num(np.array([np.zeros(len(rays)), *values])) / RAY_LENGTH**2 * 2 * order
    has_exponential_divisor = any(p.exp.is_negative and p.base.has(sympy.exp) for p in powers)
    if np.maximum(rates, 0).sum(axis=0).max() < 1 - ORDER_TOLERANCE and not has_exponential_divisor:
        return build_moment_check("pass", moment)
    overflows = np.isinf(projection.evaluate(formula, RAY_LENGTH * rays))
    if np.any(overflows & (rates.max(axis=0) > 1 - RATE_TOLERANCE)) and not formula.has(sympy.log):
        ray = rays[np.argmax(np.where(overflows, rates.max(axis=0), 0))] @ projection.loadings
        explanation = Message("population_moments.normal_tail", moment=moment)
        return Check("fail", explanation, {"direction": ray[:-1].round(6).tolist()})
    return build_moment_check("undetermined", moment)


def check_latent_moment(latent: LatentVariables, integrand: Expr, moment: str) -> Check:
    """Check that E|integrand| is finite. `moment` is its notation in the explanation."""
    integrand = _make_independent(latent, integrand)[0]
    try:
        cases = {integrand.xreplace(values) for values, _ in latent.list_assignments(integrand)}
    except NoClosedFormError:
        cases = {integrand}
    # A generic value cannot stand for a parameter in an exponent or a divisor.
    critical = [node.args[0] for node in integrand.atoms(sympy.exp, sympy.sinh, sympy.cosh)]
    critical += [p for p in integrand.atoms(sympy.Pow) if not p.exp.is_number or p.exp < 0]
    if any(latent.find_symbols(e) and e.free_symbols - set(latent.marginals) for e in critical):
        return build_moment_check("undetermined", moment)
    uncertain = [case for case in sorted(cases, key=str) if not _is_integrable(latent, case)]
    for case in uncertain:
        if _has_divergent_pole(latent, case):
            return build_moment_check("divisor", moment)
        if any(rate > -RATE_TOLERANCE for _, rate in _measure_ends(latent, case)):
            return build_moment_check("tail", moment)
    return build_moment_check("undetermined" if uncertain else "pass", moment)


def is_conditional_square_infinite(latent: LatentVariables, quantity: Expr, response: Expr) -> bool:
    """Try to prove that E[E[quantity | Y]²] is infinite, for a `quantity` that is not negative.

    It is if the square of `quantity` diverges in the tail of one variable, and the tail of Y is no
    heavier than that variable makes it. A large Y then has that cause with positive probability.
    """
    response, quantity = _make_independent(latent, response, quantity)
    symbols = latent.find_symbols(response, quantity)
    square_rates, response_rates, density_rates = (
        dict(_measure_ends(latent, expr, symbols)) for expr in (quantity**2, response, sympy.S.One)
    )
    for end, square_rate in square_rates.items():
        response_rate, density_rate = response_rates[end], density_rates[end]
        growth = response_rate - density_rate
        if (
            end[1].is_infinite
            and square_rate > -RATE_TOLERANCE
            and MIN_DECAY_RATE < growth < MAX_POWER_GROWTH
        ):
            tail_index = sympy.Rational(-density_rate / growth).limit_denominator(100)
            if _is_integrable(latent, abs(response) ** (tail_index * sympy.Rational(39, 40))):
                return True
    return False


def _make_independent(latent: LatentVariables, *exprs: Expr) -> list[Expr]:
    substitution = latent.make_independent(latent.find_symbols(*exprs))
    return [expr.xreplace(substitution) for expr in exprs]


def _is_integrable(latent: LatentVariables, integrand: Expr) -> bool:
    """Try to prove that E|integrand| is finite, for independent variables."""
    leaves: dict[Expr, Expr] = {}
    try:
        terms = _bound_by_products(latent, integrand, leaves)
    except NoClosedFormError:
        return False
    factors = set()
    for term in terms:
        powers = term.as_powers_dict()
        by_symbol: dict[tuple[Expr, ...], Expr] = defaultdict(lambda: sympy.S.One)
        for leaf, name in leaves.items():
            if name in powers:
                by_symbol[latent.find_symbols(leaf)] *= (
                    sympy.Abs(leaf, evaluate=leaf.is_Atom) ** powers[name]
                )
        factors |= set(by_symbol.values())
    return all(
        all(rate < -MIN_DECAY_RATE for _, rate in _measure_ends(latent, factor))
        and not _has_divergent_pole(latent, factor)
        for factor in factors
    )


def _bound_by_products(latent: LatentVariables, expr: Expr, leaves: dict[Expr, Expr]) -> set[Expr]:
    """Return products of univariate functions whose sum, times a constant, is at least |expr|.

    Each function is named by a positive symbol, which is added to `leaves`.
    """

    def bound_part(part: Expr) -> set[Expr]:
        return _bound_by_products(latent, part, leaves)

    def bound_product(parts: Iterable[Expr]) -> set[Expr]:
        terms = {sympy.S.One}
        for part in parts:
            terms = {a * b for b in bound_part(part) for a in terms}
            if len(terms) > MAX_BOUNDING_TERMS:
                raise NoClosedFormError
        return terms

    symbols = latent.find_symbols(expr)
    if not symbols or all(map(math.isfinite, latent.compute_bounds(expr))):
        return {sympy.S.One}
    # Two points measure the tail of a function only if it does not oscillate.
    oscillates = any(
        not all(map(math.isfinite, latent.compute_bounds(node.args[0])))
        for node in expr.atoms(sympy.sin, sympy.cos, sympy.tan, sympy.cot)
    )
    if len(symbols) == 1 and not oscillates:
        if isinstance(latent.marginals[symbols[0]], Discrete):
            raise NoClosedFormError
        return {leaves.setdefault(expr, sympy.Dummy(positive=True))}
    if expr.is_Add or isinstance(expr, NONSMOOTH_FUNCTIONS):
        return {sympy.S.One}.union(*map(bound_part, expr.args[isinstance(expr, Where) :]))
    if expr.is_Mul:
        return bound_product(expr.args)
    if expr.is_Pow and expr.exp.is_number:
        if expr.exp > 0:
            return {term**expr.exp for term in bound_part(expr.base)}
        parts = expr.base.args
        if expr.base.is_Add and all(latent.compute_bounds(part)[0] >= 0 for part in parts):
            # The arithmetic mean is at least the geometric mean.
            return bound_product(part ** (expr.exp / len(parts)) for part in parts)
    if isinstance(expr, sympy.sinh | sympy.cosh):
        return bound_part(sympy.exp(expr.args[0])) | bound_part(sympy.exp(-expr.args[0]))
    if isinstance(expr, sympy.exp) and len(terms := latent.expand(expr.args[0])) > 1:
        return bound_product(sympy.exp(term * coefficient) for term, coefficient in terms.items())
    # A logarithm grows more slowly than any power, and has all moments at an algebraic zero.
    if isinstance(expr, sympy.log | sympy.asinh) and (
        not expr.has(sympy.exp) or latent.compute_bounds(expr)[0] > -math.inf
    ):
        return {
            sympy.S.One,
            *(term ** sympy.Rational(1, 1000) for term in bound_part(expr.args[0])),
        }
    raise NoClosedFormError


def _has_divergent_pole(latent: LatentVariables, integrand: Expr) -> bool:
    symbols = latent.find_symbols(integrand)

    def evaluate_at_scores(expr: Expr, scores: FloatArray) -> FloatArray:
        return evaluate_expression(expr, latent.transform(symbols, scores))

    return any(
        _is_divergent_pole(
            _measure_pole(integrand, pole, evaluate_at_scores, len(symbols), interior_only=True)
        )
        for pole in bound_growth(integrand, symbols).poles
        if (bounds := latent.compute_bounds(pole))[0] <= 0 <= bounds[1]
    )


def _measure_ends(
    latent: LatentVariables, integrand: Expr, symbols: Sequence[Expr] = ()
) -> Iterator[tuple[tuple[Expr, Expr], float]]:
    """Yield each (variable, end of its support) with the growth rate of the integral there.

    The rate is the exponent of |integrand| x density x distance in the distance to infinity, or in
    the inverse distance to a finite end. The integral converges if it is negative. It is the
    largest over a few generic values of the other variables.
    """
    symbols = symbols or latent.find_symbols(integrand)
    scores = make_probe_points(len(symbols), 24)[: 8 if len(symbols) > 1 else 1]
    probes = latent.transform(symbols, scores)
    points = [dict(zip(probes, row, strict=True)) for row in zip(*probes.values(), strict=True)]
    for symbol in symbols:
        marginal = latent.marginals[symbol]
        if isinstance(marginal, Discrete):
            continue
        weighted = sympy.Mul(integrand, marginal.build_density(symbol), evaluate=False)
        for end in marginal.support:
            inward = 1 if end == marginal.support[0] else -1
            rates = [_measure_rate(weighted, point, symbol, end, inward) for point in points]
            yield (symbol, end), float(np.max(rates))


def _measure_rate(
    expr: Expr, point: Mapping[Expr, float], symbol: Expr, end: Expr, inward: int
) -> float:
    """Return the growth rate of |expr| x distance as `symbol` moves from `point` to `end`."""
    with mpmath.workprec(TAIL_BITS):
        values = {name: mpmath.mpf(value) for name, value in point.items()}
        sizes = []
        for exponent in TAIL_EXPONENTS:
            distance = mpmath.ldexp(1, exponent if end.is_infinite else -exponent)
            values[symbol] = -inward * distance if end.is_infinite else int(end) + inward * distance
            sizes.append(abs(_evaluate_unbounded(expr, values)) * distance)
        near, far = sizes
        if mpmath.isinf(far) or (far and not near):
            return math.inf
        return float(mpmath.log(far / near, 2) / int(np.ptp(TAIL_EXPONENTS))) if far else -math.inf


def _evaluate_unbounded(expr: Expr, values: Mapping[Expr, Any]) -> Any:
    """Evaluate `expr` at one point in mpmath, whose exponents do not overflow."""
    if expr.is_Atom:
        return values[expr] if expr in values else _to_mpmath(expr)
    parts = [_evaluate_unbounded(argument, values) for argument in expr.args]
    if isinstance(expr, Where):
        return parts[1] if parts[0] > 0 else parts[2]
    if expr.is_Pow:
        return mpmath.inf if not parts[0] and parts[1] < 0 else _to_real(mpmath.power(*parts))
    if expr.func in _MPMATH_REDUCTIONS:
        return _MPMATH_REDUCTIONS[expr.func](parts)
    argument = parts[0]
    if (
        expr.func not in (sympy.log, sympy.Abs, sympy.asinh)
        and mpmath.mag(argument) > MAX_ARGUMENT_BITS
    ):
        # The function is at its limit, and mpmath would need as many bits as the argument has.
        if isinstance(expr, sympy.floor | sympy.ceiling):
            return argument
        limit = {_X: float(mpmath.sign(argument)) * math.inf}
        return mpmath.mpf(float(evaluate_expression(expr.func(_X), limit)))
    name = {sympy.Abs: "fabs", sympy.ceiling: "ceil"}.get(expr.func, expr.func.__name__)
    return _to_real(getattr(mpmath, name)(argument))


def _to_mpmath(atom: Expr) -> Any:
    number = get_generic_value(atom) if atom.is_Symbol else atom
    return mpmath.mpf(number.evalf(mpmath.mp.dps)) if number.is_real else mpmath.nan


def _to_real(value: Any) -> Any:
    return mpmath.nan if mpmath.im(value) else mpmath.re(value)

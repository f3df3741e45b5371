"""Linearity and constant variance relative to a target, with a witness for each failure."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    evaluate_precisely,
    invert_matrix,
    is_zero,
    simplify_expression,
    simplify_matrix,
)
from sufdim.population.distribution import Check
from sufdim.population.estimates import (
    EQUALITY_TOLERANCE,
    ROUNDING_ERROR,
    ExactMatrix,
    OperatorUnavailableError,
    get_variants,
    pool_replicates,
)
from sufdim.population.expressions import (
    NONSMOOTH_FUNCTIONS,
    evaluate_expression,
    strip_increasing_functions,
)
from sufdim.population.latent import LatentVariables, Substitution, WeightedPoints
from sufdim.population.latent_moments import (
    ConditionalMoments,
    drop_zero_coefficients,
    stack_coefficients,
    sum_features,
)
from sufdim.population.marginals import Discrete, Elliptical
from sufdim.population.notation import (
    format_assignment,
    format_inline,
    format_interval,
    to_json_number,
)
from sufdim.population.slicing import FeatureReplicate, round_edges
from sufdim.utils.errors import Message
from sufdim.utils.results import Condition
from sufdim.utils.types import FloatArray

# Conventional: wide slices, each with at least a tenth of its intended probability.
WITNESS_SLICE_COUNT = 16
MIN_WITNESS_PROBABILITY = 0.1 / WITNESS_SLICE_COUNT
# Derived: a deviation of 4 stated errors is about 25 standard errors of the pooled replicates.
WITNESS_ERROR_FACTOR = 4

type Conditions = dict[Condition, Check]


@dataclass(frozen=True)
class ConditionalPoint:
    """The mean and covariance of X, given that the target's combinations equal `location`."""

    location: Matrix
    mean: Matrix
    covariance: Matrix


class TargetRegression:
    """The linear regression of X on the combinations `target`, which both conditions refer to.

    Attributes
    ----------
    residual_map : Matrix
        Maps X - E[X] to the residual of that regression.
    residual_covariance : Matrix
        The value of Cov(X | target) that constant variance requires.
    """

    def __init__(
        self,
        target: Matrix,
        variables: Sequence[Expr],
        mean: Matrix,
        covariance: Matrix,
        invert: Callable[[Matrix], Matrix] = invert_matrix,
    ) -> None:
        self._variables, self.combinations = variables, target @ sympy.Matrix(variables)
        self.slope = covariance @ target.T @ invert(simplify_matrix(target @ covariance @ target.T))
        self.residual_map = simplify_matrix(sympy.eye(len(mean)) - self.slope @ target)
        self.intercept = self.residual_map @ mean
        self.residual_covariance = simplify_matrix(self.residual_map @ covariance)
        pairs = combinations_with_replacement(range(len(mean)), 2)
        self.pairs = sorted(pairs, key=lambda pair: pair[0] != pair[1])

    def find_linearity_failure(
        self,
        points: Sequence[ConditionalPoint],
        resolve: Callable[[Expr], Expr] = simplify_expression,
    ) -> Check | None:
        """Return a failure if a mean is not linear. `resolve` evaluates differences and values."""
        for point in points:
            linear_mean = self.intercept + self.slope @ point.location
            for j, required in enumerate(linear_mean):
                if not is_zero(resolve(point.mean[j] - required)):
                    values = [(self._format_point(point), resolve(point.mean[j]))]
                    return self.build_failure("nonlinear", (j,), values, resolve(required))
        return None

    def find_variance_failure(
        self,
        points: Sequence[ConditionalPoint],
        resolve: Callable[[Expr], Expr] = simplify_expression,
    ) -> Check | None:
        """Return a failure if a covariance differs between `points`, or from the required one."""
        first = points[0]
        for pair, point in product(self.pairs, points[1:]):
            a, b = first.covariance[pair], point.covariance[pair]
            if a != b and not is_zero(resolve(a - b)):
                values = [
                    (self._format_point(p), resolve(p.covariance[pair])) for p in (first, point)
                ]
                return self.build_failure(
                    "variance_differs", pair, values, resolve(self.residual_covariance[pair])
                )
        for pair in self.pairs:
            if not is_zero(resolve(first.covariance[pair] - self.residual_covariance[pair])):
                values = [(self._format_point(first), resolve(first.covariance[pair]))]
                return self.build_failure(
                    "variance_wrong", pair, values, resolve(self.residual_covariance[pair])
                )
        return None

    def build_failure(
        self,
        variant: str,
        indices: tuple[int, ...],
        values: Sequence[tuple[str, Expr]],
        required: Expr,
        error: float | None = None,
    ) -> Check:
        """Return a failed check on the mean, variance or covariance of the predictors `indices`."""
        names = ", ".join(str(self._variables[j]) for j in dict.fromkeys(indices))
        conditional = f"{names} | {', '.join(map(str, self.combinations))}"
        quantity = (
            f"E[{conditional}]"
            if len(indices) == 1
            else f"{'Var' if len(set(indices)) == 1 else 'Cov'}({conditional})"
        )
        witness: dict[str, Any] = {
            "quantity": quantity,
            "required": to_json_number(required),
            "values": [
                {"at": location, "value": to_json_number(value)} for location, value in values
            ],
        }
        explanation = Message(
            f"population_condition.{variant}",
            quantity=quantity,
            locations=[location for location, _ in values],
            values=[format_inline(value) for _, value in values],
            required=format_inline(required),
            error=error,
        )
        return Check("fail", explanation, witness if error is None else witness | {"error": error})

    def _format_point(self, point: ConditionalPoint) -> str:
        return format_assignment(self.combinations, point.location)


def build_condition_pass(variant: str) -> Check:
    """Return a passed check with the given explanation."""
    return Check("pass", Message(f"population_condition.{variant}"))


def check_latent_conditions(
    latent: LatentVariables,
    centred: Matrix,
    target: Matrix,
    target_mean: Matrix,
    regression: TargetRegression,
) -> Conditions:
    """Prove each condition for the predictors `centred`, or find a witness against it.

    A condition passes only by proof. Without a proof or a witness it is undetermined.
    """
    residual_map = regression.residual_map
    given = [
        sympy.Add(*(c * term for term, c in latent.expand(t).items())) for t in target @ centred
    ]
    moments = ConditionalMoments(latent, centred, given)
    first = drop_zero_coefficients(
        {f: residual_map @ m for f, m in moments.first.items() if f != 1}
    )
    second = drop_zero_coefficients(
        {f: residual_map @ m @ residual_map.T for f, m in moments.second.items() if f != 1}
    )
    location = target_mean + sympy.Matrix(moments.given)

    def iterate_evidence() -> Iterator[tuple[Check | None, Check | None]]:
        """Yield checks of linearity and of constant variance, the most exact first."""
        if not first:
            constant = None if second else build_condition_pass("constant_by_proof")
            yield build_condition_pass("linear_by_proof"), constant
        if moments.is_complete and _is_invertible(latent, moments):
            mean = regression.intercept + regression.slope @ target_mean
            points = _list_conditional_points(latent, moments, location, mean)
            resolve = partial(_resolve_significant, latent)
            yield (
                regression.find_linearity_failure(points, resolve) if first else None,
                regression.find_variance_failure(points, resolve),
            )
        with suppress(OperatorUnavailableError):
            yield from _search_slices(latent, regression, location, first, second)

    linearity = variance = None
    for new_linearity, new_variance in iterate_evidence():
        linearity, variance = linearity or new_linearity, variance or new_variance
        if linearity and linearity.status == "fail" and not variance:
            variance = Check("fail", Message("population_condition.implied"), linearity.witness)
        if linearity and variance:
            break
    undetermined = Check("undetermined", Message("population_condition.undetermined"))
    return {"linearity": linearity or undetermined, "constant_variance": variance or undetermined}


def _list_conditional_points(
    latent: LatentVariables, moments: ConditionalMoments, location: Matrix, overall_mean: Matrix
) -> list[ConditionalPoint]:
    """Evaluate `location` and the conditional moments at simple values of their variables."""
    p = len(overall_mean)
    shift = sum_features(moments.first, (p, 1))
    covariance = sum_features(moments.second, (p, p)) - shift @ shift.T
    return [
        ConditionalPoint(
            latent.substitute_integrals(simplify_matrix(location.xreplace(values))),
            overall_mean + shift.xreplace(values),
            covariance.xreplace(values),
        )
        for values in _list_simple_points(latent, moments.symbols)
    ]


def _is_invertible(latent: LatentVariables, moments: ConditionalMoments) -> bool:
    """Return whether the given formulas determine their variables, one after another."""
    unknown = set(moments.symbols)
    for _ in moments.symbols:
        for expr in moments.given:
            if len(symbols := unknown & expr.free_symbols) == 1:
                inner = strip_increasing_functions(expr, list(symbols))
                polynomial = inner.as_poly(*symbols)
                if polynomial is not None and polynomial.degree() == 1:
                    low, high = latent.compute_bounds(polynomial.LC())
                    if low > 0 or high < 0 or _is_zero_only_on_null_set(latent, polynomial.LC()):
                        unknown -= symbols
    return not unknown


def _is_zero_only_on_null_set(latent: LatentVariables, expr: Expr) -> bool:
    """Return whether a nonzero `expr` is analytic in continuous variables."""
    is_continuous = len(latent.find_continuous(expr)) == len(latent.find_symbols(expr))
    return is_continuous and not expr.has(*NONSMOOTH_FUNCTIONS)


def _list_simple_points(latent: LatentVariables, symbols: Sequence[Expr]) -> list[Substitution]:
    """Return points inside the support with simple coordinates, which differ in one or two."""
    choices = []
    for symbol in symbols:
        marginal = latent.marginals[symbol]
        low, high = marginal.support
        if isinstance(marginal, Discrete):
            choices.append(list(marginal.values))
        elif high.is_infinite:
            choices.append(list(map(sympy.Integer, (1, 2, 3) if low == 0 else (1, 2, -1))))
        else:
            # Small enough that the point is inside a sphere too.
            count = len(symbols) if isinstance(marginal, Elliptical) else 1
            unit = sympy.S.Half ** math.ceil(math.log2(2 * count / high))
            choices.append([unit, unit / 2, -unit if low < 0 else 3 * unit / 2])
    base = {symbol: values[0] for symbol, values in zip(symbols, choices, strict=True)}
    changes = [
        {s: value} for s, values in zip(symbols, choices, strict=True) for value in values[1:]
    ]
    return [base, *(base | change for change in changes)]


def _resolve_significant(latent: LatentVariables, expr: Expr) -> Expr:
    """Return `expr` exactly or as a float, and zero if it is within its numerical error."""
    if expr.has(sympy.Float):
        # Only a location holds floats, and it does so only if the mean is numerical.
        return sympy.S.Zero
    estimate = latent.resolve(sympy.Matrix([expr]))
    if isinstance(estimate, ExactMatrix):
        return estimate.value[0]
    variants = estimate.variants.ravel()
    rounding = EQUALITY_TOLERANCE * abs(evaluate_precisely(expr))
    is_significant = abs(variants[0]) > WITNESS_ERROR_FACTOR * np.ptp(variants) + rounding
    return sympy.Float(variants[0]) if is_significant else sympy.S.Zero


def _search_slices(
    latent: LatentVariables,
    regression: TargetRegression,
    location: Matrix,
    first: dict[Expr, Matrix],
    second: dict[Expr, Matrix],
) -> Iterator[tuple[Check | None, Check | None]]:
    """Yield failures of each condition on slices of the target's combinations and their products.

    Under the conditions the residual has mean zero and a constant second moment on any slice of a
    function of the target, however wide, so the only error is that of integration.
    """
    location = latent.substitute_integrals(location)
    statistics = list(zip(regression.combinations, location, strict=True))
    statistics += [(a * b, s * t) for (a, s), (b, t) in combinations(statistics[:4], 2)]
    required = get_variants(latent.resolve(regression.residual_covariance))
    p = len(required[0])
    scales = np.sqrt(np.abs(np.diag(required[0])))
    # Numerical integrals in the coefficients have about the relative error of this covariance.
    relative_error = EQUALITY_TOLERANCE + np.ptp(required, axis=0).max() / scales.max() ** 2
    min_errors = relative_error * np.outer(np.r_[1, scales], np.r_[1, scales])
    envelope = sympy.Add(1, *(abs(feature) for feature in (*first, *second)))
    replicates = latent.draw_replicates(envelope, location, log2_size=14)
    coefficients = stack_coefficients(latent, first, second, np.eye(p))
    for name, statistic in statistics:
        intervals, variants = _average_over_slices(name, statistic, replicates, coefficients)
        if len(intervals) < 2:
            continue
        errors = np.abs(variants - variants[0]).max(axis=0) + min_errors
        means, mean_errors = variants[0, :, 1:, 0], errors[:, 1:, 0]
        is_nonzero = np.abs(means) > WITNESS_ERROR_FACTOR * mean_errors
        if is_nonzero.any():
            with np.errstate(all="ignore"):
                scores = np.where(is_nonzero, np.abs(means) / scales, 0)
            i, j = map(int, np.unravel_index(scores.argmax(), scores.shape))
            values, error = [(intervals[i], sympy.Float(means[i, j]))], float(mean_errors[i, j])
            yield (
                regression.build_failure("nonlinear_on_slice", (j,), values, sympy.S.Zero, error),
                None,
            )
        else:
            squares = variants[0, :, 1:, 1:] - np.eye(p) + required[0]
            yield (
                None,
                _compare_slice_variances(
                    regression, intervals, squares, errors[:, 1:, 1:], required[0]
                ),
            )


def _average_over_slices(
    name: Expr,
    statistic: Expr,
    replicates: list[WeightedPoints],
    coefficients: dict[Expr, FloatArray],
) -> tuple[list[str], FloatArray]:
    """Return the occupied intervals of `statistic`, and variants of the features' means in each."""
    sliced = [
        FeatureReplicate(evaluate_expression(statistic, points), weights, points, coefficients)
        for points, weights in replicates
    ]
    levels = np.arange(1, WITNESS_SLICE_COUNT) / WITNESS_SLICE_COUNT
    quantiles = np.quantile(sliced[0].y, levels, weights=sliced[0].weights, method="inverted_cdf")
    edges = round_edges(quantiles, 2)
    sums = np.array([replicate.sum_slices(edges) for replicate in sliced])
    occupied = np.flatnonzero(sums[:, :, 0, 0].min(axis=0) > MIN_WITNESS_PROBABILITY)
    ends = np.r_[-np.inf, edges, np.inf]
    intervals = [format_interval(name, ends[i], ends[i + 1]) for i in occupied]
    return intervals, pool_replicates(sums[:, occupied] / sums[:, occupied, :1, :1])


def _compare_slice_variances(
    regression: TargetRegression,
    intervals: list[str],
    squares: FloatArray,
    errors: FloatArray,
    required: FloatArray,
) -> Check | None:
    """Return a failure if a second moment of the residual differs between two `intervals`."""
    for j, k in regression.pairs:
        entries = squares[:, j, k]
        extremes = sorted([int(entries.argmin()), int(entries.argmax())])
        error = float(errors[extremes, j, k].sum())
        if np.ptp(entries) > WITNESS_ERROR_FACTOR * error + ROUNDING_ERROR:
            values = [(intervals[i], sympy.Float(entries[i])) for i in extremes]
            return regression.build_failure(
                "variance_on_slices", (j, k), values, sympy.Float(required[j, k]), error
            )
    return None

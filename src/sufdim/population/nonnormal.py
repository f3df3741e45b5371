"""A response of non-normal predictors: exact moments where they exist, and slicing elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from itertools import product
from operator import add
from typing import get_args

import numpy as np
import sympy

from sufdim.moments import RequiredMoments
from sufdim.operators import Operator
from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    is_zero,
    simplify_expression,
    simplify_matrix,
)
from sufdim.population.central_subspace import check_span_sufficiency, search_central_subspace
from sufdim.population.closed_forms import ClassMoments, find_class_indicators, sum_over_classes
from sufdim.population.conditions import (
    Conditions,
    TargetRegression,
    build_condition_pass,
    check_latent_conditions,
)
from sufdim.population.distribution import (
    NO_MOMENT_REQUIRED,
    Check,
    InverseMomentName,
    InverseMoments,
    get_response_order,
)
from sufdim.population.estimates import (
    Estimate,
    ExactMatrix,
    NumericalMatrix,
    OperatorUnavailableError,
    combine_estimates,
    get_variants,
    is_zero_estimate,
    require_decidable_switches,
    require_parameter_values,
)
from sufdim.population.existence import (
    build_moment_check,
    check_latent_moment,
    is_conditional_square_infinite,
)
from sufdim.population.expressions import (
    NOISE,
    SWITCH_FUNCTIONS,
    Where,
    evaluate_at_points,
    evaluate_expression,
    require_real,
)
from sufdim.population.latent_moments import (
    ConditionalMoments,
    compute_covariance,
    compute_mean,
    drop_zero_coefficients,
    stack_coefficients,
    sum_features,
)
from sufdim.population.marginals import Discrete
from sufdim.population.piecewise import T, compare_points, get_branches, split_monotone
from sufdim.population.slicing import (
    FeatureReplicate,
    Replicate,
    compute_sliced_moments,
    tabulate_slices,
)
from sufdim.population.specification import NonNormalPredictors
from sufdim.utils.errors import InputError
from sufdim.utils.results import Condition
from sufdim.utils.types import FloatArray

# Conventional: dividing by a class's probability then adds at most 1% of error.
MIN_MASS_TO_ERROR = 100


class NonNormalDistribution:
    """Y = formula(X, e) for non-normal X and standard normal e."""

    def __init__(self, source: NonNormalPredictors, formula: Expr) -> None:
        self.predictors, self.has_density = source.moments, source.has_density
        self._source, self._latent, self._original_formula = source, source.latent, formula
        self._variables = (*self.predictors.variables, NOISE)
        self._composition = dict(zip(self.predictors.variables, source.vector, strict=True))
        self._symbols = self._latent.find_symbols(source.vector, NOISE)
        require_decidable_switches(formula, self._variables)
        probes = self._latent.make_probes(self._symbols, 4000)
        points = np.c_[source.evaluate_vector(probes), probes[NOISE]]
        require_real(formula, self._variables, points, "response")
        self._search, self.cancelled_count = search_central_subspace(
            self._resolve_switches(formula), self.predictors, points[::4, :-1]
        )
        self._response = self._search.formula.xreplace(self._composition)
        self._order = self._search.order.xreplace(self._composition)
        self._get_sliced_moments = cache(self._compute_sliced_moments)
        self._get_conditional_check = cache(self._check_conditional_moment)
        self._get_moment_check = cache(partial(check_latent_moment, self._latent))

    def compute_inverse_moment(self, moment: InverseMomentName) -> Estimate:
        moments = self._moments
        features = moments.first if moment in ("sir", "cume") else moments.first | moments.second
        if not set(features) - {1}:
            return ExactMatrix(sympy.zeros(self.predictors.count), ("latent_moments",))
        with suppress(NoClosedFormError, OperatorUnavailableError):
            if self._classes:
                total = sum_over_classes(moment, self._classes, self._source.precision)
                return self._resolve_kernel(total)
            if self._is_invertible and moment != "cume":
                return self._resolve_kernel(self._integrate_square(moment))
        needs_fourth_moment = moment in ("save", "second") and not self._has_finite_range
        if needs_fourth_moment or self._square_check.status == "pass":
            try:
                return self._get_sliced_moments(2)[moment]
            except OperatorUnavailableError:
                if needs_fourth_moment:
                    raise
        return self._get_sliced_moments(1)[moment]

    def compute_slope(self) -> Estimate:
        return self._latent.resolve(self._slope)

    def compute_hessian(self, residual: bool) -> Estimate:
        response, moments = self._residual if residual else (self._rotated_response, self._moments)
        return self._resolve_kernel(
            self._sum_covariances(response, moments.second, self.predictors.count)
        )

    def compute_variance(self) -> Estimate:
        response = self._rotated_response
        return self._latent.resolve(
            sympy.Matrix([compute_covariance(self._latent, response, response)])
        )

    def check_moments(self, operator: Operator) -> Check:
        response, required = self._rotated_response, operator.required_moments
        if RequiredMoments.SLICE_COVARIANCES in required:
            return self._get_conditional_check(is_central=operator.name == "save")
        if not get_response_order(operator):
            return NO_MOMENT_REQUIRED
        if RequiredMoments.CURVATURE in required:
            return self._get_moment_check(response * _sum_squares(self._moments), "E[|Y| |Z|^2]")
        if RequiredMoments.SLOPE in required:
            check = self._get_moment_check(response**2, "E|Y|^2")
        else:
            check = self._get_moment_check(
                response * sympy.sqrt(_sum_squares(self._moments)), "E[|Y| |Z|]"
            )
        if check.status != "pass":
            return check
        try:
            residual, moments = self._residual
        except OperatorUnavailableError as error:
            return Check("undetermined", error)
        integrand = self._latent.substitute_integrals(residual * _sum_squares(moments))
        return self._get_moment_check(integrand, "E[|residual| |Z|^2]")

    def find_target(self) -> Matrix:
        is_minimal = (
            self._is_central() if self.has_density else not self._search.has_inactive_predictor
        )
        if not is_minimal:
            raise InputError("target_required.unconfirmed")
        return self._search.rows

    def check_sufficiency(self, target: Matrix) -> Check:
        return check_span_sufficiency(
            target, self._search.rows, self.predictors.variables, self._is_central
        )

    def check_conditions(self, target: Matrix) -> Conditions:
        if target.rows in (0, target.cols):
            return dict.fromkeys(get_args(Condition), build_condition_pass("trivial"))
        source, latent = self._source, self._latent
        regression = TargetRegression(
            target,
            self.predictors.variables,
            source.mean,
            source.covariance,
            latent.invert_covariance,
        )
        conditions = check_latent_conditions(
            latent, source.centred, target, target @ source.mean, regression
        )
        if source.is_elliptical:
            conditions["linearity"] = build_condition_pass("elliptical")
        return conditions

    def tabulate_inverse_moments(self) -> InverseMoments:
        if not set(self._moments.first | self._moments.second) - {1}:
            return InverseMoments(())
        replicates = self._iterate_replicates(self._rotated_response, 1, log2_size=14)
        return tabulate_slices(replicates, np.eye(self.predictors.count))

    def draw_sample(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        require_parameter_values(self._original_formula, self._variables, "sampling")
        points = self._latent.transform(self._symbols, rng.standard_normal((n, len(self._symbols))))
        X = self._source.evaluate_vector(points)
        y = evaluate_at_points(self._original_formula, self._variables, np.c_[X, points[NOISE]])
        return X, y.copy()

    def _is_central(self) -> bool:
        return self.has_density and (self._search.is_polynomial or self._search.is_confirmed)

    def _resolve_switches(self, formula: Expr) -> Expr:
        """Replace each comparison, abs, max or min whose outcome is constant on the support."""

        def resolve_switch(node: Expr) -> Expr:
            switch, branches = get_branches(node)
            if not switch.free_symbols <= set(self._variables):
                return node
            low, high = self._latent.compute_bounds(switch.xreplace(self._composition))
            has_atom = not (self.has_density and switch.is_polynomial())
            for side, distance in ((1, low), (-1, -high)):
                is_zero_harmless = not has_atom or branches[0] == branches[side]
                if distance > 0 or (distance == 0 and is_zero_harmless):
                    return branches[side]
            return node

        return formula.replace(lambda node: isinstance(node, SWITCH_FUNCTIONS), resolve_switch)

    @cached_property
    def _moments(self) -> ConditionalMoments:
        return ConditionalMoments(self._latent, self._source.centred, [self._order])

    @cached_property
    def _rotated_response(self) -> Expr:
        return self._response.xreplace(self._moments.projection)

    @cached_property
    def _slope(self) -> Matrix:
        covariances = self._sum_covariances(self._rotated_response, self._moments.first, 1)
        return self._latent.collapse_integrals(
            simplify_matrix(self._source.precision @ covariances)
        )

    @cached_property
    def _residual(self) -> tuple[Expr, ConditionalMoments]:
        terms = self._latent.expand(self._response - (self._slope.T @ self._source.vector)[0])
        residual = sympy.Add(
            *(simplify_expression(c) * term for term, c in terms.items() if term != 1)
        )
        moments = ConditionalMoments(self._latent, self._source.centred, [residual])
        return moments.given[0], moments

    def _sum_covariances(
        self, response: Expr, coefficients: Mapping[Expr, Matrix], width: int
    ) -> Matrix:
        """Return the covariance of `response` with a sum of features."""
        terms = (compute_covariance(self._latent, response, f) * m for f, m in coefficients.items())
        return sum(terms, sympy.zeros(self.predictors.count, width))

    def _resolve_kernel(self, moment: Matrix) -> Estimate:
        precision, moment = map(self._latent.collapse_integrals, (self._source.precision, moment))
        kernel = self._latent.resolve(precision @ moment @ precision)
        if self.predictors.covariance_variants and not is_zero_estimate(kernel):
            # The operator in Z coordinates is numerical even where its kernel is exact.
            return combine_estimates(lambda k, _: k, kernel, self.predictors.covariance_variants)
        return kernel

    @cached_property
    def _is_invertible(self) -> bool:
        """Whether Y determines its only variable up to a symmetry, and so the features."""
        moments = self._moments
        if len(moments.symbols) != 1 or not moments.is_complete:
            return False
        (symbol,), (order,) = moments.symbols, moments.given
        marginal = self._latent.marginals[symbol]
        if isinstance(marginal, Discrete):
            return all((order.xreplace({symbol: value})).is_Rational for value in marginal.values)
        low, high = marginal.support
        with suppress(NoClosedFormError):
            pieces = split_monotone(
                order.xreplace({symbol: T}), sympy.S.Zero if moments.symmetries else low
            )
            inside = [piece for piece in pieces if compare_points(piece.low, high) < 0]
            return len(inside) == 1 and bool(inside[0].slope)
        return False

    def _integrate_square(self, moment: InverseMomentName) -> Matrix:
        """Return the mean square of a conditional moment whose features are functions of Y."""
        moments, latent, source = self._moments, self._latent, self._source
        terms = list(moments.first.items())
        if moment != "sir":
            products = [(f * g, -a @ b.T) for (f, a), (g, b) in product(terms, repeat=2)]
            totals: dict[Expr, Matrix] = defaultdict(lambda: 0 * source.covariance)
            totals[sympy.S.One] = -source.covariance
            for feature, matrix in [
                *moments.second.items(),
                *(products if moment == "save" else ()),
            ]:
                for term, coefficient in latent.expand(feature).items():
                    totals[term] += coefficient * matrix
            terms = list(drop_zero_coefficients(totals).items())
        metric = sympy.eye(1) if moment == "sir" else source.precision
        squares = (
            compute_mean(latent, f * g) * a @ metric @ b.T
            for (f, a), (g, b) in product(terms, repeat=2)
        )
        return sum(squares, 0 * source.covariance)

    @cached_property
    def _classes(self) -> list[ClassMoments]:
        """The moments of each class of Y, if Y is a label with few comparisons."""
        latent, moments, p = self._latent, self._moments, self.predictors.count
        try:
            indicators = self._find_class_indicators()
        except NoClosedFormError:
            return []
        sums = []
        for indicator in indicators[:-1]:
            signs = indicator.replace(Where, lambda switch, *_: (1 + sympy.sign(switch)) / 2)
            first = self._sum_covariances(signs, moments.first, 1)
            second = self._sum_covariances(signs, moments.second, p)
            sums.append((compute_mean(latent, signs), first, second))
        if not sums:
            return []
        # Taking the last class by difference keeps the rank exact with numerical integrals.
        masses, firsts, seconds = zip(*sums, strict=True)
        sums.append((1 - sum(masses), -reduce(add, firsts), -reduce(add, seconds)))
        # A class that is empty on the support leaves only rounding error to divide by.
        probabilities = get_variants(latent.resolve(sympy.Matrix([s[0] for s in sums])))[..., 0]
        is_resolved = probabilities[0] > MIN_MASS_TO_ERROR * np.ptp(probabilities, axis=0)
        classes = [ClassMoments(m, a / m, b / m) for m, a, b in sums if not is_zero(m)]
        return classes if len(classes) == is_resolved.sum() else []

    def _find_class_indicators(self) -> list[Expr]:
        latent, (order,) = self._latent, self._moments.given
        indicators = [indicator for _, indicator in find_class_indicators(order)]
        factors = {node.args[0] for node in sympy.Tuple(*indicators).atoms(Where)}
        if len(factors) > 2 and any(len(latent.find_symbols(factor)) > 1 for factor in factors):
            raise NoClosedFormError
        # Given the discrete variables, a switch that is constant may be zero.
        for switch in factors | {node.args[0] for node in order.atoms(Where, sympy.sign)}:
            for values, _ in latent.list_assignments(switch):
                if not latent.find_symbols(sympy.expand(switch.xreplace(values))):
                    raise NoClosedFormError
        return indicators

    @cached_property
    def _square_check(self) -> Check:
        """Whether the second moment of X has a finite square, given the variables of Y."""
        integrand = self._latent.substitute_integrals(_sum_squares(self._moments)) ** 2
        return self._get_moment_check(integrand, "E|Z|^4")

    @cached_property
    def _has_finite_range(self) -> bool:
        """Whether continuous variables enter Y only through comparisons and signs."""

        def find_value_symbols(expr: Expr) -> set[Expr]:
            parts = expr.args[isinstance(expr, Where | sympy.sign) :]
            return {expr} if expr.is_Symbol else set().union(*map(find_value_symbols, parts))

        return not self._latent.find_continuous(sympy.Tuple(*find_value_symbols(self._order)))

    def _check_conditional_moment(self, is_central: bool) -> Check:
        """Check that Cov(Z | Y), or else E[Z Z' | Y], has a finite mean square."""
        moment = "E|Cov(Z | Y)|^2" if is_central else "E|E[Z Z' | Y]|^2"
        if self._has_finite_range or self._square_check.status == "pass":
            return build_moment_check("pass", moment)
        moments, latent = self._moments, self._latent
        trace = _sum_squares(moments)
        if is_central:
            mean = sum_features(moments.first, (self.predictors.count, 1))
            trace = sympy.Add(*(c * f for f, c in latent.expand(trace - mean.dot(mean)).items()))
        trace = latent.substitute_integrals(trace)
        if self._is_invertible:
            return self._get_moment_check(trace**2, moment)
        if moments.is_complete and is_conditional_square_infinite(latent, trace, moments.given[0]):
            return build_moment_check("tail", moment)
        return build_moment_check("undetermined", moment)

    def _iterate_replicates(
        self, response: Expr, power: int, log2_size: int = 16
    ) -> Iterator[Replicate]:
        """Yield Sobol points that resolve the mean of |X|^(2 x `power`)."""
        moments, latent = self._moments, self._latent
        envelope = latent.substitute_integrals(_sum_squares(moments)) ** power
        replicates = latent.draw_replicates(
            envelope, response, *moments.first, *moments.second, log2_size=log2_size
        )
        whitening = np.linalg.inv(self.predictors.float_root)
        coefficients = stack_coefficients(latent, moments.first, moments.second, whitening)
        for points, weights in replicates:
            yield FeatureReplicate(
                evaluate_expression(response, points), weights, points, coefficients
            )

    def _compute_sliced_moments(self, power: int) -> dict[InverseMomentName, Estimate]:
        names = (
            get_args(InverseMomentName) if power == 2 or self._has_finite_range else ("sir", "cume")
        )
        replicates = self._iterate_replicates(self._moments.given[0], power)
        kernels = compute_sliced_moments(
            replicates, np.linalg.inv(self.predictors.float_root), names
        )
        if not (covariance := self.predictors.covariance_variants):
            return dict(kernels)
        # The slices were whitened with the value of Σ, so add the effect of its error.
        correction = np.linalg.solve(covariance.variants, covariance.variants[0])
        return {
            name: NumericalMatrix(correction @ k.variants @ correction.mT, k.methods)
            for name, k in kernels.items()
        }


def _sum_squares(moments: ConditionalMoments) -> Expr:
    """Return 1 plus the conditional mean of |X - E[X]|²."""
    return sympy.Add(1, *(feature * matrix.trace() for feature, matrix in moments.second.items()))

"""A response on a finite support, where every moment is a finite sum."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from sufdim.operators import Operator
from sufdim.population.algebra import (
    Expr,
    Matrix,
    compute_row_basis,
    group_indices,
    is_zero,
    rank_values,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.central_subspace import search_central_subspace, summarize_distribution
from sufdim.population.conditions import ConditionalPoint, TargetRegression, build_condition_pass
from sufdim.population.distribution import (
    NO_MOMENT_REQUIRED,
    SUFFICIENCY_UNDETERMINED,
    SUFFICIENT,
    Check,
    InverseMomentName,
    InverseMoments,
    ResponseSlice,
    get_response_order,
    select_worst,
)
from sufdim.population.estimates import (
    EQUALITY_TOLERANCE,
    Estimate,
    ExactMatrix,
    NumericalMatrix,
    combine_estimates,
    require_decidable_switches,
    require_parameter_values,
)
from sufdim.population.existence import check_normal_moment
from sufdim.population.expressions import (
    NOISE,
    evaluate_at_points,
    evaluate_expression,
    find_linear_span,
)
from sufdim.population.gaussian import Gaussian, GaussianExpectations
from sufdim.population.integration import iterate_normal_replicates, make_probe_points
from sufdim.population.notation import format_assignment
from sufdim.population.slicing import (
    PointReplicate,
    Replicate,
    compute_sliced_moments,
    tabulate_slices,
)
from sufdim.population.support import FiniteSupport, SubsetMoments, to_sympy_matrix
from sufdim.utils.errors import InputError, Message
from sufdim.utils.results import Condition
from sufdim.utils.types import FloatArray

METHOD = "finite_sums"
MAX_STRATA = 12
MAX_SUPPORT_EXPONENT = 1000

_NOISE = Gaussian((NOISE,), sympy.ImmutableMatrix([0]), sympy.ImmutableMatrix([1]))


class FiniteDistribution:
    """Y at each point of a support: a number, or a function of the noise e."""

    has_density = False

    def __init__(self, support: FiniteSupport, response: Expr | Sequence[Expr]) -> None:
        self.predictors, self._support = support.predictors, support
        self._points, self.cancelled_count = to_float_array(support.points), 0
        if isinstance(response, Sequence):
            self._formula, self._values = None, list(response)
        else:
            self._formula, self._values = response, self._evaluate_on_support(response)
            if response.has(NOISE):
                search, self.cancelled_count = search_central_subspace(
                    response, self.predictors, self._points
                )
                if search.formula != response:
                    self._formula = search.formula
                    self._values = self._evaluate_on_support(search.formula)
        self._is_noisy = any(value.has(NOISE) for value in self._values)
        self._expectations = GaussianExpectations(_NOISE)

    def compute_inverse_moment(self, moment: InverseMomentName) -> Estimate:
        support = self._support
        if len(self._classes) == 1:
            return ExactMatrix(sympy.zeros(self.predictors.count), ("independence",))
        if self._is_noisy:
            return self._sliced_moments[moment]
        if moment == "cume":
            require_parameter_values(sympy.Tuple(*self._values), (), "ordering")
        total = DomainMatrix.zeros(support.covariance.shape, support.field)
        cumulative = total[:, :1]
        for _, part in self._classes:
            if moment in ("sir", "cume"):
                cumulative += part.mean * part.mass
                column = part.mean if moment == "sir" else cumulative
                total += column * part.mass * column.transpose()
            else:
                square = part.covariance if moment == "save" else part.second
                total += square * part.mass * support.precision * square
        # Expanding the squares keeps the long numbers of Σ⁻¹ out of most terms.
        if moment == "save":
            for _, part in self._classes:
                total -= part.covariance * (part.mass + part.mass)
            total += support.covariance
        elif moment == "second":
            total -= support.covariance
        return ExactMatrix(support.to_kernel(total), (METHOD,))

    def compute_slope(self) -> Estimate:
        return self._compute_response_moment(
            lambda part: part.mean, lambda m: to_sympy_matrix(self._support.precision * m)
        )

    def compute_hessian(self, residual: bool) -> Estimate:
        support = self._support
        kernel = self._compute_response_moment(
            lambda part: part.second - support.covariance, support.to_kernel
        )
        if not residual:
            return kernel

        def subtract_trend(curvature: Any, slope: Any, *third_moments: Any) -> Any:
            return reduce(
                operator.sub, (slope[j, 0] * t for j, t in enumerate(third_moments)), curvature
            )

        third_moments = (
            ExactMatrix(support.to_kernel(third)) for third in support.compute_third_moments()
        )
        return combine_estimates(subtract_trend, kernel, self.compute_slope(), *third_moments)

    def compute_variance(self) -> Estimate:
        field, compute_mean = self._support.field, self._expectations.compute_mean
        mean, square = (
            sympy.Add(*(field.to_sympy(c.mass) * compute_mean(y**power) for y, c in self._classes))
            for power in (1, 2)
        )
        return self._resolve_integrals(sympy.Matrix([square - mean**2]))

    def check_moments(self, operator: Operator) -> Check:
        if not (order := get_response_order(operator)):
            return NO_MOMENT_REQUIRED
        if not self._is_noisy:
            return Check("pass", Message("population_moments.finite_support"))
        projection = _NOISE.project(sympy.eye(1))
        return select_worst(check_normal_moment(v, projection, order) for v, _ in self._classes)

    def find_target(self) -> Matrix:
        """Return the combinations that the formula uses, without inactive predictors."""
        variables, p = self.predictors.variables, self.predictors.count
        independence = self.check_sufficiency(empty_target := sympy.ImmutableMatrix.zeros(0, p))
        if independence == SUFFICIENT:
            return empty_target
        if independence == SUFFICIENCY_UNDETERMINED:
            raise InputError("target_required.independence")
        if self._formula is None:
            raise InputError("target_required.values")
        formula = self._formula
        for j, variable in enumerate(variables):
            if formula.has(variable) and self._is_inactive(formula, j):
                formula = formula.xreplace({variable: self._support.points[0, j]})
        return compute_row_basis(find_linear_span(formula, (*variables, NOISE))[:, :-1].tolist(), p)

    def check_sufficiency(self, target: Matrix) -> Check:
        """Compare the distribution of Y between points with equal values of `target`."""
        support, check = self._support, SUFFICIENT
        coordinates = [tuple(row) for row in support.points.tolist()]
        for cell in self._group_by_target(target):
            first, *others = (
                [cell[i] for i in g] for g in group_indices(coordinates[i] for i in cell)
            )
            for other in others:
                if self._get_response_distribution(first) == self._get_response_distribution(other):
                    continue
                a, b = self._values[first[0]], self._values[other[0]]
                if not self._is_noisy or _have_different_distributions(a, b):
                    return self._build_sufficiency_failure(target, first[0], other[0])
                check = SUFFICIENCY_UNDETERMINED
        return check

    def check_conditions(self, target: Matrix) -> dict[Condition, Check]:
        predictors, points = self.predictors, []
        for indices in self._group_by_target(target):
            moments = self._support.compute_moments(indices)
            location = target @ self._support.points[indices[0], :].T
            mean = predictors.mean + to_sympy_matrix(moments.mean)
            points.append(ConditionalPoint(location, mean, to_sympy_matrix(moments.covariance)))
        regression = TargetRegression(
            target, predictors.variables, predictors.mean, predictors.covariance
        )
        return {
            "linearity": regression.find_linearity_failure(points)
            or build_condition_pass("linear_on_support"),
            "constant_variance": regression.find_variance_failure(points)
            or build_condition_pass("constant_on_support"),
        }

    def tabulate_inverse_moments(self) -> InverseMoments:
        predictors = self.predictors
        if len(self._classes) == 1:
            return InverseMoments(())
        if self._is_noisy:
            return tabulate_slices(self._iterate_replicates(), np.eye(predictors.count))
        strata = tuple(
            ResponseSlice(
                value,
                None,
                self._support.field.to_sympy(part.mass),
                simplify_matrix(
                    predictors.reported_root @ to_sympy_matrix(self._support.precision * part.mean)
                ),
                predictors.standardize_for_report(self._support.to_kernel(part.covariance)),
            )
            for value, part in self._classes[:MAX_STRATA]
        )
        return InverseMoments(strata, omitted=len(self._classes) - len(strata))

    def draw_sample(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        require_parameter_values(sympy.Tuple(*self._values), (NOISE,), "sampling")
        point_indices = rng.choice(
            len(self._points), n, p=np.array(self._support.probabilities, float)
        )
        noise, y = rng.standard_normal(n), np.empty(n)
        order = np.argsort(labels := np.array(self._labels)[point_indices], kind="stable")
        starts = np.searchsorted(labels[order], np.arange(1, len(self._classes)))
        for (value, _), rows in zip(self._classes, np.split(order, starts), strict=True):
            y[rows] = evaluate_expression(value, {NOISE: noise[rows]})
        return self._points[point_indices], y

    def _group_by_target(self, target: Matrix) -> list[list[int]]:
        """Group the points by the value of the combinations `target`."""
        locations = self._support.points @ target.T
        columns = [rank_values(list(locations[:, j])) for j in range(target.rows)]
        return group_indices(tuple(column[i] for column in columns) for i in range(locations.rows))

    def _evaluate_on_support(self, formula: Expr) -> list[Expr]:
        variables = self.predictors.variables
        powers = [node.exp for node in formula.atoms(sympy.Pow, sympy.exp)]
        powers += [node.args[0] for node in formula.atoms(sympy.sinh, sympy.cosh)]
        for power in powers:
            exponents = evaluate_at_points(power, variables, self._points)
            if np.any(np.abs(exponents) > MAX_SUPPORT_EXPONENT):
                raise InputError(
                    "invalid_support.exponent", exponent=str(power), limit=MAX_SUPPORT_EXPONENT
                )
        values, noise = [], {NOISE: make_probe_points(1, 200).clip(-6, 6)}
        for point in self._support.points.tolist():
            try:
                value = formula.xreplace(dict(zip(variables, point, strict=True)))
            except TypeError, ValueError:  # SymPy raises these for max(nan, 0).
                value = sympy.nan
            if np.isnan(evaluate_expression(value, noise)).any():
                raise InputError("not_real.point", point=str(tuple(point)))
            require_decidable_switches(value, (NOISE,))
            values.append(value)
        return values

    @cached_property
    def _labels(self) -> list[int]:
        """A label per distinct distribution of Y. Replacing e by -e preserves a distribution."""
        if not self._is_noisy:
            return rank_values(self._values)
        label_by_key: dict[frozenset[Expr], int] = {}
        keys = (
            frozenset(sympy.expand(v.xreplace({NOISE: e})) for e in (NOISE, -NOISE))
            for v in self._values
        )
        return [label_by_key.setdefault(key, len(label_by_key)) for key in keys]

    @cached_property
    def _classes(self) -> list[tuple[Expr, SubsetMoments]]:
        groups = sorted(group_indices(self._labels), key=lambda group: self._labels[group[0]])
        return [(self._values[group[0]], self._support.compute_moments(group)) for group in groups]

    def _compute_response_moment(
        self,
        moment: Callable[[SubsetMoments], DomainMatrix],
        linear_map: Callable[[DomainMatrix], Matrix],
    ) -> Estimate:
        """Return E[Y m] for a centred moment m of each class, after a linear map."""
        field = self._support.field
        totals = {sympy.S.One: moment(self._classes[0][1]) * field.zero}
        for value, part in self._classes:
            term = moment(part) * part.mass
            mean = self._expectations.compute_mean(value)
            for atom, count in mean.as_coefficients_dict().items():
                contribution = term * field.from_sympy(count)
                totals[atom] = totals[atom] + contribution if atom in totals else contribution
        mapped = [linear_map(total) for total in totals.values()]
        entries = zip(*(matrix.flat() for matrix in mapped), strict=True)
        sums = [sympy.Add(*map(operator.mul, totals, entry, strict=True)) for entry in entries]
        return self._resolve_integrals(sympy.Matrix(*mapped[0].shape, sums))

    def _resolve_integrals(self, matrix: Matrix) -> Estimate:
        return self._expectations.integrals.resolve(matrix, METHOD)

    def _is_inactive(self, formula: Expr, j: int) -> bool:
        """Return whether no value of one predictor changes the response at any point."""
        variables, points = self.predictors.variables, self._support.points
        others = {(*row[:j], *row[j + 1 :]): row for row in points.tolist()}
        choices = set(points[:, j])
        if len(others) * len(choices) > 4 * points.rows + 100:
            return False
        for row in others.values():
            substitution = dict(zip(variables, row, strict=True))
            first, *rest = (formula.xreplace(substitution | {variables[j]: c}) for c in choices)
            if any(
                v.has(sympy.nan, sympy.zoo, sympy.I) or not _are_identical(v, first) for v in rest
            ):
                return False
        return True

    def _get_response_distribution(self, indices: list[int]) -> dict[int, Expr]:
        """Return the distribution of Y at a point that is listed at each of `indices`."""
        if len(indices) == 1:
            return {self._labels[indices[0]]: self._support.field.one}
        masses: dict[int, list[int]] = defaultdict(list)
        for i in indices:
            masses[self._labels[i]].append(i)
        total = self._support.compute_moments(indices).mass
        return {k: self._support.compute_moments(g).mass / total for k, g in masses.items()}

    def _build_sufficiency_failure(self, target: Matrix, i: int, j: int) -> Check:
        a, b = (tuple(self._support.points[k, :]) for k in (i, j))
        combinations = target @ sympy.Matrix(self.predictors.variables)
        location = format_assignment(combinations, target @ sympy.Matrix(a))
        explanation = Message(
            "population_sufficiency.points", first=str(a), second=str(b), location=location
        )
        return Check("fail", explanation, {"points": self._points[[i, j]].tolist()})

    def _iterate_replicates(self) -> Iterator[Replicate]:
        values = [value for value, _ in self._classes]
        require_parameter_values(sympy.Tuple(*values), (NOISE,))
        centred = to_float_array(
            self._support.points - sympy.ones(len(self._points), 1) @ self.predictors.mean.T
        )
        z = centred @ np.linalg.inv(self.predictors.float_root)
        probabilities = np.array(self._support.probabilities, float)
        for noise, weights in iterate_normal_replicates(1, max(8, 16 - len(z).bit_length())):
            responses = [evaluate_expression(value, {NOISE: noise[:, 0]}) for value in values]
            y = np.array(responses)[self._labels]
            yield PointReplicate(
                y.ravel(), np.kron(probabilities, weights), z.repeat(len(noise), axis=0)
            )

    @cached_property
    def _sliced_moments(self) -> dict[InverseMomentName, NumericalMatrix]:
        return compute_sliced_moments(
            self._iterate_replicates(), np.linalg.inv(self.predictors.float_root).T
        )


def _are_identical(a: Expr, b: Expr) -> bool:
    return bool(sympy.expand(a - b) == 0) if (a - b).free_symbols else is_zero(a - b)


def _have_different_distributions(a: Expr, b: Expr) -> bool:
    """Return whether two functions of the noise have measurably different distributions."""
    reference = evaluate_expression(a, {NOISE: make_probe_points(1, 200)})
    first, second = (summarize_distribution(value, {}, reference) for value in (a, b))
    return bool(np.any(np.abs(first - second) > EQUALITY_TOLERANCE))

"""Normal predictors: an exact rule where one applies, and numerical integration elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import get_args

import numpy as np
import sympy

from sufdim.operators import Operator
from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    is_zero,
    round_to_rational_basis,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.central_subspace import check_span_sufficiency, search_central_subspace
from sufdim.population.closed_forms import ClassRule, SingleIndexRule
from sufdim.population.conditions import build_condition_pass
from sufdim.population.distribution import (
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
    require_decidable_switches,
    require_parameter_values,
)
from sufdim.population.existence import check_normal_moment
from sufdim.population.expressions import NOISE, evaluate_at_points, require_real
from sufdim.population.gaussian import Gaussian, GaussianExpectations, GaussianProjection
from sufdim.population.integration import iterate_normal_replicates, make_probe_points
from sufdim.population.predictors import PredictorMoments
from sufdim.population.slicing import (
    PointReplicate,
    Replicate,
    compute_sliced_moments,
    tabulate_slices,
)
from sufdim.utils.errors import InputError
from sufdim.utils.results import Condition
from sufdim.utils.types import FloatArray


class NormalDistribution:
    """Y = formula(X, e) for normal X and standard normal e."""

    has_density = True

    def __init__(self, predictors: PredictorMoments, formula: Expr) -> None:
        self.predictors, self._original_formula = predictors, formula
        self._gaussian = gaussian = Gaussian.from_predictors(predictors)
        require_decidable_switches(formula, gaussian.variables)
        projection = gaussian.project(sympy.eye(predictors.count + 1))
        points = projection.to_points(make_probe_points(projection.dimension, 4000).clip(-6, 6))
        require_real(formula, gaussian.variables, points, "response")
        search, self.cancelled_count = search_central_subspace(
            formula, predictors, points[::4, :-1]
        )
        self._search, self._formula, self._order = search, search.formula, search.order
        self._rows, self._joint_rows = search.rows, search.joint_rows
        self._noise_row = sympy.eye(predictors.count + 1)[-1, :]
        self._expectations = GaussianExpectations(gaussian)
        self._get_moment_check = cache(
            partial(check_normal_moment, self._formula, gaussian.project(self._joint_rows))
        )

    def compute_inverse_moment(self, moment: InverseMomentName) -> Estimate:
        p = self.predictors.count
        if not self._rows.rows:
            return ExactMatrix(sympy.zeros(p), ("independence",))
        if self._rule:
            with suppress(NoClosedFormError):
                return self._rule.compute_inverse_moment(moment)
        if moment in ("sir", "cume"):
            if self._is_even(self._rows):
                return ExactMatrix(sympy.zeros(p), ("even_response",))
            return self._remove_even_directions(self._sliced_moments[moment])
        return self._compute_radial_kernel() or self._sliced_moments[moment]

    def compute_slope(self) -> Estimate:
        return self._expectations.compute_slope(self._formula)

    def compute_hessian(self, residual: bool) -> Estimate:
        # Normal third moments are zero, so removing a linear trend changes nothing.
        return self._expectations.compute_hessian(self._formula)

    def compute_variance(self) -> Estimate:
        return self._expectations.compute_variance(self._formula)

    def check_moments(self, operator: Operator) -> Check:
        return self._get_moment_check(get_response_order(operator))

    def find_target(self) -> Matrix:
        if self._central_rows is None:
            raise InputError("target_required.unconfirmed")
        return self._central_rows

    def check_sufficiency(self, target: Matrix) -> Check:
        rows = self._rows if self._central_rows is None else self._central_rows
        return check_span_sufficiency(
            target, rows, self.predictors.variables, lambda: self._central_rows is not None
        )

    def check_conditions(self, target: Matrix) -> dict[Condition, Check]:
        return dict.fromkeys(get_args(Condition), build_condition_pass("normal"))

    def tabulate_inverse_moments(self) -> InverseMoments:
        if not self._rows.rows:
            return InverseMoments(())
        if self._rule:
            return self._rule.tabulate_inverse_moments()
        rotation = self.predictors.float_root @ self._scores.T
        return tabulate_slices(self._iterate_replicates(self._formula), rotation)

    def draw_sample(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        require_parameter_values(self._original_formula, self._gaussian.variables, "sampling")
        normals = rng.standard_normal((n, self.predictors.count + 1))
        X = to_float_array(self.predictors.mean).T + normals[:, :-1] @ self.predictors.float_root
        y = evaluate_at_points(
            self._original_formula, self._gaussian.variables, np.c_[X, normals[:, -1]]
        )
        return X, y.copy()

    @cached_property
    def _projection(self) -> GaussianProjection:
        """Coordinates for the combinations that Y uses, and then for the noise if it uses that."""
        rows = self._pad_noise_column(self._rows)
        return self._gaussian.project(rows.col_join(self._noise_row) if self._is_noisy else rows)

    @property
    def _is_noisy(self) -> bool:
        return bool(self._formula.has(NOISE))

    @property
    def _scores(self) -> FloatArray:
        return self._projection.scores[: self._rows.rows, :-1]

    @staticmethod
    def _pad_noise_column(rows: Matrix) -> Matrix:
        return rows.row_join(sympy.zeros(rows.rows, 1))

    @cached_property
    def _central_rows(self) -> Matrix | None:
        if not self._rows.rows or self._search.is_polynomial:
            return self._rows
        if isinstance(self._rule, SingleIndexRule):
            is_independent = all(map(is_zero, self._rule.compute_inverse_moment("save").value))
            return self._rows[:0, :] if is_independent else self._rows
        return self._rows if self._search.is_confirmed else None

    @cached_property
    def _rule(self) -> SingleIndexRule | ClassRule | None:
        """The exact inverse regression, if a rule gives it."""
        with suppress(NoClosedFormError, OperatorUnavailableError):
            if self._joint_rows.rows == 1:
                return SingleIndexRule(self.predictors, self._formula, self._joint_rows)
            return ClassRule(self.predictors, self._formula, self._expectations)
        return None

    def _compute_radial_kernel(self) -> ExactMatrix | None:
        """If Y gives the length R of k coordinates, Cov(Z | Y) is R²/k on them, of variance 2/k."""
        variables, covariance = self.predictors.variables, self.predictors.covariance
        is_power = self._order.is_Pow and self._order.exp.is_positive
        square = (
            self._order.base
            if is_power and not self._order.exp.has(NOISE, *variables)
            else self._order
        )
        polynomial = None if self._is_noisy else square.as_poly(*variables)
        if polynomial is None or polynomial.total_degree() != 2 or not self._is_even(self._rows):
            return None
        if square != self._order and not square.is_nonnegative:
            return None
        form, k = sympy.hessian(square, variables), self._rows.rows
        if is_zero(trace := (form @ covariance).trace()):
            return None
        projector = simplify_matrix(form * k / trace)
        if not all(map(is_zero, projector @ covariance @ projector - projector)):
            return None
        return ExactMatrix(projector * 2 / k, ("radial",))

    def _iterate_replicates(self, formula: Expr) -> Iterator[Replicate]:
        require_parameter_values(formula, self._gaussian.variables)
        for u, weights in iterate_normal_replicates(self._projection.dimension):
            yield PointReplicate(
                self._projection.evaluate(formula, u), weights, u[:, : self._rows.rows]
            )

    @cached_property
    def _sliced_moments(self) -> dict[InverseMomentName, NumericalMatrix]:
        return compute_sliced_moments(self._iterate_replicates(self._order), self._scores)

    def _is_even(self, rows: Matrix) -> bool:
        """Return whether reflecting `rows`, with or without the noise, preserves Y."""
        padded = self._pad_noise_column(rows)
        reflections = [padded, padded.col_join(self._noise_row)] if self._is_noisy else [padded]
        return any(self._gaussian.find_parity(self._order, each) == 1 for each in reflections)

    def _remove_even_directions(self, kernel: NumericalMatrix) -> NumericalMatrix:
        """Zero the insignificant directions in which Y is provably even, so that E[Z | Y] = 0."""
        loadings = self._projection.loadings[: self._rows.rows, :-1]
        variants = loadings @ kernel.variants @ loadings.T
        values, vectors = np.linalg.eigh(variants[0])
        is_insignificant = values <= np.linalg.norm(variants - variants[0], 2, axis=(1, 2)).max()
        if not is_insignificant.any() or is_insignificant.all():
            return kernel
        candidate = round_to_rational_basis(vectors[:, is_insignificant].T @ self._scores)
        groups = (
            [candidate] if self._is_even(candidate) else map(candidate.row, range(candidate.rows))
        )
        proven = [to_float_array(rows) for rows in groups if self._is_even(rows)]
        if not proven:
            return kernel
        null = np.linalg.qr(loadings @ np.vstack(proven).T)[0]
        projection_map = self._scores.T @ (np.eye(len(null)) - null @ null.T)
        return NumericalMatrix(projection_map @ variants @ projection_map.T, kernel.methods)

"""The directions along which the conditional distribution of Y given X changes.

A formula may name a direction that does not matter, through an identity or because the direction
cancels in distribution, as z2 does in z1 + sign(z2)*e. The central subspace is spanned by the
gradients of the conditional distribution, and by the normals of the surfaces where it jumps.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    compute_row_basis,
    contains_rows,
    find_pivots,
    round_to_rational_basis,
    to_float_array,
)
from sufdim.population.distribution import SUFFICIENCY_UNDETERMINED, SUFFICIENT, Check
from sufdim.population.estimates import EQUALITY_TOLERANCE
from sufdim.population.expressions import (
    NOISE,
    NONSMOOTH_FUNCTIONS,
    evaluate_at_points,
    evaluate_expression,
    find_linear_span,
    iterate_linear_forms,
    strip_increasing_functions,
)
from sufdim.population.gaussian import Gaussian, GaussianProjection
from sufdim.population.integration import integrate_panels
from sufdim.population.predictors import PredictorMoments
from sufdim.utils.errors import Message
from sufdim.utils.types import FloatArray, IntArray

PROBE_COUNT = 1200
# A summary that needs integration is evaluated at this many points for gradients, and per surface.
INTEGRATED_PROBE_COUNT = 32
# Conventional: near the cube root of the machine epsilon, in standard deviations.
DIFFERENCE_STEP = 1e-5
# Derived: a central difference that passes the other tolerances is accurate to about 1e-6.
RANK_TOLERANCE = 1e-5
# Derived: one-sided differences of a smooth function differ by about `DIFFERENCE_STEP`.
MAX_DIFFERENCE_ASYMMETRY = 1e-3

# Maps points of shape (..., p + 1), whose last entry is the noise, to values of shape (..., m).
type Summary = Callable[[Expr, FloatArray], FloatArray]


def search_central_subspace(
    formula: Expr, predictors: PredictorMoments, points: FloatArray
) -> tuple[CentralSubspaceSearch, int]:
    """Return the search without the directions that cancel in distribution, and their number."""
    search = CentralSubspaceSearch(formula, predictors, points)
    reduced = search.remove_cancelled_directions()
    return reduced, search.rows.rows - reduced.rows.rows


class CentralSubspaceSearch:
    """Numerical tests of how Y = `formula` depends on X, at `points` of the support of X.

    Attributes
    ----------
    rows : Matrix
        A basis of the combinations of predictors that the formula names.
    joint_rows : Matrix
        The same for the predictors and the noise.
    order : Expr
        The formula without increasing outer functions, which has the same slices.
    """

    def __init__(self, formula: Expr, predictors: PredictorMoments, points: FloatArray) -> None:
        self.formula, self._predictors = formula, predictors
        self._variables = (*predictors.variables, NOISE)
        self.order = strip_increasing_functions(formula, self._variables)
        self.joint_rows = find_linear_span(formula, self._variables)
        self.rows = compute_row_basis(self.joint_rows[:, :-1].tolist(), predictors.count)
        rng = np.random.default_rng(0)
        shuffled = points[rng.permutation(max(len(points), PROBE_COUNT)) % len(points)]
        self._points = np.c_[shuffled, rng.standard_normal(len(shuffled))]

    def remove_cancelled_directions(self) -> CentralSubspaceSearch:
        """Return the search for a formula with the same conditional distribution and fewer rows."""
        if (
            self.is_polynomial
            or not self.formula.has(NOISE)
            or not self.rows.rows
            or self.is_confirmed
        ):
            return self
        # Only a direction that the probes do move may be removed: another may matter in a far tail.
        switches = _list_switches(self.order, include_poles=False)
        if len(
            self._find_gradient_span(self._evaluate_formula, PROBE_COUNT)
        ) < self.rows.rows or not all(len(self._find_crossings(*switch)) for switch in switches):
            return self
        span = self._gradient_span
        kept = []
        rounded = round_to_rational_basis(span @ self._projection.scores[:, :-1]).tolist()
        for form in [*self._list_linear_forms(), *rounded]:
            coordinates = self._steps[:, :-1] @ to_float_array(sympy.Matrix(form)).ravel()
            outside = coordinates - span.T @ span @ coordinates
            if np.linalg.norm(outside) < RANK_TOLERANCE * np.linalg.norm(coordinates):
                kept.append(form)
        reduced = self._restrict_to_rows(compute_row_basis(kept, self._predictors.count))
        order = self.order.xreplace(reduced)
        points = (
            self._points
            if len(self._points) > PROBE_COUNT or self._is_monotone
            else self._distinct_points
        )
        before, after = (self._compute_summary(expr, points) for expr in (self.order, order))
        scale = np.abs(before) + np.median(np.abs(before))
        if not np.all(np.abs(after - before) <= EQUALITY_TOLERANCE * scale):
            return self
        return CentralSubspaceSearch(
            self.formula.xreplace(reduced), self._predictors, self._points[:, :-1]
        )

    @property
    def is_polynomial(self) -> bool:
        """Whether Y is an increasing function of a polynomial, in which no direction can cancel."""
        return bool(self.order.is_polynomial(*self._variables))

    @property
    def is_confirmed(self) -> bool:
        """Whether the distribution of Y was seen to change along every direction of `rows`."""
        return not self.rows.rows or len(self._gradient_span) == self.rows.rows

    @property
    def has_inactive_predictor(self) -> bool:
        """Whether Y is unchanged by shuffling all predictors, or one that it names."""
        values = self._evaluate_formula(self.order, self._points)
        indices = np.arange(len(self._variables))
        masks = [indices == j for j in indices[:-1] if self.order.has(self._variables[j])]
        shuffles = [*masks, indices < indices[-1]] if masks else []
        rolled = np.roll(self._points, 1, axis=0)
        return any(
            np.allclose(
                self._evaluate_formula(self.order, np.where(mask, rolled, self._points)),
                values,
                EQUALITY_TOLERANCE,
                0,
            )
            for mask in shuffles
        )

    @cached_property
    def _distinct_points(self) -> FloatArray:
        return np.asarray(
            self._points[np.unique(self._points[:, :-1], axis=0, return_index=True)[1]]
        )

    @cached_property
    def _projection(self) -> GaussianProjection:
        padded = self.rows.row_join(sympy.zeros(self.rows.rows, 1))
        return Gaussian.from_predictors(self._predictors).project(padded)

    @property
    def _steps(self) -> FloatArray:
        """The changes in (X, e) that move each orthonormal coordinate of `rows` by 1."""
        return self._projection.loadings

    @cached_property
    def _gradient_span(self) -> FloatArray:
        count = PROBE_COUNT if self._is_monotone else INTEGRATED_PROBE_COUNT
        return self._find_gradient_span(self._compute_summary, count)

    @cached_property
    def _is_monotone(self) -> bool:
        """Whether Y is monotone in the noise at each point, in either direction."""
        if not self.order.has(NOISE):
            return True
        points = self._points[:256, None].repeat(257, axis=1)
        points[..., -1] = np.linspace(-6, 6, 257) + 0.04 * np.tanh(points[..., -1])
        values = self._evaluate_formula(self.order, points)[..., 0]
        rises, falls = values[:, 1:] > values[:, :-1], values[:, 1:] < values[:, :-1]
        return not np.any(rises.any(axis=1) & falls.any(axis=1))

    def _evaluate_formula(self, expr: Expr, points: FloatArray) -> FloatArray:
        return evaluate_at_points(expr, self._variables, points)[..., None]

    def _compute_summary(self, expr: Expr, points: FloatArray) -> FloatArray:
        """Return functionals of the conditional distribution of `expr` at each point."""
        if self._is_monotone:
            # The conditional quantile at the level of the point's noise.
            pair = (
                self._evaluate_formula(expr, points),
                self._evaluate_formula(expr, _negate_noise(points)),
            )
            is_upper = points[..., -1:] > 0
            ordered: FloatArray = np.where(is_upper, np.maximum(*pair), np.minimum(*pair))
            return ordered
        flat = points.reshape(-1, points.shape[-1]).T
        values = dict(zip(self._variables[:-1], flat[:-1], strict=True))
        means = summarize_distribution(
            expr, values, self._evaluate_formula(self.order, self._points)
        )
        return means.reshape(*points.shape[:-1], means.shape[-1])

    def _find_gradient_span(self, summarize: Summary, count: int) -> FloatArray:
        """Return an orthonormal basis of the gradients and jump normals of a summary."""
        gradients, scale = self._compute_gradients(summarize, self.order, self._points[:count])
        normals = [gradients]
        for switch, label in _list_switches(self.order, include_poles=True):
            if np.linalg.matrix_rank(np.vstack(normals), tol=RANK_TOLERANCE) == self.rows.rows:
                break
            crossings = self._find_crossings(switch, label)[:count]
            # A conditional quantile evaluates the formula at the noise or at its negative.
            for sides in (crossings, _negate_noise(crossings)) if len(crossings) else ():
                before, after = np.moveaxis(summarize(self.order, sides), 1, 0)
                with np.errstate(invalid="ignore"):
                    jumps = np.abs(after - before) > RANK_TOLERANCE * (np.abs(before) + scale)
                points = crossings[jumps.any(axis=1), 0]
                normals.append(self._compute_gradients(self._evaluate_formula, switch, points)[0])
        _, values, basis = np.linalg.svd(np.vstack(normals), full_matrices=False)
        is_spanned = values > RANK_TOLERANCE
        return np.asarray(basis[is_spanned])

    def _compute_gradients(
        self, summarize: Summary, expr: Expr, points: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return the reliable gradients at `points` with unit length, and the typical magnitude."""
        steps = DIFFERENCE_STEP * np.vstack([0 * self._steps[:1], self._steps, -self._steps])
        values = summarize(expr, points + steps[:, None])
        magnitudes = np.abs(values[0][np.isfinite(values[0])])
        scale = float(np.median(magnitudes)) if len(magnitudes) else 0.0
        with np.errstate(all="ignore"):
            forward, backward = np.split(values[1:] - values[0], 2)
            size = np.abs(forward - backward).max(axis=0)
            # Across a jump or a corner the one-sided differences disagree.
            is_reliable = np.abs(forward + backward).max(axis=0) < MAX_DIFFERENCE_ASYMMETRY * size
            is_reliable &= size > EQUALITY_TOLERANCE * (np.abs(values[0]) + scale)
            return np.asarray(((forward - backward) / size)[:, is_reliable].T), scale

    def _find_crossings(self, switch: Expr, label: Callable[[FloatArray], Any]) -> FloatArray:
        """Return pairs of close points on the two sides of a change in label(switch)."""

        def get_labels(points: FloatArray) -> Any:
            return label(self._evaluate_formula(switch, points)[:, 0])

        start = self._points
        end = np.c_[np.roll(start[:, :-1], 1, axis=0), start[:, -1]]
        is_crossed = get_labels(start) != get_labels(end)
        start, end = start[is_crossed], end[is_crossed]
        labels = get_labels(start)
        for _ in range(36):
            middle = (start + end) / 2
            is_before = (get_labels(middle) == labels)[:, None]
            start, end = np.where(is_before, middle, start), np.where(is_before, end, middle)
        return np.stack([start - 8 * (end - start), end + 8 * (end - start)], axis=1)

    def _list_linear_forms(self) -> list[Sequence[Expr]]:
        """Return the combinations that each subexpression names."""
        nodes = dict.fromkeys(sympy.preorder_traversal(self.order))
        return [form[:-1] for node in nodes for form in iterate_linear_forms(node, self._variables)]

    def _restrict_to_rows(self, rows: Matrix) -> dict[Expr, Expr]:
        """Return a substitution that keeps the combinations `rows` and fixes all others."""
        predictors = self._predictors
        # Away from the mean, where sign(z) would be 0.
        offsets = np.sqrt(np.diag(to_float_array(predictors.covariance))) * np.cos(
            np.arange(predictors.count) + 1
        )
        values = to_float_array(predictors.mean).ravel() + offsets
        anchor = sympy.Matrix([sympy.Rational(f"{value:.6g}") for value in values])
        pivots = find_pivots(rows)[1]
        shift = rows[:, pivots].inv() @ rows @ (sympy.Matrix(predictors.variables) - anchor)
        for pivot, change in zip(pivots, shift, strict=True):
            anchor[pivot] += change
        return dict(zip(predictors.variables, anchor, strict=True))


def summarize_distribution(
    expr: Expr, values: Mapping[Expr, FloatArray], reference: FloatArray
) -> FloatArray:
    """Return the means over the noise of three bounded functions of `expr`, one row per point.

    The functions are centred on quantiles of `reference`, a sample of responses. A mean is NaN if
    its quadrature did not converge.
    """
    finite = reference[np.isfinite(reference)] if np.isfinite(reference).any() else np.zeros(1)
    centres = np.quantile(finite, [0.15, 0.45, 0.8])
    scale = np.ptp(centres) or np.ptp(finite) or 1.0
    count = len(next(iter(values.values()), [0]))

    def evaluate_function(indices: IntArray, noise: FloatArray) -> FloatArray:
        points = {symbol: column[indices // len(centres)] for symbol, column in values.items()}
        response = evaluate_expression(expr, points | {NOISE: noise})
        return np.asarray(2 + np.arctan((response - centres[indices % len(centres)]) / scale))

    means, errors, _ = integrate_panels(evaluate_function, count * len(centres), 8, 1 / 4)
    return np.where(errors < EQUALITY_TOLERANCE / 100, means, np.nan).reshape(count, len(centres))


def check_span_sufficiency(
    target: Matrix, rows: Matrix, variables: Sequence[Expr], is_central: Callable[[], bool]
) -> Check:
    """Check `target` against the `rows` of a formula, which `is_central` confirms to be minimal."""
    if contains_rows(target, rows):
        return SUFFICIENT
    if not is_central():
        return SUFFICIENCY_UNDETERMINED
    missed = next(row for row in map(rows.row, range(rows.rows)) if not contains_rows(target, row))
    witness = {"combination": str((missed @ sympy.Matrix(variables))[0])}
    return Check("fail", Message("population_sufficiency.combination", **witness), witness)


def _negate_noise(points: FloatArray) -> FloatArray:
    return np.concatenate([points[..., :-1], -points[..., -1:]], axis=-1)


def _list_switches(
    expr: Expr, include_poles: bool
) -> list[tuple[Expr, Callable[[FloatArray], Any]]]:
    """Return each argument in which `expr` may not be smooth, with a label for its pieces."""
    switches: dict[tuple[Expr, Callable[[FloatArray], Any]], None] = {}
    for node in sympy.preorder_traversal(expr):
        if isinstance(node, sympy.floor | sympy.ceiling):
            switches[node.args[0], np.floor] = None
        elif isinstance(node, sympy.Max | sympy.Min):
            switches |= dict.fromkeys((a - b, np.signbit) for a, b in combinations(node.args, 2))
        elif isinstance(node, NONSMOOTH_FUNCTIONS) or (
            include_poles and node.is_Pow and node.exp.is_negative
        ):
            switches[node.args[0], np.signbit] = None
        elif include_poles and isinstance(node, sympy.tan):
            switches[sympy.cos(node.args[0]), np.signbit] = None
    return [pair for pair in switches if pair[0].free_symbols - {NOISE}]

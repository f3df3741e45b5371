"""A working model whose parameters are smooth functions of u = B'z, and its derivatives.

The unknowns form one vector: the link coefficients of each parameter, the coefficients of the
predictor curves, and B by direction. The last two parts are the index coefficients.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, pairwise, product

import numpy as np

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.data import TrainingData
from sufdim.central.families import Family, Multinomial
from sufdim.central.linalg import compute_second_moment, invert_symmetric, split_rows
from sufdim.utils.parallel import map_in_threads
from sufdim.utils.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class IndexModel:
    """A distribution of the response given the predictors, with a normal prior on its unknowns.

    Attributes
    ----------
    directions : ndarray of shape (q, d)
        Each gives an index of unit variance. They need not be orthogonal.
    curves : ndarray of shape (c, K)
        Coefficients on `TrainingData.splines`, which replace c of the predictors.
    precisions : ndarray
        Of the prior on each unknown.
    is_index_fixed : bool
        Whether the link coefficients are the only unknowns.
    """

    family: Family
    basis: LinkBasis
    coefficients: FloatArray
    curves: FloatArray
    directions: FloatArray
    precisions: FloatArray
    is_index_fixed: bool = False

    @property
    def dimension(self) -> int:
        return int(self.directions.shape[1])

    @cached_property
    def terms(self) -> list[IntArray]:
        """For each parameter of the family, the basis terms that it uses."""
        every = np.arange(len(self.basis.groups))
        return [every if flag else self.basis.coarse_terms for flag in self.family.is_flexible]

    @cached_property
    def link_slices(self) -> list[slice]:
        stops = np.cumsum([0, *map(len, self.terms)]).tolist()
        return [slice(*pair) for pair in pairwise(stops)]

    @property
    def index_slice(self) -> slice:
        return slice(len(self.coefficients), None)

    @property
    def direction_slice(self) -> slice:
        return slice(len(self.coefficients) + self.curves.size, None)

    @property
    def has_free_index(self) -> bool:
        return self.dimension > 0 and not self.is_index_fixed

    @cached_property
    def unknowns(self) -> FloatArray:
        if not self.has_free_index:
            return self.coefficients
        return np.concatenate([self.coefficients, self.curves.ravel(), self.directions.T.ravel()])

    @cached_property
    def groups(self) -> IntArray:
        """Labels of the unknowns that share a normal prior's variance; -1 if it is fixed."""
        labels, count = self.basis.groups, len(self.basis.groups)
        # No class is special, so the classes share the variance of each term.
        stride = 0 if isinstance(self.family, Multinomial) else count
        link = [
            np.where(terms == 0, -1, labels[terms] + k * stride)
            for k, terms in enumerate(self.terms)
        ]
        curves = np.asarray(np.indices(self.curves.shape)[0] + len(self.terms) * count)
        curves[:, :1] = -1
        directions = np.indices(self.directions.T.shape)[0] + len(self.terms) * count + len(curves)
        index = [curves.ravel(), directions.ravel()] if self.has_free_index else []
        return np.concatenate([*link, *index])

    @cached_property
    def coefficient_table(self) -> FloatArray:
        """The link coefficients with one row per parameter and one column per basis term."""
        table = np.zeros((len(self.terms), len(self.basis.groups)))
        for row, terms, part in zip(table, self.terms, self.link_slices, strict=True):
            row[terms] = self.coefficients[part]
        return table


def normalize_directions(
    directions: FloatArray,
    z: FloatArray,
    weights: FloatArray,
    min_eigenvalue: float = config.MIN_INDEX_EIGENVALUE,
) -> FloatArray:
    """Give each index unit variance, and bound their correlation matrix away from singularity."""
    covariance = compute_second_moment(directions.T @ z, weights)
    scales = np.sqrt(covariance.diagonal()) + 1e-150
    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    factors = np.sqrt(np.maximum(min_eigenvalue / np.maximum(variances, 1e-12), 1))
    mixing = (axes * factors) @ axes.T / scales[:, None]
    lengths = np.sqrt(np.vecdot(mixing.T, (covariance @ mixing).T)) + 1e-150
    return np.asarray(directions @ mixing / lengths)


class Linearization:
    """A model evaluated on data, with its derivatives in the unknowns, in blocks of rows."""

    def __init__(self, model: IndexModel, data: TrainingData) -> None:
        self.model, self.data = model, data
        self.z = data.apply_curves(model.curves)
        self.u = model.directions.T @ self.z
        # An even number of equal blocks keeps two threads busy.
        count = 2 * math.ceil(len(data) / config.BLOCK_ROWS / 2)
        size = math.ceil(len(data) / (count if len(data) > config.MAX_FULL_SEARCH_ROWS else 1))
        self._ranges = split_rows(len(data), size)
        self._designs: dict[int, FloatArray] = {}
        self._slopes: dict[int, FloatArray] = {}

    @cached_property
    def eta(self) -> FloatArray:
        """The (k, n) parameters of the family."""
        table = self.model.coefficient_table
        return np.hstack([*self.map_blocks(lambda _, design: table @ design)])

    def replace_link(self, model: IndexModel) -> Linearization:
        """Evaluate a model with the same indices and basis, sharing the design matrix."""
        other = Linearization(model, self.data)
        other._designs = self._designs
        return other

    def add_step(self, step: FloatArray) -> Linearization:
        """Move the unknowns, keeping the variances of the curves and of the indices as they are."""
        model, data = self.model, self.data
        coefficients = model.coefficients + step[: len(model.coefficients)]
        if not model.has_free_index:
            return self.replace_link(replace(model, coefficients=coefficients))
        by_curve, by_direction = np.split(step[model.index_slice], [model.curves.size])
        curves = model.curves + by_curve.reshape(model.curves.shape)
        if curves.size:
            before = np.square(self.z[data.spline_rows]) @ data.weights
            curves *= np.sqrt(before / (np.square(data.evaluate_curves(curves)) @ data.weights))[
                :, None
            ]
        # On other rows than it started on, a model meets the constraints only roughly.
        covariance = self.index_covariance
        scales = np.sqrt(covariance.diagonal()) + 1e-150
        smallest = np.linalg.eigvalsh(covariance / scales / scales[:, None])[0]
        directions = scales * normalize_directions(
            model.directions + by_direction.reshape(model.dimension, -1).T,
            data.apply_curves(curves),
            data.weights,
            min(smallest, config.MIN_INDEX_EIGENVALUE),
        )
        moved = replace(model, coefficients=coefficients, curves=curves, directions=directions)
        return Linearization(moved, data)

    def compute_design(self, rows: slice) -> FloatArray:
        """Return the design matrix of a block. It is cached unless the rows are too many."""
        if (design := self._designs.get(rows.start)) is None:
            design = self.model.basis.evaluate(self.u[:, rows], self.data.strata[rows])
            if not rows.start or len(self.data) * len(design) < config.MAX_CACHED_VALUES:
                self._designs[rows.start] = design
        return design

    @property
    def pilot_design(self) -> FloatArray:
        """The design matrix of the first `PILOT_ROWS` rows."""
        return self.compute_design(self._ranges[0])[:, : config.PILOT_ROWS]

    def map_blocks[T](self, function: Callable[[slice, FloatArray], T]) -> Iterator[T]:
        """Yield `function` of each range of rows and its design matrix."""
        return map_in_threads(lambda rows: function(rows, self.compute_design(rows)), self._ranges)

    def compute_normal_equations(
        self, terms: IntArray, targets: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the two sides of the weighted least squares fit of `targets` on these terms."""

        def sum_block(rows: slice, design: FloatArray) -> FloatArray:
            roots = np.sqrt(weights[rows])
            scaled = (design if len(terms) == len(design) else design[terms]) * roots
            return np.vstack([scaled @ scaled.T, scaled @ (targets[rows] * roots)])

        totals = np.asarray(sum(self.map_blocks(sum_block)))
        return totals[:-1], totals[-1]

    def _compute_block_slopes(self, rows: slice, design: FloatArray | None = None) -> FloatArray:
        """Return a block of `slopes`. All are cached, so a pass that has a design can add one."""
        if rows.start not in self._slopes:
            design = self.compute_design(rows) if design is None else design
            self._slopes[rows.start] = self.model.basis.compute_slopes(
                self.u[:, rows], self.data.strata[rows], design, self.model.coefficient_table
            )
        return self._slopes[rows.start]

    @cached_property
    def slopes(self) -> FloatArray:
        """The (k, d, n) gradients of `eta` in u."""
        return np.concatenate([*map_in_threads(self._compute_block_slopes, self._ranges)], axis=2)

    @cached_property
    def index_covariance(self) -> FloatArray:
        return compute_second_moment(self.u, self.data.weights)

    @cached_property
    def predictor_covariance(self) -> FloatArray:
        """The covariance of the predictors after their curves."""
        data = self.data
        return data.covariance if self.z is data.z else compute_second_moment(self.z, data.weights)

    @cached_property
    def residual_covariance(self) -> FloatArray:
        """The part of `predictor_covariance` that the indices leave."""
        total, directions = self.predictor_covariance, self.model.directions
        loadings = total @ directions
        return np.asarray(total - loadings @ invert_symmetric(directions.T @ loadings) @ loadings.T)

    def remove_indices(self, directions: FloatArray) -> FloatArray:
        """Return the part of (q, k) directions whose indices are uncorrelated with u."""
        covariances = (self.u * self.data.proportions) @ (directions.T @ self.z).T
        slopes = np.linalg.lstsq(self.index_covariance, covariances)[0]
        return np.asarray(directions - self.model.directions @ slopes)

    def compute_index_jacobian(self, slopes: FloatArray, rows: slice) -> FloatArray:
        """Differentiate, in the index coefficients, a function with these (d, n) slopes in u."""
        model, z = self.model, self.z[:, rows]
        if not model.has_free_index:
            return z[:0]
        jacobian = np.empty((model.curves.size + model.directions.size, z.shape[1]))
        by_curve, by_direction = jacobian[: model.curves.size], jacobian[model.curves.size :]
        np.multiply(slopes[:, None], z, out=by_direction.reshape(len(slopes), *z.shape))
        if model.curves.size:
            by_predictor = model.directions[self.data.spline_rows] @ slopes
            splines = self.data.splines[..., rows]
            np.multiply(by_predictor[:, None], splines, out=by_curve.reshape(splines.shape))
        return jacobian

    def _sum_index_jacobian(self, slopes: FloatArray, rows: slice) -> FloatArray:
        # Unlike the operator, np.dot releases the GIL for a small result.
        by_direction, model = np.dot(slopes, self.z[:, rows].T).ravel(), self.model
        if not model.curves.size:
            return np.asarray(by_direction)
        by_predictor = model.directions[self.data.spline_rows] @ slopes
        return np.append(np.matvec(self.data.splines[..., rows], by_predictor), by_direction)

    def compute_constraints(self) -> FloatArray:
        """Return the gradients of the variances and covariances that a step holds fixed."""
        model, data = self.model, self.data
        if not model.has_free_index:
            return np.empty((0, len(model.unknowns)))
        variances, axes = np.linalg.eigh(self.index_covariance)
        is_active = variances < 1.1 * config.MIN_INDEX_EIGENVALUE
        combinations = np.concatenate([np.eye(model.dimension), axes.T[is_active]])
        pairs = [(combination, combination) for combination in combinations]
        if len(data) > config.MAX_FULL_SEARCH_ROWS:
            # Mixing the indices barely changes the fit, and would stall steps on many rows.
            pairs = [*product(np.eye(model.dimension), repeat=2)]
        constraints = np.zeros((len(pairs) + len(model.curves), len(model.unknowns)))
        weighted = (self.u * data.proportions).T
        loadings = self.z @ weighted
        curve_loadings = data.splines @ weighted if model.curves.size else weighted[:0, None]
        for row, (moved, other) in zip(constraints, pairs, strict=False):
            by_predictor = model.directions[data.spline_rows[: len(model.curves)]] @ moved
            by_curve = by_predictor[:, None] * (curve_loadings @ other)
            row[model.index_slice] = np.append(by_curve, np.outer(moved, loadings @ other))
        if model.curves.size:
            gradients = np.matvec(data.splines, self.z[data.spline_rows] * data.proportions)
            blocks = np.eye(len(gradients))[..., None] * gradients
            columns = slice(len(model.coefficients), model.direction_slice.start)
            constraints[len(pairs) :, columns] = blocks.reshape(len(gradients), -1)
        return constraints

    def compute_gradient(self, scores: FloatArray) -> FloatArray:
        """Sum the (k, n) scores of `eta` into the score of the unknowns."""
        model, scores = self.model, scores * self.data.weights

        def sum_block(rows: slice, design: FloatArray) -> FloatArray:
            by_term = np.dot(scores[:, rows], design.T)
            parts = [row[terms] for row, terms in zip(by_term, model.terms, strict=True)]
            if model.has_free_index:
                slopes = self._compute_block_slopes(rows, design)
                by_index = np.einsum("kn,kdn->dn", scores[:, rows], slopes)
                parts.append(self._sum_index_jacobian(by_index, rows))
            return np.concatenate(parts)

        return np.asarray(sum(self.map_blocks(sum_block)))

    def project_row_gradients(self, scores: FloatArray, matrix: FloatArray) -> FloatArray:
        """Return `matrix` times each row's unweighted term of the gradient."""
        slopes = np.einsum("kn,kdn->dn", scores, self.slopes)

        def project_block(rows: slice, design: FloatArray) -> FloatArray:
            link = [design[t] * s for t, s in zip(self.model.terms, scores[:, rows], strict=True)]
            index = self.compute_index_jacobian(slopes[:, rows], rows)
            return np.asarray(matrix @ np.concatenate([*link, index]))

        return np.hstack([*self.map_blocks(project_block)])

    def compute_information(self, information: FloatArray) -> FloatArray:
        """Sum the (k, k, n) information about `eta` into the information about the unknowns."""
        if (coreset := self.data.draw_coreset(self.u, len(self.model.unknowns))) is not None:
            rows, data = coreset
            return Linearization(self.model, data).compute_information(information.take(rows, 2))
        weights = information * self.data.weights
        slopes = self.slopes if self.model.has_free_index else self.u[:0]
        blocks = self.map_blocks(
            lambda rows, design: self._sum_block(
                rows, design, weights[..., rows], slopes[..., rows]
            )
        )
        upper: FloatArray = np.asarray(sum(blocks))
        return upper + upper.T

    def _sum_block(
        self, rows: slice, design: FloatArray, weights: FloatArray, slopes: FloatArray
    ) -> FloatArray:
        """Return the matrix that gives a block's information when its transpose is added."""
        model, index = self.model, self.model.index_slice
        upper = np.zeros((len(model.unknowns),) * 2)
        designs = [design if len(t) == len(design) else design[t] for t in model.terms]
        for a, b in combinations_with_replacement(range(len(designs)), 2):
            block = upper[model.link_slices[a], model.link_slices[b]]
            if a == b:
                root = designs[a] * np.sqrt(weights[a, a] / 2)
                block[:] = root @ root.T
            elif weights[a, b].any():
                block[:] = designs[a] @ (designs[b] * weights[a, b]).T
        if not model.has_free_index:
            return upper
        weighted = np.einsum("abn,bdn->adn", weights, slopes)
        for part, terms, own in zip(model.link_slices, designs, weighted, strict=True):
            upper[part, index] = terms @ self.compute_index_jacobian(own, rows).T
        # The information about u has rank min(k, d), and each factor costs one product.
        if len(slopes) <= model.dimension:
            factors = np.einsum("rkn,kdn->rdn", _compute_cholesky_factors(weights), slopes)
        else:
            factors = _compute_cholesky_factors(np.einsum("kan,kbn->abn", slopes, weighted))
        for factor in factors:
            root = self.compute_index_jacobian(factor * np.sqrt(0.5), rows)
            upper[index, index] += root @ root.T
        return upper

    def compute_eta_covariance(self, covariance: FloatArray, indices: Sequence[int]) -> FloatArray:
        """Return the (k, k, n) covariances of these parameters, given that of the unknowns."""
        model, positions, slopes = self.model, np.arange(len(covariance)), self.slopes
        index = positions[model.index_slice]
        used = [np.append(positions[model.link_slices[k]], index) for k in indices]

        def compute_block(rows: slice, design: FloatArray) -> FloatArray:
            jacobians = [
                np.vstack(
                    [design[model.terms[k]], self.compute_index_jacobian(slopes[k, :, rows], rows)]
                )
                for k in indices
            ]
            result = np.empty((len(used), len(used), design.shape[1]))
            for a, b in combinations_with_replacement(range(len(used)), 2):
                mixed = covariance[used[b]][:, used[a]] @ jacobians[a]
                result[a, b] = result[b, a] = np.einsum("mn,mn->n", mixed, jacobians[b])
            return result

        return np.concatenate([*self.map_blocks(compute_block)], axis=2)


def _compute_cholesky_factors(matrices: FloatArray) -> FloatArray:
    """Return the upper Cholesky factors of a (k, k, n) stack of positive semidefinite matrices."""
    remainder, factors = matrices.copy(), np.zeros_like(matrices)
    jitter = 1e-11 * np.abs(matrices.trace()) + 1e-100
    for j in range(len(matrices)):
        pivot = np.maximum(remainder[j, j], 0) + jitter
        # Where the information vanishes, rounding makes a matrix indefinite and its factor huge.
        limits = np.sqrt(np.maximum(np.einsum("kkn->kn", remainder[j:, j:]), 0))
        factors[j, j:] = np.clip(remainder[j, j:] / np.sqrt(pivot), -limits, limits)
        remainder[j + 1 :, j + 1 :] -= factors[j, j + 1 :, None] * factors[j, j + 1 :]
    return factors

"""The eigendecomposition that every operator shares."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sufdim.data import Sample
from sufdim.moments import (
    AccumulationPlan,
    DistinctValueSlicer,
    Moments,
    RequiredMoments,
    ShrinkageAmount,
    Slicing,
    StandardizedMoments,
    WhitenedMoments,
    accumulate_moments,
    compute_mean_and_covariance,
    partition_response,
    standardize_moments,
    summarize_sample,
    unwrap_moment,
)
from sufdim.operators.kernels import Operator
from sufdim.utils.errors import InputError
from sufdim.utils.linalg import compute_eigenpairs
from sufdim.utils.types import FloatArray
lazy from sufdim.operators.ire import IREWeighting

# CUME uses one slice per response value up to this many rows and elements, and fine slices beyond.
MAX_EXACT_ROWS = 50_000
MAX_EXACT_SIZE = 5_000_000


def decompose_operator(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return eigenvalues by descending absolute value, and eigenvectors as columns."""
    values, vectors = compute_eigenpairs(matrix)
    order = (-abs(values)).argsort(kind="stable")
    if matrix.ndim == 2:  # saves 5% of a small fit
        return values[order], vectors.take(order, axis=1)
    return (
        np.take_along_axis(values, order, axis=-1),
        np.take_along_axis(vectors, order[..., None, :], axis=-1),
    )


@dataclass(frozen=True, eq=False)
class OperatorFit:
    """An operator evaluated in the r whitened coordinates of a data set. It holds no rows."""

    operator: Operator
    whitened_moments: WhitenedMoments
    dimension: int | None = None  # IRE fits each dimension separately; None selects one
    exact_matrix: FloatArray | None = None  # from one slice per response value

    @cached_property
    def matrix(self) -> FloatArray:
        return (
            self._compute_matrix(self.whitened_moments.standardized)
            if self.exact_matrix is None
            else self.exact_matrix
        )

    def evaluate(self, sums: Moments) -> tuple[FloatArray, FloatArray]:
        """Whiten resampled sums again; return their matrices, and the whitening roots.

        The sums may have leading axes. A direction v of a matrix is ``root @ v`` in this fit.
        """
        z = standardize_moments(sums, True, self.whitened_moments.shrinkage)
        return self._compute_matrix(z), unwrap_moment(z.root)

    @cached_property
    def weighting(self) -> IREWeighting | None:
        """IRE's weights; None for the other operators."""
        return (
            IREWeighting(self.whitened_moments)
            if RequiredMoments.PRECISION in self.operator.required_moments
            else None
        )

    def _compute_matrix(self, z: StandardizedMoments) -> FloatArray:
        matrix = self.operator.compute_matrix(z)
        if self.weighting is None:
            return matrix
        return self.weighting.compute_matrix(z, matrix, self.dimension or self.weighting.dimension)

    @cached_property
    def _decomposition(self) -> tuple[FloatArray, FloatArray]:
        return decompose_operator(self.matrix)

    @property
    def eigenvalues(self) -> FloatArray:
        return self._decomposition[0]

    @property
    def eigenvectors(self) -> FloatArray:
        return self._decomposition[1]

    @cached_property
    def max_rank(self) -> int:
        """The largest rank that this operator can have on these data."""
        rank = self.whitened_moments.whitening.rank
        means_only = RequiredMoments.SLICE_MEANS in self.operator.required_moments
        return min(rank, self.whitened_moments.n_contrasts) if means_only else rank

    def get_padded_eigenvalues(self) -> FloatArray:
        """Return one eigenvalue per predictor, exactly zero beyond `max_rank`."""
        values = np.zeros(len(self.whitened_moments.names))
        values[: self.max_rank] = self.eigenvalues[: self.max_rank]
        return values

    def compute_components(self, count: int) -> FloatArray:
        """Return the leading directions as (count, p) rows in the units of X."""
        if count > self.max_rank:
            whitened = self.whitened_moments
            is_slice_limited = self.max_rank < whitened.whitening.rank
            raise InputError(
                "too_many_directions.slices" if is_slice_limited else "too_many_directions",
                count=count,
                title=self.operator.title,
                max_rank=self.max_rank,
                n_slices=whitened.n_slices,
                is_plain=whitened.is_plain,
            )
        if self.weighting is not None and count != self.dimension:
            return replace(self, dimension=count).compute_components(count)
        basis = self.eigenvectors[:, :count]
        if not self.whitened_moments.is_plain:
            # The coordinates are white only within strata or after shrinkage; scores must be.
            covariance = compute_mean_and_covariance(self.whitened_moments.moments.products)[1]
            basis = np.linalg.solve(np.linalg.cholesky(basis.T @ covariance @ basis), basis.T).T
        return self.whitened_moments.whitening.to_components(basis)


def fit_operator(
    operator: Operator,
    sample: Sample,
    slicing: Slicing | None = None,
    shrinkage: ShrinkageAmount = 0.0,
) -> OperatorFit:
    """Evaluate an operator on rows in memory."""
    slicing = operator.resolve_slicing(slicing or Slicing())
    fit = OperatorFit(
        operator, summarize_sample(sample, operator.required_moments, slicing, shrinkage)
    )
    return refine_fit(fit, sample) if can_refine_fit(fit) else fit


def can_refine_fit(fit: OperatorFit) -> bool:
    """Return whether the operator is defined without slices, and its rows are few enough."""
    is_cumulative = RequiredMoments.ORDER in fit.operator.required_moments
    return is_cumulative and fit.whitened_moments.moments.count.n_rows <= MAX_EXACT_ROWS


def refine_fit(fit: OperatorFit, sample: Sample) -> OperatorFit:
    """Evaluate the operator with one slice per value. Such sums reveal rows, so none are kept."""
    required, whitened = fit.operator.required_moments, fit.whitened_moments
    if sample.response.values.size * whitened.whitening.rank > MAX_EXACT_SIZE:
        return fit
    slices = partition_response(sample, required, Slicing(), DistinctValueSlicer(sample, 1.0))
    plan = AccumulationPlan(required, whitened.whitening.coordinates, slices)
    sums = replace(accumulate_moments(sample, plan), count=whitened.moments.count)
    z = standardize_moments(sums, shrinkage=whitened.shrinkage)
    return replace(fit, exact_matrix=fit.operator.compute_matrix(z))

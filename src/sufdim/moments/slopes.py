"""The least-squares slopes of slice indicators on the predictors, and their sampling covariance."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from sufdim.data import Sample
from sufdim.moments.partitions import split_indices_by_code
from sufdim.moments.standardized import StandardizedMoments, unwrap_moment
from sufdim.moments.summary import WhitenedMoments
from sufdim.moments.sums import clip_to_positive
from sufdim.utils.errors import InputError
from sufdim.utils.parallel import map_row_ranges
from sufdim.utils.types import BoolArray, FloatArray, IntArray

MAX_SLOPES = 2_000
BLOCK_ROWS = 4_096
# Conventional: with fewer rows per slope, the sandwich covariance is shrunk toward its
# homoscedastic form.
ROWS_PER_SLOPE = 10


def compute_slice_slopes(z: StandardizedMoments, free: BoolArray) -> FloatArray:
    """Return (contrasts, r) slopes, by each stratum's covariance, in the sums' coordinates.

    They estimate P(slice) Σ⁻¹ (E[X | slice] - μ). One slice of each set is redundant, and is not
    marked `free`.
    """
    return np.concatenate([_compute_slopes(part) for part in z.stratum_moments], axis=-2)[
        ..., free, :
    ]


@dataclass(frozen=True, eq=False)
class SlopeSums:
    """Sums over rows that give the covariance of the slopes, with list entries by stratum."""

    influences: list[FloatArray]  # products of each row's influence on the flattened slopes
    residual_products: list[FloatArray]  # products of the residuals of the slice indicators
    weights: list[FloatArray]

    def __add__(self, other: SlopeSums) -> SlopeSums:
        return SlopeSums(
            [*map(add, self.influences, other.influences, strict=True)],
            [*map(add, self.residual_products, other.residual_products, strict=True)],
            [*map(add, self.weights, other.weights, strict=True)],
        )

    def compute_covariance(
        self, whitened: WhitenedMoments, rows_per_slope: int = ROWS_PER_SLOPE
    ) -> FloatArray:
        """Return the sandwich covariance. The sums may be of a uniform subsample."""
        count, unit = sum(map(len, self.influences)), whitened.moments.count.unit_weight
        distinct_unit = whitened.moments.count.distinct_unit_weight
        covariance, start = np.zeros((count, count)), 0
        parts = whitened.standardized.stratum_moments
        for z, influences, residual_products, weight in zip(
            parts, self.influences, self.residual_products, self.weights, strict=True
        ):
            block, start = slice(start, start + len(influences)), start + len(influences)
            if len(influences) and weight:
                reliability = min(
                    float(weight) / distinct_unit / (rows_per_slope * len(influences)), 1
                )
                blend = reliability * influences + (1 - reliability) * np.kron(
                    residual_products, _compute_precision(z)
                )
                covariance[block, block] = blend * unit / (weight * z.sums.products[0, 0])
        return covariance


def accumulate_slope_sums(
    sample: Sample, whitened: WhitenedMoments, basis: FloatArray | None = None
) -> SlopeSums:
    """Sum over some rows. Given a basis, residuals are those of a regression on it alone."""
    free, r, n = whitened.free_slices, whitened.whitening.rank, sample.predictors.n_rows
    if (count := int(free.sum()) * r) > MAX_SLOPES:
        raise InputError("too_many_slopes", count=count, maximum=MAX_SLOPES)
    if whitened.shrinkage is not None:
        basis = np.empty((r, 0))  # a wide regression has almost no residual variance
    parts, sums, first = whitened.standardized.stratum_moments, SlopeSums([], [], []), 0
    strata = (
        [np.arange(n)]
        if sample.strata is None
        else split_indices_by_code(sample.strata, len(parts))
    )
    for z, rows in zip(parts, strata, strict=True):
        indices = np.flatnonzero(free[first : first + len(z.proportions)])
        regression = _SliceRegression(
            whitened, z, indices, first, _compute_restricted_slopes(z, basis)[indices]
        )
        influences, residual_products = regression.accumulate_products(sample, rows)
        first += len(z.proportions)
        sums.influences.append(influences)
        sums.residual_products.append(residual_products)
        weight = len(rows) if sample.weights is None else sample.weights[rows].sum()
        sums.weights.append(np.asarray(weight))
    return sums


@dataclass(frozen=True, eq=False)
class _SliceRegression:
    """One stratum's regression of the indicators of its slices at `offset + indices`."""

    whitened: WhitenedMoments
    z: StandardizedMoments
    indices: IntArray
    offset: int
    slopes: FloatArray

    def accumulate_products(self, sample: Sample, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the products of the influences, and of the residuals, of these rows."""

        def accumulate_range(start: int, stop: int) -> tuple[FloatArray, FloatArray]:
            influences, residual_products = (
                np.zeros((k, k)) for k in (self.slopes.size, len(self.indices))
            )
            for first in range(start, stop, BLOCK_ROWS):
                block_influences, residuals = self._compute_influences(
                    sample.take(rows[first:stop][:BLOCK_ROWS])
                )
                influences += block_influences @ block_influences.T
                residual_products += residuals @ residuals.T
            return influences, residual_products

        influences, residual_products = zip(
            *map_row_ranges(accumulate_range, len(rows), self.slopes.size), strict=True
        )
        return reduce(add, influences), reduce(add, residual_products)

    def _compute_influences(self, block: Sample) -> tuple[FloatArray, FloatArray]:
        """Return one column for each row, so that NumPy's inner loops are long."""
        z, whitened = self.z, self.whitened
        u = (whitened.whitening.apply(block.predictors) - z.center).T
        y, event = block.response.values, block.response.event
        labels = np.atleast_2d(whitened.assign_labels(y, block.strata, event).T)
        proportions = z.sums.get_slice_weights()[self.indices, None] / clip_to_positive(
            z.sums.products[0, 0]
        )
        indicators = (labels[:, None] == self.offset + self.indices[:, None]).any(axis=0)
        residuals = indicators - proportions - self.slopes @ u
        if block.weights is not None:
            residuals *= np.sqrt(block.weights)
        return (residuals[:, None] * (_compute_precision(z) @ u)).reshape(-1, u.shape[1]), residuals


def _compute_restricted_slopes(z: StandardizedMoments, basis: FloatArray | None) -> FloatArray:
    if basis is None:
        return _compute_slopes(z)
    covariance = z.sums.compute_covariance() @ basis
    return np.asarray(
        _compute_slopes(z) @ covariance @ np.linalg.pinv(basis.T @ covariance) @ basis.T
    )


def _compute_precision(z: StandardizedMoments) -> FloatArray:
    return np.eye(z.center.shape[-1]) if z.root is None else z.root @ z.root.mT


def _compute_slopes(z: StandardizedMoments) -> FloatArray:
    sums, weight = unwrap_moment(z.sums.slice_sums), z.sums.products[..., :1, :1]
    cross = (sums[..., 1:] - sums[..., :1] * z.center[..., None, :]) / clip_to_positive(weight)
    return np.asarray(cross @ _compute_precision(z))

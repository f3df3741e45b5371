"""Whitening for wide data: a factor of the covariance, and shrinkage within the rows' span."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from sufdim.data import Sample
from sufdim.moments.coordinates import Whitening, get_block_length
from sufdim.moments.partitions import split_indices_by_code
from sufdim.moments.whitening import EPSILON
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray, IntArray

ShrinkageAmount = float | Literal["auto"]

# Calibrated by benchmarks/operators.py: "auto" is the optimal ridge penalty for a random direction
# with this signal-to-noise ratio.
SIGNAL_TO_NOISE = 3


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """The covariance S of whitened coordinates is replaced by (1 - amount) S + diag(penalty)."""

    amount: float
    penalty: FloatArray

    def shrink_matrix(self, covariance: FloatArray) -> FloatArray:
        return np.asarray((1 - self.amount) * covariance + np.diag(self.penalty))


def validate_shrinkage(shrinkage: object) -> ShrinkageAmount:
    """Validate the `shrinkage` option, for which None means none."""
    if shrinkage is None:
        return 0.0
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return "auto"
    if (
        not isinstance(shrinkage, bool)
        and isinstance(shrinkage, Real)
        and 0 <= float(shrinkage) <= 1
    ):
        return float(shrinkage)
    raise InputError("invalid_shrinkage", value=shrinkage)


def shrink_covariance(
    mean: FloatArray, factor: FloatArray, size: float, requested: ShrinkageAmount
) -> tuple[Whitening, Shrinkage]:
    """Whiten the shrunk form of the covariance ``factor.T @ factor``, forming no p x p matrix."""
    scales = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    varying = scales > 0
    if not varying.any():
        raise InputError("constant_predictors")
    inverse_scales = np.divide(1, scales, out=np.zeros_like(scales), where=varying)
    scaled = factor * inverse_scales
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    is_resolved = values > 100 * len(values) * EPSILON * values[-1]
    values = values[is_resolved]
    axes = (vectors[:, is_resolved] / np.sqrt(values)).T @ scaled
    p = int(varying.sum())
    amount = p / (p + SIGNAL_TO_NOISE * size) if requested == "auto" else requested
    shrunk = (1 - amount) * values + amount
    roots = np.sqrt(shrunk)[:, None]
    matrix, loadings = (axes / roots * inverse_scales).T, axes * roots * scales
    whitening = Whitening(mean, matrix, loadings, ~varying, np.zeros_like(varying))
    return whitening, Shrinkage(amount, amount / shrunk)


class CenteredRows:
    """An (n, p) factor of the covariance within strata, whose rows are computed on demand."""

    def __init__(self, sample: Sample) -> None:
        self._rows, self._strata, self._weights = (
            sample.predictors,
            sample.strata,
            sample.normalized_weights,
        )
        n, p = sample.predictors.n_rows, sample.predictors.n_columns
        strata = (
            [np.arange(n)] if sample.strata is None else split_indices_by_code(sample.strata, 1)
        )
        self._centers, variances = np.zeros((len(strata), p)), np.zeros(p)
        with np.errstate(over="ignore", invalid="ignore"):
            for center, indices in zip(self._centers, strata, strict=True):
                if len(indices):
                    center[:], variance = self._compute_center_and_variance(indices)
                    variances += variance
        if not np.isfinite(variances).all():
            sample.predictors.check_finite()
            raise InputError("values_too_large")
        self.mean = np.array([self._weights[indices].sum() for indices in strata]) @ self._centers
        self.scales = np.sqrt(variances)
        self.scales[self.scales <= sample.predictors.precision * np.abs(self.mean)] = 0

    def take(self, index: IntArray | slice, units: FloatArray | float = 1.0) -> FloatArray:
        """Return some rows of the factor, each column times `units`. Constant ones are zero."""
        rows = self._rows.take(index)
        codes: IntArray | int = 0 if self._strata is None else self._strata[index]
        rows -= self._centers[codes]
        rows *= units * (self.scales > 0)
        rows *= np.sqrt(self._weights[index])[:, None]
        return rows

    def _compute_center_and_variance(self, indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean of a stratum, and its contribution to the variances."""
        # Starting from a value of the column itself, a constant column comes out exactly.
        center, weight, variance = (
            self._rows.take(indices[:1])[0],
            0.0,
            np.zeros(self._rows.n_columns),
        )
        for index in iterate_index_blocks(indices, len(center)):
            rows, weights = self._rows.take(index) - center, self._weights[index]
            step = weights @ rows / (weight + weights.sum())
            rows -= step
            variance += weights @ np.square(rows, out=rows) + weight * step**2
            center, weight = center + step, weight + float(weights.sum())
        return center, variance


def iterate_index_blocks(index: IntArray, width: int) -> Iterator[IntArray]:
    """Split row indices into blocks that roughly fit the cache."""
    step = get_block_length(width)
    return (index[start : start + step] for start in range(0, len(index), step))

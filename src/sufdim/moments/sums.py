"""Immutable sums over rows, which add across blocks and change coordinates exactly.

Every sum is over v = [1, u], where u is a row in affine coordinates. One matrix of
products v v' therefore holds a weight, a vector of sums and a scatter matrix. Arrays may have
leading axes, one entry for each block or resample.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property

import numpy as np

from sufdim.data import RowCount
from sufdim.moments.coordinates import AffineCoordinates
from sufdim.utils.types import FloatArray


class RequiredMoments(Flag):
    """What an operator needs besides the mean and covariance of the predictors."""

    NONE = 0
    SLICE_MEANS = auto()
    SLICE_COVARIANCES = auto()
    SLOPE = auto()  # Cov(X, y)
    CURVATURE = auto()  # E[y X X']
    RESIDUAL_CURVATURE = auto()  # E[e X X'] for least-squares residuals e, from a second pass
    ORDER = auto()  # slices that follow the order of the response
    PRECISION = auto()  # the sampling covariance of the slice means, from a second pass

    SLICES = SLICE_MEANS | SLICE_COVARIANCES
    SECOND_MOMENTS = SLICE_COVARIANCES | CURVATURE | RESIDUAL_CURVATURE
    NUMERIC_RESPONSE = SLOPE | CURVATURE | RESIDUAL_CURVATURE

    # Cached, because operations on flags are slow relative to a small fit.
    @cached_property
    def has_slices(self) -> bool:
        return bool(self & RequiredMoments.SLICES)

    @cached_property
    def has_numeric_response(self) -> bool:
        return bool(self & RequiredMoments.NUMERIC_RESPONSE)


@dataclass(frozen=True, eq=False)
class ResponseSums:
    """Sums that involve t, which is the response less a constant, or a residual."""

    squares: FloatArray  # Σ w t²
    cross: FloatArray  # Σ w t v
    products: FloatArray | None  # Σ w t v v'


@dataclass(frozen=True, eq=False)
class Moments:
    """The sums from which every operator is computed."""

    coordinates: AffineCoordinates
    count: RowCount
    products: FloatArray  # Σ w v v'
    slice_sums: FloatArray | None = None  # Σ w v in each slice
    slice_products: FloatArray | None = None  # Σ w v v' in each slice
    response: ResponseSums | None = None
    response_origin: float = 0.0
    residual: ResponseSums | None = None
    strata: tuple[Moments, ...] = ()  # if present, they hold every sum but the total products

    def compute_covariance(self) -> FloatArray:
        """Return the covariance of u, pooled within the strata if there are any."""
        if not self.strata:
            return compute_mean_and_covariance(self.products)[1]
        scatters = [
            stratum.products[..., :1, :1] * stratum.compute_covariance() for stratum in self.strata
        ]
        return np.asarray(sum(scatters) / self.products[..., :1, :1])

    def get_slice_weights(self) -> FloatArray:
        """Return the weight in each slice, ordered by stratum."""
        if self.strata:
            return np.concatenate([stratum.get_slice_weights() for stratum in self.strata], axis=-1)
        return np.empty(0) if self.slice_sums is None else self.slice_sums[..., 0]

    def get_arrays(self) -> list[FloatArray]:
        """List the sums in the order that `map_arrays` visits them."""
        arrays: list[FloatArray] = []

        def record_array(array: FloatArray) -> FloatArray:
            arrays.append(array)
            return array

        self.map_arrays(record_array)
        return arrays

    def map_arrays(self, function: Callable[[FloatArray], FloatArray]) -> Moments:
        """Apply one function to every sum."""
        return self._transform_arrays(self.coordinates, function, function, function)

    def with_arrays(self, arrays: Iterable[FloatArray]) -> Moments:
        """Replace the sums by others, in the order of `get_arrays`."""
        remaining = iter(arrays)
        return self.map_arrays(lambda _: next(remaining))

    def to_coordinates(self, coordinates: AffineCoordinates) -> Moments:
        """Return the sums that the same rows would give in other coordinates."""
        if coordinates is self.coordinates:
            return self
        transform = self.coordinates.compute_transform_to(coordinates)
        return self._transform_arrays(
            coordinates, lambda a: a, lambda a: a @ transform, lambda a: transform.T @ a @ transform
        )

    def shift_response_origin(self, response_origin: float) -> Moments:
        """Return the sums that the same rows would give with another constant subtracted from y."""
        sums, shift = self.response, self.response_origin - response_origin
        if self.strata:
            strata = tuple(
                stratum.shift_response_origin(response_origin) for stratum in self.strata
            )
            return replace(self, strata=strata, response_origin=response_origin)
        if sums is None or shift == 0:
            return self
        totals = self.products[..., 0, :]
        shifted = ResponseSums(
            sums.squares + shift * (2 * sums.cross[..., 0] + shift * totals[..., 0]),
            sums.cross + shift * totals,
            None if sums.products is None else sums.products + shift * self.products,
        )
        return replace(self, response=shifted, response_origin=response_origin)

    def pool_slices(self, pooling: FloatArray) -> Moments:
        """Combine slices by the rows of a 0/1 matrix."""
        if self.strata:
            ends = np.cumsum([stratum.get_slice_weights().shape[-1] for stratum in self.strata])
            blocks = [block[block.any(axis=1)] for block in np.split(pooling, ends[:-1], axis=1)]
            return replace(
                self, strata=tuple(map(Moments.pool_slices, self.strata, blocks, strict=True))
            )
        sums, products = self.slice_sums, self.slice_products
        return replace(
            self,
            slice_sums=None if sums is None else pooling @ sums,
            slice_products=None
            if products is None
            else np.einsum("gh,...hij->...gij", pooling, products),
        )

    def with_residuals(self, other: Moments) -> Moments:
        """Use the response sums of a second pass, in these coordinates, as the residual sums."""
        strata = tuple(map(Moments.with_residuals, self.strata, other.strata, strict=True))
        return replace(self, residual=other.response, strata=strata)

    def __add__(self, other: Moments) -> Moments:
        """Merge with the moments of other rows in the same slices."""
        aligned = other.to_coordinates(self.coordinates).shift_response_origin(self.response_origin)
        totals = [a + b for a, b in zip(self.get_arrays(), aligned.get_arrays(), strict=True)]
        return self.with_arrays(totals)._add_counts(self, other)

    def _add_counts(self, first: Moments, second: Moments) -> Moments:
        strata = tuple(
            map(Moments._add_counts, self.strata, first.strata, second.strata, strict=True)
        )
        return replace(self, count=first.count + second.count, strata=strata)

    def _transform_arrays(
        self,
        coordinates: AffineCoordinates,
        scalar: Callable[[FloatArray], FloatArray],
        vector: Callable[[FloatArray], FloatArray],
        matrix: Callable[[FloatArray], FloatArray],
    ) -> Moments:
        def transform_response(sums: ResponseSums | None) -> ResponseSums | None:
            return sums and ResponseSums(
                scalar(sums.squares),
                vector(sums.cross),
                None if sums.products is None else matrix(sums.products),
            )

        return Moments(
            coordinates,
            self.count,
            matrix(self.products),
            None if self.slice_sums is None else vector(self.slice_sums),
            None if self.slice_products is None else matrix(self.slice_products),
            transform_response(self.response),
            self.response_origin,
            transform_response(self.residual),
            tuple(
                stratum._transform_arrays(coordinates, scalar, vector, matrix)
                for stratum in self.strata
            ),
        )


def clip_to_positive(weights: FloatArray) -> FloatArray:
    """Avoid division by zero for an empty slice or stratum, whose proportion is zero anyway."""
    return np.asarray(np.maximum(weights, 1e-300))


def compute_mean_and_covariance(products: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the covariance of u from Σ w v v'."""
    averages = products / clip_to_positive(products[..., :1, :1])
    mean = averages[..., 0, 1:]
    return mean, averages[..., 1:, 1:] - mean[..., :, None] * mean[..., None, :]

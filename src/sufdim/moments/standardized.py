"""The moments of the standardized predictors Z, as the operators read them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sufdim.moments.coordinates import MIN_WHITENED_VARIANCE
from sufdim.moments.shrinkage import Shrinkage
from sufdim.moments.sums import Moments, ResponseSums, clip_to_positive, compute_mean_and_covariance
from sufdim.utils.linalg import compute_inverse_sqrt
from sufdim.utils.types import FloatArray

# Conventional, and checked by benchmarks/operators.py: with fewer rows per predictor, a stratum's
# covariance is shrunk toward the pooled one; and its eigenvalues are raised to this fraction of
# their mean, so that whitening does not amplify noise.
STRATUM_ROWS_PER_PREDICTOR = 4
MIN_RELATIVE_VARIANCE = 0.05


@dataclass(frozen=True, eq=False)
class StandardizedMoments:
    """A view of sums as the moments of Z = (u - center) @ root, computed on demand.

    Without a root, u is white already. Leading axes of the sums to_pooled through.
    """

    sums: Moments
    center: FloatArray
    root: FloatArray | None = None
    shrinkage: Shrinkage | None = None

    @cached_property
    def covariance(self) -> FloatArray:
        """Cov(Z) within strata, which is the identity unless the covariance was shrunk."""
        if self.root is None and self.shrinkage is None:
            return np.eye(self.center.shape[-1])
        return self._whiten_covariance(self.sums.compute_covariance())

    @cached_property
    def strata(self) -> tuple[StandardizedStratum, ...]:
        """Each stratum, standardized by its own mean and covariance."""
        return tuple(map(self._standardize_stratum, self.sums.strata))

    @property
    def stratum_moments(self) -> list[StandardizedMoments]:
        """The moments of each stratum, or these alone if there are no strata."""
        return [stratum.z for stratum in self.strata] or [self]

    @cached_property
    def proportions(self) -> FloatArray:
        """P(slice), of shape (..., H)."""
        weights = unwrap_moment(self.sums.slice_sums)[..., 0]
        return np.asarray(weights / clip_to_positive(np.add.reduce(weights, -1, keepdims=True)))

    @cached_property
    def means(self) -> FloatArray:
        """E[Z | slice], centered over the slices in use, of shape (..., H, r)."""
        sums = unwrap_moment(self.sums.slice_sums)
        means = sums[..., 1:] / clip_to_positive(sums[..., :1])
        means = means - self.proportions[..., None, :] @ means
        return np.asarray(means if self.root is None else means @ self.root)

    @cached_property
    def covariances(self) -> FloatArray:
        """Cov(Z | slice), of shape (..., H, r, r)."""
        covariances = compute_mean_and_covariance(unwrap_moment(self.sums.slice_products))[1]
        if self.root is None:
            return covariances
        root = self.root[..., None, :, :]
        return np.asarray(root.mT @ covariances @ root)

    @cached_property
    def response(self) -> ResponseMoments:
        """The moments of Z with the response."""
        return ResponseMoments(self, unwrap_moment(self.sums.response))

    @cached_property
    def residual(self) -> ResponseMoments:
        """The moments of Z with the least-squares residual."""
        return ResponseMoments(self, unwrap_moment(self.sums.residual))

    def _whiten_covariance(self, covariance: FloatArray) -> FloatArray:
        return covariance if self.root is None else self.root.mT @ covariance @ self.root

    def _standardize_stratum(self, sums: Moments) -> StandardizedStratum:
        center, covariance = compute_mean_and_covariance(sums.products)
        weight, r = sums.products[..., :1, :1], center.shape[-1]
        reliability = np.minimum(
            weight / self.sums.count.distinct_unit_weight / (STRATUM_ROWS_PER_PREDICTOR * r), 1
        )
        if self.shrinkage is not None:
            reliability = reliability * (1 - self.shrinkage.amount)
        blended = np.eye(r) + reliability * (self._whiten_covariance(covariance) - self.covariance)
        values, vectors = np.linalg.eigh(blended)
        average = np.maximum(values.mean(axis=-1, keepdims=True), MIN_WHITENED_VARIANCE)
        roots = np.sqrt(np.maximum(values, MIN_RELATIVE_VARIANCE * average))
        inverse_root = (vectors / roots[..., None, :]) @ vectors.mT
        z = StandardizedMoments(
            sums, center, inverse_root if self.root is None else self.root @ inverse_root
        )
        # Every stratum gets the same noise per row, so an ill-conditioned one cannot dominate.
        noise = np.sqrt((roots**-2).mean(axis=-1))[..., None, None]
        return StandardizedStratum(
            z, weight / self.sums.products[..., :1, :1], inverse_root / noise
        )


@dataclass(frozen=True, eq=False)
class StandardizedStratum:
    """A stratum's own standardized moments, and its weight in the pooled operator."""

    z: StandardizedMoments
    proportion: FloatArray  # (..., 1, 1)
    to_pooled: FloatArray  # (..., r, r): maps directions in the stratum's Z to the pooled Z


@dataclass(frozen=True, eq=False)
class ResponseMoments:
    """The moments of Z with a numeric variable t."""

    z: StandardizedMoments
    sums: ResponseSums

    @property
    def _weight(self) -> FloatArray:
        return clip_to_positive(self.z.sums.products[..., 0, 0])

    @cached_property
    def mean(self) -> FloatArray:
        return np.asarray(self.sums.cross[..., 0] / self._weight)

    @cached_property
    def variance(self) -> FloatArray:
        return np.asarray(self.sums.squares / self._weight - self.mean**2)

    @cached_property
    def _cross(self) -> FloatArray:
        products = self.sums.cross[..., 1:] / self._weight[..., None]
        return np.asarray(products - self.mean[..., None] * self.z.center)

    @cached_property
    def slope(self) -> FloatArray:
        """Cov(Z, t), of shape (..., r)."""
        root = self.z.root
        return self._cross if root is None else (self._cross[..., None, :] @ root)[..., 0, :]

    @cached_property
    def curvature(self) -> FloatArray:
        """E[(t - Et) Z Z'], of shape (..., r, r)."""
        centered = (
            unwrap_moment(self.sums.products) - self.mean[..., None, None] * self.z.sums.products
        )
        shift = self.z.center[..., :, None] * self._cross[..., None, :]
        matrix = centered[..., 1:, 1:] / self._weight[..., None, None] - shift - shift.mT
        root = self.z.root
        return np.asarray(matrix if root is None else root.mT @ matrix @ root)


def standardize_moments(
    sums: Moments, rewhiten: bool = False, shrinkage: Shrinkage | None = None
) -> StandardizedMoments:
    """View sums in whitened coordinates as moments of Z. Resampled sums need `rewhiten`."""
    center = sums.products[..., 0, 1:] / sums.products[..., 0, :1]
    if not rewhiten:
        return StandardizedMoments(sums, center, None, shrinkage)
    covariance = sums.compute_covariance()
    if shrinkage is not None:
        covariance = shrinkage.shrink_matrix(covariance)
    # A resample can miss every row of a rare indicator, and then has no variance along it.
    root = compute_inverse_sqrt(covariance, 0, MIN_WHITENED_VARIANCE)
    return StandardizedMoments(sums, center, root, shrinkage)


def unwrap_moment[T](sums: T | None) -> T:
    """Return sums that an operator declared in its `required_moments`."""
    if sums is None:
        raise LookupError("These moments were not accumulated; add them to required_moments.")
    return sums

"""The span of the predictors and its whitening, from their sums alone."""

import numpy as np

from sufdim.moments.coordinates import MIN_WHITENED_VARIANCE, AffineCoordinates, Whitening
from sufdim.moments.sums import Moments, compute_mean_and_covariance
from sufdim.utils.errors import InputError
from sufdim.utils.linalg import compute_eigenpairs
from sufdim.utils.types import BoolArray, FloatArray

EPSILON = float(np.finfo(float).eps)
# Derived: sums square the condition number. These leave 10 and 4 significant digits; beyond them
# the pass is repeated.
MAX_CONDITION_NUMBER: dict[type, float] = {np.float64: 1e6, np.float32: 1e3}
# Conventional: a column with a smaller loading on the null space is not reported as collinear.
MIN_COLLINEAR_LOADING = 1e-4


class CovarianceSpectrum:
    """The eigendecomposition of the covariance, each coordinate scaled by its size in the sums."""

    def __init__(self, moments: Moments, precision: FloatArray) -> None:
        self.coordinates = coordinates = moments.coordinates
        center, self.covariance = compute_mean_and_covariance(moments.products)
        if coordinates.inverse is None:
            variances = self.covariance.diagonal()
            self.mean = coordinates.origin + center
            self.sizes = np.sqrt(variances + center * center)
        else:
            self.mean = coordinates.origin + center @ coordinates.inverse
            self.sizes = np.ones(len(center))  # preconditioned coordinates are scaled already
            variances = np.einsum(
                "ij,ij->j", coordinates.inverse, self.covariance @ coordinates.inverse
            )
        self.scales = np.sqrt(np.maximum(variances, 0))
        self.noise = precision * np.hypot(self.mean, self.scales)
        self.varying: BoolArray = self.scales > self.noise
        count = np.count_nonzero(self.varying)
        if not count:
            raise InputError("constant_predictors")
        self.used = used = (
            slice(None) if count == len(center) else self.varying
        )  # a slice makes no copy
        self.sizes = self.sizes[used, None]
        scaled = self.covariance[used][:, used] / (self.sizes * self.sizes.T)
        self.values, self.vectors = compute_eigenpairs(scaled)

    def is_accurate(self, dtype: type) -> bool:
        """Return whether sums in this type kept enough digits in the weakest direction."""
        return bool(self.values[0] * MAX_CONDITION_NUMBER[dtype] > max(self.values[-1], 1))

    def compute_preconditioner(self) -> AffineCoordinates:
        """Return coordinates in which the rows are nearly white, as shifted Cholesky QR does."""
        floor = len(self.values) * EPSILON * self.values[-1]
        roots = np.sqrt(np.maximum(self.values, floor))
        varying = np.ix_(self.varying, self.varying)
        basis, inverse = np.eye(len(self.mean)), np.eye(len(self.mean))
        basis[varying] = self.vectors / roots / self.sizes
        inverse[varying] = (self.vectors * roots * self.sizes).T
        return AffineCoordinates(self.mean, basis, inverse)

    def compute_whitening(self) -> Whitening:
        """Whiten the directions whose variance exceeds the rounding noise of data and sums."""
        p, used, values = len(self.mean), self.used, self.values
        null_count = values.searchsorted(100 * len(values) * EPSILON * values[-1], side="right")
        roots = np.sqrt(values[null_count:])
        directions, loadings = np.zeros((p, len(values))), np.zeros((len(roots), p))
        directions[used] = self.vectors / self.sizes
        loadings[:, used] = (self.vectors[:, null_count:] * roots * self.sizes).T
        if self.coordinates.basis is not None:
            directions, loadings = (
                self.coordinates.basis @ directions,
                loadings @ self.coordinates.get_inverse(),
            )
        matrix, null = directions[:, null_count:] / roots, directions[:, :null_count]

        noise = self.noise[:, None] * matrix
        if np.vdot(noise, noise) >= 1:
            _, ratios, rotation = np.linalg.svd(noise, full_matrices=False)
            null = np.hstack([null, matrix @ rotation[ratios >= 1].T])
            matrix, loadings = matrix @ rotation[ratios < 1].T, rotation[ratios < 1] @ loadings

        collinear = np.zeros(p, dtype=bool)
        if null.size:
            # Of all equivalent coefficients take the smallest, so that duplicates share equally.
            scales = self.scales[used, None]
            null_basis = np.linalg.qr(null[used] * scales)[0]
            matrix[used] -= null_basis @ (null_basis.T @ (matrix[used] * scales)) / scales
            collinear[used] = np.linalg.norm(null_basis, axis=1) > MIN_COLLINEAR_LOADING
        return Whitening(self.mean, matrix, loadings, ~self.varying, collinear)


def whiten_within_strata(whitening: Whitening, moments: Moments) -> Whitening:
    """Turn a whitening of all the rows into one of their pooled covariance within strata."""
    within = whitening.whiten_covariance(
        moments.to_coordinates(whitening.coordinates).compute_covariance()
    )
    if not within.rank:
        raise InputError("constant_predictors.strata")
    constant = within.scales <= MIN_WHITENED_VARIANCE**0.5 * whitening.scales
    matrix, loadings = within.matrix * ~constant[:, None], within.loadings * ~constant
    return Whitening(within.mean, matrix, loadings, constant, within.collinear & ~constant)

"""Affine coordinates of the predictors, and projection of rows onto them."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from sufdim.data import PredictorMatrix
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.linalg import RANK_RTOL, compute_inverse_sqrt_spectrum
from sufdim.utils.parallel import map_row_ranges
from sufdim.utils.types import BoolArray, FloatArray

# Derived: in whitened coordinates, sums that pass the conditioning test resolve variances to this.
MIN_WHITENED_VARIANCE = 1e-10
# Conventional: this many elements fit in the cache, so blocks would only add overhead.
MAX_UNBLOCKED_SIZE = 16_384


@dataclass(frozen=True, eq=False)
class AffineCoordinates:
    """The coordinates ``(x - origin) @ basis``; ``inverse`` maps back. None is identity."""

    origin: FloatArray
    basis: FloatArray | None = None
    inverse: FloatArray | None = None

    def compute_transform_to(self, other: AffineCoordinates) -> FloatArray:
        """Return the matrix that takes [1, u] in these coordinates to [1, u] in `other`."""
        shift, linear = self.origin - other.origin, other.basis
        if linear is None:
            linear = self.get_inverse()
        else:
            shift, linear = (
                shift @ linear,
                linear if self.inverse is None else self.inverse @ linear,
            )
        transform = np.zeros((1 + len(linear), 1 + len(shift)))
        transform[0, 0], transform[0, 1:], transform[1:, 1:] = 1, shift, linear
        return transform

    def get_inverse(self) -> FloatArray:
        """Return the matrix that takes these coordinates to ``x - origin``."""
        return np.eye(len(self.origin)) if self.inverse is None else self.inverse


@dataclass(frozen=True, eq=False)
class Whitening:
    """Z = (X - mean) @ matrix has r uncorrelated unit-variance columns that span those of X."""

    mean: FloatArray
    matrix: FloatArray  # (p, r)
    loadings: FloatArray  # (r, p): Cov(Z, X)
    constant: BoolArray
    collinear: BoolArray

    @property
    def rank(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def coordinates(self) -> AffineCoordinates:
        return AffineCoordinates(self.mean, self.matrix, self.loadings)

    @cached_property
    def scales(self) -> FloatArray:
        """The standard deviation of each predictor."""
        return np.asarray(np.sqrt(np.vecdot(self.loadings.T, self.loadings.T)))

    def apply(self, rows: PredictorMatrix) -> FloatArray:
        """Return Z for these rows. This is a whitened copy, so use it only on subsamples."""
        return project_rows(rows, self.mean, self.matrix)

    def to_components(self, basis: FloatArray) -> FloatArray:
        """Turn (r, d) directions in Z into (d, p) rows in the units of X, with fixed signs."""
        components = (self.matrix @ basis).T
        return np.asarray(components * compute_component_signs(components, self.scales)[:, None])

    def to_whitened(self, target: ArrayLike) -> FloatArray:
        """Turn (d, p) rows in the units of X into an orthonormal (r, d) basis in Z."""
        rows, p = np.asarray(target, dtype=float), len(self.mean)
        rows = np.atleast_2d(rows) if rows.size else rows.reshape(0, p)
        if rows.ndim != 2 or rows.shape[1] != p or not np.isfinite(rows).all():
            raise InputError("invalid_target", n_predictors=p, shape=rows.shape)
        directions = self.loadings @ rows.T
        basis, triangle = np.linalg.qr(directions)
        sizes = np.linalg.norm(rows * self.scales, axis=1)
        if len(rows) > self.rank or (np.abs(np.diag(triangle)) <= RANK_RTOL * sizes).any():
            raise InputError("invalid_target.dependent")
        return np.asarray(basis * np.sign(np.diag(triangle)))

    def whiten_covariance(self, covariance: FloatArray) -> Whitening:
        """Whiten another covariance, given in these coordinates, on its own span."""
        inverse_roots, vectors = compute_inverse_sqrt_spectrum(covariance, 0, MIN_WHITENED_VARIANCE)
        inverse_roots, vectors = inverse_roots[inverse_roots > 0], vectors[:, inverse_roots > 0]
        matrix = self.matrix @ (vectors * inverse_roots)
        loadings = (vectors / inverse_roots).T @ self.loadings
        return replace(self, matrix=matrix, loadings=loadings)

    def to_symmetric_coordinates(self, matrix: FloatArray) -> FloatArray:
        """Express an (r, r) matrix in the textbook coordinates Z = Σ^(-1/2) (X - μ)."""
        left, _, right = np.linalg.svd(self.loadings, full_matrices=False)
        rotation = left @ right
        return np.asarray(rotation.T @ matrix @ rotation)

    def collect_findings(
        self, names: tuple[str, ...], is_stratified: bool = False
    ) -> list[Finding]:
        """Report the columns that add nothing to the span."""
        findings = report_constant_columns(names, self.constant, is_stratified)
        if np.count_nonzero(self.collinear):
            columns = np.array(names)[self.collinear].tolist()
            findings.append(Finding("collinear_columns", columns=columns))
        return findings


def report_constant_columns(
    names: tuple[str, ...], constant: BoolArray, is_stratified: bool
) -> list[Finding]:
    """Report the constant columns, if there are any."""
    if not np.count_nonzero(constant):
        return []
    columns = np.array(names)[constant].tolist()
    return [Finding("constant_columns", columns=columns, is_stratified=is_stratified)]


def compute_component_signs(components: FloatArray, scales: FloatArray) -> FloatArray:
    """Return the sign that makes the sum of each row's cubed standardized coefficients positive."""
    scaled = components * scales
    return np.asarray(np.copysign(1.0, (scaled * scaled * scaled) @ _make_tie_breaker(len(scales))))


@lru_cache(maxsize=1)
def _make_tie_breaker(count: int) -> FloatArray:
    """Weigh earlier columns slightly more, so that rounding does not decide between opposites."""
    return 1 - 1e-5 * np.arange(count) / count


def project_rows(rows: PredictorMatrix, mean: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return ``(rows - mean) @ matrix``, centering one cache-sized block at a time."""
    n, p = rows.n_rows, rows.n_columns
    if n * p <= MAX_UNBLOCKED_SIZE and not isinstance(rows.data, tuple):
        with np.errstate(invalid="ignore"):
            return np.asarray(np.subtract(rows.data, mean, dtype=float) @ matrix)
    scores = np.empty((n, matrix.shape[1]))
    step = min(n, get_panel_length(p))

    def project_range(start: int, stop: int) -> None:
        buffer = np.empty(step * p)
        with np.errstate(invalid="ignore"):
            for first in range(start, stop, step):
                part = slice(first, min(first + step, stop))
                np.matmul(rows.read_block(part, buffer, origin=mean), matrix, out=scores[part])

    if n:
        map_row_ranges(project_range, n, p)
    return scores


def get_panel_length(p: int) -> int:
    """Return a number of rows that stay in the cache, and outweigh a handover of the GIL."""
    return 128 * min(max(1024 // p, 32), 127, max(32_768 // p, 1))


def get_block_length(p: int) -> int:
    """Return a block length that bounds memory, and makes each of ten slices about one panel."""
    return 128 * min(max(12_288 // p, 64), 508, max(32_768 // p, 1))

"""IRE: the subspace that fits the slice slopes best, when each is weighted by its precision.

The slopes are a (k, r) matrix that has rank d in the population. Its fit is
``coordinates @ basis.T``, and the minimum discrepancy is chi-square if d is right.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sufdim.moments import StandardizedMoments, WhitenedMoments, compute_slice_slopes
from sufdim.utils.errors import InputError
from sufdim.utils.linalg import compute_complement
from sufdim.utils.types import FloatArray

MAX_ITERATIONS = 100
CONVERGENCE_TOLERANCE = 1e-7
# Conventional, relative to the largest: classes that a predictor separates exactly have slopes with
# no error at all, which need a large weight where a pseudoinverse would give them none.
VARIANCE_FLOOR = 1e-9


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """The distance of estimated (k, r) slopes from others, under a (k r, k r) weight."""

    slopes: FloatArray
    weight: FloatArray

    @classmethod
    def from_covariance(cls, slopes: FloatArray, covariance: FloatArray) -> Self:
        """Weight the slopes by the inverse of their covariance."""
        # If no eigenvalue is below the floor, the inverse costs a third as much as eigenvectors.
        bound = VARIANCE_FLOOR * max(float(np.linalg.norm(covariance)), VARIANCE_FLOOR)
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(covariance - bound * np.eye(len(covariance)))
            inverse = np.linalg.inv(covariance)
            return cls(slopes, (inverse + inverse.T) / 2)
        values, vectors = np.linalg.eigh(covariance)
        floor = VARIANCE_FLOOR * max(values[-1], VARIANCE_FLOOR)
        return cls(slopes, (vectors / np.maximum(values, floor)) @ vectors.T)

    def compute_value(self, fitted: FloatArray) -> float:
        residuals = (self.slopes - fitted).ravel()
        return float(residuals @ self.weight @ residuals)

    def restrict_to_span(self, span: FloatArray) -> tuple[Discrepancy, float]:
        """Confine the slopes to an orthonormal span; return that problem and the added value."""
        design = _compute_kronecker(np.eye(len(self.slopes)), span)
        best = self._solve_least_squares(design).reshape(len(self.slopes), -1)
        return Discrepancy(best, design.T @ self.weight @ design), self.compute_value(best @ span.T)

    def minimize(self, d: int) -> tuple[FloatArray, float]:
        """Return the best orthonormal (r, d) basis, and its discrepancy."""
        basis = self._initial_basis[:, :d]
        if d == 0:
            return basis, self.compute_value(0 * self.slopes)
        coordinates, value = self._profile_coordinates(basis)
        for _ in range(MAX_ITERATIONS if d < min(self.slopes.shape) else 0):
            previous_value, previous_basis = value, basis
            basis = self._take_newton_step(previous_basis, coordinates)
            new_coordinates, value = self._profile_coordinates(basis)
            if value > previous_value * (1 + 1e-12):  # alternating least squares always descends
                basis = self._solve_basis(coordinates)
                new_coordinates, value = self._profile_coordinates(basis)
            coordinates = new_coordinates
            if (
                np.abs(basis - previous_basis @ (previous_basis.T @ basis)).max()
                < CONVERGENCE_TOLERANCE
            ):
                break
        return basis, value

    @cached_property
    def _initial_basis(self) -> FloatArray:
        """The solution if the weight were the same for every direction, which is SIR's."""
        k, r = self.slopes.shape
        between = np.einsum("iaja->ij", self.weight.reshape(k, r, k, r))
        return np.linalg.eigh(self.slopes.T @ between @ self.slopes)[1][:, ::-1]

    def _solve_least_squares(self, design: FloatArray) -> FloatArray:
        weighted = design.T @ self.weight
        return _solve_regularized(weighted @ design, weighted @ self.slopes.ravel())

    def _profile_coordinates(self, basis: FloatArray) -> tuple[FloatArray, float]:
        k = len(self.slopes)
        coordinates = self._solve_least_squares(_compute_kronecker(np.eye(k), basis)).reshape(k, -1)
        return coordinates, self.compute_value(coordinates @ basis.T)

    def _solve_basis(self, coordinates: FloatArray) -> FloatArray:
        r = self.slopes.shape[1]
        return np.linalg.qr(
            self._solve_least_squares(_compute_kronecker(coordinates, np.eye(r))).reshape(-1, r).T
        )[0]

    def _take_newton_step(self, basis: FloatArray, coordinates: FloatArray) -> FloatArray:
        (k, r), d = self.slopes.shape, basis.shape[1]
        complement = compute_complement(basis)
        jacobian = np.hstack(
            [_compute_kronecker(np.eye(k), basis), _compute_kronecker(coordinates, complement)]
        )
        gradient = self.weight @ (self.slopes - coordinates @ basis.T).ravel()
        hessian = jacobian.T @ self.weight @ jacobian
        cross_term = np.einsum(
            "ia,bc->ibca", gradient.reshape(k, r) @ complement, np.eye(d)
        ).reshape(k * d, -1)
        hessian[: k * d, k * d :] -= cross_term
        hessian[k * d :, : k * d] -= cross_term.T
        # Absolute curvatures make the step descend near a saddle point too.
        values, vectors = np.linalg.eigh(hessian)
        curvatures = np.maximum(np.abs(values), 1e-14 * values[-1] + 1e-300)
        step = vectors @ (gradient @ jacobian @ vectors / curvatures)
        return np.linalg.qr(basis + complement @ step[k * d :].reshape(d, -1).T)[0]


@dataclass(frozen=True, eq=False)
class IREWeighting:
    """IRE's weights and subspaces for one data set."""

    whitened: WhitenedMoments

    @cached_property
    def discrepancy(self) -> Discrepancy:
        covariance, whitened = self.whitened.slope_covariance, self.whitened
        if covariance is None:
            raise InputError("ire_needs_rows")
        return Discrepancy.from_covariance(
            compute_slice_slopes(whitened.standardized, whitened.free_slices), covariance
        )

    @cached_property
    def dimension(self) -> int:
        """The dimension to fit if none is given: the smallest within a BIC-type bound."""
        (k, r), margin = self.discrepancy.slopes.shape, np.log(self.whitened.effective_size) / 2
        fits = (
            d
            for d in range(1, min(k, r))
            if self.discrepancy.minimize(d)[1] < margin * (k - d) * (r - d)
        )
        return next(fits, min(k, r))

    def compute_matrix(self, z: StandardizedMoments, sir: FloatArray, d: int) -> FloatArray:
        """Return SIR's matrix, split between the best d-dimensional subspace and its complement."""
        slopes, r = compute_slice_slopes(z, self.whitened.free_slices), sir.shape[-1]
        d = min(d, *slopes.shape[-2:])
        weight = self.discrepancy.weight
        bases = [
            Discrepancy(replicate, weight).minimize(d)[0]
            for replicate in slopes.reshape(-1, *slopes.shape[-2:])
        ]
        basis = np.reshape(bases, (*slopes.shape[:-2], r, d))
        if z.root is not None:
            basis = np.linalg.qr(np.linalg.pinv(z.root) @ basis)[0]
        inner, outside = basis.mT @ sir @ basis, np.eye(r) - basis @ basis.mT
        complement = outside @ sir @ outside
        # The complement's eigenvalues must stay smaller, or it would supply leading eigenvectors.
        ceiling = 0.99 * np.linalg.eigvalsh(inner)[..., :1, None]
        largest = np.linalg.eigvalsh(complement)[..., -1:, None]
        return np.asarray(
            basis @ inner @ basis.mT
            + complement * np.minimum(ceiling / np.maximum(largest, 1e-300), 1)
        )


def _compute_kronecker(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return np.kron(a, b), at a fifth of its cost on small matrices."""
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(
        len(a) * len(b), a.shape[1] * b.shape[1]
    )


def _solve_regularized(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    ridge = 1e-14 * matrix.diagonal() + 1e-300  # exactly symmetric data leave some slopes at zero
    return np.asarray(np.linalg.solve(matrix + np.diag(ridge), vector))

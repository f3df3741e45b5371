"""Matrix factorizations, and angles between subspaces."""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.linalg.lapack import dsyevd

from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

# Derived: `eigh` resolves eigenvalues to about 1e-16 times the largest, times a factor that grows
# with the order of the matrix.
RANK_RTOL = 1e-12
# Calibrated (benchmarks.speed.engine): up to this order, NumPy's wrapper is a large part of `eigh`.
MAX_DIRECT_LAPACK_ORDER = 20


def compute_eigenpairs(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ascending eigenvalues and the eigenvectors of symmetric (..., p, p) matrices."""
    if matrix.ndim == 2 and 0 < len(matrix) <= MAX_DIRECT_LAPACK_ORDER:
        values, vectors, status = dsyevd(np.asarray(matrix, np.float64), lower=True)
        if not status:
            return values, vectors
    return np.linalg.eigh(matrix)


def compute_inverse_sqrt_spectrum(
    matrix: FloatArray, rtol: float = RANK_RTOL, atol: float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return λ^(-1/2) and the eigenvectors of positive semidefinite (..., p, p) matrices.

    Eigenvalues ascend. Those at most `atol`, or `rtol` times the largest, give 0.
    """
    values, vectors = np.linalg.eigh(matrix)
    is_resolved = values > np.maximum(rtol * values[..., -1:], atol)
    roots = np.sqrt(np.where(is_resolved, values, np.inf))
    return 1 / roots, vectors


def compute_inverse_sqrt(
    matrix: FloatArray, rtol: float = RANK_RTOL, atol: float = 0.0
) -> FloatArray:
    """Return the symmetric square root of the pseudoinverse of (..., p, p) matrices."""
    inverse_roots, vectors = compute_inverse_sqrt_spectrum(matrix, rtol, atol)
    return np.asarray((vectors * inverse_roots[..., None, :]) @ vectors.mT)


def compute_whitening_matrix(
    matrix: FloatArray, rtol: float = RANK_RTOL, atol: float = 0.0
) -> FloatArray:
    """Return a (p, rank) matrix W such that ``W.T @ matrix @ W`` is the identity."""
    inverse_roots, vectors = compute_inverse_sqrt_spectrum(matrix, rtol, atol)
    return (vectors * inverse_roots)[:, inverse_roots > 0]


def compute_complement(basis: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the orthogonal complement of the columns."""
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


def compute_basis_angles(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return ascending principal angles in degrees between (..., p, d) bases; stacks broadcast."""
    narrow, wide = sorted((np.linalg.qr(basis)[0] for basis in (a, b)), key=lambda q: q.shape[-1])
    overlap = wide.mT @ narrow
    # Cosines alone lose small angles to rounding, and sines alone lose large ones.
    cosines = np.linalg.svd(overlap, compute_uv=False)
    sines = np.linalg.svd(narrow - wide @ overlap, compute_uv=False)[..., ::-1]
    return np.asarray(np.degrees(np.arctan2(sines, cosines)))


def principal_angles(a: ArrayLike, b: ArrayLike, X: ArrayLike | None = None) -> FloatArray:
    """Measure the angles between two subspaces.

    Parameters
    ----------
    a, b : array-like of shape (d, p)
        Bases with one direction per row, like ``components_``. Their d may differ.
    X : array-like of shape (n, p), optional
        Predictors. With them, the angles are those between the scores of X, and do not depend
        on its units. Without them, the angles are Euclidean.

    Returns
    -------
    ndarray
        Ascending angles in degrees, one for each direction of the smaller subspace.

    Examples
    --------
    >>> import sufdim
    >>> sufdim.principal_angles([[1, 0, 0]], [[1, 1, 0]]).round(6)
    array([45.])
    """
    bases = [np.atleast_2d(np.asarray(basis, dtype=float)).T for basis in (a, b)]
    rows = None if X is None else np.asarray(X, dtype=float)
    widths = [len(basis) for basis in bases] + ([] if rows is None else [rows.shape[-1]])
    if len(set(widths)) > 1:
        raise InputError("basis_width_mismatch", column_counts=widths)
    if rows is not None:
        centred = rows - rows.mean(axis=0)
        bases = [centred @ basis for basis in bases]
    for name, basis in zip("ab", bases, strict=True):
        lengths = np.linalg.norm(basis, axis=0)
        is_nonzero = np.isfinite(lengths).all() and lengths.all()
        if not is_nonzero or np.linalg.matrix_rank(basis / lengths) < len(lengths):
            raise InputError("dependent_basis", name=name)
    return compute_basis_angles(*bases)


def subspace_distance(a: ArrayLike, b: ArrayLike, X: ArrayLike | None = None) -> float:
    """Measure how far apart two subspaces are, from 0 (the same) to 1 (orthogonal).

    This is the root mean squared sine of the principal angles. A direction that only the larger
    subspace has counts as a right angle.

    Parameters
    ----------
    a, b : array-like of shape (d, p)
        Bases with one direction per row, like ``components_``.
    X : array-like of shape (n, p), optional
        Predictors, to make the distance independent of their units.

    Returns
    -------
    float

    Examples
    --------
    >>> import sufdim
    >>> round(sufdim.subspace_distance([[1, 0]], [[1, 1]]), 3)
    0.707
    """
    sines = np.sin(np.radians(principal_angles(a, b, X)))
    max_dimension = max(len(np.atleast_2d(np.asarray(basis))) for basis in (a, b))
    return float(np.sqrt((sines @ sines + (max_dimension - len(sines))) / max(max_dimension, 1)))

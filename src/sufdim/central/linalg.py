"""Weighted moments and symmetric matrices, for arrays with one observation per column."""

import math

import numpy as np
from scipy.linalg import lapack

from sufdim.utils.linalg import compute_eigenpairs, compute_whitening_matrix
from sufdim.utils.types import FloatArray


def invert_with_log_determinant(matrix: FloatArray) -> tuple[FloatArray, float]:
    """Return `invert_symmetric` of a matrix, and the log of its determinant."""
    factor, status = lapack.dpotrf(np.asarray(matrix, np.float64), lower=True)
    if status:
        scales = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
        values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
        values, vectors = np.maximum(values, 1e-14 * max(values[-1], 1)), vectors / scales[:, None]
        return (vectors / values) @ vectors.T, float(np.log(values * scales**2).sum())
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, log_determinant


def invert_symmetric(matrix: FloatArray) -> FloatArray:
    """Invert a symmetric matrix that is positive definite up to rounding."""
    return invert_with_log_determinant(matrix)[0]


def orthonormalize(basis: FloatArray) -> FloatArray:
    """Return the nearest matrix with orthonormal columns."""
    left, _, right = np.linalg.svd(basis, full_matrices=False)
    return np.asarray(left @ right)


def decompose_symmetric(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues and eigenvectors, largest first."""
    values, vectors = compute_eigenpairs(matrix)
    return values[::-1], vectors[:, ::-1]


def compute_mean(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean along the last axis."""
    return np.asarray(values @ weights / weights.sum())


def center(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract from each variable its weighted mean."""
    return values - compute_mean(values, weights)[..., None]


def compute_second_moment(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean outer product of the columns."""
    root = values * np.sqrt(weights / weights.sum())
    return np.asarray(root @ root.T)


def compute_variable_whitening(
    values: FloatArray, weights: FloatArray, rtol: float = 1e-8
) -> FloatArray:
    """Return the (rank, k) matrix that gives k variables the identity covariance."""
    covariance = compute_second_moment(center(values, weights), weights)
    return compute_whitening_matrix(covariance, rtol, 1e-24).T[::-1]


def whiten_variables(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return uncorrelated combinations of the variables, with mean 0 and variance 1."""
    return np.asarray(compute_variable_whitening(values, weights) @ center(values, weights))


def split_rows(row_count: int, max_size: int) -> list[slice]:
    """Return the fewest ranges of equal size, at most `max_size`, that cover the rows."""
    size = math.ceil(row_count / math.ceil(row_count / max_size)) if row_count else 1
    return [slice(start, start + size) for start in range(0, row_count, size)]


def multiply_rows(a: FloatArray, b: FloatArray) -> FloatArray:
    """Multiply every row of `a` by every row of `b`; those of `b` vary fastest."""
    return (a[:, None] * b).reshape(len(a) * len(b), a.shape[1])

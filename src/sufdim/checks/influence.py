"""Case deletion: the outliers that rotate an operator's leading subspace."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import chdtri

from sufdim.data import Sample, get_max_outliers
from sufdim.moments import ShrinkageAmount, Slicing, compute_scatter, project_rows
from sufdim.operators import OperatorFit, fit_operator
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.linalg import compute_basis_angles
from sufdim.utils.parallel import map_row_ranges
from sufdim.utils.types import FloatArray, IntArray
lazy from sufdim.checks.outliers import find_outliers

# Conventional: a smaller rotation, in degrees, keeps a correlation of over 0.96 between scores.
MIN_ROTATION = 15.0
# Calibrated (benchmarks.conditions influence): leading directions are identified if the next
# eigenvalue is at most this fraction of theirs, and outliers create one if they inflate the first
# eigenvalue by this factor.
MAX_EIGENVALUE_RATIO = 0.5
MIN_EIGENVALUE_INFLATION = 2.5
# Calibrated (benchmarks.conditions influence): an estimator screens its rows only if this many
# projections, or the response, show a square beyond the normal range at this familywise level, with
# these fractions of the variance, and this ratio to the next square.
PROJECTION_COUNT = 12
SCREEN_LEVEL = 0.05
MIN_LEVERAGE, MIN_RESPONSE_LEVERAGE = 0.15, 0.01
MIN_SQUARE_RATIO, MIN_RESPONSE_SQUARE_RATIO = 1.5, 4.0
# Conventional: a subsample of a sixteenth of the rows, within these limits, is examined first.
SUBSAMPLE_STRIDE = 16
SUBSAMPLE_ROWS_PER_PREDICTOR = 100, 400
RUN_ROWS = 64  # single rows of column-major data would cost as much as reading them all
# Derived: the variances of m whitened rows are within about 2 sqrt(r / m) of 1 (Marchenko-Pastur).
# This multiple of sqrt(r / m) adds a margin.
VARIANCE_TOLERANCE_FACTOR = 3.0


@dataclass(frozen=True)
class Influence:
    """Rows whose deletion rotates an operator.

    Attributes
    ----------
    rows : tuple of int
        Indices into the sample, the most influential first.
    angle : float
        The largest principal angle, in degrees, between the leading subspaces with and without
        them, for scores on the other rows.
    """

    rows: tuple[int, ...]
    angle: float


def report_influential_rows(
    fit: OperatorFit,
    sample: Sample,
    dimension: int,
    slicing: Slicing | None = None,
    shrinkage: ShrinkageAmount = 0.0,
    random_state: int = 0,
) -> Finding | None:
    """Name the outliers that rotate the leading `dimension` directions of a fit to `sample`."""
    if not _has_extreme_response(fit, sample) and not _has_high_leverage(fit, sample):
        return None
    is_plain = sample.strata is None and fit.whitened_moments.shrinkage is None
    whitening = fit.whitened_moments.whitening if is_plain else None
    outliers = find_outliers(sample, whitening, random_state=random_state)
    influence = compute_case_influence(fit, sample, outliers, dimension, slicing, shrinkage)
    if influence is None:
        return None
    rows, names = sorted(influence.rows), sample.predictors.names
    sources = dict.fromkeys(source for row in rows for source in outliers[row].get_sources(names))
    return Finding(
        "influential_rows.estimator",
        rows=sample.get_row_numbers()[rows].tolist(),
        sources=tuple(sources),
        title=fit.operator.title,
        angle=influence.angle,
    )


def _has_extreme_response(fit: OperatorFit, sample: Sample) -> bool:
    """Tell whether the operator uses the response's values, and one of them is extreme."""
    if not fit.operator.required_moments.has_numeric_response:
        return False
    y = sample.response.values
    deviations = y - np.add.reduce(y) / len(y)
    squares = deviations * deviations
    squares *= len(y) / np.add.reduce(squares)
    return _has_extreme_square(squares, 1, MIN_RESPONSE_LEVERAGE, MIN_RESPONSE_SQUARE_RATIO, sample)


def _has_high_leverage(fit: OperatorFit, sample: Sample) -> bool:
    """Tell from a few projections whether a row may hold much of the variance of a direction."""
    whitening = fit.whitened_moments.whitening
    matrix, rank = whitening.matrix, whitening.rank
    min_rows, max_rows = (count * rank for count in SUBSAMPLE_ROWS_PER_PREDICTOR)
    stride = sample.n_rows // min(max(sample.n_rows // SUBSAMPLE_STRIDE, min_rows), max_rows)
    if stride > 2:
        # Such a row changes the variance of a direction by its presence in a subsample or absence.
        starts = np.arange(0, sample.n_rows - RUN_ROWS, stride * RUN_ROWS)
        index = (starts[:, None] + np.arange(RUN_ROWS)).ravel()
        covariance = _compute_second_moments(sample, index, whitening.mean)
        variances = np.linalg.eigvalsh(matrix.T @ covariance @ matrix)
        if np.abs(variances - 1).max() < VARIANCE_TOLERANCE_FACTOR * np.sqrt(rank / len(index)):
            return False
    count = min(rank, PROJECTION_COUNT)
    if count < rank:
        # Orthonormal cosines with unrelated phases involve every whitened coordinate.
        cosines = np.cos(np.outer(np.arange(1, rank + 1) ** 2, np.arange(1, count + 1)))
        matrix = matrix @ np.linalg.qr(cosines)[0]
    scores = project_rows(sample.predictors, whitening.mean, matrix)
    squares = np.square(scores, out=scores) @ np.ones(count)
    return _has_extreme_square(
        squares, count, MIN_LEVERAGE * count / rank, MIN_SQUARE_RATIO, sample
    )


def _compute_second_moments(sample: Sample, index: IntArray, mean: FloatArray) -> FloatArray:
    """Average the outer products of the rows at `index` about `mean`."""

    def sum_range(start: int, stop: int) -> FloatArray:
        rows = sample.predictors.take(index[start:stop])
        rows -= mean
        if sample.weights is not None:
            rows *= np.sqrt(sample.weights[index[start:stop], None])
        return compute_scatter(rows)

    total = len(index) if sample.weights is None else sample.weights[index].sum()
    # Scattered rows take twice as long to read, so threads repay their start sooner.
    return np.asarray(sum(map_row_ranges(sum_range, len(index), 2 * len(mean))) / total)


def _has_extreme_square(
    squares: FloatArray, df: int, min_leverage: float, min_ratio: float, sample: Sample
) -> bool:
    """Tell whether a few `squares`, normally chi-square with `df`, are outlying. Reorders them."""
    n = sample.n_rows
    weight = 1 / n if sample.weights is None else sample.weights.max() / sample.count.total_weight
    if squares[squares.argmax()] * weight <= min_leverage:
        return False
    cutoff = max(float(chdtri(df, SCREEN_LEVEL / n)), float(min_leverage / weight))
    start = n - 1 - get_max_outliers(n)
    squares.partition(start)
    largest = sorted(squares[start:].tolist())
    return any(upper > max(cutoff, min_ratio * lower) for lower, upper in pairwise(largest))


def compute_case_influence(
    fit: OperatorFit,
    sample: Sample,
    candidates: Collection[int],
    dimension: int,
    slicing: Slicing | None = None,
    shrinkage: ShrinkageAmount = 0.0,
) -> Influence | None:
    """Refit an operator without the `candidates` among its rows; return those that rotate it."""

    @cache
    def refit_without(rows: frozenset[int]) -> OperatorFit | None:
        if not rows:
            return fit
        remaining = sample.take(np.delete(np.arange(sample.predictors.n_rows), list(rows)))
        try:
            return fit_operator(fit.operator, remaining, slicing, shrinkage)
        except InputError:
            return None  # such as a response that is constant except in these rows

    all_rows = frozenset(candidates)
    if not all_rows or (reference := refit_without(all_rows)) is None:
        return None
    if not (count := count_rotated_directions(fit, reference, dimension)):
        return None
    # Each row is restored alone, because deleting one of several that mask each other does nothing.
    angles = {
        row: _compute_rotation(refit_without(all_rows - {row}) or reference, reference, count)
        for row in all_rows
    }
    ranked = sorted(angles, key=lambda row: (-angles[row], row))
    rows = [row for row in ranked if angles[row] >= min(MIN_ROTATION, angles[ranked[0]]) / 2]
    angle = _compute_rotation(fit, refit_without(frozenset(rows)) or reference, count)
    if angle < MIN_ROTATION:
        return Influence(tuple(ranked), _compute_rotation(fit, reference, count))
    return Influence(tuple(rows), angle)


def count_rotated_directions(fit: OperatorFit, reference: OperatorFit, dimension: int) -> int:
    """Count the leading directions to compare with a fit without outliers; 0 if they agree."""
    count = _count_identified_directions(reference, max(dimension, 1))
    if abs(fit.eigenvalues[0]) > MIN_EIGENVALUE_INFLATION * abs(reference.eigenvalues[0]):
        count = count or 1
    return count if count and _compute_rotation(fit, reference, count) >= MIN_ROTATION else 0


def _count_identified_directions(fit: OperatorFit, max_count: int) -> int:
    """Count the directions above the widest eigenvalue gap; without one, noise rotates them."""
    magnitudes = np.append(np.abs(fit.eigenvalues), 0)[: min(max_count, fit.max_rank) + 1]
    gaps = MAX_EIGENVALUE_RATIO * magnitudes[:-1] - magnitudes[1:]
    return int(gaps.argmax()) + 1 if gaps.max() > 0 else 0


def _compute_rotation(fit: OperatorFit, reference: OperatorFit, count: int) -> float:
    """Return the largest angle between the leading subspaces, for scores on `reference`'s rows."""
    to_reference = (
        reference.whitened_moments.whitening.loadings @ fit.whitened_moments.whitening.matrix
    )
    bases = to_reference @ fit.eigenvectors[:, :count], reference.eigenvectors[:, :count]
    return float(compute_basis_angles(*bases)[-1])

"""Intervals for eigenvalues and their gaps, from a block jackknife."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import fdtri, stdtrit

from sufdim.utils.errors import Message
from sufdim.utils.results import ResultTable
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Derived: eigenvalues or gaps below this fraction of the largest eigenvalue are rounding error.
EIGENVALUE_RTOL = 1e-10
# The least divisor; its cube serves for variances.
MIN_SCALE = 1e-100
# Skewness lengthens one side of an unbounded eigenvalue's interval and shortens the other, by
# these multiples; a sample without outliers understates it. Calibrated: calibration.coverage.
LONG_SIDE_FACTOR, SHORT_SIDE_FACTOR = 2.0, 0.3
# The gap to an eigenvalue within the noise is hardly ever below its lower limit, so the upper
# limit gets this fraction of the error rate. Calibrated: calibration.coverage.
UPPER_TAIL_FRACTION = 0.8


@dataclass(frozen=True, repr=False, eq=False)
class Eigenvalues(ResultTable):
    """The leading eigenvalues, and the gap in absolute value from each to the next.

    Noise inflates eigenvalues. The intervals allow for that, so they can lie below the estimate.

    Attributes
    ----------
    direction : ndarray
        Counted from 1.
    eigenvalue, low, high : ndarray
        The outer limit is infinite where a few extreme rows dominate the eigenvalue.
    gap, gap_low, gap_high : ndarray
        The gap of the last possible eigenvalue is to zero.
    tied : ndarray of bool
        Whether this eigenvalue does not differ significantly from the next.
    """

    direction: IntArray
    eigenvalue: FloatArray
    low: FloatArray
    high: FloatArray
    gap: FloatArray
    gap_low: FloatArray
    gap_high: FloatArray
    tied: BoolArray

    def format_caption(self) -> str:
        directions = self.direction[np.isinf(self.high - self.low)].tolist()
        return str(Message("unbounded_eigenvalues", directions=directions)) if directions else ""

    def get_columns(self) -> dict[str, Any]:
        return {
            "direction": self.direction,
            "eigenvalue": self.eigenvalue,
            "low": self.low,
            "high": self.high,
            "gap": self.gap,
            "gap_low": self.gap_low,
            "gap_high": self.gap_high,
            "tied": self.tied,
        }


@dataclass(frozen=True, eq=False)
class JackknifeSpectra:
    """An operator's r eigenvalues, and the leading m of them without each of G blocks."""

    values: FloatArray  # (r,)
    jackknife_magnitudes: FloatArray  # (G, m)
    matrix_changes: FloatArray  # (G, m, r), in the basis of the fitted eigenvectors
    response_variance: float | None  # if the operator is linear in the response
    is_bounded: bool  # whether the eigenvalues are fractions of variance, and so at most 1

    @property
    def leading(self) -> FloatArray:
        return self.values[: self.jackknife_magnitudes.shape[1]]

    @property
    def signs(self) -> FloatArray:
        return np.where(self.leading < 0, -1.0, 1.0)

    @cached_property
    def entry_variances(self) -> FloatArray:
        return _compute_jackknife_variance(self.matrix_changes)

    @cached_property
    def standard_errors(self) -> FloatArray:
        return np.asarray(np.sqrt(_compute_jackknife_variance(self.jackknife_magnitudes)))


def compute_eigenvalue_intervals(spectra: JackknifeSpectra, level: float) -> Eigenvalues:
    """Tabulate the leading eigenvalues and their gaps, with intervals at this `level`."""
    values, magnitudes = spectra.leading, np.abs(spectra.leading)
    gaps, tolerance = -np.diff(magnitudes, append=0), EIGENVALUE_RTOL * magnitudes[0]
    tied = np.append(gaps[:-1] <= _compute_critical_gaps(spectra, level) + tolerance, False)
    low, centers, high = _compute_limits(spectra, tied, level)
    one_sided_level = max(1 - 2 * UPPER_TAIL_FRACTION * (1 - level), 0)
    one_sided_high = _compute_limits(spectra, tied, one_sided_level)[2]
    gap_low, gap_high = _compute_gap_limits(low, centers, high, one_sided_high)
    low, high = np.where(values < 0, [-high, -low], [low, high]) + 0.0
    columns: list[Any] = [np.arange(len(values)) + 1, values, low, high]
    columns += [gaps, np.where(tied, 0, gap_low), gap_high, tied]
    # The last eigenvalue serves only as a neighbor, unless there are no more.
    nonzero_count = np.count_nonzero(spectra.jackknife_magnitudes.max(axis=0) > tolerance)
    row_count = max(min(nonzero_count, len(values) - (len(values) < len(spectra.values))), 1)
    return Eigenvalues(*(column[:row_count] for column in columns))


def _compute_limits(spectra: JackknifeSpectra, tied: BoolArray, level: float) -> FloatArray:
    """Return the lower limits, centers and upper limits of the absolute eigenvalues, as rows."""
    magnitudes, changes = np.abs(spectra.leading), spectra.matrix_changes
    bias = (len(changes) - 1) * changes.mean(axis=0).diagonal() * spectra.signs
    centers = np.maximum(magnitudes - bias - _estimate_second_order_bias(spectra), 0)
    below, above = _compute_half_widths(spectra, centers, level)
    exceeds_noise = magnitudes - bias - below > _compute_noise_edges(spectra)
    # The whole gap between tied neighbors may be noise.
    half_gaps = np.maximum(-np.diff(centers, append=0), 0) / 2 * tied
    low = centers - below - np.minimum(half_gaps, spectra.standard_errors)
    high = centers + above + np.minimum(np.roll(half_gaps, 1), spectra.standard_errors)
    # A true eigenvalue can lie anywhere below the edge of the noise.
    low, high = np.where(
        np.logical_and.accumulate(exceeds_noise),
        [np.maximum(low, 0), high],
        [0 * low, np.maximum(high, magnitudes)],
    )
    # The corrections can change the order.
    return np.sort([low, centers, high])[:, ::-1]


def _estimate_second_order_bias(spectra: JackknifeSpectra) -> FloatArray:
    """Return the repulsion of each eigenvalue by the others, to second order in the noise.

    The jackknife's own estimate of it is erratic where eigenvalues are close.
    """
    distances, variances = spectra.leading[:, None] - spectra.values, spectra.entry_variances
    shifts = variances * distances / np.maximum(distances**2 + variances, MIN_SCALE**3)
    return np.asarray(shifts.sum(axis=1) * spectra.signs)


def _compute_noise_edges(spectra: JackknifeSpectra) -> FloatArray:
    """Return Wigner's edge: the largest eigenvalue of noise in each direction and the later ones.

    An eigenvector of noise can avoid the noisiest rows, so its own variances count only if they
    exceed the average.
    """
    m, r = spectra.entry_variances.shape
    off_diagonal = spectra.entry_variances * (1 - np.eye(m, r))
    tail_sums = off_diagonal[:, ::-1].cumsum(axis=1)[:, ::-1][:, :m]
    average = np.tril(tail_sums).sum(axis=0) / np.arange(m, 0, -1)
    return np.asarray(2 * np.sqrt(np.maximum(tail_sums.diagonal(), average)))


def _compute_half_widths(
    spectra: JackknifeSpectra, centers: FloatArray, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the distance from each center to its lower and to its upper limit.

    A sample without outliers has both a biased eigenvalue and a small standard error. So the
    intervals follow the skewness, on a variance-stabilizing scale: the logarithm, or a reciprocal
    for sums that outliers can dominate.
    """
    jackknife, errors = spectra.jackknife_magnitudes, spectra.standard_errors
    influences = (jackknife.mean(axis=0) - jackknife) / np.maximum(errors, MIN_SCALE)
    skewness = np.outer([-1, 1], (influences**3).sum(axis=0))
    margins = stdtrit(len(influences) - 1, (1 + level) / 2) * errors
    if spectra.is_bounded:
        below, above = margins * (1 + np.maximum(skewness, 0))
        return below / np.maximum(1 - below / np.maximum(1 - centers, MIN_SCALE), 0.5), above
    factors = np.where(skewness > 0, LONG_SIDE_FACTOR, SHORT_SIDE_FACTOR)
    below, above = margins * (1 + factors * skewness)
    with np.errstate(divide="ignore", over="ignore"):
        if spectra.response_variance is None:
            scales = np.maximum(centers, 1)
            return below, scales * np.expm1(above / scales)
        # With normal predictors, an eigenvalue is at most the root of twice that variance.
        scales = np.maximum(centers, np.sqrt(2 * spectra.response_variance) + MIN_SCALE)
        return below, above / np.maximum(1 - above / scales, 0)


def _compute_gap_limits(
    low: FloatArray, centers: FloatArray, high: FloatArray, one_sided_high: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Combine the margins of neighbors. If the next may be zero, `one_sided_high` is the limit."""
    next_low, next_centers, next_high = (np.append(row[1:], 0) for row in (low, centers, high))
    gaps = centers - next_centers
    gap_low = gaps - np.hypot(centers - low, next_high - next_centers)
    gap_high = gaps + np.hypot(high - centers, next_centers - next_low)
    return np.maximum(gap_low, 0), np.where(next_low > 0, gap_high, one_sided_high)


def _compute_critical_gaps(spectra: JackknifeSpectra, level: float) -> FloatArray:
    """Return the `level` quantile of the gap that noise opens between equal neighbors.

    Eigenvalues repel each other, so an interval for the gap would exclude zero too often.
    """
    signs, changes = spectra.signs, spectra.matrix_changes
    diagonal = _compute_jackknife_variance(np.diff(changes.diagonal(0, 1, 2) * signs))
    is_same_sign = signs[1:] == signs[:-1]
    off_diagonal = 4 * spectra.entry_variances.diagonal(1)[: len(signs) - 1] * is_same_sign
    total = diagonal + off_diagonal
    fraction = off_diagonal / np.maximum(total, MIN_SCALE**3)
    df = 1 / (fraction**2 + (1 - fraction) ** 2)
    return np.asarray(np.sqrt(total * fdtri(df, len(changes) - 1, level)))


def _compute_jackknife_variance(estimates: FloatArray) -> FloatArray:
    return np.asarray((len(estimates) - 1) * estimates.var(axis=0))

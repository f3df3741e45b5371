"""Missing predictors: numeric codes that stand for them, and their imputation.

A missing number is replaced by its linear prediction from the row's other predictors, which keeps
the coefficients of a linear index unbiased (regression calibration). The response is never used.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.special import stdtr

from sufdim.data import Response
from sufdim.utils.serialization import read_stored_array
from sufdim.utils.types import AnyArray, BoolArray, FloatArray, IntArray
lazy from sufdim.utils.stats import compute_midranks

MISSING_LEVEL = "(missing)"

# Conventional, all of them. `python -m benchmarks.missing` measures their joint effect.
MAX_DROPPED_FRACTION = 0.05  # of rows, under missing="auto"
MAX_MISSING_FRACTION = 0.8  # of a column that is kept
INDICATOR_SIGNIFICANCE = 0.01  # for all columns together
MIN_TESTED_ROWS = 5  # missing, and also observed
MIN_SHRINKAGE = 0.01
CLIP_PROBABILITY = 0.01  # imputed values stay between this quantile and its complement
EM_ITERATIONS = 10
# Covariances with a column that varies in fewer rows would reveal those rows in a saved model.
MIN_VARYING_ROWS = 10
MAX_JOINT_PREDICTORS = 400  # beyond this, means are imputed
SOLVE_CELLS = 2_000_000

# Conventional: the gap between a code and the other values, in multiples of their range.
SHORT_CODE_GAP = 2
LONG_CODE_GAP = 1
ANY_VALUE_GAP = 20
_NINES = [10**digits - k for digits in range(2, 10) for k in (1, 2, 3)]  # as 999, 998 and 997
_REPDIGITS = [int(digit * length) for digit in "78" for length in range(2, 7)]
_POSITIVE_CODES = [*_NINES, *_REPDIGITS, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_CODES = frozenset([-9, *_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES)])


@dataclass(frozen=True, eq=False)
class Imputer:
    """Conditional means under a normal model, fitted by EM with shrunken correlations.

    Attributes
    ----------
    mean, lower, upper : ndarray of shape (p,)
        Each predictor's mean, and the bounds of its imputed values.
    joint_indices : ndarray of shape (k,)
        The predictors that correlate with others. The rest get their mean.
    scale : ndarray of shape (k,)
    precision : ndarray of shape (k, k)
        The inverse covariance of those predictors, divided by `scale`.
    """

    mean: FloatArray
    lower: FloatArray
    upper: FloatArray
    joint_indices: IntArray
    scale: FloatArray
    precision: FloatArray

    @classmethod
    def fit(cls, X: FloatArray, weights: FloatArray) -> Imputer:
        """Fit to predictors that are NaN where missing."""
        is_missing = np.isnan(X)
        X = np.where(is_missing.all(axis=0), 0.0, X)
        weights = weights / weights.sum()
        mean = weights @ np.nan_to_num(X) / (weights @ ~np.isnan(X))
        levels = [CLIP_PROBABILITY, 0.5, 1 - CLIP_PROBABILITY]
        lower, median, upper = np.nanquantile(X, levels, axis=0)
        lower, upper = np.minimum(lower, mean), np.maximum(upper, mean)
        indices = np.flatnonzero(((median != X) & ~is_missing).sum(axis=0) >= MIN_VARYING_ROWS)
        if len(indices) > min(MAX_JOINT_PREDICTORS, len(X) - 1):
            indices = indices[:0]
        centered = X[:, indices] - mean[indices]
        scale = np.nanmax(np.abs(centered), axis=0)
        scale *= np.sqrt(np.nanmean((centered / scale) ** 2, axis=0))
        Z = centered / scale
        taper = _compute_taper(Z)
        joint = np.flatnonzero(np.count_nonzero(taper, axis=0) > 1)
        center, precision = _run_em(Z[:, joint], weights, taper[np.ix_(joint, joint)])
        mean[indices[joint]] += center * scale[joint]
        return cls(mean, lower, upper, indices[joint], scale[joint], precision)

    def transform(self, X: FloatArray) -> FloatArray:
        """Return a copy of X with each NaN imputed."""
        is_missing, joint = np.isnan(X), self.joint_indices
        estimates = np.tile(self.mean, (len(X), 1))
        Z = (X[:, joint] - self.mean[joint]) / self.scale
        estimates[:, joint] += self.scale * _compute_conditional_moments(Z, self.precision)[0]
        return np.where(is_missing, np.clip(estimates, self.lower, self.upper), X)

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters as JSON values."""
        return {
            "mean": self.mean.tolist(),
            "lower": self.lower.tolist(),
            "upper": self.upper.tolist(),
            "joint_indices": self.joint_indices.tolist(),
            "scale": self.scale.tolist(),
            "precision": self.precision.ravel().tolist(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], n_predictors: int) -> Imputer:
        """Rebuild an imputer from `to_dict`, or raise `ValueError`."""
        mean, lower, upper = (
            read_stored_array(data, key, (n_predictors,)) for key in ("mean", "lower", "upper")
        )
        indices, k = data["joint_indices"], len(data["joint_indices"])
        scale = read_stored_array(data, "scale", (k,))
        precision = read_stored_array(data, "precision", (k * k,)).reshape(k, k)
        is_valid = all(type(index) is int and 0 <= index < n_predictors for index in indices)
        if not is_valid or (scale <= 0).any() or (np.linalg.eigvalsh(precision) <= 0).any():
            raise ValueError("the imputation's parameters are invalid")
        return cls(mean, lower, upper, np.array(indices, dtype=np.intp), scale, precision)


def find_missing_codes(column: AnyArray, extremes: list[float]) -> list[float]:
    """Return repeated values, such as -999, that lie far outside a column's other values."""
    extremes = [v for v in extremes if v in _CODES or (v.is_integer() and abs(v) > 9)]
    if not extremes:
        return []
    # A value that is near a subsample of the others is near them all, which saves a sort.
    subsample = set(column[:: len(column) // 100 + 1].tolist()).difference(_CODES, extremes)
    nearby = np.array(sorted(v for v in subsample if not math.isnan(v)), dtype=float)
    if len(nearby) and not any(
        v < 0 <= nearby[0] or _compute_gap(v, nearby) > np.ptp(nearby) for v in extremes
    ):
        return []
    values, counts = np.unique(column[~np.isnan(column)].astype(float), return_counts=True)
    is_code = np.isin(values, list(_CODES))
    repeated = values[counts > 1]
    candidates = values[is_code & (counts > 1)].tolist()
    codes = [code for code in candidates if _is_far_code(code, values[~is_code])]
    for value in np.intersect1d(extremes, repeated).tolist():
        others = values[values != value]
        if len(others) >= 10 and _compute_gap(value, others) > ANY_VALUE_GAP * np.ptp(others):
            codes.append(value)
    return sorted(set(codes))


def select_informative_columns(
    masks: Mapping[str, BoolArray], X: FloatArray, response: Response
) -> list[str]:
    """Return the columns whose missingness is associated with the response.

    An indicator for every incomplete column would add a direction even if cells are missing at
    random, since the response varies more where an active predictor is imputed. So the tests
    compare only what is then equal in expectation: the response's distribution, and its mean
    residual from a linear fit on the imputed predictors `X`.
    """
    features = _make_response_features(X, response)
    variances, n = features.var(axis=0), len(features)
    candidates = {
        np.packbits(mask).tobytes(): (name, mask)  # one of the columns that are missing together
        for name, mask in reversed(list(masks.items()))
        if MIN_TESTED_ROWS <= mask.sum() <= n - MIN_TESTED_ROWS
    }
    selected = set()
    for name, mask in candidates.values() if features.size else ():
        parts = features[mask], features[~mask]
        # Welch's test, with the pooled variance as a floor for a part that is constant by chance.
        squared_errors = [np.maximum(p.var(axis=0, ddof=1), variances) / len(p) for p in parts]
        difference = parts[0].mean(axis=0) - parts[1].mean(axis=0)
        statistic = np.abs(difference / np.sqrt(sum(squared_errors))).max()
        p_value = 2 * stdtr(min(map(len, parts)) - 1, -statistic)
        if p_value * len(candidates) * features.shape[1] < INDICATOR_SIGNIFICANCE:
            selected.add(name)
    return [name for name in masks if name in selected]


def _make_response_features(X: FloatArray, response: Response) -> FloatArray:
    if response.classes is None:
        ranks = [compute_midranks(column.astype(float)) for column in response.columns]
        spreads = [np.abs(column - 0.5) for column in ranks]
        locations = np.column_stack(ranks)
    else:
        codes, counts = np.unique(response.values, return_counts=True)
        common = codes[np.argsort(-counts, kind="stable")][: min(max(len(codes) - 1, 1), 10)]
        locations, spreads = (response.values[:, None] == common).astype(float), []
    features = [locations, *spreads]
    if 2 * X.shape[1] < len(X):
        design = X - X.mean(axis=0)
        design /= np.where(design.any(axis=0), np.abs(design).max(axis=0), 1)
        centered = locations - locations.mean(axis=0)
        features.append(centered - design @ np.linalg.lstsq(design, centered)[0])
    matrix = np.column_stack(features)
    return np.asarray(matrix[:, matrix.std(axis=0) > 1e-10])


def _compute_gap(value: float, others: FloatArray) -> float:
    return max(float(others[0]) - value, value - float(others[-1]))


def _is_far_code(code: float, others: FloatArray) -> bool:
    if len(others) < 2:
        return False
    min_gap = (SHORT_CODE_GAP if abs(code) < 100 else LONG_CODE_GAP) * np.ptp(others)
    is_only_negative = code < 0 <= others[0] and len(others) >= 10
    return bool(is_only_negative or _compute_gap(code, others) > min_gap)


def _compute_taper(Z: FloatArray) -> FloatArray:
    """Return the factor by which each correlation is shrunk.

    Predictors that no chain of significant correlations connects count as independent. Within
    each connected block, the shrinkage is the estimated share of noise in its squared correlations.
    """
    p, is_observed, filled = Z.shape[1], (~np.isnan(Z)).astype(float), np.nan_to_num(Z)
    counts = np.maximum(is_observed.T @ is_observed, 1)
    squares = np.minimum((filled.T @ filled / counts) ** 2, 1)
    # Derived: the largest of p² squared normal scores is rarely above 2 log p².
    is_connected = (counts * squares > 4 * math.log(max(p, 3))) | np.eye(p, dtype=bool)
    for _ in range(p.bit_length()):
        is_connected = is_connected.astype(float) @ is_connected > 0
    pairs = is_connected & ~np.eye(p, dtype=bool)
    noise = is_connected @ ((1 - squares) ** 2 / counts * pairs).sum(axis=1)
    total = is_connected @ (squares * pairs).sum(axis=1)
    shrinkage = np.clip(noise / np.maximum(total, 1e-300), MIN_SHRINKAGE, 1)
    return np.asarray(np.eye(p) + pairs * (1 - shrinkage))


def _run_em(Z: FloatArray, weights: FloatArray, taper: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the precision matrix of standardized, incomplete rows."""
    center, precision = np.zeros(Z.shape[1]), np.eye(Z.shape[1])
    for _ in range(EM_ITERATIONS if np.isnan(Z).any() else 1):
        deviations, residual = _compute_conditional_moments(Z - center, precision, weights)
        shift = weights @ deviations
        center, deviations = center + shift, deviations - shift
        precision = np.linalg.inv(taper * ((deviations.T * weights) @ deviations + residual))
    return center, (precision + precision.T) / 2


def _compute_conditional_moments(
    Z: FloatArray, precision: FloatArray, weights: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Fill centered rows with conditional means, and sum the weighted conditional covariances."""
    p, is_missing = Z.shape[1], np.isnan(Z)
    filled, covariance = np.where(is_missing, 0.0, Z), np.zeros(p * p)
    gradients, missing_counts = filled @ precision, is_missing.sum(axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]).tolist():
        all_rows = np.flatnonzero(missing_counts == count)
        chunk_count = min(len(all_rows) * count**2 // SOLVE_CELLS + 1, len(all_rows))
        for rows in np.array_split(all_rows, chunk_count):
            columns = np.nonzero(is_missing[rows])[1].reshape(len(rows), count)
            cells = columns[:, :, None] * p + columns[:, None, :]
            inverses = np.linalg.inv(precision.ravel()[cells])
            filled[rows[:, None], columns] = -np.matvec(inverses, gradients[rows[:, None], columns])
            if weights is not None:
                weighted = inverses * weights[rows, None, None]
                covariance += np.bincount(cells.ravel(), weighted.ravel(), p * p)
    return filled, covariance.reshape(p, p)

"""Repeated measurements in any order: rows that share the predictors that describe a subject.

If rows are independent, those that tie in one column are no more alike in another column than rows
with adjacent values are. Visits of one subject are equal in all its baseline columns, whereas the
subject with the next value is unrelated. A smooth function of the first column is equal in its ties
too, but nearly so at adjacent values, and so it does not count.
"""

import math

import numpy as np
lazy from scipy.special import ndtri

from sufdim.data.duplicates import MIN_CLUSTERS, find_duplicate_rows, hash_rows
from sufdim.data.predictors import PredictorMatrix
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import FloatArray, IntArray

# Derived: c √n of n rows hold both visits of c² / 2 subjects with two visits each.
PROBE_FACTOR = 16
# Limits on the work: the columns examined, and those whose ties are.
MAX_PROBE_COLUMNS = 64
MAX_KEY_COLUMNS = 8
# Conventional: a column with fewer values, or with fewer values than rows per value, is a factor.
MIN_SUBJECTS = 16
# Conventional, and checked by benchmarks/clusters.py: the level over all pairs of columns, and the
# least fraction of a column's variance by which ties are more alike than adjacent values.
SUBJECT_ALPHA = 1e-4
MIN_SHARED_VARIANCE = 0.25
# Conventional: a baseline column is equal in ties nearly as often as the most nearly equal one.
MIN_AGREEMENT = 0.8


def find_subjects(predictors: PredictorMatrix) -> IntArray | None:
    """Return codes that join the rows with equal baseline columns, or None if there are none."""
    n, p = predictors.n_rows, predictors.n_columns
    index: IntArray | slice = slice(None)
    if n > (size := PROBE_FACTOR * math.isqrt(n)) * 4:
        index = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    step = math.ceil(p / MAX_PROBE_COLUMNS)
    probe = predictors.take(index)[:, ::step]
    ordered = np.sort(probe, axis=0)
    tie_counts = np.count_nonzero(ordered[1:] == ordered[:-1], axis=0)
    is_key = (tie_counts >= MIN_SUBJECTS) & (len(probe) - tie_counts >= max(MIN_SUBJECTS, n**0.5))
    if not is_key.any():
        return None
    keys = sorted(np.flatnonzero(is_key).tolist(), key=tie_counts.__getitem__)[:MAX_KEY_COLUMNS]
    ranks = np.column_stack([compute_midranks(column) for column in probe.T])
    # Ties in a key are put in random order, so that the order of the input has no effect.
    ranks = ranks[hash_rows(list(ranks.T)).argsort()]
    threshold = -float(ndtri(SUBJECT_ALPHA / (len(keys) * ranks.shape[1])))
    shared = {key: _select_shared_columns(ranks, key, threshold) for key in keys}
    column_sets = {tuple(sorted([key, *others])) for key, others in shared.items() if len(others)}
    columns = predictors.columns[::step]
    results = (find_duplicate_rows([columns[j] for j in each]) for each in sorted(column_sets))
    # The common value of columns that are mostly zero is not a subject.
    candidates = [c for c in results if c is not None and np.bincount(c).max() * MIN_CLUSTERS <= n]
    # Of nested units, such as pupils in schools, only the outer ones are independent.
    return max(candidates, key=lambda codes: np.square(np.bincount(codes)).sum(), default=None)


def _select_shared_columns(ranks: FloatArray, key: int, threshold: float) -> IntArray:
    """Return the columns that are equal in the ties of column `key`, but not at adjacent values."""
    squares = np.diff(ranks[ranks[:, key].argsort(kind="stable")], axis=0) ** 2
    # Each run of ties is compared with the step that ends it, because spreads vary with the key.
    ends = np.flatnonzero(squares[:, key])
    lengths = np.diff(ends, prepend=-1) - 1
    ends, lengths = ends[lengths > 0], lengths[lengths > 0]
    if len(ends) < MIN_SUBJECTS:
        return ends[:0]

    def compare_runs(values: FloatArray) -> tuple[FloatArray, FloatArray]:
        sums = np.cumulative_sum(values, axis=0, include_initial=True)
        tied = (sums[ends] - sums[ends - lengths]) / lengths[:, None]
        return tied.mean(axis=0), values[ends].mean(axis=0)

    tied, adjacent = compare_runs(squares)
    noise = squares.std(axis=0) * math.sqrt(np.sum(1 + 1 / lengths)) / len(ends)
    min_excess = np.maximum(threshold * noise, 2 * MIN_SHARED_VARIANCE * ranks.var(axis=0))
    is_alike = adjacent - tied > min_excess
    # A measurement that is repeated at each visit is alike too, but not equal.
    tied, adjacent = compare_runs(np.sign(squares))
    agreement = np.where(is_alike, 1 - tied / np.maximum(adjacent, 1 / len(ends)), 0)
    return np.flatnonzero(agreement > max(MIN_SHARED_VARIANCE, MIN_AGREEMENT * agreement.max()))

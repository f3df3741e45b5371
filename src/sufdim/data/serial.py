"""Serial dependence: telling a series from sorted rows, and choosing the length of its blocks.

Sorted rows are autocorrelated too, but only through a trend, so adjacent rows are no more alike
than rows a few positions apart. In a series, or in runs of related rows, they are. That difference
of variograms is the test. A block is then a fixed multiple of the number of rows that carry the
information of one independent row.
"""

import math

import numpy as np
lazy from scipy.special import ndtri

from sufdim.data.duplicates import MIN_CLUSTERS, find_distinct_rows
from sufdim.data.predictors import PredictorMatrix
from sufdim.data.sample import Response, take_optional
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import AnyArray, BoolArray, FloatArray, IntArray

# Derived: fewer rows cannot fill `MIN_CLUSTERS` blocks of a useful length.
MIN_SERIES_ROWS = 40
# Limits on the work: the rows examined at each of two scales, and their elements.
WINDOW_ROWS = 5_000
MAX_WINDOW_SIZE = 250_000
MAX_RESPONSE_FEATURES = 10
MAX_TREND_KEYS = 3
# Conventional levels, each over all columns: of a quick screen, of the predictors' variogram test
# (the only guard for sorted data), and of the response's autocorrelation.
SCREEN_ALPHA = 0.02
VARIOGRAM_ALPHA = 0.002
RESPONSE_ALPHA = 0.05
# Derived: a variance that is 10% too small moves a 5% test to 6.2%.
MIN_VARIANCE_INFLATION = 0.1
# Calibrated (benchmarks.clusters): a block's length over the variance inflation within it.
BLOCK_FACTOR = 6
# Derived: a column without order is monotone over this many steps with probability below 0.1%.
MIN_KEY_STEPS = 10
# Conventional: the fraction of a key's steps that may go the other way, as where sorted tables were
# concatenated; and the number of cosine terms of the trend in a key.
MAX_KEY_REVERSALS = 0.05
KEY_TREND_TERMS = 8
# Conventional: runs of equal sort keys are centered separately if they average this many rows.
MIN_RUN_ROWS = 20
# Conventional: level shifts that are allowed for, as from sorting by a category that is not in X.
MAX_LEVEL_SHIFTS = 7
ROWS_PER_LEVEL_SHIFT = 40


def find_serial_blocks(
    predictors: PredictorMatrix, response: Response | None = None, strata: IntArray | None = None
) -> IntArray | None:
    """Return the codes of consecutive, nearly independent blocks, or None if rows are independent.

    Sums of products of X and y have an inflated variance only if both are autocorrelated. Without
    a `response`, products of the predictors with themselves are judged.
    """
    n = predictors.n_rows
    if n < MIN_SERIES_ROWS:
        return None
    length = 0
    for stride in {1, max(n // WINDOW_ROWS, 1)}:
        window = slice(0, stride * WINDOW_ROWS, stride)
        X = _read_window(predictors.subset(window))
        if _has_autocorrelated_signs(X):
            y = response and response.take(window)
            length = max(length, stride * _choose_block_length(X, y, take_optional(strata, window)))
    return np.arange(n) * max(n // length, MIN_CLUSTERS) // n if length else None


def _read_window(predictors: PredictorMatrix) -> FloatArray:
    """Return the rows, with evenly spaced columns if there are too many."""
    step = math.ceil(predictors.n_rows * predictors.n_columns / MAX_WINDOW_SIZE)
    if step > 1:
        predictors = PredictorMatrix(tuple(predictors.columns[::step]))
    return predictors.to_array()


def _has_autocorrelated_signs(X: FloatArray) -> bool:
    """Screen for any autocorrelation, at a small fraction of the cost of ranking."""
    n, p = X.shape
    with np.errstate(all="ignore"):
        is_high = np.add.reduce(X) / n < X
    high_count = np.add.reduce(is_high)
    changes = np.add.reduce(is_high[1:] != is_high[:-1])
    expected = high_count * (n - high_count) * (2 / n)  # as in the runs test
    return bool((changes < expected * (1 + ndtri(SCREEN_ALPHA / p) / math.sqrt(n))).any())


def _choose_block_length(X: FloatArray, response: Response | None, strata: IntArray | None) -> int:
    """Return a length that holds the dependence of the products, or 0 if that is negligible."""
    x = _compute_ranks(X)
    y = np.empty((len(x), 0)) if response is None else _compute_response_features(response)
    labels = [] if strata is None else [strata]
    if response is not None:
        # Cases are often listed apart from the controls, whose count or amount is zero.
        labels += [values := response.columns[0], values == values.min()]
    is_boundary = _find_label_boundaries(labels, len(x))
    if not (dependent := _select_dependent_columns(x, y, is_boundary)).size:
        return 0
    x_correlations = y_correlations = _compute_autocorrelations(dependent)
    if response is not None:
        # Inference rests on the noise: a strong effect of X can hide its dependence, or mimic it.
        x, y = _center_runs(x, is_boundary), _center_runs(y, is_boundary)
        if x.shape[1] < len(x) / 4:
            y = y - x @ np.linalg.lstsq(x, y)[0]
        y_correlations = _compute_autocorrelations(y)
        threshold = -ndtri(RESPONSE_ALPHA / y.shape[1]) / math.sqrt(len(y))
        y_correlations = y_correlations * (y_correlations[0] > threshold)
    products = x_correlations.mean(axis=1, keepdims=True) * y_correlations
    inflations = 1 + 2 * products.cumsum(axis=0).max(axis=1)
    # Stopping at the first length that suffices ignores the weak long-range correlation of a trend.
    is_short = np.arange(1, len(inflations) + 1) < BLOCK_FACTOR * inflations
    length = int(np.logical_and.accumulate(is_short).sum())
    # Statistics sum over all predictors, the independent ones included.
    excess = (inflations[length - 1] - 1) * dependent.shape[1] / x.shape[1]
    return length + 1 if excess > MIN_VARIANCE_INFLATION else 0


def _select_dependent_columns(x: FloatArray, y: FloatArray, is_boundary: BoolArray) -> FloatArray:
    """Return the residuals on the sort keys of the columns whose order no sorting explains."""
    adjusted, variances = _remove_sort_keys(x, y, is_boundary), x.var(axis=0)
    is_dependent = _test_variogram(adjusted, variances)
    if is_dependent.any():
        shift_count = min(len(x) // ROWS_PER_LEVEL_SHIFT, MAX_LEVEL_SHIFTS)
        is_dependent &= _test_variogram(_remove_level_shifts(adjusted, shift_count), variances)
    is_dependent[is_dependent] = [not _is_periodic(column) for column in x.T[is_dependent]]
    return adjusted[:, is_dependent]


def _compute_ranks(values: FloatArray) -> FloatArray:
    ranks = [compute_midranks(column) for column in values.T]
    return np.asarray(np.column_stack(ranks) - 0.5)


def _compute_response_features(response: Response) -> FloatArray:
    """Return centered ranks and their absolute values, or indicators of classes."""
    if response.ordered:
        ranks = _compute_ranks(np.column_stack(response.columns[:MAX_RESPONSE_FEATURES]))
        features = np.hstack([ranks, np.abs(ranks)])
    else:
        codes = response.values.astype(np.intp)
        features = 1.0 * (codes[:, None] == np.bincount(codes).argsort()[-MAX_RESPONSE_FEATURES:])
    return np.asarray(features - features.mean(axis=0))


def _find_label_boundaries(labels: list[AnyArray], n: int) -> BoolArray:
    """Mark the steps between runs of sorted labels, which do not recur within an outer run."""
    is_boundary = np.zeros(n - 1, dtype=bool)
    for column in labels:
        changes = (column[1:] != column[:-1]) | is_boundary
        run_count, runs = np.count_nonzero(changes) + 1, np.cumsum(np.append(0, is_boundary))
        if run_count <= n / 2 and run_count == len(find_distinct_rows([runs, column])[0]):
            is_boundary = changes
    return is_boundary


def _center_runs(values: FloatArray, is_boundary: BoolArray) -> FloatArray:
    starts = np.flatnonzero(np.append(True, is_boundary))
    sizes = np.diff(starts, append=len(values))
    return np.asarray(values - (np.add.reduceat(values, starts) / sizes[:, None]).repeat(sizes, 0))


def _remove_sort_keys(x: FloatArray, y: FloatArray, is_boundary: BoolArray) -> FloatArray:
    """Return the residuals of `x` on the runs, and on the sorted columns of `x` and `y`."""
    n, candidates, is_centered = len(x), np.hstack([x, y]), is_boundary
    steps, is_key = np.sign(np.diff(candidates, axis=0)), np.zeros(candidates.shape[1], dtype=bool)
    is_extreme = (candidates == candidates.min(axis=0)) | (candidates == candidates.max(axis=0))
    is_binary = is_extreme.all(axis=0)
    while (is_new := _find_sort_keys(steps, is_binary, is_boundary) & ~is_key).any():
        is_key |= is_new
        # Keys with few runs come first, as the outer keys of a lexicographic order do.
        for changes in sorted(steps[:, is_new].T != 0, key=np.count_nonzero):
            is_boundary = is_boundary | changes
            if np.count_nonzero(is_boundary) < n / MIN_RUN_ROWS:
                is_centered = is_boundary
    continuous = candidates[:, is_key & ~is_binary][:, :MAX_TREND_KEYS, None]
    trends = np.cos(np.pi * (continuous + 0.5) * np.arange(1, KEY_TREND_TERMS + 1)).reshape(n, -1)
    columns = _center_runs(np.hstack([x, candidates[:, is_key], trends]), is_centered)
    centered, keys = np.hsplit(columns, [x.shape[1]])
    return np.asarray(centered - keys @ np.linalg.lstsq(keys, centered)[0])


def _is_periodic(column: FloatArray) -> bool:
    """Return whether a column repeats exactly, as a factor of a replicated design does."""
    [returns] = np.nonzero((column[1:] == column[0]) & (column[:-1] != column[0]))
    period = int(returns[0]) + 1 if len(returns) else len(column)
    return 2 * period <= len(column) and np.array_equal(column[period:], column[:-period])


def _find_sort_keys(steps: FloatArray, is_binary: BoolArray, is_boundary: BoolArray) -> BoolArray:
    """Mark the columns that are sorted within the runs between the boundaries of outer keys."""
    is_up, is_down = ((steps == sign) & ~is_boundary[:, None] for sign in (1, -1))
    ups, downs = is_up.sum(axis=0), is_down.sum(axis=0)
    min_steps = MIN_KEY_STEPS if is_boundary.any() else 1
    is_monotone = (np.minimum(ups, downs) <= MAX_KEY_REVERSALS * (ups + downs)) & (
        ups + downs >= min_steps
    )
    starts = np.flatnonzero(np.append(True, is_boundary[:-1]))
    if len(starts) > len(steps) / MIN_KEY_STEPS:
        return np.asarray(is_monotone)
    # The indicator of one level of a sorted category changes at most twice in each run.
    changes = np.add.reduceat(is_up | is_down, starts, dtype=np.intp).max(axis=0)
    return np.asarray(is_monotone | (is_binary & (changes <= 2)))


def _test_variogram(x: FloatArray, variances: FloatArray) -> BoolArray:
    """Mark the columns in which adjacent rows differ less than rows about √n / 2 apart."""
    n, p = x.shape
    lag = max(round(math.sqrt(n) / 2), 3)
    differences = (x[lag:] - x[:-lag]) ** 2 - (x[1 : n - lag + 1] - x[:-lag]) ** 2
    excess = differences.mean(axis=0)
    threshold = -ndtri(VARIOGRAM_ALPHA / p) * differences.std(axis=0) / math.sqrt(n - lag)
    # A random walk's excess is about 6 lag / n of its variance; a smooth trend's is of the order
    # of the square of that.
    return np.asarray(excess > np.maximum(threshold, 2 * lag / n * variances))


def _remove_level_shifts(x: FloatArray, count: int) -> FloatArray:
    """Center the segments between `count` change points, found by binary segmentation."""
    segments = [x - x.mean(axis=0)]
    for _ in range(count):
        gains = [_compute_split_gains(segment) for segment in segments]
        index = int(np.argmax([gain.max(initial=-1) for gain in gains]))
        halves = np.split(segments[index], [gains[index].argmax() + 1])
        segments[index : index + 1] = [half - half.mean(axis=0) for half in halves]
    return np.concatenate(segments)


def _compute_split_gains(centered: FloatArray) -> FloatArray:
    """Return the reduction in the sum of squares from a split after each row but the last."""
    sums, sizes = centered[:-1].cumsum(axis=0), np.arange(1, len(centered))
    return np.asarray(np.vecdot(sums, sums) * len(centered) / (sizes * sizes[::-1]))


def _compute_autocorrelations(x: FloatArray) -> FloatArray:
    """Return each centered column's autocorrelations from lag 1, up to the first negative one."""
    n = len(x)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * n, axis=0)) ** 2, axis=0)[: n // 2]
    correlations = covariances[1:] / np.maximum(covariances[0], 1e-12)
    return np.asarray(correlations * np.logical_and.accumulate(correlations > 0))

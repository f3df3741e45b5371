"""Training data from a sample: deduplicated, in a canonical order, standardized and weighted."""

from dataclasses import replace
from typing import Literal

import numpy as np

from sufdim.central import config
from sufdim.central.data import Standardization, TrainingData
from sufdim.central.factors import find_baseline_contrasts
from sufdim.central.linalg import (
    compute_mean,
    compute_second_moment,
    compute_variable_whitening,
)
from sufdim.central.wide import screen_predictors
from sufdim.data import (
    PredictorMatrix,
    Sample,
    find_distinct_rows,
    find_outlying_rows,
    get_max_outliers,
)
from sufdim.utils.errors import InputError
from sufdim.utils.linalg import compute_whitening_matrix
from sufdim.utils.types import FloatArray, IntArray


def _merge_rows(sample: Sample) -> TrainingData:
    """Merge copies of a row and scale the weights. The result has no predictors."""
    n, response = sample.predictors.n_rows, sample.response
    y = response.values.reshape(n, -1)
    clusters, event = sample.clusters, response.event
    strata = np.zeros(n, dtype=np.intp) if sample.strata is None else sample.strata
    is_frequency = sample.weight_type == "frequency"
    weights = np.ones(n) if sample.weights is None else sample.weights
    weights = weights if is_frequency else weights / weights.max()
    rows = np.arange(n)
    if not is_frequency and (copies := _find_copies(sample)) is not None:
        rows, weights = np.unique(copies, return_index=True)[1], np.bincount(copies, weights)
    if clusters is not None and len(np.unique(clusters[rows])) == len(rows):
        clusters = None
    if not is_frequency:
        # Uncapped, one dominant weight would reduce the effective sample size to 1.
        limit = np.quantile(weights, 1 - config.WINSOR_LEVEL, method="lower")
        weights = np.minimum(weights / limit, config.MAX_WEIGHT_RATIO)
        weights *= weights.sum() / (weights @ weights)
    return TrainingData(
        np.empty((0, len(rows))),
        np.ascontiguousarray(y[rows].T),
        weights,
        np.minimum(weights, 1) if is_frequency else weights,
        strata[rows],
        rows,
        None if clusters is None else clusters[rows],
        None if event is None else event[rows],
        int(strata.max()) + 1,
        not response.ordered,
    )


def _find_copies(sample: Sample) -> IntArray | None:
    """Return codes that join the equal rows which are not independent observations."""
    if sample.clusters is not None:
        return find_distinct_rows([*sample.columns, sample.clusters])[1]
    if sample.n_rows <= config.MAX_FULL_SEARCH_ROWS:
        # Fewer distinct rows than predictors are not the support of a discrete distribution.
        first, codes = find_distinct_rows(sample.columns)
        if len(first) < sample.predictors.n_columns:
            return codes
    return sample.find_copies()


def prepare_data(
    sample: Sample,
    shrinkage: float | Literal["auto"],
    random_state: int,
    scores: FloatArray | None = None,
    *,
    is_search: bool = False,
) -> TrainingData:
    """Return the standardized rows of a sample, without gross outliers in the predictors.

    Selecting rows by their predictors alone, or by their response alone, does not change the
    central subspace. So outliers in X can be left out, and the order can put rare classes first.

    If (n, d) `scores` are given, they replace the predictors once the copies of rows are merged.
    Predictors that are too many for the rows are screened, and more of them are if `is_search`.
    """
    data = _merge_rows(sample)
    if scores is not None:
        if not np.ptp(scores, axis=0).any():
            empty = np.empty((scores.shape[1], 0))
            data = data.take(np.lexsort(data.y))
            # Nothing is searched here, so any fixed shuffle serves.
            data = data.take(np.random.default_rng(0).permutation(len(data)))
            return replace(
                data,
                standardization=Standardization(np.zeros(len(empty)), empty, data.row_indices[:0]),
            )
        sample = replace(sample, predictors=PredictorMatrix(scores))
    X = sample.predictors.take(data.row_indices).T
    if not np.isfinite(X.sum()):
        sample.predictors.check_finite()
    low, high = X.min(axis=1), X.max(axis=1)
    columns = np.flatnonzero(high - low > sample.predictors.precision * np.maximum(high, -low))
    if not len(columns):
        raise InputError("constant_predictors.central")
    X = X if len(columns) == len(X) else X[columns]
    is_binary = ((low[columns, None] == X) | (high[columns, None] == X)).all(axis=1)
    mean = np.zeros(sample.predictors.n_columns)
    mean[columns] = compute_mean(X, data.weights)
    X -= mean[columns, None]
    ranges = (high - low)[columns]
    X /= ranges[:, None]
    order = _order_rows(X, data, shrinkage == 0, random_state)
    order = order[~np.isin(order, _find_outliers(X, order, data.weights))]
    z, data = X.take(order, axis=1), data.take(order)
    del X
    shift = compute_mean(z, data.weights)
    z -= shift[:, None]
    mean[columns] += shift * ranges
    # An indicator is scaled like a balanced one, so that a rare level gets no larger a prior.
    scales = np.sqrt(np.einsum("pn,pn,n->p", z, z, data.proportions))
    # A predictor that varied only in outliers holds rounding errors, which whitening would magnify.
    is_constant = scales < 1e-12
    z[is_constant] = 0
    scales = np.where(is_binary | is_constant, 0.5, scales)
    z /= scales[:, None]
    contrasts = find_baseline_contrasts(z, is_binary & (shrinkage == "auto"))
    z = np.vstack([z, contrasts.T @ z]) if contrasts.size else z
    kept: IntArray = np.arange(len(z))
    mixing, lost_rank = None, 0
    if shrinkage != "auto":
        covariance = compute_second_moment(z, data.weights)
        target = shrinkage * np.diag(covariance.diagonal())
        mixing, kept = compute_whitening_matrix((1 - shrinkage) * covariance + target), kept[:0]
    else:
        is_tall = len(z) <= min(config.MAX_WHITENED_PREDICTORS, len(data) / 2)
        is_many = len(z) > 4 * config.SCREENED_COLUMN_COUNTS[is_tall]
        if is_many and (is_search or not is_tall):
            mixing, kept, lost_rank = screen_predictors(replace(data, z=z), is_tall)
    own, baselines = np.split(np.eye(len(z)) if mixing is None else mixing, [len(columns)])
    matrix = np.zeros((len(mean), own.shape[1]))
    matrix[columns] = (own + contrasts @ baselines) / (scales * ranges)[:, None]
    data = replace(
        data,
        standardization=Standardization(mean, matrix, columns[kept[kept < len(columns)]]),
        z=z if mixing is None else mixing.T @ z,
        has_sparse_prior=shrinkage == "auto",
        omitted_counts=(len(z) - matrix.shape[1], lost_rank) if shrinkage == "auto" else (0, 0),
    )
    return data


def _order_rows(X: FloatArray, data: TrainingData, is_affine: bool, random_state: int) -> IntArray:
    """Shuffle the rows from an order that depends on neither their positions nor the units."""
    if is_affine:
        z = compute_whitening_matrix(compute_second_moment(X, data.weights)).T @ X
        radii = np.einsum("pn,pn->n", z, z)
    else:
        # Unequal factors keep rows of discrete predictors from having equal radii.
        factors = np.sqrt(np.arange(len(X)) + 2) / np.einsum("pn,pn,n->p", X, X, data.proportions)
        radii = np.einsum("pn,pn,p->n", X, X, factors)
    # In single precision, keys that differ by rounding are tied.
    canonical = np.argsort(radii := radii.astype(np.float32))
    steps = np.diff(radii[canonical], prepend=-np.inf, append=np.inf)
    tied = canonical[is_tied := (steps[1:] == 0) | (steps[:-1] == 0)]
    contrasts = np.cos(np.arange(len(X))) @ X
    keys = [
        data.weights.astype(np.float32),
        data.strata,
        contrasts.astype(np.float32),
        data.y[0],
        radii,
    ]
    canonical[is_tied] = tied[np.lexsort([key[tied] for key in keys])]
    is_subsampled = len(data) > config.MAX_FULL_SEARCH_ROWS
    priorities = np.empty(len(data))
    # Without a subsample, the seed must not change the result.
    priorities[canonical] = np.random.default_rng(random_state * is_subsampled).random(len(data))
    outcome = data.y[0] if data.event is None else data.event
    is_common = outcome == np.median(outcome)
    if is_subsampled:
        priorities[~is_common] *= min(4 * (1 - is_common.mean()), 1)
    return np.argsort(priorities)


def _find_outliers(X: FloatArray, order: IntArray, weights: FloatArray) -> IntArray:
    """Return the rows whose centered predictors are far from all others."""
    head = X[:, order[: config.BLOCK_ROWS]]
    # In a predictor that mostly takes one value, all other values would seem to be outliers.
    proportions = (head == np.median(head, axis=1, keepdims=True)).mean(axis=1)
    is_spread = proportions < config.MAX_MODE_PROPORTION
    if not is_spread.any() or len(weights) < 5 * is_spread.sum() + 30:
        return order[:0]
    X = X if is_spread.all() else X[is_spread]
    z = compute_whitening_matrix(compute_second_moment(X, weights), 1e-15).T @ X
    radii, count = np.einsum("pn,pn->n", z, z), int(config.MAX_OUTLIER_PROPORTION * len(weights))
    # Trimming needs only the most distant rows.
    rows = np.argsort(-radii)[: config.LARGE_SAMPLE_ROWS]
    count = min(count, len(rows) // 4)
    rows = rows[
        find_outlying_rows(z[:, rows].T, weights[rows] / weights.sum(), count, len(weights))
    ]
    if len(rows) <= get_max_outliers(len(weights)):
        return np.asarray(rows)
    # So many far rows are a subpopulation to learn from, unless they are too far to be plausible.
    # A mistyped value among collinear predictors is far only in a contrast of them.
    inliers = np.delete(z, rows, axis=1)
    offsets = z[:, rows] - inliers.mean(axis=1, keepdims=True)
    distances = compute_variable_whitening(inliers, np.delete(weights, rows)) @ offsets
    return np.asarray(rows[np.linalg.norm(distances, axis=0) > config.MAX_PLAUSIBLE_DEVIATION])

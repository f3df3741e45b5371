"""A few combinations that stand for very many predictors during the search."""

import numpy as np
from scipy.special import fdtrc

from sufdim.central import config
from sufdim.central.data import TrainingData
from sufdim.central.linalg import center, compute_mean, decompose_symmetric, whiten_variables
from sufdim.utils.linalg import compute_whitening_matrix
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import FloatArray, IntArray


def screen_predictors(data: TrainingData, is_tall: bool) -> tuple[FloatArray, IntArray, int]:
    """Keep the predictors with the strongest effects, and twice as many principal components.

    Returns the combinations, the kept predictors, and the number of dimensions that are lost.
    """
    data, count = data.take(slice(config.LARGE_SAMPLE_ROWS)), config.SCREENED_COLUMN_COUNTS[is_tall]
    locations = _compute_location_features(data)
    targets = locations if data.is_categorical else np.vstack([locations, np.square(locations)])
    kept = np.sort(np.argsort(-score_columns(data.z, targets, data.weights))[:count])
    # Under a normal prior, principal components stand for all predictors. Those of the omitted
    # predictors alone would depend on the response, which chose them.
    rows = data if is_tall else data.take(slice(config.BLOCK_ROWS))
    variances, axes = _compute_principal_axes(rows)
    mixing = np.pad(axes[:, : 2 * count], [(0, 0), (count, 0)])
    mixing[kept, np.arange(count)] = 1
    lost_rank = max(axes.shape[1] - 2 * count, 0)
    if is_tall:
        mixing = np.hstack([mixing, _find_dense_effects(data, locations, variances, axes, mixing)])
    return mixing, kept, lost_rank


def _compute_location_features(data: TrainingData) -> FloatArray:
    """Return the indicators of the classes, or the centered ranks of each response."""
    if data.is_categorical:
        return np.asarray(data.y == np.unique(data.y)[: config.MAX_FEATURE_CLASSES, None], float)
    ranks = [compute_midranks(y, data.weights) for y in data.y[: config.MAX_VARIATES]]
    return center(np.array(ranks), data.weights)


def _compute_principal_axes(data: TrainingData) -> tuple[FloatArray, FloatArray]:
    """Return the variances, largest first, and the (q, rank) principal axes of the predictors."""
    if len(data.z) <= len(data):
        variances, axes = decompose_symmetric(data.covariance)
    else:
        root = data.z * np.sqrt(data.proportions)
        variances, axes = decompose_symmetric(root.T @ root)
        axes = root @ axes / np.sqrt(np.maximum(variances, 1e-300))
    is_positive = variances > 1e-10 * variances[0]
    return variances[is_positive], axes[:, is_positive]


def _find_dense_effects(
    data: TrainingData,
    targets: FloatArray,
    variances: FloatArray,
    axes: FloatArray,
    mixing: FloatArray,
) -> FloatArray:
    """Return the (q, k) ridge directions of the targets for which `mixing` fails an F test.

    Screening misses an effect that is spread over all predictors, as over the levels of a factor.
    """
    if not data.is_categorical:
        limits = np.quantile(data.y, [config.WINSOR_LEVEL, 1 - config.WINSOR_LEVEL], axis=1)
        targets = np.vstack([targets, data.y.clip(*limits[..., None])[: config.MAX_VARIATES]])
    targets, covariance = center(targets, data.weights), data.covariance
    whitening = mixing @ compute_whitening_matrix(mixing.T @ covariance @ mixing)
    size = data.size if data.clusters is None else len(np.unique(data.clusters))
    lost_rank, df = len(variances) - whitening.shape[1], size - len(variances) - 1
    level, directions = config.RESIDUAL_SIGNAL_LEVEL / len(targets), []
    for target, moment in zip(targets, (targets * data.proportions) @ data.z.T, strict=True):
        explained = np.square(moment @ axes) @ (1 / variances)
        lost = explained - np.square(moment @ whitening).sum()
        if min(lost_rank, df, lost) <= 0:
            continue
        noise = max(np.square(target) @ data.proportions - explained, 1e-12 * explained) / df
        if fdtrc(lost_rank, df, lost / lost_rank / noise) < level:
            direction = axes @ (moment @ axes / (variances + noise * variances.sum() / explained))
            directions.append(direction / np.sqrt(direction @ covariance @ direction))
    return np.reshape(directions, (-1, len(data.z))).T


def score_columns(z: FloatArray, targets: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each row's largest squared correlation, or that of its square, with a target."""
    targets = whiten_variables(targets, weights) * weights / weights.sum()
    scores = np.zeros(len(z))
    for values in (z, np.square(np.tanh(z / 2))):
        values = center(values, weights)
        variances = compute_mean(np.square(values), weights) + 1e-12
        scores = np.maximum(scores, np.square(values @ targets.T).sum(axis=1) / variances)
    return scores

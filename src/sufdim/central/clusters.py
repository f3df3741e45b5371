"""The design effect: how much less information clustered rows carry than independent ones."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from sufdim.central import config
from sufdim.central.data import TrainingData
from sufdim.central.features import ResponseFeatures
from sufdim.central.linalg import center
from sufdim.utils.types import FloatArray, IntArray


def weigh_rows(data: TrainingData) -> TrainingData:
    """Reduce the weights of clustered rows to the information that they carry."""
    if data.clusters is None:
        return data
    features = ResponseFeatures.from_data(data)
    residuals = features.evaluate(data.y)[:3]
    for stratum in range(data.n_strata):
        mask = data.strata == stratum
        residuals[:, mask] -= residuals[:, mask].mean(axis=1, keepdims=True) if mask.any() else 0
    return _divide_by_design_effect(
        data, np.unique(data.clusters, return_inverse=True)[1], residuals
    )


def _divide_by_design_effect(
    data: TrainingData, codes: IntArray, residuals: FloatArray
) -> TrainingData:
    """Divide the weights by the design effect of the clusters on the moments of z and `residuals`.

    The predictors with the largest design effect count most, since noise is fitted along them.
    """
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    errors = _remove_predictable_part(data, residuals, codes % config.DESIGN_EFFECT_FOLDS)
    between, within = np.zeros((2, len(errors), len(data.z)))
    for index, error in enumerate(errors):
        terms = center(data.z * error, data.weights) * data.weights
        between[index] = np.square(np.add.reduceat(terms[:, order], starts, axis=1)).sum(axis=1)
        within[index] = np.square(terms) @ (data.unit_weights / data.weights)
    limits = (1 - config.MIN_PREDICTABLE_FRACTION) * residuals**2 @ data.weights
    if (errors**2 @ data.weights < limits).any():
        between, within = between.sum(axis=0, keepdims=True), within.sum(axis=0, keepdims=True)
        margin = 0.0
    else:
        # Nothing carries over between clusters: take the worst residual, plus two standard errors.
        margin = 2 * np.sqrt(2 / len(starts))
    ratios = between / (within + 1e-300) * len(starts) / max(len(starts) - 1, 1)
    effects = np.vecdot(ratios, ratios) / (ratios.sum(axis=-1) + 1e-300)
    design_effect = 1 + (float(np.max(effects, initial=1)) - 1) * (1 + margin)
    return replace(data, weights=data.weights / design_effect)


def _remove_predictable_part(data: TrainingData, values: FloatArray, folds: IntArray) -> FloatArray:
    """Return the held-out errors of the best of a constant, a linear and an additive ridge fit.

    Signal would count as dependence, and in-sample residuals of a few clusters would hide some.
    """
    best, weights = values, data.proportions
    fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    for degree in (0, 3):
        if (1 + degree) * len(data.z) > min(len(data) / 2, config.MAX_DESIGN_EFFECT_TERMS):
            break
        powers = accumulate([2 * np.tanh(data.z / 2)] * degree, np.multiply)
        terms, errors = np.vstack([np.ones(len(data)), data.z, *powers]), values.copy()
        ridge, count = config.DESIGN_EFFECT_RIDGE * np.eye(len(terms)), len(terms)
        roots = np.vstack([terms, values]) * np.sqrt(weights)
        grams = [root @ root.T for root in (roots.take(rows, axis=1) for rows in fold_rows)]
        for rows, gram in zip(fold_rows, np.sum(grams, axis=0) - grams, strict=True):
            slopes = np.linalg.solve(gram[:count, :count] + ridge, gram[:count, count:])
            errors[:, rows] -= slopes.T @ terms.take(rows, axis=1)
        best = np.where((errors**2 @ weights < best**2 @ weights)[:, None], errors, best)
    return best

"""Which way a variable moves the prediction, where its importance names no trend.

That is so for categories, for unordered classes, and for effects whose size varies between rows.
The answer is the partial dependence of the report's own model.
"""

from typing import NamedTuple

import numpy as np

from sufdim.analysis.plot_data import PlotData
from sufdim.evaluation import MAX_OPPOSING_VARIATION, TREND_BIN_COUNT, Trend, VariableImportance
from sufdim.io import MISSING_LEVEL
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import FloatArray, IntArray

# These bound the time: the rows that each value of the variable is given to, and its levels.
MAX_BACKGROUND_ROWS, MAX_LEVELS = 200, 12
# Conventional: a level with fewer rows is not named.
MIN_LEVEL_ROWS = 5
# Conventional: near-duplicates have a common trend if that is most of their part in the scores.
MIN_COMMON_VARIANCE = 0.5
# Conventional: scores have unit variance, so other predictors largely cancel a larger part of them,
# and varying it alone would extrapolate.
MAX_PART_VARIANCE = 2.0


class Effect(NamedTuple):
    """A trend in one response or class. For a category, `levels` are the highest and the lowest."""

    trend: Trend | None
    outcome_index: int = -1
    levels: tuple[object, object] | None = None


def describe_effect(data: PlotData, row: VariableImportance, name: str) -> Effect:
    """Describe the effect of the variables of `row`, along the one called `name`."""
    reduction, sample = data.reduction, data.sample
    model, encoding, measured = reduction.model, reduction.encoding, Effect(row.trend)
    if row.effect != "mean" or row.trend not in (None, "mixed"):
        return measured
    lacks_strata = bool(encoding.given) and sample.strata is None
    if model is None or not model.dimension or len(model.links) > 1 or lacks_strata:
        return measured
    X, weights = sample.predictors.to_array(), sample.normalized_weights
    codes, bins = _assign_bins(data, name)
    if len(bins) < 2:
        return measured

    indices = np.unique(np.concatenate([encoding.variables[each] for each in row.variables]))
    curved = X if model.spline is None else model.spline.transform(X)
    part = (curved - model.mean)[:, indices] @ model.components[:, indices].T
    means = np.array([np.average(part[codes == k], 0, weights[codes == k]) for k in bins])
    variances = part.var(axis=0)
    is_common = (
        len(row.variables) == 1 or means.var(0).sum() > MIN_COMMON_VARIANCE * variances.sum()
    )
    if not is_common or variances.max() > MAX_PART_VARIANCE:
        return measured
    rows = slice(None, None, -(-len(X) // MAX_BACKGROUND_ROWS))
    others = model.transform(X[rows]) - part[rows]
    predict = model.predict_proba_from_scores if model.n_classes else model.predict_from_scores
    strata = None if sample.strata is None else sample.strata[rows]
    predictions = [predict(others + mean, strata).reshape(len(others), -1) for mean in means]
    curves: FloatArray = np.array(predictions) * weights[rows, None]  # (bins, rows, outcomes)

    outcome = -1
    if model.n_classes > 2 and sample.response.ordered:
        curves = curves @ np.arange(model.n_classes)[:, None]
    elif model.n_classes > 2:
        outcome = int(curves.sum(axis=1).var(axis=0).argmax())
    curves, labels = curves[..., outcome], encoding.columns[name]
    if labels is not None:
        totals = curves.sum(axis=1)
        extremes = [int(totals.argmin()), int(totals.argmax())]
        curves, (lowest, highest) = curves[extremes], (labels[k] for k in bins[extremes])
    steps = np.diff(curves, axis=0)
    rise, fall = steps.clip(0).sum(), (-steps).clip(0).sum()
    if not min(rise, fall) < MAX_OPPOSING_VARIATION * (rise + fall):
        return measured
    if labels is not None:
        return Effect("up", outcome, (highest, lowest))
    return Effect("up" if rise > fall else "down", outcome)


def _assign_bins(data: PlotData, name: str) -> tuple[IntArray, IntArray]:
    """Return each row's level or quantile bin of a variable, and the bins to compare in order."""
    encoding, X = data.reduction.encoding, data.sample.predictors.to_array()
    positions = {expression: j for j, expression in enumerate(encoding.predictors.values())}
    labels = encoding.columns[name]
    leaves = [("column", name)]
    if labels is not None:
        leaves = [("level", name, k) for k in range(1, len(labels))]  # type: ignore[misc]
    if not all(leaf in positions for leaf in leaves):  # A formula has transformed it.
        return np.empty(0, np.intp), np.empty(0, np.intp)
    values = X[:, [positions[leaf] for leaf in leaves]]
    if labels is None:
        ranks = compute_midranks(values[:, 0], data.sample.normalized_weights)
        codes = (ranks * TREND_BIN_COUNT).astype(np.intp)
        return codes, np.unique(codes)
    codes = np.rint(values @ np.arange(1, len(labels))).astype(np.intp)
    counts = np.bincount(codes, minlength=len(labels)) * [x != MISSING_LEVEL for x in labels]
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return codes, commonest[counts[commonest] >= MIN_LEVEL_ROWS]

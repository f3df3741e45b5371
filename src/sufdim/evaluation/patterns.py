"""What each direction does to the response, and a basis in which that is easy to read."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sufdim.data import Sample
from sufdim.evaluation.baselines import make_regression_targets, predict_linear
from sufdim.evaluation.losses import Estimate, get_response_kind
from sufdim.evaluation.ridge import SPREAD_FACTOR, RidgeDesign, encode_strata, expand_scores
from sufdim.utils.stats import compute_midranks, compute_quantiles
from sufdim.utils.types import FloatArray

type Trend = Literal["up", "down", "u", "peak", "mixed"]

# Conventional: values are clipped one interquantile range beyond these quantiles, which is 4.9
# standard deviations for a normal response.
FENCE_LEVELS = [0.05, 0.95]
TREND_BIN_COUNT = 7
# Conventional: the spread of counts and amounts follows their mean, so an effect is said to be on
# the spread only if that part is this many times larger.
MEAN_PREFERENCE = 4.0
# Conventional: a curve has a trend if at most this fraction of its variation opposes it, and it
# explains at least this fraction of the effect.
MAX_OPPOSING_VARIATION, MIN_EXPLAINED_FRACTION = 0.15, 0.4
# Conventional: directions whose effects differ by less than this factor have no natural order.
COMPARABLE_STRENGTH_RATIO = 4.0
# Derived: a weaker direction may lie beyond the practical dimension, and must not mix with those
# within it.
MIN_ROTATED_STRENGTH = 0.05
# Conventional: a rotation must raise the varimax criterion by this factor to be worthwhile.
MIN_SIMPLICITY_GAIN = 1.2


@dataclass(frozen=True)
class DirectionPattern:
    """How the response changes along one direction, with the other directions held fixed.

    Attributes
    ----------
    effect : {"mean", "spread", "shape", "faint"}
        What it changes. For classes, the mean is that of their probabilities.
    trend : {"up", "down", "u", "peak", "mixed"}
        How that changes as the score rises. With several responses or unordered classes it is the
        trend of `outcome_index`.
    outcome_index : int
        The response or the class that the direction affects most.
    strength : float
        The fraction of the response's variance that is lost without the direction.
    """

    effect: Literal["mean", "spread", "shape", "faint"]
    trend: Trend = "mixed"
    outcome_index: int = 0
    strength: float = 0.0


def describe_directions(sample: Sample, scores: FloatArray) -> tuple[DirectionPattern, ...]:
    """Describe each column of the (n, d) scores by leave-one-out fits with and without it."""
    kind, strata = get_response_kind(sample.response), encode_strata(sample)
    pilot = scores
    if kind == "censored":
        pilot = predict_linear(expand_scores(scores, strata, sample.n_rows), sample)
    targets, weights = make_regression_targets(sample, pilot)
    if kind == "numeric":
        targets = winsorize_columns(targets, targets)
        targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-300)

    def make_design(columns: FloatArray) -> RidgeDesign:
        return RidgeDesign.from_features(expand_scores(columns, strata, sample.n_rows), weights)

    def fit_targets(design: RidgeDesign, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        fit = design.fit(values)
        return fit.predict(design.features), design.compute_left_out_residuals(fit, values)

    design, moments = make_design(scores), {"mean": targets}
    if kind == "numeric":
        residuals = fit_targets(design, targets)[1]
        moments["spread"] = SPREAD_FACTOR * np.abs(residuals)
        moments["shape"] = np.sign(residuals) * residuals.std(axis=0) / 2
    full = {effect: fit_targets(design, values) for effect, values in moments.items()}
    variance = float(weights @ np.square(targets - np.average(targets, 0, weights)).sum(axis=1))
    patterns = []
    for index, score in enumerate(scores.T):
        candidates, design = [], make_design(np.delete(scores, index, axis=1))
        for effect, values in moments.items():
            fitted, residuals = fit_targets(design, values)
            gains = weights * (residuals**2 - full[effect][1] ** 2).sum(axis=1) / variance
            gain = Estimate(float(gains.sum()), float(gains.std() * np.sqrt(len(gains))))
            if gain.low > 0:
                outcome, change = select_outcome(sample, full[effect][0] - fitted)
                trend = classify_trend(score, change, weights)[0]
                candidates.append(DirectionPattern(effect, trend, outcome, gain.value))  # type: ignore[arg-type]
        pattern = max(candidates or [DirectionPattern("faint")], key=_rank_pattern)
        patterns.append(replace(pattern, trend="mixed") if pattern.effect == "shape" else pattern)
    return tuple(patterns)


def _rank_pattern(pattern: DirectionPattern) -> tuple[bool, float]:
    # The sign of a residual also follows an imperfect mean or spread, so shape comes last.
    weight = MEAN_PREFERENCE if pattern.effect == "mean" else 1.0
    return pattern.effect != "shape", weight * pattern.strength


def winsorize_columns(values: FloatArray, reference: FloatArray) -> FloatArray:
    """Clip each column at fences computed from `reference`, so that no few rows dominate."""
    fences = [compute_quantiles(column, FENCE_LEVELS) for column in reference.T]
    low, high = np.array(fences).T
    margin = np.where(high > low, high - low, np.inf)
    return np.asarray(np.clip(values, low - margin, high + margin))


def select_outcome(sample: Sample, changes: FloatArray) -> tuple[int, FloatArray]:
    """Reduce (n, k) changes in prediction to one column, and return its index with it.

    Ordered classes give the change in the expected class, under the index of the last one.
    """
    if sample.response.classes is not None and sample.response.ordered:
        return changes.shape[1] - 1, changes @ np.arange(changes.shape[1])
    index = int(changes.var(axis=0).argmax())
    return index, changes[:, index]


def classify_trend(x: FloatArray, y: FloatArray, weights: FloatArray) -> tuple[Trend, float]:
    """Name the shape of the binned mean of `y` along `x`, and the fraction it explains."""
    bins = np.unique(
        (compute_midranks(x, weights) * TREND_BIN_COUNT).astype(int), return_inverse=True
    )[1]
    y, mass = y - np.average(y, weights=weights), np.bincount(bins, weights)
    curve = np.bincount(bins, weights * y) / mass
    explained = float(mass @ curve**2 / max(float(weights @ y**2), 1e-300))
    if explained < MIN_EXPLAINED_FRACTION:
        return "mixed", explained
    steps = np.diff(curve)
    indices = np.arange(len(steps))
    templates: dict[Trend, FloatArray] = {
        "up": np.ones(len(steps)),
        "down": -np.ones(len(steps)),
        "u": np.where(indices < curve.argmin(), -1.0, 1.0),
        "peak": np.where(indices < curve.argmax(), 1.0, -1.0),
    }
    for trend, signs in templates.items():
        if np.abs(steps[steps * signs < 0]).sum() <= MAX_OPPOSING_VARIATION * np.abs(steps).sum():
            return trend, explained
    return "mixed", explained


def find_rotation(
    loadings: FloatArray, patterns: tuple[DirectionPattern, ...]
) -> FloatArray | None:
    """Return a (d, d) rotation of the (d, p) loadings that is easier to read, if there is one.

    Only the strongest directions of one effect are rotated, by varimax. A direction that stands
    out by its strength or its effect is already the easiest to read.
    """
    strongest = max(patterns, key=lambda pattern: pattern.strength)
    indices = [
        index
        for index, pattern in enumerate(patterns)
        if pattern.effect == strongest.effect
        and pattern.strength
        > max(strongest.strength / COMPARABLE_STRENGTH_RATIO, MIN_ROTATED_STRENGTH)
    ]
    if len(indices) < 2:
        return None
    block, rotation = loadings[indices].T, np.eye(len(indices))
    for _ in range(200):
        rotated = block @ rotation
        gradient = block.T @ (rotated**3 - rotated * np.mean(rotated**2, axis=0))
        # The added term damps the iteration, which otherwise cycles with two predictors.
        left, _, right = np.linalg.svd(gradient + np.linalg.norm(gradient) * rotation)
        rotation = left @ right
    before, after = (np.square(each).var(axis=0).sum() for each in (block, block @ rotation))
    if not after > MIN_SIMPLICITY_GAIN * before:
        return None
    strengths = np.array([patterns[index].strength for index in indices]) @ rotation**2
    result = np.eye(len(patterns))
    result[np.ix_(indices, indices)] = rotation[:, np.argsort(-strengths, kind="stable")]
    return result

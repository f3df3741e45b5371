"""Ranks, quantiles, and upper tails of quadratic forms in normal variables."""

import math

import numpy as np
lazy from scipy.special import chdtrc, log_ndtr

from sufdim.utils.types import FloatArray, IntArray

# Derived: a smaller skewness changes a tail probability by less than 1e-4.
MIN_SKEWNESS = 1e-3


def compute_midranks(values: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return the fraction of the weight below each value, plus half of that tied with it."""
    _, codes, levels = compute_mid_distribution(values, weights)
    return levels[codes]


def compute_quantiles(
    values: FloatArray, levels: FloatArray | list[float], weights: FloatArray | None = None
) -> FloatArray:
    """Return interpolated quantiles, the inverse of `compute_midranks`."""
    unique_values, _, midranks = compute_mid_distribution(values, weights)
    return np.asarray(np.interp(levels, midranks, unique_values))


def compute_mid_distribution(
    values: FloatArray, weights: FloatArray | None = None
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return the distinct values, each row's index among them, and their midranks."""
    unique_values, codes = np.unique(values, return_inverse=True)
    mass = np.bincount(codes, weights)
    return unique_values, codes, (mass.cumsum() - mass / 2) / mass.sum()


def renumber_by_first_appearance(labels: IntArray) -> IntArray:
    """Return codes from 0, in the order in which the labels first occur."""
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(first.argsort().argsort()[codes])


def compute_three_cumulant_tail(excess: float, variance: float, third: float) -> float:
    """Return P(Q - E Q > excess) from the shifted, scaled chi-square with these cumulants."""
    df = 8 / max(third / variance**1.5, MIN_SKEWNESS) ** 2
    return float(chdtrc(df, max(df + excess * math.sqrt(2 * df / variance), 0)))


def compute_saddlepoint_tail(excess: float, weights: FloatArray) -> float:
    """Return P(Σ w (χ²₁ - 1) > excess) for a positive excess; the largest w must be positive.

    Its relative error stays small however far out the tail is, where that of matching cumulants
    grows without bound.
    """
    largest = weights.max()
    weights, total = weights / largest, (excess + weights.sum()) / largest
    # Newton's method falls to the root without overshooting from a start beyond it.
    point = (1 - 1 / (total - weights[weights < 0].sum())) / 2
    for _ in range(100):
        tilted = weights / (1 - 2 * point * weights)
        curvature = 2 * tilted @ tilted
        step = (tilted.sum() - total) / curvature
        if step < 1e-12 * (0.5 - point):
            break
        point -= float(step)
    root = math.sqrt(2 * point * total + np.log1p(-2 * point * weights).sum())
    return math.exp(log_ndtr(-root - math.log(point * math.sqrt(curvature) / root) / root))

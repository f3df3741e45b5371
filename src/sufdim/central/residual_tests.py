"""Tests of whether the response depends on the predictors beyond the indices u.

Each sums products of two residuals given u: one of a function of the response, one of a function
of the other coordinates w. A product has mean zero if u is sufficient, whatever the distribution of
the predictors, and the error of one smoother matters only through its product with the other's.
"""

from collections.abc import Iterable, Iterator
from itertools import batched, combinations_with_replacement

import numpy as np
from scipy.special import betainc

from sufdim.central import config
from sufdim.central.data import TrainingData
from sufdim.central.initialization import LeastSquaresFit, compute_modifiers
from sufdim.central.linalg import (
    compute_mean,
    compute_second_moment,
    decompose_symmetric,
    whiten_variables,
)
from sufdim.central.smoother import Smoother
from sufdim.utils.stats import (
    compute_midranks,
    compute_quantiles,
    compute_three_cumulant_tail,
    renumber_by_first_appearance,
)
from sufdim.utils.types import FloatArray, IntArray

# Derived: this much noise on residuals of unit variance costs 1% of the information.
DITHER_SCALE = 0.1
# Budget: each batch of products of predictors reads the smoother's design twice.
PRODUCT_BATCH_SIZE = 64


def compute_test_residuals(fit: LeastSquaresFit) -> FloatArray:
    """Return residuals of the features, led by those of the location and the scale."""
    smoother, data, residuals = fit.smoother, fit.data, fit.residuals
    if len(data.y) > 1 or len(residuals) < 4 or data.is_categorical or data.event is not None:
        return residuals
    levels = [config.WINSOR_LEVEL, 0.5, 1 - config.WINSOR_LEVEL]
    low, median, high = compute_quantiles(data.y[0], levels, data.weights)
    location = smoother.compute_residuals(2 * np.arcsinh(2 * (data.y - median) / (high - low or 1)))
    sizes = np.abs(location)
    scale = np.maximum(smoother.fit_values(sizes), 0) + compute_mean(sizes, data.weights) / 2
    # The constant keeps the smoother's own error from being magnified in noise-free data.
    bounded = np.tanh(location / (1.5 * (scale + 0.05)))
    powers = smoother.compute_residuals(np.concatenate([bounded**k for k in range(1, 5)]))
    root = np.linalg.cholesky(compute_second_moment(powers, data.weights) + 1e-3 * np.eye(4))
    leading = np.linalg.solve(root, powers)
    others = residuals - (residuals * data.proportions) @ leading.T @ leading
    variances, axes = decompose_symmetric(compute_second_moment(others, data.weights))
    return np.concatenate([leading, axes[:, variances > 0.5].T @ others])


def compute_omnibus_p_value(fit: LeastSquaresFit, residuals: FloatArray, w: FloatArray) -> float:
    """Test for linear, quadratic or interaction effects of the residual coordinates `w`."""
    smoother = fit.smoother

    def iterate_products() -> Iterator[FloatArray]:
        if len(w) > config.MAX_QUADRATIC_TEST_RANK:
            yield smoother.compute_residuals(np.square(np.tanh(w / 2)))
            return
        pairs, scaled = combinations_with_replacement(range(len(w)), 2), np.sqrt(2) * w
        for batch in batched(pairs, PRODUCT_BATCH_SIZE, strict=False):
            products = np.empty((len(batch), w.shape[1]))
            for (j, k), product in zip(batch, products, strict=True):
                np.multiply(w[j], w[k] if j == k else scaled[k], out=product)
            yield smoother.compute_residuals(products)

    return _combine_tests(
        fit, residuals, [[w], iterate_products(), _iterate_interactions(w, smoother)]
    )


def compute_linear_p_value(fit: LeastSquaresFit, residual: FloatArray) -> float:
    """Apply the F test of linear regression, which has more power on a few independent rows."""
    data, smoother = fit.data, fit.smoother
    residual = whiten_variables(smoother.compute_residuals(residual[None]), data.weights)
    w = whiten_variables(smoother.compute_residuals(data.z), data.weights)
    df = data.size - smoother.degrees_of_freedom - len(w)
    if df < config.MIN_DEGREES_OF_FREEDOM or data.clusters is not None:
        return 1.0
    explained = float(np.square(w @ (residual * data.proportions).T).sum())
    return float(betainc(df / 2, len(w) / 2, max(1 - explained, 0)))


def compute_high_dimensional_p_value(
    fit: LeastSquaresFit, residuals: FloatArray, z: FloatArray
) -> float:
    """Test for small linear effects of all predictors, or for a large effect of any one."""
    smoother, data = fit.smoother, fit.data
    w = smoother.compute_residuals(z)
    # Screened predictors were chosen for their effect, so only the principal components count.
    components = w[len(data.standardization.columns) * any(data.omitted_counts) :]
    dense = _combine_tests(fit, residuals[:2], [[components]])
    terms = np.concatenate([w, smoother.compute_residuals(np.square(np.tanh(z / 2)))])
    terms /= np.sqrt(np.square(terms) @ data.proportions + 1e-12)[:, None]
    targets = residuals[:2] / np.sqrt(np.square(residuals[:2]) @ data.proportions + 1e-12)[:, None]
    largest = min(float(np.square(terms @ (targets * data.proportions).T).max()), 1)
    df = max(data.size - smoother.degrees_of_freedom - 1, 1)
    count = 2 * len(targets) * (len(z) + data.omitted_counts[0])
    return min(2 * dense, 2 * count * float(betainc(df / 2, 0.5, 1 - largest)), 1.0)


def compute_directional_p_value(
    fit: LeastSquaresFit, residuals: FloatArray, index: FloatArray
) -> float:
    """Test for an effect of any form of one more index, as if it had been given in advance."""
    smoother = fit.smoother
    ranks = compute_midranks(smoother.compute_residuals(index), smoother.weights)
    cosines = smoother.compute_residuals(np.cos(np.pi * np.arange(1, 7)[:, None] * ranks))
    kinds = [[cosines[:2]], [cosines[2:]], _iterate_interactions(cosines[:2], smoother)]
    return _combine_tests(fit, residuals, kinds)


def _iterate_interactions(values: FloatArray, smoother: Smoother) -> Iterator[FloatArray]:
    return (smoother.compute_residuals(m * values) for m in compute_modifiers(smoother))


def _combine_tests(
    fit: LeastSquaresFit, residuals: FloatArray, kinds: list[Iterable[FloatArray]]
) -> float:
    """Test each kind of moment, for the leading residuals and for the rest; combine by Simes."""
    data = fit.data
    # The test is scale-free, so without this fixed dither it would detect rounding errors.
    residuals = residuals + DITHER_SCALE * np.random.default_rng(0).standard_normal(residuals.shape)
    split = 1 if len(residuals) < 4 else 2
    parts = [slice(split), slice(split, None)][: 1 + (len(residuals) > split)]
    # Both residuals have lost the leverage's share of their variance, but their sum loses it once.
    retained = 1 - np.minimum(fit.smoother.leverage * data.unit_weights, config.MAX_LEVERAGE)
    blocks, units = _assign_blocks(data), np.minimum(data.unit_weights, data.weights)
    plain = _stack_blocks(residuals * data.weights, blocks)
    inflated = _stack_blocks(residuals * np.sqrt(data.weights * units / retained), blocks)
    p_values = []
    for kind in kinds:
        norms, grams = np.zeros(len(parts)), np.zeros((len(parts), len(blocks), len(blocks)))
        for values in kind:
            arranged = _stack_blocks(values, blocks).mT
            total, sums = (plain @ arranged).sum(axis=0), inflated @ arranged
            for k, part in enumerate(parts):
                flat = sums[:, part].reshape(len(sums), -1)
                norms[k] += np.square(total[part]).sum()
                grams[k] += flat @ flat.T
        p_values += [_compute_tail(*pair) for pair in zip(norms, grams, strict=True) if pair[0]]
    ranks = np.arange(1, len(p_values) + 1)
    return float((np.sort(p_values) * len(p_values) / ranks).min(initial=1))


def _assign_blocks(data: TrainingData) -> IntArray:
    """Return the rows of each block, padded with -1. A block holds whole clusters."""
    n, count = len(data), config.TEST_BLOCK_COUNT
    labels: IntArray
    if data.clusters is None:
        labels = np.arange(n) * min(count, n) // n
    else:
        labels = renumber_by_first_appearance(data.clusters) % count
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    blocks = np.full((len(sizes), sizes.max()), -1)
    blocks[np.arange(sizes.max()) < sizes[:, None]] = order
    return blocks


def _stack_blocks(values: FloatArray, blocks: IntArray) -> FloatArray:
    """Return (k, n) values as a (block, k, row) array, padded with zeros."""
    arranged = values.take(blocks, axis=1)
    arranged[:, blocks < 0] = 0
    return arranged.transpose(1, 0, 2)


def _compute_tail(norm: float, gram: FloatArray) -> float:
    """Compare the squared norm of the moments with its distribution when blocks change sign."""
    between = gram - np.diag(gram.diagonal())
    variance = 2 * float(np.vdot(between, between))
    if variance < 1e-12:
        return 1.0
    third = max(8 * float(np.vdot(between @ between, between)), 0.05 * variance**1.5)
    return compute_three_cumulant_tail(norm - float(gram.trace()), variance, third)

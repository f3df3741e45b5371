"""Inference under sampling weights depends neither on their scale nor on their being integers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom

from sufdim import IHT, IRE, PHD, SAVE, SIR


@pytest.mark.parametrize("given", [None, np.arange(200) % 2], ids=["plain", "partial"])
@pytest.mark.parametrize("estimator", [SIR(), SAVE(), PHD(), IHT(), IRE()], ids=repr)
def test_results_ignore_the_scale_of_sampling_weights(one_direction, estimator, given):
    X, y = (part[:200] for part in one_direction)
    integers = np.random.default_rng(0).integers(500, 3000, 200)

    def compute_results(weights):
        options = {"sample_weight": weights, "given": given}
        fit = estimator.fit(X, y, **options)
        return [
            fit.dimension_,
            *fit.dimension_test(X, y, max_dimension=1, **options).p_value,
            *fit.dimension_test(
                X, y, "permutation", max_dimension=0, n_permutations=19, **options
            ).expected,
            fit.coordinate_test(X, y, 3, **options).p_value,
            fit.stability(X, y, n_resamples=19, **options).angles.mean(),
        ]

    assert_allclose(compute_results(integers), compute_results(integers * np.pi / 1e6), rtol=1e-4)


def test_weighted_ire_rarely_chooses_a_further_dimension():
    rng, dimensions = np.random.default_rng(0), []
    for _ in range(100):
        X, weights = rng.normal(size=(200, 4)), rng.lognormal(size=200)
        y = X[:, 0] + 0.5 * rng.normal(size=200)
        dimensions.append(IRE().fit(X, y, sample_weight=weights).dimension_)
    assert min(dimensions) == 1
    assert np.count_nonzero(np.array(dimensions) > 1) <= binom.isf(0.01, 100, 0.05)

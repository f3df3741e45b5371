"""The size and the power of the test of curvature outside a target."""

import numpy as np

from sufdim.analysis.curvature import compute_curvature_p_value
from sufdim.data import validate_sample
from sufdim.moments import fit_whitening


def measure_rejection_rate(curvature, degrees_of_freedom, run_count):
    p_values = []
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(350, 5))
        X /= np.sqrt(rng.chisquare(degrees_of_freedom, (350, 1)) / degrees_of_freedom)
        sample = validate_sample(X, X[:, 0] + curvature * X[:, 1] ** 2 + rng.normal(size=350) / 2)
        whitening = fit_whitening(sample.predictors)
        p_values.append(compute_curvature_p_value(sample, whitening, np.eye(1, 5)))
    return np.mean(np.array(p_values) < 0.05)


def test_size_holds_without_constant_variance():
    assert measure_rejection_rate(0.0, 7, 100) <= 0.1


def test_a_faint_curvature_is_detected():
    assert measure_rejection_rate(0.1, 1000, 40) >= 0.7

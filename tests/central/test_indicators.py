"""Indicators and factors among the predictors, and limits of the response."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from sufdim import CentralSubspace, SubspaceRegressor
from sufdim.central.factors import find_baseline_contrasts
from sufdim.central.preparation import prepare_data
from sufdim.data import validate_sample


def encode_levels(codes):
    return np.eye(codes.max() + 1)[codes][:, 1:]


def compute_angle(fit, X, direction):
    X = X - X.mean(axis=0)
    return np.degrees(subspace_angles(X @ fit.components_.T, X @ direction[:, None]).max())


@pytest.mark.parametrize("sign", [1, -1])
def test_each_factor_gets_the_indicator_of_its_baseline(sign):
    rng = np.random.default_rng(0)
    first, second = rng.choice(4, 200, p=[0.1, 0.6, 0.2, 0.1]), rng.choice(3, 200)
    z = np.c_[encode_levels(first), encode_levels(second), rng.normal(size=200)].T
    z[::2] *= sign
    z -= z.mean(axis=1, keepdims=True)
    baselines = np.array([first == 0, second == 0], dtype=float)
    np.testing.assert_allclose(
        find_baseline_contrasts(z, np.arange(6) < 5).T @ z,
        baselines - baselines.mean(axis=1, keepdims=True),
        atol=1e-12,
    )


def test_overlapping_or_complete_indicators_get_no_baseline():
    rng = np.random.default_rng(0)
    z = np.c_[rng.random((200, 3)) < 0.4, np.eye(3)[rng.choice(3, 200)]].T
    assert not find_baseline_contrasts(z - z.mean(axis=1, keepdims=True), np.ones(6, bool)).size


def test_an_extreme_baseline_level_is_not_taken_for_outliers():
    rng = np.random.default_rng(0)
    codes, effects = np.repeat(np.arange(27), 4), np.r_[-4, rng.normal(size=26)]
    X = np.c_[encode_levels(codes), rng.normal(size=len(codes))]
    y = effects[codes] + 0.1 * rng.normal(size=len(codes))
    predictions = SubspaceRegressor().fit(X, y).predict(X)
    assert np.abs(predictions - effects[codes]).max() < 0.4


@pytest.mark.parametrize(("proportion", "gap"), [(0.05, 20), (0.2, 8), (0.5, 20)])
def test_an_indicator_that_splits_a_linear_model_keeps_its_coefficient(proportion, gap):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(2_000, 4)), rng.random(2_000) < proportion]
    y = X @ [1, 0.5, 0, 0, gap] + 0.5 * rng.normal(size=2_000)
    (direction,) = CentralSubspace().fit(X, y).components_
    assert direction[-1] / direction[0] == pytest.approx(gap, rel=0.15)


def test_a_predictor_that_varies_only_in_outliers_is_exactly_zero():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(101, 3)), np.arange(101) < 2]
    X[:2, 0] = 1e4
    data = prepare_data(validate_sample(X, rng.normal(size=101)), "auto", 0)
    assert len(data) == 99
    assert not data.z[3].any()


def test_a_response_with_a_floor_and_a_ceiling_has_one_direction():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(1_000, 5)), np.array([1, 0.7, 0.3, 0, 0])
    y = np.clip(X @ direction + 0.2 * rng.normal(size=1_000), -1, 1.2)
    fit = CentralSubspace().fit(X, y)
    assert fit.dimension_ == 1
    assert compute_angle(fit, X, direction) < fit.stability(X, y).angle < 2

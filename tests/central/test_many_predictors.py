"""The screening of very many predictors, and the fit that restores them."""

import numpy as np
import pytest

from sufdim import CentralSubspace, SubspaceRegressor
from sufdim.central.candidate import Search
from sufdim.central.families import list_families
from sufdim.central.preparation import prepare_data
from sufdim.data import validate_sample
from sufdim.utils.parallel import limit_blas_threads

pytestmark = pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")


def draw_noise(n, p, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=n)


@pytest.mark.parametrize("is_binary", [False, True])
def test_wide_noise_has_no_direction(is_binary):
    samples = [draw_noise(150, 900, seed) for seed in range(4)]
    fits = [CentralSubspace().fit(X, y > 0 if is_binary else y) for X, y in samples]
    assert sum(fit.dimension_ > 0 for fit in fits) <= 1


@limit_blas_threads()
def test_screening_leaves_the_size_of_the_test():
    p_values = []
    for X, y in (draw_noise(60, 360, seed) for seed in range(40)):
        data = prepare_data(validate_sample(X, y > 0), "auto", 0, is_search=True)
        p_values.append(Search.from_data(data, list_families(data)).fit_null().p_value)
    assert np.count_nonzero(np.array(p_values) < 0.05) <= 6


def test_an_effect_of_every_level_is_fitted_as_well_as_by_least_squares():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(200), 5)
    X = np.c_[np.eye(200)[codes][:, 1:], rng.normal(size=1_000)]
    mean = rng.normal(size=200)[codes]
    y = mean + 0.2 * rng.normal(size=1_000)
    fit = SubspaceRegressor(spline_transform=False).fit(X, y)
    assert fit.dimension_ == 1
    # The mean of five rows has a squared error of 0.008.
    assert np.mean(np.square(fit.predict(X) - mean)) < 0.012


def test_curves_are_fitted_with_all_predictors():
    X, e = draw_noise(1_500, 130, 0)
    mean = X[:, 1:].sum(axis=1) / 8 + np.cos(2 * X[:, 0])
    fit = SubspaceRegressor(n_components=1).fit(X[:1_000], (mean + e / 5)[:1_000])
    assert 0 in fit.spline_.columns
    assert np.mean(np.square(fit.predict(X[1_000:]) - mean[1_000:])) < 0.02


def test_curves_leave_the_principal_components():
    X, y = draw_noise(40, 300, 0)
    data = prepare_data(validate_sample(X, y), "auto", 0)
    data = data.attach_splines(np.array([2]), data.z[None, [2]])
    standardization = data.standardization
    assert np.flatnonzero(standardization.matrix[standardization.columns[2]]).tolist() == [2]
    expected = (X[data.row_indices] - standardization.mean) @ standardization.matrix
    np.testing.assert_allclose(data.z.T, expected, atol=1e-10)

"""The predictive model of a fit, its curves, and its cross-validation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtri

from sufdim.central import (
    FitOptions,
    PredictiveModel,
    build_model,
    cross_validate,
    fit_central_subspace,
    fit_link,
    split_folds,
)
from sufdim.central.pipeline import fit_solution
from sufdim.central.prediction import _tabulate_distribution
from sufdim.data import validate_sample

LEVELS = np.array([0.05, 0.5, 0.95])
GRID = np.linspace(-1.5, 1.5, 7)[:, None] * [1, 0, 0]


def draw_rows(n=1500):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)), rng.normal(size=n), rng


def fit_first_column(X, y, **arguments):
    return fit_link(validate_sample(X, y, **arguments), np.eye(3)[:1])


def test_quantiles_follow_the_spread():
    X, e, _ = draw_rows()
    actual = fit_first_column(X, X[:, 0] + np.exp(X[:, 0] / 2) * e).predict_quantiles(GRID, LEVELS)
    scale = np.exp(GRID[:, :1] / 2)
    assert np.abs((actual - GRID[:, :1]) / scale - ndtri(LEVELS)).max() < 0.3


def test_mean_is_on_the_scale_of_a_lognormal_response():
    X, e, _ = draw_rows()
    model = fit_first_column(X, np.exp(X[:, 0] + 0.7 * e))
    np.testing.assert_allclose(model.predict(GRID), np.exp(GRID[:, 0] + 0.7**2 / 2), rtol=0.12)
    assert (model.predict_quantiles(100 * GRID, [1e-6]) > 0).all()


def test_counts_and_zeros():
    X, _, rng = draw_rows()
    counts = fit_first_column(X, rng.poisson(np.exp(X[:, 0] / 2)))
    np.testing.assert_allclose(counts.predict(GRID), np.exp(GRID[:, 0] / 2), rtol=0.15)
    assert set(counts.predict_quantiles(3 * X, LEVELS).ravel()) <= set(range(30))
    zeros = fit_first_column(
        X, (rng.random(len(X)) < expit(2 * X[:, 0])) * rng.gamma(4, size=len(X))
    )
    np.testing.assert_allclose(zeros.predict(GRID), 4 * expit(2 * GRID[:, 0]), atol=0.3)
    quantiles = zeros.predict_quantiles(GRID, np.linspace(0.01, 0.99, 50))
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose((quantiles == 0).mean(axis=1), expit(-2 * GRID[:, 0]), atol=0.07)


def test_class_probabilities():
    X, _, rng = draw_rows()
    slopes = np.array([-1.5, 0, 1.5])
    labels = np.argmax(X[:, :1] * slopes + rng.gumbel(size=X.shape), axis=1).astype(str)
    expected = np.exp(GRID[:, :1] * slopes)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit_first_column(X, labels).predict_proba(GRID), expected, atol=0.06)


def test_survival_quantiles_under_dependent_censoring():
    X, _, rng = draw_rows()
    failure, censoring = rng.exponential(np.exp([-X[:, 0], 0.5 - X[:, 0] / 2 - X[:, 1]]))
    model = fit_first_column(X, np.minimum(failure, censoring), event=failure < censoring)
    medians = model.predict_quantiles(GRID, [0.5])[:, 0]
    np.testing.assert_allclose(medians, np.log(2) * np.exp(-GRID[:, 0]), rtol=0.25)


def test_dimension_zero_is_the_marginal_distribution():
    X, e, _ = draw_rows(400)
    sample = validate_sample(X, y := np.exp(e))
    model = build_model(fit_central_subspace(sample, FitOptions()), sample)
    assert model.dimension == 0
    np.testing.assert_allclose(model.predict(GRID), y.mean())
    np.testing.assert_allclose(
        model.predict_quantiles(GRID, LEVELS)[0], np.quantile(y, LEVELS), 0.06
    )


def test_a_trend_continues_beyond_the_training_range_and_then_stops():
    X, e, _ = draw_rows(400)
    model = fit_first_column(X, 2 * X[:, 0] + 0.1 * e)
    near, far, farther, missing = model.predict(
        np.array([[6], [1e3], [1e12], [np.nan]]) * [1, 0, 0]
    )
    assert near == pytest.approx(12, rel=0.05)
    assert near < far == pytest.approx(farther)
    assert np.isnan(missing)


def test_several_responses_and_strata():
    X, e, rng = draw_rows(400)
    strata = rng.integers(2, size=400)
    expected = np.c_[X[:, 0] * (2 * strata - 1), X[:, 0] ** 2 + 3 * strata]
    sample = validate_sample(X, expected + 0.3 * np.c_[e, e[::-1]], given=strata)
    model = build_model(fit_central_subspace(sample, FitOptions()), sample)
    assert np.square(model.predict(X, strata) - expected).mean() < 0.01
    assert model.predict_quantiles(X, LEVELS, strata).shape == (400, 2, 3)


def test_curves_replace_directions_and_survive_serialization():
    X, e, _ = draw_rows(500)
    sample = validate_sample(X, X[:, 0] ** 2 + 2 * np.tanh(2 * X[:, 1]) + X[:, 2] + 0.3 * e)
    fit = fit_central_subspace(sample, FitOptions(spline_transform="auto"))
    assert fit.dimension == 1
    assert {0, 1} <= set(fit.spline.columns)
    curve = fit.spline.compute_curve(0)
    assert abs(np.corrcoef(curve.value, curve.x**2)[0, 1]) > 0.99
    assert ((curve.low < curve.value) & (curve.value < curve.high)).all()
    model = build_model(fit, sample)
    np.testing.assert_allclose(model.transform(X).std(), 1)
    restored = PredictiveModel.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    np.testing.assert_array_equal(restored.predict(5 * X), model.predict(5 * X))


def test_a_dominant_parabola_does_not_hide_other_curves():
    X, e, _ = draw_rows(400)
    sample = validate_sample(X, y := np.sin(2 * X[:, 0]) + 2 * X[:, 1] ** 2 + 0.1 * e)
    fit = fit_central_subspace(sample, FitOptions(n_components=1, spline_transform=True))
    assert np.var(build_model(fit, sample).predict(X) - y) < 0.05


def test_curves_stay_linear_where_the_index_is():
    X, e, _ = draw_rows(400)
    sample = validate_sample(X, (X[:, 0] + X[:, 1]) ** 2 + 0.5 * e)
    assert fit_central_subspace(sample, FitOptions(spline_transform="auto")).spline is None


def test_a_fold_ignores_its_held_out_rows():
    X, e, _ = draw_rows(150)
    sample = validate_sample(X, y := X[:, 0] + e)
    splits = split_folds(sample).indices[:1]
    (fold,) = cross_validate(sample, FitOptions(), 1, splits).folds
    X[fold.test_indices], y[fold.test_indices] = 5 * X[fold.test_indices], 100
    (other,) = cross_validate(validate_sample(X, y), FitOptions(), 1, splits).folds
    assert other.selected.to_dict() == fold.selected.to_dict()


def test_folds_keep_clusters_whole_and_ignore_row_order_and_units():
    X, e, rng = draw_rows(90)
    sample, order = validate_sample(X, e), rng.permutation(90)
    moved = split_folds(validate_sample(3 * X[order] + 1, e[order])).indices
    for (_, expected), (_, actual) in zip(split_folds(sample).indices, moved, strict=True):
        assert set(order[actual]) == set(expected)
    folds = split_folds(replace(sample, clusters=np.arange(90) // 6)).indices
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(90))
    assert not any(set(train // 6) & set(test // 6) for train, test in folds)


def test_mean_follows_an_interaction_that_the_link_takes_for_noise():
    X = np.random.default_rng(1).uniform(-np.pi, np.pi, (1500, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    model = fit_link(validate_sample(X[:500], y[:500]), np.eye(3))
    assert np.mean(np.square(model.predict(X[500:]) - y[500:])) < 0.1 * y.var()
    restored = PredictiveModel.from_dict(json.loads(json.dumps(model.to_dict())))
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))


@pytest.mark.parametrize("row_count", [7_000, 100_000])
def test_fits_to_many_rows_keep_the_prevalence_of_a_rare_class(row_count):
    X, _, rng = draw_rows(row_count)
    y = 1.0 * (rng.random(len(X)) < expit(X[:, 0] - 4))
    sample = validate_sample(X, y)
    estimated = build_model(fit_central_subspace(sample, FitOptions()), sample)
    for model in (fit_first_column(X, y), estimated):
        assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.03)


def test_steps_of_a_fit_with_curves_are_measured_in_the_curved_predictors():
    X, e, _ = draw_rows(400)
    sample = validate_sample(np.exp(X), X.sum(axis=1) + 0.1 * e)
    at = fit_solution(sample, FitOptions(1, spline_transform=True)).selected.fit.linearization
    residuals = at.z.T - at.u.T @ np.linalg.lstsq(at.u.T, at.z.T)[0]
    assert not np.allclose(at.z, at.data.z)
    np.testing.assert_allclose(at.residual_covariance, residuals.T @ residuals / 400, atol=1e-3)


def test_a_quantile_beyond_the_follow_up_is_infinite():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    failure = rng.exponential(5 * np.exp(X[:, 0]))
    sample = validate_sample(X, np.minimum(failure, 3), event=failure < 3)
    model = fit_link(sample, np.eye(1, 2))
    early, late = model.predict_quantiles([[-1.5, 0], [1, 0]], [0.5])[:, 0]
    assert early == pytest.approx(5 * np.exp(-1.5) * np.log(2), rel=0.2)
    assert late == np.inf
    assert np.mean(failure <= model.predict_quantiles(X, [0.95])[:, 0]) > 0.94


@pytest.mark.parametrize("power", [1, 2])
def test_intervals_widen_beyond_the_training_range(power):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 2))
    y = 4 * X[:, 0] ** power + 0.05 * rng.normal(size=300)
    model, x = fit_link(validate_sample(X, y), np.eye(1, 2)), np.array([0.9, 1.2, 1.5, 2.0])
    low, high = model.predict_quantiles(np.c_[x, x], [0.025, 0.975]).T
    assert ((low < 4 * x**power) & (4 * x**power < high)).all()
    assert high[0] - low[0] < 0.3


@pytest.mark.parametrize("sign", [1, -1])
def test_counts_with_a_long_tail_are_predicted_within_their_merged_grade(sign):
    X, _, rng = draw_rows(6_000)
    means = np.exp(1.7 * X[:, 0] - 0.5)
    y = sign * rng.poisson(means)
    errors = fit_first_column(X, y).predict(X) - sign * means
    assert np.mean(errors**2) < 0.1 * means.var()


def test_the_mean_follows_a_jump_that_the_noise_absorbs():
    X, e, _ = draw_rows(1_000)
    y = 100 * (X[:, 0] > 1.9) + e
    assert np.mean((fit_first_column(X, y).predict(X) - y) ** 2) < 0.2 * y.var()


def test_the_mean_of_clustered_rows_follows_such_a_jump_too():
    X, e, _ = draw_rows(1_000)
    y = 100 * (X[:, 0] > 1.9) + e
    model = fit_first_column(X, y, groups=np.arange(1_000) // 5)
    assert np.mean((model.predict(X) - y) ** 2) < 0.2 * y.var()


def test_a_distant_row_does_not_coarsen_the_means_of_the_others():
    X, e, _ = draw_rows(500)
    fit = fit_solution(validate_sample(X, np.exp(X[:, 0] + e / 3)), FitOptions(1)).selected.fit
    family, eta = fit.model.family, fit.linearization.eta
    distant = np.c_[eta, [16_000, 5_000]]
    expected, actual = (
        _tabulate_distribution(family, fit.data, eta, each).compute_mean(eta)
        for each in (eta, distant)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.05)

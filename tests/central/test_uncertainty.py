"""The error bound, against least squares theory and against repeated samples."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import eigh

from benchmarks.problems import Problem, draw_simulator
from sufdim import CentralSubspace, principal_angles, subspace_distance
from sufdim.central import (
    FitOptions,
    config,
    estimate_uncertainty,
    fit_central_subspace,
    refit_subspace,
)
from sufdim.central.families import list_families
from sufdim.central.optimizer import run_fisher_scoring, start_fit
from sufdim.central.pipeline import fit_solution
from sufdim.central.preparation import prepare_data
from sufdim.data import validate_sample
from sufdim.utils.linalg import compute_basis_angles
from sufdim.utils.parallel import limit_blas_threads

UNSHRUNK = FitOptions(n_components=1, shrinkage=0)


def draw_linear(n, cluster_size=1):
    rng, count = np.random.default_rng(0), n // cluster_size
    X = rng.normal(size=(count, 4)).repeat(cluster_size, axis=0) + 0.01 * rng.normal(size=(n, 4))
    noise = 0.5 * rng.normal(size=count).repeat(cluster_size) + 0.01 * rng.normal(size=n)
    return X, X[:, 0] + noise


def compute_bound(fit, sample):
    bases = estimate_uncertainty(fit, sample).draw_bases(400, 0)
    return np.quantile(compute_basis_angles(bases, fit.basis)[:, -1], 0.95)


@pytest.mark.parametrize("n", [1_500, 40_000])
def test_variance_and_error_are_those_of_least_squares(n):
    X, y = draw_linear(n)
    sample = validate_sample(X, y)
    fit, expected = fit_central_subspace(sample, UNSHRUNK), 3 * 0.5**2 / n
    assert estimate_uncertainty(fit, sample).covariance.trace() == pytest.approx(expected, rel=0.3)
    slope = np.linalg.lstsq(np.c_[X, np.ones(n)], y)[0][:4]
    # On large data this holds only if the fit ends on all rows.
    assert subspace_distance(fit.components, slope) < 0.4 * np.sqrt(expected)


def test_clusters_count_once():
    sample = validate_sample(*draw_linear(800, 4), groups=np.arange(800) // 4)
    actual = estimate_uncertainty(fit_central_subspace(sample, UNSHRUNK), sample).covariance.trace()
    expected = 3 * 0.5**2 / 200
    assert 0.7 * expected < actual < 3 * expected


def test_draws_and_coordinate_test():
    sample = validate_sample(*draw_linear(400))
    fit = fit_central_subspace(sample, UNSHRUNK)
    uncertainty = estimate_uncertainty(fit, sample)
    draws = uncertainty.draw_bases(2_000, 0)
    np.testing.assert_allclose(np.linalg.norm(draws, axis=1), 1)
    assert draws.var(axis=0).sum() == pytest.approx(uncertainty.covariance.trace(), rel=0.15)
    active, null = (np.linalg.qr(fit.whitening.matrix[rows].T)[0] for rows in ([0], [1, 2, 3]))
    assert uncertainty.test_coordinates(active)[2] < 1e-12
    assert uncertainty.test_coordinates(null)[2] > 0.01


def test_binary_response_with_few_rows_per_predictor():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(200, 80))
    sample = validate_sample(X, 2 * X[:, 3] + rng.logistic(size=200) > 0)
    fit = fit_central_subspace(sample, FitOptions())
    assert fit.dimension == 1
    assert principal_angles(fit.components, np.eye(80)[3], X)[0] < compute_bound(fit, sample) < 45


def test_a_direction_of_noise_has_no_bound():
    sample = validate_sample(*draw_linear(300))
    assert compute_bound(fit_central_subspace(sample, FitOptions(n_components=2)), sample) > 85


def test_bounds_below_the_true_dimension_reach_each_other():
    samples = [validate_sample(*draw_simulator("piston", 500, seed)) for seed in (0, 1)]
    fits = [fit_central_subspace(sample, FitOptions(n_components=2)) for sample in samples]
    X = samples[0].predictors.take(slice(None))
    distance = principal_angles(fits[0].components, fits[1].components, X).max()
    assert distance < sum(map(compute_bound, fits, samples, strict=True)) < 40


def test_a_refit_forgets_the_rows_that_it_is_not_given():
    sample = validate_sample(*draw_linear(400))
    fit, half = fit_central_subspace(sample, UNSHRUNK), sample.take(slice(200))
    refit, expected = refit_subspace(fit, half), fit_central_subspace(half, UNSHRUNK).components
    assert subspace_distance(refit, expected) < subspace_distance(fit.components, expected) / 2


def test_bound_of_several_classes_is_near_the_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6))
    logits = np.outer(X[:, 0], [3, 1, -1, -3]) + rng.gumbel(size=(1500, 4))
    y = np.array(list("abcd"))[logits.argmax(axis=1)]
    fit = CentralSubspace(1).fit(X, y)
    assert principal_angles(fit.components_, np.eye(1, 6), X)[0] < fit.stability(X, y).angle < 6


def test_coreset_of_very_many_rows_keeps_the_moments_of_a_rare_level():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=150_000), np.arange(150_000) < 12]
    data = prepare_data(validate_sample(X, rng.normal(size=len(X))), "auto", 0)
    coreset = data.draw_coreset(data.z[:1], 20)[1]
    assert len(coreset) < len(data) / 4
    np.testing.assert_allclose(coreset.covariance.diagonal(), data.covariance.diagonal(), rtol=0.03)


def test_directions_converge_on_many_rows():
    X, noise = np.split(np.random.default_rng(0).normal(size=(70_000, 9)), [8], axis=1)
    sample = validate_sample(X, X[:, 0] + np.sin(X[:, 1] + X[:, 2]) + noise[:, 0] / 2)
    with limit_blas_threads():
        fit = fit_solution(sample, FitOptions(n_components=2)).selected.fit
    # Without mixing, the likelihood is nearly quadratic, so a further step has nothing to gain.
    further = run_fisher_scoring(replace(fit, is_stationary=False), 1)
    assert further.step_size < 0.05
    assert further.log_evidence < fit.log_evidence + 3


def test_bound_covers_the_bias_of_a_wrong_family():
    problem = Problem("ridge", "two modes", "curved", n=20_000, p=10, noise=0.4, seed=200100001)
    X, y, truth = problem.draw()
    fit = CentralSubspace(2).fit(X, y)
    assert principal_angles(fit.components_, truth, X).max() < fit.stability(X, y).angle


def test_information_from_a_coreset_holds_at_extreme_indices(monkeypatch):
    X, noise = np.split(np.random.default_rng(0).normal(size=(200_000, 7)), [6], axis=1)
    data = prepare_data(validate_sample(X, X.sum(axis=1) + noise[:, 0]), "auto", 0)
    fit = start_fit(data, list_families(data)[0], np.c_[np.ones(6), np.arange(6) - 2.5])
    at, link = fit.linearization, slice(len(fit.model.coefficients))
    ridge = np.diag(fit.model.precisions[link])
    actual = at.compute_information(fit.derivatives[1])[link, link] + ridge
    monkeypatch.setattr(config, "CORESET_ROWS", len(data))
    expected = at.compute_information(fit.derivatives[1])[link, link] + ridge
    # From a ratio of 2, a Newton step along that eigenvector would lower the likelihood.
    assert eigh(expected, actual, eigvals_only=True).max() < 2


def test_bound_holds_where_class_probabilities_saturate():
    problem = Problem("growth", "classes", "t4", n=20_001, p=10, noise=0.2, seed=200110121)
    X, y, truth = problem.draw()
    fit = CentralSubspace(2).fit(X, y)
    assert principal_angles(fit.components_, truth, X).max() < fit.stability(X, y).angle < 3

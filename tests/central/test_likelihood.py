"""Derivatives against finite differences, and priors against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from sufdim.central.curves import initialize_curves
from sufdim.central.families import ExponentialTilt, list_families
from sufdim.central.likelihood import Linearization
from sufdim.central.optimizer import run_fisher_scoring, start_fit
from sufdim.central.preparation import prepare_data
from sufdim.central.prior import update_direction_precisions, update_group_precisions
from sufdim.data import validate_sample

RESPONSES = {
    "continuous": lambda m, rng: m + rng.normal(size=len(m)),
    "zeros": lambda m, rng: np.maximum(m + rng.normal(size=len(m)), 0),
    "counts": lambda m, rng: rng.poisson(np.exp(np.tanh(m))),
    "classes": lambda m, rng: np.digitize(m + rng.normal(size=len(m)), [0, 1]).astype(str),
    "censored": lambda m, rng: rng.exponential(np.exp(m / 2)),
}


def make_fit(kind, strata=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = RESPONSES[kind](X[:, 0] + np.sin(2 * X[:, 1]), rng)
    event = rng.random(300) < 0.7 if kind == "censored" else None
    given = rng.integers(2, size=300) if strata else None
    data = prepare_data(validate_sample(X, y, given=given, event=event), "auto", 0)
    return run_fisher_scoring(start_fit(data, list_families(data)[0], np.eye(3)[:, :2]), 3)


@pytest.mark.parametrize("kind", [*RESPONSES, "tilt"])
def test_scores_are_derivatives_of_the_log_likelihood(kind):
    fit = make_fit("continuous" if kind == "tilt" else kind)
    family, eta = fit.model.family, fit.linearization.eta
    if kind == "tilt":
        family, eta = ExponentialTilt(family), np.concatenate([eta, np.tanh(eta) / 3])
    scores = family.compute_derivatives(fit.y, eta, 0 * fit.variance)[0]
    for actual, step in zip(scores, 1e-6 * np.eye(len(eta))[..., None], strict=True):
        above, below = (
            family.compute_log_likelihood(fit.y, eta + sign * step, 0 * fit.variance)
            for sign in (1, -1)
        )
        np.testing.assert_allclose(actual, (above - below) / 2e-6, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "strata", "curves"),
    [("continuous", True, False), ("classes", False, False), ("continuous", False, True)],
)
def test_gradient_and_information_match_a_numerical_jacobian(kind, strata, curves):
    fit = make_fit(kind, strata)
    if curves:
        linear = run_fisher_scoring(start_fit(fit.data, fit.model.family, np.eye(3)[:, :1]), 3)
        start = initialize_curves(linear)
        fit = start_fit(start.data, fit.model.family, fit.model.directions, curves=start.curves)
    model, at, (scores, information) = fit.model, fit.linearization, fit.derivatives

    def compute_eta(unknowns):
        link, curve, index = np.split(
            unknowns, [len(model.coefficients), model.direction_slice.start]
        )
        curve, index = curve.reshape(model.curves.shape), index.reshape(2, -1).T
        moved = replace(model, coefficients=link, curves=curve, directions=index)
        return Linearization(moved, fit.data).eta

    steps = 1e-6 * np.eye(len(model.unknowns))
    jacobian = np.array([(compute_eta(model.unknowns + step) - at.eta) / 1e-6 for step in steps])
    expected = np.einsum("ikn,kln,jln->ij", jacobian, information, jacobian, optimize=True)
    np.testing.assert_allclose(at.compute_information(information), expected, rtol=1e-3, atol=0.02)
    expected = np.einsum("ikn,kn->i", jacobian, scores)
    np.testing.assert_allclose(at.compute_gradient(scores), expected, atol=0.01)


def test_group_precision_maximizes_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 8))
    y = design @ rng.normal(0, 0.5, 8) + rng.normal(size=40)

    def compute_deviance(log_precision):
        covariance = np.eye(40) + design @ design.T / np.exp(log_precision)
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    precisions = np.ones(8)
    for _ in range(30):
        covariance = np.linalg.inv(design.T @ design + np.diag(precisions))
        mean = covariance @ design.T @ y
        precisions = update_group_precisions(precisions, np.zeros(8, int), mean, covariance)
    expected = np.exp(minimize_scalar(compute_deviance, bounds=(-5, 5)).x)
    assert precisions[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("active_count", "max_ratio"), [(3, 0.2), (100, 1.0)])
def test_direction_prior_adapts_to_sparsity(active_count, max_ratio):
    rng = np.random.default_rng(0)
    truth = np.r_[rng.normal(0, 0.3, active_count), np.zeros(100 - active_count)]
    estimates, noise = truth + rng.normal(0, 0.1, 100), 0.01
    variances = np.full((1, 100), 1 / (1 / noise + 1))
    precisions = update_direction_precisions(
        np.ones((1, 100)), estimates * variances / noise, variances, (0, 0)
    )[0][0]
    shrunk = estimates / (1 + precisions * noise)
    assert np.square(shrunk - truth).sum() < max_ratio * np.square(estimates - truth).sum()

"""The parts of the general test, against direct computations of the same quantities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

from sufdim.data import validate_sample
from sufdim.inference.contrasts import ContrastMoments, make_contrasts
from sufdim.inference.terms import compute_coordinate_terms, compute_rank_terms
from sufdim.operators import OPERATORS, fit_operator
from sufdim.utils.stats import compute_saddlepoint_tail, compute_three_cumulant_tail

NAMES = ["sir", "save", "phd", "phd_residual"]


def fit_contrasts(name, X, y, weights=None):
    sample = validate_sample(X, y, weights)
    return make_contrasts(fit_operator(OPERATORS[name], sample), sample)


@pytest.mark.parametrize("df", [1, 4, 100])
@pytest.mark.parametrize("tail", [1e-3, 1e-12, 1e-100])
def test_tails_of_a_plain_chi_square(df, tail):
    excess = chi2.isf(tail, df) - df
    assert compute_three_cumulant_tail(excess, 2 * df, 8 * df) == pytest.approx(
        tail, rel=1e-6, abs=0
    )
    assert compute_saddlepoint_tail(excess, np.ones(df)) == pytest.approx(tail, rel=0.16, abs=0)


@pytest.mark.parametrize("total", [40, 150, 1000])
def test_saddlepoint_of_unequal_weights_against_the_closed_form(total):
    """Weights in equal pairs make a sum of exponentials."""
    weights = np.array([3.0, 1.0, 0.2, -0.5])
    exact = sum(
        np.prod(w / (w - weights[weights != w])) * np.exp(-total / (2 * w)) for w in weights[:3]
    )
    actual = compute_saddlepoint_tail(total - 2 * weights.sum(), weights.repeat(2))
    assert actual == pytest.approx(exact, rel=0.08, abs=0)


@pytest.mark.parametrize("name", NAMES)
def test_moments_from_sums_equal_those_from_rows(two_directions, name):
    contrasts = fit_contrasts(name, *two_directions)
    from_rows = ContrastMoments.from_rows(contrasts.z, contrasts.f, contrasts.g, contrasts.weights)
    assert_allclose(contrasts.moments.gram_matrix, from_rows.gram_matrix, atol=1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_terms_average_to_the_statistic_and_have_the_stated_norms(two_directions, name):
    contrasts = fit_contrasts(name, *two_directions)
    tested, kept = np.eye(5)[:, :2], np.eye(5)[:, 2:]
    for terms in (
        compute_rank_terms(contrasts, 0),
        compute_rank_terms(contrasts, 1),
        compute_coordinate_terms(contrasts, tested, kept),
        compute_coordinate_terms(contrasts, tested, kept, 1),
    ):
        products = terms.compute_inner_products(np.arange(600))
        assert_allclose(products.diagonal(), terms.squared_norms[0], atol=1e-8)
        # SAVE's leading direction also depends on the tested block, to order 1 / n.
        tolerance = 1 / 600 if name == "save" and terms.bias else 1e-6
        assert products.mean() == pytest.approx(terms.squared_mean, rel=tolerance)


@pytest.mark.parametrize("name", ["phd", "phd_residual"])
def test_terms_of_phd_are_its_derivatives_in_the_weights(name):
    """Four copies of the rows with signs flipped make PHD exactly zero, but not the trend."""
    rng = np.random.default_rng(0)
    half, noise = rng.exponential(size=(20, 3)), rng.normal(size=20)
    X = np.vstack([half, -half, half, -half])
    y = X[:, 0] + np.r_[noise, noise, -noise, -noise]
    contrasts = fit_contrasts(name, X, y)
    whitening = np.linalg.pinv(X - X.mean(axis=0)) @ contrasts.z

    def compute_derivative(row):
        weights = 1 + 1e-6 * (np.arange(80) == row)
        perturbed = fit_contrasts(name, X, y, weights)
        rotation = np.linalg.solve(
            whitening, np.linalg.pinv(X - perturbed.weights @ X) @ perturbed.z
        )
        return (rotation @ perturbed.moments.curvatures[0] @ rotation.T).ravel() * 80 / 1e-6

    slopes = np.array([compute_derivative(row) for row in range(6)])
    assert_allclose(
        compute_rank_terms(contrasts, 0).compute_inner_products(np.arange(6)),
        slopes @ slopes.T,
        atol=1e-3,
    )


@pytest.mark.parametrize("name", NAMES)
def test_totals_of_clusters_have_the_inner_products_of_their_rows(two_directions, name):
    terms = compute_rank_terms(fit_contrasts(name, *two_directions), 1)
    rows, weights = np.arange(12).reshape(4, 3), np.random.default_rng(0).random((4, 3))
    positive, negative = terms.compute_totals(rows, weights)
    products = terms.compute_inner_products(rows.ravel()) * np.outer(weights, weights)
    assert_allclose(
        positive @ positive.T - negative @ negative.T, products.reshape(4, 3, 4, 3).sum(axis=(1, 3))
    )

"""The proposals of a further direction."""

import numpy as np

from sufdim.central import FitOptions
from sufdim.central.extension import propose_faint_direction
from sufdim.central.pipeline import fit_solution
from sufdim.central.simple_starts import separate_predictor, shrink_proposal
from sufdim.data import validate_sample
from sufdim.utils.parallel import limit_blas_threads


@limit_blas_threads()
def fit_candidate(X, y, dimension):
    return fit_solution(validate_sample(X, y), FitOptions(n_components=dimension)).selected


def compute_correlation(fit, direction, values):
    return abs(np.corrcoef(direction @ fit.data.z, values[fit.data.row_indices])[0, 1])


def test_a_curved_predictor_is_separated_from_the_linear_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    y = X.sum(axis=1) + 0.6 * np.cos(2 * X[:, 4]) + 0.5 * rng.normal(size=600)
    fit = fit_candidate(X, y, 1).fit
    others, single = separate_predictor(fit).T
    assert compute_correlation(fit, single, X[:, 4]) > 0.9999
    assert compute_correlation(fit, others, X.sum(axis=1) - X[:, 4]) > 0.99


def test_a_proposal_loses_its_huge_contrast_unless_that_is_all_of_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    X[:, 3] = X[:, 2] + 1e-4 * X[:, 3]
    fit = fit_candidate(X, X[:, 0] + 0.3 * rng.normal(size=300), 1).fit
    contrast = np.array([0, 0, -1e4, 1e4]) * X.std(axis=0)
    shrunk = shrink_proposal(fit, (np.eye(4)[1] + 0.3 * contrast)[:, None])[:, 0]
    assert np.linalg.norm(shrunk) < 1.5
    assert compute_correlation(fit, shrunk, X[:, 1]) > 0.99
    np.testing.assert_array_equal(shrink_proposal(fit, contrast[:, None])[:, 0], contrast)


def test_a_negligible_third_direction_is_proposed_unless_the_family_misses_more():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5))
    mean = X[:, 0] + np.abs(X[:, 1]) + 0.05 * X[:, 2] ** 2
    lower = fit_candidate(X, mean + rng.normal(size=len(X)), 2)
    proposal = propose_faint_direction(lower, False, 2_000)[:, -1]
    assert compute_correlation(lower.fit, proposal, X[:, 2]) > 0.95

    tails = np.where(X[:, 3] > 0, rng.laplace(0, 0.85, len(X)), rng.normal(size=len(X)))
    assert propose_faint_direction(fit_candidate(X, mean + tails, 2), False, 2_000) is None

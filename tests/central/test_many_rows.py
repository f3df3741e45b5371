"""The search on a subsample, and its extension to all rows or to a fold."""

import numpy as np
import pytest

from sufdim import CentralSubspace, principal_angles
from sufdim.central import FitOptions, cross_validate, split_folds
from sufdim.central.optimizer import resume_fit, run_fisher_scoring
from sufdim.central.pipeline import fit_solution
from sufdim.central.preparation import prepare_data
from sufdim.data import validate_sample


def draw_rows(n, p=6):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)), rng.normal(size=n), rng


@pytest.mark.parametrize("frequency", [3, 4])
def test_an_oscillating_second_direction_is_found(frequency):
    X, e, _ = draw_rows(5_000)
    fit = CentralSubspace().fit(X, X[:, 0] + np.cos(frequency * (X[:, 1] + X[:, 2])) + e / 2)
    assert fit.dimension_ == 2
    assert principal_angles(fit.components_, [np.eye(6)[0], [0, 1, 1, 0, 0, 0]]).max() < 3


def test_a_start_that_favors_a_rare_class_reaches_the_optimum():
    X, _, rng = draw_rows(20_000)
    X[:, 1] = np.exp(1.5 * X[:, 1])
    y = rng.random(len(X)) < 1 / (1 + np.exp(4 - 1.5 * X[:, 0] + 0.5 * X[:, 1]))
    fit = fit_solution(validate_sample(X, y), FitOptions()).selected.fit
    assert fit.dimension == 1
    further = run_fisher_scoring(resume_fit(fit.model, fit.data), 10)
    assert further.log_evidence < fit.log_evidence + 10


def test_a_mistyped_value_among_collinear_predictors_is_set_aside():
    X, e, _ = draw_rows(5_000, 3)
    X[:, 1] = X[:, 0] + X[:, 1] / 100
    X[:30, 1] += np.linspace(0.3, 0.5, 30)  # a subpopulation, 30 to 50 deviations out
    X[30, 1] += 10
    data = prepare_data(validate_sample(X, e), "auto", 0)
    assert np.setdiff1d(np.arange(len(X)), data.row_indices).tolist() == [30]


@pytest.mark.parametrize("response_count", [1, 2])
def test_a_fold_that_shares_the_search_ignores_held_out_responses(response_count):
    X, e, _ = draw_rows(5_000)
    y = np.c_[np.exp(X[:, 0] + e / 2), X[:, 0] - e][:, :response_count]
    sample = validate_sample(X, y)
    splits, mask = split_folds(sample)
    assert mask[splits[0][1]].all()

    def predict_held_out(y):
        sample, options = validate_sample(X, y), FitOptions()
        solution = fit_solution(sample, options, mask)
        assert solution.search.is_held_out
        return cross_validate(sample, options, 1, splits[:1], solution).predict(sample)

    expected = predict_held_out(y)
    assert np.corrcoef(expected.ravel(), y[splits[0][1]].ravel())[0, 1] > 0.7
    changed = np.where(mask[:, None], -5 * X[:, 3:4], y)
    np.testing.assert_allclose(predict_held_out(changed), expected, rtol=1e-9)


def test_a_search_keeps_the_only_row_of_a_class():
    X, e, _ = draw_rows(3_500)
    y = np.where(X[:, 0] + e > 0, "high", "low").astype("U6")
    y[0] = "single"
    solution = fit_solution(validate_sample(X, y), FitOptions(), np.arange(len(X)) < 500)
    assert not solution.search.is_held_out
    assert len(solution.selected.fit.model.family.values) == 3


def test_a_fold_of_discrete_rows_keeps_the_frequency_of_each():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(30_000, 3)), rng.poisson(1, 30_000)
    cells = X @ [1, 3, 9] + 27 * (y > 0)
    expected = np.bincount(cells) / len(cells)
    for rows in split_folds(validate_sample(X, y)).indices[0]:
        actual = np.bincount(cells[rows], minlength=len(expected)) / len(rows)
        np.testing.assert_allclose(actual, expected, rtol=0.3)

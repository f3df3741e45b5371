import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris, load_wine

from sufdim import PHD, SAVE, SIR, InputError
from sufdim.data import validate_sample
from sufdim.inference import choose_dimension, hypotheses
from sufdim.inference.selection import _search_dimension
from sufdim.operators import OPERATORS, fit_operator

ESTIMATORS = [SIR, SAVE, PHD, partial(PHD, response="residual")]


@pytest.mark.parametrize("name", ["ais", "banknote", "concrete", "diabetes", "mussels", "wine"])
def test_normal_theory_matches_dr(shared, name):
    stored = json.loads((shared / "reference" / f"{name}.json").read_text())
    if name in ("diabetes", "wine"):
        data = load_diabetes(scaled=False) if name == "diabetes" else load_wine()
        X, y = data.data, data.target
    else:
        frame = pd.read_csv(shared / stored["source"])
        X, y = frame[stored["predictors"]], frame[stored["response"]]
    X = np.log(X) if stored["log_predictors"] else X
    for key, make_estimator in zip(["sir", "save", "phdy", "phdres"], ESTIMATORS, strict=True):
        if key in stored:
            response = y if key.startswith("phd") else stored["slices"]
            statistic, df, p_value, *_ = stored[key]["dimension_test"].values()
            test = (
                make_estimator(1)
                .fit(X, response)
                .dimension_test(X, response, "normal", max_dimension=2)
            )
            assert_allclose(test.statistic, statistic, rtol=1e-9)
            assert_allclose(test.p_value, p_value, atol=1e-9)
            assert_array_equal(test.expected, df)


def test_normal_theory_on_wine_matches_dr_and_keeps_tiny_tails():
    """The statistics are those of R's dr 3.0.11, which rounds these p-values to zero."""
    X, y = load_wine(return_X_y=True)
    test = SAVE(1).fit(X, y).dimension_test(X, y, "normal", max_dimension=2)
    statistics = [546.005054538439, 417.632312117422, 323.641081570321]
    assert_allclose(test.statistic, statistics)
    assert_allclose(test.p_value, chi2.sf(statistics, [182, 156, 132]), rtol=1e-6)
    assert 0 < test.p_value[0] < 1e-30


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
@pytest.mark.parametrize("method", ["general", "normal", "permutation"])
def test_every_method_finds_one_direction(one_direction, make_estimator, method):
    test = (
        make_estimator(1)
        .fit(*one_direction)
        .dimension_test(*one_direction, method, max_dimension=1)
    )
    assert test.estimate(0.01) == 1


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
@pytest.mark.parametrize("rows", [40, 600])
def test_permutations_use_the_general_statistic(one_direction, make_estimator, rows):
    X, y = (part[:rows] for part in one_direction)
    fit, options = make_estimator(1).fit(X, y), {"max_dimension": 0, "n_permutations": 19}
    general, permuted = (fit.dimension_test(X, y, m, **options) for m in ("general", "permutation"))
    assert_allclose(permuted.statistic, general.statistic)


def test_general_test_agrees_with_normal_theory_on_many_normal_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5))
    y = X[:, 0] + rng.normal(size=len(X))
    general, normal = (SIR().fit(X, y).dimension_test(X, y, m) for m in ("general", "normal"))
    assert_allclose(general.statistic, normal.statistic)
    assert_allclose(general.expected[1], normal.expected[1], rtol=0.02)
    assert_allclose(general.p_value[1], normal.p_value[1], atol=0.03)


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
@given(seed=st.integers(0, 1000))
def test_p_values_ignore_row_order_units_and_affine_maps(make_estimator, seed):
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(150, 3))
    y = X[:, 0] + rng.normal(size=150)
    order = rng.permutation(150)
    transformed = (X @ (rng.normal(size=(3, 3)) + 4 * np.eye(3)) + 1e4)[order], 1e-3 * y[order] - 5
    first, second = (
        make_estimator(1).fit(*data).dimension_test(*data) for data in [(X, y), transformed]
    )
    assert_allclose(first.p_value, second.p_value, rtol=1e-5)


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
@pytest.mark.parametrize("method", ["general", "normal", "permutation"])
def test_frequency_weights_equal_repeated_rows(one_direction, make_estimator, method):
    X, y = (part[:120] for part in one_direction)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    copies, options = (X.repeat(weights, axis=0), y.repeat(weights)), {"n_permutations": 19}
    weighted = make_estimator(1, weight_type="frequency").fit(X, y, weights)
    actual = weighted.dimension_test(X, y, method, sample_weight=weights, **options)
    expected = clone(weighted).fit(*copies).dimension_test(*copies, method, **options)
    assert_allclose(actual.statistic, expected.statistic, rtol=1e-7)
    assert_allclose(actual.p_value, expected.p_value, rtol=1e-6)


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
def test_equal_fractional_weights_change_nothing(one_direction, make_estimator):
    X, y = one_direction
    weights = np.full(len(y), 0.01)
    actual = make_estimator(1).fit(X, y, weights).dimension_test(X, y, sample_weight=weights)
    assert_allclose(
        actual.p_value, make_estimator(1).fit(X, y).dimension_test(X, y).p_value, rtol=1e-6
    )


def test_a_rank_limited_by_the_classes_is_reported_as_capped(one_direction):
    X, y = load_iris(return_X_y=True)
    fit = SIR().fit(X, y)
    for result in (fit.dimension_test(X, y), fit.augmentation(X, y)):
        assert (result.estimate(), result.capped) == (2, True)
        assert "capped" in repr(result)
    assert not SIR().fit(*one_direction).dimension_test(*one_direction).capped


@pytest.mark.parametrize("make_estimator", ESTIMATORS)
def test_ladle_and_augmentation_find_one_direction(one_direction, make_estimator):
    X, y = one_direction
    fit = make_estimator(1).fit(X, 1e4 * y)
    assert fit.ladle(X, 1e4 * y, n_resamples=40).estimate() == 1
    assert fit.augmentation(X, 1e4 * y).estimate() == 1


@pytest.mark.parametrize(("name", "rank"), [("sir", 1), ("save", 2), ("phd", 1)])
def test_auto_works_from_all_rows_a_subsample_or_moments_alone(name, rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 6))
    for y, expected in [(X[:, 0] + X[:, 1] ** 2, rank), (rng.normal(size=len(X)), 0)]:
        fit = fit_operator(OPERATORS[name], sample := validate_sample(X, y))
        for rows in (sample, sample.take(slice(1000)), None):
            assert choose_dimension(fit, rows) == expected


def test_subsampled_rows_give_the_null_distribution_of_all(monkeypatch):
    rng = np.random.default_rng(0)
    X, rare = rng.normal(size=(40_000, 4)), np.arange(40_000) < 8
    for y in (rng.normal(size=40_000), rare):
        fit = SAVE(1).fit(X, y)
        full = fit.dimension_test(X, y, max_dimension=0)
        with monkeypatch.context() as patch:
            patch.setattr(hypotheses, "DEFAULT_TERMS_SIZE", 0)
            subsampled = fit.dimension_test(X, y, max_dimension=0)
        assert_allclose(subsampled.expected, full.expected, rtol=0.06)
        assert_allclose(subsampled.p_value, full.p_value, atol=0.15)


def test_one_outlier_gives_save_an_eigenvalue_but_no_direction(one_direction):
    X, y = one_direction
    X[y.argmax(), 4] = 15
    fit = SAVE().fit(X, y)
    assert fit.dimension_test(X, y, "normal").estimate() > 1
    assert fit.dimension_test(X, y).estimate() == fit.dimension_ == 1


@pytest.mark.parametrize(
    "options",
    [{"method": "exact"}, {"max_dimension": -1}, {"method": "permutation", "n_permutations": 3}],
)
def test_invalid_options_are_named(one_direction, options):
    with pytest.raises(InputError, match=list(options)[-1]):
        SIR().fit(*one_direction).dimension_test(*one_direction, **options)


@pytest.mark.parametrize("guess", [0, 3, 50])
@pytest.mark.parametrize("dimension", [0, 1, 4, 7, 49, 99, 100])
def test_the_search_finds_the_first_accepted_rank_with_few_tests(dimension, guess):
    tested_ranks = []

    def test_rank(rank, is_quick):
        tested_ranks.append(rank)
        return SimpleNamespace(p_value=float(rank >= dimension))

    assert _search_dimension(SimpleNamespace(test_rank=test_rank), 0.05, 0, guess, 100) == dimension
    assert len(tested_ranks) <= 18


@pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")
@pytest.mark.parametrize("seed", range(5))
def test_save_does_not_count_an_eigenvector_that_misses_the_trend(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 10))
    y = X[:, 0] + rng.normal(size=300)
    fit = SAVE().fit(X, y)
    is_accurate = abs(fit.components_[0, 0]) > 0.65
    assert fit.dimension_ == is_accurate
    assert ("noisy_directions" in {finding.code for finding in fit.findings_}) != is_accurate

"""CentralSubspace: what it finds, what cannot change its answer, and what it says."""

import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.problems import Problem, random_problem
from sufdim import CentralSubspace, InputError, SufdimWarning, subspace_distance
from sufdim.central import FitOptions, config
from sufdim.central.initialization import LeastSquaresFit
from sufdim.central.pipeline import fit_solution
from sufdim.data import validate_sample

ignore_warnings = pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")


def draw_rows(n=400, p=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)), rng.normal(size=n), rng


def assert_finds(d, X, y, within, **options):
    fit = CentralSubspace().fit(X, y, **options)
    assert fit.dimension_ == d
    assert subspace_distance(fit.components_, np.eye(d, X.shape[1])) < within


@pytest.mark.parametrize(
    ("link", "response", "predictors"),
    [
        ("wave", "cauchy", "t4"),
        ("vee", "exponential", "curved"),
        ("additive", "lognormal", "lognormal"),
        ("line", "spread", "clustered"),
        ("hinge", "counts", "binary"),
        ("saddle", "binary", "normal"),
        ("bell", "classes", "uniform"),
        ("line", "zeros", "normal"),
        ("growth", "two modes", "normal"),
        ("mixed", "outliers", "normal"),
    ],
)
def test_kinds_of_problem(link, response, predictors):
    X, y, truth = Problem(link, response, predictors, n=500, p=6, noise=0.4, seed=0).draw()
    fit = CentralSubspace().fit(X, y)
    assert fit.dimension_ == len(truth)
    assert subspace_distance(fit.components_, truth, X) < 0.2


@pytest.mark.parametrize("respond", [np.sign, np.square, lambda u: u**3, lambda u: np.sin(3 * u)])
def test_noise_free_responses_beside_a_curved_predictor(respond):
    X, _, _ = draw_rows(600, 3)
    X[:, 1] = X[:, 0] ** 2 + 0.5 * X[:, 1]
    assert_finds(1, X, respond(X[:, 0]), within=0.03)


def test_the_three_point_pitfall():
    corners = np.array([[1, 2**0.5], [1, -(2**0.5)], [-1, 0]])
    X = corners[np.random.default_rng(0).choice(3, 4000, p=[0.25, 0.25, 0.5])]
    assert_finds(1, X, X[:, 0], within=1e-9)


def test_an_effect_on_the_shape_alone():
    X, _, rng = draw_rows(1000)
    skewed = np.sign(X[:, 0]) * (rng.exponential(size=len(X)) - 1)
    assert_finds(1, X, skewed, within=0.2)
    assert_finds(2, X, 2 * X[:, 1] + skewed, within=0.2)


def test_a_binary_predictor_is_not_blended_with_the_others():
    X, e, _ = draw_rows(1000)
    X = (X > 0).astype(float)
    assert_finds(1, X, X[:, 0] + 0.3 * e, within=0.1)


def test_gross_outliers():
    X, e, rng = draw_rows()
    y = X[:, 0] + X[:, 1] ** 2 + 0.4 * e
    X[:4] += 1e4 * rng.normal(size=(4, 5))
    y[2:8] = 1e6
    assert_finds(2, X, y, within=0.08)


def test_groups_with_opposite_slopes():
    X, e, rng = draw_rows()
    group = rng.choice(["a", "b"], len(e))
    X[:, 2] += 2 * (group == "a")
    assert_finds(1, X, np.where(group == "a", 3 + X[:, 0], -X[:, 0]) + 0.5 * e, 0.1, given=group)


def test_twelve_responses():
    X, _, rng = draw_rows()
    y = 0.7 * rng.normal(size=(len(X), 12))
    y[:, :3] += np.c_[X[:, 0], X[:, 1] ** 2, X[:, 0] * X[:, 1]]
    assert_finds(2, X, y, within=0.1)


def test_a_noise_free_response_does_not_hide_a_noisy_one():
    X, e, _ = draw_rows(300)
    assert_finds(2, X, np.c_[X[:, 0] + 0.3 * e, X[:, 1] ** 2], within=0.1)


def test_a_wavy_precise_response_does_not_hide_a_faint_one():
    X, e, _ = draw_rows()
    assert_finds(2, X, np.c_[np.sin(2 * X[:, 0]), X[:, 1] ** 2 + 2 * e], within=0.25)


def test_many_unordered_classes():
    X, _, rng = draw_rows(600)
    angle = np.arctan2(X[:, 0], X[:, 1]) + 0.2 * rng.normal(size=len(X))
    assert_finds(2, X, np.array(list("hbfdagce"))[(angle * 4 / np.pi % 8).astype(int)], within=0.1)


@ignore_warnings
def test_noise_has_dimension_zero_even_if_rows_are_copied():
    X, e, _ = draw_rows(200)
    with pytest.warns(SufdimWarning, match="dimension_ is 0"):
        fit = CentralSubspace().fit(X.repeat(10, axis=0), e.repeat(10))
    assert (fit.dimension_, fit.transform(X).shape) == (0, (200, 1))


def test_one_record_copied_many_times_does_not_drown_the_rest():
    X, e, _ = draw_rows()
    assert_finds(1, X, X[:, 0] ** 2 + 0.5 * e, 0.1, sample_weight=np.r_[5000, np.ones(399)])


def test_a_weak_signal_that_the_first_subsample_misses():
    X, e, _ = draw_rows(20_000, 3)
    assert_finds(1, X, 0.06 * X[:, 0] + e, within=0.4)


def test_a_faint_second_direction_in_many_rows():
    X, e, _ = draw_rows(80_000, 4)
    assert_finds(2, X, 3 * X[:, 0] + 0.03 * X[:, 1] ** 2 + e, within=0.2)


@ignore_warnings
def test_u_shaped_noise_has_dimension_zero():
    X, _, rng = draw_rows(2_000)
    assert [CentralSubspace().fit(X, y).dimension_ for y in rng.beta(0.5, 0.5, (3, 2_000))] == [
        0
    ] * 3


def test_a_rare_class_in_large_data():
    X, e, _ = draw_rows(60_000, 3)
    assert_finds(1, X, X[:, 0] + 0.5 * e > 3.5, within=0.2)


@ignore_warnings
@pytest.mark.parametrize("seed", range(3))
def test_affine_maps_row_order_and_weights(seed):
    X, y, _ = random_problem(seed, [(150, 4)]).draw()
    rng, p = np.random.default_rng(seed), X.shape[1]
    weights = rng.integers(0, 4, len(y))
    mapped, rows = (
        X @ rng.normal(size=(p, p)) + 3,
        rng.permutation(np.arange(len(y)).repeat(weights)),
    )
    scores = CentralSubspace(shrinkage=0).fit(X, y, weights).transform(X)
    others = CentralSubspace(shrinkage=0).fit(mapped[rows], 2 * y[rows] + 1).transform(mapped)
    np.testing.assert_allclose(np.abs(scores), np.abs(others), atol=1e-4)


def test_units_row_order_and_weight_scale_under_shrinkage():
    X, e, rng = draw_rows(200)
    X[:, 4] = X[:, 4] > 1
    y, weights, order = (
        X[:, 0] + X[:, 4] + X[:, 1] ** 2 + 0.4 * e,
        rng.random(200),
        rng.permutation(200),
    )
    mapped = X * [1e-6, 1, -3, 1e5, 2] + 7
    expected = CentralSubspace().fit(X, y, weights).transform(X)
    actual = CentralSubspace().fit(mapped[order], y[order], 1e9 * weights[order]).transform(mapped)
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-4)


@pytest.mark.parametrize(("n", "p"), [(60, 150), (80, 900), (600, 200)])
def test_many_predictors(n, p):
    X, e, _ = draw_rows(n, p)
    assert_finds(1, X, 3 * X[:, 0] + e, within=0.2)


def test_a_curve_as_the_response():
    X, _, rng = draw_rows(150)
    grid = np.linspace(0, 1, 200)
    curves = np.outer(X[:, 0], np.cos(5 * grid)) + np.outer(np.abs(X[:, 1]), grid)
    assert_finds(2, X, curves + 0.1 * rng.normal(size=curves.shape), within=0.05)


def test_censoring_adds_no_direction():
    X, _, rng = draw_rows(600)
    failure, censoring = rng.exponential(np.exp([1 - X[:, 0] ** 2, 1 - X[:, 3] - X[:, 4]]))
    assert_finds(1, X, np.minimum(failure, censoring), within=0.1, event=failure < censoring)


@ignore_warnings
def test_clustered_noise_has_dimension_zero():
    X, e, rng = draw_rows(50)
    groups = np.arange(50).repeat(6)
    X, y = X[groups] + 0.2 * rng.normal(size=(300, 5)), e[groups] + 0.2 * rng.normal(size=300)
    assert CentralSubspace().fit(X, y, groups=groups).dimension_ == 0


def test_scores_order_and_path():
    X, e, _ = draw_rows()
    fit = CentralSubspace().fit(X, 0.5 * X[:, 0] ** 2 + 3 * X[:, 1] + 0.3 * e)
    np.testing.assert_allclose(np.cov(fit.transform(X).T, ddof=0), np.eye(2), atol=1e-9)
    assert np.abs(fit.components_).argmax(axis=1).tolist() == [1, 0]
    path = fit.path_
    assert [len(basis) for basis in path.components] == path.dimension.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(path.components[2], fit.components_)
    assert (path.fit[1:] > path.held_out[1:]).all()
    assert (path.evidence[1:] > 1).tolist() == [True, True, False]
    assert len(pickle.dumps(fit)) < 30_000


def test_it_says_when_it_stops_with_signal_left():
    X, e, _ = draw_rows()
    with pytest.warns(SufdimWarning, match="signal left"):
        fit = CentralSubspace(max_components=1).fit(X, X[:, 0] + X[:, 1] ** 2 + 0.3 * e)
    assert fit.dimension_ == 1


def test_it_says_when_it_runs_out_of_steps(monkeypatch):
    monkeypatch.setattr(config, "MAX_STEPS", 0)
    monkeypatch.setattr(config, "TRIAL_STEPS", 1)
    monkeypatch.setattr(LeastSquaresFit, "refine", lambda fit, *_, **__: fit)
    X, e, _ = draw_rows()
    with pytest.warns(SufdimWarning, match="still moving"):
        CentralSubspace(1).fit(X, np.sin(3 * X[:, 0]) + 0.01 * e)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"n_components": 6}, {}, "span only 5"),
        ({"max_components": 0}, {}, "max_components"),
        ({}, {"given": np.arange(400) % 60}, "60 levels"),
    ],
)
def test_refusals(options, arguments, message):
    X, e, _ = draw_rows()
    with pytest.raises(InputError, match=message):
        CentralSubspace(**options).fit(X, e, **arguments)


@ignore_warnings
@parametrize_with_checks([CentralSubspace()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_faint_fourth_direction_beyond_the_subsample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 5))
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + 0.06 * X[:, 3] + 0.5 * rng.normal(size=len(X))
    assert_finds(4, X, y + 0.04 * X[:, 3] ** 2, within=0.25)


def test_tied_counts_cannot_raise_the_likelihood_above_their_frequencies():
    X, _, rng = draw_rows(2000, 2)
    y = rng.negative_binomial(1, 1 / (1 + 6 * np.exp(0.2 * X[:, 0])))
    null, first = fit_solution(validate_sample(X, y), FitOptions(max_components=1)).search.origin
    frequencies = np.bincount(y)[y] / len(y)
    assert null.fit.log_likelihoods.mean() < np.log(frequencies).mean()
    assert first.fit.log_evidence > null.fit.log_evidence + 10


def test_an_exact_line_among_many_predictors_stays_exact():
    X = np.random.default_rng(0).normal(size=(600, 150))
    fit = CentralSubspace().fit(X, X[:, 0] + X[:, 1])
    assert np.abs(fit.components_[0, 2:]).max() < 1e-11


@pytest.mark.filterwarnings("error")
def test_a_huge_response_raises_no_numerical_warning():
    X, noise = np.split(np.random.default_rng(0).normal(size=(300, 5)), [4], axis=1)
    y = np.r_[1e20, X[1:, 0] + noise[1:, 0]]
    assert CentralSubspace().fit(X, y).components_[0, 0] > 0.9

"""Tests of dimension and of predictors on rows that are clustered."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.calibration.dependence import draw_series, draw_test_results, simulate_outcomes
from sufdim import CUME, IHT, IRE, PHD, SAVE, SIR, CentralSubspace, InputError
from sufdim.data import validate_sample
from sufdim.inference import choose_dimension, make_hypotheses, run_dimension_test
from sufdim.inference.null_distribution import _ClusterTotals
from sufdim.inference.permutation import RowPermuter
from sufdim.moments import Slicing
from sufdim.operators import OPERATORS, fit_operator

ESTIMATORS = [SIR(1, 5), SAVE(1, 5), PHD(1), PHD(1, "residual"), CUME(1), IHT(1)]


def compute_p_values(estimator, X, y, groups=None, **options):
    estimator.fit(X, y, **options)
    ranks = estimator.dimension_test(X, y, max_dimension=1, groups=groups, **options)
    inactive = [estimator.coordinate_test(X, y, 3, d, groups=groups, **options) for d in (None, 1)]
    return [ranks.p_value[1], *(test.p_value for test in inactive)]


@pytest.mark.parametrize("given", [None, np.arange(600) % 2], ids=["plain", "partial"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_clusters_of_one_row_change_nothing(one_direction, estimator, given):
    singletons = compute_p_values(estimator, *one_direction, np.arange(600), given=given)
    assert_allclose(singletons, compute_p_values(estimator, *one_direction, given=given), atol=0.02)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_grouped_copies_count_once(one_direction, estimator):
    (X, y), groups = one_direction, np.tile(np.arange(600), 3)
    copied = compute_p_values(estimator, np.tile(X, (3, 1)), np.tile(y, 3), groups)
    weighted = compute_p_values(estimator, X, y, groups[:600], sample_weight=np.full(600, 3))
    assert_allclose(copied, compute_p_values(estimator, X, y), atol=0.02)
    assert_allclose(copied, weighted, atol=1e-6)


# CentralSubspace widens its covariance if residuals have structure, so copies mislead it less.
@pytest.mark.parametrize(
    ("estimator", "inflation"), [(SAVE(1), 100), (IRE(1), 100), (CentralSubspace(1), 10)], ids=repr
)
def test_copies_make_inactive_predictors_look_needed_unless_grouped(
    one_direction, estimator, inflation
):
    rows = [part[:300] for part in one_direction]
    unrepeated = estimator.fit(*rows).predictor_tests(*rows).p_value[2:]
    X, y = (part.repeat(8, axis=0) for part in rows)
    X, groups = X + 1e-3 * np.random.default_rng(0).normal(size=X.shape), np.arange(len(y)) // 8
    estimator.fit(X, y)
    assert estimator.predictor_tests(X, y).p_value[2:].prod() < unrepeated.prod() / inflation
    assert estimator.predictor_tests(X, y, groups=groups).p_value[2:].prod() > unrepeated.prod() / 5
    assert "x0" in estimator.backward_elimination(X, y, 1, groups=groups).kept


def test_normal_theory_refuses_groups(one_direction):
    with pytest.raises(InputError, match="independent rows"):
        SIR(1).fit(*one_direction).dimension_test(*one_direction, "normal", groups=range(600))


@pytest.mark.parametrize("operator", ["sir", "save", "phd"])
@pytest.mark.parametrize("rank", [0, 1])
def test_grouped_copies_have_the_null_mean_of_the_distinct_rows(one_direction, operator, rank):
    X, y = (part[:30] for part in one_direction)
    distinct, groups = validate_sample(X, y), np.repeat(np.arange(30), 4)
    repeated = validate_sample(X[groups], y[groups], groups=groups)
    weighted = validate_sample(X, y, np.full(30, 4), groups=range(30), weight_type="frequency")
    expected, *actual = (
        make_hypotheses(fit_operator(OPERATORS[operator], sample, Slicing(3)), sample)
        .test_rank(rank)
        .expected
        for sample in (distinct, repeated, weighted)
    )
    assert_allclose(actual, 4 * expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "operator"),
    [("10 clusters, correlation 0.5", "phd"), ("20 clusters, correlation 0.9", "save")],
)
def test_few_clusters_keep_the_size(setting, operator):
    # Leverage that ignored the clusters gave rejection rates of 15 to 20%.
    results = simulate_outcomes(draw_test_results, setting, operator, 30, seed=0)
    assert results[0].mean() >= 0.93
    assert results[2:].mean() < 0.08


def test_adjacent_serial_blocks_count_toward_the_null_mean():
    rng, scores = np.random.default_rng(0), []
    for _ in range(40):
        columns = draw_series(rng)[0]
        sample = validate_sample(columns[:, :-1], columns[:, -1], groups=np.arange(1000) // 25)
        fit = fit_operator(OPERATORS["sir"], sample)
        samples = sample, replace(sample, is_serial=True)
        tests = [make_hypotheses(fit, each).test_rank(0) for each in samples]
        scores.append([(test.statistic - test.expected) / test.null_std for test in tests])
    independent_blocks, serial_blocks = np.mean(scores, axis=0)
    assert abs(serial_blocks) < 0.6 < independent_blocks


@pytest.mark.parametrize("strata", [None, np.arange(120) % 2], ids=["plain", "partial"])
def test_permutations_move_whole_clusters_within_strata(strata):
    groups = np.repeat(np.arange(20), np.resize([4, 8], 20))
    sample = validate_sample(np.eye(120, 2), np.arange(120), given=strata, groups=groups)
    indices = RowPermuter(sample).draw_indices(np.random.default_rng(0))
    assert sorted(indices) == list(range(120)) != indices.tolist()
    assert len(set(zip(groups, groups[indices], strict=True))) == 20
    assert strata is None or (strata[indices] == strata).all()


@pytest.mark.parametrize("p", [4, 100], ids=["narrow", "wide"])
def test_permutations_of_clusters_find_no_direction_in_noise(p):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(24), np.resize([3, 4, 7], 24))
    X, noise = rng.normal(size=(24, p))[groups], rng.normal(size=24)[groups]
    X += 0.1 * rng.normal(size=X.shape)
    sample = validate_sample(X, noise, groups=groups)
    fit = fit_operator(OPERATORS["sir"], sample, Slicing(4), shrinkage=0.5)
    clustered, naive = (
        run_dimension_test(fit, each, "permutation", 0, 39).p_value[0]
        for each in (sample, replace(sample, clusters=None))
    )
    assert naive <= 0.05 < clustered


def test_few_large_clusters_can_still_show_a_direction():
    rng, groups = np.random.default_rng(0), np.arange(20_000) // 2_000
    X = rng.normal(size=(20_000, 4)) + rng.normal(size=(10, 4))[groups]
    sample = validate_sample(X, X[:, 0] + rng.normal(size=20_000), groups=groups)
    assert choose_dimension(fit_operator(OPERATORS["sir"], sample), sample) == 1


@pytest.mark.parametrize("strata", [None, np.arange(600) % 2], ids=["plain", "partial"])
@pytest.mark.parametrize("operator", ["save", "phd"])
def test_cluster_totals_equal_sums_over_pairs_of_rows(one_direction, operator, strata, monkeypatch):
    rng = np.random.default_rng(0)
    options = {"given": strata, "groups": rng.integers(200, size=600)}
    sample = validate_sample(*one_direction, rng.uniform(1, 3, 600), **options)
    hypotheses = make_hypotheses(fit_operator(OPERATORS[operator], sample), sample)
    initialize, results = _ClusterTotals.__init__, []
    for width in (1, 10_000):  # selects totals, and then pairs of rows

        def initialize_with_width(self, *arguments, width=width):
            initialize(self, *arguments)
            self.width = width

        monkeypatch.setattr(_ClusterTotals, "__init__", initialize_with_width)
        results.append(hypotheses.test_rank(1))
    assert_allclose(*results)


@pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")
def test_a_close_fit_to_random_walks_is_found_and_an_unrelated_walk_is_not():
    related, unrelated = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, other = np.split(rng.normal(size=(300, 5)).cumsum(axis=0), [4], axis=1)
        related.append(SIR().fit(X, X[:, 0] + rng.normal(size=300)).dimension_)
        unrelated.append(SIR().fit(X, other).dimension_)
    assert related.count(1) >= 18
    assert unrelated.count(0) >= 17

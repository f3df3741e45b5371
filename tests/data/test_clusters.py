"""Dependent rows become clusters; independent rows, sorted or discrete, do not."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.clusters import DEPENDENT, INDEPENDENT, draw_series, measure_detection_rate
from sufdim.data import (
    detect_clusters,
    detect_predictor_clusters,
    draw_row_indices,
    subsample_rows,
    validate_predictors,
    validate_sample,
)


def assert_same_partition(actual, expected):
    assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


@pytest.mark.parametrize("design", INDEPENDENT)
def test_independent_rows_are_rarely_clustered(design):
    assert measure_detection_rate(INDEPENDENT[design], 500, 20) <= 0.1


@pytest.mark.parametrize("design", DEPENDENT)
def test_dependent_rows_are_detected(design):
    assert measure_detection_rate(DEPENDENT[design], 1000, 10) >= 0.9


@pytest.mark.parametrize(("noise", "code"), [(0, "copied_rows"), (0.1, "dependent_rows")])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_copies_and_replicates_form_clusters_in_any_order(noise, code, is_shuffled):
    rng = np.random.default_rng(0)
    specimens = np.repeat(np.arange(24), 6)
    specimens = rng.permutation(specimens) if is_shuffled else specimens
    y = rng.normal(size=24)[specimens] + noise * rng.normal(size=144)
    sample, [finding] = detect_clusters(validate_sample(rng.normal(size=(24, 3))[specimens], y))
    assert_same_partition(sample.clusters, specimens)
    assert (finding.code, sample.is_serial) == (code, False)


def test_copies_of_rows_with_discrete_predictors():
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(100), 2)
    X, y = rng.integers(2, size=(100, 3)), rng.normal(size=100)
    assert_same_partition(detect_clusters(validate_sample(X[rows], y[rows]))[0].clusters, rows)


@pytest.mark.parametrize("support", ["grid", "octagon", "three points"])
def test_draws_from_a_discrete_distribution_are_independent(support):
    angles = np.arange(8) * np.pi / 4
    points = {
        "grid": np.indices((7, 7)).reshape(2, -1).T,
        "octagon": np.c_[np.cos(angles), np.sin(angles)].round(9),
        "three points": np.array([[1, 1.4], [1, -1.4], [-1, 0]]),
    }[support]
    X = np.random.default_rng(0).choice(points, 1000)
    assert detect_clusters(validate_sample(X, X @ [1, 10]))[1] == []


def test_a_function_of_binary_predictors_is_no_evidence_of_copies():
    X = np.random.default_rng(0).integers(2, size=(120, 4))
    assert detect_clusters(validate_sample(X, X[:, 0] + X[:, 1] * X[:, 2]))[1] == []


def test_blocks_follow_the_row_numbers_and_keep_replicates_together():
    rng = np.random.default_rng(0)
    series, times = draw_series(rng, 600, 4, 0.9), np.repeat(np.arange(600), 2)
    sample = validate_sample(series[times, :3], series[times, 3] + 0.1 * rng.normal(size=1200))
    expected = detect_clusters(sample)[0]
    assert expected.is_serial
    assert set(np.diff(expected.clusters)) == {0, 1}
    assert_array_equal(expected.clusters[::2], expected.clusters[1::2])
    order = rng.permutation(1200)
    assert_array_equal(detect_clusters(sample.take(order))[0].clusters, expected.clusters[order])


def test_memory_longer_than_the_window_gives_long_blocks():
    series = draw_series(np.random.default_rng(0), 200_000, 3, 0.9995)
    sample = detect_clusters(validate_sample(series[:, :2], series[:, 2]))[0]
    assert 8 <= sample.clusters.max() + 1 <= 25  # a variance inflation of 2,000 gives 16


def test_serial_predictors_with_independent_noise():
    rng = np.random.default_rng(0)
    X = draw_series(rng, 1000, 3, 0.9)
    assert detect_clusters(validate_sample(X, rng.normal(size=1000)))[1] == []
    assert detect_predictor_clusters(validate_predictors(X)) is not None


def test_groups_and_frequency_weights_override_detection():
    X, y = DEPENDENT["6 copies"](np.random.default_rng(0), 120)
    for options in [{"groups": np.arange(120)}, {"weight_type": "frequency"}]:
        sample = validate_sample(X, y, **options)
        assert detect_clusters(sample) == (sample, [])


def test_subsamples_keep_clusters_whole():
    rng = np.random.default_rng(0)
    sample = validate_sample(rng.normal(size=(3000, 2)), rng.normal(size=3000))
    sample = replace(sample, clusters=rng.permutation(3000) // 3)
    subsample = subsample_rows(sample, 1000, random_state=1)
    assert_array_equal(np.bincount(subsample.clusters), [3] * 333)
    assert_array_equal(subsample.response.values, sample.response.values[subsample.row_numbers - 1])


def test_subsamples_of_a_few_large_clusters_cover_them_all():
    clusters = np.arange(10_000) // 1000
    indices = draw_row_indices(10_000, 500, 0, clusters)
    assert (len(indices), len(set(clusters[indices]))) == (500, 10)


@pytest.mark.parametrize("classes", [["b", "c", "a"], [2, 0, 1]])
def test_rows_sorted_by_class_are_independent_whatever_orders_each_class(classes):
    rng = np.random.default_rng(0)
    y = np.repeat(classes, 100)
    X = rng.normal(size=(300, 3)) + np.repeat([0, 3, 6], 100)[:, None]
    site = np.repeat(rng.normal(size=30), 10)
    sample, findings = detect_clusters(validate_sample(np.c_[X, site], y))
    assert (sample.clusters, findings) == (None, [])


def test_short_runs_beside_a_trend_give_short_blocks():
    rng = np.random.default_rng(0)
    runs, trend = np.arange(1000) // 4, np.linspace(-1, 1, 1000)
    columns = rng.normal(size=(250, 5))[runs] + 0.5 * rng.normal(size=(1000, 5))
    columns[:, :4] += trend[:, None]
    columns[:, 4] += 1.5 * np.abs(trend)
    sample = detect_clusters(validate_sample(columns[:, :4], columns[:, 4]))[0]
    assert sample.is_serial and sample.clusters.max() + 1 >= 40


def test_cases_listed_before_the_controls_are_independent():
    rng = np.random.default_rng(0)
    y = np.r_[1 + rng.poisson(1, 300), np.zeros(700)]
    assert detect_clusters(validate_sample(draw_series(rng, 1000, 3, 0.9), y))[1] == []


def test_one_repeated_point_is_not_a_set_of_replicates():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(190, 4)), np.zeros((14, 4))]
    assert detect_clusters(validate_sample(X, rng.normal(size=204)))[1] == []


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_visits_of_a_subject_form_a_cluster_although_other_predictors_differ(is_shuffled):
    rng = np.random.default_rng(0)
    visits, subjects = np.divmod(rng.permutation(400) if is_shuffled else np.arange(400), 100)
    X = np.c_[rng.normal(size=(100, 3))[subjects], visits, rng.normal(size=400)]
    sample, [finding] = detect_clusters(validate_sample(X, rng.normal(size=100)[subjects]))
    assert finding.key == "dependent_rows.subjects"
    assert_same_partition(sample.clusters, subjects)
    assert_same_partition(detect_predictor_clusters(sample.predictors), subjects)


def test_nested_units_are_clustered_by_the_outer_one():
    rng = np.random.default_rng(0)
    pupils = rng.permutation(1200) // 3
    schools = pupils // 10
    X = np.c_[rng.normal(size=(400, 2))[pupils], rng.normal(size=(40, 2))[schools]]
    sample = validate_sample(np.c_[X, rng.normal(size=1200)], rng.normal(size=1200))
    assert_same_partition(detect_clusters(sample)[0].clusters, schools)

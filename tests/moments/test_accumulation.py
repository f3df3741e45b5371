"""Slices are balanced, and sums merge."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from sufdim.data import PredictorMatrix, validate_sample
from sufdim.moments import (
    AccumulationPlan,
    AffineCoordinates,
    RequiredMoments,
    Slicing,
    accumulate_moments,
    make_initial_plan,
    partition_response,
)

ALL_MOMENTS = RequiredMoments.SLICES | RequiredMoments.CURVATURE


def compute_slice_sizes(y, n_slices="auto", weights=None):
    slices = Slicing(n_slices).cut_values(np.asarray(y, float), weights)
    return np.bincount(slices.assign_labels(np.asarray(y, float)), weights)


@given(st.integers(100, 3000), st.integers(2, 30))
def test_untied_slices_differ_by_at_most_one_row(n, n_slices):
    y = np.random.default_rng(n).normal(size=n)
    sizes = compute_slice_sizes(y, n_slices)
    assert len(sizes) == n_slices
    assert np.ptp(sizes) <= 1
    assert_array_equal(compute_slice_sizes(y, n_slices, np.ones(n)), sizes)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_value_leaves_the_other_slices_balanced(sign):
    y = sign * np.r_[np.zeros(3600), 1 + np.arange(900)]
    assert compute_slice_sizes(y)[::sign].tolist() == [3600] + [100] * 9


def test_rare_counts_merge_with_their_neighbors():
    y = np.repeat(np.arange(12), [1, 6, 15, 28, 35, 35, 30, 20, 13, 7, 2, 1])
    assert compute_slice_sizes(y).min() >= 7


@given(st.integers(0, 1000), st.lists(st.integers(1, 199), max_size=4, unique=True))
def test_sums_merge_across_chunks_with_their_own_origins(seed, cuts):
    rng = np.random.default_rng(seed)
    sample = validate_sample(
        rng.normal(50, size=(200, 3)), rng.normal(9, size=200), rng.random(200)
    )
    slices = partition_response(sample, ALL_MOMENTS, Slicing(4))
    plan = make_initial_plan(sample, ALL_MOMENTS, slices)
    bounds = [0, *sorted(cuts), 200]
    chunks = [sample.take(slice(*bounds[k : k + 2])) for k in range(len(bounds) - 1)]
    parts = [
        accumulate_moments(chunk, make_initial_plan(chunk, ALL_MOMENTS, slices)) for chunk in chunks
    ]
    merged = (
        sum(parts[1:], parts[0])
        .to_coordinates(plan.coordinates)
        .shift_response_origin(plan.response_origin)
    )
    expected_sums = accumulate_moments(sample, plan)
    assert merged.count.effective_size == pytest.approx(expected_sums.count.effective_size)
    for actual, expected in zip(merged.get_arrays(), expected_sums.get_arrays(), strict=True):
        assert_allclose(actual, expected, atol=1e-9)


def test_threads_give_the_same_sums():
    rng = np.random.default_rng(0)
    sample = validate_sample(rng.normal(size=(300_001, 5)), rng.normal(size=300_001))
    results = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            slices = partition_response(sample, ALL_MOMENTS, Slicing())
            plan = replace(make_initial_plan(sample, ALL_MOMENTS), slices=slices)
            results.append(accumulate_moments(sample, plan).get_arrays())
    for one, several in zip(*results, strict=True):
        assert_allclose(one, several, atol=1e-6)


@pytest.mark.parametrize("n_slices", [2, 3, 10])
@pytest.mark.parametrize("decimals", [2, 5, 15])
def test_selected_edges_are_those_of_a_full_count(n_slices, decimals):
    y = np.random.default_rng(n_slices).normal(size=120_001).round(decimals)
    counted = compute_slice_sizes(y, n_slices, np.ones(len(y)))
    assert_array_equal(compute_slice_sizes(y, n_slices), counted)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("n", [300, 40_000])
def test_each_layer_has_the_sums_of_its_own_slices(n, layout):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(n, 4)), rng.normal(size=(n, 2)), rng.random(n)
    sample = validate_sample(np.asarray(X, order=layout), y, weights)
    layers = partition_response(sample, RequiredMoments.SLICES, Slicing(3))
    sums = accumulate_moments(
        sample, AccumulationPlan(RequiredMoments.SLICES, AffineCoordinates(np.zeros(4)), layers)
    )
    v, labels = np.c_[np.ones(n), X], layers.assign_labels(y)
    assert_allclose(sums.products, (v.T * weights) @ v, atol=1e-8)
    for h, products in enumerate(sums.slice_products):
        assert_allclose(products, (v.T * weights * (labels == h).any(axis=1)) @ v, atol=1e-8)


def test_float32_sums_keep_the_precision_of_the_data():
    rng = np.random.default_rng(0)
    X = (100 * rng.normal(size=(250_000, 5))).round()
    y = (X[:, 0] / 100) ** 2 + rng.normal(size=len(X))
    required, results = RequiredMoments.CURVATURE, []
    for dtype in (np.float32, np.float64):
        sample = validate_sample(X.astype(dtype), y)
        plan = make_initial_plan(sample, required)
        assert plan.dtype is dtype
        results.append(accumulate_moments(sample, plan).response.products[1:, 1:])
    tolerance = np.finfo(np.float32).eps * 2 * abs(results[1]).max()
    assert_allclose(*results, rtol=0, atol=tolerance)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_wide_blocks_give_the_defining_sums(layout, is_weighted):
    rng = np.random.default_rng(0)
    X, y = np.asarray(rng.normal(size=(3000, 40)), order=layout), rng.standard_t(3, 3000)
    weights = rng.random(3000) if is_weighted else np.ones(3000)
    sample, v = validate_sample(X, y, weights if is_weighted else None), np.c_[np.ones(3000), X]
    slices, coordinates = Slicing(5).cut_values(y), AffineCoordinates(np.zeros(40))
    means, curvature = (
        accumulate_moments(sample, AccumulationPlan(required, coordinates, slices))
        for required in (RequiredMoments.SLICE_MEANS, ALL_MOMENTS)
    )
    assert_allclose(means.slice_sums, np.eye(5)[slices.assign_labels(y)].T * weights @ v, atol=1e-9)
    assert_allclose(means.products, v.T * weights @ v, atol=1e-9)
    assert_allclose(curvature.response.products, v.T * weights * y @ v, atol=1e-9)


@pytest.mark.parametrize("layout", ["row-major", "column-major", "columns", "strided"])
@pytest.mark.parametrize(
    ("n", "p", "n_slices"), [(70_001, 1, 3), (20_003, 7, 10), (9_001, 27, 20), (4_500, 61, 4)]
)
def test_every_product_shape_gives_the_defining_sums(layout, n, p, n_slices):
    rng = np.random.default_rng(0)
    X, y, origin = rng.normal(size=(n, 2 * p))[:, ::2], rng.normal(size=n), rng.normal(size=p)
    data = {
        "row-major": np.ascontiguousarray(X),
        "column-major": np.asfortranarray(X),
        "columns": PredictorMatrix(tuple(X.T)),
        "strided": X,
    }[layout]
    slices, v = Slicing(n_slices).cut_values(y), np.c_[np.ones(n), X - origin]
    labels = slices.assign_labels(y)
    for required in (RequiredMoments.SLICE_MEANS | RequiredMoments.CURVATURE, ALL_MOMENTS):
        plan = AccumulationPlan(required, AffineCoordinates(origin), slices)
        sums = accumulate_moments(validate_sample(data, y), plan)
        assert_allclose(sums.products, v.T @ v, atol=1e-8)
        assert_allclose(sums.slice_sums, np.eye(n_slices)[labels].T @ v, atol=1e-8)
        assert_allclose(sums.response.products, v.T * y @ v, atol=1e-8)
    for h, products in enumerate(sums.slice_products):
        assert_allclose(products, v[labels == h].T @ v[labels == h], atol=1e-8)

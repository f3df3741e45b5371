"""Batches give the fit of all their rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import sufdim
from sufdim import CUME, IHT, IRE, PHD, SAVE, SIR, DirectionalRegression, InputError
from sufdim.streaming.bins import MAX_EDGE_SHIFT

EDGES = [-0.5, 0.3, 1, 2.5]
EXACT = [
    SIR(2, slice_edges=EDGES),
    SAVE(2, slice_edges=EDGES),
    DirectionalRegression(2, slice_edges=EDGES, shrinkage="auto"),
    PHD(2),
    PHD(2, response="residual"),
    IHT(2),
]


def fit_in_batches(estimator, cuts, *arrays):
    fit = clone(estimator)
    for rows in np.split(np.arange(len(arrays[0])), sorted(cuts)):
        fit.partial_fit(*(None if a is None else getattr(a, "iloc", a)[rows] for a in arrays))
    return fit


@pytest.mark.parametrize("estimator", EXACT, ids=repr)
@settings(max_examples=8)
@given(
    cuts=st.lists(st.integers(0, 3000) | st.integers(0, 4), max_size=6),
    order=st.sampled_from(["as is", "by y", "by x"]),
    weighted=st.booleans(),
    stratified=st.booleans(),
)
def test_any_chunking_equals_the_fit(
    data, assert_same_fit, estimator, cuts, order, weighted, stratified
):
    X, y = data
    rng = np.random.default_rng(1)
    rows = {"as is": slice(None), "by y": y.argsort(), "by x": X[:, 0].argsort()}[order]
    weights = rng.integers(0, 3, len(y)) if weighted else None
    strata = np.array(["b", "c", "a"])[np.arange(len(y)) // 1000] if stratified else None
    arrays = X[rows], y[rows], weights, strata
    assert_same_fit(fit_in_batches(estimator, cuts, *arrays), clone(estimator).fit(*arrays))


@pytest.mark.parametrize("labels", [["z", "m", "a"], [7, 3, 5]])
@pytest.mark.parametrize("estimator", [SIR(2), SAVE(2)], ids=repr)
def test_a_class_may_first_appear_in_the_last_batch(data, assert_same_fit, estimator, labels):
    X, y = data[0][data[1].argsort()], np.repeat(labels, [1500, 1400, 100])
    assert_same_fit(fit_in_batches(estimator, [1, 700, 2900], X, y), clone(estimator).fit(X, y))


@pytest.mark.parametrize("estimator", [PHD(1), PHD(1, response="residual"), CUME(1)], ids=repr)
def test_ordered_classes_keep_their_declared_order(data, assert_same_fit, estimator):
    X = data[0][data[1].argsort()][::-1]
    levels = pd.CategoricalDtype(["low", "unused", "mid", "high"], ordered=True)
    y = pd.Series(np.repeat(["high", "mid", "low"], 1000), dtype=levels)
    assert_same_fit(fit_in_batches(estimator, [500, 1500], X, y), clone(estimator).fit(X, y))


def test_several_responses(data, assert_same_fit):
    X, y = data[0], np.column_stack([data[1], data[0][:, 0]])
    estimator = SAVE(2, slice_edges=EDGES)
    assert_same_fit(fit_in_batches(estimator, [10, 900], X, y), clone(estimator).fit(X, y))


@pytest.mark.parametrize("first", ["lowest", "constant", "wide", "one row at a time"])
@pytest.mark.parametrize("estimator", [SIR(1), SAVE(2)], ids=repr)
def test_an_atypical_first_batch_does_not_bias_the_slices(data, sampling_error, estimator, first):
    X, y = data[0][data[1].argsort()], np.sort(data[1])
    cuts = range(100, 3000, 100)
    if first == "constant":
        y[:100] = y[0]
    elif first == "wide":
        rows = np.argsort(np.arange(3000) % 30, kind="stable")
        X, y = X[rows], y[rows]
    elif first == "one row at a time":
        cuts = range(1, 200)
    fit, expected = fit_in_batches(estimator, cuts, X, y), clone(estimator).fit(X, y)
    sizes = fit._fit.whitened_moments.moments.get_slice_weights()
    assert len(sizes) == 10
    assert np.abs(sizes / 300 - 1).max() <= 2 * MAX_EDGE_SHIFT  # both its edges may move
    assert np.linalg.norm(fit.operator_ - expected.operator_) < sampling_error(type(fit)) / 2


@pytest.mark.parametrize("link", [np.negative, np.exp, lambda v: 1e3 + np.maximum(v, 0)])
def test_slices_depend_on_the_response_and_not_on_the_batch(link):
    """Otherwise a predictor that differs between batches would pass for a direction."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=100_000), np.linspace(0, 1, 100_000)])
    X[:, 0] += 3 * X[:, 1]
    y = link(X[:, 0] - 1.5 + rng.normal(size=100_000))
    fit = fit_in_batches(SIR(1), range(0, 100_000, 20_000), X, y)
    ends = np.cumsum(fit._fit.whitened_moments.moments.get_slice_weights()).astype(int)
    expected = SIR(1, slice_edges=np.sort(y)[ends[:-1] - 1]).fit(X, y)
    np.testing.assert_allclose(fit.operator_, expected.operator_, atol=1e-10)


@pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")
@pytest.mark.parametrize("noise", [0, 1e-5])
def test_collinear_and_late_varying_columns(data, assert_same_fit, noise):
    X, y = data
    rng = np.random.default_rng(2)
    collinear = X[:, 0] + X[:, 1] + noise * rng.normal(size=3000)
    X = np.column_stack([X[:, :3], collinear, np.arange(3000) > 2500, np.full(3000, 0.1)])
    estimator = SAVE(2, slice_edges=EDGES)
    fit, expected = fit_in_batches(estimator, range(3, 3000, 40), X, y), clone(estimator).fit(X, y)
    assert fit.findings_ == expected.findings_
    np.testing.assert_allclose(fit.eigenvalues_, expected.eigenvalues_, atol=1e-10)
    np.testing.assert_allclose(fit.transform(X), expected.transform(X), atol=1e-8)


def test_the_fit_follows_the_batches_and_survives_pickling(data, assert_same_fit):
    X, y = data
    fit = PHD(1).partial_fit(X[:2], y[:2])
    with pytest.raises(NotFittedError, match="more rows than predictors"):
        fit.transform(X)
    assert_same_fit(fit.partial_fit(X[2:900], y[2:900]), PHD(1).fit(X[:900], y[:900]))
    fit = pickle.loads(pickle.dumps(fit.partial_fit(X[900:], y[900:])))
    assert_same_fit(fit, PHD(1).fit(X, y))


def test_a_refused_batch_loses_nothing(data, assert_same_fit):
    X, y = pd.DataFrame(data[0], columns=list("abcd")), data[1]
    fit = PHD(1).partial_fit(X, y)
    for bad_X, bad_y, message in [
        (X.mask(X > 1e4), y, "NaN"),
        (X[list("bacd")], y, "order"),
        (X, np.where(y > 0, "u", "v"), "class labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.partial_fit(bad_X, bad_y)
    assert_same_fit(fit, PHD(1).fit(X, y))


def test_fit_forgets_batches_and_batches_after_fit_warn(data, assert_same_fit):
    X, y = data
    fit = PHD(1).partial_fit(X[:500], y[:500]).fit(X[500:], y[500:])
    with pytest.warns(sufdim.SufdimWarning, match="afresh"):
        fit.partial_fit(X[:100], y[:100])
    assert_same_fit(fit, PHD(1).fit(X[:100], y[:100]))


@pytest.mark.parametrize(
    ("estimator", "response", "message"),
    [
        (PHD(1), lambda X: np.full(len(X), 0.1), "constant"),
        (SIR(1), lambda X: np.full(len(X), 0.1), "fewer than two"),
        (PHD(1, response="residual"), lambda X: X @ [1, 2, 3, 4], "exact linear"),
    ],
)
def test_degenerate_responses_are_refused(data, estimator, response, message):
    fit = fit_in_batches(estimator, [700], data[0], response(data[0]))
    with pytest.raises(InputError, match=message):
        fit.transform(data[0])


def test_ire_has_no_partial_fit():
    assert not hasattr(IRE(), "partial_fit")


def test_copies_in_the_first_batch_give_a_warning():
    rows = np.random.default_rng(0).normal(size=(100, 4)).repeat(10, axis=0)
    with pytest.warns(sufdim.SufdimWarning, match="assumes independent rows"):
        SIR().partial_fit(rows[:, 1:], rows[:, 0])

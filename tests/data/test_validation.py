"""Weights, events, masks and indexes are validated in one place."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sufdim import CUME, IHT, IRE, PHD, SAVE, SIR, InputError, subspace_distance
from sufdim.data import validate_predictors, validate_sample

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4))
y = X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=90)
WEIGHTS = rng.integers(1, 6, 90)
ESTIMATORS = [SIR(2), SAVE(2), PHD(2), IHT(2), CUME(2), IRE(1), SIR(2, shrinkage="auto")]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("scale", [1, 1000, 1 / 7, 1e-300, 1e300])
@pytest.mark.parametrize("is_tied", [False, True])
def test_weights_of_any_scale_equal_repeated_rows(estimator, scale, is_tied):
    response = y.round() if is_tied else y
    actual = clone(estimator).fit(X, response, WEIGHTS * scale)
    expected = clone(estimator).fit(X.repeat(WEIGHTS, axis=0), response.repeat(WEIGHTS))
    assert_allclose(actual.eigenvalues_, expected.eigenvalues_, atol=1e-8)
    assert_allclose(actual.components_, expected.components_, atol=1e-6)


def test_only_frequency_weights_count_rows():
    assert validate_sample(X, y, np.full(90, 1000)).count.effective_size == 90
    sample = validate_sample(X, y, np.full(90, 1000), weight_type="frequency")
    assert sample.count.effective_size == 90_000
    with pytest.raises(InputError, match="integer weights"):
        validate_sample(X, y, WEIGHTS / 2, weight_type="frequency")


@pytest.mark.parametrize("weight", [1e4, 1e300])
def test_a_dominant_weight_is_refused(weight):
    with pytest.raises(InputError, match="nearly all of sample_weight"):
        SIR(1).fit(X, y, np.append(weight, np.ones(89)))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_batches_refuse_weights_that_they_cannot_rescale(scale):
    with pytest.raises(InputError, match="sample_weight"):
        SIR(1).partial_fit(X, y, WEIGHTS * scale)


def test_an_oversampled_class_keeps_its_slice():
    rng = np.random.default_rng(0)
    is_case = np.arange(400) < 200
    predictors = rng.normal(size=(400, 3)) + np.outer(is_case, [2, 0, 0])
    fit = SIR(1).fit(predictors, is_case, np.where(is_case, 1, 10_000))
    assert subspace_distance(fit.components_, [[1, 0, 0]]) < 0.25


@pytest.mark.parametrize("name", ["y", "sample_weight", "given", "groups", "event"])
def test_masked_entries_and_reordered_indexes_are_refused(name):
    arguments = {"X": pd.DataFrame(X), "y": y}
    values = np.ones(90, dtype=int)
    with pytest.raises(InputError, match=f"{name} is masked .* row 7"):
        validate_sample(**arguments | {name: np.ma.array(values, mask=np.arange(90) == 7)})
    with pytest.raises(InputError, match=f"X and {name} hold the same labels"):
        validate_sample(**arguments | {name: pd.Series(values)[::-1]})
    validate_sample(**arguments | {name: pd.Series(values, index=np.arange(90) + 1)})


def test_structured_survival_arrays_and_event_codes():
    event = X[:, 2] > 0
    structured = np.rec.fromarrays([event, y], names="died,days")
    for sample in [validate_sample(X, structured), validate_sample(X, y, event=1.0 * event)]:
        assert_array_equal(sample.response.event, event)
        assert_array_equal(sample.response.values, y)
    with pytest.raises(InputError, match="got the values 1 and 2"):
        validate_sample(X, y, event=1 + event)


def test_zero_weights_keep_the_row_numbers():
    sample = validate_sample(X, y, np.arange(90) % 2, groups=np.arange(90))
    assert_array_equal(sample.row_numbers, np.arange(2, 91, 2))
    assert_array_equal(sample.clusters, np.arange(45))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("selection", [slice(None), slice(None, None, -1), [0, 2, 4], [0, 1, 4]])
def test_long_frames_keep_their_values_in_any_selection_of_columns(order, selection):
    values = np.asarray(np.random.default_rng(0).normal(size=(20_000, 5)), order=order)
    predictors = validate_predictors(pd.DataFrame(values, copy=False).iloc[:, selection])
    assert np.array_equal(predictors.to_array(), values[:, selection])
    if selection == slice(None):
        assert np.shares_memory(predictors.data, values)

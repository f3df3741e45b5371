"""SubspaceRegressor and SubspaceClassifier."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import sufdim
from sufdim import InputError, SubspaceClassifier, SubspaceRegressor, SufdimWarning

rng = np.random.default_rng(0)
X, X_new = rng.normal(size=(400, 3)), rng.normal(size=(4000, 3))
noise, noise_new = rng.normal(size=400), rng.normal(size=4000)
y = 10 + 2 * X[:, 0] + 0.3 * noise


@pytest.fixture(scope="module")
def regressor():
    return SubspaceRegressor().fit(X, y)


def test_mean_and_intervals_on_new_rows(regressor):
    mean = 10 + 2 * X_new[:, 0]
    assert np.sqrt(np.mean((regressor.predict(X_new) - mean) ** 2)) < 0.1
    low, high = regressor.predict_quantiles(X_new, [0.05, 0.95]).T
    actual = mean + 0.3 * noise_new
    assert 0.86 < np.mean((low <= actual) & (actual <= high)) < 0.94
    assert_allclose(regressor.transform(X).std(), 1)


@pytest.mark.parametrize("quantiles", [[0.5, 1], [], "a", np.nan])
def test_invalid_quantiles(regressor, quantiles):
    with pytest.raises(InputError, match="quantiles must be a number between 0 and 1"):
        regressor.predict_quantiles(X, quantiles)


def test_dimension_zero_predicts_the_marginal_distribution():
    with pytest.warns(SufdimWarning, match="dimension_ is 0"):
        fit = SubspaceRegressor().fit(X, noise)
    assert_allclose(fit.predict(X_new), noise.mean(), atol=0.02)
    assert fit.transform(X).shape == (400, 1)


def test_several_responses():
    fit = SubspaceRegressor().fit(X, np.c_[y, -X[:, 0] + 0.3 * noise[::-1]])
    quantiles = fit.predict_quantiles([[1, 0, 0]], [0.1, 0.5, 0.9])
    assert quantiles.shape == (1, 2, 3)
    assert_allclose(quantiles[..., 1], [[12, -1]], atol=0.15)
    assert_allclose(fit.predict([[1, 0, 0]]), [[12, -1]], atol=0.15)


def test_strata_are_matched_by_label():
    site = np.array(["south", "north", "east", "closed"])[np.arange(400) % 4]
    fit = SubspaceRegressor(1).fit(X, y + 5 * (site == "north"), site != "closed", given=site)
    with pytest.warns(SufdimWarning, match="stratum that the fit did not have in 2 rows"):
        predictions = fit.predict(np.zeros((4, 3)), ["north", "west", "south", "closed"])
    assert_allclose(predictions, [15, np.nan, 10, np.nan], atol=0.2)
    for given, message in [
        (None, "need it too"),
        (np.c_[site, site], "2 columns"),
        (["east"], "1"),
    ]:
        with pytest.raises(InputError, match=message):
            fit.predict(X, given)


def test_strata_of_mixed_types_match_a_list():
    given = pd.DataFrame({"site": np.repeat(["s", "n"], 200), "floor": np.tile([2, 10], 200)})
    fit = SubspaceRegressor(1).fit(X, y + given.floor, given=given)
    assert_allclose(fit.predict(np.zeros((2, 3)), [["s", 10], ["n", 2]]), [20, 12], atol=0.2)
    with pytest.raises(InputError, match="floor and site, but the fit had site and floor"):
        fit.predict(X, given[["floor", "site"]])


def test_censoring_does_not_bias_the_median():
    failure, censoring = np.exp(X[:, 0] + 0.5 * noise), np.exp(0.5 + noise[::-1])
    time, event = np.minimum(failure, censoring), failure <= censoring
    fit = SubspaceRegressor().fit(X, time, event=event)
    assert_allclose(np.log(fit.predict_quantiles([[0.5, 0, 0]], 0.5)), 0.5, atol=0.15)


@pytest.mark.parametrize(
    "labels", [np.array([2**60 + 1, 2**60]), np.array([True, False]), np.array(["yes", "no"])]
)
def test_probabilities_follow_the_sorted_classes(labels):
    is_first = np.random.default_rng(1).random(400) < expit(2 * X[:, 0])
    fit = SubspaceClassifier().fit(X, np.where(is_first, *labels))
    assert_array_equal(fit.classes_, labels[::-1], strict=True)
    assert np.abs(fit.predict_proba(X_new)[:, 1] - expit(2 * X_new[:, 0])).mean() < 0.05
    assert_array_equal(fit.predict([[2, 0, 0], [-2, 0, 0]]), labels, strict=True)


def test_ordered_categories_are_sorted_as_scorers_expect():
    labels = pd.Series(pd.cut(y, [0, 9, 11, 99], labels=["low", "mid", "high"]))
    fit = SubspaceClassifier().fit(X, labels)
    assert fit.classes_.tolist() == ["high", "low", "mid"]
    assert fit.score(X, labels) > 0.85


@pytest.mark.parametrize(
    ("estimator", "response", "message"),
    [
        (SubspaceRegressor(), np.where(y > 10, "a", "b"), "Use SubspaceClassifier"),
        (SubspaceClassifier(), y, "Use SubspaceRegressor"),
        (SubspaceClassifier(), np.c_[y > 10, y > 11], "one column"),
    ],
)
def test_wrong_response_type(estimator, response, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, response)


def test_fitted_state_does_not_grow_with_the_rows(regressor):
    large = SubspaceRegressor().fit(X_new, 10 + 2 * X_new[:, 0] + 0.3 * noise_new)
    assert len(pickle.dumps(large)) < len(pickle.dumps(regressor)) + 8 * 3600


@pytest.mark.parametrize("cls", [SubspaceRegressor, SubspaceClassifier])
def test_saved_model_predicts_the_same(cls, tmp_path):
    table = pd.DataFrame(X, columns=list("abc")).assign(
        kind=np.array(list("uvw"))[np.arange(400) % 3]
    )
    response = y + (table.kind == "v")
    fit = cls().fit(
        table, response if cls is SubspaceRegressor else np.where(response > 10, "hi", "lo")
    )
    sufdim.save(fit, tmp_path / "model.json")
    model = sufdim.load(tmp_path / "model.json")
    assert_allclose(model.transform(table), fit.transform(table), atol=1e-10)
    if cls is SubspaceRegressor:
        assert_allclose(model.predict(table), fit.predict(table))
    else:
        assert_allclose(model.predict_proba(table), fit.predict_proba(table))
        assert model.predict(table).tolist() == fit.predict(table).tolist()


def test_dask_predictions_are_lazy_and_survive_a_refit():
    dd = pytest.importorskip("dask.dataframe")
    table = pd.DataFrame(X, columns=list("abc")).assign(
        site=np.array(["s", "n"])[np.arange(400) % 2]
    )
    columns, frame = list("abc"), dd.from_pandas(table.assign(y=y + 5 * (table.site == "s")), 3)
    fit = SubspaceRegressor(1).fit(frame[columns], frame.y, given=frame.site)
    expected = fit.predict_quantiles(table[columns], [0.1, 0.9], table.site)
    means = fit.predict(frame[columns], frame.site)
    quantiles = fit.predict_quantiles(frame[columns], [0.1, 0.9], frame.site)
    fit.fit(table[columns], -y, given=table.site)
    assert list(quantiles.columns) == ["q0.1", "q0.9"]
    assert_allclose(quantiles.compute(), expected)
    assert_allclose(means.compute(), 10 + 2 * X[:, 0] + 5 * (table.site == "s"), atol=0.3)


def test_dask_array_labels_keep_their_dtype():
    array = pytest.importorskip("dask.array").from_array(X, (150, 2))
    fit = SubspaceClassifier(1).fit(array, (array[:, 0] > 0) * 7)
    assert_array_equal(fit.predict(array).compute(), fit.predict(X), strict=True)
    assert_allclose(fit.predict_proba(array).compute(), fit.predict_proba(X))
    assert fit.predict([[1, 0, 0]]).tolist() == [7]


def test_score_of_a_survival_array_is_the_concordance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    failure, censoring = rng.exponential(np.exp([X[:, 0], np.ones(200)]))
    event, time = failure < censoring, np.minimum(failure, censoring)
    y = np.rec.fromarrays([event, time], names="event,time")
    model = SubspaceRegressor().fit(X, y)
    predicted = model.predict(X)
    signs = np.sign(predicted - predicted[:, None])[event[:, None] & (time[:, None] < time)]
    assert model.score(X, y) == pytest.approx((1 + signs.mean()) / 2)

"""Weighted, dependent, censored and influential rows."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from benchmarks.operators import draw_dependent
from sufdim import PHD, SAVE, SIR, InputError, SparseSIR, SufdimWarning, subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")


def get_codes(estimator):
    return {finding.code for finding in estimator.findings_}


@pytest.mark.parametrize("cls", [SIR, SAVE, PHD, SparseSIR])
@pytest.mark.parametrize(
    "setting", ["survey weights", "copies", "replicates", "groups", "AR(0.95)"]
)
def test_noise_gives_dimension_zero(cls, setting):
    rng = np.random.default_rng(0)
    samples = (draw_dependent(rng, setting, 0) for _ in range(8))
    # At a rate of 7%, more than 2 of 8 has probability 0.015. Independence would give about 8.
    assert sum(cls().fit(X, y, **arguments).dimension_ > 0 for X, y, arguments in samples) <= 2


@pytest.mark.parametrize("cls", [SIR, SparseSIR])
@pytest.mark.parametrize("setting", ["sorted", "copies", "groups", "AR(0.95)"])
def test_a_signal_is_still_detected(cls, setting):
    X, y, arguments = draw_dependent(np.random.default_rng(0), setting, 3)
    assert cls().fit(X, y, **arguments).dimension_ > 0


def test_weight_type_decides_whether_scale_matters():
    X, y, _ = draw_dependent(np.random.default_rng(0), "independent", 0)
    weights = np.full(500, 100)
    expected = SIR(1).fit(X, y).dimension_test(X, y).p_value
    sampling, frequency = (
        SIR(1, weight_type=name).fit(X, y, weights).dimension_test(X, y, sample_weight=weights)
        for name in ("sampling", "frequency")
    )
    assert_allclose(sampling.p_value, expected, rtol=1e-6)
    assert frequency.p_value[0] < 1e-10


def test_inference_applies_the_dependence_rule_and_says_so():
    X, y, _ = draw_dependent(np.random.default_rng(0), "replicates", 0)
    fit, independent = SIR(1).fit(X, y), np.arange(len(y))
    with pytest.warns(SufdimWarning, match="60"):
        assert fit.dimension_test(X, y).p_value[0] > 0.01
    assert fit.dimension_test(X, y, groups=independent).p_value[0] < 0.001
    with pytest.warns(SufdimWarning, match="assumes independent rows"):
        fit.dimension_test(X, y, "normal")


def test_inference_needs_the_groups_of_the_fit():
    X, y, arguments = draw_dependent(np.random.default_rng(0), "groups", 1)
    with pytest.raises(InputError, match="Pass the same groups"):
        SIR(1).fit(X, y, **arguments).stability(X, y)


def test_groups_are_routed_through_a_pipeline():
    X, y, arguments = draw_dependent(np.random.default_rng(0), "groups", 0)

    def fit_dimensions(is_requested):
        pipeline = make_pipeline(SIR().set_fit_request(groups=is_requested), LinearRegression())
        result = cross_validate(
            pipeline, X, y, cv=GroupKFold(3), params=arguments, return_estimator=True
        )
        return [fit[0].dimension_ for fit in result["estimator"]]

    with sklearn.config_context(enable_metadata_routing=True):
        assert sum(fit_dimensions(True)) == 0 < sum(fit_dimensions(False))


@pytest.mark.parametrize("cls", [SIR, SparseSIR])
def test_event_equals_a_structured_response(cls):
    X, time, arguments = draw_dependent(np.random.default_rng(0), "censored", 1)
    survival = np.array(list(zip(arguments["event"], time, strict=True)), "?,f8")
    fit = cls(1).fit(X, time, **arguments)
    assert_allclose(fit.components_, cls(1).fit(X, survival).components_)
    assert subspace_distance(fit.components_, np.eye(5)[:1]) < 0.3
    assert fit.stability(X, survival, n_resamples=19).angle < 30
    with pytest.raises(InputError, match="not the data"):
        fit.stability(X, time)


def test_an_influential_row_is_named():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    y = X[:, 0] ** 2 + 0.3 * rng.normal(size=500)
    assert not PHD(1).fit(X, y).findings_
    y[17] = 1e4
    for fit in (PHD().fit(X, y), PHD(1).fit(X, y)):
        assert [18] in [finding.fields.get("rows") for finding in fit.findings_]  # from 1
    assert "influential_rows" not in get_codes(SAVE(1).fit(X, y))  # slices use only ranks


@pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")
@pytest.mark.parametrize("censoring_slope", [0, 1])
def test_auto_says_when_it_counts_directions_of_the_censoring(censoring_slope):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    failure, censoring = rng.exponential(np.exp([X[:, 0], 1 - censoring_slope * X[:, 3]]))
    sir = SIR().fit(X, np.minimum(failure, censoring), event=failure < censoring)
    assert sir.dimension_ == 1 + censoring_slope
    assert ("dependent_censoring" in get_codes(sir)) == bool(censoring_slope)


def test_weights_that_span_the_float_range_are_blamed():
    X = np.random.default_rng(0).normal(size=(100, 3))
    with pytest.raises(InputError, match="nearly all of sample_weight"):
        SIR().fit(X, X[:, 0], sample_weight=np.r_[1e300, np.full(99, 1e-300)])

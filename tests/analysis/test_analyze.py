"""What `analyze` takes, and what it reports."""

import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import sufdim
from sufdim import InputError
from sufdim.analysis import target
from sufdim.central import fit_subspace_with_solution


def draw_linear_data(n=400, p=4):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=n)


def get_messages(report):
    return {finding.code: finding.message for finding in report.findings}


def test_to_dict_is_strict_json_in_the_documented_shape(report):
    actual = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (actual["n_rows"], actual["dimension"]) == (500, len(actual["directions"]))
    assert actual["predictors"][3:] == ["site=south", "site=west"]
    assert actual["sufficiency"]["status"] == "pass"
    assert set(actual["conditions"]) == {"linearity", "constant_variance"}
    assert list(actual["operators"]) == ["sir", "save", "phd"]
    assert all(set(finding) == {"code", "message"} for finding in actual["findings"])
    assert sum(actual["target"]["shares"]) == pytest.approx(1)


@pytest.mark.usefixtures("without_cross_validation")
def test_every_operator_agrees_with_its_estimator():
    X, y = draw_linear_data()
    y = y + X[:, 0] ** 2
    estimators = {
        "sir": sufdim.SIR(),
        "save": sufdim.SAVE(),
        "phd": sufdim.PHD(),
        "phd_residual": sufdim.PHD(response="residual"),
        "dr": sufdim.DirectionalRegression(),
        "cume": sufdim.CUME(),
        "iht": sufdim.IHT(),
        "ire": sufdim.IRE(),
    }
    report = sufdim.analyze(X, y, operators="all")
    for name, estimator in estimators.items():
        assert_allclose(
            report.operators[name].eigenvalues, estimator.fit(X, y).eigenvalues_, atol=1e-9
        )
    expected = sufdim.CentralSubspace().fit(X, y).components_
    assert sufdim.subspace_distance(report.directions, expected) < 1e-6


@pytest.mark.usefixtures("without_cross_validation")
def test_arrays_frames_and_files_agree(table, tmp_path):
    numbers = table.drop(columns="site")
    numbers.to_csv(tmp_path / "data.csv", index=False)
    expected = sufdim.analyze(numbers.iloc[:, :3].to_numpy(), numbers.y.to_numpy())
    for source in (numbers, pl.DataFrame(numbers.to_dict("list")), tmp_path / "data.csv"):
        assert_allclose(sufdim.analyze(source, "y").directions, expected.directions, atol=1e-6)


def test_a_users_target_is_checked():
    X, y = draw_linear_data()
    narrow = sufdim.analyze(X, y, target=["x0"])
    assert (narrow.sufficiency.status, narrow.operators["sir"].verdict) == ("fail", "outside")
    assert "x1" in narrow.recommendation.reason
    right = sufdim.analyze(X, y, target=[[2, 2, 0, 0]])
    assert (right.sufficiency.status, right.recommendation.method) == ("pass", "sir")


@pytest.mark.usefixtures("without_cross_validation")
def test_a_target_that_fills_the_space_passes_no_check():
    report = sufdim.analyze(*draw_linear_data(p=2), target=["x0", "x1"])
    checks = report.sufficiency, report.conditions.linearity, report.conditions.constant_variance
    assert {check.status for check in checks} == {"undetermined"}


@pytest.mark.usefixtures("without_cross_validation")
def test_an_outlier_is_named_by_its_row_in_the_table():
    X, y = draw_linear_data()
    X[5, 2] = np.nan
    X[99, 0], y[99] = -300, 2
    report = sufdim.analyze(X, y)
    assert get_messages(report)["influential_rows"].startswith("Row 100 stands apart in x0,")
    assert str(report).index("Left out 1 of 400") < str(report).index("direction")
    assert report.recommendation.method != "sir"


@pytest.mark.usefixtures("without_cross_validation")
def test_suggested_power_transform_restores_linearity(table):
    raw = sufdim.analyze(table, "y", given="site", n_components=1)
    assert (
        raw.conditions.linearity.status == "fail"
        or raw.conditions.constant_variance.status == "fail"
    )
    assert "log(dose)" in get_messages(raw)["powers_mend"]
    transformed = sufdim.analyze(table, "y", given="site", power_transform=True)
    assert (transformed.dimension, transformed.operators["sir"].guaranteed) == (1, True)
    fixed = sufdim.analyze(table, "y", given="site", power_transform=True, n_components=1)
    assert fixed.operators["sir"].verdict == "recovers"
    assert transformed.plot_data.stratum_labels == ("site=north", "site=south", "site=west")


@pytest.mark.usefixtures("without_cross_validation")
def test_several_responses_and_unordered_classes_leave_phd_out(hostile_report):
    X, y = draw_linear_data()
    multivariate = sufdim.analyze(
        X, np.c_[y, X[:, 2] + 0.3 * np.sin(40 * X[:, 3] ** 2)], n_components=2
    )
    assert multivariate.operators["sir"].verdict == "recovers"
    for report in (multivariate, hostile_report):
        assert (report.operators["phd"].rank, report.operators["phd"].verdict) == (
            None,
            "undetermined",
        )


def test_wide_data_get_a_held_out_score_and_no_bound():
    X, y = draw_linear_data(1120, 300)
    report = sufdim.analyze(X[:120], y[:120])
    assert {row.variables for row in report.variable_importance[:2]} == {("x0",), ("x1",)}
    actual = 1 - np.mean((report.predict(X[120:]) - y[120:]) ** 2) / y[120:].var()
    assert report.prediction.reduced == pytest.approx(actual, abs=0.1)
    assert report.sufficiency.status == "undetermined"
    assert np.isnan(report.target.angle_bound)
    assert "cannot bound" in report.to_dict()["summary"]
    assert "could not be checked" in get_messages(report)["wide_data"]
    assert "<svg" in report.to_html()


def test_many_responses_are_scored_by_a_sample_of_them():
    X, y = draw_linear_data(60, 3)
    Y = y[:, None] + np.random.default_rng(0).normal(size=(60, 12))
    report = sufdim.analyze(X, Y, n_components=1, operators="sir")
    assert "responses_sampled" in get_messages(report)
    assert report.predict(X).shape == (60, 12)
    assert report.predict_quantiles(X, [0.1, 0.9]).shape == (60, 12, 2)
    fitted = 1 - np.mean((Y - report.predict(X)).var(axis=0) / Y.var(axis=0))
    assert fitted - 0.1 < report.prediction.reduced < fitted


def test_max_components_limits_the_dimension():
    X, _ = draw_linear_data()
    report = sufdim.analyze(X, X[:, 0] + X[:, 1] ** 2, max_components=1, operators="sir")
    assert report.dimension == 1
    assert "dimension_capped" in get_messages(report)
    assert report.completeness == "loses_skill"


@pytest.mark.usefixtures("without_cross_validation")
def test_an_unconverged_fit_is_not_recommended(monkeypatch):
    def fit_unconverged(*arguments):
        fit, data = fit_subspace_with_solution(*arguments)
        return replace(fit, converged=False), data

    monkeypatch.setattr(target, "fit_subspace_with_solution", fit_unconverged)
    recommendation = sufdim.analyze(*draw_linear_data(100)).recommendation
    assert (recommendation.method, recommendation.reason) == (None, "The fit did not converge.")


def test_splines_are_suggested_with_the_score_that_they_then_reach():
    X = np.random.default_rng(0).uniform(-2, 2, (400, 5))
    y = np.tanh(4 * X[:, :2]).sum(axis=1) + np.exp(2 * X[:, 2:4]).sum(axis=1) / 10
    y += 0.1 * np.random.default_rng(1).normal(size=400)
    linear = sufdim.analyze(X, y, max_components=1, operators="sir")
    curved = sufdim.analyze(X, y, max_components=1, spline_transform=True, operators="sir")
    assert curved.prediction.reduced > max(0.95, linear.prediction.reduced + 0.2)
    finding = next(finding for finding in linear.findings if finding.code == "splines_help")
    assert finding.fields["after"] == pytest.approx(curved.prediction.reduced, abs=0.01)
    assert f"to {finding.fields['after']:.2f}, with 1 direction" in finding.message
    assert curved.predictors[:4] == ("s(x0)", "s(x1)", "s(x2)", "s(x3)")
    assert len(curved.plot("splines").axes) >= 4
    assert abs(np.corrcoef(curved.transform(X)[:, 0], y)[0, 1]) > 0.97
    assert abs(np.corrcoef(curved.reduction("sir").transform(X)[:, 0], y)[0, 1]) > 0.97


@pytest.mark.parametrize(
    ("level", "name"), [("polar", "site=polar"), ("arctic", "baseline of site")]
)
@pytest.mark.usefixtures("without_cross_validation")
def test_a_rare_category_is_named_and_its_rows_are_not_blamed(level, name):
    X, y = draw_linear_data()
    site = np.where(np.arange(400) < 4, level, np.resize(["north", "south"], 400))
    report = sufdim.analyze({"a": X[:, 0], "b": X[:, 1], "site": site, "y": y}, "y")
    assert name in get_messages(report)["rare_categories"]
    assert "influential_rows" not in get_messages(report)
    assert not report.operators["save"].reliable


def test_no_model_is_recommended_for_unrelated_random_walks():
    walks = np.random.default_rng(0).normal(size=(200, 4)).cumsum(axis=0)
    report = sufdim.analyze(walks[:, 1:], walks[:, 0], operators="sir")
    assert report.dimension == 0
    assert report.recommendation.action.startswith("Analyze the differences")


def test_a_score_that_one_response_decides_is_also_given_without_it():
    X, y = draw_linear_data()
    expected = 1 - np.linalg.lstsq(X, y)[1][0] / (y @ y)
    y[7] = 60
    report = sufdim.analyze(X, y, n_components=1, operators="sir")
    (fields,) = [each.fields for each in report.findings if each.code == "dominated_score"]
    assert report.prediction.reduced < 0.2
    assert (fields["rows"], fields["score"]) == ([8], pytest.approx(expected, abs=0.05))
    assert "Row 8 holds" in str(report)


@pytest.mark.usefixtures("without_cross_validation")
def test_a_leak_comes_before_the_answer():
    X, y = draw_linear_data()
    report = sufdim.analyze(np.c_[X, np.exp(-y).round(4)], y, n_components=1)
    assert get_messages(report)["possible_leak"].startswith("x4 alone")
    assert str(report).index("x4 alone") < str(report).index("direction")


@pytest.mark.usefixtures("without_cross_validation")
def test_numbered_classes_are_pointed_out():
    X, y = draw_linear_data(100)
    assert "0 to 2" in get_messages(sufdim.analyze(X, np.digitize(y, [-1, 1])))["numbered_response"]
    assert not get_messages(sufdim.analyze(X, y))


def test_random_state_reaches_every_subsample(monkeypatch):
    seeds = {}

    def record_seeds(module, name):
        draw = getattr(module, name)

        def draw_and_record(*arguments):
            seeds.setdefault(module, set()).add(arguments[2])
            return draw(*arguments)

        monkeypatch.setattr(module, name, draw_and_record)

    modules = [
        m
        for name, m in sys.modules.items()
        if name.startswith(("sufdim.analysis.", "sufdim.checks."))
    ]
    for module in modules:
        for name in {"subsample_rows", "draw_row_indices"} & vars(module).keys():
            record_seeds(module, name)
    sufdim.analyze(*draw_linear_data(100), target=["x0"], power_transform=True, random_state=7)
    assert len(seeds) >= 5
    assert set().union(*seeds.values()) == {7}


def test_a_formula(table):
    report = sufdim.analyze("y ~ log(dose) + log(mass) + site", data=table)
    assert report.predictors[:2] == ("log(dose)", "log(mass)")
    assert report.prediction.reduced > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operators": "sir,mave"}, "no operator 'mave'"),
        ({"target": ["x9"]}, "no column 'x9'"),
        ({"target": [[1, 0]]}, r"\(d, 4\) array"),
        ({"target": ["x0"], "n_components": 1}, "either target or n_components"),
        ({"n_components": 0}, "n_components must be"),
        ({"max_components": 0}, "max_components must be"),
        ({"target": ["x0"], "spline_transform": True}, "cannot be combined"),
        ({"example": "wine"}, "either the data or an example"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        sufdim.analyze(*draw_linear_data(), **options)


def test_too_few_rows():
    with pytest.raises(InputError, match="too few rows"):
        sufdim.analyze(*draw_linear_data(7, 6))

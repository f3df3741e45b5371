"""The summary and the recommendation: what they say, and that they agree with the tables."""

import inspect
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import sufdim
from benchmarks.reports import find_contradictions
from sufdim.analysis.target import align_with_path
from sufdim.central import FitOptions
from sufdim.data import validate_sample
from sufdim.evaluation import Estimate
from sufdim.reporting.messages import analysis as catalog

X = np.random.default_rng(0).normal(size=(400, 4))
NOISE = np.random.default_rng(1).normal(size=400)
A, B = X[:, 0], X[:, 1]
CASES = {
    "u": (A**2 + 0.3 * NOISE, {}, "(a U)", "the U along direction 1"),
    "faint": (A + 0.1 * B**2 + 0.1 * NOISE, {}, "can be predicted; one more is detectable", "SIR"),
    "spread": (np.exp(A / 2) * NOISE, {}, "How much y varies depends on x0", "spread up"),
    "fixed": (A + B**2 + 0.3 * NOISE, {"n_components": 1}, "you asked for", "not as a substitute"),
    "given": (A + B + 0.3 * NOISE, {"target": "x0"}, "misses information", "mostly of x1"),
    "classes": (np.where(A + NOISE < 0, "yes", "no"), {}, "y is yes falls with x0", "AUC"),
    "noise": (NOISE, {}, "stands out from noise", "Do not reduce"),
}


@pytest.mark.parametrize(("y", "options", "in_summary", "in_text"), CASES.values(), ids=CASES)
def test_simulated_data(y, options, in_summary, in_text):
    report = sufdim.analyze(X, y, **options)
    assert in_summary in report.to_dict()["summary"]
    assert in_text in " ".join(str(report).split())
    assert find_contradictions(report) == []


def test_a_category_and_unordered_classes_get_a_direction_of_effect():
    site = np.resize(["east", "north", "west"], 400)
    index = A + (site == "west") - 1.0 * (site == "north") + 0.3 * NOISE
    y = np.select([index < -1.5, index < 0], ["low", "middle"], "high")
    report = sufdim.analyze(pd.DataFrame({"dose": A, "site": site, "y": y}), "y", operators="sir")
    expected = "y is high rises with dose, and is higher for site=west (against north)"
    assert expected in report.to_dict()["summary"]
    assert "high: west > north" in str(report)


@pytest.mark.parametrize(
    ("other_effect", "expected"),
    [(0.0, "no single one is essential"), (0.7, "other predictors carry much the same")],
)
def test_overlapping_predictors_are_named_despite_their_low_importance(other_effect, expected):
    proxies = A[:150, None] + 0.45 * np.random.default_rng(2).normal(size=(150, 6))
    y = other_effect * B[:150] - A[:150] + 0.5 * NOISE[:150]
    report = sufdim.analyze(np.column_stack([proxies, B[:150]]), y, operators="sir")
    assert expected in report.to_dict()["summary"]
    assert re.search("Overall, y falls with x[0-5]", report.to_dict()["summary"])


def test_a_gap_that_may_be_negligible_is_not_a_shortfall(report):
    assert not replace(report.prediction, shortfall=Estimate(0.03, 0.012)).falls_short
    assert replace(report.prediction, shortfall=Estimate(0.03, 0.005)).falls_short


@pytest.mark.parametrize("example", ["diabetes", "wine"])
def test_real_data(example):
    assert find_contradictions(sufdim.analyze(example=example)) == []


@pytest.mark.parametrize(
    ("best", "expected"), [([3, 4, 1, 0], [0.6, 0.8]), ([1, 0.1, 0, 0], [1, 0])]
)
def test_the_first_direction_follows_the_best_single_one(best, expected):
    path = SimpleNamespace(components=[None, np.array([best])])
    fit = SimpleNamespace(
        dimension=2, mean=0, components=np.eye(2, 4), path=path, options=FitOptions()
    )
    rotation = align_with_path(fit, validate_sample(X, NOISE))
    np.testing.assert_allclose(rotation[:, 0], expected, atol=0.06)


def test_a_contradiction_is_detected(report):
    assert find_contradictions(report) == []
    assert "insufficient" in find_contradictions(replace(report, completeness="loses_skill"))


def test_an_operator_is_recommended_by_its_measured_cost():
    skewed = np.column_stack([A, B, np.exp(A) + 0.5 * X[:, 2]])
    report = sufdim.analyze(skewed, A + B + 0.3 * NOISE)
    sir, save = report.operators["sir"], report.operators["save"]
    assert (report.conditions.linearity.status, sir.guaranteed) == ("fail", False)
    assert sir.cost.kept > 0.98
    assert save.cost.loss.value == pytest.approx(report.prediction.reduced - save.cost.score)
    assert report.recommendation.method == "sir"
    assert "theory does not guarantee" in report.recommendation.reason


def test_messages_advise_only_options_that_exist():
    options = {*inspect.signature(sufdim.analyze).parameters, "keep"}
    assert set(re.findall(r"`(\w+)[=`]", inspect.getsource(catalog))) <= options

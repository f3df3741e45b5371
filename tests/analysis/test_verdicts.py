"""The decision table, and the agreement of samples with their populations."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import sufdim
from benchmarks.verdicts import EXAMPLES, MODELS, draw_sample, measure_rates, run_report_checks
from sufdim.analysis.context import AnalysisOptions
from sufdim.analysis.verdicts import DECISION_TABLE, VerdictInputs, decide_verdict
from sufdim.checks import OperatorSignals, Signal
from sufdim.utils.errors import Message

STRONG, ZERO = Signal(1.0, 1.2, 1e-9), Signal(0.0, 0.1, 0.5)
UNKNOWN, SUGGESTIVE = Signal(0.0, 0.9, 0.5), Signal(0.6, 0.9, 0.02)
RECOVERING = VerdictInputs(
    dimension=2,
    target_error=5.0,
    is_target_estimated=True,
    sufficiency="pass",
    conditions={"linearity": "pass"},
    has_suspect_condition=False,
    effective_size=1000,
    estimated_rank=2,
    angles=(3.0, 8.0),
    signals=OperatorSignals(ZERO, (STRONG, STRONG), ()),
)
FAILED = {"conditions": {"linearity": "fail"}}
UNCHECKED = {"conditions": {"linearity": "undetermined"}}
EMPTY_TARGET = {"dimension": 0, "angles": (), "signals": OperatorSignals(Signal(), (), ())}


def set_signals(outside=ZERO, inside=(STRONG, STRONG)):
    return {"signals": OperatorSignals(outside, inside, ())}


TABLE_CASES = [
    ({}, "recovers", "range_is_target"),
    (FAILED, "recovers", "range_is_target"),
    (EMPTY_TARGET | {"is_rotated": True}, "undetermined", "operator_rotated"),
    (EMPTY_TARGET, "undetermined", "rank_unconfirmed"),
    (EMPTY_TARGET | {"estimated_rank": 0}, "recovers", "range_is_target.empty"),
    (
        EMPTY_TARGET | {"estimated_rank": 0, "sufficiency": "undetermined"},
        "undetermined",
        "signal_uncertain.zero",
    ),
    ({"unsupported_reason": Message("source.response")}, "undetermined", "operator_untestable"),
    ({"is_rotated": True}, "undetermined", "operator_rotated"),
    (set_signals(STRONG) | FAILED, "outside", "range_outside"),
    (set_signals(STRONG) | FAILED | {"is_rotated": True}, "outside", "range_outside"),
    (set_signals(STRONG) | {"is_target_estimated": False}, "outside", "range_outside"),
    (
        set_signals(STRONG) | FAILED | {"sufficiency": "fail"},
        "outside",
        "range_outside.insufficient_target",
    ),
    (set_signals(STRONG), "undetermined", "target_conflict"),
    ({"may_lack_direction": True}, "undetermined", "dimension_uncertain"),
    ({"may_lack_direction": True, "is_exhaustive": True}, "recovers", "range_is_target"),
    (set_signals(STRONG) | UNCHECKED, "outside", "range_outside"),
    (
        set_signals(STRONG) | UNCHECKED | {"may_lack_direction": True},
        "undetermined",
        "target_conflict",
    ),
    ({"target_error": 40.0}, "undetermined", "target_uncertain"),
    (set_signals(SUGGESTIVE) | FAILED, "undetermined", "containment_uncertain.suspect"),
    (set_signals(UNKNOWN) | FAILED, "undetermined", "containment_uncertain"),
    (
        set_signals(UNKNOWN) | {"sufficiency": "undetermined"},
        "undetermined",
        "containment_uncertain",
    ),
    (set_signals(UNKNOWN), "recovers", "range_is_target"),
    ({"angles": (3.0, 70.0)}, "undetermined", "signal_uncertain.estimate"),
    (set_signals(inside=(STRONG,)), "partial", "rank_limited"),
    (set_signals(inside=(ZERO, ZERO)), "blind", "too_faint"),
    (set_signals(inside=(STRONG, ZERO)), "partial", "too_faint.remainder"),
    (set_signals(inside=(UNKNOWN, ZERO)), "undetermined", "signal_uncertain.zero"),
    (set_signals(inside=(STRONG, SUGGESTIVE)), "undetermined", "signal_uncertain.remainder"),
]


@pytest.mark.parametrize(("changes", "verdict", "key"), TABLE_CASES)
def test_the_decision_table(changes, verdict, key):
    decision = decide_verdict(replace(RECOVERING, **changes))
    assert (decision.verdict, decision.explanation.key) == (verdict, key)
    assert str(decision.explanation).endswith(".")


def test_the_cases_reach_every_rule():
    inputs = [replace(RECOVERING, **changes) for changes, _, _ in TABLE_CASES]
    reached = {next(rule for rule in DECISION_TABLE if rule.applies(each)) for each in inputs}
    assert reached == set(DECISION_TABLE)


@pytest.mark.parametrize("example", EXAMPLES)
def test_large_samples_get_the_words_of_their_population(example):
    # Two of three samples must be exact, so the third is drawn only to break a tie.
    first, second, third = (partial(measure_rates, EXAMPLES[example], 4000, 1, s) for s in range(3))
    exact_count = first().is_exact + second().is_exact
    assert exact_count == 2 or exact_count + third().is_exact == 2


def test_small_samples_are_undetermined_rather_than_wrong():
    rates = [measure_rates(population, 50, 3) for population in EXAMPLES.values()]
    assert np.mean([rate.has_inexact_word for rate in rates]) <= 0.1


def test_save_does_not_recover_a_linear_model_with_t_predictors():
    population = MODELS["z1 + e/2; 10 t(7)"]
    samples = [draw_sample(population, n, seed) for seed, n in enumerate([500, 500, 500, 4000])]
    verdicts = [run_report_checks(X, y).operators["save"].verdict for X, y in samples]
    assert set(verdicts) <= {"outside", "undetermined"}
    assert verdicts[-1] == "outside"


def test_sir_does_not_recover_a_target_that_may_lack_a_faint_direction():
    population = MODELS["z1 + z2**2/10 + e/2; 5 normal"]
    results = [run_report_checks(*draw_sample(population, 250, seed)) for seed in range(3)]
    assert population.words["sir"] == "partial"
    assert {result.operators["sir"].verdict for result in results} <= {"partial", "undetermined"}
    assert "dimension_uncertain" in {r.operators["sir"].explanation.key for r in results}


def test_phd_sees_a_weak_curvature_in_many_rows():
    X, y = draw_sample(MODELS["z1 + z2**2/10 + e/2; 5 normal"], 5000, 0)
    assert run_report_checks(X, y).operators["phd"].verdict == "partial"


def test_the_pitfall_recommends_sir_and_names_constant_variance():
    report = sufdim.analyze(*draw_sample(EXAMPLES["pitfall"], 4000, 0))
    assert report.recommendation.method == "sir"
    assert [result.guaranteed for result in report.operators.values()] == [True, False, False]
    assert "constant variance fails" in report.operators["phd"].reason


def test_an_operator_that_sees_one_of_two_directions_is_partial():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    results = run_report_checks(
        X, 2 * X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=4000)
    ).operators
    assert {name: (result.verdict, result.visibility) for name, result in results.items()} == {
        "sir": ("partial", ("seen", "faint")),
        "save": ("recovers", ("seen", "seen")),
        "phd": ("partial", ("faint", "seen")),
    }


def test_an_operator_outside_the_target_has_the_angle_of_its_leading_direction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    X[:, 1] += X[:, 0] ** 2
    sir = run_report_checks(X, X[:, 0] + 0.5 * rng.normal(size=4000)).operators["sir"]
    assert (sir.verdict, sir.rank) == ("outside", 2)
    assert sir.angle == sir.angles[0] < 15


@pytest.mark.usefixtures("without_cross_validation")
def test_a_zero_operator_is_too_faint_rather_than_no_effect():
    report = sufdim.analyze(*draw_sample(EXAMPLES["square"], 2000, 0))
    assert report.operators["sir"].verdict == "blind"
    assert "too faint to use" in report.operators["sir"].reason
    assert "no effect" not in str(report)


@pytest.mark.parametrize("role", ["weights", "given", "groups", "event"])
def test_every_operator_gets_its_verdict_with_each_role(role):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = np.exp(X[:, 0] / 10 + rng.normal(size=1500) / 20)
    columns = {
        "weights": rng.integers(500, 3000, 1500),
        "given": np.arange(1500) % 2,
        "groups": np.arange(1500) // 3,
        "event": rng.random(1500) < 0.8,
    }
    options = AnalysisOptions(target=["x0"], operators="all")
    results = run_report_checks(X, y, options, **{role: columns[role]}).operators
    verdicts = {name: result.verdict for name, result in results.items() if result.rank is not None}
    assert {verdicts.pop(name) for name in ("sir", "save", "dr", "ire")} == {"recovers"}
    assert "outside" not in verdicts.values()

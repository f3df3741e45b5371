"""How often the words of a report differ from those of its population.

Run ``python -m benchmarks.verdicts [TABLE ...] [--runs N] [--sizes N ...] [--first-seed N]``.
The tables are examples (p = 2) and models (p from 5 to 20).

A report's words are the statuses of sufficiency and of both conditions, and the verdicts of SIR,
SAVE and PHD. The expected ones are those of `sufdim.population.Model`, for the true target. A word
is wrong if it is neither that one, nor "undetermined", nor true of the population within the
tolerances that the report uses.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table
from sufdim.analysis.context import AnalysisOptions, open_context
from sufdim.analysis.pipeline import prepare_rows, run_checks
from sufdim.analysis.target import fit_target
from sufdim.checks import EFFECT_THRESHOLDS, evaluate_conditions, measure_signals
from sufdim.data import validate_sample
from sufdim.io import ColumnRoles, ReadOptions
from sufdim.moments import fit_whitening
from sufdim.operators import OPERATORS, fit_operator
from sufdim.population import Model
from sufdim.utils.results import classify_range

OPERATOR_NAMES = ("sir", "save", "phd")
# The rows from which the population's effects and signals are measured, to apply the tolerances.
POPULATION_ROWS = 100_000


@dataclass
class Population:
    """A model, with its exact words and those that its tolerances also allow."""

    model: Model
    target: list | None = None

    @cached_property
    def analysis(self):
        return self.model.analyze(target=self.target).to_dict()

    @cached_property
    def words(self):
        conditions, operators = self.analysis["conditions"], self.analysis["operators"]
        return {
            "sufficiency": "pass",
            **{name: conditions[name]["status"] for name in EFFECT_THRESHOLDS},
            **{name: operators[name]["verdict"] for name in OPERATOR_NAMES},
        }

    @cached_property
    def tolerated_words(self):
        tolerated = {name: {word} for name, word in self.words.items()}
        target, d = np.array(self.analysis["directions"]), self.analysis["dimension"]
        if not d:
            return tolerated
        sample = validate_sample(*self.model.sample(POPULATION_ROWS, 0))
        conditions = evaluate_conditions(sample, fit_whitening(sample.predictors), target)
        for name, thresholds in EFFECT_THRESHOLDS.items():
            if conditions[name].effect < thresholds.negligible:
                tolerated[name].add("pass")
        for name in OPERATOR_NAMES:
            thresholds = EFFECT_THRESHOLDS[OPERATORS[name].conditions[-1]]
            signals = measure_signals(fit_operator(OPERATORS[name], sample), sample, target)
            if signals.outside.norm < thresholds.negligible:
                usable_rank = sum(signal.norm >= thresholds.serious for signal in signals.inside)
                max_rank = min(self.analysis["operators"][name]["rank"], d)
                ranks = range(usable_rank, max_rank + 1)
                tolerated[name].update(classify_range(rank, d, True) for rank in ranks)
        return tolerated


NORMAL, EXPONENTIAL = "normal(0, 1)", "exponential(1)"
MIXED = ["uniform(-2, 2)", "bernoulli(1/2)", EXPONENTIAL, "bernoulli(3/10)"]
PITFALL_POINTS = [[1, "sqrt(2)"], [1, "-sqrt(2)"], [-1, 0]]

EXAMPLES = {
    "threshold": Population(Model("z1 > 0", p=2)),
    "square": Population(Model("z1**2", p=2)),
    "cube": Population(Model("z1**3", p=2)),
    "linear": Population(Model("z1 + e/2", p=2)),
    "pitfall": Population(Model.discrete(PITFALL_POINTS, [0.25, 0.25, 0.5], "z1"), [[1, 0]]),
    "curved": Population(Model("z1 + e/2", predictors=[NORMAL, f"z1**2 + {NORMAL}"])),
    "noise": Population(Model("e", p=2)),
}
MODELS = {
    f"{formula}; {label}": Population(Model(formula, **arguments))
    for formula, label, arguments in [
        ("z1 + e/2", "10 normal", {"p": 10}),
        ("z1 + e/2 > 0", "20 normal", {"p": 20}),
        ("z1**2 + e/2", "10 normal", {"p": 10}),
        ("z1 + z2**2/10 + e/2", "5 normal", {"p": 5}),
        ("z1*z2 + e/2", "15 normal", {"p": 15}),
        ("z1 + exp(z2/2)*e/2", "10 normal", {"p": 10}),
        ("z1 + z2*z3 + e/3", "8 normal", {"p": 8}),
        ("z1 + e/2", "10 t(7)", {"p": 10, "distribution": "t(7)"}),
        ("z1**2 + e/2", "6 t(7)", {"p": 6, "distribution": "t(7)"}),
        ("z1 + z2**2 + e/2", "20 t(9)", {"p": 20, "distribution": "t(9)"}),
        ("z1 + e/2", "5 in a ball", {"p": 5, "distribution": "ball"}),
        ("z1 + e/2", "10 exponential", {"predictors": [EXPONENTIAL] * 10}),
        ("z1 + z2 + e/2", "6 exponential", {"predictors": [EXPONENTIAL] * 6}),
        (
            "z1 + e/2",
            "5, z2 curved",
            {"predictors": [NORMAL, f"z1**2/2 + {NORMAL}", *[NORMAL] * 3]},
        ),
        ("z1 + 2*z2 + z3 + e/2", "8 mixed", {"predictors": MIXED + [NORMAL] * 4}),
        ("z1 + z5**2 + e/2", "12 mixed", {"predictors": MIXED + [NORMAL] * 8}),
        ("z1 + z3*z5 + e/3", "6 mixed", {"predictors": MIXED + [NORMAL] * 2}),
    ]
}


class Outcome(NamedTuple):
    """How one report compares with its population."""

    is_exact: bool  # the dimension and every word
    has_wrong_dimension: bool
    has_wrong_word: bool
    has_inexact_word: bool  # wrong, or right only within the tolerances
    undetermined_verdicts: float  # the fraction of the three
    undetermined_statuses: float


def draw_sample(population, n, seed):
    """Draw `n` rows. Two predictors also get a random affine map."""
    rng = np.random.default_rng([seed, n])
    X, y = population.model.sample(n, rng)
    if X.shape[1] == 2:
        X = X @ rng.normal(size=(2, 2)) + 10 * rng.normal(size=2)
    return X, y


def run_report_checks(X, y, options=None, **roles):
    """Run `sufdim.analyze` without its cross-validation and plots."""
    roles, options = ColumnRoles(response=y, **roles), options or AnalysisOptions()
    subsets, operator_fits = prepare_rows(open_context(X, None, roles, ReadOptions(), options))
    return run_checks(subsets, fit_target(subsets.inliers), operator_fits)


def compute_words(X, y):
    """Return the dimension and the words that `sufdim.analyze` reports."""
    checked = run_report_checks(X, y)
    return len(checked.fit.target.directions), {
        "sufficiency": checked.sufficiency.status,
        **{name: checked.conditions[name].status for name in EFFECT_THRESHOLDS},
        **{name: checked.operators[name].verdict for name in OPERATOR_NAMES},
    }


def compare_words(population, dimension, words):
    is_undetermined = np.array([*words.values()]) == "undetermined"
    inexact = [k for k, word in words.items() if word not in (population.words[k], "undetermined")]
    has_wrong_dimension = dimension != population.analysis["dimension"]
    if dimension < population.analysis["dimension"] and words["sufficiency"] == "fail":
        inexact.remove("sufficiency")
    return Outcome(
        words == population.words and not has_wrong_dimension,
        has_wrong_dimension,
        any(words[name] not in population.tolerated_words[name] for name in inexact),
        bool(inexact),
        is_undetermined[3:].mean(),
        is_undetermined[:3].mean(),
    )


def measure_rates(population, n, runs, first_seed=0):
    """Return the mean of each field of `Outcome` over `runs` samples."""
    outcomes = [
        compare_words(population, *compute_words(*draw_sample(population, n, seed)))
        for seed in range(first_seed, first_seed + runs)
    ]
    return Outcome(*np.mean(outcomes, axis=0))


def print_rates(populations, sizes, runs, first_seed):
    def iterate_rows():
        rows = []
        for name, population in populations.items():
            rows.append([measure_rates(population, n, runs, first_seed) for n in sizes])
            yield [name, *(" / ".join(f"{100 * r:.0f}" for r in cell) for cell in rows[-1])]
        yield ["all", *(" / ".join(f"{100 * r:.1f}" for r in cell) for cell in np.mean(rows, 0))]

    print_table(
        f"Percent of {runs} samples: all exact / wrong dimension / a wrong word / the same without "
        "tolerances / verdicts undetermined / statuses undetermined",
        ["Population", *(f"n = {n:,}" for n in sizes)],
        iterate_rows(),
    )


TABLES = {"examples": (EXAMPLES, [50, 200, 1000, 4000]), "models": (MODELS, [150, 500, 4000])}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for table in arguments.tables or TABLES:
        populations, sizes = TABLES[table]
        print_rates(populations, arguments.sizes or sizes, arguments.runs, arguments.first_seed)

"""Coverage, size and power for CentralSubspace and check_sufficiency, at a nominal 5%.

Run ``python -m benchmarks.central_calibration [--runs N] [SECTION ...]``. Each run is a new random
problem.
"""

import argparse
import warnings
from dataclasses import replace
from itertools import count, islice

import numpy as np
from scipy.signal import lfilter

from benchmarks.common import print_table
from benchmarks.problems import random_problem
from sufdim import CentralSubspace, SufdimWarning, check_sufficiency, principal_angles

# A noise-free fit has no sampling error, and a direction of shape alone is often out of reach.
EXCLUDED_RESPONSES = ("noise-free", "shape")


def iterate_problems(n, p, runs):
    """Yield problems of dimension 1 or 2 with every kind of response."""
    problems = (replace(random_problem(seed), n=n, p=p) for seed in count(10_000 * (p + n)))
    usable = (q for q in problems if 1 <= q.dimension <= 2 and q.response not in EXCLUDED_RESPONSES)
    return islice(usable, runs)


def format_rates(outcomes):
    return [f"{rate:.1%}" for rate in np.mean(outcomes, axis=0)]


def measure_coverage(runs):
    def measure_row(n, p):
        results = []
        for index, problem in enumerate(iterate_problems(n, p, runs)):
            # Mixed predictors make the directions dense, and unmixed ones leave them sparse.
            X, y, truth = problem.draw(mixed=index % 2 == 0)
            fit = CentralSubspace(len(truth)).fit(X, y)
            angle = principal_angles(fit.components_, truth, X).max()
            results.append((angle, fit.stability(X, y).angle))
        angles, bounds = np.transpose(results)
        rates = format_rates(np.c_[angles <= bounds, angles > 2 * bounds, bounds == 90])
        return [f"{n:,} x {p}", runs, *rates, np.median((bounds / angles)[bounds < 90])]

    print_table(
        "The angle bound at the true dimension",
        ["n x p", "Runs", "Covers", "Angle above twice it", "No bound", "Median bound / angle"],
        (
            measure_row(*shape)
            for shape in [(60, 30), (100, 10), (400, 20), (20_000, 10), (30_000, 3)]
        ),
    )


def measure_tests(runs):
    def run_tests(problem):
        X, y, truth = problem.draw(mixed=False)
        fit, d = CentralSubspace(len(truth), shrinkage=0).fit(X, y), len(truth)
        is_rejected = fit.predictor_tests(X, y).p_value < 0.05
        targets = (truth, fit.components_, truth[:-1])
        sufficiency = [check_sufficiency(X, y, target).p_value < 0.05 for target in targets]
        return [is_rejected[d:].mean(), is_rejected[:d].mean(), *sufficiency]

    def measure_row(n, p):
        outcomes = [run_tests(problem) for problem in iterate_problems(n, p, runs)]
        return [f"{n:,} x {p}", runs, *format_rates(outcomes)]

    sufficiency = ["Sufficiency: size, true target", "size, fitted target", "power"]
    print_table(
        "Tests of predictors and of sufficiency",
        ["n x p", "Runs", "Predictor: size", "power", *sufficiency],
        (measure_row(*shape) for shape in [(400, 6), (400, 20), (2_000, 6)]),
    )


def draw_clusters(rng, effect):
    groups = np.arange(60).repeat(5)
    values = rng.normal(size=(60, 6))[groups] + 0.3 * rng.normal(size=(300, 6))
    return values[:, 1:], values[:, 0] + effect * values[:, 1], {"groups": groups}


def draw_series(rng, effect):
    values = lfilter([1], [1, -0.95], rng.normal(size=(1_000, 6)), axis=0)
    return values[:, 1:], values[:, 0] + effect * values[:, 1], {}


def draw_weighted(rng, effect):
    X, weights = rng.normal(size=(300, 5)), np.ceil(1_000 * rng.lognormal(size=300))
    return X, rng.normal(size=300) + effect * X[:, 0], {"sample_weight": weights}


def draw_censored(rng, effect):
    X = rng.normal(size=(300, 5))
    failure, censoring = rng.exponential(np.exp([effect * X[:, 0], 0.5 - X[:, 3] - X[:, 4]]))
    return X, np.minimum(failure, censoring), {"event": failure < censoring}


def measure_rows(runs):
    def run_once(draw, seed):
        outcomes = []
        for effect in (0, 1):
            X, y, arguments = draw(np.random.default_rng([seed, effect]), effect)
            outcomes.append(CentralSubspace().fit(X, y, **arguments).dimension_ == effect)
            outcomes.append(check_sufficiency(X, y, np.empty((0, 5)), **arguments).p_value < 0.05)
        outcomes.append(check_sufficiency(X, y, np.eye(1, 5), **arguments).p_value < 0.05)
        return outcomes

    def measure_row(draw):
        outcomes = [run_once(draw, seed) for seed in range(runs)]
        return [draw.__name__.removeprefix("draw_"), runs, *format_rates(outcomes)]

    signal = ["Signal: dimension 1", "independence rejected", "true target rejected"]
    print_table(
        "Dependent, weighted and censored rows",
        ["Rows", "Runs", "Noise: dimension 0", "independence rejected", *signal],
        map(measure_row, (draw_clusters, draw_series, draw_weighted, draw_censored)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", SufdimWarning)
    sections = {"coverage": measure_coverage, "tests": measure_tests, "rows": measure_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(sections))
    parser.add_argument("--runs", type=int, default=500)
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](arguments.runs)

"""The accuracy of CentralSubspace. Run ``python -m benchmarks.accuracy [SECTION ...]``.

Error is the root mean squared sine of the principal angles, at the true dimension.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np

from benchmarks.common import print_table
from benchmarks.problems import (
    LINKS,
    PREDICTORS,
    RESPONSES,
    SIMULATORS,
    Problem,
    draw_simulator,
    random_problem,
)
from sufdim import (
    PHD,
    SAVE,
    SIR,
    CentralSubspace,
    SubspaceRegressor,
    SufdimError,
    SufdimWarning,
    subspace_distance,
)

# Seeds below this were used while developing the search.
FIRST_SEED = 20_000
# Errors below this count as this, so that noise-free problems do not dominate the geometric means.
MIN_ERROR = 1e-3


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(np.maximum(values, MIN_ERROR)))))


def measure_problem(problem):
    """Return the excess dimension, the error, and the error of the best moment operator."""
    X, y, truth = problem.draw()
    fit, d = CentralSubspace().fit(X, y), len(truth)
    excess = fit.dimension_ - d
    if excess:
        fit = CentralSubspace(d).fit(X, y)
    errors = []
    for operator in (SIR(d), SAVE(d), PHD(d, response="residual")):
        try:
            errors.append(subspace_distance(operator.fit(X, y).components_, truth, X))
        except SufdimError:
            continue  # SIR cannot give more directions than there are classes
    return excess, subspace_distance(fit.components_, truth, X), min(errors)


def summarize_results(results):
    excess, errors, rivals = np.transpose(results)
    error = compute_geometric_mean(errors)
    shares = [f"{np.mean(chosen):.0%}" for chosen in (excess == 0, excess > 0)]
    return [len(results), error, error / compute_geometric_mean(rivals), *shares]


SUMMARY_COLUMNS = [
    "Problems",
    "Error",
    "Against the best of SIR, SAVE, PHD",
    "Right d",
    "Too large",
]


def measure_kinds():
    groups = defaultdict(list)
    for problem in map(random_problem, range(FIRST_SEED, FIRST_SEED + 432)):
        if problem.dimension:
            result = measure_problem(problem)
            labels = f"y: {problem.response}", f"X: {problem.predictors}"
            for label in ("all", f"d = {problem.dimension}", *labels):
                groups[label].append(result)
    rows = ([label, *summarize_results(results)] for label, results in sorted(groups.items()))
    print_table("Random problems, n 200 to 1,000, p 5 to 20", ["Kind", *SUMMARY_COLUMNS], rows)


def measure_sizes():
    def measure_row(n, p, count):
        problems = (random_problem(FIRST_SEED + seed, [(n, p)]) for seed in range(5 * count))
        chosen = [problem for problem in problems if 1 <= problem.dimension <= 2][:count]
        return [
            f"{n:,} x {p}",
            *summarize_results([measure_problem(problem) for problem in chosen]),
        ]

    shapes = [(100, 3, 60), (100, 10, 60), (1000, 50, 24), (10_000, 10, 18), (100_000, 20, 10)]
    print_table(
        "Other sizes, d of 1 or 2", ["n x p", *SUMMARY_COLUMNS], (measure_row(*s) for s in shapes)
    )


def measure_noise():
    responses, laws = list(RESPONSES), list(PREDICTORS)

    def measure_row(n, p):
        problems = [
            Problem("none", responses[k % 18], laws[k % 7], n, p, 0.4, FIRST_SEED + k)
            for k in range(126)
        ]
        zero = [
            CentralSubspace().fit(*problem.draw(mixed=n > p)[:2]).dimension_ == 0
            for problem in problems
        ]
        return [f"{n:,} x {p}", len(zero), f"{np.mean(zero):.1%}"]

    shapes = [(30, 3), (40, 200), (150, 900), (100, 5), (500, 10), (500, 30)]
    rows = (measure_row(*shape) for shape in shapes)
    print_table("Pure noise", ["n x p", "Problems", "Dimension 0"], rows)


def compute_cramer_rao_bound(problem, information):
    """Return the least error for normal predictors when the link and the noise law are known."""
    link, d = LINKS[problem.used][problem.link], problem.used
    u, step = np.random.default_rng(0).normal(size=(d, 200_000)), 1e-4
    slopes = np.array([link(u + step * unit[:, None]) - link(u) for unit in np.eye(d)]) / step
    fisher = slopes @ slopes.T / u.shape[1] / link(u).var() * information / problem.noise**2
    return np.sqrt((problem.p - d) * np.trace(np.linalg.inv(fisher)) / (d * problem.n))


def measure_efficiency():
    # The Fisher information for a shift of each noise law, at the scale that the generator uses.
    information = {"normal": 1.0, "t3": 2 / 3 / 0.7**2, "cauchy": 0.5 / 0.4**2}

    def measure_row(n, level, count):
        ratios = []
        for response in information:
            squares = []
            for k in range(count):
                link = ["line", "wave", "growth", "gate", "additive", "saddle"][k % 6]
                problem = Problem(link, response, "normal", n, 10, level, FIRST_SEED + k)
                X, y, truth = problem.draw()
                error = subspace_distance(
                    CentralSubspace(len(truth)).fit(X, y).components_, truth, X
                )
                squares.append(
                    (error / compute_cramer_rao_bound(problem, information[response])) ** 2
                )
            ratios.append(np.sqrt(np.mean(squares)))
        return [f"{n:,}", level, count, *ratios]

    cases = [(200, 0.4, 24), (500, 0.4, 24), (5_000, 0.4, 12), (5_000, 2.0, 6), (100_000, 0.4, 6)]
    print_table(
        "Error as a multiple of the Cramér-Rao bound, p = 10, six links",
        ["n", "Noise / signal", "Fits each", *(f"{law} noise" for law in information)],
        (measure_row(*case) for case in cases),
    )


def measure_simulators():
    def measure_row(name):
        X, y = draw_simulator(name, 2_500, FIRST_SEED)
        model = SubspaceRegressor().fit(X[:500], y[:500])
        return [name, model.dimension_, f"{model.score(X[500:], y[500:]):.5f}"]

    header = ["Simulator", "d", "Held-out R²"]
    print_table("SubspaceRegressor on 500 noise-free runs", header, map(measure_row, SIMULATORS))


if __name__ == "__main__":
    warnings.simplefilter("ignore", SufdimWarning)
    sections = {
        "wide": measure_kinds,
        "sizes": measure_sizes,
        "noise": measure_noise,
        "bound": measure_efficiency,
        "simulators": measure_simulators,
    }
    for name in sys.argv[1:] or sections:
        sections[name]()

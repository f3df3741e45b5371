"""How often dependent rows are detected, and what SIR then concludes from pure noise.

Run as ``python -m benchmarks.clusters [REPLICATES]``.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.signal import lfilter

import sufdim
from benchmarks.common import print_table
from sufdim.data import detect_clusters, validate_sample


def draw_series(rng, n, p, correlation):
    """Return independent stationary AR(1) columns of unit variance."""
    innovations = rng.normal(size=(n, p))
    innovations[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations, axis=0)


def draw_regression(rng, n, p=5):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, X[:, 0] + X[:, 1] ** 2 + 0.2 * rng.normal(size=n)


def draw_sorted(rng, n, key):
    X, y = draw_regression(rng, n)
    levels, sites = rng.integers(20, size=n), rng.integers(4, size=n)
    if key == "class":
        X, y = X + 3 * rng.normal(size=(20, 5))[levels], levels.astype(str)
    elif key == "categories, then x":
        X = X + rng.normal(size=(20, 5))[levels]
        X, y = np.c_[X, np.eye(20)[levels, 1:], np.eye(4)[sites, 1:]], y + levels + sites
    elif key == "a hidden category":
        X, y = X + 5 * rng.normal(size=(4, 5))[sites], y + 5 * sites
    elif key == "x, with its powers":
        X, y = np.c_[X, X[:, 0] ** 2, X[:, 0] ** 3], np.sin(3 * X[:, 0])
    keys = {
        "y": [y],
        "rounded y": [y if key == "class" else y.round()],
        "class": [levels],
        "a hidden category": [sites],
        "a hidden variable": [X[:, :3].sum(axis=1)],
        "categories, then x": [X[:, 0], sites, levels],
    }
    order = np.lexsort(keys.get(key, [X[:, 0]]))
    return X[order], (keys[key][0] if key == "rounded y" else y)[order]


def draw_discrete(rng, n, p, levels, correlation=0.0):
    latent = np.sqrt(correlation) * rng.normal(size=(n, 1))
    latent = latent + np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X = np.digitize(latent, np.linspace(-2, 2, levels + 1)[1:-1])
    return X, rng.integers(2, size=n)


def draw_factorial(rng, n):
    X = np.resize(np.indices((2, 3, 4)).reshape(3, -1).T, (n, 3))
    return X, X[:, 0] * X[:, 2] + rng.normal(size=n)


def draw_replicates(rng, n, copies=3, noise=0.1, decimals=15, measurement_error=0.0):
    specimens = np.arange(n) // copies
    specimens = specimens if measurement_error else rng.permutation(specimens)
    X = rng.normal(size=(n, 5)).round(decimals)[specimens]
    X += measurement_error * rng.normal(size=(n, 5))
    return X, rng.normal(size=n)[specimens] + noise * rng.normal(size=n)


def draw_visits(rng, n, visits=4, decimals=15, varying_count=0):
    """Return shuffled visits with 4 baseline predictors, the visit number and other readings."""
    subjects, numbers = np.divmod(rng.permutation(n), visits)
    baseline = np.c_[rng.normal(size=(n, 3)).round(decimals), rng.integers(2, size=n)]
    readings = rng.normal(size=(n, varying_count))[subjects] + rng.normal(size=(n, varying_count))
    y = rng.normal(size=n)[subjects] + 0.3 * rng.normal(size=n)
    return np.c_[numbers, baseline[subjects], readings.round(decimals)], y


def draw_derived_columns(rng, n):
    """Return a rounded predictor with functions of it, beside rounded correlated ones."""
    X, y = draw_regression(rng, n)
    x = (10 * X[:, 0]).round()
    return np.c_[x, x**2, np.maximum(x, 0), x // 10, x > 5, X[:, 1:].round(2)], y


def draw_independent_series(rng, n, correlation, response="numeric", series_count=5):
    X, y = rng.normal(size=(n, 5)), draw_series(rng, n, 3, correlation)
    X[:, :series_count] = draw_series(rng, n, series_count, correlation)
    responses = {
        "numeric": y[:, 0],
        "noisy": y[:, 0] + rng.normal(size=n),
        "two classes": np.where(y[:, 0] > 0, "up", "down"),
        "three classes": y.argmax(axis=1).astype(str),
        "volatility": np.exp(y[:, 0]) * rng.normal(size=n),
    }
    return X, responses[response]


def draw_random_walks(rng, n):
    walks = rng.normal(size=(n, 6)).cumsum(axis=0)
    return walks[:, :5], walks[:, 5]


SORT_KEYS = ["y", "rounded y", "x", "x, with its powers", "class", "categories, then x"]
SORT_KEYS += ["a hidden variable", "a hidden category"]
INDEPENDENT = {
    "continuous": draw_regression,
    "continuous, 50 predictors": partial(draw_regression, p=50),
    **{f"sorted by {k}": partial(draw_sorted, key=k) for k in SORT_KEYS},
    "12 binary predictors": partial(draw_discrete, p=12, levels=2),
    "30 correlated binary": partial(draw_discrete, p=30, levels=2, correlation=0.8),
    "8 correlated ratings": partial(draw_discrete, p=8, levels=5, correlation=0.6),
    "3 rounded predictors": partial(draw_discrete, p=3, levels=30, correlation=0.5),
    "rounded, with derived columns": draw_derived_columns,
    "replicated factorial": draw_factorial,
}
RESPONSES = ["noisy", "two classes", "three classes", "volatility"]
DEPENDENT = {
    "6 copies": partial(draw_replicates, copies=6, noise=0),
    "3 replicates": draw_replicates,
    "3 replicates, rounded": partial(draw_replicates, decimals=1),
    "3 adjacent noisy replicates": partial(draw_replicates, measurement_error=0.1),
    "4 visits": draw_visits,
    "2 visits with readings": partial(draw_visits, visits=2, varying_count=2),
    "6 visits with readings, rounded": partial(draw_visits, visits=6, decimals=2, varying_count=2),
    **{f"AR({r})": partial(draw_independent_series, correlation=r) for r in (0.3, 0.5, 0.8, 0.95)},
    **{
        f"AR(0.95), {name}": partial(draw_independent_series, correlation=0.95, response=name)
        for name in RESPONSES
    },
    "AR(0.95) in one predictor": partial(draw_independent_series, correlation=0.95, series_count=1),
    "random walks": draw_random_walks,
}


def measure_detection_rate(draw, n, replicates):
    samples = (validate_sample(*draw(np.random.default_rng(k), n)) for k in range(replicates))
    return float(np.mean([bool(detect_clusters(sample)[1]) for sample in samples]))


def measure_null_rates(draw, n, replicates):
    """Return how often SIR selects dimension 0, and how often its 5% test of that rejects."""
    results = []
    for seed in range(replicates):
        X, y = draw(np.random.default_rng(seed), n)
        fit = sufdim.SIR().fit(X, y)
        p_value = fit.dimension_test(X, y, max_dimension=0).p_value[0]
        results.append([fit.dimension_ == 0, p_value < 0.05])
    return np.mean(results, axis=0).tolist()


def measure_walk_rates(n, p, replicates):
    """Return how often CentralSubspace finds a direction, for each kind of response."""
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        X, walk = np.hsplit(rng.normal(size=(n, p + 1)).cumsum(axis=0), [p])
        x, walk, noise = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std(), walk[:, 0], rng.normal(size=n)
        responses = [walk, walk + walk.std() * noise / 2, X[:, 0] + walk / 2, x**2 + noise / 2]
        found.append([sufdim.CentralSubspace().fit(X, y).dimension_ > 0 for y in responses])
    return np.mean(found, axis=0).tolist()


def main(replicates=500):
    warnings.simplefilter("ignore", sufdim.SufdimWarning)
    sizes = [180, 1000, 6000]
    header = ["rows", *(f"n = {n:,}" for n in sizes)]
    for title, designs in [("False alarms", INDEPENDENT), ("Detections", DEPENDENT)]:
        rows = (
            [name, *(measure_detection_rate(draw, n, replicates) for n in sizes)]
            for name, draw in designs.items()
        )
        print_table(f"{title}, of {replicates} samples", header, rows)
    rows = ([name, *measure_null_rates(draw, 1000, replicates)] for name, draw in DEPENDENT.items())
    print_table("SIR on noise, n = 1,000", ["rows", "dimension 0", "5% test rejects"], rows)
    count = replicates // 5
    header = ["n x p", "unrelated", "unrelated, noisy", "linear + walk", "quadratic + noise"]
    shapes = [(200, 5), (200, 20), (1000, 2)]
    rows = ([f"{n} x {p}", *measure_walk_rates(n, p, count)] for n, p in shapes)
    print_table(f"Random walks with a direction, of {count} samples", header, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

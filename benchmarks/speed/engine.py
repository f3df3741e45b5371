"""SIR, SAVE and PHD beside statsmodels, sliced and one X.T @ X, for every kind of container.

Run as ``python -m benchmarks.speed.engine [ROWSxCOLUMNS ...] [OPERATOR ...]``.
"""

import os
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from threadpoolctl import threadpool_limits

import sufdim
from benchmarks.common import measure_peak_megabytes, measure_seconds, print_table
from benchmarks.peers import SLICED, STATSMODELS

SHAPES = [(700, 8), (15_000, 16), (400_000, 40), (1_000_000, 10), (1_000_000, 50), (200_000, 300)]
ESTIMATORS = {"SIR": sufdim.SIR(2, 10), "SAVE": sufdim.SAVE(2, 10), "PHD": sufdim.PHD(2)}
CONTAINERS = {
    "row-major": lambda X: X,
    "offset 100": lambda X: X + 100,
    "column-major": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame({f"x{j}": column for j, column in enumerate(X.T)}),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


def make_problem(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n)


def time_fastest_peer(name, X, y):
    """Take each peer at its better thread count: contending BLAS pools can slow it tenfold."""
    fits = [partial(peer[name], X, y) for peer in (STATSMODELS, SLICED) if name in peer]
    with threadpool_limits(1):
        times = {fit: measure_seconds(fit, 0.02) for fit in fits}
    best = min(times.values())
    contenders = [fit for fit in fits if times[fit] <= os.process_cpu_count() * best]
    return min(best, *(measure_seconds(fit, 0.02) for fit in contenders))


def iterate_speed_rows(n, p, names):
    X, y = make_problem(n, p)
    gram = measure_seconds(lambda: X.T @ X, 0.5)
    containers = [convert(X) for convert in CONTAINERS.values()]
    # Short fits are timed in rounds, so that a change in the machine's speed affects all alike.
    round_count, budget = (1, 0.6) if n * p > 1_000_000 else (10, 0.03)
    for name in names:
        fits = [partial(ESTIMATORS[name].fit, data, y) for data in containers]
        rounds = [
            [time_fastest_peer(name, X, y), *(measure_seconds(fit, budget) for fit in fits)]
            for _ in range(round_count)
        ]
        peer, *times = np.min(rounds, axis=0)
        memory = measure_peak_megabytes(fits[0]) / (X.nbytes / 1e6)
        ratios = [peer / time for time in times]
        yield f"{n:,} x {p}", name, 1000 * times[0], *ratios, times[0] / gram, memory


def main(arguments):
    names = [name for name in arguments if name in ESTIMATORS] or list(ESTIMATORS)
    shapes = [tuple(map(int, each.split("x"))) for each in arguments if each not in ESTIMATORS]
    warnings.simplefilter("ignore")
    print_table(
        "Times faster than the faster peer's fit to a row-major array",
        ["n x p", "operator", "ms", *CONTAINERS, "time / X.T @ X", "extra memory / X"],
        (row for shape in shapes or SHAPES for row in iterate_speed_rows(*shape, names)),
    )


if __name__ == "__main__":
    main(sys.argv[1:])

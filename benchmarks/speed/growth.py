"""How time and memory grow at ten times the rows, columns, levels, classes and responses.

Run as ``python -m benchmarks.speed.growth [CALL ...]``, where a call is a name such as SIR.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import sufdim
from benchmarks.common import measure_peak_megabytes, measure_seconds, print_table
from sufdim.io import ColumnRoles, open_dataset

BASE_SIZES = {"rows": 20_000, "columns": 10, "levels": 10, "classes": 0, "responses": 1}
# Each pair replaces one of the sizes above.
STEPS = {
    "rows": (20_000, 200_000),
    "columns": (10, 100),
    "levels": (10, 100),
    "classes": (4, 40),
    "responses": (2, 20),
}
ESTIMATORS = ["SIR", "SAVE", "PHD", "DirectionalRegression", "CUME", "IHT", "IRE", "SparseSIR"]


def draw_table(rows, columns, levels, classes, responses):
    """Return skewed numbers beside one category, and a response that depends on both."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.gamma(6, size=(rows, columns)) / 6**0.5, rng.integers(levels, size=rows)
    X = pd.DataFrame(numbers).add_prefix("x").assign(site=[f"site {code}" for code in codes])
    signal = numbers[:, 0] + (numbers[:, 1] - 2.5) ** 2 / 2 + codes % 2
    y = (signal[:, None] + rng.normal(size=(rows, responses))).squeeze()
    return X, pd.qcut(y, classes, labels=False).astype(str) if classes else y


def read_with_missing_values(X, y):
    incomplete = X.mask(np.random.default_rng(0).random(X.shape) < 0.03)
    return lambda: open_dataset(incomplete, ColumnRoles(y)).load()


def bind_fit(name, X, y):
    return partial(getattr(sufdim, name)().fit, X, y)


def bind_method(name, X, y):
    return partial(getattr(sufdim.SAVE(2).fit(X, y), name), X, y)


CALLS = {
    "imputation": read_with_missing_values,
    **{name: partial(bind_fit, name) for name in [*ESTIMATORS, "CentralSubspace"]},
    **{
        name: partial(bind_method, name)
        for name in ["dimension_test", "predictor_tests", "stability"]
    },
    "analyze": lambda X, y: partial(sufdim.analyze, X, y),
}


def measure_call(name):
    """Return the base time and memory, then each factor of growth in time and in memory."""
    cells = []
    for size, pair in STEPS.items():
        try:
            calls = [CALLS[name](*draw_table(**BASE_SIZES | {size: count})) for count in pair]
            times = [measure_seconds(call, 0.3) for call in calls]
        except sufdim.InputError:  # this kind of response is not supported
            cells.append(None)
            continue
        peaks = [measure_peak_megabytes(call) for call in calls]
        cells = cells or [1000 * times[0], peaks[0]]
        cells.append(f"{times[1] / times[0]:.1f}, {peaks[1] / peaks[0]:.1f}")
    return name, *cells


if __name__ == "__main__":
    warnings.simplefilter("ignore", sufdim.SufdimWarning)
    print_table(
        "Growth in time and in memory, from 20,000 rows with 10 numbers and 10 levels",
        ["call", "ms", "MB", *(f"{size}, {a:,} to {b:,}" for size, (a, b) in STEPS.items())],
        map(measure_call, sys.argv[1:] or CALLS),
    )

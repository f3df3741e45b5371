"""What each heuristic of CentralSubspace contributes: the results with it switched off.

Run ``python -m benchmarks.ablation [CONSTANT ...]``. Every row fits the same problems, so the
differences between rows are paired.
"""

import sys
import time
import warnings
from itertools import count, islice
from unittest.mock import patch

import numpy as np

from benchmarks.common import print_table
from benchmarks.problems import random_problem
from benchmarks.real_tables import TABLES, encode_response, load_table, smooth_scores
from sufdim import CentralSubspace, principal_angles
from sufdim.central import config

# The value of each constant at which its heuristic has no effect.
NEUTRAL_VALUES = {
    "DECISIVE_GAIN": -np.inf,
    "PRIOR_DAMPING": 0.0,
    "NEGLIGIBLE_INDEX_VARIANCE": np.inf,
    "DIMENSION_PENALTIES": (2.0,),
    "MIN_RESOLUTION": 1e-6,
    "MAX_INDICATOR_GAP": np.inf,
    "MAX_NOISE_COMPONENTS": 1,
    "MIN_TRANSFORM_GAIN": np.inf,
    "SHAPE_GAIN": np.inf,
    "LABEL_NOISE_PROBABILITY": 1e-9,
}
SIZES = ((100, 10), (200, 6), (300, 15), (500, 8))
PROBLEM_COUNT = 90
MAX_TABLE_ROWS = 750


def measure_problem(problem):
    """Return the excess dimension, and the log error of the directions that were found."""
    X, y, truth = problem.draw(mixed=problem.seed % 4 == 0)
    fit = CentralSubspace().fit(X, y)
    if not len(truth) or not fit.dimension_:
        return fit.dimension_ - len(truth), 0.0
    sines = np.sin(np.radians(principal_angles(fit.components_, truth, X)))
    missed_count = max(len(truth) - fit.dimension_, 0)
    error = np.sqrt((np.square(sines).sum() + missed_count) / len(truth))
    return fit.dimension_ - len(truth), np.log(max(error, 1e-3))


def measure_table(X, y):
    """Return the dimension and the log loss of a fixed smoother on the last third of the rows."""
    split = 2 * len(y) // 3
    fit = CentralSubspace().fit(X[:split], y[:split])
    predictions = smooth_scores(fit.transform(X[:split]), y[:split], fit.transform(X[split:]))
    errors = predictions.reshape(len(y) - split, -1) - encode_response(y)[split:]
    return fit.dimension_, np.log(np.square(errors).mean())


def iterate_rows(names):
    problems = list(islice((random_problem(seed, SIZES) for seed in count(70_000)), PROBLEM_COUNT))
    tables = [load_table(name, columns, MAX_TABLE_ROWS) for name, columns in TABLES.items()]
    reference = None
    for name in [None, *names]:
        start = time.process_time()
        with patch.dict(vars(config), {name: NEUTRAL_VALUES[name]} if name else {}):
            excess, errors = np.transpose([measure_problem(problem) for problem in problems])
            dimensions, losses = np.transpose([measure_table(X, y) for X, y in tables])
        logs = np.array([errors.mean(), losses.mean(), np.log(time.process_time() - start)])
        reference = logs if reference is None else reference
        counts = [int(np.sum(excess < 0)), int(np.sum(excess > 0)), int(dimensions.sum())]
        yield [name or "Nothing", *counts, *np.exp(logs - reference)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    counts = ["d too small", "d too large", "Directions on real tables"]
    print_table(
        f"{PROBLEM_COUNT} simulated problems and {len(TABLES)} real tables",
        ["Switched off", *counts, "Error ratio", "Real loss ratio", "Time ratio"],
        iterate_rows(sys.argv[1:] or NEUTRAL_VALUES),
    )

"""The size of the sufficiency and condition tests on weighted and dependent rows."""

import warnings

import numpy as np

import sufdim
from benchmarks.calibration.dependence import PREDICTOR_COUNT, SETTINGS
from benchmarks.calibration.designs import NOISE_STD, format_percentage
from benchmarks.calibration.tests import LEVEL
from benchmarks.common import print_table


def draw_rejections(setting, rng):
    columns, options = SETTINGS[setting](rng)
    X, noise = columns[:, :-1], NOISE_STD * columns[:, -1]
    target = np.eye(1, PREDICTOR_COUNT)
    conditions = sufdim.check_conditions(X, target, **options)
    results = [
        sufdim.check_sufficiency(X, noise, target[:0], **options),
        sufdim.check_sufficiency(X, X[:, 0] + np.sin(X[:, 0]) + noise, target, **options),
        conditions.linearity,
        conditions.constant_variance,
    ]
    return [result.p_value <= LEVEL for result in results]


def measure_row(setting, replications):
    rng = np.random.default_rng(0)
    rejections = np.array([draw_rejections(setting, rng) for _ in range(replications)])
    return [setting, *map(format_percentage, rejections.T)]


def main(replications):
    warnings.simplefilter("ignore", sufdim.SufdimWarning)
    print_table(
        f"True nulls rejected: % of {replications:,} replications, at a nominal 5%",
        ["rows", "sufficiency, d = 0", "sufficiency, d = 1", "linearity", "constant variance"],
        (measure_row(setting, replications) for setting in SETTINGS),
    )

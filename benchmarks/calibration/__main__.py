"""Run as ``python -m benchmarks.calibration [PART ...]``, with parts named as in `PARTS`."""

import argparse

from benchmarks.calibration import checks, clusters, coverage, dependence, dimension, methods, tests

PARTS = {
    "tests": tests.main,
    "methods": methods.main,
    "coverage": coverage.main,
    "checks": checks.main,
    "clusters": clusters.main,
    "dependence": dependence.main,
    "dimension": dimension.main,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS))
parser.add_argument("--replications", type=int, default=2000)
options = parser.parse_args()
for part in options.parts:
    PARTS[part](options.replications)

"""The Python peers, each as a function of X and y, at 10 slices and 2 components."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
from packaging.version import parse
from statsmodels.regression import dimred


def import_sliced():
    """Import sliced 0.7, which needs names that NumPy and setuptools have dropped."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from numpy.core import numeric

        np.int = int  # noqa: NPY001
        numeric.ComplexWarning = np.exceptions.ComplexWarning
        sys.modules["pkg_resources"] = SimpleNamespace(parse_version=parse)
        import sliced
    return sliced


sliced = import_sliced()

STATSMODELS = {
    "SIR": lambda X, y: dimred.SIR(y, X).fit(slice_n=len(y) // 10),
    "SAVE": lambda X, y: dimred.SAVE(y, X).fit(slice_n=len(y) // 10),
    "PHD": lambda X, y: dimred.PHD(y, X).fit(),
}
SLICED = {
    "SIR": lambda X, y: sliced.SlicedInverseRegression(2, n_slices=10).fit(X, y),
    "SAVE": lambda X, y: sliced.SlicedAverageVarianceEstimation(2, n_slices=10).fit(X, y),
}

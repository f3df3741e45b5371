"""Sufficient dimension reduction that says what can be trusted.

Public names load on first use, so importing sufdim costs next to nothing.
"""

lazy from sufdim.analysis.saved_model import Reduction, load, save
lazy from sufdim.central import check_sufficiency
lazy from sufdim.checks import check_conditions
lazy from sufdim.estimators.central import CentralSubspace
lazy from sufdim.estimators.operators import CUME, IHT, IRE, PHD, SAVE, SIR, DirectionalRegression
lazy from sufdim.estimators.pooled import PooledMoments, compute_moments, load_moments
lazy from sufdim.estimators.prediction import SubspaceClassifier, SubspaceRegressor
lazy from sufdim.estimators.sparse import SparseSIR
lazy from sufdim.report import Report, analyze
lazy from sufdim.utils.errors import InputError, SufdimError, SufdimWarning
lazy from sufdim.utils.linalg import principal_angles, subspace_distance

__version__ = "0.2.0"
__all__ = [
    "CUME",
    "IHT",
    "IRE",
    "PHD",
    "SAVE",
    "SIR",
    "CentralSubspace",
    "DirectionalRegression",
    "InputError",
    "PooledMoments",
    "Reduction",
    "Report",
    "SparseSIR",
    "SubspaceClassifier",
    "SubspaceRegressor",
    "SufdimError",
    "SufdimWarning",
    "analyze",
    "check_conditions",
    "check_sufficiency",
    "compute_moments",
    "load",
    "load_moments",
    "principal_angles",
    "save",
    "subspace_distance",
]

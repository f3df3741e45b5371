"""The central subspace, estimated without the linearity and constant variance conditions.

`subspace` is the entry point, and `pipeline` orders the steps. `preparation` standardizes the rows,
with `factors` for indicators and `wide` for very many predictors. `selection` chooses the dimension
among the fits that `search` finds from the starts of `initialization`, and `extension` carries one
to more rows. `optimizer` maximizes the `likelihood` of one of the `families` under the `prior`.
`covariance` bounds the error, and `prediction` turns a fit into a predictor.
"""

lazy from sufdim.central.config import MAX_DIMENSION
lazy from sufdim.central.covariance import Uncertainty, estimate_uncertainty
lazy from sufdim.central.curves import Curve, SplineTransform
lazy from sufdim.central.linalg import whiten_variables
lazy from sufdim.central.pipeline import FitOptions, Solution
lazy from sufdim.central.prediction import PredictiveModel
lazy from sufdim.central.series import has_few_blocks
lazy from sufdim.central.smoother import Smoother, make_smoother_basis
lazy from sufdim.central.subspace import (
    DimensionPath,
    SubspaceFit,
    apply_spline,
    build_model,
    fit_central_subspace,
    fit_link,
    fit_subspace_with_solution,
    refit_subspace,
)
lazy from sufdim.central.sufficiency import Sufficiency, check_sufficiency, evaluate_sufficiency
lazy from sufdim.central.validation import (
    CrossValidation,
    Fold,
    cross_validate,
    split_folds,
)

__all__ = [
    "MAX_DIMENSION",
    "CrossValidation",
    "Curve",
    "DimensionPath",
    "FitOptions",
    "Fold",
    "PredictiveModel",
    "Smoother",
    "Solution",
    "SplineTransform",
    "SubspaceFit",
    "Sufficiency",
    "Uncertainty",
    "apply_spline",
    "build_model",
    "check_sufficiency",
    "cross_validate",
    "estimate_uncertainty",
    "evaluate_sufficiency",
    "fit_central_subspace",
    "fit_link",
    "fit_subspace_with_solution",
    "has_few_blocks",
    "make_smoother_basis",
    "refit_subspace",
    "split_folds",
    "whiten_variables",
]

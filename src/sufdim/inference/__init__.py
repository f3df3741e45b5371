"""Tests of dimension and of predictors, dimension estimates, and resampling intervals."""

lazy from sufdim.inference.censoring import has_dependent_censoring
lazy from sufdim.inference.coordinates import (
    Adjustment,
    CoordinateTest,
    CoordinateTester,
    Elimination,
    PredictorSelection,
    PredictorTests,
    make_coordinate_tester,
    run_backward_elimination,
    run_predictor_tests,
)
lazy from sufdim.inference.dimension import (
    DimensionTest,
    DimensionTestMethod,
    get_slice_rank_limit,
    run_dimension_test,
)
lazy from sufdim.inference.hypotheses import (
    Hypotheses,
    compute_response_features,
    get_unsupported_reason,
    make_hypotheses,
)
lazy from sufdim.inference.intervals import (
    Importance,
    Loadings,
    Stability,
    compute_importance,
    compute_loadings,
    compute_stability,
)
lazy from sufdim.inference.null_distribution import QuadraticFormTest
lazy from sufdim.inference.resampling import (
    Jackknife,
    Replicates,
    check_cluster_count,
    run_bootstrap,
)
lazy from sufdim.inference.selection import (
    DimensionCurve,
    SliceSensitivity,
    choose_components,
    choose_dimension,
    compute_augmentation,
    compute_ladle,
    compute_slice_sensitivity,
)
lazy from sufdim.inference.training_data import (
    check_same_count,
    check_same_fingerprint,
    check_same_moments,
    compute_fingerprint,
)

__all__ = [
    "Adjustment",
    "CoordinateTest",
    "CoordinateTester",
    "DimensionCurve",
    "DimensionTest",
    "DimensionTestMethod",
    "Elimination",
    "Hypotheses",
    "Importance",
    "Jackknife",
    "Loadings",
    "PredictorSelection",
    "PredictorTests",
    "QuadraticFormTest",
    "Replicates",
    "SliceSensitivity",
    "Stability",
    "check_cluster_count",
    "check_same_count",
    "check_same_fingerprint",
    "check_same_moments",
    "choose_components",
    "choose_dimension",
    "compute_augmentation",
    "compute_fingerprint",
    "compute_importance",
    "compute_ladle",
    "compute_loadings",
    "compute_response_features",
    "compute_slice_sensitivity",
    "compute_stability",
    "get_slice_rank_limit",
    "get_unsupported_reason",
    "has_dependent_censoring",
    "make_coordinate_tester",
    "make_hypotheses",
    "run_backward_elimination",
    "run_bootstrap",
    "run_dimension_test",
    "run_predictor_tests",
]

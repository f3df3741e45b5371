"""What a reduction is worth on held-out rows: scores, baselines, importance and patterns."""

lazy from sufdim.evaluation.baselines import start_baselines
lazy from sufdim.evaluation.importance import VariableImportance, compute_variable_importance
lazy from sufdim.evaluation.losses import (
    Estimate,
    HeldOutLoss,
    Split,
    encode_binary_response,
    encode_response,
)
lazy from sufdim.evaluation.patterns import (
    MAX_OPPOSING_VARIATION,
    TREND_BIN_COUNT,
    DirectionPattern,
    Trend,
    describe_directions,
    find_rotation,
    winsorize_columns,
)
lazy from sufdim.evaluation.ridge import encode_strata, expand_scores, fit_ridge
lazy from sufdim.evaluation.scores import (
    MIN_SKILL_KEPT,
    NEGLIGIBLE_DIFFERENCE,
    HeldOutEvaluator,
    ModelScore,
    Prediction,
)

__all__ = [
    "MAX_OPPOSING_VARIATION",
    "MIN_SKILL_KEPT",
    "NEGLIGIBLE_DIFFERENCE",
    "TREND_BIN_COUNT",
    "DirectionPattern",
    "Estimate",
    "HeldOutEvaluator",
    "HeldOutLoss",
    "ModelScore",
    "Prediction",
    "Split",
    "Trend",
    "VariableImportance",
    "compute_variable_importance",
    "describe_directions",
    "encode_binary_response",
    "encode_response",
    "encode_strata",
    "expand_scores",
    "find_rotation",
    "fit_ridge",
    "start_baselines",
    "winsorize_columns",
]

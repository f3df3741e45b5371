"""Checks of the conditions, moments and rows that the operators depend on."""

lazy from sufdim.checks.blocks import BlockUStatistic, assign_blocks
lazy from sufdim.checks.box_cox import fit_power_transform
lazy from sufdim.checks.conditions import (
    EFFECT_THRESHOLDS,
    SIGNIFICANT_LEVEL,
    SUGGESTIVE_LEVEL,
    ConditionCheck,
    Conditions,
    EffectThresholds,
    check_conditions,
    evaluate_conditions,
    evaluate_wide_conditions,
)
lazy from sufdim.checks.containment import OperatorSignals, Signal, measure_signals
lazy from sufdim.checks.influence import (
    compute_case_influence,
    count_rotated_directions,
    report_influential_rows,
)
lazy from sufdim.checks.leaks import find_leaking_predictors
lazy from sufdim.checks.outliers import Outlier, OutlierScorer, find_dominant_rows, find_outliers
lazy from sufdim.checks.power_assessment import PowerTransformAssessment, assess_power_transform
lazy from sufdim.checks.power_transform import PowerTransform
lazy from sufdim.checks.profiles import ConditionProfile
lazy from sufdim.checks.tails import check_tails

__all__ = [
    "EFFECT_THRESHOLDS",
    "SIGNIFICANT_LEVEL",
    "SUGGESTIVE_LEVEL",
    "BlockUStatistic",
    "ConditionCheck",
    "ConditionProfile",
    "Conditions",
    "EffectThresholds",
    "OperatorSignals",
    "Outlier",
    "OutlierScorer",
    "PowerTransform",
    "PowerTransformAssessment",
    "Signal",
    "assess_power_transform",
    "assign_blocks",
    "check_conditions",
    "check_tails",
    "compute_case_influence",
    "count_rotated_directions",
    "evaluate_conditions",
    "evaluate_wide_conditions",
    "find_dominant_rows",
    "find_leaking_predictors",
    "find_outliers",
    "fit_power_transform",
    "measure_signals",
    "report_influential_rows",
]

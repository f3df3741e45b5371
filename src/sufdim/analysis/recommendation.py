"""Whether the target is complete, and the one method that a report recommends."""

from collections.abc import Mapping

import numpy as np

from sufdim.analysis.context import AnalysisContext
from sufdim.analysis.results import Completeness, OperatorAssessment, Recommendation, Target
from sufdim.analysis.target import TargetFit
from sufdim.central import Sufficiency, has_few_blocks
from sufdim.evaluation import MIN_SKILL_KEPT, Prediction
from sufdim.utils.errors import Message

# Derived: beyond this angle in degrees, an estimate is nearer to the complement than to the target.
MAX_ANGLE_BOUND = 45.0
# Conventional: an operator is as precise as the target if its bound exceeds it by fewer degrees.
ANGLE_BOUND_TOLERANCE = 5.0


def classify_completeness(
    fit: TargetFit, sufficiency: Sufficiency, prediction: Prediction | None
) -> Completeness:
    """Combine the held-out comparison and the test of sufficiency into one state."""
    if fit.whitening is not None and len(fit.target.directions) == fit.whitening.rank:
        return "full_space"
    if prediction is not None and prediction.falls_short:
        return "loses_skill" if sufficiency.status == "fail" else "fit_falls_short"
    if sufficiency.status == "fail":
        return "misses_little"
    return "complete" if sufficiency.status == "pass" else "unknown"


def recommend_method(
    context: AnalysisContext,
    fit: TargetFit,
    sufficiency: Sufficiency,
    completeness: Completeness,
    results: Mapping[str, OperatorAssessment],
    prediction: Prediction | None,
) -> Recommendation:
    """Return the first rule that applies: a reason for caution, an operator, or the target."""
    target, dimension = fit.target, len(fit.target.directions)
    practical = prediction.practical_dimension if prediction else dimension
    has_skill = prediction is not None and prediction.has_skill

    def recommend(method: str | None, advice: str, reason: str, **fields: object) -> Recommendation:
        return Recommendation(
            method, Message(f"advice.{advice}", **fields), Message(f"because.{reason}", **fields)
        )

    if not target.converged:
        return recommend(None, "do_not_rely", "not_converged")
    if not dimension:
        if has_few_blocks(context.sample):
            return recommend(None, "differences", "few_blocks")
        if prediction is not None and prediction.falls_short:
            return recommend(None, "flexible", "no_direction")
        if completeness == "complete":
            return recommend(None, "none", "noise")
        return recommend(None, "more_rows", "low_power")
    if completeness == "full_space" and practical == dimension:
        return recommend(None, "keep_all", "full_space")
    if target.origin == "given" and sufficiency.status == "fail" and fit.whitening is not None:
        sizes = np.abs(np.asarray(sufficiency.direction) * fit.whitening.scales)
        names = [context.names[j] for j in np.argsort(-sizes)[:3] if sizes[j] > sizes.max() / 2]
        return recommend(None, "widen_target", "insufficient", names=names)
    is_precise = target.angle_bounds[practical - 1] <= MAX_ANGLE_BOUND
    if prediction is not None and _loses_much(prediction):
        if is_precise:
            return recommend("target", "summary_only", "flexible_better")
        return recommend(None, "flexible", "imprecise")
    if context.is_wide:
        if has_skill:
            return recommend("target", "predict_only", "wide")
        return recommend(None, "more_rows", "unconfirmed")
    if not is_precise:
        angle = target.round_angle_bound(practical)
        advice = "predict_only" if has_skill else "tentative"
        return recommend(None, advice, "wide_bound" if angle else "no_bound", angle=angle)
    if operator := _select_operator(target, results, has_skill):
        result = results[operator]
        cost = result.cost if has_skill else None
        return recommend(
            operator,
            "operator",
            "adequate" if cost else "guaranteed",
            title=result.title,
            dimension=cost.adequate_dimension if cost else dimension,
            is_guaranteed=bool(result.guaranteed) and result.verdict != "outside",
        )
    if prediction is not None and not has_skill and target.origin != "given":
        return recommend("target", "describe_only", "no_skill")
    advice = "given" if target.origin == "given" else "estimated"
    reason = "none_adequate" if has_skill else "none_guaranteed"
    return recommend("target", advice, reason, dimension=practical)


def _loses_much(prediction: Prediction) -> bool:
    reduced, full = (
        each.score.value - prediction.chance for each in (prediction.model, prediction.flexible)
    )
    return prediction.falls_short and reduced < MIN_SKILL_KEPT * full


def _select_operator(
    target: Target, results: Mapping[str, OperatorAssessment], has_skill: bool
) -> str | None:
    """Return the adequate operator with the fewest directions and conditions, if there is one.

    Adequacy is measured on held-out rows. Where those show no skill, theory must guarantee it.
    """
    # Held-out skill counts the mean and the spread, so it cannot vouch for a direction of shape.
    is_measurable = has_skill and all(pattern.effect != "shape" for pattern in target.patterns)
    candidates = {}
    for name, result in results.items():
        max_bound = target.angle_bound + ANGLE_BOUND_TOLERANCE
        is_precise = target.origin == "given" or result.angle_bound <= max_bound
        is_proven = result.verdict == "recovers" and result.guaranteed and is_precise
        count = (
            (result.cost and result.cost.adequate_dimension) if has_skill else len(target.patterns)
        )
        if count and result.reliable and result.verdict != "blind" and (is_measurable or is_proven):
            candidates[name] = (count, not is_proven, len(result.conditions))
    return min(candidates, key=candidates.__getitem__, default=None)

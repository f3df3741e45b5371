"""Cross-validation of the target, the operators and the spline transformation on the same folds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from sufdim.analysis.context import AnalysisContext
from sufdim.analysis.results import OperatorCost, Target
from sufdim.analysis.target import TargetFit, fit_fixed_model
from sufdim.central import (
    Fold,
    PredictiveModel,
    Solution,
    SplineTransform,
    apply_spline,
    cross_validate,
    fit_central_subspace,
    split_folds,
)
from sufdim.data import Sample
from sufdim.evaluation import (
    MIN_SKILL_KEPT,
    NEGLIGIBLE_DIFFERENCE,
    HeldOutEvaluator,
    Prediction,
    Split,
    VariableImportance,
    compute_variable_importance,
    start_baselines,
)
from sufdim.operators import Operator, fit_operator
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.parallel import TaskPool, limit_blas_threads
from sufdim.utils.progress import track_progress
from sufdim.utils.types import BoolArray, FloatArray, IntArray

FOLD_COUNT = 3
# Derived: this many held-out rows give R² a standard error of about 0.02, so further folds of a
# large sample are not fitted.
SUFFICIENT_HELD_OUT_ROWS = 1_600
# Conventional: the fewest rows, and clusters, that are cross-validated.
MIN_ROWS, MIN_CLUSTERS = 20, 8
# Conventional: an adequate operator loses at most 5% of the skill, and at most this fraction at
# the upper end of its interval.
MAX_PLAUSIBLE_SKILL_LOST = 0.15
MAX_SCORED_RESPONSES = 10
# Conventional: a score is reported without its most extreme rows if these are at most this many and
# this fraction of the rows, hold half of the variance, and change the score by this much.
MAX_DOMINANT_ROWS, MAX_DOMINANT_FRACTION, MIN_SCORE_CHANGE = 5, 0.01, 0.1
# This bounds the time of the trial of the spline transformation, whose score is then conservative.
MAX_SPLINE_DIMENSION = 2


@dataclass(frozen=True, eq=False)
class HeldOutResults:
    """What cross-validation measured. All is empty if there are too few rows."""

    prediction: Prediction | None
    importance: tuple[VariableImportance, ...]
    costs: Mapping[str, OperatorCost]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, eq=False)
class HeldOutPlan:
    """The folds and their baselines, neither of which depends on the target."""

    indices: Sequence[tuple[IntArray, IntArray]]  # of the training and the held-out rows
    first_mask: BoolArray | None  # see `FoldSplits`
    splits: Sequence[Split]  # with only the responses that are scored
    get_baselines: Callable[[], list[tuple[FloatArray, FloatArray]]]


def plan_held_out(context: AnalysisContext, pool: TaskPool) -> HeldOutPlan | None:
    """Assign the folds and start the baselines; return None if the rows are too few."""
    sample, seed = context.labeled_sample, context.random_state
    has_few_clusters = (
        sample.clusters is not None and len(np.unique(sample.clusters)) < MIN_CLUSTERS
    )
    if sample.n_rows < MIN_ROWS or has_few_clusters:
        return None
    indices, first_mask = split_folds(sample, FOLD_COUNT, seed)
    indices, scored = indices[: _count_folds(sample)], _select_responses(sample)
    splits = [Split(scored.take(train), scored.take(test)) for train, test in indices]
    return HeldOutPlan(indices, first_mask, splits, start_baselines(splits, seed, pool))


@limit_blas_threads()
def evaluate_held_out(
    context: AnalysisContext, fit: TargetFit, plan: HeldOutPlan | None, pool: TaskPool
) -> HeldOutResults:
    """Refit the target in each fold, unless the user gave it, and score everything."""
    if plan is None:
        return HeldOutResults(None, (), {}, ())
    target, sample, dimension = fit.target, context.labeled_sample, len(fit.target.directions)
    folds = _fit_folds(context, target, fit.solution, plan)
    by_dimension = list(zip(*(fold.models for fold in folds), strict=True))
    selected = [fold.selected for fold in folds] if dimension else by_dimension[0]
    evaluator = HeldOutEvaluator(plan.splits, by_dimension)
    prediction = evaluator.summarize(selected, plan.get_baselines(), target.origin != "given")
    if np.isnan(prediction.model.score.value):  # The held-out response is constant.
        return HeldOutResults(None, (), {}, ())
    get_importance = pool.submit(
        compute_variable_importance,
        plan.splits,
        by_dimension[-1],
        context.variables,
        context.random_state,
    )
    trains = [sample.take(train) for train, _ in plan.indices]
    pending_costs = {
        operator.name: pool.submit(
            _measure_cost, context, evaluator, operator, trains, prediction.practical_dimension
        )
        for operator in context.options.selected_operators
        if dimension and not context.is_wide
    }
    if _select_responses(sample) is sample:
        findings = tuple(_suggest_splines(context, target, evaluator, folds, prediction))
    else:
        findings = (Finding("responses_sampled", count=MAX_SCORED_RESPONSES),)
    findings += tuple(_check_dominant_rows(evaluator, selected, prediction))
    costs = {
        name: cost
        for name, get_cost in track_progress(pending_costs.items(), "Scoring operators")
        if (cost := get_cost())
    }
    return HeldOutResults(prediction, get_importance(), costs, findings)


def _check_dominant_rows(
    evaluator: HeldOutEvaluator, selected: Sequence[PredictiveModel], prediction: Prediction
) -> Iterator[Finding]:
    """Report a few responses that decide R², whose interval cannot show that."""
    loss = evaluator.loss
    if loss.kind != "numeric":
        return
    shares = loss.weights * loss.null_losses / (loss.weights @ loss.null_losses)
    order = np.argsort(-shares, kind="stable")
    count = int(shares[order].cumsum().searchsorted(0.5)) + 1
    if count > min(MAX_DOMINANT_ROWS, MAX_DOMINANT_FRACTION * len(order)):
        return
    score = evaluator.score_rows(selected, order[count:])
    if abs(score - prediction.model.score.value) > MIN_SCORE_CHANGE:
        numbers = np.concatenate([test.get_row_numbers() for test in loss.tests])[order[:count]]
        share = float(shares[order[:count]].sum())
        yield Finding("dominated_score", rows=sorted(numbers.tolist()), share=share, score=score)


def _count_folds(sample: Sample) -> int:
    return min(FOLD_COUNT, math.ceil(FOLD_COUNT * SUFFICIENT_HELD_OUT_ROWS / sample.n_rows))


def _select_responses(sample: Sample) -> Sample:
    """Keep evenly spaced responses, if there are too many to fit a link for each in every model."""
    values = sample.response.values
    if values.ndim == 1 or values.shape[1] <= MAX_SCORED_RESPONSES:
        return sample
    positions = (np.arange(MAX_SCORED_RESPONSES) + 0.5) / MAX_SCORED_RESPONSES
    selected = values[:, (positions * values.shape[1]).astype(int)]
    return replace(sample, response=replace(sample.response, values=selected))


def _fit_model(
    sample: Sample, directions: FloatArray, spline: SplineTransform | None, random_state: int
) -> PredictiveModel:
    """Fit the scored responses on fixed directions, to a sample that has `spline` applied."""
    return replace(
        fit_fixed_model(_select_responses(sample), directions, random_state), spline=spline
    )


def _fit_folds(
    context: AnalysisContext, target: Target, solution: Solution | None, plan: HeldOutPlan
) -> Sequence[Fold]:
    sample, dimension, seed = context.labeled_sample, len(target.directions), context.random_state
    options = context.options.fit_options
    if target.origin != "given" and _select_responses(sample) is sample:
        return cross_validate(sample, options, dimension, plan.indices, solution).folds
    folds = []
    for train, test in plan.indices:
        rows, directions, spline = sample.take(train), target.directions, None
        if target.origin != "given":
            fit = fit_central_subspace(rows, options)
            rows, directions, spline = apply_spline(rows, fit.spline), fit.components, fit.spline
        counts = range(max(dimension, len(directions)) + 1)
        models = tuple(_fit_model(rows, directions[:count], spline, seed) for count in counts)
        folds.append(Fold(train, test, models[: dimension + 1], models[len(directions)]))
    return folds


def _measure_cost(
    context: AnalysisContext,
    evaluator: HeldOutEvaluator,
    operator: Operator,
    trains: Sequence[Sample],
    practical_dimension: int,
) -> OperatorCost | None:
    """Refit an operator and its link in each fold; return None if a fold is too small for it."""
    reference = evaluator.by_dimension[-1]
    splines = [model.spline for model in reference]
    samples = [apply_spline(rows, spline) for rows, spline in zip(trains, splines, strict=True)]
    try:
        fits = [fit_operator(operator, sample, context.options.slicing) for sample in samples]
    except InputError:
        return None

    def fit_models(count: int) -> list[PredictiveModel]:
        return [
            _fit_model(sample, fit.compute_components(count), spline, context.random_state)
            for sample, fit, spline in zip(samples, fits, splines, strict=True)
        ]

    def is_adequate(models: Sequence[PredictiveModel]) -> bool:
        lost = evaluator.estimate_skill_lost(models)
        return lost.value <= 1 - MIN_SKILL_KEPT and lost.high <= MAX_PLAUSIBLE_SKILL_LOST

    dimension = min(len(evaluator.by_dimension) - 1, *(fit.max_rank for fit in fits))
    if not dimension:
        return None
    models, adequate_dimension = fit_models(dimension), None
    if is_adequate(models):
        has_surplus = practical_dimension < dimension and is_adequate(
            fit_models(practical_dimension)
        )
        adequate_dimension = practical_dimension if has_surplus else dimension
    return OperatorCost(
        dimension,
        evaluator.score_models(models).score.value,
        evaluator.estimate_advantage(reference, models),
        1 - evaluator.estimate_skill_lost(models).value,
        adequate_dimension,
    )


def _suggest_splines(
    context: AnalysisContext,
    target: Target,
    evaluator: HeldOutEvaluator,
    folds: Sequence[Fold],
    prediction: Prediction,
) -> Iterator[Finding]:
    """Cross-validate the spline transformation, where there is a gap that it could close."""
    practical = prediction.practical_dimension
    has_gap = prediction.shortfall.value > NEGLIGIBLE_DIFFERENCE or practical > 1
    is_applicable = target.origin != "given" and not context.options.spline_transform
    if context.is_wide or not (has_gap and is_applicable and len(target.directions)):
        return
    before = prediction.model.score.value
    paths = [fold.iterate_curved_models() for fold in folds]
    # This stops at the first fold without curves, before the others are fitted.
    by_dimension = zip(*paths, strict=False)
    for count, models in enumerate(islice(by_dimension, min(practical, MAX_SPLINE_DIMENSION)), 1):
        advantage = evaluator.estimate_advantage(models, [fold.selected for fold in folds])
        is_better = advantage.low > 0 and advantage.value > NEGLIGIBLE_DIFFERENCE
        is_smaller = (
            count < practical and evaluator.estimate_skill_lost(models).value <= 1 - MIN_SKILL_KEPT
        )
        if is_better or is_smaller:
            yield Finding(
                "splines_help.score" if is_better else "splines_help.dimension",
                score_name=prediction.score_name,
                dimension=count,
                before=before,
                after=before + advantage.value,
            )
            return

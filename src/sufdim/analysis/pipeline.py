"""The steps of an analysis in order: target, operators, checks, verdicts, held-out scores."""

from dataclasses import dataclass, replace

import numpy as np

from sufdim.analysis import diagnostics
from sufdim.analysis.context import AnalysisContext, RowSubsets
from sufdim.analysis.held_out import evaluate_held_out, plan_held_out
from sufdim.analysis.operators import OperatorFits, fit_operators
from sufdim.analysis.plot_data import PlotData
from sufdim.analysis.recommendation import classify_completeness, recommend_method
from sufdim.analysis.results import AnalysisResult, OperatorAssessment
from sufdim.analysis.saved_model import Reduction
from sufdim.analysis.target import TargetFit, fit_target
from sufdim.analysis.verdicts import OperatorEvaluator, describe_unfitted
from sufdim.central import Sufficiency, apply_spline, evaluate_sufficiency
from sufdim.checks import Conditions, evaluate_conditions, evaluate_wide_conditions
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.parallel import open_task_pool

# Conventional: the fewest rows on which a fit to wide data can be cross-validated.
MIN_WIDE_ROWS = 20
# Calibrated: on fewer rows the steps hold the GIL for most of their time, and threads gain nothing.
MIN_PARALLEL_ROWS = 3_000


@dataclass(frozen=True, eq=False)
class CheckedTarget:
    """A target with its checks and the operators' verdicts, before any held-out evaluation."""

    fit: TargetFit
    sufficiency: Sufficiency
    conditions: Conditions
    operators: dict[str, OperatorAssessment]
    operator_reductions: dict[str, Reduction]
    findings: list[Finding]


def run_analysis(context: AnalysisContext) -> AnalysisResult:
    """Run every step."""
    subsets, operator_fits = prepare_rows(context)
    inliers = subsets.inliers
    with open_task_pool(inliers.sample.n_rows >= MIN_PARALLEL_ROWS) as pool:
        plan = plan_held_out(inliers, pool)
        fit = fit_target(inliers, None if plan is None else plan.first_mask)
        get_held_out = pool.submit(evaluate_held_out, inliers, fit, plan, pool)
        # The checks may read a stream again, so they stay in the calling thread.
        checked = run_checks(subsets, fit, operator_fits)
        held_out = get_held_out()
    target = fit.target
    operators = {
        name: result if result.rank is None else replace(result, cost=held_out.costs.get(name))
        for name, result in checked.operators.items()
    }
    findings = tuple(dict.fromkeys([*checked.findings, *held_out.findings]))
    completeness = classify_completeness(fit, checked.sufficiency, held_out.prediction)
    response = inliers.labeled_sample.response
    mean = fit.model.mean if fit.whitening is None else fit.whitening.mean
    reduction = replace(
        context.make_reduction("target", mean, fit.components, len(target.directions)),
        spline=fit.model.spline,
        # Strata that were passed beside a Dask array cannot be read from new rows.
        model=fit.model if inliers.sample.strata is None or context.schema.encoding.given else None,
        response_names=context.schema.response_names,
        classes_=response.classes,
    )
    return AnalysisResult(
        n_rows=context.source.n_rows,
        response=context.schema.response_names,
        classes=response.classes,
        event_count=None if response.event is None else int(response.event.sum()),
        predictors=reduction.predictors,
        variables=context.variables,
        given=context.schema.given_names,
        is_dimension_estimated=context.options.estimates_dimension,
        is_wide=context.is_wide,
        target=target,
        sufficiency=checked.sufficiency,
        completeness=completeness,
        conditions=checked.conditions,
        operators=operators,
        prediction=held_out.prediction,
        variable_importance=held_out.importance,
        recommendation=recommend_method(
            inliers, fit, checked.sufficiency, completeness, operators, held_out.prediction
        ),
        findings=findings,
        plot_data=PlotData.from_sample(
            inliers.labeled_sample, reduction, context.schema.stratum_labels, context.random_state
        ),
        reductions={"target": reduction, **checked.operator_reductions},
    )


def prepare_rows(context: AnalysisContext) -> tuple[RowSubsets, OperatorFits | None]:
    """Select the rows of the target, and fit the operators unless they depend on its splines."""
    if context.is_wide:
        if context.source.n_rows < MIN_WIDE_ROWS:
            raise InputError(
                "too_few_rows_to_analyze", min_rows=MIN_WIDE_ROWS, **_get_shape(context)
            )
        if context.options.target is not None:
            raise InputError("target_on_wide_data", **_get_shape(context))
        return RowSubsets.from_context(context, np.empty(0, np.intp)), None
    # Operators come first where they can, because on a stream their pass also draws the sample.
    operator_fits = None if context.options.spline_transform else fit_operators(context)
    return RowSubsets.from_context(context), operator_fits


def _get_shape(context: AnalysisContext) -> dict[str, int]:
    return {"row_count": context.source.n_rows, "column_count": len(context.names)}


def run_checks(
    subsets: RowSubsets, fit: TargetFit, operator_fits: OperatorFits | None
) -> CheckedTarget:
    """Check the target and the conditions, and compare the operators with the target."""
    context, seed = subsets.full, subsets.full.random_state
    if context.is_wide:
        return _run_wide_checks(context, fit)
    findings = [*context.collect_findings(), *diagnostics.check_response(context), *fit.findings]
    if fit.model.spline is not None:
        context = context.apply_spline(fit.model.spline)
        subsets = RowSubsets.from_context(context, subsets.outlier_indices)
    fits, errors = operator_fits or fit_operators(context)

    inliers, directions = subsets.inliers, fit.target.directions
    basis = inliers.whitening.to_whitened(directions)
    sufficiency = evaluate_sufficiency(inliers.labeled_sample, inliers.whitening, basis, seed)
    conditions = evaluate_conditions(
        inliers.sample, inliers.whitening, directions, random_state=seed
    )

    warnings = list(diagnostics.check_influential_rows(subsets, [*fits.values()], len(directions)))
    rotated = {operator for warning in warnings for operator in warning.operators}
    evaluator = OperatorEvaluator(subsets, fit.target, sufficiency, conditions)
    results = {
        operator.name: evaluator.evaluate(fits[operator], operator in rotated)
        if operator in fits
        else describe_unfitted(operator, errors[operator])
        for operator in context.options.selected_operators
    }
    warnings += diagnostics.check_heavy_tails(inliers, list(fits))
    warnings += diagnostics.check_rare_categories(context, list(fits))
    for name in (operator.name for warning in warnings for operator in warning.operators):
        results[name] = replace(results[name], reliable=False)

    findings += [
        *(finding for each in fits.values() for finding in each.full_fit.whitened_moments.findings),
        *(warning.finding for warning in warnings),
        *diagnostics.suggest_remedies(inliers, directions, sufficiency, conditions),
    ]
    reductions = {}
    for operator, each in fits.items():
        result, mean = results[operator.name], each.full_fit.whitened_moments.whitening.mean
        reductions[operator.name] = context.make_reduction(
            operator.name, mean, result.directions, result.rank or 0
        )
    return CheckedTarget(fit, sufficiency, conditions, results, reductions, findings)


def _run_wide_checks(context: AnalysisContext, fit: TargetFit) -> CheckedTarget:
    """Run those checks that are valid without whitened predictors."""
    reason = Message("unchecked_wide")
    sufficiency = Sufficiency("undetermined", np.nan, np.nan, None, reason)
    findings = [
        *context.collect_findings(),
        *diagnostics.check_response(context),
        Finding("wide_data", **_get_shape(context)),
        *fit.findings,
    ]
    return CheckedTarget(
        fit,
        sufficiency,
        evaluate_wide_conditions(
            apply_spline(context.sample, fit.model.spline),
            fit.target.directions,
            random_state=context.random_state,
        ),
        {o.name: describe_unfitted(o, reason) for o in context.options.selected_operators},
        {},
        findings,
    )

"""The target subspace: estimated without either condition, or given by the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sufdim.analysis.context import AnalysisContext
from sufdim.analysis.results import IntervalEstimates, Target
from sufdim.central import (
    MAX_DIMENSION,
    FitOptions,
    PredictiveModel,
    Solution,
    SubspaceFit,
    Uncertainty,
    apply_spline,
    build_model,
    estimate_uncertainty,
    fit_central_subspace,
    fit_link,
    fit_subspace_with_solution,
)
from sufdim.data import PredictorMatrix, Sample, subsample_rows
from sufdim.evaluation import DirectionPattern, describe_directions, find_rotation
from sufdim.inference import Replicates, compute_importance, compute_loadings, compute_stability
from sufdim.io import ColumnNameIndex
from sufdim.moments import Whitening, compute_component_signs, project_rows
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.linalg import compute_basis_angles
from sufdim.utils.types import BoolArray, FloatArray

# Conventional: a direction is kept from an evidence of 1, and is a close call below this one.
MIN_CLEAR_EVIDENCE = 2.5
# Derived: a direction this many degrees off loses 3% of a linear effect.
MIN_REALIGNMENT_ANGLE = 10.0
DRAW_COUNT = 400
MAX_PATTERN_ROWS = 4_000


@dataclass(frozen=True, eq=False)
class TargetFit:
    """A target, with the model that predicts from it.

    `components` are the target's directions, or the best guess if it has none. `whitening` is that
    of the predictors after the model's splines, or None if they are too many for the rows.
    """

    target: Target
    components: FloatArray
    model: PredictiveModel
    whitening: Whitening | None
    findings: Sequence[Finding]
    solution: Solution | None = None


def fit_target(context: AnalysisContext, held_out: BoolArray | None = None) -> TargetFit:
    """Estimate the central subspace with its uncertainty, unless the user gave a target.

    The search on a subsample avoids the rows in the mask `held_out`, so that a fold can share it.
    """
    if context.options.target is not None:
        return _fit_given_target(context)
    sample, seed = context.labeled_sample, context.random_state
    fit, solution = fit_subspace_with_solution(
        sample,
        context.options.fit_options,
        None if context.is_wide else context.whitening,
        held_out,
    )
    model = build_model(fit, sample)
    whitening = fit.whitening if not context.is_wide else None
    curved = apply_spline(sample, fit.spline)

    rotation = align_with_path(fit, curved)
    target = _describe_directions(curved, fit.mean, rotation.T @ fit.components, whitening, seed)
    varimax = find_rotation(target.loadings.value, target.patterns) if fit.dimension else None
    if varimax is not None:
        loadings = varimax.T @ target.loadings.value
        signs = compute_component_signs(loadings, np.ones(loadings.shape[1]))
        rotation = rotation @ varimax * signs
        target = _describe_directions(
            curved, fit.mean, rotation.T @ fit.components, whitening, seed
        )
    target = replace(target, path=fit.path, converged=fit.converged)
    if whitening is not None and 0 < fit.dimension <= MAX_DIMENSION:
        target = _add_uncertainty(
            target,
            fit,
            estimate_uncertainty(fit, sample, solution.selected.fit.data),
            rotation,
            context.names,
        )
    findings = [
        *fit.findings,
        *(check_close_call(fit) if context.options.estimates_dimension else ()),
    ]
    components = target.directions if fit.dimension else fit.directions
    return TargetFit(target, components, model, whitening, findings, solution)


def align_with_path(fit: SubspaceFit, sample: Sample) -> FloatArray:
    """Return a (d, d) rotation whose first k directions are nearest the best fit of dimension k.

    The held-out score at dimension k is that of the best fit, so the report must show that one.
    """
    dimension = fit.dimension
    identity = np.eye(dimension)
    if dimension < 2:
        return identity
    rows = subsample_rows(sample, MAX_PATTERN_ROWS, fit.options.random_state)
    centered = rows.predictors.to_array() - fit.mean
    covariances = (fit.components @ centered.T * rows.normalized_weights) @ centered
    basis = identity[:, :0]
    for components in fit.path.components[1:dimension]:
        overlap = covariances @ components.T
        residual = overlap - basis @ (basis.T @ overlap)
        basis = np.column_stack([basis, np.linalg.svd(residual)[0][:, 0]])
    rotation = np.linalg.qr(basis, mode="complete")[0]
    angles = [
        compute_basis_angles(rotation[:, :k], identity[:, :k])[-1] for k in range(1, dimension)
    ]
    if max(angles) < MIN_REALIGNMENT_ANGLE:
        return identity
    return np.asarray(
        rotation * compute_component_signs(rotation.T @ fit.components, centered.std(axis=0))
    )


def fit_fixed_model(sample: Sample, directions: FloatArray, random_state: int) -> PredictiveModel:
    """Fit a model of the response on any number of fixed (d, p) directions."""
    if len(directions) > MAX_DIMENSION:
        # The link takes fewer arguments, so they are estimated within the span.
        scores = project_rows(sample.predictors, sample.predictors.to_array(0, 1)[0], directions.T)
        inner = fit_central_subspace(
            replace(sample, predictors=PredictorMatrix(scores)),
            FitOptions(max_components=MAX_DIMENSION, random_state=random_state),
        )
        directions = inner.components @ directions
    return fit_link(sample, directions)


def _fit_given_target(context: AnalysisContext) -> TargetFit:
    whitening, sample = context.whitening, context.labeled_sample
    basis = whitening.to_whitened(_resolve_target(context, context.options.target))
    if not basis.size:
        raise InputError("empty_target")
    directions = whitening.to_components(basis)
    target = _describe_directions(
        sample, whitening.mean, directions, whitening, context.random_state
    )
    target = replace(target, origin="given", angle_bounds=np.zeros(len(directions)))
    findings = whitening.collect_findings(context.names)
    model = fit_fixed_model(sample, directions, context.random_state)
    return TargetFit(target, directions, model, whitening, findings)


def _describe_directions(
    sample: Sample,
    mean: FloatArray,
    directions: FloatArray,
    whitening: Whitening | None,
    random_state: int,
) -> Target:
    """Describe (d, p) directions whose scores are uncorrelated and have unit variance."""
    subsample = subsample_rows(sample, MAX_PATTERN_ROWS, random_state)
    patterns: tuple[DirectionPattern, ...] = ()
    if len(directions):
        patterns = describe_directions(
            subsample, project_rows(subsample.predictors, mean, directions.T)
        )
    if whitening is None:
        weights, centered = sample.normalized_weights, sample.predictors.to_array() - mean
        scales = np.sqrt(weights @ centered**2)
        covariances = (directions @ centered.T * weights) @ centered
        importance = np.full(len(mean), np.nan)
    else:
        scales = np.where(whitening.constant, 0.0, whitening.scales)
        covariances = directions @ whitening.loadings.T @ whitening.loadings
        # A predictor's row of the whitening matrix is normal to the span of the others.
        is_redundant = whitening.constant | whitening.collinear
        lengths = np.where(is_redundant, np.inf, np.square(whitening.matrix).sum(axis=1))
        importance = np.square(directions).sum(axis=0) / lengths
    correlations = covariances / np.where(scales > 0, scales, np.inf)
    return Target(
        origin="estimated",
        directions=directions,
        loadings=IntervalEstimates.from_values(directions * scales),
        shares=(directions * covariances).sum(axis=0) / max(len(directions), 1),
        importance=importance,
        correlations=np.linalg.norm(correlations, axis=0),
        leading_correlations=correlations[:1].sum(axis=0),
        patterns=patterns,
        angle_bounds=np.full(len(directions), np.nan),
    )


def _add_uncertainty(
    target: Target,
    fit: SubspaceFit,
    uncertainty: Uncertainty,
    rotation: FloatArray,
    names: tuple[str, ...],
) -> Target:
    """Add intervals and angle bounds to a target whose basis is that of `fit` after `rotation`."""
    whitening = fit.get_whitening()
    if not uncertainty.is_bounded:
        return replace(target, angle_bounds=np.full(fit.dimension, 90.0))
    basis = fit.basis @ rotation
    draws = uncertainty.draw_bases(DRAW_COUNT, fit.options.random_state) @ rotation
    leading = [
        Replicates(whitening, names, basis[:, :count], draws[..., :count])
        for count in range(1, fit.dimension + 1)
    ]
    bounds = np.array([compute_stability(replicates).angle for replicates in leading])
    table = compute_loadings(leading[-1])
    return replace(
        target,
        loadings=IntervalEstimates(table.loading, table.low, table.high),
        importance=compute_importance(leading[-1]).importance,
        angle_bounds=np.minimum(bounds, bounds[-1]),
    )


def check_close_call(fit: SubspaceFit) -> Iterator[Finding]:
    """Report a direction that was narrowly kept, or that had evidence and was not confirmed."""
    dimension, evidence = fit.dimension, fit.path.evidence
    if any(finding.code == "dimension_capped" for finding in fit.findings):
        return
    if dimension + 1 < len(evidence) and evidence[dimension + 1] > 1:
        yield Finding("close_call.higher", dimension=dimension + 1)
    elif dimension > 1 and evidence[dimension] < MIN_CLEAR_EVIDENCE:
        yield Finding("close_call.lower", dimension=dimension - 1)


def _resolve_target(context: AnalysisContext, requested: Any) -> Any:
    """Convert column names to the coordinate directions of the predictors computed from them."""
    is_text = isinstance(requested, str)
    names = [requested] if is_text else list(requested) if np.ndim(requested) == 1 else []
    if not names or not all(isinstance(name, str) for name in names):
        return requested
    encoding = context.schema.encoding
    known_names = list(dict.fromkeys([*encoding.names, *encoding.columns]))
    index = ColumnNameIndex(known_names, "the predictors")
    matches = set(index.find_all(requested if is_text else names))
    mask = [
        name in matches or matches.issuperset(origins)
        for name, origins in zip(encoding.names, encoding.origins, strict=True)
    ]
    if not any(mask):
        raise InputError("target_without_predictors", names=sorted(matches))
    return np.eye(len(mask))[mask]

"""The search for the best fit with one direction more, or one fewer."""

from dataclasses import replace

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.central.families import GaussianFeatures
from sufdim.central.initialization import (
    LeastSquaresFit,
    compute_distance,
    compute_ridge_direction,
    find_fourier_direction,
    propose_directions,
)
from sufdim.central.linalg import decompose_symmetric
from sufdim.central.optimizer import Fit, run_fisher_scoring, select_best_fit, start_fit
from sufdim.central.rivals import select_among_rivals
from sufdim.central.screening import Screen, screen_residuals
from sufdim.central.simple_starts import separate_predictor, shrink_proposal
from sufdim.central.wide import score_columns
from sufdim.utils.linalg import compute_complement
from sufdim.utils.types import FloatArray


def get_penalty(dimension: int) -> float:
    """Return the log evidence that a direction must gain over a fit of this dimension."""
    return config.DIMENSION_PENALTIES[min(dimension, len(config.DIMENSION_PENALTIES) - 1)]


def add_direction(lower: Candidate, is_required: bool) -> Candidate:
    """Fit one more direction. Unless `is_required`, a fit that starts badly is left unfinished."""
    is_screened = lower.fit.data.is_subsample and lower.can_be_screened
    if is_screened and (screen := screen_residuals(lower.fit)):
        return Candidate(lower.search, _add_screened_direction(lower, screen, is_required))
    search, fit, view, matrix = lower.search, lower.fit, lower.view, lower.space.matrix
    starts = (
        [lower.restart(lower.guided_start), *_start_new_variate(lower)] if fit.dimension else []
    )
    if fit.data.event is None or not fit.dimension:
        best = lower.least_squares_start
        if is_required or not starts or not search.families or best.gain > view.gain:
            starts += search.start_families(best, matrix @ best.rotate_directions(True), fit)
    if not fit.dimension and fit.data.has_sparse_prior:
        target = view.residuals[0] if not search.families else fit.residuals[0]
        candidates = [compute_ridge_direction(fit.data, target)]
        if not lower.space.is_complete:
            scores = score_columns(fit.data.z, view.residuals[:3], fit.data.weights)
            candidates.append(np.eye(len(scores))[:, [scores.argmax()]])
        for direction in candidates:
            projected = lower.space.project(direction.T @ fit.data.z)
            if (
                np.any(projected)
                and compute_distance(projected, best.directions) > config.MIN_START_DISTANCE
            ):
                starts += search.start_families(lower.fit_least_squares(projected), direction)
    is_prunable = fit.dimension and not is_required
    reference = fit.log_evidence + get_penalty(fit.dimension) if is_prunable else -np.inf
    upper = select_best_fit(starts, reference)
    # Features of the response gain evidence from any further terms, so they get no such start.
    is_separable = fit.dimension and search.families and fit.data.has_sparse_prior
    if is_separable and (simple := separate_predictor(fit)) is not None:
        # This start is nearer its optimum than the others, so it would win the trial steps.
        upper = _try_start(upper, lower.restart(simple), reference)
    if not fit.dimension:
        upper = select_among_rivals(upper, search.families)
    return Candidate(search, upper)


def _add_screened_direction(lower: Candidate, screen: Screen, is_required: bool) -> Fit:
    """Fit one more direction from few starts, which a subsample of thousands of rows allows."""
    fit, directions = lower.fit, screen.directions
    penalty = -np.inf if is_required else get_penalty(fit.dimension)
    reference = fit.log_evidence + penalty
    if fit.data.has_sparse_prior:
        directions = np.c_[directions[:, :-1], shrink_proposal(fit, directions[:, -1:])]
    starts = [lower.restart(directions)]
    if screen.gain < penalty:
        upper = run_fisher_scoring(starts[0], 1)
        if upper.log_evidence > fit.log_evidence:
            upper = run_fisher_scoring(upper, config.MAX_STEPS, reference)
    else:
        if fit.data.has_sparse_prior and (simple := separate_predictor(fit)) is not None:
            starts.append(lower.restart(simple))
        starts += [
            start_fit(fit.data, family, directions, curves=fit.model.curves)
            for family in lower.search.list_remaining_families(fit)
            if family.is_transformed != fit.model.family.is_transformed
        ]
        upper = select_best_fit(starts, reference)
    if fit.dimension < config.MAX_SUBTLE_DIMENSION and (
        is_required or upper.log_evidence < reference
    ):
        direction, p_value = find_fourier_direction(lower.view, lower.view.residuals[:3])
        if p_value < config.RESIDUAL_SIGNAL_LEVEL:
            start = lower.restart(np.c_[fit.model.directions, lower.space.matrix @ direction])
            return _try_start(upper, start, reference)
    return upper


def _try_start(fit: Fit, start: Fit, reference: float) -> Fit:
    """Return the better of a finished fit and the fit from another start."""
    rival = select_best_fit([start], max(reference, fit.log_evidence + config.EVIDENCE_MARGIN))
    return max(fit, rival, key=lambda each: each.log_evidence)


def _start_new_variate(lower: Candidate) -> list[Fit]:
    """Add a direction for a feature that the fit omits, which a precise feature would mask."""
    fit, view, family = lower.fit, lower.view, lower.fit.model.family
    values = lower.search.feature_values
    if not isinstance(family, GaussianFeatures) or len(fit.y) >= min(
        len(values), config.MAX_VARIATES
    ):
        return []
    known = (fit.y * fit.data.proportions) @ values.T
    others = compute_complement(known.T).T
    residuals = view.smoother.compute_residuals(others @ values)
    start = np.c_[view.directions, propose_directions(view, residuals)[0, :, :1]]
    best = LeastSquaresFit.from_directions(view.data, residuals, start).refine(3, view.dimension)
    wider = replace(
        family,
        features=lower.search.features.combine(np.vstack([known, best.axes[:, 0] @ others])),
        variances=np.append(family.variances, best.unexplained[0]),
    )
    directions = np.c_[fit.model.directions, lower.space.matrix @ best.directions[:, -1]]
    return [lower.restart(directions, wider)]


def drop_direction(upper: Candidate, current: Candidate) -> Candidate:
    """Remove a direction from `upper`, and return the result if it is better than `current`."""
    fit, slopes = upper.fit, upper.fit.linearization.slopes
    steepness = np.einsum("kan,kkn,kbn,n->ab", slopes, fit.derivatives[1], slopes, fit.data.weights)
    starts: list[FloatArray] = [
        np.delete(np.eye(fit.dimension), j, axis=1) for j in range(fit.dimension)
    ]
    starts.append(decompose_symmetric(steepness)[1][:, :-1])
    coordinates, known = (upper.space.project(f.linearization.u) for f in (fit, current.fit))
    if fit.data.event is None:
        starts.sort(key=lambda start: upper.fit_least_squares(coordinates @ start).gain)
    is_new = compute_distance(coordinates @ starts[-1], known) > config.MIN_START_DISTANCE
    if current.fit.is_stationary and not is_new:
        return current
    start = upper.restart(fit.model.directions @ starts[-1])
    rival = select_best_fit([start], current.fit.log_evidence)
    is_better = rival.log_evidence > current.fit.log_evidence
    return Candidate(upper.search, rival) if is_better else current

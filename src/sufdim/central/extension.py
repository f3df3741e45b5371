"""Fits to ever more rows, and the directions that only those rows show."""

from dataclasses import replace

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.central.data import TrainingData
from sufdim.central.optimizer import (
    Fit,
    count_link_terms,
    resume_fit,
    run_fisher_scoring,
    start_fit,
)
from sufdim.central.screening import Screen, screen_residuals
from sufdim.central.search import get_penalty
from sufdim.central.selection import compute_gain_ratio, is_confirmed
from sufdim.utils.types import FloatArray


def list_stage_sizes(data: TrainingData) -> list[int]:
    """Return the increasing numbers of rows to fit, ending with all of them."""
    n, size = len(data), max(config.SEARCH_ROWS, config.SEARCH_ROWS_PER_PREDICTOR * len(data.z))
    if n <= max(1.5 * size, config.MAX_FULL_SEARCH_ROWS):
        return [n]
    sizes = [size]
    # Further stages pay only if they are much smaller than the last, and a start is still rough.
    while 3 * config.STAGE_GROWTH * sizes[-1] < n and sizes[-1] < config.LARGE_SAMPLE_ROWS:
        sizes.append(config.STAGE_GROWTH * sizes[-1])
    return [*sizes, n]


def extend_rows(candidate: Candidate, data: TrainingData) -> Candidate:
    """Refit a candidate to more rows."""
    return Candidate(candidate.search.replace_data(data), extend_fit(candidate.fit, data))


def extend_fit(previous: Fit, data: TrainingData) -> Fit:
    """Refit a model to more rows, with more basis terms if it needs them."""
    model, is_moderate = previous.model, len(data) <= config.LARGE_SAMPLE_ROWS
    fit = _refit_intercepts(resume_fit(model, data, select_form=is_moderate))
    if _needs_more_terms(previous, data):
        fit = start_fit(
            data, fit.model.family, model.directions, fit, is_index_fixed=model.is_index_fixed
        )
        return refine_fit(fit, 1 + is_moderate)
    return refine_fit(fit)


def _needs_more_terms(fit: Fit, data: TrainingData) -> bool:
    """Tell whether the link uses most of some group of terms, and `data` supports many more."""
    model = fit.model
    count = count_link_terms(data, model.family, fit.dimension)[0]
    if all(count < config.MIN_BASIS_GAIN * len(spline.mixing) for spline in model.basis.splines):
        return False
    is_flexible = np.repeat(model.family.is_flexible, [*map(len, model.terms)])
    groups = (model.groups[: len(is_flexible)] + 1) * is_flexible
    sizes, totals = np.bincount(groups)[1:], np.bincount(groups, fit.resolutions[: len(groups)])[1:]
    is_smooth = sizes > len(model.terms)  # classes share the variance of each monomial
    return bool((totals > config.MIN_BASIS_SATURATION * sizes)[is_smooth].any())


def refine_fit(fit: Fit, min_steps: int = 1) -> Fit:
    """Take steps from a good start until the directions move by less than a standard error.

    The noise distribution keeps its form, so that refined fits can be compared.
    """
    fit = fit.keep_form()
    for count in range(1, config.MAX_STEPS + 1):
        previous, fit = fit, run_fisher_scoring(fit, 1)
        if fit.n_steps == previous.n_steps:
            break  # The step lowered the evidence and was undone, so it would only be repeated.
        # Far from the optimum, the line search can make a step look as small as a final one.
        is_distant = (
            count <= config.TRIAL_STEPS
            and fit.gain_error > len(fit.model.unknowns) / 2
            and fit.log_evidence > previous.log_evidence + config.EVIDENCE_MARGIN
        )
        if fit.converged and not is_distant and count >= min_steps:
            break
    return fit


def _refit_intercepts(fit: Fit) -> Fit:
    """Correct the intercepts of a start from rows that favor a rare outcome.

    A Newton step in all unknowns would overshoot at the rows where that outcome is least likely.
    """
    model, at, weights = fit.model, fit.linearization, fit.data.weights
    (scores, information), shifts = fit.derivatives, np.zeros((len(at.eta), 1))
    for _ in range(config.MAX_STEPS):
        step = scores @ weights / (np.einsum("kkn,n->k", information, weights) + 1)
        if np.abs(step).max() < config.MAX_INTERCEPT_ERROR:
            break
        shifts[:, 0] += step.clip(-1, 1)
        scores, information = model.family.compute_derivatives(fit.y, at.eta + shifts, fit.variance)
    if not shifts.any():
        return fit
    coefficients = model.coefficients.copy()
    coefficients[[part.start for part in model.link_slices]] += shifts[:, 0]
    return resume_fit(replace(model, coefficients=coefficients), fit.data)


def _is_worth_trying(screen: Screen, fit: Fit, previous_size: int) -> bool:
    if not screen.is_significant or screen.gain < get_penalty(fit.dimension):
        return False
    if fit.dimension < config.MIN_TAIL_DIMENSION:
        return True
    # Real tables have a tail of ever fainter directions, which more rows would follow without end.
    # It is cut where an effect is negligible, and smaller than what the family misses anyway.
    limit = min(config.NEGLIGIBLE_EFFECT * fit.data.size / 2, 2 * screen.shape_gain)
    # An earlier stage than this, other than the search, has already rejected a clear effect.
    ratio = screen.gain / get_penalty(fit.dimension) * previous_size / len(fit.data)
    is_rejected = previous_size > config.MAX_FULL_SEARCH_ROWS and ratio > config.CLEAR_GAIN_RATIO
    return screen.gain > limit and not is_rejected


def propose_faint_direction(
    lower: Candidate, is_required: bool, previous_size: int
) -> FloatArray | None:
    """Return the fit's directions with one more, if the residual moments show one."""
    fit = lower.fit
    is_long = lower.search.families and len(fit.data) > config.LARGE_SAMPLE_ROWS
    if (lower.can_be_screened or is_long) and not is_required:
        screen = screen_residuals(fit)
        return (
            screen.directions if screen and _is_worth_trying(screen, fit, previous_size) else None
        )
    if fit.dimension >= len(lower.space.data.z):
        return None
    directions = lower.extend(np.concatenate([fit.residuals[:4], lower.view.residuals[:2]]))
    level = config.RESIDUAL_SIGNAL_LEVEL * 0.5 ** len(directions) ** 0.5
    is_shown = is_required or lower.test_index(directions.T @ fit.linearization.z) <= level
    return directions if is_shown else None


def add_faint_direction(
    lower: Candidate, is_required: bool, previous_size: int
) -> Candidate | None:
    """Add a direction that shows in the residual moments of these rows, if it pays."""
    if lower.is_noise_free and not is_required:
        return None
    if (directions := propose_faint_direction(lower, is_required, previous_size)) is None:
        return None
    if lower.search.families:
        fit = lower.restart(directions)
    else:
        start = lower.fit_least_squares(
            lower.space.project(directions.T @ lower.fit.linearization.z)
        )
        fit = lower.search.start_families(start, directions, lower.fit)[0]
    # The start reproduces the lower fit, so a real direction leads from the first step.
    fit = run_fisher_scoring(fit.keep_form(), 1)
    if is_required or fit.log_evidence > lower.fit.log_evidence - config.EVIDENCE_MARGIN:
        fit = refine_fit(fit)
    upper = Candidate(lower.search, fit)
    if is_required:
        return upper
    if compute_gain_ratio(lower.fit, fit) <= 1 or not is_confirmed(lower, upper):
        return None
    # The trial took more steps, which gain evidence by themselves on many rows.
    doubt = get_penalty(lower.fit.dimension) + abs(lower.fit.evidence_rate)
    if fit.log_evidence - lower.fit.log_evidence > config.CLEAR_GAIN_RATIO * doubt:
        return upper
    rival = run_fisher_scoring(replace(lower.fit, is_stationary=False), 1)
    return upper if compute_gain_ratio(rival, fit) > 1 else None

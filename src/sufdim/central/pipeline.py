"""The steps of a fit: search a subsample, try predictor curves, and extend to all rows."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate, Search
from sufdim.central.clusters import weigh_rows
from sufdim.central.curves import CurveBasis, initialize_curves
from sufdim.central.data import TrainingData
from sufdim.central.extension import add_faint_direction, extend_rows, list_stage_sizes, refine_fit
from sufdim.central.families import list_families
from sufdim.central.initialization import compute_distance
from sufdim.central.likelihood import normalize_directions
from sufdim.central.linalg import center
from sufdim.central.optimizer import (
    Fit,
    run_fisher_scoring,
    select_best_fit,
    start_fit,
)
from sufdim.central.preparation import prepare_data
from sufdim.central.rivals import is_monotone
from sufdim.central.search import get_penalty
from sufdim.central.selection import (
    Path,
    compute_gain_ratio,
    compute_surplus,
    find_path,
    select_dimension,
)
from sufdim.central.series import decide_dependence, has_few_blocks
from sufdim.data import Sample
from sufdim.utils.linalg import compute_whitening_matrix
from sufdim.utils.progress import track_progress
from sufdim.utils.types import BoolArray, IntArray

type CurvedCandidate = tuple[Candidate, tuple[CurveBasis, ...]]


@dataclass(frozen=True)
class FitOptions:
    """The parameters of `CentralSubspace`. `n_components` is None to estimate the dimension."""

    n_components: int | None = None
    max_components: int = 5
    shrinkage: float | Literal["auto"] = "auto"
    spline_transform: bool | Literal["auto"] = False
    random_state: int = 0

    @property
    def limit(self) -> int:
        """The largest dimension that may be returned."""
        return self.n_components or self.max_components

    @property
    def fitted_limit(self) -> int:
        """The largest dimension that is fitted."""
        return min(self.limit, config.MAX_DIMENSION)

    @property
    def dictionary_shrinkage(self) -> float | Literal["auto"]:
        """`shrinkage`, unless curves are required, which need the predictors unmixed."""
        return "auto" if self.spline_transform is True else self.shrinkage


class PathEntry(NamedTuple):
    """A fit, and the fit with one direction fewer to the same rows."""

    lower: Candidate
    upper: Candidate


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The fits to the first rows of `data`, before they are extended to more.

    Attributes
    ----------
    options : FitOptions
        With the `shrinkage` that was used.
    origin : PathEntry
        The fits of dimension 0 and 1, before that choice and any curves.
    is_held_out : bool
        Whether the search excluded the rows that it was asked to.
    """

    options: FitOptions
    data: TrainingData
    path: Path
    curve_bases: tuple[CurveBasis, ...]
    origin: PathEntry
    is_held_out: bool = False


@dataclass(frozen=True, eq=False)
class Solution:
    """A search and its extension. `entries[k]` is dimension k + 1, where it was first tried."""

    search: SearchResult
    entries: list[PathEntry]
    selected: Candidate


def fit_solution(
    sample: Sample, options: FitOptions, held_out: BoolArray | None = None
) -> Solution:
    """Select the dimension and fit the model to all rows.

    A subsample is drawn outside the mask `held_out`, so that a fold can continue the same search.
    """
    result = _search_rows(sample, options, held_out)
    solution = extend_search(result, result.data)
    selected, options = solution.selected, result.options
    if has_few_blocks(sample) and not (options.n_components or selected.is_noise_free):
        selected = _select_in_series(sample, solution)
    if any(result.data.omitted_counts) and selected.fit.model.has_free_index:
        data = prepare_data(sample, options.dictionary_shrinkage, options.random_state)
        if not any(data.omitted_counts):
            selected = _select_among_restored(replace(solution, selected=selected), data)
    return replace(solution, selected=_finish_fit(selected, result))


def _select_in_series(sample: Sample, solution: Solution) -> Candidate:
    """Let the prewhitened series decide between dimension 0 and the others."""
    selected, (null, first) = solution.selected, solution.entries[0]
    dimension = selected.fit.dimension
    tested = solution.entries[dimension - 1].upper if dimension else first
    if decide_dependence(sample, tested, dimension > 0) == (dimension > 0):
        return selected
    other = null if dimension else first
    is_partial = other.fit.data.is_subsample and not other.fit.model.curves.size
    return extend_rows(other, weigh_rows(solution.search.data)) if is_partial else other


def _search_rows(sample: Sample, options: FitOptions, held_out: BoolArray | None) -> SearchResult:
    data = prepare_data(sample, options.dictionary_shrinkage, options.random_state, is_search=True)
    size, visible = list_stage_sizes(data)[0], _exclude_rows(data, held_out)
    rows = replace(visible.take(slice(size)), is_subsample=True) if size < len(data) else data
    search = Search.from_data(weigh_rows(rows), list_families(visible))
    limit, required = options.fitted_limit, options.n_components and options.fitted_limit
    if required in (None, 1) and (line := _find_exact_line(search, data)) is not None:
        origin = PathEntry(search.fit_null(), line)
        return SearchResult(options, data, Path([*origin], 1), (), origin)
    # Curves can straighten again at higher dimensions, so two directions settle their contest.
    count = min(limit, 2 if options.spline_transform == "auto" else 1)
    path, curved = select_dimension([search.fit_null()], count, required and count), None
    origin = PathEntry(*path.candidates[:2])
    # Among predictors that can fit any response, the evidence cannot tell curves from noise.
    if options.spline_transform is True or (options.spline_transform and not rows.is_wide):
        curved = _find_curved_path(path, limit, required, options.spline_transform == "auto")
    if curved is None and _prefers_isotropic_prior(origin.lower, origin.upper.fit):
        isotropic = replace(options, shrinkage=0, spline_transform=False)
        return replace(_search_rows(sample, isotropic, held_out), origin=origin)
    path, bases = curved or (find_path(path.candidates, limit, required), ())
    return SearchResult(options, data, path, bases, origin, visible is not data)


def _exclude_rows(data: TrainingData, held_out: BoolArray | None) -> TrainingData:
    """Return the rows outside `held_out` if a search can do with them, and otherwise `data`."""
    # Screening has already used all responses.
    if held_out is None or any(data.omitted_counts):
        return data
    others = data.take(np.flatnonzero(~held_out[data.row_indices]))
    labels = np.unique(data.y)
    is_discrete = data.is_categorical or len(labels) <= config.MAX_GRADES
    lacks_label = is_discrete and len(np.unique(others.y)) < len(labels)
    return data if lacks_label or len(others) < list_stage_sizes(data)[0] else others


def extend_search(result: SearchResult, data: TrainingData) -> Solution:
    """Refit in stages to `data`, which is some or all of `result.data`."""
    options, path, bases = result.options, result.path, result.curve_bases
    entries = [PathEntry(*pair) for pair in pairwise(path.candidates)]
    selected, searched = path.selected, path.selected.fit.data
    if not searched.is_subsample or selected.fit.model.is_index_fixed:
        return Solution(result, entries, selected)
    if options.n_components:
        # A direction that is noise in the subsample is sought afresh in more rows.
        selected = path.candidates[int(compute_surplus(path.candidates).argmax())]
    data = data.thin(config.MAX_CURVE_ROWS) if bases else data
    sizes = [len(searched), *list_stage_sizes(data)[1:-1], len(data)]
    for previous_size, size in track_progress([*pairwise(sizes)], "Fitting all rows"):
        rows = weigh_rows(data.take_subsample(size))
        selected = extend_rows(selected, attach_splines(rows, searched.spline_rows, bases))
        is_required = bool(options.n_components) and size == len(data)
        while selected.fit.dimension < options.fitted_limit and (
            upper := add_faint_direction(selected, is_required, previous_size)
        ):
            entries[selected.fit.dimension :] = [PathEntry(selected, upper)]
            selected = upper
    return Solution(result, entries, selected)


def _finish_fit(selected: Candidate, result: SearchResult) -> Candidate:
    """Continue a fit that stopped where the evidence is flat, since the directions can improve."""
    fit = selected.fit
    is_small = not (result.path.selected.fit.data.is_subsample or any(result.data.omitted_counts))
    if fit.converged and not (is_small and fit.step_size > config.STEP_TOLERANCES[0]):
        return selected
    max_steps = config.TRIAL_STEPS if fit.step_size < 1 else config.MAX_STEPS
    finished = run_fisher_scoring(replace(fit, is_stationary=False), max_steps)
    return Candidate(selected.search, finished) if finished.converged else selected


def _select_among_restored(solution: Solution, data: TrainingData) -> Candidate:
    """Refit with all predictors, dropping directions that only made up for the omitted ones."""
    screened, search = solution.selected, solution.search
    upper = _restore_predictors(screened, data, search.curve_bases)
    while upper.fit.dimension > 1 and not search.options.n_components:
        lower = solution.entries[upper.fit.dimension - 1].lower
        lower = extend_rows(lower, screened.fit.data) if lower.fit.data.is_subsample else lower
        lower = _restore_predictors(lower, data, search.curve_bases)
        if compute_gain_ratio(lower.fit, upper.fit) > 1:
            break
        upper = lower
    return upper


def _restore_predictors(
    screened: Candidate, data: TrainingData, bases: tuple[CurveBasis, ...]
) -> Candidate:
    """Refit with the unscreened predictors of the same rows."""
    fit, standardization = screened.fit, data.standardization
    coefficients = fit.data.standardization.matrix @ fit.model.directions
    matrix = standardization.matrix[columns := standardization.columns]
    own = coefficients[columns] / matrix.diagonal()[:, None]
    # With a column for each baseline level the coefficients are not unique; these are the smallest.
    contrasts = matrix[:, len(columns) :] / matrix.diagonal()[:, None]
    baselines = contrasts.T @ own / (1 + np.square(contrasts).sum(axis=0))[:, None]
    directions = np.vstack([own - contrasts @ baselines, baselines])
    if fit.model.curves.size:
        rows = np.searchsorted(columns, fit.data.standardization.columns[fit.data.spline_rows])
        data = attach_splines(data.thin(config.MAX_CURVE_ROWS), rows, bases)
    start = start_fit(replace(data, weights=fit.data.weights), fit.model.family, directions, fit)
    return Candidate(screened.search, refine_fit(start, 2 * config.TRIAL_STEPS))


def _find_exact_line(search: Search, data: TrainingData) -> Candidate | None:
    """Return the fit along the direction in which the response is exactly linear, if there is one.

    With few distinct rows many directions separate them all, and this one is the simplest.
    """
    if not search.families or data.n_strata > 1 or data.event is not None:
        return None
    rows = search.data
    if len(rows) < 2 * (len(rows.z) + 1):
        return None
    z, y = center(rows.z, rows.weights), center(rows.y, rows.weights)
    slope = np.linalg.lstsq(z @ z.T, z @ y.T)[0]
    if np.ptp(data.y - slope.T @ data.z) > 1e-6 * np.abs(y).max():
        return None
    direction = normalize_directions(slope, rows.z, rows.weights)
    starts = [start_fit(rows, f, direction, is_index_fixed=True) for f in search.families]
    return Candidate(search, select_best_fit(starts))


def attach_splines(
    data: TrainingData, rows: IntArray, bases: tuple[CurveBasis, ...]
) -> TrainingData:
    """Evaluate the curve bases on these rows of the predictors."""
    if not bases:
        return data
    designs = [basis.evaluate(data.z[row]) for row, basis in zip(rows, bases, strict=True)]
    return data.attach_splines(rows, np.array(designs))


def _prefers_isotropic_prior(null: Candidate, first: Fit) -> bool:
    """Tell whether the first direction is likelier under the prior of `shrinkage=0`.

    The prior on standardized coefficients expects little effect from contrasts of low variance. If
    the effect lies there, it would cost evidence and accuracy.
    """
    data = first.data
    if not data.has_sparse_prior or len(data.z) > min(config.MAX_SEARCH_RANK, data.size / 5):
        return False
    matrix = compute_whitening_matrix(data.covariance)
    white = replace(data, z=matrix.T @ data.z, has_sparse_prior=False)
    loadings, family = matrix.T @ data.covariance, first.model.family
    own = loadings @ first.model.directions
    starts = [start_fit(white, family, own, first)]
    # The prior may have pulled the fit away from the right start, to another optimum.
    unpenalized = loadings @ null.space.matrix @ null.least_squares_start.directions
    if compute_distance(own, unpenalized) > config.MIN_START_DISTANCE:
        starts.append(start_fit(white, family, unpenalized))
    # The mixture prior's evidence pays for hyperparameters, and errs low for each predictor.
    reference = (
        first.log_evidence
        + 2 * config.EVIDENCE_MARGIN
        + len(data.z) * config.EVIDENCE_TOLERANCE / 2
    )
    best = select_best_fit(
        [start.keep_form() for start in starts], reference + config.EVIDENCE_MARGIN
    )
    return best.log_evidence > reference


def _find_curved_path(
    linear: Path, limit: int, required: int | None, is_optional: bool
) -> tuple[Path, tuple[CurveBasis, ...]] | None:
    """Repeat the selection with curves. If `is_optional`, they must beat the linear fit."""
    null, origin = linear.candidates[:2]
    if (result := fit_curves(null, origin)) is None:
        return None
    first, bases = result
    if is_optional and first.fit.log_evidence < origin.fit.log_evidence:
        return None
    count = min(limit, 2)
    path = select_dimension([null, first], count, required and count)
    gain = _compute_criterion(path) - _compute_criterion(linear)
    # With fewer directions the curves are the simpler description, so they win a close contest.
    min_gain = -config.EVIDENCE_MARGIN if path.dimension < linear.dimension else config.SPLINE_GAIN
    if not path.dimension or (is_optional and gain < min_gain):
        return None
    return select_dimension(path.candidates, limit, required), bases


def fit_curves(null: Candidate, first: Candidate) -> CurvedCandidate | None:
    """Fit one direction with curves, if the linear fits show curvature in any predictor."""
    # A link that turns may be one predictor's curve, and would then hide the other curves.
    sources = [first] if is_monotone(first.fit) else [first, null]
    results = [result for source in sources if (result := _fit_curves_from(source))]
    return max(results, key=lambda result: result[0].fit.log_evidence, default=None)


def _fit_curves_from(source: Candidate) -> CurvedCandidate | None:
    """Fit one direction with curves, starting from a fit of dimension 0 or 1 without them."""
    start, fit = initialize_curves(source.fit), source.fit
    if start is None:
        return None
    search, family = source.search.replace_data(start.data), fit.model.family
    others = [other for other in search.families if other.is_transformed != family.is_transformed]
    starts = [start_fit(start.data, f, start.directions, curves=start.curves) for f in others]
    starts.append(start_fit(start.data, family, start.directions, fit, curves=start.curves))
    return Candidate(search, select_best_fit(starts)), start.bases


def _compute_criterion(path: Path) -> float:
    """Return the log evidence of the selected fit, less the penalties of its directions."""
    fit = path.selected.fit
    return fit.log_evidence - sum(map(get_penalty, range(fit.dimension)))

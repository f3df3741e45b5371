"""The estimate of the central subspace in the units of X, and the predictive model of a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.central.clusters import weigh_rows
from sufdim.central.curves import CurveBasis, SplineTransform
from sufdim.central.data import TrainingData
from sufdim.central.extension import extend_fit, list_stage_sizes, refine_fit
from sufdim.central.families import GaussianFeatures, list_families
from sufdim.central.initialization import propose_directions
from sufdim.central.likelihood import IndexModel
from sufdim.central.linalg import orthonormalize
from sufdim.central.optimizer import Fit, resume_fit, select_best_fit, start_fit
from sufdim.central.pipeline import (
    FitOptions,
    Solution,
    fit_solution,
)
from sufdim.central.prediction import Link, PredictiveModel
from sufdim.central.preparation import prepare_data
from sufdim.central.selection import compute_gain_ratio
from sufdim.data import PredictorMatrix, Sample, check_sample_size
from sufdim.moments import Whitening, compute_component_signs, fit_whitening, project_rows
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.parallel import limit_blas_threads
from sufdim.utils.results import ResultTable, to_json_value
from sufdim.utils.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, repr=False, eq=False)
class DimensionPath(ResultTable):
    """How well each dimension explains the response.

    Attributes
    ----------
    dimension : ndarray
    fit : ndarray
        The gain in log-likelihood per row over dimension 0, on the rows that were fitted.
    held_out : ndarray
        The same gain by a one-step approximation to leaving each row out. It is optimistic, since
        the starts and the priors were chosen on all rows.
    evidence : ndarray
        The gain in log marginal likelihood over the previous dimension, as a multiple of the
        penalty per direction.
    components : tuple of ndarray
        The (dimension, p) directions at each dimension, in the units of X.
    """

    dimension: IntArray
    fit: FloatArray
    held_out: FloatArray
    evidence: FloatArray
    components: tuple[FloatArray, ...]

    def format_caption(self) -> str:
        return str(Message("dimension_path_caption"))

    def to_dict(self) -> dict[str, Any]:
        """Return the columns and the components as plain Python values."""
        return dict(to_json_value({**self.get_columns(), "components": self.components}))


@dataclass(frozen=True, eq=False)
class SubspaceFit:
    """An estimate of the central subspace. It holds no rows.

    The scores are ``(X - mean) @ components.T``, after `spline` if there is one.

    Attributes
    ----------
    dimension : int
    mean : ndarray of shape (p,)
    directions : ndarray of shape (max(dimension, 1), p)
        The most important first. At dimension 0 the one row is the best guess.
    spline : SplineTransform or None
    whitening : Whitening or None
        Of the predictors after `spline`; None if they are as many as the rows, or too many.
    path : DimensionPath
    findings : tuple of Finding
    converged : bool
    has_residual_signal : bool
        Whether `n_components` or `max_components` stopped the search with signal left.
    options : FitOptions
    index_model : IndexModel
        The working model, in standardized coordinates.
    predictive_model : PredictiveModel or None
        None if the working model is for features of the response; see `build_model`.
    """

    dimension: int
    mean: FloatArray
    directions: FloatArray
    spline: SplineTransform | None
    whitening: Whitening | None
    path: DimensionPath
    findings: tuple[Finding, ...]
    converged: bool
    has_residual_signal: bool
    options: FitOptions
    index_model: IndexModel
    predictive_model: PredictiveModel | None

    @property
    def components(self) -> FloatArray:
        """The (dimension, p) directions in the units of X."""
        return self.directions[: self.dimension]

    @property
    def basis(self) -> FloatArray:
        """The orthonormal (r, dimension) directions in the coordinates of `whitening`."""
        return np.asarray(self.get_whitening().loadings @ self.components.T)

    def get_whitening(self) -> Whitening:
        """Return `whitening`, or refuse inference if there is none."""
        if self.whitening is None:
            raise InputError("inference_needs_more_rows", limit=config.MAX_WHITENED_PREDICTORS)
        return self.whitening


def fit_central_subspace(sample: Sample, options: FitOptions) -> SubspaceFit:
    """Estimate the central subspace."""
    return fit_subspace_with_solution(sample, options)[0]


@limit_blas_threads()
def fit_subspace_with_solution(
    sample: Sample,
    options: FitOptions,
    whitening: Whitening | None = None,
    held_out: BoolArray | None = None,
) -> tuple[SubspaceFit, Solution]:
    """Also return the result of `fit_solution`. `whitening` is the sample's, if it is known."""
    check_feasible(sample, options)
    if (options.n_components or 0) > (p := sample.predictors.n_columns):
        raise InputError("too_many_components.central", n_components=options.n_components, rank=p)
    solution = fit_solution(sample, options, held_out)
    fit = solution.selected.fit
    spline = make_spline_transform(fit, solution.search.curve_bases)
    original, sample = sample, apply_spline(sample, spline)
    if sample.count.effective_size <= p or sample.n_rows <= p or p > config.MAX_WHITENED_PREDICTORS:
        whitening = None
    elif whitening is None or spline is not None:
        whitening = fit_whitening(sample.predictors, sample.weights)
    dimension = options.n_components or fit.dimension
    rank = min(len(fit.data.z), p) if whitening is None else whitening.rank
    if dimension > min(rank, sample.n_rows - 1):
        raise InputError(
            "too_many_components.central", n_components=dimension, rank=min(rank, sample.n_rows - 1)
        )

    def express(candidate: Candidate, count: int) -> tuple[FloatArray, FloatArray]:
        return compute_components(sample, candidate, count, whitening)

    tried = [express(entry.upper, k)[1] for k, entry in enumerate(solution.entries, 1)]
    if dimension:
        mean, directions = express(solution.selected, dimension)
        tried[fit.dimension - 1] = directions[: fit.dimension]
    else:
        mean, directions = express(solution.entries[0].upper, 1)
    findings = [] if whitening is None else whitening.collect_findings(sample.predictors.names)
    has_residual_signal = (
        fit.dimension >= options.limit
        and solution.entries[fit.dimension - 1].upper.has_residual_signal
    )
    if has_residual_signal and not options.n_components:
        findings.append(Finding("dimension_capped", dimension=dimension))
    if not fit.converged:
        findings.append(Finding("not_converged"))
    model = None
    if not isinstance(fit.model.family, GaussianFeatures):
        model = assemble_model(original, fit, spline, mean, directions[:dimension])
    subspace = SubspaceFit(
        dimension,
        mean,
        directions,
        spline,
        whitening,
        _summarize_path(solution, (directions[:0], *tried)),
        tuple(findings),
        fit.converged,
        has_residual_signal,
        solution.search.options,
        fit.model,
        model,
    )
    return subspace, solution


def check_feasible(sample: Sample, options: FitOptions) -> None:
    """Refuse a sample that the estimator cannot fit."""
    # Dominant weights are capped, so they need no check.
    check_sample_size(replace(sample, weights=None), wide=options.shrinkage != 0)
    if sample.strata is not None and sample.strata.max() >= config.MAX_STRATA:
        count = int(sample.strata.max()) + 1
        raise InputError("too_many_strata.central", n_strata=count, limit=config.MAX_STRATA)


def make_spline_transform(fit: Fit, bases: tuple[CurveBasis, ...]) -> SplineTransform | None:
    """Return the curves of a fit, or None if it has none."""
    if not fit.model.curves.size:
        return None
    return SplineTransform.from_fit(fit, bases)


def apply_spline(sample: Sample, spline: SplineTransform | None) -> Sample:
    """Return the sample with the curves applied to its predictors."""
    if spline is None:
        return sample
    X = spline.transform(sample.predictors.take(slice(None)))
    return replace(sample, predictors=PredictorMatrix(X, sample.predictors.labels))


def compute_components(
    sample: Sample,
    candidate: Candidate,
    count: int,
    whitening: Whitening | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return the mean of X and `count` directions with uncorrelated scores of unit variance."""
    directions = candidate.fit.model.directions
    if count > 1:
        if len(candidate.fit.data) > config.MAX_FULL_SEARCH_ROWS:
            # The view only orders the directions.
            data = candidate.fit.data.thin(config.MAX_FULL_SEARCH_ROWS)
            candidate = Candidate(
                candidate.search.replace_data(data), resume_fit(candidate.fit.model, data)
            )
        view, space = candidate.view, candidate.space
        ordered = view.rotate_directions()
        if count > view.dimension and len(ordered) > view.dimension:
            ordered = np.c_[ordered, propose_directions(view, view.residuals)[0]]
        directions = np.c_[space.matrix @ ordered, np.eye(len(directions), count)]
    matrix = candidate.fit.data.standardization.matrix @ directions[:, :count]
    if whitening is not None:
        basis = np.linalg.qr(whitening.loadings @ matrix)[0]
        mean, components, scales = whitening.mean, (whitening.matrix @ basis).T, whitening.scales
    else:
        X, weights = sample.predictors.take(slice(None)), sample.normalized_weights
        X -= (mean := weights @ X)
        triangle = np.linalg.qr(X @ matrix * np.sqrt(weights)[:, None], mode="r")
        components, scales = np.linalg.pinv(triangle.T) @ matrix.T, np.sqrt(weights @ np.square(X))
    return mean, components * compute_component_signs(components, scales)[:, None]


def _summarize_path(solution: Solution, components: tuple[FloatArray, ...]) -> DimensionPath:
    steps = [(0.0, 0.0, np.nan)]
    for lower, upper in ((entry.lower.fit, entry.upper.fit) for entry in solution.entries):
        fitted = upper.log_likelihoods - lower.log_likelihoods
        held_out = upper.leave_one_out_log_likelihoods - lower.leave_one_out_log_likelihoods
        weights = upper.data.proportions
        steps.append((fitted @ weights, held_out @ weights, compute_gain_ratio(lower, upper)))
    fitted, held_out, evidence = np.array(steps).T
    dimensions = np.arange(len(steps))
    return DimensionPath(dimensions, fitted.cumsum(), held_out.cumsum(), evidence, components)


def assemble_model(
    sample: Sample,
    fit: Fit,
    spline: SplineTransform | None,
    mean: FloatArray,
    components: FloatArray,
) -> PredictiveModel:
    """Express a likelihood fit to rows of `sample` as a function of the scores."""
    rows = slice(config.BLOCK_ROWS)
    X = sample.predictors.take(fit.data.row_indices[rows])
    X = X if spline is None else spline.transform(X)
    design = np.c_[np.ones(len(X)), (X - mean) @ components.T]
    index_map = np.linalg.lstsq(design, fit.linearization.u[:, rows].T)[0].T
    n_classes = len(sample.response.classes or ())
    link = Link.from_fit(fit)
    return PredictiveModel(mean, components, spline, index_map, (link,), n_classes)


@limit_blas_threads()
def build_model(fit: SubspaceFit, sample: Sample) -> PredictiveModel:
    """Return the predictive model of a fit to this sample."""
    if fit.predictive_model is not None:
        return fit.predictive_model
    model = _fit_scores(apply_spline(sample, fit.spline), fit.mean, fit.components)
    return replace(model, spline=fit.spline)


@limit_blas_threads()
def fit_link(sample: Sample, components: FloatArray) -> PredictiveModel:
    """Fit the distribution of the response given the scores of fixed (d, p) directions."""
    weights = sample.normalized_weights
    mean = np.array([weights @ column for column in sample.predictors.columns])
    return _fit_scores(sample, mean, np.asarray(components, dtype=float).reshape(-1, len(mean)))


def _fit_scores(sample: Sample, mean: FloatArray, components: FloatArray) -> PredictiveModel:
    scores = (
        project_rows(sample.predictors, mean, components.T)
        if len(components)
        else np.empty((sample.n_rows, 0))
    )
    data = prepare_data(sample, "auto", 0, scores)
    standardization = data.standardization
    data = weigh_rows(data.thin(config.LARGE_SAMPLE_ROWS))
    directions = (
        np.linalg.qr(np.zeros((len(data.z), 0)))[0] if not len(data.z) else _whiten_in_order(data)
    )
    links = [Link.from_fit(fit_fixed_index(replace(data, y=y[None]), directions)) for y in data.y]
    slopes = (standardization.matrix @ directions).T
    index_map = np.c_[-slopes @ standardization.mean, slopes]
    n_classes = len(sample.response.classes or ())
    return PredictiveModel(mean, components, None, index_map, tuple(links), n_classes)


def _whiten_in_order(data: TrainingData) -> FloatArray:
    """Return directions that whiten the leading rows of z by Gram-Schmidt, without null ones."""
    triangle = np.linalg.qr((data.z * np.sqrt(data.proportions)).T, mode="r")
    kept = np.flatnonzero(np.abs(triangle.diagonal()) > 1e-7)[: config.MAX_DIMENSION]
    directions = np.zeros((len(data.z), len(kept)))
    directions[kept] = np.linalg.inv(np.linalg.qr(triangle[:, kept], mode="r"))
    return directions


def fit_fixed_index(data: TrainingData, directions: FloatArray) -> Fit:
    """Fit the best family of a single response at fixed directions."""
    families = list_families(data, is_for_prediction=True)
    head = data.take_subsample(list_stage_sizes(data)[0])
    # Predictions use the empirical distribution of the residuals, so the noise needs no finer form.
    starts = [start_fit(head, f, directions, is_index_fixed=True).keep_form() for f in families]
    fit = select_best_fit(starts)
    return fit if len(head) == len(data) else extend_fit(fit, data)


@limit_blas_threads()
def refit_subspace(fit: SubspaceFit, sample: Sample) -> FloatArray:
    """Return the (d, p) components that other rows give, starting from those of `fit`."""
    if not 0 < fit.dimension <= config.MAX_DIMENSION or not fit.index_model.has_free_index:
        return fit.components
    sample = apply_spline(sample, fit.spline)
    data = prepare_data(sample, fit.options.dictionary_shrinkage, fit.options.random_state)
    standardization = data.standardization
    data = weigh_rows(data.take(slice(config.LARGE_SAMPLE_ROWS)))
    X = sample.predictors.take(data.row_indices[: config.BLOCK_ROWS]) - standardization.mean
    start = np.linalg.lstsq(X @ standardization.matrix, X @ fit.components.T)[0]
    refit = refine_fit(start_fit(data, fit.index_model.family, start), config.TRIAL_STEPS + 1)
    components = standardization.matrix @ refit.model.directions
    if fit.whitening is None:
        return np.asarray(components.T)
    span = np.linalg.qr(fit.whitening.loadings @ components)[0]
    return np.asarray((fit.whitening.matrix @ orthonormalize(span @ (span.T @ fit.basis))).T)

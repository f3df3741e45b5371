"""Estimates of the dimension: n_components="auto", the ladle and predictor augmentation."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sufdim.data import PredictorMatrix, Response, Sample, expand_frequency_weights, take_optional
from sufdim.inference.censoring import (
    check_independent_censoring,
    compute_hazard_p_value,
    is_censored,
)
from sufdim.inference.contrasts import (
    SLICE_MEAN_FACTOR,
    ContrastMoments,
    compute_contrast_moments,
    compute_feature_variance,
    make_contrasts,
)
from sufdim.inference.dimension import get_slice_rank_limit
from sufdim.inference.hypotheses import (
    DEFAULT_LEVEL,
    MIN_SUBSAMPLE_ROWS,
    ContrastHypotheses,
    Hypotheses,
    count_effective_units,
    count_required_rows,
    get_unsupported_reason,
    make_hypotheses,
    remove_shrinkage,
    subsample_units,
)
from sufdim.inference.permutation import RowPermuter, run_parallel_analysis
from sufdim.inference.resampling import (
    check_cluster_count,
    get_response_variance,
    iterate_bootstrap_refits,
)
from sufdim.inference.stratified import compute_pooled_moments
from sufdim.moments import MIN_SLICE_ROWS, RequiredMoments, Slicing
from sufdim.operators import OperatorFit, fit_operator
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.linalg import RANK_RTOL, compute_basis_angles
from sufdim.utils.progress import track_progress
from sufdim.utils.results import ResultTable, to_json_value
from sufdim.utils.types import FloatArray, IntArray
from sufdim.utils.validation import (
    validate_integer,
    validate_random_state,
    validate_resample_count,
)

# "auto" must cost little beside the fit, so its null distributions use fewer rows.
# This and the next two groups are calibrated: calibration.dimension.
AUTO_SUBSAMPLING_FACTOR = 32
AUTO_ROWS_PER_SLICE = 20
# An eigenvalue is tested only between these multiples of the noise estimated from the rows.
MIN_NOISE_RATIO, UNTESTED_NOISE_RATIO = 1.2, 3.0
# The level is at most this divided by n, so that the choice is consistent.
LEVEL_NUMERATOR = 10
# With clusters the edge of normal noise screens out nothing, so the test alone must be stricter.
# Calibrated: calibration.dependence.
MAX_CLUSTERED_LEVEL = 0.025
# Consecutive ranks that are tested before the steps double; it affects only the time.
SINGLE_STEP_COUNT = 3
# Frequency weights are expanded for parallel analysis up to this mean.
MAX_MEAN_FREQUENCY = 10
# Conventional: an eigenvector is kept if at least half of its scores' variance lies in the detected
# directions. Levels and steps give the same direction if they are within 30 degrees.
MIN_SQUARED_COSINE = 0.5
MIN_REPRODUCED_SQUARED_COSINE = 0.75
# Derived: the shortest series that is detected fills `MIN_CLUSTERS` blocks of this many steps.
DIFFERENCE_BLOCK_ROWS = 5
MAX_DIFFERENCE_ROWS = 20_000
DEFAULT_SLICE_COUNTS = (3, 5, 8, 10, 15, 20)


@dataclass(frozen=True, repr=False, eq=False)
class DimensionCurve(ResultTable):
    """A criterion whose minimum is at the estimated dimension.

    Attributes
    ----------
    dimension : ndarray
    eigenvalues : ndarray
        The term that is large below the true dimension.
    eigenvectors : ndarray
        The term that is large above the true dimension.
    criterion : ndarray
        Their sum.
    method : str
    cap : int or None
        The largest rank that the slices or classes allow, if the predictors allow a larger one.

    References
    ----------
    .. [1] Luo, W. and Li, B. (2016). Combining eigenvalues and variation of eigenvectors for
       order determination. Biometrika, 103, 875-887.
    .. [2] Luo, W. and Li, B. (2021). On order determination by predictor augmentation.
       Biometrika, 108, 557-574.
    """

    dimension: IntArray
    eigenvalues: FloatArray
    eigenvectors: FloatArray
    criterion: FloatArray
    method: str
    cap: int | None

    def estimate(self) -> int:
        """Return the dimension that minimizes the criterion."""
        return int(self.criterion.argmin())

    @property
    def capped(self) -> bool:
        """Whether the slices or classes are too few to show a further direction."""
        return self.estimate() == self.cap

    def format_caption(self) -> str:
        fields = {"method": self.method, "dimension": self.estimate(), "is_capped": self.capped}
        return str(Message("dimension_curve_caption", **fields))

    def get_columns(self) -> dict[str, Any]:
        return {
            "dimension": self.dimension,
            "eigenvalues": self.eigenvalues,
            "eigenvectors": self.eigenvectors,
            "criterion": self.criterion,
        }

    def to_dict(self) -> dict[str, Any]:
        return dict(to_json_value(self.get_columns() | {"method": self.method, "cap": self.cap}))


@dataclass(frozen=True, repr=False, eq=False)
class SliceSensitivity(ResultTable):
    """The same operator with other numbers of slices.

    Attributes
    ----------
    n_slices : ndarray
        The slices in use, which ties and classes can make fewer than were requested.
    dimension : ndarray
        What ``n_components="auto"`` would choose.
    eigenvalue : ndarray
        The leading eigenvalue.
    angle : ndarray
        The largest principal angle to the fitted subspace, in degrees, at the fitted dimension.
        It is NaN where the slices are too few for that dimension.
    """

    n_slices: IntArray
    dimension: IntArray
    eigenvalue: FloatArray
    angle: FloatArray

    def format_caption(self) -> str:
        return str(Message("slice_sensitivity_caption"))

    def get_columns(self) -> dict[str, Any]:
        return {
            "n_slices": self.n_slices,
            "dimension": self.dimension,
            "eigenvalue": self.eigenvalue,
            "angle": self.angle,
        }


def choose_components(
    fit: OperatorFit, sample: Sample | None, random_state: int = 0
) -> tuple[int, list[Finding]]:
    """Count the leading eigenvectors that n_components="auto" keeps."""
    dimension = choose_dimension(fit, sample, random_state)
    if not dimension and sample is not None and sample.is_serial:
        return int(_is_reproduced_by_differences(fit, sample, random_state)), []
    if (count := _count_supported_eigenvectors(fit, dimension)) == dimension:
        return dimension, []
    fields = {"title": fit.operator.title, "dimension": dimension, "count": count}
    return count, [Finding("noisy_directions", **fields)]


def _count_supported_eigenvectors(fit: OperatorFit, dimension: int) -> int:
    """Count the leading eigenvectors that lie near the directions that the test detected.

    The test of second moments reads the slice means too, so it detects a trend long before SAVE's
    matrix, which is of fourth order in it, rises above its noise.
    """
    has_covariances = RequiredMoments.SLICE_COVARIANCES in fit.operator.required_moments
    if not (dimension and has_covariances):
        return dimension
    is_stratified = bool(fit.whitened_moments.moments.strata)
    moments = compute_pooled_moments(fit) if is_stratified else compute_contrast_moments(fit)
    # Directions of similar strength may swap places, so all those above the noise count.
    detected_count = max(dimension, _count_above_noise(fit, moments)[1])
    cosines = moments.spectrum[1][:, :detected_count].T @ fit.eigenvectors[:, :dimension]
    # The eigenvalue is the squared cosine of the largest angle.
    while dimension and np.linalg.eigvalsh(cosines.T @ cosines)[0] < MIN_SQUARED_COSINE:
        dimension, cosines = dimension - 1, cosines[:, :-1]
    return dimension


def _is_reproduced_by_differences(fit: OperatorFit, sample: Sample, random_state: int) -> bool:
    """Tell whether the steps of a series, which hold far more evidence, give the same direction.

    Unrelated series have unrelated steps, so this adds no spurious regression.
    """
    response, whitening = sample.response, fit.whitened_moments.whitening
    if sample.strata is not None or response.event is not None or not response.ordered:
        return False
    rows = sample.take(sample.get_row_numbers().argsort(kind="stable")[:MAX_DIFFERENCE_ROWS])
    steps = Sample(
        PredictorMatrix(np.diff(whitening.apply(rows.predictors), axis=0)),
        Response(np.diff(rows.response.values, axis=0)),
        take_optional(rows.weights, slice(1, None)),
    )
    # The steps of white noise correlate negatively, which the screen for series does not seek.
    blocks = np.arange(steps.n_rows) // DIFFERENCE_BLOCK_ROWS
    steps = replace(steps, clusters=blocks, is_serial=True)
    try:
        refit = fit_operator(fit.operator, steps)
    except InputError:
        return False  # such as a response that rises by equal steps
    direction = refit.compute_components(1)[0]
    squared_cosine = (direction @ fit.eigenvectors[:, 0]) ** 2 / (direction @ direction)
    if squared_cosine < MIN_REPRODUCED_SQUARED_COSINE:
        return False
    return choose_dimension(refit, steps, random_state) > 0


def choose_dimension(fit: OperatorFit, sample: Sample | None, random_state: int = 0) -> int:
    """Count the directions that exceed normal noise and that the general test confirms.

    `sample` may be a uniform subsample of the fitted rows, or None if only moments exist. The
    count includes directions of the censoring time, unless the failure time has none.
    """
    whitened, operator = fit.whitened_moments, fit.operator
    if sample is None:
        is_stratified = bool(whitened.moments.strata)
        moments = compute_pooled_moments(fit) if is_stratified else compute_contrast_moments(fit)
        magnitudes = np.abs(fit.eigenvalues)
        kernel_rank = int(np.count_nonzero(magnitudes > RANK_RTOL * magnitudes[0]))
        return min(_count_above_noise(fit, moments)[0], kernel_rank)
    check_cluster_count(sample.clusters)
    max_rows = max(
        MIN_SUBSAMPLE_ROWS,
        whitened.moments.count.n_rows // AUTO_SUBSAMPLING_FACTOR,
        count_required_rows(fit, AUTO_ROWS_PER_SLICE),
    )
    if sample.clusters is None:
        level = min(DEFAULT_LEVEL, LEVEL_NUMERATOR / whitened.effective_size)
    else:
        level = min(MAX_CLUSTERED_LEVEL, LEVEL_NUMERATOR / count_effective_units(sample))
    if is_censored(sample) and compute_hazard_p_value(fit, sample, True) > level:
        return 0
    if get_unsupported_reason(fit):
        rows = subsample_units(sample, max_rows, random_state)
        return _choose_by_parallel_analysis(fit, rows, random_state)
    other_moments = operator.required_moments & (RequiredMoments.SLOPE | RequiredMoments.PRECISION)
    if other_moments or not (whitened.is_plain and operator.spans_moments):
        fit = remove_shrinkage(fit, sample)
        hypotheses = make_hypotheses(fit, sample, max_rows=max_rows, random_state=random_state)
        return _search_dimension(hypotheses, level, 0, 0, fit.max_rank)
    moments = compute_contrast_moments(fit)
    guess, upper = _count_above_noise(fit, moments)
    if not upper:
        return 0
    rows = subsample_units(sample, max_rows, random_state)
    contrasts = replace(make_contrasts(fit, rows, moments), corrects_skewness=False)
    lower, upper = _count_above_noise(fit, moments, contrasts.diagonal_contribution)
    if sample.clusters is not None:
        guess, lower = lower, 0  # the noise of clusters is too uncertain to skip every test
    return _search_dimension(ContrastHypotheses(contrasts), level, lower, min(guess, upper), upper)


def _search_dimension(
    hypotheses: Hypotheses, level: float, lower: int, guess: int, upper: int
) -> int:
    """Search from `guess` for the first rank that is not rejected; those below `lower` are.

    Steps double after the first few, and bisection follows, so that high ranks cost few tests.
    """

    def is_rejected(rank: int) -> bool:
        return rank < lower or hypotheses.test_rank(rank, is_quick=True).p_value <= level

    def search_range(start: int, stop: int) -> int:
        first = rank = start = max(start, min(lower, stop))
        while rank < stop and is_rejected(rank):
            start, rank = rank + 1, rank + max(rank - first - SINGLE_STEP_COUNT, 0) + 1
        return bisect_left(
            range(stop), True, start, min(rank, stop), key=lambda k: not is_rejected(k)
        )

    dimension = search_range(guess, upper)
    if dimension > guess or not guess or is_rejected(guess - 1):
        return dimension
    return search_range(0, guess - 1)


def _count_above_noise(
    fit: OperatorFit, moments: ContrastMoments, diagonal_contribution: FloatArray | None = None
) -> tuple[int, int]:
    """Count the eigenvalues far above the Marchenko-Pastur edge of normal noise, and above it.

    Moments do not show heavy tails, which inflate the noise of second moments most, so those
    need a wider margin. Given the rows' `diagonal_contribution`, both counts allow for the tails,
    and the first is of eigenvalues that need no test.
    """
    whitened, (r, slope_count) = fit.whitened_moments, moments.slopes.shape
    n, curvature_count = whitened.effective_size, len(moments.curvatures)
    if whitened.is_plain and fit.operator.required_moments.has_slices:
        feature_variance = compute_feature_variance(fit)
    else:
        feature_variance = max(slope_count, curvature_count)
    slope_variance = (SLICE_MEAN_FACTOR**2 if curvature_count else 1) if slope_count else 0
    curvature_variance = r + 1 if curvature_count else 0
    entry_variance = (slope_variance**2 + curvature_variance) / (
        slope_variance + curvature_variance
    )
    row_variance = feature_variance * (slope_variance + curvature_variance)
    log_n, far_count, count = math.log(max(n, 3)), 0, 0
    for rank, value in enumerate(moments.spectrum[0][: fit.max_rank].tolist()):
        edge = math.sqrt(entry_variance * (r - rank))
        edge += math.sqrt(max(row_variance - rank * entry_variance, 1))
        min_ratio, far_ratio = 1.0, max(log_n / 4, 1) if curvature_count else 1
        if diagonal_contribution is not None:
            noise_ratios = diagonal_contribution[rank:] / row_variance
            if curvature_count:
                min_ratio = max(MIN_NOISE_RATIO * float(noise_ratios.min()), 1.0)
            far_ratio = max(far_ratio, UNTESTED_NOISE_RATIO) * max(float(noise_ratios[0]), 1.0)
        if n * value <= min_ratio * edge**2:
            break
        far_count += far_count == rank and n * value > far_ratio * (edge + log_n**0.5 / 4) ** 2
        count += 1
    return far_count, count


def _choose_by_parallel_analysis(fit: OperatorFit, sample: Sample, random_state: int) -> int:
    """Count the eigenvalues that exceed the largest one of every permutation."""
    if sample.count.effective_size <= MAX_MEAN_FREQUENCY * sample.n_rows:
        sample = expand_frequency_weights(sample)
    rng = np.random.default_rng(random_state)
    count = round(1 / (DEFAULT_LEVEL if sample.clusters is None else MAX_CLUSTERED_LEVEL)) - 1
    tests = run_parallel_analysis(fit, sample, [*range(fit.max_rank)], count, rng)
    return sum(test.p_value <= 1 / (1 + count) for test in tests)


def compute_ladle(
    fit: OperatorFit,
    sample: Sample,
    n_resamples: int = 200,
    random_state: int = 0,
) -> DimensionCurve:
    """Add the normalized eigenvalues to the bootstrap variability of the eigenvectors."""
    r = fit.whitened_moments.whitening.rank
    max_rank = min(r - 1 if r <= 10 else int(r / math.log(r)), fit.max_rank)  # as published
    count = validate_resample_count("n_resamples", n_resamples)
    rng = np.random.default_rng(validate_random_state(random_state))
    check_independent_censoring(fit, sample)
    batches = [
        np.linalg.qr(refits.decompose()[1][..., :max_rank])[0]
        for refits in iterate_bootstrap_refits(fit, sample, count, rng)
    ]
    cosines = fit.eigenvectors[:, :max_rank].T @ np.concatenate(batches)
    similarities = [np.abs(np.linalg.det(cosines[:, :k, :k])).mean() for k in range(max_rank + 1)]
    variability = 1 - np.array(similarities)
    values = _compute_unitless_eigenvalues(fit, sample)[: max_rank + 1]
    return _make_curve(
        values / (1 + values.sum()), variability / (1 + variability.sum()), "ladle", fit
    )


def compute_augmentation(
    fit: OperatorFit,
    sample: Sample,
    refit: Callable[[Sample], OperatorFit],
    n_repeats: int = 10,
    random_state: int = 0,
) -> DimensionCurve:
    """Add predictors of pure noise, and measure their loadings on each eigenvector."""
    count = validate_integer("n_repeats", n_repeats, 1, 10_000)
    check_cluster_count(sample.clusters)
    check_independent_censoring(fit, sample)
    sample = expand_frequency_weights(sample)
    rng = np.random.default_rng(validate_random_state(random_state))
    z, max_rank = fit.whitened_moments.whitening.apply(sample.predictors), fit.max_rank
    noise_count = z.shape[1] // 5 + 1  # as published
    values, noise_loadings = np.zeros(max_rank + 1), np.zeros(max_rank + 1)
    for _ in track_progress(range(count), "Adding noise predictors"):
        noise = _draw_noise_predictors(sample, z, noise_count, rng)
        augmented = refit(replace(sample, predictors=PredictorMatrix(np.hstack([z, noise]))))
        whitening = augmented.whitened_moments.whitening
        directions = whitening.matrix @ augmented.eigenvectors[:, :max_rank]
        noise_loadings[1:] += (directions[-noise_count:] ** 2).sum(axis=0) / count
        values += _compute_unitless_eigenvalues(augmented, sample)[: max_rank + 1] / count
    return _make_curve(values / (1 + values.cumsum()), noise_loadings.cumsum(), "augmentation", fit)


def compute_slice_sensitivity(
    fit: OperatorFit,
    sample: Sample,
    dimension: int,
    counts: Iterable[int] | None = None,
    random_state: int = 0,
) -> SliceSensitivity:
    """Refit with each number of slices in `counts`; by default, with those that the rows allow."""
    if counts is None:
        max_count = sample.count.effective_size / MIN_SLICE_ROWS
        counts = [count for count in DEFAULT_SLICE_COUNTS if count <= max_count] or [2]
    whitened, results = fit.whitened_moments, {}
    shrinkage = 0.0 if whitened.shrinkage is None else whitened.shrinkage.amount
    fitted_basis = whitened.whitening.to_whitened(fit.compute_components(dimension))
    for count in track_progress(list(counts), "Refitting with other slices"):
        refit, angle = fit_operator(fit.operator, sample, Slicing(count), shrinkage), np.nan
        if dimension <= refit.max_rank:
            basis = whitened.whitening.to_whitened(refit.compute_components(dimension))
            angle = compute_basis_angles(fitted_basis, basis)[-1].round(9)
        chosen = choose_components(refit, sample, random_state)[0]
        results[refit.whitened_moments.n_slices] = (chosen, refit.eigenvalues[0], angle)
    if not results:
        raise InputError("no_slice_counts")
    columns = map(np.array, zip(*results.values(), strict=True))
    return SliceSensitivity(np.array(list(results)), *columns)


def _draw_noise_predictors(
    sample: Sample, z: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Draw unit-variance columns that are independent of the response.

    With clusters they are permuted combinations of `z`, and so as dependent as the predictors.
    """
    if sample.clusters is None:
        return rng.standard_normal((len(z), count))
    permuter, combinations = RowPermuter(sample), rng.standard_normal((count, z.shape[1]))
    columns = [(z @ c / np.linalg.norm(c))[permuter.draw_indices(rng)] for c in combinations]
    return np.column_stack(columns)


def _compute_unitless_eigenvalues(fit: OperatorFit, sample: Sample) -> FloatArray:
    """Return the eigenvalues of a positive semidefinite form that is free of the units of y."""
    if get_response_variance(fit) is None:
        return np.asarray(np.abs(fit.eigenvalues))
    y, weights = sample.response.values, sample.normalized_weights
    return np.asarray(fit.eigenvalues**2 / (weights @ (y - weights @ y) ** 2))


def _make_curve(
    eigenvalue_term: FloatArray, eigenvector_term: FloatArray, method: str, fit: OperatorFit
) -> DimensionCurve:
    ranks, criterion = np.arange(len(eigenvalue_term)), eigenvalue_term + eigenvector_term
    limit = get_slice_rank_limit(fit)
    return DimensionCurve(ranks, eigenvalue_term, eigenvector_term, criterion, method, limit)

"""The general tests of rank and of coordinates, in the form that suits each fit."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.special import chdtrc

from sufdim.data import Sample, subsample_rows
from sufdim.inference.censoring import is_censored, make_response_contrasts
from sufdim.inference.contrasts import (
    Contrasts,
    compute_row_dots,
    has_sampling_weights,
    make_contrasts,
)
from sufdim.inference.null_distribution import QuadraticFormTest, compute_quadratic_form_test
from sufdim.inference.resampling import check_cluster_count, iterate_bootstrap_refits
from sufdim.inference.stratified import (
    StratifiedHypotheses,
    iterate_testable_strata,
    select_testable_strata,
)
from sufdim.inference.terms import (
    ROUNDING_TOLERANCE,
    RowTerms,
    compute_coordinate_terms,
    compute_rank_terms,
)
from sufdim.moments import (
    RequiredMoments,
    WhitenedMoments,
    accumulate_moments,
    accumulate_slope_sums,
    compute_slice_slopes,
    compute_whitened_moments,
)
from sufdim.operators import OperatorFit
from sufdim.utils.errors import InputError, Message
from sufdim.utils.linalg import RANK_RTOL, compute_complement
from sufdim.utils.stats import compute_three_cumulant_tail
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_random_state
lazy from sufdim.operators import Discrepancy

DEFAULT_LEVEL = 0.05  # conventional
# Conventional: with fewer rows per predictor, a fit with shrinkage has no unshrunk counterpart.
MIN_ROWS_PER_PREDICTOR = 3
# Rows per slope below which IRE's weights are shrunk toward their form under constant variance.
# Noisy weights do not harm a score test, but they inflate the difference between two fits.
# Calibrated: benchmarks.operators.
SCORE_TEST_ROWS_PER_SLOPE = 4
DIFFERENCE_TEST_ROWS_PER_SLOPE = 40
KERNEL_RESAMPLE_COUNT = 200  # conventional
# Conventional: the least rows, independent units, and rows of the rarest slice in a subsample.
MIN_SUBSAMPLE_ROWS = 2_000
MIN_SUBSAMPLE_UNITS = 500
MIN_SUBSAMPLE_SLICE_ROWS = 500
# Conventional: the adjacent blocks of a series that a subsample keeps together.
SERIAL_MERGE_FACTOR = 8
# Limits on the array elements of the rows' terms: by default, and if rare slices need more rows.
DEFAULT_TERMS_SIZE = 10_000_000
MAX_TERMS_SIZE = 100_000_000


class Hypotheses(Protocol):
    """The general tests of one fit."""

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        """Test that the operator has this `rank`. If `is_quick`, small p-values are approximate."""

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        """Test that its range lies in the `kept` directions, the complement of the `tested`."""


def get_unsupported_reason(fit: OperatorFit) -> Message | None:
    """Return the reason why a fit has no general tests, or None if it has them."""
    whitened = fit.whitened_moments
    size = whitened.effective_size
    if whitened.shrinkage and size < MIN_ROWS_PER_PREDICTOR * len(whitened.names):
        return Message("untestable.few_rows", minimum=MIN_ROWS_PER_PREDICTOR)
    if whitened.moments.strata:
        strata = select_testable_strata(whitened).values()
        if sum(stratum.effective_size for stratum in strata) < size / 2:
            return Message("untestable.small_strata")
    return None


def remove_shrinkage(fit: OperatorFit, sample: Sample) -> OperatorFit:
    """Return the fit to test. Shrinkage changes the estimate, but not the hypotheses."""
    if reason := get_unsupported_reason(fit):
        raise InputError("no_general_test", operator=fit.operator.title, reason=reason)
    if fit.whitened_moments.shrinkage is None:
        return fit
    accumulate, plan = partial(accumulate_moments, sample), fit.whitened_moments.plan
    return OperatorFit(fit.operator, compute_whitened_moments(accumulate, plan, sample))


def make_hypotheses(
    fit: OperatorFit, sample: Sample, *, max_rows: int | None = None, random_state: int = 0
) -> Hypotheses:
    """Prepare the general tests of a fit without shrinkage.

    Statistics use the moments of all fitted rows. Null distributions use `sample`, which may be
    a uniform subsample of them, and of that about `max_rows` rows.
    """
    check_cluster_count(sample.clusters)
    seed = validate_random_state(random_state)
    rows = sample if max_rows is None else subsample_units(sample, max_rows, seed)
    hypotheses = _make_moment_hypotheses(fit, rows)
    if fit.operator.spans_moments:
        return hypotheses
    return KernelHypotheses(hypotheses, fit, sample, seed)


def make_response_hypotheses(
    fit: OperatorFit, sample: Sample, kept_count: int, random_state: int
) -> Hypotheses:
    """Prepare the tests that users see, for up to `kept_count` untested coordinates.

    They concern the failure time of a censored response, whereas `make_hypotheses` concerns the
    operator, whose slices also reflect the censoring time.
    """
    check_cluster_count(sample.clusters)
    if not (is_censored(sample) and fit.operator.spans_moments):
        max_rows = _compute_row_limit(fit, kept_count)
        return make_hypotheses(fit, sample, max_rows=max_rows, random_state=random_state)
    if fit.whitened_moments.moments.strata:
        return StratifiedHypotheses.from_fit(fit, sample, make_response_contrasts)
    return ContrastHypotheses(make_response_contrasts(fit, sample))


def _make_moment_hypotheses(fit: OperatorFit, sample: Sample) -> Hypotheses:
    # IRE's chi-square tests assume independent, identically weighted rows. Otherwise SIR's tests
    # apply, which have the same hypotheses.
    has_unequal_weights = has_sampling_weights(sample) and np.ptp(sample.normalized_weights) > 0
    if fit.weighting is not None and sample.clusters is None and not has_unequal_weights:
        return ChiSquareHypotheses(fit.whitened_moments, sample)
    if fit.whitened_moments.moments.strata:
        return StratifiedHypotheses.from_fit(fit, sample)
    if RequiredMoments.SLOPE in fit.operator.required_moments:
        return KrylovHypotheses(make_contrasts(fit, sample))
    return ContrastHypotheses(make_contrasts(fit, sample))


def compute_response_features(fit: OperatorFit, sample: Sample) -> tuple[FloatArray, FloatArray]:
    """Return each row's centered features f and g, of the moments E[Z f] and E[g Z Z'].

    Each stratum has its own columns. Rows of strata that are too small to test get zeros.
    """
    if not fit.whitened_moments.moments.strata:
        contrasts = make_contrasts(fit, sample)
        return contrasts.f, contrasts.g
    f_blocks, g_blocks = [np.empty((sample.n_rows, 0))], [np.empty((sample.n_rows, 0))]
    for rows, stratum_fit in iterate_testable_strata(fit, sample):
        contrasts = make_contrasts(stratum_fit, sample.take(rows))
        for blocks, features in [(f_blocks, contrasts.f), (g_blocks, contrasts.g)]:
            blocks.append(np.zeros((sample.n_rows, features.shape[1])))
            blocks[-1][rows] = features
    return np.hstack(f_blocks), np.hstack(g_blocks)


def _compute_row_limit(fit: OperatorFit, kept_count: int) -> int:
    """Return how many rows' terms fit in memory with `kept_count` untested coordinates."""
    whitened = fit.whitened_moments
    has_covariances = RequiredMoments.SLICE_COVARIANCES in fit.operator.required_moments
    width = whitened.whitening.rank + whitened.n_slices * (kept_count + 1 if has_covariances else 1)
    # Without slices, a few rows with a large response can dominate the noise.
    required = count_required_rows(fit, MIN_SUBSAMPLE_SLICE_ROWS) or whitened.moments.count.n_rows
    limit = max(DEFAULT_TERMS_SIZE // width, min(required, MAX_TERMS_SIZE // width))
    return max(MIN_SUBSAMPLE_ROWS, limit)


def count_required_rows(fit: OperatorFit, rows_per_slice: int) -> int:
    """Return the size of a subsample with `rows_per_slice` in the rarest slice; 0 if unsliced."""
    sums = fit.whitened_moments.moments
    weights = sums.get_slice_weights()
    return int(rows_per_slice * sums.count.total_weight / weights.min()) if len(weights) else 0


def count_effective_units(sample: Sample) -> float:
    """Return Kish's effective number of clusters, or of rows if they are independent."""
    clusters = sample.renumber_clusters().clusters
    if clusters is None:
        return sample.count.effective_size
    weights = np.bincount(clusters, sample.normalized_weights)
    return 1 / float(weights @ weights)


def subsample_units(sample: Sample, max_rows: int, random_state: int) -> Sample:
    """Draw about `max_rows` rows, or more if clusters or weights would leave too few units."""
    n, original = sample.n_rows, sample
    if n <= max_rows:
        return sample
    if sample.is_serial and sample.clusters is not None:
        # A subsample separates adjacent blocks, which correlate. Merged blocks correlate less.
        sample = replace(sample, clusters=sample.clusters // SERIAL_MERGE_FACTOR)
    required = int(n * MIN_SUBSAMPLE_UNITS / count_effective_units(sample))
    return (
        original if required >= n else subsample_rows(sample, max(max_rows, required), random_state)
    )


@dataclass(frozen=True, eq=False)
class ContrastHypotheses:
    """The tests of an operator that has the range of its contrast moments."""

    contrasts: Contrasts

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        terms = compute_rank_terms(self.contrasts, rank)
        return compute_quadratic_form_test(terms, is_quick=is_quick)

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        terms = compute_coordinate_terms(self.contrasts, tested, kept, dimension)
        if not self.contrasts.g.size:
            # Regression on the kept predictors shrinks the null spread as much as the mean. With
            # second moments, skewness already causes the opposite error.
            weights = self.contrasts.variance_weights
            total, corrected = (float(weights @ norms) for norms in terms.squared_norms)
            terms = replace(terms, inflation=corrected / total if total else 1.0)
        return compute_quadratic_form_test(terms)


@dataclass(frozen=True, eq=False)
class KernelHypotheses:
    """The tests of an operator whose range may be smaller than that of its moments.

    A hypothesis is rejected only if both the moments and the kernel contradict it. The kernel is
    compared with its bootstrap errors, which is conservative where it is quadratic in the moments.
    """

    moment_hypotheses: Hypotheses
    fit: OperatorFit
    sample: Sample
    random_state: int

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        trailing = self.fit.eigenvectors[:, rank:]
        moment_test = self.moment_hypotheses.test_rank(rank, is_quick)
        return self._test_block(trailing, trailing, moment_test)

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        moment_test = self.moment_hypotheses.test_coordinates(tested, kept, dimension)
        return self._test_block(tested, self.fit.eigenvectors[:, :dimension], moment_test)

    @cached_property
    def _errors(self) -> FloatArray:
        rng = np.random.default_rng(self.random_state)
        batches = iterate_bootstrap_refits(self.fit, self.sample, KERNEL_RESAMPLE_COUNT, rng)
        matrices = [roots @ matrices @ roots.mT for matrices, roots in batches]
        return np.asarray(np.concatenate(matrices) - self.fit.matrix)

    def _test_block(
        self, left: FloatArray, right: FloatArray, moment_test: QuadraticFormTest
    ) -> QuadraticFormTest:
        """Test that ``left.T @ kernel @ right`` is zero; keep the scale of `moment_test`."""
        norm = float(np.linalg.norm(left.T @ self.fit.matrix @ right))
        if norm <= RANK_RTOL * np.abs(self.fit.eigenvalues[0]):
            return QuadraticFormTest(0.0, 0.0, 1.0, 0.0)
        squares = ((left.T @ self._errors @ right / norm) ** 2).sum(axis=(1, 2))
        deviations = squares - squares.mean()
        variance = float(np.mean(deviations**2)) + ROUNDING_TOLERANCE
        excess, third_cumulant = 1 - float(squares.mean()), float(np.mean(deviations**3))
        p_value = compute_three_cumulant_tail(excess, variance, third_cumulant)
        return moment_test._replace(p_value=max(p_value, moment_test.p_value))


@dataclass(frozen=True, eq=False)
class KrylovHypotheses:
    """IHT's tests, which like IHT do not need constant variance.

    Its range is the Krylov space of b, H b, H² b and so on. The rank is d if Arnoldi vector d + 1
    is zero. Each row's influence on those vectors follows from the chain rule.
    """

    contrasts: Contrasts  # the moments are b and H, and f is the response

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        vectors = self._compute_arnoldi_vectors(rank + 1)
        tested = compute_complement(vectors[:rank].T)
        terms = self._compute_terms(vectors, tested, rank)
        return compute_quadratic_form_test(terms, is_quick=is_quick)

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        vectors = self._compute_arnoldi_vectors(dimension or self._dimension)
        return compute_quadratic_form_test(self._compute_terms(vectors, tested, 0))

    @cached_property
    def _dimension(self) -> int:
        r = self.contrasts.z.shape[1]
        return next((d for d in range(1, r) if self.test_rank(d).p_value > DEFAULT_LEVEL), r)

    def _compute_arnoldi_vectors(self, count: int) -> FloatArray:
        """Return `count` orthogonal vectors as rows, not normalized."""
        moments = self.contrasts.moments
        vectors = moments.slopes.T
        while len(vectors) < count:
            basis = vectors / _compute_row_norms(vectors)
            image = moments.curvatures[0] @ basis[-1]
            vectors = np.vstack([vectors, image - basis.T @ (basis @ image)])
        return vectors

    def _compute_terms(self, vectors: FloatArray, tested: FloatArray, start: int) -> RowTerms:
        """Return the terms of the `tested` part of the Arnoldi vectors from index `start`."""
        w = np.hstack(self._compute_influences(vectors, tested)[start:])
        squared_mean = float(np.sum((vectors[start:] @ tested) ** 2))
        return RowTerms(self.contrasts, squared_mean, w, np.ones((len(w), 1)), w[:, :0])

    def _compute_influences(self, vectors: FloatArray, tested: FloatArray) -> list[FloatArray]:
        """Return each row's influence on the `tested` part of each vector, if that part is zero."""
        contrasts = self.contrasts
        z, hessian = contrasts.z, contrasts.moments.curvatures[0]
        w, norms = z @ tested, _compute_row_norms(vectors)
        kept, basis = z - w @ tested.T, vectors / norms
        residuals = contrasts.f - kept @ contrasts.moments.slopes
        z_squares, w_squares = (compute_row_dots(each, each)[:, None] for each in (z, w))
        influences: list[FloatArray] = [w * residuals]
        for k, direction in enumerate(basis[:-1], 1):
            on_basis = np.array(influences) / norms[:k, None]
            u, image = kept @ direction[:, None], hessian @ direction
            third_moments = (w * u).T @ (w * contrasts.weights[:, None])
            # A row moves H, the whitening, the slope inside the residuals, and each vector.
            influence = w * (residuals * u - kept @ image[:, None]) - influences[0] @ third_moments
            influence += on_basis[-1] @ (tested.T @ hessian @ tested)
            # An outlier's own part in those moments would cancel its influence.
            diagonal = influences[0] * u * z_squares - on_basis[-1] * residuals * w_squares
            influence += diagonal * np.reshape(contrasts.leverage_scale, (-1, 1))
            influences.append(influence - np.tensordot(basis[:k] @ image, on_basis, 1))
        return influences


@dataclass(frozen=True, eq=False)
class ChiSquareHypotheses:
    """IRE's minimum discrepancy tests.

    Weights from the residuals of the full model reject far too often at ordinary sample sizes.
    These come from the residuals of the hypothesis, as in a score test.
    """

    whitened_moments: WhitenedMoments
    sample: Sample

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        k, r = self._slopes.shape
        basis = self._unrestricted.minimize(rank)[0]
        statistic = self._make_discrepancy(basis).minimize(rank)[1]
        return _make_chi_square_test(statistic, (k - rank) * (r - rank))

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        if dimension is None:
            statistic = self._make_discrepancy(kept).restrict_to_span(kept)[1]
            return _make_chi_square_test(statistic, tested.shape[1] * len(self._slopes))
        basis = kept @ self._unrestricted.restrict_to_span(kept)[0].minimize(dimension)[0]
        full = self._make_discrepancy(basis, DIFFERENCE_TEST_ROWS_PER_SLOPE)
        restricted, increase = full.restrict_to_span(kept)
        statistic = increase + restricted.minimize(dimension)[1] - full.minimize(dimension)[1]
        return _make_chi_square_test(statistic, tested.shape[1] * dimension)

    @cached_property
    def _slopes(self) -> FloatArray:
        whitened = self.whitened_moments
        return compute_slice_slopes(whitened.standardized, whitened.free_slices)

    @cached_property
    def _unrestricted(self) -> Discrepancy:
        whitened = self.whitened_moments
        if whitened.slope_covariance is None:
            return self._make_discrepancy(np.eye(whitened.whitening.rank))
        return Discrepancy.from_covariance(self._slopes, whitened.slope_covariance)

    def _make_discrepancy(
        self, basis: FloatArray, rows_per_slope: int = SCORE_TEST_ROWS_PER_SLOPE
    ) -> Discrepancy:
        """Weight the slopes by the residuals of a regression on `basis`."""
        sums = accumulate_slope_sums(self.sample, self.whitened_moments, basis)
        covariance = sums.compute_covariance(self.whitened_moments, rows_per_slope)
        return Discrepancy.from_covariance(self._slopes, covariance)


def _make_chi_square_test(statistic: float, df: int) -> QuadraticFormTest:
    return QuadraticFormTest(statistic, df, float(chdtrc(df, max(statistic, 0.0))), (2 * df) ** 0.5)


def _compute_row_norms(vectors: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt((vectors**2).sum(axis=1, keepdims=True) + ROUNDING_TOLERANCE))

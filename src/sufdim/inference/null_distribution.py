"""The null distribution of a squared mean of terms, with no assumption of normality.

The squared mean is a sum over pairs of independent units: rows, or clusters of rows. The pairs
of a unit with itself give its expectation. The other pairs form a degenerate U-statistic, which
is compared with its own variance and skewness. One outlier therefore moves neither side, whereas
it would dominate a plug-in covariance matrix.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from sufdim.inference.contrasts import SamplingDesign, has_sampling_weights
from sufdim.inference.terms import ROUNDING_TOLERANCE
from sufdim.utils.stats import compute_saddlepoint_tail, compute_three_cumulant_tail
from sufdim.utils.types import FloatArray, IntArray

# The units whose pairs estimate the variance and skewness.
# Calibrated: calibration.tests and calibration.dimension.
DEFAULT_DRAW_COUNT = 128
QUICK_DRAW_COUNT = 48
MIN_DRAW_COUNT = 24
# Conventional: below this p-value, the saddlepoint approximation replaces three cumulants.
SADDLEPOINT_LEVEL = 0.01
# Limits on array elements: in one batch of clusters, and in the totals of the drawn clusters.
BATCH_SIZE = 500_000
MAX_TOTALS_SIZE = 5_000_000
# Added to divisors that may be zero.
TINY = 1e-300


class QuadraticFormTest(NamedTuple):
    """A statistic, its p-value, and its mean and standard deviation under the hypothesis."""

    statistic: float
    expected: float
    p_value: float
    null_std: float


class Terms(Protocol):
    """What a test reads of the rows' terms; see `RowTerms`."""

    @property
    def design(self) -> SamplingDesign: ...

    @property
    def squared_mean(self) -> float: ...

    @property
    def bias(self) -> float: ...

    @property
    def inflation(self) -> float: ...

    @property
    def squared_norms(self) -> tuple[FloatArray, FloatArray]: ...

    def compute_corrected_norms(self) -> tuple[FloatArray, FloatArray]: ...

    def compute_inner_products(self, rows: IntArray) -> FloatArray: ...

    def compute_totals(
        self, rows: IntArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]: ...


class _Null(NamedTuple):
    """The null distribution: `expected` plus e' `form` e, for standard normal e."""

    expected: float
    form: FloatArray  # zero on the diagonal
    expected_variance: float  # of that estimate, if its units were drawn from infinitely many


def compute_quadratic_form_test(terms: Terms, *, is_quick: bool = False) -> QuadraticFormTest:
    """Test that the terms have mean zero. If `is_quick`, small p-values are approximate."""
    design, draw_count = terms.design, QUICK_DRAW_COUNT if is_quick else DEFAULT_DRAW_COUNT
    estimate_null = _estimate_row_null if design.clusters is None else _estimate_cluster_null
    expected, form, expected_variance = estimate_null(terms, draw_count)
    statistic = design.effective_size * terms.squared_mean
    is_zero = terms.squared_mean < ROUNDING_TOLERANCE
    if is_zero or not form.size:
        return QuadraticFormTest(statistic, expected, float(is_zero or expected != 0), expected)
    subsampling_variance = (1 - design.sampling_fraction) * expected_variance
    variance = 2 * float(np.vdot(form, form)) + subsampling_variance + ROUNDING_TOLERANCE
    excess = statistic - expected
    p_value = compute_three_cumulant_tail(excess, variance, 8 * np.vdot(form @ form, form))
    if not is_quick and p_value < SADDLEPOINT_LEVEL and form.any():
        weights = np.linalg.eigvalsh(form)
        weights *= np.sqrt(variance / (2 * weights @ weights))
        p_value = min(compute_saddlepoint_tail(excess, weights), SADDLEPOINT_LEVEL)
    return QuadraticFormTest(statistic, expected, p_value, variance**0.5)


def _estimate_row_null(terms: Terms, draw_count: int) -> _Null:
    design = terms.design
    sample, (norms, corrected) = design.sample, terms.compute_corrected_norms()

    def compute_cosines(rows: IntArray) -> FloatArray:
        scales = norms[rows] ** -0.5
        return np.asarray(terms.compute_inner_products(rows) * scales * scales[:, None])

    frequencies = None if has_sampling_weights(sample) else sample.weights
    scale = design.variance_weights if frequencies is None else 1 / sample.count.total_weight
    form = _sample_form(norms * scale, frequencies, compute_cosines, draw_count)
    expected = float(design.variance_weights @ corrected) + design.effective_size * terms.bias
    variance = _estimate_sum_variance(norms * scale, frequencies, sample.count.effective_size)
    return _Null(expected, terms.inflation * form, variance)


def _estimate_cluster_null(terms: Terms, draw_count: int) -> _Null:
    design = terms.design
    codes, is_serial = design.clusters, design.sample.is_serial
    assert codes is not None
    weights = design.weights * np.sqrt(design.sample.count.effective_size)
    totals = _ClusterTotals(terms, codes, weights)
    draw_count = min(draw_count, max(MAX_TOTALS_SIZE // totals.width, MIN_DRAW_COUNT))
    if is_serial and totals.count > draw_count:
        codes = codes * draw_count // totals.count
        totals = _ClusterTotals(terms, codes, weights)

    def compute_cosines(clusters: IntArray) -> FloatArray:
        distinct, inverse = np.unique(clusters, return_inverse=True)
        products = totals.compute_inner_products(distinct)[np.ix_(inverse, inverse)]
        scales = squares[clusters] ** -0.5
        return np.asarray(products * scales * scales[:, None])

    neighbor_sum = 0.0
    if totals.count > draw_count:
        squares = totals.compute_squared_norms()
        form = _sample_form(squares, None, compute_cosines, draw_count)
    else:
        form = totals.compute_inner_products(np.arange(totals.count))
        squares = np.maximum(form.diagonal(), 0)
        # Adjacent blocks of a series still correlate, so their pairs belong to the expectation.
        neighbor_sum = 2 * float(form.trace(1)) if is_serial else 0.0
        form = np.triu(form, 2 if is_serial else 1)
        form = form + form.T
    norms, corrected = (
        np.bincount(codes, design.variance_weights * each) + TINY
        for each in terms.compute_corrected_norms()
    )
    correction = float(squares @ (corrected / norms)) / float(squares.sum() + TINY)
    expected = correction * float(squares.sum() + neighbor_sum)
    expected += design.effective_size * terms.bias
    variance = _estimate_sum_variance(squares, None, totals.count)
    return _Null(expected, max(terms.inflation, correction) * form, variance)


def _estimate_sum_variance(
    values: FloatArray, frequencies: FloatArray | None, count: float
) -> float:
    masses = values if frequencies is None else values * frequencies
    return max(float(masses @ values - masses.sum() ** 2 / count), 0.0)


def _sample_form(
    squared_norms: FloatArray,
    frequencies: FloatArray | None,
    compute_cosines: Callable[[IntArray], FloatArray],
    draw_count: int,
) -> FloatArray:
    """Return a small matrix with the spectrum of the inner products of all pairs of units."""
    masses = squared_norms if frequencies is None else squared_norms * frequencies
    pair_mass = float(masses.sum()) ** 2 - float(masses @ squared_norms)
    if pair_mass <= 0:
        return np.empty((0, 0))
    drawn, copy_ids = _draw_units(squared_norms, frequencies, draw_count)
    is_distinct = copy_ids != copy_ids[:, None]
    scale = np.sqrt(pair_mass / max(int(np.count_nonzero(is_distinct)), 1))
    return np.asarray(compute_cosines(drawn) * is_distinct * scale)


def _draw_units(
    squared_norms: FloatArray, frequencies: FloatArray | None, draw_count: int
) -> tuple[IntArray, FloatArray | IntArray]:
    """Draw units in proportion to their squared norm; return them, and an id for each copy.

    Systematic sampling along the sorted norms needs no seed, includes every dominant unit, and
    depends neither on the row order nor on whether copies are frequencies or repeated rows.
    """
    order = squared_norms.argsort()
    masses = squared_norms if frequencies is None else squared_norms * frequencies
    ends = masses[order].cumsum()
    points = (np.arange(draw_count) + 0.5) * (ends[-1] / draw_count)
    positions = ends.searchsorted(points)
    drawn = order[positions]
    if frequencies is None:
        return drawn, drawn
    copies_after = (ends[positions] - points) // squared_norms[drawn]
    return drawn, frequencies[order].cumsum()[positions] - copies_after


class _ClusterTotals:
    """Inner products of the weighted sums of terms over clusters.

    A total has about r² elements per slice, so for few rows it is cheaper to add up the inner
    products of the rows.
    """

    def __init__(self, terms: Terms, codes: IntArray, weights: FloatArray) -> None:
        self.terms, self.weights = terms, weights
        self.sizes, self.order = np.bincount(codes), codes.argsort(kind="stable")
        self.count = len(self.sizes)
        self.starts = self.sizes.cumsum() - self.sizes
        first_total = terms.compute_totals(self.order[None, :1], weights[None, :1])
        self.width = sum(part.size for part in first_total)

    def compute_squared_norms(self) -> FloatArray:
        """Return the squared norm of every total."""
        squares = np.zeros(self.count)
        for clusters, rows in self._iterate_batches(np.arange(self.count)):
            weights, size = self.weights[rows], rows.shape[1]
            if size == 1:
                squares[clusters] = (weights**2 * self.terms.squared_norms[0][rows])[:, 0]
            elif size**2 <= self.width:
                products = self.terms.compute_inner_products(rows)
                squares[clusters] = np.vecdot(weights, np.matvec(products, weights))
            else:
                positive, negative = self.terms.compute_totals(rows, weights)
                squares[clusters] = np.vecdot(positive, positive) - np.vecdot(negative, negative)
        return np.asarray(np.maximum(squares, 0))

    def compute_inner_products(self, clusters: IntArray) -> FloatArray:
        """Return the inner products between the totals of distinct `clusters`."""
        sizes = self.sizes[clusters]
        if sizes.sum() ** 2 <= min(len(clusters) * self.width, MAX_TOTALS_SIZE):
            starts = sizes.cumsum() - sizes
            offsets = np.repeat(self.starts[clusters] - starts, sizes)
            rows = self.order[offsets + np.arange(len(offsets))]
            products = self.terms.compute_inner_products(rows)
            products *= self.weights[rows] * self.weights[rows, None]
            return np.asarray(np.add.reduceat(np.add.reduceat(products, starts), starts, axis=1))
        batches = [
            (positions, *self.terms.compute_totals(rows, self.weights[rows]))
            for positions, rows in self._iterate_batches(clusters)
        ]
        positions, positive, negative = map(np.concatenate, zip(*batches, strict=True))
        order = positions.argsort()
        return np.asarray((positive @ positive.T - negative @ negative.T)[np.ix_(order, order)])

    def _iterate_batches(self, clusters: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield positions in `clusters` of clusters of one size, and their (count, size) rows."""
        sizes = self.sizes[clusters]
        for size in np.unique(sizes).tolist():
            positions = np.flatnonzero(sizes == size)
            step = BATCH_SIZE // int(size * np.sqrt(self.width) + min(size**2, self.width)) + 1
            step = min(step, MAX_TOTALS_SIZE // self.width + 1) if size**2 > self.width else step
            for batch in np.split(positions, range(step, len(positions), step)):
                yield batch, self.order[self.starts[clusters[batch], None] + np.arange(size)]

"""Permutation tests of dimension. Clusters are permuted whole, and within their strata."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sufdim.data import PredictorMatrix, Sample, expand_frequency_weights
from sufdim.inference.censoring import make_response_contrasts
from sufdim.inference.contrasts import ContrastMoments, Contrasts
from sufdim.inference.hypotheses import get_unsupported_reason, remove_shrinkage
from sufdim.inference.null_distribution import QuadraticFormTest
from sufdim.inference.resampling import MIN_CLUSTER_COUNT, check_cluster_count
from sufdim.inference.stratified import StratifiedHypotheses
from sufdim.inference.terms import ROUNDING_TOLERANCE
from sufdim.moments import (
    AffineCoordinates,
    Whitening,
    accumulate_moments,
    add_residual_moments,
    compute_mean_and_covariance,
)
from sufdim.operators import OperatorFit
from sufdim.utils.linalg import compute_inverse_sqrt
from sufdim.utils.progress import track_progress
from sufdim.utils.types import FloatArray, IntArray

# With fewer rows per slice, one matrix product over all rows is faster than one per slice.
MIN_ROWS_PER_SLICE = 10
# Derived: statistics within this relative difference are tied up to rounding.
TIE_TOLERANCE = 1e-9


class RowPermuter:
    """Draws, for each row, the index of the row whose values it takes.

    A cluster takes the rows of another of the same size, in their order, which is exact. Sizes
    shared by too few clusters are pooled with the next, and rows are then repeated or skipped.
    """

    def __init__(self, sample: Sample) -> None:
        self._row_count, self._clusters = sample.n_rows, sample.renumber_clusters().clusters
        self._strata = sample.strata
        if self._clusters is None:
            return
        strata = 0 * self._clusters if self._strata is None else self._strata
        self._cluster_count = int(self._clusters.max()) + 1
        # A unit is the part of a cluster in one stratum.
        keys, self._units, self._sizes = np.unique(
            strata.astype(np.int64) * self._cluster_count + self._clusters,
            return_inverse=True,
            return_counts=True,
        )
        unit_strata, self._unit_clusters = np.divmod(keys, self._cluster_count)
        self._bins = _bin_by_size(self._sizes, unit_strata)
        self._rows = self._units.argsort(kind="stable")
        self._starts = self._sizes.cumsum() - self._sizes
        positions = self._rows.argsort() - self._starts[self._units]
        self._relative_positions = (positions + 0.5) / self._sizes[self._units]

    def draw_indices(self, rng: np.random.Generator) -> IntArray:
        if self._clusters is None:
            if self._strata is None:
                return rng.permutation(self._row_count)
            return _permute_within(self._strata, rng.random(self._row_count))
        # One key per cluster moves its parts in different strata together.
        keys = rng.random(self._cluster_count)[self._unit_clusters]
        sources = _permute_within(self._bins, keys)[self._units]
        positions = (self._relative_positions * self._sizes[sources]).astype(np.intp)
        return np.asarray(self._rows[self._starts[sources] + positions])


def run_permutation_tests(
    fit: OperatorFit, sample: Sample, ranks: list[int], count: int, rng: np.random.Generator
) -> list[QuadraticFormTest]:
    """Test each rank with `count` permutations."""
    check_cluster_count(sample.clusters)
    sample = expand_frequency_weights(sample)
    if get_unsupported_reason(fit) or not fit.operator.spans_moments:
        return run_parallel_analysis(fit, sample, ranks, count, rng)
    fit = remove_shrinkage(fit, sample)
    if fit.whitened_moments.moments.strata:
        hypotheses = StratifiedHypotheses.from_fit(fit, sample, make_response_contrasts)
        return [_permute_in_strata(hypotheses, rank, count, rng) for rank in ranks]
    contrasts = make_response_contrasts(fit, sample)
    return [_permute_trailing_scores(contrasts, rank, count, rng) for rank in ranks]


def run_parallel_analysis(
    fit: OperatorFit, sample: Sample, ranks: list[int], count: int, rng: np.random.Generator
) -> list[QuadraticFormTest]:
    """Compare each eigenvalue with the largest one under permutations of the response.

    This evaluates the kernel itself, and needs no covariance of full rank. It is exact for rank
    0, and conservative beyond.
    """
    whitened, r = fit.whitened_moments, fit.whitened_moments.whitening.rank
    z, y = whitened.whitening.apply(sample.predictors), sample.response.values
    rows = replace(sample, predictors=PredictorMatrix(z))
    if sample.clusters is None:
        # A canonical order makes the result independent of the order of the rows.
        strata = np.zeros(len(z), dtype=np.intp) if sample.strata is None else sample.strata
        order = np.lexsort([(z**2).sum(axis=1).round(8), *np.atleast_2d(y.T), strata])
        rows = rows.take(order)
        permuter = RowPermuter(replace(rows, strata=strata[order]))
    else:
        permuter = RowPermuter(rows)
    no_columns = np.zeros(r, dtype=bool)
    identity = Whitening(np.zeros(r), np.eye(r), np.eye(r), no_columns, no_columns)
    plan = replace(whitened.plan, coordinates=AffineCoordinates(identity.mean), dtype=np.float64)

    def compute_eigenvalues(permuted: Sample) -> FloatArray:
        sums = accumulate_moments(permuted, plan)
        sums = sums if whitened.pooling is None else sums.pool_slices(whitened.pooling)
        refit = replace(whitened, whitening=identity, moments=sums, plan=plan)
        refit = add_residual_moments(refit, partial(accumulate_moments, permuted), permuted)
        matrix = fit.operator.compute_matrix(refit.standardized)
        return np.asarray(np.sort(np.abs(np.linalg.eigvalsh(matrix)))[::-1])

    def permute_response() -> Sample:
        return replace(rows, response=rows.response.take(permuter.draw_indices(rng)))

    observed, steps = compute_eigenvalues(rows), track_progress(range(count), "Permuting")
    largest = np.fromiter((compute_eigenvalues(permute_response())[0] for _ in steps), float)
    return [_compare_with_permutations(float(value), largest) for value in observed[ranks]]


def _permute_trailing_scores(
    contrasts: Contrasts, rank: int, count: int, rng: np.random.Generator
) -> QuadraticFormTest:
    """Permute the scores after the first `rank` against the others and the response, and refit."""
    order, compute_moments = _sort_by_slice(contrasts)
    scores = contrasts.z @ contrasts.moments.spectrum[1]
    z, permuter = scores[order], RowPermuter(contrasts.sample)
    is_independent = contrasts.clusters is None
    trailing = (z if is_independent else scores)[:, rank:].copy()

    def compute_statistic(permute: bool) -> float:
        if permute:
            indices = permuter.draw_indices(rng)
            z[:, rank:] = trailing.take(indices if is_independent else indices[order], axis=0)
        values = np.linalg.eigvalsh(compute_moments(z).gram_matrix)
        return float(values[: z.shape[1] - rank].sum())

    return _run_permutations(compute_statistic, rank, count, contrasts.effective_size)


def _permute_in_strata(
    hypotheses: StratifiedHypotheses, rank: int, count: int, rng: np.random.Generator
) -> QuadraticFormTest:
    """Permute the scores after the first `rank` within each stratum, and refit."""
    strata, basis = hypotheses.strata, hypotheses.eigenvectors[:, :rank]
    tested = [stratum.split_directions(basis)[0] for stratum in strata]
    trailing = [s.contrasts.z @ t @ t.T for s, t in zip(strata, tested, strict=True)]
    sizes = [len(part) for part in trailing]
    starts, sample = np.cumsum([0, *sizes[:-1]]), hypotheses.design.sample
    permuter = RowPermuter(sample)

    def compute_statistic(permute: bool) -> float:
        if not permute:
            indices = [np.arange(size) for size in sizes]
        elif sample.clusters is None:
            indices = [rng.permutation(size) for size in sizes]
        else:
            indices = np.split(permuter.draw_indices(rng) - starts.repeat(sizes), starts[1:])
        moments = [
            _compute_rewhitened_moments(s.contrasts, s.contrasts.z - part + part[rows])
            for s, part, rows in zip(strata, trailing, indices, strict=True)
        ]
        return float(hypotheses.pool_moments(moments).spectrum[0][rank:].sum())

    return _run_permutations(compute_statistic, rank, count, hypotheses.design.effective_size)


def _run_permutations(
    compute_statistic: Callable[[bool], float], rank: int, count: int, size: float
) -> QuadraticFormTest:
    observed = compute_statistic(False)
    steps = track_progress(range(count), f"Permuting for dimension {rank}")
    permuted = np.fromiter((compute_statistic(True) for _ in steps), float)
    return _compare_with_permutations(size * observed, size * permuted, size * ROUNDING_TOLERANCE)


def _compare_with_permutations(
    observed: float, permuted: FloatArray, atol: float = 0.0
) -> QuadraticFormTest:
    exceedances = int(np.count_nonzero(permuted >= observed * (1 - TIE_TOLERANCE) - atol))
    p_value = (1 + exceedances) / (1 + len(permuted))
    return QuadraticFormTest(observed, float(permuted.mean()), p_value, float(permuted.std()))


def _permute_within(codes: IntArray, keys: FloatArray) -> IntArray:
    """Return the permutation that sorts by `keys` among the elements with the same code."""
    indices = np.empty(len(codes), dtype=np.intp)
    indices[codes.argsort(kind="stable")] = np.lexsort([keys, codes])
    return indices


def _bin_by_size(sizes: IntArray, strata: IntArray) -> IntArray:
    """Number runs of consecutive sizes in a stratum, of `MIN_CLUSTER_COUNT` units if possible."""
    cells, inverse, counts = np.unique(
        np.column_stack([strata, sizes]), axis=0, return_inverse=True, return_counts=True
    )
    bins = np.zeros(len(cells), dtype=np.intp)
    for stratum in np.unique(strata):
        indices = np.flatnonzero(cells[:, 0] == stratum)
        first, filled, remaining = indices[0], 0, int(counts[indices].sum())
        for index in indices:
            if min(filled, remaining) >= MIN_CLUSTER_COUNT:
                first, filled = index, 0
            bins[index] = first
            filled += int(counts[index])
            remaining -= int(counts[index])
    return bins[inverse]


def _compute_rewhitened_moments(contrasts: Contrasts, z: FloatArray) -> ContrastMoments:
    """Return the moments of the same features with other predictors, which are whitened first."""
    weights, g = contrasts.weights, contrasts.g
    z = z - weights @ z
    z = z @ compute_inverse_sqrt((z.T * weights) @ z)
    if contrasts.is_residual:
        g = g - z @ ((z.T * weights) @ g)
    return ContrastMoments.from_rows(z, contrasts.f, g, weights)


def _sort_by_slice(
    contrasts: Contrasts,
) -> tuple[IntArray | slice, Callable[[FloatArray], ContrastMoments]]:
    """Return an order of the rows, and `_compute_rewhitened_moments` for rows in that order.

    Slice features take few values, so that one matrix product per slice suffices.
    """
    keys = contrasts.f @ np.sqrt(np.arange(2.0, contrasts.f.shape[1] + 2))
    _, first_rows, sizes = np.unique(keys, return_index=True, return_counts=True)
    if not contrasts.f.size or contrasts.is_residual or len(sizes) * MIN_ROWS_PER_SLICE > len(keys):
        return slice(None), partial(_compute_rewhitened_moments, contrasts)
    order, ends = keys.argsort(kind="stable"), sizes.cumsum()
    roots, r = np.sqrt(contrasts.weights[order]), contrasts.z.shape[1]
    ranges, weighted = [*map(slice, ends - sizes, ends, strict=True)], np.tile(roots, (r + 1, 1))
    f, g = contrasts.f[first_rows], contrasts.g[first_rows]

    def compute_moments(z: FloatArray) -> ContrastMoments:
        np.multiply(z.T, roots, out=weighted[1:])
        by_slice = [weighted[:, rows] @ weighted[:, rows].T for rows in ranges]
        products = np.array(by_slice)
        mean, covariance = compute_mean_and_covariance(products.sum(axis=0))
        whitening = np.vstack([-mean, np.eye(r)]) @ compute_inverse_sqrt(covariance)
        curvatures = whitening.T @ np.tensordot(g.T, products, 1) @ whitening
        return ContrastMoments(whitening.T @ products[:, 0].T @ f, curvatures)

    return order, compute_moments

"""From a sample to lasso problems: features of the slices, folds, and compression of tall data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sufdim.data import PredictorMatrix, Sample
from sufdim.moments import (
    EPSILON,
    MIN_SLICE_ROWS,
    UNSLICED,
    CenteredRows,
    Partition,
    RequiredMoments,
    Slicing,
    StratifiedSlices,
    iterate_index_blocks,
    list_slice_sets,
    partition_response,
    project_rows,
    split_indices_by_code,
)
from sufdim.sparse.lasso import LassoProblem
from sufdim.utils.errors import InputError
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import AnyArray, FloatArray, IntArray

# Derived: two slices keep 64% of the variance of a normal response and four keep 86%, which small
# samples need to reach significance.
MIN_AUTO_SLICES = 4
# These limits bound time and memory.
MAX_SLICES = 2_000
MAX_VALIDATION_ROWS = 30_000
MIN_COMPRESSED_ROWS = 2_000


class LassoDesign:
    """The standardized predictors and the response features of a sample, assigned to folds."""

    def __init__(self, sample: Sample, slicing: Slicing, n_folds: int, random_state: int) -> None:
        features = PredictorMatrix(_compute_features(sample, slicing))
        self._x = CenteredRows(sample)
        self._features = CenteredRows(replace(sample, predictors=features))
        self.mean, self.scales = self._x.mean, self._x.scales
        if not self.scales.any():
            raise InputError("constant_predictors")
        self.inverse_scales = 1 / np.where(self.scales > 0, self.scales, np.inf)
        self._sample, self._weights = sample, sample.normalized_weights
        self._effective_size = sample.count.effective_size
        self._clusters = sample.renumber_clusters().clusters
        self._ranks = _rank_rows(self._iterate_sort_keys(sample, random_state))
        self._n_folds = n_folds
        # Cycling through the sorted rows or clusters stratifies the folds by the response.
        if self._clusters is None:
            self._folds = self._ranks % n_folds
        else:
            self._folds = _rank_clusters(self._clusters, self._ranks) % n_folds

    def make_training_problem(self) -> LassoProblem:
        """Return all the rows or, for tall data, a square factor per fold with the same fits."""
        p = len(self.mean)
        width = p + len(self._features.mean)
        if len(self._folds) < max(MIN_COMPRESSED_ROWS, 2 * self._n_folds * width):
            return self._make_problem(*self._take_rows(slice(None)), self._weights, self._folds)
        fold_indices = split_indices_by_code(self._folds, 1)
        factor = np.vstack([self._compress_rows(indices, width) for indices in fold_indices])
        weights: FloatArray = np.bincount(self._folds, self._weights) * (1 / width)
        folds = np.arange(len(weights)).repeat(width)
        return self._make_problem(factor[:, :p], factor[:, p:], weights[folds], folds)

    def make_validation_problem(self) -> tuple[LassoProblem, IntArray | None]:
        """Return a systematic sample of each fold with equal rows merged, and its clusters."""
        ranks = self._ranks
        if self._clusters is not None:
            ranks = _rank_rows(iter([ranks, self._clusters]))
        weights = np.bincount(ranks, self._weights).astype(float)
        stride = -(-len(weights) // MAX_VALIDATION_ROWS)
        selected = np.flatnonzero(np.arange(len(weights)) // self._n_folds % stride == 0)
        representatives = np.empty(len(weights), np.intp)
        representatives[ranks] = np.arange(len(ranks))
        indices, weights = representatives[selected], weights[selected]
        x, features = self._take_rows(indices)
        factors = np.sqrt(weights / self._weights[indices])[:, None]
        x *= factors
        problem = self._make_problem(x, features * factors, weights, self._folds[indices])
        return problem, None if self._clusters is None else self._clusters[indices]

    def compute_marginal_r2(self) -> FloatArray:
        """Return the squared correlation of each predictor with each response's normal scores.

        Unlike slices, ranks lose almost no information in a small sample. Unordered classes have
        no ranks, and give an empty array.
        """
        sample = self._sample
        if not sample.response.ordered:
            return np.empty(0)
        responses = np.atleast_2d(sample.response.values.T)
        scores = tuple(ndtri(compute_midranks(y, self._weights)) for y in responses)
        centered = CenteredRows(replace(sample, predictors=PredictorMatrix(scores)))
        inverse_scales = 1 / np.where(centered.scales > 0, centered.scales, np.inf)
        correlations = sum(
            self._x.take(index, self.inverse_scales).T @ centered.take(index, inverse_scales)
            for index in iterate_index_blocks(np.arange(sample.n_rows), len(self.mean))
        )
        return np.asarray(np.square(correlations))

    def _take_rows(self, index: IntArray | slice) -> tuple[FloatArray, FloatArray]:
        return self._x.take(index, self.inverse_scales), self._features.take(index)

    def _make_problem(
        self, x: FloatArray, features: FloatArray, weights: FloatArray, folds: IntArray
    ) -> LassoProblem:
        size = self._effective_size * float(weights.sum())
        return LassoProblem(np.asfortranarray(x), features, weights, folds, size)

    def _compress_rows(self, indices: IntArray, width: int) -> FloatArray:
        """Return a square matrix with the same Gram matrix as the rows at `indices`."""
        blocks = (
            np.hstack(self._take_rows(index)) for index in iterate_index_blocks(indices, width)
        )
        values, vectors = np.linalg.eigh(sum(block.T @ block for block in blocks))
        values[values < 10 * width * EPSILON * values[-1]] = 0
        return np.asarray((vectors * np.sqrt(values)).T)

    def _iterate_sort_keys(self, sample: Sample, random_state: int) -> Iterator[AnyArray]:
        """Yield keys that depend on neither the order of the rows nor the units of X."""
        if sample.strata is not None:
            yield sample.strata
        yield from sample.response.columns
        direction = np.random.default_rng(random_state).normal(size=len(self.mean))
        direction *= self.inverse_scales
        yield project_rows(sample.predictors, self.mean, direction[:, None])[:, 0].round(7)


def _rank_rows(keys: Iterator[AnyArray]) -> IntArray:
    """Return dense lexicographic ranks, reading keys only while there are ties."""
    ranks = np.unique(next(keys), return_inverse=True)[1]
    while ranks.max() + 1 < len(ranks) and (key := next(keys, None)) is not None:
        key_ranks = np.unique(key, return_inverse=True)[1]
        ranks = np.unique(ranks * len(ranks) + key_ranks, return_inverse=True)[1]
    return ranks


def _rank_clusters(clusters: IntArray, row_ranks: IntArray) -> IntArray:
    """Return for each row the rank of its cluster, by the mean rank of the cluster's rows."""
    sizes = np.bincount(clusters)
    if len(sizes) < 2:
        raise InputError("single_cluster")
    moments = [np.bincount(clusters, row_ranks.astype(float) ** k) / sizes for k in (1, 2)]
    return np.asarray(_rank_rows(iter([*moments, np.arange(len(sizes))]))[clusters])


def _partition_response(sample: Sample, slicing: Slicing) -> Partition:
    required = RequiredMoments.SLICE_MEANS | RequiredMoments.ORDER
    partition = partition_response(sample, required, slicing) or UNSLICED
    n_slices = min(MIN_AUTO_SLICES, int(sample.count_with_copies.distinct_size // MIN_SLICE_ROWS))
    is_automatic = slicing.n_slices == "auto" and slicing.edges is None
    if is_automatic and len(partition) < n_slices and list_slice_sets(partition)[0].classes is None:
        return partition_response(sample, required, Slicing(n_slices)) or UNSLICED
    return partition


def _compute_features(sample: Sample, slicing: Slicing) -> AnyArray:
    """Return indicators of classes, or cumulative ones of slices, which favor smooth scores."""
    partition = _partition_response(sample, slicing)
    if len(partition) > MAX_SLICES:
        raise InputError("too_many_slices.sparse", n_slices=len(partition), limit=MAX_SLICES)
    y, event = sample.response.values, sample.response.event
    labels = (
        partition.assign_labels(y, sample.strata, event)
        if isinstance(partition, StratifiedSlices)
        else partition.assign_labels(y, event)
    )
    layers = np.atleast_2d(labels.T)
    sizes = np.sum([np.bincount(layer, sample.weights, len(partition)) for layer in layers], axis=0)
    blocks, stop = [], 0
    for slices in list_slice_sets(partition):
        start, stop = stop, stop + len(slices)
        pooling = slices.compute_pooling_matrix(
            sizes[start:stop] / sample.count_with_copies.min_weight
        )
        if len(pooling) > 1:
            indicators = pooling.cumsum(axis=0)[:-1] if slices.classes is None else pooling
            blocks.append(np.pad(indicators.T, [(start, len(partition) - stop), (0, 0)]))
    if not blocks:
        raise InputError("too_few_slices.sparse", min_rows=MIN_SLICE_ROWS)
    features_by_slice = np.hstack(blocks).astype(np.uint8)
    return np.asarray(sum(features_by_slice.take(layer, axis=0) for layer in layers))

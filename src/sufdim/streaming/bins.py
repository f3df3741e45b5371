"""Sums in narrow bins of the response, from which slices are assembled only at the end.

A slice must depend on the response alone. If batches had slightly different bin boundaries, it
would depend on the batch too, and so on any predictor that differs between batches. Boundaries are
therefore round numbers, on which batches agree without communicating.
"""

from dataclasses import dataclass, replace

import numpy as np

from sufdim.data import Sample
from sufdim.moments import (
    MIN_SLICE_ROWS,
    AccumulationPlan,
    AffineCoordinates,
    Moments,
    RequiredMoments,
    ResponseSums,
    Slices,
    accumulate_moments,
    count_unique_values,
    unwrap_moment,
)
from sufdim.utils.types import BoolArray, FloatArray, IntArray

THIRD_MOMENT_CHUNK_SIZE = 1_000_000
# Conventional: the fraction of a slice by which an edge may move. More batches have a boundary at
# a rounder edge.
MAX_EDGE_SHIFT = 0.2


@dataclass(frozen=True, eq=False)
class ExtremeValueCounts:
    """For each bin, and each predictor and the response: its extremes, and the rows at each.

    They show which columns are nearly constant in a bin, and are never saved.
    """

    minima: FloatArray  # (bins, columns, 2): of the column, and of its negative
    counts: IntArray  # (bins, columns, 4): the rows at the minimum, the maximum and zero, and all

    @classmethod
    def from_sample(cls, sample: Sample, slices: Slices) -> ExtremeValueCounts:
        order, bounds = slices.sort_rows(sample.response.values, None)
        starts, sizes = bounds[:-1], np.diff(bounds)
        columns = [*sample.predictors.columns, sample.response.values]
        result = cls.from_unknown_rows(len(starts), len(columns))
        for j, column in enumerate(columns):
            values = column if order is None else column[order]
            lows, highs = (f.reduceat(values, starts) for f in (np.minimum, np.maximum))
            result.minima[:, j, 0], result.minima[:, j, 1] = lows, -highs.astype(float)
            for k, value in enumerate([lows.repeat(sizes), highs.repeat(sizes), 0]):
                result.counts[:, j, k] = np.add.reduceat(values == value, starts, dtype=np.intp)
        result.counts[:, :, 3] = sizes[:, None]
        return result

    @classmethod
    def from_unknown_rows(cls, n_bins: int, n_columns: int) -> ExtremeValueCounts:
        """Return counts that cover no row, as for loaded sums, which were checked when saved."""
        shape = (n_bins, n_columns)
        return cls(np.full((*shape, 2), np.inf), np.zeros((*shape, 4), dtype=np.int64))

    def interleave_bins(self, other: ExtremeValueCounts, order: IntArray) -> ExtremeValueCounts:
        """Concatenate the bins of both, in this order."""
        minima = np.concatenate([self.minima, other.minima])
        return ExtremeValueCounts(minima[order], np.concatenate([self.counts, other.counts])[order])

    def merge_ranges(self, starts: IntArray, stop: int | None = None) -> ExtremeValueCounts:
        """Merge the consecutive bins from each of `starts` up to the next, or up to `stop`."""
        part, starts = slice(int(starts[0]), stop), starts - starts[0]
        minima, counts = np.minimum.reduceat(self.minima[part], starts), self.counts[part].copy()
        sizes = np.diff(starts, append=len(counts))
        counts[..., :2] *= self.minima[part] == minima.repeat(sizes, axis=0)
        return ExtremeValueCounts(minima, np.add.reduceat(counts, starts))

    def count_exceptions(self) -> IntArray:
        """Count the rows that differ from a column's most frequent value, if it repeats."""
        largest = self.counts[..., :3].max(axis=-1)
        return np.where(largest > 1, self.counts[..., 3] - largest, 0)


@dataclass(frozen=True, eq=False)
class BinnedMoments:
    """The sums of one response in one stratum, with a slice for each bin.

    A bin's position is its class code, its index among fixed slices, or its mean response. Every
    batch has bins of its own, so no batch determines those of another.
    """

    moments: Moments
    positions: FloatArray  # ascending
    row_counts: IntArray
    is_single_valued: BoolArray  # whether every response in a bin equals its position
    third_moments: FloatArray | None  # Σ w v v v: the residual curvature of any linear fit
    value_counts: ExtremeValueCounts | None  # only if the sums may be saved

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        plan: AccumulationPlan,
        fixed: Slices | None,
        resolution: int,
        is_shareable: bool,
    ) -> BinnedMoments:
        """Accumulate rows in the nonempty `fixed` slices, or else in bins of their own."""
        y = sample.response.values
        keys = y if fixed is None else fixed.assign_labels(y).astype(float)
        values, counts = count_unique_values(keys, None)
        weights = counts if sample.weights is None else count_unique_values(keys, sample.weights)[1]
        is_single_valued = np.ones(len(values), dtype=bool)
        starts = find_bin_starts(values, weights, is_single_valued, resolution)
        maxima = values[starts[1:] - 1]
        slices = Slices(maxima if fixed is None else fixed.edges[maxima.astype(np.intp)])
        has_residuals = RequiredMoments.RESIDUAL_CURVATURE in plan.required_moments
        return cls(
            accumulate_moments(sample, replace(plan, slices=slices)),
            *_describe_bins(values, weights, counts.astype(np.int64), is_single_valued, starts),
            _accumulate_third_moments(sample, plan.coordinates) if has_residuals else None,
            ExtremeValueCounts.from_sample(sample, slices) if is_shareable else None,
        )

    @property
    def weights(self) -> FloatArray:
        return self.moments.get_slice_weights()

    def to_coordinates(self, coordinates: AffineCoordinates) -> BinnedMoments:
        third = self.third_moments
        if third is not None:
            transform = self.moments.coordinates.compute_transform_to(coordinates)
            third = np.tensordot(transform, transform.T @ third @ transform, (0, 0))
        return replace(self, moments=self.moments.to_coordinates(coordinates), third_moments=third)

    def add_bins(self, other: BinnedMoments, resolution: int) -> BinnedMoments:
        """Add the bins of other rows in the same coordinates, merging those at equal positions."""
        left, right = self.moments, other.moments
        heavier, lighter = sorted([left, right], key=lambda sums: -sums.count.total_weight)
        positions = np.concatenate([self.positions, other.positions])
        order = positions.argsort(kind="stable")

        def interleave(a: FloatArray | None, b: FloatArray | None) -> FloatArray | None:
            return None if a is None or b is None else np.concatenate([a, b])[order]

        first, second = self.third_moments, other.third_moments
        counts, other_counts = self.value_counts, other.value_counts
        bins = BinnedMoments(
            replace(
                drop_slice_sums(heavier) + drop_slice_sums(lighter),
                slice_sums=interleave(left.slice_sums, right.slice_sums),
                slice_products=interleave(left.slice_products, right.slice_products),
            ),
            positions[order],
            np.concatenate([self.row_counts, other.row_counts])[order],
            np.concatenate([self.is_single_valued, other.is_single_valued])[order],
            None if first is None or second is None else first + second,
            counts and other_counts and counts.interleave_bins(other_counts, order),
        )
        bins = bins.merge_ranges(np.flatnonzero(np.diff(bins.positions, prepend=-np.inf)))
        starts = find_bin_starts(bins.positions, bins.weights, bins.is_single_valued, resolution)
        return bins.merge_ranges(starts)

    def merge_small_bins(self, min_rows: int) -> BinnedMoments:
        """Merge each bin of fewer than `min_rows` rows with a neighbor."""
        sizes = self.row_counts * MIN_SLICE_ROWS / min_rows
        pooling = Slices(self.positions[:-1]).compute_pooling_matrix(sizes)
        return self.merge_ranges(pooling.argmax(axis=1)) if len(pooling) else self

    def merge_ranges(self, starts: IntArray) -> BinnedMoments:
        """Merge the consecutive bins from each of `starts` up to the next."""
        if len(starts) == len(self.positions):
            return self
        sums, products = (
            None if array is None else np.add.reduceat(array, starts)
            for array in (self.moments.slice_sums, self.moments.slice_products)
        )
        return BinnedMoments(
            replace(self.moments, slice_sums=sums, slice_products=products),
            *_describe_bins(
                self.positions, self.weights, self.row_counts, self.is_single_valued, starts
            ),
            self.third_moments,
            self.value_counts and self.value_counts.merge_ranges(starts),
        )

    def with_class_response(self) -> BinnedMoments:
        """Derive the sums of the response from the bins, whose positions are its values."""
        sums, codes = self.moments, self.positions
        if sums.slice_sums is None or sums.slice_products is None:
            return self
        curvature = np.tensordot(codes, sums.slice_products, 1)
        response = ResponseSums(codes**2 @ self.weights, codes @ sums.slice_sums, curvature)
        return replace(self, moments=replace(sums, response=response, response_origin=0.0))

    def compute_residual_sums(self, origin: float, slope: FloatArray) -> Moments:
        """Return the sums of t = y - origin - u @ slope, as a pass over the rows would."""
        sums = drop_slice_sums(self.moments).shift_response_origin(origin)
        y, b = unwrap_moment(sums.response), np.append(0.0, slope)
        cross = y.cross - sums.products @ b
        squares = y.squares - b @ (y.cross + cross)
        squares *= squares > 1e-13 * y.squares  # anything less is rounding in this subtraction
        products = unwrap_moment(y.products) - unwrap_moment(self.third_moments) @ b
        return replace(sums, response=ResponseSums(squares, cross, products))


def drop_slice_sums(moments: Moments) -> Moments:
    """Keep only the sums over all slices."""
    return replace(moments, slice_sums=None, slice_products=None)


def _describe_bins(
    positions: FloatArray,
    weights: FloatArray,
    row_counts: IntArray,
    is_single_valued: BoolArray,
    starts: IntArray,
) -> tuple[FloatArray, IntArray, BoolArray]:
    """Return the positions, row counts and `is_single_valued` of merged ranges of bins."""
    lows, highs = positions[starts], np.maximum.reduceat(positions, starts)
    means = np.add.reduceat(positions * weights, starts) / np.add.reduceat(weights, starts)
    is_single_valued = np.logical_and.reduceat(is_single_valued, starts) & (lows == highs)
    return means.clip(lows, highs), np.add.reduceat(row_counts, starts), is_single_valued


def _accumulate_third_moments(sample: Sample, coordinates: AffineCoordinates) -> FloatArray:
    width, basis = sample.predictors.n_columns + 1, coordinates.basis
    total, step = np.zeros((width**2, width)), max(THIRD_MOMENT_CHUNK_SIZE // width**2, 64)
    for start in range(0, sample.n_rows, step):
        u = sample.predictors.to_array(start, start + step) - coordinates.origin
        v = np.column_stack([np.ones(len(u)), u if basis is None else u @ basis])
        weighted = v if sample.weights is None else v * sample.weights[start : start + step, None]
        total += (v[:, :, None] * v[:, None, :]).reshape(len(v), -1).T @ weighted
    return total.reshape(width, width, width)


def find_bin_starts(
    positions: FloatArray, weights: FloatArray, is_single_valued: BoolArray, resolution: int
) -> IntArray:
    """Return the first index of each merged bin. Bins merge only beyond twice the `resolution`."""
    if len(positions) <= 2 * resolution:
        return np.arange(len(positions))
    proportions = weights / weights.sum()
    below, above = np.cumsum(proportions)[:-1], np.cumsum(proportions[::-1])[-2::-1]
    # Half the bins are spaced by log odds, to resolve tails where another batch may have its mode.
    odds = np.log(below) - np.log(above)
    windows = ((below + (odds - odds[0]) / np.ptp(odds)) * resolution / 2).astype(np.intp)
    roundness = _score_roundness(positions, is_single_valued & (proportions * resolution > 1))
    window_starts = np.flatnonzero(np.diff(windows, prepend=-1))
    best = np.repeat(
        np.maximum.reduceat(roundness, window_starts), np.diff(window_starts, append=len(windows))
    )
    return np.append(0, 1 + np.flatnonzero(roundness == best))


def round_edges(
    edges: FloatArray,
    positions: FloatArray,
    weights: FloatArray,
    is_single_valued: BoolArray,
    resolution: int,
) -> FloatArray:
    """Move each edge, which is a bin's position, to the roundest nearby boundary."""
    proportions = weights / weights.sum()
    below, max_shift = np.cumsum(proportions)[:-1], MAX_EDGE_SHIFT / (len(edges) + 1)
    roundness = _score_roundness(positions, is_single_valued & (proportions * resolution > 1))
    is_near = np.abs(below - below[positions.searchsorted(edges), None]) <= max_shift
    return np.asarray(np.unique(positions[np.where(is_near, roundness, -np.inf).argmax(axis=1)]))


def _score_roundness(positions: FloatArray, is_tie: BoolArray) -> FloatArray:
    """Score each gap by the largest power of two with a multiple in it. Heavy ties get own bins."""
    bits = positions.view(np.uint64)
    changes = np.frexp(np.minimum(bits[1:] ^ bits[:-1], 2**52).astype(float))[1]
    exponents = np.frexp(np.maximum(np.abs(positions[1:]), np.abs(positions[:-1])))[1]
    contains_zero = np.sign(positions[1:]) != np.sign(positions[:-1])
    scores = np.where(contains_zero | is_tie[1:] | is_tie[:-1], np.inf, exponents + changes)
    return np.asarray(scores)

"""The check that saved sums isolate no small set of rows.

The product of the predictors with a variable that is zero in all but a few rows is a sum over
those rows alone. That variable may be a bin's indicator, a nearly constant column, or a
combination of indicator columns.
"""

from dataclasses import dataclass

import numpy as np

from sufdim.moments import DEFAULT_SLICE_COUNT, AffineCoordinates, Slicing, unwrap_moment
from sufdim.streaming.bins import BinnedMoments, ExtremeValueCounts
from sufdim.streaming.pool import PoolLayout
from sufdim.utils.errors import InputError
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Derived: far above the rounding error of sums, as a fraction of the mean weight of a row.
MIN_ROW_FRACTION = 1e-3


def protect_rows(bins: BinnedMoments, layout: PoolLayout, min_rows: int) -> BinnedMoments:
    """Merge bins until no sum is over fewer than `min_rows` rows, or refuse."""
    if min_rows <= 1:
        return bins
    count, p = bins.moments.count, layout.n_columns
    slices = Slicing().cut_distribution(bins.positions, bins.weights, count.unit_weight)
    can_merge = layout.fixed_slices is None and slices.classes is None
    if can_merge:
        bins = bins.merge_small_bins(min_rows)
    if (smallest := int(bins.row_counts.min())) < min_rows:
        raise InputError("reveals_rows.slice", n_rows=smallest)
    # With this many rows or fewer, the sums hold as many numbers as the rows do.
    max_solvable = p + 1 if bins.third_moments is None else max(p + 1, (p + 2) * (p + 3) // 6)
    if count.n_rows <= max_solvable:
        raise InputError("reveals_rows.total", n_rows=count.n_rows)
    if bins.value_counts is None:
        raise InputError("reveals_rows.unchecked")
    finder = _SparseColumnFinder.from_bins(bins, bins.value_counts, min_rows)
    names = [*layout.example.predictors.names, "y"]
    if columns := finder.find_in_total():
        raise InputError("reveals_rows", columns=[names[j] for j in columns], min_rows=min_rows)
    if bins.moments.slice_products is None:
        return bins
    starts, columns = finder.find_safe_ranges()
    # Slices assembled from very few bins would depend on the site, not on the response alone.
    if columns and (not can_merge or len(starts) < min(DEFAULT_SLICE_COUNT, len(bins.positions))):
        raise InputError(
            "reveals_rows.within_slice", columns=[names[j] for j in columns], min_rows=min_rows
        )
    return bins.merge_ranges(starts)


@dataclass(frozen=True, eq=False)
class _SparseColumnFinder:
    """Finds columns, alone or combined, that vary in fewer than `min_rows` rows of some bins."""

    bins: BinnedMoments
    value_counts: ExtremeValueCounts
    min_rows: int
    indicators: IntArray  # the predictors with exactly two values
    transform: FloatArray  # from v to [1, those predictors coded as 0 and 1]
    categories: list[list[int]]  # consecutive, mutually exclusive indicators

    @classmethod
    def from_bins(
        cls, bins: BinnedMoments, value_counts: ExtremeValueCounts, min_rows: int
    ) -> _SparseColumnFinder:
        total, sums = value_counts.merge_ranges(np.array([0])), bins.moments
        counts, lows, highs = (
            total.counts[0, :-1],
            total.minima[0, :-1, 0],
            -total.minima[0, :-1, 1],
        )
        is_indicator = (lows < highs) & (counts[:, 0] + counts[:, 1] == counts[:, 3])
        [indicators] = is_indicator.nonzero()
        basis = np.eye(len(lows))[:, indicators] / (highs - lows)[indicators]
        coordinates = AffineCoordinates(np.where(is_indicator, lows, 0), basis)
        transform = sums.coordinates.compute_transform_to(coordinates)
        overlaps = (transform.T @ sums.products @ transform)[1:, 1:]
        tolerance = MIN_ROW_FRACTION * sums.count.total_weight / sums.count.n_rows
        categories: list[list[int]] = []
        for k in range(len(indicators)):
            if not categories or overlaps[k, categories[-1]].max() > tolerance:
                categories.append([])
            categories[-1].append(k)
        return cls(bins, value_counts, min_rows, indicators, transform, categories)

    def find_in_total(self) -> list[int]:
        """Return columns that isolate a few of all the rows. The last index is the response."""
        sums = self.bins.moments
        exceptions = self.value_counts.merge_ranges(np.array([0])).count_exceptions()[0]
        exceptions[-1] *= sums.response is not None
        has_third_moments = self.bins.third_moments is not None
        return self._find_sparse(exceptions, sums.products, sums.count.n_rows, has_third_moments)

    def find_safe_ranges(self) -> tuple[IntArray, list[int]]:
        """Return the starts of short safe ranges of bins, and the columns that forced a merge."""
        starts, columns, bin_count = [0], set(), len(self.bins.positions)
        for stop in range(1, bin_count + 1):
            sparse = self._find_in_range(starts[-1], stop)
            columns.update(sparse)
            if not sparse and stop < bin_count:
                starts.append(stop)
        while len(starts) > 1 and self._find_in_range(starts[-1], bin_count):
            starts.pop()
        return np.array(starts), sorted(columns)

    def _find_in_range(self, start: int, stop: int) -> list[int]:
        counts = self.value_counts.merge_ranges(np.array([start]), stop)
        products = np.sum(unwrap_moment(self.bins.moments.slice_products)[start:stop], axis=0)
        n_rows = int(self.bins.row_counts[start:stop].sum())
        return self._find_sparse(counts.count_exceptions()[0, :-1], products, n_rows, False)

    def _find_sparse(
        self, exceptions: IntArray, products: FloatArray, n_rows: int, has_third_moments: bool
    ) -> list[int]:
        if (is_sparse := (exceptions > 0) & (exceptions < self.min_rows)).any():
            return np.flatnonzero(is_sparse).tolist()
        # These are exact row counts without weights, and approximate ones with them.
        table = self.transform.T @ products @ self.transform * (n_rows / products[0, 0])
        ones, both = table[0, 1:], table[1:, 1:]
        only_first = ones[:, None] - both
        neither = n_rows - ones - only_first
        counts = [only_first + only_first.T, both + neither]
        if has_third_moments:  # they hold the products with each pair of indicators
            counts = [both, only_first, neither]
        for count in counts:
            if len(pairs := np.argwhere(self._is_small(count))):
                return sorted(set(self.indicators[pairs[0]].tolist()))
        for category in self.categories:
            if self._is_small(n_rows - ones[category].sum()):  # the reference level
                return list(self.indicators[category].tolist())
        return []

    def _is_small(self, count: FloatArray) -> BoolArray:
        return np.asarray((count > MIN_ROW_FRACTION) & (count < self.min_rows - MIN_ROW_FRACTION))

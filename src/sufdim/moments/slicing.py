"""Slices of one response, and the rule that chooses their edges."""

from dataclasses import dataclass, replace
from numbers import Integral
from operator import lt
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sufdim.utils.errors import InputError
from sufdim.utils.parallel import map_row_ranges
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Derived: one row has no variance, and two vary only along the line through them.
MIN_SLICE_ROWS = 3
# Conventional: n_slices="auto" gives at most 10 slices, of at least 10 rows, or of 3 rows per
# predictor if each slice needs a covariance matrix.
DEFAULT_SLICE_COUNT = 10
AUTO_SLICE_ROWS = 10
AUTO_ROWS_PER_PREDICTOR = 3
# Conventional: a numeric response with more distinct values is never treated as class codes.
MAX_CODED_CLASSES = 30
MAX_SLICES = 10_000
# Calibrated by benchmarks/speed/engine.py: from this many rows per slice, selecting the edges is
# faster than sorting, and up to this many slices comparisons are faster than a binary search.
MIN_SELECTION_ROWS = 5_000
MAX_COMPARED_SLICES = 64


@dataclass(frozen=True, eq=False)
class Slices:
    """Slice h holds the responses in (edges[h - 1], edges[h]]. Classes have one slice each.

    With `censored_edges`, `edges` apply to observed events, and the slices of the censored times
    follow theirs (double slicing).

    References
    ----------
    Li, K.-C., Wang, J.-L. and Chen, C.-H. (1999). Dimension reduction for censored regression
    data. The Annals of Statistics 27, 1-23.
    """

    edges: FloatArray
    classes: tuple[Any, ...] | None = None
    censored_edges: FloatArray | None = None

    def __len__(self) -> int:
        censored_count = 0 if self.censored_edges is None else len(self.censored_edges) + 1
        return len(self.edges) + 1 + censored_count

    def assign_labels(self, y: FloatArray, event: BoolArray | None = None) -> IntArray:
        """Return the slice of each response, in a narrow type that sorts in linear time."""
        if self.censored_edges is not None:
            if event is None:
                raise InputError("missing_event")
            censored = np.searchsorted(self.censored_edges, y) + len(self.edges) + 1
            return np.where(event, np.searchsorted(self.edges, y), censored).astype(np.uint16)
        if len(self.edges) < MAX_COMPARED_SLICES:
            is_above = (y > self.edges[:, None]).view(np.uint8)
            return np.asarray(np.add.reduce(is_above, dtype=np.uint8))
        return np.searchsorted(self.edges, y).astype(np.uint16)

    def sort_rows(self, y: FloatArray, event: BoolArray | None) -> tuple[IntArray, IntArray]:
        """Return the order of the rows by slice, and the slices' bounds."""
        if (slice_count := len(self)) == 1:
            return np.arange(len(y)), np.array([0, len(y)])
        labels = self.assign_labels(y, event)
        order = labels.argsort(kind="stable")
        all_labels = np.arange(slice_count + 1, dtype=labels.dtype)
        return order, labels.searchsorted(all_labels, sorter=order)

    def compute_pooling_matrix(self, sizes: FloatArray) -> FloatArray:
        """Return the 0/1 matrix that turns these slices into ones of at least `MIN_SLICE_ROWS`.

        A smaller slice of an ordered response is merged with a neighbor. A smaller class is
        dropped, because classes are never merged.
        """
        min_size = MIN_SLICE_ROWS * (1 - 1e-9)
        is_large = sizes >= min_size
        if self.classes is not None or is_large.all():
            return np.eye(len(self))[is_large]
        index, indices, running_size = 0, [], 0.0
        for size in sizes:
            indices.append(index)
            running_size += size
            if running_size >= min_size:
                index, running_size = index + 1, 0.0
        return np.asarray(np.minimum(indices, index - 1) == np.arange(index)[:, None], dtype=float)


UNSLICED = Slices(np.empty(0))


@dataclass(frozen=True, eq=False)
class Slicing:
    """The `n_slices` and `slice_edges` options, and the limits that "auto" follows."""

    n_slices: int | Literal["auto"] = "auto"
    edges: ArrayLike | None = None
    max_auto_slices: int = DEFAULT_SLICE_COUNT
    min_auto_rows: int = AUTO_SLICE_ROWS

    def __post_init__(self) -> None:
        value: object = self.n_slices
        is_integer = not isinstance(value, str) and isinstance(value, (int, Integral))
        if not (2 <= int(self.n_slices) <= MAX_SLICES if is_integer else str(value) == "auto"):
            raise InputError("invalid_n_slices", value=value, maximum=MAX_SLICES)

    def enlarge_for_covariances(self, n_predictors: int) -> Slicing:
        """Return a slicing whose automatic slices are large enough for a covariance matrix."""
        min_rows = AUTO_ROWS_PER_PREDICTOR * n_predictors
        if min_rows <= self.min_auto_rows or self.n_slices != "auto":
            return self
        return replace(self, min_auto_rows=min_rows)

    def get_fixed_slices(self, classes: tuple[Any, ...] | None) -> Slices | None:
        """Return the slices if the classes or `edges` determine them, and otherwise None."""
        if classes is not None:
            if self.edges is not None:
                raise InputError("invalid_slice_edges.classes")
            if len(classes) > MAX_SLICES:
                raise InputError("too_many_classes", count=len(classes), maximum=MAX_SLICES)
            return Slices(np.arange(len(classes) - 1.0), classes)
        if self.edges is None:
            return None
        edges = np.array(self.edges, dtype=float, ndmin=1)
        is_increasing = edges.ndim == 1 and (np.diff(edges) > 0).all() and not np.isnan(edges).any()
        if not is_increasing or not 0 < len(edges) < MAX_SLICES:
            raise InputError("invalid_slice_edges")
        return Slices(edges)

    def cut_values(
        self, y: FloatArray, weights: FloatArray | None = None, unit_weight: float = 1.0
    ) -> Slices:
        """Slice a numeric response. `unit_weight` is the weight that counts as one row."""
        if weights is None:
            # With many distinct values and no tie at an edge, order statistics suffice.
            n = len(y)
            count = self._get_target(n / unit_weight)[0]
            max_classes = max(MAX_CODED_CLASSES, count)
            if len(set(y[:: 1 + n // (2 * max_classes)].tolist())) > max_classes:
                ranks = [(2 * k * n + count - 1) // (2 * count) - 1 for k in range(1, count)]
                edges, successors = zip(*_select_adjacent_values(y.copy(), ranks), strict=True)
                if all(map(lt, edges, successors, strict=True)):
                    return Slices(np.array(edges))
        return self.cut_distribution(*count_unique_values(y, weights), unit_weight)

    def cut_distribution(
        self, values: FloatArray, weights: FloatArray, unit_weight: float
    ) -> Slices:
        """Slice a response given as its ascending distinct values and the weight of each."""
        # The margin keeps rounding in the weights from deciding a comparison with a threshold.
        sizes = weights if unit_weight == 1 else weights / unit_weight * (1 + 1e-12)
        count, min_rows = self._get_target(float(sizes.sum()))
        max_classes = MAX_CODED_CLASSES if isinstance(self.n_slices, str) else count
        if len(values) <= max_classes and _are_class_frequencies(sizes):
            return Slices(values[:-1], tuple(int(v) if v % 1 == 0 else float(v) for v in values))
        if len(values) <= count:
            return Slices(values[:-1])
        return Slices(values[_find_balanced_ends(sizes, count, min_rows)])

    def _get_target(self, size: float) -> tuple[int, int]:
        """Return the target number of slices for `size` rows, and the minimum rows in each."""
        size *= 1 + 1e-12
        if isinstance(self.n_slices, str):
            count = min(max(size // self.min_auto_rows, 2), self.max_auto_slices)
            return int(count), self.min_auto_rows
        if self.n_slices * MIN_SLICE_ROWS > size:
            raise InputError(
                "too_many_slices",
                n_slices=self.n_slices,
                n_rows=round(size),
                min_rows=MIN_SLICE_ROWS,
            )
        return int(self.n_slices), MIN_SLICE_ROWS


def count_unique_values(y: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """Return the ascending distinct values, and the weight of each."""
    if weights is None:
        y = np.sort(y)
        ends = np.flatnonzero(y != np.append(y[1:], np.nan))
        return y[ends], np.diff(ends, prepend=-1).astype(float)
    values, codes = np.unique(y, return_inverse=True)
    return values, np.bincount(codes, weights, len(values)).astype(float, copy=False)


def _are_class_frequencies(sizes: FloatArray) -> bool:
    """Distinguish class codes from counts, whose frequencies taper off, in any order of values."""
    is_small = sizes < MIN_SLICE_ROWS
    if not is_small.any():
        return True
    has_few_small = is_small.sum() <= 2 <= (~is_small).sum()
    return bool(has_few_small and sizes[~is_small].min() >= AUTO_SLICE_ROWS)


def _find_balanced_ends(sizes: FloatArray, slice_count: int, min_rows: int) -> IntArray:
    """Return the index of the last value in each slice except the highest."""
    # A value that exceeds a slice's size counts as exactly one slice; the others divide the rest.
    slice_size = float(sizes.sum()) / slice_count
    is_heavy = np.zeros(len(sizes), dtype=bool)
    while (exceeds := sizes > max(slice_size, min_rows) + 1).sum() > is_heavy.sum():
        is_heavy, heavy_count = exceeds, int(exceeds.sum())
        light_size = float(sizes[~is_heavy].sum())
        light_count = max(min(slice_count - heavy_count, int(light_size // min_rows)), 1)
        slice_size = light_size / light_count if light_size else 1.0
        slice_count = heavy_count + (light_count if light_size else 0)
    cumulative = np.cumsum(np.where(is_heavy, slice_size, sizes))
    # An exact tie between two edges goes to the lower one, whatever the rounding of the weights.
    targets = np.arange(1, slice_count) * cumulative[-1] / slice_count * (1 - 1e-12)
    return np.unique(np.searchsorted((cumulative[:-2] + cumulative[1:-1]) / 2, targets))


def _select_adjacent_values(y: FloatArray, ranks: list[int]) -> list[tuple[float, float]]:
    """Return the values at each rank and the next one. This reorders `y` in place."""
    if not ranks:
        return []
    if len(y) < MIN_SELECTION_ROWS * len(ranks):
        y.sort()
        return [(y.item(k), y.item(k + 1)) for k in ranks]
    # NumPy selects one rank with vector instructions, and several without.
    half = len(ranks) // 2
    start = ranks[half] + 1
    y.partition(start - 1)
    pair = y.item(start - 1), float(y[start:].min())
    sides = [(y[:start], ranks[:half]), (y[start:], [k - start for k in ranks[half + 1 :]])]
    results = map_row_ranges(
        lambda a, b: [_select_adjacent_values(*side) for side in sides[a:b]], 2, 2 * len(y)
    )
    below, above = (pairs for result in results for pairs in result)
    return [*below, pair, *above]

"""One blocked, threaded pass from rows to sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import add

import numpy as np

from sufdim.data import (
    PredictorMatrix,
    Response,
    RowCount,
    Sample,
    check_weight_scale,
    take_optional,
)
from sufdim.moments.coordinates import AffineCoordinates, get_block_length, get_panel_length
from sufdim.moments.partitions import (
    MultiResponseSlices,
    Partition,
    StratifiedSlices,
    list_slice_sets,
)
from sufdim.moments.products import (
    MAX_NARROW_COLUMNS,
    allocate_aligned,
    compute_scatter,
    sum_products,
    sum_rows,
)
from sufdim.moments.slicing import UNSLICED
from sufdim.moments.sums import Moments, RequiredMoments, ResponseSums
from sufdim.utils.errors import InputError
from sufdim.utils.parallel import MIN_PARALLEL_SIZE, map_row_ranges
from sufdim.utils.types import FloatArray, IntArray

type _WeightedRows = tuple[FloatArray, FloatArray | None]

PROBE_ROWS = 64
# Derived: terms w t u u' fit in float32 if u, w² and t² are within this factor of 1.
MAX_FLOAT32_SCALE = 1e11
# Calibrated by benchmarks/speed/engine.py; they affect only speed. Up to this many slices, and
# two per column, a product with their indicators is faster than sorting the rows. Below this many
# elements per slice of a block, one segmented sum is faster than one product per slice.
MAX_INDICATOR_SLICES = 16
MIN_SLICE_PRODUCT_SIZE = 6_000
# A slice of column-major rows starts on a cache line if it starts at a multiple of this.
ALIGNMENT_ROWS = 16
# The rows of a stratum are copied, this many elements at a time.
STRATUM_CHUNK_SIZE = 4_000_000

_LABEL_COLUMN = np.arange(MAX_INDICATOR_SLICES, dtype=np.uint8)[:, None]


@dataclass(frozen=True, eq=False)
class AccumulationPlan:
    """What one pass accumulates. Sums accumulated under one plan add without any conversion.

    With a `slope` the pass accumulates only the sums of t = y - response_origin - u @ slope.
    Strata have one row of slopes each.
    """

    required_moments: RequiredMoments
    coordinates: AffineCoordinates
    slices: Partition | None = None
    response_origin: float = 0.0
    slope: FloatArray | None = None
    dtype: type[np.floating] = np.float64


def make_initial_plan(
    sample: Sample, required: RequiredMoments, slices: Partition | None = None
) -> AccumulationPlan:
    """Choose, from a few rows, origins that keep large offsets from costing significant digits."""
    origin, dtype = choose_origin(sample.predictors, sample.weights)
    median = 0.0
    if required.has_numeric_response:
        responses = sample.response.values[:: max(sample.n_rows // PROBE_ROWS, 1)].copy()
        responses.sort()
        median = responses.item(len(responses) // 2)
        if dtype is np.float32 and not _is_float32_safe(np.ptp(sample.response.values) ** 2):
            dtype = np.float64
    return AccumulationPlan(required, AffineCoordinates(origin), slices, median, None, dtype)


def choose_origin(
    predictors: PredictorMatrix, weights: FloatArray | None
) -> tuple[FloatArray, type[np.floating]]:
    """Return an origin near the rows, and the floating-point type to compute in."""
    probe = predictors.take(slice(None, None, max(predictors.n_rows // PROBE_ROWS, 1)))
    probe.sort(axis=0)
    # A value of the column itself, so that a constant column becomes exactly zero.
    origin, ranges = probe[len(probe) // 2], probe[-1] - probe[0]
    is_float32 = (
        predictors.n_rows * predictors.n_columns >= MIN_PARALLEL_SIZE
        and all(column.dtype == np.float32 for column in predictors.columns)
        and _is_float32_safe(ranges)
        and (weights is None or _is_float32_safe(weights.max() ** 2))
    )
    if np.count_nonzero(abs(origin) <= (0.25 if is_float32 else 2) * ranges) == len(origin):
        origin = np.zeros(len(origin))  # close enough, and it saves a subtraction
    return origin, np.float32 if is_float32 else np.float64


def _is_float32_safe(scales: FloatArray | np.floating) -> bool:
    return bool(np.all((scales > 1 / MAX_FLOAT32_SCALE) & (scales < MAX_FLOAT32_SCALE)))


def accumulate_moments(sample: Sample, plan: AccumulationPlan) -> Moments:
    """Sum over the rows of a sample."""
    if isinstance(plan.slices, StratifiedSlices):
        return _accumulate_strata(sample, plan, plan.slices)
    return accumulate_rows(sample.predictors, sample.weights, sample.count, plan, sample.response)


def accumulate_rows(
    predictors: PredictorMatrix,
    weights: FloatArray | None,
    count: RowCount,
    plan: AccumulationPlan,
    response: Response | None = None,
) -> Moments:
    """Sum over rows without strata. Without a `response`, only the scatter matrix is summed."""

    def accumulate_range(start: int, stop: int) -> _Accumulator:
        step = max(min(get_block_length(predictors.n_columns), stop - start), 1)
        accumulator = _Accumulator(predictors, weights, response, plan, step)
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(start, stop, step):
                accumulator.add_block(slice(first, min(first + step, stop)))
        return accumulator

    accumulators = map_row_ranges(accumulate_range, predictors.n_rows, predictors.n_columns)
    if not all(map(_Accumulator.is_finite, accumulators)):
        predictors.check_finite()
        check_weight_scale(count)
        raise InputError("values_too_large")
    return reduce(_Accumulator.merge_sums, accumulators).to_moments(count)


def _accumulate_strata(sample: Sample, plan: AccumulationPlan, slices: StratifiedSlices) -> Moments:
    strata = []
    for code, indices in enumerate(slices.split_rows(sample.strata)):
        stratum_plan = replace(
            plan,
            slices=slices.parts[code] if plan.required_moments.has_slices else None,
            slope=None if plan.slope is None else plan.slope[code],
        )
        try:
            strata.append(_accumulate_subset(sample, indices, stratum_plan))
        except InputError:
            sample.predictors.check_finite()  # to name the row of the sample, not of the stratum
            raise
    products = reduce(add, (stratum.products for stratum in strata))
    total = Moments(plan.coordinates, sample.count, products, response_origin=plan.response_origin)
    return replace(total, strata=tuple(strata))


def _accumulate_subset(sample: Sample, indices: IntArray, plan: AccumulationPlan) -> Moments:
    """Sum over the rows at `indices`, copying one chunk at a time in each thread."""
    step = max(STRATUM_CHUNK_SIZE // sample.predictors.n_columns, 1)

    def accumulate_range(start: int, stop: int) -> Moments:
        chunks = np.split(indices[start:stop], range(step, stop - start, step))
        return reduce(add, (accumulate_moments(sample.take(chunk), plan) for chunk in chunks))

    return reduce(add, map_row_ranges(accumulate_range, len(indices), sample.predictors.n_columns))


class _Accumulator:
    """One thread's running sums of v = [1, u]. Their first row and column are filled in last."""

    def __init__(
        self,
        predictors: PredictorMatrix,
        weights: FloatArray | None,
        response: Response | None,
        plan: AccumulationPlan,
        block_length: int,
    ) -> None:
        self.predictors, self.weights, self.response, self.plan = (
            predictors,
            weights,
            response,
            plan,
        )
        p, coordinates, required = predictors.n_columns, plan.coordinates, plan.required_moments
        width = 1 + (p if coordinates.basis is None else coordinates.basis.shape[1])
        self.layers = [UNSLICED] if plan.slices is None else list_slice_sets(plan.slices)
        self.slice_sums = np.zeros((sum(map(len, self.layers)), width))
        self.has_slice_products = RequiredMoments.SLICE_COVARIANCES in required
        product_count = len(self.slice_sums) if self.has_slice_products else 1
        self.products = np.zeros((product_count, width, width))
        self.has_response_sums = required.has_numeric_response
        self.has_curvature = RequiredMoments.CURVATURE in required or plan.slope is not None
        max_slices = min(MAX_INDICATOR_SLICES, 2 * p)
        self.is_sorted = self.has_slice_products or max(map(len, self.layers)) > max_slices
        # Σ t u u' is one symmetric product if t is shifted to be non-negative, which costs a digit.
        self.response_shift: float | None = None
        is_plain = weights is None and plan.slope is None and plan.dtype is np.float64
        if response and is_plain and self.has_curvature and width - 1 > MAX_NARROW_COLUMNS:
            self.response_shift = float(response.values.min(initial=np.inf)) - plan.response_origin
        self.squares = 0.0
        self.curvature = np.zeros((width, width) if self.has_response_sums else 0)
        self.origin = coordinates.origin if np.count_nonzero(coordinates.origin) else None
        self.panel_length = min(get_panel_length(p) * 8 // plan.dtype().itemsize, block_length)
        self.ones = self.buffer = self.scratch = np.empty(0, plan.dtype)

    def add_block(self, part: slice) -> None:
        """Add a block of rows, for each layer in turn while it is in the cache."""
        y: FloatArray = np.empty(0)
        slices, event = self.plan.slices, None
        if self.response is not None:
            y, event = self.response.values[part], take_optional(self.response.event, part)
        columns = slices.split_layers(y) if isinstance(slices, MultiResponseSlices) else [y]
        layers = zip(self.layers, columns, strict=True)
        if not self.is_sorted:
            labels = [] if slices is None else [s.assign_labels(c, event) for s, c in layers]
            self._add_panels(part, y, labels)
            return
        offset = 0
        for layer, column in layers:
            self._add_sorted(part, y, *layer.sort_rows(column, event), offset)
            offset += len(layer)

    def merge_sums(self, other: _Accumulator) -> _Accumulator:
        """Add the sums of another thread in place."""
        self.slice_sums += other.slice_sums
        self.products += other.products
        self.squares += other.squares
        self.curvature += other.curvature
        return self

    def is_finite(self) -> bool:
        """Return whether the rows were finite: any NaN or infinity reaches their squares."""
        finite = np.isfinite(self.products)
        return np.count_nonzero(finite) == finite.size and self.squares < np.inf

    def to_moments(self, count: RowCount) -> Moments:
        """Complete the sums. Every layer holds every row, so the first gives the totals."""
        plan, products, sums = self.plan, self.products, self.slice_sums
        first_layer, is_sliced = slice(len(self.layers[0])), self.has_slice_products
        products[:, 0] = products[:, :, 0] = sums if is_sliced else np.add.reduce(sums[first_layer])
        total = np.add.reduce(products[first_layer]) if is_sliced else products[0]
        response = None
        if self.has_response_sums:
            if self.response_shift is not None and count.n_rows:
                self.curvature[1:, 1:] += self.response_shift * total[1:, 1:]
            cross = self.curvature[:, 0] = self.curvature[0].copy()
            curvature = self.curvature if self.has_curvature else None
            response = ResponseSums(np.array(self.squares), cross, curvature)
        return Moments(
            plan.coordinates,
            count,
            total,
            None if plan.slices is None else sums,
            products if is_sliced else None,
            response,
            plan.response_origin,
        )

    def _add_panels(self, part: slice, y: FloatArray, labels: list[IntArray]) -> None:
        """Add rows in their own order, in panels that stay in the cache for all their products."""
        for start in range(part.start, part.stop, self.panel_length):
            stop = min(start + self.panel_length, part.stop)
            rows, weights = self._read_rows(slice(start, stop), None)
            panel, offset = slice(start - part.start, stop - part.start), 0
            if self.has_response_sums:
                self._add_response(rows, y[panel], weights)
            if self.plan.slope is not None:
                continue
            self._add_scatter(rows, weights, 0)
            if not labels:
                self._add_row_sums(rows, weights, 0)
            for layer, layer_labels in zip(self.layers, labels, strict=False):
                count, codes = len(layer), layer_labels[panel]
                indicators = (codes == _LABEL_COLUMN[:count]).astype(rows.dtype)
                if weights is not None:
                    indicators *= weights
                sums = self.slice_sums[offset : offset + count]
                sums[:, 0] += np.bincount(codes, weights, count)
                sums[:, 1:] += sum_products(indicators.T, rows)
                offset += count

    def _add_sorted(
        self, part: slice, y: FloatArray, order: IntArray, bounds: IntArray, offset: int
    ) -> None:
        """Add rows slice by slice. The first layer, at `offset` 0, adds the totals too."""
        sizes = bounds[1:] - bounds[:-1]
        [nonempty] = sizes.nonzero()
        indices, starts, sizes = offset + nonempty, bounds[nonempty], sizes[nonempty]
        has_scatter = not (offset or self.has_slice_products)
        if len(order) * self.predictors.n_columns >= MIN_SLICE_PRODUCT_SIZE * len(indices):
            orders = [order[piece] for piece in _list_ranges(starts, sizes)]
            pieces = zip(indices.tolist(), orders, self._read_slices(part, orders), strict=True)
            for index, slice_order, (rows, weights) in pieces:
                if self.has_slice_products or has_scatter:
                    self._add_scatter(rows, weights, 0 if has_scatter else index)
                self._add_row_sums(rows, weights, index)
                if self.has_response_sums:
                    self._add_response(rows, y[slice_order], weights)
            return
        rows, weights = self._read_rows(part, order)
        if self.has_response_sums:
            self._add_response(rows, y[order], weights)
        if has_scatter:
            self._add_scatter(rows, weights, 0)
        weighted = rows if weights is None else self._scale_rows(rows, weights)
        self.slice_sums[indices, 0] += (
            sizes if weights is None else np.add.reduceat(weights, starts)
        )
        self.slice_sums[indices, 1:] += np.add.reduceat(weighted, starts)
        if self.has_slice_products:
            rows = rows if weights is None else self._scale_rows(rows, np.sqrt(weights))
            for index, piece in zip(indices.tolist(), _list_ranges(starts, sizes), strict=True):
                self._add_scatter(rows[piece], None, index)

    def _read_slices(self, part: slice, orders: list[IntArray]) -> Iterator[_WeightedRows]:
        """Yield the rows of each slice. The next slice may overwrite them."""
        if self.predictors.is_row_major:
            yield from (self._read_rows(part, order) for order in orders)
            return
        # Any one slice touches nearly every cache line of a column, so all are gathered at once.
        fillers = [np.zeros(-len(order) % ALIGNMENT_ROWS, np.intp) for order in orders]
        padded = np.concatenate([*chain.from_iterable(zip(orders, fillers, strict=True))])
        (rows, weights), start = self._read_rows(part, padded), 0
        for order, filler in zip(orders, fillers, strict=True):
            piece = slice(start, start + len(order))
            yield rows[piece], take_optional(weights, piece)
            start = piece.stop + len(filler)

    def _read_rows(self, part: slice, order: IntArray | None) -> _WeightedRows:
        length = part.stop - part.start if order is None else len(order)
        self.buffer = self._reserve_rows(self.buffer, length)
        rows = self.predictors.read_block(part, self.buffer, order, self.origin)
        basis, weights = self.plan.coordinates.basis, self.weights
        if weights is not None:
            weights = weights[part] if order is None else weights[part][order]
        return rows if basis is None else rows @ basis, weights

    def _reserve_rows(self, buffer: FloatArray, length: int) -> FloatArray:
        """Return a buffer for `length` rows: this one, or else one with room to spare."""
        size = length * self.predictors.n_columns
        return buffer if size <= len(buffer) else allocate_aligned(size * 9 // 8, self.plan.dtype)

    def _add_row_sums(self, rows: FloatArray, weights: FloatArray | None, index: int) -> None:
        if weights is None and len(self.ones) < len(rows):
            self.ones = np.ones(len(rows) * 9 // 8, self.plan.dtype)
        factors = self.ones[: len(rows)] if weights is None else weights
        self.slice_sums[index, 0] += len(rows) if weights is None else np.add.reduce(weights)
        self.slice_sums[index, 1:] += sum_rows(rows, factors.astype(rows.dtype, copy=False))

    def _add_scatter(self, rows: FloatArray, weights: FloatArray | None, index: int) -> None:
        if weights is not None:
            rows = self._scale_rows(rows, np.sqrt(weights))
        self.products[index, 1:, 1:] += compute_scatter(rows)

    def _add_response(self, rows: FloatArray, y: FloatArray, weights: FloatArray | None) -> None:
        t = y - self.plan.response_origin
        if self.plan.slope is not None:
            t -= rows @ self.plan.slope.astype(rows.dtype)
        weighted = t if weights is None else t * weights
        factors = weighted.astype(rows.dtype, copy=False)
        self.squares += float(weighted @ t)
        self.curvature[0, 0] += np.add.reduce(weighted)
        if self.has_curvature:
            self.curvature[1:, 1:] += self._compute_signed_scatter(rows, factors)
        self.curvature[0, 1:] += sum_rows(rows, factors)

    def _compute_signed_scatter(self, rows: FloatArray, factors: FloatArray) -> FloatArray:
        if self.response_shift is not None:
            return compute_scatter(self._scale_rows(rows, np.sqrt(factors - self.response_shift)))
        if rows.shape[1] <= MAX_NARROW_COLUMNS:
            return compute_scatter(rows, self._scale_rows(rows, factors))
        is_negative = factors < 0
        order = is_negative.argsort(kind="stable")
        self.scratch = self._reserve_rows(self.scratch, len(rows))
        ordered = PredictorMatrix(rows).read_block(slice(None), self.scratch, order)
        ordered *= np.sqrt(np.abs(factors[order]))[:, None]
        positive, negative = np.split(ordered, [len(rows) - np.count_nonzero(is_negative)])
        return np.asarray(compute_scatter(positive) - compute_scatter(negative))

    def _scale_rows(self, rows: FloatArray, factors: FloatArray) -> FloatArray:
        self.scratch = self._reserve_rows(self.scratch, len(rows))
        out = PredictorMatrix(rows).view_buffer(self.scratch, len(rows))
        factors = factors.astype(rows.dtype, copy=False)
        if out.flags.c_contiguous:  # broadcasting is slow along short rows
            return np.asarray(np.einsum("ij,i->ij", rows, factors, out=out))
        return np.asarray(np.multiply(rows, factors[:, None], out=out))


def _list_ranges(starts: IntArray, sizes: IntArray) -> list[slice]:
    return list(map(slice, starts.tolist(), (starts + sizes).tolist(), strict=True))

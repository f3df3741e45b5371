"""Slices of several responses, of censored times and within strata, numbered consecutively."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from sufdim.data import Sample, take_optional
from sufdim.moments.slicing import DEFAULT_SLICE_COUNT, UNSLICED, Slices, Slicing
from sufdim.moments.sums import RequiredMoments
from sufdim.utils.errors import InputError
from sufdim.utils.types import BoolArray, FloatArray, IntArray

MAX_STRATA = 1_000
MAX_RESPONSES = 1_000
# Over all strata and responses. Pooling small slices takes a matrix of this order.
MAX_TOTAL_SLICES = 4_000
# Conventional: slices per response in the crossed layer, by the number of responses, so that it
# has at most 16 slices.
CROSSED_SLICE_COUNTS = {2: 3, 3: 2, 4: 2}


class ResponseSubset(NamedTuple):
    """One response column within one stratum and event status. None selects all, or the only."""

    stratum: int | None = None
    column: int | None = None
    event: bool | None = None

    def select_values(self, sample: Sample) -> tuple[FloatArray, FloatArray | None]:
        """Return the responses and the weights of this subset."""
        y = sample.response.values
        y = y if self.column is None else y[:, self.column]
        is_selected = None if self.stratum is None else sample.strata == self.stratum
        if self.event is not None:
            has_status = sample.response.event == self.event
            is_selected = has_status if is_selected is None else is_selected & has_status
        if is_selected is None:
            return y, sample.weights
        indices = np.flatnonzero(is_selected)
        return y[indices], take_optional(sample.weights, indices)


class ResponseSlicer(Protocol):
    """Cuts the numeric responses of a data set, wherever they are stored."""

    @property
    def n_strata(self) -> int: ...

    def cut_subset(self, slicing: Slicing, subset: ResponseSubset) -> Slices | None:
        """Return the slices of the subset, or None if it has no rows."""


@dataclass(frozen=True, eq=False)
class SampleSlicer:
    """Cuts the responses of a sample. `unit_weight` is the weight that counts as one row."""

    sample: Sample
    unit_weight: float

    @property
    def n_strata(self) -> int:
        return 1 if self.sample.strata is None else int(self.sample.strata.max()) + 1

    def cut_subset(self, slicing: Slicing, subset: ResponseSubset) -> Slices | None:
        y, weights = subset.select_values(self.sample)
        return slicing.cut_values(y, weights, self.unit_weight) if len(y) else None


class DistinctValueSlicer(SampleSlicer):
    """Cuts the responses of a sample into one slice for each distinct value."""

    def cut_subset(self, slicing: Slicing, subset: ResponseSubset) -> Slices | None:
        return Slices(np.unique(subset.select_values(self.sample)[0])[:-1])


@dataclass(frozen=True, eq=False)
class MultiResponseSlices:
    """One layer of slices per response, so that their number is linear in the responses.

    An operator on these slices is the ordinary one for the response "a layer drawn at random, and
    the row's slice in it". A last layer may cross `coarse` slices of all the responses, to detect
    what only their joint distribution shows.
    """

    margins: tuple[Slices, ...]
    coarse: tuple[Slices, ...] = ()

    @property
    def parts(self) -> tuple[Slices, ...]:
        if not self.coarse:
            return self.margins
        count = math.prod(map(len, self.coarse))
        return (*self.margins, Slices(np.arange(count - 1.0), tuple(range(count))))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def split_layers(self, y: FloatArray) -> list[FloatArray]:
        """Return the variable that each layer slices."""
        columns = list(np.ascontiguousarray(y.T))
        if self.coarse:
            labels = [*map(Slices.assign_labels, self.coarse, columns, strict=True)]
            columns.append(np.ravel_multi_index(labels, [*map(len, self.coarse)]).astype(float))
        return columns

    def assign_labels(self, y: FloatArray, event: BoolArray | None = None) -> IntArray:
        """Return the slice of each row in each layer. Several responses are never censored."""
        labels = [*map(Slices.assign_labels, self.parts, self.split_layers(y), strict=True)]
        stacked, offsets = np.column_stack(labels), _compute_offsets(self.parts)[:-1]
        return np.asarray(stacked + offsets)

    def compute_pooling_matrix(self, sizes: FloatArray) -> FloatArray:
        return _compute_block_pooling(self.parts, sizes)


@dataclass(frozen=True, eq=False)
class StratifiedSlices:
    """The slices of each stratum, cut within that stratum."""

    parts: tuple[Slices | MultiResponseSlices, ...]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def split_rows(self, strata: IntArray | None) -> list[IntArray]:
        """Return the row indices of each stratum."""
        if strata is None or strata.max(initial=0) >= len(self.parts):
            raise InputError("strata_mismatch")
        return split_indices_by_code(strata, len(self.parts))

    def assign_labels(
        self, y: FloatArray, strata: IntArray | None, event: BoolArray | None = None
    ) -> IntArray:
        """Return the slice of each row, with one column per layer if there are layers."""
        indices, offsets = self.split_rows(strata), _compute_offsets(self.parts)
        labels = [
            part.assign_labels(y[index], take_optional(event, index)) + offset
            for part, index, offset in zip(self.parts, indices, offsets, strict=False)
        ]
        return np.concatenate(labels)[np.argsort(np.concatenate(indices))]

    def compute_pooling_matrix(self, sizes: FloatArray) -> FloatArray:
        return _compute_block_pooling(self.parts, sizes)


Partition = Slices | MultiResponseSlices | StratifiedSlices


def split_indices_by_code(codes: IntArray, count: int) -> list[IntArray]:
    """Return the row indices of each code, for at least `count` and at most 65,536 codes."""
    order = codes.astype(np.uint16).argsort(kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])


def check_stratum_count(count: int) -> None:
    """Refuse a `given` with too many levels to be a category."""
    if count > MAX_STRATA:
        raise InputError("too_many_strata.given", count=count, maximum=MAX_STRATA)


def partition_response(
    example: Sample,
    required: RequiredMoments,
    slicing: Slicing,
    slicer: ResponseSlicer | None = None,
) -> Partition | None:
    """Cut the slices of the `required` moments, by default from the rows of `example` itself."""
    is_sliced, y = required.has_slices, example.response.values
    if not is_sliced and example.strata is None:
        return None
    slicer = slicer or SampleSlicer(example, example.count_with_copies.distinct_unit_weight)
    if RequiredMoments.SLICE_COVARIANCES in required:
        slicing = slicing.enlarge_for_covariances(example.predictors.n_columns)
    if example.strata is not None or y.ndim > 1:
        limit = MAX_TOTAL_SLICES // (slicer.n_strata * math.prod(y.shape[1:]))
        slicing = replace(slicing, max_auto_slices=max(min(slicing.max_auto_slices, limit), 2))
    if example.strata is None:
        return _partition_stratum(None, example, required, slicing, slicer)
    check_stratum_count(slicer.n_strata)
    return StratifiedSlices(
        tuple(
            _partition_stratum(code, example, required, slicing, slicer) if is_sliced else UNSLICED
            for code in range(slicer.n_strata)
        )
    )


def list_slice_sets(slices: Partition) -> list[Slices]:
    """List the slices of each response in each stratum."""
    if isinstance(slices, Slices):
        return [slices]
    return [slice_set for part in slices.parts for slice_set in list_slice_sets(part)]


def _partition_stratum(
    stratum: int | None,
    example: Sample,
    required: RequiredMoments,
    slicing: Slicing,
    slicer: ResponseSlicer,
) -> Slices | MultiResponseSlices:
    response = example.response

    def cut_subset(options: Slicing, column: int | None, event: bool | None) -> Slices | None:
        if (fixed := options.get_fixed_slices(response.classes)) is not None:
            return fixed
        subset = ResponseSubset(stratum, column, event)
        try:
            return slicer.cut_subset(options, subset)
        except InputError as error:
            if error.code != "too_many_slices" or (stratum is None and event is None):
                raise
            return slicer.cut_subset(replace(options, n_slices="auto"), subset)

    if response.event is not None:
        observed = cut_subset(slicing, None, True) or UNSLICED
        # A censored time only bounds the failure time, so it gets half as many slices.
        count = DEFAULT_SLICE_COUNT if isinstance(slicing.n_slices, str) else slicing.n_slices
        max_count = min(max(count // 2, 2), slicing.max_auto_slices)
        coarse = replace(slicing, n_slices="auto", max_auto_slices=max_count)
        censored = cut_subset(coarse, None, False)
        return observed if censored is None else Slices(observed.edges, None, censored.edges)
    if response.values.ndim == 1:
        return cut_subset(slicing, None, None) or UNSLICED
    count = response.values.shape[1]
    if count > MAX_RESPONSES:
        raise InputError("too_many_responses", count=count, maximum=MAX_RESPONSES)
    margins = tuple(cut_subset(slicing, j, None) or UNSLICED for j in range(count))
    # Crossed slices have no order, and they repeat contrasts that the other layers hold.
    if (
        count not in CROSSED_SLICE_COUNTS
        or slicing.edges is not None
        or required & (RequiredMoments.ORDER | RequiredMoments.PRECISION)
    ):
        return MultiResponseSlices(margins)
    crossed = Slicing(CROSSED_SLICE_COUNTS[count])
    return MultiResponseSlices(
        margins, tuple(cut_subset(crossed, j, None) or UNSLICED for j in range(count))
    )


def _compute_offsets(parts: Sequence[Slices | MultiResponseSlices]) -> IntArray:
    return np.cumsum([0, *map(len, parts)])


def _compute_block_pooling(
    parts: Sequence[Slices | MultiResponseSlices], sizes: FloatArray
) -> FloatArray:
    """Pool the small slices of each part separately."""
    if len(sizes) > 2 * MAX_TOTAL_SLICES:
        raise InputError("too_many_slices.total", count=len(sizes), maximum=2 * MAX_TOTAL_SLICES)
    offsets, blocks = _compute_offsets(parts), []
    for part, start, stop in zip(parts, offsets, offsets[1:], strict=False):
        block = part.compute_pooling_matrix(sizes[start:stop])
        blocks.append(np.pad(block, [(0, 0), (start, len(sizes) - stop)]))
    return np.concatenate(blocks)

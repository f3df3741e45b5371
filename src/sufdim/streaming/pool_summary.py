"""Whitened moments from a pool, whose sums stand in for passes over the rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sufdim.data import check_row_count, check_weight_sums, encode_labels
from sufdim.moments import (
    AccumulationPlan,
    Moments,
    MultiResponseSlices,
    Partition,
    RequiredMoments,
    ResponseSubset,
    ShrinkageAmount,
    Slices,
    Slicing,
    StratifiedSlices,
    WhitenedMoments,
    check_response_supported,
    compute_whitened_moments,
    list_slice_sets,
    partition_response,
    unwrap_moment,
)
from sufdim.streaming.bins import BinnedMoments, drop_slice_sums, round_edges
from sufdim.streaming.pool import BINS_PER_SLICE, MomentPool, PoolLayout, PoolRequest
from sufdim.utils.errors import InputError

type Responses = tuple[BinnedMoments, ...]


def summarize_pool(
    pool: MomentPool, required: RequiredMoments, slicing: Slicing, shrinkage: ShrinkageAmount
) -> WhitenedMoments:
    """Compute the whitened moments of the rows of a pool."""
    layout, totals, strata = pool.layout, pool.totals, _sort_strata(pool)
    example = layout.example
    if () not in pool.strata:
        example = replace(example, strata=np.empty(0, np.intp))
    check_response_supported(example.response, required)
    request = PoolRequest.from_requirements(required, slicing)
    if request.required_moments not in layout.request.required_moments:
        raise InputError("missing_moments")
    check_row_count(totals.count.n_rows, layout.n_columns, bool(shrinkage))
    check_weight_sums(totals.count, layout.n_columns, bool(shrinkage))
    if _is_response_constant(strata):
        raise InputError("constant_response")
    if required.has_slices:
        slicing = _resolve_slicing(slicing, request, layout, strata)
    slicer = _PoolSlicer(strata, layout.resolution, totals.count.unit_weight)
    slices = _drop_crossed_layers(partition_response(example, required, slicing, slicer))
    origin = strata[0][0].moments.response_origin
    plan = AccumulationPlan(required, totals.coordinates, slices, origin)
    return compute_whitened_moments(partial(_scan_pool, pool, strata), plan, example, shrinkage)


@dataclass(frozen=True, eq=False)
class _PoolSlicer:
    strata: list[Responses]
    resolution: int
    unit_weight: float

    @property
    def n_strata(self) -> int:
        return len(self.strata)

    def cut_subset(self, slicing: Slicing, subset: ResponseSubset) -> Slices:
        bins = self.strata[subset.stratum or 0][subset.column or 0]
        slices = slicing.cut_distribution(bins.positions, bins.weights, self.unit_weight)
        if bins.is_single_valued.all() or slices.classes is not None:
            return slices
        distribution = bins.positions, bins.weights, bins.is_single_valued
        return Slices(round_edges(slices.edges, *distribution, self.resolution))


def _sort_strata(pool: MomentPool) -> list[Responses]:
    strata, layout = list(pool.strata.values()), pool.layout
    if layout.classes is not None and layout.stored_moments.has_numeric_response:
        strata = [(bins.with_class_response(),) for (bins,) in strata]
    order = encode_labels(np.array(list(pool.strata), dtype=object), "given").argsort()
    return [strata[index] for index in order]


def _is_response_constant(strata: list[Responses]) -> bool:
    """Detect a constant numeric response. A sliced one is detected later, by its single slice."""
    parts = [responses[0].moments for responses in strata]
    sums = [part.shift_response_origin(parts[0].response_origin).response for part in parts]
    return all(response is not None and not response.squares for response in sums)


def _resolve_slicing(
    slicing: Slicing, request: PoolRequest, layout: PoolLayout, strata: list[Responses]
) -> Slicing:
    """Return the slicing to use, if the bins support the requested one."""
    if (edges := layout.request.edges) is not None:
        if request.edges not in (None, edges) or (request.n_slices and request.edges is None):
            raise InputError("unsupported_slices.fixed")
        return Slicing(edges=edges)
    all_bins = [bins for responses in strata for bins in responses]
    if layout.fixed_slices is not None or all(bins.is_single_valued.all() for bins in all_bins):
        return slicing
    maximum = max(layout.resolution // BINS_PER_SLICE, 2)
    if request.edges is not None:
        raise InputError("unsupported_slices.edges")
    if request.n_slices > maximum:
        raise InputError("unsupported_slices", n_slices=request.n_slices, maximum=maximum)
    # Very wide data have few bins, and a slice needs two for its edges to be movable.
    return replace(slicing, max_auto_slices=min(slicing.max_auto_slices, layout.resolution // 2))


def _drop_crossed_layers(slices: Partition | None) -> Partition | None:
    """Bins are kept for each response separately, so they cannot be crossed."""
    if isinstance(slices, MultiResponseSlices):
        return MultiResponseSlices(slices.margins)
    if not isinstance(slices, StratifiedSlices):
        return slices
    parts = (
        MultiResponseSlices(part.margins) if isinstance(part, MultiResponseSlices) else part
        for part in slices.parts
    )
    return StratifiedSlices(tuple(parts))


def _scan_pool(pool: MomentPool, strata: list[Responses], plan: AccumulationPlan) -> Moments:
    if not isinstance(plan.slices, StratifiedSlices):
        return _scan_stratum(pool.layout, strata[0], plan)
    slopes = [None] * len(strata) if plan.slope is None else list(plan.slope)
    parts = tuple(
        _scan_stratum(pool.layout, responses, replace(plan, slices=slices, slope=slope))
        for responses, slices, slope in zip(strata, plan.slices.parts, slopes, strict=True)
    )
    total = pool.totals.to_coordinates(plan.coordinates)
    return replace(total, response_origin=plan.response_origin, strata=parts)


def _scan_stratum(layout: PoolLayout, responses: Responses, plan: AccumulationPlan) -> Moments:
    if plan.slope is not None:
        bins = responses[0].to_coordinates(plan.coordinates)
        return bins.compute_residual_sums(plan.response_origin, plan.slope)
    sums = drop_slice_sums(responses[0].moments).shift_response_origin(plan.response_origin)
    if plan.slices is not None and plan.required_moments.has_slices:
        has_products = RequiredMoments.SLICE_COVARIANCES in plan.required_moments
        pairs = zip(responses, list_slice_sets(plan.slices), strict=True)
        layers = [_sum_bins_by_slice(bins, slices, layout, has_products) for bins, slices in pairs]
        slice_sums = [unwrap_moment(layer.slice_sums) for layer in layers]
        sums = replace(sums, slice_sums=np.concatenate(slice_sums))
        if has_products:
            products = [unwrap_moment(layer.slice_products) for layer in layers]
            sums = replace(sums, slice_products=np.concatenate(products))
    return sums.to_coordinates(plan.coordinates)


def _sum_bins_by_slice(
    bins: BinnedMoments, slices: Slices, layout: PoolLayout, has_products: bool
) -> Moments:
    is_fixed = layout.fixed_slices is not None
    labels = bins.positions if is_fixed else slices.assign_labels(bins.positions)
    sums = bins.moments if has_products else replace(bins.moments, slice_products=None)
    return sums.pool_slices((np.arange(len(slices))[:, None] == labels).astype(float))

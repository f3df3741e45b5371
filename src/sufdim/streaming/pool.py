"""Binned sums for each response in each stratum: accumulated from a batch, and merged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from sufdim.data import (
    PredictorMatrix,
    Response,
    Sample,
    check_weight_scale,
    encode_labels,
    get_declared_levels,
    get_precision,
    has_zero_weight,
    validate_sample,
)
from sufdim.moments import (
    MAX_SLICES,
    UNSLICED,
    AccumulationPlan,
    AffineCoordinates,
    CovarianceSpectrum,
    Moments,
    RequiredMoments,
    Slices,
    Slicing,
    accumulate_moments,
    check_stratum_count,
    compute_mean_and_covariance,
    make_initial_plan,
    split_indices_by_code,
)
from sufdim.streaming.bins import BinnedMoments
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

BINS_PER_SLICE = 8
# The bins' scatter matrices get fewer as p grows: from 256 to 64 within the first budget of
# elements, and from 64 to 8 within the second.
BIN_BUDGETS = ((256, 10_000_000), (64, 20_000_000))
MIN_BIN_COUNT = 8
MAX_POOLED_PREDICTORS = 4_000
MAX_THIRD_MOMENT_PREDICTORS = 200
# 2 GB of float64, over all bins, strata and responses.
MAX_POOL_SIZE = 250_000_000

type StratumKey = tuple[Any, ...]  # the labels of `given`; empty without strata


@dataclass(frozen=True)
class PoolRequest:
    """The moments to keep of each batch, and the slices that they must support."""

    required_moments: RequiredMoments
    edges: tuple[float, ...] | None = None
    n_slices: int = 0  # 0 stands for "auto"
    is_shareable: bool = True  # whether to count what `save_pool` checks

    @classmethod
    def from_requirements(
        cls, required: RequiredMoments, slicing: Slicing, is_shareable: bool = True
    ) -> PoolRequest:
        if RequiredMoments.PRECISION in required:
            raise InputError("ire_needs_rows.pooled")
        if required.has_numeric_response:
            required |= RequiredMoments.SLOPE
        if RequiredMoments.RESIDUAL_CURVATURE in required:
            required |= RequiredMoments.CURVATURE
        if RequiredMoments.SLICE_COVARIANCES in required:
            required |= RequiredMoments.SLICE_MEANS
        fixed = slicing.get_fixed_slices(None)
        return cls(
            required & ~RequiredMoments.ORDER,
            None if fixed is None else tuple(fixed.edges.tolist()),
            0 if isinstance(slicing.n_slices, str) else int(slicing.n_slices),
            is_shareable,
        )


@dataclass(frozen=True, eq=False)
class PoolLayout:
    """The columns, the kind of response and the moments of a pool. Only equal layouts merge."""

    request: PoolRequest
    labels: tuple[str, ...] | None
    is_float32: tuple[bool, ...]  # for each predictor
    n_responses: int
    response_precision: float
    classes: tuple[Any, ...] | None  # those seen so far, in order
    levels: tuple[Any, ...] | None  # every class in its declared order, if there is one

    @classmethod
    def from_sample(
        cls, request: PoolRequest, sample: Sample, levels: tuple[Any, ...] | None
    ) -> PoolLayout:
        predictors, y, p = sample.predictors, sample.response, sample.predictors.n_columns
        if y.event is not None:
            raise InputError("unsupported_response.pooled")
        if p > MAX_POOLED_PREDICTORS:
            raise InputError("too_many_predictors.pooled", count=p, maximum=MAX_POOLED_PREDICTORS)
        has_residuals = RequiredMoments.RESIDUAL_CURVATURE in request.required_moments
        if has_residuals and p > MAX_THIRD_MOMENT_PREDICTORS:
            raise InputError(
                "too_many_predictors.residuals", count=p, maximum=MAX_THIRD_MOMENT_PREDICTORS
            )
        Slicing(edges=request.edges).get_fixed_slices(y.classes)  # refuses edges with classes
        is_float32 = tuple((predictors.precision > get_precision(np.dtype(float))).tolist())
        k = 1 if y.values.ndim == 1 else y.values.shape[1]
        return cls(request, predictors.labels, is_float32, k, y.precision, y.classes, levels)

    @property
    def n_columns(self) -> int:
        return len(self.is_float32)

    @property
    def example(self) -> Sample:
        """A sample of zero rows, which carries the names and types of the pooled ones."""
        columns = tuple(np.empty(0, np.float32 if flag else float) for flag in self.is_float32)
        y = np.empty((0, self.n_responses) if self.n_responses > 1 else 0)
        ordered = self.classes is None or self.levels is not None or len(self.classes) <= 2
        response = Response(y, self.classes, ordered, self.response_precision)
        return Sample(PredictorMatrix(columns, self.labels), response)

    @property
    def stored_moments(self) -> RequiredMoments:
        """The sums to keep. Class codes change as classes appear, so each class keeps its own."""
        required = self.request.required_moments
        if self.classes is not None and required.has_numeric_response:
            return required | RequiredMoments.SLICES
        return required

    @property
    def fixed_slices(self) -> Slices | None:
        """The bins, if they do not depend on the data."""
        if not self.stored_moments.has_slices:
            return UNSLICED
        return Slicing(edges=self.request.edges).get_fixed_slices(self.classes)

    @property
    def bin_size(self) -> int:
        """The number of elements in the sums of one bin."""
        width = self.n_columns + 1
        return width**2 if RequiredMoments.SLICE_COVARIANCES in self.stored_moments else width

    @property
    def resolution(self) -> int:
        """The number of bins that remain after merging."""
        if self.fixed_slices is not None:
            return MAX_SLICES
        counts = [min(count, budget // self.bin_size) for count, budget in BIN_BUDGETS]
        return max(*counts, MIN_BIN_COUNT, BINS_PER_SLICE * self.request.n_slices)

    def check_size(self, stratum_count: int, bin_count: int) -> None:
        """Refuse sums that would not fit in memory, given the totals over all strata."""
        width = self.n_columns + 1
        size = bin_count * self.bin_size + stratum_count * self.n_responses * width**2
        if RequiredMoments.RESIDUAL_CURVATURE in self.stored_moments:
            size += stratum_count * width**3
        if size > MAX_POOL_SIZE:
            raise InputError("pool_too_large", size=8 * size / 1e9, limit=8 * MAX_POOL_SIZE / 1e9)

    def recode_positions(self, codes: FloatArray, previous: PoolLayout) -> FloatArray:
        """Convert the positions of bins under a `previous` layout to this one."""
        if self.classes is None or previous.classes is None:
            return codes
        code = {label: float(k) for k, label in enumerate(self.classes)}
        positions = [code[previous.classes[int(k)]] for k in codes]
        return np.array(positions)

    def __add__(self, other: PoolLayout) -> PoolLayout:
        others = other._list_merge_keys()
        for key, value in self._list_merge_keys().items():
            if value != others[key]:
                raise InputError(f"pool_mismatch.{key}", first=value, second=others[key])
        for first, second in zip(self.labels or (), other.labels or (), strict=False):
            if first != second:
                raise InputError("pool_mismatch.names", first=first, second=second)
        classes = self.classes and other.classes and {*self.classes, *other.classes}
        n_slices = min(self.request.n_slices, other.request.n_slices)
        return replace(
            self,
            request=replace(self.request, n_slices=n_slices),
            labels=self.labels or other.labels,
            is_float32=tuple(map(max, self.is_float32, other.is_float32, strict=True)),
            response_precision=max(self.response_precision, other.response_precision),
            classes=_sort_classes(classes, self.levels) if classes else None,
        )

    def _list_merge_keys(self) -> dict[str, Any]:
        return {
            "predictors": self.n_columns,
            "response_type": self.classes is None,
            "responses": self.n_responses,
            "levels": self.levels,
            "slice_edges": self.request.edges,
            "operators": self.request.required_moments,
        }


def _sort_classes(classes: set[Any], levels: tuple[Any, ...] | None) -> tuple[Any, ...]:
    if levels is not None:
        return tuple(level for level in levels if level in classes)
    labels = np.fromiter(classes, object, len(classes))
    return tuple(labels[encode_labels(labels, "y").argsort()])


@dataclass(frozen=True, eq=False)
class MomentPool:
    """All that is kept of some rows. Every sum is in the same, well-conditioned coordinates."""

    layout: PoolLayout
    strata: Mapping[StratumKey, tuple[BinnedMoments, ...]]

    @classmethod
    def from_batch(
        cls,
        request: PoolRequest,
        X: Any,
        y: Any,
        weights: Any,
        given: Any,
        weight_type: str = "sampling",
    ) -> MomentPool | None:
        """Accumulate a batch in memory. One with no rows, or no weight, gives None."""
        if np.shape(y)[:1] == (0,) == np.shape(X)[:1] or has_zero_weight(weights):
            return None
        sample = validate_sample(X, y, weights, given, weight_type=weight_type, is_batch=True)
        check_weight_scale(sample.count)
        levels, ordered = get_declared_levels(y)
        layout = PoolLayout.from_sample(request, sample, tuple(levels or ()) if ordered else None)
        strata = _split_strata(sample, given)
        fixed = layout.fixed_slices
        max_bins = 2 * layout.resolution if fixed is None else len(fixed)
        bin_count = sum(min(stratum.n_rows, max_bins) for stratum in strata.values())
        layout.check_size(len(strata), bin_count * layout.n_responses)
        probe = replace(make_initial_plan(sample, RequiredMoments.NONE), dtype=np.float64)
        coordinates = _choose_coordinates([accumulate_moments(sample, probe)], layout)
        return cls(
            layout, {key: _bin_responses(rows, coordinates, layout) for key, rows in strata.items()}
        )

    @property
    def totals(self) -> Moments:
        """The sums of the predictors over all strata."""
        parts = (responses[0].moments for responses in self.strata.values())
        return reduce(add, (Moments(sums.coordinates, sums.count, sums.products) for sums in parts))

    def __add__(self, other: MomentPool) -> MomentPool:
        layout = self.layout + other.layout
        if len({len(key) for key in (*self.strata, *other.strata)}) > 1:
            raise InputError("pool_mismatch.given")
        coordinates = _choose_coordinates([self.totals, other.totals], layout)
        strata = self._convert_strata(coordinates, layout)
        for key, responses in other._convert_strata(coordinates, layout).items():
            pairs = zip(strata.get(key, ()), responses, strict=False)
            strata[key] = tuple(a.add_bins(b, layout.resolution) for a, b in pairs) or responses
        check_stratum_count(len(strata))
        bin_count = sum(len(bins.positions) for responses in strata.values() for bins in responses)
        layout.check_size(len(strata), bin_count)
        return MomentPool(layout, strata)

    def _convert_strata(
        self, coordinates: AffineCoordinates, layout: PoolLayout
    ) -> dict[StratumKey, tuple[BinnedMoments, ...]]:
        def convert_bins(bins: BinnedMoments) -> BinnedMoments:
            positions = layout.recode_positions(bins.positions, self.layout)
            return replace(bins.to_coordinates(coordinates), positions=positions)

        return {key: tuple(map(convert_bins, responses)) for key, responses in self.strata.items()}


def _bin_responses(
    sample: Sample, coordinates: AffineCoordinates, layout: PoolLayout
) -> tuple[BinnedMoments, ...]:
    results = []
    options = layout.fixed_slices, layout.resolution, layout.request.is_shareable
    for y in sample.response.columns:
        mean = np.clip(np.average(y, weights=sample.weights), y.min(), y.max())
        plan = AccumulationPlan(layout.stored_moments, coordinates, response_origin=float(mean))
        rows = replace(sample, response=Response(y))
        results.append(BinnedMoments.from_sample(rows, plan, *options))
    return tuple(results)


def _split_strata(sample: Sample, given: Any) -> dict[StratumKey, Sample]:
    if sample.strata is None:
        return {(): sample}
    labels = np.asarray(given).reshape(len(given), -1)[sample.get_row_numbers() - 1]
    check_stratum_count(int(sample.strata.max()) + 1)
    return {
        tuple(labels[indices[0]].tolist()): replace(sample.take(indices), strata=None)
        for indices in split_indices_by_code(sample.strata, 1)
        if len(indices)
    }


def _choose_coordinates(parts: list[Moments], layout: PoolLayout) -> AffineCoordinates:
    """Center on all the rows, and precondition if their sums would be ill-conditioned.

    The rows cannot be read again, so this is decided again at every merge.
    """
    part_means = [
        part.coordinates.origin
        + compute_mean_and_covariance(part.products)[0] @ part.coordinates.get_inverse()
        for part in parts
    ]
    means, weights = np.array(part_means), [part.count.total_weight for part in parts]
    centered = AffineCoordinates(means[0] + np.average(means - means[0], axis=0, weights=weights))
    totals = reduce(add, (part.to_coordinates(centered) for part in parts))
    try:
        spectrum = CovarianceSpectrum(totals, layout.example.predictors.precision)
    except InputError:  # every predictor is constant so far
        return centered
    return centered if spectrum.is_accurate(np.float64) else spectrum.compute_preconditioner()

"""The whitened sums of a data set, with the slices and coordinates that interpret them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sufdim.data import Response, Sample
from sufdim.moments.accumulation import AccumulationPlan, accumulate_moments
from sufdim.moments.coordinates import Whitening
from sufdim.moments.partitions import (
    MultiResponseSlices,
    Partition,
    StratifiedSlices,
    list_slice_sets,
)
from sufdim.moments.shrinkage import Shrinkage
from sufdim.moments.slicing import MIN_SLICE_ROWS, UNSLICED
from sufdim.moments.standardized import StandardizedMoments, standardize_moments
from sufdim.moments.sums import Moments, RequiredMoments, compute_mean_and_covariance
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class WhitenedMoments:
    """The sums of a data set in whitened coordinates, over slices of at least three rows."""

    names: tuple[str, ...]
    whitening: Whitening
    moments: Moments
    plan: AccumulationPlan
    pooling: FloatArray | None  # (slices in use, len(slices)), if small ones were merged or dropped
    findings: tuple[Finding, ...]
    shrinkage: Shrinkage | None = None
    residual_plan: AccumulationPlan | None = None
    slope_covariance: FloatArray | None = None

    @classmethod
    def from_moments(
        cls,
        moments: Moments,
        whitening: Whitening,
        plan: AccumulationPlan,
        names: tuple[str, ...],
        shrinkage: Shrinkage | None,
    ) -> WhitenedMoments:
        """Whiten the sums, and merge or drop the slices that are too small to use."""
        findings, pooling = whitening.collect_findings(names, bool(moments.strata)), None
        # The smallest weight counts as a row, so that an oversampled class keeps its slice.
        sizes = moments.get_slice_weights() / moments.count.min_weight
        if plan.slices is not None and len(sizes):
            if min(sizes.tolist()) < MIN_SLICE_ROWS:
                pooling = plan.slices.compute_pooling_matrix(sizes)
                moments = moments.pool_slices(pooling)
                findings += _report_dropped_slices(plan.slices, (sizes > 0) & ~pooling.any(axis=0))
            if any(part.censored_edges is not None for part in list_slice_sets(plan.slices)):
                findings.append(Finding("censoring_assumption"))
        whitened = moments.to_coordinates(whitening.coordinates)
        result = cls(names, whitening, whitened, plan, pooling, tuple(findings), shrinkage)
        if len(sizes) and not result.n_contrasts:
            is_stratified = bool(moments.strata)
            raise InputError("too_few_slices", min_rows=MIN_SLICE_ROWS, is_stratified=is_stratified)
        return result

    @cached_property
    def standardized(self) -> StandardizedMoments:
        return standardize_moments(self.moments, shrinkage=self.shrinkage)

    @property
    def effective_size(self) -> float:
        """The n of statistical formulas."""
        return self.moments.count.effective_size

    @property
    def slices(self) -> Partition | None:
        return self.plan.slices

    @property
    def is_plain(self) -> bool:
        """Whether there is one response, no strata and no shrinkage."""
        is_composite = isinstance(self.slices, (MultiResponseSlices, StratifiedSlices))
        return self.shrinkage is None and not is_composite

    @property
    def n_slices(self) -> int:
        """The number of slices in use, over all strata and responses."""
        return len(self.moments.get_slice_weights())

    @property
    def n_contrasts(self) -> int:
        """The number of linearly independent contrasts between the slices in use."""
        if isinstance(self.slices, (MultiResponseSlices, StratifiedSlices)) and self.n_slices:
            return int(self.free_slices.sum())
        return max(self.n_slices - 1, 0)

    @cached_property
    def slice_set_indices(self) -> IntArray:
        """For each slice in use, the index of its set: one response in one stratum."""
        slice_sets = list_slice_sets(self.slices or UNSLICED)
        indices = np.repeat(np.arange(len(slice_sets)), [*map(len, slice_sets)])
        return indices if self.pooling is None else indices[self.pooling.argmax(axis=1)]

    @property
    def free_slices(self) -> BoolArray:
        """A mask of the slices in use that excludes the last, redundant one of each set."""
        return np.asarray(np.diff(self.slice_set_indices, append=-1) == 0)

    def assign_labels(
        self, y: FloatArray, strata: IntArray | None = None, event: BoolArray | None = None
    ) -> IntArray:
        """Return each row's slice in use (per layer, if any), or -1 for a dropped class."""
        slices = self.slices or UNSLICED
        if isinstance(slices, StratifiedSlices):
            labels = slices.assign_labels(y, strata, event)
        else:
            labels = slices.assign_labels(y, event)
        if self.pooling is None:
            return labels.astype(np.intp)
        return np.where(self.pooling.any(axis=0), self.pooling.argmax(axis=0), -1)[labels]

    def select_stratum(self, code: int) -> WhitenedMoments:
        """Return one stratum as a data set of its own, whitened on its own span."""
        sums, pooled = self.moments.strata[code], self.whitening
        center, covariance = compute_mean_and_covariance(sums.products)
        mean = pooled.mean + center @ pooled.loadings
        whitening = replace(pooled.whiten_covariance(covariance), mean=mean)
        parts = self.slices.parts if isinstance(self.slices, StratifiedSlices) else ()
        pooling, start = self.pooling, sum(map(len, parts[:code]))
        if pooling is not None:
            pooling = pooling[:, start : start + len(parts[code])]
            pooling = pooling[pooling.any(axis=1)]
        plan, whitened = (
            replace(self.plan, slices=parts[code]),
            sums.to_coordinates(whitening.coordinates),
        )
        return WhitenedMoments(self.names, whitening, whitened, plan, pooling, ())

    def accumulate(self, sample: Sample) -> Moments:
        """Sum over other rows, with the same coordinates, slices and residuals."""
        moments = accumulate_moments(sample, self.plan)
        if self.residual_plan is not None:
            moments = moments.with_residuals(accumulate_moments(sample, self.residual_plan))
        if self.pooling is not None:
            moments = moments.pool_slices(self.pooling)
        return moments.to_coordinates(self.moments.coordinates)


def find_response_error(response: Response, required: RequiredMoments) -> InputError | None:
    """Return the error to raise if the `required` moments are undefined for this response."""
    if response.values.ndim > 1 and required.has_numeric_response:
        return InputError("unsupported_response.multiple", count=response.values.shape[1])
    if response.ordered and response.event is None:
        return None
    if not required & (RequiredMoments.NUMERIC_RESPONSE | RequiredMoments.ORDER):
        return None
    if not response.ordered:
        return InputError("unsupported_response.unordered", count=len(response.classes or ()))
    return None if np.all(response.event) else InputError("unsupported_response.censored")


def check_response_supported(response: Response, required: RequiredMoments) -> None:
    """Refuse a response for which the `required` moments are undefined."""
    if (error := find_response_error(response, required)) is not None:
        raise error


def _report_dropped_slices(slices: Partition, is_dropped: BoolArray) -> list[Finding]:
    if not is_dropped.any() or isinstance(slices, MultiResponseSlices):
        return []
    if isinstance(slices, StratifiedSlices):
        if any(isinstance(part, MultiResponseSlices) for part in slices.parts):
            return []
        return [Finding("thin_groups", min_rows=MIN_SLICE_ROWS)]
    if slices.classes is None:
        return []
    labels = [slices.classes[h] for h in np.flatnonzero(is_dropped)]
    return [Finding("thin_classes", min_rows=MIN_SLICE_ROWS, labels=labels)]

"""A source that holds only sums and a sample, and makes as few passes as it can."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sufdim.data import RowCount, Sample, check_row_count, check_weight_sums
from sufdim.moments import (
    AccumulationPlan,
    Moments,
    RequiredMoments,
    ShrinkageAmount,
    Slicing,
    WhitenedMoments,
    accumulate_moments,
    accumulate_slope_sums,
    check_response_supported,
    compute_whitened_moments,
    make_initial_plan,
    partition_response,
    summarize_sample,
)
from sufdim.streaming.blocks import BlockReader, Mergeable, MergeableTuple
from sufdim.streaming.quantiles import StreamSlicer
from sufdim.streaming.sampling import (
    BottomKSampler,
    CandidateRows,
    compute_row_keys,
    count_keys_by_bucket,
    get_sample_row_count,
    has_copies,
    sample_by_rank,
)
from sufdim.streaming.source import PredictorTransform, Source, SourceKind, transform_predictors
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import FloatArray


@dataclass(frozen=True, eq=False)
class FirstPassStatistics:
    """What the first full pass computes besides any moments."""

    count: RowCount
    event_count: int  # of rows that are not censored
    response_range: FloatArray  # the minimum and the maximum
    sampling: MergeableTuple  # the candidate rows and the bucket counts, if a sample is drawn

    @classmethod
    def from_block(
        cls, sampler: BottomKSampler | None, seed: int, sample: Sample
    ) -> FirstPassStatistics:
        sampling, event = MergeableTuple(), sample.response.event
        if sampler is not None:
            keys = compute_row_keys(sample, seed)
            candidates = CandidateRows.from_block(sampler, sample, keys)
            sampling = MergeableTuple([candidates, count_keys_by_bucket(keys)])
        event_count = sample.n_rows if event is None else int(event.sum())
        return cls(sample.count, event_count, _compute_range(sample.response.values), sampling)

    def __add__(self, other: FirstPassStatistics) -> FirstPassStatistics:
        return FirstPassStatistics(
            self.count + other.count,
            self.event_count + other.event_count,
            _compute_range(np.concatenate([self.response_range, other.response_range])),
            self.sampling + other.sampling,
        )


class StreamedSource(Source):
    """Rows that are read in blocks. Without `needs_sample`, the first pass draws no sample."""

    def __init__(
        self, reader: BlockReader, kind: SourceKind, needs_sample: bool = True, seed: int = 0
    ) -> None:
        self.kind, self._reader, self._needs_sample, self._seed = kind, reader, needs_sample, seed
        self._example = reader.example
        self._sample_rows = get_sample_row_count(self._example.predictors.n_columns)
        self._transforms: tuple[PredictorTransform, ...] = ()
        self._statistics: FirstPassStatistics | None = None
        self._sample: Sample | None = None
        self._slicer = StreamSlicer(reader)

    @property
    def example(self) -> Sample:
        return self._example

    @property
    def n_rows(self) -> int:
        return self._get_statistics().count.n_rows

    @property
    def findings(self) -> Sequence[Finding]:
        self._get_statistics()
        return self._reader.findings

    @property
    def sample(self) -> Sample:
        self._sample = self._sample or self._draw_sample().renumber_clusters()
        return self._sample

    def summarize(
        self, required: RequiredMoments, slicing: Slicing, shrinkage: ShrinkageAmount = 0.0
    ) -> WhitenedMoments:
        example = self.example
        check_response_supported(example.response, required)
        p, is_wide = example.predictors.n_columns, bool(shrinkage)
        if self._reader.expected_rows <= p:  # the rows are smaller than a p x p matrix
            check_row_count(self.n_rows, p, is_wide)
            if not self.is_sampled:
                return summarize_sample(self.sample, required, slicing, shrinkage)
        has_edges = required.has_slices and example.response.classes is None
        if has_edges and self._reader.has_incomplete_rows:
            self._get_statistics()  # the responses alone would include incomplete rows
        plan, completed = self._make_plan(required, slicing), {}
        if self._statistics is None:
            function = partial(_accumulate_first_pass, self._bind_statistics(), plan)
            self._statistics, completed[plan] = self._reader.reduce_blocks(function)
            if not self._slicer.confirm_row_count(self.n_rows):
                plan = self._make_plan(required, slicing)
        self._check_statistics(is_wide)

        def scan(plan: AccumulationPlan) -> Moments:
            return completed.get(plan) or self._reduce_blocks(
                partial(accumulate_moments, plan=plan)
            )

        whitened = compute_whitened_moments(scan, plan, example, shrinkage)
        if RequiredMoments.PRECISION in required:
            sums = self._reduce_blocks(partial(accumulate_slope_sums, whitened=whitened))
            whitened = replace(whitened, slope_covariance=sums.compute_covariance(whitened))
        return whitened

    def map_predictors(self, transform: PredictorTransform) -> StreamedSource:
        sample, other = self.sample, copy(self)
        other._transforms = (*self._transforms, transform)
        other._example = transform_predictors(transform, self._example)
        other._sample = transform_predictors(transform, sample)
        return other

    def _check_statistics(self, is_wide: bool) -> None:
        statistics, p = self._get_statistics(), self.example.predictors.n_columns
        check_row_count(statistics.count.n_rows, p, is_wide)
        check_weight_sums(statistics.count, p, is_wide)
        if _is_constant(statistics.response_range):
            raise InputError("constant_response")
        if not statistics.event_count:
            raise InputError("no_events")

    def _draw_sample(self) -> Sample:
        self._needs_sample = True
        statistics, size = self._get_statistics(), self._sample_rows
        if not statistics.sampling or len(statistics.sampling[0]) < min(size, self.n_rows):
            # The sampler's threshold now follows from the true number of rows.
            statistics = self._reader.reduce_blocks(self._bind_statistics())
        self._statistics = replace(statistics, sampling=MergeableTuple())
        candidates, bucket_counts = statistics.sampling
        sample: Sample = candidates.to_sample()
        if self.n_rows <= size:
            return sample.take(sample.get_row_numbers().argsort())
        if has_copies(bucket_counts):
            sample = sample_by_rank(self._reader, size, self._seed)
        if _is_constant(sample.response.values) and not _is_constant(statistics.response_range):
            raise InputError("constant_response.sample", n_rows=size)
        return sample

    def _make_plan(self, required: RequiredMoments, slicing: Slicing) -> AccumulationPlan:
        slices = partition_response(self.example, required, slicing, self._slicer)
        return replace(make_initial_plan(self.example, required, slices), dtype=np.float64)

    def _reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        return self._reader.reduce_blocks(partial(_call_transformed, self._transforms, function))

    def _bind_statistics(self) -> Callable[[Sample], FirstPassStatistics]:
        n_rows = self._reader.expected_rows if self._statistics is None else self.n_rows
        sampler = BottomKSampler.from_row_count(n_rows, self._sample_rows)
        return partial(
            FirstPassStatistics.from_block, sampler if self._needs_sample else None, self._seed
        )

    def _get_statistics(self) -> FirstPassStatistics:
        if self._statistics is None:
            self._statistics = self._reader.reduce_blocks(self._bind_statistics())
            self._slicer.confirm_row_count(self._statistics.count.n_rows)
        return self._statistics


def _compute_range(y: FloatArray) -> FloatArray:
    return np.array([y.min(axis=0), y.max(axis=0)])


def _is_constant(y: FloatArray) -> bool:
    return bool((y == y[0]).all())


def _accumulate_first_pass(
    compute_statistics: Callable[[Sample], FirstPassStatistics],
    plan: AccumulationPlan,
    sample: Sample,
) -> MergeableTuple:
    return MergeableTuple([compute_statistics(sample), accumulate_moments(sample, plan)])


def _call_transformed[T](
    transforms: Sequence[PredictorTransform], function: Callable[[Sample], T], sample: Sample
) -> T:
    for transform in transforms:
        sample = transform_predictors(transform, sample)
    return function(sample)

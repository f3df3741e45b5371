"""The one interface to rows, its in-memory implementation, and the choice of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from sufdim.data import WEIGHT_TYPES, PredictorMatrix, Sample, rescale_weights, validate_sample
from sufdim.moments import (
    RequiredMoments,
    ShrinkageAmount,
    Slicing,
    WhitenedMoments,
    summarize_sample,
)
from sufdim.operators import Operator, OperatorFit, can_refine_fit, refine_fit
from sufdim.streaming.dask_tasks import is_dask_collection
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import FloatArray, IntArray
from sufdim.utils.validation import validate_choice
lazy from sufdim.io import Dataset
lazy from sufdim.streaming.blocks import FileBlockReader, Mergeable
lazy from sufdim.streaming.dask_collections import open_dask_arguments, open_dask_dataset
lazy from sufdim.streaming.dask_tasks import Scheduler
lazy from sufdim.streaming.sampling import select_top_candidates
lazy from sufdim.streaming.streamed import StreamedSource

type SourceKind = Literal["memory", "file", "dask"]
type PredictorTransform = Callable[[PredictorMatrix], PredictorMatrix]
# Loading briefly holds a table twice, and the analysis needs memory of its own.
MAX_LOADED_BYTES = 200_000_000


class Source(ABC):
    """Rows to analyze: moments of all of them, and a sample for the steps that need rows."""

    kind: SourceKind

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of usable rows."""

    @property
    @abstractmethod
    def findings(self) -> Sequence[Finding]:
        """What reading dropped or encoded."""

    @property
    @abstractmethod
    def sample(self) -> Sample:
        """Every row if they are few or in memory, and otherwise a uniform sample of them."""

    @abstractmethod
    def summarize(
        self, required: RequiredMoments, slicing: Slicing, shrinkage: ShrinkageAmount = 0.0
    ) -> WhitenedMoments:
        """Compute the whitened moments of every row."""

    @abstractmethod
    def map_predictors(self, transform: PredictorTransform) -> Source:
        """Return the same rows, and the same sample of them, with transformed predictors."""

    @abstractmethod
    def _reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        """Add the results of `function` on every block, in one pass."""

    def find_top_rows(self, score: Callable[[Sample], FloatArray], count: int) -> Sample:
        """Return the rows of all the data that score highest, in order. `score` must pickle."""
        return self._reduce_blocks(partial(select_top_candidates, score, count)).to_sample()

    @property
    def example(self) -> Sample:
        """Some rows, which show the names and types of all and cost no pass."""
        return self.sample

    @property
    def is_sampled(self) -> bool:
        """Whether the sample omits any rows."""
        return self.sample.n_rows < self.n_rows

    @property
    def row_numbers(self) -> IntArray:
        """The number in the input of each row of the sample, counting from 1."""
        return self.sample.get_row_numbers()


class InMemorySource(Source):
    """Rows that are all in memory."""

    kind = "memory"

    def __init__(self, sample: Sample, findings: Sequence[Finding] = ()) -> None:
        self._sample, self._findings = sample, findings

    @property
    def n_rows(self) -> int:
        return self._sample.n_rows

    @property
    def findings(self) -> Sequence[Finding]:
        return self._findings

    @property
    def sample(self) -> Sample:
        return self._sample

    def summarize(
        self, required: RequiredMoments, slicing: Slicing, shrinkage: ShrinkageAmount = 0.0
    ) -> WhitenedMoments:
        return summarize_sample(self._sample, required, slicing, shrinkage)

    def map_predictors(self, transform: PredictorTransform) -> InMemorySource:
        return InMemorySource(transform_predictors(transform, self._sample), self._findings)

    def _reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        return function(self._sample)


def transform_predictors(transform: PredictorTransform, sample: Sample) -> Sample:
    """Apply a transform, which was chosen on a sample and may be undefined for other rows."""
    with np.errstate(all="ignore"):
        predictors = transform(sample.predictors)
    for name, column in zip(predictors.names, predictors.columns, strict=True):
        if not (is_finite := np.isfinite(column)).all():
            row_number = int(sample.get_row_numbers()[is_finite.argmin()])
            raise InputError("undefined_transform", name=name, row_number=row_number)
    return replace(sample, predictors=predictors)


def fit_source(
    operator: Operator, source: Source, slicing: Slicing, shrinkage: ShrinkageAmount = 0.0
) -> OperatorFit:
    """Evaluate an operator on every row of a source, as if they were in memory."""
    slicing = operator.resolve_slicing(slicing)
    fit = OperatorFit(operator, source.summarize(operator.required_moments, slicing, shrinkage))
    return refine_fit(fit, source.sample) if can_refine_fit(fit) and not source.is_sampled else fit


def open_source(
    data: Any,
    y: Any = None,
    sample_weight: Any = None,
    given: Any = None,
    *,
    groups: Any = None,
    event: Any = None,
    weight_type: str = "sampling",
    scheduler: str | None = None,
    needs_sample: bool = True,
    random_state: int = 0,
) -> Source:
    """Open a `Dataset`, or predictors with their response, in memory or as Dask collections.

    A `scheduler` address sends a dataset or a collection to that Dask cluster. With
    ``needs_sample=False``, a stream's sample is drawn only if it is read.

    Examples
    --------
    >>> source = open_source([[1, 2], [3, 5], [4, 4]], [0, 1, 0], sample_weight=[1, 0, 2])
    >>> source.kind, source.n_rows, source.row_numbers
    ('memory', 2, array([1, 3]))
    """
    if is_dask_collection(data):
        validate_choice("weight_type", weight_type, WEIGHT_TYPES)
        arguments = {"y": y, "sample_weight": sample_weight, "given": given}
        arguments |= {"event": event, "groups": groups}
        reader = open_dask_arguments(data, arguments, weight_type, Scheduler(scheduler))
        return StreamedSource(reader, "dask", needs_sample, random_state)
    if not isinstance(data, Dataset):
        options = {"groups": groups, "event": event, "weight_type": weight_type}
        return InMemorySource(validate_sample(data, y, sample_weight, given, **options))
    is_distributed = scheduler is not None or data.dask_frame is not None
    if is_distributed or data.estimated_bytes > MAX_LOADED_BYTES:
        workers = Scheduler(scheduler) if is_distributed else None
        open_stream = partial(_open_stream, data, workers, needs_sample, random_state)
        source = open_stream()
        # Counting the rows is the first pass, which shows how many are incomplete.
        is_revised = data.has_provisional_design and source.n_rows and data.revise_design()
        return open_stream() if is_revised else source
    sample = data.load().sample.renumber_clusters()
    if sample.weights is not None and sample.weight_type == "sampling":
        sample = replace(sample, weights=rescale_weights(sample.weights))
    return InMemorySource(sample, data.findings)


def _open_stream(
    dataset: Dataset, scheduler: Scheduler | None, needs_sample: bool, random_state: int
) -> StreamedSource:
    if scheduler is None:
        return StreamedSource(FileBlockReader(dataset), "file", needs_sample, random_state)
    return StreamedSource(open_dask_dataset(dataset, scheduler), "dask", needs_sample, random_state)

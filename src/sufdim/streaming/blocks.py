"""Reductions over blocks of rows, and their implementation for a file read in this process."""

import math
import pickle
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import add, attrgetter
from typing import Any, Protocol, Self, cast
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sufdim.data import PredictorMatrix, Sample
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.progress import track_progress
lazy from sufdim.io import Dataset, SampleBlock

MERGE_BATCH_SIZE = 16
EXAMPLE_ROWS = 64
MAX_SPOOL_MEMORY_BYTES = 32_000_000


class Mergeable(Protocol):
    """A result for some rows, which adds to the result for the rows that follow."""

    def __add__(self, other: Self, /) -> Self: ...


class MergeableTuple(tuple[Any, ...]):
    """Results of one pass that add elementwise. None is the result for no rows."""

    def __add__(self, other: tuple[Any, ...]) -> MergeableTuple:
        return MergeableTuple(map(merge_results, zip(self, other, strict=True)))


def merge_results[T: Mergeable](results: Iterable[T | None]) -> T | None:
    """Add results in order, skipping None.

    Short batches are added first, since merging into a large total costs more.
    """
    remaining, total = (result for result in results if result is not None), None
    for first in remaining:
        subtotal = reduce(add, islice(remaining, MERGE_BATCH_SIZE - 1), first)
        total = subtotal if total is None else total + subtotal
    return total


class BlockReader(ABC):
    """Rows that can be read any number of times. Functions must pickle, to reach Dask workers."""

    expected_rows: int
    n_strata: int  # 1 without `given`
    example: Sample  # a few rows, which show the names and types of all
    has_incomplete_rows: bool = False  # as far as the first block shows

    @abstractmethod
    def reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        """Add the results of `function` on every block that has rows, in order."""

    @abstractmethod
    def reduce_responses[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        """Reduce the blocks without necessarily reading their predictors.

        Before the first `reduce_blocks`, this may include rows whose predictors are missing.
        """

    @property
    def findings(self) -> list[Finding]:
        """What reading dropped or encoded. It is known after the first `reduce_blocks`."""
        return []


def select_example_rows(sample: Sample) -> Sample:
    """Copy a few evenly spaced rows of a block."""
    return sample.take(np.arange(0, sample.n_rows, max(sample.n_rows // EXAMPLE_ROWS, 1)))


def select_response_columns(sample: Sample) -> Sample:
    """Copy the columns that slicing reads: the response, weights and strata."""
    response = replace(sample.response, values=sample.response.values.copy())
    weights = None if sample.weights is None else sample.weights.copy()  # a view holds its block
    no_columns = PredictorMatrix(np.empty((sample.n_rows, 0)))
    return Sample(no_columns, response, weights, sample.strata, weight_type=sample.weight_type)


class FileBlockReader(BlockReader):
    """A table read block by block. Its responses are spooled, so that slicing rereads nothing."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.expected_rows = dataset.estimated_rows
        self.n_strata = max(len(dataset.design.strata), 1)
        head = dataset.read_head() or next(dataset.iterate_blocks())
        self.example = select_example_rows(head.sample)
        self.has_incomplete_rows = bool(head.statistics.incomplete)
        self._spool: _Spool | None = None
        self._was_read = False

    @property
    def findings(self) -> list[Finding]:
        return self._dataset.findings

    def reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        blocks = self._dataset.iterate_blocks() if self._was_read else self._spool_responses(True)
        total = merge_results(map(function, self._track_blocks(blocks, "Reading rows")))
        self._was_read = True
        return cast(T, total)

    def reduce_responses[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        samples = self._spool or self._track_blocks(
            self._spool_responses(False), "Reading responses"
        )
        return cast(T, merge_results(map(function, samples)))

    def _track_blocks(self, blocks: Iterator[SampleBlock], description: str) -> Iterator[Sample]:
        """Prefetch blocks, with a progress bar that assumes all are as long as the first."""
        blocks = _prefetch_blocks(blocks)
        for first in blocks:
            block_count = math.ceil(self.expected_rows / first.statistics.rows)
            yield first.sample
            del first  # or it would be held for the whole pass
            yield from map(
                attrgetter("sample"), track_progress(blocks, description, block_count - 1)
            )

    def _spool_responses(self, with_predictors: bool) -> Iterator[SampleBlock]:
        spool = _Spool()
        for block in self._dataset.iterate_blocks(with_predictors):
            spool.append(select_response_columns(block.sample))
            yield block
        self._spool = spool


def _prefetch_blocks(blocks: Iterator[SampleBlock]) -> Iterator[SampleBlock]:
    """Read each block on another thread while the previous one is processed."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, blocks, None)
        while (block := future.result()) is not None:
            future = executor.submit(next, blocks, None)
            yield block


class _Spool:
    """Samples stored in memory while they are small, and then in an anonymous temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._count = 0

    def append(self, sample: Sample) -> None:
        try:
            pickle.dump(sample, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise InputError("write_failed.spool", reason=error.strerror) from error
        self._count += 1

    def __iter__(self) -> Iterator[Sample]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

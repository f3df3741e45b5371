"""Passes on Dask: partitions of rows that are paired by position, and a tree of merges."""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, cast

import numpy as np

from sufdim.data import Sample
from sufdim.streaming.blocks import (
    BlockReader,
    Mergeable,
    MergeableTuple,
    merge_results,
    select_example_rows,
)
from sufdim.utils.errors import Finding, InputError, import_optional
from sufdim.utils.types import IntArray
lazy from sufdim.io import Dataset, ReadStatistics

MERGE_FAN_IN = 8
CONNECT_TIMEOUT_SECONDS = 10

# Blocks of rows, each with the statistics of reading it if it comes from a table.
type BlockIterable = Iterable[tuple[Sample, ReadStatistics | None]]
# Expressions that give the same rows in the same order each time that they are computed.
_REPEATABLE_EXPRESSIONS = frozenset(
    {"ReadParquet", "FromPandas", "FromGraph", "Elemwise", "Filter", "DropnaFrame"}
)
# Tasks that emit rows in their order of arrival. The token identifies one shuffle.
_UNORDERED_TASK = re.compile(r"(?:diskshuffle|shuffle-transfer|hash-join-transfer)-(\w+)")


@dataclass(frozen=True)
class Scheduler:
    """The scheduler at an address, or else Dask's default: the user's client, or local threads."""

    address: str | None = None

    def compute(self, *tasks: Any) -> tuple[Any, ...]:
        dask = import_optional("dask", "dask")
        return tuple(dask.compute(*tasks, scheduler=None if self.address is None else self._client))

    def merge_tasks(self, tasks: Sequence[Any]) -> Any:
        """Add the results of the tasks in a fixed tree, so that retries change no digit."""
        while len(tasks) > 1:
            starts = range(0, len(tasks), MERGE_FAN_IN)
            tasks = [make_task(_merge_arguments, *tasks[k : k + MERGE_FAN_IN]) for k in starts]
        return merge_results(self.compute(*tasks))

    @cached_property
    def _client(self) -> Any:
        client_type = import_optional("distributed", "dask").Client
        try:
            client = client_type(
                self.address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(
                "scheduler_unreachable", address=self.address, reason=str(error)
            ) from error
        weakref.finalize(self, client.close)
        return client


@dataclass(frozen=True)
class LazyPartition:
    """Consecutive rows: the blocks of `read(*inputs)`, once Dask has computed the inputs."""

    read: Callable[..., BlockIterable]
    inputs: tuple[Any, ...] = ()


class DaskBlockReader(BlockReader):
    """Partitions that are read on Dask's workers. Only sums and sampled rows leave a task."""

    def __init__(
        self,
        partitions: Sequence[LazyPartition],
        response_partitions: Sequence[LazyPartition],
        scheduler: Scheduler,
        expected_rows: int,
        n_strata: int,
        dataset: Dataset | None = None,
    ) -> None:
        self._partitions, self._response_partitions = partitions, response_partitions
        self._scheduler, self._dataset = scheduler, dataset
        self.expected_rows, self.n_strata = expected_rows, n_strata
        self.example, statistics = self._read_example()
        self.has_incomplete_rows = statistics is not None and bool(statistics.incomplete)

    @property
    def findings(self) -> list[Finding]:
        return [] if self._dataset is None else self._dataset.findings

    def reduce_blocks[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        statistics, total = self._reduce_partitions(self._partitions, function)
        if self._dataset is not None:
            self._dataset.record_statistics(statistics or ReadStatistics())
            if statistics is not None and statistics.incomplete:
                self._response_partitions = self._partitions
        return cast(T, total)

    def reduce_responses[T: Mergeable](self, function: Callable[[Sample], T]) -> T:
        return cast(T, self._reduce_partitions(self._response_partitions, function)[1])

    def _read_example(self) -> tuple[Sample, ReadStatistics | None]:
        if self._dataset is not None and (head := self._dataset.read_head()) is not None:
            return select_example_rows(head.sample), head.statistics
        for partition in self._partitions:
            task = make_task(partial(_read_first_block, partition.read), *partition.inputs)
            if (result := self._scheduler.compute(task)[0]) is not None:
                return cast("tuple[Sample, ReadStatistics | None]", result)
        if self._dataset is not None and self._partitions:
            self.reduce_blocks(_count_rows)  # raises an error that names the dropped rows
        raise InputError("no_rows_to_fit")

    def _reduce_partitions(
        self, partitions: Sequence[LazyPartition], function: Callable[[Sample], Any]
    ) -> MergeableTuple:
        tasks = [
            make_task(partial(_reduce_partition, function, partition.read), *partition.inputs)
            for partition in partitions
        ]
        return cast(MergeableTuple, self._scheduler.merge_tasks(tasks))


def make_task(function: Callable[..., Any], *inputs: Any) -> Any:
    """Return the lazy call. Bind plain values to `function`, or Dask will traverse them."""
    return import_optional("dask", "dask").delayed(function, pure=False)(*inputs)


def _read_first_block(
    read: Callable[..., BlockIterable], *inputs: Any
) -> tuple[Sample, ReadStatistics | None] | None:
    for sample, statistics in read(*inputs):
        if sample.n_rows:
            return select_example_rows(sample), statistics
    return None


def _reduce_partition(
    function: Callable[[Sample], Any], read: Callable[..., BlockIterable], *inputs: Any
) -> MergeableTuple:
    total = MergeableTuple([None, None])
    for sample, statistics in read(*inputs):
        total += (statistics, function(sample) if sample.n_rows else None)
    return total


def _count_rows(sample: Sample) -> int:
    return sample.n_rows


def _merge_arguments[T: Mergeable](*results: T | None) -> T | None:
    return merge_results(results)


@dataclass(frozen=True, eq=False)
class RowPartitions:
    """Lazy partitions of a table or a column. Partition k holds rows bounds[k] to bounds[k + 1]."""

    tasks: Sequence[Any]
    bounds: IntArray

    @classmethod
    def from_collection(cls, data: Any, scheduler: Scheduler) -> RowPartitions:
        """Split a Dask collection, and count its rows as cheaply as it allows."""
        tasks = list_partition_tasks(data)
        if hasattr(data, "chunks") and not np.isnan(data.chunks[0]).any():
            lengths = data.chunks[0]
        else:
            is_frame = data.ndim == 2 and hasattr(data, "columns")
            counted = select_columns(data, tasks, data.columns[:1]) if is_frame else tasks
            lengths = scheduler.compute([make_task(len, task) for task in counted])[0]
        return cls(tasks, np.cumsum([0, *lengths]))

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    def list_nonempty(self) -> list[tuple[Any, int, int]]:
        """List the task, start and stop of each partition that has rows."""
        ranges = zip(self.tasks, pairwise(self.bounds.tolist()), strict=True)
        return [(task, start, stop) for task, (start, stop) in ranges if start < stop]

    def slice_rows(self, start: int, stop: int) -> Any:
        """Return a task for a range of the rows."""
        first = int(self.bounds.searchsorted(start, side="right")) - 1
        last = int(self.bounds.searchsorted(stop))
        if last == first + 1 and (self.bounds[first], self.bounds[last]) == (start, stop):
            return self.tasks[first]
        offset = int(self.bounds[first])
        part = slice(start - offset, stop - offset)
        return make_task(partial(_slice_partitions, part), *self.tasks[first:last])


def is_dask_collection(data: object) -> bool:
    """Return whether this is a Dask array, frame or series."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def list_partition_tasks(data: Any) -> list[Any]:
    """Return the lazy partitions of a Dask array, frame or series, each with every column."""
    if hasattr(data, "chunks"):
        whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    # Optimizing gives X and y separate copies of the steps that they share, and copies of a
    # shuffle disagree on the row order. Tuning merges partitions by the number of columns read.
    with import_optional("dask", "dask").config.set({"optimization.tune.active": False}):
        return list(data.to_delayed(optimize_graph=_is_repeatable(data)))


def select_columns(frame: Any, tasks: Sequence[Any], columns: Sequence[Any]) -> Sequence[Any]:
    """Return the partitions `tasks` of a frame with only these columns, where that is safe."""
    if not _is_repeatable(frame):
        return tasks
    selected = list_partition_tasks(frame[list(columns)])
    return selected if len(selected) == len(tasks) else tasks


def _is_repeatable(frame: Any) -> bool:
    return all(
        any(base.__name__ in _REPEATABLE_EXPRESSIONS for base in type(expression).__mro__)
        for expression in frame.expr.walk()
    )


def check_same_shuffles(tasks: Mapping[str, Sequence[Any]]) -> None:
    """Refuse inputs, given by their partitions, that do not come from the same shuffles as X."""
    expected = _find_shuffles(tasks["X"])
    for name, partitions in tasks.items():
        if name != "X" and _find_shuffles(partitions) != expected:
            raise InputError("unpaired_rows", name=name)


def _find_shuffles(tasks: Sequence[Any]) -> set[str]:
    graph = tasks[0].dask if len(tasks) else ()  # the partitions of a collection share one graph
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    return {match[1] for name in names if (match := _UNORDERED_TASK.search(str(name)))}


def make_meta(X: Any) -> Any:
    """Return a table in memory with the columns of a Dask array or frame, and none of its data."""
    if X.ndim == 2 and hasattr(X, "columns"):
        return X.columns.to_frame().T
    return np.zeros((1, *X.shape[1:]))


def take_rows(data: Any, index: IntArray | slice) -> Any:
    """Select rows of an array or a pandas object by position."""
    return getattr(data, "iloc", data)[index]


def concatenate_partitions(partitions: Sequence[Any]) -> Any:
    """Concatenate arrays or pandas objects, keeping categories and masks."""
    if hasattr(partitions[0], "iloc"):
        return import_optional("dask.dataframe.dispatch", "dask").concat(list(partitions))
    is_masked = any(isinstance(partition, np.ma.MaskedArray) for partition in partitions)
    return np.ma.concatenate(partitions) if is_masked else np.concatenate(partitions)


@contextmanager
def offset_error_rows(offset: int) -> Iterator[None]:
    """Add a partition's first row index to the `row` field of the errors raised in it."""
    try:
        yield
    except InputError as error:
        if "row" in error.fields:
            error.fields["row"] += offset
        raise


def _slice_partitions(part: slice, *partitions: Any) -> Any:
    return take_rows(concatenate_partitions(partitions), part)

"""Dask collections as blocks of rows for a fit, and lazy row-wise results for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from typing import Any, cast

import numpy as np

from sufdim.data import (
    NUMERIC_KINDS,
    PredictorMatrix,
    Response,
    check_indexes_aligned,
    convert_to_array,
    encode_labels,
    has_zero_weight,
    validate_predictors,
    validate_response,
    validate_sample,
)
from sufdim.moments import Slicing, check_stratum_count
from sufdim.streaming.blocks import Mergeable
from sufdim.streaming.dask_tasks import (
    BlockIterable,
    DaskBlockReader,
    LazyPartition,
    RowPartitions,
    Scheduler,
    check_same_shuffles,
    concatenate_partitions,
    is_dask_collection,
    make_task,
    offset_error_rows,
    select_columns,
    take_rows,
)
from sufdim.utils.errors import InputError, import_optional
from sufdim.utils.types import AnyArray, IntArray
lazy from sufdim.io import Dataset, Design, SampleBlock


@dataclass(frozen=True, eq=False)
class _PartitionReader:
    """Validates one partition, given its first row index and the shared codes of its labels."""

    offset: int
    classes: Response | None
    stratum_codes: IntArray | None
    weight_type: str

    def __call__(
        self, y: Any, weights: Any, given: Any, event: Any, groups: Any = None, X: Any = None
    ) -> BlockIterable:
        with offset_error_rows(self.offset):
            check_indexes_aligned({"X": X, "y": y, "sample_weight": weights, "given": given})
            # A pass over the responses alone reads no column of X.
            rows = PredictorMatrix(np.empty((len(y), 0))) if X is None else _validate_finite(X)
            if has_zero_weight(weights):
                return
            if self.classes is not None:
                y = self.classes.take(encode_labels(y, "y"))
            sample = validate_sample(
                rows, y, weights, given, event=event, weight_type=self.weight_type, is_batch=True
            )
            row_numbers = sample.get_row_numbers()
            clusters = None if groups is None else _hash_labels(groups)[row_numbers - 1]
        strata = None if self.stratum_codes is None else self.stratum_codes[sample.strata]
        row_numbers = self.offset + row_numbers
        yield replace(sample, strata=strata, clusters=clusters, row_numbers=row_numbers), None


def open_dask_arguments(
    X: Any, arguments: Mapping[str, Any], weight_type: str, scheduler: Scheduler
) -> DaskBlockReader:
    """Pair y, sample_weight, given, event and groups with X, and code labels alike throughout."""
    partitions, columns = align_arguments(X, arguments, scheduler)
    ranges = partitions.list_nonempty()
    offsets = [start for _, start, _ in ranges]

    def compute_labels(function: Callable[[int, Any], Any], name: str) -> tuple[Any, ...]:
        functions = (partial(function, offset) for offset in offsets)
        return scheduler.compute(*map(make_task, functions, columns[name], strict=True))

    classes: Sequence[Response | None] = [None] * len(ranges)
    strata: Sequence[IntArray | None] = [None] * len(ranges)
    if getattr(getattr(arguments["y"], "dtype", None), "kind", "O") not in NUMERIC_KINDS + "V":
        classes = _unify_classes(compute_labels(_find_classes, "y"))
    if arguments["given"] is not None and ranges:
        labels = compute_labels(_find_strata, "given")
        strata = _split_like(encode_labels(concatenate_partitions(labels), "given"), labels)
    complete, responses = [], []
    for k, (task, offset, _) in enumerate(ranges):
        reader = _PartitionReader(offset, classes[k], strata[k], weight_type)
        inputs = tuple(columns[name][k] for name in ("y", "sample_weight", "given", "event"))
        responses.append(LazyPartition(reader, inputs))
        complete.append(LazyPartition(reader, (*inputs, columns["groups"][k], task)))
    n_strata = 1 + max((int(codes.max()) for codes in strata if codes is not None), default=0)
    return DaskBlockReader(complete, responses, scheduler, partitions.n_rows, n_strata)


def open_dask_dataset(dataset: Dataset, scheduler: Scheduler) -> DaskBlockReader:
    """Read a Dask frame, or the parts of a file, on the workers."""
    design, n_rows, frame = dataset.design, dataset.estimated_rows, dataset.dask_frame
    if frame is None:
        readers = [part.iterate_blocks for part in dataset.list_parts()]
        complete = [LazyPartition(partial(_read_part, read, True)) for read in readers]
        responses = [LazyPartition(partial(_read_part, read, False)) for read in readers]
    else:
        whole = RowPartitions.from_collection(frame, scheduler)
        unused = set(design.encoding.columns) - design.response_columns - {design.selection.groups}
        names = [name for name in frame.columns if str(name) not in unused]
        narrow = replace(whole, tasks=select_columns(frame, whole.tasks, names))
        complete = _list_frame_partitions(design, whole, True)
        responses, n_rows = _list_frame_partitions(design, narrow, False), whole.n_rows
    n_strata = max(len(design.strata), 1)
    return DaskBlockReader(complete, responses, scheduler, n_rows, n_strata, dataset)


def reduce_batches[T: Mergeable](
    function: Callable[..., T | None], X: Any, y: Any, weights: Any, given: Any
) -> T | None:
    """Add the results of ``function(X, y, weights, given)`` over the partitions of X."""
    scheduler, arguments = Scheduler(), {"y": y, "sample_weight": weights, "given": given}
    partitions, columns = align_arguments(X, arguments, scheduler)
    tasks = [
        make_task(partial(_call_with_offset, offset, function), task, *others)
        for (task, offset, _), *others in zip(
            partitions.list_nonempty(), *columns.values(), strict=True
        )
    ]
    return cast(T | None, scheduler.merge_tasks(tasks))


def _read_part(
    read: Callable[[bool], Iterable[SampleBlock]], with_predictors: bool
) -> BlockIterable:
    return ((block.sample, block.statistics) for block in read(with_predictors))


def _list_frame_partitions(
    design: Design, partitions: RowPartitions, with_predictors: bool
) -> list[LazyPartition]:
    return [
        LazyPartition(partial(_read_frame, design, offset, with_predictors), (task,))
        for task, offset, _ in partitions.list_nonempty()
    ]


def _read_frame(design: Design, offset: int, with_predictors: bool, frame: Any) -> BlockIterable:
    if (block := design.read_block(frame, offset, with_predictors)) is not None:
        yield block.sample, block.statistics


def _validate_finite(X: Any) -> PredictorMatrix:
    rows = validate_predictors(X)
    with np.errstate(all="ignore"):
        arrays = rows.data if isinstance(rows.data, tuple) else [rows.data]
        if not all(np.isfinite(array.sum()) for array in arrays):
            rows.check_finite()
    return rows


def align_arguments(
    X: Any, arguments: Mapping[str, Any], scheduler: Scheduler
) -> tuple[RowPartitions, dict[str, list[Any]]]:
    """Split each lazy or in-memory argument into one task for each nonempty partition of X."""
    if "y" in arguments and arguments["y"] is None:
        raise InputError("missing_response")
    if X.ndim != 2:
        raise InputError(
            "invalid_shape.predictors", shape=X.shape if hasattr(X, "chunks") else ("n",)
        )
    partitions = RowPartitions.from_collection(X, scheduler)
    ranges = [(start, stop) for _, start, stop in partitions.list_nonempty()]
    columns: dict[str, list[Any]] = {name: [None] * len(ranges) for name in arguments}
    sources = {"X": partitions.tasks}
    for name, values in arguments.items():
        if values is None:
            continue
        if is_dask_collection(values):
            lazy = RowPartitions.from_collection(values, scheduler)
            length, sources[name], slice_rows = lazy.n_rows, lazy.tasks, lazy.slice_rows
        else:
            array = (
                values if hasattr(values, "iloc") else np.atleast_1d(convert_to_array(values, name))
            )
            length, sources[name], slice_rows = len(array), (), partial(_make_range_task, array)
        if length != partitions.n_rows:
            raise InputError("length_mismatch", n_rows=partitions.n_rows, name=name, length=length)
        columns[name] = [slice_rows(start, stop) for start, stop in ranges]
    check_same_shuffles(sources)
    return partitions, columns


def _make_range_task(values: Any, start: int, stop: int) -> Any:
    return make_task(partial(take_rows, take_rows(values, slice(start, stop)), slice(None)))


def _call_with_offset(offset: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with offset_error_rows(offset):
        return function(*arguments)


def _hash_labels(groups: Any) -> IntArray:
    """Return codes on which partitions agree without sharing a list of all the labels."""
    codes = encode_labels(groups, "groups")
    labels = np.asarray(_select_distinct_labels(groups, codes)).tolist()
    digests = b"".join(blake2b(repr(label).encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(digests, np.int64)[codes]


def _find_classes(offset: int, y: Any) -> Any:
    """Return one row of each class, or None if y holds numbers."""
    with offset_error_rows(offset):
        classes = validate_response(y).classes
    if Slicing().get_fixed_slices(classes) is None:
        return None
    return _select_distinct_labels(y, encode_labels(y, "y"))


def _find_strata(offset: int, given: Any) -> Any:
    with offset_error_rows(offset):
        codes = encode_labels(given, "given")
    check_stratum_count(int(codes.max()) + 1)
    return _select_distinct_labels(given, codes)


def _select_distinct_labels(labels: Any, codes: IntArray) -> Any:
    return take_rows(labels, np.unique(codes, return_index=True)[1])


def _unify_classes(labels: Sequence[Any]) -> Sequence[Response | None]:
    """Return, for each partition, the shared codes of its classes."""
    if all(part is None for part in labels):
        return labels
    if any(part is None for part in labels):
        raise InputError("mixed_response_types")
    response = validate_response(concatenate_partitions(labels))
    return [replace(response, values=codes) for codes in _split_like(response.values, labels)]


def _split_like(codes: Any, parts: Sequence[Any]) -> list[Any]:
    return np.split(codes, np.cumsum([len(part) for part in parts])[:-1])


def map_rows_lazily(
    function: Callable[..., AnyArray],
    X: Any,
    names: list[str] | None,
    *,
    aligned: Any = None,
    dtype: Any = float,
) -> Any:
    """Apply ``function(partition)``, or ``function(partition, aligned rows)``, to each partition.

    The result has the columns `names`, or one dimension if that is None. It is a Dask array for an
    array, and for a frame a frame or series with the same index.
    """
    mapper, is_frame = _PartitionMapper(function, names, dtype), hasattr(X, "columns")
    shape = () if names is None else (len(names),)
    meta = mapper.map_frame(X._meta) if is_frame else np.empty((0, *shape), dtype)
    if aligned is None and is_frame:
        return X.map_partitions(mapper.map_frame, meta=meta)
    if aligned is None:
        X, drop_axis = X.rechunk({1: -1}), [1] if names is None else []
        chunks = (X.chunks[0], *((size,) for size in shape))
        return X.map_blocks(mapper.map_array, chunks=chunks, drop_axis=drop_axis, meta=meta)
    partitions, columns = align_arguments(X, {"given": aligned}, Scheduler())
    ranges = partitions.list_nonempty()
    tasks = [
        make_task(partial(mapper.map_aligned, start), task, other)
        for (task, start, _), other in zip(ranges, columns["given"], strict=True)
    ]
    if is_frame:
        # Dask would otherwise turn a series of class labels of any type into text.
        with import_optional("dask", "dask").config.set({"dataframe.convert-string": False}):
            return import_optional("dask.dataframe", "dask").from_delayed(tasks, meta=meta)
    array = import_optional("dask.array", "dask")
    blocks = [
        array.from_delayed(task, (stop - start, *shape), meta=meta)
        for task, (_, start, stop) in zip(tasks, ranges, strict=True)
    ]
    return array.concatenate(blocks)


@dataclass(frozen=True, eq=False)
class _PartitionMapper:
    """Calls the function on partitions, and locates its errors in the whole input."""

    function: Callable[..., AnyArray]
    names: list[str] | None
    dtype: Any

    def map_frame(self, frame: Any, partition_info: Any = None) -> Any:
        index = (partition_info or {}).get("number", 0)
        return self._wrap_result(frame, self._map_partition(frame, index))

    def map_array(self, X: Any, block_info: Any = None) -> AnyArray:
        start, index = block_info[0]["array-location"][0][0], block_info[0]["chunk-location"][0]
        if np.isnan(start) or not len(X):
            return self._map_partition(X, index)
        with offset_error_rows(int(start)):
            return self.function(X)

    def map_aligned(self, start: int, X: Any, other: Any) -> Any:
        with offset_error_rows(start):
            values = self.function(X, other)
        return self._wrap_result(X, values) if hasattr(X, "columns") else values

    def _map_partition(self, X: Any, index: int) -> AnyArray:
        """Map a partition whose first row index is unknown."""
        if not len(X):
            return np.empty(0 if self.names is None else (0, len(self.names)), self.dtype)
        try:
            return self.function(X)
        except InputError as error:
            raise InputError("invalid_partition", index=index, cause=error) from None

    def _wrap_result(self, frame: Any, values: AnyArray) -> Any:
        if self.names is None:
            return import_optional("pandas", "dask").Series(values, frame.index, self.dtype)
        return type(frame)(values, index=frame.index, columns=self.names)

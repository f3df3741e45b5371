"""Predictors as named rows of numbers, read in blocks and never copied whole."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw
lazy from narwhals.dependencies import is_into_dataframe

from sufdim.utils.errors import InputError
from sufdim.utils.types import AnyArray, FloatArray, IntArray

NUMERIC_KINDS = "biuf"
# Calibrated by benchmarks/speed/engine.py; it affects only speed.
MAX_SINGLE_CONVERSION_ROWS = 20_000

# Cached by type, since narwhals' check takes a tenth of a small fit.
_IS_FRAME_BY_TYPE: dict[type, bool] = dict.fromkeys([np.ndarray, list, tuple, dict], False)


@dataclass(frozen=True, eq=False)
class PredictorMatrix:
    """A view of a two-dimensional array, or of one array per column, in any numeric types."""

    data: AnyArray | tuple[AnyArray, ...]
    labels: tuple[str, ...] | None = None

    @property
    def n_rows(self) -> int:
        return len(self.data[0] if isinstance(self.data, tuple) else self.data)

    @property
    def n_columns(self) -> int:
        return len(self.data) if isinstance(self.data, tuple) else int(self.data.shape[1])

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or _make_default_names(self.n_columns)

    @property
    def columns(self) -> Sequence[AnyArray]:
        return self.data if isinstance(self.data, tuple) else tuple(self.data.T)

    @property
    def is_row_major(self) -> bool:
        return not isinstance(self.data, tuple) and self.data.strides[0] > self.data.strides[1]

    @property
    def precision(self) -> FloatArray:
        """The relative size of rounding noise in each column."""
        if isinstance(self.data, tuple):
            return np.array([get_precision(column.dtype) for column in self.data])
        return np.array([get_precision(self.data.dtype)] * self.n_columns)

    def take(self, index: IntArray | slice) -> FloatArray:
        """Return the rows at `index` as a new float64 array."""
        if isinstance(self.data, tuple):
            columns: list[AnyArray] = [_take_rows(column, index) for column in self.data]
            return np.array(columns, dtype=float).T
        return _take_rows(self.data, index).astype(float, copy=isinstance(index, slice))

    def to_array(self, start: int = 0, stop: int | None = None) -> FloatArray:
        """Return a range of rows, by default all, as a new float64 array."""
        return self.take(slice(start, stop))

    def subset(self, index: IntArray | slice) -> PredictorMatrix:
        """Keep the rows at `index`, with their names and types."""
        if isinstance(self.data, tuple):
            return PredictorMatrix(tuple(_take_rows(c, index) for c in self.data), self.labels)
        return PredictorMatrix(_take_rows(self.data, index), self.labels)

    def read_block(
        self,
        part: slice,
        buffer: FloatArray,
        order: IntArray | None = None,
        origin: FloatArray | None = None,
    ) -> FloatArray:
        """Return a range of rows, reordered and less an origin, in the type of a flat buffer.

        The result lies in the buffer, in the layout of the data, or is a view of the data if
        there is nothing to change. Do not write to it.
        """
        data = self.data
        length = len(range(self.n_rows)[part] if order is None else order)
        block = out = self.view_buffer(buffer, length)
        if isinstance(data, tuple) and order is None:
            np.concatenate(
                [column[part] for column in data], out=buffer[: out.size], casting="unsafe"
            )
        # `take` would first copy a part of a column-major array, which is not contiguous.
        elif isinstance(data, tuple) or not (
            order is None or self.is_row_major or data[part].flags.f_contiguous
        ):
            for column, target in zip(self.columns, out.T, strict=True):
                _copy_rows(column[part], order, target)
        elif order is None and data.dtype == out.dtype and out.itemsize in data.strides:
            block = data[part]
        else:
            _copy_rows(data[part], order, out)
        return block if origin is None else _subtract_origin(block, origin.astype(out.dtype), out)

    def view_buffer(self, buffer: FloatArray, n_rows: int) -> FloatArray:
        """View the start of a flat buffer as rows in the layout of the data."""
        shape = (n_rows, self.n_columns)
        return buffer[: shape[0] * shape[1]].reshape(shape, order="C" if self.is_row_major else "F")

    def check_finite(self) -> None:
        """Raise an error that names the first column with NaN or infinity, and its first row."""
        for name, column in zip(self.names, self.columns, strict=True):
            check_finite(column, "X", name)


def _take_rows(data: AnyArray, index: IntArray | slice) -> AnyArray:
    if isinstance(index, np.ndarray) and index.dtype == np.intp and data.flags.forc:
        # This is several times faster than indexing.
        return data.take(index, axis=0) if data.flags.c_contiguous else data.T.take(index, axis=1).T
    return data[index]


@lru_cache(maxsize=1)
def _make_default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _copy_rows(source: AnyArray, order: IntArray | None, out: FloatArray) -> None:
    if order is None:
        out[...] = source
        return
    if not source.flags.forc:  # `take` would copy all the rows first
        out[...] = source[order]
        return
    # take works on row-major arrays, which the transposes of column-major ones are.
    read, written, axis = (source, out, 0) if source.flags.c_contiguous else (source.T, out.T, 1)
    if source.dtype == out.dtype:
        read.take(order, axis, written, mode="clip")  # "raise" would copy through a buffer
    else:
        written[...] = read.take(order, axis)


def _subtract_origin(block: FloatArray, origin: FloatArray, out: FloatArray) -> FloatArray:
    fold = 64
    if block.flags.c_contiguous and out.flags.c_contiguous and len(block) % fold == 0:
        # NumPy's inner loop runs along a row, and is twice as fast on long ones.
        wide = (-1, fold * len(origin))
        np.subtract(block.reshape(wide), np.tile(origin, fold), out=out.reshape(wide))
        return out
    return np.asarray(np.subtract(block, origin, out=out))


def get_precision(dtype: np.dtype[Any]) -> float:
    """Return the relative size of rounding noise in numbers of this type."""
    if dtype.kind == "f" and dtype.itemsize < 8:
        return 2 * float(np.finfo(dtype).eps)
    return 1e-14  # doubles have often been through text with 15 digits


def check_finite(values: AnyArray, name: str, column: str | None = None) -> None:
    """Refuse NaN and infinity in parameter `name`, or in its `column`, naming the first row."""
    if values.dtype.kind == "f" and np.count_nonzero(finite := np.isfinite(values)) < values.size:
        index = tuple(np.argwhere(~finite)[0])
        key = "missing_value" if np.isnan(values[index]) else "infinite_value"
        raise InputError(key, name=name, column=column, row=int(index[0]))


def convert_to_numbers(values: AnyArray, name: str, column: str | None = None) -> AnyArray:
    """Return an array of a numeric type, converting only if it is not one already."""
    if values.dtype.kind in NUMERIC_KINDS:
        return values
    if values.dtype.kind == "c":
        raise InputError("not_numeric.complex", name=name, column=column)
    if values.dtype.kind in "mM":
        raise InputError("not_numeric.temporal", name=name, column=column)
    try:
        return values.astype(float)
    except ValueError as error:
        raise InputError("not_numeric", name=name, column=column, reason=str(error)) from error


def is_data_frame(table: object) -> bool:
    """Return whether this is a data frame held in memory."""
    if type(table) not in _IS_FRAME_BY_TYPE:
        _IS_FRAME_BY_TYPE[type(table)] = is_into_dataframe(table)
    return _IS_FRAME_BY_TYPE[type(table)]


def validate_predictors(X: Any) -> PredictorMatrix:
    """View an array or a data frame as a matrix. NaN is detected later, from the sums."""
    if isinstance(X, PredictorMatrix):
        return X
    if hasattr(type(X), "nnz"):
        raise InputError("sparse_input")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    data, labels = (
        _convert_frame(X) if is_data_frame(X) else (convert_to_numbers(np.asarray(X), "X"), None)
    )
    if not isinstance(data, tuple):
        if data.ndim != 2:
            raise InputError("invalid_shape.predictors", shape=data.shape)
        if 0 in data.shape:
            raise InputError("empty_predictors", shape=data.shape)
    return PredictorMatrix(data, labels)


def _convert_frame(native: Any) -> tuple[AnyArray | tuple[AnyArray, ...], tuple[str, ...] | None]:
    header = native.column_names if hasattr(type(native), "column_names") else native.columns
    names = header if isinstance(header, list) else header.tolist()
    labels = tuple(names) if all(isinstance(name, str) for name in names) else None
    if hasattr(type(native), "to_numpy") and len(native) < MAX_SINGLE_CONVERSION_ROWS:
        table = native.to_numpy()  # far faster than one conversion per column
        # A read-only result is the frame's own memory, so its columns have one type.
        if table.dtype.kind in NUMERIC_KINDS and (
            not table.flags.writeable or _has_only_64_bit_columns(native)
        ):
            return table, labels
    frame = nw.from_native(native, eager_only=True)
    if 0 in frame.shape:
        return np.empty(frame.shape), labels
    columns = []
    for name, series in zip(names, frame.iter_columns(), strict=True):
        values = series.to_numpy()
        if values.dtype == object:
            values = np.where(series.is_null().to_numpy(), np.nan, values)
        columns.append(convert_to_numbers(values, "X", str(name)))
    return view_as_matrix(columns), labels


def view_as_matrix(columns: Sequence[AnyArray]) -> AnyArray | tuple[AnyArray, ...]:
    """Join long, evenly spaced columns of one array, so that their rows are read together."""
    first = columns[0]
    if len(first) < MAX_SINGLE_CONVERSION_ROWS:
        return tuple(columns)
    layouts = {(id(column.base), column.dtype, column.strides) for column in columns}
    gaps = {b.ctypes.data - a.ctypes.data for a, b in pairwise(columns)}
    if first.base is None or len(layouts) > 1 or len(gaps) != 1 or min(gaps) <= 0:
        return tuple(columns)
    shape, strides = (len(first), len(columns)), (*first.strides, *gaps)
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def reduce_columns(function: np.ufunc, columns: Mapping[str, AnyArray]) -> dict[str, float]:
    """Reduce each column in float64. Those of one row-major array share a pass over it."""
    results, interleaved = dict[str, float](), defaultdict(list)
    for name, column in columns.items():
        if not column.flags.contiguous:
            interleaved[id(column.base)].append(name)
    for names in interleaved.values():
        if not isinstance(matrix := view_as_matrix([columns[name] for name in names]), tuple):
            results.update(zip(names, function.reduce(matrix, dtype=float).tolist(), strict=True))
    return {
        name: results[name] if name in results else float(function.reduce(column, dtype=float))
        for name, column in columns.items()
    }


def _has_only_64_bit_columns(frame: Any) -> bool:
    """Return whether one array can hold the columns without hiding a lower precision."""
    dtypes = getattr(frame, "dtypes", ["unknown"])
    return all(map(_is_64_bit, set(dtypes if isinstance(dtypes, list) else dtypes.tolist())))


@lru_cache(maxsize=64)  # str(dtype) is slow relative to a small fit
def _is_64_bit(dtype: object) -> bool:
    return str(dtype).lower() in ("float64", "int64")

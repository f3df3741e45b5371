"""Tables in memory: pandas, Polars, Arrow and Dask frames, arrays, and dictionaries of columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import nanoarrow
lazy import narwhals.stable.v2 as nw

from sufdim.data import is_data_frame
from sufdim.io.parsing import (
    MAX_EXACT_INTEGER,
    TextColumn,
    fill_null_numbers,
    format_cell,
    normalize_whitespace,
)
from sufdim.io.table import (
    HEAD_ROWS,
    UNDECLARED,
    Batch,
    DeclaredType,
    RawTable,
    TableLabel,
    make_row_numbers,
)
from sufdim.utils.errors import InputError, Message, import_optional
from sufdim.utils.types import AnyArray, IntArray
lazy from sufdim.io.database import convert_arrow_array

type NamedColumns = list[tuple[str, Any]]

IN_MEMORY = Message("table_label.memory")

_SECONDS_PER_UNIT = {"tDs": 1.0, "tDm": 1e-3, "tDu": 1e-6, "tDn": 1e-9}  # by Arrow format string
_SQL_TYPES = {
    "Boolean": "BOOLEAN",
    "Date": "DATE",
    "Datetime": "TIMESTAMP",
    "Float32": "FLOAT",
    "Float64": "DOUBLE",
    "Int8": "TINYINT",
    "Int16": "SMALLINT",
    "Int32": "INTEGER",
    "Int64": "BIGINT",
    "UInt64": "UBIGINT",
    "String": "VARCHAR",
}


class FrameTable(RawTable):
    """Columns in memory. Numeric ones are read without a copy."""

    def __init__(
        self, columns: NamedColumns, decimal: str, offset: int = 0, label: TableLabel = IN_MEMORY
    ) -> None:
        super().__init__(label, [name for name, _ in columns])
        self._columns = dict(zip(self.names, (column for _, column in columns), strict=True))
        self._decimal, self._offset = decimal, offset
        self.n_rows = len(columns[0][1]) if columns else 0
        for name, column in self._columns.items():
            if len(column) != self.n_rows:
                names, lengths = (self.names[0], name), (self.n_rows, len(column))
                raise InputError("unequal_columns", names=names, lengths=lengths)
            if (declared := _read_declared_type(column)) != UNDECLARED:
                self.declared_types[name] = declared

    @cached_property
    def head(self) -> Batch:
        count = min(self.n_rows, HEAD_ROWS)
        columns = {name: self._read_column(name, count) for name in self.names}
        return Batch(make_row_numbers(self._offset, count), columns)

    def iterate_batches(self, names: Sequence[str], decimals: Mapping[str, str]) -> Iterator[Batch]:
        if self.n_rows > HEAD_ROWS or (self.n_rows and "head" not in vars(self)):
            batch = Batch(make_row_numbers(self._offset, self.n_rows), {})
            for name in names:
                distinct, codes = _factorize_text(self._columns[name])
                values = batch.columns[name] = self._convert_column(name, distinct)
                if codes is not None:
                    batch.columns[name] = values[codes]
                    if values.dtype == object:
                        text = TextColumn.from_array(values)
                        batch.texts[name] = replace(text, codes=text.codes[codes])
            yield batch
        elif self.n_rows:
            yield self.head.select(names)

    def get_sql_type(self, name: str) -> str | None:
        column = self._columns[name]
        if isinstance(column, np.ndarray):
            return None
        return _SQL_TYPES.get(type(nw.from_native(column, series_only=True).dtype).__name__)

    def locate_row(self, row_number: int) -> Message:
        return Message("row_location.memory", row=row_number, table=self.label)

    def _read_column(self, name: str, count: int) -> AnyArray:
        column = self._columns[name]
        if count < self.n_rows:
            column = column.head(count) if hasattr(column, "head") else column[:count]
        return self._convert_column(name, column)

    def _convert_column(self, name: str, column: Any) -> AnyArray:
        declared = self.get_declared_type(name)
        if declared.period_frequency:
            return convert_stored_integers(_read_ordinals(column), declared)
        values = _convert_to_array(column)
        if values.ndim > 1 or values.dtype.kind == "c":
            raise InputError("non_scalar_column", name=name)
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        if values.dtype.kind in "iuf":
            return values
        if values.dtype.kind == "M":
            values = np.where(np.isnat(values), "", values.astype(str))
        items = values.astype(str).tolist() if values.dtype.kind == "S" else values.tolist()
        types = set(map(type, items))
        if types <= {int, float, type(None)} and not any(map(_is_large_integer, items)):
            return np.array(items, dtype=float)
        if types != {str}:
            items = [format_cell(item, self._decimal) for item in items]
        return np.array(items, dtype=object)


class DaskTable(RawTable):
    """A Dask data frame, fetched one partition at a time."""

    def __init__(self, frame: Any, decimal: str) -> None:
        super().__init__(IN_MEMORY, [str(name) for name in frame.columns])
        self.frame, self._decimal = frame, decimal
        self._keys = dict(zip(self.names, frame.columns, strict=True))
        self.n_rows, self._head = 0, Batch(make_row_numbers(0, 0), {})
        for partition in frame.to_delayed():
            # Only the first rows are transferred, with the length of their partition.
            rows, length = import_optional("dask", "dask").compute(
                partition.head(HEAD_ROWS), partition.shape[0]
            )
            if length:
                # The frame's own dtypes may have unknown categories.
                first = FrameTable(split_columns(rows), decimal)
                self.n_rows = length * frame.npartitions
                self._head, self.declared_types = first.head, first.declared_types
                break

    @cached_property
    def head(self) -> Batch:
        return self._head

    def iterate_batches(self, names: Sequence[str], decimals: Mapping[str, str]) -> Iterator[Batch]:
        offset = 0
        for partition in self.frame[[self._keys[name] for name in names]].to_delayed():
            part = FrameTable(split_columns(partition.compute()), self._decimal, offset)
            yield from part.iterate_batches(names, decimals)
            offset += part.n_rows


def split_columns(data: Any, prefix: str = "x") -> NamedColumns:
    """Split a frame, a dictionary, a list of dictionaries or an array into named columns."""
    if type(data).__name__ == "DataFrame" and hasattr(data, "iloc"):
        return [(str(name), convert_to_column(column)) for name, column in data.items()]
    if type(data).__name__ == "LazyFrame":
        return split_columns(data.collect())
    if hasattr(data, "nnz"):
        raise InputError("invalid_table.sparse")
    if isinstance(data, Mapping):
        return [(str(name), convert_to_column(values)) for name, values in data.items()]
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return [(str(k), np.fromiter((row.get(k) for row in data), object)) for k in names]
    if is_data_frame(data):
        series = nw.from_native(data, eager_only=True).iter_columns()
        return [(str(column.name), column.to_native()) for column in series]
    array = convert_to_column(data, max_dimensions=2)
    if isinstance(array, np.ndarray) and array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if not isinstance(array, np.ndarray) or array.ndim != 2:
        raise InputError("invalid_table", type_name=type(data).__name__, is_column=len(array) > 1)
    return [(f"{prefix}{j}", column) for j, column in enumerate(array.T)]


def convert_to_column(values: Any, max_dimensions: int = 1) -> Any:
    """Return a series as it is, and anything else as an array with NaN or None where missing."""
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype") and hasattr(values, "array"):
        return values.array.__arrow_array__()
    if (hasattr(values, "head") and hasattr(values, "dtype")) or hasattr(values, "chunks"):
        return values
    if hasattr(values, "null_count") and hasattr(values, "type"):
        return import_optional("pyarrow", "arrow").chunked_array([values])
    if np.ma.isMA(values):
        return np.ma.filled(values.astype(object), np.nan)
    try:
        array = np.atleast_1d(values)
    except ValueError as error:
        raise InputError("invalid_table.row_lengths") from error
    if array.ndim > max_dimensions:
        raise InputError("invalid_table.shape", shape=array.shape)
    return array


def parse_index_names(pandas_metadata: bytes | None) -> set[str]:
    """Return the columns of an Arrow or Parquet table in which pandas stored its index."""
    try:
        entries = json.loads(pandas_metadata or b"{}").get("index_columns", ())
        return {normalize_whitespace(entry) for entry in entries if isinstance(entry, str)}
    except ValueError, AttributeError, TypeError:
        return set()


def parse_arrow_type(field: Any) -> DeclaredType:
    """Return what an Arrow field, given as a nanoarrow C schema, declares."""
    if field.dictionary is not None:
        return DeclaredType("category", is_ordered=nanoarrow.Schema(field).dictionary_ordered)
    metadata = dict(field.metadata or {})
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        return DeclaredType("date", period_frequency=frequency)
    return DeclaredType(seconds_per_unit=_SECONDS_PER_UNIT.get(field.format))


def read_level_order(column: Any) -> list[str]:
    """Return the dictionary of an Arrow or Polars column."""
    chunks = (nanoarrow.Array(chunk.dictionary) for chunk in nanoarrow.c_array_stream(column))
    return list(dict.fromkeys(format_cell(level) for c in chunks for level in c.to_pylist()))


def convert_stored_integers(values: AnyArray, declared: DeclaredType) -> AnyArray:
    """Convert stored durations to seconds, and the ordinals of periods to their labels."""
    if declared.seconds_per_unit:
        counts = np.where(values == "", "nan", values) if values.dtype == object else values
        return np.asarray(counts.astype(float) / round(1 / declared.seconds_per_unit))
    if (frequency := declared.period_frequency) is None:
        return values

    def format_period(cell: str) -> str:
        if cell in ("", "nan"):
            return ""
        if frequency == "Q-DEC":
            return f"{1970 + int(cell) // 4}Q{int(cell) % 4 + 1}"
        if frequency in ("Y-DEC", "M", "D"):
            return str(np.array(int(cell), f"datetime64[{frequency[0]}]"))
        return f"{frequency} {cell}"

    return TextColumn.from_array(values).map_cells(format_period, object)


def _read_declared_type(column: Any) -> DeclaredType:
    if isinstance(column, np.ndarray):
        return UNDECLARED
    if hasattr(column, "iloc"):
        dtype = column.dtype
        if hasattr(dtype, "categories"):
            order = list(map(format_cell, dtype.categories)) if dtype.ordered else []
            return DeclaredType("category", order, bool(dtype.ordered))
        if type(dtype).__name__ == "PeriodDtype":
            return DeclaredType("date", period_frequency=column.array.freqstr)
        return UNDECLARED
    if type(getattr(column, "dtype", None)).__name__ in ("Float64", "Int64", "String", "Object"):
        return UNDECLARED  # exporting a Polars column to Arrow is slow
    declared = parse_arrow_type(nanoarrow.c_array_stream(column).get_schema())
    if declared.is_ordered:
        return replace(declared, level_order=read_level_order(column))
    return declared


def _factorize_text(column: Any) -> tuple[Any, IntArray | None]:
    """Split a long text or categorical series into its distinct values and each row's code.

    Its own library does that several times faster than Python converts and hashes each cell.
    """
    if isinstance(column, np.ndarray) or len(column) <= HEAD_ROWS:
        return column, None
    if hasattr(column, "iloc"):
        if column.dtype.kind != "O" or not any(isinstance(v, str) for v in column.head(HEAD_ROWS)):
            return column, None
        with suppress(TypeError, ValueError):  # cells that cannot be hashed
            codes, labels = column.factorize()
            # Among other objects, 1 and True would share a code.
            if all(isinstance(label, str) for label in labels.tolist()):
                has_null = bool((is_null := codes < 0).any())
                codes[is_null] = len(labels)
                return np.array([*labels.tolist(), *[None] * has_null], dtype=object), codes
        return column, None
    series = nw.from_native(column, series_only=True)
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return column, None
    if not any(isinstance(cell, str) for cell in series.head(HEAD_ROWS).to_list()):
        return column, None  # Arrow's categories may be numbers
    series = series.cast(nw.String)
    distinct = series.unique(maintain_order=True)
    indices = series.replace_strict(distinct.to_list(), range(len(distinct)), return_dtype=nw.Int64)
    return distinct.to_native(), indices.to_numpy()


def _read_ordinals(periods: Any) -> AnyArray:
    if hasattr(periods, "iloc"):
        return fill_null_numbers(periods.array.asi8, periods.isna().to_numpy())
    chunks = [convert_arrow_array(chunk) for chunk in nanoarrow.c_array_stream(periods)]
    return np.concatenate(chunks) if chunks else np.empty(0)


def _convert_to_array(column: Any) -> AnyArray:
    """Convert a series. Its own to_numpy rounds nullable integers and unmasks null categories."""
    if isinstance(column, np.ndarray):
        return column
    if hasattr(column, "iloc") and isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    null_count = getattr(column, "null_count", None)  # a method in Polars, a number in Arrow
    if (null_count() if callable(null_count) else null_count) == 0:
        return np.asarray(column.to_numpy())
    series = nw.from_native(column, series_only=True)
    if not series.null_count():
        return np.asarray(series.to_numpy())
    is_null = series.is_null().to_numpy()
    present = series.drop_nulls().to_numpy()
    if present.dtype.kind in "mM" or present.ndim > 1:
        return np.asarray(series.to_numpy())
    is_numeric = present.dtype.kind in "iuf"
    values = np.zeros(len(is_null), present.dtype) if is_numeric else np.full(len(is_null), None)
    values[~is_null] = present
    return fill_null_numbers(values, is_null) if is_numeric else values


def _is_large_integer(value: object) -> bool:
    return isinstance(value, int) and abs(value) >= MAX_EXACT_INTEGER

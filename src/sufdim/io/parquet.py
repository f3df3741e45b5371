"""Parquet files, and directories of them that are parts of one table."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import numpy as np
lazy import nanoarrow
lazy from duckdb import DuckDBPyConnection

from sufdim.io.database import open_connection, quote_path, stream_query, translate_duckdb_errors
from sufdim.io.dataframes import (
    convert_stored_integers,
    parse_arrow_type,
    parse_index_names,
    read_level_order,
)
from sufdim.io.parsing import TextColumn, normalize_whitespace
from sufdim.io.table import (
    HEAD_ROWS,
    UNDECLARED,
    Batch,
    DeclaredType,
    RawTable,
    TableLabel,
    check_unique_names,
    make_row_numbers,
)
from sufdim.utils.errors import Finding, InputError, Message, import_optional
from sufdim.utils.types import AnyArray

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
PART_CELLS = 100_000_000
DUCKDB_BATCH_ROWS = 131_072
RANGE_CELLS = 8_000_000
MIN_RANGE_ROWS = 8_192

_NUMPY_TYPE = re.compile(r"DOUBLE|FLOAT|U?(TINY|SMALL|BIG)?INT(EGER)?")


@dataclass(frozen=True)
class ParquetFile:
    """The schema of one file, with the columns that its directories' names define."""

    path: Path
    label: TableLabel
    n_rows: int
    row_group_size: int  # on average
    columns: dict[str, tuple[int, str]]  # the position from 1, and the DuckDB type
    partition_values: dict[str, str]
    declared_types: dict[str, DeclaredType]
    index_names: set[str]

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.partition_values]

    def make_column_sql(self, name: str, is_number: bool) -> str:
        if name in self.partition_values:
            return f"decode(from_hex('{self.partition_values[name].encode().hex()}'))"
        if name not in self.columns:
            raise InputError("column_missing_in_part", name=name, table=self.label)
        position, sql_type = self.columns[name]
        if _NUMPY_TYPE.fullmatch(sql_type):
            return f"#{position}"
        if sql_type == "BOOLEAN":  # spelled as in a data frame
            return f"case #{position} when true then 'True' when false then 'False' end"
        is_decimal = is_number and sql_type.startswith("DECIMAL")
        return f"#{position}::{'double' if is_decimal else 'varchar'}"


@dataclass(frozen=True)
class RowRange:
    """A range of a file's rows. `offset` rows of the table are in earlier files."""

    file: ParquetFile
    offset: int
    start: int
    stop: int

    def split(self, n_rows: int) -> list[RowRange]:
        starts = range(self.start, self.stop, max(n_rows, 1))
        return [replace(self, start=k, stop=min(k + starts.step, self.stop)) for k in starts]

    def limit_batch_size(self, n_columns: int) -> list[RowRange]:
        """Split the range if DuckDB's own batches would have too many cells."""
        step = max(RANGE_CELLS // n_columns, MIN_RANGE_ROWS)
        batch_rows = min(self.file.row_group_size, DUCKDB_BATCH_ROWS)
        return self.split(step) if batch_rows > 2 * step else [self]

    def make_query(self, names: Sequence[str], decimals: Mapping[str, str]) -> str:
        columns = ", ".join(self.file.make_column_sql(name, name in decimals) for name in names)
        source = f"read_parquet({quote_path(self.file.path)}, hive_partitioning = false)"
        query = f"select {columns} from {source}"
        if self.stop - self.start == self.file.n_rows:
            return query
        if "file_row_number" in map(str.lower, self.file.columns):  # it shadows DuckDB's own
            return f"{query} limit {self.stop - self.start} offset {self.start}"
        return f"{query} where file_row_number >= {self.start} and file_row_number < {self.stop}"


class ParquetTable(RawTable):
    """A table in one or more Parquet files."""

    def __init__(self, path: Path, label: TableLabel) -> None:
        paths = [path]
        if path.is_dir():
            if any((path / log).is_dir() for log in ("_delta_log", ".hoodie")):
                raise InputError("versioned_table", table=label)
            if not (paths := list_parquet_files(path)):
                raise InputError("empty_directory", table=label)
        with open_connection() as connection:
            files = [_read_schema(connection, file, path, label) for file in paths]
        files = [file for file in files if file.n_rows] or files[:1]
        *offsets, self.n_rows = accumulate((file.n_rows for file in files), initial=0)
        self._ranges = [RowRange(f, k, 0, f.n_rows) for f, k in zip(files, offsets, strict=True)]
        super().__init__(label, list(dict.fromkeys(name for f in files for name in f.names)))
        self.index_names = {name for file in files for name in file.index_names}
        self.declared_types = dict(files[0].declared_types)
        self._read_level_orders(files[0])

    @cached_property
    def head(self) -> Batch:
        first = self._ranges[0]
        row_range = replace(first, stop=min(first.stop, first.start + HEAD_ROWS))
        names = first.file.names
        batches = list(self._read_ranges([row_range], names, dict.fromkeys(names, ".")))
        if not batches:
            return Batch(make_row_numbers(0, 0), {})
        row_numbers = make_row_numbers(first.offset + first.start, sum(map(len, batches)))
        columns = {name: _concatenate_columns([b.columns[name] for b in batches]) for name in names}
        absent = np.full(len(row_numbers), np.nan)  # using such a column is an error later
        return Batch(row_numbers, {name: columns.get(name, absent) for name in self.names})

    def iterate_batches(self, names: Sequence[str], decimals: Mapping[str, str]) -> Iterator[Batch]:
        first, *others = self._ranges
        is_short = not others and first.stop - first.start <= HEAD_ROWS
        if is_short and all(name in decimals and name in first.file.columns for name in names):
            return iter([self.head.select(names)] if self.n_rows else [])
        return self._read_ranges(self._ranges, names, decimals)

    def get_sql_type(self, name: str) -> str | None:
        declared = self.get_declared_type(name)
        if declared.seconds_per_unit or declared.period_frequency:
            return "DOUBLE" if declared.seconds_per_unit else "VARCHAR"
        types = {r.file.columns.get(name, (0, ""))[1] for r in self._ranges}
        return (types.pop() or None) if len(types) == 1 else None

    def split(self) -> list[RawTable]:
        parts: list[RawTable] = []
        step = PART_CELLS // len(self.names)
        for row_range in (part for whole in self._ranges for part in whole.split(step)):
            table = copy(self)
            vars(table).pop("head", None)
            table._ranges = [row_range]
            parts.append(table)
        return parts

    def locate_row(self, row_number: int) -> Message:
        part = next(part for part in self._ranges if row_number <= part.offset + part.stop)
        return Message("row_location", row=row_number - part.offset, table=part.file.label)

    def _read_level_orders(self, file: ParquetFile) -> None:
        """Read the order of ordered categories from dictionary pages, which DuckDB hides."""
        for name, declared in file.declared_types.items():
            position, sql_type = file.columns[name]
            if not (declared.is_ordered and sql_type == "VARCHAR"):
                continue
            if find_spec("pyarrow") is None:
                self.declared_types[name] = replace(declared, is_ordered=False)
                self.column_findings[name] = Finding("level_order_unread", name=name)
                continue
            with import_optional("pyarrow.parquet", "arrow").ParquetFile(file.path) as source:
                stored_name = source.schema_arrow.names[position - 1]
                for batch in source.iter_batches(1, columns=[stored_name]):
                    order = read_level_order(batch[0])
                    self.declared_types[name] = replace(declared, level_order=order)
                    break

    def _read_ranges(
        self, ranges: Sequence[RowRange], names: Sequence[str], decimals: Mapping[str, str]
    ) -> Iterator[Batch]:
        with open_connection() as connection:
            for part in (part for whole in ranges for part in whole.limit_batch_size(len(names))):
                offset = part.offset + part.start
                with translate_duckdb_errors("read_failed", part.file.label):
                    for arrays in stream_query(connection, part.make_query(names, decimals)):
                        columns = dict(zip(names, arrays, strict=True))
                        for name in part.file.declared_types.keys() & columns:
                            declared = part.file.declared_types[name]
                            columns[name] = convert_stored_integers(columns[name], declared)
                        yield Batch(make_row_numbers(offset, len(arrays[0])), columns)
                        offset += len(arrays[0])


def is_parquet(path: Path) -> bool:
    """Tell a Parquet file by its first bytes. The fifth tells it from a column named PAR1."""
    with path.open("rb") as file:
        return file.read(5) in (b"PAR1\x15", b"PAR1\x19")


def list_parquet_files(directory: Path) -> list[Path]:
    """List the parts in natural order, through symbolic links, without markers and checksums."""
    files: list[Path] = []
    visited: dict[Path, Path] = {}

    def visit(path: Path) -> None:
        if not path.exists():
            raise InputError("broken_link", path=str(path))
        is_part = path.is_file() and path.stat().st_size > 0
        is_part = is_part and (path.suffix.lower() in PARQUET_SUFFIXES or is_parquet(path))
        if (is_part or path.is_dir()) and visited.setdefault(path.resolve(), path) != path:
            raise InputError("duplicate_part", path=str(path), other=str(visited[path.resolve()]))
        if is_part:
            files.append(path)
        for child in path.iterdir() if path.is_dir() else ():
            if not re.match(r"\.|_[^=]*$", child.name):
                visit(child)

    visit(directory)
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda m: m[0].zfill(20), str(file)))


def _concatenate_columns(parts: list[AnyArray]) -> AnyArray:
    if len({part.dtype == object for part in parts}) > 1:  # large integers with nulls are text
        parts = [TextColumn.from_array(part).map_cells(str, object) for part in parts]
    return np.concatenate(parts)


def _read_schema(
    connection: DuckDBPyConnection, path: Path, root: Path, label: TableLabel
) -> ParquetFile:
    relative_path, source = path.relative_to(root), quote_path(path)
    label = label if path == root else str(Path(str(label)) / relative_path)
    with translate_duckdb_errors("read_failed.parquet", label):
        query = f"select num_rows, num_row_groups from parquet_file_metadata({source})"
        [(n_rows, n_groups)] = connection.execute(query).fetchall()
        fields = list(_iterate_fields(connection, source))
        query = f"select key, value from parquet_kv_metadata({source})"
        metadata = dict(connection.execute(query).fetchall())
    names = [name for name, _ in fields]
    check_unique_names(names, label)
    columns = {name: (position, sql_type) for position, (name, sql_type) in enumerate(fields, 1)}
    pairs = (unquote(part).partition("=") for part in relative_path.parts[:-1])
    partition_values = {
        normalize_whitespace(key): value.replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, equals_sign, value in pairs
        if equals_sign and key not in columns
    }
    arrow_types = _parse_arrow_schema(metadata.get(b"ARROW:schema"), label)
    return ParquetFile(
        path,
        label,
        n_rows,
        n_rows // max(n_groups, 1),
        columns,
        partition_values,
        {name: t for name, t in arrow_types.items() if name in columns and t != UNDECLARED},
        parse_index_names(metadata.get(b"pandas")),
    )


def _iterate_fields(connection: DuckDBPyConnection, source: str) -> Iterator[tuple[str, str]]:
    """Read names and types from the schema, since a query renames those that differ in case."""
    query = f"select name, duckdb_type, num_children from parquet_schema({source})"
    nested_count = 0
    for k, (name, sql_type, child_count) in enumerate(connection.execute(query).fetchall()[1:]):
        if not nested_count:
            yield (
                normalize_whitespace(name) or f"Unnamed: {k}",
                "" if child_count else sql_type or "",
            )
        nested_count += (child_count or 0) - bool(nested_count)


def _parse_arrow_schema(encoded: bytes | None, label: TableLabel) -> dict[str, DeclaredType]:
    """Parse the schema that Arrow writers embed, since Parquet has no categories or durations."""
    if encoded is None:
        return {}
    try:
        stream = nanoarrow.ArrayStream.from_readable(base64.b64decode(encoded))
        fields = nanoarrow.c_schema(stream.schema).children
        return {normalize_whitespace(field.name or ""): parse_arrow_type(field) for field in fields}
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError("read_failed.parquet", path=label, reason=str(error)) from error

"""The interface of every table format: named columns, read in batches of rows."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Literal
lazy from difflib import get_close_matches

import numpy as np

from sufdim.io.parsing import (
    TextColumn,
    fold_case,
    is_missing_number,
    is_number,
    normalize_whitespace,
)
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.types import AnyArray, BoolArray, IntArray

MAX_COLUMNS = 100_000
HEAD_ROWS = 2_000
HEADER_SEARCH_ROWS = 400
HEADER_SEARCH_COLUMNS = 200

type Kind = Literal["number", "category", "identifier", "date", "empty"]
type Row = list[str]
type TableLabel = str | Message  # how messages refer to a table


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of a table, numbered from 1.

    A `RawTable` fills `columns` with arrays of numbers or of `str` objects, and may add some of
    them to `texts`. After a `Reader`, they are all numbers (NaN where missing), and the fields
    below `is_blank` are filled as requested.
    """

    row_numbers: IntArray
    columns: dict[str, AnyArray]
    is_blank: BoolArray | None = None  # rows of a file that have no content
    texts: dict[str, TextColumn] = field(default_factory=dict)
    unparsed: dict[str, AnyArray] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    missing_masks: dict[str, BoolArray] = field(default_factory=dict)  # only where any is missing

    def __len__(self) -> int:
        return len(self.row_numbers)

    def select(self, names: Sequence[str]) -> Batch:
        return Batch(self.row_numbers, {name: self.columns[name] for name in names}, self.is_blank)

    def take(self, index: BoolArray | IntArray | slice) -> Batch:
        columns = {name: column[index] for name, column in self.columns.items()}
        is_blank = None if self.is_blank is None else self.is_blank[index]
        return Batch(self.row_numbers[index], columns, is_blank)

    def mask_missing(self, names: Iterable[str]) -> BoolArray:
        """Mark the rows in which any of these columns is missing."""
        mask = np.zeros(len(self), bool)
        for name in self.missing_masks.keys() & names if self.missing_masks else ():
            mask |= self.missing_masks[name]
        return mask


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A column that is copied to the output, with its DuckDB type if its table has types."""

    values: AnyArray
    sql_type: str | None = None

    def take(self, index: slice) -> TypedColumn:
        return TypedColumn(self.values[index], self.sql_type)


@dataclass(frozen=True)
class DeclaredType:
    """What a table's metadata says about a column."""

    kind: Kind | None = None
    level_order: Sequence[str] = ()
    is_ordered: bool = False
    value_labels: Mapping[str, str] = field(default_factory=dict)  # by the text of the code
    seconds_per_unit: float | None = None  # of durations stored as integers
    period_frequency: str | None = None  # of pandas periods stored as ordinals


UNDECLARED = DeclaredType()


class RawTable(ABC):
    """A table that can be read any number of times."""

    n_rows: int  # an estimate for long text files
    hint: Message | None = None  # what else to try when a column is not found
    stores_percent_as_fraction = False

    def __init__(self, label: TableLabel, header: Sequence[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise InputError("too_many_columns", table=label, count=len(header), limit=MAX_COLUMNS)
        names = [normalize_whitespace(name) for name in header]
        self.label = label
        self.names = [name or f"column {j} (unnamed)" for j, name in enumerate(names, 1)]
        self.unnamed = {name for name, cell in zip(self.names, names, strict=True) if not cell}
        self.index_names: set[str] = set()  # a stored pandas index, which is no predictor
        self.declared_types: dict[str, DeclaredType] = {}
        self.column_findings: dict[str, Finding] = {}  # reported if the column is used
        self.missing_causes: dict[str, Finding] = {}  # why cells read as missing though not empty
        check_unique_names(self.names, label)

    @abstractmethod
    def iterate_batches(self, names: Sequence[str], decimals: Mapping[str, str]) -> Iterator[Batch]:
        """Yield the named columns. Those with a decimal separator may be parsed already."""

    @cached_property
    @abstractmethod
    def head(self) -> Batch:
        """The first rows of every column."""

    def get_declared_type(self, name: str) -> DeclaredType:
        return self.declared_types.get(name, UNDECLARED)

    def get_sql_type(self, name: str) -> str | None:
        """Return the DuckDB type in which to write a column, or None if the table has no types."""
        return None

    def split(self) -> Sequence[RawTable]:
        """Split the table into consecutive parts that can be read independently."""
        return [self]

    def locate_row(self, row_number: int) -> Message:
        """Describe where the user finds a row."""
        return Message("row_location", row=row_number, table=self.label)


class ColumnNameIndex:
    """Lookup of column names as users type them. An exact match wins over another letter case."""

    def __init__(
        self, names: Sequence[str], table: TableLabel, hint: Message | None = None
    ) -> None:
        self._names, self._table, self._hint = names, table, hint
        self._names_by_key = defaultdict(list)
        for name in names:
            self._names_by_key[fold_case(name)].append(name)

    def list_matches(self, query: object) -> list[str]:
        """Return the columns that a name could mean."""
        name = normalize_whitespace(str(query))
        if fold_case(name) not in self._names_by_key:
            name = name.removeprefix("# ")  # as the first name of a text file may be written
        matches = self._names_by_key.get(fold_case(name), [])
        return [name] if name in matches else matches

    def find(self, query: object, is_model_column: bool = False) -> str:
        """Return the one column that a name means."""
        matches = self.list_matches(query)
        if len(matches) > 1:
            raise InputError("ambiguous_column", name=str(query), names=matches, table=self._table)
        if not matches:
            raise InputError(
                "unknown_column",
                name=str(query),
                table=self._table,
                is_model_column=is_model_column,
                suggestion=self._suggest_name(str(query)),
                names=self._names,
                hint=self._hint,
            )
        return matches[0]

    def find_all(self, query: object) -> list[str]:
        """Return the columns meant by None, a name, names joined by commas, or a list."""
        if query is None:
            return []
        if isinstance(query, Iterable) and not isinstance(query, str):
            return list(dict.fromkeys(name for item in query for name in self.find_all(item)))
        parts, names = str(query).split(","), []
        while parts:
            # A name may itself contain commas.
            lengths = range(min(len(parts), 6), 0, -1)
            length = next((k for k in lengths if self.list_matches(",".join(parts[:k]))), 1)
            name, parts = ",".join(parts[:length]), parts[length:]
            if name.strip():
                names.append(self.find(name))
        return list(dict.fromkeys(names))

    def _suggest_name(self, query: str) -> str | None:
        key = fold_case(query)
        keys = get_close_matches(key, self._names_by_key, n=1, cutoff=0.5)
        keys += [other for other in self._names_by_key if key and key in other]
        return self._names_by_key[keys[0]][0] if keys else None


def make_row_numbers(offset: int, count: int) -> IntArray:
    """Number the `count` rows that follow the first `offset`."""
    return np.arange(offset + 1, offset + count + 1)


def check_unique_names(names: Sequence[str], label: TableLabel) -> None:
    """Refuse two columns with one name."""
    for name, count in Counter(names).items():
        if count > 1:
            positions = [j for j, other in enumerate(names, 1) if other == name]
            raise InputError(
                "duplicate_column",
                name=name,
                positions=positions,
                table=label,
                is_number=is_number(name),
            )


def is_blank_row(row: Row) -> bool:
    """Tell whether a row holds only whitespace."""
    return not any(map(str.strip, row))


def find_header(rows: Sequence[Row], label: TableLabel) -> int:
    """Return the index of the row of names, below any titles, notes or group headings."""
    filled = {i: row[:HEADER_SEARCH_COLUMNS] for i, row in enumerate(rows) if not is_blank_row(row)}
    if not filled:
        raise InputError("empty_table", table=label)
    indices = list(filled)
    body = indices[len(indices) // 2 :][:50]
    used = sorted({j for i in body for j, cell in enumerate(filled[i]) if cell.strip()})
    named = set(used[1:] or used)  # the first column may hold row labels, and have no name

    def count_names(i: int) -> int:
        return sum(j in named for j, cell in enumerate(filled[i]) if cell.strip())

    def has_data(i: int) -> bool:
        cells = [cell for cell in filled[i] if cell.strip()]
        return any(is_number(cell) or is_missing_number(cell) for cell in cells)

    candidates = (i for i in indices if 2 * count_names(i) >= len(named))
    first = best = next(candidates, indices[0])
    min_data_cells = min(count_names(first) + 1, len(named))
    for i in candidates:
        if not has_data(i):
            follows_blank = count_names(i) == count_names(best) and i - 1 not in filled
            best = i if count_names(i) > count_names(best) or follows_blank else best
        elif count_names(i) >= min_data_cells:
            return best
    return first


def make_batch(rows: Sequence[Row], offset: int, positions: Mapping[str, int]) -> Batch:
    """Transpose rows of equal length into columns."""
    cells = np.array(rows, dtype=object)
    columns = {name: cells[:, j] if rows else cells for name, j in positions.items()}
    is_blank = np.fromiter(map(is_blank_row, rows), bool, len(rows))
    return Batch(make_row_numbers(offset, len(rows)), columns, is_blank)


def drop_trailing_blanks(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Drop the blank rows below a table. Those inside it stay, so that output rows line up."""
    pending: list[Batch] = []
    for batch in batches:
        end = len(batch)
        if batch.is_blank is not None and batch.is_blank.any():
            end = int(np.flatnonzero(~batch.is_blank).max(initial=-1)) + 1
        if end:
            yield from pending
            pending = []
            yield batch if end == len(batch) else batch.take(slice(end))
        if end < len(batch):
            pending.append(batch.take(slice(end, None)))


def concatenate_batches(batches: Iterator[Batch], expected_rows: int) -> list[Batch]:
    """Concatenate parsed batches into at most one."""
    first = list(islice(batches, 2))
    if len(first) < 2:
        return first
    parts: list[Batch] = []

    def detach_columns(batch: Batch) -> list[AnyArray]:
        parts.append(replace(batch, columns={}))
        return list(batch.columns.values())

    columns = concatenate_columns(map(detach_columns, chain(first, batches)), expected_rows)
    blank_masks = [part.is_blank for part in parts if part.is_blank is not None]
    texts = {
        name: TextColumn.concatenate([p.texts[name] for p in parts]) for name in parts[0].texts
    }
    row_numbers = [part.row_numbers for part in parts]
    merged = Batch(
        np.concatenate(row_numbers),
        dict(zip(first[0].columns, columns, strict=True)),
        np.concatenate(blank_masks) if blank_masks else None,
        texts,
    )
    return [merged]


def concatenate_columns(batches: Iterable[list[AnyArray]], expected_rows: int) -> list[AnyArray]:
    """Copy batches of columns into buffers as they arrive, so that nothing is held twice."""
    capacity = expected_rows + expected_rows // 4  # pages that are never written cost nothing
    buffers: list[AnyArray] = []
    end = 0
    for batch in filter(None, batches):
        buffers = buffers or [np.empty(capacity, column.dtype) for column in batch]
        buffers = [_write_at(b, end, column) for b, column in zip(buffers, batch, strict=True)]
        end += len(batch[0])
    return [buffer[:end] for buffer in buffers]


def _write_at(buffer: AnyArray, start: int, values: AnyArray) -> AnyArray:
    stop, dtype = start + len(values), np.promote_types(buffer.dtype, values.dtype)
    if stop > len(buffer) or dtype != buffer.dtype:
        buffer, old = np.empty(len(buffer) if stop <= len(buffer) else 2 * stop, dtype), buffer
        buffer[:start] = old[:start]
    buffer[start:stop] = values
    return buffer

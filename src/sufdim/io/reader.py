"""Parsing the columns of any table as numbers or as text, with errors that name the row."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from sufdim.io.formats import open_table
from sufdim.io.options import ReadOptions
from sufdim.io.parsing import (
    THOUSANDS_SEPARATORS,
    TextColumn,
    detect_decimal_separator,
    detect_unit,
    fill_null_numbers,
    find_ambiguous_thousands,
    find_thousands,
    fold_case,
    format_cell,
    is_decorated_number,
    is_error_value,
    is_missing_number,
    is_number,
    parse_label,
    parse_number,
    parse_plain_numbers,
    split_unit,
)
from sufdim.io.summary_rows import is_summary_label, make_summary_error
from sufdim.io.table import Batch, ColumnNameIndex, RawTable, TypedColumn, concatenate_batches
from sufdim.utils.errors import InputError, Message
from sufdim.utils.types import AnyArray, FloatArray, IntArray

# Amounts in these currencies are written with a comma between thousands.
_COMMA_CURRENCIES = ("$", "£", "¥", "₹")


@dataclass(frozen=True)
class ColumnFormat:
    """How a column was written in the training data, so that new data are parsed alike."""

    decimal: str | None = None
    has_thousands: bool = False
    unit: str = ""  # a percent or currency sign
    na_values: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the format as JSON values."""
        return {
            "decimal": self.decimal,
            "thousands": self.has_thousands,
            "unit": self.unit,
            "na_values": list(self.na_values),
        }

    @classmethod
    def from_dict(cls, data: Any) -> ColumnFormat:
        """Rebuild a format from `to_dict`, or raise `ValueError`."""
        match data:
            case {
                "decimal": (None | "." | ",") as decimal,
                "thousands": bool(has_thousands),
                "unit": str(unit),
                "na_values": list(na_values),
            }:
                return cls(decimal, has_thousands, unit, tuple(map(str, na_values)))
        raise ValueError("a column's format is invalid")


DEFAULT_FORMAT = ColumnFormat()


class Reader:
    """A table, and the number formats that its first rows or a model's `formats` imply."""

    def __init__(
        self,
        table: RawTable,
        options: ReadOptions,
        formats: Mapping[str, ColumnFormat] | None = None,
    ) -> None:
        self.table, self.options, self._formats = table, options, formats
        self._cache: list[Batch] | None = None
        self._is_head_only = False

    @cached_property
    def names(self) -> ColumnNameIndex:
        hint, names = self.table.hint, self.table.names
        if 2 * sum(map(is_number, names[:50])) > len(names[:50]):
            hint = Message("column_hint.header")
        return ColumnNameIndex(names, self.table.label, hint)

    @cached_property
    def head(self) -> Batch:
        return self._apply_na_values(self._apply_skip_rows(self.table.head))

    @property
    def is_cached(self) -> bool:
        return self._cache is not None

    def read(
        self, numbers: Sequence[str], texts: Sequence[str] = (), unparsed: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """Make one pass over the named columns."""
        if self._cache is not None:
            for batch in self._cache:
                columns = {name: self._get_cached_numbers(batch, name) for name in numbers}
                selected = {name: batch.texts[name] for name in texts}
                yield Batch(batch.row_numbers, columns, batch.is_blank, selected)
            return
        textual = {*texts, *unparsed, *self._units}
        decimals = {
            name: self._get_decimal(name) or self._default_decimal
            for name in numbers
            if name not in textual
        }
        names = list(dict.fromkeys([*numbers, *texts, *unparsed]))
        if self._is_head_only:
            batches = iter([self.table.head])
        else:
            batches = self.table.iterate_batches(names, decimals)
        for original in filter(len, map(self._apply_skip_rows, batches)):
            batch = self._apply_na_values(original)
            columns, rows = batch.columns, batch.row_numbers
            yield Batch(
                rows,
                {name: self._parse_numbers(name, columns[name], rows) for name in numbers},
                batch.is_blank,
                {name: self._get_text(name, batch) for name in texts},
                {name: original.columns[name] for name in unparsed},
            )

    def cache_columns(self, numbers: Sequence[str], texts: Sequence[str]) -> Reader:
        """Return a reader that keeps these columns in memory, so that further passes are free."""
        batches = concatenate_batches(self.read(numbers, texts), self.table.n_rows)
        reader = copy(self)
        reader._cache = batches
        return reader

    def limit_to_head(self) -> Reader:
        """Return a reader of the first rows alone, which are in memory already."""
        reader = copy(self)
        reader._is_head_only = True
        return reader

    def locate(self, batch: Batch, index: int) -> Message:
        """Describe where the user finds a row of a batch."""
        return self.table.locate_row(int(batch.row_numbers[index]))

    def get_format(self, name: str) -> ColumnFormat:
        """Return what a model must store to parse this column of new data alike."""
        na_values = self.get_na_values(name)
        if name not in self._head_cells:
            return ColumnFormat(na_values=na_values)
        decimal = self._get_decimal(name) or self._default_decimal
        cells = self._head_cells[name]
        has_thousands = THOUSANDS_SEPARATORS[decimal] in "".join(cells) and bool(
            find_thousands(cells, decimal)
        )
        is_notable = self.options.decimal or decimal == "," or has_thousands
        unit = self._units.get(name, "")
        return ColumnFormat(decimal if is_notable else None, has_thousands, unit, na_values)

    def get_na_values(self, name: str) -> tuple[str, ...]:
        """Return a column's missing codes, from the model and from the options."""
        specified = self._na_values.get(name, self._na_values.get(None, ()))
        return self._get_stored_format(name).na_values + specified

    def accepts_all_numbers(self, name: str) -> bool:
        """Tell whether the user declared that a column has no missing codes."""
        return self._na_values.get(name, self._na_values.get(None)) == ()

    def get_typed_column(self, batch: Batch, name: str) -> TypedColumn:
        """Return an unparsed column as the table stores it, with value labels in place of codes."""
        values, declared = batch.unparsed[name], self.table.get_declared_type(name)
        if declared.value_labels and declared.kind == "category":
            labels = self._factorize(name, values).map_cells(lambda c: parse_label(c) or "", object)
            return TypedColumn(labels, "VARCHAR")
        return TypedColumn(values, self.table.get_sql_type(name))

    def check_na_columns(self) -> None:
        """Refuse `na_values` for a column that the table lacks."""
        for name in filter(None, self.options.na_values_by_column):
            self.names.find(name)

    def check_error_values(self, name: str, batch: Batch) -> None:
        """Refuse a cell such as ``#REF!`` in a text column."""
        text = batch.texts[name]
        if any(map(is_error_value, text.cells)):
            index = int(text.map_cells(is_error_value, bool).argmax())
            raise self._make_cell_error(name, text.get_cell(index), int(batch.row_numbers[index]))

    @cached_property
    def _na_values(self) -> dict[str | None, tuple[str, ...]]:
        return {
            name: tuple(map(format_cell, values))
            for query, values in self.options.na_values_by_column.items()
            for name in ([None] if query is None else self.names.list_matches(query))
        }

    @cached_property
    def _units(self) -> dict[str, str]:
        """The percent or currency sign of each column that has one."""
        if self._formats is not None:
            return {name: format.unit for name, format in self._formats.items() if format.unit}
        columns = ((name, c) for name, c in self.head.columns.items() if c.dtype == object)
        return {name: unit for name, column in columns if (unit := detect_unit(column.tolist()))}

    @cached_property
    def _head_cells(self) -> dict[str, list[str]]:
        """The first cells of each text column, without its unit."""
        cells = {name: c.tolist() for name, c in self.head.columns.items() if c.dtype == object}
        for name in self._units.keys() & cells.keys():
            cells[name] = [split_unit(cell)[0] for cell in cells[name]]
        return cells

    @cached_property
    def _detected_decimals(self) -> dict[str, str]:
        """The decimal separator of each column whose first rows prove one."""
        if self.options.decimal:
            return {}
        joined = {name: "".join(cells) for name, cells in self._head_cells.items()}
        columns = {
            k: self._head_cells[k] for k, text in joined.items() if "." in text or "," in text
        }
        if not any(detect_decimal_separator(cells, max_votes=1) for cells in columns.values()):
            self._check_thousands_points(columns)
        if not self._formats and not any("," in text for text in joined.values()):
            return dict.fromkeys(columns, ".")
        detected = {name: detect_decimal_separator(cells) for name, cells in columns.items()}
        return {name: decimal for name, decimal in detected.items() if decimal}

    @cached_property
    def _table_decimals(self) -> set[str]:
        return set(self._detected_decimals.values())

    @cached_property
    def _default_decimal(self) -> str:
        return self.options.decimal or ("," if self._table_decimals == {","} else ".")

    def _get_stored_format(self, name: str) -> ColumnFormat:
        return self._formats.get(name, DEFAULT_FORMAT) if self._formats else DEFAULT_FORMAT

    def _get_decimal(self, name: str) -> str | None:
        """Return the separator that the user, the column or the model specifies, in that order."""
        stored = self._get_stored_format(name)
        is_applicable = stored.has_thousands or not self._contradicts(stored)
        return (
            self.options.decimal
            or self._detected_decimals.get(name)
            or (stored.decimal if is_applicable else None)
        )

    def _contradicts(self, stored: ColumnFormat) -> bool:
        return bool(self._table_decimals) and stored.decimal not in self._table_decimals

    def _check_thousands_points(self, columns: Mapping[str, list[str]]) -> None:
        """Refuse 1.040 beside 980, in a table where nothing proves the decimal separator."""
        for name, cells in columns.items():
            if self._get_stored_format(name).decimal:
                continue
            ambiguous = find_ambiguous_thousands(cells, ",")
            if ambiguous and any(len(cell) == 3 and cell.isdecimal() for cell in cells):
                row_number = int(self.head.row_numbers[cells.index(ambiguous[0])])
                raise self._make_cell_error(name, ambiguous[0], row_number)

    def _apply_skip_rows(self, batch: Batch) -> Batch:
        skipped = list(self.options.skip_rows)
        return batch.take(~np.isin(batch.row_numbers, skipped)) if skipped else batch

    def _apply_na_values(self, batch: Batch) -> Batch:
        if not (self._na_values or self._formats):
            return batch
        columns, texts = dict(batch.columns), dict(batch.texts)
        for name, column in batch.columns.items():
            if codes := self.get_na_values(name):
                labels = self.table.get_declared_type(name).value_labels
                keys = set(map(fold_case, codes))
                keys |= {code for code, label in labels.items() if fold_case(label) in keys}
                columns[name] = _erase_codes(column, keys)
                texts.pop(name, None)
        return replace(batch, columns=columns, texts=texts)

    def _get_text(self, name: str, batch: Batch) -> TextColumn:
        if name in batch.texts and not self.table.get_declared_type(name).value_labels:
            return batch.texts[name]
        return self._factorize(name, batch.columns[name])

    def _factorize(self, name: str, column: AnyArray) -> TextColumn:
        if labels := self.table.get_declared_type(name).value_labels:
            cells = TextColumn.from_array(column).map_cells(lambda c: labels.get(c, c), object)
            return TextColumn.from_array(cells)
        return TextColumn.from_array(column, self.options.decimal or ".")

    def _get_cached_numbers(self, batch: Batch, name: str) -> AnyArray:
        if name in batch.columns:
            return batch.columns[name]
        cells = batch.texts[name].map_cells(str, object)
        return self._parse_numbers(name, cells, batch.row_numbers)

    def _parse_numbers(self, name: str, column: AnyArray, row_numbers: IntArray) -> AnyArray:
        if column.dtype != object:
            return column
        decimal = self._get_decimal(name)
        is_plain = name not in self._units and (decimal or self._default_decimal) == "."
        values = parse_plain_numbers(column) if is_plain else None
        if values is None:
            text = self._remove_unit(name, TextColumn.from_array(column), row_numbers)
            decimal = decimal or detect_decimal_separator(text.cells) or self._default_decimal
            values = self._parse_formatted_numbers(name, text, row_numbers, decimal)
        codes = self.get_na_values(name) if self._na_values or self._formats else None
        return _erase_codes(values, set(codes)) if codes else values

    def _remove_unit(self, name: str, text: TextColumn, row_numbers: IntArray) -> TextColumn:
        if not (unit := self._units.get(name)):
            return text
        pairs = [split_unit(cell) for cell in text.cells]
        # New data may omit the sign throughout, except where 12% would then be stored as 0.12.
        is_fraction = unit == "%" and self.table.stores_percent_as_fraction
        is_optional = self._formats is not None and not is_fraction
        if is_optional and not any(own for _, own in pairs):
            return text
        for code, (number, own) in enumerate(pairs):
            if own != unit and is_number(number):
                location = self.table.locate_row(int(row_numbers[np.argmax(text.codes == code)]))
                cell = text.cells[code]
                raise InputError("invalid_cell.unit", name=name, cell=cell, at=location, unit=unit)
        return replace(text, cells=[number for number, _ in pairs])

    def _parse_formatted_numbers(
        self, name: str, text: TextColumn, row_numbers: IntArray, decimal: str
    ) -> FloatArray:
        values = [parse_number(cell, decimal) for cell in text.cells]
        stored = self._get_stored_format(name)
        allows_thousands = (
            self.options.decimal
            or (
                stored.has_thousands and stored.decimal == decimal and not self._contradicts(stored)
            )
            or (decimal == "." and self._units.get(name) in _COMMA_CURRENCIES)
        )
        ambiguous = [] if allows_thousands else find_ambiguous_thousands(text.cells, decimal)
        if None in values or ambiguous:
            code = values.index(None) if None in values else text.cells.index(ambiguous[0])
            row_number = int(row_numbers[np.argmax(text.codes == code)])
            raise self._make_cell_error(name, text.cells[code].strip(), row_number, decimal)
        return np.asarray(np.array(values)[text.codes])

    def _make_cell_error(
        self, name: str, cell: str, row_number: int, decimal: str = "."
    ) -> InputError:
        is_units_row = self._is_units_row(row_number)
        if is_summary_label(cell) and not is_units_row:
            evidence = Message("summary_evidence.label", name=name, label=cell)
            return make_summary_error(self.table, [row_number], evidence)
        location = self.table.locate_row(row_number)
        fields = {"name": name, "cell": cell, "at": location, "row": row_number}
        if is_error_value(cell):
            return InputError("invalid_cell.error_value", **fields)
        if parse_number(cell, decimal) is not None:
            values = [parse_number(cell, other) for other in THOUSANDS_SEPARATORS]
            return InputError("invalid_cell.ambiguous", values=values, **fields)
        if is_number(cell):
            return InputError("invalid_cell.decimal", decimal=decimal, **fields)
        if fold_case(cell) == fold_case(name) or is_units_row:
            return InputError("invalid_cell.header", **fields)
        if is_decorated_number(cell):
            return InputError("invalid_cell.decorated", **fields)
        return InputError("invalid_cell", **fields)

    def _is_units_row(self, row_number: int) -> bool:
        """Tell whether one of the first rows has text, and no number, above numeric columns."""
        first_rows = self.head.row_numbers[:3].tolist()
        if row_number not in first_rows:
            return False
        columns = [list(map(format_cell, c[:10])) for c in islice(self.head.columns.values(), 100)]
        cells = [c[first_rows.index(row_number)] for c in columns if any(map(is_number, c))]
        return bool(cells) and not any(is_number(c) or is_decorated_number(c) for c in cells)


def read_cells(data: Any, options: ReadOptions | None = None) -> tuple[list[str], list[list[str]]]:
    """Return the names and the rows of a small table as text, without its blank rows.

    Examples
    --------
    >>> read_cells({"z1": [1, -1], "p": ["1/4", " 3/4"]})
    (['z1', 'p'], [['1', '1/4'], ['-1', '3/4']])
    """
    options = options or ReadOptions()
    table = open_table(data, options)
    names = [name for name in table.names if name not in table.unnamed]
    rows: list[list[str]] = []
    for batch in Reader(table, options).read([], names):
        columns = [batch.texts[name].map_cells(str.strip, object) for name in names]
        rows += [list(row) for row in zip(*columns, strict=True) if any(row)]
    return names, rows


def _erase_codes(column: AnyArray, keys: set[str]) -> AnyArray:
    """Make the cells missing that equal one of the case-folded codes, as text or as numbers."""
    parsed = (parse_number(key, ".") for key in keys if not is_missing_number(key))
    numbers = [number for number in parsed if number is not None]
    if column.dtype != object:
        is_code = np.zeros(len(column), bool)
        for number in numbers:
            is_code |= column == number  # compares in the column's precision
        return fill_null_numbers(column, is_code) if is_code.any() else column

    def erase_code(cell: str) -> str:
        # 1.000 may be a thousand, so it is compared only after the column is parsed.
        value = parse_number(cell, ".") if numbers and cell[-4:-3] != "." else None
        return "" if fold_case(cell) in keys or value in numbers else cell

    return TextColumn.from_array(column).map_cells(erase_code, object)

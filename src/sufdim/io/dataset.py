"""The entry point for every table: a table and the roles of its columns give a `Dataset`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sufdim.data import check_indexes_aligned, is_data_frame, is_missing, validate_response
from sufdim.io.dataframes import DaskTable, NamedColumns, convert_to_column, split_columns
from sufdim.io.design import Design, ReadStatistics, SampleBlock
from sufdim.io.formats import is_dask_frame, is_file_input, load_example, open_frame, open_table
from sufdim.io.missing import MAX_DROPPED_FRACTION
from sufdim.io.options import ColumnRoles, ReadOptions
from sufdim.io.parsing import normalize_whitespace
from sufdim.io.planning import fit_design
from sufdim.io.reader import Reader
from sufdim.io.roles import resolve_roles
from sufdim.io.table import DeclaredType, RawTable
from sufdim.io.type_inference import MAX_SPARSE_LEVELS
from sufdim.utils.errors import Finding, InputError

# The roles that may be given as values, with the parameter that passes each.
_PARAMETERS = {
    "response": "y",
    "weights": "sample_weight",
    "given": "given",
    "groups": "groups",
    "event": "event",
}


@dataclass(frozen=True, eq=False)
class DatasetPart:
    """Consecutive rows of a dataset. Its blocks may be empty, since their statistics count."""

    design: Design
    table: RawTable

    def iterate_blocks(self, predictors: bool = True) -> Iterator[SampleBlock]:
        return self.design.read_part(self.table, predictors)


class Dataset:
    """A table with a role for each column, to be read whole or in blocks, any number of times."""

    def __init__(self, reader: Reader, roles: ColumnRoles) -> None:
        reader.check_na_columns()
        head = reader.head
        if not len(head) or (head.is_blank is not None and head.is_blank.all()):
            raise InputError("empty_table.header_only", table=reader.table.label)
        self._reader = reader
        self._roles = resolve_roles(reader, roles)
        self._design: Design | None = None
        self._statistics: ReadStatistics | None = None

    @property
    def estimated_rows(self) -> int:
        return self._reader.table.n_rows

    @property
    def estimated_bytes(self) -> int:
        """The approximate size of the result of `load`."""
        return 8 * self.estimated_rows * (len(self._roles.numbers) + len(self._roles.texts))

    @property
    def dask_frame(self) -> Any:
        """The Dask frame, if that is the table, and otherwise None."""
        table = self._reader.table
        return table.frame if isinstance(table, DaskTable) else None

    @property
    def design(self) -> Design:
        """The rules for this table. Before `load`, text columns cost a pass to find levels."""
        self._design = self._design or fit_design(self._reader, self._roles)
        return self._design

    @property
    def findings(self) -> list[Finding]:
        """What was left out, imputed and encoded. This costs a pass if none has finished yet."""
        statistics = self._statistics or sum(
            (block.statistics for block in self._run_pass(self._reader)), ReadStatistics()
        )
        return [*statistics.findings, *self.design.findings]

    def load(self) -> SampleBlock:
        """Read all the usable rows into memory, in a single pass over the table."""
        roles = self._roles
        texts = list(dict.fromkeys(filter(None, [*roles.texts, roles.groups])))
        cached = self._reader.cache_columns(roles.numbers, texts)
        self._design = self._design or fit_design(cached, roles)
        [block] = self._run_pass(cached)
        return block

    def iterate_blocks(self, predictors: bool = True) -> Iterator[SampleBlock]:
        """Make one pass over the usable rows, in bounded memory. No block is empty.

        A pass without `predictors` is cheaper, but may keep rows that lack them.
        """
        reader = self._reader
        blocks = self._run_pass(reader) if predictors else self.design.iterate_blocks(reader, False)
        return (block for block in blocks if block.statistics.kept)

    def read_head(self) -> SampleBlock | None:
        """Return the usable rows among the first few, if there are any, without a pass."""
        blocks = self.design.iterate_blocks(self._reader.limit_to_head())
        return next((block for block in blocks if block.statistics.kept), None)

    def list_parts(self) -> list[DatasetPart]:
        """Split a file into consecutive parts that other processes can read independently."""
        return [DatasetPart(self.design, table) for table in self._reader.table.split()]

    def record_statistics(self, statistics: ReadStatistics) -> None:
        """Check and record the ordered sum of all blocks' statistics, from an external pass."""
        statistics.check(self._reader.table)
        self._statistics = statistics

    @property
    def has_provisional_design(self) -> bool:
        """Whether rows that a stream has not read yet may still call for imputation."""
        return self._reader.options.missing == "auto" and not self.design.selection.imputed

    def revise_design(self) -> bool:
        """Impute after all if a finished pass dropped too many rows, and return whether so."""
        counts = self._statistics or ReadStatistics()
        if counts.incomplete <= MAX_DROPPED_FRACTION * (counts.incomplete + counts.kept):
            return False
        design = fit_design(self._reader, self._roles, counts_all_rows=True)
        if design.selection.imputed:
            self._design, self._statistics = design, None
        return self._design is design

    def _run_pass(self, reader: Reader) -> Iterator[SampleBlock]:
        statistics = ReadStatistics()
        for block in self.design.iterate_blocks(reader):
            statistics += block.statistics
            yield block
        self.record_statistics(statistics)


def open_dataset(data: Any, roles: ColumnRoles, options: ReadOptions | None = None) -> Dataset:
    """Open a path, "-" for standard input, a data frame, a dictionary of columns or an array.

    Examples
    --------
    >>> table = {"id": range(6), "g": list("aabbcc"), "y": [3, 1, 4, None, 5, 9]}
    >>> dataset = open_dataset(table, ColumnRoles(response="Y"))
    >>> sample = dataset.load().sample
    >>> sample.predictors.names, sample.row_numbers
    (('g=b', 'g=c'), array([1, 2, 3, 5, 6]))
    >>> dataset.findings[0].message
    'Left out 1 of 6 rows for missing values in y (1).'
    """
    options = options or ReadOptions()
    if getattr(getattr(roles.response, "dtype", None), "names", None):
        response = validate_response(roles.response, roles.event)
        roles = replace(roles, response=response.values, event=response.event)
    values = {role: getattr(roles, role) for role in _PARAMETERS}
    if is_file_input(data) or is_dask_frame(data):
        for role, value in values.items():
            if not _are_column_names(value, None):
                raise InputError("invalid_roles.values", parameter=_PARAMETERS[role])
        return Dataset(Reader(open_table(data, options), options), roles)
    check_indexes_aligned({"X": data} | {_PARAMETERS[role]: v for role, v in values.items()})
    columns = split_columns(data)
    n_rows = len(columns[0][1]) if columns else 0
    attached = [role for role, value in values.items() if not _are_column_names(value, n_rows)]
    values |= {role: _attach_values(columns, values[role], role) for role in attached}
    table = open_frame(data, columns, options)
    if "response" in attached and _are_digit_labels(roles.response):
        name = normalize_whitespace(values["response"][0])
        table.declared_types.setdefault(name, DeclaredType("category"))
    return Dataset(Reader(table, options), replace(roles, **values))


def open_example(
    name: str, roles: ColumnRoles | None = None, options: ReadOptions | None = None
) -> Dataset:
    """Open "diabetes", "wine" or "breast_cancer", with its usual response unless one is named."""
    columns, response = load_example(name)
    roles = roles or ColumnRoles()
    if not roles.response and not (roles.formula or "").rpartition("~")[0].strip():
        roles = replace(roles, response=response)
    return open_dataset(columns, roles, options)


def _are_column_names(value: Any, n_rows: int | None) -> bool:
    if isinstance(value, list | tuple) or type(value).__name__ == "Index":
        return not len(value) or (len(value) != n_rows and all(isinstance(v, str) for v in value))
    return value is None or isinstance(value, str | int | np.integer)


def _are_digit_labels(y: Any) -> bool:
    """Tell labels such as "0" to "9", which the estimators also take for classes, from amounts."""
    values = np.asarray(y)
    if values.ndim > 1 or values.dtype.kind not in "OUT":
        return False
    labels = {label for label in set(values.tolist()) if not is_missing(label)}
    is_repeated = len(labels) <= min(MAX_SPARSE_LEVELS, len(values) / 2)
    return is_repeated and all(isinstance(label, str) and label.isdecimal() for label in labels)


def _attach_values(columns: NamedColumns, values: Any, role: str) -> list[str]:
    """Append values that were passed beside the table to its columns, and return their names."""
    prefix = "y" if role == "response" else role
    if is_data_frame(values) or getattr(convert_to_column(values, 2), "ndim", 1) == 2:
        added = split_columns(values, prefix)
    else:
        added = [(str(getattr(values, "name", None) or prefix), convert_to_column(values))]
    names = []
    for name, column in added:
        existing = dict(columns).get(name)
        # frame["y"] passed beside the frame is that column, which must not also be a predictor.
        if existing is None or not _are_equal(existing, column):
            while name in dict(columns):
                name += "_"
            columns.append((name, column))
        names.append(name)
    return names


def _are_equal(first: Any, second: Any) -> bool:
    a, b = np.asarray(first), np.asarray(second)
    if a.dtype.kind == b.dtype.kind == "f":
        return np.array_equal(a, b, equal_nan=True)
    return np.array_equal(a.astype(str), b.astype(str))

"""How the columns of a table become predictors, as plain data that a saved model can hold."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from sufdim.data import reduce_columns
from sufdim.io.dataframes import convert_to_column
from sufdim.io.expressions import (
    LEAVES,
    Expression,
    Levels,
    deserialize_expression,
    evaluate_expression,
    is_indicator,
    list_columns,
    rename_columns,
    serialize_expression,
)
from sufdim.io.formats import open_table
from sufdim.io.missing import MISSING_LEVEL, Imputer
from sufdim.io.options import ReadOptions
from sufdim.io.parsing import (
    TextColumn,
    format_cell,
    is_case_insensitive,
    make_label_key,
    normalize_whitespace,
    parse_label,
)
from sufdim.io.reader import ColumnFormat, Reader
from sufdim.io.table import Batch, TypedColumn
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import AnyArray, BoolArray, FloatArray, IntArray

BLOCK_CELLS = 4_000_000
UNSEEN = -1  # the code of a label that is not a level
MAX_LISTED_UNSEEN = 100


@dataclass(frozen=True, eq=False)
class EncodedBlock:
    """The predictors of consecutive rows of new data. An unusable row is all NaN.

    Attributes
    ----------
    values : ndarray of shape (n, p)
    row_numbers : ndarray of shape (n,)
    kept : dict
        The columns named in `keep`, for `write_table`.
    strata : ndarray of shape (n,) or None
        The codes of `Sample.strata`, if requested. An unusable row has code 0.
    unseen : Counter
        The number of rows by column and label, for labels that are not levels.
    unseen_count : int
        The number of rows that are unusable only because of such labels.
    """

    values: FloatArray
    row_numbers: IntArray
    kept: dict[str, TypedColumn]
    strata: IntArray | None
    unseen: Counter[tuple[str, str]]
    unseen_count: int


@dataclass(frozen=True)
class PredictorEncoding:
    """The columns that a model reads, and the predictors that it computes from them.

    Examples
    --------
    >>> encoding = PredictorEncoding({"g": ("a", "b")}, {"g=b": ("level", "g", 1)})
    >>> PredictorEncoding.from_dict(encoding.to_dict()).apply({"G": ["b", "a", None]}).ravel()
    array([ 1.,  0., nan])
    """

    columns: Mapping[str, Levels]
    predictors: Mapping[str, Expression]
    imputer: Imputer | None = None  # of the predictors that precede the missingness indicators
    given: Mapping[str, Levels] = field(default_factory=dict)
    strata: tuple[int, ...] = ()  # the combinations of `given` levels, by `compute_stratum_keys`
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    text_encoding: str | None = None
    separator: str | None = None
    has_exact_labels: bool = True  # version 1 files took 1.10 for the level 1.1

    @classmethod
    def from_numeric_names(cls, names: Sequence[object]) -> PredictorEncoding:
        """Use each of these columns as it is."""
        labels = list(map(str, names))
        return cls(dict.fromkeys(labels), {label: ("column", label) for label in labels})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.predictors)

    @property
    def indicators(self) -> tuple[bool, ...]:
        """Whether each predictor marks a level or missingness."""
        return tuple(map(is_indicator, self.predictors.values()))

    @cached_property
    def origins(self) -> tuple[tuple[str, ...], ...]:
        """The columns that each predictor is computed from."""
        return tuple(tuple(list_columns(expression)) for expression in self.predictors.values())

    @property
    def variables(self) -> dict[str, tuple[int, ...]]:
        """For each column, the indices of the predictors that are computed from it."""
        indices = defaultdict(list)
        for index, names in enumerate(self.origins):
            for name in names:
                indices[name].append(index)
        return {name: tuple(indices[name]) for name in self.columns}

    def with_strata(
        self, names: Sequence[str], labels: Sequence[Sequence[object]]
    ) -> PredictorEncoding:
        """Add `given` columns, from the tuple of their labels for each stratum code."""
        rows = [[parse_label(format_cell(label)) or str(label) for label in row] for row in labels]
        columns = list(zip(*rows, strict=True))
        levels = [tuple(dict.fromkeys(column)) for column in columns]
        codes = [list(map(own.index, column)) for own, column in zip(levels, columns, strict=True)]
        keys = np.ravel_multi_index(codes, list(map(len, levels)))
        given = dict(zip(names, levels, strict=True))
        return replace(self, given=given, strata=tuple(np.asarray(keys).tolist()))

    def apply(self, data: Any, options: ReadOptions | None = None) -> FloatArray:
        """Return one row of predictors for each row of new data, all NaN if it is unusable."""
        blocks = [block.values for block in self.iterate_blocks(data, options)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def invert(self, values: FloatArray) -> dict[str, AnyArray]:
        """Return the columns nearest to these predictors: numbers, and the labels of levels."""
        for name, expression in self.predictors.items():
            if not isinstance(expression, tuple) or expression[0] not in LEAVES:
                raise InputError("not_invertible", name=name)
        positions = {expression: j for j, expression in enumerate(self.predictors.values())}
        columns = {}
        for name, levels in self.columns.items():
            if levels is None:
                columns[name] = values[:, positions["column", name]]
                continue
            indicators = values[:, [positions["level", name, k] for k in range(1, len(levels))]]
            codes = np.column_stack([1 - indicators.sum(axis=1), indicators]).argmax(axis=1)
            labels = [None if level == MISSING_LEVEL else level for level in levels]
            columns[name] = np.array(labels, dtype=object)[codes]
            columns[name][np.isnan(indicators).any(axis=1)] = None
        return columns

    def iterate_blocks(
        self, data: Any, options: ReadOptions | None = None, keep: Any = None, strata: bool = False
    ) -> Iterator[EncodedBlock]:
        """Encode new data block by block, matching its columns by name.

        The data are any table, or one row as a dictionary or a series. An array must hold exactly
        `columns`. With `strata`, the `given` columns are read too.
        """
        options = options or ReadOptions()
        options = replace(
            options,
            encoding=options.encoding or self.text_encoding,
            separator=options.separator or self.separator,
        )
        encoding = self if strata else replace(self, given={}, strata=())
        reader = Reader(open_table(self._attach_names(data), options), options)
        reader.check_na_columns()
        encoding = encoding._match_columns(reader)
        kept_names = reader.names.find_all(keep)
        block = None
        for block in encoding._encode(Reader(reader.table, options, encoding.formats), kept_names):
            yield block
        if block is None:
            raise InputError("empty_table.header_only", table=reader.table.label)

    def compute_predictors(self, reader: Reader, batch: Batch, used: BoolArray) -> list[AnyArray]:
        """Return the predictors of a batch. They are valid, and imputed, in the `used` rows."""
        items = self.predictors.items()
        columns = [compute_variable(reader, batch, *item, used) for item in items]
        if self.imputer is None or not batch.missing_masks:
            return columns
        rows = np.flatnonzero(used & batch.mask_missing(self.columns))
        origins = self.origins[: len(self.imputer.mean)]
        incomplete = [j for j, names in enumerate(origins) if batch.missing_masks.keys() & names]
        for j in incomplete:
            columns[j] = np.where(batch.mask_missing(origins[j]), np.nan, columns[j].astype(float))
        step = max(BLOCK_CELLS // len(origins), 100)
        for index in (rows[start : start + step] for start in range(0, len(rows), step)):
            selected = [column[index] for column in columns[: len(origins)]]
            imputed = self.imputer.transform(np.array(selected, dtype=float).T)
            for j in incomplete:
                columns[j][index] = imputed[:, j]
        return columns

    def to_dict(self) -> dict[str, Any]:
        """Return the encoding as JSON values."""
        return {
            "columns": _serialize_columns(self.columns),
            "predictors": [
                {"name": name, "value": serialize_expression(expression)}
                for name, expression in self.predictors.items()
            ],
            "imputation": self.imputer and self.imputer.to_dict(),
            "given": _serialize_columns(self.given),
            "strata": list(self.strata),
            "formats": [{"name": name, **item.to_dict()} for name, item in self.formats.items()],
            "text_encoding": self.text_encoding,
            "separator": self.separator,
            "exact_labels": self.has_exact_labels,
        }

    @classmethod
    def from_dict(cls, data: Any) -> PredictorEncoding:
        """Rebuild an encoding from `to_dict`. Version 1 files have only columns and predictors."""
        try:
            columns = _deserialize_columns(data["columns"])
            predictors = {
                name: deserialize_expression(entry["value"], columns)
                for name, entry in _index_by_name(data["predictors"]).items()
            }
            if not predictors or not all(map(list_columns, predictors.values())):
                raise ValueError("a predictor reads no column")
            imputer = None
            if data.get("imputation") is not None:
                indicators = {("missing", name) for name in columns}
                count = sum(value not in indicators for value in predictors.values())
                imputer = Imputer.from_dict(data["imputation"], count)
            given = _deserialize_columns(data.get("given", []))
            strata = tuple(data.get("strata", ()))
            keys = range(math.prod(len(levels or ()) for levels in given.values()))
            is_valid = sorted(strata) == sorted({k for k in strata if type(k) is int and k in keys})
            if not is_valid or bool(given) != bool(strata):
                raise ValueError("the strata do not match the given columns")
            entries = _index_by_name(data.get("formats", []))
            formats = {name: ColumnFormat.from_dict(entry) for name, entry in entries.items()}
            options = ReadOptions(
                encoding=data.get("text_encoding"), separator=data.get("separator")
            )
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            if type(error) is ValueError:
                raise InputError("damaged_encoding", reason=str(error)) from error
            raise InputError("damaged_encoding.structure") from error
        return cls(
            columns,
            predictors,
            imputer,
            given,
            strata,
            formats,
            options.encoding,
            options.separator,
            data.get("exact_labels") is True,
        )

    def _attach_names(self, data: Any) -> Any:
        """Name the columns of an array, and turn a single row into a table."""
        if type(data).__name__ == "Series" and hasattr(data, "iloc"):
            is_named = data.index.dtype.kind == "O" or {*self.columns} <= {*map(str, data.index)}
            data = dict(data.items()) if is_named else data.to_numpy()
        elif hasattr(data, "iloc") and not hasattr(data, "npartitions"):
            # An estimator names the columns x0, x1... if a frame's labels are not strings.
            has_labels = any(isinstance(label, str) for label in data.columns)
            if not has_labels and [*self.columns] == [f"x{j}" for j in range(data.shape[1])]:
                return data.set_axis(list(self.columns), axis=1)
        is_records = isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)
        if is_records or not isinstance(data, np.ndarray | list | tuple):
            return data
        array = np.atleast_2d(convert_to_column(data, max_dimensions=2))
        if array.dtype.names:
            return data
        if array.shape[1] != len(self.columns):
            raise InputError("wrong_array_width", width=array.shape[1], names=list(self.columns))
        return dict(zip(self.columns, array.T, strict=True))

    def _match_columns(self, reader: Reader) -> PredictorEncoding:
        """Return this encoding under the names that the reader's table has for its columns."""
        required = [*self.columns, *self.given]
        exact = set(map(normalize_whitespace, required)).intersection(reader.table.names)
        names = {name: reader.names.find(name, is_model_column=True) for name in required}
        for name, match in names.items():
            if match in exact and match != normalize_whitespace(name):
                table = reader.table.label
                raise InputError("unknown_column.case", name=name, other=match, table=table)
        return replace(
            self,
            columns={names[name]: levels for name, levels in self.columns.items()},
            predictors={k: rename_columns(value, names) for k, value in self.predictors.items()},
            given={names[name]: levels for name, levels in self.given.items()},
            formats={names[name]: item for name, item in self.formats.items() if name in names},
        )

    def _encode(self, reader: Reader, kept_names: Sequence[str]) -> Iterator[EncodedBlock]:
        step = max(BLOCK_CELLS // len(self.predictors), 100)
        columns = {**self.columns, **self.given}
        required = self.given if self.imputer else columns
        batches = iterate_coded_batches(
            reader, columns, (), kept_names, bool(self.imputer), self.has_exact_labels
        )
        for batch in batches:
            is_complete = ~batch.mask_missing(required)
            if batch.is_blank is not None:
                is_complete &= ~batch.is_blank
            used, unseen, strata = self._exclude_unseen(batch, is_complete)
            predictors = self.compute_predictors(reader, batch, used)
            kept = {name: reader.get_typed_column(batch, name) for name in kept_names}
            for start in range(0, len(batch), step):
                part = slice(start, start + step)
                selected = [column[part] for column in predictors]
                values = np.array(selected, dtype=float).T
                values[~used[part]] = np.nan
                yield EncodedBlock(
                    values,
                    batch.row_numbers[part],
                    {name: column.take(part) for name, column in kept.items()},
                    None if strata is None else strata[part],
                    Counter() if start else unseen,
                    int(np.count_nonzero(is_complete[part] & ~used[part])),
                )

    def _exclude_unseen(
        self, batch: Batch, is_complete: BoolArray
    ) -> tuple[BoolArray, Counter[tuple[str, str]], IntArray | None]:
        """Return a mask of the usable rows, the counts of unseen labels, and the strata."""
        used, unseen = is_complete.copy(), Counter[tuple[str, str]]()
        for name, text in batch.texts.items():
            if (is_unseen := is_complete & (batch.columns[name] == UNSEEN)).any():
                used &= ~is_unseen
                counts = Counter(text.codes[is_unseen].tolist()).most_common(MAX_LISTED_UNSEEN)
                unseen += Counter({(name, text.cells[code].strip()): k for code, k in counts})
        if not self.given:
            return used, unseen, None
        keys = np.full(len(batch), self.strata[0])
        keys[used] = compute_stratum_keys(batch, self.given, used)
        is_new = ~np.isin(keys, self.strata)
        labels = format_strata(self.given, keys[is_new].tolist())
        unseen.update((", ".join(self.given), label) for label in labels)
        keys[is_new], order = self.strata[0], np.argsort(self.strata)
        return used & ~is_new, unseen, order[np.searchsorted(self.strata, keys, sorter=order)]


def describe_unseen(unseen: Counter[tuple[str, str]], row_count: int) -> Finding:
    """Describe the rows that have no result, given the sums of the blocks' counts."""
    labels = [f"{name} '{label[:60]}' ({count:,})" for (name, label), count in unseen.most_common()]
    return Finding("unseen_levels", row_count=row_count, labels=labels)


def iterate_coded_batches(
    reader: Reader,
    columns: Mapping[str, Levels],
    texts: Sequence[str] = (),
    unparsed: Sequence[str] = (),
    has_missing_levels: bool = False,
    has_exact_labels: bool = True,
) -> Iterator[Batch]:
    """Make one pass in which categories become codes, and the sums and missing masks are filled."""
    numbers = [name for name, levels in columns.items() if levels is None]
    categories = {name: levels for name, levels in columns.items() if levels is not None}
    matchers = {
        name: _LevelMatcher(levels, has_missing_levels) for name, levels in categories.items()
    }
    for batch in reader.read(numbers, list(dict.fromkeys([*categories, *texts])), unparsed):
        for name, matcher in matchers.items():
            reader.check_error_values(name, batch)
            batch.columns[name] = matcher.encode(batch.texts[name], has_exact_labels)
        with np.errstate(all="ignore"):
            batch.sums.update(reduce_columns(np.add, batch.columns))
            for name in batch.columns:
                if not math.isfinite(batch.sums[name]):
                    _record_missing(reader, batch, name)
        yield batch


def compute_variable(
    reader: Reader, batch: Batch, name: str, expression: Expression, used: BoolArray
) -> AnyArray:
    """Evaluate an expression, which must be finite in the `used` rows that have its columns."""
    values: AnyArray = evaluate_expression(expression, batch.columns)
    if isinstance(expression, tuple) and expression[0] not in LEAVES:
        names = list_columns(expression)
        if (is_invalid := used & ~np.isfinite(values) & ~batch.mask_missing(names)).any():
            index = int(is_invalid.argmax())
            inputs = [f"{column} is {batch.columns[column][index]:g}" for column in names]
            raise InputError(
                "undefined_term", name=name, at=reader.locate(batch, index), inputs=inputs
            )
    return values


def compute_stratum_keys(batch: Batch, given: Mapping[str, Levels], index: Any) -> IntArray:
    """Return one number for each selected row's combination of levels."""
    codes = [batch.columns[name][index].astype(np.intp) for name in given]
    return np.asarray(np.ravel_multi_index(codes, [len(levels or ()) for levels in given.values()]))


def format_strata(given: Mapping[str, Levels], keys: Sequence[int]) -> list[str]:
    """Return the label of each key, such as ``Sex=0, Sport=row``."""
    levels = [value or () for value in given.values()]
    if not keys:
        return []
    codes = np.array(np.unravel_index(keys, list(map(len, levels)))).tolist()
    parts = [
        [f"{name}={labels[code]}" for code in column]
        for name, labels, column in zip(given, levels, codes, strict=True)
    ]
    return list(map(", ".join, zip(*parts, strict=True)))


class _LevelMatcher:
    """Finds a cell's level by its exact label, or else by a key that only one level has."""

    def __init__(self, levels: Sequence[str], has_missing_level: bool) -> None:
        self._codes = self._index_levels(levels, parse_label) | self._index_levels(levels, str)
        self._codes_by_key = self._index_levels(levels, make_label_key)
        self._codes_by_value = self._index_levels(levels, _parse_level_number)
        self._missing_code = self._codes.get(MISSING_LEVEL) if has_missing_level else None

    def encode(self, text: TextColumn, has_exact_labels: bool) -> AnyArray:
        def find_code(cell: str) -> float:
            label = parse_label(cell)
            if (code := self._codes.get(label or cell.strip())) is not None:
                return code
            if label is None:
                return math.nan if self._missing_code is None else self._missing_code
            if text.is_numeric or (not has_exact_labels and re.fullmatch(r"-?\d+\.\d+", label)):
                return self._codes_by_value.get(_parse_level_number(label), UNSEEN)
            key = make_label_key(label) if is_case_insensitive(label) else None
            return self._codes_by_key.get(key, UNSEEN)

        return text.map_cells(find_code)

    @staticmethod
    def _index_levels(levels: Sequence[str], make_key: Callable[[str], Any]) -> dict[Any, int]:
        keys = list(map(make_key, levels))
        counts = Counter(keys)
        return {key: code for code, key in enumerate(keys) if key is not None and counts[key] == 1}


def _parse_level_number(label: str) -> Decimal | None:
    number = label.replace(",", ".")
    return Decimal(number) if re.fullmatch(r"-?\d+(\.\d+)?", number) else None


def _record_missing(reader: Reader, batch: Batch, name: str) -> None:
    column = batch.columns[name]
    if (is_infinite := np.isinf(column)).any():
        index = int(is_infinite.argmax())
        location = reader.locate(batch, index)
        raise InputError("invalid_cell.infinite", name=name, cell=str(column[index]), at=location)
    batch.missing_masks[name] = np.isnan(column)
    batch.sums[name] = float(column[~batch.missing_masks[name]].sum(dtype=float))


def _serialize_columns(columns: Mapping[str, Levels]) -> list[dict[str, Any]]:
    return [{"name": name, "levels": levels and list(levels)} for name, levels in columns.items()]


def _deserialize_columns(data: Any) -> dict[str, Levels]:
    columns: dict[str, Levels] = {}
    for name, entry in _index_by_name(data).items():
        levels = entry["levels"]
        if levels is not None:
            if not (isinstance(levels, list) and levels and all(type(k) is str for k in levels)):
                raise ValueError("levels must be a list of strings")
            if len(set(levels)) != len(levels):
                raise ValueError("a level is repeated")
        columns[name] = levels and tuple(levels)
    return columns


def _index_by_name(data: Any) -> dict[str, Any]:
    entries = {entry["name"]: entry for entry in data}
    if len(entries) != len(data) or not all(isinstance(name, str) for name in entries):
        raise ValueError("names are missing or repeated")
    return entries

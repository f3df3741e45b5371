"""The fixed rules for one table, which turn any part of it into a `Sample`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from sufdim.data import (
    PredictorMatrix,
    Response,
    Sample,
    WeightType,
    get_precision,
    reduce_columns,
    validate_weights,
    view_as_matrix,
)
from sufdim.io.dataframes import FrameTable, split_columns
from sufdim.io.encoding import (
    UNSEEN,
    PredictorEncoding,
    compute_stratum_keys,
    compute_variable,
    format_strata,
    iterate_coded_batches,
)
from sufdim.io.expressions import Expression, Levels, evaluate_expression, list_columns
from sufdim.io.missing import find_missing_codes
from sufdim.io.options import ReadOptions
from sufdim.io.parsing import parse_label
from sufdim.io.reader import ColumnFormat, Reader
from sufdim.io.summary_rows import TableEnds
from sufdim.io.table import Batch, RawTable
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import BoolArray, IntArray

MIN_ROWS = 5
# Conventional: a shorter part of a table does not show the range of a column.
MIN_CODE_CHECK_ROWS = 100
_NO_CLUSTER = 0


@dataclass(frozen=True, eq=False)
class ReadStatistics:
    """Counts over some rows. The statistics of consecutive parts add."""

    rows: int = 0
    incomplete: int = 0
    kept: int = 0
    missing: Counter[str] = field(default_factory=Counter)  # the causes of incomplete rows
    ends: TableEnds = field(default_factory=TableEnds)

    def __add__(self, other: ReadStatistics) -> ReadStatistics:
        return ReadStatistics(
            self.rows + other.rows,
            self.incomplete + other.incomplete,
            self.kept + other.kept,
            self.missing + other.missing,
            self.ends + other.ends,
        )

    @property
    def findings(self) -> list[Finding]:
        findings = []
        if self.incomplete:
            causes = format_counts(self.missing)
            findings.append(
                Finding("incomplete_rows", count=self.incomplete, total=self.rows, causes=causes)
            )
        if zero_weight_count := self.rows - self.incomplete - self.kept:
            findings.append(Finding("zero_weights.rows", count=zero_weight_count))
        return findings

    def check(self, table: RawTable) -> None:
        """Refuse a whole table that has a summary row or too few usable rows."""
        self.ends.check(table)
        if self.kept < MIN_ROWS:
            causes = [finding for k, finding in table.missing_causes.items() if k in self.missing]
            raise InputError(
                "too_few_rows.table",
                table=table.label,
                count=self.kept,
                minimum=MIN_ROWS,
                findings=[*self.findings, *causes[:3]],
                has_missing=bool(self.incomplete),
            )


@dataclass(frozen=True, eq=False)
class SampleBlock:
    """The usable rows of a part of a table, and the statistics of all its rows."""

    sample: Sample
    statistics: ReadStatistics


@dataclass(frozen=True, eq=False)
class Selection:
    """The columns to read, and the rule for which rows are used."""

    columns: Mapping[str, Levels]
    weights: str | None = None
    groups: str | None = None
    weight_type: WeightType = "sampling"
    imputed: frozenset[str] = frozenset()  # columns that may be missing in a used row

    def iterate_batches(self, reader: Reader) -> Iterator[tuple[Batch, IntArray | None, BoolArray]]:
        """Yield each batch with its cluster codes, and a mask of the used rows."""
        texts = [self.groups] if self.groups else []
        for batch in iterate_coded_batches(reader, self.columns, texts, (), bool(self.imputed)):
            clusters = None
            if self.groups:
                clusters = batch.texts[self.groups].map_cells(_hash_cluster_label, np.int64)
                batch.missing_masks[self.groups] = clusters == _NO_CLUSTER
            used = self._mask_complete(batch)
            if self.weights is not None:
                self._check_weights(reader, batch, self.weights)
                used &= batch.columns[self.weights] > 0
            yield batch, clusters, used

    def compute_statistics(self, batch: Batch, used: BoolArray) -> ReadStatistics:
        """Count the rows of a batch that are left out, and their causes."""
        is_filled = np.ones_like(used) if batch.is_blank is None else ~batch.is_blank
        masks = {k: mask for k, mask in batch.missing_masks.items() if k not in self.imputed}
        return ReadStatistics(
            int(np.count_nonzero(is_filled)),
            int(np.count_nonzero(is_filled & ~self._mask_complete(batch))),
            int(np.count_nonzero(used)),
            +Counter({name: int((mask & is_filled).sum()) for name, mask in masks.items()}),
            TableEnds.from_batch(batch, is_filled),
        )

    def check_missing_codes(self, reader: Reader, batch: Batch) -> None:
        """Refuse values such as -999, unless the user declared that they are real."""
        names = (k for k, levels in self.columns.items() if levels is None and k != self.weights)
        columns = {k: batch.columns[k] for k in names if not reader.accepts_all_numbers(k)}
        minima, maxima = reduce_columns(np.fmin, columns), reduce_columns(np.fmax, columns)
        codes = {
            name: values
            for name, column in columns.items()
            if (values := find_missing_codes(column, [minima[name], maxima[name]]))
        }
        if codes:
            raise InputError("missing_code", names=list(codes), codes=list(codes.values()))

    def _mask_complete(self, batch: Batch) -> BoolArray:
        return ~batch.mask_missing(batch.missing_masks.keys() - self.imputed)

    def _check_weights(self, reader: Reader, batch: Batch, name: str) -> None:
        weights = batch.columns[name]
        faults = {"invalid_weight.negative": weights < 0}
        if self.weight_type == "frequency":
            faults["invalid_weight.fractional"] = weights % 1 > 0
        for key, is_invalid in faults.items():
            if is_invalid.any():
                index = int(is_invalid.argmax())
                raise InputError(
                    key, name=name, value=weights[index], at=reader.locate(batch, index)
                )


@dataclass(frozen=True, eq=False)
class Design:
    """Everything needed to read any part of one table alike. It holds no rows, and pickles."""

    options: ReadOptions
    formats: Mapping[str, ColumnFormat]
    selection: Selection
    encoding: PredictorEncoding
    response: Mapping[str, Expression]
    classes: tuple[str, ...] | None
    is_ordered: bool
    event: str | None = None
    event_labels: tuple[str, ...] = ()  # the levels of `event` that mark an uncensored time
    findings: tuple[Finding, ...] = ()

    @property
    def response_names(self) -> tuple[str, ...]:
        return tuple(self.response)

    @property
    def response_columns(self) -> set[str]:
        """The columns that a pass without predictors reads."""
        others = filter(None, [self.selection.weights, self.event])
        return {*list_columns(*self.response.values()), *self.given, *others}

    @property
    def given(self) -> tuple[str, ...]:
        return tuple(self.encoding.given)

    @property
    def strata(self) -> tuple[int, ...]:
        return self.encoding.strata

    @cached_property
    def given_labels(self) -> tuple[str, ...]:
        """The label of each code in `Sample.strata`, such as ``Sex=0, Sport=row``."""
        return tuple(format_strata(self.encoding.given, self.strata))

    def iterate_blocks(self, reader: Reader, predictors: bool = True) -> Iterator[SampleBlock]:
        """Make one pass over the table. A block may have no usable rows.

        Without `predictors` those columns are not read, so rows that lack them may stay.
        """
        design = self if predictors else self._drop_predictors()
        for batch, clusters, used in design.selection.iterate_batches(reader):
            # A cached table was checked as a whole when the design was fitted.
            if not reader.is_cached and len(batch) >= MIN_CODE_CHECK_ROWS:
                design.selection.check_missing_codes(reader, batch)
            used = used if predictors else design._mask_known(batch, used)
            yield design._make_block(reader, batch, clusters, used)

    def read_part(self, table: RawTable, predictors: bool = True) -> Iterator[SampleBlock]:
        """Make one pass over a part of the table, whose own first rows may be atypical."""
        return self.iterate_blocks(Reader(table, self.options, self.formats), predictors)

    def read_block(self, frame: Any, start: int = 0, predictors: bool = True) -> SampleBlock | None:
        """Read one partition, which follows `start` rows. An empty one gives None."""
        table = FrameTable(split_columns(frame), self.options.decimal or ".", start)
        return next(self.read_part(table, predictors), None)

    def compute_response(self, reader: Reader, batch: Batch, used: BoolArray) -> Response:
        """Return the response of the `used` rows."""
        index = slice(None) if used.all() else used
        items = self.response.items()
        columns = [compute_variable(reader, batch, *item, used)[index] for item in items]
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        precision = max(get_precision(column.dtype) for column in columns)
        event = None
        if self.event:
            levels = self.selection.columns[self.event] or ()
            codes = [code for code, level in enumerate(levels) if level in self.event_labels]
            event = np.isin(batch.columns[self.event][index], codes)
        values = np.ascontiguousarray(values, float)
        return Response(values, self.classes, self.is_ordered, precision, event)

    def _drop_predictors(self) -> Design:
        required = self.response_columns
        columns = {k: levels for k, levels in self.selection.columns.items() if k in required}
        return replace(
            self,
            selection=replace(self.selection, columns=columns),
            encoding=replace(self.encoding, columns={}, predictors={}, imputer=None),
        )

    def _mask_known(self, batch: Batch, used: BoolArray) -> BoolArray:
        """Exclude the rows whose class, stratum or response shows that they are incomplete."""
        known = used.copy()
        for name, levels in self.selection.columns.items():
            if levels is not None:
                known &= batch.columns[name] != UNSEEN
        for expression in self.response.values():
            known &= np.isfinite(evaluate_expression(expression, batch.columns))
        if self.given:
            keys = compute_stratum_keys(batch, self.encoding.given, known)
            known[known] = np.isin(keys, self.strata)
        return known

    def _make_block(
        self, reader: Reader, batch: Batch, clusters: IntArray | None, used: BoolArray
    ) -> SampleBlock:
        selection, index = self.selection, slice(None) if used.all() else np.flatnonzero(used)
        for name, levels in selection.columns.items():
            if levels is not None and (is_unseen := used & (batch.columns[name] == UNSEEN)).any():
                first = int(is_unseen.argmax())
                cell, location = batch.texts[name].get_cell(first), reader.locate(batch, first)
                raise InputError("invalid_cell.unseen", name=name, cell=cell, at=location)
        columns = tuple(c[index] for c in self.encoding.compute_predictors(reader, batch, used))
        response = self.compute_response(reader, batch, used)
        n_rows = len(response.values)
        weights = strata = None
        if selection.weights:
            weights = batch.columns[selection.weights][index].astype(float)
            if n_rows:  # only a whole table's weights can be rescaled
                weights = validate_weights(weights, selection.weight_type, reader.is_cached)
        if self.given:
            keys = compute_stratum_keys(batch, self.encoding.given, index)
            strata = np.searchsorted(self.strata, keys)
        data = view_as_matrix(columns) if columns else np.empty((n_rows, 0))
        sample = Sample(
            PredictorMatrix(data, self.encoding.names),
            response,
            weights,
            strata,
            None if clusters is None else clusters[index],
            batch.row_numbers[index],
            selection.weight_type,
        )
        return SampleBlock(sample, selection.compute_statistics(batch, used))


def format_counts(counts: Mapping[str, int]) -> list[str]:
    """List names with their counts, the largest first."""
    items = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [f"{name} ({count:,})" for name, count in items]


def _hash_cluster_label(cell: str) -> int:
    """Hash the label, so that parts agree on its code without sharing a list of all labels."""
    label = parse_label(cell)
    if label is None:
        return _NO_CLUSTER
    return int.from_bytes(blake2b(label.encode(errors="replace"), digest_size=7).digest()) + 1

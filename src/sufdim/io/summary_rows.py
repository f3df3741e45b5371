"""Detection of rows that hold totals or other statistics of the remaining rows.

Ratings, designed experiments and sparse counts often equal their sums or means by chance, so a
match without a label counts only in cells that the surrounding rows could not hold.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from sufdim.io.parsing import fold_case
from sufdim.io.table import Batch, RawTable
from sufdim.utils.errors import InputError, Message
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Conventional, all of them. tests/io/test_summary_rows.py has the designs that they must accept.
TESTED_ROWS = 4  # at each end, since totals often come with means and counts
REFERENCE_ROWS = 12  # at each end, to show what ordinary rows look like
MIN_REFERENCE_ROWS = 5
TESTED_COLUMNS = 20
ROUNDING_TOLERANCE = 2e-3  # relative; a total rounded to three digits is mostly within it
MIN_TOTAL_RATIO = 2.3  # to the largest reference value; a twofold dilution series stays below it
MEAN_TOLERANCE = 0.05  # relative to the range of the reference rows
MAX_LISTED_ROWS = 50

_TOTAL = r"totals?|totale|totaal|sums?|summe|somme|suma|gesamt|итого|合计|合計|总计"
_MEAN = r"means?|averages?|avg|mittelwert|moyenne"
_SPREAD = r"median|std|st\.? ?dev|std\.? ?dev|standard deviation"
_PREFIX = r"(?:grand |sub-? ?|column )?"
_SUMMARY = re.compile(rf"{_PREFIX}(?:{_TOTAL}|{_MEAN}|{_SPREAD})\b.{{0,20}}")
# Excludes what may be a name or a level, such as "Total Recall" or "average".
_CERTAIN_SUMMARY = re.compile(rf"{_PREFIX}(?:totals?|sum|gesamt|合计|合計|{_SPREAD})(?: ?[.:(].*)?")
_STATISTIC = re.compile(
    rf"(?:{_TOTAL}|{_MEAN}|{_SPREAD}|count|n|sd|sem?|var(?:iance)?|m(?:in|ax)(?:imum)?|[257][05]%)[.:]?"
)
_TOTAL_WORD = re.compile(rf"\b(?:sub|zwischen)?(?:{_TOTAL})\b", re.IGNORECASE)

type NumberedRow = tuple[int, FloatArray]
type ReadFunction = Callable[[Sequence[str], Sequence[str]], Iterator[Batch]]


@dataclass(frozen=True, eq=False)
class TableEnds:
    """The first and last rows of a part of a table, and its column sums. Consecutive parts add."""

    sums: FloatArray | float = 0.0
    counts: FloatArray | float = 0.0  # of the numbers in each sum
    rows: tuple[NumberedRow, ...] = ()

    @classmethod
    def from_batch(cls, batch: Batch, is_filled: BoolArray) -> TableEnds:
        start = max(len(batch) - 1000, 0)
        first, last = np.flatnonzero(is_filled[:1000]), start + np.flatnonzero(is_filled[start:])
        index = np.union1d(first[:REFERENCE_ROWS], last[-REFERENCE_ROWS:])
        names = [name for name in batch.columns if name not in batch.texts]
        ends = [batch.columns[name][index] for name in names]
        masks, row_count = batch.missing_masks, np.count_nonzero(is_filled)
        counts = [
            np.count_nonzero(is_filled & ~masks[name]) if name in masks else row_count
            for name in names
        ]
        sums = [batch.sums[name] for name in names]
        rows = zip(batch.row_numbers[index].tolist(), np.array(ends, dtype=float).T, strict=False)
        return cls(np.array(sums), np.array(counts, dtype=float), tuple(rows))

    def __add__(self, other: TableEnds) -> TableEnds:
        rows = self.rows + other.rows
        ends = rows[:REFERENCE_ROWS] + rows[REFERENCE_ROWS:][-REFERENCE_ROWS:]
        return TableEnds(self.sums + other.sums, self.counts + other.counts, ends)

    def check(self, table: RawTable) -> None:
        """Refuse a row at either end that holds the sums or the means of the others."""
        for rows, is_last in [(self.rows[::-1], True), (self.rows, False)]:
            sums, counts = self.sums, self.counts
            matrix = np.array([values for _, values in rows])
            for k, (row_number, values) in enumerate(rows[:-MIN_REFERENCE_ROWS][:TESTED_ROWS]):
                is_present = np.isfinite(values)
                sums, counts = sums - np.where(is_present, values, 0), counts - is_present
                is_total = _is_total_row(values, sums, matrix[k + 1 :])
                if is_total or _is_mean_row(values, sums / np.maximum(counts, 1), matrix[k + 1 :]):
                    evidence = Message(
                        "summary_evidence.values", is_total=is_total, is_last=is_last
                    )
                    raise make_summary_error(table, [row_number], evidence)


def is_summary_label(label: str) -> bool:
    """Tell whether this is a usual label for a row of totals or averages."""
    return bool(_SUMMARY.fullmatch(fold_case(label)))


def make_summary_error(
    table: RawTable, row_numbers: Sequence[int], evidence: Message
) -> InputError:
    """Describe rows that summarize the others."""
    return InputError(
        "summary_rows",
        at=table.locate_row(row_numbers[0]),
        evidence=evidence,
        rows=list(row_numbers[:MAX_LISTED_ROWS]),
        is_truncated=len(row_numbers) > MAX_LISTED_ROWS,
    )


def check_labeled_summaries(
    table: RawTable,
    read: ReadFunction,
    numbers: Sequence[str],
    cell_counts: Mapping[str, Mapping[str, int]],
) -> None:
    """Refuse rows such as "East Total" or "Mean", given the counts of each text column's cells."""
    numbers = numbers[:TESTED_COLUMNS]
    for name, counts in cell_counts.items():
        if numbers and (labels := set(filter(_TOTAL_WORD.search, counts))):
            _check_subtotals(table, read(numbers, [name]), name, labels)
        singletons = [cell for cell, count in counts.items() if count == 1 and len(cell) < 50]
        summaries = list(filter(is_summary_label, singletons))
        if any(map(_is_statistic_label, summaries)):
            statistics = set(filter(_is_statistic_label, singletons))
            _check_statistics_block(table, read([], [name]), name, statistics)
        for label in summaries if numbers and len(summaries) <= TESTED_ROWS else ():
            _check_last_rows(table, read(numbers, [name]), name, label)


def _is_statistic_label(label: str) -> bool:
    return bool(_STATISTIC.fullmatch(fold_case(label)))


def _mark_labels(
    batches: Iterator[Batch], name: str, labels: set[str]
) -> Iterator[tuple[IntArray, FloatArray, BoolArray]]:
    """Yield each batch's row numbers and values, and a mask of the rows with one of the labels."""
    for batch in batches:
        values = np.column_stack(list(batch.columns.values())).astype(float)
        values[np.isinf(values)] = np.nan
        yield batch.row_numbers, values, batch.texts[name].map_cells(labels.__contains__, bool)


def _check_subtotals(
    table: RawTable, batches: Iterator[Batch], name: str, labels: set[str]
) -> None:
    rows: list[int] = []
    labeled_sums = other_sums = np.zeros(1)
    sums_preceding_rows = False
    for row_numbers, values, is_labeled in _mark_labels(batches, name, labels):
        if is_labeled.any() and not rows:
            first = is_labeled.argmax()
            preceding_sums = other_sums + _sum_columns(values[:first])
            sums_preceding_rows = row_numbers[first] > 3 and _are_sums(
                values[first], preceding_sums
            )
        rows += row_numbers[is_labeled][: MAX_LISTED_ROWS + 1 - len(rows)].tolist()
        labeled_sums = labeled_sums + _sum_columns(values[is_labeled])
        other_sums = other_sums + _sum_columns(values[~is_labeled])
    # Many rows under one label are a class, whose sums may equal those of another class.
    if sums_preceding_rows or (len(rows) <= len(labels) and _are_sums(labeled_sums, other_sums)):
        raise make_summary_error(table, rows, Message("summary_evidence.subtotal", name=name))


def _check_statistics_block(
    table: RawTable, batches: Iterator[Batch], name: str, labels: set[str]
) -> None:
    """Refuse consecutive rows such as "count", "mean" and "max" at the end of the table."""
    rows, last = [], 0
    for batch in batches:
        rows += batch.row_numbers[batch.texts[name].map_cells(labels.__contains__, bool)].tolist()
        last = int(batch.row_numbers[-1])
    rows = [row for row in rows if last - row < REFERENCE_ROWS]
    if 1 in np.diff(rows):
        raise make_summary_error(table, rows, Message("summary_evidence.block", name=name))


def _check_last_rows(table: RawTable, batches: Iterator[Batch], name: str, label: str) -> None:
    """Refuse one of the last rows if it holds the means, or if its label is unambiguous."""
    row = last = 0
    row_values, sums, counts = np.full(1, np.nan), np.zeros(1), np.zeros(1)
    for row_numbers, values, is_labeled in _mark_labels(batches, name, {label}):
        if is_labeled.any():
            row, row_values = int(row_numbers[is_labeled][0]), values[is_labeled][0]
        preceding = values[row_numbers < row] if row else values
        sums = sums + np.nansum(preceding, axis=0)
        counts = counts + np.isfinite(preceding).sum(axis=0)
        last = int(row_numbers[-1])
    if last - row < TESTED_ROWS and (
        _CERTAIN_SUMMARY.fullmatch(fold_case(label))
        or _are_rounded_means(row_values, sums / np.maximum(counts, 1))
    ):
        evidence = Message("summary_evidence.label", name=name, label=label)
        raise make_summary_error(table, [row], evidence)


def _is_close(values: FloatArray, targets: FloatArray) -> BoolArray:
    return np.asarray(np.abs(values - targets) < ROUNDING_TOLERANCE * np.abs(targets))


def _sum_columns(values: FloatArray) -> FloatArray:
    sums: FloatArray = np.nansum(values, axis=0)
    return sums


def _are_sums(values: FloatArray, sums: FloatArray) -> bool:
    """Tell whether most of a row's numbers equal these sums, up to rounding."""
    is_informative = ~np.isin(values, (1, 2))  # sparse counts match these by chance
    count = np.count_nonzero(is_informative & _is_close(values, sums))
    return bool(count >= min(2, len(values)) and 2 * count > np.isfinite(values).sum())


def _are_rounded_means(values: FloatArray, means: FloatArray) -> bool:
    tolerance = np.maximum(_compute_resolution(values) * 0.51, ROUNDING_TOLERANCE * np.abs(means))
    return bool(np.isfinite(values).any() and not (np.abs(values - means) > tolerance).any())


def _is_total_row(values: FloatArray, sums: FloatArray, reference: FloatArray) -> bool:
    if not _are_sums(values, sums):
        return False
    largest = np.fmax.reduce(np.abs(reference))
    is_large = (np.abs(values) > MIN_TOTAL_RATIO * largest) & (largest > 0)
    # In a dilution series each value is twice the next, and nearly the sum of the rest.
    is_new = ~(_is_close(values, reference) | _is_close(values, 2 * reference)).any(axis=0)
    has_many_digits = _compute_resolution(values) < np.abs(values) / 100
    is_evidence = is_large | (is_new & has_many_digits & (len(values) > 1))
    return bool((_is_close(values, sums) & is_evidence).sum() >= min(2, len(values)))


def _is_mean_row(values: FloatArray, means: FloatArray, reference: FloatArray) -> bool:
    """Tell whether all the numbers are these means, with more digits than the reference rows."""
    ranges = np.fmax.reduce(reference) - np.fmin.reduce(reference)
    is_tested = np.isfinite(values) & (ranges > 0)
    values, means, ranges = values[is_tested], means[is_tested], ranges[is_tested]
    if len(values) < 2 or (np.abs(values - means) > MEAN_TOLERANCE * ranges).any():
        return False
    floor = 1e-7 * (np.abs(means) + ranges)  # the precision of float32
    resolution = np.maximum(_compute_resolution(values), floor)
    usual = np.maximum(_compute_resolution(reference[:, is_tested]).min(axis=0), floor)
    is_finer = (resolution < usual) | (resolution < 1e-5 * ranges)
    return bool((is_finer & (np.abs(values - means) <= resolution)).all())


def _compute_resolution(values: FloatArray) -> FloatArray:
    """Return the unit of each number's last digit: 0.01 for 3.25, and 1 for integers."""
    exponents = [
        Decimal(repr(v)).as_tuple().exponent if v % 1 > 0 else 0 for v in values.ravel().tolist()
    ]
    return np.asarray(10.0 ** np.reshape(exponents, values.shape))

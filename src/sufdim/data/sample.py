"""The one container of rows: predictors, response, weights, strata, clusters and row numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sufdim.data.duplicates import find_duplicate_rows, has_ties
from sufdim.data.predictors import PredictorMatrix, get_precision
from sufdim.utils.types import AnyArray, BoolArray, FloatArray, IntArray

type WeightType = Literal["sampling", "frequency"]

WEIGHT_TYPES: tuple[WeightType, ...] = ("sampling", "frequency")
# Copies that this many leading and this many evenly spaced rows miss leave about as many distinct
# rows, too many for their number to affect the slices.
COPY_PROBE_ROWS = 1_024


@dataclass(frozen=True, eq=False)
class Response:
    """Numbers of shape (n,) or (n, k), or codes of shape (n,) into `classes`, all as float64.

    Where `event` is False, the value is right-censored: the true one is larger.
    """

    values: FloatArray
    classes: tuple[Any, ...] | None = None
    ordered: bool = True
    precision: float = get_precision(np.dtype(float))
    event: BoolArray | None = None

    @property
    def columns(self) -> list[AnyArray]:
        """Each response, followed by the event indicator if there is one."""
        return [*np.atleast_2d(self.values.T), *([] if self.event is None else [self.event])]

    def take(self, index: IntArray | slice) -> Response:
        """Keep the rows at `index`."""
        event = take_optional(self.event, index)
        return Response(self.values[index], self.classes, self.ordered, self.precision, event)


@dataclass(frozen=True)
class RowCount:
    """The number of rows, and the sums of weights that give their effective number.

    Tuning choices, such as the number of slices, use `distinct_size` and `min_weight`. Those count
    the copies of a row as one row, so that weights give the same estimates as repeated rows.
    """

    n_rows: int
    total_weight: float
    squared_weight_sum: float
    is_frequency_weighted: bool
    min_weight: float = 1.0  # of a distinct row
    copy_factor: float = 1.0  # by how much merging copies multiplies squared_weight_sum

    @classmethod
    def from_weights(
        cls, n_rows: int, weights: FloatArray | None, weight_type: WeightType = "sampling"
    ) -> RowCount:
        if weights is None:
            return cls(n_rows, float(n_rows), float(n_rows), True)
        with np.errstate(over="ignore"):  # `check_weight_scale` reports it
            total, squares = float(weights.sum()), float(weights @ weights)
        if weight_type == "frequency":
            return cls(n_rows, total, squares, True)
        # The lower bound keeps ratios of weights finite.
        min_weight = max(float(weights.min(initial=np.inf)), 1e-100 * total)
        return cls(n_rows, total, squares, False, min_weight)

    @property
    def unit_weight(self) -> float:
        """The weight that counts as one row.

        Sampling weights have no natural scale, so they get the one under which they sum to Kish's
        effective sample size.
        """
        if self.is_frequency_weighted or not self.n_rows:
            return 1.0
        return self.squared_weight_sum / self.total_weight

    @property
    def effective_size(self) -> float:
        """The n of statistical formulas. It ignores clusters."""
        return self.total_weight / self.unit_weight

    @property
    def distinct_unit_weight(self) -> float:
        """The weight that counts as one distinct row."""
        return self.unit_weight * self.copy_factor

    @property
    def distinct_size(self) -> float:
        """The effective number of distinct rows."""
        return self.total_weight / self.distinct_unit_weight

    def __add__(self, other: RowCount) -> RowCount:
        return RowCount(
            self.n_rows + other.n_rows,
            self.total_weight + other.total_weight,
            self.squared_weight_sum + other.squared_weight_sum,
            self.is_frequency_weighted and other.is_frequency_weighted,
            min(self.min_weight, other.min_weight),
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Validated rows.

    Attributes
    ----------
    predictors : PredictorMatrix
    response : Response
    weights : ndarray or None
        Positive weights.
    strata : ndarray or None
        Codes of the levels of `given`.
    clusters : ndarray or None
        Codes of the levels of `groups`. Rows of one cluster may depend on one another.
    row_numbers : ndarray or None
        Each row's number in the user's table, from 1. None stands for 1 to n.
    weight_type : {"sampling", "frequency"}
        A frequency weight of k is k independent rows. Sampling weights have no scale.
    is_serial : bool
        The clusters are blocks of a series, coded in time order, so adjacent ones still correlate.
    """

    predictors: PredictorMatrix
    response: Response
    weights: FloatArray | None = None
    strata: IntArray | None = None
    clusters: IntArray | None = None
    row_numbers: IntArray | None = None
    weight_type: WeightType = "sampling"
    is_serial: bool = False

    @classmethod
    def concatenate(cls, samples: Sequence[Sample]) -> Sample:
        """Concatenate samples that have the same columns and codes."""
        first = samples[0]
        if len(samples) == 1:
            return first
        columns = map(np.concatenate, zip(*(s.predictors.columns for s in samples), strict=True))
        y = np.concatenate([sample.response.values for sample in samples])
        event = concatenate_optional([sample.response.event for sample in samples])
        is_numbered = any(sample.row_numbers is not None for sample in samples)
        return cls(
            PredictorMatrix(tuple(columns) or np.empty((len(y), 0)), first.predictors.labels),
            replace(first.response, values=y, event=event),
            concatenate_optional([sample.weights for sample in samples]),
            concatenate_optional([sample.strata for sample in samples]),
            concatenate_optional([sample.clusters for sample in samples]),
            np.concatenate([s.get_row_numbers() for s in samples]) if is_numbered else None,
            first.weight_type,
            first.is_serial,
        )

    @property
    def n_rows(self) -> int:
        return len(self.response.values)

    @cached_property
    def count(self) -> RowCount:
        return RowCount.from_weights(self.n_rows, self.weights, self.weight_type)

    @cached_property
    def count_with_copies(self) -> RowCount:
        """`count`, with the `min_weight` and `copy_factor` that copies of rows give."""
        count = self.count
        if self.weight_type == "frequency" or not self._may_have_copies():
            return count
        if (codes := self.find_copies()) is None:
            return count
        totals = np.bincount(codes, self.weights).astype(float)
        merged = RowCount.from_weights(len(totals), totals)
        copy_factor = merged.squared_weight_sum / count.squared_weight_sum
        return replace(count, min_weight=merged.min_weight, copy_factor=copy_factor)

    def find_copies(self) -> IntArray | None:
        """Return codes that join the copies of each row, or None if there are too few copies."""
        return self._copies

    @cached_property
    def _copies(self) -> IntArray | None:
        others = self.columns[self.predictors.n_columns :]
        return find_duplicate_rows(self.predictors.columns, others)

    def _may_have_copies(self) -> bool:
        """Rule out copies at a small fraction of the cost of a fit, from a probe if n is large."""
        n, y = self.n_rows, self.response.values
        index: IntArray | slice = slice(None)
        if n > 2 * COPY_PROBE_ROWS:
            spread = np.arange(COPY_PROBE_ROWS, n, n // COPY_PROBE_ROWS)
            index = np.concatenate([np.arange(COPY_PROBE_ROWS), spread])
        if not has_ties(y[index] if y.ndim == 1 else y[index, 0]):
            return False
        rows = self.predictors.take(index)
        with np.errstate(all="ignore"):
            keys = rows @ np.sqrt(np.arange(2.0, rows.shape[1] + 2))
            # BLAS may round the same row differently at different positions.
            if not has_ties(keys.astype(np.float32)):
                return False
        return isinstance(index, slice) or self.take(index).find_copies() is not None

    @property
    def normalized_weights(self) -> FloatArray:
        """Weights that sum to one."""
        return normalize_weights(self.weights, self.n_rows)

    @property
    def columns(self) -> list[AnyArray]:
        """The columns in which copies of a row are equal: predictors, response and strata."""
        strata = [] if self.strata is None else [self.strata]
        return [*self.predictors.columns, *self.response.columns, *strata]

    def get_row_numbers(self) -> IntArray:
        """Return each row's number in the user's table, from 1."""
        return np.arange(1, self.n_rows + 1) if self.row_numbers is None else self.row_numbers

    def take(self, index: IntArray | slice) -> Sample:
        """Keep the rows at `index`, with their row numbers and their codes unchanged."""
        if self.row_numbers is not None:
            row_numbers = self.row_numbers[index]
        elif isinstance(index, slice):
            row_numbers = np.arange(*index.indices(self.n_rows)) + 1
        else:
            row_numbers = self.get_row_numbers()[index] if index.dtype == bool else index + 1
        return Sample(
            self.predictors.subset(index),
            self.response.take(index),
            take_optional(self.weights, index),
            take_optional(self.strata, index),
            take_optional(self.clusters, index),
            row_numbers,
            self.weight_type,
            self.is_serial,
        )

    def renumber_clusters(self) -> Sample:
        """Give the clusters consecutive codes from 0, as after `validate_sample`."""
        if self.clusters is None:
            return self
        return replace(self, clusters=np.unique(self.clusters, return_inverse=True)[1])


def take_optional(column: Any, index: IntArray | slice) -> Any:
    """Index a column that may be None."""
    return None if column is None else column[index]


def concatenate_optional(parts: Sequence[Any]) -> Any:
    """Concatenate the parts of a column that may be None."""
    return None if parts[0] is None else np.concatenate(parts)


def normalize_weights(weights: FloatArray | None, n_rows: int) -> FloatArray:
    """Return weights that sum to one."""
    return np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()

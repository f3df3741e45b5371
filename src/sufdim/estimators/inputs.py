"""The columns that an estimator reads: categorical predictors, and the labels of strata."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Never, Self

import numpy as np
lazy import narwhals.stable.v2 as nw

from sufdim.data import (
    NUMERIC_KINDS,
    PredictorMatrix,
    Sample,
    check_indexes_aligned,
    encode_labels,
    is_data_frame,
    validate_predictors,
    validate_sample,
)
from sufdim.streaming import is_dask_collection, map_rows_lazily
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import AnyArray, FloatArray, IntArray
lazy from sufdim.io import PredictorEncoding, describe_unseen, fit_encoding

# These limits bound the rows that each Dask partition contributes to the choice of an encoding.
MIN_ENCODING_ROWS = 1_000
MAX_PARTITION_LEVELS = 10_000
# Up to this many rows, `DataFrame.dtypes` would be a tenth of a fit's time.
MAX_VIEWED_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class ColumnSchema:
    """The columns of the training X and, if any is not numeric, their encoding."""

    n_columns: int
    labels: tuple[str, ...] | None
    encoding: PredictorEncoding | None = None
    backend: Any = None  # the data frame library of X, if there is an encoding

    @classmethod
    def from_predictors(cls, predictors: PredictorMatrix) -> Self:
        return cls(predictors.n_columns, predictors.labels)

    def map_blocks(
        self, function: Callable[[PredictorMatrix, slice], AnyArray], X: Any
    ) -> tuple[AnyArray, list[Finding]]:
        """Concatenate ``function(predictors, row_range)`` over encoded blocks of rows in memory.

        The predictors of a row with an unseen category are NaN.
        """
        if self.encoding is None:
            return function(validate_predictors(X), slice(None)), []
        results, unseen, n_unseen, stop = [], Counter[Any](), 0, 0
        for block in self.encoding.iterate_blocks(X):
            if np.isnan(block.values[:, 0]).sum() > block.unseen_count:
                _raise_missing_value(X, self.encoding)
            start, stop = stop, stop + len(block.values)
            predictors = PredictorMatrix(block.values, self.encoding.names)
            results.append(function(predictors, slice(start, stop)))
            unseen.update(block.unseen)
            n_unseen += block.unseen_count
        return np.concatenate(results), [describe_unseen(unseen, n_unseen)] if n_unseen else []

    def encode_training_rows(self, X: Any) -> PredictorMatrix:
        """Return the predictors of rows in memory, refusing unseen categories."""
        values, findings = self.map_blocks(lambda predictors, _: np.asarray(predictors.data), X)
        if findings:
            raise InputError("unseen_levels.training", reason=findings[0])
        return PredictorMatrix(values, self.encoding.names if self.encoding else self.labels)

    def encode_lazily(self, X: Any) -> Any:
        """Return the predictors of a Dask frame as a Dask frame."""
        names = None if self.encoding is None else list(self.encoding.names)
        return X if names is None else map_rows_lazily(self._encode_partition, X, names)

    def _encode_partition(self, X: Any) -> FloatArray:
        return self.encode_training_rows(X).to_array()

    def decode(self, values: FloatArray) -> Any:
        """Invert `encode`, taking the nearest level of each category."""
        if self.encoding is None:
            return values
        return nw.from_dict(self.encoding.invert(values), backend=self.backend).to_native()


def fit_schema(X: Any) -> tuple[ColumnSchema | None, list[Finding]]:
    """Choose the encoding of a data frame; None if X is numeric or is no data frame."""
    if not (categorical := _list_categorical_columns(X)):
        return None, []
    frame = X
    if is_dask_collection(X):
        frame = X.map_partitions(_select_level_rows, categorical, meta=X).compute()
    encoding, findings = fit_encoding(frame)
    wrapped = nw.from_native(frame, eager_only=True)
    schema = ColumnSchema(
        len(wrapped.columns), get_column_names(frame), encoding, wrapped.implementation
    )
    # Encoding a category is routine, so it gets no warning; an excluded column does.
    return schema, [finding for finding in findings if finding.code != "categorical_columns"]


def validate_rows(
    schema: ColumnSchema | None, X: Any, y: Any, sample_weight: Any, given: Any, **options: Any
) -> Sample:
    """Call `validate_sample` on the encoded predictors."""
    if schema is not None and schema.encoding is not None:
        inputs = {"X": X, "y": y, "sample_weight": sample_weight, "given": given}
        check_indexes_aligned(inputs | options)
        X = schema.encode_training_rows(X)
    return validate_sample(X, y, sample_weight, given, **options)


def get_column_names(table: Any) -> tuple[str, ...] | None:
    """Return the column names of a data frame or the name of a series, if they are strings."""
    if hasattr(table, "chunks"):  # the name of a Dask array is that of its task
        return None
    if is_data_frame(table):
        names = nw.from_native(table, eager_only=True).columns
    elif hasattr(table, "columns") and table.ndim == 2:
        names = list(table.columns)
    else:
        names = [getattr(table, "name", None)]
    return tuple(names) if all(isinstance(name, str) and name for name in names) else None


def list_strata(given: Any) -> list[tuple[Any, ...]]:
    """Return the labels of each stratum, in the order of the codes of `encode_labels`."""
    if is_dask_collection(given) and hasattr(given, "drop_duplicates"):
        given = given.drop_duplicates().compute()
    elif is_dask_collection(given):
        given = given.compute()
    first_indices = np.unique(encode_labels(given, "given"), return_index=True)[1]
    # Without the dtype, a list that mixes numbers and strings would become all strings.
    labels = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    return list(map(tuple, labels.reshape(len(labels), -1)[first_indices].tolist()))


def encode_strata(given: Any, strata: tuple[tuple[Any, ...], ...]) -> IntArray:
    """Return each row's index in `strata`, or -1 if its labels are not there."""
    codes, distinct = encode_labels(given, "given"), list_strata(given)
    if len(distinct[0]) != len(strata[0]):
        raise InputError("given_mismatch.width", actual=len(distinct[0]), expected=len(strata[0]))
    indices = {labels: index for index, labels in enumerate(strata)}
    return np.array([indices.get(labels, -1) for labels in distinct])[codes]


def _list_categorical_columns(X: Any) -> list[Any]:
    if isinstance(X, np.ndarray):
        return []
    # pandas, Dask and Polars frames are inspected without narwhals, which would slow a small fit.
    if hasattr(type(X), "iloc") and X.ndim == 2:
        if hasattr(type(X), "to_numpy") and X.shape[1] > 1 and len(X) <= MAX_VIEWED_ROWS:
            # Several columns give a read-only view only if they are one block of one NumPy type.
            values = X.to_numpy()
            if values.dtype.kind in NUMERIC_KINDS and not values.flags.writeable:
                return []
        kinds = [dtype.kind for dtype in X.dtypes.tolist()]
        return [X.columns[j] for j, kind in enumerate(kinds) if kind not in NUMERIC_KINDS]
    is_polars = hasattr(type(X), "get_columns") and is_data_frame(X)
    if is_polars and all(dtype.is_numeric() for dtype in set(X.dtypes)):
        return []
    schema = nw.from_native(X, eager_only=True).schema if is_data_frame(X) else {}
    return [
        name for name, dtype in schema.items() if not (dtype.is_numeric() or dtype == nw.Boolean)
    ]


def _select_level_rows(partition: Any, columns: list[Any]) -> Any:
    """Keep the first rows of a pandas frame, and the first occurrence of each level."""
    mask = np.arange(len(partition)) < MIN_ENCODING_ROWS
    for name in columns:
        mask[np.flatnonzero(~partition[name].duplicated())[:MAX_PARTITION_LEVELS]] = True
    return partition[mask]


def _raise_missing_value(X: Any, encoding: PredictorEncoding) -> Never:
    """Name the first column with a missing value, and its first such row."""
    for column in nw.from_native(X, eager_only=True).iter_columns() if is_data_frame(X) else ():
        values = column.to_numpy()
        is_missing = (
            ~np.isfinite(values) if values.dtype.kind == "f" else column.is_null().to_numpy()
        )
        if str(column.name) in encoding.columns and is_missing.any():
            raise InputError("missing_predictor", name=column.name, row=int(is_missing.argmax()))
    raise InputError("missing_predictor.unlocated")

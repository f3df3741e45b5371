"""Validation of the per-row arguments of a fit, into a `Sample`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from sufdim.data.predictors import (
    check_finite,
    convert_to_numbers,
    get_precision,
    validate_predictors,
)
from sufdim.data.sample import WEIGHT_TYPES, Response, RowCount, Sample, WeightType
from sufdim.utils.errors import InputError
from sufdim.utils.types import AnyArray, BoolArray, FloatArray, IntArray
from sufdim.utils.validation import validate_choice

# Derived: fourth powers of weights within this factor of 1 stay far inside float64's range.
MAX_UNSCALED_WEIGHT = 1e30
# Derived: streamed weights cannot be rescaled, and the square of their sum must be representable.
MAX_TOTAL_WEIGHT = 1e120
# Derived: float64 holds every integer up to this one.
MAX_FREQUENCY = 2.0**53


def validate_sample(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    given: Any = None,
    *,
    groups: Any = None,
    event: Any = None,
    weight_type: str = "sampling",
    is_batch: bool = False,
) -> Sample:
    """Validate the arguments of a fit. Rows of zero weight are dropped.

    The weights of one batch among several (`is_batch`) keep their scale, however extreme.
    """
    weight_type = validate_choice("weight_type", weight_type, WEIGHT_TYPES)
    check_indexes_aligned(
        {"X": X, "y": y, "sample_weight": sample_weight, "given": given}
        | {"groups": groups, "event": event}
    )
    predictors, response = validate_predictors(X), validate_response(y, event)
    weights = None
    if sample_weight is not None:
        weights = validate_weights(sample_weight, weight_type, not is_batch)
    strata = None if given is None else encode_labels(given, "given")
    clusters = None if groups is None else encode_labels(groups, "groups")
    columns = {"y": response.values, "sample_weight": weights, "given": strata, "groups": clusters}
    check_lengths(predictors.n_rows, columns)
    sample = Sample(predictors, response, weights, strata, clusters, None, weight_type)
    if weights is None or weights.all():
        return sample
    predictors.check_finite()  # while row indices still match the user's
    return sample.take(np.flatnonzero(weights)).renumber_clusters()


def check_lengths(n_rows: int, columns: Mapping[str, AnyArray | None]) -> None:
    """Refuse a column whose length differs from that of X."""
    for name, values in columns.items():
        if values is not None and len(values) != n_rows:
            raise InputError("length_mismatch", n_rows=n_rows, name=name, length=len(values))


def check_indexes_aligned(inputs: Mapping[str, Any]) -> None:
    """Refuse pandas inputs whose indexes hold the same labels in different orders."""
    indexes = [(name, v.index) for name, v in inputs.items() if hasattr(type(v), "iloc")]
    for position, (name, index) in enumerate(indexes):
        for other_name, other in indexes[:position]:
            if index is other or len(index) != len(other) or index.equals(other):
                continue
            if index.nlevels == other.nlevels and index.isin(other).all() & other.isin(index).all():
                raise InputError("index_order_mismatch", name=name, other_name=other_name)


def check_sample_size(sample: Sample, wide: bool = False) -> None:
    """Refuse a constant response and, unless the method supports `wide` data, too few rows."""
    check_row_count(sample.n_rows, sample.predictors.n_columns, wide)
    y = sample.response.values
    if y.item(0) == y[-1].item(0) and not (y != y[0]).any():
        raise InputError("constant_response")
    if sample.response.event is not None and not sample.response.event.any():
        raise InputError("no_events")
    if sample.weights is not None:
        check_weight_sums(sample.count, sample.predictors.n_columns, wide)


def check_row_count(n_rows: int, n_predictors: int, wide: bool = False) -> None:
    """Refuse a single row and, unless the method supports `wide` data, too few rows."""
    if n_rows < 2 or (n_rows <= n_predictors and not wide):
        raise InputError("too_few_rows", n_rows=n_rows, n_predictors=n_predictors)


def check_weight_sums(count: RowCount, n_predictors: int, wide: bool = False) -> None:
    """Refuse weights of extreme scale, or so unequal that they leave too few effective rows."""
    check_weight_scale(count)
    # Derived: as for unweighted rows, a covariance matrix needs more rows than predictors.
    if (size := count.effective_size) < 2 or (size <= n_predictors and not wide):
        raise InputError("dominant_weights", effective_size=size, n_predictors=n_predictors)


def check_weight_scale(count: RowCount) -> None:
    """Refuse weights whose squares overflow or underflow."""
    if not 1 / MAX_TOTAL_WEIGHT < count.total_weight < MAX_TOTAL_WEIGHT:
        raise InputError("extreme_weights", total=count.total_weight, limit=MAX_TOTAL_WEIGHT)


def validate_weights(
    sample_weight: Any, weight_type: WeightType = "sampling", rescale: bool = True
) -> FloatArray:
    """Return non-negative weights. If `rescale`, sampling weights of extreme scale are rescaled."""
    name = "sample_weight"
    weights = convert_to_numbers(convert_to_array(sample_weight, name), name)
    weights = weights.astype(float, copy=False)
    if weights.ndim != 1:
        raise InputError("invalid_shape", name=name, shape=weights.shape)
    check_finite(weights, name)
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise InputError("negative_weight", value=weights[row], row=row)
    if not weights.any():
        raise InputError("zero_weights")
    if weight_type == "sampling":
        return rescale_weights(weights) if rescale else weights
    if (is_invalid := (weights != np.rint(weights)) | (weights > MAX_FREQUENCY)).any():
        row = int(is_invalid.argmax())
        raise InputError("invalid_frequency_weight", value=weights[row], row=row)
    return weights


def rescale_weights(weights: FloatArray) -> FloatArray:
    """Bring sampling weights of extreme scale near 1 by a power of two, which changes no digit."""
    largest = float(weights.max())
    if 1 / MAX_UNSCALED_WEIGHT < largest < MAX_UNSCALED_WEIGHT:
        return weights
    # A weight that underflowed to zero would drop its row, and hide the cause from the user.
    floor = (weights > 0) * np.finfo(float).tiny
    return np.asarray(np.maximum(np.ldexp(weights, -math.frexp(largest)[1]), floor))


def has_zero_weight(sample_weight: Any) -> bool:
    """Return whether every weight is zero, which is valid for one batch among several."""
    name = "sample_weight"
    return sample_weight is not None and not np.any(convert_to_array(sample_weight, name) != 0)


def validate_response(y: Any, event: Any = None) -> Response:
    """Read numbers as numbers, and anything else as class labels.

    A structured array with one boolean and one numeric field holds events and times.
    """
    if y is None:
        raise InputError("missing_response")
    if getattr(getattr(y, "dtype", None), "names", None):
        if event is not None:
            raise InputError("invalid_event.duplicate")
        y, event = _split_survival_array(y)
    response = y if isinstance(y, Response) else _convert_response(y)
    if event is None:
        return response
    if response.classes is not None or response.values.ndim != 1:
        raise InputError("invalid_event.response")
    is_observed = validate_event(event)
    if len(is_observed) != len(response.values):
        raise InputError(
            "length_mismatch.event", n_rows=len(response.values), length=len(is_observed)
        )
    return replace(response, event=is_observed)


def validate_event(event: Any) -> BoolArray:
    """Return True for an observed event, given as True or 1, and False for a censored time."""
    values = convert_to_array(event, "event")
    if values.ndim != 1:
        raise InputError("invalid_shape", name="event", shape=values.shape)
    if values.dtype == bool:
        return values
    codes, labels = _encode_column(values, "event")
    if not set(labels) <= {0, 1}:
        raise InputError("invalid_event", labels=labels)
    return np.asarray(np.array(labels, dtype=bool)[codes])


def _split_survival_array(y: AnyArray) -> tuple[AnyArray, AnyArray]:
    names = sorted(y.dtype.names or (), key=lambda name: y.dtype[name].kind == "b")
    if [y.dtype[name].kind == "b" for name in names] != [False, True]:
        raise InputError("invalid_event.fields", dtype=str(y.dtype))
    return y[names[0]].copy(), y[names[1]].copy()


def _convert_response(y: Any) -> Response:
    values = convert_to_array(y, "y")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2):
        raise InputError("invalid_shape", name="y", shape=values.shape)
    levels, ordered = get_declared_levels(y)
    is_text = values.dtype.kind in "OSTU" and not all(isinstance(v, Number) for v in values.flat)
    if values.ndim == 1 and (levels is not None or is_text):
        codes, classes = _encode_column(values, "y", levels if ordered else None)
        return Response(codes.astype(float), classes, ordered or len(classes) == 2)
    values = convert_to_numbers(values, "y")
    check_finite(values, "y")
    return Response(values.astype(float, copy=False), precision=get_precision(values.dtype))


def convert_to_array(values: Any, name: str) -> AnyArray:
    """Convert to an array, refusing the masked entries and Arrow nulls that NumPy would unmask."""
    if type(values) is np.ndarray:
        return values
    is_null = None
    if isinstance(values, np.ma.MaskedArray):
        is_null = np.ma.getmaskarray(values)
    elif isinstance(null_count := getattr(values, "null_count", None), int) and null_count:
        is_null = np.asarray(values.is_null())
    if is_null is not None and is_null.any():
        raise InputError("missing_value.masked", name=name, row=int(np.argwhere(is_null)[0, 0]))
    return np.asarray(values)


def encode_labels(labels: Any, name: str) -> IntArray:
    """Number the distinct labels, or the distinct rows of several columns of labels, from 0."""
    values = convert_to_array(labels, name)
    if values.ndim not in (1, 2):
        raise InputError("invalid_shape", name=name, shape=values.shape)
    codes: IntArray = np.zeros(len(values), dtype=np.intp)
    for k, column in enumerate(np.atleast_2d(values.T)):
        inner, classes = _encode_column(column, name)
        codes = np.unique(codes * len(classes) + inner, return_inverse=True)[1] if k else inner
    return codes


def get_declared_levels(y: Any) -> tuple[list[Any] | None, bool]:
    """Return the levels of a categorical series and whether they are ordered."""
    dtype = getattr(y, "dtype", None)
    if dtype is None or not hasattr(dtype, "categories"):
        return None, False
    ordered = bool(getattr(dtype, "ordered", type(dtype).__name__ == "Enum"))
    return (list(dtype.categories) if ordered else []), ordered


def _encode_column(
    values: AnyArray, name: str, order: list[Any] | None = None
) -> tuple[IntArray, tuple[Any, ...]]:
    if order is None and values.dtype.kind in "iu" and len(values):
        levels = np.unique(values)
        return levels.searchsorted(values), tuple(levels.tolist())
    labels = values.tolist()
    distinct = set(labels)
    if missing := {id(label) for label in distinct if is_missing(label)}:
        row = next(i for i, label in enumerate(labels) if id(label) in missing)
        raise InputError("missing_value.label", name=name, row=row)
    if order is None:
        order = sorted(distinct, key=lambda v: (0, v) if isinstance(v, Number) else (1, str(v)))
    classes = tuple(label for label in order if label in distinct)
    code = {label: k for k, label in enumerate(classes)}
    return np.fromiter(map(code.__getitem__, labels), np.intp, len(labels)), classes


def is_missing(label: Any) -> bool:
    """Recognize None, NaN, which is unequal to itself, and pandas' NA, which compares as NA."""
    is_equal = label == label
    return label is None or not (is_equal is True or is_equal is np.True_)

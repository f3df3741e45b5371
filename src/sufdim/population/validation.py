"""Validation of the numbers that describe a model, and their conversion to exact values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from sufdim.population.algebra import Expr, Matrix, compute_rank, compute_row_basis, to_float_array
from sufdim.population.parsing import find_parameter_names, is_rounded, parse_number
from sufdim.population.predictors import PredictorMoments
from sufdim.utils.errors import InputError, Message
from sufdim.utils.types import AnyArray, FloatArray
from sufdim.utils.validation import validate_integer

MAX_PREDICTORS = 50
# Conventional: rounding error in a correlation matrix that was computed in floats.
CORRELATION_TOLERANCE = 1e-12
# Derived: a few units in the last place of a double, and that error after a division by a norm.
TIE_TOLERANCE = 1e-15
DIRECTION_TOLERANCE = 1e-13


def parse_table(
    values: Any, name: str, max_shape: tuple[int, int], restore_ties: bool = False
) -> Matrix:
    """Parse a list (as a column) or a table of numbers, of at most `max_shape`."""
    try:
        cells = np.array(values, dtype=object)
    except ValueError:
        cells = np.empty(0)
    cells = cells[:, None] if cells.ndim == 1 else cells
    if cells.ndim != 2 or not cells.size or any(np.ndim(cell) for cell in cells[:, 0]):
        raise InputError("invalid_table.ragged", name=name)
    if len(cells) > max_shape[0] or cells.shape[1] > max_shape[1]:
        raise InputError("invalid_table.size", name=name, shape=cells.shape, limit=max_shape)
    for column in cells.T if restore_ties else ():
        _restore_ties(column)
    parsed: dict[str, Expr] = {}
    for (i, _), cell in np.ndenumerate(cells):
        if repr(cell) not in parsed:
            parsed[repr(cell)] = parse_number(cell, Message("entry_role.row", row=i + 1, name=name))
    return sympy.ImmutableMatrix(*cells.shape, [parsed[repr(cell)] for cell in cells.flat])


def _restore_ties(column: AnyArray) -> None:
    """Undo rounding in computed floats: sin(π) is 0, and cos(2π/5) equals cos(8π/5)."""
    rounded = sorted((abs(x), i) for i, x in enumerate(column) if is_rounded(x))
    scale = max((abs(x) for x in column if isinstance(x, float) and math.isfinite(x)), default=0.0)
    shared = 0.0
    for magnitude, i in rounded:
        if magnitude - shared > TIE_TOLERANCE * scale:
            shared = magnitude
        column[i] = column[i] if magnitude.is_integer() else math.copysign(shared, column[i])


def validate_moments(default_count: int, p: object, mean: Any, covariance: Any) -> PredictorMoments:
    """Validate `mean` and `covariance`. Without them, `p` defaults to `default_count`."""
    mean = None if mean is None else parse_table(mean, "mean", (MAX_PREDICTORS, 1))
    if covariance is not None:
        covariance = parse_table(covariance, "covariance", (MAX_PREDICTORS, MAX_PREDICTORS))
    if p is None:
        sizes = [matrix.rows for matrix in (mean, covariance) if matrix is not None]
        p = sizes[0] if sizes else default_count
    p = validate_integer("p", p, 1, MAX_PREDICTORS)
    mean = sympy.ImmutableMatrix.zeros(p, 1) if mean is None else mean
    if mean.rows != p:
        raise InputError("invalid_mean", p=p, count=mean.rows)
    if covariance is None:
        return PredictorMoments(mean, sympy.ImmutableMatrix.eye(p))
    if covariance.shape != (p, p):
        raise InputError("invalid_covariance.shape", p=p, shape=covariance.shape)
    require_positive_definite(to_float_array(covariance))
    return PredictorMoments(mean, (covariance + covariance.T) / 2)


def require_positive_definite(matrix: FloatArray, error: float = 0.0) -> None:
    """Raise unless `matrix` is symmetric positive definite, beyond its relative `error`."""
    for j in np.flatnonzero(np.diag(matrix) <= 0):
        raise InputError("invalid_covariance.variance", index=j + 1, value=matrix[j, j])
    scales = np.sqrt(np.diag(matrix))
    correlation = matrix / scales / scales[:, None]
    for i, j in np.argwhere(np.abs(correlation - correlation.T) > CORRELATION_TOLERANCE):
        raise InputError(
            "invalid_covariance.asymmetric",
            row=i + 1,
            column=j + 1,
            value=matrix[i, j],
            transposed=matrix[j, i],
        )
    smallest = np.linalg.eigvalsh(correlation)[0]
    if smallest < -CORRELATION_TOLERANCE - error:
        raise InputError("invalid_covariance.indefinite")
    if smallest < CORRELATION_TOLERANCE + error:
        raise InputError("invalid_covariance.singular")


def parse_parameters(parameters: Mapping[str, Any] | None, texts: Sequence[str]) -> dict[str, Expr]:
    """Parse the values of `parameters`, each of which must occur in one of the formulas `texts`."""
    names = {name for text in texts for name in find_parameter_names(text)} if parameters else set()
    for name in set(map(str, parameters or ())) - names:
        raise InputError("unknown_model_parameter", name=name, known=sorted(names))
    return {
        str(name): parse_number(value, Message("entry_role.parameter", name=name))
        for name, value in (parameters or {}).items()
    }


def validate_target(target: Any, p: int) -> Matrix:
    """Parse a target, given as one direction or as one per row."""
    if np.size(np.array(target, dtype=object)) == 0:
        return sympy.ImmutableMatrix.zeros(0, p)
    rows = parse_table(target, "target", (MAX_PREDICTORS, MAX_PREDICTORS))
    rows = rows.T if rows.shape == (p, 1) else rows
    if rows.cols != p:
        raise InputError("invalid_population_target.width", p=p)
    if compute_rank(rows) < rows.rows:
        raise InputError("invalid_population_target.dependent")
    basis = compute_row_basis(rows.tolist(), p)
    is_computed = any(map(is_rounded, np.array(target, dtype=object).flat))
    return basis.applyfunc(_round_to_fraction) if is_computed else basis


def _round_to_fraction(entry: Expr) -> Expr:
    """Undo the rounding in a direction that was scaled to unit length in floats."""
    fraction = sympy.Rational(float(entry)).limit_denominator(10_000)
    return fraction if abs(float(entry - fraction)) < DIRECTION_TOLERANCE else entry

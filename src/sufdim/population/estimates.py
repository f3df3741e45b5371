"""Matrices that are either exact or carry their numerical error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sufdim.population.algebra import (
    Expr,
    Matrix,
    NumericalConstant,
    count_nodes,
    is_zero,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.expressions import NONSMOOTH_FUNCTIONS, Where, evaluate_expression
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray

# Eight replicates, each displaced to both sides of the value.
N_VARIANTS = 16
# Conventional: about 50 units in the last place of a double.
ROUNDING_ERROR = 1e-14
# Conventional: rounding error in a symmetry of a function, relative to its typical size.
SYMMETRY_TOLERANCE = 1e-12
# Derived: relative changes this small are indistinguishable from rounding and quadrature error.
EQUALITY_TOLERANCE = 1e-9
# Calibrated by benchmarks/population_error.py: the factor on deviations between replicates.
ERROR_SAFETY_FACTOR = 1.5
# Derived: the square of a larger entry overflows.
MAX_ENTRY = 1e150
MAX_EXACT_NODES = 5000


class OperatorUnavailableError(InputError):
    """An operator cannot be computed, for example because a parameter has no value."""


class OperatorUndefinedError(OperatorUnavailableError):
    """An operator does not exist, because a moment in its definition is infinite."""


@dataclass(frozen=True)
class ExactMatrix:
    """A SymPy matrix, and the codes of the rules that derived it."""

    value: Matrix
    methods: tuple[str, ...] = ()


@dataclass(frozen=True)
class NumericalMatrix:
    """A value, followed in `variants` by perturbations at least as large as its error.

    The error of any function of the value is the largest deviation of that function's variants.
    """

    variants: FloatArray
    methods: tuple[str, ...]

    def __post_init__(self) -> None:
        if not np.all(np.abs(self.variants) < MAX_ENTRY):
            raise OperatorUnavailableError("operator_overflow")


type Estimate = ExactMatrix | NumericalMatrix


def make_variants(
    value: FloatArray | float, error: FloatArray | float, seed: int = 0
) -> FloatArray:
    """Stack `value` and variants that displace each entry by ±`error`."""
    signs = np.random.default_rng(seed).choice([-1, 1], (N_VARIANTS // 2, *np.shape(value)))
    steps = np.concatenate([0 * signs[:1], signs, -signs])
    return np.asarray(value + error * steps)


def pool_replicates(values: FloatArray, bias: FloatArray | float = 0.0) -> FloatArray:
    """Stack the mean of independent replicates, and variants that cover their spread and `bias`."""
    mean = values.mean(axis=0)
    deviations = ERROR_SAFETY_FACTOR * (values - mean + bias)
    return np.asarray(mean + np.concatenate([0 * deviations[:1], deviations, -deviations]))


def require_parameter_values(
    expr: Expr, variables: Iterable[Expr], purpose: str = "integration"
) -> None:
    """Raise if `expr` has free symbols other than `variables`."""
    if names := sorted(map(str, expr.free_symbols - set(variables))):
        raise OperatorUnavailableError(f"parameter_value_required.{purpose}", names=names)


def require_decidable_switches(expr: Expr, variables: tuple[Expr, ...]) -> None:
    """Raise if a comparison involves only parameters: no generic value decides its outcome."""
    for node in expr.atoms(*NONSMOOTH_FUNCTIONS):
        switch = node.args[0] if isinstance(node, Where) else node
        if not switch.has(*variables):
            require_parameter_values(switch, (), "switch")


def combine_estimates(function: Callable[..., Any], *parts: Estimate) -> Estimate:
    """Apply a `function` that accepts SymPy and NumPy matrices, and propagate the error."""
    exact = [part.value for part in parts if isinstance(part, ExactMatrix)]
    numerical = [part for part in parts if isinstance(part, NumericalMatrix)]
    methods = tuple(dict.fromkeys(code for part in numerical or parts for code in part.methods))
    node_count = sum(count_nodes(entry) for matrix in exact for entry in matrix.values())
    if not numerical and node_count < MAX_EXACT_NODES:
        return ExactMatrix(simplify_matrix(function(*exact)), methods)
    variants = [function(*matrices) for matrices in zip(*map(get_variants, parts), strict=True)]
    return NumericalMatrix(np.array(variants), methods if numerical else ("floating_point",))


def is_zero_estimate(estimate: Estimate) -> bool:
    """Return whether the value is exactly zero."""
    if isinstance(estimate, ExactMatrix):
        return all(map(is_zero, estimate.value.values()))
    return not estimate.variants[0].any()


def get_variants(estimate: Estimate) -> FloatArray:
    """Return the value and variants of an estimate in floats."""
    if isinstance(estimate, NumericalMatrix):
        return estimate.variants
    require_parameter_values(estimate.value, ())
    value = to_float_array(estimate.value)
    return make_variants(value, ROUNDING_ERROR * np.abs(value))


class NumericalIntegrals:
    """Integrals without a closed form. They enter the algebra as symbols, to keep zeros exact."""

    def __init__(self) -> None:
        self.variants: dict[Expr, FloatArray] = {}
        self._methods: dict[Expr, tuple[str, ...]] = {}

    def register(self, variants: FloatArray, *methods: str) -> Expr:
        """Return a new symbol for an integral."""
        symbol = NumericalConstant(f"integral{len(self.variants)}")
        self.variants[symbol], self._methods[symbol] = variants, methods
        return symbol

    def resolve(self, matrix: Matrix, method: str) -> Estimate:
        """Substitute the integrals in `matrix`. Without any, it is exact by `method`."""
        symbols = sorted(matrix.free_symbols & set(self.variants), key=str)
        if not symbols:
            return ExactMatrix(simplify_matrix(matrix), (method,))
        require_parameter_values(matrix, symbols)
        values = {symbol: self.variants[symbol] for symbol in symbols}
        entries = np.stack([evaluate_expression(entry, values) for entry in matrix], axis=-1)
        methods = tuple(sorted({code for symbol in symbols for code in self._methods[symbol]}))
        return NumericalMatrix(entries.reshape(N_VARIANTS + 1, *matrix.shape), methods)

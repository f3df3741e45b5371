"""The mean and covariance of the predictors, and the map to standardized coordinates.

Exact computation stays in the units of X, where it needs no square roots. An operator M is stored
as its *kernel* Σ^(-1/2) M Σ^(-1/2), whose range is the operator's directions in the units of X. The
product of two operators then has the kernel K₁ Σ K₂.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import mpmath
import numpy as np
import sympy

from sufdim.population.algebra import (
    MAX_CHARPOLY_ORDER,
    Expr,
    Matrix,
    is_rational,
    simplify_expression,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.estimates import Estimate, ExactMatrix, NumericalMatrix
from sufdim.utils.types import FloatArray


class PreciseRoot:
    """Σ^(1/2) in multiple precision, computed once per precision for all of its entries."""

    def __init__(self, covariance: Matrix) -> None:
        self.covariance = covariance
        self._matrices: dict[int, Any] = {}

    def __reduce__(self) -> Any:
        return PreciseRoot, (self.covariance,)

    def evaluate_matrix(self, digits: int) -> Any:
        """Return the root to at least `digits` significant digits."""
        if digits not in self._matrices:
            with mpmath.workdps(digits + 30):
                entries = self.covariance.evalf(digits + 30).tolist()
                values, vectors = mpmath.eigsy(mpmath.matrix(entries))
                root = vectors * mpmath.diag(values.apply(mpmath.sqrt)) * vectors.T
            self._matrices[digits] = root
        return self._matrices[digits]


class CovarianceRoot(sympy.AtomicExpr):  # type: ignore[misc]
    """An entry of Σ^(1/2) that has no short form in radicals. It evaluates to any precision."""

    is_number = is_real = is_commutative = True

    def __new__(cls, root: PreciseRoot, i: int, j: int) -> Any:
        """Represent the entry of `root` in row `i` and column `j`."""
        entry = super().__new__(cls)
        entry.root, entry.indices = root, (min(i, j), max(i, j))
        return entry

    def __getnewargs__(self) -> Any:
        return self.root, *self.indices

    def _hashable_content(self) -> Any:
        return self.root.covariance, *self.indices

    def _sympystr(self, printer: Any) -> str:
        return f"sqrt_cov_{self.indices[0] + 1}_{self.indices[1] + 1}"

    def _latex(self, printer: Any) -> str:
        return rf"(\Sigma^{{1/2}})_{{{self.indices[0] + 1},{self.indices[1] + 1}}}"

    def _eval_evalf(self, bits: int) -> Expr:
        matrix = self.root.evaluate_matrix(100 + bits // 300 * 100)
        return sympy.Float(matrix[self.indices], precision=bits)


@dataclass(frozen=True)
class PredictorMoments:
    """The first two moments of X. `covariance_variants` is set if Σ has no closed form."""

    mean: Matrix
    covariance: Matrix
    covariance_variants: NumericalMatrix | None = None

    @property
    def count(self) -> int:
        return len(self.mean)

    @cached_property
    def is_standard(self) -> bool:
        return bool(self.mean.is_zero_matrix and self.covariance == sympy.eye(self.count))

    @cached_property
    def variables(self) -> tuple[Expr, ...]:
        """The symbols z1, z2, ... if X is standardized already, and otherwise x1, x2, ..."""
        letter = "z" if self.is_standard else "x"
        return tuple(sympy.Symbol(f"{letter}{j + 1}", real=True) for j in range(self.count))

    @cached_property
    def root(self) -> Matrix:
        """Σ^(1/2), the symmetric root."""
        root, precise = sympy.zeros(self.count), PreciseRoot(self.covariance)
        for block in self.covariance.connected_components():
            radicals = _find_radical_root(self.covariance[block, block])
            for (i, row), (j, column) in product(enumerate(block), repeat=2):
                root[row, column] = (
                    CovarianceRoot(precise, row, column) if radicals is None else radicals[i, j]
                )
        return sympy.ImmutableMatrix(root)

    @cached_property
    def float_root(self) -> FloatArray:
        """Σ^(1/2) in floats, as F with F'F = Σ to rounding in every entry, whatever the units."""
        return _compute_float_root(to_float_array(self.covariance))

    @cached_property
    def root_variants(self) -> FloatArray:
        """`float_root` of each variant of a numerical covariance."""
        if self.covariance_variants is None:
            return self.float_root[None]
        return _compute_float_root(self.covariance_variants.variants)

    @property
    def covariance_estimate(self) -> Estimate:
        return self.covariance_variants or ExactMatrix(self.covariance)

    @cached_property
    def reported_root(self) -> Matrix:
        """Σ^(1/2) for reports: in radicals if it has a short form, and otherwise in floats."""
        if self.covariance_variants or self.root.has(CovarianceRoot):
            return sympy.ImmutableMatrix(self.float_root)
        return self.root

    def standardize(self, kernel: Matrix) -> Matrix:
        """Return the exact operator in Z coordinates that has the given kernel."""
        return self._apply_root(
            kernel, self.reported_root if self.covariance_variants else self.root
        )

    def standardize_for_report(self, kernel: Matrix) -> Matrix:
        """Return the operator as `standardize` does, in floats if the root has no short form."""
        return self._apply_root(kernel, self.reported_root)

    def _apply_root(self, kernel: Matrix, root: Matrix) -> Matrix:
        if self.is_standard or kernel.is_zero_matrix:
            return sympy.ImmutableMatrix(kernel)
        # A kernel that commutes with Σ commutes with its root.
        are_rational = is_rational(kernel) and is_rational(self.covariance)
        if are_rational and (similar := kernel @ self.covariance) == similar.T:
            return sympy.ImmutableMatrix(similar)
        if root.has(sympy.Float) and not kernel.free_symbols:
            return sympy.ImmutableMatrix(
                self.float_root @ to_float_array(kernel) @ self.float_root.T
            )
        operator = root @ kernel @ root.T
        if root.has(CovarianceRoot):
            return sympy.ImmutableMatrix(operator)
        return simplify_matrix(operator)


def _compute_float_root(covariance: FloatArray) -> FloatArray:
    lower = np.linalg.cholesky(covariance)
    left, _, right = np.linalg.svd(lower)
    return np.asarray(left @ right @ lower.mT)


def _find_radical_root(block: Matrix) -> Matrix | None:
    """Return the symmetric root of `block` if it has a short form in radicals."""
    if block.rows == 1:
        return block.applyfunc(sympy.sqrt)
    identity = sympy.eye(block.rows)
    if is_rational(block) and block.rows <= MAX_CHARPOLY_ORDER:
        values = block.charpoly().ground_roots()
        if sum(values.values()) == block.rows:
            root = sympy.zeros(block.rows)
            for value in values:
                factors = [(block - v * identity) / (value - v) for v in values if v != value]
                root += sympy.sqrt(value) * sympy.prod(factors)
            return root
    if block.rows == 2:
        root_determinant = sympy.sqrt(simplify_expression(block.det()))
        squared_trace = block.trace() + 2 * root_determinant
        return simplify_matrix(
            (block + root_determinant * identity) * simplify_expression(1 / squared_trace)
        ) * sympy.sqrt(squared_trace)
    return None

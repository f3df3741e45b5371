"""The registry of operators: one kernel function and one entry each. Leading axes broadcast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sufdim.data import Response
from sufdim.moments import RequiredMoments, Slicing, StandardizedMoments, find_response_error
from sufdim.utils.errors import InputError
from sufdim.utils.results import Condition
from sufdim.utils.types import FloatArray

# Derived: IHT's matrix squares this growth of the Hessian's powers, which leaves the other
# directions 8 significant digits.
MAX_KRYLOV_GROWTH = 1e4


@dataclass(frozen=True)
class Operator:
    """A matrix-valued function of moments, whose range lies in its target under its conditions."""

    name: str
    title: str
    pattern: str
    kernel: Callable[[StandardizedMoments], FloatArray]
    required_moments: RequiredMoments
    conditions: tuple[Condition, ...]
    target_kind: Literal["central subspace", "mean"] = "central subspace"
    max_auto_slices: int | None = None  # overrides the default of n_slices="auto"
    has_normal_theory: bool = False  # the textbook chi-square statistic applies
    spans_moments: bool = False  # the kernel has the same range as its required moments

    def resolve_slicing(self, slicing: Slicing) -> Slicing:
        """Apply this operator's default number of slices."""
        if self.max_auto_slices is None:
            return slicing
        return replace(slicing, max_auto_slices=self.max_auto_slices)

    def supports_response(self, response: Response) -> bool:
        """Return whether the operator is defined for this kind of response."""
        return find_response_error(response, self.required_moments) is None

    def compute_matrix(self, z: StandardizedMoments) -> FloatArray:
        """Evaluate the kernel or, with strata, average it over them: the partial operator."""
        if not z.strata:
            return self.kernel(z)
        terms = (s.proportion * (s.to_pooled @ self.kernel(s.z) @ s.to_pooled) for s in z.strata)
        return np.asarray(sum(terms))


def compute_sir_kernel(z: StandardizedMoments) -> FloatArray:
    """Cov(E[Z | Y])."""
    return np.asarray((z.means * z.proportions[..., None]).mT @ z.means)


def compute_save_kernel(z: StandardizedMoments) -> FloatArray:
    """E[(I - Cov(Z | Y))²]."""
    return _compute_mean_square(z.covariance[..., None, :, :] - z.covariances, z.proportions)


def compute_dr_kernel(z: StandardizedMoments) -> FloatArray:
    """2 E[(E[Z Z' | Y] - I)²] + 2 M² + 2 tr(M) M, where M is SIR's matrix."""
    second = z.covariances + z.means[..., :, None] * z.means[..., None, :]
    second_order = _compute_mean_square(second - z.covariance[..., None, :, :], z.proportions)
    first_order = compute_sir_kernel(z)
    trace = np.trace(first_order, axis1=-2, axis2=-1)[..., None, None]
    return np.asarray(2 * (second_order + first_order @ first_order + trace * first_order))


def compute_cume_kernel(z: StandardizedMoments) -> FloatArray:
    """E[c(Y) c(Y)'], where c(t) = E[Z 1{Y <= t}]."""
    proportions = z.proportions[..., None]
    # The sum returns to zero after each response, so the slices of several can follow each other.
    cumulative = np.cumsum(z.means * proportions, axis=-2)
    return np.asarray((cumulative * proportions).mT @ cumulative)


def compute_phd_kernel(z: StandardizedMoments) -> FloatArray:
    """E[(Y - EY) Z Z']."""
    return z.response.curvature


def compute_phd_residual_kernel(z: StandardizedMoments) -> FloatArray:
    """E[e Z Z'] for the least-squares residual e."""
    return z.residual.curvature


def compute_iht_kernel(z: StandardizedMoments) -> FloatArray:
    """B B' for B = (b, H b, H² b, ...), with b = E[Z Y], H = E[e Z Z'] and Var(Y) = 1."""
    variance = z.response.variance[..., None, None]
    scale = np.sqrt(np.where(variance > 0, variance, np.inf))
    columns, hessian = [z.response.slope[..., None] / scale], z.residual.curvature / scale
    # After shrinkage some variances of Z exceed 1, and each power of H would compound that.
    hessian = hessian / np.maximum(np.linalg.eigvalsh(z.covariance)[..., -1:, None], 1)
    step_count = hessian.shape[-1] - 1
    norm = np.abs(np.linalg.eigvalsh(hessian)).max(axis=-1)[..., None, None]
    hessian = hessian / np.maximum(norm / MAX_KRYLOV_GROWTH ** (1 / max(step_count, 1)), 1)
    for _ in range(step_count):
        columns.append(hessian @ columns[-1])
    krylov = np.concatenate(columns, axis=-1)
    return np.asarray(krylov @ krylov.mT)


def _compute_mean_square(matrices: FloatArray, proportions: FloatArray) -> FloatArray:
    *leading, count, r, _ = matrices.shape
    stacked = (matrices * np.sqrt(proportions)[..., None, None]).reshape(*leading, count * r, r)
    return np.asarray(stacked.mT @ stacked)


LINEARITY: tuple[Condition, ...] = ("linearity",)
LINEARITY_AND_CONSTANT_VARIANCE: tuple[Condition, ...] = ("linearity", "constant_variance")

OPERATORS = {
    operator.name: operator
    for operator in [
        Operator(
            "sir",
            "SIR",
            "changes in the inverse mean",
            compute_sir_kernel,
            RequiredMoments.SLICE_MEANS,
            LINEARITY,
            has_normal_theory=True,
            spans_moments=True,
        ),
        Operator(
            "save",
            "SAVE",
            "changes in the inverse spread",
            compute_save_kernel,
            RequiredMoments.SLICE_COVARIANCES,
            LINEARITY_AND_CONSTANT_VARIANCE,
            has_normal_theory=True,
            spans_moments=True,
        ),
        Operator(
            "phd",
            "PHD",
            "curvature",
            compute_phd_kernel,
            RequiredMoments.CURVATURE,
            LINEARITY_AND_CONSTANT_VARIANCE,
            "mean",
            has_normal_theory=True,
            spans_moments=True,
        ),
        Operator(
            "phd_residual",
            "Residual PHD",
            "curvature beyond a linear trend",
            compute_phd_residual_kernel,
            RequiredMoments.RESIDUAL_CURVATURE,
            LINEARITY_AND_CONSTANT_VARIANCE,
            "mean",
            has_normal_theory=True,
            spans_moments=True,
        ),
        Operator(
            "dr",
            "DR",
            "changes in the inverse mean or spread",
            compute_dr_kernel,
            RequiredMoments.SLICE_COVARIANCES,
            LINEARITY_AND_CONSTANT_VARIANCE,
            spans_moments=True,
        ),
        Operator(
            "cume",
            "CUME",
            "trends in the inverse mean",
            compute_cume_kernel,
            RequiredMoments.SLICE_MEANS | RequiredMoments.ORDER,
            LINEARITY,
            max_auto_slices=64,  # for data too large for one slice per value
            spans_moments=True,
        ),
        Operator(
            "iht",
            "IHT",
            "a linear trend and the curvature that it leads to",
            compute_iht_kernel,
            RequiredMoments.SLOPE | RequiredMoments.RESIDUAL_CURVATURE,
            LINEARITY,
            "mean",
            spans_moments=True,
        ),
        Operator(
            "ire",
            "IRE",
            "changes in the inverse mean, weighted by their precision",
            compute_sir_kernel,
            RequiredMoments.SLICE_MEANS | RequiredMoments.PRECISION,
            LINEARITY,
            max_auto_slices=5,  # each slice adds weights to estimate
            has_normal_theory=True,
            spans_moments=True,
        ),
    ]
}


def get_operators(requested: str | Sequence[str]) -> tuple[Operator, ...]:
    """Look up a list of names, names joined by commas, or "all". Duplicates are dropped."""
    items = requested.split(",") if isinstance(requested, str) else requested
    names = [str(name).strip().lower().replace("-", "_") for name in items]
    names = list(OPERATORS) if names == ["all"] else names
    if not names:
        raise InputError("invalid_operator.empty", choices=tuple(OPERATORS))
    if unknown := [name for name in names if name not in OPERATORS]:
        raise InputError("invalid_operator", value=unknown[0], choices=tuple(OPERATORS))
    return tuple(OPERATORS[name] for name in dict.fromkeys(names))

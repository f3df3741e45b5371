"""The interface of a joint distribution of X and Y, and the values that it returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import sympy

from sufdim.moments import RequiredMoments
from sufdim.operators import Operator
from sufdim.population.algebra import Expr, Matrix
from sufdim.population.estimates import Estimate
from sufdim.population.predictors import PredictorMoments
from sufdim.utils.errors import Message
from sufdim.utils.results import Condition, Status
from sufdim.utils.types import FloatArray

Y = sympy.Symbol("y", real=True)

# "second" is E[(E[Z Z' | Y] - I)²]; the others are the operators of those names.
InverseMomentName = Literal["sir", "save", "second", "cume"]


@dataclass(frozen=True, repr=False)
class Check:
    """Whether a property holds, and why. A failure has a `witness`."""

    status: Status
    explanation: Message
    witness: dict[str, Any] = field(default_factory=dict)

    @property
    def message(self) -> str:
        return str(self.explanation)

    def __repr__(self) -> str:
        return f"Check(status={self.status!r}, message={self.message!r}, witness={self.witness!r})"


SUFFICIENT = Check("pass", Message("population_sufficiency.pass"))
SUFFICIENCY_UNDETERMINED = Check("undetermined", Message("population_sufficiency.undetermined"))
NO_MOMENT_REQUIRED = Check("pass", Message("population_moments.not_required"))


def select_worst(checks: Iterable[Check]) -> Check:
    """Return the first failed check, or else the first undetermined one, or else the first."""
    return min(checks, key=lambda check: ("fail", "undetermined", "pass").index(check.status))


def get_response_order(operator: Operator) -> int:
    """Return the highest power of Y whose mean `operator` uses."""
    if RequiredMoments.SLOPE in operator.required_moments:
        return 2
    return int(operator.required_moments.has_numeric_response)


@dataclass(frozen=True)
class ResponseSlice:
    """E[Z | Y] and Cov(Z | Y) where Y has a given value or formula, on a given interval.

    `interval` is (low, quantity, high). Either it or `response` may be None. If `is_continuous`,
    the moments are functions of the value of Y, and `probability` is that of the whole interval.
    """

    response: Expr
    interval: tuple[Expr, Expr, Expr] | None
    probability: Expr
    mean: Matrix
    covariance: Matrix
    is_continuous: bool = False


@dataclass(frozen=True)
class InverseMoments:
    """A table of E[Z | Y] and Cov(Z | Y). `index` defines u, if the strata use it."""

    strata: tuple[ResponseSlice, ...]
    index: Expr = None
    omitted: int = 0
    exact: bool = True


class JointDistribution(Protocol):
    """A distribution of (X, Y). Matrices are kernels and subspaces are rows, in the units of X."""

    @property
    def predictors(self) -> PredictorMoments: ...

    @property
    def has_density(self) -> bool:
        """Whether X has a density on a connected open set, so that the central subspace exists."""

    @property
    def cancelled_count(self) -> int:
        """The number of directions that change the formula but not the distribution of Y."""

    def compute_inverse_moment(self, moment: InverseMomentName) -> Estimate: ...

    def compute_slope(self) -> Estimate:
        """Return the least-squares coefficients of Y on X."""

    def compute_hessian(self, residual: bool) -> Estimate:
        """Return the kernel of E[(Y - EY) Z Z'], or of that for the least-squares residual."""

    def compute_variance(self) -> Estimate:
        """Return the variance of Y, as a 1 x 1 matrix."""

    def check_moments(self, operator: Operator) -> Check:
        """Check that the moments that define `operator` are finite."""

    def find_target(self) -> Matrix:
        """Derive the target, or raise an error that asks for one."""

    def check_sufficiency(self, target: Matrix) -> Check: ...

    def check_conditions(self, target: Matrix) -> dict[Condition, Check]: ...

    def tabulate_inverse_moments(self) -> InverseMoments: ...

    def draw_sample(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]: ...

"""The result of an analysis, as plain data. Directions are (d, p) rows in the units of X."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sufdim.analysis.plot_data import PlotData
from sufdim.analysis.saved_model import Reduction
from sufdim.central import DimensionPath, Sufficiency
from sufdim.checks import Conditions
from sufdim.evaluation import DirectionPattern, Estimate, Prediction, VariableImportance
from sufdim.utils.errors import Finding, Message
from sufdim.utils.results import Condition, Verdict
from sufdim.utils.types import FloatArray, IntArray

# Whether the target carries all the information. Held-out prediction decides first, then the test
# of sufficiency; the summary and the recommendation both read this one state.
type Completeness = Literal[
    "full_space",  # nothing is reduced
    "loses_skill",  # the flexible model is better, and the test finds a missing direction
    "fit_falls_short",  # the flexible model is better, but the test finds none
    "misses_little",  # the test finds one, at no measurable cost in prediction
    "complete",
    "unknown",
]


def _make_empty() -> FloatArray:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class IntervalEstimates:
    """Values with 95% intervals, whose ends are NaN where there are none."""

    value: FloatArray
    lower: FloatArray
    upper: FloatArray

    @classmethod
    def from_values(cls, value: FloatArray) -> IntervalEstimates:
        """Return estimates without intervals."""
        return cls(value, np.full_like(value, np.nan), np.full_like(value, np.nan))


@dataclass(frozen=True, eq=False)
class Target:
    """The subspace that the operators are compared with.

    Attributes
    ----------
    origin : {"estimated", "given"}
    directions : ndarray of shape (d, p)
    loadings : IntervalEstimates
        The (d, p) coefficients of the standardized predictors.
    shares : ndarray of shape (p,)
        Loading times correlation, averaged over the directions. They sum to 1.
    importance : ndarray of shape (p,)
        The fraction of a direction that is lost without the predictor.
    correlations : ndarray of shape (p,)
        Each predictor's multiple correlation with the scores.
    leading_correlations : ndarray of shape (p,)
        Each predictor's correlation with the first score.
    patterns : tuple of DirectionPattern
    angle_bounds : ndarray of shape (d,)
        Entry k bounds the angle in degrees from the first k + 1 directions to the true subspace,
        with 95% confidence. NaN where the sample gives no bound.
    """

    origin: Literal["estimated", "given"]
    directions: FloatArray
    loadings: IntervalEstimates
    shares: FloatArray
    importance: FloatArray
    correlations: FloatArray
    leading_correlations: FloatArray
    patterns: tuple[DirectionPattern, ...]
    angle_bounds: FloatArray
    path: DimensionPath | None = None
    converged: bool = True

    @property
    def angle_bound(self) -> float:
        """The bound on the error of all the directions."""
        return float(self.angle_bounds[-1]) if len(self.angle_bounds) else math.nan

    @property
    def ranking(self) -> IntArray:
        """The predictors, from the largest share down."""
        return np.argsort(-np.abs(self.shares), kind="stable")

    def round_angle_bound(self, dimension: int) -> int | None:
        """Round the bound of the first `dimension` directions up; None if it bounds nothing."""
        bound = self.angle_bounds[dimension - 1]
        return math.ceil(max(bound, 1)) if bound <= 89 else None


@dataclass(frozen=True)
class OperatorCost:
    """What an operator's leading directions lose against the target on held-out rows.

    Attributes
    ----------
    dimension : int
        The number of directions: that of the target, or all that the operator has.
    score : float
        In the unit of `Prediction.score_name`.
    loss : Estimate
        The target's score minus `score`.
    kept : float
        The fraction of the target's skill that they keep; NaN if it has none.
    adequate_dimension : int or None
        How many of the directions are measured to be adequate, if any number is.
    """

    dimension: int
    score: float
    loss: Estimate
    kept: float
    adequate_dimension: int | None


@dataclass(frozen=True, eq=False)
class OperatorAssessment:
    """One operator beside the target. If it could not be computed, its rank is None."""

    title: str
    pattern: str
    conditions: tuple[Condition, ...]
    verdict: Verdict
    explanation: Message
    guaranteed: bool | None = None  # whether its conditions hold; None if that is unknown
    rank: int | None = None
    rank_capped: bool = False  # by the number of slices or classes
    n_slices: int = 0
    eigenvalues: FloatArray = field(default_factory=_make_empty)
    eigenvalue_lower: FloatArray = field(default_factory=_make_empty)
    eigenvalue_upper: FloatArray = field(default_factory=_make_empty)
    gaps: FloatArray = field(default_factory=_make_empty)  # between absolute eigenvalues
    gap: float = np.nan  # the one after the rank
    directions: FloatArray = field(default_factory=_make_empty)  # max(rank, 1) of them
    loadings: FloatArray = field(default_factory=_make_empty)
    angle: float = np.nan  # the largest, in degrees, from its leading directions to the target
    angles: FloatArray = field(default_factory=_make_empty)  # of the first 1, 2, ... directions
    visibility: tuple[Literal["seen", "faint", "undetermined"], ...] = ()  # by target direction
    angle_bound: float = np.nan
    reliable: bool = True  # False if heavy tails or a few rows make its moments unstable
    cost: OperatorCost | None = None

    @property
    def reason(self) -> str:
        """The verdict's explanation, as a sentence."""
        return str(self.explanation)


@dataclass(frozen=True)
class Recommendation:
    """What to use: an operator's name, "target", or None if no reduction can be trusted."""

    method: str | None
    advice: Message
    explanation: Message

    @property
    def action(self) -> str:
        """What to do, as a sentence."""
        return str(self.advice)

    @property
    def reason(self) -> str:
        """Why, as a sentence."""
        return str(self.explanation)

    def __repr__(self) -> str:
        return f"{self.action} {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class AnalysisResult:
    """Everything that `analyze` found."""

    n_rows: int
    response: tuple[str, ...]
    classes: tuple[object, ...] | None
    event_count: int | None  # of a censored response, among the rows of the target
    predictors: tuple[str, ...]
    variables: Mapping[str, Sequence[int]]  # the predictors computed from each input column
    given: tuple[str, ...]
    is_dimension_estimated: bool
    is_wide: bool
    target: Target
    sufficiency: Sufficiency
    completeness: Completeness
    conditions: Conditions
    operators: dict[str, OperatorAssessment]
    prediction: Prediction | None
    variable_importance: tuple[VariableImportance, ...]
    recommendation: Recommendation
    findings: tuple[Finding, ...]
    plot_data: PlotData
    reductions: dict[str, Reduction]  # for "target" and each operator

    @property
    def directions(self) -> FloatArray:
        return self.target.directions

    @property
    def dimension(self) -> int:
        return len(self.target.directions)

    @property
    def practical_dimension(self) -> int:
        """The fewest directions that keep 95% of the held-out skill, or all if there is none."""
        return self.prediction.practical_dimension if self.prediction else self.dimension

    def rank_predictors(self) -> list[int]:
        """Order the predictors by the importance of their variable, and then by their share."""
        ranks: dict[int, int] = {}
        for rank, row in enumerate(self.variable_importance):
            for index in (index for name in row.variables for index in self.variables[name]):
                ranks.setdefault(index, rank)
        last = len(self.variable_importance)
        return sorted(self.target.ranking.tolist(), key=lambda index: ranks.get(index, last))

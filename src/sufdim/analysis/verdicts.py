"""The verdict on each operator: its measurements against the target, and the decision table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from sufdim.analysis.context import RowSubsets
from sufdim.analysis.curvature import compute_curvature_p_value
from sufdim.analysis.operators import FittedOperator
from sufdim.analysis.results import OperatorAssessment, Target
from sufdim.central import Sufficiency
from sufdim.checks import (
    EFFECT_THRESHOLDS,
    SIGNIFICANT_LEVEL,
    SUGGESTIVE_LEVEL,
    Conditions,
    EffectThresholds,
    OperatorSignals,
    Signal,
    measure_signals,
)
from sufdim.data import Sample
from sufdim.inference import (
    Jackknife,
    choose_dimension,
    compute_stability,
    get_slice_rank_limit,
    get_unsupported_reason,
    run_bootstrap,
)
from sufdim.moments import RequiredMoments, WhitenedMoments
from sufdim.operators import Operator, OperatorFit
from sufdim.utils.errors import Message
from sufdim.utils.linalg import compute_basis_angles
from sufdim.utils.results import Condition, Status, Verdict
from sufdim.utils.types import FloatArray

Visibility = Literal["seen", "faint", "undetermined"]

# Conventional: unless a condition fails, the outside signal is ignored if it is a negligible effect
# for the conditions, and also tilts the operator's moments by less than this many degrees.
NEGLIGIBLE_TILT = 10.0
# Conventional: a target with a larger error, in degrees, has a correlation under 0.87.
MAX_TARGET_ERROR = 30.0
# Derived: an estimate at a larger angle is closer to the target's complement than to the target.
MAX_ESTIMATE_ANGLE = 45.0
# Calibrated (benchmarks.verdicts): at 150 rows, unlike 500, t predictors often show no departure.
MIN_ROWS_WITHOUT_GUARANTEE = 300
# Derived: a direction is serious from the share of variance at which a failure of linearity is.
MAX_UNDETECTED_EFFECT = EFFECT_THRESHOLDS["linearity"].serious ** 2
# Conventional: each jackknife block costs a refit, and 23 degrees of freedom widen a 95% interval
# by 6%.
JACKKNIFE_BLOCK_COUNT = 24


@dataclass(frozen=True)
class VerdictInputs:
    """Everything that a verdict depends on. Angles are in degrees."""

    dimension: int  # of the target
    target_error: float  # a 95% bound; 0 for the user's own target
    is_target_estimated: bool
    sufficiency: Status
    conditions: Mapping[Condition, Status]  # those that the operator needs
    has_suspect_condition: bool  # one of them is undetermined, with signs of a departure
    effective_size: float  # in rows, or in clusters
    estimated_rank: int  # from the operator alone
    angles: tuple[float, ...]  # from its leading 1, 2, ... directions to the target
    signals: OperatorSignals
    may_lack_direction: bool = False  # the target may, because a serious one is not excluded
    is_exhaustive: bool = False  # the operator sees every change of mean or spread
    is_rotated: bool = False  # by a few outliers
    unsupported_reason: Message | None = None

    @property
    def failed_conditions(self) -> list[Condition]:
        return [name for name, status in self.conditions.items() if status == "fail"]

    @property
    def guaranteed(self) -> bool | None:
        """Whether theory keeps the operator inside the target; None if that is unknown."""
        if self.failed_conditions:
            return False
        return {self.sufficiency, *self.conditions.values()} == {"pass"} or None

    @property
    def may_miss_direction(self) -> bool:
        """Whether the operator may be blind to a direction that the target lacks too."""
        return self.may_lack_direction and not self.is_exhaustive

    @property
    def thresholds(self) -> EffectThresholds:
        """Those of the condition on the same moments, whose effect bounds the outside signal."""
        has_second_moments = "constant_variance" in self.conditions
        return EFFECT_THRESHOLDS["constant_variance" if has_second_moments else "linearity"]

    @property
    def outside_tolerance(self) -> float:
        """The largest outside signal that is too faint to use."""
        tilt = math.tan(math.radians(NEGLIGIBLE_TILT)) * self.signals.inside[0].norm
        return 0.0 if self.failed_conditions else min(self.thresholds.negligible, tilt)

    def is_faint(self, signal: Signal) -> bool:
        """Tell whether a signal is too faint to use, even at its upper bound."""
        return signal.bound < self.thresholds.serious

    def is_outside(self, level: float) -> bool:
        """Tell whether the outside signal exceeds the tolerance and the target's own error."""
        outside = self.signals.outside
        leakage = math.sin(math.radians(self.target_error)) * self.signals.inside[0].norm
        return outside.p_value < level and outside.norm > math.hypot(
            leakage, self.outside_tolerance
        )

    @property
    def is_contained(self) -> bool:
        """Whether a serious outside signal is excluded, by theory or by measurement."""
        is_plausible = self.sufficiency == "pass" and not (
            self.failed_conditions or self.has_suspect_condition
        )
        if self.guaranteed or (is_plausible and self.effective_size >= MIN_ROWS_WITHOUT_GUARANTEE):
            return True
        if not self.rank_inside:
            return self.is_faint(self.signals.outside)
        return self.signals.outside.bound < self.thresholds.negligible

    @property
    def max_rank_inside(self) -> int:
        """The dimension of the target, or less if the slices or classes limit the rank."""
        return min(len(self.signals.inside), len(self.angles))

    @property
    def rank_inside(self) -> int:
        """The number of directions of the target that the operator sees."""
        for k, (signal, angle) in enumerate(zip(self.signals.inside, self.angles, strict=False)):
            is_unusable = self.is_faint(signal) and angle > MAX_ESTIMATE_ANGLE
            if signal.p_value >= SIGNIFICANT_LEVEL or is_unusable:
                return k
        return self.max_rank_inside

    @property
    def is_remainder_faint(self) -> bool:
        """Whether the signal beyond `rank_inside` is too faint to use.

        One that may be real must be negligible, as for a condition to pass.
        """
        remainder = self.signals.inside[self.rank_inside]
        if remainder.p_value < SUGGESTIVE_LEVEL:
            return remainder.bound < self.thresholds.negligible
        return self.is_faint(remainder)


class Rule(NamedTuple):
    """A row of the decision table."""

    verdict: Verdict
    message_key: str
    applies: Callable[[VerdictInputs], bool]
    is_rank_inside: bool = False  # report `rank_inside`, although the verdict is undetermined


# The first rule that applies decides.
DECISION_TABLE = (
    # A target of dimension 0
    Rule("undetermined", "operator_rotated", lambda v: not v.dimension and v.is_rotated),
    Rule("undetermined", "rank_unconfirmed", lambda v: not v.dimension and v.estimated_rank > 0),
    Rule(
        "recovers",
        "range_is_target.empty",
        lambda v: not v.dimension and v.sufficiency == "pass" and not v.may_miss_direction,
    ),
    Rule("undetermined", "signal_uncertain.zero", lambda v: not v.dimension, True),
    Rule("undetermined", "operator_untestable", lambda v: v.unsupported_reason is not None),
    # Single rows do not move the tests, so a failed condition and an outside signal still count.
    Rule(
        "undetermined",
        "operator_rotated",
        lambda v: v.is_rotated and not (v.failed_conditions and v.is_outside(SIGNIFICANT_LEVEL)),
    ),
    # Outside the target
    Rule(
        "outside",
        "range_outside.insufficient_target",
        lambda v: (
            v.is_outside(SIGNIFICANT_LEVEL)
            and v.sufficiency == "fail"
            and (v.guaranteed is False or not v.is_target_estimated)
        ),
    ),
    Rule(
        "undetermined",
        "target_conflict",
        lambda v: (
            v.is_outside(SIGNIFICANT_LEVEL)
            and v.is_target_estimated
            and not v.failed_conditions
            and (v.guaranteed or v.sufficiency != "pass" or v.may_lack_direction)
        ),
    ),
    Rule("outside", "range_outside", lambda v: v.is_outside(SIGNIFICANT_LEVEL)),
    Rule("undetermined", "target_uncertain", lambda v: v.target_error > MAX_TARGET_ERROR),
    Rule(
        "undetermined",
        "containment_uncertain.suspect",
        lambda v: not v.guaranteed and v.is_outside(SUGGESTIVE_LEVEL),
    ),
    Rule("undetermined", "containment_uncertain", lambda v: not v.is_contained),
    # Inside the target
    Rule(
        "undetermined",
        "signal_uncertain.estimate",
        lambda v: v.rank_inside > 0 and v.angles[v.rank_inside - 1] > MAX_ESTIMATE_ANGLE,
        True,
    ),
    Rule(
        "undetermined",
        "dimension_uncertain",
        lambda v: v.rank_inside == v.dimension and v.may_miss_direction,
        True,
    ),
    Rule("recovers", "range_is_target", lambda v: v.rank_inside == v.dimension),
    Rule("partial", "rank_limited", lambda v: v.rank_inside == v.max_rank_inside),
    Rule("blind", "too_faint", lambda v: v.rank_inside == 0 and v.is_remainder_faint),
    Rule("partial", "too_faint.remainder", lambda v: v.is_remainder_faint),
    Rule("undetermined", "signal_uncertain.zero", lambda v: v.rank_inside == 0, True),
    Rule("undetermined", "signal_uncertain.remainder", lambda v: True, True),
)


class Decision(NamedTuple):
    """A verdict, its explanation, and the rank that it implies."""

    verdict: Verdict
    explanation: Message
    rank: int


def decide_verdict(inputs: VerdictInputs) -> Decision:
    """Apply the decision table."""
    verdict, key, _, is_rank_inside = next(rule for rule in DECISION_TABLE if rule.applies(inputs))
    rank = inputs.estimated_rank
    if verdict == "outside":
        rank = max(rank, 1)
    elif verdict != "undetermined" or is_rank_inside:
        rank = inputs.rank_inside
    angle = inputs.angles[min(rank, len(inputs.angles)) - 1] if rank and inputs.angles else math.nan
    explanation = Message(
        key,
        rank=rank,
        dimension=inputs.dimension,
        angle=angle,
        is_precise=angle <= MAX_ESTIMATE_ANGLE,
        failed=[Message(f"condition_name.{name}") for name in inputs.failed_conditions],
        has_faint_excess=inputs.estimated_rank > rank
        or inputs.signals.outside.p_value < SIGNIFICANT_LEVEL,
        reason=inputs.unsupported_reason,
    )
    return Decision(verdict, explanation, rank)


def decide_visibility(inputs: VerdictInputs, verdict: Verdict) -> tuple[Visibility, ...]:
    """Tell whether the operator sees each direction of the target, in agreement with `verdict`."""

    def classify(signal: Signal) -> Visibility:
        if verdict == "blind":
            return "faint"
        if inputs.rank_inside == inputs.dimension:
            return "seen"
        is_significant = signal.p_value < SIGNIFICANT_LEVEL
        # An error of the basis within the target gives a faint direction some of another's signal.
        if inputs.is_faint(signal) and not (is_significant and signal is strongest):
            return "faint"
        return "seen" if is_significant else "undetermined"

    signals = inputs.signals.by_direction
    strongest = max(signals, key=lambda signal: signal.norm, default=None)
    visibility: list[Visibility] = ["undetermined"] * inputs.dimension
    if signals and not inputs.is_rotated:
        visibility = [classify(signal) for signal in signals]
    return tuple(visibility)


@dataclass(frozen=True, eq=False)
class OperatorEvaluator:
    """Compares operators with one target, given the results of its checks."""

    subsets: RowSubsets
    target: Target
    sufficiency: Sufficiency
    conditions: Conditions
    _jackknives: dict[WhitenedMoments, Jackknife] = field(default_factory=dict)

    def evaluate(self, fitted: FittedOperator, is_rotated: bool) -> OperatorAssessment:
        """Return an operator's verdict, with its spectrum and stability."""
        context, fit = self.subsets.inliers, fitted.full_fit
        inlier_fit, inputs = fitted.refit(context), self.measure_inputs(fitted, is_rotated)
        verdict, explanation, rank = decide_verdict(inputs)
        count = max(min(rank, inputs.dimension, inlier_fit.max_rank), 1)
        if (moments := inlier_fit.whitened_moments) not in self._jackknives:
            self._jackknives.clear()  # Only operators of one shared pass have the same moments.
            self._jackknives[moments] = Jackknife(
                moments, context.sample, JACKKNIFE_BLOCK_COUNT, context.random_state
            )
        replicates = run_bootstrap(
            inlier_fit, context.sample, count, jackknife=self._jackknives[moments]
        )
        stability = compute_stability(replicates)
        intervals, eigenvalues = stability.eigenvalues, fit.get_padded_eigenvalues()
        assert intervals is not None
        # The intervals come from the inliers, or from a sample of a stream.
        shift = eigenvalues[: len(intervals.low)] - intervals.eigenvalue
        gaps = -np.diff(np.abs(eigenvalues), append=0) + 0.0
        directions = fit.compute_components(max(rank, 1))
        is_sliced = fit.operator.required_moments.has_slices
        return replace(
            describe_unfitted(fit.operator, explanation),
            verdict=verdict,
            guaranteed=inputs.guaranteed,
            rank=rank,
            rank_capped=rank == get_slice_rank_limit(fit),
            n_slices=fit.whitened_moments.n_slices if is_sliced else 0,
            eigenvalues=eigenvalues,
            eigenvalue_lower=intervals.low + shift,
            eigenvalue_upper=intervals.high + shift,
            gaps=gaps,
            gap=float(gaps[rank - 1]) if rank else np.nan,
            directions=directions,
            loadings=directions * context.whitening.scales,
            angle=explanation.fields["angle"],
            angles=np.array(inputs.angles),
            visibility=decide_visibility(inputs, verdict),
            angle_bound=stability.angle if rank else np.nan,
        )

    def measure_inputs(self, fitted: FittedOperator, is_rotated: bool) -> VerdictInputs:
        """Test the operator on the inliers, and measure the angles of its fit to all rows."""
        context, target = self.subsets.inliers, self.target
        fit, sample, seed = fitted.refit(context), context.sample, context.random_state
        reason, signals = get_unsupported_reason(fit), OperatorSignals(Signal(), (), ())
        if len(target.directions) and reason is None:
            signals = measure_signals(fit, sample, target.directions, context.options.slicing, seed)
        checks = {name: self.conditions[name] for name in fit.operator.conditions}
        return VerdictInputs(
            dimension=len(target.directions),
            target_error=float(np.nan_to_num(target.angle_bound, nan=90.0)),
            is_target_estimated=target.origin != "given",
            sufficiency=self.sufficiency.status,
            conditions={name: check.status for name, check in checks.items()},
            has_suspect_condition=any(check.is_suspect for check in checks.values()),
            effective_size=_count_independent_rows(sample),
            estimated_rank=choose_dimension(fit, sample, seed),
            angles=_compute_leading_angles(
                fitted.full_fit, target.directions, context.whitening.loadings
            ),
            signals=signals,
            may_lack_direction=self.may_lack_direction,
            is_exhaustive=RequiredMoments.SLICE_COVARIANCES in fit.operator.required_moments,
            is_rotated=is_rotated,
            unsupported_reason=reason,
        )

    @cached_property
    def may_lack_direction(self) -> bool:
        """Whether the dimension was estimated, and the sample cannot rule out a higher one."""
        context, sufficiency, target = self.subsets.inliers, self.sufficiency, self.target
        if (
            not context.options.estimates_dimension
            or len(target.directions) == context.whitening.rank
        ):
            return False
        if sufficiency.status != "pass" or sufficiency.detectable_effect > MAX_UNDETECTED_EFFECT:
            return True
        if context.sample.response.event is not None:
            return False
        p_value = compute_curvature_p_value(
            context.labeled_sample, context.whitening, target.directions, context.random_state
        )
        return p_value < SUGGESTIVE_LEVEL


def _count_independent_rows(sample: Sample) -> float:
    size = sample.count.effective_size
    return size if sample.clusters is None else min(size, len(np.unique(sample.clusters)))


def _compute_leading_angles(
    fit: OperatorFit, target: FloatArray, to_whitened: FloatArray
) -> tuple[float, ...]:
    """Return the largest angle to the `target` of the leading 1, 2, ..., d directions of a fit."""
    counts = range(1, min(len(target), fit.max_rank) + 1)
    bases = (to_whitened @ fit.compute_components(count).T for count in counts)
    return tuple(float(compute_basis_angles(basis, to_whitened @ target.T)[-1]) for basis in bases)


def describe_unfitted(operator: Operator, reason: Message) -> OperatorAssessment:
    """Describe an operator that was not computed."""
    return OperatorAssessment(
        operator.title, operator.pattern, operator.conditions, "undetermined", reason
    )

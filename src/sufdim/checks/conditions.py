"""Linearity and constant variance, relative to a target."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sufdim.checks.basis import build_score_basis
from sufdim.checks.blocks import BlockAssignment, assign_blocks
from sufdim.checks.departures import Departure, StratumResiduals
from sufdim.checks.profiles import ConditionProfile, compute_profile
from sufdim.data import (
    Sample,
    WeightType,
    detect_predictor_clusters,
    subsample_rows,
    validate_predictors,
    validate_sample,
)
from sufdim.moments import Whitening, fit_whitening
from sufdim.utils.errors import InputError, Message
from sufdim.utils.formatting import format_list
from sufdim.utils.results import Condition, ResultTable, Status, to_json_value
from sufdim.utils.types import FloatArray, IntArray
from sufdim.utils.validation import validate_random_state


class EffectThresholds(NamedTuple):
    """An effect under `negligible` never fails, and a pass must rule out a `serious` one."""

    negligible: float
    serious: float


# Conventional: a curve explains 2% or 9% of a predictor's residual variance; a variance moves by
# a quarter or a half of its mean.
EFFECT_THRESHOLDS: dict[Condition, EffectThresholds] = {
    "linearity": EffectThresholds(0.15, 0.3),
    "constant_variance": EffectThresholds(0.25, 0.5),
}
# Conventional. A report makes about ten tests, so the first keeps their joint level near 2%, which
# leaves room within 5% for departures that are missed.
SIGNIFICANT_LEVEL, SUGGESTIVE_LEVEL = 0.002, 0.05
# Calibrated (benchmarks.conditions size): the fewest clusters at which the tests keep their size.
MIN_CLUSTERS = 20
# Conventional: a pass needs tested strata with this fraction of the weight, and no row with more
# than this leverage, which would shrink the residuals of all the others.
MIN_TESTED_WEIGHT_FRACTION = 0.8
MAX_EXCESS_LEVERAGE = 0.2
# Conventional: bounds on the cost. If both conditions fail on the pilot rows, no more are used.
PILOT_ROWS = 4_000
MAX_ROWS = 20_000
MAX_WIDE_ROWS = 1_000
MAX_STRATA = 50


@dataclass(frozen=True, eq=False)
class ConditionCheck:
    """The result for one condition.

    Attributes
    ----------
    status : {"pass", "fail", "undetermined"}
    explanation : Message
        The cause of the status, with a stable ``code``. `reason` is its sentence.
    p_value : float
        For the hypothesis that the condition holds exactly; NaN if nothing could be tested.
    effect : float
        The root mean squared departure outside the target, net of sampling noise: of the mean from
        a line, in standard deviations, or of the covariance from its average, relative to it.
    effect_bound : float
        An upper 95% confidence bound for the effect.
    predictors : tuple of str
        Those that violate a failed condition, from the largest effect down.
    profile : ConditionProfile or None
        Binned values for a plot of the predictor with the largest effect.
    """

    status: Status
    explanation: Message
    p_value: float = np.nan
    effect: float = np.nan
    effect_bound: float = np.nan
    predictors: tuple[str, ...] = ()
    profile: ConditionProfile | None = None

    @property
    def reason(self) -> str:
        return str(self.explanation)

    @property
    def is_suspect(self) -> bool:
        """Whether the status is undetermined despite signs of a departure."""
        return self.explanation.code == "condition_suspect"

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values, with None for NaN."""
        return {
            "status": self.status,
            "reason": self.reason,
            "p_value": to_json_value(self.p_value),
            "effect": to_json_value(self.effect),
            "effect_bound": to_json_value(self.effect_bound),
            "predictors": list(self.predictors),
            "profile": None if self.profile is None else self.profile.to_dict(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Conditions(ResultTable):
    """A `ConditionCheck` for each condition, and the number of rows that they used."""

    linearity: ConditionCheck
    constant_variance: ConditionCheck
    n_rows: int

    @classmethod
    def from_single(cls, check: ConditionCheck, n_rows: int) -> Conditions:
        """Give both conditions the same result."""
        return cls(check, check, n_rows)

    def __getitem__(self, condition: Condition) -> ConditionCheck:
        return self.linearity if condition == "linearity" else self.constant_variance

    def format_caption(self) -> str:
        return str(Message("conditions_caption", n_rows=self.n_rows))

    def get_columns(self) -> dict[str, Any]:
        checks = [self[condition].to_dict() for condition in EFFECT_THRESHOLDS]
        keys = ["status", "p_value", "effect", "effect_bound"]
        return {
            "condition": [str(Message(f"condition_name.{name}")) for name in EFFECT_THRESHOLDS],
            **{key: [check[key] for check in checks] for key in keys},
            "at_fault": [format_list(check["predictors"], max_items=4) for check in checks],
        }

    def to_dict(self) -> dict[str, Any]:
        """Return both results as JSON values."""
        return {
            "linearity": self.linearity.to_dict(),
            "constant_variance": self.constant_variance.to_dict(),
            "n_rows": self.n_rows,
        }


_TRIVIAL_PASS = ConditionCheck("pass", Message("condition_trivial"), 1.0, 0.0, 0.0)


def check_conditions(
    X: Any,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    given: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
    random_state: int = 0,
) -> Conditions:
    """Check linearity and constant variance of the predictors, relative to a target.

    SIR needs the first to stay inside the target; SAVE and PHD need both. Take the target from
    `CentralSubspace` or from theory, since an operator checked against its own estimate can pass
    when it should not.

    Parameters
    ----------
    X : array-like or data frame of shape (n, p)
        Predictors.
    target : array-like of shape (d, p)
        One direction per row, like ``components_``. There may be none.
    sample_weight : array-like of shape (n,), optional
        Weights of the rows.
    given : array-like of shape (n,), optional
        Labels of a categorical predictor, within whose levels the conditions are tested.
    groups : array-like of shape (n,), optional
        Labels of clusters of rows that depend on one another, such as visits of one patient.
        Without them, copies of a row and blocks of a serially dependent series are detected.
    weight_type : {"sampling", "frequency"}, default="sampling"
        Sampling weights have no scale. A frequency weight of k counts as k independent rows.
    random_state : int, default=0
        Seeds the assignment of rows to blocks and, on large data, the subsample.

    Returns
    -------
    Conditions
        Its ``linearity`` and ``constant_variance`` each have a ``status``, a ``reason``, a
        ``p_value``, an ``effect`` and the ``predictors`` at fault.

    References
    ----------
    .. [1] Li (1991). Sliced inverse regression for dimension reduction. Journal of the American
       Statistical Association 86, 316-342.
    .. [2] Chen and Qin (2010). A two-sample test for high-dimensional data with applications to
       gene-set testing. The Annals of Statistics 38(2), 808-835.

    Examples
    --------
    >>> import numpy as np, sufdim
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> sufdim.check_conditions(X, [[1, 0, 0]]).linearity.status
    'pass'
    >>> X[:, 2] += X[:, 0] ** 2
    >>> linearity = sufdim.check_conditions(X, [[1, 0, 0]]).linearity
    >>> linearity.status, linearity.predictors
    ('fail', ('x2',))
    """
    predictors = validate_predictors(X)
    y = np.zeros(predictors.n_rows)
    sample = validate_sample(X, y, sample_weight, given, groups=groups, weight_type=weight_type)
    seed = validate_random_state(random_state)
    if sample.n_rows <= predictors.n_columns:
        return evaluate_wide_conditions(sample, target, random_state=seed)
    whitening = fit_whitening(sample.predictors, sample.weights)
    return evaluate_conditions(sample, whitening, target, random_state=seed)


def evaluate_conditions(
    sample: Sample, whitening: Whitening, target: ArrayLike, *, random_state: int = 0
) -> Conditions:
    """Run `check_conditions` on a validated sample with a known whitening."""
    sample = _add_predictor_clusters(sample)
    if sample.n_rows >= 2 * PILOT_ROWS:
        pilot = subsample_rows(sample, PILOT_ROWS, random_state)
        conditions = _test_conditions(pilot, whitening, target, random_state)
        if conditions.linearity.status == conditions.constant_variance.status == "fail":
            return conditions
    sample = subsample_rows(sample, MAX_ROWS, random_state)
    return _test_conditions(sample, whitening, target, random_state)


def evaluate_wide_conditions(
    sample: Sample, target: ArrayLike, *, random_state: int = 0
) -> Conditions:
    """Test linearity of predictors that are too many to whiten. It can fail, but not pass.

    The test uses each predictor's own residual. The effect is a lower bound on the usual one.
    """
    sample.predictors.check_finite()
    sample = subsample_rows(_add_predictor_clusters(sample), MAX_WIDE_ROWS, random_state)
    X, names, weights = (
        sample.predictors.to_array(),
        sample.predictors.names,
        sample.normalized_weights,
    )
    directions = np.atleast_2d(np.asarray(target, dtype=float))
    if not directions.size:
        return Conditions.from_single(_TRIVIAL_PASS, sample.n_rows)
    if directions.shape[1:] != (len(names),) or not np.isfinite(directions).all():
        raise InputError("invalid_wide_target", n_columns=len(names), shape=directions.shape)
    untested = ConditionCheck("undetermined", Message("condition_untestable.wide"))
    is_varying = np.ptp(X, axis=0) > 0
    X -= weights @ X
    scores = X @ directions.T
    score_scales = np.sqrt(weights @ scores**2)
    X /= np.where(is_varying, np.sqrt(weights @ X**2), np.inf)
    assignment = assign_blocks(sample, np.square(X).sum(axis=1), MAX_WIDE_ROWS, random_state)
    n_clusters = int(assignment.clusters.max()) + 1
    if sample.strata is not None or n_clusters < MIN_CLUSTERS or not score_scales.all():
        return Conditions.from_single(untested, sample.n_rows)

    X, scores = X[assignment.rows], scores[assignment.rows] / score_scales
    basis = build_score_basis(scores, assignment.weights, n_clusters, len(names))
    stratum = StratumResiduals.from_standardized(X, basis, assignment.blocks)
    pooled = _PooledResiduals([stratum], np.arange(len(X)), assignment)
    linearity = pooled.check_condition("linearity", names, scores)
    if linearity.status == "fail":
        linearity = replace(linearity, effect_bound=np.nan)
    else:
        linearity = replace(untested, p_value=linearity.p_value, profile=linearity.profile)
    return Conditions(linearity, untested, sample.n_rows)


def _add_predictor_clusters(sample: Sample) -> Sample:
    """Detect dependence among the predictors, which matters here even if y has none."""
    if sample.clusters is not None or sample.weight_type == "frequency":
        return sample
    return replace(sample, clusters=detect_predictor_clusters(sample.predictors, sample.strata))


def _test_conditions(
    sample: Sample, whitening: Whitening, target: ArrayLike, random_state: int
) -> Conditions:
    basis = whitening.to_whitened(target)
    n_rows, names = sample.n_rows, sample.predictors.names
    if basis.shape[1] == 0:
        return Conditions.from_single(_TRIVIAL_PASS, n_rows)
    if basis.shape[1] == whitening.rank:
        check = ConditionCheck("undetermined", Message("condition_untestable.full_target"))
        return Conditions.from_single(check, n_rows)

    Z = whitening.apply(sample.predictors)
    strata = np.zeros(n_rows, dtype=np.intp) if sample.strata is None else sample.strata
    assignment = assign_blocks(sample, np.square(Z).sum(axis=1), MAX_ROWS, random_state)
    Z = Z[assignment.rows]
    members = _select_large_strata(strata[assignment.rows], assignment.clusters, whitening.rank)
    if not members:
        check = ConditionCheck("undetermined", Message("condition_untestable.few_clusters"))
        return Conditions.from_single(check, n_rows)

    loadings = whitening.loadings / np.where(whitening.constant, np.inf, whitening.scales)
    directions = whitening.loadings @ np.atleast_2d(np.asarray(target, dtype=float)).T
    scores = Z @ (directions / np.linalg.norm(directions, axis=0))
    pooled = _PooledResiduals.from_whitened(Z, basis, loadings, assignment, members)
    linearity = pooled.check_condition("linearity", names, scores)
    variance = pooled.check_condition("constant_variance", names, scores)
    if linearity.status != "pass" and variance.status == "pass":
        explanation = Message("condition_needs_linearity")
        variance = replace(variance, status="undetermined", explanation=explanation)
    return Conditions(linearity, variance, n_rows)


def _select_large_strata(strata: IntArray, clusters: IntArray, rank: int) -> list[IntArray]:
    """Return the row indices of each stratum that is large enough to test."""
    largest = np.argsort(-np.bincount(strata), kind="stable")[:MAX_STRATA]
    members = (np.flatnonzero(strata == stratum) for stratum in largest)
    return [
        rows
        for rows in members
        if len(rows) >= rank + MIN_CLUSTERS // 2 and len(np.unique(clusters[rows])) >= MIN_CLUSTERS
    ]


@dataclass(frozen=True, eq=False)
class _PooledResiduals:
    """The tested strata, pooled in proportion to their weights."""

    strata: list[StratumResiduals]
    row_indices: IntArray  # into `assignment`, stratum after stratum
    assignment: BlockAssignment

    @classmethod
    def from_whitened(
        cls,
        Z: FloatArray,
        target_basis: FloatArray,
        loadings: FloatArray,
        assignment: BlockAssignment,
        members: list[IntArray],
    ) -> _PooledResiduals:
        row_indices, n_blocks = np.concatenate(members), int(assignment.blocks.max()) + 1
        strata = []
        for rows in members:
            weights, n_clusters = (
                assignment.weights[rows],
                len(np.unique(assignment.clusters[rows])),
            )
            basis = build_score_basis(Z[rows] @ target_basis, weights, n_clusters, Z.shape[1])
            fraction = float(weights.sum() / assignment.weights[row_indices].sum())
            strata.append(
                StratumResiduals.from_whitened(
                    Z[rows], loadings, basis, assignment.blocks[rows], n_blocks, fraction
                )
            )
        return cls(strata, row_indices, assignment)

    @cached_property
    def limitation(self) -> Message | None:
        """Why the absence of a departure would not be a pass, if it would not."""
        if not any(stratum.whitened.size for stratum in self.strata):
            return Message("condition_untestable.full_target_in_strata")
        if any(s.weight_fraction * s.excess_leverage > MAX_EXCESS_LEVERAGE for s in self.strata):
            return Message("condition_untestable.leverage")
        weights = self.assignment.weights
        tested = sum(s.weight_fraction for s in self.strata if s.basis.has_all_quadratics)
        if tested * weights[self.row_indices].sum() < MIN_TESTED_WEIGHT_FRACTION * weights.sum():
            return Message("condition_low_power")
        return None

    def check_condition(
        self, condition: Condition, names: tuple[str, ...], scores: FloatArray
    ) -> ConditionCheck:
        departures = (
            s.measure_linearity() if condition == "linearity" else s.measure_constant_variance()
            for s in self.strata
        )
        departure = reduce(add, departures)
        p_value = departure.compute_p_value()
        effect = float(np.sqrt(max(departure.squared_effect.estimate, 0)))
        bound = float(np.sqrt(departure.squared_effect.compute_upper_bound()))
        status, explanation = _decide_status(condition, p_value, effect, bound, self.limitation)
        ranking = self._rank_predictors(departure)
        predictors = tuple(names[j] for j in ranking) if status == "fail" else ()
        profile = self._compute_profile(condition, ranking[0], names, scores)
        return ConditionCheck(status, explanation, p_value, effect, bound, predictors, profile)

    def _rank_predictors(self, departure: Departure) -> list[int]:
        """Return the predictor with the largest effect, then those with over half of that effect.

        The others also need a squared effect of three times its noise.
        """
        variances = reduce(add, (s.weight_fraction * s.variances for s in self.strata))
        # The small residual of a predictor that is nearly in the target comes from the others.
        relevance = np.minimum(variances / max(0.1 * float(variances.max()), 1e-12), 1)
        squares, noise = departure.predictor_squares, departure.predictor_noise
        excess = np.maximum(squares - noise, 1e-12) * relevance
        first, *others = np.argsort(-excess, kind="stable").tolist()
        is_listed = (excess > excess[first] / 4) & (squares > 3 * noise)
        return [first, *(j for j in others if is_listed[j])]

    def _compute_profile(
        self, condition: Condition, column: int, names: tuple[str, ...], scores: FloatArray
    ) -> ConditionProfile:
        strata, rows = self.strata, self.row_indices
        residuals = np.concatenate(
            [s.standardized[:, column] / s.basis.root_weights for s in strata]
        )
        values, reference = (residuals, 0.0) if condition == "linearity" else (residuals**2, 1.0)
        weights = np.concatenate([s.weight_fraction * s.basis.root_weights**2 for s in strata])
        clusters = self.assignment.clusters[rows]
        return compute_profile(names[column], scores[rows], values, weights, clusters, reference)


def _decide_status(
    condition: Condition, p_value: float, effect: float, bound: float, limitation: Message | None
) -> tuple[Status, Message]:
    negligible, serious = EFFECT_THRESHOLDS[condition]
    if effect >= negligible and p_value < SIGNIFICANT_LEVEL:
        return "fail", Message(f"condition_violated.{condition}")
    if bound >= negligible and p_value < SUGGESTIVE_LEVEL:
        return "undetermined", Message("condition_suspect")
    if bound >= serious or limitation:
        return "undetermined", limitation or Message("condition_low_power")
    if p_value < SUGGESTIVE_LEVEL:
        return "pass", Message("condition_holds.small_departure")
    return "pass", Message("condition_holds")

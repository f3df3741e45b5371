"""The size of an operator's moments inside and outside a target.

Every operator has the range of moments E[Z f(Y)] and E[g(Y) Z Z'], for standardized features f and
g of the response. A signal is the Frobenius norm of a block of those moments.
"""

from dataclasses import dataclass, replace

import numpy as np

from sufdim.checks.blocks import (
    BlockUStatistic,
    adjust_p_value,
    assign_blocks,
    compute_squared_norm_bound,
)
from sufdim.checks.conditions import SIGNIFICANT_LEVEL
from sufdim.checks.departures import compute_log_radii
from sufdim.data import PredictorMatrix, Sample, subsample_rows
from sufdim.inference import (
    Hypotheses,
    QuadraticFormTest,
    compute_response_features,
    make_hypotheses,
)
from sufdim.moments import Slicing, project_rows
from sufdim.operators import OPERATORS, OperatorFit, fit_operator
from sufdim.utils.linalg import compute_complement
from sufdim.utils.types import FloatArray

MAX_ROWS = 20_000
# Conventional: the rows that estimate the noise of a signal. The signal itself uses more.
MAX_NULL_ROWS = 5_000


@dataclass(frozen=True)
class Signal:
    """A norm net of sampling noise, its upper 95% bound, and the p-value of its being zero."""

    norm: float = 0.0
    bound: float = 0.0
    p_value: float = 1.0

    @classmethod
    def from_test(cls, test: QuadraticFormTest, effective_size: float) -> Signal:
        excess = test.statistic - test.expected
        bound = compute_squared_norm_bound(excess, test.null_std**2, test.expected)
        norm, bound = np.sqrt(np.maximum([excess, bound], 0) / effective_size).tolist()
        return cls(norm, bound, test.p_value)


@dataclass(frozen=True)
class OperatorSignals:
    """The signals of one operator, relative to a target of dimension d.

    Attributes
    ----------
    outside : Signal
        Of all moments that involve a direction outside the target.
    inside : tuple of Signal
        Entry k is what remains within the target beyond the operator's k strongest directions
        there. There are d entries, or fewer if the slices or classes limit the rank.
    by_direction : tuple of Signal
        Within the target, along each of its d directions. If the operator has rank d there, each
        is the last of `inside`, which is a lower bound.
    """

    outside: Signal
    inside: tuple[Signal, ...]
    by_direction: tuple[Signal, ...]


def measure_signals(
    fit: OperatorFit,
    sample: Sample,
    target: FloatArray,
    slicing: Slicing | None = None,
    random_state: int = 0,
) -> OperatorSignals:
    """Measure a testable `fit` to `sample` against a (d, p) `target`, where d is at least 1."""
    whitening = fit.whitened_moments.whitening
    basis, outside = whitening.to_whitened(target), Signal()
    if basis.shape[1] < whitening.rank:
        outside = _measure_outside(fit, sample, basis, random_state)

    # A refit to the d scores alone is free of the noise of the other predictors.
    sample = subsample_rows(sample, MAX_ROWS, random_state)
    scores = project_rows(sample.predictors, whitening.mean, whitening.matrix @ basis)
    sample = replace(sample, predictors=PredictorMatrix(scores))
    reduced = fit_operator(fit.operator, sample, slicing)
    hypotheses = _make_hypotheses(reduced, sample, random_state)
    size, ranks = reduced.whitened_moments.effective_size, min(reduced.max_rank, fit.max_rank)
    inside = [Signal.from_test(hypotheses.test_rank(k), size) for k in range(ranks)]
    is_full_rank = ranks == len(target) and max(s.p_value for s in inside) < SIGNIFICANT_LEVEL
    if len(target) == 1 or is_full_rank:
        return OperatorSignals(outside, tuple(inside), tuple(inside[-1:] * len(target)))
    by_direction = []
    for row in np.eye(len(target)):
        tested = reduced.whitened_moments.whitening.to_whitened(row)
        test = hypotheses.test_coordinates(tested, compute_complement(tested))
        by_direction.append(Signal.from_test(test, size))
    return OperatorSignals(outside, tuple(inside), tuple(by_direction))


def _measure_outside(
    fit: OperatorFit, sample: Sample, basis: FloatArray, random_state: int
) -> Signal:
    complement = compute_complement(basis)
    hypotheses = _make_hypotheses(fit, sample, random_state)
    test = hypotheses.test_coordinates(complement, basis)
    signal = Signal.from_test(test, fit.whitened_moments.effective_size)
    if "constant_variance" not in fit.operator.conditions or sample.strata is not None:
        return signal
    p_value = _test_radius(fit, sample, complement, random_state)
    return replace(signal, p_value=adjust_p_value(min(signal.p_value, p_value), 2))


def _test_radius(
    fit: OperatorFit, sample: Sample, complement: FloatArray, random_state: int
) -> float:
    """Test that the features g are uncorrelated with the distance from the target."""
    sample = subsample_rows(sample, MAX_NULL_ROWS, random_state)
    W = fit.whitened_moments.whitening.apply(sample.predictors) @ complement
    radii, g = (
        compute_log_radii(W, sample.normalized_weights),
        compute_response_features(fit, sample)[1],
    )
    assignment = assign_blocks(sample, radii, MAX_ROWS, random_state, uses_response=True)
    terms = (g * radii[:, None])[assignment.rows] * assignment.weights[:, None]
    starts = np.flatnonzero(np.diff(assignment.blocks, prepend=-1))
    sums = np.add.reduceat(terms, starts) / assignment.weights.sum()
    return BlockUStatistic.from_residual_sums(sums @ sums.T, np.zeros(len(sums))).compute_p_value()


def _make_hypotheses(fit: OperatorFit, sample: Sample, random_state: int) -> Hypotheses:
    if fit.weighting is not None:
        # IRE has SIR's range, but its own statistics are not on the scale of the moments.
        fit = OperatorFit(OPERATORS["sir"], fit.whitened_moments)
    return make_hypotheses(fit, sample, max_rows=MAX_NULL_ROWS, random_state=random_state)

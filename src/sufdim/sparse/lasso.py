"""The lasso of a score of the response on the predictors.

The score is a linear combination of features of the response. Rows are centered and multiplied by
the square roots of their normalized weights, so a sum over rows is a weighted mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy.linalg.lapack import dposv

from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Conventional: three decades of penalties. Predictors and scores have unit variance, so a penalty
# is a correlation.
PENALTIES = np.geomspace(1, 1e-3, 46)[1:]
# Calibrated by `benchmarks.operators sparse`: the predictors that initialize the score, and the
# lasso fits that refine it.
N_SCREENED_PREDICTORS = 8
N_SCORING_UPDATES = 2
# Derived: far below any sampling error and far above rounding error. It makes the solution unique,
# so duplicate predictors share a coefficient.
RIDGE = 1e-10
KKT_TOLERANCE = 1e-11
# Derived: features whose singular value is below this fraction of the largest are rounding error.
FEATURE_RTOL = 1e-8
# Derived: scores have unit variance, so a smaller deviation or gain is rounding error.
SCORE_TOLERANCE = 1e-12
# These limits bound the time only. The active set at most doubles in one iteration.
MIN_ADDED_PREDICTORS = 8
MAX_ITER = 200

# The fits at each penalty, sparsest first: least squares on the predictors whose lasso coefficient
# exceeds the penalty, least squares on the lasso's support, and the lasso.
THRESHOLDED, RELAXED, LASSO = VARIANTS = range(3)


def solve_lasso(x: FloatArray, y: FloatArray, penalty: float, initial: FloatArray) -> FloatArray:
    """Minimize ``|y - x b|² / 2 + penalty |b|₁`` by an active-set method, from `initial`.

    Unlike scikit-learn's coordinate descent it is exact, and issues no warnings that would have to
    be silenced in the process-wide filter.
    """
    active = np.flatnonzero(initial)
    values, columns = initial[active], x[:, active]
    for iteration in range(MAX_ITER):
        signs = np.sign(values)
        # The first iteration only moves the initial active set to the new penalty.
        if iteration:
            correlations = (y - columns @ values) @ x
            correlations[active] = 0
            violations = np.abs(correlations) - penalty
            added = np.flatnonzero(violations > KKT_TOLERANCE)
            if not len(added):
                break
            added = added[np.argsort(-violations[added])[: max(MIN_ADDED_PREDICTORS, len(active))]]
            active = np.concatenate([active, added])
            signs = np.concatenate([signs, np.sign(correlations[added])])
            values, columns = np.concatenate([values, np.zeros(len(added))]), x[:, active]
        target = y @ columns - penalty * signs
        kept, values = _minimize_in_orthant(_compute_gram(columns), target, signs, values)
        active, columns = active[kept], columns[:, kept]
    coefficients = np.zeros(len(initial))
    coefficients[active] = values
    return coefficients


def _minimize_in_orthant(
    gram: FloatArray, target: FloatArray, signs: FloatArray, values: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Step toward ``gram⁻¹ target``, dropping each coefficient that reaches zero on the way."""
    kept: IntArray = np.arange(len(values))
    while True:
        solution = _solve_positive(gram, target)
        crossing = np.flatnonzero(solution * signs <= 0)
        if not len(crossing):
            return kept, solution
        distances = np.abs(values[crossing])
        steps = distances / np.maximum(distances + np.abs(solution[crossing]), 1e-300)
        values = values + steps.min() * (solution - values)
        is_kept = np.ones(len(kept), dtype=bool)
        is_kept[crossing[steps == steps.min()]] = False
        kept, values, signs = kept[is_kept], values[is_kept], signs[is_kept]
        gram, target = gram[is_kept][:, is_kept], target[is_kept]


def _compute_gram(columns: FloatArray) -> FloatArray:
    gram: FloatArray = columns.T @ columns
    gram.flat[:: len(gram) + 1] += RIDGE
    return gram


def _solve_positive(gram: FloatArray, target: FloatArray) -> FloatArray:
    # LAPACK directly: the wrappers' checks cost more than these small factorizations.
    if not len(target):
        return target
    return np.asarray(dposv(cast(Any, gram), cast(Any, target))[1])


@dataclass(frozen=True, eq=False)
class LassoProblem:
    """Standardized predictors in column-major order, and features of the response."""

    x: FloatArray
    features: FloatArray
    weights: FloatArray  # fractions of the whole sample's weight
    folds: IntArray
    effective_size: float

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def scoring(self) -> FloatArray:
        """The combination of features, of unit variance, that a few predictors best explain.

        Lasso-SIR estimates it from all the predictors, whose noise dominates when they far
        outnumber the rows. Here the most correlated ones initialize it, and a lasso at the
        universal threshold refines it.
        """
        cross = self.x.T @ self.features
        screened = cross[np.argsort(-np.vecdot(cross, cross))[:N_SCREENED_PREDICTORS]]
        scoring = self._normalize_scoring(np.linalg.eigh(screened.T @ screened)[1][:, -1])
        threshold = float(np.sqrt(2 * np.log(2 * len(cross)) / self.effective_size))
        coefficients: FloatArray = np.zeros(len(cross))
        for _ in range(N_SCORING_UPDATES):
            score = self.features @ scoring
            coefficients = solve_lasso(self.x, score, threshold * self.total_weight, coefficients)
            if not len(support := np.flatnonzero(coefficients)):
                break
            scoring = self.fit_scoring(self.x[:, support] @ self._fit_support(score, support))
        return scoring

    def take(self, mask: BoolArray) -> Self:
        """Keep the rows in `mask`, with their weights unchanged."""
        weights = self.weights[mask]
        x = self.x.T.compress(mask, axis=1).T
        size = self.effective_size * float(weights.sum()) / self.total_weight
        return type(self)(x, self.features[mask], weights, self.folds[mask], size)

    def deflate(self, projection: FloatArray) -> Self:
        """Subtract ``features @ projection`` from the features."""
        return replace(self, features=self.features - self.features @ projection)

    def fit_scoring(self, values: FloatArray) -> FloatArray:
        """Return the scoring whose score is most correlated with `values`."""
        return self._normalize_scoring(
            np.linalg.lstsq(self.features, values, rcond=FEATURE_RTOL)[0]
        )

    def iterate_path(self, penalties: FloatArray = PENALTIES) -> Iterator[FloatArray]:
        """Yield for each penalty one row of coefficients per variant."""
        score = self.features @ self.scoring
        lasso: FloatArray = np.zeros(self.x.shape[1])
        max_penalty = np.abs(score @ self.x).max() / self.total_weight
        for penalty in penalties:
            fits = np.zeros((len(VARIANTS), len(lasso)))
            if penalty < max_penalty:
                fits[LASSO] = lasso = solve_lasso(self.x, score, penalty * self.total_weight, lasso)
                for variant, threshold in ((THRESHOLDED, penalty), (RELAXED, 0)):
                    support = np.flatnonzero(np.abs(lasso) > threshold)
                    fits[variant, support] = self._fit_support(score, support)
            yield fits

    def _fit_support(self, score: FloatArray, support: IntArray) -> FloatArray:
        columns = self.x[:, support]
        return _solve_positive(_compute_gram(columns), score @ columns)

    def _normalize_scoring(self, scoring: FloatArray) -> FloatArray:
        deviation = np.linalg.norm(self.features @ scoring) / np.sqrt(self.total_weight)
        return np.asarray(scoring / deviation if deviation > SCORE_TOLERANCE else 0 * scoring)

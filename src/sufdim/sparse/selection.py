"""Cross-validation of one sparse direction: its penalty, and whether it is significant."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from sufdim.sparse.lasso import LASSO, PENALTIES, SCORE_TOLERANCE, VARIANTS, LassoProblem
from sufdim.utils.types import FloatArray, IntArray

# Conventional: a direction must predict held-out rows by this many standard errors.
MIN_T_STATISTIC = 2.0
# Calibrated by `benchmarks.operators sparse_size`: it must also beat the best noise predictor in
# one of two tests. The levels sum to less than the intended size of 5%, because a held-out fit
# also chooses its scoring and may combine predictors.
MARGINAL_ALPHA = 0.02
HELD_OUT_ALPHA = 0.005
# Calibrated by `benchmarks.operators sparse`: a fold's path ends this many penalties after its
# held-out error last decreased.
MAX_ITER_NO_CHANGE = 6


@dataclass(frozen=True)
class PenaltySelection:
    """The fit that cross-validation selects."""

    penalty_index: int
    variant: int
    is_significant: bool


def select_penalty(
    problem: LassoProblem,
    validation: LassoProblem,
    clusters: IntArray | None,
    marginal_r2: FloatArray,
) -> PenaltySelection:
    """Repeat the whole fit, scoring included, without each fold, and validate it on that fold.

    `clusters` has one code per row of `validation`. `marginal_r2` holds the squared correlations
    of single predictors with fixed scores of the response, and may be empty.
    """
    n_rows = len(validation.weights)
    scores, gains = np.empty(n_rows), np.empty((len(PENALTIES) * len(VARIANTS), n_rows))
    predictions = np.empty_like(gains)
    for fold in range(int(problem.folds.max()) + 1):
        mask = validation.folds == fold
        training = problem.take(problem.folds != fold)
        scores[mask], predictions[:, mask] = _predict_path(training, validation.take(mask))
    # The decrease in each row's squared error.
    np.subtract(2 * scores, predictions, out=gains)
    gains *= predictions
    gains /= validation.weights
    weights = validation.weights / validation.total_weight
    best = int(np.argmax((gains @ weights).round(12)))
    size = validation.effective_size
    if clusters is not None:
        size /= _estimate_design_effect(scores, predictions[best], weights, clusters)

    def compute_t_statistic(values: FloatArray) -> float:
        mean = values @ weights
        return float(mean / np.sqrt((values - mean) ** 2 @ weights / size + SCORE_TOLERANCE**2))

    # The one-standard-error rule, on paired differences.
    sparsest = next(k for k, row in enumerate(gains) if compute_t_statistic(gains[best] - row) <= 1)
    # Folds share most of their rows, so a predictor that correlates with the response by chance is
    # selected in each and confirmed on the held-out rows. The t statistic does not allow for that.
    held_out_p = _compute_r2_p_value(float(gains[best] @ weights), size) * problem.x.shape[1]
    max_r2 = float(marginal_r2.max(initial=0))
    marginal_p = _compute_r2_p_value(max_r2, size) * max(marginal_r2.size, 1)
    is_significant = compute_t_statistic(gains[best]) > MIN_T_STATISTIC and (
        held_out_p < HELD_OUT_ALPHA or marginal_p < MARGINAL_ALPHA
    )
    return PenaltySelection(*divmod(sparsest, len(VARIANTS)), is_significant)


def _compute_r2_p_value(r2: float, effective_size: float) -> float:
    """Return the tail of Beta(1/2, n/2 - 1), the R² of one normal noise predictor."""
    if effective_size <= 2:
        return 1.0
    return float(betainc(effective_size / 2 - 1, 0.5, np.clip(1 - r2, 0, 1)))


def _predict_path(training: LassoProblem, held_out: LassoProblem) -> tuple[FloatArray, FloatArray]:
    """Return the held-out scores, and their predictions by each penalty and variant."""
    scores = held_out.features @ training.scoring
    predictions, best_gain, n_iter_no_change = [], 0.0, 0
    for fits in training.iterate_path():
        support = np.flatnonzero(fits[LASSO])
        predictions.append(fitted := fits[:, support] @ held_out.x[:, support].T)
        if (gain := np.vecdot(fitted, 2 * scores - fitted).max()) > best_gain + SCORE_TOLERANCE:
            best_gain, n_iter_no_change = gain, 0
        elif len(support):
            n_iter_no_change += 1
        if n_iter_no_change > MAX_ITER_NO_CHANGE or len(support) > training.effective_size / 2:
            break
    return scores, np.vstack(predictions + predictions[-1:] * (len(PENALTIES) - len(predictions)))


def _estimate_design_effect(
    scores: FloatArray, predictions: FloatArray, weights: FloatArray, clusters: IntArray
) -> float:
    """Return the factor by which clusters inflate the variance of the covariance of two variables.

    It is 1 + (m - 1) ρ₁ ρ₂, for clusters of m rows and intraclass correlations ρ₁ and ρ₂.
    """

    def compute_inflation(terms: FloatArray) -> float:
        sums = np.bincount(clusters, terms)
        return float(sums @ sums / (terms @ terms)) - 1 if terms.any() else 0.0

    if (max_inflation := compute_inflation(weights)) <= 0:
        return 1.0
    inflations = [compute_inflation(values * np.sqrt(weights)) for values in (scores, predictions)]
    return 1 + float(np.clip(inflations, 0, max_inflation).prod()) / max_inflation

"""Held-out scores of a reduction at each dimension, beside the two baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sufdim.central import PredictiveModel
from sufdim.data import Sample
from sufdim.evaluation.losses import Estimate, HeldOutLoss, ResponseKind, Split, encode_response
from sufdim.evaluation.ridge import SPREAD_FACTOR, encode_strata, expand_scores, fit_ridge
from sufdim.utils.types import FloatArray, IntArray

type ScoreName = Literal["r2", "brier_skill", "concordance"]
type Models = Sequence[PredictiveModel]  # one for each fold

SCORE_NAMES: dict[ResponseKind, ScoreName] = {
    "numeric": "r2",
    "classes": "brier_skill",
    "censored": "concordance",
}
# Conventional: a reduction is adequate if it keeps this fraction of the skill.
MIN_SKILL_KEPT = 0.95
# Conventional: above this prevalence of one class, accuracy is replaced by balanced accuracy.
MAX_MAJORITY_PREVALENCE = 0.8
# Derived: two decimals show a smaller difference between scores as at most 0.01.
NEGLIGIBLE_DIFFERENCE = 0.015


@dataclass(frozen=True)
class ModelScore:
    """One model's scores on held-out rows; NaN where one does not apply.

    Attributes
    ----------
    score : Estimate
        R², the Brier skill score or the concordance, as `Prediction.score_name` says.
    metric : float
        The value of `Prediction.metric`.
    auc : float
    spread : float
        The fraction of the response's variance by which its predicted spread varies.
    kept : float
        Its skill over that of the best dimension of the target.
    """

    score: Estimate
    metric: float
    auc: float = np.nan
    spread: float = np.nan
    kept: float = np.nan


@dataclass(frozen=True)
class Prediction:
    """Scores on rows that no fit saw.

    Attributes
    ----------
    metric : {"r2", "accuracy", "balanced_accuracy", "concordance"}
        The unit of `reduced`, `full` and `baseline`. Several responses give their mean R².
    score_name : {"r2", "brier_skill", "concordance"}
        The score by which models are compared.
    model, linear, flexible : ModelScore
        The model behind `predict`, and a linear and a flexible model on all predictors.
    by_dimension : tuple of ModelScore
        For dimensions from 0 to that of the target.
    practical_dimension : int
        The fewest directions that keep 95% of the skill.
    baseline : float
        The metric of a constant prediction.
    difference_error : float
        The standard error of ``full - reduced``.
    shortfall : Estimate
        The flexible model's score minus that of `model`.
    has_skill : bool
        Whether the target predicts significantly better than dimension 0, and than a constant.
    refitted : bool
        Whether the directions were estimated in each fold; a user's target is not.
    n_rows, n_held_out : int
        The rows used, and those of them that were predicted.
    """

    metric: Literal["r2", "accuracy", "balanced_accuracy", "concordance"]
    score_name: ScoreName
    model: ModelScore
    linear: ModelScore
    flexible: ModelScore
    by_dimension: tuple[ModelScore, ...]
    practical_dimension: int
    baseline: float
    difference_error: float
    shortfall: Estimate
    has_skill: bool
    refitted: bool
    n_rows: int
    n_held_out: int

    @property
    def reduced(self) -> float:
        """The metric of the model on the target's scores."""
        return self.model.metric

    @property
    def full(self) -> float:
        """The metric of the flexible model on all predictors."""
        return self.flexible.metric

    @property
    def chance(self) -> float:
        """The score of a constant prediction."""
        return 0.5 if self.score_name == "concordance" else 0.0

    @property
    def falls_short(self) -> bool:
        """Whether the flexible model is significantly more than negligibly better.

        The interval leaves out the variation between fits, so merely excluding 0 is not enough
        against a fitted model. It is against the constant one of dimension 0.
        """
        margin = NEGLIGIBLE_DIFFERENCE if len(self.by_dimension) > 1 else 0.0
        is_better = self.shortfall.low > margin and self.shortfall.value > NEGLIGIBLE_DIFFERENCE
        return is_better and self.flexible.score.value > self.chance + NEGLIGIBLE_DIFFERENCE


class HeldOutEvaluator:
    """Scores models that were fitted to the training rows of `splits`.

    `by_dimension` has the folds' models for each dimension from 0. Skill counts the conditional
    mean and, where it is significant, the conditional spread: together they make up the squared
    Wasserstein distance between location-scale distributions.
    """

    def __init__(self, splits: Sequence[Split], by_dimension: Sequence[Models]) -> None:
        self.splits, self.by_dimension = splits, by_dimension
        self.loss = HeldOutLoss([split.test for split in splits])
        # Each set of models enters several comparisons.
        self._predictions: dict[tuple[PredictiveModel, ...], list[FloatArray]] = {}
        self._spread_losses: dict[tuple[PredictiveModel, ...], FloatArray] = {}
        self._total_losses = [self._compute_total_losses(models) for models in by_dimension]
        gains = [
            self.loss.estimate_gain(self._total_losses[0], each) for each in self._total_losses
        ]
        self.skill = max(gains[1:] or gains, key=lambda gain: gain.value)

    def score_models(self, models: Models) -> ModelScore:
        """Score a reduction's models, with the fraction of the target's skill that they keep."""
        score = self._score_predictions(self._predict(models))
        spread = kept = float("nan")
        if self._counts_spread:
            before, after = map(self._compute_spread_losses, (self.by_dimension[0], models))
            spread = self.loss.estimate_gain(before, after).value
        if self.skill.low > 0:
            gain = self.loss.estimate_gain(
                self._total_losses[0], self._compute_total_losses(models)
            )
            kept = gain.value / self.skill.value
        return replace(score, spread=spread, kept=kept)

    def score_rows(self, models: Models, indices: IntArray) -> float:
        """Return R² on some of the held-out rows, or NaN if their response is constant."""
        weights, outcomes = self.loss.weights[indices], self.loss.outcomes[indices]
        if not np.ptp(outcomes, axis=0).any():
            return float("nan")
        means = np.average(outcomes, 0, weights)
        total = weights @ self.loss.compute_squared_errors([means[None]], [outcomes])
        return float(1 - weights @ self.loss.compute_losses(self._predict(models))[indices] / total)

    def estimate_advantage(self, models: Models, reference: Models) -> Estimate:
        """Return the score of `models` minus that of `reference`."""
        return self._compare(self._predict(models), self._predict(reference))

    def estimate_skill_lost(self, models: Models) -> Estimate:
        """Return the skill that `models` lose against the whole target, as a fraction of it."""
        if not self.skill.low > 0:
            return Estimate(float("nan"), float("nan"))
        lost = self.loss.estimate_gain(self._compute_total_losses(models), self._total_losses[-1])
        return Estimate(lost.value / self.skill.value, lost.error / self.skill.value)

    def summarize(
        self, selected: Models, baselines: Sequence[tuple[FloatArray, FloatArray]], refitted: bool
    ) -> Prediction:
        """Compare the `selected` models with each dimension and with each fold's `baselines`."""
        linear, flexible = zip(*baselines, strict=True)
        reduced, loss = self._predict(selected), self.loss
        by_dimension = tuple(map(self.score_models, self.by_dimension))
        model, chance = self.score_models(selected), 0.5 if loss.kind == "censored" else 0.0
        # Dimension 0 scores below chance where folds differ, so beating it is not enough.
        has_skill = self.skill.low > 0 and (model.score.low > chance or self._counts_spread)
        adequate = (
            d for d, each in enumerate(by_dimension) if has_skill and each.kept >= MIN_SKILL_KEPT
        )
        shortfall = self._compare(flexible, reduced)
        difference_error, baseline = shortfall.error, chance
        if loss.kind == "classes":
            hits = [loss.compute_hits(each, self._is_imbalanced) for each in (flexible, reduced)]
            difference_error = loss.estimate_mean(hits[0] - hits[1]).error
            prevalence = loss.weights @ loss.outcomes
            baseline = 1 / sum(prevalence > 0) if self._is_imbalanced else prevalence.max()
        return Prediction(
            metric=self._get_metric_name(),
            score_name=SCORE_NAMES[loss.kind],
            model=model,
            linear=self._score_predictions(linear),
            flexible=self._score_predictions(flexible),
            by_dimension=by_dimension,
            practical_dimension=next(adequate, len(by_dimension) - 1),
            baseline=float(baseline),
            difference_error=difference_error,
            shortfall=shortfall,
            has_skill=has_skill,
            refitted=refitted,
            n_rows=max(split.train.n_rows + split.test.n_rows for split in self.splits),
            n_held_out=len(loss.weights),
        )

    def _get_metric_name(self) -> Literal["r2", "accuracy", "balanced_accuracy", "concordance"]:
        if self.loss.kind == "classes":
            return "balanced_accuracy" if self._is_imbalanced else "accuracy"
        return "concordance" if self.loss.kind == "censored" else "r2"

    @cached_property
    def _is_imbalanced(self) -> bool:
        return bool((self.loss.weights @ self.loss.outcomes).max() > MAX_MAJORITY_PREVALENCE)

    def _predict(self, models: Models) -> list[FloatArray]:
        if (key := tuple(models)) not in self._predictions:
            pairs = zip(models, self.splits, strict=True)
            self._predictions[key] = [predict_outcomes(model, split.test) for model, split in pairs]
        return self._predictions[key]

    def _compare(self, first: Sequence[FloatArray], second: Sequence[FloatArray]) -> Estimate:
        gain = self.loss.estimate_gain(*map(self.loss.compute_losses, (second, first)))
        return Estimate(gain.value / 2, gain.error / 2) if self.loss.kind == "censored" else gain

    def _score_predictions(self, predictions: Sequence[FloatArray]) -> ModelScore:
        loss = self.loss
        skill = loss.estimate_gain(loss.null_losses, loss.compute_losses(predictions))
        if loss.kind == "censored":
            concordance = Estimate((1 + skill.value) / 2, skill.error / 2)
            return ModelScore(concordance, concordance.value)
        if loss.kind == "numeric":
            return ModelScore(skill, skill.value)
        accuracy = loss.estimate_mean(loss.compute_hits(predictions, self._is_imbalanced))
        return ModelScore(skill, accuracy.value, loss.compute_auc(predictions))

    def _compute_total_losses(self, models: Models) -> FloatArray:
        losses = self.loss.compute_losses(self._predict(models))
        return losses + self._compute_spread_losses(models) if self._counts_spread else losses

    @cached_property
    def _counts_spread(self) -> bool:
        """Whether the target predicts the spread significantly, and enough to affect adequacy."""
        if self.loss.kind != "numeric" or len(self.by_dimension) == 1:
            return False
        empty, whole = self.by_dimension[0], self.by_dimension[-1]
        gain = self.loss.estimate_gain(*map(self._compute_spread_losses, (empty, whole)))
        mean_gain = self.estimate_advantage(whole, empty).value
        return gain.low > 0 and gain.value > (1 - MIN_SKILL_KEPT) * (gain.value + mean_gain)

    @cached_property
    def _spreads(self) -> list[tuple[FloatArray, FloatArray]]:
        """The scaled absolute residuals of each fold's training and held-out rows."""

        def compute_spread(model: PredictiveModel, sample: Sample) -> FloatArray:
            residuals = encode_response(sample.response) - predict_outcomes(model, sample)
            return np.asarray(SPREAD_FACTOR * np.abs(residuals))

        return [
            (compute_spread(model, split.train), compute_spread(model, split.test))
            for model, split in zip(self.by_dimension[-1], self.splits, strict=True)
        ]

    def _compute_spread_losses(self, models: Models) -> FloatArray:
        if (key := tuple(models)) not in self._spread_losses:
            self._spread_losses[key] = self._fit_spread_losses(models)
        return self._spread_losses[key]

    def _fit_spread_losses(self, models: Models) -> FloatArray:
        predictions, scales = [], np.where(np.isfinite(self.loss.scales), self.loss.scales, 1.0)
        for model, split, (spread, _) in zip(models, self.splits, self._spreads, strict=True):
            train, test, row_count = split.train, split.test, split.train.n_rows
            scores = np.vstack([model.transform(part.predictors) for part in (train, test)])
            features = expand_scores(scores, encode_strata(train, test), row_count)
            fit = fit_ridge(features[:row_count], spread / scales, train.normalized_weights)
            predictions.append(fit.predict(features[row_count:]) * scales)
        return self.loss.compute_squared_errors(predictions, [test for _, test in self._spreads])


def predict_outcomes(model: PredictiveModel, sample: Sample) -> FloatArray:
    """Return the (n, k) class probabilities or conditional means of a sample's rows."""
    predict = model.predict_proba if model.n_classes else model.predict
    return np.asarray(predict(sample.predictors, sample.strata)).reshape(sample.n_rows, -1)

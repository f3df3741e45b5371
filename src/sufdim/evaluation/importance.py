"""Variable importance: the held-out skill that is lost without a variable.

Refitting the directions without each variable would cost a fit apiece. Instead, a ridge regression
on smooth functions of a fold's scores plus additive splines is refitted, with the variable's own
splines removed and its part of the scores replaced by its regression on the other predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sufdim.central import PredictiveModel
from sufdim.data import Sample, subsample_rows
from sufdim.evaluation.baselines import make_regression_targets, predict_linear, rank_by_association
from sufdim.evaluation.losses import Estimate, HeldOutLoss, Split, get_response_kind
from sufdim.evaluation.patterns import (
    MEAN_PREFERENCE,
    Trend,
    classify_trend,
    select_outcome,
    winsorize_columns,
)
from sufdim.evaluation.ridge import (
    SPREAD_FACTOR,
    RidgeDesign,
    encode_strata,
    expand_scores,
    rank_columns,
    standardize_columns,
)
from sufdim.utils.progress import track_progress
from sufdim.utils.types import FloatArray, IntArray

# These bound the time: the variables that are assessed, and the training rows of each fold.
MAX_VARIABLES, MAX_TRAINING_ROWS = 60, 4_000
# A variable with more columns than this enters only through its part of the scores.
MAX_VARIABLE_COLUMNS = 40
# Conventional: variables are near-duplicates from this R² between them (a correlation of 0.95),
# or if each has this variance inflation factor and they have this partial correlation.
MIN_DUPLICATE_R2, MIN_INFLATION, MIN_PARTIAL_CORRELATION = 0.9, 100.0, 0.5
# Keeps exactly collinear predictors invertible, at a variance inflation factor of about 1e4.
COLLINEARITY_RIDGE = 1e-4
# The knots of the linear splines, on ranks of unit variance: the 10th to the 90th percentile.
KNOTS = np.sqrt(12) * (np.array([0.1, 0.3, 0.5, 0.7, 0.9]) - 0.5)
# The candidate prior scales of the additive terms, relative to the functions of the scores.
ADDITIVE_SCALES = (0.01, 0.1, 0.5)


@dataclass(frozen=True)
class VariableImportance:
    """What held-out prediction loses without one variable, or without a set of near-duplicates.

    Attributes
    ----------
    variables : tuple of str
        Columns of the input table.
    importance, low, high : float
        The loss of R², Brier skill or concordance, with its 95% interval.
    effect : {"mean", "spread"}
        What the variables mainly predict.
    trend : {"up", "down", "u", "peak", "mixed"} or None
        How that changes as the variables rise; None if they, or the response, have no order.
    """

    variables: tuple[str, ...]
    importance: float
    low: float
    high: float
    effect: str
    trend: Trend | None


def compute_variable_importance(
    splits: Sequence[Split],
    models: Sequence[PredictiveModel],
    variables: Mapping[str, Sequence[int]],
    random_state: int = 0,
) -> tuple[VariableImportance, ...]:
    """Assess `variables`, given as indices of predictors, and return them largest first."""
    splits = [
        replace(s, train=subsample_rows(s.train, MAX_TRAINING_ROWS, random_state)) for s in splits
    ]
    splits = [_winsorize_response(split) for split in splits]
    columns = {name: np.asarray(indices, dtype=np.intp) for name, indices in variables.items()}
    folds = [
        _FoldRefitter(split, model, columns) for split, model in zip(splits, models, strict=True)
    ]
    assessed = [name for name in columns if any(name in fold.blocks for fold in folds)]
    loss = HeldOutLoss([split.test for split in splits])
    # Concordance changes by half as much as the skill.
    unit = 0.5 if loss.kind == "censored" else 1.0

    def compute_losses(predictions: Sequence[FloatArray]) -> FloatArray:
        """Return the losses of the mean and, for numbers, of the spread: (1 or 2, n)."""
        parts = [loss.compute_losses([each[0] for each in predictions])]
        if loss.kind == "numeric":
            spreads = [fold.test_spread for fold in folds]
            parts.append(loss.compute_squared_errors([each[1] for each in predictions], spreads))
        return np.array(parts)

    full = [fold.predict_without(()) for fold in folds]
    full_losses, results = compute_losses(full), []
    groups = group_near_duplicates(splits[0].train, {name: columns[name] for name in assessed})
    for names in track_progress(groups, "Measuring importance"):
        reduced = [fold.predict_without(names) for fold in folds]
        losses = compute_losses(reduced)
        gain = loss.estimate_gain(losses.sum(axis=0), full_losses.sum(axis=0))
        gain = Estimate(unit * gain.value, unit * gain.error)
        increases = (losses - full_losses) @ loss.weights
        part = int(len(increases) > 1 and increases[1] > MEAN_PREFERENCE * max(increases[0], 0))
        changes = [a[part] - b[part] for a, b in zip(full, reduced, strict=True)]
        trend = _find_trend(folds, names, np.concatenate(changes), loss) if gain.low > 0 else None
        effect = "spread" if part else "mean"
        results.append(VariableImportance(names, gain.value, gain.low, gain.high, effect, trend))
    return tuple(sorted(results, key=lambda result: -result.importance))


def group_near_duplicates(sample: Sample, columns: Mapping[str, IntArray]) -> list[tuple[str, ...]]:
    """Partition variables into sets whose members can stand in for one another."""
    names = [name for name, indices in columns.items() if len(indices) <= MAX_VARIABLE_COLUMNS]
    predictors = sample.predictors.to_array()
    blocks = [predictors[:, columns[name]] for name in names]
    linked = np.eye(len(names), dtype=bool)
    if names:
        owners = np.repeat(np.arange(len(names)), [block.shape[1] for block in blocks])
        membership = np.asarray(owners[:, None] == np.arange(len(names)), dtype=float)
        X = np.hstack(blocks)
        Z = standardize_columns(X, len(X))
        # Ranks also catch a variable beside its logarithm, and ignore a shared outlier.
        ranks = standardize_columns(rank_columns(X, len(X)), len(X))
        bases = np.hstack([_orthonormalize(ranks[:, owners == k]) for k in range(len(names))])
        sizes = np.maximum(np.square(bases).sum(axis=0) @ membership, 1)
        shared = membership.T @ np.square(bases.T @ bases) @ membership
        linked |= shared >= MIN_DUPLICATE_R2 * np.minimum.outer(sizes, sizes)
        if 2 * Z.shape[1] < len(Z):
            precision = np.linalg.inv(Z.T @ Z / len(Z) + COLLINEARITY_RIDGE * np.eye(Z.shape[1]))
            inflation = np.diag(precision)
            partial = np.abs(precision) / np.sqrt(np.outer(inflation, inflation))
            is_tied = np.minimum.outer(inflation, inflation) >= MIN_INFLATION
            linked |= (
                membership.T @ (is_tied & (partial >= MIN_PARTIAL_CORRELATION)) @ membership > 0
            )
    for _ in range(len(names).bit_length()):
        linked = linked @ linked
    groups = dict.fromkeys(tuple(names[k] for k in np.flatnonzero(row)) for row in linked)
    return [*groups, *((name,) for name in columns if name not in names)]


class _Problem(NamedTuple):
    """The targets of one regression, with what all its refits share."""

    targets: FloatArray
    weighted: FloatArray  # centered, times the square roots of the weights
    additive_moments: FloatArray
    penalties: tuple[float, float]  # of the functions of the scores, and of the additive terms


class _FoldRefitter:
    """The ridge regression of one fold, which can be refitted without some variables."""

    def __init__(
        self, split: Split, model: PredictiveModel, columns: Mapping[str, IntArray]
    ) -> None:
        train, test = split.train, split.test
        self.row_count = row_count = train.n_rows
        self.strata = encode_strata(train, test)
        X = np.asfortranarray(np.vstack([train.predictors.to_array(), test.predictors.to_array()]))
        self.scores = model.transform(X)
        kind = get_response_kind(train.response)
        pilot = self.scores
        if kind == "censored":
            pilot = predict_linear(expand_scores(self.scores, self.strata, row_count), train)[
                :row_count
            ]
        targets, weights = make_regression_targets(train, pilot)
        self.scales = np.maximum(targets.std(axis=0), 1e-300) if kind == "numeric" else 1.0
        self.weights, targets = weights / weights.mean(), targets / self.scales

        curved = (X if model.spline is None else model.spline.transform(X)) - model.mean
        self.blocks: dict[str, FloatArray] = {}  # raw columns of each assessed variable
        self.indices: dict[str, IntArray] = {}
        for name in self._screen(X, curved, model, columns, targets):
            indices = self.indices[name] = columns[name]
            self.blocks[name] = X[:, indices]
            if len(indices) > MAX_VARIABLE_COLUMNS:
                self.blocks[name] = (
                    curved[:, indices] @ model.components[: model.dimension, indices].T
                )
        self._curved, self._components = curved, model.components[: model.dimension]
        linear = [
            block
            if len(self.indices[name]) > MAX_VARIABLE_COLUMNS
            else curved[:, self.indices[name]]
            for name, block in self.blocks.items()
        ]
        self._linear_owners = np.repeat(list(self.blocks), [part.shape[1] for part in linear])
        self._linear = standardize_columns(np.hstack(linear), row_count)
        self._correlation = self._linear[:row_count].T @ self._linear[:row_count] / row_count

        additive = [_expand_additive(block, row_count) for block in self.blocks.values()]
        self._owners = np.repeat(list(self.blocks), [part.shape[1] for part in additive])
        smooth = expand_scores(self.scores, self.strata, row_count)
        features = np.vstack([smooth.T, *(part.T for part in additive)]).T
        design, count = RidgeDesign.from_features(features[:row_count], weights), smooth.shape[1]
        self._root_weights = np.sqrt(self.weights)[:, None]
        self._additive_root = root = design.root[:, count:]
        self._additive_gram = root.T @ root if design.gram is None else design.gram[count:, count:]
        self._test_additive = features[row_count:, count:] - design.mean[count:]
        self._problems: list[_Problem] = []
        designs = {
            scale: replace(design, prior_scales=np.repeat([1, scale], [count, len(self._owners)]))
            for scale in ADDITIVE_SCALES
        }
        residuals = self._add_problem(designs, targets)
        if kind == "numeric":
            actual = test.response.values.reshape(test.n_rows, -1)
            self.test_spread = SPREAD_FACTOR * np.abs(actual - self.predict_without(())[0])
            self._add_problem(designs, SPREAD_FACTOR * np.abs(residuals))

    def predict_without(self, names: Sequence[str]) -> FloatArray:
        """Return the held-out mean and, for numbers, spread: (1 or 2, n, k)."""
        row_count, kept = self.row_count, ~np.isin(self._owners, names)
        scores = self.scores
        if indices := [self.indices[name] for name in names if name in self.blocks]:
            used = np.unique(np.concatenate(indices))
            part = self._curved[:, used] @ self._components[:, used].T
            scores = scores - self.compute_residuals(part, names)
        smooth = expand_scores(scores, self.strata, row_count)
        mean = self.weights @ smooth[:row_count] / row_count
        root, count = smooth[:row_count], len(mean)
        root = (root - mean) * self._root_weights
        cross = (root.T @ self._additive_root)[:, kept]
        gram = np.block(
            [[root.T @ root, cross], [cross.T, self._additive_gram[np.ix_(kept, kept)]]]
        )
        predictions = []
        for targets, weighted, moments, penalties in self._problems:
            prior = np.diag(np.repeat(penalties, [count, kept.sum()]))
            slopes = np.linalg.solve(gram + prior, np.vstack([root.T @ weighted, moments[kept]]))
            by_smooth, by_additive = slopes[:count], np.zeros_like(moments)
            by_additive[kept] = slopes[count:]
            fitted = smooth[row_count:] @ by_smooth + self._test_additive @ by_additive
            fitted += self.weights @ targets / row_count - mean @ by_smooth
            predictions.append(fitted.clip(targets.min(axis=0), targets.max(axis=0)))
        return np.asarray(np.array(predictions) * self.scales)

    def compute_residuals(self, values: FloatArray, names: Sequence[str]) -> FloatArray:
        """Return what the variables other than `names` leave of the (n, k) values."""
        kept, row_count = ~np.isin(self._linear_owners, names), self.row_count
        values = values - values[:row_count].mean(axis=0)
        gram = self._correlation[np.ix_(kept, kept)] + COLLINEARITY_RIDGE * np.eye(kept.sum())
        moments = self._linear[:row_count].T @ values[:row_count] / row_count
        slopes = np.zeros_like(moments)
        slopes[kept] = np.linalg.solve(gram, moments[kept])
        return np.asarray(values - self._linear @ slopes)

    def _screen(
        self,
        X: FloatArray,
        curved: FloatArray,
        model: PredictiveModel,
        columns: Mapping[str, IntArray],
        targets: FloatArray,
    ) -> list[str]:
        """Keep the variables with the largest part in the scores or association with `targets`."""
        limit = min(MAX_VARIABLES, max(self.row_count // 4, 10))
        if len(columns) <= limit:
            return list(columns)
        Z = standardize_columns(X[: self.row_count], self.row_count)
        association = np.argsort(rank_by_association(Z, targets, self.weights))
        train, components = curved[: self.row_count], model.components[: model.dimension]
        parts = [np.square(train[:, i] @ components[:, i].T).sum() for i in columns.values()]
        ranks = np.array([association[indices].min() for indices in columns.values()])
        if model.dimension:
            ranks = np.minimum(ranks, np.argsort(np.argsort(parts)[::-1]))
        names = list(columns)
        return [names[k] for k in np.sort(np.argsort(ranks, kind="stable")[:limit])]

    def _add_problem(self, designs: Mapping[float, RidgeDesign], targets: FloatArray) -> FloatArray:
        """Choose the penalties for `targets` once, and return their leave-one-out residuals."""
        fits = {scale: design.fit(targets) for scale, design in designs.items()}
        scale, fit = min(fits.items(), key=lambda item: item[1].deviance)
        weighted = (targets - fit.target_mean) * self._root_weights
        penalties = fit.penalty, fit.penalty / scale**2
        self._problems.append(
            _Problem(targets, weighted, self._additive_root.T @ weighted, penalties)
        )
        return designs[scale].compute_left_out_residuals(fit, targets)


def _find_trend(
    folds: Sequence[_FoldRefitter], names: Sequence[str], changes: FloatArray, loss: HeldOutLoss
) -> Trend | None:
    """Name the trend of the held-out change in prediction along single-column variables."""
    sample = loss.tests[0]
    if changes.shape[1] > 1 and not (sample.response.classes and sample.response.ordered):
        return None
    change, trends = select_outcome(sample, changes)[1], set()
    for name in names:
        if not all(name in fold.blocks and fold.indices[name].size == 1 for fold in folds):
            return None
        raw = [fold.blocks[name][fold.row_count :, 0] for fold in folds]
        # Where others can partly replace the variable, the change follows what they leave of it.
        own = [f.compute_residuals(f.blocks[name], names)[f.row_count :, 0] for f in folds]
        trend, explained = classify_trend(np.concatenate(raw), change, loss.weights)
        own_trend, own_explained = classify_trend(np.concatenate(own), change, loss.weights)
        # A bend along those residuals may be one of the other variables.
        trends.add(
            own_trend if own_explained > explained and own_trend in ("up", "down") else trend
        )
    return trends.pop() if len(trends) == 1 else "mixed"


def _expand_additive(block: FloatArray, train_count: int) -> FloatArray:
    """Return a variable's standardized columns, and linear splines of those with many values."""
    parts = [standardize_columns(block, train_count).T]
    for column in block.T:
        if len(np.unique(column[:train_count])) > 2:
            ranks = rank_columns(column[:, None], train_count).T
            parts += [ranks, np.abs(ranks - KNOTS[:, None])]
    return np.vstack(parts).T


def _orthonormalize(block: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the columns' span, padded with zeros to their number."""
    vectors, values, _ = np.linalg.svd(block, full_matrices=False)
    basis = np.zeros_like(block)
    basis[:, : len(values)] = vectors * (values > 1e-8 * np.sqrt(len(block)))
    return basis


def _winsorize_response(split: Split) -> Split:
    if get_response_kind(split.train.response) != "numeric":
        return split
    reference = split.train.response.values.reshape(split.train.n_rows, -1)

    def winsorize(sample: Sample) -> Sample:
        values = sample.response.values
        clipped = winsorize_columns(values.reshape(sample.n_rows, -1), reference)
        return replace(
            sample, response=replace(sample.response, values=clipped.reshape(values.shape))
        )

    return Split(winsorize(split.train), winsorize(split.test))

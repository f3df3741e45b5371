"""The two models on all predictors that a reduction is compared with: linear and flexible."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import expit
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from threadpoolctl import ThreadpoolController

from sufdim.data import Response, Sample, hash_rows
from sufdim.evaluation.losses import Split, encode_response, get_response_kind
from sufdim.evaluation.ridge import (
    RidgeFit,
    compute_squared_distances,
    encode_strata,
    fit_ridge,
    rank_columns,
    standardize_columns,
)
from sufdim.utils.linalg import compute_inverse_sqrt
from sufdim.utils.parallel import TaskPool
from sufdim.utils.types import FloatArray, IntArray

type WorkingResponse = Callable[[FloatArray], tuple[FloatArray, FloatArray]]

# Calibrated on real tables, and checked by benchmarks/reports.py: on fewer training rows the kernel
# regression alone is about as strong as boosting, and the command starts without scikit-learn.
MIN_BOOSTING_ROWS = 500
# Calibrated likewise: with this weight the average is seldom worse than boosting alone.
BOOSTING_WEIGHT = 2 / 3
VALIDATION_FRACTION = 0.1  # scikit-learn's default
# These bound the time of the flexible model.
MAX_BOOSTED_TARGETS, MAX_FLEXIBLE_COLUMNS = 10, 100
MAX_KERNEL_ROWS, MAX_PILOT_ROWS, MAX_KERNEL_CENTERS, RELEVANCE_ROWS = 4_000, 1_000, 200, 400
# Conventional: the Laplacian kernel's length, in standard deviations.
KERNEL_LENGTH = 3.0
MAX_INTERCEPT_STEPS, MAX_IRLS_STEPS, MAX_LINK_STEP, LINK_TOLERANCE = 4, 30, 3.0, 1e-2
# Conventional: a step is halved while it overshoots to this fraction of the initial slope.
MAX_HALVINGS, MAX_REVERSED_SLOPE = 20, 0.25


def start_baselines(
    splits: Sequence[Split], random_state: int, pool: TaskPool
) -> Callable[[], list[tuple[FloatArray, FloatArray]]]:
    """Submit `predict_baselines` for the splits, and return the function that waits for them."""
    limit_threads: Callable[[], AbstractContextManager[object]] = nullcontext
    if any(split.train.n_rows >= MIN_BOOSTING_ROWS for split in splits):
        # OpenMP threads spin at each barrier while another task holds their core.
        limit_threads = partial(_get_openmp_controller().limit, limits=1)

    def predict_splits() -> list[tuple[FloatArray, FloatArray]]:
        with limit_threads():
            return [predict_baselines(split, random_state) for split in splits]

    return pool.submit(predict_splits)


@cache
def _get_openmp_controller() -> Any:
    # This loads OpenMP, and in the calling thread, because concurrent imports can deadlock.
    import sklearn.ensemble  # noqa: F401

    return ThreadpoolController().select(user_api="openmp")


def predict_baselines(split: Split, random_state: int) -> tuple[FloatArray, FloatArray]:
    """Return the linear and the flexible model's (n, k) predictions of the held-out rows.

    The flexible model is a kernel regression, averaged with gradient boosting on larger samples.
    """
    # Kernel centers are the first rows, so they must not depend on the order of the input.
    ranks = rank_columns(split.train.predictors.to_array(), split.train.n_rows)
    train = split.train.take(np.argsort(hash_rows(list(ranks.T), random_state), kind="stable"))
    X = np.vstack([train.predictors.to_array(), split.test.predictors.to_array()])
    row_count = train.n_rows
    Z = standardize_columns(np.hstack([X, encode_strata(train, split.test)]), row_count)
    linear = predict_linear(Z, train)
    targets, weights = make_regression_targets(train, linear[:row_count])
    scaled = targets / _compute_scales(targets, train)
    if Z.shape[1] > MAX_FLEXIBLE_COLUMNS:
        Z = Z[:, np.sort(rank_by_association(Z, scaled, weights)[:MAX_FLEXIBLE_COLUMNS])]
    rows = slice(min(row_count, MAX_KERNEL_ROWS))
    features = _make_kernel_features(
        np.vstack([Z[rows], Z[row_count:]]), scaled[rows], weights[rows]
    )
    flexible = predict_linear(features, train.take(rows))[rows.stop :]
    if row_count >= MIN_BOOSTING_ROWS and targets.shape[1] <= MAX_BOOSTED_TARGETS:
        boosted = _predict_boosting(Z, train, linear[:row_count], random_state)
        flexible += BOOSTING_WEIGHT * (boosted - flexible)
    return linear[row_count:], flexible


def predict_linear(Z: FloatArray, train: Sample) -> FloatArray:
    """Fit ridge, logistic or Cox regression to the first rows of `Z`, and predict all its rows.

    Several classes are each fitted against the rest. For a censored response the prediction is
    minus the log hazard ratio.
    """
    kind, row_count = get_response_kind(train.response), train.n_rows
    weights, Y = train.normalized_weights * row_count, encode_response(train.response)
    if kind == "censored":
        working = partial(_compute_cox_working_response, train.response, weights)
        targets, exposure = working(np.zeros(row_count))
        ridge = fit_ridge(Z[:row_count], targets[:, None], exposure)
        return _run_irls(Z, row_count, ridge, working, float(exposure.mean()))[:, None]
    scales = _compute_scales(Y, train)
    ridge = fit_ridge(Z[:row_count], Y / scales, weights)
    if kind == "numeric":
        return np.asarray(ridge.predict(Z) * scales)
    # Logistic slopes are about the least squares ones over the noise variance, as in LDA.
    variance = ridge.noise_variance
    links = [
        _run_irls(
            Z, row_count, ridge, partial(_compute_logit_working_response, y, weights), variance
        )
        for y in (Y.T[1:] if Y.shape[1] == 2 else Y.T)
    ]
    odds = expit(np.column_stack([-links[0], links[0]] if Y.shape[1] == 2 else links)) + 1e-12
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def make_regression_targets(sample: Sample, pilot: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return targets and weights whose least squares fit predicts the response.

    A censored response gives the working response of Cox's likelihood at the (n, 1) `pilot`
    from `predict_linear`, so that the fit is one Newton step from it.
    """
    weights = sample.normalized_weights * sample.n_rows
    if sample.response.event is None:
        return encode_response(sample.response), weights
    targets, weights = _compute_cox_working_response(sample.response, weights, pilot[:, 0])
    return targets[:, None], weights


def _compute_logit_working_response(
    y: FloatArray, weights: FloatArray, link: FloatArray
) -> tuple[FloatArray, FloatArray]:
    probability = expit(link)
    variance = np.maximum(probability * (1 - probability), 1e-6)
    return link + (y - probability) / variance, weights * variance


def _compute_cox_working_response(
    response: Response, weights: FloatArray, link: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Linearize Breslow's likelihood at `link`, which is minus the log hazard ratio."""
    event, hazard = np.asarray(response.event, float), np.exp(-np.clip(link, -30, 30))
    codes = np.unique(response.values, return_inverse=True)[1]
    at_risk = np.bincount(codes, weights * hazard)[::-1].cumsum()[::-1]
    baseline = (np.bincount(codes, weights * event) / at_risk).cumsum()
    expected = np.maximum(hazard * baseline[codes], 1e-6)
    return link - (event - expected) / expected, weights * expected


def _run_irls(
    Z: FloatArray, row_count: int, ridge: RidgeFit, working: WorkingResponse, variance: float
) -> FloatArray:
    """Fit a GLM to the first `row_count` rows, with the penalty of `ridge` times `variance`."""
    row_space = ridge.covariance_root  # orthogonal columns, at most one per training row
    design = np.column_stack([np.ones(len(Z)), Z @ (row_space / np.linalg.norm(row_space, axis=0))])
    prior = np.array([1e-6, *[ridge.penalty * variance] * row_space.shape[1]])
    train, coefficients = design[:row_count], np.zeros(len(prior))
    # Steps in the intercept alone are cheap, and a rare class needs several.
    for _ in range(MAX_INTERCEPT_STEPS):
        targets, weights = working(np.full(row_count, coefficients[0]))
        coefficients[0] = weights @ targets / weights.sum()

    def differentiate(point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of the penalized log-likelihood, and the working weights."""
        link = train @ point
        targets, weights = working(link)
        return (weights * (targets - link)) @ train - prior * point, weights

    gradient, weights = differentiate(coefficients)
    for _ in range(MAX_IRLS_STEPS):
        root = train * np.sqrt(weights)[:, None]
        step = np.linalg.solve(root.T @ root + np.diag(prior), gradient)
        size = float(np.sqrt(np.mean(np.square(train @ step))))
        step *= min(MAX_LINK_STEP / max(size, 1e-300), 1)
        # Full steps can cycle without converging if the predictors have heavy tails.
        initial_slope = gradient @ step
        for _ in range(MAX_HALVINGS):
            gradient, weights = differentiate(coefficients + step)
            if gradient @ step >= -MAX_REVERSED_SLOPE * initial_slope:
                break
            step /= 2
        coefficients += step
        if size < LINK_TOLERANCE:
            break
    return np.asarray(design @ coefficients)


def _compute_scales(targets: FloatArray, sample: Sample) -> FloatArray:
    """Return the unit of each numeric response, and ones for other targets."""
    spread = targets.std(axis=0)
    return np.where((spread > 0) & (get_response_kind(sample.response) == "numeric"), spread, 1.0)


def _predict_boosting(
    Z: FloatArray, train: Sample, pilot: FloatArray, random_state: int
) -> FloatArray:
    """Predict the rows of `Z` after the training rows, which are in random order.

    The settings are scikit-learn's defaults, with early stopping on the last training rows.
    """
    response, row_count = train.response, train.n_rows
    targets, weights = make_regression_targets(train, pilot)
    is_weighted = train.weights is not None or response.event is not None
    fitted = np.arange(round(row_count * (1 - VALIDATION_FRACTION)))

    def fit_boosting(estimator: Any, y: FloatArray, validation: IntArray) -> Any:
        return estimator(early_stopping=True, random_state=random_state).fit(
            Z[fitted],
            y[fitted],
            weights[fitted] if is_weighted else None,
            X_val=Z[validation],
            y_val=y[validation],
            sample_weight_val=weights[validation] if is_weighted else None,
        )

    validation = np.arange(len(fitted), row_count)
    if response.classes is None:
        scales = _compute_scales(targets, train)
        models = [
            fit_boosting(HistGradientBoostingRegressor, y, validation) for y in (targets / scales).T
        ]
        predictions = [model.predict(Z[row_count:]) for model in models]
        return np.asarray(np.column_stack(predictions) * scales)
    codes = np.unique(response.values[fitted]).astype(np.intp)
    validation = validation[np.isin(response.values[validation], codes)]
    model = fit_boosting(HistGradientBoostingClassifier, response.values, validation)
    probabilities = np.zeros((len(Z) - row_count, len(response.classes)))
    probabilities[:, codes] = model.predict_proba(Z[row_count:])[:, : len(codes)]
    return probabilities


def rank_by_association(Z: FloatArray, targets: FloatArray, weights: FloatArray) -> IntArray:
    """Order standardized columns by their linear plus quadratic correlation with the targets."""
    train, weighted = Z[: len(targets)], (targets - np.average(targets, 0, weights)).T * weights
    squares = np.abs(train)
    strength = np.square(weighted @ train) + np.square(weighted @ squares) / np.maximum(
        squares.var(axis=0), 0.1
    )
    return np.argsort(-strength.sum(axis=0), kind="stable")


def _make_kernel_features(Z: FloatArray, targets: FloatArray, weights: FloatArray) -> FloatArray:
    """Return lines, linear splines and kernels for every row; the first rows have `targets`.

    Pilot fits measure each column's relevance, and scale it accordingly in the next fit.
    """
    row_count, column_count = len(targets), Z.shape[1]
    points = (np.clip(Z, -4, 4) + rank_columns(Z, row_count)) / 2
    center_count = min(40 * column_count, round(9 * np.sqrt(row_count)), MAX_KERNEL_CENTERS)
    relevance = np.full(column_count, column_count**-0.5)
    pilot = slice(min(row_count, MAX_PILOT_ROWS))
    for _ in range(min(column_count - 1, 2)):
        basis = _KernelBasis(Z[pilot], points[pilot], relevance, min(center_count // 2, row_count))
        fit = fit_ridge(basis.features, targets[pilot], weights[pilot])
        relevance = basis.compute_relevance(fit.coefficients)
    return _KernelBasis(Z, points, relevance, min(center_count, row_count)).features


class _KernelBasis:
    """The features [lines, linear splines, Nyström kernel], centered on the first rows."""

    def __init__(
        self, Z: FloatArray, points: FloatArray, relevance: FloatArray, center_count: int
    ) -> None:
        self.points, self.relevance = points, relevance
        self.knots = np.array([-1.0, -0.35, 0.35, 1.0] if len(relevance) <= 24 else [0.0])
        scaled = points * relevance
        distances = compute_squared_distances(scaled, scaled[:center_count])
        np.sqrt(np.maximum(distances, 1e-12, out=distances), out=distances)
        self.distances = distances[:RELEVANCE_ROWS].copy()
        self.kernels = np.exp(np.divide(distances, -KERNEL_LENGTH, out=distances), out=distances)
        self.whitening = compute_inverse_sqrt(self.kernels[:center_count], rtol=1e-7)
        splines = np.abs(points[:, :, None] - self.knots) * (relevance / 4)[:, None]
        self.features = np.hstack(
            [Z * relevance, splines.reshape(len(Z), -1), self.kernels @ self.whitening]
        )

    def compute_relevance(self, coefficients: FloatArray) -> FloatArray:
        """Return the fit's root mean squared slope in each column, scaled to unit length."""
        column_count, center_count = len(self.relevance), len(self.whitening)
        points, distances = self.points[:RELEVANCE_ROWS], self.distances
        signs = np.sign(points[:, :, None] - self.knots)
        rates = self.kernels[:RELEVANCE_ROWS] * (distances > 1e-4) / (KERNEL_LENGTH * distances)
        squares = np.zeros(column_count)
        for column in coefficients.T:
            lines, splines, kernels = np.split(column, [column_count, -center_count])
            terms = rates * (self.whitening @ kernels)
            slopes = terms @ self.points[:center_count] - terms.sum(axis=1)[:, None] * points
            slopes *= self.relevance
            slopes += lines + np.einsum("ijk,jk->ij", signs, splines.reshape(column_count, -1)) / 4
            squares += np.square(slopes * self.relevance).mean(axis=0)
        return np.sqrt(squares / squares.sum()) if squares.any() else self.relevance

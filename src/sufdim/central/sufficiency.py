"""Whether the response depends on the predictors beyond a target subspace."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sufdim.central import config
from sufdim.central.clusters import weigh_rows
from sufdim.central.data import TrainingData
from sufdim.central.features import ResponseFeatures
from sufdim.central.initialization import LeastSquaresFit, propose_directions
from sufdim.central.linalg import (
    compute_second_moment,
    decompose_symmetric,
    orthonormalize,
    whiten_variables,
)
from sufdim.central.pipeline import FitOptions
from sufdim.central.preparation import prepare_data
from sufdim.central.residual_tests import compute_omnibus_p_value, compute_test_residuals
from sufdim.central.subspace import check_feasible, fit_fixed_index
from sufdim.data import Sample, WeightType, detect_clusters, subsample_rows, validate_sample
from sufdim.moments import Whitening, fit_whitening
from sufdim.utils.errors import InputError, Message
from sufdim.utils.linalg import compute_complement
from sufdim.utils.parallel import limit_blas_threads
from sufdim.utils.results import Status, to_json_value
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_random_state


@dataclass(frozen=True, eq=False)
class Sufficiency:
    """The result of `check_sufficiency`.

    Attributes
    ----------
    status : {"pass", "fail", "undetermined"}
    p_value : float
        For the hypothesis that the target is sufficient; NaN if nothing lies outside it.
    effect : float
        The share of what the target leaves unexplained that `direction` explains, from 0 to 1,
        for the feature of the response where that share is largest, less what chance gives.
    direction : ndarray of shape (p,) or None
        The most promising missing direction, in the units of X. Its scores have unit variance
        and are uncorrelated with the target's.
    explanation : Message
        The cause of the status, with a `code`. `reason` is its sentence.
    detectable_effect : float
        About the smallest `effect` that the test detects with a power of 80%.
    """

    status: Status
    p_value: float
    effect: float
    direction: FloatArray | None
    explanation: Message
    detectable_effect: float = np.nan

    @property
    def reason(self) -> str:
        """The status in a sentence."""
        return str(self.explanation)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain Python values."""
        return {
            "status": self.status,
            "p_value": to_json_value(self.p_value),
            "effect": to_json_value(self.effect),
            "direction": to_json_value(self.direction),
            "reason": self.reason,
        }

    def __repr__(self) -> str:
        key = "sufficiency_summary" + (".untested" if self.direction is None else "")
        fields = {"status": self.status, "p_value": self.p_value, "effect": self.effect}
        return str(Message(key, reason=self.reason, **fields))


def check_sufficiency(
    X: Any,
    y: Any,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    given: Any = None,
    groups: Any = None,
    event: Any = None,
    weight_type: WeightType = "sampling",
    random_state: int = 0,
) -> Sufficiency:
    """Test whether y depends on X beyond a subspace, in its mean, spread or shape.

    The test needs neither linearity nor constant variance. The target may have been fitted to the
    same rows by `CentralSubspace`.

    Parameters
    ----------
    X : array-like or data frame of shape (n, p)
    y : array-like of shape (n,) or (n, k)
    target : array-like of shape (d, p)
        One direction per row, like ``components_``. With d = 0 this tests independence.
    sample_weight : array-like of shape (n,), optional
    given : array-like of shape (n,), optional
        Labels of strata to condition on as well.
    groups : array-like of shape (n,), optional
        Labels of clusters of dependent rows. By default copies, replicates and serial dependence
        are detected.
    event : array-like of shape (n,), optional
        False or 0 where y is right-censored.
    weight_type : {"sampling", "frequency"}, default "sampling"
        A frequency weight of k is k independent rows. Sampling weights have no scale.
    random_state : int, default 0
        Seeds the subsample of large data.

    Returns
    -------
    Sufficiency
        With ``status``, ``p_value``, ``effect`` and the most promising missing ``direction``.

    References
    ----------
    .. [1] R. D. Shah and J. Peters (2020). The hardness of conditional independence testing and
       the generalised covariance measure. Annals of Statistics 48(3), 1514-1538.

    Examples
    --------
    >>> import numpy as np, sufdim
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 3))
    >>> y = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=1000)
    >>> result = sufdim.check_sufficiency(X, y, [[1, 0, 0]])
    >>> result.status, abs(result.direction).round()
    ('fail', array([0., 1., 0.]))
    >>> sufdim.check_sufficiency(X, y, [[1, 0, 0], [0, 1, 0]]).status
    'pass'
    """
    random_state = validate_random_state(random_state)
    sample = validate_sample(
        X, y, sample_weight, given, groups=groups, event=event, weight_type=weight_type
    )
    check_feasible(sample, FitOptions(shrinkage=0))
    whitening = fit_whitening(sample.predictors, sample.weights)
    basis = whitening.to_whitened(target)
    return evaluate_sufficiency(detect_clusters(sample)[0], whitening, basis, random_state)


@limit_blas_threads()
def evaluate_sufficiency(
    sample: Sample, whitening: Whitening, basis: FloatArray, random_state: int = 0
) -> Sufficiency:
    """Test an orthonormal (r, d) basis in whitened coordinates."""
    full_space = Sufficiency(
        "undetermined", np.nan, 0.0, None, Message("sufficiency.full_space"), 0.0
    )
    if basis.shape[1] == whitening.rank:
        return full_space
    sample = subsample_rows(sample, config.HUGE_SAMPLE_ROWS, random_state)
    data = prepare_data(sample, 0, random_state)
    min_rows = max(config.SEARCH_ROWS, config.SUFFICIENCY_ROWS_PER_PREDICTOR * whitening.rank)
    n_rows = max(
        min(config.MAX_SUFFICIENCY_WORK / whitening.rank**2, config.SUFFICIENCY_ROWS), min_rows
    )
    n_rows = min(n_rows, config.LARGE_SAMPLE_ROWS)
    data = weigh_rows(data.take(slice(int(n_rows))))
    to_whitened = whitening.loadings @ data.standardization.matrix
    directions = orthonormalize(np.linalg.lstsq(to_whitened, basis)[0])
    if directions.shape[1] >= len(data.z):
        return full_space
    fit = LeastSquaresFit.from_directions(data, _compute_features(data, directions), directions)
    residuals = compute_test_residuals(fit)
    p_value = compute_omnibus_p_value(fit, residuals, fit.complement[1])
    direction, share, selection_bias = _find_missing_direction(fit, residuals)
    outside = compute_complement(basis)
    direction = outside @ (outside.T @ to_whitened @ direction)
    component = whitening.to_components(direction[:, None] / np.linalg.norm(direction))[0]
    effect = max(share - selection_bias, 0.0)
    detectable = _compute_detectable_effect(fit)
    status, explanation = _decide_status(p_value, max(effect, selection_bias), detectable)
    return Sufficiency(status, p_value, effect, component, explanation, detectable)


def _compute_features(data: TrainingData, directions: FloatArray) -> FloatArray:
    """Return features of the response or, if it is censored, the residuals of a model of it."""
    if data.event is not None:
        return whiten_variables(fit_fixed_index(data, directions).residuals, data.weights)
    features = ResponseFeatures.from_data(data).evaluate(data.y)
    if not len(features):
        raise InputError("response_varies_only_in_outliers")
    return features


def _find_missing_direction(
    fit: LeastSquaresFit, residuals: FloatArray
) -> tuple[FloatArray, float, float]:
    """Return the direction that explains most of the residuals, its share, and the share's bias."""
    data, (p, d) = fit.data, fit.directions.shape
    # The rows of a rare class have huge residuals, which any direction could isolate.
    limit = max(4, np.sqrt(data.size) / 5)
    residuals = residuals.clip(-limit, limit)
    variances, axes = decompose_symmetric(compute_second_moment(residuals, data.weights))
    scaled = (axes / np.sqrt(np.maximum(variances, 1))).T @ residuals
    starts = [np.c_[fit.directions, b] for b in propose_directions(fit, residuals)[..., 0]]
    rows = slice(config.MAX_FULL_SEARCH_ROWS)
    head = data.take(rows)
    trials = [LeastSquaresFit.from_directions(head, scaled[:, rows], start) for start in starts]
    wider = max(trials, key=lambda trial: trial.gain)
    if len(head) < len(data):
        wider = LeastSquaresFit.from_directions(data, scaled, wider.directions)
    # On many rows the moments already give a precise direction.
    wider = wider.refine(4 if len(data) <= config.MAX_FULL_SEARCH_ROWS else 1, n_fixed=d)
    direction = wider.directions[:, d]
    # The same terms of a permuted index show what chance and a finer smoother explain.
    index = direction @ data.z
    permuted = replace(data, z=data.z + np.outer(direction, np.roll(index, 1) - index))
    null = LeastSquaresFit.from_directions(permuted, scaled, wider.directions, wider.smoother.basis)
    df = wider.smoother.degrees_of_freedom
    selection_bias = (3 * (p - d) + 2 * np.sqrt(df)) / max(data.size - df, 1)
    return direction, float(1 - wider.unexplained[0] / null.unexplained[0]), float(selection_bias)


def _compute_detectable_effect(fit: LeastSquaresFit) -> float:
    """Return about the smallest effect that the test detects with a power of 80%."""
    data = fit.data
    outcome = data.y[0] if data.event is None else np.where(data.event, data.y[0], np.inf)
    totals = np.bincount(np.unique(outcome, return_inverse=True)[1], data.weights)
    # A nearly constant response is as informative as a balanced one with four times its rare rows.
    size = min(data.size, 4 * (data.size - float(totals.max()))) - fit.smoother.degrees_of_freedom
    return (15 + 3 * (len(fit.directions) - fit.dimension)) / max(size, 1)


def _decide_status(p_value: float, effect: float, detectable: float) -> tuple[Status, Message]:
    if p_value < config.SUFFICIENCY_LEVEL and effect >= config.NEGLIGIBLE_EFFECT:
        if p_value < config.SUFFICIENCY_FAILURE_LEVEL:
            return "fail", Message("sufficiency.dependent")
        return "undetermined", Message("sufficiency.borderline")
    if detectable > config.NOTICEABLE_EFFECT:
        return "undetermined", Message("sufficiency.too_few_rows")
    if p_value < config.SUFFICIENCY_LEVEL:
        return "pass", Message("sufficiency.negligible")
    return "pass", Message("sufficiency.no_evidence")

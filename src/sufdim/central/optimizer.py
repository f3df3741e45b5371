"""Fisher scoring for the link and the directions together, with empirical Bayes priors."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.data import TrainingData
from sufdim.central.families import Family, GaussianFeatures, Multinomial, Ordinal
from sufdim.central.likelihood import IndexModel, Linearization, normalize_directions
from sufdim.central.linalg import invert_symmetric, invert_with_log_determinant
from sufdim.central.prior import update_direction_precisions, update_group_precisions
from sufdim.utils.types import FloatArray

# The precision that enforces a linear constraint, relative to the sum of the others.
CONSTRAINT_STRENGTH = 1e3

# Starting precisions of link coefficients, by whether their parameter is flexible.
INITIAL_PRECISIONS = {True: 0.5, False: 30.0}
MAX_BACKTRACKS = 4


@dataclass(frozen=True, eq=False)
class Fit:
    """The state of the optimizer.

    Attributes
    ----------
    model : IndexModel
        With the latest family and prior; `linearization` has the same unknowns.
    y : ndarray
        The encoded response.
    covariance : ndarray
        Of the normal approximation to the posterior of the unknowns, before the last step.
    variance : ndarray of shape (n,)
        The posterior variance of the location parameter.
    log_occam_factor : float
        The log evidence less the penalized log-likelihood.
    step_size : float
        The last change of the directions, in squared standard errors.
    gain_error : float
        How far the last step's gain in the objective was from its quadratic approximation's.
    evidence_rate : float
        The recent gain in log evidence per step.
    displacement : ndarray
        The last change of the unknowns, over the slope of the objective along it beforehand.
    """

    model: IndexModel
    linearization: Linearization
    y: FloatArray
    covariance: FloatArray
    variance: FloatArray
    log_likelihoods: FloatArray
    log_occam_factor: float = -np.inf
    n_steps: int = 0
    step_size: float = np.inf
    is_stationary: bool = False
    gain_error: float = np.inf
    evidence_rate: float = 0.0
    displacement: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def data(self) -> TrainingData:
        return self.linearization.data

    @property
    def dimension(self) -> int:
        return self.model.dimension

    @property
    def converged(self) -> bool:
        """Whether more steps would gain nothing, or move the directions under a standard error."""
        return self.is_stationary or self.step_size < 1

    @property
    def has_leverage(self) -> bool:
        """Whether the rows are so few that each moves its own fitted value noticeably."""
        row_count = len(self.data)
        is_negligible = self.resolutions.sum() < config.NEGLIGIBLE_LEVERAGE * row_count
        return row_count <= config.MAX_FULL_SEARCH_ROWS or not is_negligible

    @property
    def resolutions(self) -> FloatArray:
        """The fraction of each unknown that the data determine, or ones before the first step."""
        precisions = self.model.precisions
        variances = self.covariance.diagonal() if self.covariance.size else 0 * precisions
        return np.asarray(1 - variances * precisions)

    def keep_form(self) -> Fit:
        """Return the state past the steps that choose the form of the noise distribution."""
        return replace(self, n_steps=max(config.FORM_SELECTION_STEPS) + 1)

    @cached_property
    def derivatives(self) -> tuple[FloatArray, FloatArray]:
        return self.model.family.compute_derivatives(self.y, self.linearization.eta, self.variance)

    @property
    def residuals(self) -> FloatArray:
        """The scores of the family's parameters, each scaled to a variance near 1."""
        scores, information = self.derivatives
        variances = np.einsum("kkn->kn", information)
        if self.data.event is not None:
            # A row's information depends on its time at risk, so it would bias the scaled score.
            variances = variances.mean(axis=1, keepdims=True)
        return np.asarray(
            scores / np.sqrt(variances + variances.mean(axis=1, keepdims=True) / 3 + 1e-300)
        )

    @cached_property
    def leave_one_out(self) -> tuple[FloatArray, FloatArray]:
        """Each row's scores and `eta`, after one Newton step towards the fit without the row."""
        (scores, information), at = self.derivatives, self.linearization
        if not self.has_leverage:
            return scores, at.eta
        # Cross terms matter: the log-odds of classes share a large variance that has no effect.
        covariances = at.compute_eta_covariance(self.covariance, range(len(scores)))
        covariances = (covariances * self.data.unit_weights).T
        leverages = information.T @ covariances
        norms = np.sqrt(np.abs(np.einsum("nab,nba->n", leverages, leverages)))
        factors = 1 / np.maximum(norms / config.MAX_LEVERAGE, 1)[:, None, None]
        scores = np.linalg.solve(np.eye(len(scores)) - factors * leverages, scores.T[..., None])
        return scores[..., 0].T, at.eta - (factors * covariances @ scores)[..., 0].T

    @cached_property
    def leave_one_out_log_likelihoods(self) -> FloatArray:
        family, fitted = self.model.family, self.log_likelihoods
        values = family.compute_log_likelihood(self.y, self.leave_one_out[1], 0 * fitted)
        return np.clip(values, fitted - config.EVIDENCE_MARGIN, fitted)

    @cached_property
    def log_evidence(self) -> float:
        """Laplace's approximation to the log marginal likelihood."""
        model = self.model
        penalty = model.precisions @ np.square(model.unknowns) / 2
        penalty += model.family.compute_penalty(self.data.size)
        return float(self.log_likelihoods @ self.data.weights - penalty + self.log_occam_factor)


def start_fit(
    data: TrainingData,
    family: Family,
    directions: FloatArray,
    previous: Fit | None = None,
    *,
    curves: FloatArray | None = None,
    eta: FloatArray | None = None,
    is_index_fixed: bool = False,
) -> Fit:
    """Start at `directions`, from `eta`, that of a fit to `data` or the family's initial values."""
    if curves is None:
        curves = np.empty((0, 0)) if previous is None else previous.model.curves
    z, y = data.apply_curves(curves), family.encode(data)
    if not is_index_fixed:
        directions = normalize_directions(directions, z, data.weights)
    u = directions.T @ z
    # With many rows a step is costly, so the priors of the link are fitted before the first one.
    is_large = previous is not None and (
        data.is_subsample or len(data) > config.MAX_FULL_SEARCH_ROWS
    )
    targets = family.initialize_eta(y) if eta is None else eta
    weights = np.ones_like(targets)
    if previous is not None:
        count = min(len(targets), len(previous.linearization.eta))
        targets = np.concatenate([previous.linearization.eta[:count], 0 * targets[count:]])
        weights[:count] = np.einsum("kkn->kn", previous.derivatives[1])[:count]
        weights += 0.1 * np.median(weights, axis=1, keepdims=True) + 1e-3
        if is_large or len(u) > previous.dimension:
            # The working response gives the link a slope along the new direction.
            targets[:count] += previous.derivatives[0][:count] / weights[:count]
    basis = LinkBasis.from_indices(u, data.n_strata, *count_link_terms(data, family, len(u)))
    model = IndexModel(family, basis, np.empty(0), curves, directions, np.empty(0), is_index_fixed)
    at, coefficients, precisions = Linearization(model, data), [], []
    for k, (terms, is_flexible) in enumerate(zip(model.terms, family.is_flexible, strict=True)):
        prior = np.where(terms == 0, 1e-3, INITIAL_PRECISIONS[is_flexible])
        gram, moment = at.compute_normal_equations(terms, targets[k], weights[k] * data.weights)
        covariance = invert_symmetric(gram + np.diag(prior))
        for _ in range(config.PRIOR_UPDATE_COUNTS[0] if is_large else 0):
            groups = np.where(terms == 0, -1, basis.groups[terms])
            prior = update_group_precisions(prior, groups, covariance @ moment, covariance)
            covariance = invert_symmetric(gram + np.diag(prior))
        precisions.append(prior)
        coefficients.append(covariance @ moment)
    if model.has_free_index:
        precisions.append(_initialize_index_precisions(model, previous))
    model = replace(
        model, coefficients=np.concatenate(coefficients), precisions=np.concatenate(precisions)
    )
    return _make_fit(at.replace_link(model), y)


def _initialize_index_precisions(model: IndexModel, previous: Fit | None) -> FloatArray:
    """Return a prior at the scale of the coefficients, keeping the prior of the curves."""
    curves: FloatArray = np.ones(model.curves.size)
    squares = np.square(model.directions.T)
    if previous is not None and previous.model.curves.shape == model.curves.shape and curves.size:
        curves = previous.model.precisions[previous.model.index_slice][: curves.size]
    variances = np.broadcast_to(squares.mean(axis=1, keepdims=True), squares.shape).copy()
    if previous is not None and previous.data.has_sparse_prior:
        # Directions that have been fitted already show which coefficients are large.
        known = slice(previous.dimension)
        variances[known] = squares[known] + variances[known] / 10
    return np.append(curves, 1 / (variances.ravel() + 1e-12))


def count_link_terms(data: TrainingData, family: Family, dimension: int) -> tuple[int, int]:
    """Return the numbers of splines per index and of radial functions that the rows support."""
    if len(family.is_flexible) * (dimension + 4) * dimension > config.MAX_UNKNOWNS:
        return 0, 0
    if isinstance(family, Multinomial | Ordinal) and data.is_wide:
        # So many predictors separate any classes. A link with steps would put all rows where it
        # has no slope, and the evidence would then charge nothing for the directions.
        return 0, 0
    column = min(dimension, len(config.LINK_SPLINE_COUNTS) - 1)
    growth = min((data.size / config.REFERENCE_SIZE) ** 0.2, config.MAX_BASIS_GROWTH)
    share = growth / sum(family.is_flexible) ** 0.4
    n_splines = config.LINK_SPLINE_COUNTS[column] * share
    if isinstance(family, GaussianFeatures):
        # Features of a precise response oscillate, whatever the dimension.
        n_splines = config.LINK_SPLINE_COUNTS[-1] * growth
    return max(round(n_splines), 3), round(config.LINK_RADIAL_COUNTS[column] * share)


def resume_fit(model: IndexModel, data: TrainingData, select_form: bool = False) -> Fit:
    """Start from a model, which may have been fitted to other rows."""
    return _make_fit(Linearization(model, data), model.family.encode(data), select_form)


def _make_fit(at: Linearization, y: FloatArray, select_form: bool = False) -> Fit:
    model, data, variance = at.model, at.data, np.zeros(len(at.data))
    family = model.family.update_nuisance(y, at.eta, variance, data.weights, select_form)
    values = family.compute_log_likelihood(y, at.eta, variance)
    return Fit(replace(model, family=family), at, y, np.empty((0, 0)), variance, values)


def run_fisher_scoring(fit: Fit, max_steps: int, reference: float = -np.inf) -> Fit:
    """Take steps until the fit is stationary, or its evidence will not reach `reference`.

    The priors and the noise distribution change in each step, so the evidence can fall. If it
    ends far below its best value, the best state is returned.
    """
    best = fit
    for _ in range(max_steps):
        projected = fit.log_evidence + config.PRUNING_LOOKAHEAD * max(fit.evidence_rate, 0)
        if fit.is_stationary or projected + config.EVIDENCE_MARGIN < reference:
            break
        previous, fit = fit, _take_step(fit)
        rate = fit.log_evidence - previous.log_evidence
        rate = (rate + previous.evidence_rate) / 2 if np.isfinite(previous.evidence_rate) else rate
        tolerance = config.EVIDENCE_TOLERANCE * np.clip(fit.data.size / config.REFERENCE_SIZE, 1, 8)
        tolerance *= config.SUBSAMPLE_TOLERANCE_FACTOR if fit.data.is_subsample else 1
        is_flat = abs(rate) < tolerance or fit.n_steps - best.n_steps > config.PRUNING_LOOKAHEAD
        is_stationary = (fit.is_stationary and rate < tolerance) or (
            is_flat and fit.step_size < config.STEP_TOLERANCES[1]
        )
        fit = replace(
            fit,
            evidence_rate=rate,
            is_stationary=is_stationary and fit.n_steps > config.FORM_SELECTION_STEPS[0] + 1,
        )
        if best.n_steps <= config.FORM_SELECTION_STEPS[0] or fit.log_evidence > best.log_evidence:
            best = fit
    if fit.log_evidence < best.log_evidence - config.EVIDENCE_MARGIN:
        return replace(best, is_stationary=fit.is_stationary)
    return fit


def select_best_fit(starts: list[Fit], reference: float = -np.inf) -> Fit:
    """Give each start a few steps; finish the best unless its evidence is far below `reference`."""
    # On the many rows of a subsample, one step already ranks the starts.
    step_count = 1 if starts[0].data.is_subsample else config.TRIAL_STEPS
    trials = [run_fisher_scoring(start, step_count) for start in starts]
    best = max(trials, key=lambda fit: fit.log_evidence)
    return run_fisher_scoring(best, config.MAX_STEPS, reference)


def compute_data_precision(fit: Fit, information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the information about the unknowns with the constraints added, and the constraints."""
    constraints = fit.linearization.compute_constraints()
    precision = fit.linearization.compute_information(information)
    index = fit.model.index_slice
    total = (precision.diagonal()[index] + fit.model.precisions[index]).sum()
    constraints *= np.sqrt(CONSTRAINT_STRENGTH * total)
    return precision + constraints.T @ constraints, constraints


def _take_step(fit: Fit) -> Fit:
    """Update the priors, then the unknowns, then the nuisance parameters of the family."""
    model, data, at = fit.model, fit.data, fit.linearization
    scores, information = fit.derivatives
    gradient = at.compute_gradient(scores)
    precision, constraints = compute_data_precision(fit, information)
    link, unknowns, prior = slice(len(model.coefficients)), model.unknowns, model.precisions
    covariance = invert_symmetric(precision + np.diag(prior))
    attenuation = _compute_attenuation_penalty(fit, information, covariance)
    precision[link, link] += attenuation
    gradient[link] -= attenuation @ model.coefficients
    max_precisions = _limit_precisions(model, data)
    for _ in range(_count_prior_updates(fit)):
        mean = unknowns + covariance @ (gradient - prior * unknowns)
        prior = _update_prior(model, data, prior, mean, covariance)
        prior = np.minimum(prior, max_precisions)
        covariance, log_determinant = invert_with_log_determinant(precision + np.diag(prior))
    model, slope = replace(model, precisions=prior), gradient - prior * unknowns
    step = covariance @ slope

    gram = np.eye(len(constraints)) + (constraints / prior) @ constraints.T
    log_occam_factor = (np.log(prior).sum() + np.linalg.slogdet(gram)[1] - log_determinant) / 2
    if model.has_free_index and data.has_sparse_prior:
        gains = assess_direction_prior(model, data, prior, unknowns + step, covariance)[2]
        log_occam_factor += gains.sum()
    variance, location = fit.variance, model.family.location_index
    select_form = fit.n_steps in config.FORM_SELECTION_STEPS
    is_stale = fit.step_size > config.STEP_TOLERANCES[1] or select_form
    # A subsample has many rows per unknown, and its fit is only a start.
    if (
        location is not None
        and is_stale
        and not data.is_subsample
        and replace(fit, model=model, covariance=covariance).has_leverage
    ):
        variance = np.maximum(at.compute_eta_covariance(covariance, [location])[0, 0], 0)

    predicted_gain = float(step @ slope) / 2
    # A step that reverses the last one would start an oscillation, so it is shortened.
    step /= 1 + np.clip(-(fit.displacement @ slope) if fit.displacement.size else 0, 0, 1)
    moved, gain = _search_line(fit, model, step, slope, attenuation)
    displacement = moved.model.unknowns - unknowns
    family = model.family.update_nuisance(fit.y, moved.eta, variance, data.weights, select_form)
    step_size = _measure_step(fit, moved, covariance)
    is_stationary = step_size < config.STEP_TOLERANCES[0] and gain < 1
    return Fit(
        replace(moved.model, family=family, precisions=prior),
        moved,
        fit.y,
        covariance,
        variance,
        family.compute_log_likelihood(fit.y, moved.eta, np.zeros(len(data))),
        float(log_occam_factor),
        fit.n_steps + 1,
        step_size,
        is_stationary,
        gain_error=abs(predicted_gain - gain),
        displacement=displacement / max(displacement @ slope, 1e-9),
    )


def _limit_precisions(model: IndexModel, data: TrainingData) -> FloatArray:
    """Return the precisions that keep the unknowns within two prior standard deviations.

    Each of several collinear terms looks redundant, so one update could remove them all at once.
    """
    groups = model.groups.copy()
    if model.has_free_index and data.has_sparse_prior:
        groups[model.direction_slice] = groups.max() + 1 + np.arange(model.directions.size)
    codes = groups + 1
    variances = np.bincount(codes, np.square(model.unknowns))[codes] / np.bincount(codes)[codes]
    return np.asarray(np.maximum(4 / (variances + 1e-300), model.precisions))


def _count_prior_updates(fit: Fit) -> int:
    """Update the priors more often at the start, unless that costs more than the derivatives."""
    if len(fit.model.precisions) > config.MAX_UNKNOWNS / 3:
        return 1
    return config.PRIOR_UPDATE_COUNTS[2 if fit.n_steps else 1]


def assess_direction_prior(
    model: IndexModel,
    data: TrainingData,
    prior: FloatArray,
    mean: FloatArray,
    covariance: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Apply `update_direction_precisions` to the posterior of all unknowns."""
    part, shape = model.direction_slice, (model.dimension, -1)
    return update_direction_precisions(
        prior[part].reshape(shape),
        mean[part].reshape(shape),
        np.maximum(covariance.diagonal()[part], 1e-18).reshape(shape),
        data.omitted_counts,
    )


def _update_prior(
    model: IndexModel,
    data: TrainingData,
    prior: FloatArray,
    mean: FloatArray,
    covariance: FloatArray,
) -> FloatArray:
    is_sparse = model.has_free_index and data.has_sparse_prior
    part = slice(model.direction_slice.start if is_sparse else None)
    groups = model.groups[part]
    grouped = update_group_precisions(prior[part], groups, mean[part], covariance[part, part])
    if not is_sparse:
        return grouped
    target = assess_direction_prior(model, data, prior, mean, covariance)[0].ravel()
    # Correlated predictors would oscillate without damping.
    variances = 1 / target + config.PRIOR_DAMPING * (1 / prior[model.direction_slice] - 1 / target)
    return np.append(grouped, 1 / variances)


def _compute_attenuation_penalty(
    fit: Fit, information: FloatArray, covariance: FloatArray
) -> FloatArray:
    """Return the quadratic penalty on the link that integrating over the directions implies.

    An index with posterior variance v costs v / 2 times the information-weighted squared slope of
    the link, in expected log-likelihood. Summed over rows this is half the effective number of
    coefficients of the direction, which gives v. Without it, the link would be as steep as the
    overfitted indices suggest.
    """
    model, at = fit.model, fit.linearization
    penalty = np.zeros((len(model.coefficients),) * 2)
    if not model.has_free_index:
        return penalty
    resolved = (1 - covariance.diagonal() * model.precisions)[model.direction_slice]
    counts = resolved.reshape(model.dimension, -1).sum(axis=1) - model.dimension
    rows = slice(config.PILOT_ROWS)
    u, strata = at.u[:, rows], fit.data.strata[rows]
    weights = np.einsum("kkn->kn", information[..., rows]) * fit.data.weights[rows]
    totals = np.einsum("kkn,kdn,n->d", information, np.square(at.slopes), fit.data.weights)
    counts *= counts > config.NEGLIGIBLE_INDEX_VARIANCE * totals
    for shift, count in zip(1e-4 * np.eye(model.dimension), counts, strict=True):
        if count <= 0:
            continue
        slopes = (model.basis.evaluate(u + shift[:, None], strata) - at.pilot_design) / 1e-4
        gram = np.zeros_like(penalty)
        for part, terms, row_weights in zip(model.link_slices, model.terms, weights, strict=True):
            root = slopes[terms] * np.sqrt(row_weights)
            gram[part, part] = root @ root.T
        total = model.coefficients @ gram @ model.coefficients
        penalty += gram * count / max(total, count * u.shape[1] / len(fit.data))
    return penalty


def _search_line(
    fit: Fit, model: IndexModel, step: FloatArray, slope: FloatArray, attenuation: FloatArray
) -> tuple[Linearization, float]:
    """Backtrack until the penalized log-likelihood meets Armijo's condition; return its gain."""

    def compute_objective(at: Linearization) -> float:
        values = fit.log_likelihoods
        if at is not fit.linearization or fit.variance.any():
            values = model.family.compute_log_likelihood(fit.y, at.eta, fit.variance)
        penalty = model.precisions @ np.square(at.model.unknowns)
        penalty += at.model.coefficients @ attenuation @ at.model.coefficients
        return float(values @ fit.data.weights - penalty / 2)

    initial, rate, length = compute_objective(fit.linearization), float(step @ slope), 1.0
    for _ in range(MAX_BACKTRACKS):
        trial = fit.linearization.add_step(length * step)
        gain = compute_objective(trial) - initial
        # The maximum of the parabola with this initial slope and this gain.
        factor = rate * length / (2 * max(rate * length - gain, 0.125 * rate * length) + 1e-300)
        if length == 1 and factor > 1.5 and gain > 1:
            # The expected information overstates the curvature where the model does not fit.
            longer = fit.linearization.add_step(factor * step)
            if (longer_gain := compute_objective(longer) - initial) > gain:
                return longer, longer_gain
        if gain > config.ARMIJO_COEFFICIENT * length * rate:
            return trial, gain
        length *= max(0.2, factor)
    return (trial, gain) if gain > 0 else (fit.linearization, 0.0)


def _measure_step(fit: Fit, moved: Linearization, covariance: FloatArray) -> float:
    """Return the squared change of the directions outside their span, over its posterior mean."""
    model = fit.model
    if not model.has_free_index:
        return 0.0
    outside, part = fit.linearization.residual_covariance, model.direction_slice
    change = moved.model.directions - model.directions
    blocks = covariance[part, part].reshape(change.T.shape * 2)
    floor = config.RESOLUTION**2 * min(config.SEARCH_ROWS / fit.data.size, 1)
    variance = max(float(np.einsum("aiaj,ij->", blocks, outside)), 0) + floor
    return float(np.vdot(change, outside @ change)) / variance

"""The error of a fitted subspace: sampling variance, shrinkage bias and rival optima."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from sufdim.central import config
from sufdim.central.candidate import Candidate, Search
from sufdim.central.clusters import weigh_rows
from sufdim.central.data import Standardization, TrainingData
from sufdim.central.likelihood import IndexModel, Linearization
from sufdim.central.linalg import decompose_symmetric, invert_symmetric, orthonormalize
from sufdim.central.optimizer import (
    Fit,
    assess_direction_prior,
    compute_data_precision,
    resume_fit,
    run_fisher_scoring,
)
from sufdim.central.pipeline import attach_splines
from sufdim.central.preparation import prepare_data
from sufdim.central.rivals import find_rival_optima
from sufdim.central.subspace import SubspaceFit
from sufdim.data import Sample
from sufdim.utils.errors import InputError
from sufdim.utils.parallel import limit_blas_threads
from sufdim.utils.types import FloatArray

# Even a noise-free fit is only this exact.
MIN_STANDARD_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A multivariate t distribution for the error of a whitened basis.

    Attributes
    ----------
    basis : ndarray of shape (r, d)
    covariance : ndarray of shape (r * d, r * d)
        Of ``basis.ravel()``, without rotations within the span.
    degrees_of_freedom : float
        Few where few rows or clusters decide the fit.
    is_bounded : bool
        False if the sample does not identify the subspace.
    """

    basis: FloatArray
    covariance: FloatArray
    degrees_of_freedom: float
    is_bounded: bool = True

    def draw_bases(self, n_draws: int, random_state: int) -> FloatArray:
        """Return (n_draws, r, d) orthonormal bases that the true subspace could have."""
        rng, df = np.random.default_rng(random_state), self.degrees_of_freedom
        noise = rng.standard_normal((n_draws, *self.basis.shape))
        if not self.is_bounded:
            outside = noise - self.basis @ (self.basis.T @ noise)
            return orthonormalize(self.basis + 1e3 * outside)
        variances, axes = decompose_symmetric(self.covariance)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        errors = noise.reshape(n_draws, -1) @ root * np.sqrt(df / rng.chisquare(df, (n_draws, 1)))
        return orthonormalize(self.basis + errors.reshape(noise.shape))

    def test_coordinates(self, tested: FloatArray) -> tuple[float, int, float]:
        """Test that the subspace is orthogonal to (r, q) orthonormal whitened directions.

        Returns the Wald statistic, its degrees of freedom and the p-value.
        """
        contrast = np.kron(tested.T, np.eye(self.basis.shape[1]))
        count, estimate = len(contrast), contrast @ self.basis.ravel()
        variance = contrast @ self.covariance @ contrast.T + MIN_STANDARD_ERROR**2 * np.eye(count)
        statistic = float(estimate @ invert_symmetric(variance) @ estimate)
        return statistic, count, float(fdtrc(count, self.degrees_of_freedom, statistic / count))


@limit_blas_threads()
def estimate_uncertainty(
    subspace: SubspaceFit, sample: Sample, data: TrainingData | None = None
) -> Uncertainty:
    """Estimate the error of a fit to a sample. `data` has its prepared rows, if they are known."""
    basis, model = subspace.basis, subspace.index_model
    exact = Uncertainty(basis, np.zeros((basis.size,) * 2), config.MIN_DEGREES_OF_FREEDOM)
    if subspace.dimension == len(basis) or not model.has_free_index:
        return exact
    if subspace.dimension > model.dimension:
        raise InputError("unfitted_components", limit=model.dimension)
    data = data or _restore_data(subspace, sample)
    # Totals by cluster need all of a cluster's rows.
    u = Linearization(model, data).u
    coreset = data.draw_coreset(u, len(model.unknowns)) if data.clusters is None else None
    fit = resume_fit(model, data if coreset is None else coreset[1])
    standardization = data.standardization
    covariance, unit_count, nonlinear_df = _compute_covariance(fit)
    projection = _compute_projection(subspace, standardization, model.directions)
    covariance = projection @ covariance @ projection.T
    if len(data) > config.MAX_FULL_SEARCH_ROWS:
        # A linear link has no such bias.
        covariance *= 1 + config.LINK_BIAS_RATIO * min(nonlinear_df / config.COARSE_SPLINE_COUNT, 1)
    to_whitened = subspace.get_whitening().loadings @ standardization.matrix
    if subspace.has_residual_signal:
        # The curvature then overstates how firmly an omitted direction is kept out.
        refits, ratio = _refit_subsamples(fit.model, data, subspace.options.random_state)
        shifts = [_compute_displacement(basis, to_whitened @ f.model.directions) for f in refits]
        covariance += np.transpose(shifts) @ shifts * ratio / len(shifts)
    rivals: Iterable[FloatArray] = ()
    if len(data) <= config.MAX_FULL_SEARCH_ROWS:
        rivals = _iterate_rival_optima(fit)
    elif model.dimension >= subspace.options.limit:
        rivals = _iterate_model_free_rivals(model, data)
    for directions in rivals:
        shift = _compute_displacement(basis, to_whitened @ directions)
        covariance += np.outer(shift, shift) / 2
    covariance = _inflate_for_nonlinearity(covariance, subspace.dimension)
    is_supported = subspace.path.evidence[subspace.dimension] > config.MIN_BOUNDED_GAIN_RATIO
    is_bounded = is_supported and subspace.converged and not any(fit.data.omitted_counts)
    df = max(config.DEGREES_OF_FREEDOM_PER_UNIT * unit_count, config.MIN_DEGREES_OF_FREEDOM)
    return Uncertainty(basis, covariance, df, bool(is_bounded))


def _iterate_rival_optima(fit: Fit) -> Iterator[FloatArray]:
    """Yield the other optima of a single direction whose evidence is nearly as high."""
    if fit.dimension == 1:
        fit = run_fisher_scoring(fit, config.TRIAL_STEPS)
        for rival in find_rival_optima(fit):
            if rival.log_evidence > fit.log_evidence - config.EVIDENCE_MARGIN:
                yield rival.model.directions


def _iterate_model_free_rivals(model: IndexModel, data: TrainingData) -> Iterator[FloatArray]:
    """Yield the least squares directions if the fit leaves signal, as a wrong family can.

    On many rows, the bias that this causes exceeds the sampling error.
    """
    if data.event is None:
        data = data.thin(config.LARGE_SAMPLE_ROWS)
        candidate = Candidate(Search.from_data(data, [model.family]), resume_fit(model, data))
        if candidate.has_residual_signal:
            yield candidate.space.matrix @ candidate.view.refine(2 * config.TRIAL_STEPS).directions


def _inflate_for_nonlinearity(covariance: FloatArray, dimension: int) -> FloatArray:
    """Widen the error of each direction by its size, since the linearization is then less exact."""
    rank = len(covariance) // dimension
    errors, axes = np.linalg.eigh(np.einsum("rarb->ab", covariance.reshape((rank, dimension) * 2)))
    # A faint direction must not widen the bound of a precise one.
    factors = 1 + config.NONLINEARITY_FACTOR * errors.clip(0, errors.mean())
    root = np.kron(np.eye(rank), (axes * np.sqrt(factors)) @ axes.T)
    return np.asarray(root @ covariance @ root)


def _restore_data(subspace: SubspaceFit, sample: Sample) -> TrainingData:
    options, spline = subspace.options, subspace.spline
    data = weigh_rows(prepare_data(sample, options.dictionary_shrinkage, options.random_state))
    if spline is not None:
        rows = np.searchsorted(data.standardization.columns, spline.columns)
        data = attach_splines(data.thin(config.MAX_CURVE_ROWS), rows, spline.bases)
    return data


def _compute_projection(
    subspace: SubspaceFit, standardization: Standardization, directions: FloatArray
) -> FloatArray:
    """Return the linear map from a change of the model's directions to one of the basis."""
    basis, whitened = subspace.basis, subspace.get_whitening().loadings @ standardization.matrix
    outside = whitened - basis @ (basis.T @ whitened)
    rotation = np.linalg.pinv(whitened @ directions) @ basis
    return np.asarray(np.einsum("ap,jb->abjp", outside, rotation).reshape(basis.size, -1))


def _compute_covariance(fit: Fit) -> tuple[FloatArray, float, float]:
    """Return the mean squared error of the directions, and two effective counts.

    They are of the units that decide that error, and of the nonlinear terms of the link.

    With H the curvature of the likelihood, P the prior precision and G the covariance of the
    score, it is (H + P)⁻¹ (G + P) (H + P)⁻¹: a sandwich, plus the bias expected under the prior.
    """
    model, data, part = fit.model, fit.data, fit.model.direction_slice
    precision = compute_data_precision(fit, fit.derivatives[1] * _compute_curvature_ratios(fit))[0]
    prior = model.precisions.copy()
    inverse = invert_symmetric(precision + np.diag(prior))
    if data.has_sparse_prior:
        # The fit's priors reproduce the posterior means. These reproduce the posterior variances.
        variances = assess_direction_prior(model, data, prior, model.unknowns, inverse)[1].ravel()
        prior[part] += 1 / variances - 1 / inverse.diagonal()[part]
        floor = 1 / np.square(model.directions).max(axis=0).repeat(len(data.z))
        prior[part] = np.clip(
            prior[part], np.minimum(floor, model.precisions[part]), model.precisions[part]
        )
        inverse = invert_symmetric(precision + np.diag(prior))
    fit, mixing = replace(fit, covariance=inverse), inverse[part]
    scores = fit.leave_one_out[0]
    influences = fit.linearization.project_row_gradients(scores, mixing)
    counts: FloatArray
    if data.clusters is None:
        influences, counts = influences * data.unit_weights, data.weights / data.unit_weights
    else:
        codes = np.unique(data.clusters, return_inverse=True)[1]
        totals = [np.bincount(codes, row * data.weights) for row in influences]
        influences = np.array(totals)
        influences -= influences.mean(axis=1, keepdims=True)
        n_clusters = int(codes.max()) + 1
        counts = np.full(n_clusters, n_clusters / max(n_clusters - 1, 1))
    by_direction = influences.reshape(model.dimension, len(data.z), -1)
    outside = fit.linearization.residual_covariance
    sizes = np.einsum("dqn,dqn->n", outside @ by_direction, by_direction) + 1e-150
    unit_count = float((sizes @ counts) ** 2 / (np.square(sizes) @ counts))
    is_nonlinear = model.basis.groups[np.concatenate(model.terms)] > model.dimension
    resolutions = (1 - prior * inverse.diagonal())[: len(is_nonlinear)]
    error = (influences * counts) @ influences.T + (mixing * prior) @ mixing.T
    return error, unit_count, float(resolutions @ is_nonlinear)


def _compute_curvature_ratios(fit: Fit) -> FloatArray:
    """Return (k, k, 1) factors that make the information the mean slope of the observed scores."""
    family, information, at = fit.model.family, fit.derivatives[1], fit.linearization
    ratios = np.ones(len(information))
    if not all(family.is_flexible):
        steepness = np.square(at.slopes).sum(axis=1) * fit.data.weights
        for k, expected in enumerate(np.einsum("kkn->kn", information)):
            step = np.zeros_like(at.eta)
            step[k] = 0.3 / np.sqrt(expected + 0.1 * np.median(expected) + 1e-3 * expected.mean())
            below, above = (
                family.compute_derivatives(fit.y, at.eta + sign * step, fit.variance)[0][k]
                for sign in (-1, 1)
            )
            observed = (below - above) / (2 * step[k])
            ratios[k] = (observed @ steepness[k] + 1e-9) / (expected @ steepness[k] + 1e-9)
    roots = np.sqrt(np.clip(ratios, 0.2, 2))
    return np.asarray(np.outer(roots, roots)[..., None])


def _compute_displacement(basis: FloatArray, other: FloatArray) -> FloatArray:
    """Return the raveled change, outside its span, that takes `basis` to the span of `other`."""
    other = np.linalg.qr(other)[0]
    left, cosines, right = np.linalg.svd(basis.T @ other)
    outside = other - basis @ (basis.T @ other)
    return np.asarray((outside @ right.T / np.maximum(cosines, 1e-3) @ left.T).ravel())


def _refit_subsamples(
    model: IndexModel, data: TrainingData, random_state: int
) -> tuple[list[Fit], float]:
    """Refit to disjoint halves of the rows, or to smaller parts of many rows.

    Returns the fits, and the ratio of the variance of `model` to their mean squared displacement.
    """
    rng = np.random.default_rng(random_state)
    refits: list[Fit] = []
    units = np.arange(len(data)) if data.clusters is None else data.clusters
    codes = np.unique(units, return_inverse=True)[1]
    n_parts = max(min(len(data) // config.REFERENCE_SIZE, int(codes.max()) + 1), 2)
    while len(refits) < config.RESAMPLE_COUNT:
        parts = rng.permutation(codes.max() + 1)[codes] % n_parts
        for part in range(min(n_parts, config.RESAMPLE_COUNT - len(refits))):
            refit = resume_fit(model, data.take(np.flatnonzero(parts == part)))
            for _ in range(config.RESAMPLE_STEPS):
                refit = run_fisher_scoring(replace(refit, is_stationary=False), 1)
                if refit.step_size < config.STEP_TOLERANCES[0]:
                    break
            refits.append(refit)
    return refits, 1 / (n_parts - 1)

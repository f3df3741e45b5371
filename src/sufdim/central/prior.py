"""Empirical Bayes for the prior variances of the link coefficients and of the directions."""

from functools import cache

import numpy as np

from sufdim.central import config
from sufdim.utils.types import FloatArray, IntArray

# Prior variances of a standardized coefficient, in steps of a factor of √10.
VARIANCE_GRID = 10 ** np.arange(-7, 5.1, 0.5)

# Numerical safeguards: the range of one update of a variance, and that of a precision.
VARIANCE_FACTOR_RANGE = (1 / 8, 30)
PRECISION_RANGE = (1e-4, 1e7)


def update_group_precisions(
    precisions: FloatArray, groups: IntArray, mean: FloatArray, covariance: FloatArray
) -> FloatArray:
    """Take one Fisher scoring step on the marginal likelihood in the variance of each group.

    Coefficients whose group is negative keep their precision.
    """
    membership = np.asarray(groups == np.unique(groups)[:, None], dtype=float)
    roots = np.sqrt(precisions)
    resolution = np.eye(len(roots)) - covariance * roots * roots[:, None]
    slope = membership @ (precisions * np.square(mean) - resolution.diagonal())
    information = membership @ np.square(resolution) @ membership.T
    # A diagonal majorant of the information keeps correlated groups from overshooting together.
    scales = np.sqrt(information.diagonal()) + 1e-12
    factors = 1 + slope / (information @ (1 / scales) * scales + 1e-18)
    # A group that is shrunk to almost nothing gains no more from a smaller variance.
    floors = np.minimum(
        config.MIN_RESOLUTION / (np.abs(membership @ resolution.diagonal()) + 1e-12), 1
    )
    factors = np.clip(np.maximum(factors, floors), *VARIANCE_FACTOR_RANGE)
    updated = precisions / (factors @ membership)
    return np.where(groups < 0, precisions, updated.clip(*PRECISION_RANGE))


@cache
def _list_mixtures() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return candidate priors as weights on the variance grid.

    Their log probabilities follow, and the log probability that a coefficient is in the spike.
    """
    slabs = np.eye(len(VARIANCE_GRID))
    families = [slabs]
    for ratio in config.SPIKE_VARIANCE_RATIOS:
        offset = round(2 * np.log10(ratio))
        spikes = slabs[np.maximum(np.arange(len(slabs)) + offset, 0)]
        families += [share * slabs + (1 - share) * spikes for share in config.SLAB_PROPORTIONS]
    # Three quarters of the probability go to the normal priors.
    probabilities = np.r_[3 * (len(families) - 1), np.ones(len(families) - 1)].repeat(len(slabs))
    shares = np.r_[0, np.tile(config.SLAB_PROPORTIONS, len(config.SPIKE_VARIANCE_RATIOS))]
    log_spike_shares = np.log1p(-shares).repeat(len(slabs))
    return np.concatenate(families), np.log(probabilities / probabilities.sum()), log_spike_shares


def _compute_log_sum_exp(values: FloatArray) -> FloatArray:
    """Return `logsumexp` of each row. SciPy's version costs more than a whole update."""
    peaks = values.max(axis=1)
    return np.asarray(peaks + np.log(np.exp(np.maximum(values - peaks[:, None], -200)).sum(axis=1)))


def update_direction_precisions(
    precisions: FloatArray, mean: FloatArray, variances: FloatArray, omitted_counts: tuple[int, int]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Approximate a spike-and-slab prior on each direction by a normal one per coefficient.

    As in expectation propagation, dividing a coefficient's posterior by its normal prior leaves a
    normal likelihood. These likelihoods weigh the candidate priors, and give each coefficient a
    posterior under their average. The arrays have shape (d, q).

    Returns
    -------
    precisions : ndarray
        Of the normal priors that reproduce the posterior means.
    posterior_variances : ndarray
        Under the mixture prior.
    log_evidence : ndarray of shape (d,)
        The log marginal likelihood of each direction's likelihoods under the mixture prior, less
        that under the normal priors of the argument `precisions`.
    """
    mixtures, log_probabilities, log_spike_shares = _list_mixtures()
    noise = 1 / np.maximum(1 / variances - precisions, 1e-7 * precisions)
    estimates = mean * noise / variances
    if any(omitted_counts):
        # Screening saw no effect in the omitted predictors, which is evidence against large priors.
        ratios = VARIANCE_GRID / np.median(noise, axis=1, keepdims=True)
        divergences = (np.log1p(ratios) - ratios / (1 + ratios)) @ mixtures.T / 2
        log_probabilities = (
            log_probabilities
            + omitted_counts[0] * log_spike_shares
            - omitted_counts[1] * divergences
        )

    def compute_log_density(total: FloatArray) -> FloatArray:
        return np.asarray(-(np.log(total) + np.square(estimates)[..., None] / total) / 2)

    totals = noise[..., None] + VARIANCE_GRID
    log_densities = compute_log_density(totals)
    peaks = log_densities.max(axis=2, keepdims=True)
    densities = np.exp(np.maximum(log_densities - peaks, -200))
    marginals = densities @ mixtures.T
    log_marginals = np.log(marginals)
    log_weights = log_marginals.sum(axis=1) + log_probabilities
    log_totals = _compute_log_sum_exp(log_weights)
    weights = np.exp(np.maximum(log_weights - log_totals[:, None], -200))
    posterior = densities * ((weights[:, None] / marginals) @ mixtures)
    retained = np.vecdot(posterior, VARIANCE_GRID / totals)
    removed = np.vecdot(posterior, noise[..., None] / totals)
    spread = np.vecdot(posterior, np.square(VARIANCE_GRID / totals - retained[..., None]))
    # Far from a fixed point, correlated coefficients would each claim the same unfitted signal.
    normal = compute_log_density((noise + 1 / precisions)[..., None])
    log_ratios = np.minimum(log_marginals + peaks - normal, config.EVIDENCE_TOLERANCE).sum(axis=1)
    return (
        removed / (np.maximum(retained, config.MIN_RESOLUTION) * noise),
        retained * noise + spread * np.square(estimates),
        np.minimum(_compute_log_sum_exp(log_ratios + log_probabilities), 0),
    )

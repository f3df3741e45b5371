"""Rival optima, which arise where an indicator splits an index into separate groups of rows."""

import numpy as np

from sufdim.central import config
from sufdim.central.families import Family, LocationScale
from sufdim.central.initialization import fit_huber_regression
from sufdim.central.optimizer import Fit, run_fisher_scoring, select_best_fit, start_fit


def is_monotone(fit: Fit) -> bool:
    """Tell whether the parameters hardly reverse their slope along the first index."""
    slopes = fit.linearization.slopes[:, 0] * np.einsum("kkn->kn", fit.derivatives[1]) ** 0.5
    parts = np.array([np.minimum(slopes, 0), np.maximum(slopes, 0)])
    energies = np.square(parts) @ fit.data.weights
    return bool(energies.min(axis=0).sum() < config.MAX_REVERSED_SLOPE * energies.sum())


def _list_splitting_indicators(fit: Fit) -> list[tuple[int, int]]:
    """Return the positions of the two main coefficients that split an index into groups."""
    data, directions = fit.data, fit.model.directions
    if not data.has_sparse_prior:
        return []
    # An indicator, or a count that is mostly zero, has a gap next to its median.
    offsets = np.abs(data.z - np.sort(data.z)[:, [len(data) // 2]])
    spacings = np.where(offsets > 1e-9, offsets, offsets.max()).min(axis=1, keepdims=True)
    gaps = spacings * np.abs(directions)
    sizes = gaps * (gaps > config.MAX_INDICATOR_GAP) * data.covariance.diagonal()[:, None]
    largest = np.argsort(-sizes, axis=None)[: min(np.count_nonzero(sizes), 2)]
    return [divmod(index, fit.dimension) for index in largest.tolist()]


def _straighten_link(fit: Fit, families: list[Family]) -> Fit:
    """Return the fit from a linear regression, if an indicator splits the index and it fits.

    The link can stretch or shrink the gap between the groups at no cost in likelihood, so the steps
    hardly move the indicator's coefficient towards the simplest link.
    """
    data, starts = fit.data, []
    for family in families if _list_splitting_indicators(fit) else []:
        if isinstance(family, LocationScale):
            direction, fitted = fit_huber_regression(data, family.encode(data)[0])
            start = start_fit(data, family, direction, eta=np.array([fitted, 0 * fitted]))
            # With the next step, the start has chosen a form for its noise as `fit` has.
            starts.append(run_fisher_scoring(start, config.FORM_SELECTION_STEPS[0]))
    if not starts:
        return fit
    straight = select_best_fit(starts, reference := fit.log_evidence - config.EVIDENCE_MARGIN)
    return straight if straight.log_evidence > reference else fit


def find_rival_optima(fit: Fit) -> list[Fit]:
    """Refit with other coefficients for indicators that split an index into separate groups.

    A link that is not monotone can fit each group alone, so the likelihood has an optimum for each
    order of the groups, and no step leads from one to another.
    """
    data, directions, rivals = fit.data, fit.model.directions, []
    for position in [] if is_monotone(fit) else _list_splitting_indicators(fit):
        starts = []
        for factor in {_find_smoothest_factor(fit, *position), -1.0}:
            start = directions.copy()
            start[position] *= factor
            if start[:, position[1]].any():
                starts.append(start_fit(data, fit.model.family, start, curves=fit.model.curves))
        rivals.append(select_best_fit(starts, fit.log_evidence - config.EVIDENCE_MARGIN))
    return rivals


def _find_smoothest_factor(fit: Fit, row: int, column: int) -> float:
    """Return the factor on a coefficient with which a polynomial link is closest to the fitted."""
    at, roots = fit.linearization, np.sqrt(fit.data.weights)
    term, target = fit.model.directions[row, column] * at.z[row], at.eta[0] * roots

    def compute_error(factor: float) -> float:
        index = at.u[column] + (factor - 1) * term
        design = np.vander(index / (index.std() + 1e-12), config.COARSE_SPLINE_COUNT).T * roots
        return float(np.square(np.linalg.lstsq(design.T, target)[0] @ design - target).sum())

    return min(config.RIVAL_FACTORS, key=compute_error)


def select_among_rivals(fit: Fit, families: list[Family]) -> Fit:
    """Return the best of a fit of dimension 1 and its rivals."""
    fit = _straighten_link(fit, families)
    for _ in range(2):
        best = max([fit, *find_rival_optima(fit)], key=lambda rival: rival.log_evidence)
        if best.log_evidence < fit.log_evidence + config.EVIDENCE_MARGIN:
            return best
        fit = best
    return fit

"""Starts for one more direction that the prior on the coefficients favors.

The residual moments treat all directions alike, so they propose dense ones, and among collinear
predictors contrasts of little variance. The optimizer seldom gets from there to a simple direction.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from sufdim.central import config
from sufdim.central.linalg import whiten_variables
from sufdim.central.optimizer import Fit
from sufdim.central.wide import score_columns
from sufdim.utils.types import FloatArray


def separate_predictor(fit: Fit) -> FloatArray | None:
    """Return the fit's directions with one predictor as a further index, if it is outside them."""
    row, directions = _select_predictor(fit), fit.model.directions
    # In an additive model, the predictor's linear effect belongs with its other effects.
    others = directions * (np.arange(len(directions)) != row)[:, None]
    start = np.c_[others, np.eye(1, len(directions), row).T]
    rank = len(whiten_variables(start.T @ fit.linearization.z, fit.data.weights))
    return start if rank > fit.dimension else None


def shrink_proposal(fit: Fit, proposal: FloatArray) -> FloatArray:
    """Remove the contrasts that have huge coefficients and add little to a proposed index."""
    directions, covariance = fit.model.directions, fit.linearization.residual_covariance
    # This penalty lets each coefficient be as large as a whole known direction.
    penalty = fit.dimension / (fit.data.size * np.square(directions).sum())
    shrunk = np.linalg.solve(covariance + penalty * np.eye(len(proposal)), covariance @ proposal)
    if np.vdot(shrunk, covariance @ shrunk) < np.vdot(proposal, covariance @ proposal) / 2:
        return proposal
    # Keep the covariances with the known indices as they were.
    return proposal + fit.linearization.remove_indices(shrunk - proposal)


def _select_predictor(fit: Fit) -> int:
    """Return the predictor whose curves and products with u explain most of the residuals."""
    data, z, u = fit.data, fit.linearization.z, fit.linearization.u
    residuals = whiten_variables(np.tanh(fit.residuals[:4] / 2), data.weights)
    bounded = np.tanh(u / 2)
    known = whiten_variables(np.vstack([u, bounded, np.square(bounded)]), data.weights)

    def score_predictor(row: int) -> float:
        values = np.tanh(z[row] / 2)
        terms = np.vstack([chebvander(values, config.COARSE_SPLINE_COUNT).T[1:], values * bounded])
        terms = whiten_variables(terms - (terms * data.proportions) @ known.T @ known, data.weights)
        correlations = (terms * data.proportions) @ residuals.T
        return float(data.size * np.square(correlations).sum() - correlations.size)

    ranking = np.argsort(-score_columns(z, residuals, data.weights), kind="stable")
    return int(max(ranking[: config.SCREENED_COLUMN_COUNTS[True]], key=score_predictor))

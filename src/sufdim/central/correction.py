"""A least squares correction of the conditional mean, where the fitted link misses a pattern.

The likelihood discounts rows that the link cannot reach as heavy-tailed noise. That protects the
directions, but the mean must follow those rows too.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.data import TrainingData
from sufdim.central.smoother import make_smoother_basis
from sufdim.utils.stats import renumber_by_first_appearance
from sufdim.utils.types import FloatArray, IntArray

PENALTIES = 10.0 ** np.arange(-4, 5)[:, None]


@dataclass(frozen=True, eq=False)
class MeanCorrection:
    """A smooth function of the indices that is added to the mean."""

    basis: LinkBasis
    coefficients: FloatArray

    def evaluate(self, u: FloatArray, strata: IntArray) -> FloatArray:
        return np.asarray(self.coefficients @ self.basis.evaluate(u, strata))

    def to_dict(self) -> dict[str, Any]:
        return {"basis": self.basis.to_dict(), "coefficients": self.coefficients.tolist()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(LinkBasis.from_dict(fields["basis"]), np.array(fields["coefficients"], float))


def fit_mean_correction(
    data: TrainingData, u: FloatArray, residuals: FloatArray
) -> MeanCorrection | None:
    """Regress the residuals on ever more terms, while the error on held-out rows falls."""
    correction, best_gain = None, 0.0
    for richness in config.CORRECTION_RICHNESSES:
        basis = make_smoother_basis(u, data.size, data.n_strata, richness)
        coefficients, gain = _fit_ridge(basis.evaluate(u, data.strata), residuals, data)
        if gain <= best_gain:
            break
        correction, best_gain = MeanCorrection(basis, coefficients), gain
    return correction


def _fit_ridge(
    design: FloatArray, residuals: FloatArray, data: TrainingData
) -> tuple[FloatArray, float]:
    """Return the fit whose held-out gain, less a standard error, is largest, and that gain."""
    root = design * np.sqrt(data.weights)
    gram, moments = root @ root.T, design * (residuals * data.weights)
    coefficients, axes, factors = _solve_ridge(gram, moments.sum(axis=1))
    if data.clusters is None:
        leverages = factors @ np.square(axes.T @ design) * data.unit_weights
        errors = (residuals - coefficients @ design) / (1 - leverages)
    else:
        codes = renumber_by_first_appearance(data.clusters)
        errors, folds = np.empty((len(PENALTIES), len(data))), codes % config.DESIGN_EFFECT_FOLDS
        for mask in folds == np.unique(folds)[:, None]:
            own = root[:, mask]
            fitted = _solve_ridge(gram - own @ own.T, moments @ ~mask)[0] @ design[:, mask]
            errors[:, mask] = residuals[mask] - fitted
    gains = (np.square(residuals) - np.square(errors)) * data.weights
    if data.clusters is None:
        variances = np.square(gains) @ (data.unit_weights / data.weights)
    else:
        variances = np.square([np.bincount(codes, each) for each in gains]).sum(axis=1)
    scores = gains.sum(axis=1) - np.sqrt(variances)
    return coefficients[scores.argmax()], float(scores.max())


def _solve_ridge(gram: FloatArray, moment: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the coefficients at each penalty, the axes of `gram`, and the inverse along them."""
    eigenvalues, axes = np.linalg.eigh(gram)
    factors = 1 / (np.maximum(eigenvalues, 0) + PENALTIES)
    return (factors * (moment @ axes)) @ axes.T, axes, factors

"""Smooth transformations of single predictors, fitted together with the directions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from sufdim.central import config
from sufdim.central.basis import SplineBasis
from sufdim.central.data import TrainingData
from sufdim.central.linalg import compute_mean, compute_second_moment, invert_symmetric
from sufdim.central.optimizer import Fit
from sufdim.utils.types import FloatArray

# Candidate prior variances of a curve, relative to the noise variance of its leading coefficient.
SIGNAL_TO_NOISE_GRID = 4.0 ** np.arange(9)


@dataclass(frozen=True, eq=False)
class CurveBasis:
    """A standardized predictor, and nonlinear functions that are uncorrelated with it.

    The functions are splines of an asinh transform, on which a skewed predictor is spread evenly.
    """

    low: float
    high: float
    median: float
    width: float
    spline: SplineBasis
    trend: FloatArray

    @classmethod
    def from_values(cls, z: FloatArray, weights: FloatArray) -> Self:
        median = float(np.sort(z)[len(z) // 2])
        # This is about two standard deviations of a normal predictor, which stays almost linear.
        width = 3 * float(np.median(np.abs(z - median)[z != median]))
        spline = SplineBasis.from_values(
            np.arcsinh((z - median) / width), config.CURVE_SPLINE_COUNT - 1
        )
        trend = np.zeros((config.CURVE_SPLINE_COUNT, 2))
        basis = cls(float(z.min()), float(z.max()), median, width, spline, trend)
        line = np.vander(z, 2) * np.sqrt(weights)[:, None]
        trend = np.linalg.lstsq(line, (basis.evaluate(z)[1:] * np.sqrt(weights)).T)[0].T
        return replace(basis, trend=trend)

    def evaluate(self, z: FloatArray) -> FloatArray:
        transformed = np.arcsinh((z - self.median) / self.width)
        values = np.vstack([z, transformed, self.spline.evaluate(transformed)])
        values[1:] -= self.trend[:, :1] * z + self.trend[:, 1:]
        return values

    def to_dict(self) -> dict[str, Any]:
        return {
            "low": self.low,
            "high": self.high,
            "median": self.median,
            "width": self.width,
            "spline": self.spline.to_dict(),
            "trend": self.trend.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        low, high, median, width = (float(fields[k]) for k in ("low", "high", "median", "width"))
        spline, trend = SplineBasis.from_dict(fields["spline"]), np.array(fields["trend"], float)
        return cls(low, high, median, width, spline, trend)


class Curve(NamedTuple):
    """A predictor's transformation on a grid, with a pointwise 95% band."""

    x: FloatArray
    value: FloatArray
    low: FloatArray
    high: FloatArray


@dataclass(frozen=True, eq=False)
class SplineTransform:
    """One curve for each predictor in `columns`, with the mean and variance of that predictor."""

    columns: tuple[int, ...]
    means: FloatArray
    scales: FloatArray
    bases: tuple[CurveBasis, ...]
    coefficients: FloatArray
    covariances: FloatArray

    @classmethod
    def from_fit(cls, fit: Fit, bases: tuple[CurveBasis, ...]) -> Self:
        rows, curves, standardization = (
            fit.data.spline_rows,
            fit.model.curves,
            fit.data.standardization,
        )
        ranges = [(float(z.min()), float(z.max())) for z in fit.data.z[rows]]
        bases = tuple(replace(b, low=r[0], high=r[1]) for b, r in zip(bases, ranges, strict=True))
        columns = standardization.columns[rows]
        part = slice(len(fit.model.coefficients), fit.model.direction_slice.start)
        covariances = np.einsum("iaib->iab", fit.covariance[part, part].reshape(curves.shape * 2))
        means, scales = standardization.mean[columns], 1 / standardization.matrix[columns, rows]
        return cls(tuple(columns.tolist()), means, scales, bases, curves, covariances.copy())

    def transform(self, X: FloatArray) -> FloatArray:
        """Return a copy of the (n, p) predictors with each curve applied to its column.

        Beyond the training range a curve continues with the slope of its least squares line.
        """
        X = np.array(X, dtype=float)
        for k, (column, basis) in enumerate(zip(self.columns, self.bases, strict=True)):
            z = (X[:, column] - self.means[k]) / self.scales[k]
            inside = np.clip(z, basis.low, basis.high)
            values = self.coefficients[k] @ basis.evaluate(inside)
            values += self.coefficients[k, 0] * (z - inside)
            X[:, column] = self.means[k] + self.scales[k] * values
        return X

    def compute_curve(self, column: int, n_points: int = 100) -> Curve:
        """Evaluate the curve of a predictor over its training range."""
        k = self.columns.index(column)
        z = np.linspace(self.bases[k].low, self.bases[k].high, n_points)
        design = self.bases[k].evaluate(z)
        values = self.coefficients[k] @ design
        variances = np.maximum(np.einsum("an,ab,bn->n", design, self.covariances[k], design), 0)
        margins = ndtri(0.975) * np.sqrt(variances)
        standardized = (z, values, values - margins, values + margins)
        return Curve(*(self.means[k] + self.scales[k] * row for row in standardized))

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": list(self.columns),
            "means": self.means.tolist(),
            "scales": self.scales.tolist(),
            "bases": [basis.to_dict() for basis in self.bases],
            "coefficients": self.coefficients.tolist(),
            "covariances": self.covariances.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        means, scales, coefficients, covariances = (
            np.array(fields[key], dtype=float)
            for key in ("means", "scales", "coefficients", "covariances")
        )
        bases = tuple(map(CurveBasis.from_dict, fields["bases"]))
        return cls(
            tuple(map(int, fields["columns"])), means, scales, bases, coefficients, covariances
        )


class CurveStart(NamedTuple):
    """Data with the splines of the predictors that seem curved, and starting values."""

    data: TrainingData
    bases: tuple[CurveBasis, ...]
    curves: FloatArray
    directions: FloatArray


def initialize_curves(fit: Fit) -> CurveStart | None:
    """Screen the predictors of a linear fit for curvature, and take one step.

    At dimension 0 the step is to an additive model of the family's first parameter.
    """
    data, (scores, information), slopes = fit.data, fit.derivatives, fit.linearization.slopes
    directions = fit.model.directions.copy()
    if not fit.dimension:
        slopes, directions = np.zeros((len(scores), 1, len(data))), np.zeros((len(data.z), 1))
        slopes[0] = 1
    gradients = np.einsum("kn,kdn->dn", scores, slopes) * data.weights
    weights = np.einsum("adn,abn,bdn->dn", slopes, information, slopes) * data.weights
    weights += 1e-12
    found = []
    for row, z in enumerate(data.z[: len(data.standardization.columns)]):
        if ((z == z.min()) | (z == z.max())).all():
            continue
        basis = CurveBasis.from_values(z, data.weights)
        design = basis.evaluate(z)
        log_factor, variances = _assess_curvature(design[1:], gradients, weights)
        if log_factor > config.EVIDENCE_TOLERANCE:
            found.append((log_factor, row, basis, design, variances))
    found = sorted(found, key=lambda item: -item[0])[: config.MAX_CURVES]
    if not found:
        return None
    _, rows, bases, designs, priors = zip(*sorted(found, key=lambda item: item[1]), strict=True)
    coefficients = data.standardization.matrix @ directions
    data = data.attach_splines(np.array(rows), np.array(designs))
    columns = data.standardization.columns[data.spline_rows]
    # Each index gets its own additive correction. Each predictor then keeps one shape.
    effects = np.zeros((len(rows), directions.shape[1], data.splines.shape[1]))
    effects[..., 0] = coefficients[columns] / data.standardization.matrix[columns, rows][:, None]
    design = data.splines.reshape(-1, len(data))
    for k, (gradient, weight) in enumerate(zip(gradients, weights, strict=True)):
        prior = np.repeat(1 / np.array(priors)[:, k], data.splines.shape[1])
        root = (design - compute_mean(design, weight)[:, None]) * np.sqrt(weight)
        step = invert_symmetric(root @ root.T + np.diag(prior)) @ (design @ gradient)
        effects[:, k] += step.reshape(len(rows), -1)
    curves, importance = np.empty((len(rows), effects.shape[2])), np.sqrt(weights.sum(axis=1))
    for j, (row, effect, design) in enumerate(zip(rows, effects, designs, strict=True)):
        gram, scaled = compute_second_moment(design, data.weights), effect * importance[:, None]
        curve = np.linalg.eigh(scaled @ gram @ scaled.T)[1][:, -1] @ scaled
        curves[j] = curve / np.copysign(np.sqrt(curve @ gram @ curve), curve[0])
        directions[row] = effect @ gram @ curves[j]
    return CurveStart(data, bases, curves, directions)


def _assess_curvature(
    design: FloatArray, gradients: FloatArray, weights: FloatArray
) -> tuple[float, FloatArray]:
    """Return the largest log Bayes factor for adding the terms to an index, and prior variances."""
    log_factors, variances = [], []
    for gradient, weight in zip(gradients, weights, strict=True):
        information, axes = np.linalg.eigh((design * weight) @ design.T)
        candidates = SIGNAL_TO_NOISE_GRID[:, None] / (information[-1] + 1e-12)
        inflation = 1 + candidates * np.maximum(information, 0)
        squares = np.square(axes.T @ (design @ gradient))
        values = (squares * candidates / inflation - np.log(inflation)).sum(axis=1) / 2
        log_factors.append(values.max())
        variances.append(candidates[values.argmax(), 0])
    return float(max(log_factors)), np.array(variances)

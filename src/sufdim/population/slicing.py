"""Inverse moments by fine slicing of quasi-random points, with their error.

Independent replicates measure the integration error, and a jackknife over them removes the bias
that this error leaves in a square. Slices four times as wide estimate the slicing bias.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import get_args

import numpy as np
import sympy

from sufdim.population.algebra import Expr
from sufdim.population.distribution import InverseMomentName, InverseMoments, ResponseSlice, Y
from sufdim.population.estimates import NumericalMatrix, OperatorUnavailableError, pool_replicates
from sufdim.population.expressions import evaluate_expression
from sufdim.utils.types import BoolArray, FloatArray

# Calibrated by benchmarks/population_error.py, with the number of Sobol points.
N_SLICES = 256
# Conventional: the probability of non-finite responses that may be ignored.
MAX_OVERFLOW_PROBABILITY = 1e-7
# Derived: where symmetric points cancel exactly, only squared rounding error is left.
SQUARED_ROUNDING_ERROR = 1e-25


@dataclass(frozen=True)
class Replicate(ABC):
    """Weighted points with their responses, from which slices sum the moments of coordinates u."""

    y: FloatArray
    weights: FloatArray

    def __post_init__(self) -> None:
        if self.weights[~np.isfinite(self.y)].sum() > MAX_OVERFLOW_PROBABILITY:
            raise OperatorUnavailableError("operator_overflow")

    @abstractmethod
    def sum_slices(self, edges: FloatArray) -> FloatArray:
        """Return the weighted sum of (1, u)(1, u)' over each slice (edge, next edge]."""


@dataclass(frozen=True)
class PointReplicate(Replicate):
    """A replicate that holds u at each point."""

    u: FloatArray

    def sum_slices(self, edges: FloatArray) -> FloatArray:
        labels = np.searchsorted(edges, self.y).astype(np.uint16)
        order = np.argsort(labels, kind="stable")
        rows = (np.c_[np.ones(len(self.u)), self.u] * np.sqrt(self.weights)[:, None])[order]
        starts = np.searchsorted(labels[order], np.arange(len(edges) + 2))
        return np.array([rows[a:b].T @ rows[a:b] for a, b in pairwise(starts)])


@dataclass(frozen=True)
class FeatureReplicate(Replicate):
    """A replicate in which (1, u)(1, u)' is I plus centred features times their `coefficients`."""

    points: Mapping[Expr, FloatArray]
    coefficients: Mapping[Expr, FloatArray]

    def sum_slices(self, edges: FloatArray) -> FloatArray:
        labels, count = np.searchsorted(edges, self.y), len(edges) + 1
        masses = np.bincount(labels, self.weights, count)
        total = np.multiply.outer(masses, np.eye(len(next(iter(self.coefficients.values())))))
        for feature, coefficient in self.coefficients.items():
            values = np.nan_to_num(evaluate_expression(feature, self.points), posinf=0, neginf=0)
            sums = np.bincount(labels, self.weights * values, count)
            total += np.multiply.outer(sums - masses * sums.sum() / masses.sum(), coefficient)
        return np.asarray(total / masses.sum())


def round_edges(quantiles: FloatArray, extra_digits: int) -> FloatArray:
    """Round slice edges to `extra_digits` after the leading digit of their range."""
    magnitude = np.log10(np.ptp(quantiles) or np.abs(quantiles).max() or 1)
    return np.unique(np.round(quantiles, extra_digits - int(np.floor(magnitude))))


def compute_sliced_moments(
    replicates: Iterable[Replicate],
    scores: FloatArray,
    names: Collection[InverseMomentName] = get_args(InverseMomentName),
) -> dict[InverseMomentName, NumericalMatrix]:
    """Return the kernel of each inverse moment, where u = scores @ (X - mean)."""
    pilot = next(remaining := iter(replicates))
    fine, coarse = (_choose_edges(np.sort(pilot.y), count) for count in (N_SLICES, N_SLICES // 4))
    fine = np.union1d(fine, coarse)
    sums = np.array([replicate.sum_slices(fine) for replicate in chain([pilot], remaining)])
    merged = np.add.reduceat(sums, np.r_[0, np.searchsorted(fine, coarse) + 1], axis=1)
    fine_values, coarse_values = (
        _compute_pseudovalues(sums, fine),
        _compute_pseudovalues(merged, coarse),
    )
    is_atom = _mark_atoms(fine)[sums[:, :, 0, 0].any(axis=0)]
    kernels = {}
    for name in names:
        values = fine_values[name]
        value = values.mean(axis=0)
        variants = pool_replicates(values, value - coarse_values[name].mean(axis=0))
        if name in ("sir", "cume") and 1 < len(is_atom) <= len(value) and is_atom.all():
            # The means of c classes span at most c - 1 dimensions.
            leading = np.linalg.eigh(variants)[1][..., 1 - len(is_atom) :]
            variants = leading @ leading.mT @ variants @ leading @ leading.mT
        variants[:, np.abs(variants).max(axis=0) < SQUARED_ROUNDING_ERROR] = 0
        kernels[name] = NumericalMatrix(scores.T @ variants @ scores, ("slicing",))
    return kernels


def _choose_edges(ordered: FloatArray, count: int) -> FloatArray:
    """Return quantiles as slice edges, and a separate slice for each atom of Y."""
    values, ties = np.unique(ordered, return_counts=True)
    if len(values) <= N_SLICES:
        quantiles = atoms = values
    else:
        step = len(ordered) // count
        quantiles, atoms = ordered[step:-1:step], values[ties >= max(step // 4, 2)]
    return np.unique(np.r_[quantiles, atoms, np.nextafter(atoms, -np.inf)])


def _mark_atoms(edges: FloatArray) -> BoolArray:
    """Mark the slices that hold a single value."""
    with np.errstate(over="ignore"):
        is_single = np.nextafter(edges[:-1], np.inf) == edges[1:]
    return np.asarray(np.r_[False, is_single, False])


def _compute_pseudovalues(
    sums: FloatArray, edges: FloatArray
) -> dict[InverseMomentName, FloatArray]:
    """Return one pseudo-value of each moment per replicate."""
    count, total, atoms = len(sums), sums.sum(axis=0), _mark_atoms(edges)
    pooled = _compute_moments(total / count, atoms)
    leave_one_out = [
        _compute_moments(np.delete(sums, i, axis=0).mean(axis=0), atoms) for i in range(count)
    ]
    return {
        name: np.array([count * value - (count - 1) * part[name] for part in leave_one_out])
        for name, value in pooled.items()
    }


def _compute_moments(sums: FloatArray, atoms: BoolArray) -> dict[InverseMomentName, FloatArray]:
    is_occupied = sums[:, 0, 0] > 0
    sums, atoms = sums[is_occupied], atoms[is_occupied]
    probabilities, first = sums[:, :1, :1], sums[:, 1:, :1]
    means = first / probabilities
    second = sums[:, 1:, 1:] / probabilities - np.eye(first.shape[1])
    covariance_excess = second - means @ means.mT
    # The cumulative sum is evaluated at the midpoint of a continuous slice.
    cumulative = np.cumsum(first, axis=0) - np.where(atoms[:, None, None], 0, first / 2)
    factors: dict[InverseMomentName, FloatArray] = {
        "sir": means,
        "save": covariance_excess,
        "second": second,
        "cume": cumulative,
    }
    return {
        name: (probabilities * factor @ factor.mT).sum(axis=0) for name, factor in factors.items()
    }


def tabulate_slices(replicates: Iterable[Replicate], rotation: FloatArray) -> InverseMoments:
    """Return the inverse moments on five wide slices, where Z = rotation @ u + independent part."""
    subset = list(islice(replicates, 4))
    y, weights = subset[0].y, subset[0].weights
    quantiles = np.quantile(y, [0.2, 0.4, 0.6, 0.8], weights=weights, method="inverted_cdf")
    is_categorical = len(edges := np.unique(y)) <= 8
    if not is_categorical:
        edges = round_edges(quantiles, 1)
    ends = [-sympy.oo, *map(sympy.Float, edges), sympy.oo]
    strata = []
    sums = np.mean([replicate.sum_slices(edges) for replicate in subset], axis=0)
    for (low, high), block in zip(pairwise(ends), sums, strict=True):
        if probability := block[0, 0]:
            mean = block[1:, :1] / probability
            change = block[1:, 1:] / probability - mean @ mean.T - np.eye(len(mean))
            moments = rotation @ mean, np.eye(len(rotation)) + rotation @ change @ rotation.T
            value, interval = (
                (high, None) if is_categorical and high.is_finite else (None, (low, Y, high))
            )
            rounded = (sympy.ImmutableMatrix(moment.round(2)) for moment in moments)
            strata.append(ResponseSlice(value, interval, sympy.Float(probability, 3), *rounded))
    return InverseMoments(tuple(strata), exact=False)

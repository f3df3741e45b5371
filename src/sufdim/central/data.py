"""The rows that a fit works on, and the subsamples that stand for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from sufdim.central import config
from sufdim.utils.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Standardization:
    """The map z = (x - mean) @ matrix. The leading rows of z are the predictors in `columns`."""

    mean: FloatArray
    matrix: FloatArray
    columns: IntArray


GOLDEN_RATIO = (1 + 5**0.5) / 2
_NO_PREDICTORS = Standardization(np.empty(0), np.empty((0, 0)), np.empty(0, dtype=np.intp))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Observations in columns, in a random order that the order of the sample does not affect.

    Attributes
    ----------
    z : ndarray of shape (q, n)
        Standardized predictors, and the indicators of baseline levels.
    y : ndarray of shape (k, n)
        Responses, or one row of class codes.
    weights : ndarray of shape (n,)
        The weight of each row in the likelihood. They add up to the effective sample size.
    unit_weights : ndarray of shape (n,)
        The weight of one independent observation at each row.
    row_indices : ndarray of shape (n,)
        The position of each row in the sample.
    has_sparse_prior : bool
        Whether the rows of `z` are the predictors themselves, so that sparsity has a meaning.
    is_subsample : bool
        Whether a fit to these rows is only the start of a fit to more.
    omitted_counts : tuple of int
        How many predictors, and how many dimensions of their span, screening has removed.
    splines : ndarray of shape (c, K, n)
        For each row of `z` in `spline_rows`, that row and K - 1 nonlinear functions of it.
    """

    z: FloatArray
    y: FloatArray
    weights: FloatArray
    unit_weights: FloatArray
    strata: IntArray
    row_indices: IntArray
    clusters: IntArray | None = None
    event: BoolArray | None = None
    n_strata: int = 1
    is_categorical: bool = False
    has_sparse_prior: bool = False
    is_subsample: bool = False
    standardization: Standardization = _NO_PREDICTORS
    omitted_counts: tuple[int, int] = (0, 0)
    splines: FloatArray = field(default_factory=lambda: np.empty((0, 0, 0)))
    spline_rows: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def size(self) -> float:
        """The effective sample size."""
        return float(self.weights.sum())

    @property
    def is_wide(self) -> bool:
        """Whether the predictors are so many that they can fit any response."""
        return bool(2 * len(self.z) > self.size)

    @cached_property
    def proportions(self) -> FloatArray:
        return self.weights / self.size

    @cached_property
    def covariance(self) -> FloatArray:
        """The covariance matrix of `z`."""
        total = np.zeros((len(self.z),) * 2)
        for start in range(0, len(self), config.LARGE_SAMPLE_ROWS):
            rows = slice(start, start + config.LARGE_SAMPLE_ROWS)
            root = self.z[:, rows] * np.sqrt(self.proportions[rows])
            total += root @ root.T
        return total

    @cached_property
    def _rarity(self) -> FloatArray:
        """At least 1, and larger for a row with a rare value in any column."""
        rarity = np.ones(len(self))
        for values in (*self.z, *self.y, self.event):
            if values is not None:
                squares = np.square(values - values.mean())
                squares /= config.MIN_RARE_SQUARE * squares.mean() + 1e-300
                np.maximum(rarity, squares, out=rarity)
        return rarity

    def draw_coreset(self, u: FloatArray, unknown_count: int) -> tuple[IntArray, Self] | None:
        """Return the positions and the reweighted data of rows that stand for very many.

        Few rows inform a rare level, or the link at extreme indices `u`, so these rows are the
        likeliest to be kept.
        """
        size = max(config.CORESET_ROWS, config.CORESET_ROWS_PER_UNKNOWN * unknown_count)
        if len(self) <= 2 * size or (self.weights > self.unit_weights).any():
            return None
        probabilities = self._rarity * (size / len(self))
        count = config.TAIL_ROWS * len(self) // size
        radii = -np.einsum("dn,dn->n", u, u)
        tail = np.argpartition(radii, count)[:count]
        tail = tail[np.argsort(radii[tail])]
        probabilities[tail] = np.maximum(
            probabilities[tail], config.TAIL_ROWS / np.arange(1, count + 1)
        )
        # With fixed keys, fits with similar indices use nearly the same rows.
        keys = np.arange(len(self)) * GOLDEN_RATIO
        rows = np.flatnonzero(keys - np.floor(keys) < probabilities)
        data, weights = self.take(rows), self.weights[rows] / probabilities[rows].clip(max=1)
        return rows, replace(data, weights=weights * (self.size / weights.sum()))

    def take(self, index: IntArray | slice) -> Self:
        # Indexing by an array would give column-major copies.
        positions = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return replace(
            self,
            z=self.z.take(positions, axis=1),
            y=self.y.take(positions, axis=1),
            weights=self.weights[index],
            unit_weights=self.unit_weights[index],
            strata=self.strata[index],
            row_indices=self.row_indices[index],
            clusters=None if self.clusters is None else self.clusters[index],
            event=None if self.event is None else self.event[index],
            splines=self.splines[..., index] if self.splines.size else self.splines,
        )

    def take_subsample(self, count: int) -> Self:
        """Return the first `count` rows, which are a random sample that favors rare outcomes."""
        return self if count >= len(self) else replace(self.take(slice(count)), is_subsample=True)

    def thin(self, count: int) -> Self:
        """Return at most `count` representative rows. The first rows favor rare outcomes."""
        return self if len(self) <= count else self.take(self.select_evenly(count))

    def select_evenly(self, count: int) -> IntArray:
        """Return the positions of the rows that `thin` keeps, evenly spaced in the response."""
        count, order = min(count, len(self)), np.argsort(self.y[0])
        return np.sort(order[np.arange(count) * len(self) // count])

    def attach_splines(self, rows: IntArray, splines: FloatArray) -> Self:
        """Add the terms of curves for these rows of `z`, and remove those from its combinations."""
        data, old = replace(self, splines=splines, spline_rows=rows), self.standardization
        columns, count = old.columns[rows], len(old.columns)
        loadings = old.matrix[columns, count:] / old.matrix[columns, rows][:, None]
        if not loadings.any():
            return data
        z, matrix = self.z.copy(), old.matrix.copy()
        z[count:] -= loadings.T @ z[rows]
        matrix[columns, count:] = 0
        return replace(data, z=z, standardization=replace(old, matrix=matrix))

    def evaluate_curves(self, curves: FloatArray) -> FloatArray:
        """Return the (c, n) values of the curves with these coefficients on `splines`."""
        return np.asarray(np.vecmat(curves, self.splines))

    def apply_curves(self, curves: FloatArray) -> FloatArray:
        """Return `z` with the curves in place of their predictors."""
        if not curves.size:
            return self.z
        z = self.z.copy()
        z[self.spline_rows] = self.evaluate_curves(curves)
        return z

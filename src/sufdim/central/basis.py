"""Basis functions of the indices u, from which every smooth function is built.

Arrays hold one observation per column.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from sufdim.central import config
from sufdim.central.linalg import decompose_symmetric, multiply_rows, split_rows
from sufdim.utils.types import BoolArray, FloatArray, IntArray

# Below this, products of radial functions could be subnormal, which makes them very slow.
MIN_EXPONENT = -150.0


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """Natural cubic splines of one variable, smoothest first, without their linear part.

    They are scaled so that a ridge penalty on the coefficients is the usual roughness penalty.
    """

    knots: FloatArray
    mixing: FloatArray
    trend: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray, count: int) -> Self:
        """Build `count` functions, with knots between the quantiles and an even asinh grid."""
        ordered = np.sort(values)
        positions = np.linspace(0, len(values) - 1, count + 2)
        quantiles = np.interp(positions, np.arange(len(values)), ordered)
        low, high = np.arcsinh(ordered[[0, -1]])
        grid = np.sinh(np.linspace(low - 1e-3, high + 1e-3, count + 2))
        knots = quantiles + config.KNOT_GRID_WEIGHT * (grid - quantiles)
        natural = np.linalg.qr(np.vander(knots, 2), mode="complete")[0][:, 2:]
        energy, axes = decompose_symmetric(
            natural.T @ np.abs(knots[:, None] - knots) ** 3 @ natural
        )
        mixing = (natural @ axes / np.sqrt(np.maximum(energy, 1e-12 * energy[0]))).T
        at_quantiles = mixing @ np.abs(quantiles - knots[:, None]) ** 3
        line = np.vander(quantiles, 2)
        trend = np.linalg.lstsq(line, at_quantiles.T)[0].T
        scale = np.sqrt(np.square(at_quantiles - trend @ line.T).mean(axis=1).sum()) + 1e-2
        return cls(knots, mixing / scale, trend / scale)

    @cached_property
    def _coefficients(self) -> FloatArray:
        return np.hstack([self.mixing, -self.trend])

    def evaluate(self, values: FloatArray, out: FloatArray | None = None) -> FloatArray:
        """Return the (count, n) values of the functions, in `out` if it is given."""
        out = np.empty((len(self.mixing), len(values))) if out is None else out
        for rows in split_rows(len(values), config.MAX_CACHE_BLOCK_VALUES // len(self.knots)):
            distances = values[rows] - self.knots[:, None]
            terms = np.empty((len(distances) + 2, distances.shape[1]))
            np.square(distances, out=terms[:-2])
            terms[:-2] *= np.abs(distances, out=distances)
            terms[-2], terms[-1] = values[rows], 1
            np.matmul(self._coefficients, terms, out=out[:, rows])
        return out

    def compute_slopes(self, values: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Return the (k, n) derivatives of k combinations of the functions."""
        slopes, mixing = np.empty((len(coefficients), len(values))), 3 * coefficients @ self.mixing
        for rows in split_rows(len(values), config.MAX_CACHE_BLOCK_VALUES // len(self.knots)):
            offsets = values[rows] - self.knots[:, None]
            offsets *= np.abs(offsets)
            np.matmul(mixing, offsets, out=slopes[:, rows])
        return np.asarray(slopes - coefficients @ self.trend[:, :1])

    def to_dict(self) -> dict[str, Any]:
        return {
            "knots": self.knots.tolist(),
            "mixing": self.mixing.tolist(),
            "trend": self.trend.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(*(np.array(fields[key], dtype=float) for key in ("knots", "mixing", "trend")))


@dataclass(frozen=True, eq=False)
class RadialBasis:
    """Gaussian radial basis functions, through which the indices interact."""

    centers: FloatArray
    width: float

    @classmethod
    def from_indices(cls, u: FloatArray, count: int) -> Self:
        """Choose centers by farthest-point traversal of a lattice, so that none is a data row."""
        if not count:
            return cls(np.empty((0, len(u))), 1.0)
        spacing = config.RADIAL_LATTICE_SPACING
        u = spacing * np.rint(u[:, : config.BLOCK_ROWS] / spacing)
        radii = np.square(u).sum(axis=0)
        # The outermost rows would attract centers that few rows inform.
        is_inner = radii <= np.sort(radii)[int(config.RADIAL_INNER_PROPORTION * (len(radii) - 1))]
        u, radii = u[:, is_inner], radii[is_inner]
        chosen, nearest = [radii.argmin()], np.full(len(radii), np.inf)
        while len(chosen) <= count and nearest[chosen[-1]] > 0:
            distances = radii - 2 * u[:, chosen[-1]] @ u + radii[chosen[-1]]
            chosen.append(np.minimum(nearest, distances, out=nearest).argmax())
        gap = max(float(np.sqrt(nearest[chosen[-1]])), spacing)
        return cls(u[:, chosen[:-1]].T, config.RADIAL_WIDTH_FACTOR * gap)

    @cached_property
    def _exponent_coefficients(self) -> FloatArray:
        norms = np.square(self.centers).sum(axis=1, keepdims=True)
        columns = np.hstack([2 * self.centers, -np.ones_like(norms), -norms])
        return np.asarray(columns / (2 * self.width**2))

    @cached_property
    def _safe_squared_radius(self) -> float:
        """Within this, no exponent is below `MIN_EXPONENT`."""
        farthest = np.linalg.norm(self.centers, axis=1).max(initial=0)
        return float(max(self.width * np.sqrt(-2 * MIN_EXPONENT) - farthest, 0) ** 2)

    def evaluate(self, u: FloatArray, out: FloatArray) -> None:
        """Write the (count, n) values of the functions to `out`."""
        terms = np.ones((len(u) + 2, u.shape[1]))
        terms[:-2], terms[-2] = u, np.square(u).sum(axis=0)
        for rows in split_rows(u.shape[1], config.MAX_CACHE_BLOCK_VALUES // len(out)):
            exponents = self._exponent_coefficients @ terms[:, rows]
            if terms[-2, rows].max() > self._safe_squared_radius:
                np.maximum(exponents, MIN_EXPONENT, out=exponents)
            np.exp(exponents, out=out[:, rows])

    def compute_slopes(
        self, u: FloatArray, values: FloatArray, coefficients: FloatArray
    ) -> FloatArray:
        """Return the (k, d, n) gradients of k combinations of the functions, given their values."""
        weighted_centers = (coefficients[:, None] * self.centers.T) @ values
        return np.asarray((weighted_centers - (coefficients @ values)[:, None] * u) / self.width**2)


@dataclass(frozen=True, eq=False)
class LinkBasis:
    """A constant, linear, quadratic and cubic terms, splines of each index, and radial functions.

    Each stratum of `given` also has its own copy of the leading terms.
    """

    dimension: int
    splines: tuple[SplineBasis, ...]
    radial: RadialBasis
    n_strata: int

    @classmethod
    def from_indices(cls, u: FloatArray, n_strata: int, n_splines: int, n_radial: int) -> Self:
        """Lay out the terms over (d, n) indices with mean 0 and variance 1."""
        splines = tuple(SplineBasis.from_values(row, n_splines) for row in u) if n_splines else ()
        radial = RadialBasis.from_indices(u, n_radial if len(u) > 1 else 0)
        return cls(len(u), splines, radial, n_strata)

    @cached_property
    def _pairs(self) -> IntArray:
        pairs = list(combinations_with_replacement(range(self.dimension), 2))
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    @cached_property
    def _quadratic_count(self) -> int:
        return 1 + self.dimension + int(self._pairs.shape[1])

    @cached_property
    def _group_sizes(self) -> list[int]:
        monomials = [1] * (self._quadratic_count + len(self.splines))
        return [*monomials, *(len(s.mixing) for s in self.splines), len(self.radial.centers)]

    @cached_property
    def _stratum_term_count(self) -> int:
        limit = max(config.MAX_STRATUM_TERMS // self.n_strata, 1 + self.dimension)
        return min(sum(self._group_sizes), limit) if self.n_strata > 1 else 0

    @cached_property
    def groups(self) -> IntArray:
        """A label for each term. Terms with the same label share a prior variance."""
        shared = np.repeat(np.arange(len(self._group_sizes)), self._group_sizes)
        by_stratum = shared[: self._stratum_term_count] + len(self._group_sizes)
        return np.append(shared, np.tile(by_stratum, self.n_strata))

    @cached_property
    def is_spline(self) -> BoolArray:
        """A mask of the splines that all strata share."""
        radial = len(self._group_sizes) - 1
        return np.asarray((self.groups >= radial - len(self.splines)) & (self.groups < radial))

    @cached_property
    def coarse_terms(self) -> IntArray:
        """The indices of the smoothest terms, for a parameter that the data say little about."""
        mask = [True] * self._quadratic_count + [False] * len(self.splines)
        for spline in self.splines:
            mask += [k < config.COARSE_SPLINE_COUNT for k in range(len(spline.mixing))]
        mask += [False] * len(self.radial.centers)
        by_stratum = [k <= self.dimension for k in range(self._stratum_term_count)]
        return np.flatnonzero(mask + by_stratum * self.n_strata)

    def evaluate(self, u: FloatArray, strata: IntArray) -> FloatArray:
        """Return the (m, n) design matrix."""
        design, (first, second) = np.empty((len(self.groups), u.shape[1])), self._pairs
        d, start, shared_count = self.dimension, self._quadratic_count, sum(self._group_sizes)
        design[0], design[1 : 1 + d] = 1, u
        design[1 + d : start] = u[first] * u[second] - (first == second)[:, None]
        if self.splines:
            design[start : start + d] = u * u * u
            start += d
        for spline, row in zip(self.splines, u, strict=False):
            spline.evaluate(row, design[start : start + len(spline.mixing)])
            start += len(spline.mixing)
        if start < shared_count:
            self.radial.evaluate(u, design[start:shared_count])
        if self.n_strata > 1:
            indicators = (strata == np.arange(self.n_strata)[:, None]).astype(float)
            design[shared_count:] = multiply_rows(indicators, design[: self._stratum_term_count])
        return design

    def compute_slopes(
        self, u: FloatArray, strata: IntArray, design: FloatArray, coefficients: FloatArray
    ) -> FloatArray:
        """Return the (k, d, n) gradients in u of k combinations of the terms."""
        if self.n_strata == 1:
            return self._compute_shared_slopes(u, design, coefficients)
        shared_count = sum(self._group_sizes)
        slopes = np.empty((len(coefficients), *u.shape))
        for stratum, own in enumerate(np.split(coefficients[:, shared_count:], self.n_strata, 1)):
            total, mask = coefficients[:, :shared_count].copy(), strata == stratum
            total[:, : self._stratum_term_count] += own
            slopes[..., mask] = self._compute_shared_slopes(
                u[:, mask], design[:shared_count, mask], total
            )
        return slopes

    def _compute_shared_slopes(
        self, u: FloatArray, design: FloatArray, coefficients: FloatArray
    ) -> FloatArray:
        d, cubes, (first, second) = self.dimension, self._quadratic_count, self._pairs
        hessian = np.zeros((len(coefficients), d, d))
        hessian[:, first, second] = coefficients[:, 1 + d : cubes]
        slopes = (hessian + hessian.mT) @ u + coefficients[:, 1 : 1 + d, None]
        start = cubes + len(self.splines)
        for j, spline in enumerate(self.splines):
            stop = start + len(spline.mixing)
            slopes[:, j] += spline.compute_slopes(u[j], coefficients[:, start:stop])
            slopes[:, j] += 3 * coefficients[:, cubes + j, None] * np.square(u[j])
            start = stop
        if len(self.radial.centers):
            slopes += self.radial.compute_slopes(u, design[start:], coefficients[:, start:])
        return np.asarray(slopes)

    def to_dict(self) -> dict[str, Any]:
        return {
            "dimension": self.dimension,
            "splines": [spline.to_dict() for spline in self.splines],
            "radial_centers": self.radial.centers.tolist(),
            "radial_width": self.radial.width,
            "n_strata": self.n_strata,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        dimension, centers = int(fields["dimension"]), fields["radial_centers"]
        radial = RadialBasis(
            np.array(centers, dtype=float).reshape(len(centers), dimension),
            float(fields["radial_width"]),
        )
        splines = tuple(map(SplineBasis.from_dict, fields["splines"]))
        return cls(dimension, splines, radial, int(fields["n_strata"]))

"""The fitted distribution of the response given the scores, in a form that holds no rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr, ndtri

from sufdim.central import config
from sufdim.central.basis import LinkBasis
from sufdim.central.correction import MeanCorrection, fit_mean_correction
from sufdim.central.curves import SplineTransform
from sufdim.central.data import GOLDEN_RATIO, TrainingData
from sufdim.central.families import (
    MAX_LOG_SCALE,
    ExponentialTilt,
    Hurdle,
    LocationScale,
    Multinomial,
    Ordinal,
    compute_softmax,
    estimate_marginal_cdf,
)
from sufdim.central.optimizer import Fit
from sufdim.data import PredictorMatrix, validate_predictors
from sufdim.utils.stats import compute_quantiles
from sufdim.utils.types import FloatArray, IntArray

# The levels at which a noise distribution is tabulated: even in normal scores, to resolve tails.
NOISE_LEVELS = ndtr(np.linspace(-3.5, 3.5, 141))
NOISE_MASSES = np.diff(np.r_[0, (NOISE_LEVELS[1:] + NOISE_LEVELS[:-1]) / 2, 1])
# The locations and log scales at which the conditional mean is tabulated.
MEAN_TABLE_SHAPE = (512, 24)
# Derived: this many typical scales beyond the range of y, all tabulated quantiles are at its end.
MAX_LATENT_DEVIATION = 10.0
LATENT_DRAW_COUNT = 16_384


@dataclass(frozen=True, eq=False)
class NumericDistribution:
    """y = T(location + scale * noise), for an increasing T and noise with tabulated quantiles.

    Attributes
    ----------
    latent, values : ndarray
        The graph of T, which is linear between these points and constant beyond them.
    noise : ndarray
        The quantiles of the noise at `NOISE_LEVELS`.
    bounds : ndarray of shape (2, 2)
        The lower and the upper limits of the location and the log scale.
    is_integer : bool
        Whether quantiles are rounded to whole numbers.
    atom : float or None
        A value with a probability of its own, whose log-odds precede the location in `eta`.
    is_censored : bool
        Whether the last of `values` is the end of the follow-up, and stands for any later time.
    """

    latent: FloatArray
    values: FloatArray
    noise: FloatArray
    bounds: FloatArray
    is_integer: bool
    atom: float | None
    is_censored: bool = False

    def _compute_node_means(self, nodes: IntArray) -> FloatArray:
        """Return the means at these flat positions in the grid of locations and log scales."""
        locations, log_scales = map(np.linspace, *self.bounds, MEAN_TABLE_SHAPE, strict=True)
        rows, columns = np.unravel_index(nodes, MEAN_TABLE_SHAPE)
        latent = locations[rows, None] + np.exp(log_scales)[columns, None] * self.noise
        values = np.interp(latent, self.latent, self.values)
        # Unlike a matrix product, this rounds in the same way however many nodes there are.
        return np.asarray((values * NOISE_MASSES).sum(axis=1))

    @cached_property
    def _mean_table(self) -> FloatArray:
        """The means on the grid, which `compute_mean` fills in as it needs them."""
        return np.full(np.prod(MEAN_TABLE_SHAPE), np.nan)

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        """Interpolate the conditional mean bilinearly, so that many rows cost little."""
        (low, high), last = self.bounds[..., None], np.array(MEAN_TABLE_SHAPE)[:, None] - 1
        positions = np.clip((eta[-2:] - low) / (high - low), 0, 1) * last
        cells = np.minimum(np.nan_to_num(positions).astype(np.intp), last - 1)
        (a, b), width, table = positions - cells, MEAN_TABLE_SHAPE[1], self._mean_table
        corners = cells[0] * width + cells[1] + np.array([0, width, 1, width + 1])[:, None]
        missing = np.unique(corners[np.isnan(table[corners])])
        table[missing] = self._compute_node_means(missing)
        means = table[corners]
        mean = (1 - b) * (means[0] + a * (means[1] - means[0])) + b * (
            means[2] + a * (means[3] - means[2])
        )
        return np.asarray(mean if self.atom is None else mean + expit(eta[0]) * (self.atom - mean))

    def compute_quantiles(self, eta: FloatArray, levels: FloatArray) -> FloatArray:
        """Return the (n, len(levels)) quantiles."""
        location, log_scale = np.clip(eta[-2:], *self.bounds[..., None])[..., None]
        scale, is_atom = np.exp(log_scale), np.False_
        if self.atom is not None:
            probability = expit(eta[0])[:, None].clip(max=1 - 1e-12)
            noise = (np.interp(self.atom, self.values, self.latent) - location) / scale
            below = (1 - probability) * np.interp(noise, self.noise, NOISE_LEVELS, 0, 1)
            if not self.values[0] < self.atom < self.values[-1]:
                below = (1 - probability) * (self.atom >= self.values[-1])
            is_atom = (below <= levels) & (levels < below + probability)
            levels = (levels - probability * (levels >= below)) / (1 - probability)
        latent = location + scale * np.interp(levels, NOISE_LEVELS, self.noise)
        quantiles = np.interp(
            latent, self.latent, self.values, right=np.inf if self.is_censored else None
        )
        return quantiles if self.atom is None else np.where(is_atom, self.atom, quantiles)

    def to_dict(self) -> dict[str, Any]:
        return {
            "latent": self.latent.tolist(),
            "values": self.values.tolist(),
            "noise": self.noise.tolist(),
            "bounds": self.bounds.tolist(),
            "is_integer": self.is_integer,
            "atom": self.atom,
            "is_censored": self.is_censored,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        latent, values, noise, bounds = (
            np.array(fields[key], dtype=float) for key in ("latent", "values", "noise", "bounds")
        )
        atom = None if fields["atom"] is None else float(fields["atom"])
        flags = bool(fields["is_integer"]), atom, bool(fields.get("is_censored"))
        return cls(latent, values, noise, bounds, *flags)


@dataclass(frozen=True, eq=False)
class Link:
    """The distribution of one response given the indices u.

    Attributes
    ----------
    bounds : ndarray of shape (2, d)
        The training range of u.
    distribution : NumericDistribution or None
        None if `eta` holds the log-odds of `values`.
    values : ndarray
        The class codes or numbers that the log-odds refer to.
    limits : ndarray of shape (2,)
        The range within which predictions are extrapolated.
    line : ndarray of shape (1 + d,)
        The intercept and the slopes of the least squares regression of y on u.
    is_marginal : bool
        Whether the mean is that of the training rows, because nothing is conditioned on.
    correction : MeanCorrection or None
    """

    basis: LinkBasis
    coefficients: FloatArray
    bounds: FloatArray
    distribution: NumericDistribution | None
    values: FloatArray
    limits: FloatArray
    line: FloatArray
    is_marginal: bool = False
    correction: MeanCorrection | None = None

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        model, u, data = fit.model, fit.linearization.u, fit.data
        bounds, table = np.array([u.min(axis=1), u.max(axis=1)]), model.coefficient_table
        family = model.family.base if isinstance(model.family, ExponentialTilt) else model.family
        if not isinstance(family, LocationScale | Ordinal | Hurdle):
            assert isinstance(family, Multinomial)
            values = family.values
            return cls(model.basis, table, bounds, None, values, values[[0, -1]], np.empty(0))
        count = len(family.is_flexible)
        eta = (fit.leave_one_out[1] if fit.dimension else fit.linearization.eta)[:count]
        distribution = _tabulate_distribution(family, data, eta, fit.linearization.eta[:count])
        is_bounded = isinstance(getattr(family, "base", family), Ordinal)
        limits = _compute_limits(data.y[0], 0 if is_bounded else config.MAX_EXTRAPOLATION)
        is_marginal = not fit.dimension and data.n_strata == 1 and data.event is None
        design = np.vstack([np.ones(len(data)), u]) * np.sqrt(data.proportions)
        line = np.linalg.lstsq(design.T, data.y[0] * np.sqrt(data.proportions))[0]
        link = cls(
            model.basis, table[:count], bounds, distribution, np.empty(0), limits, line, is_marginal
        )
        # The correction needs uncensored residuals.
        if not fit.dimension or data.event is not None:
            return link
        rows = data.select_evenly(config.SEARCH_ROWS)
        # The copy takes the cache of means, which would enlarge a pickled estimator.
        residuals = data.y[0, rows] - replace(distribution).compute_mean(
            fit.linearization.eta[:count, rows]
        )
        return replace(link, correction=fit_mean_correction(data.take(rows), u[:, rows], residuals))

    def compute_eta(self, u: FloatArray, strata: IntArray) -> FloatArray:
        """Return the parameters at u, or where the ray to u leaves the training range."""
        design = self.basis.evaluate(u / self._compute_overshoot(u), strata)
        return np.asarray(self.coefficients @ design)

    def _compute_overshoot(self, u: FloatArray) -> FloatArray:
        """Return the factor, at least 1, by which each row lies beyond the training range."""
        low, high = self.bounds[..., None]
        return np.asarray(np.maximum(u / low, u / high).max(axis=0, initial=1))

    def _extrapolate(self, values: FloatArray, eta: FloatArray, u: FloatArray) -> FloatArray:
        """Shift (n, q) values beyond the training range, as far as the least squares line goes.

        The line is safer than the link, whose ends rest on few rows.
        """
        overshoot = self._compute_overshoot(u)
        rows = np.flatnonzero(overshoot > 1)
        if self.distribution is not None and len(rows):
            edge = self.line[1:] @ u[:, rows] / overshoot[rows]
            rise = edge * (np.minimum(overshoot[rows], config.MAX_EXTRAPOLATION) - 1)
            gap = self.line[0] + edge + rise - self.distribution.compute_mean(eta[:, rows])
            shift = np.clip(gap, np.minimum(rise, 0), np.maximum(rise, 0))
            values[rows] = np.clip(values[rows] + shift[:, None], *self.limits)
        return values

    def _widen(
        self, quantiles: FloatArray, eta: FloatArray, u: FloatArray, levels: FloatArray
    ) -> FloatArray:
        """Add the error of extrapolating to the (n, q) quantiles of rows beyond the training range.

        Its standard deviation is the change in y at the mean slope across that range.
        """
        excess, distribution = self._compute_overshoot(u) - 1, self.distribution
        rows = np.flatnonzero(excess > 0)
        if distribution is None or distribution.is_censored or not len(rows):
            return quantiles
        ends = distribution.values[[0, -1]]
        shifts = np.outer(excess[rows] * np.ptp(ends) / 2, ndtri(levels))
        medians = distribution.compute_quantiles(eta[:, rows], np.array([0.5]))
        spreads = np.abs(distribution.compute_quantiles(eta[:, rows], levels) - medians)
        widened = quantiles[rows] + np.sign(shifts) * (np.hypot(spreads, shifts) - spreads)
        # An end that extrapolation does not pass is a bound of y, such as zero or the top grade.
        is_bound = np.abs(self.limits - ends) <= 1e-6 * np.ptp(ends)
        low, high = np.where(is_bound, ends, [-np.inf, np.inf])
        quantiles[rows] = widened.clip(
            np.minimum(low, quantiles[rows]), np.maximum(high, quantiles[rows])
        )
        return quantiles

    def compute_mean(self, u: FloatArray, strata: IntArray) -> FloatArray:
        eta = self.compute_eta(u, strata)
        if self.distribution is None:
            return np.asarray(self.values @ compute_softmax(eta)[: len(self.values)])
        mean = self.distribution.compute_mean(eta)
        if self.is_marginal:
            mean[:] = self.line[0]
        if self.correction is not None:
            mean += self.correction.evaluate(u / self._compute_overshoot(u), strata)
            mean = mean.clip(*self.limits)
        return self._extrapolate(mean[:, None], eta, u)[:, 0]

    def compute_quantiles(self, u: FloatArray, strata: IntArray, levels: FloatArray) -> FloatArray:
        eta = self.compute_eta(u, strata)
        if self.distribution is None:
            cdf = compute_softmax(eta).cumsum(axis=0)[: len(self.values) - 1]
            return np.asarray(self.values[(cdf[..., None] < levels).sum(axis=0)])
        quantiles = self.distribution.compute_quantiles(eta, levels)
        if self.distribution.atom is None and not self.distribution.is_censored:
            quantiles = self._extrapolate(quantiles, eta, u)
        quantiles = self._widen(quantiles, eta, u, levels)
        return np.asarray(np.rint(quantiles)) if self.distribution.is_integer else quantiles

    def to_dict(self) -> dict[str, Any]:
        return {
            "basis": self.basis.to_dict(),
            "coefficients": self.coefficients.tolist(),
            "bounds": self.bounds.tolist(),
            "distribution": None if self.distribution is None else self.distribution.to_dict(),
            "values": self.values.tolist(),
            "limits": self.limits.tolist(),
            "line": self.line.tolist(),
            "is_marginal": self.is_marginal,
            "correction": self.correction and self.correction.to_dict(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        coefficients, bounds, values, limits, line = (
            np.array(fields[key], dtype=float)
            for key in ("coefficients", "bounds", "values", "limits", "line")
        )
        stored = fields["distribution"]
        distribution = None if stored is None else NumericDistribution.from_dict(stored)
        basis = LinkBasis.from_dict(fields["basis"])
        return cls(
            basis,
            coefficients,
            bounds,
            distribution,
            values,
            limits,
            line,
            bool(fields["is_marginal"]),
            fields["correction"] and MeanCorrection.from_dict(fields["correction"]),
        )


def _tabulate_distribution(
    family: LocationScale | Ordinal | Hurdle,
    data: TrainingData,
    held_out_eta: FloatArray,
    eta: FloatArray,
) -> NumericDistribution:
    """Tabulate a fitted family. The noise of a continuous one is that of the held-out residuals."""
    atom, is_integer = None, bool((data.y == np.rint(data.y)).all())
    if isinstance(family, Hurdle):
        atom, rows = family.atom, np.flatnonzero(data.y[0] != family.atom)
        family, data = family.base, replace(data, z=data.z[:0]).take(rows)
        held_out_eta = held_out_eta[1:, rows]
    y = data.y[0]
    if isinstance(family, Ordinal):
        latent, values = _tabulate_thresholds(family, data, held_out_eta)
        noise = family.compute_latent_quantiles(NOISE_LEVELS)
        bounds = _compute_bounds(eta, latent)
        return NumericDistribution(
            latent, values, noise, bounds, is_integer, atom, family.is_censored
        )
    residuals = family.standardize(family.encode(data), held_out_eta)[0]
    # A new residual falls below the k-th of n with probability k / (n + 1).
    levels = 0.5 + (NOISE_LEVELS - 0.5) * (1 + 1 / data.size)
    noise = compute_quantiles(residuals, levels, data.weights)
    least, most = _compute_limits(y, 0.1)
    first, last = np.arcsinh(family.transform.apply(np.array([least, most])))
    latent = np.sinh(np.linspace(first, last, 200 if family.is_transformed else 8))
    values = np.clip(family.transform.invert(latent), least, most)
    bounds = _compute_bounds(eta, latent)
    return NumericDistribution(latent, values, noise, bounds, is_integer, atom)


def _compute_bounds(eta: FloatArray, latent: FloatArray) -> FloatArray:
    """Return the range of the location and the log scale, as far as they still change y.

    The link can reach any value at a distant row, which would leave one grid cell to all others.
    """
    ends = latent[[0, -1]] if len(latent) else np.zeros(2)
    reach = MAX_LATENT_DEVIATION * np.exp(np.median(eta[-1]).clip(max=MAX_LOG_SCALE))
    limits = np.c_[ends + np.array([-reach, reach]), [-MAX_LOG_SCALE, np.log(np.ptp(ends) + reach)]]
    low, high = np.clip([eta[-2:].min(axis=1), eta[-2:].max(axis=1)], *limits)
    margin = np.array([(high[0] - low[0]) / 10, 0]) + 1e-6
    return np.array([low - margin, high + margin])


def _tabulate_thresholds(
    family: Ordinal, data: TrainingData, eta: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the step function from the latent variable to y, splitting merged grades."""
    values, cdf = estimate_marginal_cdf(data)
    # With a strong signal the latent variable spreads far beyond the last threshold. Matching its
    # quantiles to those of y keeps the rows of that grade from all getting the largest value.
    rows = np.arange(LATENT_DRAW_COUNT) * len(data) // LATENT_DRAW_COUNT
    noise = family.compute_latent_quantiles((0.5 + np.arange(len(rows)) * GOLDEN_RATIO) % 1)
    latent = eta[0, rows] + np.exp(eta[1, rows].clip(max=MAX_LOG_SCALE)) * noise
    scores = compute_quantiles(latent, cdf, data.weights[rows])
    anchors = scores[np.maximum(np.searchsorted(values, family.edges) - 1, 0)]
    if len(values) > len(NOISE_LEVELS):
        kept = np.unique(np.r_[0, np.searchsorted(cdf, NOISE_LEVELS * cdf[-1]), len(cdf) - 1])
        values, scores = values[kept], scores[kept]
    if data.event is not None:
        values = np.append(values, data.y.max())
    steps = scores[: len(values) - 1]
    offsets = np.interp(steps, anchors, family.thresholds - anchors)
    steps = np.maximum.accumulate(steps + offsets)
    return np.add.outer(steps, [0, 1e-9]).ravel(), np.repeat(values, 2)[1:-1]


def _compute_limits(y: FloatArray, margin: float) -> FloatArray:
    """Extend the range of y by `margin` times its length at each end, keeping the sign of y."""
    low, high = y.min() - margin * np.ptp(y), y.max() + margin * np.ptp(y)
    low = max(low, y.min() / 2) if y.min() >= 0 else low
    high = min(high, y.max() / 2) if y.max() <= 0 else high
    is_integer = (y == np.rint(y)).all()
    return np.array([np.ceil(low), np.floor(high)] if is_integer else [low, high])


@dataclass(frozen=True, eq=False)
class PredictiveModel:
    """The distribution of the response given the predictors, through their scores.

    Attributes
    ----------
    mean : ndarray of shape (p,)
    components : ndarray of shape (d, p)
        The scores are ``(X - mean) @ components.T``, after `spline` if there is one.
    spline : SplineTransform or None
    index_map : ndarray of shape (d, 1 + d)
        The affine map from the scores to the indices of the links.
    links : tuple of Link
        One for each response.
    n_classes : int
        0 for a numeric response.
    """

    mean: FloatArray
    components: FloatArray
    spline: SplineTransform | None
    index_map: FloatArray
    links: tuple[Link, ...]
    n_classes: int

    @property
    def dimension(self) -> int:
        return len(self.components)

    def transform(self, X: PredictorMatrix | ArrayLike) -> FloatArray:
        """Return the (n, d) scores. A row with a missing predictor gets NaN."""
        predictors = validate_predictors(X)
        scores = np.empty((predictors.n_rows, self.dimension))
        for start in range(0, len(scores), config.BLOCK_ROWS):
            block = predictors.take(slice(start, start + config.BLOCK_ROWS))
            block = block if self.spline is None else self.spline.transform(block)
            scores[start : start + len(block)] = (block - self.mean) @ self.components.T
        return scores

    def predict(self, X: PredictorMatrix | ArrayLike, strata: IntArray | None = None) -> FloatArray:
        """Return the conditional means, of shape (n,) or (n, k)."""
        return self._mask_missing(X, self.predict_from_scores(self.transform(X), strata))

    def predict_proba(
        self, X: PredictorMatrix | ArrayLike, strata: IntArray | None = None
    ) -> FloatArray:
        """Return the (n, n_classes) class probabilities."""
        return self._mask_missing(X, self.predict_proba_from_scores(self.transform(X), strata))

    def predict_quantiles(
        self, X: PredictorMatrix | ArrayLike, levels: ArrayLike, strata: IntArray | None = None
    ) -> FloatArray:
        """Return the conditional quantiles, of shape (n, q) or (n, k, q)."""
        scores = self.transform(X)
        return self._mask_missing(X, self.predict_quantiles_from_scores(scores, levels, strata))

    def predict_from_scores(self, scores: FloatArray, strata: IntArray | None = None) -> FloatArray:
        return self._apply_links(Link.compute_mean, scores, strata, ())

    def predict_proba_from_scores(
        self, scores: FloatArray, strata: IntArray | None = None
    ) -> FloatArray:
        def compute_probabilities(link: Link, u: FloatArray, codes: IntArray) -> FloatArray:
            probabilities = np.zeros((u.shape[1], self.n_classes))
            present = compute_softmax(link.compute_eta(u, codes))[: len(link.values)]
            probabilities[:, link.values.astype(np.intp)] = (present / present.sum(axis=0)).T
            return probabilities

        return self._apply_links(compute_probabilities, scores, strata, (self.n_classes,))

    def predict_quantiles_from_scores(
        self, scores: FloatArray, levels: ArrayLike, strata: IntArray | None = None
    ) -> FloatArray:
        array = np.atleast_1d(np.asarray(levels, dtype=float))
        return self._apply_links(
            lambda link, u, codes: link.compute_quantiles(u, codes, array),
            scores,
            strata,
            array.shape,
        )

    def _apply_links(
        self,
        function: Callable[[Link, FloatArray, IntArray], FloatArray],
        scores: FloatArray,
        strata: IntArray | None,
        shape: tuple[int, ...],
    ) -> FloatArray:
        result = np.empty((len(scores), len(self.links), *shape))
        strata = np.zeros(len(scores), dtype=np.intp) if strata is None else strata
        for start in range(0, len(scores), config.BLOCK_ROWS):
            rows = slice(start, start + config.BLOCK_ROWS)
            u = self.index_map[:, :1] + self.index_map[:, 1:] @ scores[rows].T
            for k, link in enumerate(self.links):
                result[rows, k] = function(link, u, strata[rows])
            result[rows][np.isnan(u).any(axis=0)] = np.nan
        return result if len(self.links) > 1 else result[:, 0]

    def _mask_missing(self, X: PredictorMatrix | ArrayLike, result: FloatArray) -> FloatArray:
        """Give NaN to rows with a missing predictor at dimension 0, where no score carries it."""
        for column in () if self.dimension else validate_predictors(X).columns:
            result[np.isnan(column)] = np.nan
        return result

    def to_dict(self) -> dict[str, Any]:
        """Return the model as plain JSON values."""
        return {
            "mean": self.mean.tolist(),
            "components": self.components.tolist(),
            "spline": None if self.spline is None else self.spline.to_dict(),
            "index_map": self.index_map.tolist(),
            "links": [link.to_dict() for link in self.links],
            "n_classes": self.n_classes,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Restore the result of `to_dict`."""
        mean, d = np.array(fields["mean"], dtype=float), len(fields["components"])
        return cls(
            mean,
            np.array(fields["components"], dtype=float).reshape(d, len(mean)),
            None if fields["spline"] is None else SplineTransform.from_dict(fields["spline"]),
            np.array(fields["index_map"], dtype=float).reshape(-1, 1 + d),
            tuple(map(Link.from_dict, fields["links"])),
            int(fields["n_classes"]),
        )

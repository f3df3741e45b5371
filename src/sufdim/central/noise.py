"""The distribution of additive noise, estimated as a mixture of Student's t distributions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from sufdim.central import config
from sufdim.central.linalg import compute_mean, compute_second_moment
from sufdim.utils.stats import compute_quantiles
from sufdim.utils.types import FloatArray

NORMAL_INTERDECILE_RANGE = 2.563
# With these, the density needs only squarings, which cost less than a power.
NOISE_DEGREES_OF_FREEDOM = (1, 3, 7, 15, 63)
# Binning then removes 0.1% of the variance of the narrowest component.
BINS_PER_WIDTH = 64


@dataclass(frozen=True, eq=False)
class StudentTMixture:
    """A mixture that can be skewed, heavy-tailed or bimodal, plus a density for gross outliers."""

    proportions: FloatArray
    centers: FloatArray
    widths: FloatArray
    degrees_of_freedom: int

    @classmethod
    def from_residuals(cls, residuals: FloatArray, weights: FloatArray, count: int = 1) -> Self:
        """Place `count` equal components at quantiles of the residuals."""
        levels = np.r_[0.1, 0.9, (np.arange(count) + 0.5) / count]
        low, high, *centers = compute_quantiles(residuals, levels, weights)
        width = max((high - low) / NORMAL_INTERDECILE_RANGE, 1e-3) / count**0.7
        return cls(np.full(count, 1 / count), np.array(centers), np.full(count, width), 7)

    @cached_property
    def center(self) -> float:
        """The center of the bulk, in which a wide component has little weight."""
        return float(compute_mean(self.centers, self.proportions / self.widths))

    @cached_property
    def width(self) -> float:
        """The spread of the bulk."""
        spreads = np.hypot(self.widths, self.centers - self.center)
        return math.exp(self.proportions @ np.log(spreads))

    def _compute_densities(
        self, residuals: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the density, each component's term of it, and 1 / (1 + t² / ν) for each."""
        nu, widths = self.degrees_of_freedom, self.widths[:, None]
        kernels = 1 / (1 + np.square((residuals - self.centers[:, None]) / (widths * nu**0.5)))
        # ν + 1 is a power of 2, so squaring gives the density; the floor avoids subnormals.
        terms = np.maximum(kernels, 1e-6 if nu > 15 else 1e-20)
        for _ in range(nu.bit_length() - 1):
            terms *= terms
        peak = math.exp(math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)) / (nu * np.pi) ** 0.5
        terms *= peak * self.proportions[:, None] / widths
        outliers = config.OUTLIER_DENSITY / (np.abs(residuals - self.center) + self.width)
        return sum(terms, outliers), terms, kernels

    def _compute_responsibilities(self, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each component's posterior probability, and that times its EM weight."""
        density, terms, kernels = self._compute_densities(residuals)
        terms /= density
        return terms, terms * kernels * (1 + 1 / self.degrees_of_freedom)

    def compute_log_density(self, residuals: FloatArray) -> FloatArray:
        return np.asarray(np.log(self._compute_densities(residuals)[0]))

    def compute_score(self, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return minus the slope of the log density, and a weight that is small for outliers."""
        probabilities, em_weights = self._compute_responsibilities(residuals)
        score = self.widths**-2 @ (em_weights * (residuals - self.centers[:, None]))
        offsets = residuals - self.center
        score += (1 - probabilities.sum(axis=0)) * np.sign(offsets) / (np.abs(offsets) + self.width)
        return score, em_weights.sum(axis=0)

    def make_quadrature(self, count: int) -> tuple[FloatArray, FloatArray]:
        """Return nodes and probabilities for integrating over the distribution."""
        grid = np.linspace(-4.5, 4.5, count)
        nodes = self.center + self.width * np.sinh(grid) / 2
        mass = self._compute_densities(nodes)[0] * np.cosh(grid)
        return nodes, mass / mass.sum()

    @cached_property
    def information(self) -> FloatArray:
        """The Fisher information about location and log scale."""
        nodes, mass = self.make_quadrature(121)
        score = self.compute_score(nodes)[0]
        return compute_second_moment(np.array([score, score * nodes - 1]), mass)

    def group_residuals(
        self, residuals: FloatArray, variances: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the means of the residuals and variances in narrow bins, and the bins' weights."""
        if len(residuals) <= config.PILOT_ROWS:
            return residuals, variances, weights
        positions = np.arcsinh((residuals - self.center) / self.width)
        codes = np.rint(positions * BINS_PER_WIDTH).astype(np.intp)
        codes -= codes.min()
        totals = np.array(
            [np.bincount(codes, weights * each) for each in (residuals, variances, 1)]
        )
        totals = totals[:, totals[2] > 0]
        return totals[0] / totals[2], totals[1] / totals[2], totals[2]

    def run_em(
        self, residuals: FloatArray, variances: FloatArray, weights: FloatArray, steps: int
    ) -> Self:
        """Take EM steps, adding `variances` to the squared residuals."""
        mixture = self
        for _ in range(steps):
            probabilities, em_weights = mixture._compute_responsibilities(residuals)
            em_weights *= weights
            mass = em_weights.sum(axis=1) + 1e-9
            centers = em_weights @ residuals / mass
            squares = np.square(residuals - centers[:, None]) + variances
            widths = np.sqrt(np.vecdot(em_weights, squares) / mass + 1e-12)
            counts = probabilities @ weights + 1
            widths = np.maximum(widths, config.MIN_COMPONENT_WIDTH * mixture.width)
            mixture = replace(
                self, proportions=counts / counts.sum(), centers=centers, widths=widths
            )
        return mixture

    def select_form(
        self, residuals: FloatArray, variances: FloatArray, weights: FloatArray
    ) -> Self:
        """Choose the component count and the degrees of freedom by penalized likelihood."""

        def compute_criterion(mixture: Self) -> float:
            penalty = mixture.compute_penalty(float(weights.sum()))
            return float(mixture.compute_log_density(residuals) @ weights - penalty)

        best, best_criterion = self, -np.inf
        for count in range(1, config.MAX_NOISE_COMPONENTS + 1):
            trial = self
            if count != len(self.proportions):
                trial = self.from_residuals(residuals, weights, count)
            trial = trial.run_em(residuals, variances, weights, 2 if count == 1 else 7)
            candidates = map(trial._replace_tail, NOISE_DEGREES_OF_FREEDOM)
            trial = max(candidates, key=compute_criterion).run_em(residuals, variances, weights, 2)
            gain = compute_criterion(trial) - best_criterion
            if gain > 0:
                best, best_criterion = trial, compute_criterion(trial)
            elif gain < -math.log(weights.sum()) / 2:
                break
        return best

    def compute_penalty(self, sample_size: float) -> float:
        """Return Schwarz's penalty for the three parameters of each further component."""
        return 1.5 * math.log(max(sample_size, 2)) * (len(self.proportions) - 1)

    def _replace_tail(self, degrees_of_freedom: int) -> Self:
        """Change the degrees of freedom, keeping the quartiles of each component."""
        ratio = stdtrit(self.degrees_of_freedom, 0.75) / stdtrit(degrees_of_freedom, 0.75)
        return replace(self, degrees_of_freedom=degrees_of_freedom, widths=self.widths * ratio)

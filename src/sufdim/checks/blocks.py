"""Independent blocks of rows, and inference on the mean of a vector from its block sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sufdim.data import Sample, find_distinct_rows, hash_rows
from sufdim.utils.stats import compute_three_cumulant_tail, renumber_by_first_appearance
from sufdim.utils.types import FloatArray, IntArray

# Conventional: enough blocks for tail probabilities near 0.005, with a Gram matrix that is cheap.
MAX_BLOCKS = 128
# Derived: the 95% quantile of the standard normal distribution.
UPPER_BOUND_Z = 1.645
# Derived: the square of the rounding error in a Gram matrix of standardized terms.
MIN_VARIANCE = 1e-24


@dataclass(frozen=True, eq=False)
class BlockAssignment:
    """Row indices with their weights and cluster codes, sorted by independent block."""

    rows: IntArray
    weights: FloatArray
    blocks: IntArray
    clusters: IntArray


def assign_blocks(
    sample: Sample, keys: FloatArray, max_rows: int, random_state: int, uses_response: bool = False
) -> BlockAssignment:
    """Assign whole clusters, or else rows, to random blocks.

    The rows are sorted by their `keys` before they are shuffled, so their order does not matter.
    Without clusters, frequency weights become repeated rows, scaled down to at most `max_rows`.
    Rows with equal predictors are interchangeable, unless the statistic `uses_response`.
    """
    weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    columns = [*sample.predictors.columns, *([] if sample.strata is None else [sample.strata])]
    columns += sample.response.columns if uses_response else []
    rows: IntArray = np.arange(sample.n_rows)
    if sample.clusters is not None:
        # Merging copies within a cluster makes repeated rows and weights give the same blocks.
        rows, codes = find_distinct_rows([*columns, sample.clusters])
        weights = np.bincount(codes, weights).astype(float)[codes]
    rows = rows[np.lexsort([weights[rows], hash_rows(columns)[rows], keys[rows].round(9)])]
    if sample.clusters is None and sample.weight_type == "frequency":
        ends = np.rint(np.cumsum(weights[rows]) * min(1, max_rows / weights.sum()))
        rows = np.repeat(rows, np.diff(ends, prepend=0).astype(int))
        weights = np.ones(sample.n_rows)
    rows = rows[np.random.default_rng(random_state).permutation(len(rows))]
    clusters: IntArray = np.arange(len(rows))
    if sample.clusters is not None:
        clusters = renumber_by_first_appearance(sample.clusters[rows])
    blocks = clusters % MAX_BLOCKS
    order = np.argsort(blocks, kind="stable")
    return BlockAssignment(rows[order], weights[rows[order]], blocks[order], clusters[order])


@dataclass(frozen=True, eq=False)
class BlockUStatistic:
    """An unbiased estimate of the squared norm of a mean, from the Gram matrix of block sums.

    The estimate is the sum of the off-diagonal entries, so it may be negative. Random signs on the
    blocks give its null distribution without assuming equal variances. The statistics of disjoint
    strata add.

    References
    ----------
    .. [1] Chen and Qin (2010). A two-sample test for high-dimensional data with applications to
       gene-set testing. The Annals of Statistics 38(2), 808-835.
    """

    gram: FloatArray
    estimate: float

    def __add__(self, other: BlockUStatistic) -> BlockUStatistic:
        return BlockUStatistic(self.gram + other.gram, self.estimate + other.estimate)

    @classmethod
    def from_residual_sums(cls, gram: FloatArray, leverages: FloatArray) -> BlockUStatistic:
        """Correct for the fraction of its variance, `leverages`, that each block lost to a fit."""
        corrected = gram / np.sqrt(np.outer(1 - leverages, 1 - leverages))
        return cls(corrected, float(gram.sum() - np.trace(corrected)))

    @cached_property
    def _off_diagonal(self) -> FloatArray:
        return np.asarray(self.gram - np.diag(np.diag(self.gram)))

    @property
    def null_variance(self) -> float:
        return 2 * float(np.square(self._off_diagonal).sum())

    def compute_p_value(self) -> float:
        """Test that the mean is zero, matching a chi-square to three cumulants of the estimate."""
        variance, pairs = self.null_variance, self._off_diagonal
        if variance < MIN_VARIANCE:
            return 1.0
        # Random signs give the first term. Skewed sums add the second, which signs would hide.
        cubes = float(np.vdot(pairs * pairs, pairs))
        third_cumulant = 8 * float(np.vdot(pairs @ pairs, pairs)) + 4 * max(cubes, 0)
        return compute_three_cumulant_tail(self.estimate, variance, third_cumulant)

    def compute_upper_bound(self) -> float:
        """Return an upper 95% confidence bound for the squared norm."""
        return compute_squared_norm_bound(
            self.estimate, self.null_variance, float(np.trace(self.gram))
        )


def compute_squared_norm_bound(estimate: float, null_variance: float, noise: float) -> float:
    """Return an upper 95% bound for the squared norm of a mean, from its unbiased `estimate`.

    `noise` is the total variance of the sample mean, which has been subtracted from `estimate`.
    """
    estimate = max(estimate, 0.0)
    if null_variance < MIN_VARIANCE or noise <= 0:
        return estimate
    # A squared norm s adds 4 s v to the variance, if the mean has variance v along itself.
    growth = UPPER_BOUND_Z**2 * null_variance / noise
    discriminant = growth * (growth + 2 * estimate) + UPPER_BOUND_Z**2 * null_variance
    return float(estimate + growth + np.sqrt(discriminant))


def adjust_p_value(smallest: float, n_tests: int) -> float:
    """Apply Šidák's correction, which is conservative for positively dependent tests."""
    return 1.0 if smallest >= 1 else float(-np.expm1(n_tests * np.log1p(-smallest)))

"""Refits of an operator on reweighted blocks of rows: the jackknife and two bootstraps.

Moments add, so one pass over the rows serves every refit, and the small eigenproblems are solved
in batches. Blocks hold whole clusters.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sufdim.data import Sample
from sufdim.inference.eigenvalues import JackknifeSpectra
from sufdim.inference.null_distribution import TINY
from sufdim.moments import Moments, RequiredMoments, WhitenedMoments, Whitening
from sufdim.operators import OperatorFit, decompose_operator
from sufdim.utils.errors import InputError
from sufdim.utils.parallel import map_row_ranges
from sufdim.utils.progress import track_progress
from sufdim.utils.types import BoolArray, FloatArray, IntArray
from sufdim.utils.validation import validate_random_state, validate_resample_count

# Conventional: 63 degrees of freedom widen a 95% interval by 2%.
BLOCK_COUNT = 64
# Derived: with fewer clusters, no test by their signs reaches a level of 1%.
MIN_CLUSTER_COUNT = 8
DEFAULT_EIGENVALUE_COUNT = 10
# A direction of pure noise can show an error norm as small as this, if an eigenvalue gap follows
# it by chance. That error maps to a right angle, and the exponent leaves small errors unchanged.
# Calibrated: calibration.coverage.
UNIDENTIFIED_ERROR, ERROR_EXPONENT = 0.7, 6
# Beyond this many degrees the fit may be pure noise. Calibrated: calibration.coverage.
MAX_ANGLE_BOUND = 75.0
# Conventional: keeps a studentized sum finite if its signs explain all of the influences.
MIN_UNEXPLAINED_FRACTION = 1e-6
# Limits on array elements: in the stored moments of all blocks, and in one batch of refits.
MAX_STORED_SIZE = 8_000_000
BATCH_SIZE = 250_000


@dataclass(frozen=True, eq=False)
class Replicates:
    """A subspace and its bootstrap replicates, in the whitened coordinates of the fit."""

    whitening: Whitening
    names: tuple[str, ...]
    basis: FloatArray  # (r, d), orthonormal
    bases: FloatArray  # (B, r, d), in any basis
    spectra: JackknifeSpectra | None = None
    n_blocks: int = BLOCK_COUNT  # the independent units that the spread was estimated from

    @cached_property
    def aligned_bases(self) -> FloatArray:
        return align_bases(self.bases, self.basis)

    def find_identified_directions(self, level: float) -> BoolArray:
        """Mark the fitted directions whose angle to the replicates has a bound."""
        cosines = np.clip((self.aligned_bases * self.basis).sum(axis=1), 0, 1)
        return compute_angle_bound(np.degrees(np.arccos(cosines)), level) < 90


class Refits(NamedTuple):
    """Operators along a leading axis. Their direction v is ``root @ v`` in the original fit."""

    matrices: FloatArray
    roots: FloatArray

    def decompose(self) -> tuple[FloatArray, FloatArray]:
        """Return the eigenvalues, and the eigenvectors in the coordinates of the original fit."""
        values, vectors = decompose_operator(self.matrices)
        return values, self.roots @ vectors


@dataclass(frozen=True, eq=False)
class _Block:
    """Rows that are resampled together, and their weights in the block."""

    indices: IntArray
    weights: FloatArray | None


def check_cluster_count(clusters: IntArray | None) -> None:
    """Refuse cluster codes with too few distinct values for a test or an interval."""
    if clusters is not None:
        count = len(np.unique(clusters, return_counts=True)[0])  # sorts, which beats hashing
        if count < MIN_CLUSTER_COUNT:
            raise InputError("too_few_clusters", count=count, minimum=MIN_CLUSTER_COUNT)


def align_bases(bases: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the orthonormal basis of each span that is closest to `basis` (Procrustes)."""
    bases = np.linalg.qr(bases)[0]
    left, _, right = np.linalg.svd(bases.mT @ basis)
    return np.asarray(bases @ left @ right)


def compute_angle_bound(angles: FloatArray, level: float) -> FloatArray:
    """Return the angle that a further replicate stays within with probability `level`."""
    bound = np.quantile(angles, level, axis=0, method="weibull")
    return np.where(bound <= MAX_ANGLE_BOUND, bound, 90.0)


def run_bootstrap(
    fit: OperatorFit,
    sample: Sample,
    dimension: int,
    n_resamples: int = 200,
    random_state: int = 0,
    jackknife: Jackknife | None = None,
) -> Replicates:
    """Run a studentized wild bootstrap on a block jackknife, keeping the slices as fitted.

    An ordinary resample holds the sample's noise and its own, so its eigenvectors swap far more
    often than those of real samples. It also understates the influence of a high-leverage row.
    Deleting one block at a time has neither fault. Fits to the same moments can share `jackknife`.
    """
    count = validate_resample_count("n_resamples", n_resamples)
    whitened = fit.whitened_moments
    jackknife = jackknife or Jackknife(whitened, sample, BLOCK_COUNT, random_state)
    rng = deepcopy(jackknife.rng)
    vectors, r = fit.eigenvectors, whitened.whitening.rank
    basis, m = vectors[:, :dimension], min(max(dimension, DEFAULT_EIGENVALUE_COUNT) + 1, r)
    batches = []
    for sums in jackknife.iterate_moments():
        refits = Refits(*fit.evaluate(sums))
        values, directions = refits.decompose()
        rotated = vectors[:, :m].T @ refits.matrices @ vectors
        batches.append((directions[..., :dimension].copy(), values[:, :m], rotated))
    spans, values, matrices = map(np.concatenate, zip(*batches, strict=True))
    required = fit.operator.required_moments
    is_bounded = RequiredMoments.SLICE_MEANS in required and RequiredMoments.ORDER not in required
    # The last refit deletes no block. It can differ from a fit that used more than the sums.
    spectra = JackknifeSpectra(
        fit.eigenvalues,
        np.abs(values[:-1]),
        matrices[:-1] - matrices[-1],
        get_response_variance(fit),
        is_bounded,
    )

    deviations = align_bases(spans[:-1], basis)
    deviations -= basis @ (basis.T @ deviations)
    # The jackknife overstates a variance by about the average leverage.
    errors = _draw_wild_sums(deviations, count, rng) / np.sqrt(1 + r / whitened.effective_size)
    bases = _perturb_basis(basis, errors)
    return Replicates(
        whitened.whitening, whitened.names, basis, bases, spectra, jackknife.block_count
    )


def iterate_bootstrap_refits(
    fit: OperatorFit, sample: Sample, count: int, rng: np.random.Generator
) -> Iterator[Refits]:
    """Refit in batches to `count` resamples of blocks, keeping the slices as fitted."""
    blocks, whitened = _assign_random_blocks(sample, BLOCK_COUNT, rng), fit.whitened_moments
    draws, template = _draw_block_weights(len(blocks), count, rng), whitened.moments
    size = sum(array.size for array in template.get_arrays())
    if size * len(blocks) > MAX_STORED_SIZE:
        for draw in track_progress(draws, "Resampling"):
            arrays = _accumulate_blocks(whitened, sample, [_merge_blocks(blocks, draw)])
            yield Refits(*fit.evaluate(template.with_arrays(arrays)))
        return
    stacks, step = _accumulate_blocks(whitened, sample, blocks), max(BATCH_SIZE // size, 1)
    for start in track_progress(range(0, count, step), "Resampling"):
        arrays = [np.tensordot(draws[start : start + step], stack, 1) for stack in stacks]
        yield Refits(*fit.evaluate(template.with_arrays(arrays)))


def get_response_variance(fit: OperatorFit) -> float | None:
    """Return the variance of the response or residual, if the operator is linear in it."""
    required, strata = fit.operator.required_moments, fit.whitened_moments.standardized
    if required not in (RequiredMoments.CURVATURE, RequiredMoments.RESIDUAL_CURVATURE):
        return None
    moments = [
        z.response if required is RequiredMoments.CURVATURE else z.residual
        for z in strata.stratum_moments
    ]
    return max(0.0, *(float(each.variance) for each in moments))


def _assign_random_blocks(sample: Sample, count: int, rng: np.random.Generator) -> list[_Block]:
    """Assign the rows, or whole clusters, to at most `count` blocks at random."""
    weights, clusters = sample.weights, sample.renumber_clusters().clusters
    check_cluster_count(clusters)
    if clusters is None and weights is not None and sample.count.is_frequency_weighted:
        return list(_assign_copies(weights.astype(np.int64), count, rng))
    unit_count = sample.n_rows if clusters is None else int(clusters.max()) + 1
    labels = rng.permutation(np.resize(np.arange(count, dtype=np.uint16), unit_count))
    if clusters is not None:
        labels = labels[clusters]
    indices = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    return [_Block(i, None if weights is None else weights[i]) for i in indices if len(i)]


def _assign_copies(frequencies: IntArray, count: int, rng: np.random.Generator) -> Iterator[_Block]:
    """Assign each copy of a row to a random block, as if the rows were repeated."""
    for remaining_count in range(count, 0, -1):
        assigned = rng.binomial(frequencies, 1 / remaining_count)
        frequencies = frequencies - assigned
        if len(indices := np.flatnonzero(assigned)):
            yield _Block(indices, assigned[indices].astype(float))


def _accumulate_blocks(
    whitened: WhitenedMoments, sample: Sample, blocks: list[_Block]
) -> list[FloatArray]:
    """Return the arrays of the blocks' moments, each stacked along a leading axis."""

    def accumulate_range(start: int, stop: int) -> list[list[FloatArray]]:
        parts = (replace(sample.take(b.indices), weights=b.weights) for b in blocks[start:stop])
        return [whitened.accumulate(part).get_arrays() for part in parts]

    block_size = len(blocks[0].indices) * sample.predictors.n_columns
    ranges = map_row_ranges(accumulate_range, len(blocks), block_size)
    by_block = (arrays for block_range in ranges for arrays in block_range)
    return [np.stack(arrays) for arrays in zip(*by_block, strict=True)]


class Jackknife:
    """The moments of random blocks of rows. Time is proportional to `max_blocks`."""

    def __init__(
        self, whitened: WhitenedMoments, sample: Sample, max_blocks: int, random_state: int
    ) -> None:
        self.rng = np.random.default_rng(validate_random_state(random_state))
        blocks = _assign_random_blocks(sample, max_blocks, self.rng)
        self._whitened, self._sample, self.block_count = whitened, sample, len(blocks)
        size = sum(array.size for array in whitened.moments.get_arrays())
        step = max(BATCH_SIZE // size, round(len(blocks) ** 0.5))
        self._batches = [blocks[start : start + step] for start in range(0, len(blocks), step)]
        self._stored = [*self._accumulate()] if size * len(blocks) <= MAX_STORED_SIZE else []
        self._totals = [
            [stack.sum(axis=0) for stack in stacks] for stacks in self._stored or self._accumulate()
        ]

    def _accumulate(self) -> Iterable[list[FloatArray]]:
        return (_accumulate_blocks(self._whitened, self._sample, batch) for batch in self._batches)

    def iterate_moments(self) -> Iterator[Moments]:
        """Yield batches of the moments without each block in turn, and last those of all blocks.

        Subtracting a block from the total would leave rounding error where a slice becomes empty.
        So each result adds the other blocks of its batch to the totals of the other batches.
        """
        batches, totals = self._batches, self._totals
        indices = track_progress(range(len(batches)), "Resampling")
        for index, stacks in zip(indices, self._stored or self._accumulate(), strict=True):
            count, others = len(batches[index]), totals[:index] + totals[index + 1 :]
            weights = 1 - np.eye(count + (index == len(batches) - 1), count)
            arrays = [
                np.tensordot(weights, stack, 1) + sum(other[k] for other in others)
                for k, stack in enumerate(stacks)
            ]
            yield self._whitened.moments.with_arrays(arrays)


def _merge_blocks(blocks: list[_Block], block_weights: FloatArray) -> _Block:
    """Return one resample as weighted rows."""
    weights = [
        factor * (np.ones(len(block.indices)) if block.weights is None else block.weights)
        for block, factor in zip(blocks, block_weights, strict=True)
    ]
    totals = np.bincount(np.concatenate([b.indices for b in blocks]), np.concatenate(weights))
    return _Block(np.flatnonzero(totals), totals[totals > 0].astype(float))


def _draw_block_weights(n_blocks: int, count: int, rng: np.random.Generator) -> FloatArray:
    """Draw `n_blocks` - 1 blocks with replacement, which makes the variance of a mean unbiased."""
    draws = rng.multinomial(n_blocks - 1, np.full(n_blocks, 1 / n_blocks), count)
    return np.asarray(np.maximum(1 + (draws - draws.mean(axis=0)) * n_blocks / (n_blocks - 1), 0))


def _draw_wild_sums(jackknife: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Sum the blocks' influences with random signs, and studentize each sum."""
    n_blocks = len(jackknife)
    influences = (jackknife.mean(axis=0) - jackknife) * np.sqrt(1 - 1 / n_blocks)
    sums = np.tensordot(rng.choice([-1.0, 1.0], (count, n_blocks)), influences, 1)
    total = max(n_blocks * float(np.vdot(influences, influences)), TINY)
    explained = (sums**2).sum(axis=(1, 2)) / total
    return np.asarray(
        sums / np.sqrt(np.maximum(1 - explained, MIN_UNEXPLAINED_FRACTION))[:, None, None]
    )


def _perturb_basis(basis: FloatArray, errors: FloatArray) -> FloatArray:
    """Rotate a basis by `errors` that are orthogonal to it."""
    squares, axes = np.linalg.eigh(errors.mT @ errors)
    lost = (np.abs(squares) / UNIDENTIFIED_ERROR**2) ** (ERROR_EXPONENT / 2)
    retained = np.sqrt(np.maximum(1 - lost, 0))
    return np.asarray(basis @ (axes * retained[:, None]) @ axes.mT + errors)

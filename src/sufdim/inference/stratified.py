"""The tests of a partial operator, whose strata may differ in mean, covariance and link.

Each stratum is whitened and tested on its own rows. Only the hypothesized subspace is shared.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sufdim.data import Sample
from sufdim.inference.contrasts import (
    ContrastMoments,
    Contrasts,
    SamplingDesign,
    compute_contrast_moments,
    compute_row_dots,
    has_sampling_weights,
    make_contrasts,
)
from sufdim.inference.null_distribution import TINY, QuadraticFormTest, compute_quadratic_form_test
from sufdim.inference.terms import (
    MIN_SINGULAR_VALUE,
    ROUNDING_TOLERANCE,
    RowTerms,
    compute_coordinate_terms,
    correct_for_leverage,
)
from sufdim.moments import WhitenedMoments
from sufdim.operators import OperatorFit
from sufdim.utils.linalg import RANK_RTOL, compute_whitening_matrix
from sufdim.utils.types import FloatArray, IntArray

# A stratum is tested if it has 2 r + 10 rows. Calibrated: benchmarks.operators.
MIN_STRATUM_ROWS_PER_PREDICTOR = 2
MIN_EXTRA_ROWS = 10

type Split = tuple[FloatArray, FloatArray]  # orthonormal tested and kept directions


def select_testable_strata(whitened: WhitenedMoments) -> dict[int, WhitenedMoments]:
    """Whiten each stratum that has enough rows and a response that varies, by its code."""
    min_size = MIN_STRATUM_ROWS_PER_PREDICTOR * whitened.whitening.rank + MIN_EXTRA_ROWS
    strata = {
        code: whitened.select_stratum(code)
        for code, sums in enumerate(whitened.moments.strata)
        if sums.count.effective_size >= min_size
    }
    return {
        code: stratum
        for code, stratum in strata.items()
        if stratum.whitening.rank and _has_varying_response(stratum)
    }


def iterate_testable_strata(
    fit: OperatorFit, sample: Sample
) -> Iterator[tuple[IntArray, OperatorFit]]:
    """Yield the row indices and the separate fit of each testable stratum that `sample` holds."""
    for code, whitened in select_testable_strata(fit.whitened_moments).items():
        if len(rows := np.flatnonzero(sample.strata == code)):
            yield rows, OperatorFit(fit.operator, whitened)


def compute_pooled_moments(fit: OperatorFit) -> ContrastMoments:
    """Concatenate the contrast moments of the strata, in the coordinates of the fit."""
    whitened = fit.whitened_moments
    strata = select_testable_strata(whitened).values()
    return _pool_moments(
        [compute_contrast_moments(OperatorFit(fit.operator, stratum)) for stratum in strata],
        [whitened.whitening.loadings @ stratum.whitening.matrix for stratum in strata],
        [stratum.effective_size / whitened.effective_size for stratum in strata],
        whitened.whitening.rank,
    )


@dataclass(frozen=True, eq=False)
class StratumContrasts:
    """One stratum's contrasts, and the maps between its directions and the common ones."""

    contrasts: Contrasts
    from_common: FloatArray
    to_common: FloatArray

    def split_directions(self, kept: FloatArray) -> Split:
        """Return bases of the complement and the span, here, of the `kept` common directions."""
        vectors, singular_values, _ = np.linalg.svd(self.from_common @ kept)
        rank = np.count_nonzero(singular_values > MIN_SINGULAR_VALUE)
        return vectors[:, rank:], vectors[:, :rank]


@dataclass(frozen=True, eq=False)
class StratifiedHypotheses:
    """The joint tests of all strata."""

    strata: list[StratumContrasts]
    design: SamplingDesign  # of the strata's rows in turn

    @classmethod
    def from_fit(
        cls,
        fit: OperatorFit,
        sample: Sample,
        factory: Callable[[OperatorFit, Sample], Contrasts] = make_contrasts,
    ) -> Self:
        common, strata, indices = fit.whitened_moments.whitening, [], []
        for rows, stratum_fit in iterate_testable_strata(fit, sample):
            own = stratum_fit.whitened_moments.whitening
            maps = own.loadings @ common.matrix, common.loadings @ own.matrix
            strata.append(StratumContrasts(factory(stratum_fit, sample.take(rows)), *maps))
            indices.append(rows)
        tested = sample.take(np.concatenate(indices))
        size = sum(stratum.contrasts.effective_size for stratum in strata)
        weights = tested.weights
        if has_sampling_weights(tested):
            # Each stratum counts by its effective size, whatever its total weight.
            parts = [s.contrasts.weights * s.contrasts.effective_size for s in strata]
            weights = np.concatenate(parts)
        fraction = strata[0].contrasts.sampling_fraction
        return cls(strata, SamplingDesign(replace(tested, weights=weights), size, fraction))

    def test_rank(self, rank: int, is_quick: bool = False) -> QuadraticFormTest:
        basis, complement = np.split(self.eigenvectors, [rank], axis=1)
        splits = [stratum.split_directions(basis) for stratum in self.strata]
        terms = self._compute_terms(splits, None)
        if rank:
            terms = self._project_out_rotation(terms, splits, basis, complement)
        return compute_quadratic_form_test(terms, is_quick=is_quick)

    def test_coordinates(
        self, tested: FloatArray, kept: FloatArray, dimension: int | None = None
    ) -> QuadraticFormTest:
        splits = [stratum.split_directions(kept) for stratum in self.strata]
        return compute_quadratic_form_test(self._compute_terms(splits, dimension))

    @cached_property
    def eigenvectors(self) -> FloatArray:
        """Those of the pooled moments, in the common coordinates."""
        return self.pool_moments([s.contrasts.moments for s in self.strata]).spectrum[1]

    def pool_moments(self, moments: list[ContrastMoments]) -> ContrastMoments:
        """Concatenate one set of moments per stratum, in the common coordinates."""
        maps = [stratum.to_common for stratum in self.strata]
        return _pool_moments(moments, maps, self._proportions, len(maps[0]))

    @cached_property
    def _proportions(self) -> list[float]:
        return [s.contrasts.effective_size / self.design.effective_size for s in self.strata]

    def _compute_terms(self, splits: list[Split], dimension: int | None) -> StackedTerms:
        parts = [
            compute_coordinate_terms(stratum.contrasts, *split, dimension)
            for stratum, split in zip(self.strata, splits, strict=True)
        ]
        squared_mean = float(np.dot(self._proportions, [part.squared_mean for part in parts]))
        explained = np.empty((self.design.sample.n_rows, 0))
        return StackedTerms(self.design, squared_mean, parts, self._proportions, explained)

    def _project_out_rotation(
        self, terms: StackedTerms, splits: list[Split], basis: FloatArray, complement: FloatArray
    ) -> StackedTerms:
        """Remove from the terms what rotating the shared `basis` toward `complement` explains."""
        gram_matrices, gradients, row_gradients = [], [], []
        for stratum, (tested, kept), part, proportion in zip(
            self.strata, splits, terms.parts, self._proportions, strict=True
        ):
            covariances = stratum.contrasts.moments.compute_covariances
            left = tested.T @ stratum.from_common @ complement
            right = np.linalg.pinv(kept.T @ stratum.from_common @ basis) @ covariances(kept, kept)
            gram_matrices.append(proportion * np.kron(left.T @ left, right @ right.T))
            gradients.append(proportion * (left.T @ covariances(tested, kept) @ right.T).ravel())
            outer = (part.w @ left)[:, :, None] * (part.b @ right.T)[:, None, :]
            row_gradients.append(outer.reshape(len(outer), -1))
        whitening = compute_whitening_matrix(np.sum(gram_matrices, axis=0), atol=ROUNDING_TOLERANCE)
        explained = float(np.sum((np.sum(gradients, axis=0) @ whitening) ** 2))
        return replace(
            terms,
            squared_mean=terms.squared_mean - explained,
            explained=np.vstack(row_gradients) @ whitening,
        )


@dataclass(frozen=True, eq=False)
class StackedTerms:
    """The terms of several strata, orthogonal except for the part that a fit `explained`."""

    design: SamplingDesign
    squared_mean: float
    parts: list[RowTerms]
    proportions: list[float]
    explained: FloatArray
    bias = 0.0  # the parts are coordinate terms, which have none

    @cached_property
    def inflation(self) -> float:
        """A regression in each small stratum shrinks the null spread as much as the mean."""
        weights = np.hstack(
            [p.design.variance_weights * p.design.effective_size for p in self.parts]
        )
        norms, corrected = self.squared_norms
        return float(weights @ corrected) / max(float(weights @ norms), TINY)

    @cached_property
    def squared_norms(self) -> tuple[FloatArray, FloatArray]:
        # Each stratum fits its own mean beyond the common one.
        pairs = [
            np.array(part.compute_corrected_norms(fraction / part.design.effective_size)) / fraction
            for part, fraction in zip(self.parts, self.proportions, strict=True)
        ]
        norms, corrected = np.hstack(pairs)
        explained_norms = compute_row_dots(self.explained, self.explained)
        unexplained = np.maximum(1 - explained_norms / np.maximum(norms, TINY), 0)
        return norms * unexplained, corrected * unexplained

    def compute_corrected_norms(self) -> tuple[FloatArray, FloatArray]:
        norms, corrected = self.squared_norms
        return norms, correct_for_leverage(corrected, 1 / self.design.effective_size)

    def compute_inner_products(self, rows: IntArray) -> FloatArray:
        products = -self.explained[rows] @ self.explained[rows].mT
        for part, (local, scales) in zip(self.parts, self._locate_rows(rows), strict=True):
            if rows.ndim > 1:
                scales = scales[..., None]
                products += part.compute_inner_products(local) * scales * scales.mT
            elif len(inside := np.flatnonzero(scales)):
                block = part.compute_inner_products(local[inside]) * scales[inside[0]] ** 2
                products[np.ix_(inside, inside)] += block
        return np.asarray(products)

    def compute_totals(self, rows: IntArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        pairs = [
            part.compute_totals(local, weights * scales)
            for part, (local, scales) in zip(self.parts, self._locate_rows(rows), strict=True)
        ]
        positive, negative = zip(*pairs, strict=True)
        explained = (weights[:, None] @ self.explained[rows])[:, 0]
        return np.hstack(positive), np.hstack([*negative, explained])

    def _locate_rows(self, rows: IntArray) -> list[tuple[IntArray, FloatArray]]:
        """Return for each part the rows' indices in it, and their scale: 0 in other strata."""
        located, start = [], 0
        for part, proportion in zip(self.parts, self.proportions, strict=True):
            local = np.clip(rows - start, 0, len(part.w) - 1)
            located.append((local, (local == rows - start) / np.sqrt(proportion)))
            start += len(part.w)
        return located


def _pool_moments(
    moments: list[ContrastMoments], maps: Sequence[FloatArray], proportions: list[float], r: int
) -> ContrastMoments:
    slopes, curvatures = [np.empty((r, 0))], [np.empty((0, r, r))]
    for each, to_common, proportion in zip(moments, maps, proportions, strict=True):
        # Every stratum gets the same noise per row.
        scaled = to_common / np.sqrt(np.vdot(to_common, to_common) / r)
        slopes.append(np.sqrt(proportion) * scaled @ each.slopes)
        curvatures.append(np.sqrt(proportion) * scaled @ each.curvatures @ scaled.T)
    return ContrastMoments(np.hstack(slopes), np.concatenate(curvatures))


def _has_varying_response(whitened: WhitenedMoments) -> bool:
    if whitened.moments.slice_sums is not None and not whitened.n_contrasts:
        return False
    if whitened.moments.response is None:
        return True
    response = whitened.standardized.response
    return bool(response.variance > RANK_RTOL * response.mean**2)

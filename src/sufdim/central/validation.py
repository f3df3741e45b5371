"""Cross-validation in which no step of a fold's fit sees its held-out responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.central.curves import CurveBasis
from sufdim.central.data import GOLDEN_RATIO
from sufdim.central.extension import extend_rows
from sufdim.central.families import GaussianFeatures
from sufdim.central.pipeline import (
    FitOptions,
    PathEntry,
    SearchResult,
    Solution,
    extend_search,
    fit_curves,
    fit_solution,
)
from sufdim.central.prediction import PredictiveModel
from sufdim.central.search import add_direction
from sufdim.central.subspace import (
    apply_spline,
    assemble_model,
    compute_components,
    fit_link,
    make_spline_transform,
)
from sufdim.data import Sample, draw_row_indices, hash_rows
from sufdim.utils.errors import InputError
from sufdim.utils.parallel import limit_blas_threads
from sufdim.utils.progress import track_progress
from sufdim.utils.stats import compute_midranks
from sufdim.utils.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class _ModelAssembler:
    """Turns a fold's fits, whose row indices refer to `sample`, into models of its `train` rows."""

    sample: Sample
    train: Sample
    origin: PathEntry

    def assemble(self, candidate: Candidate, bases: tuple[CurveBasis, ...]) -> PredictiveModel:
        fit = candidate.fit
        spline = make_spline_transform(fit, bases)
        train = apply_spline(self.train, spline)
        mean, components = compute_components(train, candidate, fit.dimension)
        if isinstance(fit.model.family, GaussianFeatures):
            return replace(fit_link(train, components), spline=spline)
        return assemble_model(self.sample, fit, spline, mean, components)


@dataclass(frozen=True, eq=False)
class Fold:
    """Models that were fitted to the rows `train_indices`, and never saw `test_indices`.

    Attributes
    ----------
    models : tuple of PredictiveModel
        One for each dimension from 0.
    selected : PredictiveModel
        At the dimension that the fold chose, or at `n_components`.
    """

    train_indices: IntArray
    test_indices: IntArray
    models: tuple[PredictiveModel, ...]
    selected: PredictiveModel
    _assembler: _ModelAssembler | None = None

    def iterate_curved_models(self) -> Iterator[PredictiveModel]:
        """Yield models with curves from dimension 1 upwards, or none if no predictor is curved."""
        if self._assembler is None or (result := fit_curves(*self._assembler.origin)) is None:
            return
        candidate, bases = result
        yield self._assembler.assemble(candidate, bases)
        while candidate.fit.dimension < len(candidate.space.data.z):
            candidate = add_direction(candidate, is_required=True)
            yield self._assembler.assemble(candidate, bases)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The folds of a sample. Those of a large sample need not cover all its rows."""

    folds: tuple[Fold, ...]

    @property
    def indices(self) -> IntArray:
        """The held-out rows, in the order of `predict`."""
        return np.concatenate([fold.test_indices for fold in self.folds])

    def predict(self, sample: Sample, dimension: int | None = None) -> FloatArray:
        """Return held-out means or class probabilities, by default at each fold's own dimension."""
        parts = []
        for fold in self.folds:
            model = fold.selected if dimension is None else fold.models[dimension]
            test = sample.take(fold.test_indices)
            predict = model.predict_proba if model.n_classes else model.predict
            parts.append(predict(test.predictors, test.strata))
        return np.concatenate(parts)


class FoldSplits(NamedTuple):
    """The training and the held-out rows of each fold.

    `first_mask` marks the rows that the first fold's fit must not see, if it can share a search.
    """

    indices: list[tuple[IntArray, IntArray]]
    first_mask: BoolArray | None = None


def split_folds(sample: Sample, n_folds: int = 3, random_state: int = 0) -> FoldSplits:
    """Split the rows into folds that do not depend on their order.

    Clusters and copies of a row stay together, serial blocks are interleaved, and classes are
    stratified. Large samples are subsampled.
    """
    if sample.n_rows > config.HUGE_SAMPLE_ROWS:
        rows = draw_row_indices(
            sample.n_rows, config.HUGE_SAMPLE_ROWS, random_state, sample.clusters
        )
        splits = split_folds(sample.take(rows), n_folds, random_state).indices
        return FoldSplits([(rows[train], rows[test]) for train, test in splits])
    labels, keys = _assign_folds(sample, n_folds, random_state)
    shuffled = np.argsort(keys, kind="stable")
    folds: list[tuple[IntArray, IntArray]] = []
    limit = int(np.clip(sample.n_rows // 5, *config.CV_ROW_RANGE))
    for fold in range(labels.max() + 1):
        is_test = labels[shuffled] == fold
        folds.append((np.sort(shuffled[~is_test][:limit]), np.sort(shuffled[is_test][:limit])))
    can_share = sample.n_rows > config.MAX_FULL_SEARCH_ROWS
    return FoldSplits(folds, np.asarray(labels == 0) if can_share else None)


def _assign_folds(sample: Sample, n_folds: int, random_state: int) -> tuple[IntArray, FloatArray]:
    """Return each row's fold, and a random key that the rows of a cluster share."""
    clusters = sample.find_copies() if sample.clusters is None else sample.clusters
    units = (
        np.arange(sample.n_rows)
        if clusters is None
        else np.unique(clusters, return_inverse=True)[1]
    )
    columns = sample.columns
    # Hashes of ranks do not depend on the units. A few columns suffice to tell rows apart.
    ranks = [
        compute_midranks(column)
        for column in (*columns[:-2][: config.MAX_DIMENSION], *columns[-2:])
    ]
    keys = np.bincount(units, hash_rows(ranks, random_state) >> np.uint64(40)) % 2**24
    if clusters is None:
        keys += np.argsort(np.argsort(hash_rows(columns))) / sample.n_rows
    response = sample.response
    classes: FloatArray = np.zeros(len(keys))
    if (
        response.event is not None
        or response.classes is not None
        or len(np.unique(response.values)) == 2
    ):
        outcomes = response.values if response.event is None else response.event
        classes = np.bincount(units, outcomes.reshape(len(units), -1)[:, 0]) / np.bincount(units)
    positions = np.argsort(np.lexsort([keys, classes]))
    # Runs of serial blocks would have to be extrapolated to, so the folds take turns.
    labels = ((np.arange(len(keys)) if sample.is_serial else positions) % n_folds)[units]
    # Equal rows have equal hashes, so a subsample by hash would take or leave them all together.
    return labels, (positions * GOLDEN_RATIO % 1)[units]


@limit_blas_threads()
def cross_validate(
    sample: Sample,
    options: FitOptions,
    dimension: int,
    splits: Sequence[tuple[IntArray, IntArray]],
    solution: Solution | None = None,
) -> CrossValidation:
    """Fit the folds of `splits`, each with its own priors, starts and curves.

    A fold also selects its own dimension, up to `dimension`. If the search of `solution` excluded
    the rows of `FoldSplits.first_mask`, the first fold continues it.
    """
    folds: list[Fold] = []
    for train, test in track_progress(splits, "Cross-validating"):
        search = solution.search if solution and solution.search.is_held_out and not folds else None
        folds.append(_fit_fold(sample, train, test, options, dimension, search))
    return CrossValidation(tuple(folds))


def _fit_fold(
    sample: Sample,
    train: IntArray,
    test: IntArray,
    options: FitOptions,
    dimension: int,
    search: SearchResult | None,
) -> Fold:
    rows = sample.take(train)
    marginal = fit_link(rows, np.empty((0, sample.predictors.n_columns)))
    constant = Fold(train, test, (marginal,) * (dimension + 1), marginal)
    if not dimension:
        return constant
    if search is None:
        try:
            sample, solution = rows, fit_solution(rows, replace(options, max_components=dimension))
        except InputError:
            return constant  # The response or all predictors are constant on these rows.
    else:
        search = replace(search, options=replace(search.options, max_components=dimension))
        is_train = np.isin(search.data.row_indices, train)
        solution = extend_search(search, search.data.take(np.flatnonzero(is_train)))
    selected, assembler = solution.selected, _ModelAssembler(sample, rows, solution.search.origin)
    candidates = [entry.upper for entry in solution.entries]
    while len(candidates) < min(dimension, config.MAX_DIMENSION, len(candidates[-1].space.data.z)):
        candidates.append(add_direction(candidates[-1], is_required=True))
    models = [marginal]
    for candidate in candidates[: max(dimension, selected.fit.dimension)]:
        data = candidate.fit.data
        if candidate.fit.dimension == selected.fit.dimension:
            candidate = selected
        elif data.is_subsample and len(data.z) == len(selected.fit.data.z):
            candidate = extend_rows(candidate, selected.fit.data)
        models.append(assembler.assemble(candidate, solution.search.curve_bases))
    chosen = models[selected.fit.dimension]
    models += models[-1:] * dimension
    return Fold(train, test, tuple(models[: dimension + 1]), chosen, assembler)

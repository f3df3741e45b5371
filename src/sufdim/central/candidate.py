"""A fit at one dimension, with the views of it that proposals and tests need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sufdim.central import config
from sufdim.central.data import TrainingData
from sufdim.central.families import Family, GaussianFeatures, LocationScale
from sufdim.central.features import ResponseFeatures
from sufdim.central.initialization import (
    LeastSquaresFit,
    SearchSpace,
    find_fourier_direction,
    propose_directions,
    select_best_start,
)
from sufdim.central.linalg import whiten_variables
from sufdim.central.optimizer import Fit, select_best_fit, start_fit
from sufdim.central.residual_tests import (
    compute_directional_p_value,
    compute_high_dimensional_p_value,
    compute_linear_p_value,
    compute_omnibus_p_value,
    compute_test_residuals,
)
from sufdim.central.simple_starts import shrink_proposal
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray


@dataclass(frozen=True, eq=False)
class Search:
    """The rows, response features and families that the fits at all dimensions share."""

    data: TrainingData
    families: list[Family]
    features: ResponseFeatures

    @classmethod
    def from_data(cls, data: TrainingData, families: list[Family]) -> Self:
        search = cls(data, families, ResponseFeatures.from_data(data))
        if not len(search.feature_values):
            raise InputError("response_varies_only_in_outliers")
        return search

    @cached_property
    def feature_values(self) -> FloatArray:
        return self.features.evaluate(self.data.y)

    def replace_data(self, data: TrainingData) -> Self:
        """Return the search with the same features and families on other rows."""
        return replace(self, data=data)

    def fit_null(self) -> Candidate:
        """Fit dimension 0."""
        directions = np.empty((len(self.data.z), 0))
        start = LeastSquaresFit.from_directions(self.data, self.feature_values, directions)
        return Candidate(self, select_best_fit(self.start_families(start, directions)))

    def start_families(
        self, start: LeastSquaresFit, directions: FloatArray, previous: Fit | None = None
    ) -> list[Fit]:
        """Start each remaining family."""
        curves = None if previous is None else previous.model.curves
        families = self.list_remaining_families(previous) or [self.make_feature_family(start)]
        return [start_fit(self.data, family, directions, curves=curves) for family in families]

    def list_remaining_families(self, previous: Fit | None) -> list[Family]:
        """Return the families, except those whose transform has lost at a lower dimension.

        An omitted direction can make a transform look better, so the plain response has two tries.
        """
        if previous and previous.dimension > (kept := previous.model.family.is_transformed):
            return [family for family in self.families if family.is_transformed == kept]
        return self.families

    def make_feature_family(self, start: LeastSquaresFit) -> GaussianFeatures:
        """Model the variates that a least squares fit explains beyond chance."""
        is_reliable = start.reliability > config.MIN_VARIATE_RELIABILITY
        count = max(int(is_reliable.sum()), start.dimension, 1)
        count = min(count, config.MAX_VARIATES, len(self.feature_values))
        n_candidates = len(self.feature_values) if start.dimension else count
        features = self.features.combine(start.axes.T[:count])
        return GaussianFeatures(features, start.unexplained[:count], n_candidates)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fit, with the least squares view of its directions that proposals and tests need."""

    search: Search
    fit: Fit

    @cached_property
    def _data(self) -> TrainingData:
        data, z = self.fit.data, self.fit.linearization.z
        return data if z is data.z else replace(data, z=z)

    @cached_property
    def _targets(self) -> FloatArray:
        # Features of a censored time also depend on the predictors of the censoring.
        if self._data.event is not None:
            return whiten_variables(self.fit.residuals[:1], self._data.weights)
        return self.search.feature_values

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace.from_data(
            self._data,
            self.fit.model.directions,
            self.fit.residuals if self.search.families else self._targets,
        )

    @cached_property
    def view(self) -> LeastSquaresFit:
        return self.fit_least_squares(self.space.project(self.fit.linearization.u))

    @cached_property
    def test_residuals(self) -> FloatArray:
        return compute_test_residuals(self.view)

    @cached_property
    def p_value(self) -> float:
        """For the hypothesis that the fit's directions are sufficient."""
        if self.fit.dimension >= len(self.space.data.z):
            return 1.0
        if self.space.is_complete:
            return compute_omnibus_p_value(self.view, self.test_residuals, self.view.complement[1])
        return compute_high_dimensional_p_value(self.view, self.test_residuals, self._data.z)

    @property
    def is_noise_free(self) -> bool:
        """Whether the fit leaves nothing that a further direction could explain."""
        family, eta = self.fit.model.family, self.fit.linearization.eta
        return (
            self.fit.dimension > 0
            and isinstance(family, LocationScale)
            and family.is_noise_free(eta)
        )

    @property
    def can_be_screened(self) -> bool:
        """Whether the moments of the scores can propose the next direction."""
        # They are much cheaper than smoothing, but do not single out one of many predictors.
        is_narrow = len(self.fit.data.z) <= config.MAX_SEARCH_RANK
        return bool(self.fit.dimension and self.search.families and is_narrow)

    @property
    def has_linear_signal(self) -> bool:
        """Whether an ordinary regression rejects dimension 0."""
        if self.fit.dimension or not self.space.is_complete or any(self._data.omitted_counts):
            return False
        return (
            compute_linear_p_value(self.view, self.test_residuals[0])
            < config.CONFIRMATION_LEVEL / 2
        )

    @property
    def has_residual_signal(self) -> bool:
        return not self.is_noise_free and self.p_value < config.RESIDUAL_SIGNAL_LEVEL

    @cached_property
    def guided_start(self) -> FloatArray:
        """The fit's directions with the one that its own residuals suggest."""
        return self.extend(self.fit.residuals)

    @cached_property
    def least_squares_start(self) -> LeastSquaresFit:
        """The best fit of one more direction that uses neither a family nor a prior."""
        dimension, view = self.fit.dimension, self.view
        proposals = propose_directions(view, view.residuals)
        new = [*proposals[: 3 if dimension < 2 else 1, :, 0]]
        if dimension < config.MAX_SUBTLE_DIMENSION:
            new.append(find_fourier_direction(view, view.residuals[: 3 if dimension else 6])[0])
        if dimension:
            index = self.guided_start[:, -1:].T @ self.fit.linearization.z
            new.append(self.space.project(index)[:, 0])
        else:
            new += [*proposals[2, :, 1:2].T]
        min_gain = view.gain - len(view.directions) if dimension else -np.inf
        return select_best_start(view, [np.c_[view.directions, b] for b in new], min_gain)

    def fit_least_squares(self, directions: FloatArray) -> LeastSquaresFit:
        return LeastSquaresFit.from_directions(self.space.data, self._targets, directions)

    def test_index(self, u: FloatArray) -> float:
        """Test the combination of the indices `u` that is farthest from the fit's."""
        weights, own = self._data.weights, self.view.smoother.u
        u = whiten_variables(u, weights)
        outside = u - (u * self._data.proportions) @ own.T @ own
        index = np.linalg.eigh((outside * weights) @ outside.T)[1][:, -1] @ outside
        return compute_directional_p_value(self.view, self.test_residuals, index)

    def extend(self, residuals: FloatArray) -> FloatArray:
        """Return the fit's directions with the one that these residuals suggest."""
        proposal = self.space.matrix @ propose_directions(self.view, residuals)[0, :, :1]
        if self.fit.dimension and self.fit.data.has_sparse_prior:
            proposal = shrink_proposal(self.fit, proposal)
        return np.hstack([self.fit.model.directions, proposal])

    def restart(self, directions: FloatArray, family: Family | None = None) -> Fit:
        """Start at other directions from the fit's parameter values."""
        return start_fit(self.fit.data, family or self.fit.model.family, directions, self.fit)

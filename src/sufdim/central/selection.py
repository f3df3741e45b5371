"""The choice among the dimensions."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.central.families import ExponentialTilt, GaussianFeatures, LocationScale
from sufdim.central.initialization import (
    LeastSquaresFit,
    propose_directions,
)
from sufdim.central.linalg import whiten_variables
from sufdim.central.optimizer import Fit, run_fisher_scoring, select_best_fit
from sufdim.central.search import add_direction, drop_direction, get_penalty
from sufdim.utils.types import FloatArray


def compute_gain_ratio(lower: Fit, upper: Fit) -> float:
    """Return the gain in log evidence of `upper`, as a multiple of the penalty per direction."""
    return (upper.log_evidence - lower.log_evidence) / get_penalty(lower.dimension)


def is_confirmed(lower: Candidate, upper: Candidate) -> bool:
    """Test the new direction without a working model, which can gain merely from more terms."""
    ratio = compute_gain_ratio(lower.fit, upper.fit)
    level = config.CONFIRMATION_LEVEL * float(np.clip(ratio, 1, config.CLEAR_GAIN_RATIO)) ** 2
    if isinstance(upper.fit.model.family, GaussianFeatures):
        level = config.RESIDUAL_SIGNAL_LEVEL / 2
    if lower.test_index(upper.fit.linearization.u) >= level:
        return False
    # That test ignores the search, in which many predictors or a misfit of the noise can win.
    is_suspect = not lower.fit.dimension or not lower.space.is_complete
    if not is_suspect or _is_decisive(lower, upper.fit):
        return True
    return lower.p_value < config.SUFFICIENCY_LEVEL


def _is_decisive(lower: Candidate, upper: Fit) -> bool:
    """Tell whether the gain in evidence is beyond what a search can find in noise."""
    fit, limit = lower.fit, upper.log_evidence - config.DECISIVE_GAIN
    if fit.data.is_wide or fit.log_evidence >= limit:
        return False
    if fit.dimension or not lower.search.families:
        return True
    # The longer fit may merely have found a better form for the noise.
    rival = lower.restart(fit.model.directions, upper.model.family).keep_form()
    return run_fisher_scoring(rival, config.TRIAL_STEPS).log_evidence < limit


@dataclass(frozen=True, eq=False)
class Path:
    """The fits from dimension 0 upwards, and the dimension that they support."""

    candidates: list[Candidate]
    dimension: int

    @property
    def selected(self) -> Candidate:
        return self.candidates[self.dimension]


def compute_surplus(candidates: list[Candidate]) -> FloatArray:
    """Return the cumulative gain ratio less 1 per direction, from dimension 0."""
    ratios = [compute_gain_ratio(a.fit, b.fit) - 1 for a, b in pairwise(candidates)]
    return np.cumsum([0.0, *ratios])


def select_dimension(candidates: list[Candidate], max_dimension: int, required: int | None) -> Path:
    """Add directions to the given fits while they pay, then drop those that are not confirmed."""
    candidates = list(candidates)
    while len(candidates) <= max_dimension and len(candidates) <= len(candidates[-1].space.data.z):
        if not required:
            if candidates[-1].is_noise_free:
                break
            surplus = compute_surplus(candidates)
            lag = len(candidates) - 1 - int(surplus.argmax())
            # Two directions can matter only together, so look past a first one that does not pay.
            can_skip = lag == 1 and len(candidates) <= 3 and candidates[-2].has_residual_signal
            if lag and not can_skip:
                break
        candidates.append(add_direction(candidates[-1], bool(required)))
        lower, upper = (candidate.fit for candidate in candidates[-2:])
        # A fit to a subsample is only a start, so it is improved only where the choice is close.
        is_settled = upper.data.is_subsample and not (
            1 < compute_gain_ratio(lower, upper) < config.CLEAR_GAIN_RATIO
        )
        if lower.dimension and upper.log_evidence > lower.log_evidence and not is_settled:
            candidates[-2] = drop_direction(candidates[-1], candidates[-2])
    if required:
        return Path(candidates, min(required, len(candidates) - 1))
    dimension = int(compute_surplus(candidates).argmax())
    while dimension and not is_confirmed(*candidates[dimension - 1 : dimension + 1]):
        dimension = int(compute_surplus(candidates[:dimension]).argmax())
    if dimension < min(2, len(candidates) - 1):
        # The evidence pays for a flexible link, so it can miss a weak effect that the test sees.
        current, upper = candidates[dimension], candidates[dimension + 1].fit
        level = config.CONFIRMATION_LEVEL
        # A weak second direction in a subsample is left for more rows to decide.
        is_plausible = not dimension or (
            upper.log_evidence > current.fit.log_evidence and not upper.data.is_subsample
        )
        if current.has_linear_signal or (
            is_plausible
            and current.p_value < level
            and current.test_index(upper.linearization.u) < level
        ):
            dimension += 1
    return Path(candidates, dimension)


def find_path(candidates: list[Candidate], max_dimension: int, required: int | None) -> Path:
    """Continue the selection from these fits, then look for effects that the families miss."""
    path, search = select_dimension(candidates, max_dimension, required), candidates[0].search
    # Predictors that were screened, or that can fit any response, can also fit any shape.
    data = search.data
    if not search.families or data.event is not None or data.is_wide or any(data.omitted_counts):
        return path
    dimension = path.dimension - bool(required)
    is_open = not required or compute_gain_ratio(*(c.fit for c in path.candidates[-2:])) < 1
    if (
        dimension < min(max_dimension, len(path.candidates) - 1, config.MAX_SUBTLE_DIMENSION)
        and is_open
    ):
        upper = _add_shape_direction(path.candidates[dimension])
        if upper is not None:
            return Path([*path.candidates[: dimension + 1], upper], dimension + 1)
    return path


def _add_shape_direction(lower: Candidate) -> Candidate | None:
    """Return the fit with one more direction that moves only the shape of the noise, if any."""
    fit, family = lower.fit, lower.fit.model.family
    if not isinstance(family, LocationScale) or family.is_noise_free(fit.linearization.eta):
        return None
    tilt, weights = ExponentialTilt(family), fit.data.weights
    shapes = whiten_variables(tilt.compute_shape_features(fit.y, fit.linearization.eta), weights)
    shapes = whiten_variables(np.clip(shapes, -2.5, 2.5), weights)
    start = np.c_[lower.view.directions, propose_directions(lower.view, shapes)[0, :, :1]]
    best = LeastSquaresFit.from_directions(lower.space.data, shapes, start).refine(3, fit.dimension)
    if best.leave_one_out_gain < config.SHAPE_GAIN + len(start) / 2:
        return None
    directions = np.c_[fit.model.directions, lower.space.matrix @ best.directions[:, -1]]
    if lower.test_index(directions.T @ fit.linearization.z) > config.CONFIRMATION_LEVEL:
        return None
    upper = select_best_fit([lower.restart(directions, tilt)], fit.log_evidence)
    if compute_gain_ratio(fit, upper) < 1:
        return None
    if fit.dimension:
        # The shape may already vary with the known directions.
        tilted = run_fisher_scoring(lower.restart(fit.model.directions, tilt), config.MAX_STEPS)
        fit = max(fit, tilted, key=lambda candidate: candidate.log_evidence)
    level = config.RESIDUAL_SIGNAL_LEVEL
    is_supported = (
        compute_gain_ratio(fit, upper) > 1 and lower.test_index(upper.linearization.u) < level
    )
    return Candidate(lower.search, upper) if is_supported else None

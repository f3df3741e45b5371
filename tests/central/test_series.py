"""Series with too few independent blocks for the evidence to decide."""

import numpy as np
import pytest

from sufdim import CentralSubspace
from sufdim.central.pipeline import FitOptions, fit_solution
from sufdim.central.series import decide_dependence
from sufdim.data import detect_clusters, validate_sample

pytestmark = pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")


def count_detections(draw, count):
    fits = (
        CentralSubspace(max_components=1).fit(*draw(np.random.default_rng(seed)))
        for seed in range(count)
    )
    return sum(fit.dimension_ for fit in fits)


def test_unrelated_random_walks_get_no_direction():
    def draw(rng):
        walks = rng.normal(size=(200, 21)).cumsum(axis=0)
        return walks[:, 1:], walks[:, 0]

    assert count_detections(draw, 8) <= 1


def test_a_relation_between_random_walks_is_found():
    def draw(rng):
        walks = rng.normal(size=(200, 4)).cumsum(axis=0)
        return walks[:, 1:], walks[:, 1] + walks[:, 0]

    assert count_detections(draw, 6) == 6


@pytest.mark.parametrize("seed", range(3))
def test_joins_of_unrelated_series_select_no_direction(seed):
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(4, 75, 4)).cumsum(axis=1) + 15 * rng.normal(size=(4, 1, 4))
    rows = walks.reshape(300, 4)
    sample = detect_clusters(validate_sample(rows[:, 1:], rows[:, 0]))[0]
    first = fit_solution(sample, FitOptions(max_components=1)).entries[0].upper
    assert not decide_dependence(sample, first, is_selected=False)

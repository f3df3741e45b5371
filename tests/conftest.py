import gc
import math
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Most objects belong to modules, and searching them for cycles takes a twentieth of the run.
gc.set_threshold(50_000)


@pytest.fixture
def without_cross_validation(monkeypatch):
    """Skip the held-out scores, which take most of the time, as too few rows would."""
    monkeypatch.setattr("sufdim.analysis.held_out.MIN_ROWS", math.inf)


@pytest.fixture(scope="session")
def shared():
    """The directory of public data and reference results beside the checkout, if there is one."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("no shared directory beside the checkout")
    return directory

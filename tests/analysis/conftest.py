import numpy as np
import pandas as pd
import pytest

import sufdim

HOSTILE = '<script>alert("x")</script> $\\frac{$ \x1b[31m'


@pytest.fixture(scope="session")
def table():
    """Skewed predictors, a category, and a response that is linear in their logarithms."""
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(500, 3)) @ (np.eye(3) * 0.3 + 0.4)
    frame = pd.DataFrame(np.exp(logs), columns=["dose", "mass", "age"])
    frame["site"] = rng.choice(["north", "south", "west"], 500)
    frame["y"] = logs[:, 0] + logs[:, 1] + (frame.site == "west") + 0.3 * rng.normal(size=500)
    return frame


@pytest.fixture(scope="session")
def report(table):
    return sufdim.analyze(table, "y", power_transform=True)


@pytest.fixture(scope="session")
def hostile_report():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=[HOSTILE, "_b", "身長", "d"])
    classes = (frame[HOSTILE] > 0) + 2 * (frame._b.abs() > 0.7)
    frame["<i>y</i>"] = np.array(["<b>a", "_b", "$c$", "d&"])[classes]
    return sufdim.analyze(frame, "<i>y</i>")

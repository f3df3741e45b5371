"""The analysis and `transform` through every interface, and growth with ten times the rows.

Run as ``python -m benchmarks.speed.workflow [interfaces] [start-up] [growth]``.
"""

import compileall
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.ensemble import RandomForestRegressor

import sufdim
from benchmarks.common import measure_peak_megabytes, measure_seconds, print_table
from benchmarks.peers import STATSMODELS

TESTS = ["dimension_test", "predictor_tests", "backward_elimination", "ladle", "augmentation"]
TESTS += ["stability", "loadings", "importance", "slice_sensitivity"]


def draw_problem(n, p):
    """Correlated, skewed predictors, and a response with effects on its mean and its spread."""
    rng = np.random.default_rng(7)
    Z = rng.gamma(6, size=(n, p)) / 6**0.5 - 6**0.5
    y = np.tanh(Z[:, 0]) * 3 + np.exp(Z[:, 1] / 2) * rng.logistic(size=n) / 3
    return Z @ (np.eye(p) + 0.2) + 20, y


def run_command(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def list_interfaces(X, y, directory):
    """Yield each interface's name with the arguments of `analyze`."""
    frame = pl.DataFrame({**{f"x{j}": column for j, column in enumerate(X.T)}, "y": y})
    frame.write_csv(directory / "data.csv", float_precision=6)
    frame.write_parquet(directory / "data.parquet")
    yield "row-major", (X, y)
    yield "column-major", (np.asfortranarray(X), y)
    yield "pandas", (pd.DataFrame({c.name: c.to_numpy() for c in frame}), "y")
    yield "polars", (frame, "y")
    yield "CSV", (directory / "data.csv", "y")
    yield "Parquet", (directory / "data.parquet", "y")


def time_analysis(n, p, directory):
    X, y = draw_problem(n, p)
    if n < 10_000:
        name, reference_seconds = (
            "forest",
            measure_seconds(lambda: RandomForestRegressor().fit(X, y)),
        )
    else:
        name, reference_seconds = (
            "statsmodels",
            sum(measure_seconds(partial(f, X, y), 0.3) for f in STATSMODELS.values()),
        )
    report, shape = sufdim.analyze(X, y), f"{n:,} x {p}"
    for interface, arguments in list_interfaces(X, y, directory):
        time = measure_seconds(partial(sufdim.analyze, *arguments))
        scoring = measure_seconds(partial(report.transform, arguments[0]), 0.3)
        yield shape, interface, time, f"{time / reference_seconds:.2f} x {name}", scoring
    model, file = directory / "model.json", directory / "data.csv"
    time = measure_seconds(
        partial(run_command, "-m", "sufdim", "analyze", file, "-y", "y", "--save", model)
    )
    scoring = measure_seconds(partial(run_command, "-m", "sufdim", "transform", model, file))
    yield shape, "command, CSV", time, f"{time / reference_seconds:.2f} x {name}", scoring


def time_start_up(directory):
    compileall.compile_dir(Path(sufdim.__file__).parent, quiet=1)  # as an installation does
    X, y = draw_problem(200, 8)
    line = X[:, 0] + np.random.default_rng(0).normal(size=len(X))
    for name, response in {"one": line, "two": y}.items():
        pd.DataFrame(X).add_prefix("x").assign(y=response).to_csv(directory / name, index=False)
    one, two = (["-m", "sufdim", "analyze", directory / name, "-y", "y"] for name in ("one", "two"))
    commands = {
        "`import sklearn.base`": ["-c", "import sklearn.base"],
        "`import sufdim`": ["-c", "import sufdim"],
        "`sufdim --help`": ["-m", "sufdim", "--help"],
        "`sufdim analyze`, 200 rows, one direction": one,
        "the same with `--html`": [*one, "--html", directory / "report.html"],
        "`sufdim analyze`, 200 rows, two directions": two,
        "that with `--html`": [*two, "--html", directory / "report.html"],
    }
    rounds = [
        [measure_seconds(partial(run_command, *c), 0) for c in commands.values()] for _ in range(5)
    ]
    times = np.min(rounds, axis=0)
    return zip(commands, times, times / times[0], strict=True)


def list_calls(X, y):
    """Yield every estimator's fit, and each test and check, as calls without arguments."""
    for name in ["SIR", "SAVE", "PHD", "DirectionalRegression", "CUME", "IHT", "IRE", "SparseSIR"]:
        yield f"{name}().fit", partial(getattr(sufdim, name)().fit, X, y)
    central, save = sufdim.CentralSubspace().fit(X, y), sufdim.SAVE(2).fit(X, y)
    yield "CentralSubspace().fit", partial(central.fit, X, y)
    yield "transform", partial(save.transform, X)
    yield "SAVE coordinate_test", partial(save.coordinate_test, X, y, 3)
    for method in TESTS:
        yield f"SAVE {method}", partial(getattr(save, method), X, y)
    for method in ["predictor_tests", "stability"]:
        yield f"CentralSubspace {method}", partial(getattr(central, method), X, y)
    yield "check_conditions", partial(sufdim.check_conditions, X, central.components_)
    yield "check_sufficiency", partial(sufdim.check_sufficiency, X, y, central.components_)
    yield "analyze", partial(sufdim.analyze, X, y)
    yield "to_html", sufdim.analyze(X, y).to_html


def time_growth():
    sizes = [draw_problem(n, 15) for n in (700, 70_000, 700_000)]
    for calls in zip(*(list_calls(*data) for data in sizes), strict=True):
        small, middle, large = (1000 * measure_seconds(call, 0.3) for _, call in calls)
        memory = measure_peak_megabytes(calls[-1][1]) / (sizes[-1][0].nbytes / 1e6)
        yield calls[0][0], small, middle, large, large / middle, memory


def main(sections):
    warnings.simplefilter("ignore", sufdim.SufdimWarning)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if "interfaces" in sections:
            print_table(
                "The whole analysis, beside a random forest or statsmodels' three bare fits",
                ["n x p", "interface", "analyze, s", "ratio", "transform, s"],
                (
                    row
                    for shape in [(500, 10), (1_000_000, 20)]
                    for row in time_analysis(*shape, directory)
                ),
            )
        if "start-up" in sections:
            header = ["command", "s", "x `import sklearn.base`"]
            print_table("Start-up", header, time_start_up(directory))
    if "growth" in sections:
        print_table(
            "Defaults at p = 15, in ms",
            ["call", "n = 700", "70,000", "700,000", "growth for 10x", "extra memory / X"],
            time_growth(),
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["interfaces", "start-up", "growth"])

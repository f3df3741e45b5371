"""The analyze, transform and predict commands."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import sufdim
from sufdim.cli import main


def run_command(*arguments, **options):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False, **options)


@pytest.fixture
def file(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    frame.assign(Y=frame.a + 0.3 * rng.normal(size=100)).to_csv(tmp_path / "d.csv", index=False)
    return tmp_path / "d.csv"


def test_json_and_standard_input_give_what_python_gives(file):
    expected = sufdim.analyze(file, "Y").to_dict()
    assert json.loads(run_command("analyze", file, "--response", "y", "--json").stdout) == expected
    piped = run_command("analyze", "-", "-y", "Y", "--json", input=file.read_bytes())
    assert json.loads(piped.stdout) == expected


def test_from_a_file_to_a_page_a_model_and_scores(file, tmp_path):
    model, page = tmp_path / "m.json", tmp_path / "r.html"
    result = run_command("analyze", file, "-y", "Y", "--save", model, "--html", page)
    assert "What matters most for predicting Y is a." in " ".join(result.stdout.split())
    assert page.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")
    scores = pd.read_csv(io.StringIO(run_command("transform", model, file, "--keep", "Y").stdout))
    assert list(scores) == ["Y", "score1"]
    assert_allclose(scores[["score1"]], sufdim.load(model).transform(file))
    output = run_command("predict", model, file, "--interval", 0.8, "--keep", "Y").stdout
    predictions, loaded = pd.read_csv(io.StringIO(output)), sufdim.load(model)
    assert list(predictions) == ["Y", "prediction", "lower", "upper"]
    assert_allclose(predictions.prediction, loaded.predict(file))
    assert_allclose(predictions[["lower", "upper"]], loaded.predict_quantiles(file, [0.1, 0.9]))
    assert "--interval must be" in run_command("predict", model, file, "--interval", 90).stderr


def test_predicted_classes_with_an_unseen_category(file, tmp_path):
    frame = pd.read_csv(file).assign(site=np.resize(["n", "s"], 100))
    frame.assign(Y=np.where(frame.Y > 0, "=up", "down")).to_csv(file, index=False)
    run_command("analyze", file, "-y", "Y", "--save", tmp_path / "m.json")
    new = "a,b,c,site\n3,0,0,n\n0,0,0,e\n-3,0,0,s\n"
    result = run_command("predict", tmp_path / "m.json", "-", input=new)
    actual = pd.read_csv(io.StringIO(result.stdout))
    assert actual.prediction.fillna("").tolist() == ["'=up", "", "down"]
    assert actual["probability_down"].round().fillna(-1).tolist() == [0, -1, 1]
    assert "1 row" in result.stderr


@pytest.mark.usefixtures("without_cross_validation")
def test_findings_name_flags_and_python_names_parameters(file):
    frame = pd.read_csv(file)[:60]
    frame.assign(Y=np.digitize(frame.Y, [-1, 1])).to_csv(file, index=False)
    assert "the --categorical option" in run_command("analyze", file, "-y", "Y", "--json").stdout
    assert "the categorical option" in str(sufdim.analyze(file, "Y").findings)


@pytest.mark.usefixtures("without_cross_validation")
def test_a_failed_write_still_prints_the_report(file, tmp_path):
    result = run_command("analyze", file, "-y", "Y", "--html", tmp_path)
    assert result.exit_code == 1
    assert "Recommendation:" in result.stdout
    assert "Cannot write" in result.stderr


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252"])
def test_terminals_without_unicode(file, encoding):
    pd.read_csv(file)[:60].rename(columns={"a": "身長"}).to_csv(file, index=False)
    result = CliRunner(charset=encoding).invoke(main, ["analyze", str(file), "-y", "Y"])
    assert result.exit_code == 0
    assert "R²" in result.stdout
    assert r"\u8eab\u9577" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-y", "Yy"], "Did you mean 'Y'"),
        ([], "--response"),
        (["-y", "Y", "--html", "{file}"], "would overwrite"),
        (["-y", "Y", "--save", "{file}.d/m.json"], "directory does not exist"),
        (["-y", "Y", "--save", "{file}.json", "--save-method", "dr"], "no directions from 'dr'"),
        (["-y", "Y", "--n-slices", "many"], "--n-slices must be"),
        (["--example", "wine"], "either a FILE or --example"),
    ],
)
@pytest.mark.usefixtures("without_cross_validation")
def test_errors_are_messages_and_write_nothing(file, arguments, message):
    before = file.read_bytes()
    result = run_command("analyze", file, *(argument.format(file=file) for argument in arguments))
    assert result.exit_code != 0
    assert message in result.stderr
    assert [path.read_bytes() for path in file.parent.iterdir()] == [before]


@pytest.mark.parametrize("arguments", [["--help"], ["analyze", "{file}", "-y", "Y"]])
def test_slow_libraries_are_not_loaded(file, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sufdim"]
    command += [argument.format(file=file) for argument in arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy.f2py.crackfortran", "unittest"}
    assert not loaded & {"sklearn", "sympy", "matplotlib", "scipy.stats", "pandas", "pytest"}


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("ais", "LBM"),
        ("banknote", "Status"),
        ("concrete", "Concrete Compressive Strength"),
        ("mussels", "M"),
    ],
)
def test_public_data(shared, name, response, tmp_path):
    # The threshold is for new rows like these. In file order, concrete is held out in blocks.
    path = tmp_path / "shuffled.csv"
    pd.read_csv(shared / f"data/{name}.csv").sample(frac=1, random_state=0).to_csv(
        path, index=False
    )
    actual = json.loads(run_command("analyze", path, "-y", response, "--json").stdout)
    assert actual["dimension"] >= 1
    assert actual["prediction"]["reduced"] > 0.8

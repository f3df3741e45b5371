import os
from datetime import date, datetime
from decimal import Decimal

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pyarrow import feather

from sufdim import InputError
from sufdim.cli.reading import reading_options
from sufdim.io import PredictorEncoding, ReadOptions, check_not_input, write_table

SCORES = np.array([[1 / 3, -2e-300], [np.nan, np.nan], [1e22, 5.0]])
LABELS = np.array(['a "b", c', "é", "d;e"], dtype=object)
BLOCKS = [{'i"d': LABELS[k], "u": SCORES[k, 0], "v": SCORES[k, 1]} for k in (slice(2), slice(2, 3))]


@pytest.mark.parametrize("name", ["a.csv", "it's [1].TSV", "a.csv.gz", "it's [1].parquet"])
def test_round_trip(name, tmp_path):
    path = tmp_path / name
    write_table(BLOCKS, path)
    if name.endswith("parquet"):
        frame = pd.read_parquet(path)
    else:
        frame = pd.read_csv(path, sep="\t" if "TSV" in name else ",")
    assert frame['i"d'].tolist() == LABELS.tolist()
    np.testing.assert_array_equal(frame[["u", "v"]], SCORES)
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_score_is_not_a_blank_line(capsys):
    write_table([{"u": np.array([1.5, np.nan, 2.0])}])
    assert capsys.readouterr().out == 'u\n1.5\n""\n2.0\n'


def test_text_stays_text(capsys):
    cells = np.array(["=1+1", " @a", "-5", "-x", "\x1b[0m", "a\u00a0b", ""], dtype=object)
    write_table([{"+a": cells, "u": np.zeros(7)}])
    written = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()]
    assert written == ["'+a", "'=1+1", "' @a", "-5", "'-x", r"\x1b[0m", "a\u00a0b", ""]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("failure", [InputError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file(name, failure, write_file):
    def iterate_blocks():
        yield BLOCKS[0]
        raise failure

    path = write_file("old", name)
    with pytest.raises(failure):
        write_table(iterate_blocks(), path)
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "old")


def test_output_never_overwrites_the_input(write_file, tmp_path):
    path = write_file("x", "data/a.csv")
    (tmp_path / "soft.csv").symlink_to(path)
    os.link(path, tmp_path / "hard.csv")
    for output in (path, tmp_path / "soft.csv", tmp_path / "hard.csv"):
        with pytest.raises(InputError, match="overwrite"):
            check_not_input(output, [None, path])
    with pytest.raises(InputError, match="change the input"):
        check_not_input(path.with_name("scores.parquet"), [path.parent])
    check_not_input(path.with_name("b.csv"), [path, path.parent, "-"])


def test_reading_options():
    received = []

    @click.command()
    @click.argument("file")
    @reading_options
    def run_command(file, reading):
        received.append((file, reading))

    arguments = ["f", "--decimal", "comma", "--separator", "tab", "--skip-rows", "1, 9"]
    CliRunner().invoke(run_command, arguments, catch_exceptions=False)
    assert received == [("f", ReadOptions(decimal=",", separator="\t", skip_rows=[1, 9]))]
    assert CliRunner().invoke(run_command, ["f", "--skip-rows", "x"]).exit_code == 2


@pytest.mark.parametrize("name", ["a.feather", "a.parquet.gz", "a.xlsx", "a.csv.zip", "a.dta"])
def test_unknown_suffix_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_table(BLOCKS, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_output_never_overwrites_a_part(tmp_path):
    for name in ("lake", "elsewhere"):
        (tmp_path / name).mkdir()
        pd.DataFrame({"x": [1]}).to_parquet(tmp_path / name / "000_0")
    (tmp_path / "lake/site=b").symlink_to(tmp_path / "elsewhere")
    for name in ("lake/000_0", "elsewhere/000_0", "elsewhere/new.parquet"):
        with pytest.raises(InputError, match="change the input"):
            check_not_input(tmp_path / name, [tmp_path / "lake", {"x": [1]}])


def copy_columns(source, names, output):
    blocks = PredictorEncoding.from_numeric_names(["x"]).iterate_blocks(source, keep=names)
    write_table((block.kept for block in blocks), output)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_kept_columns_keep_their_values_and_types(tmp_path, suffix):
    table = pa.table(
        {
            "x": pa.array([1.5, None, 2], pa.float32()),
            "id": [10**18 + 1, None, 10**18 + 2],
            "count": pa.array([1, None, 2], pa.int32()),
            "zip": ["02134", None, " 7"],
            "flag": [True, None, False],
            "day": [date(2024, 1, 31), None, date(1999, 2, 1)],
            "moment": [datetime(2024, 1, 31, 8, 5, 1, 7), None, datetime(1999, 2, 1)],
        }
    )
    if suffix == "parquet":
        table = table.append_column("price", [[Decimal("12345678901234567.10"), None, Decimal(1)]])
    (pq.write_table if suffix == "parquet" else feather.write_feather)(table, tmp_path / "in")
    copy_columns(tmp_path / "in", table.column_names, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(table)
    copy_columns(tmp_path / "in", "id,count", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [
        "id,count",
        f"{10**18 + 1},1",
        ",",
        f"{10**18 + 2},2",
    ]


def test_kept_text_becomes_numbers_only_without_loss(write_file, tmp_path):
    path = write_file("x,id,zip,version\n1.5,1000000000000000001,02134,1.10\n2,,10027,1.2\n")
    copy_columns(path, "x,id,zip,version", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "x": [1.5, 2],
        "id": [10**18 + 1, None],
        "zip": ["02134", "10027"],
        "version": ["1.10", "1.2"],
    }

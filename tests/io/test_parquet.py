import pickle

import numpy as np
import pandas as pd
import pytest

from sufdim import InputError
from sufdim.data import Sample
from sufdim.io import (
    ColumnRoles,
    ReadStatistics,
    SampleBlock,
    open_dataset,
    parquet,
)


@pytest.fixture
def directory(tmp_path):
    """Parts with an empty one first, and a class and a level that only the last one has."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    x[[4, 17]] = np.nan
    labels = np.r_[np.tile(["b", "c"], 13), ["a"] * 4]
    frame = pd.DataFrame({"x": x, "g": labels[::-1], "h": labels, "k": np.arange(30) % 3})
    frame["y"] = labels
    for k, rows in {0: slice(0), 2: slice(10), 9: slice(0), 10: slice(10, 26)}.items():
        frame[rows].to_parquet(tmp_path / f"part.{k}.parquet")
    frame[26:].iloc[:, ::-1].to_parquet(tmp_path / "part.11.parquet")
    (tmp_path / "_SUCCESS").touch()
    return tmp_path, frame


def concatenate_blocks(blocks):
    return SampleBlock(Sample.concatenate([block.sample for block in blocks]), ReadStatistics())


def list_contents(block):
    sample = block.sample
    arrays = (
        sample.predictors.to_array(),
        sample.response.values,
        sample.strata,
        block.sample.clusters,
    )
    return [
        array.tolist() for array in (*arrays, block.sample.row_numbers)
    ], sample.response.classes


def test_blocks_and_parts_equal_the_whole(directory, monkeypatch):
    path, frame = directory
    roles = ColumnRoles("y", given="k,g", groups="k")
    whole = open_dataset(frame, roles)
    expected = list_contents(whole.load())
    assert expected[1] == ("a", "b", "c")
    dataset = open_dataset(path, roles)
    for _ in range(2):
        assert list_contents(concatenate_blocks(list(dataset.iterate_blocks()))) == expected
    assert dataset.findings == whole.findings
    assert list_contents(open_dataset(path, roles).load()) == expected
    monkeypatch.setattr(parquet, "PART_CELLS", 35)
    dataset = open_dataset(path, roles)
    blocks = [
        b
        for part in pickle.loads(pickle.dumps(dataset.list_parts()))
        for b in part.iterate_blocks()
    ]
    assert len(blocks) == 6
    assert list_contents(concatenate_blocks(blocks)) == expected
    dataset.record_statistics(sum((block.statistics for block in blocks), ReadStatistics()))
    assert dataset.findings == whole.findings


def test_parts_of_other_types_and_sizes_are_loaded_whole(tmp_path, read_columns):
    dd = pytest.importorskip("dask.dataframe")
    parts = [pd.DataFrame({"x": [7], "y": [1]}), pd.DataFrame({"x": [0.5, 0.1] * 4, "y": range(8)})]
    for k, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{k}.parquet")
    assert (
        read_columns(tmp_path)
        == read_columns(dd.from_map(pd.DataFrame, parts))
        == pd.concat(parts).to_dict("list")
    )


def test_a_pass_without_predictors(directory):
    path, frame = directory
    block = concatenate_blocks(
        list(open_dataset(path, ColumnRoles("y")).iterate_blocks(predictors=False))
    )
    assert block.sample.predictors.n_columns == 0
    assert block.sample.response.values.tolist() == ["abc".index(y) for y in frame["y"]]


def test_dask_partitions(directory):
    dd = pytest.importorskip("dask.dataframe")
    frame, roles = directory[1], ColumnRoles("y", given="g", groups="k")
    expected = list_contents(open_dataset(frame, roles).load())
    dataset = open_dataset(dd.from_pandas(frame, npartitions=3), roles)
    assert list_contents(dataset.load()) == expected
    blocks = [dataset.design.read_block(frame[k : k + 10], k) for k in (0, 10, 20)]
    assert list_contents(concatenate_blocks(blocks)) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.assign(x=[1, 2, np.inf, 4]), r"infinite.* row 3 of .*part\.12"),
        (lambda part: part.assign(x=["1", "oops", "3", "4"]), r"'oops' in row 2 of .*part\.12"),
        (lambda part: part.drop(columns="x"), r"no column 'x' in .*part\.12"),
    ],
)
def test_a_bad_part_is_named(change, message, directory):
    path, frame = directory
    change(frame[:4]).to_parquet(path / "part.12.parquet")
    with pytest.raises(InputError, match=message):
        list(open_dataset(path, ColumnRoles("y")).iterate_blocks())


def test_columns_in_directory_names(directory, read_columns):
    path, frame = directory
    frame.to_parquet(path / "by site", partition_cols=["h"])
    assert read_columns(path / "by site", predictors="h")["h=b"] == [0] * 4 + [1] * 13 + [0] * 13


def test_parts_are_known_by_content(tmp_path, read_columns):
    frame = pd.DataFrame({"x": np.arange(30.0) % 7, "y": np.arange(30.0) % 4})
    for k, name in enumerate(["0.parquet", "1.parquet.gzip", "2_0"]):
        frame[10 * k : 10 * k + 10].to_parquet(tmp_path / name, index=False)
    (tmp_path / "README").write_text("notes")
    assert read_columns(tmp_path) == read_columns(frame)


def test_a_column_named_file_row_number_does_not_choose_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "PART_CELLS", 2_000)
    x = np.random.default_rng(0).integers(10_000, size=2_500)
    pd.DataFrame({"file_row_number": x, "y": x % 7}).to_parquet(tmp_path / "t.parquet")
    parts = open_dataset(tmp_path / "t.parquet", ColumnRoles("y")).list_parts()
    read_columns = [
        block.sample.predictors.columns[0] for part in parts for block in part.iterate_blocks()
    ]
    assert len(parts) == 3 and np.array_equal(np.concatenate(read_columns), x)


def test_symbolic_links_to_parts_are_followed(tmp_path, read_columns):
    frame = pd.DataFrame({"x": np.arange(12) % 5, "y": np.arange(12) % 7})
    for name, rows in {"lake/site=a": frame[:6], "elsewhere": frame[6:]}.items():
        (tmp_path / name).mkdir(parents=True)
        rows.to_parquet(tmp_path / name / "part.parquet", index=False)
    (tmp_path / "lake/site=b").symlink_to(tmp_path / "elsewhere")
    assert read_columns(tmp_path / "lake")["site=b"] == [0] * 6 + [1] * 6
    for target, message in [("lake", "count twice"), ("elsewhere", "twice"), ("absent", "broken")]:
        (tmp_path / "lake/link").symlink_to(tmp_path / target)
        with pytest.raises(InputError, match=message):
            read_columns(tmp_path / "lake")
        (tmp_path / "lake/link").unlink()


def test_a_column_of_later_parts_is_not_dropped(tmp_path, read_columns):
    frame = pd.DataFrame({"x": np.arange(6) % 5, "y": np.arange(6) % 4})
    frame.to_parquet(tmp_path / "0.parquet")
    frame.assign(late=1.5).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(InputError, match=r"no column 'late' in .*0\.parquet"):
        read_columns(tmp_path)
    assert len(read_columns(tmp_path, exclude="late")["y"]) == 12


def test_a_stored_index_is_used_only_by_name(tmp_path, read_columns):
    index = pd.Index([5, 3, 8, 1, 9, 4], name="dose")
    pd.DataFrame({"x": [1, 2] * 3, "y": range(6)}, index).to_parquet(tmp_path / "t.parquet")
    dataset = open_dataset(tmp_path / "t.parquet", ColumnRoles("y"))
    assert dataset.design.encoding.names == ("x",)
    assert "dose as the table's stored index" in dataset.findings[0].message
    assert read_columns(tmp_path / "t.parquet", predictors="dose")["dose"] == index.tolist()

"""One table has one meaning as a pandas, Polars, Arrow or Dask frame, and as Parquet or Feather."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from sufdim import InputError
from sufdim.io import ColumnRoles, ReadOptions, open_dataset

N = 40
ORDER = ["low", "unused", "mid", "high"]


def draw_choices(rng, values):
    return rng.permutation(np.resize(values, N))


COLUMN_FACTORIES = {
    "float32": lambda rng: pd.Series(rng.normal(size=N), dtype="float32"),
    "integer": lambda rng: pd.Series(rng.integers(0, 9, N), dtype="Int64"),
    "boolean": lambda rng: pd.Series(draw_choices(rng, [True, False]), dtype="boolean"),
    "text": lambda rng: pd.Series(draw_choices(rng, ["u", "v", "w"])),
    "category": lambda rng: pd.Series(draw_choices(rng, ["10", "20", "7"]), dtype="category"),
    "ordered": lambda rng: pd.Series(
        pd.Categorical(draw_choices(rng, ["high", "low", "mid"]), ORDER, ordered=True)
    ),
    "duration_s": lambda rng: pd.Series(rng.integers(0, 500, N).astype("m8[s]")),
    "duration_us": lambda rng: pd.Series(rng.integers(0, 10**9, N).astype("m8[us]")),
    "period": lambda rng: pd.Series(pd.PeriodIndex(draw_choices(rng, ["2020-01", "2021-03"]), "M")),
    "year": lambda rng: pd.Series(pd.PeriodIndex(draw_choices(rng, ["2020", "2021"]), "Y")),
    "moment": lambda rng: pd.Series(
        draw_choices(rng, ["2020-01-01 00:00", "2020-01-02 10:30"]), dtype="M8[ms]"
    ),
    "zoned": lambda rng: pd.Series(
        draw_choices(rng, ["2020-01-01", "2020-07-02"]), dtype="M8[us]"
    ).dt.tz_localize("Europe/Paris"),
}
TEMPORAL = {"period", "year", "moment", "zoned"}


def convert_to_polars(frame):
    """Convert, keeping the order of categories, which Polars stores only in an Enum."""
    table = pl.from_arrow(pa.Table.from_pandas(frame, preserve_index=False))
    return table.cast({"ordered": pl.Enum(ORDER)} if "ordered" in frame else {})


def make_variants(frame, directory):
    frame.to_parquet(directory / "pandas.parquet")
    feather.write_feather(pa.Table.from_pandas(frame), directory / "table.feather")
    polars = convert_to_polars(frame)
    polars.write_parquet(directory / "polars.parquet")
    arrow = pa.Table.from_pandas(frame)
    return {
        "polars": polars,
        "arrow": pa.concat_tables([arrow[:7], arrow[7:]]),
        "pandas on arrow": pd.DataFrame(
            {name: pd.arrays.ArrowExtensionArray(arrow[name]) for name in frame}
        ),
        "dask": dd.from_pandas(frame, npartitions=2, sort=False),
        "parquet from pandas": directory / "pandas.parquet",
        "parquet from polars": directory / "polars.parquet",
        "feather": directory / "table.feather",
    }


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    excluded=st.sets(st.sampled_from(sorted(COLUMN_FACTORIES)), max_size=5),
    has_index=st.booleans(),
    uses_dates=st.booleans(),
    missing=st.sampled_from(["drop", "impute"]),
)
def test_all_containers_agree(tmp_path_factory, seed, excluded, has_index, uses_dates, missing):
    rng = np.random.default_rng(seed)
    names = [name for name in COLUMN_FACTORIES if name not in excluded]
    columns = {name: COLUMN_FACTORIES[name](rng).mask(rng.random(N) < 0.03) for name in names}
    frame = pd.DataFrame({**columns, "y": rng.normal(size=N)})
    if has_index:
        frame.index = pd.Index(rng.permutation(N) * 7, name="household")
    roles = ColumnRoles("y", categorical=sorted(TEMPORAL - excluded) if uses_dates else None)
    dataset = open_dataset(frame, roles, ReadOptions(missing=missing))
    expected, encoding = dataset.load().sample, dataset.design.encoding
    assert set(encoding.columns) == set(names) - (set() if uses_dates else TEMPORAL)
    for name, data in make_variants(frame, tmp_path_factory.mktemp("variants")).items():
        actual = open_dataset(data, roles, ReadOptions(missing=missing)).load().sample
        assert actual.predictors.names == expected.predictors.names, name
        assert actual.row_numbers.tolist() == expected.row_numbers.tolist(), name
        for values in (actual.predictors.to_array(), encoding.apply(data)[actual.row_numbers - 1]):
            np.testing.assert_allclose(values, expected.predictors.to_array(), 1e-9, err_msg=name)


def test_declared_types_have_their_documented_meaning(tmp_path):
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta([1, 2, 3, 1, 2, 5], unit="h").astype("m8[ms]"),
            "code": pd.Categorical([30, 10, 30, 20, 10, 20]),
            "y": pd.Categorical(["high", "low", "mid"] * 2, ORDER, ordered=True),
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet", dd.from_pandas(frame, npartitions=2)):
        sample = open_dataset(data, ColumnRoles("y")).load().sample
        assert sample.predictors.names == ("wait", "code=20", "code=30")
        assert sample.predictors.columns[0][0] == 3600
        assert (sample.response.classes, sample.response.ordered) == (("low", "mid", "high"), True)


def test_unknown_dask_categories_are_read_from_the_rows(tmp_path):
    y = pd.Categorical(["high", "low", "mid"] * 4, ORDER, ordered=True)
    pd.DataFrame({"x": np.arange(12) % 5, "y": y}).to_parquet(tmp_path / "t.parquet")
    design = open_dataset(dd.read_parquet(tmp_path / "t.parquet"), ColumnRoles("y")).design
    assert design.classes == ("low", "mid", "high")


def test_large_integer_labels_are_not_rounded(tmp_path):
    labels = pd.array([None, *(10**18 + k // 2 for k in range(20))], dtype="Int64")
    frame = pd.DataFrame({"x": np.arange(21) % 5, "y": np.arange(21) % 4, "k": labels})
    frame.to_csv(tmp_path / "t.csv", index=False)
    variants = [frame, tmp_path / "t.csv", *make_variants(frame, tmp_path).values()]
    for data in [*variants, convert_to_polars(frame).to_dicts()]:
        clusters = open_dataset(data, ColumnRoles("y", groups="k")).load().sample.clusters
        assert np.unique(clusters, return_counts=True)[1].tolist() == [2] * 10


def test_misordered_index_is_refused():
    frame = pd.DataFrame({"x": np.arange(9.0) % 4, "z": np.arange(9.0) ** 2})
    with pytest.raises(InputError, match="index"):
        open_dataset(frame[["x"]], ColumnRoles(frame["z"][::-1]))


def test_masked_values_beside_the_table_are_missing():
    weights = np.ma.masked_greater([1e20, *[1.0] * 9], 2)
    labels = pa.array([*"uuuuuvvvv", None]).dictionary_encode()
    roles = ColumnRoles(np.arange(10) % 3, weights=weights, given=labels)
    sample = open_dataset({"x": np.arange(10) % 4}, roles).load().sample
    assert sample.row_numbers.tolist() == list(range(2, 10))


TEXT_CONTAINERS = {
    "str": lambda cells: pd.Series(cells, dtype="str"),
    "object": lambda cells: pd.Series(cells, dtype=object),
    "category": lambda cells: pd.Series(cells, dtype="category"),
    "polars": pl.Series,
    "polars categorical": lambda cells: pl.Series(cells, dtype=pl.Categorical),
    "arrow": lambda cells: pa.chunked_array([cells[:900], cells[900:]]),
    "arrow dictionary": lambda cells: pa.chunked_array([cells]).dictionary_encode(),
}


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
@pytest.mark.parametrize("na_values", [None, ["b"]])
def test_long_text_columns_read_as_lists_of_their_cells_do(container, na_values):
    rng = np.random.default_rng(0)
    cells = rng.choice(np.array(["a", "b", "é", " a", "", None]), 3000).tolist()
    cells[-1], y = "late", rng.normal(size=3000)
    actual, expected = (
        open_dataset({"g": column, "y": y}, ColumnRoles("y"), ReadOptions(na_values=na_values))
        .load()
        .sample.predictors
        for column in (TEXT_CONTAINERS[container](cells), np.array(cells, dtype=object))
    )
    assert actual.names == expected.names
    assert np.array_equal(actual.to_array(), expected.to_array())

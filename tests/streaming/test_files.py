"""Streamed files give what the same rows give in memory."""

import numpy as np
import pandas as pd
import pytest

from sufdim import InputError
from sufdim.data import PredictorMatrix
from sufdim.io import ColumnRoles, Dataset, ReadOptions, open_dataset
from sufdim.moments import RequiredMoments, Slicing
from sufdim.operators import OPERATORS, OperatorFit
from sufdim.streaming import open_source

pytestmark = pytest.mark.usefixtures("small_samples")
DROP_MISSING = ReadOptions(missing="drop")
ALL_MOMENTS = RequiredMoments.SLICES | RequiredMoments.CURVATURE


@pytest.fixture
def table(data):
    return pd.DataFrame(data[0], columns=list("abcd")).assign(y=data[1])


@pytest.fixture
def open_stream(tmp_path_factory, monkeypatch):
    """Write a table as Parquet parts, one of them empty, or as CSV, and open it as a stream."""

    def write_and_open(table, cuts=(700, 700, 2900), csv=False, **roles):
        path = tmp_path_factory.mktemp("parts")
        if csv:
            table.to_csv(path := path / "all.csv", index=False, float_format="%.17g")
        for k, rows in enumerate([] if csv else np.split(np.arange(len(table)), cuts)):
            table.iloc[rows].to_parquet(path / f"part-{k}.parquet", index=False)
        with monkeypatch.context() as patch:
            patch.setattr("sufdim.streaming.source.MAX_LOADED_BYTES", 0)
            return open_source(
                open_dataset(path, ColumnRoles(**{"response": "y", **roles}), DROP_MISSING)
            )

    return write_and_open


@pytest.fixture
def passes(monkeypatch):
    """Record whether each finished pass read the predictors."""
    completed, blocks = [], Dataset.iterate_blocks

    def record_pass(self, predictors=True):
        yield from blocks(self, predictors)
        completed.append(predictors)

    monkeypatch.setattr(Dataset, "iterate_blocks", record_pass)
    return completed


def assert_same_operators(source, table, names, **roles):
    memory = open_source(
        open_dataset(table, ColumnRoles(**{"response": "y", **roles}), DROP_MISSING)
    )
    assert (source.kind, memory.kind) == ("file", "memory")
    for operator in map(OPERATORS.get, names):
        fits = [
            OperatorFit(operator, s.summarize(operator.required_moments, Slicing()))
            for s in (source, memory)
        ]
        np.testing.assert_allclose(fits[0].eigenvalues, fits[1].eigenvalues, atol=1e-10)
        np.testing.assert_allclose(
            fits[0].compute_components(1), fits[1].compute_components(1), atol=1e-9
        )
    assert (source.n_rows, source.findings) == (memory.n_rows, memory.findings)


@pytest.mark.parametrize("csv", [False, True])
@pytest.mark.usefixtures("each_slicing_method")
def test_every_operator_on_sorted_rows(open_stream, table, csv):
    assert_same_operators(open_stream(table.sort_values("y"), csv=csv), table, OPERATORS)


@pytest.mark.parametrize(
    "roles",
    [
        {"weights": "w", "exclude": "g"},
        {"given": "g", "exclude": "w"},
        {"response": "g"},
        {"response": "y,a", "given": "g"},
    ],
    ids=repr,
)
@pytest.mark.usefixtures("each_slicing_method")
def test_roles_with_a_level_only_in_the_last_part(open_stream, table, roles):
    table = table.assign(
        w=np.arange(3000) % 4 / 3, g=np.repeat(["u", "v", "late"], [1500, 1450, 50])
    )
    assert_same_operators(open_stream(table, **roles), table, ["sir", "save"], **roles)


def test_one_read_gives_the_operators_and_the_sample(open_stream, table, passes):
    source = open_stream(table)
    source.summarize(ALL_MOMENTS, Slicing())
    assert (source.n_rows, source.sample.predictors.n_rows, source.findings) == (3000, 500, [])
    assert passes == [False, True]


@pytest.mark.parametrize(
    ("first_missing_row", "expected"), [(0, [True] * 2), (900, [False, True, True])]
)
@pytest.mark.usefixtures("each_slicing_method")
def test_incomplete_rows_do_not_move_the_edges(
    open_stream, table, passes, first_missing_row, expected
):
    table.loc[(table.y > 1) & (table.index % 3 == 0) & (table.index >= first_missing_row), "b"] = (
        np.nan
    )
    assert_same_operators(open_stream(table), table, ["save"])
    assert passes == expected


def test_the_sample_ignores_order_and_chunking(open_stream, table):
    sources = [
        open_stream(table),
        open_stream(table.sort_values("y"), cuts=[5]),
        open_stream(table[::-1], csv=True),
    ]
    for source in sources:
        np.testing.assert_array_equal(
            source.sample.predictors.to_array(), sources[0].sample.predictors.to_array()
        )
    rows = table.iloc[sources[0].row_numbers - 1]
    np.testing.assert_array_equal(rows[list("abcd")], sources[0].sample.predictors.to_array())
    np.testing.assert_array_equal(rows.y, sources[0].sample.response.values)


def test_the_sample_has_full_size_when_most_rows_are_incomplete(open_stream, table):
    table.loc[table.index % 4 > 0, "b"] = np.nan
    actual, expected = open_stream(table).sample, open_stream(table.dropna(), cuts=[]).sample
    assert actual.predictors.n_rows == 500
    np.testing.assert_array_equal(actual.response.values, expected.response.values)


def test_map_predictors_changes_every_row_and_keeps_the_sample(open_stream, table):
    def take_logarithm(rows):
        return PredictorMatrix((*rows.columns[:3], np.log(rows.columns[3])), rows.labels)

    source = open_stream(table)
    assert_same_operators(
        source.map_predictors(take_logarithm), table.assign(d=np.log(table.d)), ["save", "phd"]
    )
    np.testing.assert_array_equal(
        source.map_predictors(take_logarithm).row_numbers, source.row_numbers
    )
    assert_same_operators(source, table, ["phd"])
    table.loc[2950, "d"] = -1
    with pytest.raises(InputError, match="'d' is undefined in row 2951"):
        open_stream(table).map_predictors(take_logarithm).summarize(ALL_MOMENTS, Slicing())


def test_the_highest_rows_are_selected_from_all_after_a_transform(open_stream, table):
    def negate_columns(rows):
        return PredictorMatrix(tuple(-column for column in rows.columns), rows.labels)

    for source in (open_stream(table), open_source(open_dataset(table, ColumnRoles("y")))):
        actual = source.map_predictors(negate_columns).find_top_rows(
            lambda sample: sample.predictors.columns[0], 5
        )
        np.testing.assert_array_equal(actual.row_numbers - 1, table.a.nsmallest(5).index)


def test_a_bad_value_names_its_file_and_row(open_stream, table):
    table.loc[2950, "c"] = np.inf
    with pytest.raises(InputError, match=r"'c'.* row 51 of .*part-3\.parquet"):
        open_stream(table).summarize(ALL_MOMENTS, Slicing())


def test_an_event_too_rare_for_the_sample_is_not_called_constant(open_stream, table):
    # A lone event is missed by five samples in six.
    sources = (open_stream(table.assign(y=1.0 * (table.index == k))) for k in range(10))
    with pytest.raises(InputError, match="too rarely"):
        all(source.is_sampled for source in sources)


def test_a_constant_response_is_refused(open_stream, table):
    with pytest.raises(InputError, match="response is constant"):
        open_stream(table.assign(y=1.5)).summarize(ALL_MOMENTS, Slicing())


@pytest.mark.parametrize(("step", "expected_rows"), [(3, 3000), (20, 2955)])
@pytest.mark.parametrize("is_dask", [False, True])
def test_late_missing_values_are_treated_as_in_memory(
    table, tmp_path, monkeypatch, is_dask, step, expected_rows
):
    table.loc[2100::step, "b"] = np.nan
    table.to_parquet(path := tmp_path / "rows.parquet")
    memory = open_source(open_dataset(table, ColumnRoles("y")))
    monkeypatch.setattr("sufdim.streaming.source.MAX_LOADED_BYTES", 0)
    data = pytest.importorskip("dask.dataframe").from_pandas(table, 3) if is_dask else path
    source = open_source(open_dataset(data, ColumnRoles("y")))
    assert (source.n_rows, source.findings) == (expected_rows, memory.findings)
    actual, expected = (s.summarize(ALL_MOMENTS, Slicing()).whitening for s in (source, memory))
    np.testing.assert_allclose(actual.scales, expected.scales)

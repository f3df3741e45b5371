"""Dask input gives what the same rows give in memory."""

import json
import os
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.base import clone

import sufdim
from sufdim import CUME, IHT, IRE, PHD, SAVE, SIR, InputError
from sufdim.cli import main
from sufdim.io import ColumnRoles, ReadOptions, open_dataset
from sufdim.moments import RequiredMoments, Slicing
from sufdim.operators import OPERATORS, OperatorFit
from sufdim.streaming import dask_tasks, map_rows_lazily, open_source

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

CHUNKS = (0, 700, 0, 1, 2199, 100)


def to_dask_array(array):
    return da.from_array(array, chunks=(CHUNKS, *[3] * (array.ndim - 1)))


@pytest.fixture
def table(data):
    return pd.DataFrame(data[0], columns=list("abcd")).assign(y=data[1])


@pytest.mark.parametrize(
    "estimator",
    [SIR(), SAVE(2, shrinkage=0.1), PHD(2, "residual"), IHT(1), CUME(1), IRE(1)],
    ids=repr,
)
@pytest.mark.usefixtures("each_slicing_method")
def test_arrays_with_empty_and_split_chunks(data, assert_same_fit, estimator):
    X, y = data[0][data[1].argsort()], np.sort(data[1])
    assert_same_fit(
        clone(estimator).fit(to_dask_array(X), to_dask_array(y)), clone(estimator).fit(X, y), 1e-8
    )


@pytest.mark.parametrize("wrap", [np.asarray, list, pd.Series, lambda v: da.from_array(v, 450)])
def test_other_arguments_are_paired_by_position(data, assert_same_fit, wrap):
    X, y = data
    weights = np.where(np.arange(3000) < 700, 0, np.arange(3000) % 3)
    given = np.repeat(["v", "u", "late"], [1500, 1450, 50])
    fit = SAVE(2).fit(to_dask_array(X), wrap(y), wrap(weights), wrap(given))
    assert_same_fit(fit, SAVE(2).fit(X, y, weights, given), 1e-8)


@pytest.mark.parametrize("dtype", ["str", "category", pd.CategoricalDtype([*"zam"], ordered=True)])
def test_frames_with_a_class_only_in_the_last_partition(table, assert_same_fit, dtype):
    table = table.sort_values("y", ignore_index=True)
    table["y"] = pd.Series(np.repeat([*"zma"], [1500, 1400, 100]), dtype=dtype)
    frame, X = dd.from_pandas(table, npartitions=7), list("abcd")
    frame, table = (t[(t.a < 1) | (t.y == "z")] for t in (frame, table))  # lengths become unknown
    estimator = PHD(1) if isinstance(dtype, pd.CategoricalDtype) else SIR(2)
    fit = clone(estimator).fit(frame[X], frame.y.repartition(npartitions=3))
    assert_same_fit(fit, clone(estimator).fit(table[X], table.y), 1e-8)
    assert list(fit.feature_names_in_) == X


def test_a_parquet_frame_and_its_unknown_chunks(table, tmp_path, assert_same_fit):
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame, X = dd.read_parquet(tmp_path), list("abcd")
    expected = SAVE(2).fit(table[X], table.y)
    assert_same_fit(SAVE(2).fit(frame[X], frame.y), expected, 1e-8)
    assert_same_fit(SAVE(2).fit(frame[X].values, frame.y.values), expected, 1e-8)


def test_transform_is_lazy_and_keeps_the_kind(table):
    X = table[list("abcd")].set_axis(np.arange(3000) * 2)
    fit = SIR(2).fit(X, table.y)
    scores = fit.transform(dd.from_pandas(X, npartitions=4)).compute()
    pd.testing.assert_frame_equal(scores, fit.set_output(transform="pandas").transform(X))
    fit = SIR(2).fit(X.to_numpy(), table.y)
    lazy_scores = fit.transform(to_dask_array(X.to_numpy()))
    assert lazy_scores.chunks == (CHUNKS, (2,))
    np.testing.assert_allclose(lazy_scores.compute(), scores, atol=1e-10)
    with pytest.raises(ValueError, match="3 features"):
        fit.transform(to_dask_array(X.to_numpy()[:, :3]))


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("names", [None, ["u"]])
@pytest.mark.parametrize("is_aligned", [False, True])
def test_map_rows_lazily(table, is_frame, names, is_aligned):
    def add_columns(X, other=0):
        values = np.asarray(X)[:, 0] + np.asarray(other)
        return values if names is None else values[:, None]

    X = dd.from_pandas(table, npartitions=4) if is_frame else to_dask_array(table.to_numpy())
    actual = map_rows_lazily(add_columns, X, names, aligned=table.b if is_aligned else None)
    expected = add_columns(table, table.b if is_aligned else 0)
    np.testing.assert_array_equal(actual.compute(), expected)


@pytest.mark.parametrize("is_aligned", [False, True])
def test_lazy_labels_keep_their_type(table, is_aligned):
    def predict_labels(X, *_):
        return np.array([1, 2], dtype=object)[1 * (X.a.to_numpy() > 0)]

    X, aligned = dd.from_pandas(table, npartitions=2), table.b if is_aligned else None
    actual = map_rows_lazily(predict_labels, X, None, aligned=aligned, dtype=object).compute()
    assert actual.tolist() == predict_labels(table).tolist()


def reorder_rows(table, method):
    frame = dd.from_pandas(table.assign(key=np.arange(len(table)) % 50), npartitions=6)
    lookup = dd.from_pandas(pd.DataFrame({"key": np.arange(50), "extra": 1}), npartitions=5)
    if method == "random":
        return frame.map_partitions(
            lambda part: part.iloc[np.random.default_rng().permutation(len(part))]
        )
    return frame.merge(lookup, on="key") if method == "merge" else getattr(frame, method)("key")


@pytest.mark.parametrize("method", ["shuffle", "merge", "set_index", "sort_values", "random"])
def test_reordered_frames_keep_rows_paired(table, assert_same_fit, method):
    table = table.assign(w=1 + (table.b > table.b.median()), g=table.c > table.c.median())
    frame, X = reorder_rows(table, method), list("abcd")
    actual = SAVE(2).fit(frame[X], frame.y, frame.w, frame.g)
    assert_same_fit(actual, SAVE(2).fit(table[X], table.y, table.w, table.g), 1e-8)
    actual = PHD(1).fit_moments(sufdim.compute_moments(frame[X], frame.y))
    assert_same_fit(actual, PHD(1).fit(table[X], table.y), 1e-8)


def test_separately_shuffled_inputs_are_refused(table, assert_same_fit):
    frame, X = reorder_rows(table, "shuffle"), list("abcd")
    for arguments in [(frame[X].values, frame.y.values), (frame[X], frame.y.compute())]:
        with pytest.raises(InputError, match="cannot be paired"):
            SIR(1).fit(*arguments)
    frame = frame.persist()
    assert_same_fit(SIR(1).fit(frame[X].values, frame.y.values), SIR(1).fit(table[X], table.y))


def test_groups_and_events_reach_the_sample(data):
    groups, event = np.array([f"g{k}" for k in range(300)] * 10), data[0][:, 0] > 0
    source = open_source(*map(to_dask_array, data), groups=groups, event=to_dask_array(event))
    np.testing.assert_array_equal(source.sample.response.event, event)
    assert len(set(zip(groups, source.sample.clusters, strict=True))) == 300
    assert source.sample.clusters.max() == 299


def test_errors_name_the_row_of_the_whole_input(data):
    X, y = data
    bad = X.copy()
    bad[2950, 1] = np.nan
    for call, message in [
        (lambda: SIR(1).fit(to_dask_array(bad), y), "'x1' of X has NaN in row 2950 "),
        (lambda: SIR(1).fit(to_dask_array(X), to_dask_array(bad[:, 1])), "y has NaN in row 2950 "),
        (lambda: SIR(1).fit(X, y).transform(to_dask_array(bad)).compute(), "NaN in row 2950 "),
        (lambda: sufdim.compute_moments(to_dask_array(bad), y), "NaN in row 2950 "),
        (lambda: SIR(1).fit(to_dask_array(X), y[1:]), "3,000 rows but y has 2,999"),
        (lambda: SIR(1).fit(to_dask_array(X), y, 0 * y), "every weight is zero"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_moments_of_dask_input(data, assert_same_fit):
    assert_same_fit(
        PHD(1).fit_moments(sufdim.compute_moments(*map(to_dask_array, data))), PHD(1).fit(*data)
    )


def test_no_rows_leave_a_task_unless_the_dimension_is_chosen(data, monkeypatch):
    monkeypatch.setattr("sufdim.streaming.sampling.CandidateRows.from_block", None)
    assert SAVE(2).fit(*map(to_dask_array, data)).n_components_ == 2


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("estimator", [sufdim.CentralSubspace(1), sufdim.SparseSIR(1)], ids=repr)
def test_estimators_that_need_rows_say_that_they_sampled(data, estimator):
    with pytest.warns(sufdim.SufdimWarning, match="uniform sample of 500 of the 3,000 rows"):
        fit = clone(estimator).fit(*map(to_dask_array, data))
    assert fit.findings_[0].code == "sampled_rows"
    assert not fit.fit(data[0][:300], data[1][:300]).findings_


def assert_same_source(source, table):
    memory, save = open_source(open_dataset(table, ColumnRoles("y"))), OPERATORS["save"]
    fits = [
        OperatorFit(save, s.summarize(RequiredMoments.SLICES, Slicing())) for s in (source, memory)
    ]
    np.testing.assert_allclose(
        fits[0].compute_components(2), fits[1].compute_components(2), atol=1e-8
    )
    np.testing.assert_array_equal(source.row_numbers, memory.row_numbers)
    assert (source.kind, source.findings) == ("dask", memory.findings)


def test_a_dataset_with_categories_and_missing_values(table):
    table = table.assign(g=np.repeat(["u", "late"], [2950, 50]), b=table.b.mask(table.y > 3))
    frame = dd.from_pandas(table, npartitions=4)
    assert_same_source(open_source(open_dataset(frame, ColumnRoles("y"))), table)


def test_a_dataset_with_no_complete_row(table):
    table = table.assign(a=table.a.mask(table.y > 1), b=table.b.mask(table.y <= 1))
    with pytest.raises(InputError, match="Left out 3,000 of 3,000 rows"):
        frame = dd.from_pandas(table, npartitions=2)
        open_source(open_dataset(frame, ColumnRoles("y"), ReadOptions(missing="drop")))


def test_a_scheduler_that_does_not_answer(data, monkeypatch):
    monkeypatch.setattr(dask_tasks, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            open_source(
                *map(to_dask_array, data),
                scheduler=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}",
            )


@pytest.fixture(scope="module")
def workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.mark.usefixtures("each_slicing_method")
def test_a_scheduler_address_takes_files(workers, table, tmp_path, monkeypatch):
    table.loc[2000, "a"] = np.nan
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path / "parts", write_index=False)
    monkeypatch.chdir(tmp_path)
    dataset = open_dataset("parts", ColumnRoles("y"))
    assert_same_source(open_source(dataset, scheduler=workers.scheduler_address), table)


@pytest.mark.usefixtures("without_cross_validation")
def test_the_command_takes_a_scheduler(workers, table, tmp_path):
    table.loc[:99, ["a", "b", "y"]].to_csv(path := tmp_path / "rows.csv", index=False)
    command = ["analyze", str(path), "--response", "y", "--max-components", "1", "--json"]
    local, remote = (
        json.loads(CliRunner().invoke(main, command + more).stdout)
        for more in ([], ["--scheduler", workers.scheduler_address])
    )
    np.testing.assert_allclose(remote["directions"], local["directions"], atol=1e-8)
    eigenvalues = (report["operators"]["save"]["eigenvalues"] for report in (remote, local))
    np.testing.assert_allclose(*eigenvalues, atol=1e-8)


def test_killing_a_worker_in_mid_run_changes_nothing(workers, data, assert_same_fit, tmp_path):
    (X, y), marker_path, this_process = data, tmp_path / "killed", os.getpid()

    def exit_once(block, block_id=None):
        if block_id[0] == 9 and os.getpid() != this_process and not Path(marker_path).exists():
            Path(marker_path).touch()
            os._exit(1)
        return block

    rows = da.from_array(X, chunks=(150, 4))
    with distributed.Client(workers):
        expected = SAVE().fit(rows, y)
        actual = SAVE().fit(rows.map_blocks(exit_once, meta=X[:0]), y)
    assert marker_path.exists()
    np.testing.assert_array_equal(actual.components_, expected.components_)
    assert_same_fit(actual, SAVE().fit(X, y), 1e-8)

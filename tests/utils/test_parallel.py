"""The task pool, with and without worker threads."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import sufdim
from sufdim.utils.parallel import open_task_pool


@pytest.mark.parametrize("thread_count", [1, 2])
def test_tasks_run_once_with_the_callers_context_and_raise_on_demand(thread_count):
    thread_ids = []

    def divide(value):
        thread_ids.append(threading.get_ident())
        return np.float64(1) / value

    with (
        threadpool_limits(thread_count),
        np.errstate(divide="raise"),
        open_task_pool(True) as pool,
    ):
        get_failure = pool.submit(divide, 0)
        get_nested = pool.submit(lambda: pool.submit(divide, 4)())
        assert get_nested() == get_nested() == 0.25
        with pytest.raises(FloatingPointError):
            get_failure()
    assert [each == threading.get_ident() for each in thread_ids] == [thread_count == 1] * 2


def test_a_report_does_not_depend_on_the_thread_count(monkeypatch):
    monkeypatch.setattr("sufdim.analysis.pipeline.MIN_PARALLEL_ROWS", 0)
    X = np.random.default_rng(0).normal(size=(80, 4))
    reports = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            reports.append(
                sufdim.analyze(X[:, 1:], X[:, 1] + X[:, 0] / 2, n_components=1).to_dict()
            )
    assert reports[0] == reports[1]

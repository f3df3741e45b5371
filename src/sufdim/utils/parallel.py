"""Thread parallelism over rows and over tasks, and the limit on BLAS threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from threading import Lock
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
lazy from threadpoolctl import ThreadpoolController

# Below this many array elements, starting threads costs more than it saves.
MIN_PARALLEL_SIZE = 1_000_000
# Conventional: the limit would slow a fit to a smaller table, and BLAS gains from its threads on a
# wider one.
MIN_THREADED_BLAS_SIZE = 100_000
MAX_SERIAL_BLAS_WIDTH = 200
# Conventional: tasks hold the GIL for part of their time, so further threads would only wait.
MAX_TASK_THREADS = 4

# NumPy copies broadcast operands whose rows are shorter than its buffer, which halves their speed.
UFUNC_BUFFER_SIZE = 1024
# Just below the largest block after whose release glibc adapts its thresholds (mallopt(3)).
RETAINED_BYTES = 32_000_000

# The limit is process-wide, so overlapping callers would restore each other's values.
_limit_lock = Lock()
# The threads that BLAS had before the limit. Worker threads start with the default.
_released_threads = ContextVar("released_threads", default=1)


@cache
def _get_blas_controller() -> Any:
    # SciPy bundles a second BLAS, which a controller finds only once it is loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@cache
def _retain_freed_memory() -> None:
    """Free one large block, after which temporary arrays reuse their pages and do not fault."""
    np.empty(RETAINED_BYTES, np.uint8)


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number of threads that it was allowed before.

    On small matrices the thread pools of NumPy and SciPy contend, and on tall, thin ones BLAS
    parallelizes poorly. A nested call changes nothing and yields the same number; a call from
    another thread yields 1. It also tunes NumPy's buffer and the allocator for temporary arrays.
    """
    if not _limit_lock.acquire(blocking=False):
        yield _released_threads.get()
        return
    try:
        controller = _get_blas_controller()
        thread_count = min((each.num_threads for each in controller.lib_controllers), default=1)
        _retain_freed_memory()
        with controller.limit(limits=1), _released_threads.set(thread_count), np.errstate():
            np.setbufsize(UFUNC_BUFFER_SIZE)
            yield thread_count
    finally:
        _limit_lock.release()


def limit_blas_threads_if_tall(n_rows: int, width: int) -> AbstractContextManager[object]:
    """Limit BLAS if waking its threads would cost more than they save on a table of this shape."""
    is_tall = n_rows * width >= MIN_THREADED_BLAS_SIZE and width <= MAX_SERIAL_BLAS_WIDTH
    return limit_blas_threads() if is_tall else nullcontext()


class TaskPool:
    """Starts tasks in worker threads or, without an executor, runs each one on demand."""

    def __init__(self, executor: ThreadPoolExecutor | None = None) -> None:
        self._executor = executor

    def submit[**P, T](
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], T]:
        """Return a function that waits for the result of the call, or raises its exception."""
        call = partial(function, *args, **kwargs)
        if self._executor is None:
            return cache(call)
        context = copy_context()  # it holds `np.errstate` and the options of messages
        context.run(_released_threads.set, 1)
        return self._executor.submit(context.run, call).result


@contextmanager
def open_task_pool(is_parallel: bool) -> Iterator[TaskPool]:
    """Yield a pool that uses the threads of BLAS, if `is_parallel` and BLAS may use several.

    One task at a time may wait for tasks that it submitted.
    """
    with limit_blas_threads() if is_parallel else nullcontext(1) as thread_count:
        if thread_count < 2:
            yield TaskPool()
            return
        executor = ThreadPoolExecutor(min(thread_count, MAX_TASK_THREADS))
        try:
            yield TaskPool(executor)
        finally:
            executor.shutdown(cancel_futures=True)


def map_in_threads[S, T](function: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """Yield the results in order, using the threads that `limit_blas_threads` took from BLAS."""
    thread_count = min(_released_threads.get(), len(items))
    if thread_count < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)


def map_row_ranges[T](function: Callable[[int, int], T], n_rows: int, width: int) -> list[T]:
    """Call `function(start, stop)` on one range of rows per thread; return the results in order.

    There are at most as many threads as BLAS may use, so the user's limits hold here too.
    """
    if n_rows * width < MIN_PARALLEL_SIZE:
        return [function(0, n_rows)]
    with limit_blas_threads() as max_threads:
        thread_count = min(max_threads, n_rows, 2 * n_rows * width // MIN_PARALLEL_SIZE)
        bounds = [n_rows * k // thread_count for k in range(thread_count + 1)]
        with ThreadPoolExecutor(thread_count) as pool, _released_threads.set(1):
            other_results = pool.map(function, bounds[1:-1], bounds[2:])
            return [function(0, bounds[1]), *other_results]

"""A progress bar for long work, shown only on a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from threading import Lock

lazy from rich.console import Console
lazy from rich.progress import Progress

PROGRESS_DELAY_SECONDS = 1.0

# Bars of concurrent tasks would overwrite each other.
_bar_lock = Lock()


def track_progress[T](
    steps: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield the steps, with a bar on standard error after `PROGRESS_DELAY_SECONDS`."""
    if total is None and isinstance(steps, Sized):
        total = len(steps)
    remaining, start = iter(steps), time.monotonic()
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    for completed_count, step in enumerate(remaining, 1):
        yield step
        is_due = is_terminal and time.monotonic() - start > PROGRESS_DELAY_SECONDS
        if is_due and _bar_lock.acquire(blocking=False):
            try:
                with Progress(
                    console=Console(stderr=True), transient=True, redirect_stdout=False
                ) as bar:
                    yield from bar.track(remaining, total, completed_count, description=description)
            finally:
                _bar_lock.release()

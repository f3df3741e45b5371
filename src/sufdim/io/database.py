"""DuckDB, configured for local files, with results streamed into NumPy."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
lazy import duckdb
lazy import nanoarrow
lazy from duckdb import DuckDBPyConnection

from sufdim.data import factorize_hashes
from sufdim.io.parsing import fill_null_numbers
from sufdim.utils.errors import InputError
from sufdim.utils.types import AnyArray, IntArray

# Calibrated by benchmarks/speed/tables.py; they affect only speed.
MIN_GROUPED_ROWS = 4_000
MAX_GROUPED_BYTES = 127
MAX_GROUPED_FRACTION = 0.1

_HASH_MULTIPLIERS = np.full(MAX_GROUPED_BYTES // 8 + 1, 0x9E3779B97F4A7C15, np.uint64).cumprod()


class DatabaseError(InputError):
    """DuckDB could not read or write a file."""


def open_connection() -> DuckDBPyConnection:
    """Return a new connection, to be closed after use."""
    connection = _open_database(os.getpid()).cursor()
    # Prefetching holds whole row groups in memory, and gains nothing on a local disk.
    connection.execute("set disable_parquet_prefetching = true")
    return connection.execute("set enable_progress_bar = false")


@cache
def _open_database(_process_id: int) -> DuckDBPyConnection:
    """Open one database per process, which downloads, caches and spills nothing."""
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )


@contextmanager
def translate_duckdb_errors(key: str, path: object) -> Iterator[None]:
    """Raise DuckDB's errors under this message key, and its report of Ctrl-C as an interrupt."""
    try:
        yield
    except (duckdb.Error, RuntimeError) as error:
        if re.match(r"(query |keyboard)?interrupt", str(error), re.IGNORECASE):
            raise KeyboardInterrupt from None
        if not isinstance(error, duckdb.Error):
            raise
        reason = str(error).splitlines()[0].rstrip(".")
        raise DatabaseError(key, path=path, reason=reason) from error
    except BrokenPipeError:
        raise  # the consumer closed the pipe, as `head` does
    except OSError as error:
        raise DatabaseError(key, path=path, reason=error.strerror) from error


def quote_literal(text: str) -> str:
    """Quote text for SQL."""
    return "'" + text.replace("'", "''") + "'"


def quote_path(path: Path) -> str:
    """Quote a file to read, whose name DuckDB would otherwise expand as a glob."""
    return quote_literal(glob.escape(str(path)))


def stream_query(connection: DuckDBPyConnection, query: str) -> Iterator[list[AnyArray]]:
    """Yield the columns of a query, batch by batch."""
    try:
        for batch in nanoarrow.c_array_stream(connection.sql(query)):
            yield list(map(convert_arrow_array, batch.children))
    except RuntimeError as error:
        # The Arrow stream passes on only the text of DuckDB's errors.
        raise duckdb.Error(str(error).split("): ", 1)[-1]) from error


def convert_arrow_array(array: Any) -> AnyArray:
    """View numbers without a copy, unless nulls must become NaN. Null text becomes empty."""
    view = array.view()
    if array.schema.format == "u":
        return _decode_strings(view)
    part = slice(view.offset, view.offset + len(view))
    values = np.frombuffer(view.buffer(1), view.buffer(1).format)[part]
    if not view.null_count:
        return values
    is_valid = np.unpackbits(np.frombuffer(view.buffer(0), np.uint8), bitorder="little")[part]
    return fill_null_numbers(values, is_valid == 0)


def _decode_strings(view: Any) -> AnyArray:
    offsets = np.frombuffer(view.buffer(1), np.int32)[view.offset :][: len(view) + 1]
    data = np.frombuffer(view.buffer(2), np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    if (groups := _group_equal_strings(data, offsets)) is not None:
        rows, codes = groups
        bounds = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        cells = [str(data[start:stop], "utf-8", "surrogateescape") for start, stop in bounds]
        strings: AnyArray = np.array(cells, object).take(codes)
        return strings
    # UTF-8 never contains the byte 255, so it can delimit the cells. NUL is faster if it is absent.
    delimiter = b"\0" if data.all() else b"\xff"
    joined = np.insert(data, offsets[1:], ord(delimiter)).tobytes()
    cells = joined.decode(errors="surrogateescape").split(
        delimiter.decode(errors="surrogateescape")
    )
    return np.fromiter(cells, object, len(view))


def _group_equal_strings(data: AnyArray, offsets: IntArray) -> tuple[IntArray, IntArray] | None:
    """Return one row for each distinct string and each row's code, if strings are short and repeat.

    Creating and hashing one `str` for each cell of a category is most of the time to read it.
    """
    lengths = np.diff(offsets)
    if len(lengths) < MIN_GROUPED_ROWS or lengths.max() > MAX_GROUPED_BYTES:
        return None
    width = int(lengths.max()) // 8 * 8 + 8
    padded = np.concatenate([data, np.zeros(width, np.uint8)])
    windows = np.ndarray(len(data) + 1, f"V{width}", padded, strides=1)
    words = windows[offsets[:-1]].view(np.uint64).reshape(len(lengths), -1)
    # Bytes past the end of a string become 255, which UTF-8 never contains.
    fillers = 255 - 255 * np.tri(width, k=-1, dtype=np.uint8)
    words |= fillers.view(np.uint64).take(lengths, axis=0)
    hashes = words @ _HASH_MULTIPLIERS[: words.shape[1]]
    # Searching among mostly distinct hashes would cost as much as decoding the strings.
    if np.count_nonzero(np.diff(np.sort(hashes))) >= MAX_GROUPED_FRACTION * len(hashes):
        return None
    rows, codes = factorize_hashes(hashes)
    has_collision = not np.array_equal(words[rows].take(codes, axis=0), words)
    return None if has_collision else (rows, codes)

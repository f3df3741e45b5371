"""Arrow strings decode alike whether or not equal ones are grouped first."""

import nanoarrow
import numpy as np
import pytest

from sufdim.io import database

CELLS = ["", "a", "a\0", "a ", "1234567", "12345678", "123456789", "Жук", "東京", "x" * 127, None]


def decode_cells(cells):
    return database.convert_arrow_array(nanoarrow.c_array(cells, nanoarrow.string())[3:])


@pytest.mark.parametrize("rare_cells", [[], ["x" * 128], list(map(str, range(1000)))])
def test_strings_keep_their_text(rare_cells):
    cells = np.random.default_rng(0).permutation(CELLS * 400 + rare_cells).tolist()
    assert decode_cells(cells).tolist() == [cell or "" for cell in cells[3:]]


def test_equal_strings_share_one_object():
    assert len(set(map(id, decode_cells(CELLS * 400)))) == len(CELLS) - 1


def test_a_hash_collision_merges_no_strings(monkeypatch):
    monkeypatch.setattr(database, "_HASH_MULTIPLIERS", 0 * database._HASH_MULTIPLIERS)
    cells = ["north", "south"] * 2500
    assert decode_cells(cells).tolist() == cells[3:]

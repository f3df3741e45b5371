"""Products of tall, narrow matrices, in the shapes that NumPy and BLAS compute fastest.

A long product is computed as one batch of short ones. OpenBLAS multiplies those without packing
its operands, which at these widths costs as much as the arithmetic. And `matmul` releases the GIL
only for a result of over 500 elements, which a batch has and a single product may not.
"""

import numpy as np

from sufdim.utils.types import FloatArray

# Derived: BLAS may add a product's terms in sequence, and the float32 rounding error of 1,024 such
# additions is about that of the data. Longer products are split, and added in float64.
MAX_FLOAT32_RUN_ROWS = 1_024
# Calibrated by benchmarks/speed/engine.py; they affect only speed. Up to this many columns, batches
# of general products are faster than one symmetric product, if the rows have this many elements.
MAX_NARROW_COLUMNS = 60
MIN_BATCH_SIZE = 12_000
RUN_ROWS = 128
MAX_UNBATCHED_WORK = 400_000  # multiplications
CACHE_LINE_BYTES = 64


def allocate_aligned(size: int, dtype: type[np.floating]) -> FloatArray:
    """Return a flat buffer that starts on a cache line, so that vector loads do not span two."""
    if size < MIN_BATCH_SIZE:
        return np.empty(size, dtype)
    raw = np.empty(size * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start - CACHE_LINE_BYTES].view(dtype)


def sum_products(left: FloatArray, right: FloatArray, run_rows: int = RUN_ROWS) -> FloatArray:
    """Return ``left.T @ right``, adding the products of runs of `run_rows` rows in float64."""
    count, remainder = divmod(len(right), run_rows)
    is_short = right.size * left.shape[1] <= MAX_UNBATCHED_WORK and right.dtype == np.float64
    if is_short or not count:
        return np.asarray(left.T @ right)
    shape, split = (count, run_rows, -1), count * run_rows
    runs = left[:split].reshape(shape).mT @ right[:split].reshape(shape)
    total: FloatArray = np.add.reduce(runs, dtype=float)
    if remainder:
        total += left[split:].T @ right[split:]
    return total


def sum_rows(rows: FloatArray, factors: FloatArray) -> FloatArray:
    """Return ``factors @ rows``."""
    if rows.dtype == np.float64 and rows.flags.forc:
        return np.asarray(np.dot(factors, rows))  # `dot` always releases the GIL
    return np.asarray(sum_products(factors[:, None], rows)[0])


def compute_scatter(rows: FloatArray, scaled: FloatArray | None = None) -> FloatArray:
    """Return ``scaled.T @ rows``, where `scaled` has multiples of the rows, by default 1."""
    left, p = rows if scaled is None else scaled, rows.shape[1]
    if rows.dtype == np.float32:
        return sum_products(left, rows, MAX_FLOAT32_RUN_ROWS if scaled is None else RUN_ROWS)
    if rows.size < MIN_BATCH_SIZE or not 1 < p <= MAX_NARROW_COLUMNS:
        return np.asarray(left.T @ rows)
    # Symmetry gives the lower left block. The second product has a surplus row, because NumPy
    # would send one with identical operands to the symmetric routine, which packs them.
    half, result = (p + 8) // 16 * 8 if p > 8 else p // 2, np.empty((p, p))
    result[half - 1 :, half:] = sum_products(left[:, half - 1 :], rows[:, half:])
    result[:half] = sum_products(left[:, :half], rows)
    result[half:, :half] = result[:half, half:].T
    return result

"""Row hashes, and the rule that separates copies of a row from chance ties of discrete data."""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy.special import pdtrc

from sufdim.utils.types import AnyArray, FloatArray, IntArray

# Derived: cluster-robust inference needs at least this many clusters.
MIN_CLUSTERS = 8
# Conventional: up to 32 distinct rows that occur 10 times or more on average, in columns with
# ties, are the support of a discrete distribution or the cells of a designed experiment.
MAX_SUPPORT_SIZE = 32
MIN_SUPPORT_FREQUENCY = 10
MIN_DISCRETE_TIE_RATE = 0.05
# Derived: in a full factorial design of 8 or more cells, each expects at least 0.49 ties.
MAX_EXPECTED_TIES = 0.25
# Conventional, and checked by benchmarks/clusters.py: correlated discrete columns tie more often
# than the product of their rates predicts, so ties must exceed this multiple of it, at this level.
TIE_RATE_MARGIN = 4.0
TIE_ALPHA = 1e-3
# Derived: copies that inflate the variance of a mean by 2% move a 5% test to 5.2%.
MIN_DESIGN_EFFECT = 1.02

_CHUNK_ROWS = 32_768
_CHUNK_SIZE = 1_000_000
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, made odd


def hash_rows(columns: Sequence[AnyArray], seed: int = 0) -> AnyArray:
    """Return a uniform 64-bit hash of each row. Equal numbers hash equally, whatever their type."""
    hashes = np.full(len(columns[0]), _MULTIPLIER ^ np.uint64(seed % 2**64))
    # Strided columns of one row-major array share cache lines, so a chunk must fit in the cache.
    step = _CHUNK_ROWS if columns[0].flags.contiguous else max(_CHUNK_SIZE // len(columns), 2048)
    for start in range(0, len(hashes), step):
        state = hashes[start : start + step]
        for column in columns:
            # Adding zero turns -0.0 into 0.0.
            state ^= np.add(column[start : start + step], 0.0, dtype=float).view(np.uint64)
            _mix_bits(state)
        for _ in range(2):
            _mix_bits(state)
    return hashes


def _mix_bits(state: AnyArray) -> None:
    state.byteswap(inplace=True)  # a product carries only toward the high bits
    state *= _MULTIPLIER


def find_distinct_rows(columns: Sequence[AnyArray]) -> tuple[IntArray, IntArray]:
    """Return the index of the first occurrence of each distinct row, and each row's code."""
    return factorize_hashes(hash_rows(columns))


def factorize_hashes(hashes: AnyArray) -> tuple[IntArray, IntArray]:
    """Return the index of the first occurrence of each distinct hash, and each hash's code."""
    # `np.unique` would sort indices with the values, which is slower if many are equal.
    ordered = np.sort(hashes)
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    codes = distinct.searchsorted(hashes)
    first = np.full(len(distinct), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first, codes


def find_duplicate_rows(
    columns: Sequence[AnyArray], responses: Sequence[AnyArray] = ()
) -> IntArray | None:
    """Return cluster codes that join equal rows unless they tie by chance; None if none are joined.

    The columns are split into two halves. Among the distinct rows, which copying does not change,
    the product of the rates at which others match a row on each half estimates the probability of
    drawing that row again. Rows that would hardly recur, and yet do, are copies. Copies are equal
    in their `responses` too, but responses that `columns` determine are no evidence of copying.
    """
    n_rows, all_columns = len(columns[0]), [*columns, *responses]
    if not (has_ties(all_columns[-1]) and has_ties(all_columns[0])):
        return None
    if not has_ties(hashes := hash_rows(all_columns)):
        return None
    first, codes = factorize_hashes(hashes)
    counts, distinct = np.bincount(codes), [column[first] for column in all_columns]
    if responses and not _count_tied_pairs(hash_rows(distinct[: len(columns)])):
        distinct = distinct[: len(columns)]
    if len(distinct) < 2 or len(first) < MIN_CLUSTERS:
        return None
    tied_pairs = np.array([_count_tied_pairs(column[:_CHUNK_ROWS]) for column in distinct])
    if len(first) <= min(MAX_SUPPORT_SIZE, n_rows / MIN_SUPPORT_FREQUENCY) and (
        np.median(tied_pairs) >= MIN_DISCRETE_TIE_RATE * math.comb(len(first), 2)
    ):
        return None
    # Alternating in the order of the columns' tie rates balances the halves in any column order.
    order = tied_pairs.argsort(kind="stable")
    rates = np.array([_compute_match_rates([distinct[j] for j in order[k::2]]) for k in (0, 1)])
    # A pattern seen once, such as one level's indicator, is no rarer than the average one.
    expected_ties = len(first) * np.maximum(rates, rates.mean(axis=1, keepdims=True)).prod(axis=0)
    is_rare = expected_ties < MAX_EXPECTED_TIES
    # Near the mode of correlated discrete columns the product is too small, so the decision rests
    # on the rows that one half identifies.
    is_tested = is_rare & (rates.min(axis=0) == 0)
    excess = counts[is_tested] - 1
    expected_excess = TIE_RATE_MARGIN * float(expected_ties[is_tested].sum()) / 2
    if float((excess + 1) @ excess) <= (MIN_DESIGN_EFFECT - 1) * n_rows:
        return None
    if pdtrc(int(excess.sum()) - 1, expected_excess) > TIE_ALPHA:
        return None
    representatives = np.where(is_rare[codes], first[codes], np.arange(n_rows))
    return np.unique(representatives, return_inverse=True)[1]


def has_ties(values: AnyArray) -> bool:
    """Return whether enough values tie for copies to reach `MIN_DESIGN_EFFECT`."""
    return 2 * _count_tied_pairs(values) > (MIN_DESIGN_EFFECT - 1) * len(values)


def _count_tied_pairs(values: AnyArray) -> float:
    ordered = values.copy()
    ordered.sort()
    is_new = ordered[1:] != ordered[:-1]
    if np.count_nonzero(is_new) == len(is_new):
        return 0.0
    ends = np.concatenate([[-1], is_new.nonzero()[0], [len(is_new)]])
    counts = (ends[1:] - ends[:-1]).astype(float)
    return (float(counts @ counts) - len(values)) / 2


def _compute_match_rates(columns: Sequence[AnyArray]) -> FloatArray:
    """Return, for each row, the fraction of the other rows that equal it."""
    codes = find_distinct_rows(columns)[1]
    return np.asarray((np.bincount(codes)[codes] - 1) / (len(codes) - 1))

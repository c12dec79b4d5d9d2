"""Selects the requested ranks from a row of distances without sorting the row.

1. Bound the distance of the last requested rank, and keep only the columns within the bound.
2. Join each candidate's distance and column into one integer. No two are equal, so ties need no
   special case: they go to the lower column, as in `tf.math.top_k`.
3. Quicksort those integers, skipping every partition that contains no requested rank.
"""

from typing import NamedTuple

import numba
import numpy as np

from deep_gcns_tf.compat.numba_internals import jit_without_refcounts
from deep_gcns_tf.neighbors import simd

LANES = simd.REGISTER_BYTES // 4
KEY_LANES = simd.REGISTER_BYTES // 8
LEAF_SIZE = 4 * KEY_LANES  # Partitions up to this size are sorted by counting.
PADDING = 64  # Rows are a multiple of this, and buffers have this many elements past their end.


class Scratch(NamedTuple):
    """One thread's buffers."""

    columns: np.ndarray  # 0, 1, 2, ...
    distances: np.ndarray
    distance_bits: np.ndarray  # The same memory as `distances`.
    candidate_columns: np.ndarray
    keys: np.ndarray  # Two rows: each partition moves keys from one to the other.
    ordered: np.ndarray
    stack: np.ndarray  # The quicksort's stack.


@numba.njit
def allocate_scratch(width: int) -> Scratch:
    size = width + PADDING
    distances = np.empty(size, np.float32)
    return Scratch(
        np.arange(size).astype(np.int32),
        distances,
        distances.view(np.int32),
        np.empty(size, np.int32),
        np.empty((2, size), np.int64),
        np.empty(size, np.int64),
        np.empty((size, 3), np.int64),
    )


@jit_without_refcounts
def _find_distance_bound(row: np.ndarray, min_count: int, minima: np.ndarray) -> np.float32:
    """Returns a distance that at least `min_count` entries of the row do not exceed.

    The row is folded onto a few group minima. If `min_count` minima are within a bound, so are that
    many entries, so it is enough to bisect on the minima.
    """
    size = min(len(row), (2 * min_count // PADDING + 1) * PADDING)
    for group in range(0, size, PADDING):
        minimum = simd.load_vector(row, group, PADDING)
        for column in range(group + size, len(row), size):
            minimum = simd.select_minimum(minimum, simd.load_vector(row, column, PADDING))
        simd.store_vector(minima, group, minimum)

    low, high = np.float32(0), np.float32(np.inf)
    guess = max(minima[0], minima[size // 2], np.float32(1e-12))
    for _ in range(16):
        within_count = 0
        for group in range(0, size, PADDING):
            within_count += simd.count_set_lanes(
                simd.compare_less_equal(simd.load_vector(minima, group, PADDING), guess)
            )
        if within_count < min_count:
            low = guess
        else:
            high = guess
            if within_count <= min_count + min_count // 8 + 4:
                break
        guess = min(np.float32(0.5) * (low + high), np.float32(4) * guess)
    return high


@jit_without_refcounts
def _collect_keys(row: np.ndarray, bound: np.float32, query: int, scratch: Scratch) -> int:
    """Writes the keys of the entries within the bound, and returns how many there are."""
    size = 0
    for column in range(0, len(row), LANES):
        distances = simd.load_vector(row, column, LANES)
        is_within = simd.compare_less_equal(distances, bound)
        columns = simd.load_vector(scratch.columns, column, LANES)
        simd.store_vector(scratch.distances, size, simd.compress_lanes(distances, is_within))
        simd.store_vector(scratch.candidate_columns, size, simd.compress_lanes(columns, is_within))
        size += simd.count_set_lanes(is_within)
    for i in range(size):
        # Positive floats sort as their bits do. Rounding can take a distance below zero.
        column = scratch.candidate_columns[i]
        bits = -1 if column == query else max(scratch.distance_bits[i], 0)
        scratch.keys[0, i] = np.int64(bits) << 32 | column
    return size


@jit_without_refcounts
def _partition_keys(source: np.ndarray, target: np.ndarray, start: int, stop: int) -> int:
    """Copies a range with its small keys first, and returns where the large ones begin."""
    quarter = (stop - start) // 4
    a, b, c = source[start + quarter], source[start + 2 * quarter], source[start + 3 * quarter]
    pivot = max(min(a, b), min(max(a, b), c))
    left, right = start, stop
    for i in range(start, stop, KEY_LANES):
        keys = simd.load_vector(source, i, KEY_LANES)
        small, large = simd.split_mask(simd.compare_less_equal(keys, pivot), stop - i)
        simd.store_first_lanes(
            target, left, simd.compress_lanes(keys, small), simd.count_set_lanes(small)
        )
        left += simd.count_set_lanes(small)
        right -= simd.count_set_lanes(large)
        simd.store_first_lanes(
            target, right, simd.compress_lanes(keys, large), simd.count_set_lanes(large)
        )
    return left


@jit_without_refcounts
def _sort_leaf(source: np.ndarray, ordered: np.ndarray, start: int, stop: int) -> None:
    keys = simd.load_vector(source, start, LEAF_SIZE)
    for i in range(start, stop):
        key = source[np.uint64(i)]
        not_larger, _ = simd.split_mask(simd.compare_less_equal(keys, key), stop - start)
        ordered[np.uint64(start + simd.count_set_lanes(not_larger) - 1)] = key


@jit_without_refcounts
def select_ranks(
    row: np.ndarray, query: int, ranks: np.ndarray, out: np.ndarray, scratch: Scratch
) -> None:
    """Sets out[i] to the column of rank ranks[i]. Ranks ascend; column `query` has rank 0."""
    row[query] = 0
    bound = _find_distance_bound(row, ranks[-1] + 1, scratch.distances)
    start, stop, side = 0, _collect_keys(row, bound, query, scratch), 0
    depth = 0
    for i, rank in enumerate(ranks):
        if i == 0 or rank >= stop:
            while rank >= stop:
                depth -= 1
                start, stop, side = scratch.stack[depth]
            while stop - start > LEAF_SIZE:
                middle = _partition_keys(scratch.keys[side], scratch.keys[1 - side], start, stop)
                side = 1 - side
                if rank < middle:
                    entry = scratch.stack[depth]
                    entry[0], entry[1], entry[2] = middle, stop, side
                    depth += 1
                    stop = middle
                else:
                    start = middle
            _sort_leaf(scratch.keys[side], scratch.ordered, start, stop)
        out[i] = scratch.ordered[rank] & 0xFFFFFFFF

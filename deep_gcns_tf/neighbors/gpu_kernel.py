"""A CUDA kernel that returns the columns at given ranks of each row, without sorting the row.

One thread block takes one row of the dot products x . y. A column's score is |y|^2 / 2 - x . y,
which is half its squared distance minus |x|^2 / 2. Columns are ranked by score, then by index.

1. Count the distances in logarithmic buckets. A float's leading bits give its bucket.
2. Take the prefix sum of the counts, which is the first rank of each bucket.
3. Scatter the columns of the first `span` ranks to shared memory, grouped by bucket.
4. For each requested rank, compare only the members of the bucket that contains it.

Step 4 is quadratic in a bucket's size. So a rank in a large bucket (repeated points) or beyond the
last bucket (NaN, infinity) is found by radix selection instead, which is linear in the row.

Sizes are arguments, so every layer runs the code that `self_test.py` has checked. Only the
benchmark and the self-test's process import this module, which needs the `[gpu]` extra.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, types

from deep_gcns_tf.compat.numba_internals import compile_ptx_offline
from deep_gcns_tf.neighbors.gpu_backend import MAX_BUCKET_SIZE, THREAD_COUNT

WARP_SIZE = 32
ITEMS_PER_THREAD = 16  # Scores in registers. A row of up to 4096 columns is read only once.
THREADS_PER_RANK = 16
BUCKET_COUNT = 1024
BUCKET_SHIFT = 17  # Leaves 6 of a float's 23 mantissa bits: 64 buckets for each power of two.
RANGE_FACTOR = 4  # The buckets end at this multiple of the row's mean distance.
BUCKETS_PER_THREAD = BUCKET_COUNT // THREAD_COUNT
WARP_COUNT = THREAD_COUNT // WARP_SIZE
TILE_SIZE = ITEMS_PER_THREAD * THREAD_COUNT
CURSOR_COUNT = BUCKET_COUNT + 1  # An extra bucket counts the distances beyond the last.
DIGIT_BITS = THREAD_COUNT.bit_length() - 1
FINITE_BITS = 0x7F00_0000  # Of 2^127, the largest end of the buckets.
UNRESOLVED = -1

# Numba widens integers to 64 bits, which takes a GPU two instructions, unless they are cast back.
float32, int32, uint32, int64 = np.float32, np.int32, np.uint32, np.int64
device_function = cuda.jit(device=True)


class Row(NamedTuple):
    products: Any
    half_norms: Any
    product_offset: Any
    norm_offset: Any
    size: Any
    query: Any  # The row's own column.


class Buckets(NamedTuple):
    cursors: Any  # Each bucket's count, then its first rank, then the rank after its last.
    query_norm: Any
    first_bits: Any  # The leading bits of the distances in bucket 0.


@device_function
def _load_score(row: Row, column: int) -> np.float32:
    score = row.half_norms[row.norm_offset + column] - row.products[row.product_offset + column]
    return float32(-np.inf) if int32(column) == row.query else score


@device_function
def _load_tile(row: Row, start: int, scores: Any) -> None:
    """Loads this thread's scores of the tile that begins at column `start`."""
    first = int32(start + cuda.threadIdx.x)
    if int32(start + TILE_SIZE) <= row.size:  # The common case needs no bounds checks.
        for item in range(ITEMS_PER_THREAD):
            scores[item] = _load_score(row, first + item * THREAD_COUNT)
    else:
        for item in range(ITEMS_PER_THREAD):
            column = first + item * THREAD_COUNT
            scores[item] = _load_score(row, column) if int32(column) < row.size else float32(np.inf)


@device_function
def _to_sortable_bits(bits: int) -> np.int32:
    """Maps a float's bits to an integer that sorts as the float does, and back."""
    return int32(bits ^ (int32(bits >> 31) & 0x7FFF_FFFF))


@device_function
def _get_bucket(buckets: Buckets, distance: float) -> np.uint32:
    bits = float32(distance).view(np.int32)
    return uint32(max(int32(int32(bits >> BUCKET_SHIFT) - buckets.first_bits), int32(0)))


@device_function
def _get_bucket_end(buckets: Buckets, bucket: int) -> np.float32:
    """Returns the smallest distance beyond `bucket`."""
    return int32((buckets.first_bits + bucket + 1) << BUCKET_SHIFT).view(np.float32)


@cuda.jit(device=True, inline="always")  # Or its shared array is linked once for each caller.
def _compute_prefix_sum(value: int) -> np.int32:
    """Sums `value` over the preceding threads. All call it, with a barrier between two calls."""
    warp_sums = cuda.shared.array(WARP_COUNT, types.int32)
    thread, total, stride = uint32(cuda.threadIdx.x), int32(value), 1
    warp, lane = uint32(thread // WARP_SIZE), uint32(thread % WARP_SIZE)
    while stride < WARP_SIZE:
        other = cuda.shfl_up_sync(-1, total, stride)
        total, stride = int32(total + other) if lane >= stride else total, 2 * stride
    if lane == WARP_SIZE - 1:
        warp_sums[warp] = total
    cuda.syncthreads()
    for index in range(WARP_COUNT - 1):
        total = int32(total + (warp_sums[index] if index < warp else int32(0)))
    return int32(total - value)


@device_function
def _accumulate_counts(cursors: Any, span: int) -> np.uint32:
    """Turns counts into first ranks, and returns the last bucket that starts below `span`."""
    last_bucket = cuda.shared.array(1, types.uint32)
    counts = cuda.local.array(BUCKETS_PER_THREAD, types.int32)
    first, total = uint32(cuda.threadIdx.x * BUCKETS_PER_THREAD), int32(0)
    for index in range(BUCKETS_PER_THREAD):
        counts[index] = cursors[first + index]
        total = int32(total + counts[index])
    rank = _compute_prefix_sum(total)
    if rank < span:
        for index in range(BUCKETS_PER_THREAD):
            cursors[first + index], end = rank, int32(rank + counts[index])
            if rank < span and (span <= end or first + index == BUCKET_COUNT - 1):
                last_bucket[0] = first + index
            rank = end
    cuda.syncthreads()
    return last_bucket[0]


@device_function
def _store_key(buckets: Buckets, score: float, column: int, keys: Any, capacity: int) -> None:
    index = cuda.atomic.add(buckets.cursors, _get_bucket(buckets, buckets.query_norm + score), 1)
    if index < capacity:
        keys[uint32(index)] = int64(_to_sortable_bits(float32(score).view(np.int32))) << 32 | column


@device_function
def _group_by_bucket(row: Row, buckets: Buckets, span: int, keys: Any, capacity: int) -> int:
    """Runs steps 1 to 3, and returns the number of `keys`. A key is a score, then its column."""
    thread, start = int32(cuda.threadIdx.x), int32(0)
    scores = cuda.local.array(ITEMS_PER_THREAD, types.float32)
    for index in range(BUCKETS_PER_THREAD):
        buckets.cursors[uint32(thread + index * THREAD_COUNT)] = 0
    cuda.syncthreads()

    limit = _get_bucket_end(buckets, BUCKET_COUNT - 1)
    while True:
        _load_tile(row, start, scores)
        for item in range(ITEMS_PER_THREAD):  # `min` sends NaN to the extra bucket too.
            distance = min(limit, buckets.query_norm + scores[item])
            cuda.atomic.add(buckets.cursors, _get_bucket(buckets, distance), 1)
        if int32(start + TILE_SIZE) >= row.size:
            break
        start = int32(start + TILE_SIZE)
    cuda.syncthreads()

    last_bucket = _accumulate_counts(buckets.cursors, span)
    limit = _get_bucket_end(buckets, last_bucket)
    while True:  # Backwards, since the last tile is still in registers.
        # Few columns pass, so a loop over a mask of them diverges less than a branch for each.
        mask = uint32(0)
        for item in range(ITEMS_PER_THREAD):
            if buckets.query_norm + scores[item] < limit:
                mask = uint32(mask | 1 << item)
        while mask:
            column = uint32(start + thread + (cuda.ffs(mask) - 1) * THREAD_COUNT)
            _store_key(buckets, _load_score(row, column), column, keys, capacity)
            mask = uint32(mask & uint32(mask - 1))
        if start == 0:
            break
        start = int32(start - TILE_SIZE)
        _load_tile(row, start, scores)
    cuda.syncthreads()
    return min(buckets.cursors[last_bucket], capacity)


@device_function
def _select_in_bucket(
    buckets: Buckets, keys: Any, key_count: int, rank: int, neighbors: Any, output_index: int
) -> bool:
    """Runs step 4 on `THREADS_PER_RANK` threads, and returns False if it does not apply."""
    if rank >= key_count:
        return False
    score = _to_sortable_bits(int32(keys[uint32(rank)] >> 32)).view(np.float32)
    bucket = _get_bucket(buckets, buckets.query_norm + score)
    begin = buckets.cursors[uint32(bucket - 1)] if bucket > 0 else int32(0)
    end = buckets.cursors[bucket]
    if end > key_count or int32(end - begin) > MAX_BUCKET_SIZE:
        return False
    member = int32(begin + uint32(cuda.threadIdx.x) % THREADS_PER_RANK)
    while member < end:
        key, member_rank, other = keys[uint32(member)], begin, begin
        while other < end:
            member_rank = int32(member_rank + int32(keys[uint32(other)] < key))
            other = int32(other + 1)
        if member_rank == rank:
            neighbors[output_index] = int32(key & 0x7FFF_FFFF)
        member = int32(member + THREADS_PER_RANK)
    return True


@device_function
def _load_radix_key(row: Row, column: int) -> np.uint32:
    """Returns the score as an unsigned integer of the same order. NaN counts as infinity."""
    score = _load_score(row, column)
    bits = float32(score if score == score else np.inf).view(np.int32)
    return uint32(int64(_to_sortable_bits(bits)) + 2**31)


@device_function
def _find_radix_key(row: Row, rank: int) -> tuple[np.uint32, np.int32]:
    """Returns the key at `rank` and the number of smaller keys. A thread counts one digit value."""
    histogram = cuda.shared.array(THREAD_COUNT, types.int32)
    result = cuda.shared.array(2, types.int32)
    thread, key, smaller_count = int32(cuda.threadIdx.x), uint32(0), int32(0)
    shift = 31 // DIGIT_BITS * DIGIT_BITS
    while shift >= 0:
        histogram[uint32(thread)] = 0
        cuda.syncthreads()
        column = thread
        while column < row.size:
            digit = uint32(_load_radix_key(row, column) ^ key) >> shift
            if digit < THREAD_COUNT:
                cuda.atomic.add(histogram, digit, 1)
            column = int32(column + THREAD_COUNT)
        cuda.syncthreads()
        count = histogram[uint32(thread)]
        first_rank = int32(smaller_count + _compute_prefix_sum(count))
        if first_rank <= rank < first_rank + count:
            result[0], result[1] = thread, first_rank
        cuda.syncthreads()
        key, smaller_count = uint32(key + (int64(result[0]) << shift)), result[1]
        shift -= DIGIT_BITS
    return key, smaller_count


@device_function
def _select_by_radix(row: Row, ranks: Any, slot: Any, k: int, neighbors: Any, offset: int) -> None:
    """Writes the column at `ranks[slot]`, and those of the later ranks that have the same score."""
    key, smaller_count = _find_radix_key(row, ranks[slot])
    # Ties go by column, so each thread takes consecutive columns.
    length = int32((row.size + THREAD_COUNT - 1) // THREAD_COUNT)
    begin = int32(cuda.threadIdx.x * length)
    end, column, tie_count = min(int32(begin + length), row.size), begin, int32(0)
    while column < end:
        tie_count = int32(tie_count + int32(_load_radix_key(row, column) == key))
        column = int32(column + 1)
    rank, column = int32(smaller_count + _compute_prefix_sum(tie_count)), begin
    while slot < k and ranks[slot] < rank:
        slot = int32(slot + 1)
    while column < end and slot < k:
        if _load_radix_key(row, column) == key:
            if rank == ranks[slot]:
                neighbors[offset + slot], slot = column, int32(slot + 1)
            rank = int32(rank + 1)
        column = int32(column + 1)
    cuda.syncthreads()


def select_ranks(
    sizes: Any,
    products: Any,
    half_norms: Any,
    mean_norms: Any,
    queries: Any,
    ranks: Any,
    neighbors: Any,
) -> None:
    """The kernel. Every argument is flat; `Backend.select_ranks` gives the shapes."""
    size, span, k, capacity = sizes[0], sizes[1], sizes[2], sizes[3]
    thread, cloud = uint32(cuda.threadIdx.x), uint32(cuda.blockIdx.y)
    block = uint32(cloud * cuda.gridDim.x + cuda.blockIdx.x)
    query = queries[uint32(cuda.blockIdx.x)]
    row = Row(products, half_norms, int64(block) * size, int64(cloud) * size, size, query)

    # The features are centered, so the two norms add up to the row's mean distance.
    query_norm = half_norms[row.norm_offset + query]
    limit = float32(float32(RANGE_FACTOR) * (query_norm + mean_norms[cloud])).view(np.int32)
    first_bits = max(
        int32((min(limit, int32(FINITE_BITS)) >> BUCKET_SHIFT) - BUCKET_COUNT), int32(0)
    )
    buckets = Buckets(cuda.shared.array(CURSOR_COUNT, types.int32), query_norm, first_bits)
    keys = cuda.shared.array(0, types.int64)  # The launch allocates `capacity` of them.
    key_count = _group_by_bucket(row, buckets, span, keys, capacity)

    offset, slot, has_unresolved = int64(block) * k, int32(thread // THREADS_PER_RANK), False
    while slot < k:
        if not _select_in_bucket(buckets, keys, key_count, ranks[slot], neighbors, offset + slot):
            neighbors[offset + slot], has_unresolved = UNRESOLVED, True
        slot = int32(slot + THREAD_COUNT // THREADS_PER_RANK)
    if cuda.syncthreads_or(int32(has_unresolved)):
        slot = int32(0)
        while slot < k:
            if neighbors[offset + slot] == UNRESOLVED:
                _select_by_radix(row, ranks, slot, k, neighbors, offset)
            slot = int32(slot + 1)


def compile_ptx() -> str:
    """Returns the kernel's PTX, for a V100 and all later GPUs."""
    dtypes = [types.int32] + [types.float32] * 3 + [types.int32] * 3
    ptx = compile_ptx_offline(select_ranks, types.void(*map(types.CPointer, dtypes)), (7, 0))
    # A driver rejects PTX of a version above its own. Nothing here is newer than CUDA 12.0's.
    return re.sub(r"\.version \S+", ".version 8.0", ptx)

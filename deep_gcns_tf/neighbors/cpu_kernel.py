"""Exact k-NN on the CPU: distances for a few rows at a time, selected while still in cache."""

import numba
import numpy as np

from deep_gcns_tf.compat.numba_internals import jit_with_cache, jit_without_refcounts
from deep_gcns_tf.neighbors import simd
from deep_gcns_tf.neighbors.selection import PADDING, allocate_scratch, select_ranks
from deep_gcns_tf.utils.threads import get_search_executor

# Columns multiplied at once. Four rows of them must fit in the processor's registers.
PANEL_WIDTH = 64 if simd.HAS_AVX512 else 16
TILE_ROWS = 32
ROWS_PER_TASK = 1024
NON_FINITE_DISTANCE = 1e30  # For points with NaN or infinity. Padding is at infinity.


@numba.njit
def _allocate_aligned_zeros(size: int) -> np.ndarray:
    """Returns aligned zeros: a vector load across two cache lines takes twice as long."""
    buffer = np.zeros(size + 16, np.float32)
    start = -(np.int64(buffer.ctypes.data) // 4) % 16
    return buffer[start : start + size]


@jit_with_cache(error_model="numpy", fastmath={"reassoc"})
def _pack_operands(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays one cloud out so that the product of a row and a column is a squared distance.

    Rows are (-2x, |x|^2, 1) and columns (y, 1, |y|^2). That form cancels badly far from the
    origin, so the cloud is centered first, and scaled by a power of two so that nothing overflows.
    """
    size, channels = points.shape
    finite = np.empty(size, np.bool_)
    center, max_square = np.zeros(channels), 0.0
    for i in range(size):
        square = 0.0
        for c in range(channels):
            square += np.float64(points[i, c]) ** 2
        finite[i] = np.isfinite(square)
        if finite[i]:
            max_square = max(max_square, square)
            for c in range(channels):
                center[c] += points[i, c]
    center /= max(finite.sum(), 1)
    scale = 2.0 ** -np.ceil(0.5 * np.log2(max_square + 1e-100))

    width, depth = -(-size // PADDING) * PADDING, channels + 2
    rows = np.zeros((width, depth), np.float32)
    panels = _allocate_aligned_zeros(width * depth).reshape(
        width // PANEL_WIDTH, depth, PANEL_WIDTH
    )
    for i in range(width):
        row, panel, lane = rows[i], panels[i // PANEL_WIDTH], i % PANEL_WIDTH
        norm = np.float32(0)
        is_valid = i < size and finite[i]
        if is_valid:
            for c in range(channels):
                value = np.float32((points[i, c] - center[c]) * scale)
                row[c] = -2 * value
                norm += value * value
            for c in range(channels):
                panel[c, lane] = -0.5 * row[c]
        row[channels], row[channels + 1] = norm, 1
        panel[channels, lane] = 1
        panel[channels + 1, lane] = (
            norm if is_valid else NON_FINITE_DISTANCE if i < size else np.inf
        )
    return rows, panels


@jit_without_refcounts
def _multiply_tile(
    rows: np.ndarray, panels: np.ndarray, zeros: np.ndarray, tile: np.ndarray
) -> None:
    """Computes tile = rows @ columns."""
    stride = tile.shape[1]
    for p in range(len(panels)):
        panel = panels[p]
        for r in range(0, len(rows), 4):
            row0, row1, row2, row3 = rows[r], rows[r + 1], rows[r + 2], rows[r + 3]
            sum0 = sum1 = sum2 = sum3 = simd.load_vector(zeros, 0, PANEL_WIDTH)
            for c in range(len(panel)):
                columns = simd.load_vector(panel, c * PANEL_WIDTH, PANEL_WIDTH)
                sum0 = simd.multiply_add(row0[c], columns, sum0)
                sum1 = simd.multiply_add(row1[c], columns, sum1)
                sum2 = simd.multiply_add(row2[c], columns, sum2)
                sum3 = simd.multiply_add(row3[c], columns, sum3)
            corner = r * stride + p * PANEL_WIDTH
            simd.store_vector(tile, corner, sum0)
            simd.store_vector(tile, corner + stride, sum1)
            simd.store_vector(tile, corner + 2 * stride, sum2)
            simd.store_vector(tile, corner + 3 * stride, sum3)


@jit_with_cache()
def _search_rows(
    rows: np.ndarray, panels: np.ndarray, ranks: np.ndarray, start: int, out: np.ndarray
) -> None:
    width = len(rows)
    stride = width + 16  # A power of two would map every row to the same cache sets.
    tile = _allocate_aligned_zeros(TILE_ROWS * stride).reshape(TILE_ROWS, stride)
    scratch, zeros = allocate_scratch(width), np.zeros(PANEL_WIDTH, np.float32)
    stop = min(start + ROWS_PER_TASK, len(out))
    for first in range(start, stop, TILE_ROWS):
        _multiply_tile(rows[first : first + TILE_ROWS], panels, zeros, tile)
        for i in range(first, min(first + TILE_ROWS, stop)):
            select_ranks(tile[i - first, :width], i, ranks, out[i], scratch)


def search_neighbors(features: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Maps (B, N, C) features and k ascending ranks to the (B, N, k) points of those ranks."""
    batch, size, _ = features.shape
    if ranks[0] < 0 or ranks[-1] >= size or np.any(ranks[1:] < ranks[:-1]):
        raise ValueError(f"Expected ascending ranks below the {size} points, received {ranks}.")
    features = np.require(features, np.float32, ["C", "W"])
    ranks = np.array(ranks, np.int64)
    out = np.empty((batch, size, len(ranks)), np.int32)
    tasks = [
        get_search_executor().submit(_search_rows, rows, panels, ranks, start, cloud_out)
        for (rows, panels), cloud_out in zip(
            get_search_executor().map(_pack_operands, features), out, strict=True
        )
        for start in range(0, size, ROWS_PER_TASK)
    ]
    for task in tasks:
        task.result()
    return out

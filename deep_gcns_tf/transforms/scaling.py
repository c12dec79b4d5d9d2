"""Standardizes a graph's features or a cloud's fields, robustly to outliers."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse

Table: TypeAlias = np.ndarray | scipy.sparse.sparray  # (rows, features)
Scales = Sequence[tuple[float, float]]  # Each feature's center and scale.

IDENTITY_SCALE = 0.0, 1.0
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-3, 10.0  # A feature in this range is not rescaled.
CLIP_LIMIT = 20.0  # Bounds scaled values, so that an outlier cannot dominate its neighbors.


def _estimate_magnitude(values: np.ndarray) -> float:
    """Returns the 95th percentile of nonzero magnitudes, rounded down to exclude the largest."""
    magnitudes = abs(values[values != 0])
    if not len(magnitudes):
        return 0.0
    rank = int(0.95 * (len(magnitudes) - 1))
    return float(np.partition(magnitudes, rank)[rank])


def estimate_center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Returns robust estimates of the mean and the standard deviation. The latter is never 0."""
    center = float(np.median(values))  # 0 for a feature that is mostly 0, so it stays sparse.
    scale = _estimate_magnitude(values - center) / 2  # 95% lie within 2 standard deviations.
    return center, scale or abs(center) or 1.0


def _fit_column(stored: np.ndarray, num_rows: int) -> tuple[float, float]:
    """Returns a column's center and scale. `stored` may omit its zeros."""
    magnitude = _estimate_magnitude(stored)
    if not magnitude or MIN_MAGNITUDE <= magnitude <= MAX_MAGNITUDE:
        return IDENTITY_SCALE
    return estimate_center_and_scale(np.pad(stored.astype(np.float64), (0, num_rows - len(stored))))


def fit_scales(tables: Sequence[Table]) -> Scales:
    """Fits each feature over all `tables`. One of moderate magnitude gets `IDENTITY_SCALE`."""
    columns: Iterable[np.ndarray]
    if scipy.sparse.issparse(tables[0]):
        table = scipy.sparse.vstack(tables, format="csc")
        columns = np.split(table.data, table.indptr[1:-1])
    else:
        table = tables[0] if len(tables) == 1 else np.concatenate(tables)
        columns = (column.astype(np.float64) for column in table.T)
    return [_fit_column(column, table.shape[0]) for column in columns]


def apply_scales(features: Table, scales: Scales) -> Table:
    """Returns clip((features - center) / scale), which is sparse if `features` is."""
    centers, divisors = np.array(scales).T
    if not scipy.sparse.issparse(features):
        scaled = np.subtract(features, centers, out=np.empty(features.shape, np.float32))
        scaled /= divisors
        return scaled.clip(-CLIP_LIMIT, CLIP_LIMIT, out=scaled)
    ones = scipy.sparse.csr_array(np.ones((features.shape[0], 1)))
    scaled = scipy.sparse.csr_array(features - ones @ scipy.sparse.csr_array(centers[None]))
    values = scaled.data / divisors[scaled.indices]
    scaled.data = values.clip(-CLIP_LIMIT, CLIP_LIMIT).astype(np.float32)
    return scaled


def normalize_rows(features: Table) -> Table:
    """Divides each node's features by their L1 norm."""
    totals = abs(features).sum(axis=1)
    return scipy.sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ features

"""Detects a numeric feature in other units, from the range of its nonzero training values.

A few values are rejected only if most lie far outside everything that training saw, so a small
or unusual graph passes. A large sample is also compared with the training percentiles.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from deep_gcns_tf.transforms.scaling import Table

# In nonzero values of one feature.
MIN_TRAINING_COUNT, MIN_SAMPLE_COUNT, LARGE_SAMPLE_COUNT = 20, 5, 50


class FeatureRange(NamedTuple):
    """The bounds on one feature's nonzero values."""

    low: float  # The 5th and 95th percentiles, for messages.
    high: float
    outer_low: float  # The outer bounds apply to half of the values of any sample.
    outer_high: float
    min_magnitude: float  # Likewise. It is 0 if the training values come close to 0.
    inner_low: float  # The inner bounds apply to three quarters of a large sample.
    inner_high: float
    min_peak_magnitude: float  # For the 95th percentile of a large sample's magnitudes.

    @classmethod
    def fit(cls, values: np.ndarray, scale: float) -> Self:
        """Fits the bounds to nonzero `values`, which the model sees divided by `scale`."""
        minimum, low, *bulk, high, maximum = _compute_percentiles(values, 0, 1, 5, 95, 99, 100)
        smallest, small, typical, peak = _compute_percentiles(abs(values), 0, 25, 50, 95)
        width = max(high - low, min(scale, typical))  # A constant feature gets a margin too.
        return cls(
            bulk[0],
            bulk[1],
            minimum - width,
            maximum + width,
            smallest / 4 if smallest > typical / 50 else 0.0,
            low - width / 4,
            high + width / 4,
            min(small, peak / 5),
        )

    def accepts_values(self, values: np.ndarray, are_independent: bool) -> bool:
        """Returns whether nonzero `values` can be in the training data's units."""
        if len(values) < MIN_SAMPLE_COUNT:
            return True
        is_far = (values < self.outer_low) | (values > self.outer_high)
        if np.mean(is_far | (abs(values) < self.min_magnitude)) > 0.5:
            return False
        if len(values) < LARGE_SAMPLE_COUNT or not are_independent:
            return True
        is_outside = (values < self.inner_low) | (values > self.inner_high)
        (peak,) = _compute_percentiles(abs(values), 95)
        return bool(is_outside.mean() <= 0.25 and peak >= self.min_peak_magnitude)


def _compute_percentiles(values: np.ndarray, *percents: int) -> list[float]:
    """Returns the values at the nearest ranks. `np.percentile` is slow on many short columns."""
    ranks = [round(percent / 100 * (len(values) - 1)) for percent in percents]
    return np.sort(values)[ranks].tolist()


def iterate_nonzero_columns(tables: Sequence[Table]) -> Iterator[np.ndarray]:
    """Yields each feature's nonzero values in all `tables`, as float64."""
    columns: Iterable[np.ndarray]
    if scipy.sparse.issparse(tables[0]):
        table = scipy.sparse.vstack(tables, format="csc")
        columns = np.split(table.data, table.indptr[1:-1])
    else:
        columns = (tables[0] if len(tables) == 1 else np.concatenate(tables)).T
    return (column[column != 0].astype(np.float64) for column in columns)

"""Detects the range of a file's colors, which no format states reliably."""

from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.errors import InputError

MAX_FLOAT, MAX_8_BIT, MAX_12_BIT, MAX_16_BIT = 1, 255, 4095, 65535
MIN_SAMPLE_POINTS = 20  # Outliers cannot be identified in a smaller sample.
MAX_CLASS_CODE = 31  # Classes and return numbers stay within this, and colors do not.
RANGE_MARGIN = 1.5  # Rounding and filters overshoot the nominal range.


def subsample_rows(values: np.ndarray) -> np.ndarray:
    """Returns a strided view of fewer than 200,000 rows, enough for a file's statistics."""
    return values[:: max(len(values) // 100_000, 1)]


def compute_robust_max(values: np.ndarray, percentile: float = 99) -> float:
    """Computes the maximum without outliers."""
    if len(values) < MIN_SAMPLE_POINTS:
        return float(values.max()) if len(values) else 0
    return float(np.percentile(values, percentile, method="lower"))


def is_color(columns: Sequence[np.ndarray]) -> bool:
    """Tests for a common range, which RGB has and intensity, return number and class lack."""
    rows = np.stack([subsample_rows(column) for column in columns], axis=1, dtype=np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    maxima = [compute_robust_max(column) for column in rows.T]
    if max(maxima) > 4 * min(maxima) or compute_robust_max(-rows.min(axis=1)) > 0:
        return False
    are_fractions = max(maxima) < 1.5 and bool((rows % 1).any(axis=0).all())
    return are_fractions or min(maxima) > MAX_CLASS_CODE or max(maxima) == 0


def detect_full_scale(colors: np.ndarray, source: str) -> int:
    """Returns the value of full brightness in (n, 3) colors. Raises if it is ambiguous."""
    colors = subsample_rows(colors)
    colors = colors[np.isfinite(colors).all(axis=1) & colors.any(axis=1)]
    brightness = colors.max(axis=1)
    low, high = -compute_robust_max(-colors.min(axis=1)), compute_robust_max(brightness)
    hint = "Rescale it to the range 0 to 255."
    if low < -0.05 * high:
        raise InputError(f"{source}: color is zero-centered, from {low:.3g} to {high:.3g}. {hint}")
    if high < RANGE_MARGIN * MAX_FLOAT:
        return MAX_FLOAT
    if high < RANGE_MARGIN * MAX_8_BIT:
        return MAX_8_BIT
    is_widened_byte = (colors % 256 == 0) | (colors % 257 == 0)
    if compute_robust_max(brightness, 99.9) > MAX_12_BIT + 1 or is_widened_byte.mean() > 0.9:
        return MAX_16_BIT
    raise InputError(
        f"{source}: color has a maximum of {high:.0f}, so it may be 10-bit, 12-bit or nearly black "
        f"16-bit. {hint}"
    )


def convert_to_8_bit(colors: np.ndarray, source: str) -> np.ndarray:
    """Rescales floats in place. Clips outliers, but preserves NaN and infinity."""
    scale = detect_full_scale(colors, source)
    if scale == MAX_FLOAT:
        np.round(colors * 255, out=colors)
    elif scale == MAX_16_BIT:
        np.floor(colors / 256, out=colors)
    if not 0 <= colors.min() <= colors.max() <= 255:
        np.clip(colors, 0, 255, out=colors, where=np.isfinite(colors))
    return colors

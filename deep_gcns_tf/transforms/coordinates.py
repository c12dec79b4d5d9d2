"""Normalizes a cloud's up axis, units and origin."""

import dataclasses
from typing import Literal, get_args

import numpy as np

from deep_gcns_tf.utils.settings import Positive

Axis = Literal["x", "y", "z"]
UP_AXES: tuple[Axis, ...] = get_args(Axis)
Units = tuple[Positive, Positive]  # Meters per horizontal unit, and per vertical unit.
# Matrices that rotate row vectors so that an axis becomes z.
_ROTATIONS = {"x": [[0, 0, 1], [1, 0, 0], [0, 1, 0]], "y": [[1, 0, 0], [0, 0, 1], [0, -1, 0]]}


def rotate_to_z_up(vectors: np.ndarray, up: str) -> np.ndarray:
    """Rotates `vectors` so that the axis `up` becomes z."""
    return vectors if up == "z" else vectors @ np.array(_ROTATIONS[up], vectors.dtype)


def compute_min_corner(positions: np.ndarray) -> np.ndarray:
    """Computes `min(axis=0)` column by column, which is several times faster for short rows."""
    return np.array([values.min() for values in positions.T])


@dataclasses.dataclass(frozen=True)
class NormalizedCloud:
    """A cloud whose minimum is at the origin."""

    positions: np.ndarray  # (n, 3)
    channels: np.ndarray  # (n, c): color and other channels, scaled to about 0..1.
    labels: np.ndarray  # (n,)
    extent: np.ndarray  # (3,)

    @classmethod
    def translate_to_origin(
        cls, positions: np.ndarray, channels: np.ndarray, labels: np.ndarray
    ) -> "NormalizedCloud":
        """Shifts float64 positions in place, before any cast can lose their last digits."""
        positions -= compute_min_corner(positions)
        return cls(positions, channels, labels, np.array([axis.max() for axis in positions.T]))

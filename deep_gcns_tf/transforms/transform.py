"""The base class of the steps in a `transforms` list, and the functions that run them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils.settings import Settings


@dataclasses.dataclass
class PointSet:
    """The points that a step receives and returns. Its arrays may be modified in place.

    >>> points = dg.transforms.PointSet(np.zeros((5, 3)), {"rgb": np.ones((5, 3))})
    >>> points.channels["rgb"].shape
    (5, 3)

    Args:
        positions: (N, 3), with z up, in the cloud's units.
        channels: An (N, width) array for each name in the source's `channels`.
        room_positions: (N, 3), from 0 to 1. Only training blocks with room coordinates have them.
    """

    positions: np.ndarray
    channels: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    room_positions: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Transform(Settings):
    """A step in a source's `transforms`. A subclass overrides `preprocess`, `augment` or both.

    >>> class InvertColor(dg.transforms.Transform):
    ...     def preprocess(self, points):
    ...         points.channels["rgb"] = 1 - points.channels["rgb"]
    ...         return points
    >>> len(dg.Scenes(transforms=[InvertColor()]).preprocessing_steps)
    1

    A step with parameters is a frozen dataclass. It must keep the points' count and order.
    """

    required_channels: ClassVar[Sequence[str]] = ()  # A source without them rejects the step.

    def __repr__(self) -> str:
        """Includes the attributes of a subclass that is not a dataclass, for resume checks."""
        return f"{type(self).__name__}({vars(self)})"

    def preprocess(self, points: PointSet) -> PointSet:
        """Transforms a whole cloud or shape deterministically, in training and inference."""
        return points

    def augment(self, points: PointSet, rng: np.random.Generator) -> PointSet:
        """Transforms one training example. Resuming is exact if all draws come from `rng`."""
        return points


def select_steps(
    steps: Sequence[Transform], method: Literal["preprocess", "augment"]
) -> list[Transform]:
    """Returns the steps that override `method`."""
    return [step for step in steps if getattr(type(step), method) is not getattr(Transform, method)]


def check_steps(steps: Sequence[Transform], channels: Sequence[str]) -> None:
    """Raises InputError for a step that would have no effect on a source with `channels`."""
    for step in steps:
        name = type(step).__name__
        if not select_steps([step], "preprocess") + select_steps([step], "augment"):
            raise InputError(
                f"{name} in `transforms` must define preprocess(self, points) or "
                "augment(self, points, rng), but defines neither."
            )
        if not set(step.required_channels) <= set(channels):
            raise InputError(
                f"{name} in `transforms` requires the channels {list(step.required_channels)}, "
                f"but the source has {list(channels)}. Add them or remove the step."
            )


def apply_preprocessing(steps: Sequence[Transform], points: PointSet, source: str) -> None:
    """Runs each step's `preprocess` in place. Steps do not receive points with NaN or infinity."""
    arrays = points.positions, *points.channels.values()
    is_finite = mask_finite_rows(*arrays)
    if not is_finite.any():
        return
    positions, *channels = subsets = [array[is_finite] for array in arrays]
    subset = PointSet(positions, dict(zip(points.channels, channels, strict=True)))
    for step in steps:
        _run_step(f"{type(step).__name__}.preprocess on {source}", step.preprocess, subset)
    for array, values in zip(arrays, subsets, strict=True):
        array[is_finite] = values


def apply_augmentation(
    steps: Sequence[Transform], points: PointSet, rng: np.random.Generator, unit: float = 1.0
) -> None:
    """Runs each step's `augment` in place. `unit` is the positions' unit, in the cloud's units."""
    if steps := select_steps(steps, "augment"):
        points.positions *= unit
        for step in steps:
            _run_step(f"{type(step).__name__}.augment", step.augment, points, rng)
        points.positions /= unit


def mask_finite_rows(*arrays: np.ndarray) -> np.ndarray:
    """Marks the rows that are finite in all `arrays`. NumPy reduces short rows slowly."""
    return np.all([np.isfinite(column) for array in arrays for column in array.T], axis=0)


def _run_step(caller: str, method: Callable[..., object], target: PointSet, *args: object) -> None:
    """Calls `method` on a shallow copy of `target`, validates the result, and copies it back."""
    result = method(dataclasses.replace(target, channels=dict(target.channels)), *args)
    if not isinstance(result, PointSet):
        raise InputError(f"{caller} must return a PointSet, but returned {type(result).__name__}.")
    if not isinstance(result.channels, dict) or result.channels.keys() != target.channels.keys():
        names = list(result.channels) if isinstance(result.channels, dict) else "no dict"
        raise InputError(
            f"{caller} must return the channels {list(target.channels)}, but returned {names}. "
            "The source's `channels` sets the model's inputs."
        )
    entries = [("positions", result.positions, target.positions)]
    entries += [(name, result.channels[name], array) for name, array in target.channels.items()]
    if target.room_positions is not None and result.room_positions is not None:
        entries.append(("room_positions", result.room_positions, target.room_positions))
    copies = []  # A result may be a view of another target array.
    for name, returned, array in entries:
        values = np.asarray(returned)
        if values.shape != array.shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"{caller} must return `{name}` as numbers of shape {array.shape}, but returned "
                f"{values.dtype} of shape {values.shape}. A step cannot add or remove points."
            )
        copies.append(values.astype(array.dtype))
        if not np.isfinite(copies[-1]).all():
            raise InputError(f"{caller} must return finite `{name}`, but returned NaN or infinity.")
    for (_, _, array), values in zip(entries, copies, strict=True):
        array[:] = values

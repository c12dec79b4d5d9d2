"""Checks the class names and the point density of training shapes."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.transforms.shape_sampling import MIN_UNEVENNESS
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log

MIN_POINT_FRACTION = 0.1  # Lower than for prediction: published datasets have sparse shapes.
MAX_SPACING_FACTOR = 3.0  # Relative to the median shape's spacing ratio.


class Density(NamedTuple):
    point_count: int
    spacing_ratio: float | None  # None if it is not measured.


def check_class_names(names: Iterable[str], source: str) -> None:
    for name in set(names):
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise InputError(
                f"{source} has the class {name!r}, which contains a control character such as a "
                "terminal color code. Remove it from the name."
            )


def check_densities(densities: Mapping[str, Density], num_points: int, source: str) -> None:
    """Rejects shapes far sparser than the median one, and warns of those far less uniform."""
    if not densities:
        return
    counts = {name: density.point_count for name, density in densities.items()}
    expected = min(num_points, int(np.median(list(counts.values()))))
    if sparse := [name for name, count in counts.items() if count < MIN_POINT_FRACTION * expected]:
        raise InputError(
            f"{source} has shapes with too few points: {format_names(sparse)}. The first has "
            f"{counts[sparse[0]]:,}, where most have at least {expected:,}. Replace each with a "
            "mesh or a denser cloud, or remove it."
        )
    ratios = {name: ratio for name, (_, ratio) in densities.items() if ratio is not None}
    limit = max(MIN_UNEVENNESS, MAX_SPACING_FACTOR * np.median(list(ratios.values()) or [0]))
    if uneven := [name for name, ratio in ratios.items() if ratio > limit]:
        log.warning(
            f"{source} has shapes that cover their surface far less evenly than the others, as a "
            f"mesh's vertices do: {format_names(uneven)}. Use meshes or uniform samples."
        )

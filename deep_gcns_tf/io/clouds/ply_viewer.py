"""Adds the PLY properties that make CloudCompare show the right colors and the predictions.

CloudCompare loads the first properties whose names contain `red`, `green` and `blue` as 8-bit
color, so it would take `prediction` for red. Of the rest, it loads only those named `scalar_*`.
"""

import re
from collections.abc import Collection

import numpy as np

from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import RGB, make_unique_name
from deep_gcns_tf.utils.colors import get_class_colors

# Not `red`, `green` and `blue`, so that no model reads them as measured color.
_DISPLAY_COLORS = [f"display_{name}" for name in RGB]
_COPIED_NAMES = re.compile(r"prediction|confidence|truth|error|probability_.*")

Fields = dict[str, np.ndarray]


def _compute_display_colors(cloud: Cloud) -> np.ndarray | None:
    """Returns the cloud's colors in 8 bits or else its class colors, or None if it needs none."""
    names = [cloud.find_field(name) or "" for name in RGB]
    if all(
        color in name.lower() and cloud.fields[name].dtype == np.uint8
        for color, name in zip(RGB, names, strict=True)
    ):
        return None
    if cloud.detect_color_scale() and (colors := cloud.get_color_bytes()).any():
        return colors
    labels, indices = np.unique(cloud.fields["prediction"], return_inverse=True)
    return np.round(255 * get_class_colors(labels)).astype(np.uint8)[indices]


def add_viewer_properties(fields: Fields, added_names: Collection[str]) -> Fields:
    """Returns `fields` with display colors, and a `scalar_` copy of each predicted field."""
    if "prediction" not in added_names:
        return fields
    items = list(fields.items())
    if (colors := _compute_display_colors(Cloud("", fields))) is not None:
        is_color_name = [bool(re.search("|".join(RGB), name.lower())) for name in fields]
        index = is_color_name.index(True)
        items = [item for item in items if item[0] not in _DISPLAY_COLORS]
        items[index:index] = zip(_DISPLAY_COLORS, colors.T, strict=True)
    result = dict(items)
    for name in filter(_COPIED_NAMES.fullmatch, fields):
        if f"scalar_{name}" in result:  # The input was saved by CloudCompare.
            result[make_unique_name(f"scalar_input_{name}", result)] = result.pop(f"scalar_{name}")
        result[f"scalar_{name}"] = fields[name]
    return result


def remove_viewer_properties(fields: Fields) -> Fields:
    """Reverses `add_viewer_properties`."""
    if not {"prediction", "scalar_prediction"} <= fields.keys():
        return fields
    redundant_names = set(_DISPLAY_COLORS)
    for name in filter(_COPIED_NAMES.fullmatch, fields):
        if np.array_equal(fields[name], fields.get(f"scalar_{name}", ()), equal_nan=True):
            redundant_names.add(f"scalar_{name}")
    return {name: field for name, field in fields.items() if name not in redundant_names}

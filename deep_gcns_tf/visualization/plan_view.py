"""Draws an outdoor cloud from above: the class and the confidence of each pixel's highest point."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib import colors
from matplotlib.figure import Figure
from scipy import ndimage

from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.visualization.plots import add_class_legend

MAX_PIXELS_ALONG_AXIS = 800  # No more than a panel has, so that drawing drops no pixel.
POINTS_PER_PIXEL = 3
FILL_RADIUS = 1.5  # In pixels. It closes the gaps between scan lines, but not lakes.
PANEL_INCHES = 7.5
EMPTY = -1


def _compute_pixel_indices(x: np.ndarray, y: np.ndarray, size: float) -> tuple[np.ndarray, tuple]:
    """Returns each point's flat index in an image with pixels of side `size`, and its shape."""
    rows, columns = (((values - values.min()) / size).astype(np.intp) for values in (y, x))
    shape = rows.max() + 1, columns.max() + 1
    return rows * shape[1] + columns, shape


def _choose_pixel_size(x: np.ndarray, y: np.ndarray) -> float:
    """Returns a size that suits the density of the occupied area, which may be a narrow strip."""
    span = float(max(np.ptp(x), np.ptp(y))) or 1.0
    if len(x) >= POINTS_PER_PIXEL * MAX_PIXELS_ALONG_AXIS**2:
        return span / MAX_PIXELS_ALONG_AXIS
    cell_size = span / math.sqrt(max(len(x) / POINTS_PER_PIXEL, 1))
    area = np.count_nonzero(np.bincount(_compute_pixel_indices(x, y, cell_size)[0])) * cell_size**2
    return max(math.sqrt(POINTS_PER_PIXEL * area / len(x)), span / MAX_PIXELS_ALONG_AXIS)


def find_top_points(x: np.ndarray, y: np.ndarray, z: np.ndarray, pixel_size: float) -> np.ndarray:
    """Returns an image of each pixel's highest point index, or EMPTY. Row 0 has the lowest y."""
    pixels, shape = _compute_pixel_indices(x, y, pixel_size)
    highest, image = np.full(math.prod(shape), -np.inf), np.full(shape, EMPTY)
    np.maximum.at(highest, pixels, z)
    top_indices = np.flatnonzero(z == highest[pixels])
    image.ravel()[pixels[top_indices]] = top_indices
    distances, nearest = ndimage.distance_transform_edt(image == EMPTY, return_indices=True)
    return np.where(distances <= FILL_RADIUS, image[tuple(nearest)], EMPTY)


def draw_plan_view(
    coordinates: Mapping[str, np.ndarray],
    class_ids: np.ndarray,
    confidence: np.ndarray,
    color_by_class: Mapping[str, str],
    title: str,
) -> Figure:
    """Draws the points that have a class.

    Args:
        coordinates: Three axes by name: to the right, to the top, and toward the viewer.
        class_ids: Each point's index in `color_by_class`, or IGNORED.
        confidence: Each point's probability for that class.
        color_by_class: Each class's name and Matplotlib color.
        title: The name of the cloud.
    """
    indices = np.flatnonzero(class_ids != IGNORED)
    x, y, z = (values[indices].astype(np.float64, copy=False) for values in coordinates.values())
    pixel_size = _choose_pixel_size(x, y)
    top_points = find_top_points(x, y, z, pixel_size)
    is_empty, indices = top_points == EMPTY, indices[top_points]
    height, width = np.array(is_empty.shape) * pixel_size
    extent = x.min(), x.min() + width, y.min(), y.min() + height

    is_wide = width > 1.5 * height  # Then the panels are stacked.
    panel_size = np.maximum(PANEL_INCHES * np.array([width, height]) / max(width, height), 2.5)
    grid_size = (1, 2) if is_wide else (2, 1)
    figure = Figure(tuple((panel_size + 1) * grid_size + (1.3, 0.5)), layout="compressed")
    class_axes, confidence_axes = figure.subplots(*grid_size[::-1], sharex=True, sharey=True)

    class_colors = colors.to_rgba_array(list(color_by_class.values()))[class_ids[indices]]
    class_colors[is_empty] = 0
    options = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
    class_axes.imshow(class_colors, **options)
    visible_confidence = np.ma.masked_where(is_empty, confidence[indices])
    lowest_confidence = 1 / max(len(color_by_class), 2)
    image = confidence_axes.imshow(visible_confidence, vmin=lowest_confidence, vmax=1, **options)
    image.set_cmap("inferno_r")
    figure.colorbar(image, ax=confidence_axes, label="confidence")

    x_name, y_name, _ = coordinates
    for axes, name in (class_axes, "class"), (confidence_axes, "confidence"):
        axes.set_title(f"{title}: {name}", parse_math=False)
        axes.set(xlabel=x_name, ylabel=y_name)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(axis="x", nbins=max(int(PANEL_INCHES * width / max(width, height)), 1))
        axes.label_outer()
    add_class_legend(figure, list(color_by_class), color_by_class.values())
    return figure

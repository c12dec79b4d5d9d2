"""Plots labeled point clouds."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from deep_gcns_tf.datasets.split import Scene
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.colors import get_class_colors

DPI = 110
MAX_DRAWN_POINTS = 150_000
# The camera looks down from above the corner at the origin.
_PROJECTION = np.array([[0.87, -0.5, 0], [0.32, 0.56, 0.77]])
_VIEW_DIRECTION = np.array([0.38, 0.66, -0.64])


def render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=DPI)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with files.write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=DPI)


def select_visible_points(positions: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Returns the shuffled indices to draw, without an indoor scene's ceiling and near walls."""
    indices = np.flatnonzero(np.isfinite(positions).all(axis=1))
    indices = np.random.default_rng(0).permutation(indices)[:MAX_DRAWN_POINTS]
    if "ceiling" not in class_names or len(indices) < 100:
        return indices
    low, high = np.percentile(positions[indices], [1, 99], axis=0)
    x, y, z = ((positions[indices] - low) / np.maximum(high - low, 1e-9)).T
    is_floor, is_in_view = z < 0.05, (z < 0.85) & (x > 0.07) & (y > 0.07)
    return indices[is_floor | is_in_view]


def draw_scenes(scenes: Sequence[Scene], class_names: Sequence[str]) -> Figure:
    rows = [
        (scene.positions, {f"{scene.name}: truth": scene.labels, "prediction": scene.predictions})
        for scene in scenes
    ]
    return draw_clouds(rows, class_names)


def draw_clouds(
    rows: Sequence[tuple[np.ndarray, Mapping[str, np.ndarray]]], class_names: Sequence[str]
) -> Figure:
    """Draws a row per cloud, from its positions and its labels (n,) or colors (n, 3) by title."""
    column_count = len(rows[0][1])
    figure = Figure((max(4.2 * column_count, 8), 3.6 * len(rows) + 0.7), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False)
    for row, (positions, panels) in zip(grid, rows, strict=True):
        indices = select_visible_points(positions, class_names)
        indices = indices[np.argsort(-positions[indices] @ _VIEW_DIRECTION)]
        projected = positions[indices] @ _PROJECTION.T
        size = np.clip(120_000 / max(len(indices), 1), 1, 12)
        for axes, (title, values) in zip(row, panels.items(), strict=True):
            values = values[indices]
            colors = get_class_colors(values) if values.ndim == 1 else values.clip(0, 1)
            axes.scatter(*projected.T, c=colors, s=size, linewidths=0)
            axes.set_title(title, parse_math=False)
            axes.set_aspect("equal")
            axes.set_axis_off()
    add_class_legend(figure, class_names, get_class_colors(np.arange(len(class_names))))
    return figure


def add_class_legend(figure: Figure, class_names: Sequence[str], class_colors: Iterable) -> None:
    add_legend(figure, [Patch(color=color) for color in class_colors], class_names, max_columns=7)


def add_legend(
    figure: Figure, handles: Sequence[Artist], labels: Sequence[str], max_columns: int
) -> None:
    """Adds a legend below the axes, with as many columns as fit the figure's width."""
    heights = []
    for column_count in range(max_columns, 0, -1):
        legend = figure.legend(
            handles, labels, ncols=column_count, loc="outside lower center", frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        extent = legend.get_window_extent()
        heights.append(extent.height / figure.dpi)
        if extent.width <= figure.bbox.width or column_count == 1:
            break
        legend.remove()
    # The caller's figure height allows only for the rows of `max_columns` columns.
    figure.set_figheight(figure.get_figheight() + heights[-1] - heights[0])

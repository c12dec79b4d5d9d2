import matplotlib.colors
import numpy as np
import pytest

from deep_gcns_tf.utils.colors import assign_outdoor_colors
from deep_gcns_tf.visualization.plan_view import draw_plan_view


def read_pixel(axes, x, y):
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    pixels = image.get_array()
    row, column = (y - bottom) / (top - bottom), (x - left) / (right - left)
    return pixels[int(row * pixels.shape[0]), int(column * pixels.shape[1])]


@pytest.mark.parametrize("point_count", [3000, 300_000])
def test_draw_plan_view_shows_highest_labeled_point_in_file_coordinates(point_count):
    x, y = np.random.default_rng(0).uniform(0, 100, (2, point_count))
    is_land = (x < 70) | (y < 70)
    x, y = x[is_land], y[is_land]
    # The points under the roof come last, and unlabeled noise lies above everything.
    is_roof = (x < 30) & (y > 60)
    x, y = (np.concatenate([values[is_roof], values, values]) for values in (x, y))
    counts = is_roof.sum(), len(is_roof), len(is_roof)
    z, class_ids, confidence = (np.repeat(v, counts) for v in ([9, 0, 50], [1, 0, -1], [0.6, 1, 0]))
    coordinates = {"x": x + 7e5, "y": y + 6e6, "z": z}
    figure = draw_plan_view(coordinates, class_ids, confidence, {"a": "red", "b": "blue"}, "$tile")
    class_axes, confidence_axes, _ = figure.axes
    assert read_pixel(class_axes, 7e5 + 15, 6e6 + 80).tolist() == [0, 0, 1, 1]
    assert read_pixel(class_axes, 7e5 + 80, 6e6 + 15).tolist() == [1, 0, 0, 1]
    assert read_pixel(class_axes, 7e5 + 90, 6e6 + 90)[3] == 0
    assert read_pixel(confidence_axes, 7e5 + 15, 6e6 + 80) == 0.6
    assert class_axes.images[0].get_array()[..., 3].mean() == pytest.approx(0.91, abs=0.05)
    assert [text.get_text() for text in figure.legends[0].texts] == ["a", "b"]


@pytest.mark.parametrize("y", [[5.0], [0.0, 1.0, 900.0]])
def test_draw_plan_view_accepts_cloud_without_area(y):
    zeros = np.zeros(len(y), int)
    coordinates = {"x": zeros, "y": np.array(y), "z": zeros}
    figure = draw_plan_view(coordinates, zeros, zeros + 1.0, {"a": "red"}, "")
    figure.draw_without_rendering()
    assert read_pixel(figure.axes[0], 0, y[0]).tolist() == [1, 0, 0, 1]


def name_hue(color):
    hue, saturation, _ = matplotlib.colors.rgb_to_hsv(matplotlib.colors.to_rgb(color))
    ranges = {"red": (0, 15), "brown": (25, 45), "green": (80, 140), "blue": (200, 225)}
    names = (name for name, (low, high) in ranges.items() if low <= 360 * hue <= high)
    return next(names, "other") if saturation else "gray"


@pytest.mark.parametrize(
    ("class_names", "codes", "expected"),
    [
        ("other ground vegetation building", None, "gray brown green red"),
        ("non_ground Ground low_veg high_veg water", None, "gray brown green green blue"),
        ("autre sol arbres bati", [[1], [2], [5, 3], [6]], "gray brown green red"),
        ("ground vegetation cars buildings", [[1], [2], [3], [8]], "brown green other red"),
        ("roof building street", None, "red other other"),
    ],
)
def test_assign_outdoor_colors_follows_conventions(class_names, codes, expected):
    colors = assign_outdoor_colors(class_names.split(), codes).values()
    assert list(map(name_hue, colors)) == expected.split()
    assert len(set(colors)) == len(colors)

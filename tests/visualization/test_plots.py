"""Tests that figures are legible."""

import numpy as np
import pandas as pd
import pytest

from deep_gcns_tf.visualization import depth_profiles, plots


@pytest.mark.parametrize("name_length", [3, 14, 50])
def test_class_legend_fits_figure_width(name_length):
    class_names = [f"${index}".ljust(name_length, "n") for index in range(20)]
    figure = plots.draw_clouds([(np.eye(3), {"truth": np.arange(3)})], class_names)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    extent = legend.get_window_extent()
    assert 0 <= extent.x0 < extent.x1 <= figure.bbox.width
    assert [text.get_text() for text in legend.get_texts()] == class_names
    assert figure.axes[0].get_window_extent().height > 2.5 * figure.dpi


@pytest.mark.parametrize("gradient_norms", [[0.0271, 0.0334], [0.25, 4.0], [1e-6, 10.0]])
def test_gradient_norm_tick_labels_equal_tick_values(gradient_norms):
    profile = pd.DataFrame({"gradient_norm": gradient_norms})
    figure = depth_profiles.draw_profile_history({1: profile})
    figure.draw_without_rendering()
    labels = [x for x in figure.axes[0].get_yticklabels(which="both") if x.get_text()]
    values = [float(label.get_text().replace("\N{MINUS SIGN}", "-")) for label in labels]
    assert values == pytest.approx([label.get_position()[1] for label in labels])
    assert 2 <= len(labels) <= 20

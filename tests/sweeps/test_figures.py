"""Tests a sweep's figures."""

from types import SimpleNamespace

import pandas as pd

import deep_gcns_tf as dg
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.sweeps import figures
from deep_gcns_tf.sweeps.plans import Row
from deep_gcns_tf.visualization import depth_profiles


def test_draw_depth_profiles_averages_seeds_and_dashes_plain_networks(tmp_path):
    def make_job(row_number, connection, ranks, result=True):
        run = RunDirectory(tmp_path / f"{row_number}{ranks}")
        latest = pd.DataFrame({"effective_rank": ranks})
        depth_profiles.write_profiles(run, {10: 100 * latest, 20: latest})
        backbone = dg.DeepGCN(connection=connection)
        config = SimpleNamespace(experiment=SimpleNamespace(backbone=backbone))
        row = SimpleNamespace(number=row_number)
        return SimpleNamespace(row=row, run_directory=run, config=config, result=result)

    plain, residual = dg.layers.PlainConnection, dg.layers.ResidualConnection
    unfinished = make_job(3, plain, [9, 9], result=None)
    jobs = [make_job(1, plain, [4, 1]), make_job(1, plain, [6, 2]), make_job(2, residual, [5, 6])]
    figure = figures.draw_depth_profiles([*jobs, unfinished], {1: "_a$", 2: "b"})
    (axes,) = figure.axes
    curves = [(line.get_linestyle(), list(line.get_ydata())) for line in axes.lines]
    assert curves == [("--", [5, 1.5]), ("-", [5, 6])]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["1. _a$", "2. b"]
    assert figures.draw_depth_profiles([unfinished], {}) is None


def test_draw_metric_curves_fits_long_labels_in_legend():
    settings = [f"_SETTING={'$' * 2}{'x' * 60}{index}" for index in range(4)]
    config = SimpleNamespace(name="small")
    rows = [Row(index, "", "small", None, ("DEPTH=7", item)) for index, item in enumerate(settings)]
    jobs = [SimpleNamespace(row=row, config=config, metric="accuracy") for row in rows]
    figure = figures.draw_metric_curves(jobs, [{"metric": "accuracy", "accuracy": 50.0}] * 4, "")
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == [f"small {x}" for x in settings]
    assert legend.get_window_extent().width <= figure.bbox.width

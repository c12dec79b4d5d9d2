"""The depth profiles, neighbor plots and embeddings in TensorBoard."""

import csv
import dataclasses

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deep_gcns_tf as dg
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.visualization import depth_profiles
from deep_gcns_tf.visualization.depth_views import DepthViews
from deep_gcns_tf.visualization.probe import probe_examples
from deep_gcns_tf.visualization.tensorboard_writer import write_projector_files
from tests.helpers import TRAINED_RUN_FLAGS, make_noise, make_train_args, run_cli_expect_success

BACKBONE = dg.DeepGCN(num_layers=2, neighbors=4, filters=8, fusion_units=8, head_units=(8,))


def read_tsv(path):
    return list(csv.reader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


class RecordingWriter:
    """A TensorBoardWriter that records the latest value of each tag."""

    def __init__(self):
        self.summaries = {}

    def write_scalars(self, step, values):
        self.summaries |= values

    def write_figure(self, step, tag, figure):
        self.summaries[tag] = figure

    def write_points(self, step, tag, positions, colors, size):
        self.summaries[tag] = positions


def make_views(backbone, source, split, run_directory, start=0):
    network = dg.Experiment(source, backbone).build(split.schema)
    return DepthViews(RunDirectory(run_directory), RecordingWriter(), network, split, start)


def test_depth_views_report_cloud_units_and_draw_neighbors(rooms, tmp_path):
    source = dg.PointClouds(num_points=64, block_size=2.0)
    split = source.load(dg.Selection(str(rooms), "Area_5_*"))["test"]
    views = make_views(dataclasses.replace(BACKBONE, neighbors=64), source, split, tmp_path)
    views.write_summaries(1)
    positions = np.load(rooms / "Area_5_office_1.npy")[:, :3]
    mean_pairwise_distance = np.linalg.norm(positions[:, None] - positions, axis=-1).mean()
    field = views.writer.summaries["depth/receptive_field/last_layer"]
    assert field == pytest.approx(mean_pairwise_distance, rel=0.1)

    views = make_views(BACKBONE, source, split, tmp_path)
    views.write_summaries(1)
    drawn = views.writer.summaries["neighbors/layer_001"]
    (probe,) = probe_examples(views.network, split)
    center, *_ = neighbors = drawn[-4:]
    row = np.flatnonzero((probe.positions == center).all(axis=1))[0]
    expected = views.network.backbone(split.batch([0]).inputs)["neighbors_1"][0, row]
    np.testing.assert_allclose(neighbors, probe.positions[expected])


def test_depth_views_omit_receptive_field_without_positions(tmp_path):
    split = dg.Graphs().load(dg.Selection("synthetic", ""))["test"]
    views = make_views(dg.GCN(num_layers=3), dg.Graphs(), split, tmp_path)
    views.record_gradient_norms([1.0, 4.0])
    views.record_gradient_norms([np.inf, 9.0])
    views.record_gradient_norms([3.0, 6.0])
    views.write_summaries(3)
    profile = depth_profiles.read_profiles(views.run)[3]
    assert list(profile) == ["effective_rank", "gradient_norm"]
    assert list(profile["gradient_norm"]) == [2, 5]
    assert not any(tag.startswith("neighbors") for tag in views.writer.summaries)


def test_depth_views_discard_unreadable_profiles(tmp_path):
    (tmp_path / "tensorboard").mkdir()
    (tmp_path / "tensorboard" / depth_profiles.PROFILES_FILE).write_text("ste")
    split = dg.ArraySplit(make_noise(1, 10, 3), np.zeros((1, 10), int), ["low", "high"])
    assert make_views(BACKBONE, dg.PointClouds(), split, tmp_path, start=5).profiles == {}


def test_depth_views_write_embeddings_without_layer_outputs(tmp_path):
    class Identity(dg.Backbone):
        def wire(self, inputs, schema):
            return dg.Features(dg.layers.Dropout(0.5)(inputs))

    points = make_noise(6, 10, 3)
    split = dg.ArraySplit(points, (points[..., 2] > 0).astype(int), ["low", "high"])
    views = make_views(Identity(), dg.PointClouds(), split, tmp_path)
    views.record_gradient_norms([])
    views.write_summaries(1)
    views.write_layer_scalars()
    assert views.writer.summaries == {} and depth_profiles.read_profiles(views.run) == {}
    heights = np.loadtxt(tmp_path / "tensorboard/projector/final.tsv")[:, 2]
    _, *rows = read_tsv(tmp_path / "tensorboard/projector/labels.tsv")
    assert [label for label, _ in rows] == ["high" if z > 0 else "low" for z in heights]
    assert {example for _, example in rows} == {"0", "2", "3", "5"}


def test_write_projector_files_escapes_class_names(tmp_path):
    labels = {"label": ["=1+1", "a\tb\nc"], "example": ["0", "0"]}
    write_projector_files(tmp_path, {"final": make_noise(2, 3)}, labels)
    assert read_tsv(tmp_path / "projector/labels.tsv")[1:] == [["'=1+1", "0"], ["a b c", "0"]]


def test_subsample_profiles_spans_first_to_last_step():
    profiles = {}
    for step in range(10, 1001, 10):
        profiles = depth_profiles.subsample_profiles(profiles | {step: None})
    steps = list(profiles)
    assert (len(steps), steps[0], steps[-1]) == (6, 10, 1000) and np.diff(steps).max() < 400


def test_train_writes_latest_profile_as_layer_scalars(trained_run):
    profiles = depth_profiles.read_profiles(RunDirectory(trained_run))
    assert (min(profiles), max(profiles)) == (10, 60)
    events = EventAccumulator(str(trained_run / "tensorboard"), {"tensors": 0}).Reload()
    for name in depth_profiles.TITLES:
        chart = {e.step: e.tensor_proto.float_val[0] for e in events.Tensors(f"by_layer/{name}")}
        assert chart == pytest.approx(profiles[60][name].to_dict(), rel=1e-5) and len(chart) == 3


def test_train_discards_profiles_after_checkpoint_on_resume(run, rooms):
    run = RunDirectory(run)
    before = depth_profiles.read_profiles(run)
    depth_profiles.write_profiles(run, before | {70: before[10]})
    run_cli_expect_success(*make_train_args(rooms, run.path, *TRAINED_RUN_FLAGS))
    after = depth_profiles.read_profiles(run)
    assert list(after) == list(before)
    pd.testing.assert_frame_equal(after[60], before[60], check_like=True)

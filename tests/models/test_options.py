"""Tests that a backbone's options reach its convolutions."""

import functools

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config

SCHEMA = dg.Schema(["a", "b"], num_channels=3)


class DerivedConv(layers.GraphConv):
    pass


@pytest.mark.parametrize(
    "convolution", [DerivedConv, functools.partial(layers.GraphConv, use_bias=True)]
)
def test_gcn_passes_options_to_subclass_or_partial_of_graph_conv(convolution):
    backbone = dg.GCN(convolution=convolution, normalization="mean", batch_norm=True)
    layer = dg.Experiment(dg.Graphs(), backbone).build(SCHEMA).model.get_layer("gcn_0").convolution
    assert (layer.normalization, type(layer.norm)) == ("mean", layers.BatchNorm)


@pytest.mark.parametrize(
    ("config", "bindings", "expected"),
    [
        ("base_graph", [], None),
        ("base_graph", ["NORM='batch'"], "batch"),
        ("base_graph", ["GraphConv.batch_norm=True"], "batch"),
        ("base_graph", ["CONVOLUTION=@MRGCN"], "batch"),
        ("gcn_coseg", [], "batch"),
        ("gcn_coseg", ["NORM=None"], None),
        ("gcn_coseg", ["NORM='layer'"], "layer"),
        ("demo", ["NUM_LAYERS=1", "CONVOLUTION=@GraphConv"], "batch"),
    ],
)
def test_config_build_applies_norm_to_convolution(config, bindings, expected):
    model = Config.load(config, bindings).build(SCHEMA).model
    assert model.get_layer("gcn_0").convolution.norm_kind == expected


def test_build_adds_l2_penalty_to_regularizer_of_layer():
    convolution = functools.partial(layers.GraphConv, kernel_regularizer="l1")
    model = dg.Experiment(dg.Graphs(), dg.GCN(convolution=convolution, l2=0.5)).build(SCHEMA).model
    kernel = model.get_layer("gcn_0").convolution.kernel.numpy()
    expected = 0.01 * np.abs(kernel).sum() + 0.5 * np.square(kernel).sum()
    assert float(sum(model.losses)) == pytest.approx(expected, rel=1e-5)


def test_stack_passes_edge_features_to_partial_convolution():
    assert dg.DeeperGCN(convolution=functools.partial(layers.GENConv, t=2.0)).takes_edge_features


@pytest.mark.parametrize("backbone", [dg.DeeperGCN, dg.DeepGCN, dg.GCN])
def test_describe_backbone_omits_knn_columns_for_input_graph(backbone):
    convolution = functools.partial(layers.GIN, learn_epsilon=False)
    columns = dg.Experiment(dg.Graphs(), backbone(convolution=convolution)).describe_backbone()
    assert (list(columns), columns["conv"]) == (["conv", "connection", "filters", "layers"], "GIN")

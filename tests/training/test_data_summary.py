import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.training import data_summary


def test_format_features_lists_names_and_categories():
    schema = dg.Schema(
        ["a", "b"],
        num_channels=2,
        feature_names=["element", "label_id"],
        categories=[[6, 7, 8], []],
        num_edge_channels=1200,
    )
    assert data_summary.format_features(dg.Graphs(), schema).splitlines() == [
        "Features: element (3 categories), label_id",
        "Edge features: 1,200 unnamed, 0 categorical",
    ]


def test_format_label_counts_has_row_for_each_binary_label():
    schema = dg.Schema(["0", "1"], 1, label_names=["toxic", "polar"])
    counts = {
        "train": np.array([[1500, 2, 3], [4, 5, 6]]),
        "test": np.array([[7, 8, 9], [1, 2, 0]]),
    }
    assert data_summary.format_label_counts(counts, schema).splitlines() == [
        "Label (0 / 1 / (unlabeled))  train          test",
        "toxic                        1,500 / 2 / 3  7 / 8 / 9",
        "polar                        4 / 5 / 6      1 / 2 / 0",
    ]


def make_graph(labels):
    return {
        "edges": np.array([[0, 1]]),
        "features": np.arange(16.0).reshape(8, 2),
        "labels": np.array(labels),
        "split": np.repeat(["train", "validation", "test"], [4, 2, 2]),
    }


def test_train_prints_features_and_class_counts_before_first_step(log_messages, tmp_path):
    class StopBeforeTraining(dg.Callback):
        def on_train_begin(self, context):
            raise InterruptedError

    graph = make_graph([0, 0, 1, -1, 0, 1, 1, 1])
    with pytest.raises(InterruptedError):
        dg.train("base_graph", graph, run_dir=tmp_path, callbacks=[StopBeforeTraining()])
    assert "Features: 2 unnamed, 0 categorical" in log_messages
    (table,) = [message for message in log_messages if message.startswith("Class")]
    assert [line.split() for line in table.splitlines()] == [
        ["Class", "train", "validation", "test"],
        ["0", "2", "1", "0"],
        ["1", "1", "1", "2"],
        ["(unlabeled)", "1", "0", "0"],
    ]


@pytest.mark.parametrize(
    ("labels", "split_name"),
    [([0, 1, 0, 1, 0, 1, 0, 0], "test"), ([0, 1, 0, 1, 1, 1, 0, 1], "validation")],
)
def test_train_rejects_unscorable_split_before_writing(labels, split_name, tmp_path):
    experiment = dg.Experiment(dg.Graphs(), dg.GCN(), dg.BinaryClassification(), dg.Recipe(1, 1, 1))
    with pytest.raises(dg.InputError, match=f"in the {split_name} split"):
        dg.train(experiment, make_graph(labels), run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()

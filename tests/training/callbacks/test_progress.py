import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deep_gcns_tf as dg


class Abort(dg.Callback):
    def on_epoch_end(self, context):
        if context.epoch == 2:
            raise LookupError


def test_status_callback_reports_latest_validation_or_test_metric(tmp_path):
    def assert_metric_matches_tensorboard(split):
        events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
        logged = events.Tensors(f"{split}/accuracy")[-1].tensor_proto.float_val[0]
        score = json.loads((tmp_path / "progress.json").read_text())["score"]
        assert score == [split, "overall_accuracy", pytest.approx(logged)]

    with pytest.raises(LookupError):
        dg.train("demo_graph", run_dir=tmp_path, max_steps=3, callbacks=[Abort()])
    assert_metric_matches_tensorboard("validation")
    dg.train("demo_graph", run_dir=tmp_path, max_steps=3)
    assert_metric_matches_tensorboard("test")

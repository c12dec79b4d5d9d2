import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.sweeps.plans import choose_plan
from deep_gcns_tf.sweeps.sweep import Sweep


def list_job_bindings(configs, overrides, directory):
    sweep = Sweep(*choose_plan(configs), directory, {"max_steps": None}, overrides)
    commands = [job.build_command() for job in sweep.get_jobs([0])]
    prefix = "--gin_param="
    return [[flag.removeprefix(prefix) for flag in c if flag.startswith(prefix)] for c in commands]


def test_sweep_passes_override_only_to_rows_that_use_it(tmp_path):
    overrides = ["NUM_NEIGHBORS=4", "NUM_LAYERS=3", "STOCHASTIC_EPSILON=0.5", "GCN.dropout=0.1"]
    configs = ["resgcn28", "resgcn28_no_dilation", "base_graph"]
    expected = [overrides[:3], overrides[:2], overrides[1::2]]
    assert list_job_bindings(configs, overrides, tmp_path) == expected


@pytest.mark.parametrize(
    ("binding", "message"),
    [("GCN.dropout=0.1", "GCN.dropout has no effect"), ("NUM_LAYER=3", "no setting NUM_LAYER")],
)
def test_sweep_rejects_override_that_no_row_uses(binding, message, tmp_path):
    with pytest.raises(dg.InputError, match=message):
        list_job_bindings(["resgcn7", "resgcn14"], ["NUM_FILTERS=4", binding], tmp_path)

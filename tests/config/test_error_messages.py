import pytest

import deep_gcns_tf as dg
from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config


@pytest.mark.parametrize(
    ("config", "name", "reference"),
    [
        ("resgcn7", "CONVOLUTION", "@MRGCN"),
        ("resgcn7", "CONNECTION", "@DenseConnection"),
        ("resgcn7", "DeepGCN.convolution", "@first/GIN"),
        ("pyramid_small", "CONVOLUTION", "@EdgeConv"),
        ("demo_graph", "CONNECTION", "@ReversibleConnection"),
    ],
)
def test_config_load_rejects_layer_instance_in_place_of_class(config, name, reference):
    with pytest.raises(dg.InputError, match=rf"{name} has {reference}\(\).* {reference} without"):
        Config.load(config, [f"{name}={reference}()"])


def test_config_load_rejects_layer_instance_with_bound_arguments():
    with pytest.raises(dg.InputError, match=r"convolution is .* the class MRGCN, without \(\)"):
        Config.load("resgcn7", ["CONVOLUTION=@MRGCN()", "MRGCN.units=8"])


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("LOSS=@Sum()", r"LOSS has @Sum\(\).* Set Sum.losses"),
        ("TASK=@Classification", r"Classification.*add \(\) after its name"),
        ("PointClouds.transforms=[@RandomMirror]", r"RandomMirror.*add \(\) after its name"),
        ("LEARNING_RATE=@CosineDecay", r"Add \(\) after CosineDecay"),
        ("LOSS=@Focal", r"loss is .*Focal.*add \(\) after its name"),
        ("Sum.losses=[@Focal]\nLOSS=@Sum()", r"losses is .*Focal.*add \(\) after its name"),
        ("import missing_module", "Add its directory to PYTHONPATH"),
        ("import deep_gcns_tf.errors.py", "without .py"),
        ("CONVOLUTION=@MeanConv", "import its module in the config"),
        ("CONVOLUTION=@ResidualConnection", "expected a convolution layer to wrap, received 64"),
    ],
)
def test_config_reports_invalid_reference(binding, message):
    with pytest.raises(dg.InputError, match=message):
        config = Config.load("resgcn7", ["NUM_LAYERS=2", binding])
        config.make_optimizer(config.build().model)


@pytest.mark.parametrize("backbone", [dg.DeepGCN, dg.DeeperGCN, dg.GCN, dg.Pyramid])
def test_backbone_rejects_layer_instance(backbone):
    with pytest.raises(dg.InputError, match="should be the class MRGCN"):
        backbone(convolution=layers.MRGCN(8))
    with pytest.raises(dg.InputError, match="should be the class ResidualConnection"):
        backbone(connection=layers.ResidualConnection(layers.MRGCN(8)))


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"norm": "group"}, "it should be 'auto', 'batch' or 'layer', or None."),
        ({"precision": "half"}, "'mixed_float16' or 'mixed_bfloat16'."),
        ({"rebuild_every": 0}, "it should be greater than or equal to 1, or None."),
        ({"dilations": "2"}, "it should be a valid integer, or a list, or None."),
        ({"dilations": [1, 0]}, "its item 0 should be greater than or equal to 1."),
    ],
)
def test_settings_error_lists_every_alternative(fields, ending):
    with pytest.raises(dg.InputError) as caught:
        dg.DeepGCN(**fields)
    assert str(caught.value).endswith(ending)


def test_create_callbacks_rejects_hook_with_keras_signature():
    class KerasStyle(dg.Callback):
        def on_epoch_end(self, epoch, logs):
            pass

    with pytest.raises(dg.InputError, match=r"on_epoch_end must take .*\(self, context\)"):
        Config.load("demo_graph").create_callbacks([KerasStyle()])

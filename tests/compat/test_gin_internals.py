import gin
import pytest

from deep_gcns_tf.compat import gin_internals


def scale_value(factor=1):
    return factor


configured = gin.external_configurable(scale_value, module="compat_test")


@pytest.fixture(autouse=True)
def empty_state():
    with gin_internals.isolate_state():
        yield


def test_get_all_bindings_returns_mutable_store():
    gin.parse_config(["scale_value.factor = 2", "a/scale_value.factor = 3", "SIZE = 4"])
    assert gin_internals.get_all_bindings() == {
        ("", "compat_test.scale_value"): {"factor": 2},
        ("a", "compat_test.scale_value"): {"factor": 3},
        ("SIZE", "gin.macro"): {"value": 4},
    }
    del gin_internals.get_all_bindings()["", "compat_test.scale_value"]
    assert configured() == 1


def test_isolate_state_hides_and_restores_state_after_error():
    gin.parse_config(["import json", "scale_value.factor = 2"])
    expected = gin.config_str(), gin.operative_config_str()
    with pytest.raises(KeyError), gin_internals.isolate_state():
        assert (gin.config_str(), configured()) == ("", 1)
        gin.parse_config(["import math", "scale_value.factor = 3"])
        raise KeyError
    assert (gin.config_str(), gin.operative_config_str()) == expected


def test_remove_imports_preserves_other_modules_and_caller_state():
    gin.parse_config(["import json", "import math"])
    with gin_internals.isolate_state():
        gin.parse_config(["import json", "import math"])
        gin_internals.remove_imports(["json"])
        assert gin.config_str().split() == ["import", "math"]
    assert gin.config_str().split() == ["import", "json", "import", "math"]


def test_get_selector_inverts_get_registered_callable():
    assert gin_internals.get_selector(scale_value) == "compat_test.scale_value"
    assert gin_internals.get_registered_callable("compat_test.scale_value") is scale_value
    assert (
        gin_internals.get_selector(len)
        is gin_internals.get_registered_callable("compat_test.absent")
        is None
    )


def test_shorten_selector_drops_unambiguous_module():
    assert gin_internals.shorten_selector("compat_test.scale_value") == "scale_value"


@pytest.mark.parametrize(("value", "expected"), [([1, "a", None], True), (object(), False)])
def test_is_literal_accepts_only_parsable_values(value, expected):
    assert gin_internals.is_literal(value) == expected

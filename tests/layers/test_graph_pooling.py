"""GraphPooling against NumPy."""

import numpy as np
import pytest

from deep_gcns_tf import layers
from tests.layers.helpers import FEATURES, assert_close


@pytest.mark.parametrize("reduction", ["mean", "max", "sum"])
def test_graph_pooling_reduces_clouds_without_graph_ids(reduction):
    clouds = FEATURES.numpy().reshape(2, 6, 4)
    expected = getattr(np, reduction)(clouds, axis=1)
    assert_close(layers.GraphPooling(reduction)(clouds), expected)
    assert_close(layers.GraphPooling(reduction, True)(clouds)[:, 5], expected)
    with pytest.raises(ValueError, match="without graph_ids"):
        layers.GraphPooling(reduction)(FEATURES)

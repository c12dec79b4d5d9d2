"""Tests the formatting of values for a terminal."""

import pytest

from deep_gcns_tf.utils.formatting import format_count


@pytest.mark.parametrize(
    ("count", "expected"), [(0, "0 steps"), (1, "1 step"), (1200, "1,200 steps")]
)
def test_format_count_uses_singular_only_for_one(count, expected):
    assert format_count(count, "step") == expected

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from deep_gcns_tf.compat.grappler import limit_grappler
from deep_gcns_tf.compat.tensorflow_internals import NO_INLINE

LARGE = 2.0**30  # In float32, LARGE + 1 is LARGE.


def make_probe(**options):
    """Returns a function that gives 1 if Grappler folds its two constants, and otherwise 0."""
    function = tf.function(lambda x: (x + LARGE) + -LARGE, autograph=False, **options)
    return lambda: function(tf.ones(()))


@pytest.mark.parametrize("iteration_count", [0, 1])
def test_limit_grappler_applies_only_within_block(iteration_count):
    with limit_grappler(iteration_count):
        assert make_probe()() == iteration_count
    assert make_probe()() == 1


def test_limit_grappler_does_not_affect_other_threads():
    with limit_grappler(0), ThreadPoolExecutor(1) as executor:
        assert executor.submit(make_probe()).result() == 1


@pytest.mark.parametrize("iteration_count", [0, 1])
def test_limit_grappler_is_stored_in_traced_call(iteration_count):
    call_probe = limit_grappler(iteration_count)(make_probe(experimental_attributes=NO_INLINE))
    with limit_grappler(0):
        assert tf.function(call_probe, autograph=False)() == iteration_count

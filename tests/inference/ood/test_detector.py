"""The rule that rejects a test set."""

from types import SimpleNamespace

import pytest

from deep_gcns_tf.errors import OutOfDistributionError
from deep_gcns_tf.inference.ood.detector import check_test_set


def make_examples(values):
    return [SimpleNamespace(read=lambda value=value: value) for value in values]


def reject_negative_example(value):
    if value < 0:
        raise OutOfDistributionError(f"{value} is negative.")


@pytest.mark.parametrize("values", [[-1], [1, -1], [-1, 1, -2], [1, -1, -2, 1]])
def test_check_test_set_raises_first_error_if_at_least_half_are_rejected(values):
    with pytest.raises(OutOfDistributionError, match="-1 is"):
        check_test_set(make_examples(values), reject_negative_example, sample_size=4)


@pytest.mark.parametrize("values", [[], [1], [1, -1, 1]])
def test_check_test_set_accepts_rejected_minority(values):
    checked = []

    def record_and_check_example(value):
        checked.append(value)
        reject_negative_example(value)

    check_test_set(make_examples(values), record_and_check_example, sample_size=4)
    assert checked == values


def test_check_test_set_checks_one_example_per_stratum():
    checked = []
    check_test_set(make_examples(range(30)), checked.append, sample_size=3)
    assert [value // 10 for value in checked] == [0, 1, 2]

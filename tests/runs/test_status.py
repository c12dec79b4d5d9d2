"""Tests reading the status files of a run."""

import pytest

from deep_gcns_tf.runs import status


@pytest.mark.parametrize(
    ("text", "failure", "expected_detail"),
    [
        (
            "failed: a.las: No space",
            status.Failure(status.FAILED, "a.las: No space"),
            "a.las: No space",
        ),
        ("refused: Too few", status.Failure(status.REJECTED, "Too few"), "refused: Too few"),
    ],
)
def test_failure_reads_and_writes_released_format(tmp_path, text, failure, expected_detail):
    assert status.Failure.read(tmp_path) is None
    failure.write(tmp_path)
    assert (tmp_path / "failure.txt").read_text() == text
    assert status.Failure.read(tmp_path) == failure
    assert status.read_status(tmp_path) == ("failed", status.Progress(), 0, expected_detail)


@pytest.mark.parametrize(("state", "expected"), [("running", 6), ("stopped", 6), ("failed", None)])
def test_status_estimates_remaining_time_unless_run_failed(state, expected):
    assert status.Status(state, status.Progress(1, seconds_per_step=2), 4).seconds_left == expected

"""Tests the thread utilities. Timeouts only keep a failing test from hanging."""

import threading

import pytest

from deep_gcns_tf.utils.threads import TaskQueue, prefetch_map

TIMEOUT_SECONDS = 30


def test_prefetch_map_preserves_order_when_later_items_finish_first():
    finished = [threading.Event() for _ in range(3)]

    def compute_square(index):
        assert index == 2 or finished[index + 1].wait(TIMEOUT_SECONDS)
        finished[index].set()
        return index**2

    assert list(prefetch_map(compute_square, range(3), thread_count=3)) == [0, 1, 4]


def test_prefetch_map_bounds_lookahead():
    items = iter(range(100))
    results = prefetch_map(str, items, thread_count=2)
    assert [next(results), next(results)] == ["0", "1"]
    results.close()
    assert next(items) == 5


def test_prefetch_map_raises_at_failed_item():
    results = prefetch_map(lambda divisor: 6 // divisor, [2, 0, 3], thread_count=2)
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_task_queue_runs_tasks_in_order_without_blocking():
    release, completed = threading.Event(), []
    with TaskQueue(max_pending=4) as queue:
        queue.submit(release.wait, TIMEOUT_SECONDS)
        for index in range(3):
            queue.submit(completed.append, index)
        assert completed == []
        release.set()
    assert completed == [0, 1, 2]


def test_task_queue_blocks_above_max_pending():
    completed = []
    with TaskQueue(max_pending=2) as queue:
        for index in range(50):
            queue.submit(completed.append, index)
            assert len(completed) >= index - 1


def test_task_queue_skips_tasks_after_error_and_raises_it_first():
    release, completed = threading.Event(), []
    with pytest.raises(ZeroDivisionError), TaskQueue(max_pending=4) as queue:
        queue.submit(lambda: release.wait(TIMEOUT_SECONDS) / 0)
        queue.submit(completed.append, 1)
        release.set()
        raise KeyError("a consequence")
    assert completed == []

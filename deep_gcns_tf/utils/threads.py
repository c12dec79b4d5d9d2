"""Thread pools and a task queue that run alongside TensorFlow's threads."""

import collections
import functools
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numba

CORE_COUNT = numba.config.NUMBA_NUM_THREADS  # The cores available to this process.

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def get_search_executor() -> ThreadPoolExecutor:
    """Returns the k-NN thread pool. Numba's pool cannot serve two replicas concurrently."""
    return ThreadPoolExecutor(CORE_COUNT, thread_name_prefix="knn")


@functools.cache
def get_crop_executor() -> ThreadPoolExecutor:
    """Returns a pool with half of the cores, since the model runs concurrently."""
    return ThreadPoolExecutor(max(CORE_COUNT // 2, 1), thread_name_prefix="crops")


def prefetch_map(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result, None, None]:
    """Yields `function(item)` in order, computing at most `thread_count + 1` results ahead."""
    executor = ThreadPoolExecutor(thread_count, thread_name_prefix="prefetch")
    submitted = (executor.submit(function, item) for item in items)
    try:
        pending = collections.deque(itertools.islice(submitted, thread_count + 1))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        executor.shutdown(cancel_futures=True)


class TaskQueue:
    """Runs tasks in order on one background thread. No task runs after one has raised.

    The error is raised again by the next `submit` or `join`, or at the end of the `with` block.

    Args:
        max_pending: `submit` blocks while more tasks than this are unfinished.
    """

    def __init__(self, max_pending: int) -> None:
        self.max_pending = max_pending
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="background")
        self._pending: collections.deque[Future[None]] = collections.deque()
        self._error: BaseException | None = None

    def submit(self, task: Callable[..., None], *args: Any) -> None:
        self._pending.append(self._executor.submit(self._run_task, task, *args))
        self.join(self.max_pending)

    def join(self, max_pending: int = 0) -> None:
        """Blocks until at most `max_pending` tasks are unfinished."""
        while len(self._pending) > max_pending:
            self._pending.popleft().result()
        self.raise_if_failed()

    def _run_task(self, task: Callable[..., None], *args: Any) -> None:
        try:
            if self._error is None:
                task(*args)
        except BaseException as error:
            self._error = error

    def raise_if_failed(self) -> None:
        """Raises a task's error, if there is one. Unlike the other methods, it is thread-safe."""
        if self._error is not None:
            raise self._error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        self.join()  # A task's error precedes, and may have caused, one in the block.

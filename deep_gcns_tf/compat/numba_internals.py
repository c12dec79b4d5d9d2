"""Wraps the private Numba names that have no public equivalent."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils

declare_function = cgutils.get_or_insert_function
define_constant = cgutils.global_constant
# Reference counting of the array arguments would cost as much as the work of an inner loop.
jit_without_refcounts = functools.partial(numba.njit, nogil=True, error_model="numpy", _nrt=False)


def jit_with_cache(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns `numba.njit` without the GIL, which caches on disk if any directory is writable."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, nogil=True, cache=True, **options)
        except RuntimeError:  # The installation and the home directory are both read-only.
            return numba.njit(function, nogil=True, **options)

    return compile_lazily


def compile_ptx_offline(
    kernel: Callable[..., None], signature: Any, target: tuple[int, int]
) -> str:
    """Compiles `kernel` for the compute capability `target`, on a machine with or without a GPU."""
    from numba import cuda  # Only the [gpu] extra has it.
    from numba.cuda import dispatcher

    # Numba ignores `cc` for the functions that a kernel calls, and queries the current device.
    original = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=target)
    try:
        return cuda.compile_ptx(kernel, signature, cc=target)[0]
    finally:
        dispatcher.get_current_device = original

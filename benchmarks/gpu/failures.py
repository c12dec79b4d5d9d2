"""Logs a variant's failure, so that the remaining variants are still measured."""

import contextlib
from collections.abc import Iterator

messages: list[str] = []


@contextlib.contextmanager
def record_failure(description: str) -> Iterator[None]:
    """Prints an exception in one line, and continues after the block."""
    try:
        yield
    except Exception as error:  # JAX and PyTorch also raise ValueError, TypeError and BufferError.
        reason = " ".join(str(error).split())[:500]
        messages.append(f"{description} failed: {type(error).__name__}: {reason}")
        print(messages[-1], flush=True)

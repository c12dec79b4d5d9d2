"""The errors that end a command with one line and an exit code. A crash exits with 1."""

import contextlib
import difflib
import zipfile
from collections.abc import Iterable, Iterator


class DeepGCNsError(Exception):
    """The base of the errors that the command line reports without a traceback."""

    exit_code: int


class InputError(DeepGCNsError, ValueError):
    """Signals invalid data, settings or environment.

    >>> try:
    ...     dg.DeepGCN(num_layers=0)
    ... except dg.InputError as error:
    ...     print(error)
    DeepGCN.num_layers is 0: it should be greater than or equal to 1.
    """

    exit_code = 2


class OutOfDistributionError(InputError):
    """Signals data that differs too much from the training data for a reliable prediction.

    It is an `InputError`, so catch it first to skip only such inputs:

    >>> issubclass(dg.OutOfDistributionError, dg.InputError)
    True
    """

    exit_code = 3


class DirectoryLockedError(InputError):
    """Signals that another process holds the lock on a run directory."""

    exit_code = 4

    def __init__(self, directory: object) -> None:
        super().__init__(
            f"Another process is using {directory}. Stop it, or choose another --run_dir."
        )


class OutOfMemoryError(InputError):
    """Signals that the host or a device ran out of memory."""

    exit_code = 5


class DivergenceError(InputError):
    """Signals that the loss or a variable became NaN or infinite."""

    exit_code = 6

    def __init__(self, quantity: str, step: int) -> None:
        super().__init__(
            f"The {quantity} is not finite at step {step}. Any earlier checkpoint is kept. Lower "
            "LEARNING_RATE and train in another --run_dir."
        )


class DeviceError(InputError):
    """Signals that a GPU or its driver is unusable, or computes wrong results."""

    exit_code = 7


class TrainingInterrupted(DeepGCNsError):
    """Signals that training received a stop signal, and has saved a checkpoint."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. Run the same command to resume.")
        self.exit_code = 128 + signal_number


class WorkerLostError(Exception):
    """Signals that another worker of a multi-worker run has exited."""


@contextlib.contextmanager
def translate_read_errors(path: object, kind: str) -> Iterator[None]:
    """Converts any exception from reading `path` as `kind` into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist. Check the path.") from error
    except BaseException as error:
        # A library written in Rust panics with a `BaseException` that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"{path} cannot be read as {kind}: {_describe_cause(error)}") from error


def _describe_cause(error: BaseException) -> str:
    message = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, MemoryError):
        return "it does not fit in memory. Split it, or use a machine with more."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    if isinstance(error, UnicodeDecodeError):
        return f"it contains text that is not {error.encoding.upper()}. Save it in that encoding."
    if isinstance(error, EOFError | zipfile.BadZipFile | OSError):  # H5py raises a bare OSError.
        return f"it is truncated, or another kind of file ({message}). Copy or export it again."
    return f"{message}. Check its contents, or export it again."


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the closest candidate, or "" if none is close."""
    by_lowercase = {option.lower(): option for option in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, 1)
    return f" Did you mean {by_lowercase[matches[0]]}?" if matches else ""

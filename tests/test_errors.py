"""Tests the exit codes, and the translation of libraries' exceptions."""

import signal

import pytest

from deep_gcns_tf import errors
from deep_gcns_tf.errors import InputError, format_suggestion, translate_read_errors
from tests.helpers import run_cli

ERROR_BY_EXIT_CODE = {
    2: InputError("The input is invalid."),
    3: errors.OutOfDistributionError("The input is out of distribution."),
    4: errors.DirectoryLockedError("runs/a"),
    5: errors.OutOfMemoryError("Out of memory."),
    6: errors.DivergenceError("loss", 12),
    7: errors.DeviceError("The driver failed."),
    143: errors.TrainingInterrupted(12, signal.SIGTERM),
}


def list_subclasses(base):
    return [cls for child in base.__subclasses__() for cls in (child, *list_subclasses(child))]


def test_exit_code_is_distinct_for_each_error_class():
    classes = {c for c in list_subclasses(errors.DeepGCNsError) if c.__module__ == errors.__name__}
    assert classes == set(map(type, ERROR_BY_EXIT_CODE.values()))
    assert [error.exit_code for error in ERROR_BY_EXIT_CODE.values()] == list(ERROR_BY_EXIT_CODE)


@pytest.mark.parametrize(("exit_code", "error"), ERROR_BY_EXIT_CODE.items())
def test_main_exits_with_error_code_and_one_line(monkeypatch, exit_code, error):
    def raise_error(args):
        raise error

    monkeypatch.setattr("deep_gcns_tf.cli.check.run_command", raise_error)
    actual_code, stdout, stderr = run_cli("check")
    (line,) = (stdout + stderr).splitlines()
    assert actual_code == exit_code and line.endswith(str(error))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "does not fit in memory"),
        (PermissionError(13, "Permission denied"), "Permission denied"),
        (UnicodeDecodeError("ascii", b"\xe9", 0, 1, "out of range"), "not ASCII"),
        (ValueError("two\nlines"), "two lines"),
        (type("PanicException", (BaseException,), {})("no chunk table"), "no chunk table"),
    ],
)
def test_translate_read_errors_reports_path_and_cause(error, cause):
    expected = f"^scan cannot be read as a cloud: .*{cause}"
    with pytest.raises(InputError, match=expected), translate_read_errors("scan", "a cloud"):
        raise error


@pytest.mark.parametrize("error", [KeyboardInterrupt(), errors.DeviceError("The driver failed.")])
def test_translate_read_errors_propagates_interrupts_and_typed_errors(error):
    with pytest.raises(type(error)) as raised, translate_read_errors("scan", "a cloud"):
        raise error
    assert raised.value is error


def test_format_suggestion_matches_case_insensitively():
    assert format_suggestion("num_layer", ["NUM_LAYERS", "SEED"]) == " Did you mean NUM_LAYERS?"
    assert format_suggestion("optimizer", ["NUM_LAYERS", "SEED"]) == ""

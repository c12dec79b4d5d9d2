import pytest

from deep_gcns_tf.cli import main
from deep_gcns_tf.sweeps import subprocesses
from tests.helpers import run_cli


@pytest.fixture
def mock_subprocesses(monkeypatch):
    """Runs each child command in this process, with its real exit code and standard error."""

    def run_subprocess(command, quiet=False):
        result = run_cli(*command[len(subprocesses.PROGRAM) :])
        return subprocesses.ProcessResult(result.code, result.err.strip())

    monkeypatch.setitem(main.COMMANDS, "measure", main.INTERNAL_COMMANDS["measure"])
    monkeypatch.setattr(subprocesses, "run_subprocess", run_subprocess)

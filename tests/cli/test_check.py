from deep_gcns_tf.cli.diagnostics import agreement
from deep_gcns_tf.errors import DeviceError
from tests.helpers import run_cli


def test_check_exits_with_device_error_and_lists_failed_checks(monkeypatch):
    results = [("Logits", True, "equal"), ("Gradients", False, "different")]
    monkeypatch.setattr(agreement, "run_checks", lambda device_names: results)
    result = run_cli("check")
    assert result.code == DeviceError.exit_code
    assert "wrong results: Gradients." in result.err
    assert "WRONG  Gradients: different" in result.out and "Timing" not in result.out

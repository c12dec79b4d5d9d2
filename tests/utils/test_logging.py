import subprocess
import sys

from deep_gcns_tf.utils.logging import create_progress_bar, deduplicate_messages, log


def test_log_preserves_level_set_before_import():
    code = (
        "import logging; logging.getLogger('deep_gcns_tf').setLevel('WARNING')\n"
        "from deep_gcns_tf.utils.logging import log; log.info('a'); log.warning('b')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Warning: b\n"


def test_progress_bar_writes_whole_lines_to_log_file(capsys):
    with create_progress_bar(
        None, "Steps", "step", total=2, delay=0, mininterval=0, leave=True
    ) as bar:
        bar.update()
        log.info("Saved")
        bar.update()
    output = capsys.readouterr().out
    starts = [line[:11] for line in output.split("\n")]
    assert starts == ["Steps:   0%", "Steps:  50%", "Saved", "Steps: 100%", "Steps: 100%", ""]
    assert "\r" not in output


def test_progress_bar_is_erased_if_message_drew_it_within_delay(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with create_progress_bar(None, "Steps", "step", total=2, delay=3600):
        log.info("Saved")
    log.info("Finished")
    lines = capsys.readouterr().out.split("\n")
    assert [line.rpartition("\r")[2] for line in lines] == ["Saved", "Finished", ""]


def test_deduplicate_messages_applies_only_within_block(capsys):
    with deduplicate_messages():
        for message in "abab":
            log.info(message)
    log.info("a")
    assert capsys.readouterr().out == "a\nb\na\n"

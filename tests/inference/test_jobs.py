"""Reruns: the files that they skip, label again and preserve."""

import dataclasses
import json
import shutil
from collections.abc import Callable

import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.inference.pipeline import Request, label_files
from deep_gcns_tf.utils import files, output_ledger


@dataclasses.dataclass
class CopyLabeller(dg.Labeller):
    dependencies: str | None = "weights"
    on_predict: Callable = lambda target: None

    def digest_dependencies(self, source):
        return self.dependencies

    def label_file(self, source, target, picture):
        self.labeled_names += source.stem
        self.on_predict(target)
        files.write_text(target, f"{source.read_text()} by {self.dependencies}")
        if source.read_text() == "interrupt":
            raise KeyboardInterrupt
        if picture:
            picture.write_text("figure")


def run_labeller(source, output, png=False, **options):
    """Returns the concatenated names of the files that were labeled."""
    labeller = CopyLabeller(None, None, **options)
    labeller.labeled_names = ""
    label_files(labeller, Request(source, output, None, png))
    return labeller.labeled_names


@pytest.fixture
def directories(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / f"in/{name}.txt").write_text(name)
    assert run_labeller(tmp_path / "in", tmp_path / "out") == "abc"
    return tmp_path / "in", tmp_path / "out"


def test_rerun_skips_finished_files_without_reading_them(directories, log_messages, monkeypatch):
    monkeypatch.delattr(output_ledger, "compute_checksum")
    assert run_labeller(*directories) == ""
    assert log_messages[-1].startswith("Skipped 3 of 3 files")


def test_rerun_skips_finished_files_in_copied_directories(directories):
    copies = [shutil.copytree(path, path.with_suffix(".copy")) for path in directories]
    assert run_labeller(*copies) == ""


def test_rerun_labels_changed_input_and_deleted_output(directories):
    source, output = directories
    (source / "a.txt").write_text("changed")
    (output / "c.txt").unlink()
    assert run_labeller(source, output) == "ac"
    assert (output / "a.txt").read_text() == "changed by weights"


def test_rerun_labels_all_after_dependencies_change_and_change_back(directories):
    for dependencies in "other", "weights", None, None:
        assert run_labeller(*directories, dependencies=dependencies) == "abc"


def test_rerun_labels_files_that_lack_a_figure(directories):
    assert run_labeller(*directories, png=True) == "abc"
    (directories[1] / "b.png").unlink()
    assert run_labeller(*directories, png=True) == "b"


def test_rerun_labels_interrupted_file(directories):
    (directories[0] / "b.txt").write_text("interrupt")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_labeller(*directories)


@pytest.mark.parametrize("contents", ["corrected", ""])
def test_rerun_preserves_modified_output_and_labels_the_others(directories, contents):
    output = directories[1]
    (output / "a.txt").write_text(contents)
    for dependencies in "weights", "other", "other":
        with pytest.raises(dg.InputError, match=r"1 of 3 files failed: a\.txt"):
            run_labeller(*directories, dependencies=dependencies)
    assert (output / "a.txt").read_text() == contents
    assert (output / "c.txt").read_text() == "c by other"


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_rerun_preserves_output_modified_during_prediction(directories, is_interrupted):
    def save_correction(target):
        if target.stem == "a":
            target.write_text("corrected")
            if is_interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt if is_interrupted else dg.InputError):
        run_labeller(*directories, dependencies="other", on_predict=save_correction)
    with pytest.raises(dg.InputError, match=r"1 of 3 files failed: a\.txt"):
        run_labeller(*directories, dependencies="other")
    assert (directories[1] / "a.txt").read_text() == "corrected"


def test_rerun_renames_named_output_modified_during_prediction(directories, tmp_path):
    paths = directories[0] / "a.txt", tmp_path / "named.txt"
    run_labeller(*paths)
    run_labeller(*paths, on_predict=lambda target: target.write_text("corrected"))
    assert (tmp_path / "named_edited_1.txt").read_text() == "corrected"
    assert paths[1].read_text() == "a by weights"


def test_named_output_is_written_beside_unwritable_ledger(directories, tmp_path):
    (tmp_path / output_ledger.LEDGER_FILE).symlink_to(tmp_path / "missing/ledger")
    for _ in range(2):
        assert run_labeller(directories[0] / "a.txt", tmp_path / "named.txt") == "a"


def test_rerun_renames_modified_named_output(directories, tmp_path):
    source, target = directories[0] / "a.txt", tmp_path / "named.txt"
    for contents in "never an output", "first correction", "second correction", "a by weights":
        target.write_text(contents)
        assert run_labeller(source, target) == "a"
    assert {path.name: path.read_text() for path in tmp_path.glob("named*")} == {
        "named.txt": "a by weights",
        "named_edited_1.txt": "first correction",
        "named_edited_2.txt": "second correction",
    }


def test_rerun_replaces_outputs_in_released_ledger_with_truncated_line(directories):
    ledger = directories[1] / output_ledger.LEDGER_FILE
    entries = [json.loads(line)[:2] for line in ledger.read_text().strip().splitlines()]
    ledger.write_text("\n".join([*map(json.dumps, entries), '["a.tx']))
    assert run_labeller(*directories) == "abc"
    assert run_labeller(*directories) == ""

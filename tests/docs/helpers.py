"""Extracts the manual's examples and runs them in this process."""

import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.helpers import ROOT, make_gin_flags, run_cli_expect_success

GUIDE_DIRECTORY = ROOT / "docs/guides"
SHORT_RUN_FLAGS = {"train": ["--max_steps=2"], "sweep": ["--max_steps=2", "--seeds=0", "--rows=1"]}
# Each of these prefixes starts `deep-gcns` with the arguments that it maps to.
CLI_PREFIXES = {
    "deep-gcns": [],
    "python train.py": ["train"],
    "python evaluate.py": ["evaluate"],
    "sbatch examples/table1.sbatch": ["sweep"],
    "make demo": ["train", "--gin_file=demo.gin"],
}

_training_outputs = {}


def list_code_blocks(page):
    """Returns the language and the text of each fenced block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))


def split_commands(block):
    """Returns the words of each command in a shell block, without `export` and comments."""
    lines = block.replace("\\\n", "").splitlines()
    commands = (shlex.split(line.removeprefix("export "), comments=True) for line in lines)
    return [words for words in commands if words]


def get_cli_arguments(words):
    """Returns the arguments that a command passes to `deep-gcns`, or None for another program."""
    words = [word for word in words if not re.match(r"[A-Z_]+=", word)]
    for prefix, arguments in CLI_PREFIXES.items():
        if words[: len(prefix.split())] == prefix.split():
            return arguments + words[len(prefix.split()) :]
    return None


def _run_short_command(args, bindings):
    """Runs a command. Pages that share a directory train an identical run only once."""
    args = args + SHORT_RUN_FLAGS.get(args[0], [])
    if args[0] in ("train", "sweep", "check"):
        if isinstance(bindings, dict):
            bindings = [binding for arg in args for binding in bindings.get(arg, [])]
        args += make_gin_flags(*bindings)
    if args[0] != "train":
        return run_cli_expect_success(*args)
    if (key := (Path.cwd(), *args)) not in _training_outputs:
        _training_outputs[key] = run_cli_expect_success(*args)
    return _training_outputs[key]


def _unload_module_after_test(name, monkeypatch):
    """Keeps a later test, whose file has the same name, from getting this test's module."""
    monkeypatch.setitem(sys.modules, name, None)  # Registers the removal.
    del sys.modules[name]


def run_page(page, directory, monkeypatch, bindings=()):
    """Yields the output of each `deep-gcns` command and the namespace of each Python block.

    A block that starts with a file name is written to that file, and `/path/to` is `directory`.
    `test_commands.py` checks the commands of other programs.

    Args:
        page: A path relative to `docs/guides`.
        bindings: Gin bindings for every `train`, `sweep` and `check`, or a dictionary from an
            argument to the bindings of the commands that have it.
    """
    monkeypatch.chdir(directory)
    for language, block in list_code_blocks(GUIDE_DIRECTORY / page):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            (directory / name[1]).write_text(block)
            if name[1].endswith(".py"):
                _unload_module_after_test(name[1].removesuffix(".py"), monkeypatch)
        elif language == "python":
            exec(block, namespace := {})
            yield namespace
        elif language == "sh":
            for words in split_commands(block.replace("/path/to", str(directory))):
                if words[0].startswith("PYTHONPATH="):
                    monkeypatch.syspath_prepend(directory / words[0].partition("=")[2])
                if args := get_cli_arguments(words):
                    yield _run_short_command(args, bindings)


def copy_released_checkpoint(tf1_cases, directory):
    """Copies a small checkpoint of the authors' code to the path of their ResGCN-28."""
    released = directory / "pretrained/ResGCN-28/log5"
    shutil.copytree(tf1_cases / "res_graphsage_normalized", released)
    for path in released.glob("epoch_1.*"):
        path.rename(path.with_name(path.name.replace("epoch_1", "epoch_best")))

"""Records a command's outputs, so that a later one overwrites no user's file and repeats no work.

Some output names are derived: a figure next to its cloud, the files in an output directory. Such a
file may be overwritten only if its checksum is in the ledger, a hidden file in its directory.
"""

import collections
import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils.files import get_file_signature
from deep_gcns_tf.utils.logging import log_once

LEDGER_FILE = ".deep-gcns-outputs"


class Entry(NamedTuple):
    """One line of a ledger."""

    name: str  # Relative to the ledger's directory. Empty for an input.
    checksum: str
    signature: str = ""  # While a file has this signature, its checksum need not be recomputed.
    key: str | None = None  # A digest of everything that determined the file's contents.


def list_files(*paths: Path) -> list[Path]:
    """Lists the existing files that are in or under `paths`."""
    groups = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in paths)
    return [file for group in groups for file in group if file.is_file()]


def compute_checksum(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


class Ledger:
    """The entries of one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / LEDGER_FILE

    @functools.cached_property
    def entries_by_name(self) -> dict[str, list[Entry]]:
        """The entries at the time of the first query."""
        entries_by_name = collections.defaultdict(list)
        text = self.path.read_text(errors="replace") if os.access(self.path, os.R_OK) else ""
        for line in text.splitlines():
            with contextlib.suppress(ValueError, TypeError):  # A crash may truncate a line.
                entry = Entry(*json.loads(line))
                entries_by_name[entry.name].append(entry)
        return entries_by_name

    @functools.cached_property
    def checksum_by_signature(self) -> dict[str, str]:
        groups = self.entries_by_name.values()
        return {entry.signature: entry.checksum for entries in groups for entry in entries}

    def _get_name(self, file: Path) -> str:
        return file.relative_to(self.directory).as_posix()

    def describe_file(self, file: Path) -> Entry:
        """Returns an entry without a name. Reads `file` only if its signature is unknown."""
        signature = str(get_file_signature(file))
        checksum = self.checksum_by_signature.get(signature) or compute_checksum(file)
        return Entry("", checksum, signature)

    def is_recorded(self, file: Path) -> bool:
        """Returns whether a command has written a file of this name."""
        return self._get_name(file) in self.entries_by_name

    def is_unmodified(self, file: Path) -> bool:
        """Returns whether a command wrote these contents. It always reads `file`."""
        entries = self.entries_by_name.get(self._get_name(file), [])
        return bool(entries) and compute_checksum(file) in (entry.checksum for entry in entries)

    def is_up_to_date(self, file: Path, key: str) -> bool:
        """Returns whether `file` exists, with contents that were recorded with `key`."""
        entries = self.entries_by_name.get(self._get_name(file), [])
        checksums = {entry.checksum for entry in entries if entry.key == key}
        return bool(checksums) and file.is_file() and self.describe_file(file).checksum in checksums

    def record_files(
        self, outputs: Iterable[Path], key: str | None = None, inputs: Iterable[Entry] = ()
    ) -> None:
        """Appends an entry for each of `outputs`, and the entries of their `inputs`."""
        entries = list(inputs)
        for file in outputs:
            signature = str(get_file_signature(file))
            entries.append(Entry(self._get_name(file), compute_checksum(file), signature, key))
        self._append_entries(entries)

    def record_contents(self, file: Path, temporary_path: Path) -> None:
        """Appends an entry for `file`, which `temporary_path` is about to replace."""
        self._append_entries([Entry(self._get_name(file), compute_checksum(temporary_path))])

    def _append_entries(self, entries: Iterable[Entry]) -> None:
        try:
            for entry in entries:
                with self.path.open("a") as ledger:
                    ledger.write(f"\n{json.dumps(entry)}")  # The last line may be truncated.
        except OSError as error:  # In a shared directory, another user may own the ledger.
            log_once(f"Cannot write {self.path} ({error.strerror}), so no output is recorded.")


def reject_replacement(file: Path, flag: str) -> NoReturn:
    raise InputError(
        f"{file} would be replaced, but deep-gcns did not write it, or it has changed since. "
        f"Move it away, or choose another {flag}."
    )


def check_outputs_replaceable(paths: Iterable[Path], flag: str) -> None:
    """Raises if any file in or under `paths` is not an unmodified previous output."""
    open_ledger = functools.cache(Ledger)
    for path in paths:
        for file in list_files(path):
            if not open_ledger(path.parent).is_unmodified(file):
                reject_replacement(file, flag)


def record_outputs(paths: Iterable[Path]) -> None:
    """Records the files in or under `paths`, so that a later command may overwrite them."""
    for path in paths:
        Ledger(path.parent).record_files(list_files(path))

"""Plans the outputs of `predict`, and decides which to skip, replace or preserve."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from deep_gcns_tf.datasets.digests import compute_digest
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.pts import get_sidecar_path
from deep_gcns_tf.io.clouds.registry import get_writable_name
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.utils.output_ledger import Ledger, list_files, reject_replacement


class Request(NamedTuple):
    input: Path
    output: Path
    format: str | None  # The extension of the files in an output directory.
    png: bool


class Job(NamedTuple):
    """One input and its outputs."""

    source: Path
    target: Path
    figure_path: Path | None
    is_target_named: bool  # Whether the user specified the name of `target`.
    ledger: Ledger  # That of the outputs' directory.

    @property
    def inputs(self) -> list[Path]:
        return list_files(*filter(None, [self.source, get_sidecar_path(self.source)]))

    @property
    def outputs(self) -> list[Path]:
        return list(filter(None, [self.target, self.figure_path, get_sidecar_path(self.target)]))

    @property
    def derived_outputs(self) -> list[Path]:
        """The outputs whose names the user did not specify."""
        return self.outputs[1:] if self.is_target_named else self.outputs

    def run_if_outdated(
        self, label_file: Callable[[Path, Path, Path | None], None], dependencies: str | None
    ) -> bool:
        """Calls `label_file` unless the outputs are up to date, and returns whether it did.

        Args:
            label_file: Takes the source, the target and the figure's path.
            dependencies: A digest of what else than `source` determines the outputs, or None if
                that is unknown.
        """
        inputs = list(map(self.ledger.describe_file, self.inputs if dependencies else ()))
        key = dependencies and compute_digest(dependencies, *(file.checksum for file in inputs))
        if key and all(self.ledger.is_up_to_date(path, key) for path in self.outputs):
            return False
        for file in list_files(*self.outputs):
            self._preserve_if_modified(file)
        with files.call_before_rename(functools.partial(self._prepare_rename, set())):
            label_file(self.source, self.target, self.figure_path)
        self.ledger.record_files(list_files(*self.outputs), key, inputs)
        log.info(f"Wrote {self.target}" + (f" and {self.figure_path}" if self.figure_path else ""))
        return True

    def _prepare_rename(self, written_files: set[Path], temporary_path: Path, file: Path) -> None:
        """Preserves an edit that was saved during prediction, and records the new contents.

        They are recorded before the rename, so a killed command leaves no unrecorded output.
        """
        if any(map(file.is_relative_to, self.outputs)):
            if file.is_file() and file not in written_files:
                self._preserve_if_modified(file)
            self.ledger.record_contents(file, temporary_path)
            written_files.add(file)

    def _preserve_if_modified(self, file: Path) -> None:
        """Rejects a modified output with a derived name, and renames one that the user named."""
        if self.ledger.is_unmodified(file):
            return
        if any(map(file.is_relative_to, self.derived_outputs)):
            reject_replacement(file, "--output")
        if file == self.target and self.ledger.is_recorded(file):
            names = (file.with_stem(f"{file.stem}_edited_{i}") for i in itertools.count(1))
            backup = file.rename(next(itertools.filterfalse(Path.exists, names)))
            log.warning(f"{file} has changed since deep-gcns wrote it, and is now {backup}.")


def plan_jobs(request: Request, sources: Sequence[Path], suffix: str | None) -> list[Job]:
    """Returns a job for each source. Raises if an output would overwrite a user's file."""
    jobs, open_ledger = [], functools.cache(Ledger)
    for source, target in zip(sources, _derive_targets(request, sources, suffix), strict=True):
        figure_path = target.with_suffix(".png") if request.png else None
        is_target_named = target == request.output
        jobs.append(Job(source, target, figure_path, is_target_named, open_ledger(target.parent)))
    inputs = [file for path in sources for file in (path.iterdir() if path.is_dir() else [path])]
    inputs += filter(None, map(get_sidecar_path, sources))
    outputs = [path for job in jobs for path in job.outputs]
    files.check_outputs_are_not_inputs(filter(Path.exists, inputs), outputs)
    for job in jobs:
        for file in itertools.filterfalse(job.ledger.is_recorded, list_files(*job.derived_outputs)):
            reject_replacement(file, "--output")
    return jobs


def _derive_targets(request: Request, sources: Sequence[Path], suffix: str | None) -> list[Path]:
    if not sources:
        raise InputError(f"{request.input} contains no file that this run can read. Check --input.")
    output = request.output
    is_directory = output.is_dir() or (request.input.is_dir() and not output.suffix)
    if sources == [request.input] and not is_directory:
        if request.format:
            raise InputError(f"--format needs a directory as --output, not {output}. Omit it.")
        return [output]
    if output.is_file():
        raise InputError(f"--output must be a directory, as --input is, but {output} is a file.")
    suffix = f".{request.format.lstrip('.')}" if request.format else suffix
    names = [Path(get_writable_name(source)) for source in sources]
    targets = [output / (name.stem + (suffix or name.suffix)) for name in names]
    if len(set(targets)) < len(targets):  # Each sequence of a dataset may have the same names.
        directories = [output / source.parent.relative_to(request.input) for source in sources]
        targets = [path / target.name for path, target in zip(directories, targets, strict=True)]
    source_by_target: dict[Path, Path] = {}
    for source, target in zip(sources, targets, strict=True):
        if (other := source_by_target.setdefault(target, source)) != source:
            raise InputError(f"{other} and {source} map to one output name, {target}. Rename one.")
    return targets

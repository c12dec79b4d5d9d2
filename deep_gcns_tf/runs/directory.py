"""Reads and writes the files of a run directory, which `docs/reference/run-directory.md` lists."""

import functools
import json
import shutil
from pathlib import Path

from deep_gcns_tf.config import gin_safety, user_code
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.split import Scene
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.runs import checkpoints, lock, pretrained, status
from deep_gcns_tf.runs.migrations import format_1, format_2
from deep_gcns_tf.runs.record import FORMAT_VERSION, Record
from deep_gcns_tf.utils import files

Fingerprints = dict[str, dict[str, str]]  # `Split.fingerprint` by split name.
_CODE_SUFFIX = ".py.txt"  # Prevents Python from importing a stored copy of a module.


class RunDirectory:
    """The files of one run. `record`, `config` and `fingerprints` are cached on first use."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_path = self.path / status.RECORD_FILE
        self.config_path = self.path / "config.gin"
        self.fingerprints_path = self.path / "fingerprints.json"
        self.provenance_path = self.path / "provenance.json"
        self.code_directory = self.path / "code"
        self.metrics_path = self.path / "metrics.json"
        self.history_path = self.path / "history.csv"
        self.figure_path = self.path / "prediction.png"
        self.scenes_path = self.path / "scenes.npz"
        self.tensorboard_directory = self.path / "tensorboard"
        self.checkpoints = checkpoints.Checkpoints(self.path / "checkpoints")

    @property
    def is_pretrained(self) -> bool:
        """Whether the run is part of the package, so that nothing may be written to it."""
        return pretrained.is_pretrained_run(self.path)

    def exists(self) -> bool:
        return self.record_path.exists()

    @functools.cached_property
    def record(self) -> Record:
        if not self.exists():
            raise InputError(f"{self.path} has no run.json. Pass the directory of a training run.")
        with translate_read_errors(self.record_path, "a run's record"):
            fields = json.loads(self.record_path.read_text(encoding="utf-8"))
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{self.path} has the newer format {version}. Upgrade to open it.")
            return Record.from_json(format_1.upgrade_record(fields, self._read_config_text))

    def _read_config_text(self) -> str:
        with translate_read_errors(self.config_path, "a gin file"):
            return self.config_path.read_text(encoding="utf-8")

    @functools.cached_property
    def config(self) -> Config:
        text = format_1.upgrade_config(self.record.format_version, self._read_config_text())
        return Config(text, self.record.name, self.path, migration=self._migration)

    @property
    def has_legacy_behavior(self) -> bool:
        """Whether training began in format 1 or 2, whose behavior the run keeps."""
        return self.record.first_format_version <= format_2.LAST_FORMAT_VERSION

    @property
    def _migration(self) -> functools.partial[list[str]] | None:
        if not self.has_legacy_behavior:
            return None
        return functools.partial(format_2.list_bindings, schema=self.record.schema)

    def migrate_config(self, config: Config) -> Config:
        """Returns the `config` of a resuming command, with the behavior that the run began with."""
        config = config.with_bindings(self.record.kept_settings)
        if not self._migration:
            return config
        stored_up = getattr(self.config.experiment.source, "up", None)
        return config.with_migration(functools.partial(self._migration, stored_up=stored_up))

    @property
    def selection(self) -> Selection:
        """Returns the selection of the training data, at its most recent path."""
        return self.config.experiment.selection.with_overrides(self.record.data)

    @functools.cached_property
    def fingerprints(self) -> Fingerprints:
        """Returns the fingerprints of the run's data, which old and imported runs lack."""
        return status.read_optional_json(self.fingerprints_path, "a run's fingerprints", dict) or {}

    def has_progress(self) -> bool:
        """Returns whether training from scratch would discard weights or results."""
        if not self.exists():
            return False
        return self.has_trained_weights() or bool(self.record.imported_from or self.record.result)

    def has_trained_weights(self) -> bool:
        return self.exists() and any(map(checkpoints.parse_step, self.checkpoints.list_paths()))

    def clear(self, config: Config) -> None:
        """Deletes the files of a run without progress. Raises rather than overwrite user files."""
        if self.exists():
            for directory in self.checkpoints.directory, self.code_directory:
                shutil.rmtree(directory, ignore_errors=True)
            for event_file in self.tensorboard_directory.glob("events.out.tfevents.*"):
                event_file.unlink()
            self.provenance_path.unlink(missing_ok=True)
            return
        reserved = [self.metrics_path, self.history_path, self.figure_path, self.scenes_path]
        reserved += [self.fingerprints_path, self.checkpoints.directory, self.code_directory]
        reserved += [self.provenance_path, self.path / status.PROGRESS_FILE]
        # An identical config without a record is from a process that exited after writing it.
        if self.config_path.exists() and self._read_config_text() != config.text:
            reserved.append(self.config_path)
        for path in filter(Path.exists, reserved):
            raise InputError(f"{path} is not from a run. Choose another --run_dir.")

    def write(self, config: Config, record: Record, fingerprints: Fingerprints) -> None:
        """Writes the files that identify the run: config, record, fingerprints and user code."""
        # A run that imports code from its directory could not be opened later.
        gin_safety.check_no_code_in_directory(self.path, config.modules)
        files.write_text(self.config_path, config.text)
        self.write_record(record)
        files.write_json(self.fingerprints_path, fingerprints)
        for name, source in config.read_user_code().items():
            files.write_text(self.code_directory / f"{name}{_CODE_SUFFIX}", source)
        self.config, self.fingerprints = config, fingerprints

    def write_record(self, record: Record) -> None:
        files.write_json(self.record_path, record.to_json())
        self.record = record

    def find_changed_code(self) -> list[str]:
        """Returns the names of the user's modules that differ from the run's copies."""
        sources, names = self.config.read_user_code(), []
        for path in sorted(self.code_directory.glob(f"*{_CODE_SUFFIX}")):
            name = path.name.removesuffix(_CODE_SUFFIX)
            with translate_read_errors(path, "Python"):
                stored = path.read_text(encoding="utf-8")
                if name in sources and not user_code.is_same_source(stored, sources[name]):
                    names.append(name)
        return names

    def format_code_hint(self, name: str) -> str:
        path = self.code_directory / f"{name}{_CODE_SUFFIX}"
        return f"Restore it from {path} or, if the edit changes no result, copy your file there"

    def check_code(self) -> None:
        """Raises `InputError` if the user's code has changed since training."""
        format_2.check_overrides(self.record.format_version, self.config.targets)
        for name in self.find_changed_code():
            hint = self.format_code_hint(name)
            raise InputError(f"Your code {name} has changed since {self.path} was trained. {hint}.")

    def write_scenes(self, scenes: list[Scene]) -> None:
        arrays = {
            f"{index}/{field}": value
            for index, scene in enumerate(scenes)
            for field, value in scene._asdict().items()
            if value is not None
        }
        checkpoints.write_arrays(self.scenes_path, arrays)

    def read_scenes(self) -> list[Scene]:
        arrays = checkpoints.read_arrays(self.scenes_path, "a run's scenes")
        scene_count = len({name.split("/")[0] for name in arrays})
        scenes = (checkpoints.extract_prefix(str(index), arrays) for index in range(scene_count))
        return [Scene(**{"colours": None, **scene, "name": str(scene["name"])}) for scene in scenes]  # type: ignore[arg-type]

    def acquire_lock(self) -> lock.Lock:
        """Returns a context manager that excludes other processes from the directory."""
        if self.is_pretrained:
            raise InputError(
                f"{self.path} is read-only. To fine-tune it, choose another --run_dir and add "
                f"--gin_param=\"INITIAL_WEIGHTS='{pretrained.PRETRAINED_PREFIX}{self.path.name}'\"."
            )
        return lock.Lock(self.path)

    def load_latest_checkpoint(self) -> checkpoints.Arrays | None:
        arrays = self.checkpoints.load()
        return arrays and format_1.upgrade_checkpoint(arrays)

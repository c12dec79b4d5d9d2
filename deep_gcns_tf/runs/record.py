"""The contents of `run.json`."""

import dataclasses
import importlib.metadata
import platform
from typing import Any, NamedTuple

import tensorflow as tf

import deep_gcns_tf
from deep_gcns_tf.datasets.schema import Schema

FORMAT_VERSION = 3


def _get_versions() -> dict[str, str]:
    return {
        "deep_gcns_tf": deep_gcns_tf.__version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **{name: importlib.metadata.version(name) for name in ("keras", "numpy", "numba")},
    }


class SplitDescription(NamedTuple):
    """The size of a split and a digest of its example names, stored as `SIZE (names DIGEST)`."""

    size: str  # Such as "30 blocks of 64 points".
    names_digest: str

    @classmethod
    def from_json(cls, text: str) -> "SplitDescription":
        size, _, digest = text.removesuffix(")").rpartition(" (names ")
        return cls(size, digest)

    def __str__(self) -> str:
        return f"{self.size} (names {self.names_digest})" if self.names_digest else self.size


@dataclasses.dataclass
class Record:
    name: str
    schema: Schema
    seed: int = 0
    steps: int = 0  # The requested length.
    max_steps: int | None = None  # The value of --max_steps.
    examples: dict[str, SplitDescription] = dataclasses.field(default_factory=dict)
    data: str | None = None  # The most recent absolute path of the data.
    imported_from: str | None = None
    search: dict[str, str] | None = None  # The most recent k-NN back end, and the reason for it.
    hardware: dict[str, Any] | None = None  # The machine that trained the run most recently.
    # Bindings that preserve an older format's behavior. They override a resuming command.
    kept_settings: list[str] = dataclasses.field(default_factory=list)
    result: dict[str, Any] | None = None  # Metrics and duration, once the run has finished.
    versions: dict[str, str] = dataclasses.field(default_factory=_get_versions)
    format_version: int = FORMAT_VERSION
    first_format_version: int = FORMAT_VERSION  # The format that training began with.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        fields = {"first_format_version": fields["format_version"]} | fields
        splits = fields.get("examples", {})
        examples = {name: SplitDescription.from_json(text) for name, text in splits.items()}
        return cls(**{**fields, "schema": Schema(**fields["schema"]), "examples": examples})

    def to_json(self) -> dict[str, Any]:
        examples = {name: str(description) for name, description in self.examples.items()}
        return dataclasses.asdict(self) | {"examples": examples}

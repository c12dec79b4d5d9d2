"""The directory that the first stage writes and the second reads."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

CHECK, SELECTION, SEARCH, STEP, INFERENCE = "check", "selection", "search", "step", "inference"
PRODUCT, TOP_K = "product", "top_k"
LITERAL_XLA, LITERAL_TORCH = "literal, XLA", "literal, PyTorch"
BASELINES = LITERAL_TORCH, LITERAL_XLA


@dataclasses.dataclass
class Program:
    kind: str
    variant: str
    text: str  # StableHLO.
    inputs: list[np.ndarray]  # Empty for a selection or a search, which get real features.
    layer_index: int | None = None  # Of a selection or a search.
    case_name: str | None = None  # Of a check.

    @property
    def has_kernel(self) -> bool:
        """Whether the program calls this project's CUDA kernel."""
        return "xla.gpu.ptx" in self.text


@dataclasses.dataclass
class Bundle:
    title: str
    precision: str
    inputs: list[np.ndarray]
    labels: np.ndarray
    expected_logits: np.ndarray  # From the CPU, in float32.
    expected_loss: float
    literal_model: list[dict[str, Any]] | None  # See `literal.describe_model`.
    # By name, a check's expected neighbors and the fraction that rounding may swap.
    cases: dict[str, tuple[np.ndarray, float]] = dataclasses.field(default_factory=dict)
    programs: list[Program] = dataclasses.field(default_factory=list)

    def write(self, directory: Path) -> None:
        """Stores each array once, however many programs take it."""
        arrays: dict[str, Any] = {}

        def store_array(value: Any) -> dict[str, str]:
            array = np.asarray(value)
            key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
            arrays[key.hexdigest()] = array
            return {"array": key.hexdigest()}

        fields = vars(self) | {"programs": list(map(vars, self.programs))}
        manifest = np.frombuffer(json.dumps(fields, default=store_array).encode(), np.uint8)
        directory.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(get_path(directory), manifest=manifest, **arrays)

    @classmethod
    def read(cls, directory: Path) -> "Bundle":
        arrays = dict(np.load(get_path(directory)))
        fields = json.loads(
            arrays["manifest"].tobytes(),
            object_hook=lambda value: arrays[value["array"]] if "array" in value else value,
        )
        return cls(**fields | {"programs": [Program(**entry) for entry in fields["programs"]]})


def get_path(directory: Path) -> Path:
    return directory / "benchmark.npz"

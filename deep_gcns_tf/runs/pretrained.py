"""Finds the pretrained models, which are read-only run directories inside the package."""

from pathlib import Path

from deep_gcns_tf.errors import InputError

PRETRAINED_DIRECTORY = Path(__file__).resolve().parents[1] / "pretrained"
PRETRAINED_PREFIX = "pretrained:"  # Selects a model by name in `INITIAL_WEIGHTS`.


def list_pretrained_names() -> list[str]:
    return sorted(path.parent.name for path in PRETRAINED_DIRECTORY.glob("*/run.json"))


def find_pretrained_run(name: str) -> Path:
    if name not in (names := list_pretrained_names()):
        raise InputError(f"There is no pretrained model {name!r}. Choose from: {', '.join(names)}.")
    return PRETRAINED_DIRECTORY / name


def is_pretrained_run(path: Path) -> bool:
    return path.resolve().parent == PRETRAINED_DIRECTORY


def resolve_weights_path(initial_weights: str) -> Path:
    """Returns the path that a value of `INITIAL_WEIGHTS` refers to in this installation."""
    if initial_weights.startswith(PRETRAINED_PREFIX):
        return find_pretrained_run(initial_weights.removeprefix(PRETRAINED_PREFIX))
    return Path(initial_weights).expanduser()

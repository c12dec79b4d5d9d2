"""The raw release: `Area_N/<room>/Annotations/<class>_<i>.txt`, with rows `x y z r g b`."""

import contextlib
import io
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.datasets.clouds.s3dis import CLASS_NAMES
from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.utils.threads import CORE_COUNT

_NUMERIC = b"0123456789.+-eE \t\r\n"
_INVALID_CHARACTER = re.compile(b"[^" + re.escape(_NUMERIC) + b"]")
_SEPARATORS = " ", r"\s+"  # The release has single spaces, which pandas parses twice as fast.
MAX_INVALID_LINES = 20  # In one file. The release has one at most.
CLUTTER_ALIASES = "stairs", "staris"  # The release has them, and its 13 classes do not.


def list_rooms(root: Path) -> dict[str, list[Path]]:
    """Returns each room's annotation files, by room name."""
    rooms = {}
    for room in sorted(root.glob("Area_*/[!.]*/")):
        annotations = sorted(room.glob("Annotations/[!.]*.txt"))
        if room.is_dir() and not annotations:
            raise InputError(f"{room} has no Annotations/*.txt. Unpack the release again.")
        if annotations:
            rooms[f"{room.parent.name}_{room.name}"] = annotations
    return rooms


def _is_valid_row(line: bytes) -> bool:
    try:
        return np.isfinite([float(word) for word in line.split()]).tolist() == [True] * 6
    except ValueError:
        return False


def _sanitize_lines(path: Path, text: bytes) -> bytes:
    """Repairs or drops lines with an invalid character, and rejects other malformed lines."""
    lines = text.splitlines()
    outcomes: list[tuple[int, str]] = []
    for line_number, line in enumerate(lines, 1):
        has_invalid = bool(line.translate(None, _NUMERIC))
        if not has_invalid and (not line.strip() or _is_valid_row(line)):
            continue
        if not has_invalid or re.search(b"(?i)nan|inf", line) or len(outcomes) == MAX_INVALID_LINES:
            raise InputError(
                f"{path} line {line_number} is {repr(line[:60])[1:]}, not six finite numbers "
                "`x y z r g b`. Fix the line or unpack the file again."
            )
        repairs = _INVALID_CHARACTER.sub(b" ", line), _INVALID_CHARACTER.sub(b"", line)
        lines[line_number - 1] = next(filter(_is_valid_row, repairs), b"")
        outcomes.append((line_number, "repaired" if lines[line_number - 1] else "dropped"))
    for line_number, outcome in outcomes:
        log.warning(f"{path} line {line_number} contains an invalid character: {outcome}.")
    return b"\n".join(lines)


def _parse_rows(text: bytes, separator: str) -> np.ndarray:
    options = {"header": None, "dtype": np.float64, "na_filter": False}
    rows = pd.read_csv(io.BytesIO(text), sep=separator, **options).to_numpy()
    if rows.shape[1] != 6 or not np.isfinite(rows).all():
        raise ValueError("expected rows of six finite numbers")
    return rows


def _read_rows(path: Path) -> np.ndarray:
    with translate_read_errors(path, "an S3DIS annotation"):
        text = path.read_bytes()
        if not text.translate(None, _NUMERIC):
            for separator in _SEPARATORS:
                with contextlib.suppress(ValueError):  # `_sanitize_lines` names a malformed line.
                    return _parse_rows(text, separator)
        return _parse_rows(_sanitize_lines(path, text), _SEPARATORS[-1])


def _get_label_value(path: Path, settings: CloudSettings) -> int:
    """Returns the label value of the class that a file is named after."""
    class_name = re.sub(r"_\d+$", "", path.stem.lower())
    class_names = [name.lower() for name in settings.class_names]
    if class_name in CLUTTER_ALIASES and class_name not in class_names:
        class_name = "clutter"
    if class_name in class_names:
        return settings.class_values[class_names.index(class_name)][0]
    if class_name in CLASS_NAMES:  # Settings may merge or ignore S3DIS's classes by their IDs.
        class_id = CLASS_NAMES.index(class_name)
        if settings.label_values or class_id in settings.ignored_labels:
            return class_id
    raise InputError(
        f"{path} is named after the class {class_name!r}, which is not in CLASS_NAMES. "
        "Add it there, or rename the file."
    )


def read_room(annotations: Sequence[Path], settings: CloudSettings | None = None) -> Cloud:
    """Reads a room's annotation files. Without `settings`, the classes are those of S3DIS."""
    settings = settings or BlockSettings()
    classes = [_get_label_value(path, settings) for path in annotations]
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        objects = list(executor.map(_read_rows, annotations))
    fields = {
        name: np.concatenate([rows[:, i] for rows in objects]) for i, name in enumerate(XYZ + RGB)
    }
    fields["label"] = np.repeat(classes, [len(rows) for rows in objects])
    return Cloud(str(annotations[0].parent), fields)

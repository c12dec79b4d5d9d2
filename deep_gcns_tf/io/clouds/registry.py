"""Lists, reads and writes point cloud files in the format that their extension selects."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.clouds import e57, las, npy, pcd, ply, pts, text
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.column_names import HeaderlessTable, name_columns
from deep_gcns_tf.io.clouds.field_names import make_unique_name
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.logging import log, log_once, log_skipped_files


class CloudReader(Protocol):
    """The interface of the module of a format that is only read."""

    @property
    def SUFFIXES(self) -> tuple[str, ...]:
        """The file extensions, each with its leading dot."""

    def read_cloud(self, path: Path) -> Cloud | HeaderlessTable:
        """Reads a nonempty file. The registry turns any exception into an `InputError`."""


@runtime_checkable
class CloudFormat(CloudReader, Protocol):
    """The interface of the module of a format that is also written."""

    def write_cloud(self, path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
        """Writes all fields. `added_names` are those that `cloud.original` lacks."""


FORMATS: dict[str, CloudReader] = {}  # By lowercase suffix.
_COPC_SUFFIX = ".copc.laz"
_FIXED_COLUMN_SUFFIXES = ".xyzi", ".xyzn", ".xyzrgb"  # They have no column for a prediction.


def register_formats(*formats: CloudReader) -> None:
    """Makes every command list, read and write the files of these formats."""
    for cloud_format in formats:
        for suffix in map(str.lower, cloud_format.SUFFIXES):
            if FORMATS.setdefault(suffix, cloud_format) is not cloud_format:
                raise ValueError(f"The suffix {suffix} is already registered to {FORMATS[suffix]}.")


register_formats(las, ply, pcd, npy, text, pts, e57)


def get_format(path: Path) -> CloudReader:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} needs one of these extensions: {' '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def get_writable_name(path: Path) -> str:
    """Returns the file's name, with the closest writable extension if its own is only read."""
    suffix = path.suffix.lower()
    if path.name.lower().endswith(_COPC_SUFFIX):
        return path.name[: -len(_COPC_SUFFIX)] + path.suffix
    if suffix in _FIXED_COLUMN_SUFFIXES:
        return f"{path.stem}.xyz"
    if suffix in FORMATS and not isinstance(FORMATS[suffix], CloudFormat):
        return f"{path.stem}.laz"
    return path.name


def get_output_format(path: Path) -> CloudFormat:
    cloud_format, name = get_format(path), get_writable_name(path)
    if name != path.name or not isinstance(cloud_format, CloudFormat):
        raise InputError(f"{path} names a format that is read but not written. Write {name}.")
    return cloud_format


def list_clouds(directory: Path, other_suffixes: Collection[str] = ()) -> list[Path]:
    """Lists the files of registered formats in sorted order, without recursing.

    Every other file is logged as skipped, except those of `other_suffixes`, which the caller reads.
    """
    paths, unsupported_paths, auxiliary_paths = [], [], []
    candidates = sorted(directory.glob("[!.]*"))
    sidecar_paths = set(map(pts.get_sidecar_path, candidates))
    for path in candidates:
        if path.suffix.lower() in other_suffixes or path in sidecar_paths or path.is_dir():
            continue
        if path.suffix.lower() not in FORMATS:
            unsupported_paths.append(path)
        elif text.is_auxiliary_file(path):
            auxiliary_paths.append(path)
        else:
            paths.append(path)
    log_skipped_files(unsupported_paths, "unsupported extension")
    log_skipped_files(auxiliary_paths, "not a table of x, y and z")
    return paths


def _check_fields(cloud: Cloud) -> None:
    """Rejects the result of a registered reader unless each field has one value per point."""
    if not all(isinstance(f, np.ndarray) and f.ndim == 1 for f in cloud.fields.values()) or (
        len({len(field) for field in cloud.fields.values()}) > 1
    ):
        shapes = ", ".join(
            f"{name} {getattr(field, 'shape', type(field).__name__)}"
            for name, field in cloud.fields.items()
        )
        raise InputError(
            f"{cloud.source}: each field must be a 1D array with an entry for every point; "
            f"received {shapes}."
        )


def read_cloud(path: Path, layouts: Sequence[Sequence[str]] = ()) -> Cloud:
    """Reads a cloud. `layouts` are the candidate column names for a file without a header."""
    with translate_read_errors(path, f"a {path.suffix} point cloud"):
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Export it again.")
        contents = get_format(path).read_cloud(path)
        cloud = contents if isinstance(contents, Cloud) else name_columns(path, contents, layouts)
    _check_fields(cloud)
    if not len(cloud):
        raise InputError(f"{path} contains no points. Export it again.")
    return cloud


def _rename_conflicting_fields(cloud: Cloud, added: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the fields that `added` would overwrite, renamed as in `input_confidence`."""
    renamed_fields = {}
    for name in added:
        new_name = f"input_{name}"
        is_previous_output = new_name in cloud.fields and "prediction" in cloud.fields
        if name in cloud.fields and name != "classification" and not is_previous_output:
            new_name = make_unique_name(new_name, cloud.fields)
            renamed_fields[new_name] = cloud.fields[name]
            log_once(f"The input's `{name}` is written as `{new_name}`.")
    return renamed_fields


def check_cloud_writable(path: Path, cloud: Cloud) -> None:
    """Rejects an output that cannot store `cloud`, so that a caller can fail before it predicts."""
    if get_output_format(path) is las:
        las.check_cloud_writable(cloud)


def write_cloud(path: Path, cloud: Cloud, added: dict[str, np.ndarray]) -> None:
    """Writes the cloud and `added` atomically. Only `classification` overwrites an input field."""
    check_cloud_writable(path, cloud)
    cloud_format = get_output_format(path)
    added = _rename_conflicting_fields(cloud, added) | added
    fields = {name: field for name, field in cloud.fields.items() if name not in added} | added
    output = dataclasses.replace(cloud, fields=fields)
    if cloud.crs and cloud_format is not las:
        log_once(f"{path.suffix} cannot store the CRS, {cloud.crs.name}. LAS and LAZ keep it.")
    with files.write_atomically(path) as temporary_path:
        cloud_format.write_cloud(temporary_path, output, added)
        if sidecar_path := pts.get_sidecar_path(path):
            with files.write_atomically(sidecar_path) as temporary_sidecar_path:
                text.write_cloud(temporary_sidecar_path, output, added)
            log.info(f"PTS has no column for predictions, so {sidecar_path} has every field.")

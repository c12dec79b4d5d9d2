"""Checks the shapes that a NumPy file declares, since `np.load` allocates before it reads."""

import math
import zipfile
from pathlib import Path
from typing import IO

from numpy.lib import format as npy_format

from deep_gcns_tf.errors import InputError

_MAX_DEFLATE_RATIO = 1032


def _check_array_size(name: str, file: IO[bytes], available_bytes: int) -> None:
    # Version 3 differs from version 2 only in the encoding of field names.
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    shape, _, dtype = read(file)
    # Rows or columns of zero length occupy no bytes, but a reader allocates for each.
    claimed_bytes = max([math.prod(shape) * dtype.itemsize, *shape])
    if claimed_bytes > available_bytes and not dtype.hasobject:
        raise InputError(
            f"{name} claims the shape {shape} of {dtype}, but has at most {available_bytes:,} "
            "bytes. Copy or export it again."
        )


def check_member_size(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Rejects an array of the `.npz` file `path` that is larger than the file can contain."""
    ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _MAX_DEFLATE_RATIO
    available_bytes = min(member.file_size, ratio * path.stat().st_size)
    with archive.open(member) as file:
        _check_array_size(f"{path}: {member.filename}", file, available_bytes)


def check_npy_size(path: Path) -> None:
    """Rejects a `.npy` or `.npz` file with an array that is larger than the file can contain."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            return _check_array_size(str(path), file, path.stat().st_size)
        archive = zipfile.ZipFile(file)
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                check_member_size(path, archive, member)

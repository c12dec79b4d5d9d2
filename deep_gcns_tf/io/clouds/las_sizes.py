"""Checks the counts that a LAS or LAZ file declares, which laspy and lazrs allocate or loop on."""

import struct
from pathlib import Path
from typing import BinaryIO

from deep_gcns_tf.errors import InputError

_VLR_HEADER_BYTES, _EVLR_HEADER_BYTES = 54, 60


def _unpack_at(file: BinaryIO, offset: int, layout: str) -> tuple[int, ...]:
    file.seek(offset)
    contents = file.read(struct.calcsize(layout))
    if len(contents) < struct.calcsize(layout):
        raise EOFError(f"it ends before byte {offset + struct.calcsize(layout):,}")
    return struct.unpack(layout, contents)


def _check_count(path: Path, count: int, capacity: int, noun: str) -> None:
    if count > capacity:
        raise InputError(
            f"{path} declares {count:,} {noun} but is too short to contain them. Copy or export "
            "it again."
        )


def check_record_counts(path: Path) -> None:
    """Validates the header's size and its number of records, before laspy parses them."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(4) != b"LASF":
            return  # Left for laspy to report.
        (minor_version,) = _unpack_at(file, 25, "B")
        point_offset, record_count = _unpack_at(file, 96, "<II")
        _check_count(path, point_offset, file_size, "header bytes")
        _check_count(path, record_count, point_offset // _VLR_HEADER_BYTES, "records")
        offset, record_count = _unpack_at(file, 235, "<QI") if minor_version >= 4 else (0, 0)
        for _ in range(record_count):
            _check_count(path, offset + _EVLR_HEADER_BYTES, file_size, "bytes")
            offset += _EVLR_HEADER_BYTES + _unpack_at(file, offset + 20, "<Q")[0]
            _check_count(path, offset, file_size, "bytes")


def check_chunk_count(path: Path, point_offset: int) -> None:
    """Validates the length of a LAZ chunk table. Lazrs aborts the process if it is too large."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        (table_offset,) = _unpack_at(file, point_offset, "<q")
        if table_offset == -1:  # A streaming writer stores it at the end.
            (table_offset,) = _unpack_at(file, file_size - 8, "<q")
        if point_offset < table_offset <= file_size - 8:
            _check_count(path, _unpack_at(file, table_offset + 4, "<I")[0], file_size, "chunks")

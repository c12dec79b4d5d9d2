"""Reads and writes PLY with plyfile."""

import codecs
import io
import itertools
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
import plyfile

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.ascii_rows import parse_ascii_rows
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.io.clouds.color import MAX_8_BIT
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ, canonicalize_name
from deep_gcns_tf.io.clouds.ply_viewer import add_viewer_properties, remove_viewer_properties
from deep_gcns_tf.io.clouds.portable import sanitize_fields, to_ascii, to_records
from deep_gcns_tf.utils.logging import log_once

SUFFIXES = (".ply",)
_ELEMENT_COUNT = rb"(?<=[\r\n])(element\s+\S+)\s+(\d+)"
_MAX_HEADER_BYTES = 2**20
_TRIANGLE_LIST_LENGTHS = {"face": {"vertex_indices": 3, "vertex_index": 3}}


def _find_vertex_element(data: plyfile.PlyData) -> plyfile.PlyElement | None:
    """Finds the points, which datasets such as DALES do not name `vertex`."""
    if "vertex" in data:
        return data["vertex"]
    for element in data:
        if set(XYZ) <= {canonicalize_name(field.name) for field in element.properties}:
            return element
    return None


def _read_header(path: Path, file: BinaryIO) -> bytes:
    """Returns the header, and seeks to the first element."""
    match = re.match(rb"(?s).*?end_header[ \t]*(\r\n|\n|\r)", file.read(_MAX_HEADER_BYTES))
    if match is None:
        raise InputError(f"{path} has no complete PLY header. Copy or export it again.")
    file.seek(match.end())
    return match[0]


def _parse_header(header: bytes) -> list[tuple[plyfile.PlyElement, int]]:
    """Returns each element, without rows, and its declared row count."""
    elements = plyfile.PlyData.read(io.BytesIO(re.sub(_ELEMENT_COUNT, rb"\1 0", header))).elements
    counts = [int(count) for _, count in re.findall(_ELEMENT_COUNT, header)]
    return list(zip(elements, counts, strict=True))


def _check_element_counts(path: Path, header: bytes, body_size: int, is_ascii: bool) -> None:
    """Rejects counts whose rows, at their smallest, exceed the file."""
    for element, count in _parse_header(header):
        row_size = sum(
            1 if is_ascii or _is_list(field) else np.dtype(field.val_dtype).itemsize
            for field in element.properties
        )
        check_point_count(path, count, body_size // max(row_size, 1))
        body_size -= count * row_size


def _is_list(field: plyfile.PlyProperty) -> bool:
    return isinstance(field, plyfile.PlyListProperty)


def _read_binary_ply(path: Path) -> plyfile.PlyData:
    """Uses plyfile's memory mapping, which requires a file on disk and known list lengths."""
    try:
        data = plyfile.PlyData.read(path, known_list_len=_TRIANGLE_LIST_LENGTHS)
    except plyfile.PlyElementParseError:
        data = plyfile.PlyData.read(path)
    for element in data:
        element.data = np.array(element.data)
    return data


def _read_ascii_ply(path: Path, header: bytes, body: TextIO) -> plyfile.PlyData:
    """Parses the first element, usually the points, with NumPy: 20 times as fast as plyfile."""
    (first, count), *others = _parse_header(header)
    start, rows, remaining_count = body.tell(), None, sum(count for _, count in others)

    def read_first_lines() -> Iterator[str]:
        body.seek(start)
        return itertools.islice(filter(str.strip, body), count)

    if any(map(_is_list, first.properties)):
        remaining_count += count
    else:
        rows = parse_ascii_rows(path, read_first_lines, first.dtype())
        check_point_count(path, count, len(rows))
        header = re.sub(_ELEMENT_COUNT, rb"\1 0", header, count=1)
    lines = list(filter(str.strip, body))
    if excess_count := sum(bool(re.match(r"\s*-?\d", line)) for line in lines[remaining_count:]):
        raise InputError(
            f"{path} has {excess_count:,} more rows than its header declares. Fix the counts on "
            "its `element` lines."
        )
    data = plyfile.PlyData.read(io.BytesIO(header + "".join(lines).replace(",", ".").encode()))
    if rows is not None:
        data.elements[0].data = rows
    return data


def _parse_ply(path: Path) -> plyfile.PlyData:
    with path.open("rb") as file:
        header = _read_header(path, file)
        # Plyfile rejects non-ASCII characters and trailing spaces.
        sanitized = to_ascii(header.decode("utf-8-sig", errors="replace")).encode()
        sanitized = re.sub(rb"[ \t]+(?=[\r\n])", b"", sanitized)
        is_ascii = bool(re.search(rb"format\s+ascii", sanitized))
        if is_ascii:  # Plyfile also rejects the mixed line endings that an editor may leave.
            sanitized = b"\n".join([*sanitized.splitlines(), b""])
        _check_element_counts(path, sanitized, path.stat().st_size - len(header), is_ascii)
        if is_ascii:
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(len(header))
            return _read_ascii_ply(path, sanitized, io.TextIOWrapper(file, "ascii"))
        if sanitized == header:
            return _read_binary_ply(path)
        with tempfile.TemporaryDirectory() as directory:
            copy = Path(directory, "sanitized.ply")
            copy.write_bytes(sanitized + file.read())
            return _read_binary_ply(copy)


def read_cloud(path: Path) -> Cloud:
    data = _parse_ply(path)
    points = _find_vertex_element(data)
    if points is None:
        raise InputError(f"{path} must have an element with the properties x, y and z.")
    fields = {name: points[name] for name in points.data.dtype.names}
    native = {name: f.astype(f.dtype.newbyteorder("="), copy=False) for name, f in fields.items()}
    return Cloud(str(path), remove_viewer_properties(native), data)


def _convert_fields(cloud: Cloud) -> dict[str, np.ndarray]:
    """Returns another format's fields, with 8-bit color as the `uchar` that viewers expect."""
    fields = sanitize_fields(cloud)
    if cloud.detect_color_scale() == MAX_8_BIT:
        colors = dict(zip(RGB, cloud.get_color_bytes().T, strict=True))
        if all(np.array_equal(fields[name], colors[name]) for name in RGB):
            fields |= colors
    return fields


def _pack_rows(element: plyfile.PlyElement) -> np.ndarray:
    """Returns the rows as binary records. Each list property must have a fixed length."""
    columns = {}
    for field in element.properties:
        values = element[field.name]
        if _is_list(field):
            columns[f"{field.name} length"] = np.full(len(values), values.shape[1], field.len_dtype)
        columns[field.name] = values.astype(field.val_dtype, copy=False)
    return to_records(columns)


def _write_binary_ply(path: Path, data: plyfile.PlyData) -> None:
    """Writes lists of a fixed length, such as triangles, at once. Plyfile writes them by row."""
    has_lists = any(_is_list(field) for element in data for field in element.properties)
    if not has_lists or any(element.data.dtype.hasobject for element in data):
        data.write(path)
        return
    with path.open("wb") as file:
        file.write(f"{data.header}\n".encode("ascii"))
        for element in filter(len, data):
            _pack_rows(element).tofile(file)


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    """Preserves the faces and comments of a cloud that was read from PLY."""
    original = cloud.original if isinstance(cloud.original, plyfile.PlyData) else plyfile.PlyData()
    points = _find_vertex_element(original)
    fields = _convert_fields(cloud) if points is None else dict(cloud.fields)
    for name, field in fields.items():
        if field.dtype in (np.int64, np.uint64):
            log_once(f"PLY has no 64-bit integers, so `{name}` keeps only 15 digits.")
            fields[name] = field.astype(np.float64)
    properties = () if points is None else points.properties
    lists = [field for field in properties if _is_list(field)]
    vertices = plyfile.PlyElement.describe(
        to_records(add_viewer_properties(fields, added_names)),
        "vertex",
        len_types={field.name: field.len_dtype for field in lists},
        val_types={field.name: field.val_dtype for field in lists},
    )
    elements = [vertices, *(element for element in original if element is not points)]
    output = plyfile.PlyData(elements, comments=original.comments, obj_info=original.obj_info)
    _write_binary_ply(path, output)

"""Reads and writes PCD with pypcd4."""

import io
import itertools
import re
import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pydantic
import pypcd4

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.ascii_rows import parse_ascii_rows
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.io.clouds.color import MAX_8_BIT
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ, make_unique_name
from deep_gcns_tf.io.clouds.portable import sanitize_fields, to_records
from deep_gcns_tf.utils.logging import log

SUFFIXES = (".pcd",)
_PADDING = "#$%&~~"  # Pypcd4's name for the padding fields, `_`.
_MAX_HEADER_LINES = 200
_MAX_LZF_RATIO = 88
_TYPE_BY_KIND: dict[str, Literal["F", "U", "I"]] = {"f": "F", "u": "U", "i": "I"}
_COORDINATE_DECIMALS = 3, 4, 5  # The precisions that float32 must preserve, if the input has one.


def _is_packed_color(name: str, dtype: np.dtype) -> bool:
    return name.lower() in ("rgb", "rgba") and dtype.itemsize == 4


def _read_header(path: Path, file: BinaryIO) -> pypcd4.MetaData:
    """Parses the header, with defaults for the lines that versions before 0.7 lack."""
    lines: dict[str, list[str]] = {}
    for line in itertools.islice(file, _MAX_HEADER_LINES):
        key, *values = line.decode("utf-8-sig", errors="replace").split() or [""]
        lines["FIELDS" if key == "COLUMNS" else key] = values
        if key == "DATA":
            break
    lines.pop("VERSION", None)
    # Pypcd4 would end the list at a bracket, as in `Roughness_(0.5)`, and lose the rest.
    lines["FIELDS"] = [re.sub(r"[^\w.-]", "_", name) for name in lines.get("FIELDS", [])]
    lines.setdefault("COUNT", ["1"] * len(lines["FIELDS"]))
    lines.setdefault("WIDTH", lines.get("POINTS", []))
    try:
        return pypcd4.MetaData.parse_header([" ".join([key, *lines[key]]) for key in lines])
    except pydantic.ValidationError as error:
        key = str(error.errors()[0]["loc"][0]).upper()
        raise InputError(f"{path} has no valid {key} line in a PCD header.") from error


def _read_ascii_points(path: Path, file: BinaryIO, dtype: np.dtype) -> np.ndarray:
    """Parses ASCII rows, in which a packed color is either a bit-cast float or an integer."""
    names = dtype.names or ()
    float_names = [name for name in names if dtype[name].kind == "f"]
    packed = [name for name in float_names if _is_packed_color(name, dtype[name])]
    parse_dtype = [(name, np.float64 if name in packed else dtype[name]) for name in names]
    body = file.read()
    rows = parse_ascii_rows(
        path, lambda: io.TextIOWrapper(io.BytesIO(body), "utf-8-sig"), np.dtype(parse_dtype)
    )
    points = rows.astype([(n, dtype[n] if n in packed else rows.dtype[n]) for n in names])
    for name in packed:
        is_integer = (rows[name] % 1 == 0) & (rows[name] >= 0) & (rows[name] < 2**32)
        points[name].view(np.uint32)[is_integer] = rows[name][is_integer]
    return points


def _read_compressed_points(path: Path, file: BinaryIO, header: pypcd4.MetaData) -> np.ndarray:
    body, dtype = file.read(), header.build_dtype()
    compressed_size, size = struct.unpack_from("<II", body)
    if size != header.points * dtype.itemsize or compressed_size > len(body):
        raise EOFError(f"its compressed block does not have {header.points:,} points")
    buffer = io.BytesIO(header.compose_header().encode() + body)
    points = pypcd4.PointCloud.from_fileobj(io.BufferedReader(buffer)).pc_data
    # PCL stores a point's values of one field together, which pypcd4 reads as whole columns.
    for names in _group_column_names(header, points):
        if len(names) > 1:
            rows = np.concatenate([points[name] for name in names]).reshape(-1, len(names))
            for name, column in zip(names, rows.T, strict=True):
                points[name] = column
    return points


def _group_column_names(header: pypcd4.MetaData, points: np.ndarray) -> list[list[str]]:
    """Returns each field's columns, of which it has `COUNT`."""
    names = iter(points.dtype.names or ())
    return [list(itertools.islice(names, count)) for count in header.count]


def _compute_point_capacity(header: pypcd4.MetaData, file_size: int) -> int:
    """Returns an upper bound on the number of points in a file."""
    if header.data == pypcd4.Encoding.ASCII:
        return file_size // max(sum(header.count), 1)
    row_size = sum(size * count for size, count in zip(header.size, header.count, strict=False))
    ratio = 1 if header.data == pypcd4.Encoding.BINARY else _MAX_LZF_RATIO
    return ratio * file_size // max(row_size, 1)


def _unpack_color(packed: np.ndarray) -> dict[str, np.ndarray]:
    blue, green, red, alpha = packed[:, None].view(np.uint8).T
    fields = {"red": red, "green": green, "blue": blue}
    return fields | {"alpha": alpha} if (alpha != alpha[:1]).any() else fields


def read_cloud(path: Path) -> Cloud:
    with path.open("rb") as file:
        header = _read_header(path, file)
        capacity = _compute_point_capacity(header, path.stat().st_size)
        check_point_count(path, header.points, capacity)
        if not header.points:
            return Cloud(str(path), {})
        if header.data == pypcd4.Encoding.ASCII:
            points = _read_ascii_points(path, file, header.build_dtype())
        elif header.data == pypcd4.Encoding.BINARY:
            points = np.fromfile(file, header.build_dtype(), header.points)
        else:
            points = _read_compressed_points(path, file, header)
    check_point_count(path, header.points, len(points))
    fields = {}
    for name in points.dtype.names or ():
        if _is_packed_color(name, points.dtype[name]):
            fields.update(_unpack_color(points[name]))
        elif not name.startswith(_PADDING):
            fields[name] = points[name]
    return Cloud(str(path), fields, pypcd4.PointCloud(header, points))


def _fits_float32(values: np.ndarray) -> bool:
    """Tests whether float32 preserves coordinates to their last decimal, or to 5 decimals."""
    values = values[np.isfinite(values)].astype(np.float64)
    error = np.abs(values - values.astype(np.float32)).max(initial=0)
    # The bound by the extent excludes degrees, whose fifth decimal is a meter.
    if error == 0 or error < min(0.5 * 10.0 ** -_COORDINATE_DECIMALS[-1], 1e-6 * np.ptp(values)):
        return True
    return any(
        error < 0.5 * 10.0**-decimals and np.abs(values - values.round(decimals)).max() < 1e-9
        for decimals in _COORDINATE_DECIMALS
    )


def _convert_to_pcl_fields(cloud: Cloud) -> dict[str, np.ndarray]:
    """Converts to the names, float32 and packed color that Point Cloud Library requires."""
    remaining = sanitize_fields(cloud)
    fields = {name: remaining.pop(name) for name in XYZ}
    fits_float32 = all(map(_fits_float32, fields.values()))
    dtype = np.float32 if fits_float32 else np.float64
    fields = {name: field.astype(dtype, copy=False) for name, field in fields.items()}
    if not fits_float32:
        log.warning(
            f"{cloud.source}: float32 would move its points, so the PCD has float64 coordinates, "
            "which PCL's filters cannot read. For PCL, shift the input near the origin."
        )
    if "intensity" in remaining and _fits_float32(remaining["intensity"]):
        remaining["intensity"] = remaining["intensity"].astype(np.float32)
    if scale := cloud.detect_color_scale():
        fields["rgb"] = pypcd4.PointCloud.encode_rgb(cloud.get_color_bytes())
        if scale <= MAX_8_BIT:  # The fields of 16-bit color are written too.
            remaining = {name: field for name, field in remaining.items() if name not in RGB}
    for name, field in remaining.items():
        fields[make_unique_name(name, fields)] = field
    return fields


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    """Preserves the fields' counts, viewpoint and image shape of a cloud that was read from PCD."""
    shape: dict[str, Any] = {"width": len(cloud), "points": len(cloud)}
    if isinstance(cloud.original, pypcd4.PointCloud):
        points, original = cloud.original.pc_data, cloud.original.metadata
        groups = zip(original.fields, _group_column_names(original, points), strict=True)
        fields = {
            name: np.stack([points[column] for column in columns], axis=1)
            for name, columns in groups
            if not name.startswith(_PADDING)
        }
        fields |= {name: cloud.fields[name] for name in added_names}
        shape["viewpoint"] = original.viewpoint
        if original.width * original.height == len(cloud):
            shape |= {"width": original.width, "height": original.height}
    else:
        fields = _convert_to_pcl_fields(cloud)
    header = pypcd4.MetaData(
        fields=tuple(fields),
        size=tuple(field.itemsize for field in fields.values()),
        type=tuple(_TYPE_BY_KIND[field.dtype.kind] for field in fields.values()),
        count=tuple(field[0].size for field in fields.values()),
        data=pypcd4.Encoding.BINARY,
        **shape,
    )
    with path.open("wb") as file:
        file.write(header.compose_header().encode())
        to_records(fields).tofile(file)

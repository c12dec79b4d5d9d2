"""Reads E57 with pye57, merging its scans in the file's coordinate system."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pyproj

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.io.clouds.color import MAX_8_BIT, MAX_16_BIT, MAX_FLOAT
from deep_gcns_tf.io.clouds.field_names import NORMALS, RGB, XYZ
from deep_gcns_tf.utils.logging import log, log_once

SUFFIXES = (".e57",)
_CHUNK_POINTS = 2**18
_CARTESIAN = ["cartesianX", "cartesianY", "cartesianZ"]
_SPHERICAL = ["sphericalRange", "sphericalAzimuth", "sphericalElevation"]
_COLORS = ["colorRed", "colorGreen", "colorBlue"]
_NORMALS = ["nor:normalX", "nor:normalY", "nor:normalZ"]
_FIELD_NAMES = dict(zip(_COLORS + _NORMALS, RGB + NORMALS, strict=True))
_FIELDS_BY_INVALID_FLAG = {
    "isColorInvalid": _COLORS,
    "isIntensityInvalid": ["intensity"],
    "isTimeStampInvalid": ["timeStamp"],
}

Fields = dict[str, np.ndarray]


def read_cloud(path: Path) -> Cloud:
    try:
        from pye57 import libe57
    except ImportError as error:  # It has no wheels for Linux on Arm, so it is optional there.
        raise InputError(f"Reading {path} needs pye57. Run `pip install pye57`.") from error
    try:
        with contextlib.closing(libe57.ImageFile(str(path), "r")) as file:
            return _read_scans(path, file)
    except libe57.E57Exception as error:
        raise ValueError(str(error).strip().splitlines()[0]) from error  # The rest is a trace.


def _read_scans(path: Path, file: Any) -> Cloud:
    root = file.root()
    scans = [root["data3D"][index] for index in range(len(root["data3D"]))]
    declared_count = sum(scan["points"].childCount() for scan in scans)
    check_point_count(path, declared_count, 8 * path.stat().st_size)  # Values are bit-packed.
    scans = [scan for scan in scans if scan["points"].childCount()]
    tables = [_convert_records(path, scan, _read_records(path, file, scan)) for scan in scans]
    counts = [len(table["x"]) for table in tables]
    if invalid_count := declared_count - sum(counts):
        log.info(f"{path}: {invalid_count:,} points have no valid position, and are omitted.")
    _unify_color_ranges(scans, tables)
    fields = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        columns = [
            table.pop(name) if name in table else np.full(count, np.nan, np.float32)
            for table, count in zip(tables, counts, strict=True)
        ]
        fields[name] = np.concatenate(columns)
    if len(scans) > 1:
        fields["scan_index"] = np.repeat(np.arange(len(scans), dtype=np.int32), counts)
    return Cloud(str(path), fields, units=(1.0, 1.0), crs=_read_crs(root))  # E57 is in meters.


def _read_crs(root: Any) -> pyproj.CRS | None:
    if root.isDefined("coordinateMetadata"):
        with contextlib.suppress(pyproj.exceptions.CRSError):  # It is often empty, or free text.
            return pyproj.CRS.from_wkt(root["coordinateMetadata"].value())
    return None


def _get_prototype(scan: Any) -> dict[str, Any]:
    """Returns the node that describes each field of a scan's points."""
    from pye57 import libe57, utils

    prototype = libe57.StructureNode(scan["points"].prototype())
    return {name: prototype[name] for name in utils.get_fields(prototype)}


def _select_dtype(node: Any) -> np.dtype | None:
    """Returns the smallest dtype that stores a field, or None if it is not numeric."""
    from pye57 import libe57

    if isinstance(node, libe57.IntegerNode):
        dtypes = np.uint8, np.uint16, np.int32
        low, high = node.minimum(), node.maximum()
        fitting = (t for t in dtypes if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        return np.dtype(next(fitting, np.int64))
    if isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE:
        return np.dtype(np.float32)
    is_numeric = isinstance(node, libe57.FloatNode | libe57.ScaledIntegerNode)
    return np.dtype(np.float64) if is_numeric else None


def _read_records(path: Path, file: Any, scan: Any) -> Fields:
    """Reads in chunks. `E57.read_scan` trusts the declared count, and reads only a few fields."""
    from pye57 import libe57

    dtypes = {name: _select_dtype(node) for name, node in _get_prototype(scan).items()}
    declared_count = scan["points"].childCount()
    capacity = min(declared_count, _CHUNK_POINTS)
    arrays, buffers = {}, libe57.VectorSourceDestBuffer()
    for name, dtype in dtypes.items():
        if dtype is None:
            log_once(f"The E57 field `{name}` is not numeric: omitted.")
            continue
        arrays[name] = np.empty(capacity, np.float64)
        buffers.append(libe57.SourceDestBuffer(file, name, arrays[name], capacity, True, True))
    chunks: dict[str, list[np.ndarray]] = {name: [] for name in arrays}
    read_count = 0
    with contextlib.closing(scan["points"].reader(buffers)) as reader:
        while count := reader.read():
            read_count += count
            for name, array in arrays.items():
                chunks[name].append(array[:count].astype(dtypes[name]))
    check_point_count(path, declared_count, read_count)
    return {name: np.concatenate(chunks.pop(name)) for name in arrays}


def _read_pose(scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotation matrix and translation, by name: files order the components freely."""
    from scipy.spatial.transform import Rotation

    rotation, translation = np.eye(3), np.zeros(3)
    pose = scan["pose"] if scan.isDefined("pose") else None
    if pose is not None and pose.isDefined("rotation"):
        quaternion = [pose["rotation"][component].value() for component in "xyzw"]
        if any(quaternion):  # Some writers leave it zero for no rotation.
            rotation = Rotation.from_quat(quaternion).as_matrix()
    if pose is not None and pose.isDefined("translation"):
        translation = np.array([pose["translation"][axis].value() for axis in XYZ])
    return rotation, translation


def _convert_records(path: Path, scan: Any, records: Fields) -> Fields:
    """Omits the points without a position, applies the pose, and sets invalid values to NaN."""
    from pye57.utils import convert_spherical_to_cartesian

    is_cartesian = set(_CARTESIAN) <= records.keys()
    if not (is_cartesian or set(_SPHERICAL) <= records.keys()):
        raise InputError(f"{path} has a scan without coordinates, only {', '.join(records)}.")
    flag = "cartesianInvalidState" if is_cartesian else "sphericalInvalidState"
    if flag in records:
        is_valid = records.pop(flag) == 0
        records = {name: values[is_valid] for name, values in records.items()}
    for flag in _FIELDS_BY_INVALID_FLAG.keys() & records.keys():
        if (is_invalid := records.pop(flag) != 0).any():
            for name in records.keys() & _FIELDS_BY_INVALID_FLAG[flag]:
                records[name] = np.where(is_invalid, np.float32("nan"), records[name])

    names = _CARTESIAN if is_cartesian else _SPHERICAL
    positions = np.stack([records.pop(name) for name in names], axis=1, dtype=np.float64)
    if not is_cartesian:
        positions = convert_spherical_to_cartesian(positions)
    rotation, translation = _read_pose(scan)
    if set(_NORMALS) <= records.keys():
        normals = rotation @ np.stack([records[name] for name in _NORMALS])
        records.update(zip(_NORMALS, normals.astype(np.float32), strict=True))
    fields = dict(zip(XYZ, rotation @ positions.T + translation[:, None], strict=True))
    return fields | {_FIELD_NAMES.get(name, name): values for name, values in records.items()}


def _read_color_maximum(scan: Any, table: Fields) -> float:
    """Returns the value of full brightness that a scan states, or else that of its dtype."""
    if scan.isDefined("colorLimits"):
        node = scan["colorLimits"]["colorRedMaximum"]
        if maximum := node.scaledValue() if hasattr(node, "scaledValue") else node.value():
            return maximum
    return MAX_16_BIT if table["red"].dtype == np.uint16 else MAX_8_BIT


def _unify_color_ranges(scans: list[Any], tables: list[Fields]) -> None:
    """Rescales colors to 0 to 255 in place, unless all scans have the same standard range."""
    pairs = [(s, t) for s, t in zip(scans, tables, strict=True) if set(RGB) <= t.keys()]
    maxima = [_read_color_maximum(*pair) for pair in pairs]
    if set(maxima) not in ({MAX_FLOAT}, {MAX_8_BIT}, {MAX_16_BIT}):
        for (_, table), maximum in zip(pairs, maxima, strict=True):
            table.update({name: table[name] * np.float32(MAX_8_BIT / maximum) for name in RGB})

"""Reads and writes LAS and LAZ with laspy."""

import struct
from collections.abc import Collection
from pathlib import Path

import laspy
import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import las_sizes, las_units
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.io.clouds.color import MAX_8_BIT, MAX_FLOAT
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ, find_best_match, make_unique_name
from deep_gcns_tf.io.clouds.las_extra_bytes import copy_with_extra_fields, describe_extra_bytes
from deep_gcns_tf.io.clouds.portable import sanitize_fields

SUFFIXES = ".las", ".laz"
_MAX_NAME_LENGTH = 32
_CHUNK_BYTES = 2**26
_EXTRA_PREFIX = "scalar_"  # Marks values that do not fit their standard dimension.


def read_cloud(path: Path) -> Cloud:
    las_sizes.check_record_counts(path)
    with laspy.open(path) as reader:
        header = reader.header
        capacity = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        is_compressed = header.are_points_compressed
        check_point_count(path, header.point_count, None if is_compressed else capacity)
        for record in header.vlrs.get("LasZipVlr"):
            compressor, chunk_size = struct.unpack_from("<H10xi", record.record_data)
            if compressor == 1 and chunk_size <= 0:
                raise InputError(
                    f"{path} uses the pointwise compressor of LASzip 1, which is not supported. "
                    "Save it again with a current laszip or PDAL."
                )
            if is_compressed and compressor != 1:
                las_sizes.check_chunk_count(path, header.offset_to_point_data)
        data = _decompress_points(reader) if is_compressed else reader.read()
    return convert_las_data(str(path), data)


def _decompress_points(reader: laspy.LasReader) -> laspy.LasData:
    """Reads in chunks, since a compressed file's size does not bound its point count."""
    header, contents = reader.header, bytearray()
    for points in reader.chunk_iterator(_CHUNK_BYTES // header.point_format.size):
        contents += points.memoryview()
    return laspy.LasData(header, laspy.PackedPointRecord.from_buffer(contents, header.point_format))


def convert_las_data(source: str, data: laspy.LasData) -> Cloud:
    """Converts points that laspy has read, with the units of their CRS."""
    data, fields = describe_extra_bytes(data), {}
    names = list(data.point_format.dimension_names)[3:]
    for name in *XYZ, *names:
        values = np.asarray(data[name])
        if values.ndim > 1:
            fields.update({f"{name}_{i}": column for i, column in enumerate(values.T)})
        elif _EXTRA_PREFIX + name not in names or values.any():
            fields[name] = values
    units, is_geographic = las_units.read_crs_units(data.header)
    return Cloud(source, fields, data, units, is_geographic, las_units.read_crs(data.header))


def check_cloud_writable(cloud: Cloud) -> None:
    """Rejects non-finite coordinates, so that a caller can fail before it predicts."""
    if not all(np.isfinite(cloud.get_field(axis)).all() for axis in XYZ):
        raise InputError(
            f"{cloud.source} has NaN coordinates, which LAS cannot store. Write .ply or .pcd."
        )


def _create_las_data(cloud: Cloud) -> tuple[laspy.LasData, dict[str, np.ndarray]]:
    """Stores the coordinates at the finest decimal scale that fits, and returns other fields."""
    positions, has_color = cloud.get_positions(), all(map(cloud.find_field, RGB))
    header = laspy.LasHeader(version="1.4", point_format=7 if has_color else 6)
    header.offsets = np.floor(positions.min(axis=0))
    extent = (positions.max(axis=0) - header.offsets).max()
    header.scales = np.full(3, 10.0 ** np.ceil(np.log10(max(extent / 2e9, 1e-7))))
    if cloud.crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(cloud.crs.srs))
    data = laspy.LasData(header)
    data.x, data.y, data.z = positions.T
    fields = sanitize_fields(cloud, _MAX_NAME_LENGTH)
    if cloud.detect_color_scale() in (MAX_FLOAT, MAX_8_BIT):
        fields.update(zip(RGB, cloud.get_color_bytes().T * np.uint16(257), strict=True))
    if not cloud.find_field("return_number"):  # Returns are numbered from 1.
        fields["return_number"] = np.ones(len(cloud), np.uint8)
    if not cloud.find_field("number_of_returns"):
        return_numbers = fields.get(find_best_match("return_number", fields) or "", 1)
        data.number_of_returns[:] = np.clip(np.nan_to_num(return_numbers), 1, 15).astype(np.uint8)
    return data, {name: field for name, field in fields.items() if name not in XYZ}


def _fits_dimension(values: np.ndarray, dimension: laspy.DimensionInfo) -> bool:
    is_exact = dimension.kind == laspy.DimensionKind.FloatingPoint or np.all(values % 1 == 0)
    return bool(is_exact and dimension.min <= values.min() and values.max() <= dimension.max)


def _store_fields(
    original: laspy.LasData, fields: dict[str, np.ndarray], added_names: Collection[str]
) -> laspy.LasData:
    """Returns a copy with each field in its standard dimension if it fits, else in extra bytes."""
    standard, extra = {}, dict(fields)
    for dimension in list(original.point_format.standard_dimensions)[3:]:
        name = find_best_match(dimension.name, extra)
        if name is None:
            continue
        values = extra.pop(name)
        if _fits_dimension(values, dimension):
            standard[dimension.name] = values.astype(dimension.dtype or np.uint8)
        elif name in added_names:
            raise InputError(
                f"This LAS format's `{name}` stores {dimension.min} to {dimension.max}, but the "
                f"labels range from {values.min()} to {values.max()}. Use the field `prediction`."
            )
        else:
            extra[make_unique_name(_EXTRA_PREFIX + dimension.name, extra)] = values
    # Laspy reserves these names for standard fields.
    reserved_names = {*laspy.point.dims.OLD_LASPY_NAMES, *laspy.point.dims.COMPOSED_FIELDS[6]}
    for name in extra.keys() & {"X", "Y", "Z", *reserved_names}:
        extra[make_unique_name(_EXTRA_PREFIX + name, extra)] = extra.pop(name)
    data = copy_with_extra_fields(original, extra)
    for name, values in standard.items():
        data[name] = values
    return data


def _upgrade_version(header: laspy.LasHeader) -> None:
    """Sets a version that can describe the points, whose layout is the same in each."""
    if header.version.minor < 4 and header.point_format.num_extra_bytes:
        header.version = laspy.header.Version(1, 4)  # PDAL ignores extra fields before it.
    elif header.version.minor == 0:  # Laspy cannot write 1.0.
        header.version = laspy.header.Version(1, 1)
    # The WKT flag selects the CRS record. Point formats from 6 require it even without one.
    needs_wkt = header.point_format.id >= 6 or header.vlrs.get("WktCoordinateSystemVlr")
    if header.version.minor >= 4 and needs_wkt and not header.vlrs.get("GeoKeyDirectoryVlr"):
        header.global_encoding.wkt = True


def _save_las_data(path: Path, data: laspy.LasData) -> None:
    header = data.header
    _upgrade_version(header)
    # Rewriting invalidates COPC's byte offsets, so the output is plain LAS or LAZ.
    header.vlrs[:] = [record for record in header.vlrs if record.user_id != "copc"]
    extended = [record for record in header.evlrs or () if record.user_id != "copc"]
    header.evlrs = laspy.vlrs.vlrlist.VLRList(map(_sanitize_description, extended))
    is_laz = path.suffix.lower() == ".laz"
    # Ignoring encoding errors preserves the header's non-ASCII bytes.
    with laspy.open(path, "w", header=header, do_compress=is_laz, encoding_errors="ignore") as out:
        out.write_points(data.points)
        if header.evlrs:
            out.write_evlrs(header.evlrs)


def _sanitize_description(record: laspy.VLR) -> laspy.VLR:
    text = record.description
    text = text.decode("ascii", errors="ignore") if isinstance(text, bytes) else text
    return laspy.VLR(record.user_id, record.record_id, text, record.record_data_bytes())


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    """Preserves the header, records and integer coordinates of a cloud that was read from LAS."""
    if isinstance(cloud.original, laspy.LasData):
        added = Cloud(cloud.source, {name: cloud.fields[name] for name in added_names})
        data, fields = cloud.original, sanitize_fields(added, _MAX_NAME_LENGTH)
    else:
        data, fields = _create_las_data(cloud)
    try:
        _save_las_data(path, _store_fields(data, fields, added_names))
    except InputError:
        raise
    except (laspy.LaspyException, ValueError) as error:
        message = f"{cloud.source} cannot be written as LAS ({error}). Write .ply instead."
        raise InputError(message) from error

"""Reads the units of a LAS file's coordinates from its WKT or its GeoTIFF keys."""

import contextlib
from typing import NamedTuple

import laspy
import pyproj

# GeoTIFF's keys, and the model type of latitude and longitude.
_MODEL_TYPE, _HORIZONTAL_UNIT, _VERTICAL_CRS, _VERTICAL_UNIT = 1024, 3076, 4096, 4099
_PROJECTED, _GEOGRAPHIC = 1, 2


class CrsUnits(NamedTuple):
    units: tuple[float, float] | None  # Meters per horizontal and vertical unit.
    is_geographic: bool


def _get_unit_meters(code: int | None) -> float | None:
    units = pyproj.get_units_map(auth_name="EPSG", category="linear").values() if code else ()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)


def _get_axis_meters(axes: list, directions: set[str]) -> float | None:
    return next((a.unit_conversion_factor for a in axes if a.direction in directions), None)


def read_crs(header: laspy.LasHeader) -> pyproj.CRS | None:
    try:
        return header.parse_crs()
    except pyproj.exceptions.CRSError:
        return None


def read_crs_units(header: laspy.LasHeader) -> CrsUnits:
    """Reads the coordinate units. `units` is None if the header specifies no linear unit."""
    directories = header.vlrs.get("GeoKeyDirectoryVlr")
    keys = {key.id: key.value_offset for record in directories for key in record.geo_keys}
    crs = read_crs(header)
    if crs and crs.is_geographic and keys.get(_MODEL_TYPE) == _PROJECTED:
        crs = None  # It is only the datum of a user-defined projection.
    if crs.is_geographic if crs else keys.get(_MODEL_TYPE) == _GEOGRAPHIC:
        return CrsUnits(None, is_geographic=True)

    # A unit key overrides the unit of the CRS.
    axes = crs.axis_info if crs else []
    horizontal = _get_unit_meters(keys.get(_HORIZONTAL_UNIT))
    horizontal = horizontal or _get_axis_meters(axes, {"east", "west", "north", "south"})
    if vertical_code := keys.get(_VERTICAL_CRS):
        with contextlib.suppress(pyproj.exceptions.CRSError):  # EPSG lacks GeoTIFF's legacy codes.
            axes = axes + pyproj.CRS.from_epsg(vertical_code).axis_info
    vertical = _get_unit_meters(keys.get(_VERTICAL_UNIT)) or _get_axis_meters(axes, {"up"})
    units = (horizontal, vertical or horizontal) if horizontal else None
    return CrsUnits(units, is_geographic=False)

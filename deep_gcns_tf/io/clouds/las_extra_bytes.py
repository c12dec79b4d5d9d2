"""Edits the extra fields of LAS points, preserving the bytes and descriptors that laspy loses."""

import copy
from collections.abc import Collection, Sequence

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesVlr

_UNDESCRIBED = "ExtraBytes"  # Laspy's name for the bytes that the first record does not describe.


def _list_records(header: laspy.LasHeader) -> list[ExtraBytesVlr]:
    records = [*header.vlrs, *(header.evlrs or ())]
    return [record for record in records if isinstance(record, ExtraBytesVlr)]


def _edit_header(
    original: laspy.LasHeader, removed: Collection[str], added: Sequence[laspy.ExtraBytesParams]
) -> laspy.LasHeader:
    """Returns a copy with one Extra Bytes record, which describes every extra field."""
    header = copy.deepcopy(original)
    header.remove_extra_dims(removed)
    header.add_extra_dims(list(added))
    if header.evlrs:
        header.evlrs[:] = [r for r in header.evlrs if not isinstance(r, ExtraBytesVlr)]
    descriptors = [d for record in _list_records(original) for d in record.extra_bytes_structs]
    no_data = {d.format_name(): d.no_data for d in descriptors if d.data_type}
    for record in _list_records(header):
        for descriptor in record.extra_bytes_structs:
            if descriptor.data_type:
                name = descriptor.format_name()
                descriptor.no_data = None if name in removed else no_data.get(name)
                # Laspy would state the first point's value as the minimum and the maximum.
                descriptor.options &= ~(descriptor.MIN_BIT_MASK | descriptor.MAX_BIT_MASK)
    return header


def _wrap_points(header: laspy.LasHeader, array: np.ndarray) -> laspy.LasData:
    points = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
    return laspy.LasData(header, points)


def describe_extra_bytes(data: laspy.LasData) -> laspy.LasData:
    """Returns a view in which later records name their fields, and each other byte is a field."""
    last = data.point_format.dimensions[-1]
    if last.name != _UNDESCRIBED or last.dtype.base != np.uint8:
        return data
    names, byte_count, added = set(data.point_format.dimension_names), last.num_elements, []
    for field in (f for record in _list_records(data.header) for f in record.type_of_extra_dims()):
        if field.name not in names:  # A record may repeat another.
            if field.type.itemsize > byte_count:
                break
            names.add(field.name)
            added.append(field)
            byte_count -= field.type.itemsize
    added += [laspy.ExtraBytesParams(f"{_UNDESCRIBED}_{i}", "u1") for i in range(byte_count)]
    header = _edit_header(data.header, [_UNDESCRIBED], added)
    return _wrap_points(header, data.points.array.view(header.point_format.dtype()))


def copy_with_extra_fields(data: laspy.LasData, fields: dict[str, np.ndarray]) -> laspy.LasData:
    """Returns a copy with `fields` as extra fields, which replace those of the same names."""
    replaced = fields.keys() & set(data.point_format.extra_dimension_names)
    added = [laspy.ExtraBytesParams(name, values.dtype) for name, values in fields.items()]
    header = _edit_header(data.header, replaced, added)
    array = np.empty(len(data.points), header.point_format.dtype())
    for name in array.dtype.names or ():
        array[name] = fields[name] if name in fields else data.points.array[name]
    return _wrap_points(header, array)

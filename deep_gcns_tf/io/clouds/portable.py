"""Adapts a cloud's fields to binary formats, which store only numbers under ASCII names."""

import re
import unicodedata

import numpy as np

from deep_gcns_tf.io.clouds.cloud import Cloud, to_numeric
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ, make_unique_name
from deep_gcns_tf.utils.logging import log_once


def to_records(fields: dict[str, np.ndarray]) -> np.ndarray:
    dtype = [(name, field.dtype, field.shape[1:]) for name, field in fields.items()]
    return np.rec.fromarrays(list(fields.values()), dtype).view(np.ndarray)


def to_ascii(text: str) -> str:
    """Strips accents (`Höhe` to `Hohe`), and replaces other letters by code points (`u540d`)."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(c if c.isascii() else f"u{ord(c):04x}" for c in letters)


def _cast_to_portable_dtype(field: np.ndarray) -> np.ndarray:
    if field.dtype.kind in "iu" and field.itemsize == 8:
        max_magnitude = max(int(field.max()), -int(field.min()))
        if max_magnitude <= 2**53:
            return field.astype(np.int32 if max_magnitude < 2**31 else np.float64)
    if field.dtype == np.bool_:
        return field.astype(np.uint8)
    if field.dtype == np.float16:
        return field.astype(np.float32)
    return field.astype(field.dtype.newbyteorder("="), copy=False)


def sanitize_fields(cloud: Cloud, max_length: int | None = None) -> dict[str, np.ndarray]:
    """Gives coordinates and color their standard names, and other fields one ASCII word each."""
    reserved_names = [*XYZ, *RGB] if all(map(cloud.find_field, RGB)) else XYZ
    renames = {cloud.find_field(name): name for name in reserved_names}
    fields: dict[str, np.ndarray] = {}
    for name, field in cloud.fields.items():
        numbers = to_numeric(field)
        if numbers is None:
            log_once(f"The output format cannot store the text in `{name}`: omitted.")
            continue
        new_name = re.sub(r"\W+", "_", to_ascii(name))
        if not new_name[:1].isalpha():  # PDAL rejects a file with any other name.
            new_name = f"field_{new_name.lstrip('_')}".rstrip("_")
        if max_length and len(new_name) > max_length:
            new_name = new_name[: max_length - 4]  # Reserves space for a numeric suffix.
        if name in renames:
            new_name = renames[name]
        elif new_name != name:
            new_name = make_unique_name(new_name, {*fields, *cloud.fields, *reserved_names})
            log_once(f"The output format cannot store the name `{name}`: written as `{new_name}`.")
        fields[new_name] = _cast_to_portable_dtype(numbers)
    return fields

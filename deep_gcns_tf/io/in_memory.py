"""Validates data that a caller passes as arrays instead of a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deep_gcns_tf.errors import InputError


def index_by_name(data: Any, kind: str, example: str) -> dict[str, Any]:
    """Returns the entries of a dict by key, or those of a list by index, with string keys."""
    if isinstance(data, list | tuple):
        data = dict(enumerate(data))
    if not (isinstance(data, Mapping) and data):
        raise InputError(
            f"`data` must be a path, or at least one {kind} in a dict or list, as in {example}."
        )
    return {str(name): entry for name, entry in data.items()}


def to_read_only_arrays(source: str, data: Mapping) -> dict[str, np.ndarray]:
    """Returns read-only views, which protect the caller's arrays. Omits values that are None."""
    arrays = {}
    for key, value in data.items():
        if value is None:
            continue
        try:
            array = np.asarray(value).view()
        except (TypeError, ValueError) as error:
            raise InputError(f"{source}: `{key}` is not an array with rows of one size.") from error
        if array.dtype.kind == "c":
            raise InputError(f"{source}: `{key}` contains complex numbers; expected real ones.")
        array.flags.writeable = False
        arrays[str(key)] = array
    return arrays

"""Parses binary and ASCII STL, which list the positions of each triangle's corners."""

import itertools
import re

import numpy as np

_HEADER_BYTES = 84  # A title, then the triangle count.
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_ASCII_FACET = re.compile(rb"loop" + 3 * (rb"\s++vertex" + 3 * rb"\s++(\S++)") + rb"\s++endloop")


def parse_stl(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct vertices in order of first appearance, and each corner's index."""
    # The title of a binary file may also start with "solid", but its count has a zero byte.
    is_ascii = b"\0" not in data[:_HEADER_BYTES] and re.match(rb"(?i)\W*solid", data)
    positions = _parse_ascii(data.lower()) if is_ascii else _parse_binary(data)
    _, first_indices, inverse = np.unique(positions, axis=0, return_index=True, return_inverse=True)
    return positions[np.sort(first_indices)], first_indices.argsort().argsort()[inverse.ravel()]


def _parse_binary(data: bytes) -> np.ndarray:
    if len(data) < _HEADER_BYTES:
        raise ValueError("it has no complete STL header")
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    capacity = (len(data) - _HEADER_BYTES) // _TRIANGLE.itemsize
    if count != capacity:
        raise ValueError(f"it declares {count:,} triangles but has the size of {capacity:,}")
    triangles = np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES)
    return triangles["corners"].reshape(-1, 3).astype(np.float64)


def _parse_ascii(text: bytes) -> np.ndarray:
    last_facet_end = max(text.rfind(b"endfacet"), 0)
    if not re.search(rb"end\s?solid", text[last_facet_end:]):
        raise ValueError("it is truncated before `endsolid`")
    facets, count = _ASCII_FACET.findall(text), text.count(b"endloop")
    if len(facets) != count:
        raise ValueError(f"{count - len(facets):,} of its facets lack three vertices of x, y and z")
    return np.array([*map(float, itertools.chain.from_iterable(facets))]).reshape(-1, 3)

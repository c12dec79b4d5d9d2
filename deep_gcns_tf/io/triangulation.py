"""Converts polygons and triangle strips to triangles that cover the same surface."""

import numpy as np

# The fraction of a face's area that its fan may cover twice. Rounded collinear corners stay below.
_OVERLAP_TOLERANCE = 1e-4


def compute_area_vectors(corners: np.ndarray) -> np.ndarray:
    """Returns the normal of each of (m, 3, 3) triangles, scaled to the triangle's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def correct_fans(vertices: np.ndarray, fans: np.ndarray, face_sizes: np.ndarray) -> np.ndarray:
    """Retriangulates each face whose fan leaves it, which a triangle that faces backward shows.

    Args:
        vertices: (n, 3)
        fans: (m, 3) vertex indices, with each face as a fan from its first corner.
        face_sizes: The corner count of each face.
    """
    counts = face_sizes[face_sizes >= 3] - 2
    if counts.max() == 1:
        return fans
    starts = counts.cumsum() - counts
    area_vectors = compute_area_vectors(vertices[fans].astype(np.float64))
    normals = np.add.reduceat(area_vectors, starts)
    signed_areas = (area_vectors * normals.repeat(counts, axis=0)).sum(axis=1)
    overlaps = -np.add.reduceat(signed_areas.clip(max=0), starts)
    is_invalid = overlaps > _OVERLAP_TOLERANCE * (normals**2).sum(axis=1)

    triangles = fans.copy()
    quads = starts[is_invalid & (counts == 2)]  # Their other diagonal is inside.
    triangles[quads, 2], triangles[quads + 1, 0] = fans[quads + 1, 2], fans[quads, 1]
    for face in np.flatnonzero(is_invalid & (counts > 2)):
        rows = slice(starts[face], starts[face] + counts[face])
        corners = np.concatenate([fans[starts[face], :2], fans[rows, 2]])
        triangles[rows] = corners[_clip_ears(_project_polygon(vertices[corners], normals[face]))]
    return triangles


def _project_polygon(positions: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Returns the corners in a coordinate plane, counterclockwise, as complex numbers."""
    axis, offsets = abs(normal).argmax(), positions - positions[0]
    return offsets[:, axis - 2] + 1j * np.sign(normal[axis]) * offsets[:, axis - 1]


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.real * second.imag - first.imag * second.real


def _is_ear(corners: np.ndarray, points: np.ndarray) -> bool:
    """Returns whether the triangle is convex and contains no point except at its corners."""
    sides = corners[[1, 2, 0]] - corners
    if _cross(sides[0], sides[1]) <= 0:
        # A repeated corner or a zero-width spike encloses no area, and would block its neighbors.
        return bool((corners == corners[[1, 2, 0]]).any())
    offsets = points[:, None] - corners
    tolerance = 1e-9 * abs(sides).max() ** 2  # A point on a side counts as inside.
    return not ((_cross(sides, offsets) >= -tolerance) & (offsets != 0)).all(axis=1).any()


def _clip_ears(points: np.ndarray) -> np.ndarray:
    """Returns (n - 2, 3) corner indices for a counterclockwise polygon of n complex `points`."""
    remaining, triangles = np.arange(len(points)), []
    index = attempt_count = 0
    while len(remaining) > 3 and attempt_count < len(remaining):
        index %= len(remaining)
        triangle = remaining.take([index - 1, index, index + 1], mode="wrap")
        if _is_ear(points[triangle], points[remaining]):
            triangles.append(triangle)
            remaining, attempt_count = np.delete(remaining, index), 0
        else:
            attempt_count += 1
        index += 1
    # More than a triangle remains only if it has no area, or the polygon intersects itself.
    triangles += [remaining[[0, i, i + 1]] for i in range(1, len(remaining) - 1)]
    return np.array(triangles)


def triangulate_strips(indices: np.ndarray) -> np.ndarray:
    """Returns the (m, 3) triangles of concatenated strips, each of which ends with -1."""
    triangles = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    positions = np.arange(len(triangles))
    last_ends = np.maximum.accumulate(np.where(triangles[:, 0] == -1, positions, -1))
    is_reversed = (positions - last_ends) % 2 == 0  # Every second triangle of a strip.
    triangles[is_reversed] = triangles[is_reversed][:, [1, 0, 2]]
    has_area = np.diff(np.sort(triangles, axis=1), axis=1).all(axis=1)
    return triangles[has_area & (triangles != -1).all(axis=1)]

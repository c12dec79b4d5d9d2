"""Furnished rooms with S3DIS's classes, made of boxes.

Every object takes its color from one shared palette, and most classes overlap in height, so a
model has to learn shape.
"""

from collections.abc import Iterator

import numpy as np

from deep_gcns_tf.datasets.clouds.s3dis import CLASS_NAMES
from deep_gcns_tf.io.clouds.cloud import Cloud

ROOM_NAMES = [f"Area_{area}_office_{room}" for area in range(1, 7) for room in range(1, 5)]
POINTS_PER_SQUARE_METER = 700
PALETTE = np.array(
    [(225, 222, 212), (190, 188, 182), (170, 130, 90), (105, 80, 60), (90, 110, 140), (60, 62, 66)]
)

Box = tuple[float, float, float, float, float, float]  # x0, x1, y0, y1, z0, z1


def _make_legs(width: float, depth: float, y: float, height: float) -> list[Box]:
    corners = [(x, y + dy) for x in (0, width - 0.04) for dy in (0, depth - 0.04)]
    return [(x0, x0 + 0.04, y0, y0 + 0.04, 0, height) for x0, y0 in corners]


def _generate_furniture(
    height: float, rng: np.random.Generator
) -> Iterator[list[tuple[str, list[Box]]]]:
    """Yields groups of objects, each within 1.3 m of a wall that runs along x at y = 0."""
    u = rng.uniform
    top, width, shelf = u(0.68, 0.8), u(0.95, 1.25), u(1.5, 2.1)
    yield [("door", [(0, u(0.8, 1), 0, 0.04, 0, u(1.95, 2.15)), (0.1, 0.2, 0, 0.1, 1, 1.04)])]
    sill, head = u(0.8, 1.1), u(1.9, 2.3)
    pane, ledge = (0, width, -0.12, -0.12, sill, head), (0, width, -0.12, 0.06, sill, sill)
    yield [("window", [pane, ledge])]
    yield [("board", [(0, u(1, 1.25), 0.05, 0.07, u(0.9, 1.1), u(1.7, 2))])]
    yield [("column", [(0.3, u(0.65, 0.8), 0, u(0.3, 0.45), 0, height)])]
    shelves: list[Box] = [(0, 0.9, 0.03, 0.36, z, z) for z in np.linspace(0.05, shelf, 5)]
    sides: list[Box] = [(x, x, 0.03, 0.36, 0, shelf) for x in (0, 0.9)]
    yield [("bookcase", shelves + sides), ("clutter", [(0.2, 0.6, 0.1, 0.3, shelf, shelf + 0.25)])]
    arms: list[Box] = [(x, x + 0.15, 0.1, 0.8, 0.4, 0.6) for x in (0, 1.1)]
    yield [
        ("sofa", [(0, 1.25, 0.1, 0.8, 0.05, 0.4), (0, 1.25, 0.1, 0.3, 0.4, u(0.75, 0.9)), *arms])
    ]
    for _ in range(2):
        seat, back = (0.3, 0.75, 0.8, 1.25, 0.42, 0.47), (0.3, 0.75, 1.22, 1.25, 0.47, u(0.85, 1))
        legs = _make_legs(0.45, 0.45, 0.8, 0.42)
        chair_legs = [(x0 + 0.3, x1 + 0.3, *rest) for x0, x1, *rest in legs]
        yield [
            ("table", [(0, width, 0.1, 0.75, top - 0.04, top), *_make_legs(width, 0.65, 0.1, top)]),
            ("chair", [seat, back, *chair_legs]),  # type: ignore[list-item]
            ("clutter", [(0.2, u(0.4, 0.7), 0.2, u(0.3, 0.5), top, top + u(0.1, 0.4))]),
        ]


def _sample_box(box: Box, rng: np.random.Generator) -> np.ndarray:
    """Samples a box's faces uniformly, or one rectangle if the box is flat."""
    low, high = np.array(box[::2]), np.array(box[1::2])
    faces = []
    for axis in range(3):
        area = np.prod(np.delete(high - low, axis))
        for level in sorted({low[axis], high[axis]}):
            face = rng.uniform(low, high, (round(area * POINTS_PER_SQUARE_METER), 3))
            face[:, axis] = level
            faces.append(face)
    return np.concatenate(faces)


def _rotate_to_wall(points: np.ndarray, wall: int, length: float, width: float) -> np.ndarray:
    x, y, z = points.T
    rotations = (x, y), (length - y, x), (length - x, width - y), (y, width - x)
    return np.column_stack([*rotations[wall], z])


def _generate_objects(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    length, width, height = rng.uniform([4.4, 4.4, 2.6], [4.8, 4.8, 3.2])
    beam = rng.uniform(1, 3)
    yield "floor", _sample_box((0, length, 0, width, 0, 0), rng)
    yield "ceiling", _sample_box((0, length, 0, width, height, height), rng)
    yield "beam", _sample_box((beam, beam + 0.3, 0, width, height - 0.35, height), rng)
    groups = list(_generate_furniture(height, rng))
    for wall, pair in enumerate(rng.permutation(len(groups)).reshape(4, 2)):
        wall_points = _sample_box((0, (length, width)[wall % 2], 0, 0, 0, height), rng)
        for slot, group in enumerate(pair):
            offset = [0.2 + 1.4 * slot + rng.uniform(0, 0.15), 0, 0]
            for class_name, boxes in groups[group]:
                points = np.concatenate([_sample_box(box, rng) for box in boxes]) + offset
                if class_name in ("door", "window", "board", "column"):  # They occlude the wall.
                    low, high = points.min(axis=0), points.max(axis=0)
                    is_within = (wall_points >= low) & (wall_points <= high)
                    wall_points = wall_points[~(is_within[:, 0] & is_within[:, 2])]
                yield class_name, _rotate_to_wall(points, wall, length, width)
        yield "wall", _rotate_to_wall(wall_points, wall, length, width)


def make_room(name: str) -> Cloud:
    """Generates a room, seeded by `name`."""
    rng = np.random.default_rng(list(name.encode()))
    class_names, objects = zip(*_generate_objects(rng), strict=True)
    sizes = [len(points) for points in objects]
    positions = np.concatenate(objects) + rng.normal(0, 0.003, (sum(sizes), 3))
    base_colors = rng.choice(PALETTE, len(objects)) + rng.normal(0, 12, (len(objects), 3))
    colors = np.repeat(base_colors, sizes, axis=0) + rng.normal(0, 6, positions.shape)
    columns = [*positions.T, *colors.clip(0, 255).astype(np.uint8).T]
    fields = dict(zip(("x", "y", "z", "red", "green", "blue"), columns, strict=True))
    fields["label"] = np.repeat([CLASS_NAMES.index(name) for name in class_names], sizes)
    return Cloud(name, fields)

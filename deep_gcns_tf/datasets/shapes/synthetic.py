"""Generated shapes, for running without a download."""

import functools

import numpy as np
import trimesh

from deep_gcns_tf.datasets.shapes.stored_shape import StoredShape
from deep_gcns_tf.io.shapes import Shape

COUNTS = {"train": 24, "test": 6}  # Per class.
LEGS, TOP, BACK = range(3)  # The part labels.


def _make_furniture(class_name: str, seed: int) -> Shape:
    """Builds a chair, stool or table from boxes of random sizes."""
    rng = np.random.default_rng(seed)
    width, depth, height = rng.uniform(0.7, 1.3, 3)
    boxes = [(TOP, (width, depth, 0.08), (0, 0, height))]
    if class_name == "stool":
        boxes.append((LEGS, (0.15, 0.15, height), (0, 0, height / 2)))
    else:
        corners = [(x * width, y * depth) for x in (-0.45, 0.45) for y in (-0.45, 0.45)]
        boxes += [(LEGS, (0.08, 0.08, height), (x, y, height / 2)) for x, y in corners]
    if class_name == "chair":
        boxes.append((BACK, (width, 0.08, height), (0, depth / 2, 1.5 * height)))

    cube = trimesh.creation.box().subdivide().subdivide()  # Adds vertices off the part boundaries.
    vertex_count = len(cube.vertices)
    return Shape(
        class_name,
        np.concatenate([cube.vertices * size + center for _, size, center in boxes]),
        np.concatenate([cube.faces + vertex_count * i for i in range(len(boxes))]),
        np.repeat([part for part, _, _ in boxes], vertex_count),
    )


def generate_shapes() -> dict[str, StoredShape]:
    shapes: dict[str, StoredShape] = {}
    for split_name, count in COUNTS.items():
        for class_name in "chair", "stool", "table":
            for index in range(count):
                read = functools.partial(_make_furniture, class_name, seed=len(shapes))
                shapes[f"{split_name}/{class_name}/{index:02}"] = StoredShape(read, class_name)
    return shapes

"""Labels a LAS or LAZ tile with an exported model, from its `schema.json` alone.

    python label_with_export.py runs/city/export tile.laz labeled.laz

It needs only laspy, NumPy and TensorFlow. Unlike `deep-gcns predict`, it does not remove
noise or outliers, and does not check whether the tile is out of distribution.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import tensorflow as tf

BATCH_SIZE = 8
ROUNDINGS: dict[str | None, Any] = {"round": np.round, "floor": np.floor, None: np.asarray}
Fields = dict[str, np.ndarray]


def read_spec(export: Path) -> dict[str, Any]:
    """Returns the `input` of the export's schema. Exits if this script cannot follow it."""
    spec = json.loads((export / "schema.json").read_text(encoding="utf-8"))["input"]
    if steps := spec.get("preprocessing"):
        sys.exit(f"{export} needs the preprocessing steps {steps}. Use `deep-gcns predict`.")
    return spec


def read_fields(tile: laspy.LasData, spec: dict[str, Any]) -> Fields:
    """Reads the fields that the columns need, with z up, the model's units and 8-bit color."""
    dimension_by_name = {name.lower(): name for name in tile.point_format.dimension_names}
    dimension_by_name |= {"x": "x", "y": "y", "z": "z"}  # LAS's X, Y and Z are unscaled integers.
    names = {"x", "y", "z"} | {column["field"] for column in spec["columns"] if "field" in column}
    number, count = np.array(tile.return_number), np.array(tile.number_of_returns)
    is_end = {"is_first_return": number <= 1, "is_last_return": number >= count}
    fields = {name: np.where(mask, 1.0, -1.0) * (count > 1).any() for name, mask in is_end.items()}
    for name in names - fields.keys():
        fields[name] = np.array(tile[dimension_by_name[name.lower()]], np.float64)
    for vector in spec["vectors"]:
        rows = np.column_stack([fields[name] for name in vector["fields"]]) @ vector["matrix"]
        fields.update(zip(vector["fields"], rows.T, strict=True))
    if color := spec["colour"]:
        brightness = np.max([fields[name] for name in color["fields"]], axis=0)
        top = np.percentile(brightness[brightness > 0], color["percentile"])
        rule = next(rule for rule in color["ranges"] if top < (rule["below"] or math.inf))
        rounding = ROUNDINGS[rule["rounding"]]
        fields |= {name: rounding(fields[name] * rule["times"]) for name in color["fields"]}
    return fields


def cut_blocks(
    fields: Fields, size: float, num_points: int, min_points: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yields each block's point indices, and their count before padding."""
    rng = np.random.default_rng(0)
    xy = np.column_stack([fields["x"], fields["y"]])
    xy -= xy.min(axis=0)
    last_cell = np.maximum(np.ceil(xy.max(axis=0) / size) - 1, 0)  # Includes the upper boundary.
    _, cells = np.unique(np.minimum(xy // size, last_cell), axis=0, return_inverse=True)
    for members in np.split(np.argsort(cells), np.cumsum(np.bincount(cells))[:-1]):
        candidates = rng.permutation(members)  # For padding.
        chunks = np.array_split(candidates, math.ceil(len(members) / num_points))
        if len(members) < min_points:
            is_near = (abs(xy - xy[members].mean(axis=0)) <= size / 2).all(axis=1)
            candidates = np.union1d(members, np.flatnonzero(is_near))
        for chunk in chunks:
            padding = rng.choice(candidates, num_points - len(chunk))
            yield np.concatenate([chunk, padding]), len(chunk)


def resolve_rule(rule: Any, in_cloud: np.ndarray, in_blocks: np.ndarray) -> Any:
    """Returns an origin or a scale: one number, or one for each block."""
    if not isinstance(rule, dict):
        return rule
    values = in_cloud if rule["over"] == "cloud" else in_blocks
    return np.percentile(values, rule["percentile"], axis=-1, keepdims=True) + rule["plus"]


def make_column(column: dict[str, Any], values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Returns a (blocks, points) column, from a field's values and (blocks, points) indices."""
    origin = resolve_rule(column["origin"], values, values[blocks])
    shifted = values[blocks] - origin
    # An origin that differs from block to block comes with a fixed scale.
    scale = resolve_rule(column["scale"], values - np.min(origin), shifted)
    scaled = shifted / np.where(scale == 0, 1, scale)
    return np.clip(scaled, *column["clip"] or (None, None)).astype(np.float32)


def predict_labels(export: Path, tile: laspy.LasData) -> np.ndarray:
    """Returns the value of each point's predicted class."""
    spec = read_spec(export)
    if "blocks" not in spec:
        sys.exit(f"{export} is not a model of blocks. For a pyramid: label_with_pyramid_export.py")
    model = tf.saved_model.load(export / "saved_model")
    fields = read_fields(tile, spec)
    blocks, counts = map(np.array, zip(*cut_blocks(fields, **spec["blocks"]), strict=True))
    columns = [make_column(column, fields[column["field"]], blocks) for column in spec["columns"]]
    points = np.stack(columns, axis=-1)

    classes = np.zeros(blocks.shape, np.int32)
    for start in range(0, len(points), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        outputs = model.signatures["serving_default"](points=tf.constant(points[batch]))
        classes[batch] = np.argmax(outputs["probabilities"], axis=-1)

    values = np.array([entry["value"] for entry in spec["classes"]])
    is_unpadded = np.arange(blocks.shape[1]) < counts[:, None]
    labels = np.full(len(tile), spec["unlabelled_value"], np.int32)
    labels[blocks[is_unpadded]] = values[classes[is_unpadded]]
    return labels


def main(predict_labels: Callable[[Path, laspy.LasData], np.ndarray], usage: str) -> None:
    if len(sys.argv) != 4:
        sys.exit(usage)
    export, source, target = map(Path, sys.argv[1:])
    if target.exists():
        sys.exit(f"{target} exists. Pass a new output path.")
    tile = laspy.read(source)
    labels = predict_labels(export, tile)
    if "prediction" not in tile.point_format.dimension_names:
        tile.add_extra_dim(laspy.ExtraBytesParams("prediction", np.int32))
    tile["prediction"] = labels
    tile.write(target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main(predict_labels, __doc__)

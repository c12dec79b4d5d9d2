"""Labels a LAS or LAZ tile with an exported pyramid, from its `schema.json` alone.

    python label_with_pyramid_export.py runs/city/export tile.laz labeled.laz

It needs laspy, NumPy, SciPy, TensorFlow, and label_with_export.py beside it. Unlike `deep-gcns
predict`, it takes the tile as one floor in the training units, and does not validate it.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import tensorflow as tf
from label_with_export import Fields, main, read_fields, read_spec
from scipy.spatial import KDTree

Spec = dict[str, Any]
MIN_TOTAL_WEIGHT = 2.0  # Cropping continues until each point's weights sum to this.
WALL_SAMPLE_SIZE = 20_000
INTENSITY_PERCENTILES = 1, 99


def find_cells(positions: np.ndarray, sides: Any) -> np.ndarray:
    return ((positions - positions.min(axis=0)) / sides).astype(np.int64)


def find_isolated_points(positions: np.ndarray, rule: Spec) -> np.ndarray:
    """Marks the points whose box of cells has almost none of the points in its column."""
    is_isolated = np.zeros(len(positions), bool)
    if len(positions) < rule["ratio"]:
        return is_isolated
    _, counts = np.unique(find_cells(positions[:, :2], rule["length"]), axis=0, return_counts=True)
    side = rule["length"] * np.sqrt(rule["points_per_cell"] / np.median(counts.repeat(counts)))
    cells = find_cells(positions, [side, side, rule["cell_height"]])
    centers, center_index = np.unique(cells, axis=0, return_inverse=True)

    def count_neighbors(axis_count: int) -> np.ndarray:
        tree = KDTree(cells[~is_isolated, :axis_count])
        return tree.query_ball_point(centers[:, :axis_count], 1, p=np.inf, return_length=True)

    for _ in range(rule["passes"]):
        column_counts = count_neighbors(2)
        limits = np.clip(column_counts // rule["ratio"], 1, rule["max_box_count"])
        is_sparse_box = (count_neighbors(3) <= limits) & (column_counts >= rule["min_column_count"])
        is_isolated |= is_sparse_box[center_index]
    return is_isolated


def align_walls(fields: Fields, rows: np.ndarray, spec: Spec) -> None:
    """Rotates the vectors in `fields` about z, so that the walls among `rows` follow the axes."""
    sample = np.random.default_rng(0).choice(rows, WALL_SAMPLE_SIZE)
    xy = (fields["x"][sample] + 1j * fields["y"][sample]) / spec["crops"]["voxel_size"]

    def compute_concentration(rotation: complex) -> int:
        axes = (xy * rotation).real, (xy * rotation).imag
        return sum(int(np.sum(np.bincount(find_cells(values, 1)) ** 2)) for values in axes)

    rotation = max(np.exp(1j * np.radians(np.arange(-45, 45, 0.1))), key=compute_concentration)
    for x, y, _ in (vector["fields"] for vector in spec["vectors"]):
        rotated = (fields[x] + 1j * fields[y]) * rotation
        fields[x], fields[y] = rotated.real, rotated.imag


def cut_crops(positions: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each crop's indices and weights, centered on the point of least total weight."""
    tree, totals = KDTree(positions[:, :2]), np.zeros(len(positions))
    while totals.min() < MIN_TOTAL_WEIGHT:
        distances, crop = tree.query(positions[totals.argmin(), :2], min(size, len(positions)))
        weights = np.sqrt(1 - (distances / (distances.max() + 1)) ** 2)
        totals[crop] += weights
        yield crop, weights


def find_usable_rows(tile: laspy.LasData, fields: Fields, spec: Spec) -> np.ndarray:
    is_noise = np.array(tile.withheld, bool) | np.isin(tile.classification, spec["noise_codes"])
    rows = np.flatnonzero(~is_noise)
    if not spec["isolation"]:
        return rows
    positions = np.column_stack([fields[axis][rows] for axis in "xyz"])
    return rows[~find_isolated_points(positions, spec["isolation"])]


def predict_labels(export: Path, tile: laspy.LasData) -> np.ndarray:
    """Returns the value of each point's predicted class."""
    spec = read_spec(export)
    if "crops" not in spec:
        sys.exit(f"{export} is not a pyramid. For a model of blocks: label_with_export.py")
    if not (signature := spec.get("crop_signature")):
        sys.exit(f"{export} has no signature for raw crops. Run `deep-gcns export` again.")
    model = tf.saved_model.load(export / "saved_model")
    fields = read_fields(tile, spec)
    rows = find_usable_rows(tile, fields, spec)
    if spec["crops"]["align_walls"]:
        align_walls(fields, rows, spec)
    positions = np.column_stack([fields[axis][rows] for axis in "xyz"])
    positions -= positions.min(axis=0)
    voxels = find_cells(positions, spec["crops"]["voxel_size"])
    _, retained, voxel_index = np.unique(voxels, axis=0, return_index=True, return_inverse=True)
    arrays, constants = {"positions": positions[retained]}, {}
    if names := signature["channels"]:
        arrays["channels"] = np.column_stack([fields[name][rows[retained]] for name in names])
    if "intensity" in names:
        constants["intensity_range"] = np.percentile(fields["intensity"], INTENSITY_PERCENTILES)

    totals = np.zeros((len(retained), len(spec["classes"])))
    for crop, weights in cut_crops(voxels[retained], spec["crops"]["num_points"]):
        batch = {name: array[None, crop] for name, array in arrays.items()}
        outputs = model.signatures[signature["name"]](**batch, **constants)
        totals[crop] += weights[:, None] * outputs["probabilities"].numpy()[0]
    values = np.array([entry["value"] for entry in spec["classes"]], np.int32)
    labels = np.full(len(tile), spec["unlabelled_value"], np.int32)
    labels[rows] = values[totals.argmax(axis=1)][voxel_index]
    return labels


if __name__ == "__main__":
    main(predict_labels, __doc__)

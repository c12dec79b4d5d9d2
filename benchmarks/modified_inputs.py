"""Scores a trained run on modified copies of its test data, and counts those that it rejects."""

import argparse
import collections
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.table import print_header, print_row
from deep_gcns_tf.cli.main import import_tensorflow_quietly

import_tensorflow_quietly()

import deep_gcns_tf as dg  # noqa: E402
from deep_gcns_tf.datasets.clouds.s3dis import CLASS_NAMES  # noqa: E402
from deep_gcns_tf.io.shapes import read_shape_file  # noqa: E402
from deep_gcns_tf.runs.directory import RunDirectory  # noqa: E402
from deep_gcns_tf.tasks.metrics import ConfusionMetrics, compute_confusion_matrix  # noqa: E402
from deep_gcns_tf.utils.constants import IGNORED, TEST  # noqa: E402

# A room is an (n, 7) array, as in PointNet's .npy files.
XYZ, RGB, LABEL = slice(0, 3), slice(3, 6), 6
NOISE_METERS = 0.015
SHAPE_STRIDE = 4  # Every fourth test shape is scored.


def _rotate_positions(positions: np.ndarray, axis: str, degrees: float) -> np.ndarray:
    return Rotation.from_euler(axis, degrees, degrees=True).apply(positions)


def join_rooms(rooms: Sequence[np.ndarray], axis: int, gap: float) -> np.ndarray:
    """Returns one cloud with the rooms in a row along `axis`, `gap` meters apart."""
    shifted_rooms, offset = [room.copy() for room in rooms], 0.0
    for room in shifted_rooms:
        room[:, XYZ] -= room[:, XYZ].min(axis=0)
        room[:, axis] += offset
        offset = room[:, axis].max() + gap
    return np.concatenate(shifted_rooms)


def generate_room_variants(rooms: list[np.ndarray]) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yields a description and the clouds of each modification of `rooms`."""
    rng = np.random.default_rng(0)

    def map_columns(columns: slice, function: Callable[[np.ndarray], Any]) -> list[np.ndarray]:
        copies = [room.copy() for room in rooms]
        for room in copies:
            room[:, columns] = function(room[:, columns])
        return copies

    yield "None", rooms
    yield (
        "A random heading",
        map_columns(XYZ, lambda x: _rotate_positions(x, "z", rng.uniform(0, 360))),
    )
    yield "1.5 cm of Gaussian noise", map_columns(XYZ, lambda x: rng.normal(x, NOISE_METERS))
    yield "Moved by a million meters", map_columns(XYZ, lambda x: x + 1e6)
    yield "No ceiling", [room[room[:, LABEL] != CLASS_NAMES.index("ceiling")] for room in rooms]
    yield "An eighth of the points", [rng.permutation(room)[::8] for room in rooms]
    yield "30% darker", map_columns(RGB, lambda x: np.round(0.7 * x))
    yield "95% darker", map_columns(RGB, lambda x: np.round(0.05 * x))
    yield "Three times as bright", map_columns(RGB, lambda x: np.minimum(3 * x, 255))
    yield "y up", map_columns(XYZ, lambda x: _rotate_positions(x, "x", -90))
    yield "z down", map_columns(XYZ, lambda x: _rotate_positions(x, "x", 180))
    yield "In feet", map_columns(XYZ, lambda x: x / 0.3048)
    yield "In millimeters", map_columns(XYZ, lambda x: 1000 * x)
    for axis, name in enumerate("xyz"):
        yield f"Joined along {name}, 0.2 m apart", [join_rooms(rooms, axis, 0.2)]
    halves = rooms[: len(rooms) // 2], rooms[len(rooms) // 2 :]
    for gap in 0.15, 0:
        rows = [join_rooms(half, 1, gap) for half in halves if half]
        yield f"Joined in two rows, {gap} m apart", [join_rooms(rows, 0, gap)]


def compute_scores(labels: np.ndarray, predictions: np.ndarray) -> tuple[float, float, float]:
    """Returns the mIoU over the classes in `labels`, the accuracy, and the IoU of `window`."""
    names, window_id = [*CLASS_NAMES, "no prediction"], CLASS_NAMES.index("window")
    # A dropped outlier counts as an error.
    class_ids = np.where(predictions == IGNORED, len(CLASS_NAMES), predictions)
    confusion = compute_confusion_matrix(labels, class_ids, len(names)).toarray()
    metrics = ConfusionMetrics(confusion, names)
    window_iou = metrics.iou[window_id] if window_id in labels else np.nan
    return metrics.miou_present_classes, metrics.overall_accuracy, window_iou


def measure_rooms(run: dg.Run, paths: Sequence[Path]) -> None:
    """Scores the accepted clouds of each variant, and prints the most frequent error."""
    print_header("Change", "Rejected", "mIoU", "Accuracy", "IoU of `window`", "Error")
    for name, clouds in generate_room_variants([np.load(path).astype(float) for path in paths]):
        labels, predictions, errors = [], [], collections.Counter[str]()
        for cloud in clouds:
            try:
                predictions.append(run.predict(cloud[:, XYZ], rgb=cloud[:, RGB]).labels)
            except dg.OutOfDistributionError as error:
                errors[str(error)] += 1
            else:
                labels.append(cloud[:, LABEL].astype(int))
        scores = compute_scores(*map(np.concatenate, (labels, predictions))) if labels else [""] * 3
        error_message = max(errors, key=errors.__getitem__, default="")
        print_row(name, f"{errors.total()} of {len(clouds)}", *scores, error_message)


def _print_shape_row(run: dg.Run, name: str, shapes: Sequence[tuple[np.ndarray, str]]) -> None:
    rejected_count = wrong_count = 0
    for points, class_name in shapes:
        try:
            wrong_count += run.predict(points, up="z").labels.item() != class_name
        except dg.OutOfDistributionError:
            rejected_count += 1
    print_row(name, len(shapes), *(100 * n / len(shapes) for n in (rejected_count, wrong_count)))


def measure_shapes(run: dg.Run, paths: Sequence[Path]) -> None:
    """Classifies rotated test shapes, and the vertices of z-up meshes in `CLASS/test/`."""
    vertices = [(read_shape_file(p).shape.positions, p.resolve().parents[1].name) for p in paths]
    if unknown := sorted({class_name for _, class_name in vertices} - set(run.class_names)):
        sys.exit(f"The directory {unknown[0]} is not a class. Pass meshes as CLASS/test/FILE.")
    test: Any = run.experiment.source.load(RunDirectory(run.path).selection, [TEST])[TEST]
    indices = range(0, len(test), SHAPE_STRIDE)
    shapes = [(test.samples[index], run.class_names[test.labels[index]]) for index in indices]
    print_header("Change", "Shapes", "Rejected, percent", "Wrong class, percent")
    for name, degrees in ("None", 0), ("On its side", 90), ("Upside down", 180):
        _print_shape_row(run, name, [(_rotate_positions(x, "x", degrees), y) for x, y in shapes])
    _print_shape_row(run, "The vertices of a mesh, without its faces", vertices)


if __name__ == "__main__":
    tables = {"rooms": measure_rooms, "shapes": measure_shapes}
    parser = argparse.ArgumentParser("python -m benchmarks.modified_inputs", description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("files", nargs="+", type=Path, help="S3DIS rooms as .npy, or meshes")
    parser.add_argument("--run_dir", required=True)
    args = parser.parse_args()
    tables[args.table](dg.load_run(args.run_dir), args.files)

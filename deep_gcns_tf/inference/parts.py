"""The pipeline's adapter for part segmentation: a part label for each point of a shape."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.split import Scene
from deep_gcns_tf.inference.labeller import (
    EVERY_POINT,
    Summaries,
    Summarize,
    select_scene_indices,
)
from deep_gcns_tf.inference.ood.shape_detector import SampledShape
from deep_gcns_tf.inference.pipeline import Panel, Result
from deep_gcns_tf.inference.shapes import ShapeAdapter
from deep_gcns_tf.io import shapes
from deep_gcns_tf.io.clouds.registry import check_cloud_writable, write_cloud
from deep_gcns_tf.io.meshes import MESH_OUTPUT_SUFFIXES, write_mesh
from deep_gcns_tf.io.shapes import ShapeFile
from deep_gcns_tf.transforms.coordinates import rotate_to_z_up
from deep_gcns_tf.utils.constants import IGNORED, SYNTHETIC
from deep_gcns_tf.utils.logging import create_progress_bar

MAX_PART_SAMPLES = 8  # Per shape and vote.
INTERPOLATION_NEIGHBORS = 3
MAX_RADIUS = 2.0  # In shape radii from the center. A point beyond it gets no label.


def _is_mesh_output(target: Path, file: ShapeFile) -> bool:
    """Returns whether `write_mesh` applies. PLY to PLY keeps the file's own elements instead."""
    suffixes = MESH_OUTPUT_SUFFIXES if file.cloud.original is None else [".obj"]
    return file.mesh is not None and target.suffix.lower() in suffixes


class PartLabeller(ShapeAdapter):
    """Predicts a part label for each point or vertex, from the nearest sampled points."""

    main_test = EVERY_POINT

    def list_inputs(self, path: Path) -> tuple[Sequence[Path], str | None]:
        paths = shapes.list_shapes(path) if path.is_dir() else [path]
        shapes.log_unread_files(path, paths)
        shapes.check_columns_apply(paths, self.columns, "--columns")
        return paths, ".ply" if any(map(shapes.is_mesh, paths)) else None

    def read_file(self, source: Path, target: Path, figure_path: Path | None) -> ShapeFile:
        file = shapes.read_shape_file(source, self.source.columns)
        if not _is_mesh_output(target, file):
            check_cloud_writable(target, file.cloud)
        return file

    def prepare_checked_inputs(self, file: ShapeFile) -> SampledShape:
        return self._sample_checked_shape(file.shape, MAX_PART_SAMPLES)

    def _average_votes(self, sampled: SampledShape) -> np.ndarray:
        """Returns the mean probabilities of each sampled point."""
        indices, predicted = sampled.predict_votes()
        totals = np.zeros((len(sampled.sample.points), predicted.shape[-1]), np.float32)
        np.add.at(totals, indices, predicted)
        return totals / totals.sum(axis=1, keepdims=True)

    def predict_classes(self, sampled: SampledShape, keep_probabilities: bool) -> Result:
        points, totals = sampled.sample.points, self._average_votes(sampled)
        positions = sampled.sample.normalize_positions(sampled.shape.positions)
        is_near = np.linalg.norm(positions, axis=1) < MAX_RADIUS  # False for NaN.
        ranks = range(1, min(INTERPOLATION_NEIGHBORS, len(points)) + 1)
        distances, neighbor_indices = KDTree(points).query(positions[is_near], ranks)
        weights = 1 / np.maximum(distances, 1e-9)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        probabilities = np.zeros((len(positions), totals.shape[1]), np.float32)
        for weight, neighbor in zip(weights.T, neighbor_indices.T, strict=True):
            probabilities[is_near] += weight[:, None] * totals[neighbor]
        result = Result.from_probabilities(probabilities)
        result.class_ids[~is_near] = IGNORED
        return result

    def list_panels(self, sampled: SampledShape, result: Result, title: str) -> list[Panel]:
        positions = rotate_to_z_up(sampled.shape.positions, sampled.sample.up)
        return [(positions, {title: result.class_ids})]

    def write_file(self, target: Path, file: ShapeFile, result: Result) -> None:
        columns = self.make_columns(result, self.label_values)
        if file.mesh and _is_mesh_output(target, file):
            write_mesh(target, file.mesh, result.class_ids, columns)
        else:
            write_cloud(target, file.cloud, columns)

    @property
    def label_values(self) -> np.ndarray:
        return np.array([*self.run.schema.class_names, IGNORED]).astype(np.int32)

    def further_tests(self, selection: Selection, summarize: Summarize) -> dict[str, Summaries]:
        test_shapes, class_names = (
            self._discover_test_shapes(selection),
            self.run.schema.class_names,
        )
        summaries, scenes, unscored_count = [], [], 0
        for index, name in enumerate(create_progress_bar(test_shapes, "Predicting", "shape")):
            sampled = self._sample_shape(test_shapes[name].read(), MAX_PART_SAMPLES)
            result = self.predict_classes(sampled, keep_probabilities=True)
            truth = self.source.to_class_ids(sampled.shape.part_labels, class_names)
            is_predicted = result.class_ids != IGNORED
            unscored_count += int((~is_predicted).sum())
            summaries.append(summarize(truth[is_predicted], result.probabilities[is_predicted]))
            if index in select_scene_indices(len(test_shapes)):
                labels = self.source.to_class_ids(sampled.sample.parts, class_names)
                predictions = self._average_votes(sampled).argmax(axis=-1)
                scenes.append(Scene(name, sampled.sample.points, None, labels, predictions))
        origin = "synthetic shapes; " if selection.path == SYNTHETIC else ""
        method = "" if self.source.votes == 1 else f", by the mean of {self.source.votes} votes"
        omitted = f", excluding {unscored_count:,} outlier or NaN points" if unscored_count else ""
        protocol = f"{origin}every point or vertex of the test shapes, pooled{method}{omitted}"
        return {self.main_test: Summaries(summaries, protocol, scenes)}

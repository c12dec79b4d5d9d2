"""The pipeline's adapter for shape classification, and the base class that `parts.py` shares."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.shapes import hdf5
from deep_gcns_tf.datasets.shapes.stored_shape import StoredShape
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference import pipeline
from deep_gcns_tf.inference.labeller import (
    SCENE_COUNT,
    Summaries,
    Summarize,
)
from deep_gcns_tf.inference.ood.detector import check_test_set
from deep_gcns_tf.inference.ood.shape_detector import SampledShape, ShapeDetector, Votes
from deep_gcns_tf.inference.pipeline import Panel, PointAdapter, Result
from deep_gcns_tf.io import shapes
from deep_gcns_tf.io.clouds import npy
from deep_gcns_tf.io.shapes import Shape, ShapeFile
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TEST
from deep_gcns_tf.utils.logging import create_progress_bar, log

CHECKED_SHAPE_COUNT = 9  # The sample size for a test set's out-of-distribution check.
DRAWN_SHAPE_COUNT = 6

Item = tuple[str, Any]  # A name, with a path, a shape or a `SampledShape`.


class ShapeAdapter(PointAdapter):
    """The sampling and checks that shape classification and part segmentation have in common."""

    source_overrides = "up", "columns", "votes"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.up:
            self.source = dataclasses.replace(self.source, mesh_up=None)
        if self.scale and self.source.preprocessing_steps:
            raise InputError(
                f"--scale={self.scale:g} cannot apply: this run's preprocessing steps receive a "
                "shape in its file's units. Convert the file to the training data's units."
            )

    def describe(self) -> list[str]:
        up, mesh_up = self.source.up, self.source.mesh_up
        exception = "" if mesh_up in (None, up) else f", or {mesh_up} in a mesh"
        return [f"Up axis: {up}{exception} (--up sets another)"]

    def create_detector(self) -> ShapeDetector:
        return ShapeDetector(self.run)

    def load_test(self, selection: Selection) -> Split:
        stored = list(self._discover_test_shapes(selection).values())
        shapes.check_columns_apply(
            [x.files[0] for x in stored if x.files], self.columns, "--columns"
        )
        if not self.as_is:
            check = functools.partial(self._sample_checked_shape, sample_count=1)
            check_test_set(stored, check, CHECKED_SHAPE_COUNT)
        return super().load_test(selection)

    def _discover_test_shapes(self, selection: Selection) -> dict[str, StoredShape]:
        stored = self.source.discover_shapes(selection)
        return {name: stored[name] for name in selection.divide(list(stored))[TEST]}

    def read_arrays(self, arrays: Sequence[Any], named: dict[str, Any]) -> Any:
        fields = self.merge_arrays(arrays, named)
        faces = fields.pop("faces", None)
        cloud = npy.build_cloud_from_arrays("The shape", fields)
        return ShapeFile(shapes.convert_cloud_to_shape(cloud, faces=faces), cloud)

    def _sample_shape(self, shape: Shape, sample_count: int) -> SampledShape:
        sample = self.source.sample_points(shape, sample_count)
        return SampledShape(
            shape, sample, functools.cache(lambda: self._predict_votes(sample.points))
        )

    def _sample_checked_shape(self, shape: Shape, sample_count: int) -> SampledShape:
        """Samples `shape` and, unless `as_is` is set, rejects it if out of distribution."""
        sampled = self._sample_shape(shape, sample_count)
        if not self.as_is:
            self.detector.check_inputs(sampled)
        return sampled

    def _predict_votes(self, points: np.ndarray) -> Votes:
        """Predicts on one subset of `points` for each vote. For parts, a vote covers all points."""
        size, rng = self.source.num_points, np.random.default_rng(0)
        subsets_per_vote = 1 if self.source.labels_whole_examples else math.ceil(len(points) / size)
        count = self.source.votes * subsets_per_vote
        passes = math.ceil(count * size / len(points))
        orders = [np.arange(len(points)), *(rng.permutation(len(points)) for _ in range(1, passes))]
        indices = np.concatenate(orders)[: count * size].reshape(count, size)
        return Votes(indices, self.run.predict(points[indices]))


@dataclasses.dataclass
class ShapeStream:
    """Named shapes that are read, checked and classified one at a time, to bound memory."""

    items: Iterable[Item]
    names: list[str] = dataclasses.field(default_factory=list)  # The shapes classified so far.
    panels: list[Panel] = dataclasses.field(default_factory=list)
    errors: list[tuple[str, Exception]] = dataclasses.field(default_factory=list)

    def map_items(self, function: Callable[[str, Any], list[Item]]) -> Self:
        """Lazily replaces each item with those that `function` returns, or records its error."""

        def generate_items(items: Iterable[Item]) -> Iterator[Item]:
            for name, value in items:
                try:
                    yield from function(name, value)
                except Exception as error:  # No fault in one shape may block the others.
                    self.errors.append((name, error))

        self.items = generate_items(self.items)
        return self


class ShapeLabeller(ShapeAdapter):
    """Predicts one class for each shape, and writes a table with a row for each."""

    def list_inputs(self, path: Path) -> tuple[Sequence[Path], str | None]:
        return [path], ".csv"  # A directory is one input, for one table.

    def read_file(self, source: Path, target: Path, figure_path: Path | None) -> ShapeStream:
        if target.suffix.lower() != ".csv":
            raise InputError(f"This run predicts one class per shape, so {target} must be a .csv.")
        paths = {source.name: source}
        if source.is_dir():
            file_paths = hdf5.list_files(source) or shapes.list_shapes(source)
            shapes.log_unread_files(source, file_paths)
            paths = {path.relative_to(source).as_posix(): path for path in file_paths}
        if not paths:
            raise InputError(f"{source} contains no meshes, clouds or HDF5 files. Check --input.")
        shapes.check_columns_apply(list(paths.values()), self.columns, "--columns")
        files.check_outputs_are_not_inputs(paths.values(), [target])
        progress = create_progress_bar(paths.items(), "Predicting", "file")
        return ShapeStream(progress).map_items(self._read_shapes)

    def _read_shapes(self, name: str, path: Path) -> list[Item]:
        if path.suffix.lower() not in hdf5.SUFFIXES:
            return [(name, shapes.read_shape_file(path, self.source.columns).shape)]
        return [(f"{name}:{i}", shape) for i, shape in enumerate(hdf5.read_unlabeled_shapes(path))]

    def read_arrays(self, arrays: Sequence[Any], named: dict[str, Any]) -> ShapeStream:
        return ShapeStream([("The shape", super().read_arrays(arrays, named).shape)])

    def prepare_checked_inputs(self, stream: ShapeStream) -> ShapeStream:
        def sample_points(name: str, shape: Shape) -> list[Item]:
            return [(name, self._sample_checked_shape(shape, self.source.votes))]

        return stream.map_items(sample_points)

    def predict_classes(self, stream: ShapeStream, keep_probabilities: bool) -> Result:
        rows = []
        for name, sampled in stream.items:
            rows.append(sampled.predict_votes().probabilities.mean(axis=0))
            stream.names.append(name)
            if len(stream.panels) < DRAWN_SHAPE_COUNT:
                points = sampled.sample.points
                stream.panels.append((points, {name: np.full(len(points), rows[-1].argmax())}))
        if len(stream.errors) > len(rows):  # The rest likely have the same fault, undetected.
            (_, error), failure_count = stream.errors[0], len(stream.errors)
            if failure_count > 1 and isinstance(error, InputError):
                counts = f"{failure_count:,} of {failure_count + len(rows):,}"
                raise type(error)(f"{counts} shapes failed, so none is labeled. The first: {error}")
            raise error
        messages = [pipeline.format_error(name, error) for name, error in stream.errors]
        return Result.from_probabilities(np.stack(rows))._replace(errors=messages)

    def list_panels(self, stream: ShapeStream, result: Result, title: str) -> list[Panel]:
        return stream.panels

    def write_file(self, target: Path, stream: ShapeStream, result: Result) -> None:
        columns = self.make_columns(result, pipeline.escape_texts(self.label_values))
        pipeline.write_table(target, "shape", stream.names, columns)
        if len(stream.names) == 1:
            class_name = self.label_values[result.class_ids[0]]
            log.info(f"Class: {class_name}, with probability {result.confidence[0]:.2f}")

    @property
    def main_test(self) -> str | None:
        return "votes" if self.source.votes > 1 else None

    def further_tests(self, selection: Selection, summarize: Summarize) -> dict[str, Summaries]:
        if not self.main_test:
            return {}
        test = self.source.load(selection, [TEST])[TEST]
        progress = create_progress_bar(test.samples, "Voting", "shape")
        rows = np.stack([self._predict_votes(x).probabilities.mean(axis=0) for x in progress])
        summaries = [
            summarize(y[None], row[None]) for y, row in zip(test.labels, rows, strict=True)
        ]
        scenes = test.scenes(rows.argmax(axis=-1), SCENE_COUNT)
        protocol = f"{test.protocol}, by the mean of {self.source.votes} such samples"
        return {self.main_test: Summaries(summaries, protocol, scenes)}

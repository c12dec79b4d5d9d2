"""The pipeline's steps for point clouds, which are cut into blocks or crops."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import laspy
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deep_gcns_tf.datasets.clouds import pointcept, scannet, semantic_kitti
from deep_gcns_tf.datasets.clouds.source import log_dropped_points
from deep_gcns_tf.datasets.digests import compute_digest
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.las_classification import back_up_classification, merge_classification
from deep_gcns_tf.inference.model_digest import compute_model_digest
from deep_gcns_tf.inference.ood.cloud_detector import CloudDetector
from deep_gcns_tf.inference.ood.feature_statistics import FeatureProbe
from deep_gcns_tf.inference.ood.probe import Probe
from deep_gcns_tf.inference.ood.training_data import read_training_units
from deep_gcns_tf.inference.pipeline import Panel, PointAdapter, Result
from deep_gcns_tf.inference.prepared_cloud import PreparedCloud
from deep_gcns_tf.inference.tiling import TiledCloud
from deep_gcns_tf.io.clouds import las, npy
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import (
    XYZ,
    canonicalize_name,
    get_plan_axes,
    make_unique_name,
)
from deep_gcns_tf.io.clouds.portable import to_ascii
from deep_gcns_tf.io.clouds.registry import (
    check_cloud_writable,
    get_format,
    list_clouds,
    read_cloud,
    write_cloud,
)
from deep_gcns_tf.io.graphs.csv_tables import contains_graph
from deep_gcns_tf.transforms.coordinates import Units
from deep_gcns_tf.utils.colors import assign_outdoor_colors
from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.visualization.plan_view import draw_plan_view

METERS = 1.0, 1.0


@dataclasses.dataclass
class CloudAdapter(PointAdapter):
    """Predicts a class for every point of a cloud, block by block.

    Args:
        classification: Whether to also set the LAS field of that name. None does so for a
            pretrained model.
    """

    source_overrides = "scale", "up"
    prepared_class: ClassVar[type[PreparedCloud]] = TiledCloud
    probe_class: ClassVar[type[Probe]] = FeatureProbe

    classification: bool | None = None

    def read_file(self, source: Path, target: Path, figure_path: Path | None) -> Cloud:
        if self.classification and get_format(target) is not las:
            raise InputError(
                f"--classification needs a .las or .laz --output, not {target}. For a directory, "
                "pass --format=laz."
            )
        cloud = self._read_cloud(source)
        check_cloud_writable(target, cloud)
        return cloud

    def _read_cloud(self, source: Path) -> Cloud:
        if source.is_dir():
            return pointcept.read_scene(source)
        if semantic_kitti.is_scan(source):
            return semantic_kitti.read_scan(source)
        return read_cloud(source, self._list_column_layouts())

    def read_arrays(self, arrays: Sequence[Any], named: dict[str, Any]) -> Cloud:
        arguments = self.merge_arrays(arrays, named)
        data: Any = arguments.get("positions")
        if isinstance(data, laspy.LasData):
            if len(arguments) > 1:
                raise InputError(f"predict takes LasData alone, but also received {list(named)}.")
            return las.convert_las_data("The cloud", data)
        if isinstance(data, pd.DataFrame) and {*XYZ} <= {*map(canonicalize_name, map(str, data))}:
            data = dict(data.items())
        elif getattr(getattr(data, "dtype", None), "names", None):
            data = {name: data[name] for name in data.dtype.names}
        if isinstance(data, Mapping):
            del arguments["positions"]
            arguments = {**data, **arguments}
        elif data is not None and not (hasattr(data, "shape") or isinstance(data, list | tuple)):
            raise InputError(
                "predict takes (points, 3) positions, a dict or table of fields, or laspy's "
                f"LasData, but received {type(data).__name__}. For a file, call predict_files."
            )
        return npy.build_cloud_from_arrays("The cloud", arguments)

    def prepare_checked_inputs(self, cloud: Cloud) -> PreparedCloud:
        prepared = self.prepared_class(cloud, self._adapt_units(cloud))
        horizontal, vertical = prepared.settings.get_unit_factors(cloud)
        if (horizontal, vertical) != (1, 1):
            log.info(f"{cloud.source}: x and y are scaled by {horizontal:g}, z by {vertical:g}.")
        if not self.as_is:
            self.detector.check_inputs(prepared)
        log_dropped_points(cloud.source, len(cloud) - len(prepared.usable_indices))
        return prepared

    def predict_classes(
        self,
        prepared: PreparedCloud,
        keep_probabilities: bool,
        on_chunk: Callable[[np.ndarray, np.ndarray], None] = lambda indices, probabilities: None,
    ) -> Result:
        count, num_classes = len(prepared.cloud), len(self.run.schema.class_names)
        class_ids, confidence = np.full(count, IGNORED, np.int16), np.zeros(count, np.float32)
        probabilities = np.zeros((count if keep_probabilities else 0, num_classes), np.float32)
        predict = self.run.predict if self.as_is else self.detector.probe.predict
        for indices, chunk in prepared.predict_chunks(predict, self.votes or 1):
            class_ids[indices], confidence[indices] = chunk.argmax(axis=1), chunk.max(axis=1)
            if keep_probabilities:
                probabilities[indices] = chunk
            on_chunk(indices, chunk)
        return Result(class_ids, confidence, probabilities)

    def list_panels(self, prepared: PreparedCloud, result: Result, title: str) -> list[Panel]:
        return [(prepared.points.positions, {title: result.class_ids[prepared.usable_indices]})]

    @property
    def is_outdoors(self) -> bool:
        has_room_classes = {"ceiling", "floor"} & {*map(str.lower, self.source.class_names)}
        return not (self.source.is_indoors or has_room_classes)

    def draw_figure(self, data: Cloud, inputs: PreparedCloud, result: Result, title: str) -> Figure:
        if not self.is_outdoors:
            return super().draw_figure(data, inputs, result, title)
        has_las_codes = canonicalize_name(self.source.label_field) == "classification"
        las_codes = self.source.class_values if has_las_codes else None
        colors = assign_outdoor_colors(self.source.class_names, las_codes)
        coordinates = {axis: data.get_field(axis) for axis in get_plan_axes(self.source.up)}
        return draw_plan_view(coordinates, result.class_ids, result.confidence, colors, title)

    def write_file(self, target: Path, cloud: Cloud, result: Result) -> None:
        columns = self.make_columns(result, self.label_values)
        is_default = self.classification is None and self.run.is_pretrained
        if self.classification or (is_default and get_format(target) is las):
            codes = merge_classification(
                cloud, result.class_ids, columns["prediction"], self.source
            )
            columns |= {"classification": codes} | back_up_classification(cloud, codes)
        write_cloud(target, cloud, columns)

    @property
    def label_values(self) -> np.ndarray:
        """The values of the label field, so that predictions are comparable with labels."""
        return np.array([*(values[0] for values in self.source.class_values), IGNORED], np.int32)

    @property
    def probability_columns(self) -> list[str]:
        """Names that every cloud format can store."""
        names: list[str] = []
        for class_name in self.run.schema.class_names:
            identifier = re.sub(r"\W+", "_", to_ascii(class_name))
            names.append(make_unique_name(f"probability_{identifier}", names))
        return names

    def create_detector(self) -> CloudDetector:
        return CloudDetector(self.run, self.probe_class(self.run, self.source), self.up is not None)

    def list_inputs(self, path: Path) -> tuple[Sequence[Path], str | None]:
        if contains_graph(path):
            raise InputError(f"This run labels point clouds, but {path} contains a graph.")
        if not path.is_dir():
            return [path], ".ply" if semantic_kitti.is_scan(path) else None
        # The formats of these datasets cannot store the predictions.
        if inputs := pointcept.list_scenes(path) or semantic_kitti.list_scans(path):
            return inputs, ".ply"
        if inputs := scannet.list_meshes(path):
            return inputs, None
        if names := [child.name for child in sorted(path.glob("[!.]*")) if child.is_dir()]:
            log.info(f"Skipped the subdirectories of {path}: {format_names(names)}.")
        return list_clouds(path), None

    def index_inputs(self, sources: Sequence[Path]) -> None:
        # Once for each command, since a program may change the weights between two.
        self._get_settings_digest = functools.cache(self._compute_settings_digest)

    def digest_dependencies(self, source: Path) -> str | None:
        # A step may read any file, and a scan's output includes its separate label file.
        if self.source.preprocessing_steps or semantic_kitti.is_scan(source):
            return None
        return self._get_settings_digest()

    def _compute_settings_digest(self) -> str:
        names = [f.name for f in dataclasses.fields(self) if f.name not in ("source", "run")]
        options = {name: getattr(self, name) for name in names}
        defaults = self.run.is_pretrained, self._training_units  # Of `classification` and `scale`.
        return compute_digest(compute_model_digest(self.run), repr((options, defaults)))

    def describe(self) -> list[str]:
        pairs = zip(self.label_values, [*self.run.schema.class_names, "unlabeled"], strict=True)
        legend = ", ".join(f"{value} {name}" for value, name in pairs)
        return [f"Classes: {legend}", *super().describe()]

    def _list_column_layouts(self) -> list[Sequence[str]]:
        """Returns the `columns` option, or the training columns with and without the label."""
        if self.columns:
            return [self.columns]
        names, label = self.source.columns, canonicalize_name(self.source.label_field)
        return [names, [n for n in names if canonicalize_name(n) != label]] if names else []

    @functools.cached_property
    def _training_units(self) -> Units | None:
        return self.source.units or read_training_units(self.run)

    def _adapt_units(self, cloud: Cloud) -> Any:
        """Returns the source, set to convert the units that `cloud` states to the model's."""
        if cloud.units is None or self.source.scale:
            return self.source
        units = self._training_units or self._infer_model_units(cloud, cloud.units)
        if np.allclose(units, cloud.units, rtol=1e-3):  # As US survey and international feet are.
            return self.source
        return dataclasses.replace(self.source, units=units)

    def _infer_model_units(self, cloud: Cloud, cloud_units: Units) -> Units:
        """Returns meters, unless the cloud matches the training height only in `cloud_units`."""
        heights = cloud.get_field("z")
        if self.source.preprocessing_steps:  # The schema's height is that of their output.
            heights = self.source.preprocess_cloud(cloud)[0][:, 2]
        low, high = np.nanpercentile(heights, [0.1, 99.9])
        if not (self.run.schema.height and high > low):
            return METERS
        ratio = (high - low) / self.run.schema.height
        matches_unconverted = abs(math.log(ratio)) < abs(math.log(ratio * cloud_units[1])) / 2
        return cloud_units if matches_unconverted else METERS

"""Writes TensorBoard's event files and the files of its embedding projector."""

import contextlib
import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from matplotlib.figure import Figure
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.mesh import summary_v2 as mesh
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text import summary_v2 as text

from deep_gcns_tf.datasets.split import Scene
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.colors import get_class_colors
from deep_gcns_tf.visualization import plots

MAX_MESH_POINTS = 20_000


class TensorBoardWriter:
    """A run's summary writer. Creating it records the hyperparameters and the config."""

    def __init__(self, run: RunDirectory) -> None:
        self.directory = str(run.tensorboard_directory)
        with self._guard_write():
            self.writer = tf.summary.create_file_writer(self.directory, 1000, flush_millis=10_000)

        # If the config has macros, list only those: they are the settings that users vary.
        bindings = run.config.settings.items()
        macros = [(name, setting) for name, setting in bindings if setting.macro]
        settings = {name: _parse_hparam(setting.value) for name, setting in macros or bindings}
        settings |= {"config": run.record.name, "seed": run.record.seed}
        task = run.config.experiment.task.for_schema(run.record.schema)
        main_metric = task.main_score.removeprefix("overall_")
        tags = dict.fromkeys([f"test/{main_metric}", "test/accuracy", "train/loss"])
        parameters, metrics = list(map(hparams.HParam, settings)), list(map(hparams.Metric, tags))
        self._write_summary(0, hparams.hparams_config_pb(parameters, metrics))
        self._write_summary(0, hparams.hparams_pb(settings, trial_id=str(run.path)))
        # Indented, so that TensorBoard's Markdown leaves it as text.
        self._write_summary(0, text.text_pb("config", textwrap.indent(run.config.text, "    ")))

    @contextlib.contextmanager
    def _guard_write(self) -> Iterator[None]:
        """Pins summary ops to the CPU, and converts their failures to OSError."""
        try:
            with tf.device("CPU:0"):
                yield
        except tf.errors.OpError as error:
            raise OSError(0, "Writing failed; the disk may be full", self.directory) from error

    def _write_summary(self, step: int, summary: tf.compat.v1.Summary) -> None:
        with self._guard_write(), self.writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)

    def write_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Writes all tags as one record: `tf.summary.scalar` is slower than a small step."""
        summary = tf.compat.v1.Summary()
        for tag, value in values.items():
            if np.isnan(value):
                continue
            entry = summary.value.add(tag=tag)
            entry.metadata.plugin_data.plugin_name = "scalars"
            entry.tensor.dtype = tf.float32.as_datatype_enum
            entry.tensor.float_val.append(value)
        self._write_summary(step, summary)

    def write_figure(self, step: int, tag: str, figure: Figure) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png")
        with self._guard_write(), self.writer.as_default():
            tf.summary.image(tag, tf.io.decode_png(png.getvalue())[None], step)

    def write_scene(self, step: int, scene: Scene, class_names: Sequence[str]) -> None:
        """Writes a scene's true and predicted labels as two 3D point summaries."""
        indices = plots.select_visible_points(scene.positions, class_names)[:MAX_MESH_POINTS]
        positions = scene.positions[indices]
        for name, labels in ("truth", scene.labels), ("prediction", scene.predictions):
            colors = get_class_colors(labels[indices])
            self.write_points(step, f"3d/{name}", positions, colors, np.ptp(positions[:, 0]) / 40)

    def write_points(
        self, step: int, tag: str, positions: np.ndarray, colors: np.ndarray, size: float
    ) -> None:
        """Writes (n, 3) z-up positions with (n, 3) colors from 0 to 1, as points of this size."""
        x, y, z = (positions - positions.mean(axis=0)).T
        vertices = np.stack([x, z, -y], axis=1)[None]  # The viewer's y points up.
        material = {"material": {"cls": "PointsMaterial", "size": float(size)}}
        rgb = (255 * colors).astype(np.uint8)[None]
        self._write_summary(step, mesh.mesh_pb(tag, vertices, None, rgb, material))

    def flush(self) -> None:
        with self._guard_write():
            self.writer.flush()


def write_projector_files(
    directory: Path, features: Mapping[str, np.ndarray], metadata: Mapping[str, Sequence[str]]
) -> None:
    """Writes named (n, C) features of the same n points, and two or more metadata columns."""
    rows = [metadata.keys(), *zip(*metadata.values(), strict=True)]
    lines = ["\t".join(map(_escape_cell, row)) + "\n" for row in rows]
    metadata_path = "projector/labels.tsv"
    files.write_text(directory / metadata_path, "".join(lines))

    config = ProjectorConfig()
    for name, values in features.items():
        path = f"projector/{name}.tsv"
        with files.write_atomically(directory / path) as temporary_path:
            np.savetxt(temporary_path, values.astype(np.float32), "%.5g", delimiter="\t")
        config.embeddings.add(tensor_name=name, tensor_path=path, metadata_path=metadata_path)
    files.write_text(directory / "projector_config.pbtxt", text_format.MessageToString(config))


def _escape_cell(cell: str) -> str:
    """Replaces tabs and line breaks by spaces, since the projector supports no quoting."""
    return files.escape_csv_formula(" ".join(cell.split()))


def _parse_hparam(value: str) -> str | float:
    """Converts a numeric value to float, so that TensorBoard can sort and plot them."""
    try:
        return float(value)
    except ValueError:
        return value.strip("'@")

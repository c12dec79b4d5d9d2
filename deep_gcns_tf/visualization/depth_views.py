"""Writes the depth summaries: per-layer statistics, one point's neighbors, and embeddings."""

import time
from collections import deque
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.network import Network
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.visualization import depth_profiles
from deep_gcns_tf.visualization.probe import Probe, probe_examples, select_evenly_spaced_items
from deep_gcns_tf.visualization.tensorboard_writer import TensorBoardWriter, write_projector_files

FIRST_STEP = 10  # Before it, batch norm's moving statistics are still far from the data's.
GRADIENT_WINDOW_STEPS = 20
PLOTTED_LAYER_COUNT = 4
PROJECTED_POINTS = 1024
DOTS_PER_EDGE = 100
GRAY, ORANGE, BLUE = (0.7, 0.7, 0.7), (1.0, 0.5, 0.05), (0.0, 0.2, 0.8)


class DepthViews:
    """The depth summaries of `network` on `split`, for a run that resumes at step `start`."""

    def __init__(
        self,
        run: RunDirectory,
        writer: TensorBoardWriter,
        network: Network,
        split: Split,
        start: int,
    ) -> None:
        self.run, self.writer, self.network, self.split = run, writer, network, split
        try:
            stored = depth_profiles.read_profiles(run)
        except InputError as error:  # They are only a chart, so training still resumes.
            log.warning(f"Discarding the earlier depth profiles. {error}")
            stored = {}
        # Profiles after `start` belong to steps that no checkpoint saved.
        self.profiles = {step: profile for step, profile in stored.items() if step <= start}
        self.gradient_norms: deque[Sequence[float]] = deque(maxlen=GRADIENT_WINDOW_STEPS)
        self.seconds = 0.0  # The duration of the latest update.

    def record_gradient_norms(self, gradient_norms: Sequence[float]) -> None:
        if np.isfinite(gradient_norms).all():  # Mixed precision skips a step that overflows.
            self.gradient_norms.append(gradient_norms)

    def add_first_profile(self, step: int) -> None:
        if step == FIRST_STEP:
            start_time = time.monotonic()
            self._add_profile(step, probe_examples(self.network, self.split))
            self.seconds = time.monotonic() - start_time

    def write_summaries(self, step: int) -> None:
        start_time = time.monotonic()
        probes = probe_examples(self.network, self.split)
        self._add_profile(step, probes)
        if self.profiles:
            figure = depth_profiles.draw_profile_history(self.profiles)
            self.writer.write_figure(step, "depth/profiles", figure)
        self._write_neighbors(step, probes[0])
        self._write_embeddings(probes)
        self.seconds = time.monotonic() - start_time

    def write_layer_scalars(self) -> None:
        """Writes the latest profile as scalars whose step is the layer, so runs share a chart.

        Call it only at the end of training: a chart has one curve for each run.
        """
        if self.profiles:
            for layer, row in self.profiles[max(self.profiles)].iterrows():
                self.writer.write_scalars(layer, row.add_prefix("by_layer/").to_dict())

    def _add_profile(self, step: int, probes: Sequence[Probe]) -> None:
        profile = pd.concat(probe.compute_profile() for probe in probes).groupby(level=0).mean()
        if self.gradient_norms:
            profile["gradient_norm"] = pd.Series(np.mean(self.gradient_norms, axis=0))
        elif step in self.profiles:  # A finished run was restarted, and took no step.
            profile = profile.combine_first(self.profiles[step])
        profile = profile.dropna(axis=1, how="all")
        if profile.empty:
            return
        self.profiles = depth_profiles.subsample_profiles(self.profiles | {step: profile})
        depth_profiles.write_profiles(self.run, self.profiles)

        scalars = {}
        for name, values in profile.items():
            scalars[f"depth/{name}/first_layer"] = values.iloc[0]
            scalars[f"depth/{name}/last_layer"] = values.iloc[-1]
        self.writer.write_scalars(step, scalars)

    def _write_neighbors(self, step: int, probe: Probe) -> None:
        """Draws the point nearest to the centroid, with a dotted line to each neighbor."""
        positions = probe.positions
        if positions is None:
            return
        center = np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmin()
        size = np.ptp(positions, axis=0).max() / (3 * len(positions) ** 0.5)  # Limits occlusion.
        for layer in select_evenly_spaced_items(list(probe.neighbors), PLOTTED_LAYER_COUNT):
            neighbors = positions[probe.neighbors[layer][center]]
            edges = np.linspace(positions[center], neighbors, DOTS_PER_EDGE, endpoint=False)
            point_sets = positions, edges.reshape(-1, 3), neighbors  # Later sets are drawn on top.
            colors = np.repeat([GRAY, ORANGE, BLUE], list(map(len, point_sets)), axis=0)
            tag = f"neighbors/layer_{layer:03}"
            self.writer.write_points(step, tag, np.concatenate(point_sets), colors, size)

    def _write_embeddings(self, probes: Sequence[Probe]) -> None:
        count = PROJECTED_POINTS // len(probes)
        features: dict[str, list[np.ndarray]] = {}
        metadata: dict[str, list[str]] = {"label": [], "example": []}
        for probe in probes:
            if probe.final is None or probe.labels is None:
                return
            embeddings = {"final": probe.final}
            for layer in select_evenly_spaced_items(list(probe.features), PLOTTED_LAYER_COUNT)[:-1]:
                if len(probe.features[layer]) == len(probe.labels):
                    embeddings[f"layer_{layer:03}"] = probe.features[layer]
            for name, values in embeddings.items():
                features.setdefault(name, []).append(values[:count])
            metadata["label"] += map(self._format_label, probe.labels[:count])
            metadata["example"] += [str(probe.example)] * len(probe.labels[:count])
        concatenated = {name: np.concatenate(chunks) for name, chunks in features.items()}
        write_projector_files(self.run.tensorboard_directory, concatenated, metadata)

    def _format_label(self, label: np.number) -> str:
        class_names = self.split.schema.class_names
        if not class_names:
            return f"{label:g}"
        return "unlabeled" if label == IGNORED else class_names[int(label)]

"""The base classes of the sources and splits of blocks and of crops."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from deep_gcns_tf.datasets.cache import Metadata
from deep_gcns_tf.datasets.clouds import checks, duplicates, validation
from deep_gcns_tf.datasets.clouds.assignment import assign_clouds
from deep_gcns_tf.datasets.clouds.layouts import CloudDataset, discover_clouds
from deep_gcns_tf.datasets.clouds.regions import StoredRegion
from deep_gcns_tf.datasets.clouds.settings import CloudSettings, Offsets
from deep_gcns_tf.datasets.clouds.stored_cloud import Clouds, StoredCloud
from deep_gcns_tf.datasets.digests import compute_digest, compute_label_digest
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import EMPTY_TRAIN_SPLIT_MESSAGE, Selection
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Batch, Scene, Split, count_class_ids
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms import scaling
from deep_gcns_tf.transforms.coordinates import NormalizedCloud
from deep_gcns_tf.utils.constants import SPLIT_NAMES, SYNTHETIC, TEST, TRAIN
from deep_gcns_tf.utils.logging import create_progress_bar, log
from deep_gcns_tf.utils.threads import CORE_COUNT, prefetch_map

SCALING_POINTS = 500_000  # The sample size for fitting a field's scale.
SCENE_POINTS = 60_000  # The sample size for plotting a cloud.
MAX_CONCURRENT_CLOUDS = 4

Result = TypeVar("Result")


def log_dropped_points(cloud_name: str, count: int) -> None:
    if count:
        points, causes = f"{count:,} point{'s' * (count > 1)}", "NaN, withheld, noise or outliers"
        log.info(f"{cloud_name}: dropped {points} ({causes}), for which nothing is predicted.")


class CloudSplit(Split):
    """The blocks or crops of cached clouds."""

    is_thread_safe = True
    metadata: list[Metadata]  # Each cloud's, in the order of `names`.
    starts: np.ndarray  # The index of each cloud's first example, then the number of examples.

    def __len__(self) -> int:
        return int(self.starts[-1])

    def find_cloud_index(self, index: int) -> int:
        """Returns the index of the cloud that contains the example `index`."""
        return int(self.starts.searchsorted(index, "right")) - 1

    def count_labels(self) -> np.ndarray:
        """Counts the points of the clouds that have examples, before any sampling."""
        counts = np.array([entry["label_counts"] for entry in self.metadata])
        return counts[np.diff(self.starts) > 0].sum(axis=0)

    def compute_identities(self) -> dict[str, str]:
        pairs = zip(self.names, self.metadata, strict=True)
        return {name: entry["identity"] for name, entry in pairs if "identity" in entry}

    @abc.abstractmethod
    def sample_column(self, column: int, count: int) -> list[np.ndarray]:
        """Samples about `count` unscaled values of one input column, as one array per cloud."""

    def scenes(self, predictions: np.ndarray, count: int) -> list[Scene]:
        """Reassembles up to `count` evenly spaced clouds."""
        by_cloud = np.split(predictions.reshape(len(self), -1), self.starts[1:-1])
        indices = np.flatnonzero(np.diff(self.starts))
        indices = indices[:: math.ceil(len(indices) / count)]
        return [self.assemble_scene(index, by_cloud[index]) for index in indices.tolist()]

    @abc.abstractmethod
    def assemble_scene(self, cloud_index: int, predictions: np.ndarray) -> Scene:
        """Reassembles one cloud, given a row of `predictions` for each of its examples."""


@dataclasses.dataclass(eq=False)
class RandomSplit(Split):
    """Random examples, for timing a model without its data."""

    schema: Schema
    count: int
    make_batch: Callable[[Sequence[int]], Batch]
    unit: str = "examples"
    protocol, names, is_thread_safe = "random numbers", ("random",), True

    def __len__(self) -> int:
        return self.count

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None) -> Batch:
        return self.make_batch(indices)


@dataclasses.dataclass(frozen=True)
class CloudSource(CloudSettings, DataSource):
    """A source that discovers clouds, assigns them to splits and checks for duplicates."""

    @abc.abstractmethod
    def build_split(self, clouds: CloudDataset, names: Iterable[str], training: bool) -> CloudSplit:
        """Returns the examples of the clouds in `names`."""

    def as_trained(self, schema: Schema) -> Self:
        scales = dict(zip(self.column_names, schema.feature_scales or (), strict=False))
        pairs = [(scales[name][0], scales[name][1]) for name in self.scaled_fields if scales]
        num_points = schema.num_points or self.num_points
        return dataclasses.replace(self, num_points=num_points, field_scales=pairs or None)

    def schema(self, selection: Selection) -> Schema:
        return self.make_schema()

    def input_names(self, schema: Schema) -> list[str]:
        return self.column_names

    def load(self, selection: Selection, parts: Sequence[str] = SPLIT_NAMES) -> dict[str, Split]:
        source = self
        if self.scaled_fields and self.field_scales is None:
            unscaled = self._load_splits(selection, [TRAIN])
            if TRAIN not in unscaled:
                raise InputError(EMPTY_TRAIN_SPLIT_MESSAGE)
            source = dataclasses.replace(self, field_scales=self._fit_scales(unscaled[TRAIN]))
        return dict(source._load_splits(selection, parts))

    def _load_splits(self, selection: Selection, parts: Sequence[str]) -> dict[str, CloudSplit]:
        discovered = discover_clouds(selection, self.columns, self)
        clouds, names, test_rule = assign_clouds(discovered, selection, self)
        splits, sketches = {}, {}
        for split_name in filter(names.get, parts):
            title = f"Preparing {split_name} data"
            with create_progress_bar(names[split_name], title, "cloud") as progress:
                split = splits[split_name] = self.build_split(clouds, progress, split_name == TRAIN)
            if count := sum(entry.get("nan_label_count", 0) for entry in split.metadata):
                log.info(f"{count:,} {split_name} points have the label NaN, and are unlabeled.")
            if split_name == TEST and test_rule:
                region = "" if clouds is discovered else f", {split.metadata[0]['region']}"
                split.protocol = f"{test_rule}{region}; {split.protocol}"
            if selection.path == SYNTHETIC:
                split.protocol = f"synthetic rooms; {split.protocol}"
            split.digests = {}
            for name, entry in zip(split.names, split.metadata, strict=True):
                split.digests[name] = entry["digest"]
                if "sketch" in entry:
                    sketches[name] = duplicates.Sketch(name, split_name, **entry["sketch"])
        validation.check_clouds([e for split in splits.values() for e in split.metadata], self)
        for split_name, split in splits.items():
            self.check_not_empty(split, f"the {split_name} clouds in {selection.path}")
        duplicates.check_duplicates(sketches.values(), selection.path)
        return splits

    def check_not_empty(self, split: CloudSplit, description: str) -> None:
        """Raises InputError if the source has dropped all points of `split`."""

    def _fit_scales(self, train: CloudSplit) -> scaling.Scales:
        scales = []
        for name in self.scaled_fields:
            samples = train.sample_column(self.column_names.index(name), SCALING_POINTS)
            pairs = zip(samples, train.metadata, strict=True)
            values = [array.astype(np.float64) + entry["offsets"][name] for array, entry in pairs]
            scales.append(scaling.estimate_center_and_scale(np.concatenate(values)))
        return scales

    def map_clouds(
        self, function: Callable[[str, StoredCloud], Result], clouds: Clouds, names: Iterable[str]
    ) -> dict[str, Result]:
        """Calls `function` on the name and cloud of each of `names`, concurrently if possible."""

        def process_cloud(name: str) -> tuple[str, Result]:
            return name, function(name, clouds[name])

        # A user's preprocessing step need not be thread-safe.
        if self.preprocessing_steps or not all(x.allows_concurrency for x in clouds.values()):
            return dict(map(process_cloud, names))
        return dict(prefetch_map(process_cloud, names, min(CORE_COUNT, MAX_CONCURRENT_CLOUDS)))

    def load_cloud(self, stored: StoredCloud) -> tuple[NormalizedCloud, Metadata]:
        """Reads and normalizes a cloud, and returns it with the metadata to cache."""
        raw = stored.read()
        try:
            cloud, offsets = self.normalize_cloud(raw)
        except InputError as error:
            if not stored.settings_hint:
                raise
            raise InputError(f"{error} {stored.settings_hint}") from error
        log_dropped_points(raw.source, len(raw) - len(cloud.positions))
        inputs = cloud.positions, cloud.channels, *map(np.array, offsets.values())
        digest = self.compute_content_digest(cloud.labels, *inputs)
        metadata = {
            "digest": digest,
            "sketch": duplicates.compute_sketch(raw),
            "offsets": offsets,
            "label_counts": count_class_ids(cloud.labels, len(self.class_names)).tolist(),
            "nan_label_count": int(np.isnan(raw.get_field(self.label_field)).sum()),
        }
        if not isinstance(stored, StoredRegion):
            return cloud, metadata | self._inspect_cloud(raw, cloud, offsets)
        # The checks apply to a whole scan, and its identity shows that it contains the region.
        parent = stored.parent.read()
        metadata |= self._inspect_cloud(parent, *self.normalize_cloud(parent))
        identity = f"{metadata['identity']}/{stored.compute_point_mask(self):#x}"
        return cloud, metadata | {"identity": identity, "region": raw.source}

    def _inspect_cloud(self, raw: Cloud, cloud: NormalizedCloud, offsets: Offsets) -> Metadata:
        """Returns a cloud's identity, and the properties that `validation.check_clouds` tests."""
        views = self.get_channel_views(cloud.channels, start=0)
        return {
            "source": raw.source,
            "identity": duplicates.compute_identity(duplicates.compute_sketch(raw)),
            "problems": checks.find_problems(raw, cloud, self),
            "predicted_fraction": checks.compute_predicted_fraction(raw, self),
            "units": raw.units,
            "zero_fields": [name for name in offsets if not (offsets[name] or views[name].any())],
        }

    def compute_content_digest(self, labels: np.ndarray, *inputs: np.ndarray) -> str:
        return compute_digest(*inputs, compute_label_digest(labels, self.class_names))

    def make_cache_key(self, load: Callable[[], tuple] | None, **overrides: Any) -> object:
        """Returns what the cached arrays of the cloud that `load` reads depend on, besides files.

        A preprocessing step can depend on any code or file, so its output is part of the key.
        `overrides` gives fixed values to the settings that do not affect the arrays.
        """
        digest = load()[1]["digest"] if load and self.preprocessing_steps else None
        overrides |= {"augmentation": None, "field_scales": None, "transforms": ()}
        return dataclasses.replace(self, skipped_checks=(), **overrides), digest

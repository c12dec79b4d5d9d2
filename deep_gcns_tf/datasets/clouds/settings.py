"""The settings that define a cloud's labels, channels and units, however it is cut."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

import numpy as np
import pydantic

from deep_gcns_tf.datasets.clouds import s3dis
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import RETURNS, STANDARD_CHANNELS, Cloud, get_channel_fields
from deep_gcns_tf.io.clouds.field_names import XYZ, canonicalize_name
from deep_gcns_tf.transforms import scaling, transform
from deep_gcns_tf.transforms.augmentation import Augmentation
from deep_gcns_tf.transforms.augmentation_steps import RandomMirror
from deep_gcns_tf.transforms.coordinates import Axis, NormalizedCloud, Units, rotate_to_z_up
from deep_gcns_tf.transforms.outliers import find_cloud_outliers, find_outliers_merging_zeros
from deep_gcns_tf.transforms.transform import PointSet, Transform, mask_finite_rows
from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.utils.settings import Count, NotEmpty, Positive, Settings, UsageContext

Check = Literal["coordinates", "channels", "label_leak", "partial_labels", "predicted_labels"]
ALL_CHECKS: tuple[Check, ...] = get_args(Check)
Offsets = dict[str, float]  # What is subtracted from each scaled field until `scale_fields`.


@dataclasses.dataclass(frozen=True)
class CloudSettings(Settings, abc.ABC):
    """The settings common to blocks and crops. The defaults are for S3DIS.

    Args:
        class_names: The class names, in the order of the logits.
        label_field: The field that contains the labels.
        label_values: Each class's value in that field, or list of values. None is 0, 1, 2, ...
        ignored_labels: Values whose points the model sees, but the loss and metrics exclude.
        channels: What the model sees besides coordinates: "rgb", "intensity", "normals",
            "pulse_returns", or the name of any numeric field.
        columns: The names of the columns, for text and NumPy files that do not give them.
        num_points: The number of points in a block or a crop.
        augmentation: The built-in augmentation of training examples.
        seed: The seed for sampling fixed examples, so that all runs can share them.
        up: The files' axis that points up.
        units: Meters per horizontal and vertical model unit. A file that states other units
            is converted. None takes coordinates as they are.
        scale: Coordinates are multiplied by this, whatever units their file states.
        field_scales: The center and scale of each field in `scaled_fields`. None fits them to the
            training clouds.
        transforms: Preprocessing and augmentation steps. `augmentation` runs before the latter.
        skipped_checks: The checks that labeled clouds need not pass, of "coordinates",
            "channels", "label_leak", "partial_labels" and "predicted_labels".
        train_on_noise: Whether training keeps withheld points, and those of LAS's noise classes.
    """

    class_names: Annotated[Sequence[str], NotEmpty] = s3dis.CLASS_NAMES
    label_field: str = "label"
    label_values: Sequence[int | Annotated[Sequence[int], NotEmpty]] | None = None
    ignored_labels: Sequence[int] = ()
    channels: Sequence[str] = ("rgb",)
    columns: Sequence[str] | None = None
    num_points: Count = 4096
    augmentation: Augmentation | None = None
    seed: pydantic.NonNegativeInt = 0
    up: Axis = "z"
    units: Units | None = None
    scale: Positive | None = None
    field_scales: Sequence[tuple[float, Positive]] | None = None
    transforms: Sequence[Transform] = ()
    skipped_checks: Sequence[Check] = ()
    train_on_noise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        values = self.all_class_values
        if len(self.class_values) != len(set(self.class_names)):
            raise InputError(
                "CLASS_NAMES must be distinct, with one entry each in LABEL_VALUES. Received "
                f"{list(self.class_names)} and {self.label_values}."
            )
        if len(set(values)) != len(values):
            raise InputError(f"LABEL_VALUES gives a value to two classes: {self.label_values}.")
        seen = set(XYZ)
        for name in self.channel_fields:
            if canonicalize_name(name) == canonicalize_name(self.label_field):
                raise InputError(
                    f"CHANNELS has `{name}`, the LABEL_FIELD, which would leak the labels to the "
                    "model. Remove it."
                )
            if canonicalize_name(name) in seen:
                raise InputError(f"CHANNELS has `{name}`, which the model sees already. Drop it.")
            seen.add(canonicalize_name(name))
        if self.field_scales is not None and len(self.field_scales) != len(self.scaled_fields):
            raise InputError(
                f"field_scales needs a pair for each of {self.scaled_fields}, but is "
                f"{self.field_scales}."
            )
        transform.check_steps(self.transforms, self.channels)

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        unused = super().find_unused_fields(context)
        if "rgb" not in self.channels:
            for name in "brightness", "tint", "colour_dropout":
                unused[f"augmentation.{name}"] = "the model sees no color. Add 'rgb' to CHANNELS"
        if RETURNS not in self.channels:
            unused["augmentation.return_dropout"] = f"CHANNELS does not have '{RETURNS}'. Add it"
        if self.scale and self.units:
            unused["units"] = "`scale` overrides the units that files state. Set only one"
        return unused

    @property
    def class_values(self) -> list[list[int]]:
        values = self.label_values or range(len(self.class_names))
        return [list(entry) if isinstance(entry, Sequence) else [entry] for entry in values]

    @property
    def all_class_values(self) -> list[int]:
        return [value for group in self.class_values for value in group]

    @property
    def channel_fields(self) -> list[str]:
        return [name for channel in self.channels for name in get_channel_fields(channel)]

    @property
    def scaled_fields(self) -> list[str]:
        """The channels whose scale is fitted to the training data."""
        return [channel for channel in self.channels if channel not in STANDARD_CHANNELS]

    @property
    def scale_by_field(self) -> dict[str, tuple[float, float]]:
        """Each scaled field's center and scale. Empty until they are fitted."""
        return dict(zip(self.scaled_fields, self.field_scales or (), strict=False))

    @property
    def preprocessing_steps(self) -> list[Transform]:
        return transform.select_steps(self.transforms, "preprocess")

    @property
    def uses_mirroring(self) -> bool:
        """Whether training shows the model all eight symmetries of the square."""
        has_step = any(isinstance(step, RandomMirror) for step in self.transforms)
        return has_step or bool(self.augmentation and self.augmentation.mirror)

    @property
    def num_channels(self) -> int:
        return len(self.column_names)

    @property
    @abc.abstractmethod
    def column_names(self) -> list[str]:
        """The names of the columns of the model's input."""

    @property
    @abc.abstractmethod
    def reference_length(self) -> float:
        """The length, in the clouds' units, that gaps and extents are measured against."""

    @property
    @abc.abstractmethod
    def is_indoors(self) -> bool:
        """Whether clouds are rooms or floors, and so of about one height."""

    @property
    def uses_cloud_extent(self) -> bool:
        """Whether the input depends on the bounds of the whole cloud."""
        return False

    def make_schema(self, height: float | None = None) -> Schema:
        """Returns the schema of a dataset whose median cloud height is `height`."""
        names, fitted = self.column_names, self.scale_by_field
        scales = [list(fitted.get(name, scaling.IDENTITY_SCALE)) for name in names if fitted]
        class_names = list(self.class_names)
        return Schema(class_names, len(names), self.num_points, height, names, scales or None)

    def read_class_ids(self, cloud: Cloud) -> np.ndarray:
        """Returns each point's class ID, or IGNORED if its label is NaN or an ignored value."""
        values = cloud.get_field(self.label_field, "Set LABEL_FIELD to the one with the labels.")
        labels = np.full(len(values), IGNORED, np.int16)
        for class_id, group in enumerate(self.class_values):
            labels[np.isin(values, group, kind="sort")] = class_id  # Faster for a few values.
        ignored = np.isin(values, self.ignored_labels) | np.isnan(values)
        unknown = np.flatnonzero((labels == IGNORED) & ~ignored)
        if len(unknown):
            expected = self.label_values or f"0 to {len(self.class_names) - 1}"
            raise InputError(
                f"{cloud.source}: point {unknown[0] + 1} has the label {values[unknown[0]]:g}, but "
                f"the classes are {expected}. Fix it, or add it to LABEL_VALUES or IGNORED_LABELS."
            )
        labels[ignored] = IGNORED
        return labels

    def normalize_cloud(self, cloud: Cloud) -> tuple[NormalizedCloud, Offsets]:
        """Returns a labeled cloud's usable points, preprocessed, and its fields' offsets."""
        positions, channels, offsets = self.preprocess_cloud(cloud)
        labels = self.read_class_ids(cloud)
        invalid = np.flatnonzero(~mask_finite_rows(positions, channels) & (labels != IGNORED))
        if len(invalid):
            raise InputError(
                f"{cloud.source}: point {invalid[0] + 1} has a class but contains NaN or infinity. "
                "Remove such points, or give them one of IGNORED_LABELS."
            )
        usable = self._mask_usable_points(cloud, positions, channels, self.train_on_noise)
        if not usable.all():
            positions, channels, labels = positions[usable], channels[usable], labels[usable]
        return NormalizedCloud.translate_to_origin(positions, channels, labels), offsets

    def normalize_unlabeled_cloud(self, cloud: Cloud) -> tuple[np.ndarray, NormalizedCloud]:
        """Returns the indices of a cloud's usable points, and those points with scaled fields."""
        positions, channels, offsets = self.preprocess_cloud(cloud)
        indices = np.flatnonzero(self._mask_usable_points(cloud, positions, channels))
        if len(indices) < len(cloud):
            positions, channels = positions[indices], channels[indices]
        self.scale_fields(channels, offsets, start=0)
        labels = np.full(len(positions), IGNORED, np.int16)
        return indices, NormalizedCloud.translate_to_origin(positions, channels, labels)

    def preprocess_cloud(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray, Offsets]:
        """Returns all positions (z up, in model units), channels and offsets, preprocessed."""
        positions, channels = cloud.get_positions(), cloud.build_channels(self.channels)
        horizontal, vertical = self.get_unit_factors(cloud)
        positions *= horizontal, horizontal, vertical
        positions, views = rotate_to_z_up(positions, self.up), self.get_channel_views(channels, 0)
        if "normals" in views:
            views["normals"][:] = rotate_to_z_up(views["normals"], self.up)
        if steps := self.preprocessing_steps:
            # Steps receive the fields' stored values, and may change the offsets that suit them.
            fields = {name: cloud.get_field(name).astype(np.float64) for name in self.scaled_fields}
            columns = views | {name: values[:, None] for name, values in fields.items()}
            transform.apply_preprocessing(steps, PointSet(positions, columns), cloud.source)
            cloud = Cloud(cloud.source, fields)
            for name, values in fields.items():
                views[name][:, 0] = values - cloud.compute_offset(name)
        offsets = {name: cloud.compute_offset(name) for name in self.scaled_fields}
        return positions, channels, offsets

    def augment_points(self, points: PointSet, rng: np.random.Generator, unit: float) -> None:
        """Augments one example in place. `unit` is the positions' unit, in the clouds' units."""
        if self.augmentation:
            self.augmentation.apply(points, rng, unit)
        transform.apply_augmentation(self.transforms, points, rng, unit)

    def scale_fields(self, points: np.ndarray, offsets: Offsets, start: int = 3) -> None:
        """Scales in place, after the cache, so that its arrays do not depend on training data."""
        views = self.get_channel_views(points, start)
        for name, (center, scale) in self.scale_by_field.items():
            views[name][:] = scaling.apply_scales(views[name], [(center - offsets[name], scale)])

    def get_unit_factors(self, cloud: Cloud) -> tuple[float, float]:
        """Returns the horizontal and vertical factors that convert to the model's units."""
        if self.scale:
            return self.scale, self.scale
        if cloud.units and self.units:
            return cloud.units[0] / self.units[0], cloud.units[1] / self.units[1]
        return 1, 1

    def _mask_usable_points(
        self, cloud: Cloud, positions: np.ndarray, channels: np.ndarray, keep_noise: bool = False
    ) -> np.ndarray:
        """Marks the points that are finite, and are neither flagged as noise nor outliers."""
        usable = mask_finite_rows(positions, channels)
        if not keep_noise:
            usable &= ~cloud.mask_flagged_noise(self.all_class_values)
        remaining = positions if usable.all() else positions[usable]
        usable[usable.copy()] = ~find_outliers_merging_zeros(remaining, self._find_outliers)
        if not usable.any():
            raise InputError(
                f"Every point of {cloud.source} contains NaN, is withheld, is classified as noise "
                "or is isolated. Check its units, or export it again."
            )
        return usable

    def _find_outliers(self, positions: np.ndarray) -> np.ndarray:
        return find_cloud_outliers(positions, self.reference_length, self.uses_cloud_extent)

    def get_channel_views(self, points: np.ndarray, start: int = 3) -> dict[str, np.ndarray]:
        """Returns a view of each channel's columns in `points`, the first at index `start`."""
        views: dict[str, np.ndarray] = {}
        for name in self.channels:
            width = len(get_channel_fields(name))
            views[name] = points[..., start : start + width]
            start += width
        return views

"""The spatial hold-out, which divides a dataset's only cloud into disjoint strips."""

import dataclasses
import functools

import numpy as np

from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.datasets.clouds.stored_cloud import StoredCloud
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms.transform import mask_finite_rows
from deep_gcns_tf.utils.constants import IGNORED, TEST, TRAIN, VALIDATION

Interval = tuple[float, float]  # Quantiles of the labeled points along the axis of division.

TEST_START, VALIDATION_START = 0.8, 0.65
MAX_GAP_FRACTION = 0.05  # Of the cloud's length. The gap is otherwise one reference length.
MASK_POINT_COUNT = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredRegion(StoredCloud):
    """A strip of the cloud `parent`."""

    parent: StoredCloud
    split: str
    interval: Interval

    @functools.cached_property
    def content_digest(self) -> str:
        return f"{self.parent.content_digest}{self.interval}"

    def compute_point_mask(self, settings: CloudSettings) -> int:
        """Returns a bit for each of MASK_POINT_COUNT points of `parent`, set if it is inside.

        The boundaries depend on the labels, so regions of one split name need not coincide.
        """
        is_inside, _ = _select_points(self.parent.read(), settings, self.interval)
        rows = np.linspace(0, len(is_inside) - 1, MASK_POINT_COUNT).astype(int)
        return int.from_bytes(np.packbits(is_inside[rows]).tobytes())


def divide_cloud(
    stored: StoredCloud, settings: CloudSettings, has_validation: bool
) -> list[StoredRegion]:
    """Returns a region for each split. The test region does not depend on `has_validation`."""
    intervals = {TRAIN: (0.0, VALIDATION_START if has_validation else TEST_START)}
    if has_validation:
        intervals[VALIDATION] = VALIDATION_START, TEST_START
    intervals[TEST] = TEST_START, 1.0
    parent = dataclasses.replace(stored, read=functools.cache(stored.read))
    return [
        StoredRegion(
            stored.files,
            functools.partial(_read_region, parent, settings, interval),
            parent=parent,
            split=split,
            interval=interval,
        )
        for split, interval in intervals.items()
    ]


def _select_points(
    cloud: Cloud, settings: CloudSettings, interval: Interval
) -> tuple[np.ndarray, str]:
    """Returns the mask and description of a strip across the longer horizontal axis.

    It excludes the gap before the next strip.
    """
    positions = cloud.get_positions()
    is_labeled = (settings.read_class_ids(cloud) != IGNORED) & mask_finite_rows(positions)
    if not is_labeled.any():
        raise InputError(f"{cloud.source} has no labels. Check LABEL_FIELD and IGNORED_LABELS.")
    columns = dict(zip("xyz", positions.T, strict=True))
    del columns[settings.up]
    lengths = {a: np.ptp(np.quantile(v[is_labeled], [0.01, 0.99])) for a, v in columns.items()}
    axis = max(lengths, key=lengths.__getitem__)
    values = columns[axis]

    reference_length = settings.reference_length / settings.get_unit_factors(cloud)[0]
    gap = min(reference_length, MAX_GAP_FRACTION * lengths[axis])
    start, end = np.quantile(values[is_labeled], interval)
    is_inside, conditions = np.ones(len(cloud), bool), []
    if interval[0] > 0:
        is_inside &= values >= start
        conditions.append(f"{axis} >= {start:.2f}")
    if interval[1] < 1:
        is_inside &= values < end - gap
        conditions.append(f"{axis} < {end - gap:.2f}")
    source = f"{cloud.source} where {' and '.join(conditions)}"
    if not (is_inside & is_labeled).any():
        raise InputError(f"{source} has no labeled points to hold out or train on. Add a cloud.")
    return is_inside, source


def _read_region(parent: StoredCloud, settings: CloudSettings, interval: Interval) -> Cloud:
    cloud = parent.read()
    is_inside, source = _select_points(cloud, settings, interval)
    fields = {name: field[is_inside] for name, field in cloud.fields.items()}
    return dataclasses.replace(cloud, source=source, fields=fields, original=None)

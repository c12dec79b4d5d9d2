"""The corrections that are tried on a suspect cloud, each with the message that recommends it."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from deep_gcns_tf.inference.prepared_cloud import PreparedCloud
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.color import subsample_rows
from deep_gcns_tf.transforms.floors import find_floors

MAX_PATCH_POINTS = 500_000
METERS_PER_UNIT = {"feet": 0.3048, "inches": 0.0254, "centimeters": 0.01, "millimeters": 0.001}

Variants = Iterator[tuple[str, PreparedCloud]]


@dataclasses.dataclass
class Corrections:
    """Prepares corrected variants of a patch, so that their cost is bounded for any cloud."""

    prepared: PreparedCloud

    @functools.cached_property
    def patch(self) -> Cloud:
        return _extract_patch(self.prepared.cloud)

    def convert_units(self, min_factor: float, max_factor: float) -> Variants:
        """Yields the unit conversions that multiply the prepared positions by such a factor."""
        cloud, settings = self.prepared.cloud, self.prepared.settings
        for unit, meters in METERS_PER_UNIT.items():
            causes = {1 / meters: f"it seems to be in meters, and the model in {unit}"}
            if cloud.units is None:
                causes[meters] = f"it seems to be in {unit}"
            for scale, cause in causes.items():
                if min_factor < scale / settings.get_unit_factors(cloud)[1] < max_factor:
                    message = f"{cause}. Pass --scale={scale:g}."
                    yield from self._prepare_variant(message, self.patch, scale=scale)

    def rotate_axes(self, axes: str) -> Variants:
        """Yields the other orientations in which one of `axes` is vertical."""
        for axis in axes:
            if axis != self.prepared.settings.up:
                message = f"its {axis} axis seems to point up. Pass --up={axis}."
                yield from self._prepare_variant(message, self.patch, up=axis)
            fields = dict(self.patch.fields)
            for name in filter(None, map(self.patch.find_field, [axis, f"n{axis}"])):
                fields[name] = np.negative(self.patch.get_field(name), dtype=np.float64)
            message = f"its {axis} axis seems to point down. Rotate it so that z points up."
            mirrored = dataclasses.replace(self.patch, fields=fields)
            yield from self._prepare_variant(message, mirrored, up=axis)

    def select_lowest_floor(self, min_height: float) -> Variants:
        """Yields the lowest floor, if the cloud has slabs that separate several."""
        heights = self.prepared.points.positions[:, 2]
        if floors := find_floors(heights, min_height):
            indices = self.prepared.usable_indices[heights < floors[0]]
            patch = _extract_patch(_select_points(self.prepared.cloud, indices))
            message = f"it has {len(floors) + 1} floors. Split it into one file per floor."
            yield from self._prepare_variant(message, patch)

    def neutralize_channels(self) -> Iterator[tuple[str, Any]]:
        """Yields the cloud's sample with each channel replaced by a typical value."""
        prepared, scale_by_field = self.prepared, self.prepared.settings.scale_by_field
        for name in prepared.settings.channels:
            sample = copy.deepcopy(prepared.sample)
            values = prepared.get_channel_views(sample)[name]
            if name in ("rgb", "intensity"):
                message = (
                    f"its {'color' if name == 'rgb' else name} has mean {values.mean():.2f} and "
                    f"standard deviation {values.std():.2f} on a scale from 0 to 1. Export it "
                    "again with the measured values, or train with other CHANNELS."
                )
                values[:] = 0.5
                yield message, sample
            elif name in scale_by_field:
                center, scale = scale_by_field[name]
                message = (
                    f"its `{name}` is about {prepared.cloud.compute_offset(name):g}, not "
                    f"{center:g} +/- {scale:g}. Convert it to those units, or train with other "
                    "CHANNELS."
                )
                values[:] = 0
                yield message, sample

    def _prepare_variant(self, message: str, cloud: Cloud, **changes: Any) -> Variants:
        """Yields the variant, unless it is outside the domain of a preprocessing step."""
        settings, variant = dataclasses.replace(self.prepared.settings, **changes), None
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            variant = type(self.prepared)(cloud, settings)
        if variant:
            yield message, variant


def _extract_patch(cloud: Cloud) -> Cloud:
    """Returns the MAX_PATCH_POINTS points nearest to the median along the two longest axes."""
    if len(cloud) <= MAX_PATCH_POINTS:
        return cloud
    values = {axis: cloud.get_field(axis) for axis in "xyz"}
    quantiles = {x: np.nanpercentile(subsample_rows(values[x]), [1, 50, 99]) for x in values}
    _, *axes = sorted(quantiles, key=lambda axis: np.ptp(quantiles[axis]))
    distances = np.maximum(*(abs(values[axis] - quantiles[axis][1]) for axis in axes))
    indices = np.argpartition(distances, MAX_PATCH_POINTS)[:MAX_PATCH_POINTS]
    return _select_points(cloud, np.sort(indices))


def _select_points(cloud: Cloud, indices: np.ndarray) -> Cloud:
    fields = {name: field[indices] for name, field in cloud.fields.items()}
    return dataclasses.replace(cloud, fields=fields)

"""The format-independent point cloud, and the model channels that are built from its fields."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyproj

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import color, field_names
from deep_gcns_tf.io.clouds.field_names import NORMALS, RGB, UNNAMED_PREFIX, XYZ
from deep_gcns_tf.utils.logging import log_once

MAX_POINTS = 300_000_000
INTENSITY_PERCENTILES = 1, 99
NOISE_CODES = {7, 18}  # LAS's low and high noise.
RETURNS = "pulse_returns"
# The columns of each fixed-scale channel. Any other is one field, scaled by the training data.
STANDARD_CHANNELS = {
    "rgb": RGB,
    "intensity": ["intensity"],
    "normals": NORMALS,
    RETURNS: ["is_first_return", "is_last_return"],
}
_AMBIGUOUS_SYNONYMS = "i", "elevation"  # They may be an index, or a sensor's angle.


def check_point_count(path: Path, declared_count: int, capacity: int | None = None) -> None:
    """Validates a header's point count before memory is allocated for it."""
    prefix = f"{path} declares {declared_count:,} points"
    if capacity is not None and declared_count > capacity:
        raise InputError(f"{prefix} but is too short to contain them. Copy or export it again.")
    if declared_count > MAX_POINTS:
        raise InputError(f"{prefix}, over the limit of {MAX_POINTS:,}. Split it into tiles.")


def to_numeric(field: np.ndarray) -> np.ndarray | None:
    """Returns a numeric field unchanged, parses text such as `007`, or else returns None."""
    if field.dtype.kind in "iufb":
        return field
    if field.dtype.kind in "OU":
        with contextlib.suppress(ValueError, TypeError):
            return np.where(field == "", "nan", field).astype(np.float64)
    return None


@dataclasses.dataclass
class Cloud:
    """A table of per-point fields. A method's `hint` ends the error for a missing field."""

    source: str  # Identifies the cloud in messages.
    fields: dict[str, np.ndarray]  # In the file's order, with its names and dtypes.
    original: object = None  # The parsed file, for a writer of the same format.
    units: tuple[float, float] | None = None  # Meters per horizontal and vertical unit, if stated.
    is_geographic: bool = False  # Whether the file states that x and y are degrees.
    crs: pyproj.CRS | None = None  # The coordinate reference system, if the file states one.

    def __len__(self) -> int:
        return len(next(iter(self.fields.values()), ()))

    def find_field(self, name: str) -> str | None:
        """Returns the file's spelling of a field name, or None if there is no such field."""
        return field_names.find_best_match(name, self.fields)

    def get_field(self, name: str, hint: str = "") -> np.ndarray:
        """Returns the numeric values of the field that best matches `name`."""
        key = self.find_field(name)
        if key is None:
            names = list(self.fields)
            if any(field_name.startswith(UNNAMED_PREFIX) for field_name in names):
                hint = (
                    "Its columns cannot be identified. Name them in a header, with "
                    "--columns=x,y,z,... to predict, or with COLUMNS to train."
                )
            available = ", ".join(names if len(names) <= 30 else [*names[:30], "..."])
            raise InputError(f"{self.source} has no field `{name}`, only {available}. {hint}")
        if key != name and key.lower() in _AMBIGUOUS_SYNONYMS:
            log_once(f"The field `{key}` is read as {field_names.canonicalize_name(key)}.")
        values = to_numeric(self.fields[key])
        if values is None:
            raise InputError(f"{self.source}: the field `{key}` contains text; expected numbers.")
        return values

    def stack_fields(self, names: Sequence[str], dtype: type, hint: str = "") -> np.ndarray:
        return np.stack([self.get_field(name, hint) for name in names], axis=1, dtype=dtype)

    def get_positions(self) -> np.ndarray:
        """Returns (n, 3) in float64, which preserves the millimeters of survey coordinates."""
        return self.stack_fields(XYZ, np.float64, "Coordinates must be named x, y and z.")

    def _get_raw_colors(self, hint: str = "") -> np.ndarray:
        colors = self.stack_fields(RGB, np.float32, hint)
        for name, values in zip(RGB, colors.T, strict=True):
            if self.get_field(name).dtype == np.int8:  # Some PLY writers declare bytes as `char`.
                values %= 256
        return colors

    def detect_color_scale(self) -> int | None:
        """Returns the value of full brightness, or None if color is missing or ambiguous."""
        try:
            return color.detect_full_scale(self._get_raw_colors(), self.source)
        except InputError:
            return None

    def get_colors(self, hint: str = "") -> np.ndarray:
        """Returns (n, 3) from 0 to 255, whether the file stores 8 bits, 16 bits or fractions."""
        return color.convert_to_8_bit(self._get_raw_colors(hint), self.source)

    def get_color_bytes(self) -> np.ndarray:
        """Returns (n, 3) in uint8 for a writer, with black for NaN."""
        return np.round(np.nan_to_num(self.get_colors(), posinf=255, neginf=0)).astype(np.uint8)

    def compute_offset(self, name: str) -> float:
        """Computes a field's median. Subtracting it preserves a timestamp's digits in float32."""
        values = color.subsample_rows(self.get_field(name)).astype(np.float64)
        finite_values = values[np.isfinite(values)]
        return float(np.median(finite_values)) if len(finite_values) else 0.0

    def mask_flagged_noise(self, class_codes: Collection[int]) -> np.ndarray:
        """Marks the points that are withheld, or have a LAS noise code outside `class_codes`."""
        is_noise = np.zeros(len(self), bool)
        for name, values in ("withheld", {1}), ("classification", NOISE_CODES - {*class_codes}):
            if (key := self.find_field(name)) and self.fields[key].dtype.kind in "iufb":
                for value in values:
                    is_noise |= self.fields[key] == value
        return is_noise

    def build_channels(self, names: Sequence[str]) -> np.ndarray:
        """Concatenates channels to (n, c) in float32. A nonstandard one is median-centered."""
        columns = [np.empty((len(self), 0), np.float32)]
        for name in names:
            hint = f"The model needs {name}: add it, or train with other CHANNELS."
            if name == RETURNS:
                columns.append(self._build_return_channel())
            elif name in STANDARD_CHANNELS:
                columns.append(self._build_standard_channel(name, hint))
            else:
                values = self.stack_fields([name], np.float64, hint) - self.compute_offset(name)
                columns.append(values.astype(np.float32))
        return np.concatenate(columns, axis=1)

    def _build_return_channel(self) -> np.ndarray:
        """Marks each pulse's first return, and its last, with 1 or -1. Unknown ones are 0."""
        names = "return_number", "number_of_returns"
        if all(map(self.find_field, names)):
            number, count = map(self.get_field, names)
            if (count > 1).any():  # Files without return numbers store 0 or 1 throughout.
                is_end = np.stack([number <= 1, number >= count], axis=1)
                return np.where(is_end, np.float32(1), np.float32(-1))
        return np.zeros((len(self), 2), np.float32)

    def _build_standard_channel(self, name: str, hint: str) -> np.ndarray:
        if name == "rgb":
            values = self.get_colors(hint) / 255
        else:
            values = self.stack_fields(STANDARD_CHANNELS[name], np.float32, hint)
        if name == "intensity":  # Sensors have no common scale, so percentiles map to 0 and 1.
            low, high = np.nanpercentile(values, INTENSITY_PERCENTILES).tolist()
            values = np.clip((values - low) / (high - low or 1), 0, 1)
        if _is_mostly_zero(values):
            raise InputError(f"{self.source} has no {name}: it is all zero or constant. {hint}")
        return values


def _is_mostly_zero(values: np.ndarray) -> bool:
    """Detects an unmeasured channel, which many formats store as zeros."""
    values = color.subsample_rows(values)
    nonzero_count = int(values.any(axis=1).sum())
    return len(values) >= color.MIN_SAMPLE_POINTS and nonzero_count <= max(len(values) // 100, 1)


def get_channel_fields(channel: str) -> Sequence[str]:
    return STANDARD_CHANNELS.get(channel, [channel])

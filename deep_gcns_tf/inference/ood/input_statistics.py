"""Compares the input columns and the point spacing of crops with their range in training.

A pyramid's last features depend on the classes, and barely on a cloud's units, so the model does
not run. Each column has a mean and a standard deviation in each crop, and a cloud has their
medians. The distance is the most by which one of these lies outside its training range, in training
standard deviations. A mean's range is the training mean +/- one standard deviation, extended to
cover 90% of the augmented training crops.
"""

import numpy as np

from deep_gcns_tf.datasets.clouds.scene_settings import REFERENCE_VOXEL_COUNT, Inputs, SceneSettings
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.inference.ood.probe import Difference, Probe, Statistics, select_colored_examples
from deep_gcns_tf.layers.norm import EPSILON
from deep_gcns_tf.transforms.levels import SUBSAMPLING_FACTOR, Level, unpack_levels
from deep_gcns_tf.utils.constants import BATCH_SIZE

FIT_CROP_COUNT = 96
POINTS_PER_CROP = 1024
LEVEL_STRIDE = 2  # Stored statistics have the spacing of every second level.
MAX_RELIEF_RATIO = 10  # Between a crop and a whole training cloud, in the same units.


class InputProbe(Probe):
    """Reads the input itself: the channels, the heights and the points' spacing."""

    settings: SceneSettings

    def fit_reference(self, train: Split) -> Statistics:
        rng = np.random.default_rng(0)
        indices = np.linspace(0, len(train), FIT_CROP_COUNT, endpoint=False).astype(int)
        batches = (train.batch(row, rng).inputs for row in indices.reshape(-1, BATCH_SIZE).tolist())
        means, stds = np.concatenate(list(map(_compute_crop_moments, batches)), axis=1)
        colors = self.settings.get_channel_views(means, start=0).get("rgb")
        means, stds = (select_colored_examples(values, colors) for values in (means, stds))
        low, high = np.percentile(means, [5, 95], axis=0)
        variance = means.var(axis=0) + np.mean(stds**2, axis=0)
        return {"mean": means.mean(axis=0), "variance": variance, "low": low, "high": high}

    def compare_examples(self, examples: Inputs, reference: Statistics) -> Difference:
        mean, std = np.median(_compute_crop_moments(examples), axis=1)
        unit, names = np.sqrt(reference["variance"] + EPSILON), self.settings.column_names
        heights = slice(len(self.settings.channel_fields), len(names))
        # Run formats 1 and 2 store no percentiles.
        low = np.minimum(reference["mean"] - unit, reference.get("low", np.inf))
        high = np.maximum(reference["mean"] + unit, reference.get("high", -np.inf))
        if not self.settings.is_indoors:
            low[heights] = 0  # Bare ground is a subset of any training tile.
        shifts, excesses = abs(mean - np.clip(mean, low, high)), std - 2 * unit
        distances = np.nan_to_num(np.maximum(shifts, excesses) / unit, nan=np.inf)

        index = int(distances.argmax())
        if index >= len(names):
            values = np.maximum([mean[index], low[index], high[index]], 0)
            level = LEVEL_STRIDE * (index - len(names))
            subset = f" of every {SUBSAMPLING_FACTOR**level}th point" if level else ""
            subject = f"its point spacing (the neighborhood radius{subset}) is"
            actual, *bounds = self.settings.voxel_size * np.expm1(values)
        elif shifts[index] >= excesses[index]:
            subject = f"its input `{names[index]}` has a mean of"
            actual, *bounds = mean[index], low[index], high[index]
        else:
            subject = f"its input `{names[index]}` has a standard deviation of"
            actual, *bounds = std[index], 0, 2 * unit[index]
        description = f"{subject} {actual:.3g}, but {bounds[0]:.3g} to {bounds[1]:.3g} in training."

        # Where points are farther apart than the heights' radii, only the relief shows the scale.
        relief = np.ptp(examples["positions_0"][..., 2], axis=1).max() * self.settings.voxel_size
        max_relief = MAX_RELIEF_RATIO * (self.run.schema.height or 0)
        has_other_height = distances[heights].any() or relief > max_relief
        is_scale_like = bool(has_other_height and distances[len(names) :].any())
        return Difference(float(distances[index]), description, is_scale_like)

    def get_positions(self, examples: Inputs) -> np.ndarray:
        return examples["positions_0"] / REFERENCE_VOXEL_COUNT

    def compute_signature(self) -> str:
        return "any"  # These statistics do not depend on the weights.


def _compute_crop_moments(examples: Inputs) -> np.ndarray:
    """Returns the (2, crops, columns) means and standard deviations. The spacings come last."""
    features = examples["features"]
    rows = slice(None, None, max(features.shape[1] // POINTS_PER_CROP, 1))
    spacings = [
        _compute_log_spacing(level, rows) for level in unpack_levels(examples)[::LEVEL_STRIDE]
    ]
    columns = [*np.moveaxis(features[:, rows], -1, 0), *spacings]
    moments = [(x.mean(axis=1, dtype=np.float64), x.std(axis=1, dtype=np.float64)) for x in columns]
    return np.stack(moments, axis=-1)


def _compute_log_spacing(level: Level, rows: slice) -> np.ndarray:
    """Returns log(1 + distance to the last neighbor), which is flat below one voxel."""
    last = np.take_along_axis(level.positions, level.get_neighbors(0)[:, rows, -1:], axis=1)
    return np.log1p(np.linalg.norm(last - level.positions[:, rows], axis=-1))

"""Rejects a cloud that is out of distribution. docs/design/input-checks.md describes the method.

The message names a cause only if the file shows it, or if exactly one correction restores the
training statistics. Otherwise it states what differs.
"""

import dataclasses
import math
from typing import Any, NoReturn

import numpy as np

from deep_gcns_tf.datasets.clouds.checks import MIN_POINT_COUNT, find_coordinate_problem
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError, OutOfDistributionError
from deep_gcns_tf.inference.labeller import TrainedModel
from deep_gcns_tf.inference.ood import training_data
from deep_gcns_tf.inference.ood.corrections import Corrections, Variants
from deep_gcns_tf.inference.ood.detector import Detector, sample_split
from deep_gcns_tf.inference.ood.orientation import (
    compute_furniture_fractions,
    compute_ground_asymmetry,
    compute_return_order,
    compute_sideways_asymmetry,
    is_vertical_sheet,
)
from deep_gcns_tf.inference.ood.probe import Difference, Probe
from deep_gcns_tf.inference.prepared_cloud import PreparedCloud
from deep_gcns_tf.inference.tiling import SAMPLE_BLOCK_COUNT
from deep_gcns_tf.io.clouds.cloud import RETURNS
from deep_gcns_tf.io.clouds.color import MIN_SAMPLE_POINTS
from deep_gcns_tf.utils.constants import TRAIN
from deep_gcns_tf.utils.logging import log

REJECT_THRESHOLD = 1.0  # In standard deviations of the training data.
PASS_THRESHOLD = 0.6  # Below it, a cloud passes clearly.
MAX_HEIGHT_RATIO = 1.25  # Between a room and the typical training room.
MIN_GROUND_ASYMMETRY = 0.4  # Above it, a cloud is clearly upright.
MIN_RETURN_ORDER = 0.2  # Above it, first returns are clearly higher than last ones.
MIN_FURNITURE_FRACTION = 0.03  # Of the floor. Less is no evidence.

WARMUP_STEPS = 100  # Until then, batch norm's moving statistics may lag far behind the weights.
WARMUP_TOLERANCE = 4


@dataclasses.dataclass
class CloudDetector(Detector):
    run: TrainedModel
    probe: Probe
    is_up_certain: bool  # Whether the user specified the up axis.

    def _fit_reference(self, train: Split) -> None:
        positions = self.probe.get_positions(sample_split(train, SAMPLE_BLOCK_COUNT))
        self.reference = self.probe.fit_reference(train)
        self.reference["ground_asymmetry"] = compute_ground_asymmetry(positions)

    def fit_and_save_statistics(self, train: Split) -> None:
        self._fit_reference(train)
        training_data.write_statistics(self.run, self.reference, self.probe.compute_signature())

    def load_or_fit_statistics(self, source: DataSource) -> None:
        moving = self.probe.get_moving_statistics()
        if stored := training_data.read_statistics(self.run, self.probe.compute_signature()):
            self.reference = stored
        elif moving and (self.run.steps is None or self.run.steps >= WARMUP_STEPS):
            self.reference = moving
        else:
            try:
                train = source.load(self.run.selection, [TRAIN])[TRAIN]
            except (InputError, KeyError) as error:  # The training data has moved.
                if not moving:
                    raise InputError(
                        f"{self.run.folder} has not finished and its training data has moved, so "
                        "no cloud can be compared with that data. Finish training, or pass --as_is."
                    ) from error
                self.reference = moving | {"variance": moving["variance"] * WARMUP_TOLERANCE**2}
            else:
                self._fit_reference(train)

    def check_inputs(self, prepared: PreparedCloud) -> None:
        cloud, name, settings = prepared.cloud, prepared.cloud.source, prepared.settings
        problem = find_coordinate_problem(cloud, prepared.points, settings, "pass --scale")
        if problem := problem or _find_unmeasured_channel(prepared):
            _reject_cloud(name, problem)
        difference = self.probe.compare_cloud(prepared, self.reference)
        corrections = Corrections(prepared)
        find_rotations = (
            self._find_indoor_rotations if settings.is_indoors else self._find_outdoor_rotations
        )
        causes = find_rotations(corrections) or self._find_causes(corrections, difference)
        if len(causes) == 1:
            _reject_cloud(name, causes[0])
        if self._lacks_ground(prepared):
            hint = f"If {settings.up} is not its up axis, pass --up."
            _reject_cloud(name, f"it is a thin vertical surface, without a ground. {hint}")
        if not causes and difference.distance <= REJECT_THRESHOLD:
            return
        description = difference.description
        if len(cloud) < MIN_POINT_COUNT:
            description = f"it has too few points, {len(cloud)}."
        # A small extract of a survey, such as a decimated preview, says little about the survey.
        is_extract = not settings.is_indoors and len(cloud) < 2 * settings.num_points
        if causes or difference.is_scale_like or not is_extract:
            _reject_cloud(name, description)
        log.warning(f"{name} may get wrong labels: {description}")

    def check_split(self, test: Split, name: str, is_precut: bool) -> None:
        """Rejects a split on average. Precut blocks get no other check, so this is stricter."""
        examples = sample_split(test, SAMPLE_BLOCK_COUNT)
        difference = self.probe.compare_examples(examples, self.reference)
        if difference.distance > (PASS_THRESHOLD if is_precut else REJECT_THRESHOLD):
            _reject_cloud(name, difference.description)

    def _find_causes(self, corrections: Corrections, difference: Difference) -> list[str]:
        """Returns the messages of the corrections after which the cloud passes clearly."""
        variants = self._list_variants(corrections, difference)
        if difference.distance <= PASS_THRESHOLD:
            # A room in too large a unit has typical statistics, as a partial scan does. Only the
            # former gains furniture by a conversion.
            return [
                message
                for message, variant in variants
                if self._measure_furniture(variant)[2, 0] > MIN_FURNITURE_FRACTION
                and self._compute_distance(variant) < PASS_THRESHOLD
            ]
        distances = {message: self._compute_distance(variant) for message, variant in variants}
        if math.isfinite(difference.distance):
            for message, sample in corrections.neutralize_channels():
                distances[message] = self.probe.compare_examples(sample, self.reference).distance
        limit = PASS_THRESHOLD * min(difference.distance / REJECT_THRESHOLD, 1)
        return [message for message, distance in distances.items() if distance < limit]

    def _list_variants(self, corrections: Corrections, difference: Difference) -> Variants:
        """Yields the conversions, and the lowest floor, that could explain a cloud's height."""
        prepared, is_suspect = corrections.prepared, difference.distance > PASS_THRESHOLD
        factor = self._compute_height_factor(prepared)
        if not prepared.settings.is_indoors:
            if is_suspect and difference.is_scale_like:
                yield from corrections.convert_units(*((0, 1) if factor <= 1 else (1, math.inf)))
        elif not self._has_room_height(prepared):
            bounds = factor / MAX_HEIGHT_RATIO, factor * MAX_HEIGHT_RATIO
            yield from corrections.convert_units(*bounds)
            if is_suspect:
                yield from corrections.select_lowest_floor(self._room_height / MAX_HEIGHT_RATIO)

    def _find_outdoor_rotations(self, corrections: Corrections) -> list[str]:
        """Returns the messages of the rotations that put a smooth ground under an outdoor cloud."""
        prepared = corrections.prepared
        if self.reference.get("ground_asymmetry", math.inf) <= 0:
            return []  # The training clouds have no ground either.
        asymmetry, up = self._measure_ground(prepared), prepared.settings.up
        sideways = compute_sideways_asymmetry(prepared.points, prepared.settings.reference_length)
        if sideways > max(abs(asymmetry), MIN_GROUND_ASYMMETRY) and not self.is_up_certain:
            axes, min_asymmetry = "xyz".replace(up, ""), max(asymmetry, MIN_GROUND_ASYMMETRY)
        elif self._is_inverted(prepared, asymmetry):
            axes, min_asymmetry = up, -math.inf  # The patch may be bare, unlike the sample.
        else:
            return []
        return [
            message
            for message, variant in corrections.rotate_axes(axes)
            if self._measure_ground(variant) > min_asymmetry
            and self._compute_distance(variant) < REJECT_THRESHOLD
        ]

    def _is_inverted(self, prepared: PreparedCloud, asymmetry: float) -> bool:
        """Prefers return numbers, since a canopy or water can be smoother than what is under it."""
        returns = prepared.get_channel_views(prepared.sample).get(RETURNS)
        positions = self.probe.get_positions(prepared.sample)
        order = 0 if returns is None else compute_return_order(positions, returns)
        if abs(order) < MIN_RETURN_ORDER:
            return asymmetry < -MIN_GROUND_ASYMMETRY
        return order < 0 and asymmetry < 0  # A scanner on the ground also reverses the order.

    def _lacks_ground(self, prepared: PreparedCloud) -> bool:
        """Detects bare terrain on its side, which has no objects that would show the rotation."""
        settings = prepared.settings
        return (
            not (settings.is_indoors or self.is_up_certain)
            and self.reference.get("ground_asymmetry", 0) > MIN_GROUND_ASYMMETRY
            and is_vertical_sheet(prepared.points, settings.reference_length)
            and self._measure_ground(prepared) < MIN_GROUND_ASYMMETRY
        )

    def _find_indoor_rotations(self, corrections: Corrections) -> list[str]:
        """Returns the message of the rotation, if any, that both furniture and the model favor."""
        prepared = corrections.prepared
        if not self._room_height:
            return []
        fractions = self._measure_furniture(prepared)
        min_fraction = max(fractions[2, 0], MIN_FURNITURE_FRACTION)
        if fractions.max() <= min_fraction:
            return []
        up = prepared.settings.up
        candidates = [("", prepared)] + [
            (message, variant)
            for message, variant in corrections.rotate_axes(up if self.is_up_certain else "xyz")
            if variant.settings.up == up or self._has_room_height(variant)
        ]
        message, best = max(candidates, key=lambda pair: self._compute_confidence(pair[1].sample))
        is_upright = self._measure_furniture(best)[2, 0] > min_fraction
        return [message] if is_upright and self._compute_distance(best) < REJECT_THRESHOLD else []

    @property
    def _room_height(self) -> float:
        """The height of a typical training cloud, or 0 if it is unknown."""
        return self.run.schema.height or 0

    def _compute_height_factor(self, prepared: PreparedCloud) -> float:
        """Returns the factor that gives a cloud the training height, or 1 if there is none."""
        height = prepared.points.extent[2]
        return self._room_height / height if self._room_height and height else 1

    def _has_room_height(self, prepared: PreparedCloud) -> bool:
        return 1 / MAX_HEIGHT_RATIO < self._compute_height_factor(prepared) < MAX_HEIGHT_RATIO

    def _compute_distance(self, prepared: PreparedCloud) -> float:
        return self.probe.compare_cloud(prepared, self.reference).distance

    def _compute_confidence(self, examples: Any) -> float:
        return float(self.probe.predict(examples).max(axis=-1).mean())

    def _measure_furniture(self, prepared: PreparedCloud) -> np.ndarray:
        return compute_furniture_fractions(prepared.points.positions, self._room_height)

    def _measure_ground(self, prepared: PreparedCloud) -> float:
        return compute_ground_asymmetry(self.probe.get_positions(prepared.sample))


def _reject_cloud(name: str, cause: str) -> NoReturn:
    raise OutOfDistributionError(
        f"{name} is unlike the training data: {cause} To skip this check, pass --as_is."
    )


def _find_unmeasured_channel(prepared: PreparedCloud) -> str | None:
    """Finds a constant color or an all-zero field, which formats store if none was measured."""
    cloud, settings = prepared.cloud, prepared.settings
    if len(cloud) < MIN_SAMPLE_POINTS:
        return None
    views = prepared.get_channel_views(prepared.sample)
    if "rgb" in views and "channels" not in settings.skipped_checks:
        first_color = views["rgb"][0, 0]
        if (views["rgb"][0] == first_color).all() and (views["rgb"] == first_color).all():
            return "its color is constant. Export it again, or train with other CHANNELS."
    for name, (center, _) in settings.scale_by_field.items():
        if center and not cloud.get_field(name).any():
            _, channels, offsets = settings.preprocess_cloud(cloud)  # A step may fill the field.
            if not (offsets[name] or settings.get_channel_views(channels, 0)[name].any()):
                return f"its `{name}` is all zero instead of about {center:g}."
    return None

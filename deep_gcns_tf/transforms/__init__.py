"""Preprocessing and augmentation. The exported steps go in a source's `transforms` list."""

from deep_gcns_tf.transforms.augmentation_steps import (
    RandomBrightness,
    RandomColorDropout,
    RandomFlip,
    RandomJitter,
    RandomMirror,
    RandomOutliers,
    RandomReturnDropout,
    RandomRotation,
    RandomScale,
    RandomShift,
    RandomStretch,
    RandomTint,
)
from deep_gcns_tf.transforms.transform import PointSet, Transform

__all__ = [
    "PointSet",
    "RandomBrightness",
    "RandomColorDropout",
    "RandomFlip",
    "RandomJitter",
    "RandomMirror",
    "RandomOutliers",
    "RandomReturnDropout",
    "RandomRotation",
    "RandomScale",
    "RandomShift",
    "RandomStretch",
    "RandomTint",
    "Transform",
]

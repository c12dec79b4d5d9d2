"""A shape that is read on demand, and the options for reading it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from deep_gcns_tf.io.shapes import Shape
from deep_gcns_tf.transforms.coordinates import Axis


class ReadOptions(NamedTuple):
    columns: Sequence[str] | None
    label_field: str | None  # The field with part labels. None for one class per shape.
    point_count: int | None = None  # The most points that sampling takes from a shape.
    legacy_reader: bool = False  # See `ShapeSource`.


class StoredShape(NamedTuple):
    load: Callable[[], Shape]
    class_name: str | None = None  # Only for shape classification.
    files: Sequence[Path] = ()  # Its files, if no other shape is in them. Enables caching.
    published_up: Axis | None = None  # The up axis of the public dataset that has this layout.
    cache_key: object = None  # Whatever else determines its contents, besides `files`.

    def read(self) -> Shape:
        return dataclasses.replace(self.load(), up=self.published_up)

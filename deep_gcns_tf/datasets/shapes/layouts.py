"""The layouts of shape datasets, with a class for each shape or a part label for each point."""

import functools
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deep_gcns_tf.datasets.discovery import DatasetKind, Layout, is_split_directory
from deep_gcns_tf.datasets.selection import Selection, is_filesystem_path
from deep_gcns_tf.datasets.shapes import directory_tree, hdf5, resampled, shapenet_part, synthetic
from deep_gcns_tf.datasets.shapes.stored_shape import ReadOptions, StoredShape
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io import shapes as shape_io
from deep_gcns_tf.io.clouds import npy
from deep_gcns_tf.io.in_memory import index_by_name
from deep_gcns_tf.io.shapes import Shape
from deep_gcns_tf.utils.constants import IGNORED

Shapes = dict[str, StoredShape]


def _load_arrays(data: object, options: ReadOptions) -> Shapes:
    example, shapes = "{'train/a': {'positions': ..., 'label': ...}}", {}
    for name, arrays in index_by_name(data, "shape", example).items():
        source, class_name = f"data[{name!r}]", None
        if options.label_field is None:
            if not (isinstance(arrays, Mapping) and np.isscalar(arrays.get("label"))):
                raise InputError(f"{source} needs a scalar `label`: its class name or class id.")
            arrays = dict(arrays)
            label = arrays.pop("label")
            class_name = str(label) if options.legacy_reader else _format_label(label, source)
        read = functools.partial(_build_shape, source, arrays, options.label_field)
        shapes[name] = StoredShape(read, class_name)
    return shapes


def _format_label(label: Any, source: str) -> str:
    """Returns a class name that does not depend on the label's type."""
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    is_float = isinstance(label, numbers.Real) and not isinstance(label, numbers.Integral)
    if label in ("", IGNORED) or (is_float and not float(label).is_integer()):
        raise InputError(
            f"{source} has the label {label!r}; expected a class name or a class id. Remove the "
            "shapes that have no class."
        )
    return str(int(label) if is_float else label)


def _build_shape(source: str, arrays: Any, label_field: str | None) -> Shape:
    faces = None
    if isinstance(arrays, Mapping):
        arrays = dict(arrays)
        faces = arrays.pop("faces", None)
    cloud = npy.build_cloud_from_arrays(source, arrays)
    return shape_io.convert_cloud_to_shape(cloud, label_field, faces)


def _is_wrapper(directory: Path) -> bool:
    """Returns whether a subdirectory is a whole dataset, which must not be taken for a class."""
    entries = shape_io.list_entries(directory)
    for path in filter(Path.is_dir, entries):
        if resampled.find_variants(path) or shapenet_part.find_root(path) == path:
            return True
    return len(entries) == 1 and entries[0].is_dir() and not is_split_directory(entries[0].name)


_RESAMPLED = Layout(
    "a directory like modelnet40_normal_resampled", resampled.find_variants, resampled.load_shapes
)
LAYOUTS = [
    _RESAMPLED,
    Layout("ShapeNetPart as text", shapenet_part.find_root, shapenet_part.load_shapes),
    Layout(
        "a directory of ModelNet, ScanObjectNN, PartNet or ShapeNetPart in HDF5",
        hdf5.find_files,
        hdf5.load_shapes,
        _is_wrapper,
    ),
    Layout(
        "a directory tree of meshes or clouds",
        shape_io.list_shapes,
        directory_tree.load_shapes,
        _is_wrapper,
    ),
]
_SHAPES = DatasetKind("shapes", LAYOUTS, _load_arrays, lambda _: synthetic.generate_shapes())


def discover_shapes(selection: Selection, options: ReadOptions) -> Shapes:
    """Returns shapes by name, each with a class or, if `label_field` is set, with part labels."""
    return _SHAPES.discover_dataset(selection, options)


def read_listed_classes(selection: Selection) -> list[str] | None:
    """Returns the class names in the order of the dataset's class list, if it has one."""
    if not is_filesystem_path(selection.path):
        return None
    root, layout, _ = _SHAPES.locate_dataset(Path(selection.path))
    return (resampled if layout is _RESAMPLED else hdf5).read_class_names(root)

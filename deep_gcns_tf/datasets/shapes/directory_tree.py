"""The layout with a file for each shape, in directories that name its class and its split."""

import dataclasses
import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np

from deep_gcns_tf.datasets.discovery import index_files, is_split_directory
from deep_gcns_tf.datasets.graphs import meshes
from deep_gcns_tf.datasets.shapes.stored_shape import ReadOptions, StoredShape
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io import shapes as shape_io
from deep_gcns_tf.io.graphs.graph import UNLABELED
from deep_gcns_tf.io.shapes import Shape
from deep_gcns_tf.utils.constants import IGNORED, SPLIT_BY_DIRECTORY, TEST

Directories = tuple[str, ...]  # Those between the dataset's root and a file.


def load_shapes(root: Path, files: list[Path], options: ReadOptions) -> dict[str, StoredShape]:
    """Returns the shapes by names that start with the split, such as `train/chair/a`."""
    has_parts = options.label_field is not None
    files = _select_legacy_files(files, root) if options.legacy_reader else files
    label_files = (
        meshes.find_label_files(filter(shape_io.is_mesh, files), root) if has_parts else {}
    )
    shape_io.log_unread_files(root, [*files, *label_files.values()])

    directories = {path: path.relative_to(root).parts[:-1] for path in files}
    distinct = set(directories.values())
    roles = {
        names: _assign_roles(names, () if options.legacy_reader else distinct, has_parts)
        for names in distinct
    }

    def get_name(path: Path, _: Path) -> str:
        splits, classes = roles[directories[path]]
        if not splits and classes and is_split_directory(classes[0]):
            splits = ["."]  # Selection would take the class for a split.
        return "/".join([*splits, *classes, path.stem])

    shapes = {}
    for name, path in sorted(index_files(files, root, get_name).items()):
        _, classes = roles[directories[path]]
        if not has_parts and len(classes) != 1:
            raise InputError(
                f"{path} must be in one class directory, but is in {len(classes)}. Arrange the "
                "shapes as <class>/train/ and <class>/test/, and pass the directory above the "
                "classes."
            )
        sources = [path, label_files[path]] if path in label_files else [path]
        read = functools.partial(_read_shape, options, *sources)
        shapes[name] = StoredShape(read, None if has_parts else classes[0], sources)
    return shapes


def _select_legacy_files(files: list[Path], root: Path) -> list[Path]:
    """Drops STL files and directories such as `_other`, unless nothing else is there."""
    retained = [
        path
        for path in files
        if path.suffix.lower() != ".stl"
        and not any(name.startswith("_") for name in path.relative_to(root).parts[:-1])
    ]
    return retained or files


def _assign_roles(
    names: Directories, all_directories: Collection[Directories], has_parts: bool
) -> tuple[list[str], list[str]]:
    """Returns the directories that name a split, in lowercase, and those that name a class."""
    is_class = [not is_split_directory(name) for name in names]
    if not any(is_class) and (len(names) == 2 or (len(names) == 1 and not has_parts)):
        level = _find_class_level(names, all_directories)
        is_class = [index == level for index in range(len(names))]
    splits = [name.lower() for name, flag in zip(names, is_class, strict=True) if not flag]
    return splits, [name for name, flag in zip(names, is_class, strict=True) if flag]


def _find_class_level(names: Directories, all_directories: Collection[Directories]) -> int | None:
    """Returns which of `names`, as in `valid/train`, is a class: the level of the other classes."""
    peers = [other for other in all_directories if len(other) == len(names)]
    splits_by_level = [
        {SPLIT_BY_DIRECTORY.get(name.lower()) for name in level}
        for level in zip(*peers, strict=True)
    ]
    levels = [index for index, splits in enumerate(splits_by_level) if None in splits]
    if len(names) == 1:  # Beside class directories, `test/` more likely holds unsorted shapes.
        return 0 if levels and SPLIT_BY_DIRECTORY[names[0].lower()] != TEST else None
    levels = levels or [index for index, splits in enumerate(splits_by_level) if TEST not in splits]
    return levels[0] if len(levels) == 1 else None


def _read_shape(options: ReadOptions, path: Path, label_path: Path | None = None) -> Shape:
    if label_path is not None:
        # Uses the vertices and labels that the mesh has as a graph, so that metrics are comparable.
        graph = meshes.read_mesh(path, path.stem, label_path, use_fans=options.legacy_reader)
        labels = np.where(graph.labels == UNLABELED, str(IGNORED), graph.labels).astype(np.int64)
        vertices, faces = np.asarray(graph.mesh.vertices), np.asarray(graph.mesh.faces)
        return Shape(str(path), vertices, faces, shape_io.convert_part_labels(labels, str(path)))
    shape, _, mesh = shape_io.read_shape_file(path, options.columns, options.label_field or None)
    if options.legacy_reader:
        return dataclasses.replace(shape, triangles=mesh.triangulate_fans() if mesh else None)
    return shape

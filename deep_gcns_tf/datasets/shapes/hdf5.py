"""HDF5 files with `data` and `label` (ModelNet, ScanObjectNN), `label_seg` or `pid` (parts)."""

import functools
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import h5py
import numpy as np

from deep_gcns_tf.datasets.discovery import is_split_directory
from deep_gcns_tf.datasets.shapes.stored_shape import ReadOptions, StoredShape
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.shapes import Shape, convert_part_labels
from deep_gcns_tf.io.text_table import read_names
from deep_gcns_tf.transforms.coordinates import Axis
from deep_gcns_tf.utils.constants import SPLIT_BY_DIRECTORY, TEST, TRAIN
from deep_gcns_tf.utils.logging import log_skipped_files

CLASS_LIST = "shape_names.txt"
SUFFIXES = ".h5", ".hdf5"
_CLASS_KEYS, _PART_KEYS = ("label",), ("label_seg", "pid")
_Y_UP_KEYS = "pid", "data_num"  # Those that identify ShapeNetPart and PartNet.
_MODELNET40, _SCAN_OBJECT_NN = "modelnet40_ply_hdf5_2048", "_objectdataset"  # Both have y up.
# Coordinates compress far less than this, so the shape of such an array is corrupt.
_MAX_COMPRESSION_RATIO, _MIN_CHECKED_BYTES = 100, 2**24

SplitFiles = list[tuple[str, Path]]


class _Contents(NamedTuple):
    points: np.ndarray  # (shapes, points, 3)
    labels: np.ndarray  # (shapes,), (shapes, points), or empty.
    keys: list[str]


def list_files(root: Path) -> list[Path]:
    return [path for path in sorted(root.glob("[!.]*")) if path.suffix.lower() in SUFFIXES]


def find_files(path: Path) -> list[Path]:
    """Lists the HDF5 files in the directory `path`, or beside the HDF5 file `path`."""
    return list_files(_get_root(path))


def _get_root(path: Path) -> Path:
    return path.parent if path.is_file() and path.suffix.lower() in SUFFIXES else path


def _parse_file_name(path: Path) -> tuple[str, str]:
    """Returns the split, and the variant: the name without the split and its shard number."""
    stem = path.stem.lower()
    words = [word for word in re.finditer("[a-z]+", stem) if is_split_directory(word[0])]
    if not words:
        raise InputError(f"{path} needs train, val or test in its name. Rename it.")
    start, end = words[-1].span()
    return SPLIT_BY_DIRECTORY[words[-1][0]], stem[:start] + re.sub(r"^[-_]?\d+", "", stem[end:])


def _read_file_lists(root: Path, legacy_reader: bool) -> list[tuple[str, str]]:
    """Returns the split and the text of each line in lists such as `train_files.txt`."""
    for suffix in ["files"] if legacy_reader else ["files", "hdf5_file_list"]:
        paths = {root / f"{word}_{suffix}.txt": split for word, split in SPLIT_BY_DIRECTORY.items()}
        if existing := list(filter(Path.exists, paths)):
            return [(paths[path], line) for path in existing for line in read_names(path)]
    return []


def _select_variant(path: Path, files: list[Path], merge_variants: bool) -> SplitFiles:
    """Returns each file's split. If `path` is a file, returns only those of its variant."""
    parsed = {file: _parse_file_name(file) for file in files}
    if path in parsed:
        variant = parsed[path][1]
        return [(split, file) for file, (split, other) in parsed.items() if other == variant]
    tested = {variant for split, variant in parsed.values() if split == TEST}
    choices = {v: file for file, (split, v) in parsed.items() if split == TRAIN and v in tested}
    is_scan_object_nn = all(variant.startswith(_SCAN_OBJECT_NN) for _, variant in parsed.values())
    if is_scan_object_nn:  # Even an incomplete variant contains the objects of the others.
        choices = {variant: file for file, (_, variant) in parsed.items()}
    if len(choices) > 1 and not merge_variants:
        raise InputError(
            f"{path} contains {len(choices)} variants of a dataset. Choose one by passing its file "
            f"as --data: {', '.join(map(str, choices.values()))}. To merge files instead, list "
            "them in train_files.txt and test_files.txt."
        )
    return [(split, file) for file, (split, _) in parsed.items()]


def _get_dataset(file: h5py.File, path: Path, keys: tuple[str, ...]) -> h5py.Dataset:
    for key in keys:
        if isinstance(file.get(key), h5py.Dataset):
            return file[key]
    raise InputError(
        f"{path} has no `{keys[0]}`, only {', '.join(file)}. Shapes need `data` and `label`, and "
        "parts `data` and `label_seg` or `pid`."
    )


def _check_points(points: h5py.Dataset, path: Path) -> None:
    if points.ndim != 3 or points.shape[2] not in (3, 6) or points.dtype.kind not in "iuf":
        raise InputError(
            f"{path} has data {points.shape} of {points.dtype}; expected numbers of the shape "
            "(shapes, points, 3)."
        )
    stored_bytes = points.id.get_storage_size()
    capacity = max(_MIN_CHECKED_BYTES, _MAX_COMPRESSION_RATIO * stored_bytes)
    if points.nbytes > capacity and not points.is_virtual:
        raise InputError(
            f"{path} declares {len(points):,} shapes of {points.shape[1]:,} points, but stores "
            f"only {stored_bytes:,} bytes of them. Export it again."
        )


def _read_labels(labels: h5py.Dataset, shape: tuple[int, ...], path: Path) -> np.ndarray:
    if len(shape) == 1 and labels.size != shape[0]:
        raise InputError(f"{path} has {labels.size:,} labels for {shape[0]:,} shapes.")
    if len(shape) == 2 and labels.shape != shape:
        raise InputError(f"{path} has labels {labels.shape} for points {(*shape, 3)}.")
    if labels.dtype.kind not in "iuf" or ((values := labels[()]) % 1 != 0).any():
        key = labels.name.lstrip("/")
        raise InputError(f"{path}: `{key}` must contain only integers, but is {labels.dtype}.")
    return np.reshape(values, shape)


def _read_file(path: Path, label_keys: tuple[str, ...] = ()) -> _Contents:
    """Reads the arrays, each after its declared shape has been checked."""
    with translate_read_errors(path, "HDF5"), h5py.File(path) as file:
        points, labels = _get_dataset(file, path, ("data",)), np.empty(0)
        _check_points(points, path)
        if label_keys:
            shape = points.shape[: 2 if label_keys == _PART_KEYS else 1]
            labels = _read_labels(_get_dataset(file, path, label_keys), shape, path)
        return _Contents(points[()][..., :3], labels, list(file))


def _is_shuffled(path: Path, points: np.ndarray) -> bool:
    """Returns whether a shape's first points sample it, as the authors assume for ModelNet."""
    if _SCAN_OBJECT_NN in path.stem:  # Its publisher shuffles them on loading.
        return False
    shapes = np.nan_to_num(points[:16].astype(np.float64), posinf=0, neginf=0)
    order = np.random.default_rng(0).permutation(shapes.shape[1])
    stored, shuffled = (abs(np.diff(x, axis=1)).sum() for x in (shapes, shapes[:, order]))
    return bool(stored >= 0.85 * shuffled)  # In scan order, consecutive points are closer.


def _make_shape(
    path: Path, row: int, points: np.ndarray, labels: np.ndarray | None, is_shuffled: bool
) -> Shape:
    source = f"{path} shape {row}"
    labels = None if labels is None else convert_part_labels(labels, source)
    return Shape(source, points, part_labels=labels, is_shuffled=is_shuffled)


def read_unlabeled_shapes(path: Path) -> list[Shape]:
    points = _read_file(path).points
    is_shuffled = _is_shuffled(path, points)
    return [_make_shape(path, row, shape, None, is_shuffled) for row, shape in enumerate(points)]


def read_class_names(path: Path) -> list[str] | None:
    listing = _get_root(path) / CLASS_LIST
    return read_names(listing) if listing.exists() else None


def load_shapes(path: Path, files: list[Path], options: ReadOptions) -> dict[str, StoredShape]:
    """Returns shapes by names such as `train/chair/ply_data_train0_0017`. Parts have no class."""
    root = _get_root(path)
    lines = _read_file_lists(root, options.legacy_reader) if path == root else []
    split_files = [(split, root / PureWindowsPath(line).name) for split, line in lines]
    split_files = split_files or _select_variant(path, files, options.legacy_reader)
    unused = sorted(set(files) - {file for _, file in split_files})
    log_skipped_files(unused, "in no file list" if lines else "of another variant")
    is_modelnet40 = any(_MODELNET40 in text for text in [root.name, *(line for _, line in lines)])

    has_parts, shapes = options.label_field is not None, {}
    class_names = None if has_parts else read_class_names(root)
    for split, file in split_files:
        points, labels, keys = _read_file(file, _PART_KEYS if has_parts else _CLASS_KEYS)
        is_y_up = is_modelnet40 or _SCAN_OBJECT_NN in file.stem or set(keys) & set(_Y_UP_KEYS)
        up: Axis | None = "y" if is_y_up else None
        is_shuffled = not has_parts and (options.legacy_reader or _is_shuffled(file, points))
        for row, label in enumerate(labels):
            parts = label if has_parts else None
            read = functools.partial(_make_shape, file, row, points[row], parts, is_shuffled)
            name = None if has_parts else _get_class_name(int(label), class_names, file, row)
            directory = split if name is None else f"{split}/{name}"
            shapes[f"{directory}/{file.stem}_{row:04}"] = StoredShape(read, name, published_up=up)
    return shapes


def _get_class_name(label: int, class_names: list[str] | None, path: Path, row: int) -> str:
    if label < 0 or (class_names and label >= len(class_names)):
        raise InputError(f"{path} shape {row} has the label {label}, not a class id.")
    return class_names[label] if class_names else str(label)

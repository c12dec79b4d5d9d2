"""The HDF5 release: blocks that are already cut, with lists that say which room each is from."""

from pathlib import Path, PureWindowsPath

import h5py
import numpy as np

from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.text_table import read_names
from deep_gcns_tf.transforms.blocks import make_block_dtype

FILE_LIST, ROOM_LIST = "all_files.txt", "room_filelist.txt"


def is_release(directory: Path) -> bool:
    return (directory / FILE_LIST).exists() or any(directory.glob("*.h5"))


class Release:
    """A reader that validates the lists against the blocks, then reads one room at a time."""

    def __init__(self, directory: Path) -> None:
        self.lists = [directory / FILE_LIST, directory / ROOM_LIST]
        entries, rooms = map(read_names, self.lists)
        self.paths = [directory / PureWindowsPath(entry).name for entry in entries]
        shapes = [self._read_shape(path) for path in self.paths]
        self.starts = np.cumsum([0] + [shape[0] for shape in shapes])
        if self.starts[-1] != len(rooms):
            raise InputError(
                f"{directory / ROOM_LIST} names {len(rooms)} blocks, but the files in {FILE_LIST} "
                f"contain {self.starts[-1]}. The lists and the files must come from one release."
            )
        self.num_points = min(shape[1] for shape in shapes)
        self.room_by_block = np.array(rooms)
        self.names = list(dict.fromkeys(rooms))

    @staticmethod
    def _read_shape(path: Path) -> tuple[int, ...]:
        with translate_read_errors(path, "HDF5 with `data` and `label`"), h5py.File(path) as file:
            data, label = file["data"].shape, file["label"].shape
        if len(data) != 3 or data[2] != 9 or label != data[:2]:
            raise InputError(
                f"{path} has data {data} and label {label}; expected (blocks, points, 9) and "
                "(blocks, points)."
            )
        return data

    def read_room(
        self, name: str, num_points: int, settings: BlockSettings, rng: np.random.Generator
    ) -> np.ndarray:
        """Reads a room's blocks, each subsampled to `num_points` points."""
        indices = np.flatnonzero(self.room_by_block == name)
        file_indices = np.searchsorted(self.starts, indices, "right") - 1
        blocks = np.zeros(len(indices), make_block_dtype(num_points, 9))
        values = np.zeros(blocks["labels"].shape, np.int64)
        valid_labels = np.concatenate([*settings.class_values, settings.ignored_labels])
        for file_index in np.unique(file_indices):
            slots = np.flatnonzero(file_indices == file_index)
            path, rows = self.paths[file_index], indices[slots] - self.starts[file_index]
            with translate_read_errors(path, "HDF5"), h5py.File(path) as file:
                span = slice(rows[0], rows[-1] + 1)
                data, labels = file["data"][span], file["label"][span]
            for slot, row in zip(slots, rows, strict=True):
                points, classes = data[row - rows[0]], labels[row - rows[0]]
                _check_block(points, classes, valid_labels, f"{path} block {row}")
                subset = np.sort(rng.choice(len(points), num_points, replace=False))
                blocks["points"][slot], values[slot] = points[subset], classes[subset]
                blocks["origin"][slot] = _estimate_origin(points)
        class_ids = settings.read_class_ids(Cloud(name, {settings.label_field: values.ravel()}))
        blocks["labels"] = class_ids.reshape(values.shape)
        return blocks


def _check_block(points: np.ndarray, labels: np.ndarray, allowed: np.ndarray, source: str) -> None:
    if not np.isfinite(points).all():
        raise InputError(f"{source} contains NaN or infinity. Fix or remove those points.")
    invalid = labels[~np.isin(labels, allowed)]
    if len(invalid):
        raise InputError(
            f"{source} has the label {invalid[0]}, which is not a class. Fix it, or add it to "
            "LABEL_VALUES or IGNORED_LABELS."
        )


def _estimate_origin(points: np.ndarray) -> np.ndarray:
    """Estimates a block's origin for plots. The room's extent is the ratio of the two ranges."""
    local, relative = points[:, :3], points[:, 6:]
    extent = np.ptp(local, axis=0) / np.maximum(np.ptp(relative, axis=0), 1e-6)
    return (relative[0] * extent - local[0]) * [1, 1, 0]

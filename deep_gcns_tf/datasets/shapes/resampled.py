"""The layout of `modelnet40_normal_resampled`: `<class>/<class>_0001.txt`, with split lists."""

import contextlib
import functools
import re
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from deep_gcns_tf.datasets.shapes.stored_shape import ReadOptions, StoredShape
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.shapes import Shape, read_shape_file
from deep_gcns_tf.io.text_table import read_names
from deep_gcns_tf.utils.constants import SPLIT_BY_DIRECTORY
from deep_gcns_tf.utils.logging import log_once, log_skipped_files

DEFAULT_VARIANT = "modelnet40"  # The release also has lists for its subset, `modelnet10`.
_LIST_NAME = re.compile(rf"(.+)_(shape_names|{'|'.join(SPLIT_BY_DIRECTORY)})\.txt")
_ORDER_CHECK_POINT_COUNT = 8


def find_variants(path: Path) -> list[str]:
    """Returns the prefixes of the split lists in the directory `path`, or of the list `path`."""
    if path.is_file():
        match = _LIST_NAME.fullmatch(path.name)
        return [match[1]] if match and match[1] in find_variants(path.parent) else []
    prefixes = [file.name.removesuffix("_train.txt") for file in path.glob("[!.]*_train.txt")]
    return sorted(name for name in prefixes if (path / f"{name}_shape_names.txt").exists())


def _select_variant(path: Path) -> tuple[Path, str]:
    """Returns the release's directory, and the prefix of the lists to use."""
    root, variants = path.parent if path.is_file() else path, find_variants(path)
    if len(variants) == 1:
        return root, variants[0]
    lists = [str(root / f"{name}_train.txt") for name in variants if name != DEFAULT_VARIANT]
    if DEFAULT_VARIANT not in variants:
        raise InputError(f"{root} has several variants. Pass one as --data: {', '.join(lists)}.")
    log_once(f"Reading {DEFAULT_VARIANT}. For another variant, pass --data={' or '.join(lists)}.")
    return root, DEFAULT_VARIANT


def read_class_names(path: Path) -> list[str]:
    root, variant = _select_variant(path)
    return read_names(root / f"{variant}_shape_names.txt")


def load_shapes(path: Path, _: object, options: ReadOptions) -> dict[str, StoredShape]:
    """Returns the listed shapes by names such as `train/chair/chair_0001`."""
    root, variant = _select_variant(path)
    shapes, list_by_file = {}, dict[Path, Path]()
    for suffix, split in SPLIT_BY_DIRECTORY.items():
        listing = root / f"{variant}_{suffix}.txt"
        for stem in read_names(listing) if listing.exists() else []:
            class_name = stem.rpartition("_")[0]
            file = root / class_name / f"{stem}.txt"
            if not file.is_file():
                raise InputError(f"{listing} lists {file}, which is missing. Unpack it again.")
            if list_by_file.setdefault(file, listing) != listing:
                raise InputError(f"{stem} is in {list_by_file[file]} and {listing}. Remove one.")
            read = functools.partial(_read_shape, file, options)
            shapes[f"{split}/{class_name}/{stem}"] = StoredShape(read, class_name, [file], "y")
    unlisted = sorted(set(filter(Path.is_file, root.glob("[!.]*/[!.]*"))) - set(list_by_file))
    log_skipped_files(unlisted, f"in no split list of {variant}")
    return shapes


def _read_shape(path: Path, options: ReadOptions) -> Shape:
    """Parses only the rows that sampling uses, if they are known to cover the whole shape."""
    if not options.columns:
        # The general reader accepts other separators, and explains a malformed file.
        with contextlib.suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
            points = np.loadtxt(
                path, delimiter=",", usecols=range(3), max_rows=options.point_count, ndmin=2
            )
            if _is_in_farthest_point_order(points):
                return Shape(str(path), points, is_shuffled=True)
    return read_shape_file(path, options.columns).shape


def _is_in_farthest_point_order(points: np.ndarray) -> bool:
    """Returns whether each of the first points is the farthest from those before it."""
    count = _ORDER_CHECK_POINT_COUNT
    if len(points) <= count:
        return False
    distances = np.minimum.accumulate(cdist(points[:count], points))  # (count, n)
    return np.allclose(distances.diagonal(1), distances.max(axis=1), rtol=1e-3, atol=0)

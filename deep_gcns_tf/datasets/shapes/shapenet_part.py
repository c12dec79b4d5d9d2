"""ShapeNetPart's text layouts: a directory for each category, and JSON lists of the splits.

A shape is `<synset>/<id>.txt` with the part id in its last column, or `<synset>/points/<id>.pts`
with `<synset>/points_label/<id>.seg`, whose part ids start at 1 in each category.
"""

import functools
import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deep_gcns_tf.datasets.shapes.stored_shape import ReadOptions, StoredShape
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.shapes import Shape, convert_part_labels
from deep_gcns_tf.io.text_table import read_names
from deep_gcns_tf.utils.constants import IGNORED, TEST, TRAIN, VALIDATION
from deep_gcns_tf.utils.logging import log, log_once, log_skipped_files

CATEGORY_LIST = "synsetoffset2category.txt"
# Each category's first id among the 50 parts, as the other two layouts number them.
_FIRST_PART_IDS = {
    **{"02691156": 0, "02773838": 4, "02954340": 6, "02958343": 8, "03001627": 12},
    **{"03261776": 16, "03467517": 19, "03624134": 22, "03636649": 24, "03642806": 28},
    **{"03790512": 30, "03797390": 36, "03948459": 38, "04099429": 41, "04225987": 44},
    "04379243": 47,
}
_PART_COUNT = 50


def find_root(path: Path) -> Path | None:
    """Returns the release's directory, if `path` is that or one of its category directories."""
    for root in (path, path.parent) if path.is_dir() else ():
        if (root / CATEGORY_LIST).exists() and (root / "train_test_split").is_dir():
            return root
    return None


def load_shapes(path: Path, root: Path, options: ReadOptions) -> dict[str, StoredShape]:
    """Returns the listed shapes by names such as `train/Chair/<id>`."""
    categories = _read_categories(root)
    files = {synset: _list_files(root / synset) for synset in categories}
    first_ids = _assign_first_part_ids(files) if options.label_field is not None else {}
    synsets = [synset for synset in categories if path in (root, root / synset)]
    splits = {key: split for key, split in _read_splits(root).items() if key[0] in synsets}
    shapes, unlisted = {}, []
    for synset in synsets:
        for sources in files[synset]:
            category, stem, first_id = categories[synset], sources[0].stem, first_ids.get(synset)
            if split := splits.get((synset, stem)):
                read = functools.partial(_read_shape, sources, first_id)
                name = f"{split}/{category}/{stem}"
                shapes[name] = StoredShape(read, category, sources, "y", cache_key=first_id)
            else:
                unlisted.append(sources[0])
    log_skipped_files(unlisted, "in no list of train_test_split")
    if not shapes:
        raise InputError(f"{path} has none of the shapes that its lists name. Unpack it again.")
    if missing_count := len(splits) - len(shapes):
        log.warning(f"{path} lacks {missing_count:,} of its {len(splits):,} listed shapes.")
    return shapes


def _read_categories(root: Path) -> dict[str, str]:
    """Returns each category's name by its synset id."""
    lines = read_names(root / CATEGORY_LIST)
    with translate_read_errors(root / CATEGORY_LIST, "lines of a category and its directory"):
        return {synset: name for name, synset in (line.rsplit(maxsplit=1) for line in lines)}


def _read_splits(root: Path) -> dict[tuple[str, str], str]:
    """Returns the split by synset and shape id. The published lists overlap; the last one wins."""
    splits: dict[tuple[str, str], str] = {}
    repeated = set()
    for word, split in {"train": TRAIN, "val": VALIDATION, "test": TEST}.items():
        path = root / "train_test_split" / f"shuffled_{word}_file_list.json"
        if split == VALIDATION and not path.exists():
            continue
        with translate_read_errors(path, "a JSON list of `shape_data/<synset>/<id>`"):
            for entry in json.loads(path.read_bytes()):
                *_, synset, stem = entry.split("/")
                if splits.get((synset, stem), split) != split:
                    repeated.add((synset, stem))
                splits[synset, stem] = split
    if repeated:
        log_once(
            f"{len(repeated):,} shapes of {root} are listed in several splits. Each is used only "
            "in the last of train, val and test."
        )
    return splits


def _list_files(directory: Path) -> list[list[Path]]:
    """Returns each shape's file of points, followed by its label file if it has one."""
    labels = directory / "points_label"
    pairs = [[path, labels / f"{path.stem}.seg"] for path in directory.glob("points/[!.]*.pts")]
    return sorted(pairs or ([path] for path in directory.glob("[!.]*.txt")))


def _assign_first_part_ids(files: dict[str, list[list[Path]]]) -> dict[str, int]:
    """Returns each category's first part id. Added categories follow the published ones."""
    first_ids = dict(_FIRST_PART_IDS)
    next_id = _PART_COUNT if files.keys() & first_ids.keys() else 0
    for synset in [synset for synset in files if synset not in first_ids]:
        first_ids[synset] = next_id
        label_paths = [path for sources in files[synset] for path in sources[1:]]
        next_id += max((int(_read_part_ids(path).max()) for path in label_paths), default=0)
    return first_ids


def _read_table(path: Path) -> np.ndarray:
    with translate_read_errors(path, "rows of numbers"), warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(path, encoding="utf-8-sig", ndmin=2)
    if not table.size:
        raise InputError(f"{path} is empty. Unpack it again.")
    return table


def _read_part_ids(path: Path) -> np.ndarray:
    return convert_part_labels(_read_table(path).ravel(), str(path))


def _read_shape(sources: Sequence[Path], first_part_id: int | None) -> Shape:
    """Reads a shape, without its part labels if `first_part_id` is None."""
    path, *label_paths = sources
    table, labels = _read_table(path), None
    widths, columns = ((3, 6), "") if label_paths else ((4, 7), ", and a part id")
    if table.shape[1] not in widths:
        raise InputError(
            f"{path} has {table.shape[1]} columns; expected x, y, z, optional normals{columns}."
        )
    if first_part_id is not None and label_paths:
        labels = _read_part_ids(label_paths[0])
        if len(labels) != len(table):
            raise InputError(
                f"{label_paths[0]} has {len(labels):,} labels for {len(table):,} points. Unpack "
                "it again."
            )
        labels = np.where(labels > 0, labels - 1 + first_part_id, IGNORED)
    elif first_part_id is not None:
        labels = convert_part_labels(table[:, -1], str(path))
    return Shape(str(path), table[:, :3], part_labels=labels)

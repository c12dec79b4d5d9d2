"""Pointcept's preprocessed data: `<split or area>/<scene>/`, with one `.npy` file per field."""

import functools
from pathlib import Path

import numpy as np

from deep_gcns_tf.datasets import discovery
from deep_gcns_tf.datasets.clouds.stored_cloud import Clouds, StoredCloud
from deep_gcns_tf.errors import translate_read_errors
from deep_gcns_tf.io.clouds import npy
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.npy_header import check_npy_size
from deep_gcns_tf.utils.constants import SPLIT_BY_DIRECTORY
from deep_gcns_tf.utils.logging import log_skipped_files

POSITION_FILE, LABEL_PATTERN = "coord.npy", "segment*.npy"
LABEL_KEYS = "segment", "segment20", "segment200"  # The first that exists becomes `label`.
UNLABELED = -1
SETTINGS_HINT = (
    "Pointcept's labels count from 0 in the order of CLASS_NAMES. Use --gin_file=pyramid.gin for "
    "S3DIS. For ScanNet, use --gin_file=pyramid_scannet.gin --gin_param=LABEL_VALUES=None "
    "--gin_param='IGNORED_LABELS=[]'."
)


def list_scenes(root: Path) -> list[Path]:
    """Returns the scene directories: `root`, or those one or two levels below it."""
    for prefix in "", "[!._]*/", "[!._]*/[!.]*/":
        if files := sorted(root.glob(prefix + POSITION_FILE)):
            return [file.parent for file in files]
    return []


def _list_array_files(scene: Path) -> list[Path]:
    return sorted(scene.glob("[!.]*.npy"))


def read_scene(scene: Path) -> Cloud:
    """Reads the arrays that have a row for each point. Unlabeled points get the label NaN."""
    arrays = {}
    for path in _list_array_files(scene):
        with translate_read_errors(path, "a NumPy array"):
            check_npy_size(path)
            arrays[path.stem] = np.load(path)
    positions = arrays.pop("coord")
    arrays.pop("pose", None)  # One matrix for the whole scene.
    if "strength" in arrays:
        arrays["intensity"] = arrays.pop("strength")
    for key in [key for key in arrays if key.startswith("segment")]:
        # ScanNet++ has several labels for each point, and its benchmark uses the first.
        labels = arrays[key][:, 0] if arrays[key].ndim == 2 else arrays[key]
        is_unlabeled = labels == UNLABELED
        arrays[key] = np.where(is_unlabeled, np.nan, labels) if is_unlabeled.any() else labels
    for key in filter(arrays.__contains__, LABEL_KEYS):
        arrays.setdefault("label", arrays[key])
    return npy.build_cloud_from_arrays(str(scene), {"coord": positions, **arrays})


def _get_scene_name(scene: Path, root: Path) -> str:
    """Returns `val/a`, or `Area_5_office_1` as in the other layouts of S3DIS."""
    parts = scene.relative_to(root).parts or (root.name,)
    return ("_" if parts[0].startswith("Area_") else "/").join(parts)


def load_scenes(root: Path, scenes: list[Path], options: object) -> Clouds:
    """Returns the labeled scenes, with the splits that their directories name."""
    splits = {scene: SPLIT_BY_DIRECTORY.get(scene.parent.name.lower()) for scene in scenes}
    if any(splits.values()):  # Other directories contain chunks of the same scenes.
        log_skipped_files([scene for scene in scenes if not splits[scene]], "not in a split")
        scenes = [scene for scene in scenes if splits[scene]]
    if labeled := [scene for scene in scenes if any(scene.glob(LABEL_PATTERN))]:
        log_skipped_files(sorted({*scenes} - {*labeled}), f"scenes without {LABEL_PATTERN}")
    return {
        name: StoredCloud(
            _list_array_files(scene),
            functools.partial(read_scene, scene),
            splits[scene],
            settings_hint=SETTINGS_HINT,
        )
        for name, scene in discovery.index_files(labeled or scenes, root, _get_scene_name).items()
    }

"""SemanticKITTI (Behley et al., 2019): `sequences/<nn>/velodyne/*.bin` and `labels/*.label`."""

import functools
from pathlib import Path

import numpy as np

from deep_gcns_tf.datasets.clouds.stored_cloud import Clouds, StoredCloud
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.utils.constants import TRAIN, VALIDATION
from deep_gcns_tf.utils.logging import log_skipped_files

VALIDATION_SEQUENCE = "08"
POINT_DTYPE = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
LABEL_DTYPE = np.dtype([("label", "<u2"), ("instance", "<u2")])  # The halves of a uint32.
SETTINGS_HINT = "For SemanticKITTI's 19 classes, use --gin_file=pyramid_semantic_kitti.gin."


def is_scan(path: Path) -> bool:
    """Checks the directory too, since other datasets' `.bin` files have other columns."""
    return path.suffix == ".bin" and path.absolute().parent.name == "velodyne"


def list_scans(root: Path) -> list[Path]:
    """Returns the scans of a dataset, of a sequence, or of a sequence's `velodyne` directory."""
    sequences = "sequences/*/velodyne/"
    for prefix in "", "velodyne/", "[0-9]*/velodyne/", sequences, f"dataset/{sequences}":
        if scans := sorted(filter(is_scan, root.glob(f"{prefix}[!.]*.bin"))):
            return scans
    return []


def _read_fields(path: Path, dtype: np.dtype) -> dict[str, np.ndarray]:
    with translate_read_errors(path, "SemanticKITTI"):
        size = path.stat().st_size
        if not size or size % dtype.itemsize:
            raise InputError(
                f"{path} has {size:,} bytes; expected {dtype.itemsize} for each point. Copy it "
                "again."
            )
        check_point_count(path, size // dtype.itemsize)
        records = np.fromfile(path, dtype)
    return {name: records[name] for name in dtype.names or ()}


def _get_label_path(scan: Path) -> Path:
    return scan.absolute().parents[1] / "labels" / f"{scan.stem}.label"


def read_scan(scan: Path) -> Cloud:
    """Reads a scan, with `label` and `instance` if it has a label file."""
    cloud, label_path = Cloud(str(scan), _read_fields(scan, POINT_DTYPE)), _get_label_path(scan)
    if label_path.exists():
        labels = _read_fields(label_path, LABEL_DTYPE)
        if (count := len(labels["label"])) != len(cloud):
            raise InputError(
                f"{label_path} has {count:,} labels, but {scan} has {len(cloud):,} points. Copy "
                "both again."
            )
        cloud.fields |= labels
    return cloud


def load_scans(root: Path, scans: list[Path], options: object) -> Clouds:
    """Returns the labeled scans, named as in `08/000000`."""
    clouds, unlabeled = {}, []
    for scan in scans:
        label_path = _get_label_path(scan)
        sequence = label_path.parents[1].name
        if label_path.exists():
            split = VALIDATION if sequence == VALIDATION_SEQUENCE else TRAIN
            read = functools.partial(read_scan, scan)
            clouds[f"{sequence}/{scan.stem}"] = StoredCloud(
                [scan, label_path], read, split, settings_hint=SETTINGS_HINT
            )
        else:
            unlabeled.append(scan)
    if not clouds:
        raise InputError(
            f"{root} has scans but no labels, such as {_get_label_path(scans[0])}. Unpack "
            "SemanticKITTI's labels into the same sequences."
        )
    log_skipped_files(unlabeled, "scans without a .label file")
    return clouds

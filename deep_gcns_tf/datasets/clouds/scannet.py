"""ScanNet v2 (Dai et al., 2017), where a scene's colors and labels are in two meshes."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from deep_gcns_tf.datasets import discovery
from deep_gcns_tf.datasets.clouds.stored_cloud import Clouds, StoredCloud
from deep_gcns_tf.datasets.selection import UNASSIGNED
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.registry import read_cloud
from deep_gcns_tf.io.text_table import read_names
from deep_gcns_tf.utils.constants import TRAIN, VALIDATION
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log_once, log_skipped_files

MESH_SUFFIX, LABEL_SUFFIX = "_vh_clean_2.ply", "_vh_clean_2.labels.ply"
LIST_NAMES = {TRAIN: "scannetv2_train.txt", VALIDATION: "scannetv2_val.txt"}
MAX_VERTEX_OFFSET = 1e-3  # In meters, between a scene's two files.
SETTINGS_HINT = "For ScanNet's 20 classes, use --gin_file=pyramid_scannet.gin."


def _find_files(root: Path, suffix: str) -> list[Path]:
    patterns = [f"{prefix}[!.]*{suffix}" for prefix in ("", "*/", "*/scene*/")]
    return sorted(file for pattern in patterns for file in root.glob(pattern))


def list_meshes(root: Path) -> list[Path]:
    """Returns each scene's mesh with measured colors."""
    return _find_files(root, MESH_SUFFIX)


def _get_label_path(mesh: Path) -> Path:
    return mesh.with_name(mesh.name.replace(MESH_SUFFIX, LABEL_SUFFIX))


def find_labeled_meshes(root: Path) -> list[Path]:
    return [mesh for mesh in list_meshes(root) if _get_label_path(mesh).exists()]


def read_scene(mesh: Path) -> Cloud:
    """Reads a mesh's vertices, and only `label` from its label file, whose colors are a palette."""
    cloud, annotation = read_cloud(mesh), read_cloud(_get_label_path(mesh))
    if len(cloud) != len(annotation) or not np.allclose(
        cloud.get_positions(), annotation.get_positions(), 0, MAX_VERTEX_OFFSET, equal_nan=True
    ):
        raise InputError(
            f"{mesh} and {annotation.source} have different vertices. Download both again."
        )
    fields = cloud.fields | {"label": annotation.get_field("label")}
    return dataclasses.replace(cloud, fields=fields, original=None)


def _get_scene_name(mesh: Path, root: Path) -> str:
    """Returns the scan id, after the directory if that names a split."""
    directory, scan_id = mesh.relative_to(root).parts[0], mesh.name.removesuffix(MESH_SUFFIX)
    return f"{directory}/{scan_id}" if discovery.is_split_directory(directory) else scan_id


def _read_split_lists(root: Path) -> dict[str, str]:
    """Returns the split of each listed scan id, or nothing if the lists are absent."""
    for base in root, root.parent:
        for directory in base, base / "splits", base / "Tasks/Benchmark":
            paths = {split: directory / name for split, name in LIST_NAMES.items()}
            if paths[VALIDATION].exists():
                # Validation comes last, so that a scan in both lists is held out.
                return {scan: split for split, path in paths.items() for scan in read_names(path)}
    log_once(f"{root} has no {' and '.join(LIST_NAMES.values())}, which define ScanNet's split.")
    return {}


def load_scenes(root: Path, meshes: list[Path], options: object) -> Clouds:
    """Returns the labeled scenes, with the splits of the benchmark's lists."""
    all_files = {*list_meshes(root), *_find_files(root, LABEL_SUFFIX)}
    unpaired = sorted(all_files - {*meshes, *map(_get_label_path, meshes)})
    log_skipped_files(unpaired, f"a scene needs both *{MESH_SUFFIX} and *{LABEL_SUFFIX}")
    split_by_scan, clouds, unlisted = _read_split_lists(root), {}, []
    missing = set(split_by_scan)
    for name, mesh in discovery.index_files(meshes, root, _get_scene_name).items():
        scan_id = mesh.name.removesuffix(MESH_SUFFIX)
        split = split_by_scan.get(scan_id, UNASSIGNED) if split_by_scan else None
        read, site = functools.partial(read_scene, mesh), scan_id.rpartition("_")[0] or None
        clouds[name] = StoredCloud([mesh, _get_label_path(mesh)], read, split, site, SETTINGS_HINT)
        missing.discard(scan_id)
        if split == UNASSIGNED:
            unlisted.append(mesh)
    log_skipped_files(unlisted, "in neither of ScanNet's lists")
    if missing:
        log_once(f"{root} lacks {len(missing):,} listed scans: {format_names(sorted(missing))}.")
    return clouds

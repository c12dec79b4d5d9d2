"""The layouts of ScanNet, Pointcept and SemanticKITTI, and their published splits."""

import struct

import numpy as np
import plyfile
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.clouds.layouts import discover_clouds
from deep_gcns_tf.errors import InputError
from tests.helpers import make_room

CLASS_NAMES = ["low", "middle", "high"]
PALETTE = np.array([[150, 220, 140], [170, 200, 230], [250, 150, 150]])
SOURCES = [
    dg.PointClouds(class_names=CLASS_NAMES, num_points=64),
    dg.Scenes(class_names=CLASS_NAMES, num_points=256, num_levels=1, voxel_size=0.1),
]
for_each_source = pytest.mark.parametrize("source", SOURCES, ids=["blocks", "scenes"])


def write_ply(path, rows):
    names = ["x", "y", "z", "red", "green", "blue", "label"][: rows.shape[1]]
    types = ["f4"] * 3 + ["u1"] * 3 + ["u2"]
    records = np.rec.fromarrays(rows.T, list(zip(names, types, strict=False)))
    path.parent.mkdir(parents=True, exist_ok=True)
    plyfile.PlyData([plyfile.PlyElement.describe(records, "vertex")]).write(path)


def paint_labels(room):
    return np.column_stack([room[:, :3], PALETTE[room[:, 6].astype(int)], room[:, 6]])


def write_scannet(root, *scan_ids):
    for seed, scan_id in enumerate(scan_ids):
        room, directory = make_room(seed), root / "scans" / scan_id
        write_ply(directory / f"{scan_id}_vh_clean_2.ply", room[:, :6])
        write_ply(directory / f"{scan_id}_vh_clean_2.labels.ply", paint_labels(room))


def write_pointcept(root, *names, label_key="segment"):
    for seed, name in enumerate(names):
        room = make_room(seed)
        (root / name).mkdir(parents=True)
        np.save(root / name / "coord.npy", room[:, :3].astype(np.float32))
        np.save(root / name / "color.npy", room[:, 3:6].astype(np.uint8))
        if label_key:
            labels = np.where(np.arange(len(room)) < 10, -1, room[:, 6]).astype(np.int16)
            np.save(root / name / f"{label_key}.npy", labels[:, None])


def write_kitti(root, *sequences, has_labels=True):
    for sequence in sequences:
        room, directory = make_room(int(sequence)), root / "sequences" / sequence
        (directory / "velodyne").mkdir(parents=True)
        rows = [struct.pack("<4f", *row[:3], row[3] / 255) for row in room]
        (directory / "velodyne/000000.bin").write_bytes(b"".join(rows))
        if has_labels:
            (directory / "labels").mkdir()
            codes = [struct.pack("<I", (40, 50, 10)[int(label)] | 7 << 16) for label in room[:, 6]]
            (directory / "labels/000000.label").write_bytes(b"".join(codes))


def read_clouds(root):
    return {
        name: c.read() for name, c in discover_clouds(dg.Selection(str(root), ""), None).items()
    }


def list_split_names(source, root, test="Area_5_*", validation=""):
    splits = source.load(dg.Selection(str(root), test, validation))
    return {name: split.names for name, split in splits.items()}


def test_discover_clouds_joins_scannet_colors_and_labels(tmp_path):
    write_scannet(tmp_path, "scene0000_00", "scene0001_00")
    clouds = read_clouds(tmp_path / "scans")
    assert list(clouds) == ["scene0000_00", "scene0001_00"]
    np.testing.assert_array_equal(clouds["scene0001_00"].get_colors(), make_room(1)[:, 3:6])
    np.testing.assert_array_equal(clouds["scene0001_00"].get_field("label"), make_room(1)[:, 6])

    write_ply(tmp_path / "scans/scene0001_00/scene0001_00_vh_clean_2.ply", make_room(5)[:, :6])
    with pytest.raises(InputError, match="different vertices"):
        read_clouds(tmp_path)


@for_each_source
@pytest.mark.parametrize("subdirectory", ["", "scans"])
def test_load_uses_scannet_lists(source, subdirectory, tmp_path, log_messages):
    write_scannet(tmp_path, "scene0000_00", "scene0001_00", "scene0002_00")
    write_ply(tmp_path / "scans_test/scene0707_00/scene0707_00_vh_clean_2.ply", make_room(7))
    (tmp_path / "scannetv2_train.txt").write_text("scene0001_00\n")
    (tmp_path / "scannetv2_val.txt").write_text("scene0000_00\n")
    expected = {"train": ["scene0001_00"], "test": ["scene0000_00"]}
    assert list_split_names(source, tmp_path / subdirectory) == expected
    assert any("scene0002_00" in message for message in log_messages)


def test_load_omits_rescans_of_a_held_out_scannet_scene(tmp_path):
    write_scannet(tmp_path, "scene0000_00", "scene0000_01", "scene0001_00")
    assert list_split_names(SOURCES[0], tmp_path, "scene0000_00")["train"] == ["scene0001_00"]


@pytest.mark.parametrize("label_key", ["segment", "segment20"])
@for_each_source
def test_load_holds_out_pointcept_validation_split(source, label_key, tmp_path):
    write_pointcept(tmp_path, "train/a", "train/b", "val/c", "val_chunks/c", label_key=label_key)
    write_pointcept(tmp_path, "test/d", label_key=None)
    splits = source.load(dg.Selection(str(tmp_path), "Area_5_*"))
    assert [split.names for split in splits.values()] == [["train/a", "train/b"], ["val/c"]]
    assert splits["test"].protocol.startswith("the dataset's own validation split")
    expected = [*np.bincount(make_room(2)[10:, 6].astype(int)), 10]
    assert splits["test"].count_labels().tolist() == expected
    assert list_split_names(source, tmp_path, "train/b")["validation"] == ["val/c"]


def test_load_names_pointcept_areas_as_s3dis_does(tmp_path):
    write_pointcept(tmp_path, "Area_1/office_1", "Area_5/office_1")
    expected = {"train": ["Area_1_office_1"], "test": ["Area_5_office_1"]}
    assert list_split_names(SOURCES[0], tmp_path) == expected


@pytest.mark.parametrize("source_class", [dg.PointClouds, dg.Scenes])
def test_load_holds_out_kitti_sequence_08(source_class, tmp_path):
    write_kitti(tmp_path / "dataset", "00", "08", "09")
    write_kitti(tmp_path / "dataset", "11", has_labels=False)
    source = source_class(CLASS_NAMES, label_values=[40, 50, 10], channels=["intensity"])
    expected = {"train": ["00/000000", "09/000000"], "test": ["08/000000"]}
    assert list_split_names(source, tmp_path) == expected
    cloud, room = read_clouds(tmp_path)["08/000000"], make_room(8)
    np.testing.assert_allclose(cloud.get_field("intensity"), room[:, 3] / 255, rtol=1e-6)
    np.testing.assert_array_equal(
        cloud.fields["label"], np.take([40, 50, 10], room[:, 6].astype(int))
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [("velodyne/000000.bin", "expected 16 for each"), ("labels/000000.label", "1,499 labels")],
)
def test_discover_clouds_rejects_truncated_kitti_file(name, message, tmp_path):
    write_kitti(tmp_path, "00")
    path = tmp_path / "sequences/00" / name
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=message):
        read_clouds(tmp_path)


def test_discover_clouds_reports_clouds_outside_split_directories(tmp_path, log_messages):
    for name in "train/a", "test/b", "extra/c", "d":
        write_ply(tmp_path / f"{name}.ply", make_room(0))
    assert list(read_clouds(tmp_path)) == ["test/b", "train/a"]
    assert any("c.ply" in message and "d.ply" in message for message in log_messages)


def count_test_labels(config, root, test="", bindings=()):
    source = Config.load(config, bindings).experiment.source
    counts = source.load(dg.Selection(str(root), test), ["test"])["test"].count_labels()
    return {name: n for name, n in zip([*source.class_names, None], counts, strict=True) if n}


@pytest.mark.parametrize("config", ["pyramid_small.gin", "pyramid_lidar.gin"])
def test_load_names_the_config_that_reads_kitti(config, tmp_path):
    write_kitti(tmp_path, "00", "08")
    with pytest.raises(InputError, match=r"--gin_file=pyramid_semantic_kitti\.gin"):
        count_test_labels(config, tmp_path)
    expected = zip(
        ["road", "building", "car"], np.bincount(make_room(8)[:, 6].astype(int)), strict=True
    )
    assert count_test_labels("pyramid_semantic_kitti.gin", tmp_path) == dict(expected)


def test_load_names_the_config_that_reads_scannet(tmp_path):
    write_scannet(tmp_path, "scene0000_00", "scene0001_00")
    room = make_room(0)
    room[:, 6] = np.tile([1, 39, 40, 50, 149], 300)
    write_ply(tmp_path / "scans/scene0000_00/scene0000_00_vh_clean_2.labels.ply", room)
    with pytest.raises(InputError, match=r"--gin_file=pyramid_scannet\.gin"):
        count_test_labels("pyramid_small.gin", tmp_path, "scene0000_00")
    expected = {"wall": 300, "otherfurniture": 300, None: 900}
    assert count_test_labels("pyramid_scannet.gin", tmp_path, "scene0000_00") == expected


def test_load_names_the_settings_that_read_pointcept(tmp_path):
    write_pointcept(tmp_path, "train/a", "val/b")
    np.save(tmp_path / "val/b/segment.npy", np.tile([0, 19, -1], 500))
    with pytest.raises(InputError, match=r"pyramid_scannet\.gin .*LABEL_VALUES=None"):
        count_test_labels("pyramid_small.gin", tmp_path)
    bindings = "LABEL_VALUES=None", "IGNORED_LABELS=[]"
    expected = {"wall": 500, "otherfurniture": 500, None: 500}
    assert count_test_labels("pyramid_scannet.gin", tmp_path, bindings=bindings) == expected

"""Tests the layouts of public shape datasets, on generated files."""

import json
import tracemalloc

import h5py
import numpy as np
import pytest
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.shapes import resampled

RNG = np.random.default_rng(0)


def load_splits(source, path, test="", validation=""):
    return source.load(dg.Selection(str(path), test, validation))


def count_shapes(splits):
    return {name: len(split) for name, split in splits.items()}


def make_rod(count=64):
    """Returns points that extend ten times as far along y as along the other axes."""
    return RNG.uniform(-1, 1, (count, 3)) * [0.1, 1, 0.1]


def get_long_axis(split):
    return "xyz"[np.ptp(split.samples[0], axis=0).argmax()]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_rows(path, rows, delimiter=" "):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%.6f", delimiter)


def sort_by_farthest_point(points):
    order, distances = [0], np.full(len(points), np.inf)
    while len(order) < len(points):
        distances = np.minimum(distances, np.linalg.norm(points - points[order[-1]], axis=1))
        order.append(distances.argmax())
    return points[order]


@pytest.fixture
def modelnet(tmp_path):
    root, classes = tmp_path / "release", ["tv_stand", "bed", "cup"]
    for name in classes:
        for index in 1, 2, 3:
            rows = np.hstack([sort_by_farthest_point(make_rod()), np.tile([0, 1, 0], (64, 1))])
            write_rows(root / name / f"{name}_000{index}.txt", rows, ",")
    for variant, names in {"modelnet40": classes, "modelnet10": classes[:2]}.items():
        write_text(root / f"{variant}_shape_names.txt", "\r\n".join(names))
        for split, indices in {"train": "13", "test": "2"}.items():
            lines = [f"{name}_000{index}\n" for name in names for index in indices]
            write_text(root / f"{variant}_{split}.txt", "".join(lines))
    write_text(root / "filelist.txt", "bed/bed_0001.txt\n" * 10_000)
    return root


def test_shapes_load_reads_resampled_modelnet_with_listed_split_and_classes(modelnet):
    write_text(modelnet.with_suffix(".zip"), "")
    splits = load_splits(dg.Shapes(num_points=16), modelnet.parent)
    test = splits["test"]
    assert count_shapes(splits) == {"train": 6, "test": 3}
    assert test.names == ["test/tv_stand/tv_stand_0002", "test/bed/bed_0002", "test/cup/cup_0002"]
    assert test.schema.class_names == ["tv_stand", "bed", "cup"]
    subset = load_splits(dg.Shapes(), modelnet / "modelnet10_train.txt", validation="*3")
    assert count_shapes(subset) == {"train": 2, "validation": 2, "test": 2}
    assert subset["test"].schema.class_names == ["tv_stand", "bed"]


def test_shapes_load_reads_resampled_modelnet_once(modelnet, monkeypatch):
    expected = load_splits(dg.Shapes(), modelnet)["train"]
    monkeypatch.setattr(resampled, "_read_shape", lambda *arguments: pytest.fail("Not cached."))
    actual = load_splits(dg.Shapes().as_trained(expected.schema), modelnet)["train"]
    assert actual.fingerprint() == expected.fingerprint()


def test_shapes_load_samples_whole_file_unless_in_farthest_point_order(modelnet):
    points = make_rod(6000)
    write_rows(modelnet / "tv_stand/tv_stand_0002.txt", points[points[:, 1].argsort()], ",")
    samples = load_splits(dg.Shapes(num_points=16), modelnet)["test"].samples
    assert np.ptp(samples[0][:, 0]) == pytest.approx(0.2, abs=0.02)  # The first third gives 0.55.
    stored = np.loadtxt(modelnet / "bed/bed_0002.txt", delimiter=",")
    assert np.corrcoef(samples[1][:, 2], stored[:, 1])[0, 1] == pytest.approx(1)


def test_shapes_load_uses_published_up_axis_unless_up_is_set(modelnet):
    test = load_splits(dg.Shapes(), modelnet)["test"]
    assert get_long_axis(test) == "z" and dg.Shapes().as_trained(test.schema).up == "y"
    assert get_long_axis(load_splits(dg.Shapes(up="z"), modelnet)["test"]) == "y"


@pytest.mark.parametrize(
    ("lines", "message"),
    [("bed_0009", "bed_0009.txt, which is missing"), ("bed_0001", "bed_0001 is in .* and ")],
)
def test_shapes_load_rejects_invalid_split_list(modelnet, lines, message):
    write_text(modelnet / "modelnet40_test.txt", lines)
    with pytest.raises(dg.InputError, match=message):
        load_splits(dg.Shapes(), modelnet)


def write_hdf5(path, count=4, **arrays):
    defaults = {"data": [make_rod() for _ in range(count)], "label": np.arange(count) % 2}
    with h5py.File(path, "w") as file:
        file.update(defaults | arrays)


def write_shapenet_part(root, layout, synsets=("02773838", "04379243")):
    """Writes bags, with parts 4 and 5, and tables, with 47 and 48. The upper part is the second."""
    for synset, first_id in zip(synsets, (4, 47), strict=True):
        for stem in "abcde":
            points = make_rod()
            is_upper = points[:, 1] > points[:, 1].mean()
            if layout == "text":
                rows = np.column_stack([points, points, first_id + is_upper])
                write_rows(root / synset / f"{stem}.txt", rows)
            else:
                write_rows(root / synset / f"points/{stem}.pts", points)
                write_rows(root / synset / f"points_label/{stem}.seg", 1 + is_upper)
    write_text(root / "synsetoffset2category.txt", "Bag\t{}\nTable\t{}\n".format(*synsets))
    # As in the release, one shape is in two lists. `e` is in none, and `f` is missing.
    for split, stems in {"train": "abdf", "val": "c", "test": "d"}.items():
        names = [f"shape_data/{synset}/{stem}" for synset in synsets for stem in stems]
        write_text(root / f"train_test_split/shuffled_{split}_file_list.json", json.dumps(names))


@pytest.mark.parametrize("layout", ["text", "pts"])
def test_parts_load_reads_shapenet_part_with_published_split(tmp_path, layout, capsys):
    write_shapenet_part(tmp_path, layout)
    splits = load_splits(dg.Parts(num_points=64), tmp_path)
    assert count_shapes(splits) == {"train": 4, "validation": 2, "test": 2}
    assert splits["test"].names == ["test/Bag/d", "test/Table/d"]
    assert splits["test"].schema.class_names == ["4", "5", "47", "48"]
    points, labels = splits["test"].batch([0, 1])
    np.testing.assert_array_equal(labels, (points[..., 2] > 0) + np.array([[0], [2]]))
    assert splits["test"].count_labels().tolist() == [*np.bincount(labels.ravel()), 0]
    output = capsys.readouterr().out
    assert "Skipped 2 files" in output and "lacks 2 of its 10" in output

    assert load_splits(dg.Parts(), tmp_path / "04379243")["test"].schema.class_names == ["47", "48"]
    assert load_splits(dg.Shapes(), tmp_path)["train"].count_labels().tolist() == [2, 2, 0]


def test_parts_load_separates_part_ids_of_unpublished_categories(tmp_path):
    write_shapenet_part(tmp_path, "pts", synsets=("first", "second"))
    assert load_splits(dg.Parts(), tmp_path)["test"].schema.class_names == ["0", "1", "2", "3"]
    write_text(tmp_path / "first/points_label/a.seg", "1\n2\n")
    with pytest.raises(dg.InputError, match=r"a\.seg has 2 labels for 64 points"):
        load_splits(dg.Parts(), tmp_path)


def test_parts_load_reads_shapenet_part_hdf5_from_file_lists(tmp_path):
    for count, split in enumerate(["test", "val", "train"], 2):
        write_hdf5(tmp_path / f"shard{count}.h5", count, pid=RNG.choice([4, 47], (count, 64)))
        write_text(tmp_path / f"{split}_hdf5_file_list.txt", f"shard{count}.h5\n")
    splits = load_splits(dg.Parts(), tmp_path)
    assert count_shapes(splits) == {"train": 4, "validation": 3, "test": 2}
    assert splits["test"].schema.class_names == ["4", "47"] and get_long_axis(splits["test"]) == "z"


@pytest.mark.parametrize(
    "names",
    [
        ["{}_objectdataset.h5", "{}_objectdataset_augmented25rot.h5"],
        ["modelnet10_{}0.h5", "modelnet40_{}0.h5"],
    ],
)
def test_shapes_load_requires_choice_of_hdf5_variant(tmp_path, names):
    for count, name in zip((2, 4), names, strict=True):
        write_hdf5(tmp_path / name.format("training"), 2 * count)
        write_hdf5(tmp_path / name.format("test"), count)
    chosen = tmp_path / names[1].format("training")
    with pytest.raises(dg.InputError, match=f"2 variants.*--data: .*{chosen.name}"):
        load_splits(dg.Shapes(), tmp_path)
    assert count_shapes(load_splits(dg.Shapes(), chosen)) == {"train": 8, "test": 4}
    assert len(load_splits(dg.Shapes(legacy_reader=True), tmp_path)["test"]) == 6


def test_shapes_load_shuffles_hdf5_points_in_scan_order(tmp_path):
    points = np.sort([make_rod(512) for _ in range(4)], axis=1)
    for split in "train", "test":
        write_hdf5(tmp_path / f"{split}.h5", data=points)
    inputs = load_splits(dg.Shapes(num_points=64), tmp_path)["test"].batch([0]).inputs
    assert np.ptp(inputs[0, :, 1]) > 1.5


@pytest.mark.parametrize("label_count", [4, 80_000])
def test_shapes_load_rejects_declared_hdf5_size_before_allocation(tmp_path, label_count):
    write_hdf5(tmp_path / "test.h5")
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file.create_dataset("data", (80_000, 2048, 3), "f4", chunks=(1, 2048, 3))[0] = 1
        file["label"] = np.zeros(label_count, np.uint8)
    tracemalloc.start()
    try:
        with pytest.raises(dg.InputError, match="declares 80,000 shapes"):
            load_splits(dg.Shapes(), tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def write_meshes(root, directories, suffix=".off"):
    for directory in directories:
        (root / directory).mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(RNG.uniform(1, 2, 3)).export(root / directory / f"a{suffix}")


def list_classes(split):
    return [split.schema.class_names[label] for label in split.labels]


def test_shapes_load_reads_stl_and_underscore_class_and_reports_other_files(tmp_path, log_messages):
    write_meshes(tmp_path, ["_other/train", "_other/test", "box/train", "__MACOSX/test"])
    write_meshes(tmp_path, ["box/train", "box/test"], ".stl")
    write_text(tmp_path / "box/train/b.fbx", "")
    splits = load_splits(dg.Shapes(), tmp_path)
    assert list_classes(splits["train"]) == list_classes(splits["test"]) == ["_other", "box"]
    skipped = [message for message in log_messages if message.startswith("Skipped 1 file")]
    assert len(skipped) == 2 and "train/a.stl" in skipped[0] and "b.fbx" in skipped[1]


@pytest.mark.parametrize("template", ["{name}/{split}", "{split}/{name}"])
@pytest.mark.parametrize("names", [["car", "test", "train"], ["train", "valid"]])
def test_shapes_load_accepts_classes_named_like_splits(tmp_path, template, names):
    directories = [template.format(name=n, split=s) for n in names for s in ("train", "test")]
    write_meshes(tmp_path, directories)
    splits = load_splits(dg.Shapes(), tmp_path)
    assert {name: list_classes(split) for name, split in splits.items()} == {
        "train": names,
        "test": names,
    }


def test_shapes_load_accepts_class_named_valid_without_split_directories(tmp_path):
    for name in "valid/a", "valid/b", "invalid/a", "invalid/b":
        write_rows(tmp_path / f"{name}.xyz", make_rod())
    splits = load_splits(dg.Shapes(), tmp_path, test="*b")
    assert count_shapes(splits) == {"train": 2, "test": 2}
    assert splits["train"].schema.class_names == ["invalid", "valid"]


def test_shapes_load_with_legacy_reader_keeps_classes_and_fans(tmp_path):
    dart = "OFF\n4 1 0\n0 0 0\n2 3 0\n4 0 0\n2 4 0\n4 0 1 2 3\n"
    fan = dart.replace("4 1 0", "4 2 0").replace("4 0 1 2 3", "3 0 1 2\n3 0 2 3")
    for name, text in {"dart": dart, "fan": fan, "_other": fan}.items():
        write_text(tmp_path / name / "test/a.off", text)
    write_meshes(tmp_path, ["box/test"], ".stl")
    test = load_splits(dg.Shapes(legacy_reader=True), tmp_path)["test"]
    assert list_classes(test) == ["dart", "fan"]
    np.testing.assert_array_equal(*test.samples)


def load_arrays(source, labels, **replacements):
    names = ["train/a", "train/b", "train/c", "test/d"]
    data = {n: {"positions": make_rod(), "label": y} for n, y in zip(names, labels, strict=True)}
    data["train/b"] |= replacements
    return source.load(dg.Selection("", "").with_overrides(data))


@pytest.mark.parametrize(
    ("label", "message"),
    [("\x1b[31mcup", "control character"), (np.nan, "label nan"), (-1, "label -1"), (0.5, "0.5")],
)
def test_shapes_load_rejects_label_that_is_not_class(label, message):
    with pytest.raises(dg.InputError, match=message):
        load_arrays(dg.Shapes(), ["cup", label, "bed", "cup"])


def test_shapes_load_merges_equal_labels_of_different_types():
    splits = load_arrays(dg.Shapes(), [1, np.float32(1), b"cup", "cup"])
    assert splits["test"].schema.class_names == ["cup", "1"]


def test_parts_load_counts_nan_as_unlabeled_and_rejects_overflow():
    labels = np.repeat([3, 7, np.nan, -1], 16)
    assert load_arrays(dg.Parts(), [labels] * 4)["test"].count_labels().tolist() == [16, 16, 32]
    with pytest.raises(dg.InputError, match="Use integers up to"):
        load_arrays(dg.Parts(), [labels] * 4, label=np.full(64, 2**32 + 3))
    with pytest.raises(dg.InputError, match="contains 'leg'"):
        dg.Parts(class_names=["3", "7", "leg"])


def test_shapes_load_rejects_sparse_training_shape():
    with pytest.raises(dg.InputError, match=r"too few points: train/b\. The first has 4, where"):
        load_arrays(dg.Shapes(), "abab", positions=make_rod(4))


def test_shapes_load_warns_of_uneven_training_shape(tmp_path, capsys):
    for name in "a/train/1", "b/train/1", "a/test/1":
        write_rows(tmp_path / f"{name}.xyz", make_rod())
    write_rows(tmp_path / "b/train/2.xyz", np.vstack([make_rod(32), make_rod(32) / 100]))
    load_splits(dg.Shapes(), tmp_path)
    assert "as a mesh's vertices do: train/b/2." in capsys.readouterr().out


def test_compute_identities_does_not_depend_on_class_or_sample_size(tmp_path):
    write_meshes(tmp_path, ["a/test", "b/test"])
    expected = load_splits(dg.Shapes(), tmp_path)["test"].compute_identities()
    (tmp_path / "a").rename(tmp_path / "c")
    actual = load_splits(dg.Shapes(num_points=4096), tmp_path)["test"].compute_identities()
    assert actual["test/c/a"] == expected["test/a/a"] != expected["test/b/a"]


def test_shapes_load_reports_that_mesh_up_overrides_up(tmp_path, log_messages):
    for name in "a/train", "b/train", "a/test":
        write_text(
            tmp_path / name / "rod.obj", trimesh.creation.box((1, 1, 10)).export(None, "obj")
        )
    assert get_long_axis(load_splits(dg.Shapes(up="y", mesh_up="z"), tmp_path)["train"]) == "z"
    assert "Up axis: y in clouds (UP), and z in meshes (MESH_UP)." in log_messages

"""The discovery rules that all kinds of data share, and the names that each layout gives."""

import numpy as np
import pytest
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.clouds import layouts as cloud_layouts
from deep_gcns_tf.datasets.discovery import Layout
from deep_gcns_tf.datasets.graphs.layouts import ReadOptions, discover_graphs
from deep_gcns_tf.datasets.shapes import layouts as shape_layouts

GRAPH_OPTIONS = ReadOptions(None, False, False, False, None)
CONTENTS = {
    ".off": trimesh.creation.box().export(file_type="off"),
    ".vseg": "1\n2\n" * 4,
    "nodes.csv": "id,label\na,cat\nb,dog\n",
    "edges.csv": "source,target\na,b\n",
}


def list_cloud_names(selection):
    return list(cloud_layouts.discover_clouds(selection, None))


def list_shape_names(selection):
    return list(dg.Shapes().discover_shapes(selection))


def list_part_names(selection):
    return list(dg.Parts().discover_shapes(selection))


def list_graph_names(selection):
    return [graph.name for graph in discover_graphs(selection, GRAPH_OPTIONS)]


def write_dataset(root, file_names):
    """Writes the space-separated files. Clouds and shapes are listed without being parsed."""
    for name in file_names.split():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CONTENTS.get(path.name, CONTENTS.get(path.suffix, "")))
    return dg.Selection(str(root), "")


DATASETS = {
    list_cloud_names: ("b.npy a.npy", ["a", "b"]),
    list_shape_names: ("cup/train/a.off bed/test/b.off", ["test/bed/b", "train/cup/a"]),
    list_graph_names: ("shapes/a.off labels/a.vseg", ["shapes/a"]),
}
for_each_kind = pytest.mark.parametrize("list_names", DATASETS)


@for_each_kind
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "No data is named"),
        ("<memory>", "was in memory"),
        ("{}/missing", "missing does not exist.*--data=synthetic"),
        ("{}/missing.npz", "missing.npz does not exist"),
        ("{}/data.zip", "data.zip is a file .unpack it"),
        ("{}", "contains no .* Pass as --data one of"),
    ],
)
def test_discover_dataset_rejects_paths_without_data(list_names, path, message, tmp_path):
    write_dataset(tmp_path, "data.zip")
    with pytest.raises(dg.InputError, match=message):
        list_names(dg.Selection(path.format(tmp_path), ""))


@for_each_kind
def test_discover_dataset_ignores_directory_named_synthetic(list_names, tmp_path, monkeypatch):
    file_names, names = DATASETS[list_names]
    write_dataset(tmp_path / "synthetic", file_names)
    monkeypatch.chdir(tmp_path)
    generated_names = list_names(dg.Selection("synthetic", ""))
    assert generated_names and not set(generated_names) & set(names)


@pytest.mark.parametrize(
    ("list_names", "data", "expected"),
    [
        (list_cloud_names, {name: {"positions": np.eye(3)} for name in "ba"}, ["a", "b"]),
        (list_shape_names, {name: {"label": "cup"} for name in "ba"}, ["b", "a"]),
        (list_part_names, [{}, {}], ["0", "1"]),
    ],
)
def test_discover_dataset_assigns_names_to_in_memory_examples(list_names, data, expected):
    assert list_names(dg.Selection("", "").with_overrides(data)) == expected


@for_each_kind
def test_locate_dataset_descends_into_unpacked_archive(list_names, tmp_path):
    file_names, expected = DATASETS[list_names]
    assert list_names(write_dataset(tmp_path / "archive", file_names)) == expected
    write_dataset(tmp_path / "__MACOSX", file_names)
    assert list_names(dg.Selection(str(tmp_path), "")) == expected


@pytest.mark.parametrize(
    ("list_names", "file_name"),
    [(list_cloud_names, "a.npy"), (list_shape_names, "train.h5"), (list_graph_names, "nodes.csv")],
)
def test_locate_dataset_rejects_several_datasets(list_names, file_name, tmp_path):
    with pytest.raises(dg.InputError, match=r"several datasets.*first, .*second\.$"):
        list_names(write_dataset(tmp_path, f"first/{file_name} second/{file_name}"))


@pytest.mark.parametrize("list_names", [list_cloud_names, list_shape_names, list_part_names])
def test_index_files_rejects_duplicate_names(list_names, tmp_path):
    with pytest.raises(dg.InputError, match=r"a\.npy and .*a\.ply are both named 'a'"):
        list_names(write_dataset(tmp_path, "a.npy a.ply"))


@pytest.mark.parametrize(
    ("list_names", "file_names", "expected"),
    [
        (list_cloud_names, "train/a.npy Test/b.npy c.npy", "Test/b train/a"),
        (list_cloud_names, "train/a.npy c.npy", "c"),
        (list_cloud_names, "train/a.npy", "a"),
        (list_cloud_names, "c.npy s3dis/Area_1/hall/Annotations/wall_1.txt", "Area_1_hall"),
        (list_cloud_names, "scans/c.npy scans/old/a.h5", "c"),
        (list_shape_names, "Train/cup/a.off bed/TEST/b.npy", "test/bed/b train/cup/a"),
        (list_part_names, "train/a.off train/a.vseg", "train/a"),
        (list_part_names, "chairs/a.npy README.md", "chairs/a"),
        (list_graph_names, "chairs/a.off chairs/a.vseg", "chairs/a"),
    ],
)
def test_discover_dataset_preserves_names_of_stored_runs(
    list_names, file_names, expected, tmp_path
):
    assert list_names(write_dataset(tmp_path, file_names)) == expected.split()


def test_discover_clouds_rejects_graph_directory(tmp_path):
    with pytest.raises(dg.InputError, match="contains a graph"):
        list_cloud_names(write_dataset(tmp_path, "nodes.csv edges.csv"))


def test_read_listed_classes_reads_from_dataset_root(tmp_path):
    selection = write_dataset(tmp_path, "modelnet.zip modelnet/train.h5")
    (tmp_path / "modelnet/shape_names.txt").write_text("cup\nbed\n")
    assert shape_layouts.read_listed_classes(selection) == ["cup", "bed"]


def test_discover_clouds_uses_added_layout(tmp_path, monkeypatch):
    def load_scans(root, files, options):
        return {file.stem: file for file in files}

    layout = Layout("scans", lambda root: sorted(root.glob("*.scan")), load_scans)
    monkeypatch.setattr(cloud_layouts, "LAYOUTS", [*cloud_layouts.LAYOUTS, layout])
    assert list_cloud_names(write_dataset(tmp_path, "archive/a.scan")) == ["a"]

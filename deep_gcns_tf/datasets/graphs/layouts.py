"""The layouts of graph datasets."""

from collections.abc import Callable
from pathlib import Path

from deep_gcns_tf.datasets.discovery import DatasetKind, Layout
from deep_gcns_tf.datasets.graphs import meshes, synthetic
from deep_gcns_tf.datasets.graphs.leakage import remove_leaking_features
from deep_gcns_tf.datasets.selection import Selection, is_filesystem_path
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs import array_dict, csv_tables, npz_archive, ogb, planetoid, tu_dataset
from deep_gcns_tf.io.graphs.arrays import GraphArrays
from deep_gcns_tf.io.graphs.graph import Graph
from deep_gcns_tf.io.graphs.options import ReadOptions
from deep_gcns_tf.io.meshes import MESH_SUFFIXES


def _build_graphs(arrays: GraphArrays, options: ReadOptions) -> list[Graph]:
    graphs = arrays.to_graphs(options.directed, bool(options.edge_features), options.class_names)
    if options.with_labels and options.feature_columns is None:
        return remove_leaking_features(graphs, arrays.source)
    return graphs


def _choose_name(name: str | None, names: list[str], root: Path) -> str:
    """Returns `name`, which must be among `names`, or else the only one of them."""
    if name not in names and (name or len(names) > 1):
        raise InputError(f"Graphs.name is {name!r}, but {root} needs one of {names}.")
    return name or names[0]


def _load_arrays(data: object, options: ReadOptions) -> list[Graph]:
    return _build_graphs(array_dict.parse_arrays(data, options), options)


def _generate_graphs(options: ReadOptions) -> list[Graph]:
    if options.whole_graphs:
        return synthetic.generate_families()
    return [synthetic.generate_communities()]


def _load_npz(path: Path, _: bool, options: ReadOptions) -> list[Graph]:
    return _build_graphs(npz_archive.read_graphs(path, options), options)


def _load_tables(root: Path, _: Path, options: ReadOptions) -> list[Graph]:
    return _build_graphs(csv_tables.read_graphs(root, options), options)


def _load_ogb(root: Path, _: bool, options: ReadOptions) -> list[Graph]:
    split_names = ogb.list_splits(root) if options.with_labels else []
    split_name = _choose_name(options.name, split_names, root) if split_names else None
    return _build_graphs(ogb.read_graphs(root, options, split_name), options)


def _load_tu_dataset(root: Path, directory: Path, options: ReadOptions) -> list[Graph]:
    name = _choose_name(options.name, tu_dataset.list_names(directory), root)
    return _build_graphs(tu_dataset.read_graphs(directory, name, options), options)


def _load_planetoid(root: Path, directory: Path, options: ReadOptions) -> list[Graph]:
    name = _choose_name(options.name, planetoid.list_names(directory), root)
    return [planetoid.read_graph(directory, name)]


def _load_mesh(path: Path, _: bool, options: ReadOptions) -> list[Graph]:
    return [meshes.read_mesh(path, path.stem, use_fans=options.legacy_reader)]


def _load_meshes(root: Path, _: list[Path], options: ReadOptions) -> list[Graph]:
    return meshes.read_mesh_directory(root, use_fans=options.legacy_reader)


def _match_raw_directory(list_names: Callable[[Path], list[str]]) -> Callable[[Path], Path | None]:
    """Returns a function that finds datasets in a root, or in its `raw/`, as PyG stores them."""
    return lambda root: next(filter(list_names, [root, root / "raw"]), None)


def _match_suffix(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes and not path.is_dir()


LAYOUTS = [
    Layout("an .npz file", _match_suffix(".npz"), _load_npz),
    Layout(
        "a directory with nodes.csv and edges.csv",
        lambda root: csv_tables.find_table(root, "nodes"),
        _load_tables,
    ),
    Layout("an OGB directory", ogb.contains_graphs, _load_ogb),
    Layout("a TUDataset directory", _match_raw_directory(tu_dataset.list_names), _load_tu_dataset),
]
NODE_LAYOUTS = [  # These cannot label whole graphs.
    Layout("a mesh", _match_suffix(*MESH_SUFFIXES), _load_mesh),
    Layout(
        "Planetoid's ind.* files (github.com/tkipf/gcn)",
        _match_raw_directory(planetoid.list_names),
        _load_planetoid,
    ),
    Layout("labeled meshes", meshes.list_meshes, _load_meshes),
]


def _make_dataset_kind(whole_graphs: bool) -> DatasetKind:
    layouts = LAYOUTS if whole_graphs else LAYOUTS + NODE_LAYOUTS
    return DatasetKind("graphs", layouts, _load_arrays, _generate_graphs)


def discover_graphs(selection: Selection, options: ReadOptions) -> list[Graph]:
    """Returns the graphs that `selection` names, as they are stored."""
    return _make_dataset_kind(options.whole_graphs).discover_dataset(selection, options)


def has_named_datasets(path: str, whole_graphs: bool) -> bool:
    """Returns whether `path` has datasets or splits that `Graphs.name` selects from."""
    if not is_filesystem_path(path):
        return False
    root, layout, _ = _make_dataset_kind(whole_graphs).locate_dataset(Path(path))
    if layout.load is _load_ogb:
        return bool(ogb.list_splits(root))
    return layout.load in (_load_tu_dataset, _load_planetoid)


def list_dataset_files(path: Path, whole_graphs: bool) -> list[Path]:
    """Returns the entries of the dataset's root, and of OGB's subdirectories."""
    root, _, _ = _make_dataset_kind(whole_graphs).locate_dataset(path)
    patterns = "*", "raw/*", "split/*/*"
    return [file for pattern in patterns for file in root.glob(pattern) if file.exists()]

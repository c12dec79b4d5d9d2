"""Reads Cora, Citeseer and Pubmed from the files `ind.<name>.*` of Yang et al. (2016)."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.graphs.arrays import MAX_UNVERIFIED_COUNT
from deep_gcns_tf.io.graphs.edges import Edges
from deep_gcns_tf.io.graphs.graph import UNLABELED, Graph
from deep_gcns_tf.utils.constants import TEST, TRAIN, VALIDATION

VALIDATION_NODE_COUNT = 500


class _StoredMatrix:
    """Receives a pickled CSR matrix's attributes, so that they are validated before use."""

    def to_csr_array(self) -> scipy.sparse.csr_array:
        state = vars(self)
        arrays = state["data"], state["indices"], state["indptr"]
        if state["_shape"][1] > len(state["data"]) + MAX_UNVERIFIED_COUNT:
            raise ValueError(f"it claims the shape {state['_shape']} for few values")
        matrix = scipy.sparse.csr_array(arrays, state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


def _encode_latin1(text: str, _encoding: str) -> bytes:
    """Rebuilds bytes for pickle protocols before 3, ignoring the codec that the file names."""
    return text.encode("latin1")


def _rebuild_array(buffer: bytes, dtype: np.dtype, shape: tuple, order: Any) -> np.ndarray:
    """Rebuilds an array for pickle protocol 5."""
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


_ALLOWED_GLOBALS = {
    ("_codecs", "encode"): _encode_latin1,
    ("__builtin__", "bytes"): lambda: b"",
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
    ("collections", "defaultdict"): collections.defaultdict,
    ("numpy", "dtype"): np.dtype,
    # An array starts empty whatever shape the file passes. NumPy then checks its state's size.
    ("numpy", "ndarray"): None,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0, np.int8),
    ("numpy.core.multiarray", "scalar"): np.int64(0).__reduce__()[0],
    ("numpy.core.numeric", "_frombuffer"): _rebuild_array,
    ("scipy.sparse.csr", "csr_array"): _StoredMatrix,
    ("scipy.sparse.csr", "csr_matrix"): _StoredMatrix,
}


def _load_pickle(path: Path) -> Any:
    class RestrictedUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            key = module.replace("._", "."), name  # Newer NumPy and SciPy have `_core` and `_csr`.
            if key not in _ALLOWED_GLOBALS:
                raise InputError(
                    f"{path} references {module}.{name}, but a Planetoid file has only arrays. "
                    "Nothing in it was executed. Download it again."
                )
            return _ALLOWED_GLOBALS[key]

    with translate_read_errors(path, "a Planetoid file"), path.open("rb") as file:
        value = RestrictedUnpickler(file, encoding="latin1").load()  # Python 2 wrote them.
        return value.to_csr_array() if isinstance(value, _StoredMatrix) else value


def list_names(directory: Path) -> list[str]:
    return sorted(path.name.split(".")[1] for path in directory.glob("ind.*.graph"))


def _decode_labels(one_hot: np.ndarray, nodes: np.ndarray, source: Path) -> np.ndarray:
    """Converts one-hot rows to labels. A row of zeros is an unlabeled node."""
    counts = (one_hot > 0).sum(axis=1)
    if counts.max() > 1:
        node = nodes[counts.argmax()]
        raise InputError(f"{source} gives node {node} {counts.max()} classes. Keep one.")
    return np.where(counts == 1, one_hot.argmax(axis=1).astype(str), UNLABELED)


def read_graph(directory: Path, name: str) -> Graph:
    """Reads the graph with its standard train, validation and test split."""
    keys = "y", "allx", "ally", "tx", "ty", "graph"
    paths = (directory / f"ind.{name}.{key}" for key in keys)
    y, allx, ally, tx, ty, neighbors = map(_load_pickle, paths)
    source = directory / f"ind.{name}.*"
    with translate_read_errors(source, "a Planetoid dataset"):
        test_nodes = np.array((directory / f"ind.{name}.test.index").read_text().split(), int)
        # Citeseer has nodes that no file describes. They get zero features and no label.
        row_counts = [allx.shape[0], tx.shape[0]]
        if [len(ally), len(ty)] != row_counts or len(test_nodes) != len(ty):
            raise ValueError("its features, labels and test indices differ in length")
        nodes = np.concatenate([np.arange(len(ally)), test_nodes])
        node_count = max(len(neighbors), nodes.max() + 1)
        if node_count > len(neighbors) + len(nodes) + MAX_UNVERIFIED_COUNT:
            raise ValueError(f"test.index names node {nodes.max()}, of about {len(neighbors):,}")
        if nodes.min() < 0 or len(np.unique(nodes)) < len(nodes):
            raise ValueError("test.index has a negative, repeated or training node")
        entries = scipy.sparse.vstack([allx, tx]).tocoo()
        indices, shape = (nodes[entries.row], entries.col), (node_count, entries.shape[1])
        features = scipy.sparse.csr_array((entries.data, indices), shape, np.float32)
        labels = np.full(node_count, UNLABELED, object)
        labels[nodes] = _decode_labels(np.concatenate([ally, ty]), nodes, source)
        splits = np.full(node_count, "", object)
        splits[: len(y)], splits[len(y) : len(y) + VALIDATION_NODE_COUNT] = TRAIN, VALIDATION
        splits[test_nodes] = TEST
        edges = np.array([(node, target) for node in neighbors for target in set(neighbors[node])])
        return Graph(name, features, Edges.from_pairs(edges, node_count), labels, splits)

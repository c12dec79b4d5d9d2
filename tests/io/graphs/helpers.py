"""Writes and loads small graphs."""

import contextlib
import tracemalloc

from deep_gcns_tf.datasets.graphs.layouts import discover_graphs
from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.io.graphs.options import ReadOptions

NODES = "id,label,split,size,age\na,cat,train,1,5\nb,dog,Train,2,6\nc,,,3,7\nd,cat,test,4,8\n"
EDGES = "source,target,weight\na,b,2\nb,a,2\nb,c,1\nb,c,0.5\n"


def write_tables(directory, nodes=NODES, edges=EDGES):
    (directory / "nodes.csv").write_text(nodes)
    (directory / "Edges.CSV").write_text(edges)
    return directory


def load_splits(path, **settings):
    return Graphs(**settings).load(Selection(str(path), ""))


def write_files(directory, texts):
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_graphs(data, **options):
    """Reads a path or a dict of arrays, without encoding it."""
    return discover_graphs(Selection("", "").with_overrides(data), ReadOptions(**options))


def list_labels(graphs):
    return [label for graph in graphs for label in graph.labels.tolist()]


@contextlib.contextmanager
def limit_allocation(max_bytes=10_000_000):
    """Asserts that the block's peak allocation, including NumPy's, is below `max_bytes`."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()

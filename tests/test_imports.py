"""Rules on imports that the contracts in `pyproject.toml` do not cover."""

import ast
import graphlib

import grimp

from tests.helpers import ROOT

PRIVATE_PACKAGES = "keras.src", "tensorflow.python", "tensorflow.compiler", "numba.core"
NAMED_TUPLE_API = {"_asdict", "_fields", "_replace"}


def find_private_uses(source):
    """Yields each private library import, and each private attribute defined elsewhere."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (n for n in names if n.startswith((*PRIVATE_PACKAGES, "unittest")))
        elif isinstance(node, ast.Attribute) and node.attr not in NAMED_TUPLE_API:
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            if (
                is_private
                and ast.unparse(node.value) != "self"
                and f"def {node.attr}(" not in source
            ):
                yield ast.unparse(node)


def test_import_graph_has_no_cycle():
    graph = grimp.build_graph("deep_gcns_tf", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_find_private_uses_detects_imports_and_attributes():
    source = "from unittest import mock\nimport keras.src.ops\nmodel._layers, self._cache"
    assert set(find_private_uses(source)) == {"unittest.mock", "keras.src.ops", "model._layers"}


def test_find_private_uses_is_empty_outside_compat():
    paths = [path for path in ROOT.glob("deep_gcns_tf/**/*.py") if path.parent.name != "compat"]
    assert [(p.name, use) for p in paths for use in find_private_uses(p.read_text())] == []

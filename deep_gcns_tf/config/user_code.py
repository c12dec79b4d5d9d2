"""Finds and reads the user's modules that a config imports, without executing them."""

import ast
import contextlib
import importlib.util
import inspect
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from deep_gcns_tf.compat.gin_internals import is_literal
from deep_gcns_tf.transforms.transform import Transform

_LIBRARIES = [
    Path(__file__).parents[1].resolve(),
    *(Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")),
]


def is_library_path(path: str | Path) -> bool:
    """Returns whether a file belongs to this package, to Python or to an installed package."""
    path = Path(path).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARIES))


def is_from_library(class_or_function: Any) -> bool:
    path = getattr(sys.modules.get(class_or_function.__module__), "__file__", None)
    return path is not None and is_library_path(path)


def is_raised_by_user(error: BaseException) -> bool:
    """Returns whether `error` passed through the user's code, so that its traceback matters."""
    names = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and str(error.filename).endswith(".py"):
        return True
    return any(Path(name).is_file() and not is_library_path(name) for name in names)


def _iterate_specs(name: str) -> Iterator[ModuleSpec]:
    """Yields the specs that importing `a.b.c` would load: `a`, `a.b` and `a.b.c`, if they exist."""
    package, *submodules = name.split(".")
    spec = None if package == "__main__" else importlib.util.find_spec(package)
    for component in submodules:
        if spec is None:
            return
        yield spec
        directories = list(spec.submodule_search_locations or ())
        parent, spec = spec.name, PathFinder.find_spec(component, directories)
        if spec is not None:
            spec.name = f"{parent}.{component}"
    if spec is not None:
        yield spec


def _iterate_imports(spec: ModuleSpec, source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source, str(spec.origin))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (spec.parent or not node.level):
            module = importlib.util.resolve_name(
                "." * node.level + (node.module or ""), spec.parent
            )
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_module_files(names: Iterable[str]) -> dict[str, Path]:
    """Returns the files of these modules and of their transitive imports, except libraries."""
    pending, paths = list(names), {}
    # A user may have installed their own package.
    root_packages = {name.partition(".")[0] for name in pending} - {"deep_gcns_tf"}
    while pending:
        name = pending.pop()
        for spec in _iterate_specs(name):
            if spec.name in paths or not spec.has_location:
                continue
            path = Path(str(spec.origin))
            if is_library_path(path) and name.partition(".")[0] not in root_packages:
                break
            paths[spec.name] = path
            if path.suffix == ".py":
                pending += _iterate_imports(spec, path.read_bytes())
    return paths


def is_unsafe_import(name: str) -> bool:
    """Returns whether a module is in the standard library or is an entry point."""
    components = name.split(".")
    if components[0] in sys.stdlib_module_names and all(
        map(is_library_path, find_module_files([name]).values())
    ):
        return True
    return any(component.startswith("__") for component in components)


def read_sources(names: Iterable[str]) -> dict[str, str]:
    paths = {name: path for name, path in find_module_files(names).items() if path.suffix == ".py"}
    return {name: importlib.util.decode_source(path.read_bytes()) for name, path in paths.items()}


def _normalize_source(source: str) -> list[str]:
    def is_callback(node: ast.stmt) -> bool:
        bases = node.bases if isinstance(node, ast.ClassDef) else []
        return any(ast.unparse(base).rpartition(".")[2] == "Callback" for base in bases)

    return [ast.dump(node) for node in ast.parse(source).body if not is_callback(node)]


def is_same_source(source: str, other: str) -> bool:
    """Compares two modules, ignoring comments, formatting and direct subclasses of `Callback`."""
    return source == other or _normalize_source(source) == _normalize_source(other)


def _is_user_function(value: Any) -> bool:
    """Returns whether `value` is a function that the user wrote and no decorator generated."""
    if not inspect.isfunction(value):
        return False
    path = inspect.unwrap(value).__code__.co_filename
    return path != "<string>" and not is_library_path(path)


def read_definitions(targets: Iterable[Any]) -> dict[str, str]:
    """Returns the available source of functions, and of classes with their bases."""
    definitions = {}
    for target in targets:
        bases = getattr(target, "__mro__", [target])
        for owner in (base for base in bases if base.__module__ == target.__module__):
            # A notebook has the source of a class's methods, but not of the class.
            chunks = []
            for function in filter(_is_user_function, [owner, *vars(owner).values()]):
                with contextlib.suppress(OSError):
                    chunks.append(textwrap.dedent(inspect.getsource(function)))
            if inspect.isclass(owner) and issubclass(owner, Transform):
                attributes = [item for item in vars(owner).items() if item[0][0] != "_"]
                chunks += [f"{name} = {value!r}" for name, value in attributes if is_literal(value)]
            if chunks:
                definitions[f"{owner.__module__}.{owner.__name__}"] = "\n\n".join(chunks)
    return definitions

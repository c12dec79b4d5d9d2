"""Restricts a config to constructing registered classes, since run directories are shared."""

import functools
import inspect
from pathlib import Path
from typing import Any

import gin

from deep_gcns_tf.compat.gin_internals import get_all_bindings
from deep_gcns_tf.config import registry, user_code
from deep_gcns_tf.errors import InputError


class NameCollector(gin.config_parser.ParserDelegate):
    """A parser delegate that collects module names and selectors without resolving them."""

    def __init__(self) -> None:
        self.modules: list[str] = []
        self.selectors: list[str] = []
        self.bindings: list[gin.config_parser.BindingStatement] = []

    def configurable_reference(self, name: str, evaluate: bool) -> str:
        self.selectors.append(name.rpartition("/")[2])
        return f"@{name}"

    def macro(self, name: str) -> str:
        return f"%{name}"


@functools.lru_cache(maxsize=16)  # A config is scanned each time that it is bound.
def _parse_statements(text: str) -> tuple[list[Any], list[str]]:
    """Returns the statements in `text`, and the selectors that they refer to."""
    names = NameCollector()
    return list(gin.config_parser.ConfigParser(text, names)), names.selectors


def scan_names(text: str) -> NameCollector:
    """Returns the modules, selectors and bindings in `text`. Rejects includes and unsafe code."""
    names, (statements, selectors) = NameCollector(), _parse_statements(text)
    names.selectors += selectors
    for statement in statements:
        if isinstance(statement, gin.config_parser.IncludeStatement):
            raise InputError("a resolved config must have no `include`. Remove it.")
        if isinstance(statement, gin.config_parser.ImportStatement):
            if user_code.is_unsafe_import(statement.module):
                raise InputError(
                    f"`{statement.format()}` could run any code. Remove it, and import only "
                    "modules that define your own classes."
                )
            names.modules.append(statement.module)
        if isinstance(statement, gin.config_parser.BindingStatement):
            names.bindings.append(statement)
    return names


def check_no_code_in_directory(directory: Path, modules: list[str]) -> None:
    """Raises if one of `modules`, or a module that they import, is inside a run directory."""
    for name, path in user_code.find_module_files(modules).items():
        if path.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"The module {name} is inside the run directory {directory}, whose code is never "
                f"run. If you trust {path}, move it to another directory on your PYTHONPATH."
            )


def _has_serialized_object(value: Any) -> bool:
    """Returns whether `value` contains a dictionary from which Keras would import a class."""
    if isinstance(value, dict):
        return "class_name" in value or _has_serialized_object(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_has_serialized_object, value))


def check_references(modules: list[str]) -> None:
    """Rejects a bound config that could call a function outside `modules`."""
    allowed_modules = {"gin.config", *user_code.find_module_files(modules)}
    for reference in gin.config.iterate_references(get_all_bindings()):
        target = reference.configurable.wrapped
        if target in registry.reference_only_functions:
            if reference.evaluate or gin.get_bindings(target, resolve_references=False):
                raise InputError(f"{reference!r} may be named, but not called or given arguments.")
        elif not inspect.isclass(target) and target.__module__ not in allowed_modules:
            raise InputError(
                f"{reference!r} is a function from a module that the config does not import. "
                f"If that is intended, add: import {target.__module__}"
            )
    if _has_serialized_object(list(get_all_bindings().values())):
        raise InputError("a setting is a serialized Keras object. Name its class with @ instead.")

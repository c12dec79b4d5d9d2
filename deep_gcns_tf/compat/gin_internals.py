"""Wraps the private gin names that have no public equivalent."""

import contextlib
import inspect
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import gin


class BindingKey(NamedTuple):
    """The left side of a binding. A macro's name is its scope."""

    scope: str
    selector: str
    parameter: str


def resolve_binding_key(statement: gin.config_parser.BindingStatement) -> BindingKey:
    """Returns the key of a statement that gin has accepted, with its full selector."""
    scope, selector, parameter = statement[:3]
    if not parameter:
        return BindingKey(f"{scope}/{selector}".removeprefix("/"), "gin.macro", "value")
    return BindingKey(scope, gin.config._REGISTRY.get_match(selector).selector, parameter)


def get_all_bindings() -> dict[tuple[str, str], dict[str, Any]]:
    """Returns gin's mutable store of unevaluated arguments, by scope and full selector."""
    return gin.config._CONFIG


def list_supplied_parameters(selector: str) -> set[str] | None:
    """Returns the parameters that callers of `selector` left to gin, or None if it had no call."""
    calls = [value for key, value in gin.config._OPERATIVE_CONFIG.items() if key[1] == selector]
    return set().union(*calls) if calls else None


def list_imports() -> list[str]:
    """Returns the modules that the statements parsed so far import."""
    return sorted(item.module for item in gin.config._IMPORTS)


def remove_imports(modules: Collection[str]) -> None:
    """Removes the import statements of `modules` from what `gin.config_str` returns."""
    gin.config._IMPORTS -= {item for item in gin.config._IMPORTS if item.module in modules}


@contextlib.contextmanager
def isolate_state() -> Iterator[None]:
    """Runs the block with an empty gin state, then restores the caller's."""
    stores = gin.config._CONFIG, gin.config._IMPORTS, gin.config._OPERATIVE_CONFIG
    copies = [store.copy() for store in stores]
    with gin.unlock_config():
        try:
            for store in stores:
                store.clear()
            yield
        finally:
            for store, contents in zip(stores, copies, strict=True):
                store.clear()
                store.update(contents)


def get_registered_callable(selector: str) -> Any:
    """Returns the class or function that is registered under a full selector, or None."""
    return gin.config._REGISTRY[selector].wrapped if selector in gin.config._REGISTRY else None


def get_selector(target: Any) -> str | None:
    """Returns the full selector of a class or function, or None if it is not registered."""
    configurable = gin.config._inverse_lookup(target)
    return configurable.selector if configurable else None


def get_wrapped_selector(target: Any) -> str | None:
    """Returns the selector of the original, if `target` is gin's wrapper of a class or function."""
    if not isinstance(target, type):
        return get_selector(inspect.unwrap(target)) if hasattr(target, "__wrapped__") else None
    identity = target.__module__, target.__qualname__  # Gin's subclass copies both.
    bases = [
        base for base in target.__mro__[1:] if (base.__module__, base.__qualname__) == identity
    ]
    return get_selector(bases[-1]) if bases else None


def shorten_selector(selector: str) -> str:
    """Returns the shortest unambiguous suffix of a full selector."""
    return gin.config._REGISTRY.minimal_selector(selector)


def is_literal(value: Any) -> bool:
    """Returns whether gin parses `repr(value)` to an equal value."""
    return gin.config._is_literally_representable(value)

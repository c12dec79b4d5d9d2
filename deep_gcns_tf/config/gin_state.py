"""Inspects the config that is currently bound, and separates its callbacks from it."""

import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import gin

from deep_gcns_tf.callback import Callback
from deep_gcns_tf.compat import gin_internals
from deep_gcns_tf.compat.gin_internals import get_all_bindings, get_registered_callable, is_literal
from deep_gcns_tf.config import registry, user_code
from deep_gcns_tf.utils.settings import Settings

MACRO_SELECTOR, EXPERIMENT_SELECTOR = "gin.macro", "deep_gcns_tf.Experiment"
CALLBACKS_MACRO = "CALLBACKS"


class Setting(NamedTuple):
    value: str  # In canonical form: equal values have equal text.
    macro: str | None  # The macro that supplies the value.


def _is_macro(value: Any) -> bool:
    return isinstance(value, gin.config.ConfigurableReference) and value.selector == MACRO_SELECTOR


def get_name(scope: str, selector: str) -> str:
    """Returns `%NAME` for a macro, and the selector for a class or function."""
    return f"%{scope}" if selector == MACRO_SELECTOR else selector


def list_bound_names() -> list[str]:
    """Returns the macros, as `%NAME`, and the selectors that have bindings."""
    return [get_name(*key) for key in get_all_bindings()]


def _get_bindings_by_scope(name: str) -> dict[str, dict[str, Any]]:
    return {key[0]: value for key, value in get_all_bindings().items() if get_name(*key) == name}


def get_defaults(selector: str) -> dict[str, Any]:
    target = get_registered_callable(selector)
    function = target.__init__ if inspect.isclass(target) else target
    parameters = inspect.signature(function).parameters
    return {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def list_missing_arguments(selector: str) -> list[str]:
    """Returns the required parameters of a class that have no binding in any scope."""
    bound = set().union(*_get_bindings_by_scope(selector).values())
    _, *parameters = inspect.signature(
        get_registered_callable(selector).__init__
    ).parameters.values()
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [p.name for p in named if p.default is p.empty and p.name not in bound]


def iterate_referenced_names(value: Any) -> Iterator[str]:
    for reference in gin.config.iterate_references(value):
        yield get_name("/".join(reference.scopes), reference.configurable.selector)
        if _is_macro(reference):  # It may not be defined yet.
            key = "/".join(reference.scopes), MACRO_SELECTOR
            yield from iterate_referenced_names(get_all_bindings().get(key, {}))


def list_references(name: str) -> list[gin.config.ConfigurableReference]:
    """Returns the references in the bindings of a macro or a selector."""
    return list(gin.config.iterate_references(_get_bindings_by_scope(name)))


def list_reachable_names(
    roots: Iterable[str], unused_fields: Collection[tuple[str, str]] = ()
) -> list[str]:
    """Returns what `roots` refer to, except through `unused_fields`: selectors and parameters."""
    names = list(dict.fromkeys(roots))
    for name in names:  # A breadth-first search: the list grows during the loop.
        values = [
            value
            for bindings in _get_bindings_by_scope(name).values()
            for parameter, value in bindings.items()
            if (name, parameter) not in unused_fields
        ]
        referenced = dict.fromkeys(iterate_referenced_names(values))
        names += [other for other in referenced if other not in names]
    return names


def list_used_selectors() -> list[str]:
    """Returns what the experiment refers to, and the user's selectors, which may be called."""
    bound = filter(get_registered_callable, list_bound_names())
    roots = [name for name in bound if not user_code.is_from_library(get_registered_callable(name))]
    return list(
        filter(get_registered_callable, list_reachable_names([EXPERIMENT_SELECTOR, *roots]))
    )


def _is_callback_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Callback) and value is not Callback


def remove_callbacks(modules: list[str]) -> bool:
    """Removes the bindings, macros and imports that only callbacks use.

    `modules` are those that the config imports. Returns whether anything was removed.
    """
    bound = list_bound_names()
    roots = [name for name in bound if _is_callback_class(get_registered_callable(name))]
    for macro in (name for name in bound if name.startswith("%")):
        targets = map(
            get_registered_callable, iterate_referenced_names(_get_bindings_by_scope(macro))
        )
        if macro == f"%{CALLBACKS_MACRO}" or any(map(_is_callback_class, targets)):
            roots.append(macro)
    candidates = set(list_reachable_names(roots))
    retained = list_reachable_names([EXPERIMENT_SELECTOR, *(set(bound) - candidates)])
    removed = candidates.difference(retained)
    for key in [key for key in get_all_bindings() if get_name(*key) in removed]:
        del get_all_bindings()[key]

    def get_modules(names: Iterable[str]) -> set[str]:
        return {target.__module__ for target in map(get_registered_callable, names) if target}

    def is_for_callbacks_only(module: str) -> bool:
        classes = filter(_is_callback_class, vars(sys.modules[module]).values())
        has_callbacks = any(callback.__module__ == module for callback in classes)
        required = get_modules(retained) - (set(modules) - {module})  # Not imported otherwise.
        is_candidate = has_callbacks or module in get_modules(removed)
        return is_candidate and required.isdisjoint(user_code.find_module_files([module]))

    removed_modules = list(filter(is_for_callbacks_only, modules))
    gin_internals.remove_imports(removed_modules)
    return bool(removed or removed_modules)


def _format_value(value: Any) -> str:
    if _is_macro(value):
        return _format_value(gin.query_parameter(repr(value)))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, gin.config.ConfigurableReference):
        name = "/".join([*value.scopes, value.configurable.name])
        return f"@{name}()" if value.evaluate else f"@{name}"
    if inspect.isclass(value) or inspect.isfunction(value):
        return f"@{value.__name__}"
    if isinstance(value, Settings):
        return f"@{type(value).__name__}()"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def collect_settings(unused_fields: Collection[tuple[str, str]]) -> dict[str, Setting]:
    """Returns every parameter in use, bound or default, of the classes and functions in use."""
    settings = {}
    for selector in list_used_selectors():
        name = selector.rpartition(".")[2]
        for parameter, default in get_defaults(selector).items():
            if is_literal(default) or inspect.isclass(default) or isinstance(default, Settings):
                settings[f"{name}.{parameter}"] = Setting(_format_value(default), None)
        for scope, bindings in _get_bindings_by_scope(selector).items():
            prefix = f"{scope}/{name}" if scope else name
            for parameter, value in bindings.items():
                macro = value.scopes[0] if _is_macro(value) else None
                settings[f"{prefix}.{parameter}"] = Setting(_format_value(value), macro)
    for selector, parameter in unused_fields:
        settings.pop(f"{selector.rpartition('.')[2]}.{parameter}", None)
    return settings


def format_default_bindings() -> list[str]:
    """Returns a binding for each parameter that the config leaves at a literal default."""
    return [
        f"{gin_internals.shorten_selector(selector)}.{parameter} = {default!r}"
        for selector in list_used_selectors()
        if get_registered_callable(selector) not in registry.reference_only_functions
        for parameter, default in get_defaults(selector).items()
        if parameter not in _get_bindings_by_scope(selector).get("", {}) and is_literal(default)
    ]


class BoundComponent(NamedTuple):
    """A reference in the bound config, whose arguments can be read without constructing it."""

    name: str = EXPERIMENT_SELECTOR  # With its scope, as the left side of a binding needs it.

    @property
    def target(self) -> Any:
        return get_registered_callable(self.name.rpartition("/")[2])

    def is_subclass(self, base: type) -> bool:
        return inspect.isclass(self.target) and issubclass(self.target, base)

    def get_argument(self, parameter: str) -> Any:
        """Returns the bound or default value, in which each reference is a `BoundComponent`."""
        scope, _, selector = self.name.rpartition("/")
        by_scope = _get_bindings_by_scope(selector)
        arguments = get_defaults(selector) | by_scope.get("", {}) | by_scope.get(scope, {})
        return _resolve_value(arguments.get(parameter))


def _resolve_value(value: Any) -> Any:
    if _is_macro(value):
        return _resolve_value(gin.query_parameter(repr(value)))
    if isinstance(value, gin.config.ConfigurableReference):
        return BoundComponent("/".join([*value.scopes, value.configurable.selector]))
    return list(map(_resolve_value, value)) if isinstance(value, list | tuple) else value

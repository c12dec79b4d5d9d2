"""Rejects a user's binding that has no effect on the experiment, which gin would ignore."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import gin
import keras
from keras.optimizers.schedules import LearningRateSchedule

from deep_gcns_tf import layers
from deep_gcns_tf.callback import Callback
from deep_gcns_tf.compat import gin_internals
from deep_gcns_tf.compat.gin_internals import BindingKey, get_all_bindings, get_registered_callable
from deep_gcns_tf.config import gin_state, registry
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.errors import InputError, format_suggestion
from deep_gcns_tf.experiment import UnusedField
from deep_gcns_tf.models.backbone import Backbone
from deep_gcns_tf.models.heads import Head
from deep_gcns_tf.recipe import Schedule
from deep_gcns_tf.tasks.task import Task
from deep_gcns_tf.transforms.augmentation import Augmentation
from deep_gcns_tf.transforms.transform import Transform

# The statement that selects a class, by its base class.
_SELECTING_STATEMENTS: dict[type, str] = {
    DataSource: "Experiment.source = @{name}()",
    Backbone: "Experiment.backbone = @{name}()",
    Task: "TASK = @{name}()",
    Head: "{task}.head = @{name}()",
    Schedule: "Recipe.schedule = @{name}()",
    LearningRateSchedule: "Recipe.schedule = @{name}()",
    Augmentation: "{source}.augmentation = @{name}()",
    Transform: "{source}.transforms = [@{name}()]",
    Callback: "CALLBACKS = [@{name}()]",
    keras.Optimizer: "OPTIMIZER = @{name}",
    keras.Loss: "LOSS = @{name}()",
    layers.Convolution: "CONVOLUTION = @{name}",
    layers.PlainConnection: "CONNECTION = @{name}",
}

_EQUIVALENT_MACROS = {"NUM_LAYERS": "NUM_BLOCKS", "NUM_BLOCKS": "NUM_LAYERS"}

FieldHints = Mapping[tuple[str, str], str]  # Why a field is unused, by selector and field name.


def index_by_selector(unused_fields: Iterable[UnusedField]) -> FieldHints:
    return {
        (str(gin_internals.get_selector(type(component))), field): hint
        for component, field, hint in unused_fields
    }


def _format_selector(selector: str) -> str:
    return selector.rpartition(".")[2]


def format_key(key: BindingKey) -> str:
    """Returns the left side of a binding as a user writes it."""
    if key.selector == gin_state.MACRO_SELECTOR:
        return key.scope
    return f"{key.scope}/{_format_selector(key.selector)}.{key.parameter}".removeprefix("/")


def _get_name(key: BindingKey) -> str:
    return gin_state.get_name(key.scope, key.selector)


def _is_subclass(selector: str, base: type) -> bool:
    target = get_registered_callable(selector)
    return inspect.isclass(target) and issubclass(target, base)


def _list_reachable_names(unused_fields: Collection[tuple[str, str]] = ()) -> list[str]:
    # The user's code may call whatever it registered with gin itself.
    bound = filter(get_registered_callable, gin_state.list_bound_names())
    roots = [name for name in bound if name not in registry.registered_selectors]
    roots += [gin_state.EXPERIMENT_SELECTOR, f"%{gin_state.CALLBACKS_MACRO}"]
    return gin_state.list_reachable_names(roots, unused_fields)


def select_reachable(keys: Iterable[BindingKey]) -> set[BindingKey]:
    """Returns the `keys` whose macro, or whose class and scope, the bound experiment refers to."""
    names = _list_reachable_names()
    scopes = {""} | {
        scope for name in names for ref in gin_state.list_references(name) for scope in ref.scopes
    }
    return {
        key
        for key in keys
        if _get_name(key) in names
        and (
            key.selector not in registry.registered_selectors  # A macro, or the user's own scope.
            or scopes.issuperset(key.scope.split("/"))
        )
    }


def _list_consumers(macro: BindingKey) -> list[BindingKey]:
    """Returns the bindings whose value refers to `macro`."""
    return [
        BindingKey(scope, selector, parameter)
        for (scope, selector), bindings in get_all_bindings().items()
        for parameter, value in bindings.items()
        if _get_name(macro) in gin_state.iterate_referenced_names(value)
    ]


def _explain_unused_class(key: BindingKey) -> str:
    """Returns why the class of `key` is not configured by it, and what to set instead."""
    names, name = _list_reachable_names(), _format_selector(key.selector)
    if key.selector in names:
        return f"no reference has the scope {key.scope}. Write @{key.scope}/{name} where it is used"

    def find_used(base: type) -> list[str]:
        return [selector for selector in names if _is_subclass(selector, base)]

    reason = f"the experiment does not use {name}"
    for base, template in _SELECTING_STATEMENTS.items():
        if not _is_subclass(key.selector, base):
            continue
        task, source = (
            _format_selector([*find_used(b), b.__name__][0]) for b in (Task, DataSource)
        )
        statement = template.format(name=name, task=task, source=source)
        for selector in find_used(base):
            if key.parameter in inspect.signature(get_registered_callable(selector)).parameters:
                alternative = f"{_format_selector(selector)}.{key.parameter}"
                return f"{reason}. Set {alternative} instead, or set {statement}"
        return f"{reason}. Remove the binding, or set {statement}"
    return f"{reason} through a reference. Remove the binding, and set the component that builds it"


def _raise_no_effect(key: BindingKey, reason: str) -> None:
    raise InputError(f"{format_key(key)} has no effect: {reason}.")


def _explain_unknown_macro(name: str, shipped_uses: Mapping[str, str]) -> str:
    macros = [other[1:] for other in _list_reachable_names() if other.startswith("%")]
    if name not in shipped_uses:
        return f"there is no setting {name}.{format_suggestion(name, macros)}"
    equivalent = _EQUIVALENT_MACROS.get(name)
    hint = f"Set {equivalent} instead" if equivalent in macros else "Remove the binding"
    return (
        f"there is no setting {name} in this config, only in others: {shipped_uses[name]}. {hint}."
    )


def check_reachable(keys: Collection[BindingKey], shipped_uses: Mapping[str, str]) -> None:
    """Raises InputError if the bound experiment does not refer to the class or macro of a key.

    `shipped_uses` describes what each macro sets in a shipped config. Those are not misspelled.
    """
    # A misspelled macro may be the reason that a class is unused, so macros come first.
    for key in sorted(set(keys) - select_reachable(keys), key=_get_name):
        if key.selector != gin_state.MACRO_SELECTOR:
            _raise_no_effect(key, _explain_unused_class(key))
        for consumer in _list_consumers(key):
            if consumer.selector != gin_state.MACRO_SELECTOR:
                reason = _explain_unused_class(consumer)
                _raise_no_effect(key, f"it sets {format_key(consumer)}, but {reason}")
        raise InputError(_explain_unknown_macro(key.scope, shipped_uses))


def check_fields(keys: Collection[BindingKey], hints: FieldHints) -> None:
    """Raises InputError if a key sets only fields that their components ignore."""
    hints = {field: hint for field, hint in hints.items() if hint}
    if not (hints and keys):
        return
    # A sweep over depths includes those that leave no layer for a connection to wrap.
    if any(key.parameter == "num_layers" or key.scope == "NUM_LAYERS" for key in keys):
        hints = {field: hint for field, hint in hints.items() if field[1] != "connection"}
    effective_names = _list_reachable_names(hints)
    for key in sorted(select_reachable(keys)):
        if hint := hints.get((key.selector, key.parameter)):
            _raise_no_effect(key, hint)
        if _get_name(key) in effective_names:
            continue
        for field, hint in hints.items():
            if _get_name(key) in _list_reachable_names(hints.keys() - {field}):
                _raise_no_effect(key, hint)


def _is_layer_factory(reference: Any) -> bool:
    return not reference.evaluate and _is_subclass(reference.configurable.selector, keras.Layer)


def check_layer_arguments(keys: Collection[BindingKey]) -> None:
    """Raises InputError if, in the model just built, the backbone overrode a layer's binding."""
    references = (r for name in _list_reachable_names() for r in gin_state.list_references(name))
    factories = {ref.configurable.selector for ref in filter(_is_layer_factory, references)}
    for key in sorted(key for key in keys if key.selector in factories):
        supplied = gin_internals.list_supplied_parameters(key.selector)
        if supplied is not None and key.parameter not in supplied:
            field = "filters" if key.parameter == "units" else key.parameter
            reason = f"the backbone passes its own {key.parameter}"
            _raise_no_effect(key, f"{reason}. Set the backbone's {field} instead")


def check_required_arguments() -> None:
    """Raises InputError for `@Class()` with an unbound argument, as in `CONVOLUTION=@MRGCN()`."""
    used_names = gin_state.list_reachable_names([gin_state.EXPERIMENT_SELECTOR])
    for (scope, selector), bindings in get_all_bindings().items():
        if gin_state.get_name(scope, selector) in used_names:
            for parameter, value in bindings.items():
                for reference in gin.config.iterate_references(value):
                    _check_reference(reference, format_key(BindingKey(scope, selector, parameter)))


def _check_reference(reference: gin.config.ConfigurableReference, setting_name: str) -> None:
    target = reference.configurable.wrapped
    if not (reference.evaluate and inspect.isclass(target)):
        return
    if missing := gin_state.list_missing_arguments(reference.configurable.selector):
        hint = f"Set {target.__name__}.{missing[0]}"
        if issubclass(target, keras.Layer):  # A backbone passes each layer its size.
            hint = f"To pass the class, write {repr(reference).removesuffix('()')} without ()"
        raise InputError(
            f"{setting_name} has {reference!r}, which creates an instance without its argument "
            f"`{missing[0]}`. {hint}."
        )

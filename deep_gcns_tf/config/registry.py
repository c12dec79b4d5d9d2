"""Registers the names that a config can use: this package's, Keras's and the user's."""

import importlib
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import gin
import keras
from keras.optimizers.schedules import LearningRateSchedule

import deep_gcns_tf
from deep_gcns_tf import layers, transforms
from deep_gcns_tf.callback import Callback
from deep_gcns_tf.compat.gin_internals import get_registered_callable, get_selector
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.tasks import losses
from deep_gcns_tf.tasks.format_2_loss import Format2Loss
from deep_gcns_tf.utils.settings import Settings

_BASES = Settings, Callback, keras.Layer, keras.Loss, keras.Optimizer, LearningRateSchedule
MAIN = "__main__"  # A script or a notebook.

# Plain functions that a config may pass as a loss or an activation, but may not call.
reference_only_functions: set[Any] = set()
# Their bindings apply only through a reference with @, unlike those of `gin.configurable`.
registered_selectors: set[str] = set()


def is_component(value: Any) -> bool:
    """Returns whether `value` is a class that a config may instantiate."""
    return inspect.isclass(value) and issubclass(value, _BASES) and not inspect.isabstract(value)


def register_target(target: Any, module: str | None = None) -> str:
    """Registers a class or function unless gin has it already, and returns its selector."""
    if get_selector(target) is None:
        if inspect.isfunction(target):
            reference_only_functions.add(target)
        with gin.config.interactive_mode():  # A notebook may redefine a class.
            gin.external_configurable(target, module=module or target.__module__)
        registered_selectors.add(str(get_selector(target)))
    return str(get_selector(target))


def _list_components(module: ModuleType, names: Iterable[str] = ()) -> list[Any]:
    values = (getattr(module, name) for name in names or dir(module) if not name.startswith("_"))
    return list(filter(is_component, values))


def register_referenced_names(module_names: Iterable[str], selectors: Iterable[str]) -> None:
    """Imports the user's modules, and registers their components and the `selectors`."""
    modules = {name: importlib.import_module(name) for name in module_names}
    for module in modules.values():
        for component in _list_components(module):
            if component.__module__ == module.__name__:
                register_target(component)
    modules[MAIN] = sys.modules[MAIN]
    for selector in selectors:
        module_name, _, name = selector.rpartition(".")
        value = getattr(modules.get(module_name), name, None)
        if (is_component(value) or inspect.isfunction(value)) and value.__module__ == module_name:
            register_target(value)
        elif module_name == MAIN and get_registered_callable(selector) is None:
            raise InputError(
                f"{name} was defined in the script or notebook that trained this run. Define it "
                "before you open the run, or move it to a module and train again."
            )


def register_built_in_components() -> None:
    for module in layers, losses, transforms:
        for component in _list_components(module, module.__all__):
            register_target(component, "deep_gcns_tf")
    for component in _list_components(deep_gcns_tf, deep_gcns_tf.CONFIGURABLE_MODULES):
        register_target(component, "deep_gcns_tf")
    register_target(Format2Loss, "deep_gcns_tf")
    for module in keras.optimizers, keras.optimizers.schedules, keras.losses:
        for component in _list_components(module):
            register_target(component, "keras")
    for activation in keras.layers.ELU, keras.layers.LeakyReLU, keras.layers.ReLU:
        register_target(activation, "keras")

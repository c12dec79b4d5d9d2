"""The base class of backbones."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import keras
import pydantic

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.models.heads import Features, Head, LinearHead
from deep_gcns_tf.utils.settings import Settings

NormSetting = Literal["auto", "batch", "layer"] | None  # "auto" is each layer's own default.


def _reject_layer_instance(factory: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(factory, keras.Layer):
        raise ValueError(f"it should be the class {type(factory).__name__}, without ()")
    return factory


# A layer is callable too, but on tensors.
LayerFactory = Annotated[Callable[..., Any], pydantic.AfterValidator(_reject_layer_instance)]


@dataclasses.dataclass(frozen=True)
class Backbone(Settings, abc.ABC):
    """Computes features for each point or node. It is independent of the classes and the loss.

    >>> class PointMLP(dg.Backbone):
    ...     def wire(self, inputs, schema):
    ...         first = layers.MLP(16)(inputs)
    ...         second = layers.MLP(16)(first)
    ...         return dg.Features(second, layers=[first, second])
    >>> experiment = dg.Experiment(dg.PointClouds(), PointMLP())
    >>> experiment.build().model.output_shape
    (None, None, 13)

    Args:
        precision: A Keras dtype policy. Distances, statistics and logits stay in float32.
    """

    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"

    @property
    def takes_edge_features(self) -> bool:
        """Whether the source should add its edge features, if any, to the inputs."""
        return False

    @abc.abstractmethod
    def wire(self, inputs: Any, schema: Schema) -> Features:
        """Creates the layers, and connects them to the source's symbolic inputs."""

    def usual_head(self, schema: Schema) -> Head:
        """Returns the default head, for a task that sets none."""
        return LinearHead()

    def penalize(self, model: keras.Model) -> None:
        """Attaches regularizers, if any, to the weights of the built `model`."""

    def describe(self) -> dict[str, Any]:
        """Returns the backbone's columns in a sweep's table."""
        return {"backbone": type(self).__name__}


def unwrap_factory(factory: Callable[..., Any]) -> Any:
    """Returns the class or function inside any `functools.partial`."""
    return unwrap_factory(factory.func) if isinstance(factory, functools.partial) else factory


def get_factory_name(factory: Callable[..., Any]) -> str:
    target = unwrap_factory(factory)
    return getattr(target, "__name__", type(target).__name__)


def get_default_norm(factory: Callable[..., Any]) -> Any:
    """Returns the `norm` that a layer class has if its caller passes none."""
    for base in getattr(unwrap_factory(factory), "__mro__", ()):
        parameter = inspect.signature(base.__init__).parameters.get("norm")
        if parameter and parameter.default is not parameter.empty:
            return parameter.default
    return "batch"


def select_non_default_options(
    factory: Callable[..., Any], activation: Any, norm: NormSetting
) -> dict[str, Any]:
    """Returns only the options that differ from `factory`'s, so that its bindings still apply."""
    options = {} if activation == "relu" else {"activation": activation}
    return options if norm in ("auto", get_default_norm(factory)) else options | {"norm": norm}


def call_factory(factory: Callable[..., Any], *args: Any, **options: Any) -> keras.Layer:
    """Creates a layer. Raises InputError if `options` would replace an argument of a partial."""
    for name, value in getattr(factory, "keywords", {}).items():
        if options.get(name, value) != value:
            raise InputError(
                f"{get_factory_name(factory)}.{name}={value!r} has no effect: the backbone passes "
                f"{name}={options[name]!r}. Set the backbone's {name} instead."
            )
    return factory(*args, **options)
